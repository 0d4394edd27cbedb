import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import fuzzyfit as ff
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.formula import Formula
from fuzzyfit.io.reading import read_table
from fuzzyfit.summary.context import FitContext

SPECIAL_NAMES = (
    "<script>",
    "50%_a&b",
    "$x$",
    "[red]",
    "=1+1",
    "_a|b*c*",
    "Yağış (ışık)",
    "ماده آلی",
)


@pytest.fixture(scope="session")
def fit_formula():
    """A function from a formula and a DataFrame to (estimator, dataset, context)."""

    def fit(text, frame, method="least-squares", weights=None, **settings):
        table = read_table(frame, Formula(text).columns)
        formula = Formula(text).fit(table)
        dataset = InMemoryDataset(table, formula, weights)
        estimator = ff.make_estimator(method, **settings).fit(
            dataset.inputs, dataset.y, dataset.weights
        )
        return (
            estimator,
            dataset,
            FitContext(method, text, formula.response_label, n_rows=len(dataset)),
        )

    return fit


@pytest.fixture(scope="session")
def make_piecewise_table():
    """A function of a row count. It makes a table of y = 2 z + (1 + x or 30 - x)."""

    def make_table(row_count):
        rng = np.random.default_rng(0)
        x = rng.uniform(0, 10, row_count)
        z = rng.normal(size=row_count)
        y = np.where(x > 5, 30 - x, 1 + x) + 2 * z + 0.3 * rng.normal(size=row_count)
        return pd.DataFrame({"x": x, "z": z, "y": y, "s": rng.uniform(0.5, 1, row_count)})

    return make_table


@pytest.fixture(scope="session")
def special_names():
    return SPECIAL_NAMES


@pytest.fixture(scope="session")
def special_fit():
    """A robust fit whose inputs, response, source and flagged rows have names to escape."""
    rng = np.random.default_rng(1)
    labels = [*SPECIAL_NAMES, *(f"row {i}" for i in range(112))]
    X = pd.DataFrame(rng.uniform(0, 5, (120, len(SPECIAL_NAMES))), labels, SPECIAL_NAMES)
    center = X.sum(axis=1) + 0.1 * rng.normal(size=120) + 30 * (np.arange(120) < len(SPECIAL_NAMES))
    dataset = InMemoryDataset.from_arrays(X, ff.FuzzyArray.from_spreads(center, 1.0))
    estimator = ff.RobustRegressor().fit(dataset.inputs, dataset.y)
    response = r"$\nosuch$ </title><img src=x>"
    context = FitContext("robust", "`<script>` ~ `$x$`", response, "<b>&.csv", "[red]", 120)
    return estimator, dataset, context


@pytest.fixture(scope="session")
def convert_with_libreoffice(tmp_path_factory):
    """A function that converts files to the format of a suffix, all in one process."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    profile = tmp_path_factory.mktemp("libreoffice")

    def convert(paths, suffix):
        output_directory = tmp_path_factory.mktemp("converted")
        command = ["soffice", f"-env:UserInstallation={profile.as_uri()}", "--headless"]
        command += ["--convert-to", suffix, "--outdir", output_directory, *paths]
        subprocess.run(command, check=True, capture_output=True, timeout=240)
        return [output_directory / f"{path.stem}.{suffix}" for path in paths]

    return convert
