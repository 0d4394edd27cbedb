"""Accuracy of predicted widths where fuzzy coefficients fail, and of a fuzzy input's slope."""

import argparse

import numpy as np

import fuzzyfit as ff

ROW_COUNT = 200
# The range of x, and the true spread at its two ends.
CASES = {
    "shrinking_spread": ((0, 10), (5, 1)),
    "year": ((2000, 2020), (1, 5)),
    "crosses_zero": ((-5, 5), (1, 5)),
}
METHODS = ["least-squares", "least-absolute", "robust", "clusterwise", "clusterwise-absolute"]
TRUE_SLOPE = 2.0


def simulate_case(case, seed):
    """Return X and y from one linear model, whose spread is linear in x."""
    x_range, end_spreads = CASES[case]
    rng = np.random.default_rng(seed)
    x = rng.uniform(*x_range, ROW_COUNT)
    spread = np.interp(x, x_range, end_spreads) + rng.normal(0, 0.1, ROW_COUNT)
    return x[:, None], ff.FuzzyArray.from_spreads(x + rng.normal(size=ROW_COUNT), spread)


def compute_width_error(estimator, case, X, y):
    """Return the largest relative difference from `np.polyfit` at the two ends of x."""
    ends = np.array(CASES[case][0], dtype=float)
    expected = np.polyval(np.polyfit(X[:, 0], y.left, 1), ends)
    return np.abs(estimator.predict(ends[:, None]).left / expected - 1).max()


def estimate_input_slope(method, seed):
    """Return the slope for an input whose spread is about 4, where the response's is about 1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, ROW_COUNT)
    X = ff.FuzzyArray.from_spreads(x, rng.uniform(3.5, 4.5, ROW_COUNT))
    center = TRUE_SLOPE * x + rng.normal(size=ROW_COUNT)
    y = ff.FuzzyArray.from_spreads(center, rng.uniform(0.8, 1.2, ROW_COUNT))
    ends = ff.FuzzyArray.from_spreads([0.0, 10.0], 4.0)
    return np.diff(ff.make_estimator(method).fit(X, y).predict(ends).center)[0] / 10


def report_case(method, case, table_count):
    errors = []
    single_cluster_count = 0
    for seed in range(table_count):
        X, y = simulate_case(case, seed)
        estimator = ff.make_estimator(method).configure(seed, intercept=True).fit(X, y)
        errors.append(compute_width_error(estimator, case, X, y))
        single_cluster_count += estimator.count_clusters() == 1
    print(
        f"{method:21} {case:17} width error: mean {np.mean(errors):.2%}, max {max(errors):.2%}; "
        f"one cluster in {single_cluster_count} of {table_count}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--quick", action="store_true", help="3 tables for each case, not 20")
    args = parser.parse_args()
    table_count = 3 if args.quick else 20
    for method in args.methods:
        for case in CASES:
            report_case(method, case, table_count)
        slopes = [estimate_input_slope(method, seed) for seed in range(table_count)]
        print(f"{method:21} wide_fuzzy_input  mean slope {np.mean(slopes):.3f}, true {TRUE_SLOPE}")


if __name__ == "__main__":
    main()
