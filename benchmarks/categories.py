"""Fits with a large category, as ratios to pyfixest, glum and an earlier fuzzyfit.

glum has no build for this Python, so --glum names the interpreter of its environment, which also
needs pyarrow. --baseline names the src directory of the earlier version. A missing one is skipped.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    make_linear_mixture,
    measure_peak_memory,
    parse_arguments,
    print_record,
    time_call,
)
lazy import pyfixest

import fuzzyfit as ff
from fuzzyfit.io.table import Table

# A script defines `prepare(table)`, which returns the call to time. A first, small call compiles.
RUNNER = """
import sys, time, warnings
import pandas as pd
warnings.simplefilter("ignore")
frame = pd.read_parquet(sys.argv[1])
exec(sys.argv[2])
prepare(frame.head(2000))()
call = prepare(frame)
seconds = []
while len(seconds) < 3 and sum(seconds) < 5:
    start = time.perf_counter()
    call()
    seconds.append(time.perf_counter() - start)
print(min(seconds))
"""
GLUM = """
import glum
def prepare(table):
    X = table.filter(regex="^x|^site").astype({"site": "category"})
    model = glum.GeneralizedLinearRegressor(alpha=0, drop_first=True)
    return lambda: model.fit(X, table["center"])
"""
FUZZYFIT = """
import fuzzyfit as ff
def prepare(table):
    def fit():
        return ff.fit({formula!r}, table, **{params!r})
    if {n_resamples}:
        model = fit()
        return lambda: model.bootstrap({n_resamples} if len(table) > 2000 else 50)
    return fit
"""


def make_table(n_rows, n_inputs, n_levels, n_clusters=1):
    """Return a table and its formula. The mixtures are those of sweep.py."""
    X, y, _ = make_linear_mixture(n_rows, n_inputs, n_clusters, layers=1)
    frame = pd.DataFrame(X, columns=[f"x{index}" for index in range(n_inputs)]).join(y.to_frame())
    terms = list(frame.columns[:n_inputs])
    if n_levels:
        codes = np.random.default_rng(1).permutation(n_rows) % n_levels
        frame["site"] = pd.Categorical.from_codes(codes, [f"s{code}" for code in range(n_levels)])
        frame["center"] += codes % 7
        terms.append("site")
    return frame, f"spreads(center, left, right) ~ {' + '.join(terms)}"


def time_script(interpreter, script, frame, source_directory=None):
    """Return the seconds of a script's job in another process, which must succeed."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if source_directory is not None:
        environment["PYTHONPATH"] = str(source_directory)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.parquet"
        frame.to_parquet(path)
        command = [interpreter, "-c", RUNNER, path, script]
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout)


def compare_least_squares(args, n_levels):
    frame, formula = make_table(20_000 if args.quick else 10**6, 5, n_levels)

    def fit(method="least-squares"):
        return ff.fit(formula, frame, method=method)

    fit("robust")
    seconds, _ = time_call(fit)
    peers = {}
    if find_spec("pyfixest"):  # the peers fit only the centre, one third of our work
        peer_formula = f"center ~ {' + '.join(frame.columns[:5])} | site"
        peers["pyfixest"], _ = time_call(lambda: pyfixest.feols(peer_formula, frame))
    if args.glum and n_levels <= 400:  # its solve is cubic in the levels
        peers["glum"] = time_script(args.glum, GLUM, frame)
    print_record(
        job="least-squares",
        levels=n_levels,
        seconds=seconds,
        **peers,
        speedup=min(peers.values(), default=np.nan) / seconds,
        memory_over_table=measure_peak_memory(fit) / frame.memory_usage(deep=True).sum(),
        robust_over_least_squares=time_call(lambda: fit("robust"))[0] / seconds,
    )


def compare_clusters(args, job, shape, params, n_resamples=0):
    n_rows, n_inputs, n_levels = shape
    frame, formula = make_table(min(n_rows, 2500) if args.quick else n_rows, n_inputs, n_levels, 3)
    script = FUZZYFIT.format(formula=formula, params=params, n_resamples=n_resamples)
    seconds = time_script(sys.executable, script, frame, Path(ff.__file__).parents[1])
    baseline = np.nan
    if args.baseline:
        baseline = time_script(sys.executable, script, frame, args.baseline)
    print_record(job=job, seconds=seconds, baseline=baseline, speedup=baseline / seconds)


def compare_prediction(args, n_inputs, n_levels):
    frame, formula = make_table(20_000 if args.quick else 300_000, n_inputs, n_levels)
    model = ff.fit(formula, frame, method="least-squares")
    X = model.formula.build_design_matrix(Table(frame))
    indicators = np.asarray(X)
    slopes = model.estimator.coefficients_.parts[:, 1:].copy()
    product_seconds, _ = time_call(lambda: [indicators @ part for part in slopes], 9)
    array_seconds, _ = time_call(lambda: model.estimator.predict(X), 9)
    formula_seconds, _ = time_call(lambda: model.predict(frame), 9)
    print_record(
        job="predict",
        inputs=n_inputs,
        levels=n_levels,
        array_seconds=array_seconds,
        arrays_over_products=array_seconds / product_seconds,
        formula_over_arrays=formula_seconds / array_seconds,
    )


def main():
    args = parse_arguments(
        __doc__,
        "linear",
        "clusters",
        "prediction",
        glum={"type": Path, "help": "the Python interpreter of an environment with glum"},
        baseline={"type": Path, "help": "the src directory of an earlier fuzzyfit"},
    )
    warnings.simplefilter("ignore", ff.FitWarning)
    if "linear" in args.only:
        for n_levels in (50, 400, 5000):
            compare_least_squares(args, n_levels)
    if "prediction" in args.only:
        for n_inputs, n_levels in ((2, 0), (30, 0), (2, 50)):
            compare_prediction(args, n_inputs, n_levels)
    if "clusters" in args.only:
        compare_clusters(args, "default, 200 levels", (4000, 5, 200), {})
        compare_clusters(args, "default, 100 inputs", (2000, 100, 0), {})
        compare_clusters(args, "8 clusters, 50 levels", (300_000, 2, 50), {"n_clusters": 8})
        compare_clusters(args, "bootstrap, 50 levels", (300_000, 2, 50), {}, n_resamples=200)


if __name__ == "__main__":
    main()
