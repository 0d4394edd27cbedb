"""Cluster-wise regression against NumPy, R's flexmix and em-fit; time and memory scaling.

The peers are Debian's r-cran-flexmix and `pip install em-fit`. A missing peer is skipped.
"""

import io
from contextlib import redirect_stderr
from importlib.util import find_spec

import numpy as np
from common import (
    make_linear_mixture,
    measure_peak_memory,
    parse_arguments,
    print_record,
    run_r,
    time_call,
)
from numpy_baseline import run_published_algorithm
from threadpoolctl import threadpool_limits
lazy from em import EM

import fuzzyfit as ff

# Each peer gets the seconds of its fastest start that found the clusters (noise near its true 1).
FLEXMIX = """
suppressMessages(library(flexmix)); best <- Inf
for (seed in 1:4) {
  set.seed(seed); seconds <- system.time(fit <- flexmix(y ~ X, k = 3))[[3]]
  if (fit@k == 3 && max(parameters(fit)["sigma", ]) < 1.1) best <- min(best, seconds)
}
cat(best)"""


def make_random_start(X, y, seed):
    """Fit three linear models to random memberships: the paper's initialisation."""
    memberships = np.random.default_rng(seed).dirichlet(np.ones(3), len(X)).T
    return [
        ff.LeastSquaresRegressor(spread_model="fuzzy").fit(X, y, row**2).coefficients_
        for row in memberships
    ]


def make_near_start(X, y, labels):
    """Fit a linear model to 30 rows of each true cluster."""
    samples = (np.flatnonzero(labels == label)[:30] for label in range(3))
    estimator = ff.LeastSquaresRegressor(spread_model="fuzzy")
    return [estimator.fit(X[rows], y[rows]).coefficients_ for rows in samples]


def time_baseline(X, y, start):
    with threadpool_limits(1):
        return time_call(
            lambda: run_published_algorithm(X, y, np.array([coef.parts.T for coef in start]))
        )


def compare_with_numpy(sizes):
    for rows in sizes:
        X, y, labels = make_linear_mixture(rows, layers=2, noise=2.0)
        start = make_near_start(X, y, labels)
        baseline_seconds, (objective, steps) = time_baseline(X, y, start)
        model = ff.ClusterwiseRegressor(init=start, gate="shares", spread_model="fuzzy")
        seconds, _ = time_call(lambda model=model, X=X, y=y: model.fit(X, y), 5)
        ratio = f"{model.objective_ / objective:.7f}"
        print_record(
            rows=rows,
            ours=seconds,
            numpy=baseline_seconds,
            faster=baseline_seconds / seconds,
            H_ratio=ratio,
            steps=(model.n_iter_, steps),
        )


def compare_with_mixtures(sizes):
    for rows in sizes:
        X, y, _ = make_linear_mixture(rows)
        peers = {"flexmix": (run_r(FLEXMIX, X, y) or [np.inf])[0], "em_fit": time_em_fit(X, y)}
        print_record(rows=rows, **peers)
        for job, settings in {
            "one start": {"n_clusters": 3, "init": "random", "gate": "shares"},
            "search and gate": {"n_clusters": 3},
            "count, search and gate": {},
        }.items():
            model = ff.ClusterwiseRegressor(**settings)
            seconds, _ = time_call(lambda model=model, X=X, y=y: model.fit(X, y), 5)
            assert model.n_clusters_ == 3 and model.objective_ < 1.1 * rows
            print_record(rows=rows, job=job, ours=seconds, faster=min(peers.values()) / seconds)


def time_em_fit(X, y):
    if not find_spec("em"):
        return np.inf
    best = np.inf
    for seed in range(4):
        model = EM("linear-regression", seed=seed)
        with redirect_stderr(io.StringIO()):  # its progress bar
            seconds, fit = time_call(
                lambda model=model: model.train(X, n_groups=3, n_init=1, y=y), 1
            )
        if np.max(np.asarray(fit.params_)[:, -1]) < 1.1:
            best = min(best, seconds)
    return best


def measure_soil_search():
    table = ff.datasets.load_soil()
    X = table[["sand", "om"]].to_numpy(float)
    y = ff.FuzzyArray.from_spreads(table.cec, table.cec_inner, outer=table.cec_outer)
    one_start = np.mean(
        [time_baseline(X, y, make_random_start(X, y, seed))[0] for seed in range(20)]
    )
    for gate in ("shares", "auto"):
        seconds, _ = time_call(lambda gate=gate: ff.ClusterwiseRegressor(3, gate=gate).fit(X, y), 9)
        print_record(table="soil", gate=gate, ours=seconds, in_numpy_starts=seconds / one_start)


def measure_scaling(sizes):
    for rows in sizes:
        X, y, _ = make_linear_mixture(rows, layers=2)

        def fit(X=X, y=y):
            return ff.ClusterwiseRegressor(3).fit(X, y)

        seconds, model = time_call(fit)
        data_bytes = X.nbytes + y.parts.nbytes + model.memberships_.nbytes
        print_record(
            rows=rows,
            seconds=seconds,
            memory_over_input_and_memberships=measure_peak_memory(fit) / data_bytes,
        )


if __name__ == "__main__":
    args = parse_arguments(__doc__, "numpy", "mixtures", "soil", "growth")
    sizes = [10**4] if args.quick else [10**4, 10**5, 10**6, 10**7]
    parts = {
        "numpy": lambda: compare_with_numpy(sizes[:3]),
        "mixtures": lambda: compare_with_mixtures(sizes[:2]),
        "soil": measure_soil_search,
        "growth": lambda: measure_scaling(sizes),
    }
    for part in args.only:
        parts[part]()
