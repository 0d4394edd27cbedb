"""Outlier flags under noise that is not constant or not normal: false alarms and detections."""

import warnings

import numpy as np
import pandas as pd
from common import parse_arguments, print_record

import fuzzyfit as ff

# Each shape returns the noise, and the standard deviation of each row's noise.
NOISE_SHAPES = {
    "constant": lambda table, rng: scale_normal(np.ones(len(table)), rng),
    "growing": lambda table, rng: scale_normal(0.2 + 0.3 * table.a, rng),
    "proportional": lambda table, rng: scale_normal(0.2 * table.truth, rng),
    "exponential growth": lambda table, rng: scale_normal(0.1 * np.exp(0.4 * table.a), rng),
    "V-shaped": lambda table, rng: scale_normal(0.3 + 0.5 * np.abs(table.a - 5), rng),
    "step": lambda table, rng: scale_normal(np.where(table.a > 7, 3.0, 1.0), rng),
    "two inputs": lambda table, rng: scale_normal((1 + table.a) * (1 + table.b) / 30, rng),
    "category 5x": lambda table, rng: scale_normal(np.where(table.level == "c", 5.0, 1.0), rng),
    "category 50x": lambda table, rng: scale_normal(np.where(table.level == "c", 50.0, 1.0), rng),
    "lognormal": lambda table, rng: (rng.lognormal(size=len(table)), np.full(len(table), 2.16)),
    "lognormal factor": lambda table, rng: (
        table.truth * (rng.lognormal(0, 0.5, len(table)) - 1),
        0.6 * table.truth,
    ),
    "Student t, 5 df": lambda table, rng: (rng.standard_t(5, len(table)), np.full(len(table), 1.3)),
}
PLANTED_FRACTION = 0.04
PLANTED_DEVIATIONS = 8


def scale_normal(deviations, rng):
    return deviations * rng.normal(size=len(deviations)), deviations


def flag_rows(detector, table):
    mask = np.zeros(len(table), dtype=bool)
    formula = "spreads(y, spread) ~ a + b + level"
    if detector == "robust":
        return ff.fit(formula, table, method="robust").estimator.outliers_
    mask[ff.fit(formula, table, method="least-squares").find_outliers().positions] = True
    return mask


def run_trial(detector, shape, n_samples, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(0, 10, (n_samples, 2)), columns=["a", "b"])
    table["level"] = rng.choice(list("abc"), n_samples, p=[0.45, 0.4, 0.15])
    table["spread"] = rng.uniform(0.4, 0.6, n_samples)
    table["truth"] = 1 + 2 * table.a + table.b
    noise, deviations = NOISE_SHAPES[shape](table, rng)
    table["y"] = table.truth + noise
    clean_flagged = flag_rows(detector, table).mean()
    is_planted = np.arange(n_samples) < PLANTED_FRACTION * n_samples
    shifts = PLANTED_DEVIATIONS * deviations * rng.choice([-1, 1], n_samples)
    table["y"] = table.truth + np.where(is_planted, shifts, noise)
    return clean_flagged, flag_rows(detector, table)[is_planted].mean()


if __name__ == "__main__":
    options = parse_arguments(
        __doc__,
        "least-squares",
        "robust",
        tables={"type": int, "default": 50},
        rows={"type": int, "default": 300},
    )
    warnings.simplefilter("ignore", ff.FitWarning)
    seeds = range(1 if options.quick else options.tables)
    for detector in options.only:
        for shape in NOISE_SHAPES:
            trials = [run_trial(detector, shape, options.rows, seed) for seed in seeds]
            flagged, detected = np.mean(trials, axis=0)
            print_record(method=detector, noise=shape, flagged=flagged, detected=detected)
