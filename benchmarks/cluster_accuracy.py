"""Simulations of the cluster-wise model: its search, count, gate and coefficient intervals."""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from common import REAL_TABLES, load_real_table, make_linear_mixture, parse_arguments, print_record
from scipy.signal import lfilter
from sklearn.model_selection import KFold

import fuzzyfit as ff

BEST_SOIL_OBJECTIVES = {2: 13.05932, 3: 2.80606, 4: 0.48871}
TRUE_COEFFICIENTS = np.array([[1, 2], [30, -1]])
NOISES = {
    "gaussian": lambda rng, X: rng.normal(size=len(X)),
    "t3": lambda rng, X: rng.standard_t(3, len(X)),
    "skewed": lambda rng, X: rng.exponential(size=len(X)) - 1,
    "growing": lambda rng, X: rng.normal(size=len(X)) * (0.1 + X[:, 0] / 4),
    "outliers": lambda rng, X: rng.normal(size=len(X)) + 25 * (rng.random(len(X)) < 0.02),
}
CURVES = {
    "parabola": lambda x: (x - 5) ** 2,
    "exponential": lambda x: np.exp(x / 2.5),
    "logarithm": lambda x: 8 * np.log(x + 0.05),
    "sigmoid": lambda x: 20 / (1 + np.exp(10 - 2 * x)),
}
# The range of x, and the spread at each end of it.
WIDTH_CASES = {
    "shrinking": ((0, 10), (5, 1)),
    "year": ((1990, 2020), (1, 5)),
    "crosses_zero": ((-5, 5), (1, 5)),
}


def count_selected_clusters(make_data, n_trials):
    """Return how often each number of clusters is selected, on `make_data(seed)`."""
    models = (ff.ClusterwiseRegressor().fit(*make_data(seed)) for seed in range(n_trials))
    return dict(sorted(Counter(model.n_clusters_ for model in models).items()))


def compute_objective(X, y, n_clusters, **params):
    model = ff.ClusterwiseRegressor(n_clusters, spread_model="fuzzy", gate="shares", **params)
    return model.fit(X, y).objective_


def run_search(n_trials, data_directory):
    soil = ff.datasets.load_soil()
    X = soil[["sand", "om"]]
    y = ff.FuzzyArray.from_spreads(soil.cec, soil.cec_inner, outer=soil.cec_outer)
    for n_clusters, best in BEST_SOIL_OBJECTIVES.items():
        objectives = [
            compute_objective(X, y, n_clusters, random_state=seed) for seed in range(n_trials)
        ]
        print_record(
            table="soil", clusters=n_clusters, reached=np.mean(np.less(objectives, best + 1e-4))
        )
    tables = {}
    if data_directory:
        tables = {name: load_real_table(data_directory, name) for name in REAL_TABLES}
    for n_rows, noise in [(40, 1), (300, 4), (3000, 4), (30_000, 6)]:
        tables[f"planes-{n_rows}"] = make_linear_mixture(n_rows, 3, 3, 1, seed=n_rows, noise=noise)[
            :2
        ]
    for name, (X, y) in tables.items():
        for n_clusters in (2, 3, 4, 5):
            fit = partial(compute_objective, X, y, n_clusters)
            best_start = min(fit(init="random", random_state=seed) for seed in range(n_trials))
            worst_ratio = max(fit(random_state=seed) for seed in range(5)) / best_start
            print_record(
                table=name, clusters=n_clusters, worst_over_best_start=f"{worst_ratio:.6f}"
            )


def make_planes(n_clusters, seed):
    return make_linear_mixture(400, 1 + seed % 5, n_clusters, seed % 3, seed=seed)[:2]


def make_one_plane(n_rows, draw_noise, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (n_rows, 1 + seed % 5))
    center = X @ rng.normal(size=X.shape[1]) + draw_noise(rng, X)
    spreads = rng.uniform(0.5, 1, n_rows)
    return X, ff.FuzzyArray.from_spreads(center, spreads) if seed % 2 else center


def run_count(n_trials):
    for n_clusters in (1, 2, 3, 4):
        counts = count_selected_clusters(partial(make_planes, n_clusters), n_trials)
        print_record(rows=400, true=n_clusters, selected=counts)
    for n_rows in (400, 100, 50, 20):
        for name, draw_noise in NOISES.items():
            counts = count_selected_clusters(partial(make_one_plane, n_rows, draw_noise), n_trials)
            print_record(rows=n_rows, noise=name, true=1, selected=counts)


def make_varying_widths(x_range, end_spreads, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(*x_range, 200)
    spreads = np.interp(x, x_range, end_spreads) + rng.uniform(-0.3, 0.3, 200)
    return x[:, None], ff.FuzzyArray.from_spreads(x + rng.normal(size=200), spreads)


def run_widths(n_trials):
    for name, case in WIDTH_CASES.items():
        counts = count_selected_clusters(partial(make_varying_widths, *case), n_trials)
        print_record(widths=name, true=1, selected=counts)


def make_replicates(seed):
    """Return 20 sites with 10 replicates each. The sites' own errors dominate."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (20, 1 + seed % 3))
    site_means = X.sum(axis=1) + 2 * rng.normal(size=20)
    center = site_means.repeat(10) + 0.5 * rng.normal(size=200)
    return X.repeat(10, axis=0), ff.FuzzyArray.from_spreads(center, 1)


def make_time_series(seed):
    """Return a trend with AR(0.9) noise."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(200.0), rng.uniform(0, 10, 200)])[:, : 1 + seed % 2]
    noise = lfilter([1], [1, -0.9], rng.normal(size=300))[100:]
    return X, ff.FuzzyArray.from_spreads(0.1 * X.sum(axis=1) + noise, 1)


def run_dependence(n_trials):
    for name, make_data in {"replicates": make_replicates, "time": make_time_series}.items():
        print_record(design=name, true=1, selected=count_selected_clusters(make_data, n_trials))


def run_curves(n_trials):
    for name, curve in CURVES.items():
        n_separated = 0
        for seed in range(n_trials):
            rng = np.random.default_rng(seed)
            X = rng.uniform(0, 10, (300, 1 + seed % 3))
            noise = rng.uniform(0.2, 1.5) * rng.normal(size=300)
            y = ff.FuzzyArray.from_spreads(curve(X[:, 0]) + X[:, 1:].sum(axis=1) + noise, 1)
            n_separated += bool(ff.ClusterwiseRegressor().fit(X, y).separated_)
        print_record(curve=name, trials=n_trials, called_separated=n_separated)


def run_coverage(n_trials, n_resamples):
    """Show how often a 95% bootstrap interval holds each true coefficient, at 20,000 rows."""
    for design in ("piecewise", "crossing"):
        is_covered = []
        for seed in range(n_trials):
            rng = np.random.default_rng(seed)
            x = rng.uniform(0, 10, 20_000)
            in_second = x > 5 if design == "piecewise" else rng.random(len(x)) < 0.5
            intercepts, slopes = TRUE_COEFFICIENTS[in_second.astype(int)].T
            table = pd.DataFrame({"x": x, "y": intercepts + slopes * x + rng.normal(size=len(x))})
            model = ff.fit("y ~ x", table)
            intervals = model.bootstrap(n_resamples=n_resamples).to_frame()
            expected = TRUE_COEFFICIENTS.ravel()
            is_covered.append((intervals["low"] <= expected) & (expected <= intervals["high"]))
        by_coefficient = np.mean(is_covered, axis=0).round(2).tolist()
        print_record(design=design, coverage=np.mean(is_covered), by_coefficient=by_coefficient)


def compute_held_out_distance(estimator, X, y):
    distances = [
        ff.distance(y[test], estimator.fit(X[train], y[train]).predict(X[test]))
        for train, test in KFold(5, shuffle=True, random_state=0).split(X)
    ]
    return np.concatenate(distances).mean()


def run_real_tables(data_directory):
    for name in REAL_TABLES:
        X, y = load_real_table(data_directory, name)
        print_record(
            table=name,
            one_cluster=compute_held_out_distance(ff.LeastSquaresRegressor(), X, y),
            three_clusters=compute_held_out_distance(ff.ClusterwiseRegressor(3), X, y),
            auto=compute_held_out_distance(ff.ClusterwiseRegressor(), X, y),
        )
    tone = pd.read_csv(data_directory / "tonedata.csv")
    models = [ff.ClusterwiseRegressor(random_state=seed) for seed in range(20)]
    counts = Counter(model.fit(tone[["stretchratio"]], tone.tuned).n_clusters_ for model in models)
    print_record(table="tonedata", selected=dict(counts))


def compute_error_ratio(n_rows, n_true_clusters, n_clusters, seed):
    """Return the error on new rows, relative to that of least squares."""
    X, y, _ = make_linear_mixture(n_rows + 4000, 1 + seed % 5, n_true_clusters, 1, seed=seed)
    errors = [
        ff.distance(y[n_rows:], model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:])).mean()
        for model in (ff.ClusterwiseRegressor(n_clusters), ff.LeastSquaresRegressor())
    ]
    return errors[0] / errors[1]


def run_uninformative_inputs(n_trials):
    for n_rows in (200, 1000):
        for n_true_clusters in (1, 2, 3):
            for n_clusters in ("auto", 3):
                ratios = [
                    compute_error_ratio(n_rows, n_true_clusters, n_clusters, seed)
                    for seed in range(n_trials)
                ]
                case = {"rows": n_rows, "true": n_true_clusters, "n_clusters": n_clusters}
                print_record(**case, mean=np.mean(ratios), worst=max(ratios))


def main():
    names = ("search", "count", "widths", "dependence", "curves", "coverage", "real", "ungated")
    args = parse_arguments(__doc__, *names)
    warnings.simplefilter("ignore", ff.FitWarning)
    n_trials = 20 if args.quick else 100
    parts = {
        "search": partial(run_search, n_trials, args.data),
        "count": partial(run_count, n_trials),
        "widths": partial(run_widths, n_trials),
        "dependence": partial(run_dependence, n_trials),
        "curves": partial(run_curves, n_trials),
        "coverage": partial(run_coverage, n_trials // 2, 100 if args.quick else 200),
        "real": partial(run_real_tables, args.data),
        "ungated": partial(run_uninformative_inputs, 10 if args.quick else 30),
    }
    for name in args.only:
        if name != "real" or args.data:
            parts[name]()


if __name__ == "__main__":
    main()
