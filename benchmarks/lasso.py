"""The lasso with its choice of penalty, beside cv.glmnet and MultiTaskLassoCV."""

import numpy as np
from common import parse_arguments, print_record, run_r, time_call
from sklearn.linear_model import MultiTaskLassoCV

import fuzzyfit as ff

N_TEST_ROWS = 5000
GLMNET = """
suppressMessages(library(glmnet)); set.seed(0)
Y <- cbind(y, X[, 1:2]); X <- X[, -(1:2)]
seconds <- system.time(fit <- cv.glmnet(X, Y, family = "mgaussian", nfolds = 5))[["elapsed"]]
cat(seconds, sapply(coef(fit, s = "lambda.min"), as.numeric))
"""


def make_data(n_rows, n_inputs, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_inputs))
    center = X[:, :5].sum(axis=1) + rng.normal(size=n_rows)
    spreads = 3 + 0.2 * X[:, :2].T + rng.uniform(-0.5, 0.5, (2, n_rows))
    return X, ff.FuzzyArray.from_spreads(center, *spreads)


def measure_speed(quick):
    for n_rows, n_inputs in (3000 if quick else 100_000, 50), (200, 400):
        measure_shape(n_rows, n_inputs)


def measure_shape(n_rows, n_inputs):
    X, y = make_data(n_rows, n_inputs, 0)
    X_test, y_test = make_data(N_TEST_ROWS, n_inputs, 1)

    def compute_error(parts):
        return ff.distance(y_test, ff.FuzzyArray(np.array(parts), y.kind)).mean()

    seconds, fitted = time_call(lambda: ff.make_estimator("lasso").fit(X, y), 5)
    error = compute_error(fitted.predict(X_test).parts)
    peer_seconds, peer = time_call(lambda: MultiTaskLassoCV(cv=5).fit(X, y.parts.T), 1)
    peers = {"scikit-learn": (peer_seconds, peer.predict(X_test).T)}
    if output := run_r(GLMNET, np.column_stack([y.left, y.right, X]), y.center):
        coefficients = np.reshape(output[1:], (3, -1))
        peers["glmnet"] = output[0], coefficients[:, :1] + coefficients[:, 1:] @ X_test.T
    for name, (peer_seconds, parts) in peers.items():
        ratios = {
            "times_faster": peer_seconds / seconds,
            "error_ratio": error / compute_error(parts),
        }
        print_record(rows=n_rows, inputs=n_inputs, seconds=seconds, peer=name, **ratios)


def measure_selection(quick):
    n_tables = 20 if quick else 200
    fits = (ff.make_estimator("lasso").fit(*make_data(100, 200, seed)) for seed in range(n_tables))
    selections = [set(fitted.selected_terms_) for fitted in fits]
    true_terms = {f"x{column}" for column in range(5)}
    keeps_all = np.mean([true_terms <= selection for selection in selections])
    print_record(
        tables=n_tables, keeps_all_five=keeps_all, mean_terms=np.mean(list(map(len, selections)))
    )


if __name__ == "__main__":
    parts = {"speed": measure_speed, "selection": measure_selection}
    args = parse_arguments(__doc__, *parts)
    for name in args.only:
        parts[name](args.quick)
