"""ANFIS: speed and test error beside anfis-toolbox, memory, and accuracy."""

import warnings

import numpy as np
from common import measure_peak_memory, parse_arguments, print_record, time_call

import fuzzyfit as ff

NOISE = 0.25


def surface(X):
    squares = ((X[:, :2] / 10 - 0.5) ** 2).sum(axis=1)
    return 24.234 * squares * (0.75 - squares) + 5


def plane(X):
    return 1 + 0.3 * X[:, 0] - 0.2 * X[:, 1]


def waves(X):
    return np.sin(X[:, 0]) * np.sin(X[:, 1])


def friedman(X):
    a, b, c, d, e = X[:, :5].T / 10
    return 2.5 * np.sin(np.pi * a * b) + 5 * (c - 0.5) ** 2 + 2.5 * d + 1.25 * e


def bowl(X):
    return ((X / 5 - 1) ** 2).sum(axis=1)


def draw_samples(rows, seed, truth=surface, inputs=2):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (rows, inputs))
    return X, truth(X) + NOISE * rng.normal(size=rows)


def compute_rmse(model, truth=surface, inputs=2):
    """The test error, with the noise's share added exactly in place of being drawn."""
    X = draw_samples(5000, 10**6, truth, inputs)[0]
    return float(np.sqrt(np.mean((np.ravel(model.predict(X)) - truth(X)) ** 2) + NOISE**2))


def fit_method(X, y, method="anfis"):
    return ff.make_estimator(method).fit(X, y)


def measure_speed(options):
    from anfis_toolbox import ANFISRegressor

    fit_method(*draw_samples(100, 0))
    for rows, seeds in [(100, 1)] if options.quick else [(1000, 5), (10_000, 3)]:
        results = []
        for seed in range(seeds):
            X, y = draw_samples(rows, seed)
            ours, model = time_call(lambda X=X, y=y: fit_method(X, y))
            theirs, peer = time_call(lambda X=X, y=y: ANFISRegressor(random_state=0).fit(X, y), 1)
            results.append((ours, theirs, compute_rmse(model), compute_rmse(peer)))
        ours, theirs, error, peer_error = np.median(results, axis=0)
        print_record(rows=rows, seconds=ours, toolbox_seconds=theirs, times_faster=theirs / ours)
        print_record(rows=rows, rmse=error, toolbox_rmse=peer_error, ratio=error / peer_error)


def measure_memory(options):
    fit_method(*draw_samples(100, 0))
    for rows in [2000] if options.quick else [10**4, 10**5, 10**6, 3 * 10**6]:
        X, y = draw_samples(rows, 0)
        seconds, model = time_call(lambda X=X, y=y: fit_method(X, y), 1)
        print_record(
            rows=rows,
            rules=len(model.rules_),
            fit_seconds=seconds,
            predict_seconds=time_call(lambda X=X, model=model: model.predict(X))[0],
            fit_mb=measure_peak_memory(lambda X=X, y=y: fit_method(X, y)) / 1e6,
            predict_mb=measure_peak_memory(lambda X=X, model=model: model.predict(X)) / 1e6,
            rows_by_rules_by_inputs_mb=8 * X.size * len(model.rules_) / 1e6,
        )


def measure_accuracy(options):
    cases = [
        (surface, 30, 2, 200),
        (surface, 1000, 2, 40),
        (surface, 1000, 30, 5),
        (plane, 30, 2, 100),
        (plane, 200, 2, 50),
        (plane, 50, 8, 100),
        (plane, 200, 30, 50),
        (waves, 1000, 2, 5),
        (friedman, 1000, 10, 5),
        (bowl, 1000, 8, 5),
    ]
    for truth, rows, inputs, seeds in cases:
        errors, rules = [], []
        for seed in range(1 if options.quick else seeds):
            X, y = draw_samples(rows, seed, truth, inputs)
            models = fit_method(X, y), fit_method(X, y, "least-squares")
            errors.append([compute_rmse(model, truth, inputs) for model in models])
            rules.append(len(models[0].rules_))
        ours, linear = np.array(errors).T
        case = {"truth": truth.__name__, "rows": rows, "inputs": inputs, "seeds": len(ours)}
        print_record(
            **case, rmse=np.median(ours), over_linear=np.mean(ours / linear), rules=np.median(rules)
        )
    for rows in (30, 1000):
        fits = (
            fit_method(*draw_samples(rows, seed), "anfis-step")
            for seed in range(1 if options.quick else 20)
        )
        print_record(
            method="anfis-step", rows=rows, rmse=np.median([compute_rmse(model) for model in fits])
        )


if __name__ == "__main__":
    parts = {"speed": measure_speed, "memory": measure_memory, "accuracy": measure_accuracy}
    options = parse_arguments(__doc__, *parts)
    warnings.simplefilter("ignore", ff.FitWarning)
    for name in options.only:
        parts[name](options)
