"""Held-out mean distance of any methods on the real tables, relative to stored rivals.

`--data` is a directory with `index.csv` and one CSV for each table, which has a `fold` column.
A method is a name, with optional settings: `least-squares:spread_model=fuzzy`.
"""

import argparse
import ast
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fuzzyfit as ff

LINEAR_RIVALS = ["ols", "ccrm"]
RIVALS = [*LINEAR_RIVALS, "histogram_boosting", "extra_trees", "catboost", "cubist"]
LARGE_TABLE_ROWS = 100


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the tables")
    parser.add_argument("--methods", nargs="+", default=["least-squares", "clusterwise"])
    parser.add_argument("--tables", nargs="+", help="the tables to use (default: all)")
    parser.add_argument("--quick", action="store_true", help="only tables under 500 rows")
    return parser.parse_args()


def parse_method(specification):
    """Return the estimator for "name" or "name:key=value:key=value"."""
    name, *assignments = specification.split(":")
    settings = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        try:
            settings[key] = ast.literal_eval(text)
        except ValueError, SyntaxError:
            settings[key] = text
    return ff.make_estimator(name, **settings)


def compute_held_out_distance(formula, table, method):
    """Return the mean distance over all rows, each predicted without its fold."""
    folds = [
        (np.flatnonzero(table["fold"] != fold), np.flatnonzero(table["fold"] == fold))
        for fold in np.unique(table["fold"])
    ]
    with warnings.catch_warnings(action="ignore", category=ff.FitWarning):
        model = ff.fit(formula, table, method=parse_method(method))
        return model.cross_validate(cv=folds).mean_distance


def score_method(index, directory, method):
    """Return the distance on each table, or NaN where the method refuses the table."""
    distances = pd.Series(np.nan, index.index)
    for name, formula in index["formula"].items():
        table = pd.read_csv(directory / f"{name}.csv")
        try:
            distances[name] = compute_held_out_distance(formula, table, method)
        except ff.InputError as error:
            print(f"{method} refuses {name}: {error}")
    return distances


def summarize_ratios(distances, rivals, row_counts):
    """Return the geometric mean and the maxima of the ratios to each column of `rivals`."""
    ratios = rivals.rdiv(distances, axis=0).dropna(axis=1, how="all")
    return pd.DataFrame(
        {
            "tables": ratios.count(),
            "geometric_mean": np.exp(np.log(ratios).mean()),
            "worst": ratios.max(),
            "worst_table": ratios.idxmax(),
            f"worst_from_{LARGE_TABLE_ROWS}_rows": ratios[row_counts >= LARGE_TABLE_ROWS].max(),
        }
    )


def main():
    args = parse_arguments()
    index = pd.read_csv(args.data / "index.csv", index_col="table")
    if args.tables:
        index = index.loc[args.tables]
    if args.quick:
        index = index[index["row_count"] < 500]
    best = pd.DataFrame(
        {"best_linear": index[LINEAR_RIVALS].min(axis=1), "best_rival": index[RIVALS].min(axis=1)}
    )
    for method in args.methods:
        start = time.process_time()
        distances = score_method(index, args.data, method)
        print(f"\n{method} ({time.process_time() - start:.1f} CPU seconds)")
        by_table = best.rdiv(distances, axis=0).add_prefix("over_")
        by_table.insert(0, "distance", distances)
        by_table.insert(0, "row_count", index["row_count"])
        summary = summarize_ratios(distances, best.join(index[RIVALS]), index["row_count"])
        for frame in (by_table, summary):
            print(frame.to_string(float_format="{:.5g}".format), flush=True)


if __name__ == "__main__":
    main()
