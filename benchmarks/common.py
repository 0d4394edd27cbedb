"""Shared benchmark utilities: argument parsing, timing, synthetic data, real tables and R."""

import argparse
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import fuzzyfit as ff

SOIL_COLUMNS = ["cec7_l", "cec7_r", "cec7_h"], ["sandtotal_r", "claytotal_r", "om_r"]
REAL_TABLES = {
    "ssurgo_cec_topsoil": SOIL_COLUMNS,
    "statsgo2_utah_cec": SOIL_COLUMNS,
    "utah_snow_load": (["minDL", "pointDL", "maxDL"], ["ELEVATION", "LATITUDE", "LONGITUDE"]),
    "us_cities_weather_4000": (
        ["humidity_min", "humidity_mean", "humidity_max"],
        ["temp_mean", "dewpoint_mean", "wind_mean"],
    ),
}
MAX_REPEATED_SECONDS = 10


def create_parser(description, *parts):
    """Return a parser with the shared options. `parts` are the choices of `--only`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--data", type=Path, help="the directory that contains the real tables")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser


def parse_arguments(description, *parts, **options):
    """Parse the command line. `options` maps each further flag to its argparse settings."""
    parser = create_parser(description, *parts)
    for name, settings in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **settings)
    return parser.parse_args()


def time_call(function, repeats=3, clock=time.perf_counter):
    """Return the minimum seconds of `repeats` calls, and the last result.

    A call that exceeds MAX_REPEATED_SECONDS is not repeated.
    """
    min_seconds = np.inf
    for _ in range(repeats):
        start = clock()
        result = function()
        min_seconds = min(min_seconds, clock() - start)
        if min_seconds > MAX_REPEATED_SECONDS:
            break
    return min_seconds, result


def measure_peak_memory(function):
    """Return the peak number of bytes that NumPy and Python allocate during the call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def print_record(**fields):
    texts = (f"{value:.4g}" if isinstance(value, float) else value for value in fields.values())
    print("  ".join(f"{name}={text}" for name, text in zip(fields, texts)), flush=True)


def make_linear_mixture(rows, inputs=5, clusters=3, layers=0, seed=0, noise=1.0):
    """Return X, y and the true cluster labels. y is crisp if `layers` is 0, else asymmetric."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (rows, inputs))
    labels = rng.integers(clusters, size=rows)
    slopes = rng.normal(size=(clusters, inputs))
    intercepts = 15 * np.arange(clusters) - 5 * slopes.sum(axis=1)
    mean = intercepts[labels] + (X @ slopes.T)[np.arange(rows), labels]
    center = mean + noise * rng.normal(size=rows)
    if layers == 0:
        return X, center, labels
    left, right = 0.5 + 0.1 * X[:, 0] + rng.uniform(0, 0.5, (2, rows))
    outer = (1.5 * left, right + 0.5) if layers == 2 else None
    return X, ff.FuzzyArray.from_spreads(center, left, right, outer=outer), labels


def load_real_table(directory, name):
    """Return X and y of one of REAL_TABLES, without missing values.

    Duplicate rows are dropped from the Utah survey.
    """
    response, inputs = REAL_TABLES[name]
    table = pd.read_csv(directory / f"{name}.csv")[response + inputs].dropna()
    if name == "statsgo2_utah_cec":
        table = table.drop_duplicates()
    return table[inputs].to_numpy(float), ff.FuzzyArray.from_bounds(*table[response].to_numpy().T)


def run_r(script, X, y):
    """Return the numbers that an R script prints for matrix X and vector y, or None without R."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as directory:
        np.column_stack([y, X]).T.tofile(Path(directory) / "data")
        prelude = (
            f'table <- matrix(readBin("data", "double", {len(y) * (X.shape[1] + 1)}), {len(y)});'
            "y <- table[, 1]; X <- table[, -1, drop = FALSE];"
        )
        command = ["Rscript", "-e", prelude + script]
        output = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    return [float(token) for token in output.stdout.split()]
