"""Speed and memory of the linear programs, against quantreg, statsmodels and one linprog call."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    make_linear_mixture,
    measure_peak_memory,
    parse_arguments,
    print_record,
    run_r,
    time_call,
)
from scipy.optimize import linprog

import fuzzyfit as ff

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from helpers.linear_programs import build_inclusion_program, fit_method

# Prints the shortest time in seconds, and the objective.
QUANTREG_PFN_SCRIPT = """
suppressMessages(library(quantreg))
X <- cbind(1, X)
min_seconds <- Inf
for (seed in 1:3) {
  set.seed(seed)
  start <- Sys.time()
  fit <- suppressWarnings(rq.fit.pfn(X, y, tau = 0.5))
  min_seconds <- min(min_seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.17g", c(min_seconds, sum(abs(y - X %*% fit$coefficients)))))
"""
METHODS = [
    "least-absolute",
    "taheri-kelkinnama",
    "hosseinzadeh",
    "choi-buckley",
    "boscovich",
    "tanaka",
    "parvathi",
    "lee-tanaka",
    "hung-yang",
]


def generate_crisp_datasets(n_samples):
    rng = np.random.default_rng(0)
    X, signal, _ = make_linear_mixture(n_samples, clusters=1, noise=0)
    yield "normal", X, signal + rng.normal(size=n_samples)
    yield "heavy-tailed", X, signal + rng.standard_t(2, n_samples)
    yield "skewed-growing", X, signal + X[:, 0] * rng.exponential(size=n_samples)
    X_integer = np.floor(X / 2)
    integer_signal = X_integer @ np.array([1, 2, 0, -1, 1])
    yield "tied", X_integer, integer_signal + rng.integers(-2, 3, n_samples)
    yield "tied-wide", X_integer, integer_signal + rng.integers(-20, 21, n_samples)
    yield "tied-even", X_integer, integer_signal + rng.integers(0, 4, n_samples)


def benchmark_least_absolute(quick):
    """Target speedups: 3 over pfn and 10 over QuantReg; 1 over pfn on skewed or tied data."""
    from statsmodels.api import QuantReg, add_constant

    sample_counts = [3000] if quick else [10**5, 10**6]
    for n_samples in sample_counts:
        for case, X, y in generate_crisp_datasets(n_samples):
            seconds, model = time_call(partial(fit_method, "least-absolute", X, y), 7)
            metrics = {}
            if r_output := run_r(QUANTREG_PFN_SCRIPT, X, y):
                pfn_seconds, pfn_objective = r_output
                metrics["times_pfn"] = pfn_seconds / seconds
                metrics["excess"] = model.objective_ / pfn_objective - 1
            if case in ("normal", "heavy-tailed"):
                quantreg_seconds, _ = time_call(QuantReg(y, add_constant(X)).fit, 1)
                metrics["times_quantreg"] = quantreg_seconds / seconds
            print_record(case=case, rows=n_samples, seconds=seconds, **metrics)


def benchmark_inclusion(quick):
    """Target speedup: 50 over one linprog call on the full program, with the same objective."""
    n_samples = 1000 if quick else 10**5
    for method, n_layers in (("tanaka", 1), ("parvathi", 2)):
        X, y, _ = make_linear_mixture(n_samples, inputs=10, clusters=1, layers=n_layers)
        outer_spread = y.outer_left if n_layers == 2 else None
        y = ff.FuzzyArray.from_spreads(y.center, y.left, outer=outer_spread)
        seconds, model = time_call(partial(fit_method, method, X, y))
        program = build_inclusion_program(X, y, np.ones(n_samples), symmetric=True)
        linprog_seconds, result = time_call(partial(linprog, **program), 1)
        print_record(
            method=method,
            rows=n_samples,
            seconds=seconds,
            times_linprog=linprog_seconds / seconds,
            excess=model.objective_ / result.fun - 1,
        )


def benchmark_memory(quick):
    sample_counts = [1000] if quick else [10**5, 10**6]
    for method in METHODS:
        n_layers = 0 if method == "lee-tanaka" else 1
        for n_samples in sample_counts:
            X, y, _ = make_linear_mixture(n_samples, clusters=1, layers=n_layers)
            run_fit = partial(fit_method, method, X, y)
            seconds, _ = time_call(run_fit, 2)
            bytes_per_row = measure_peak_memory(run_fit) // n_samples
            print_record(
                method=method, rows=n_samples, seconds=seconds, bytes_per_row=bytes_per_row
            )


def benchmark_outlier_detection(quick):
    """The rates at which hung-yang flags inliers, and rows shifted by 10 standard deviations."""
    n_repeats = 2 if quick else 100
    cases = [(15, 0), (50, 0), (1000, 0), (50, 0.1), (1000, 0.1), (1000, 0.3)]
    for n_samples, contamination in cases:
        is_outlier = np.arange(n_samples) < contamination * n_samples
        detected_masks = []
        for seed in range(n_repeats):
            X, y, _ = make_linear_mixture(n_samples, inputs=2, clusters=1, layers=1, seed=seed)
            detected_masks.append(fit_method("hung-yang", X, y + 10 * is_outlier).outliers_)
        detection_rates = np.mean(detected_masks, axis=0)
        metrics = {"false_positive_rate": detection_rates[~is_outlier].mean()}
        if contamination:
            metrics["true_positive_rate"] = detection_rates[is_outlier].mean()
        print_record(rows=n_samples, contamination=contamination, **metrics)


BENCHMARKS = {
    "absolute": benchmark_least_absolute,
    "inclusion": benchmark_inclusion,
    "memory": benchmark_memory,
    "outliers": benchmark_outlier_detection,
}

if __name__ == "__main__":
    args = parse_arguments(__doc__, *BENCHMARKS)
    for name in args.only:
        BENCHMARKS[name](args.quick)
