"""The coverage of 90% prediction intervals, in simulations with a known truth."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import parse_arguments, print_record

import fuzzyfit as ff

N_TEST_ROWS = 1000
CURVES = {
    "linear": lambda x: 2 * x,
    "slow sine": lambda x: 5 * np.sin(x / 2),
    "fast sine": lambda x: 3 * np.sin(x),
    "parabola": lambda x: 0.3 * (x - 4) ** 2,
    "saturating": lambda x: 10 / (1 + np.exp(5 - x)),
}
NOISES = {
    "normal": lambda x, rng: rng.normal(size=len(x)),
    "growing": lambda x, rng: (0.2 + 0.3 * x) * rng.normal(size=len(x)),
    "lognormal": lambda x, rng: rng.lognormal(size=len(x)),
    "Student t, 3 df": lambda x, rng: rng.standard_t(3, len(x)),
    "bimodal": lambda x, rng: 5 * rng.integers(2, size=len(x)) + rng.normal(size=len(x)),
}


def make_table(X, errors, rng, curve="linear"):
    y = 1 + CURVES[curve](X[:, 0]) - X[:, 1] + errors
    spreads = rng.uniform(0.4, 0.6, len(X))
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "spread": spreads})


def draw_independent(n_samples, rng, noise="normal", curve="linear"):
    X = rng.uniform(0, 10, (n_samples, 2))
    return make_table(X, NOISES[noise](X[:, 0], rng), rng, curve)


def draw_sites(n_sites, n_replicates, rng, has_shared_inputs=True):
    """The site effect has a standard deviation of 2, and the noise one of 0.5."""
    sites = np.repeat(np.arange(n_sites), n_replicates)
    X = rng.uniform(0, 10, (len(sites), 2))
    errors = rng.normal(0, 2, n_sites)[sites] + rng.normal(0, 0.5, len(sites))
    return make_table(X[sites] if has_shared_inputs else X, errors, rng).assign(site=sites)


def measure_coverage(train, test, method="least-squares", **options):
    model = ff.fit("spreads(y, spread) ~ a + b", train, method=method, **options)
    interval = model.predict_interval(test, coverage=0.9)
    is_below = test.y - test.spread < interval.low
    is_above = test.y + test.spread > interval.high
    return {
        "covered": 1 - (is_below | is_above).mean(),
        "below": is_below.mean(),
        "above": is_above.mean(),
        "width": (interval.high - interval.low).median(),
    }


def run_independent(rng, noise, rows):
    train = draw_independent(rows, rng, noise)
    return measure_coverage(train, draw_independent(N_TEST_ROWS, rng, noise))


def run_groups(rng, sites, replicates, has_groups):
    """Without `groups=`, replicates share their inputs. With it, the inputs vary within a site."""
    train = draw_sites(sites, replicates, rng, has_shared_inputs=not has_groups)
    return measure_coverage(
        train, draw_sites(N_TEST_ROWS, 1, rng), groups="site" if has_groups else None
    )


def run_time(rng, rows, correlation):
    """A trend with AR(1) errors. The next quarter as many rows are predicted."""
    n_total = rows + rows // 4
    errors = rng.normal(size=n_total)
    errors[0] /= np.sqrt(1 - correlation**2)
    for index in range(1, n_total):
        errors[index] += correlation * errors[index - 1]
    X = np.column_stack([np.arange(n_total) / 32, rng.uniform(0, 10, n_total)])
    table = make_table(X, errors, rng)
    return measure_coverage(table[:rows], table[rows:])


def run_outside(rng, method, curve):
    """New rows lie half a range beyond the fitted values of the first input."""
    X = np.column_stack([np.full(200, 15.0), rng.uniform(0, 10, 200)])
    test = make_table(X, 0.5 * rng.normal(size=200), rng, curve)
    X = rng.uniform(0, 10, (200, 2))
    return measure_coverage(make_table(X, 0.5 * rng.normal(size=200), rng, curve), test, method)


PARTS = {
    "independent": [
        partial(run_independent, noise=noise, rows=rows)
        for noise, rows in [("normal", 9), ("normal", 24), *((noise, 200) for noise in NOISES)]
    ],
    "groups": [
        partial(run_groups, sites=sites, replicates=replicates, has_groups=has_groups)
        for sites, replicates, has_groups in [
            (100, 4, False),
            (20, 10, False),
            (12, 10, False),
            (20, 10, True),
            (8, 25, True),
            (4, 50, True),
        ]
    ],
    "time": [
        partial(run_time, rows=rows, correlation=correlation)
        for rows, correlation in [(200, 0.9), (200, 0.5), (60, 0.9), (1000, 0.9)]
    ],
    "outside": [
        partial(run_outside, method=method, curve=curve)
        for method in ("anfis", "least-squares")
        for curve in CURVES
    ],
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, *PARTS, tables={"type": int, "default": 200})
    warnings.simplefilter("ignore", ff.FitWarning)
    seeds = range(1 if options.quick else options.tables)
    for name in options.only:
        for trial in PARTS[name]:
            results = pd.DataFrame(trial(np.random.default_rng(seed)) for seed in seeds)
            print_record(part=name, **trial.keywords, **results.mean())
