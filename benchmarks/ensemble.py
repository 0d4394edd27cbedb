"""The ensemble's fit time relative to CatBoost's default, on one thread each.

`--data` is the suite's directory, as for suite.py, which measures the accuracy. Both fit the
training rows of the first fold of each table with 400 rows or more. Times are CPU seconds.
"""

import os

os.environ["NUMBA_NUM_THREADS"] = "1"  # Numba reads it on import

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fuzzyfit as ff

MIN_ROWS = 400
PEER_SCRIPT = """
import sys, time
import numpy as np
from catboost import CatBoostRegressor
data = np.load(sys.argv[1])
model = CatBoostRegressor(
    loss_function="MultiRMSE", thread_count=1, verbose=0, allow_writing_files=False
)
start = time.process_time()
model.fit(data["X"], data["y"])
print(time.process_time() - start)
"""


class DataRecorder(ff.FuzzyRegressor):
    """Keeps the arrays that a formula gives an estimator."""

    def fit(self, X, y):
        self.X_ = X
        self.y_ = y
        return self

    def predict(self, X):
        return np.zeros(len(X))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the tables")
    parser.add_argument("--peer-python", required=True, help="an interpreter that has CatBoost")
    parser.add_argument("--quick", action="store_true", help="only the smallest such table")
    return parser.parse_args()


def load_training_rows(path, formula):
    table = pd.read_csv(path)
    is_training = table["fold"] != table["fold"].min()
    recorder = ff.fit(formula, table[is_training], method=DataRecorder()).estimator
    return recorder.X_, recorder.y_


def time_ensemble(X, y):
    start = time.process_time()
    ff.EnsembleRegressor().fit(X, y)
    return time.process_time() - start


def time_catboost(X, y, peer_python):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.npz"
        np.savez(path, X=X.to_numpy(widths=True), y=y.parts.T)
        command = [peer_python, "-I", "-c", PEER_SCRIPT, path]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def main():
    args = parse_arguments()
    warnings.simplefilter("ignore", ff.FitWarning)
    index = pd.read_csv(args.data / "index.csv", index_col="table").sort_values("row_count")
    formulas = index["formula"][index["row_count"] >= MIN_ROWS]
    seconds = {}
    for name, formula in formulas[: 1 if args.quick else None].items():
        X, y = load_training_rows(args.data / f"{name}.csv", formula)
        if not seconds:
            time_ensemble(X, y)  # imports the libraries and loads the kernels
        seconds[name] = (time_ensemble(X, y), time_catboost(X, y, args.peer_python))
    results = pd.DataFrame.from_dict(seconds, orient="index", columns=["ensemble", "catboost"])
    results.loc["total"] = results.sum()
    results["ratio"] = results["ensemble"] / results["catboost"]
    print(results.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
