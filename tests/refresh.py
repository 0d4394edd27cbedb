"""Update the files that are generated from the code.

Without an option, this updates the manual's table of methods, and saves a model of each new method
for the tests. A saved model is never written again: it stands for the files that users hold.
"""

import argparse
import contextlib
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from helpers.docs import find_figures, run_page
from PIL import Image

import fuzzyfit as ff
from fuzzyfit.estimators.registry import INTERVALS, METHODS
from fuzzyfit.model.model_file import FORMAT

ROOT = Path(__file__).parents[1]
METHODS_PAGE = ROOT / "docs" / "methods.md"
SAVED = ROOT / "tests" / "saved" / f"format-{FORMAT}"
MAX_FIGURE_PIXELS = 1000
NEW_ROWS = pd.DataFrame({"x": [-1.0, 2.5, 6.0], "z": [1.0, 4.0, 2.0], "site": list("aba")})


def render_methods_page():
    rows = [("Method", "Takes", "Minimises", "When to use it", "Source"), ("---",) * 5]
    rows += [(f"`{m.name}`", m.takes, m.minimises, m.use, m.source) for m in METHODS.values()]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return re.sub(r"\| Method \|.*\n(\|.*\n)*", table, METHODS_PAGE.read_text("utf-8"), count=1)


def save_model(name):
    rng = np.random.default_rng(0)
    x, z, left, right = rng.uniform([-3, 1, 0.5, 0.5], [7, 5, 1, 1.5], (80, 4)).T
    table = pd.DataFrame({"x": x, "z": z, "left": left, "right": right, "site": list("ab") * 40})
    table["y"] = np.where(x > 2, 20 - x, 2 * x) + np.log(z) + rng.normal(size=80) / 2
    takes = METHODS[name].takes
    responses = {"a crisp response": "y", INTERVALS: "bounds(y - left, y + right)"}
    response = responses.get(takes, "spreads(y, left, right, outer=2)")
    term = "bounds(z, z + 1 / z)" if takes.endswith("inputs") else "scale(log(z))"
    model = ff.fit(f"{response} ~ x + {term} + site", table, method=name)
    model.save(SAVED / f"{name}.json", calibrate=name in ("least-squares", "clusterwise"))
    expected = {"numbers": model.predict(NEW_ROWS).parts.tolist()}
    if name in ("least-squares", "clusterwise"):
        expected["ranges"] = model.predict_interval(NEW_ROWS).to_numpy().tolist()
    (SAVED / f"{name}.expected").write_text(json.dumps(expected) + "\n")


def save_missing_models():
    SAVED.mkdir(parents=True, exist_ok=True)
    for method in METHODS:
        if not (SAVED / f"{method}.json").exists():
            save_model(method)


def save_figures(page):
    """Run a page, and copy the figures that it shows to docs/images, at a reduced size."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        run_page(page)
        for destination, source in find_figures(page, Path(directory)).items():
            image = Image.open(source).convert("RGB")
            image.thumbnail((MAX_FIGURE_PIXELS, MAX_FIGURE_PIXELS), Image.Resampling.LANCZOS)
            destination.parent.mkdir(parents=True, exist_ok=True)
            image.quantize(method=Image.Quantize.FASTOCTREE).save(destination, optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    options = parser.add_mutually_exclusive_group()
    options.add_argument("--table", action="store_true", help="only update the table of methods")
    options.add_argument("--figures", action="store_true", help="only redraw the examples' figures")
    args = parser.parse_args()
    if args.figures:
        for page in sorted(ROOT.glob("docs/example-*.md")):
            save_figures(page)
        return
    METHODS_PAGE.write_text(render_methods_page(), "utf-8")
    if not args.table:
        save_missing_models()


if __name__ == "__main__":
    main()
