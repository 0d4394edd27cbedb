"""Validation, the bootstrap, calibration and outliers: their speed, and whether they hold.

Only `speed` and `scaling` measure time. The other parts are seeded simulations with a known truth.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import (
    make_linear_mixture,
    measure_peak_memory,
    parse_arguments,
    print_record,
    time_call,
)

import fuzzyfit as ff
from fuzzyfit.analysis.bootstrap import run_bootstrap
from fuzzyfit.analysis.conformal import calibrate
from fuzzyfit.analysis.outliers import detect_outliers
from fuzzyfit.data.dataset import InMemoryDataset

SLOPES = np.array([2.0, -1.0])
TRUE_CENTERS = np.array([[1, *SLOPES], [31, *SLOPES]])


def make_data(shape, rows, rng):
    """Triangles around one plane, two planes or a curved surface, with noise of deviation 1.

    In the shape "growing" the deviation rises from 0.2 to 3.2 along the first input.
    """
    X = rng.uniform(0, 10, (rows, 2))
    center = 1 + X @ SLOPES
    if shape == "two planes":
        center += 30 * (X[:, 0] + rng.normal(size=rows) > 5)
    if shape == "curved":
        center += 5 * np.sin(X[:, 0] / 2)
    center += rng.normal(size=rows) * (0.2 + 0.3 * X[:, 0] if shape == "growing" else 1)
    left, right = 0.5 + 0.1 * X[:, 0] + rng.uniform(0, 0.5, (2, rows))
    return X, ff.FuzzyArray.from_spreads(center, left, right)


def fit_method(method, X, y, **settings):
    return ff.make_estimator(method, **settings).fit(X, y), InMemoryDataset.from_arrays(X, y)


def measure_speed(quick):
    rows, resamples = (200, 50) if quick else (2000, 1000)
    X, y, _ = make_linear_mixture(rows, inputs=5, clusters=1, layers=2)
    estimator, dataset = fit_method("least-squares", X, y)

    def loop_left_out():
        train_masks = (np.arange(rows) != row for row in range(rows))
        fits = (ff.LeastSquaresRegressor().fit(X[mask], y[mask]) for mask in train_masks)
        return np.array([fit.predict(X[[row]]).center[0] for row, fit in enumerate(fits)])

    def loop_resamples():
        draws = np.random.default_rng(0).integers(rows, size=(resamples, rows))
        return [ff.LeastSquaresRegressor().fit(X[drawn], y[drawn]) for drawn in draws]

    seconds, result = time_call(lambda: ff.cross_validate(estimator, X, y, cv="loo"))
    loop, expected = time_call(loop_left_out, 1)
    max_error = np.abs(result.predictions.center - expected).max()
    print_record(
        job="leave-one-out",
        rows=rows,
        seconds=seconds,
        times_faster=loop / seconds,
        target=20,
        max_error=max_error,
    )
    seconds, _ = time_call(lambda: run_bootstrap(estimator, dataset, resamples))
    loop, _ = time_call(loop_resamples, 1)
    print_record(job="bootstrap", rows=rows, seconds=seconds, times_faster=loop / seconds, target=5)

    X, y, _ = make_linear_mixture(rows, inputs=3, clusters=3, layers=1)
    for method in ("clusterwise", "robust", "anfis"):
        estimator = ff.make_estimator(method)
        one, every = (
            time_call(
                lambda e=estimator, jobs=jobs: ff.cross_validate(e, X, y, cv=10, n_jobs=jobs), 2
            )
            for jobs in (1, None)
        )
        print_record(
            job="10 folds", method=method, seconds=every[0], times_one_worker=every[0] / one[0]
        )


def measure_scaling(quick):
    """Each analysis of a least-squares fit, with default settings, in units of one fit."""
    for rows in (300, 3000) if quick else (3000, 30_000, 300_000, 3_000_000):
        X, y, _ = make_linear_mixture(rows, inputs=5, clusters=1, layers=1)
        fit_seconds, (estimator, dataset) = time_call(
            lambda X=X, y=y: fit_method("least-squares", X, y)
        )
        for name, job in {
            "validate": lambda estimator, _, X=X, y=y: ff.cross_validate(estimator, X, y),
            "outliers": detect_outliers,
            "bootstrap": run_bootstrap,
            "calibrate": calibrate,
        }.items():

            def call(job=job, estimator=estimator, dataset=dataset):
                return job(estimator, dataset[:])

            seconds, megabytes = time_call(call, 2)[0], measure_peak_memory(call) / 1e6
            print_record(
                job=name, rows=rows, seconds=seconds, fits=seconds / fit_seconds, MB=megabytes
            )


def measure_coefficient_coverage(method, shape, rows, rng):
    """How often the 95% interval holds a true centre. The target is 92% to 98%."""
    clusters = 2 if shape == "two planes" else 1
    settings = {"n_clusters": 2, "gate": "shares"} if clusters > 1 else {}
    resamples = 1000 if method == "least-squares" else 100
    frame = run_bootstrap(
        *fit_method(method, *make_data(shape, rows, rng), **settings), resamples
    ).to_frame()
    intervals = frame[frame.part == "center"][["estimate", "low", "high"]].to_numpy()
    intervals = intervals.reshape(clusters, -1, 3)
    _, low, high = intervals[np.argsort(intervals[:, 0, 0])].transpose(2, 0, 1)
    is_covered = (low <= TRUE_CENTERS[:clusters]) & (high >= TRUE_CENTERS[:clusters])
    return {
        "covered": is_covered.mean(),
        **dict(zip(("intercept", "x0", "x1"), is_covered.mean(axis=0))),
    }


def plant_outliers(X, y, rng, remote):
    """The first five rows become a tight group, 8 deviations from the truth or far beyond X."""
    X = X.copy()
    center = y.center.copy()
    X[:5] = ([25, 5] if remote else [2, 5]) + 0.05 * rng.normal(size=(5, 2))
    center[:5] = 1 + X[:5] @ SLOPES + (-25 if remote else 8) + 0.1 * rng.normal(size=5)
    return X, ff.FuzzyArray.from_spreads(center, y.left, y.right)


def measure_outlier_rates(method, shape, rows, rng):
    """The fraction of clean rows flagged (the target is 2% at most), and of planted rows found."""
    X, y = make_data(shape, rows, rng)
    versions = [(X, y), plant_outliers(X, y, rng, False), plant_outliers(X, y, rng, True)]
    clean, near, remote = (
        detect_outliers(*fit_method(method, *data)).positions for data in versions
    )
    return {
        "clean_flagged": len(clean) / rows,
        "group_found": (near < 5).sum() / 5,
        "remote_group_found": (remote < 5).sum() / 5,
    }


# Each case is (method, shape, rows, tables).
SIMULATIONS = {
    measure_coefficient_coverage: [
        ("least-squares", "plane", 100, 300),
        ("least-squares", "growing", 100, 300),
        ("clusterwise", "two planes", 100, 300),
    ],
    measure_outlier_rates: [
        ("least-squares", "plane", 30, 50),
        ("least-squares", "plane", 100, 50),
        ("least-squares", "plane", 1000, 20),
        ("clusterwise", "plane", 200, 20),
        ("clusterwise", "two planes", 200, 20),
        ("robust", "plane", 200, 20),
        ("anfis", "plane", 200, 20),
    ],
}


def run_simulation(trial, quick):
    for method, shape, rows, tables in SIMULATIONS[trial]:
        seeds = range(2 if quick else tables)
        results = pd.DataFrame(trial(method, shape, rows, np.random.default_rng(s)) for s in seeds)
        print_record(method=method, shape=shape, rows=rows, **results.mean())


if __name__ == "__main__":
    parts = {"speed": measure_speed, "scaling": measure_scaling}
    parts["coefficients"] = partial(run_simulation, measure_coefficient_coverage)
    parts["outliers"] = partial(run_simulation, measure_outlier_rates)
    options = parse_arguments(__doc__, *parts)
    warnings.simplefilter("ignore", ff.FitWarning)
    for name in options.only:
        parts[name](options.quick)
