from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_linear_data, make_numbers
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import fuzzyfit as ff
from fuzzyfit import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

TANAKA_X = np.arange(1.0, 6)[:, None]
TANAKA_CENTERS = [8, 6.4, 9.5, 13.5, 13]
TANAKA_SPREADS = np.array([1.8, 2.2, 2.6, 2.6, 2.4])
SAKAWA_YANO_X = [2, 3.5, 5.5, 7, 8.5, 10.5, 11, 12.5]
SAKAWA_YANO_Y = [4, 5.5, 7.5, 6.5, 8.5, 8, 10.5, 9.5]
SAKAWA_YANO_SPREADS = np.array([0.5, 0.5, 1, 0.5, 0.5, 1, 0.5, 0.5])


def compute_reference_objective(
    X, y, sample_weight, symmetric, areas=(0.5, 0.5), fuzzy_inputs=None, signs=()
):
    """Minimise the distance with SciPy's BVLS, on a dense matrix built from its definition."""
    n_layers = max(y.kind.layers, 1)
    row_scales = np.sqrt(sample_weight / (1 + 2 * n_layers))

    def stack_endpoints(center, core, left, right, outer_left, outer_right):
        endpoints = [(center - core) / 2**0.5, (center + core) / 2**0.5]
        for left_spread, right_spread in [(left, right), (outer_left, outer_right)][:n_layers]:
            endpoints.append(center - core - areas[0] * left_spread)
            endpoints.append(center + core + areas[1] * right_spread)
        return np.concatenate([endpoint * row_scales for endpoint in endpoints])

    sign_by_column = dict(zip(fuzzy_inputs or {}, signs))
    zeros = np.zeros(len(X))
    columns = []
    lower_bounds = []
    for column, x in enumerate([np.ones(len(X)), *X.T], start=-1):
        if column in sign_by_column:
            signed_input = fuzzy_inputs[column] * sign_by_column[column]
            columns.append(stack_endpoints(*get_all_parts(signed_input)))
            lower_bounds.append(0)
        else:
            columns.append(stack_endpoints(x, zeros, zeros, zeros, zeros, zeros))
            lower_bounds.append(-np.inf)
        for widths in iterate_width_effects(x, y.kind, symmetric):
            columns.append(stack_endpoints(zeros, *widths))
            lower_bounds.append(0)
    target = stack_endpoints(*get_all_parts(y))
    bounds = (lower_bounds, np.inf)
    return 2 * lsq_linear(np.transpose(columns), target, bounds, method="bvls", tol=1e-14).cost


def iterate_width_effects(x, kind, symmetric):
    """Yield the (core, left, right, outer_left, outer_right) of each width parameter times `x`."""
    zeros = np.zeros(len(x))
    positive = np.maximum(x, 0)
    negative = np.maximum(-x, 0)
    if kind.core:
        yield abs(x), zeros, zeros, zeros, zeros
    spreads = [(abs(x), abs(x))] if symmetric else [(positive, negative), (negative, positive)]
    for (left, right), layer in product(spreads, range(kind.layers)):
        if layer == 0:
            yield zeros, left, right, left, right
        else:
            yield zeros, zeros, zeros, left, right


def get_all_parts(y):
    return y.center, y.core, y.left, y.right, y.outer_left, y.outer_right


def assert_coefficients(model, center, left):
    np.testing.assert_allclose(model.coefficients_.center, center, atol=1e-4)
    np.testing.assert_allclose(model.coefficients_.left, left, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 10**6), n_samples=st.integers(8, 600), symmetric=st.booleans())
def test_objective_matches_scipy(kind, seed, n_samples, symmetric):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 3)) * [1, 30, 0.1] + [0, 200, -1]
    y = make_numbers(kind, X @ [1, 0.1, 3] + rng.normal(size=n_samples), rng)
    sample_weight = rng.uniform(0.1, 3, n_samples)
    model = ff.LeastSquaresRegressor(spread_model="fuzzy", symmetric=symmetric).fit(
        X, y, sample_weight
    )
    expected = compute_reference_objective(X, y, sample_weight, symmetric)
    assert model.objective_ == pytest.approx(expected, rel=1e-8)
    squared_distances = ff.distance(y, model.predict(X)) ** 2
    assert model.objective_ == pytest.approx(sample_weight @ squared_distances, rel=1e-8)
    assert_valid(model.coefficients_)
    assert_valid(model.predict(rng.normal(size=(50, 3)) * 1000))


def test_fit_unequal_reference_functions():
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 5, (40, 2))
    y = make_numbers("full", X @ [1, 2] + rng.normal(size=40), rng, ("parabolic", "exponential"))
    model = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(X, y)
    expected = compute_reference_objective(X, y, np.ones(40), False, areas=(2 / 3, 1))
    assert model.objective_ == pytest.approx(expected, rel=1e-8)
    with pytest.raises(ff.InputError, match="x1 has a negative value"):
        model.predict(X - [0, 9])
    with pytest.raises(ff.InputError, match="x1 has a negative value"):
        model.fit(X - [0, 9], y)


@pytest.mark.parametrize("kind", ["triangular", "full"])
@given(seed=st.integers(0, 10**6))
def test_fuzzy_inputs_optimal_sign_pattern(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 4))
    fuzzy_inputs = {column: make_numbers(kind, X[:, column], rng) for column in (0, 2, 3)}
    y = make_numbers(kind, X @ rng.normal(size=4) * 0.2 + rng.normal(size=30), rng)
    y = y + (fuzzy_inputs[0] - X[:, 0]) * 2
    inputs = DesignMatrix(X, tuple("abcd"), fuzzy=fuzzy_inputs)
    model = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(inputs, y)
    expected = min(
        compute_reference_objective(
            X, y, np.ones(30), False, fuzzy_inputs=fuzzy_inputs, signs=signs
        )
        for signs in product((1, -1), repeat=3)
    )
    assert model.objective_ == pytest.approx(expected, rel=1e-8)
    assert model.objective_ == pytest.approx(sum(ff.distance(y, model.predict(inputs)) ** 2))


def test_fit_recovers_asymmetric_coefficients():
    X = np.random.default_rng(0).normal(size=(30, 2))  # both signs
    expected = FuzzyArray.from_spreads(
        [1, -2, 3], [1, 0.5, 0], [2, 0.1, 1], outer=([1, 1, 1], [3, 1, 1])
    )
    y = expected[0] + expected[1] * X[:, 0] + expected[2] * X[:, 1]
    model = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(X, y)
    np.testing.assert_allclose(model.coefficients_.parts, expected.parts, atol=1e-12)
    np.testing.assert_allclose(model.predict(X).parts, y.parts, atol=1e-12)


def test_diamond_published_examples():
    model = ff.make_estimator("diamond")
    model.fit(TANAKA_X, FuzzyArray.from_spreads(TANAKA_CENTERS, TANAKA_SPREADS))
    assert_coefficients(model, [4.95, 1.71], [1.84, 0.16])
    X = np.array([[21.0, 15, 15, 9, 12, 18, 6, 12]]).T
    y = FuzzyArray.from_spreads(
        [4, 3, 3.5, 2, 3, 3.5, 2.5, 2.5], [0.8, 0.3, 0.35, 0.4, 0.45, 0.7, 0.38, 0.5]
    )
    assert_coefficients(model.fit(X, y), [1.375, 0.1204], [0.1475, 0.025])


def test_poleshchuk_komarov_averages_layers():
    y = FuzzyArray.from_spreads(TANAKA_CENTERS, TANAKA_SPREADS, outer=1.5 * TANAKA_SPREADS)
    model = ff.make_estimator("poleshchuk-komarov").fit(TANAKA_X, y)
    assert_coefficients(model, [4.95, 1.71], [2.3, 0.2])
    np.testing.assert_array_equal(model.coefficients_.outer_left, model.coefficients_.left)


@pytest.mark.parametrize(
    ("method", "outer", "center", "left", "objective"),
    [
        ("yang-lin", None, [3.5701, 0.5197], [0.2840, 0.0022], 15.47239),
        ("arefi-taheri", 2 * SAKAWA_YANO_SPREADS, [3.5667, 0.5201], [0.2837, 0.0021], 5.17896),
    ],
)
def test_fuzzy_inputs_sakawa_yano_data(method, outer, center, left, objective):
    x = FuzzyArray.from_spreads(SAKAWA_YANO_X, SAKAWA_YANO_SPREADS, outer=outer)
    y = FuzzyArray.from_spreads(SAKAWA_YANO_Y, SAKAWA_YANO_SPREADS, outer=outer)
    model = ff.make_estimator(method).fit(x, y)
    assert_coefficients(model, center, left)
    assert model.objective_ == pytest.approx(objective, abs=1e-5)


def test_fit_timestamp_input_keeps_precision():
    rng = np.random.default_rng(0)
    x = 1.7e12 + rng.uniform(0, 1e5, 200)
    y = FuzzyArray.from_spreads(0.002 * (x - 1.7e12), rng.uniform(1, 2, 200))
    model = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(x[:, None], y)
    assert model.coefficients_.center[1] == pytest.approx(0.002, rel=1e-9)
    np.testing.assert_allclose(model.predict(x[:, None]).left, y.left.mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("make_column", "cause"), [(lambda columns: 3.3, "constant"), (sum, "combination")]
)
def test_collinear_column_dropped_with_warning(make_column, cause):
    X, y = make_linear_data()
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(c=make_column(X.T))
    with pytest.warns(ff.FitWarning, match=f"c is .*{cause}"):
        model = ff.LeastSquaresRegressor().fit(frame, y)
    expected = ff.LeastSquaresRegressor().fit(X, y).coefficients_
    np.testing.assert_allclose(model.coefficients_[:3].parts, expected.parts, atol=1e-10)
    assert not model.coefficients_[3].parts.any()


def test_categorical_level_narrower_than_reference():
    codes = np.arange(30) % 3
    y = FuzzyArray.from_spreads(np.array([5.0, 7, 4])[codes], np.array([3.0, 1, 2])[codes])
    inputs = DesignMatrix(np.eye(3)[codes], tuple("abc"), ((0, 1, 2),))
    model = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(inputs, y)
    assert_coefficients(model, [5, 0, 2, -1], [1, 2, 0, 1])
    assert model.notes_ == ()


def test_fit_multiple_blocks_matches_numpy():
    X, y = make_linear_data("crisp", 150_000, 3)
    expected = np.linalg.lstsq(np.c_[np.ones(len(X)), X], y.center)[0]
    for order in ("C", "F"):
        model = ff.LeastSquaresRegressor().fit(np.asarray(X, order=order), y.center)
        np.testing.assert_allclose(model.coefficients_.center, expected, rtol=1e-10)
    model = ff.LeastSquaresRegressor(fit_intercept=False).fit(X, y)
    expected = np.linalg.lstsq(X, y.center)[0]
    np.testing.assert_allclose(model.coefficients_.center, expected, rtol=1e-10)
