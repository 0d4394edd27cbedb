import json

import numpy as np
import pytest
from helpers.data import KINDS, assert_valid, make_linear_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

METHODS = ["coppi", "ferraro"]
from_spreads = ff.FuzzyArray.from_spreads


def fit_method(method, X, y, weights=None, **params):
    return ff.make_estimator(method, **params).fit(X, y, weights)


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


@pytest.mark.parametrize("intercept", [True, False])
def test_coppi_matches_numerical_minimum(intercept):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 5, (50, 2))
    weights = rng.uniform(0.5, 2, 50)
    center = 3 + X @ [1, -0.5] + rng.normal(size=50)
    left, right = rng.uniform(0, 1, (2, 50)) + X.T
    model = fit_method(
        "coppi", X, from_spreads(center, left, right), weights, fit_intercept=intercept
    )

    def compute_residuals(theta):
        fitted = intercept * theta[0] + X @ theta[1:3]
        center_residuals = center - fitted
        left_residuals = center_residuals - (left - theta[3] * fitted - intercept * theta[4]) / 2
        right_residuals = center_residuals + (right - theta[5] * fitted - intercept * theta[6]) / 2
        return (np.sqrt(weights) * [center_residuals, left_residuals, right_residuals]).ravel()

    runs = [
        least_squares(compute_residuals, rng.normal(size=7), ftol=1e-14, xtol=1e-14)
        for _ in range(4)
    ]
    best = min(runs, key=lambda run: run.cost)
    assert model.objective_ == pytest.approx(2 * best.cost, rel=1e-9)
    np.testing.assert_allclose(model.coefficients_.center, best.x[1 - intercept : 3], atol=1e-5)
    (table,) = model.describe().tables
    assert table.key == "widths_from_the_fitted_centre"
    links = table.records
    np.testing.assert_allclose([row["slope"] for row in links], best.x[[3, 5]], atol=1e-5)


def test_coppi_single_input_matches_ols():
    X, y = make_linear_data(inputs=1)
    expected = np.linalg.lstsq(add_intercept(X), y.parts.T)[0].T
    np.testing.assert_allclose(fit_method("coppi", X, y).part_coefficients_, expected, atol=1e-10)


def test_coppi_decreasing_spreads_clipped_at_zero():
    X = np.random.default_rng(0).uniform(0, 2, (30, 2))
    center = 1 + X @ [2, 1]
    model = fit_method("coppi", X, from_spreads(center, 4 - 0.5 * center, 0.1 * center))
    expected = [[1, 2, 1], [3.5, -1, -0.5], [0.1, 0.2, 0.1]]
    np.testing.assert_allclose(model.part_coefficients_, expected, atol=1e-10)
    with pytest.warns(ff.FitWarning, match="raised to zero"):
        np.testing.assert_allclose(model.predict([[10, 0]]).parts[:, 0], [21, 0, 2.1])


def test_coppi_constant_center():
    X = np.random.default_rng(0).uniform(0, 2, (30, 2))
    y = from_spreads(np.full(30, 5.0), 1 + X[:, 0])
    model = fit_method("coppi", X, y)
    np.testing.assert_allclose(model.predict(X).parts, y.parts, atol=1e-10)
    assert not model.describe().tables


@pytest.mark.parametrize("kind", KINDS)
def test_ferraro_matches_ols_on_log_widths(kind):
    X, y = make_linear_data(kind)
    log_response = np.vstack([y.parts[:1], np.log(y.parts[1:])])
    expected = np.linalg.lstsq(add_intercept(X), log_response.T)[0].T
    model = fit_method("ferraro", X, y)
    np.testing.assert_allclose(model.part_coefficients_, expected, atol=1e-10)
    np.testing.assert_allclose(
        model.predict(X).parts[1:2], np.exp(expected[1:2] @ add_intercept(X).T)
    )
    assert_valid(model.predict(1e9 * X))


def test_ferraro_zero_spread_requires_offset():
    X = np.arange(6.0)[:, None]
    y = from_spreads(X[:, 0], 1, np.exp(1 - X[:, 0] / 5) - 1)
    with pytest.raises(ff.InputError, match=r"row 5 .* right width is 0.*coppi"):
        fit_method("ferraro", X, y)
    assert_valid(fit_method("ferraro", X, y, [1, 1, 1, 1, 1, 0]).predict(X))
    model = fit_method("ferraro", X, y, offset=1)
    np.testing.assert_allclose(model.predict(X).parts, y.parts, atol=1e-10)
    assert model.describe().equations[0].part_labels[2] == "log(right + 1)"
    with pytest.raises(ff.InputError, match="offset applies only"):
        fit_method("coppi", X, y, offset=1)


@pytest.mark.parametrize("method", METHODS)
@given(seed=st.integers(0, 10**6), kind=st.sampled_from(KINDS))
def test_linked_order_scale_and_duplicate_invariance(method, seed, kind):
    X, y = make_linear_data(kind, seed=seed)
    rng = np.random.default_rng(seed)
    weights = rng.integers(4, size=len(X))
    scales = 10 ** rng.uniform(-6, 6, 3)
    expected = fit_method(method, X, y, weights).predict(X)
    assert_valid(expected)
    row_indices = rng.permutation(np.repeat(np.arange(len(X)), weights))
    transformed = fit_method(method, X[row_indices] * scales[1:], y[row_indices] * scales[0])
    actual = transformed.predict(X * scales[1:]) / scales[0]
    np.testing.assert_allclose(actual.parts, expected.parts, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_linked_categories_constants_and_timestamps(method):
    X, y = make_linear_data()
    dummies = np.eye(3)[np.arange(60) % 3]
    reference_model = fit_method(method, np.hstack([X, dummies[:, :2]]), y)
    values = np.hstack([1.7e12 + 1e8 * X, dummies, X[:, :1] * 0 + 2])
    inputs = DesignMatrix(values, tuple("abcdef"), ((2, 3, 4),))
    with pytest.warns(ff.FitWarning, match="f is constant"):
        actual = fit_method(method, inputs, y).predict(inputs)
    expected = reference_model.predict(np.hstack([X, dummies[:, :2]]))
    np.testing.assert_allclose(actual.parts, expected.parts, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_linked_state_round_trip(method):
    X, y = make_linear_data("full")
    model = fit_method(method, X, y)
    restored = ff.make_estimator(method).restore_state(json.loads(json.dumps(model.export_state())))
    assert restored.predict(X) == model.predict(X)
    assert restored.describe().tables == model.describe().tables
