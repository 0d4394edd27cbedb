import numpy as np
import pytest
from helpers.data import KINDS, make_linear_data
from helpers.linear_programs import (
    TANAKA_CENTER,
    TANAKA_X,
    TANAKA_Y,
    TANAKA_Y_TWO_LAYER,
    assert_tie_break_invariant,
    build_design_tensor,
    build_inclusion_program,
    compute_cut_endpoints,
    fit_method,
    make_noise_free_data,
    solve_full_inclusion,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import fuzzyfit as ff


def compute_max_violation(model, X, y, levels=(0, 0)):
    """Return the largest distance by which an observed cut extends beyond the predicted cut."""
    prediction = model.predict(X)
    observed_parts = ff.FuzzyArray.of(y).promote(prediction.kind).parts
    return compute_cut_endpoints(observed_parts - prediction.parts, prediction.kind, levels).max()


@pytest.mark.parametrize(
    ("method", "y", "h", "center", "outer_spread", "objective"),
    [
        ("tanaka", TANAKA_Y, 0, [3.85, 2.1], [3.85, 0], 19.25),
        ("tanaka", TANAKA_Y, 0.5, [4.15, 1.9667], [5.5667, 0], 27.8333),
        ("parvathi", TANAKA_Y, 0, [3.85, 2.1], [3.85, 0], 2 * 19.25),
        ("parvathi", TANAKA_Y_TWO_LAYER, 0, [3.8, 2.1333], [4.8667, 0.05], 44.4167),
    ],
)
def test_fit_tanaka_data(method, y, h, center, outer_spread, objective):
    model = fit_method(method, TANAKA_X, y, h=h)
    assert model.coefficients_.center == pytest.approx(center, abs=1e-4)
    assert model.coefficients_.outer_left == pytest.approx(outer_spread, abs=1e-4)
    assert model.objective_ == pytest.approx(objective, abs=1e-4)


@pytest.mark.parametrize("two_layers", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_objective_matches_full_program(kind, two_layers):
    X, y = make_linear_data(kind, 400)
    weights = np.random.default_rng(1).uniform(0.1, 3, 400)
    if two_layers:
        levels = (0.2, 0.5)
        model = fit_method("parvathi", X, y, weights, h=0.2, h_outer=0.5)
    else:
        levels = (0.2, 0.2)
        model = fit_method("tanaka", X, y, weights, h=0.2)
    fitted_kind = model.coefficients_.kind
    assert fitted_kind.join(y.kind) == fitted_kind
    assert fitted_kind.layers == 2 or not two_layers
    symmetric = kind in ("crisp", "interval", "symmetric")
    expected = solve_full_inclusion(X, y.promote(fitted_kind), weights, levels, symmetric)
    assert model.objective_ == pytest.approx(expected, rel=1e-9)
    assert abs(compute_max_violation(model, X, y, levels)) < 1e-11


def test_width_increases_with_level():
    low_level_model = fit_method("tanaka", TANAKA_X, TANAKA_CENTER, h=0)
    high_level_model = fit_method("tanaka", TANAKA_X, TANAKA_CENTER, h=0.75)
    assert isinstance(low_level_model.predict(TANAKA_X), ff.FuzzyArray)
    assert high_level_model.objective_ == pytest.approx(4 * low_level_model.objective_)


def test_coefficients_noise_free_data():
    X, y, expected = make_noise_free_data()
    assert fit_method("tanaka", X, y).coefficients_.parts == pytest.approx(expected.parts, abs=1e-9)


@pytest.mark.parametrize("method", ["tanaka", "parvathi", "lee-tanaka"])
@pytest.mark.parametrize("y_scale", [1e-60, 1e-9, 1, 1e12])
@pytest.mark.parametrize("x_scale", [1e-9, 1e12])
def test_inclusion_extreme_scales(method, x_scale, y_scale):
    X, y = make_linear_data("crisp", 2000)
    X = X * x_scale
    y = y * y_scale
    model = fit_method(method, X, y)
    assert abs(compute_max_violation(model, X, y)) < 1e-11 * y_scale


def test_slope_timestamp_offset():
    X = np.arange(0, 1e7, 1e4)[:, None]
    y = 0.002 * X[:, 0] + (-1.0) ** np.arange(1000)
    model = fit_method("tanaka", X + 1.7e12, y)
    assert model.coefficients_.center[1] == pytest.approx(0.002, rel=1e-9)
    assert model.objective_ == pytest.approx(1000)


@given(
    st.integers(0, 10**6),
    st.sampled_from(["tanaka", "parvathi", "hung-yang"]),
    st.sampled_from(KINDS),
)
def test_tie_break_invariance(seed, method, kind):
    assert_tie_break_invariant(seed, method, kind)


def test_inclusion_gaussian_reference():
    X, y = make_linear_data("crisp")
    y = ff.FuzzyArray.from_spreads(y.center, 1, 2, reference="gaussian")
    with pytest.raises(ff.InputError, match="Set h above 0"):
        fit_method("tanaka", X, y)
    lower, upper = y.cut(0.3)
    predicted_lower, predicted_upper = fit_method("tanaka", X, y, h=0.3).predict(X).cut(0.3)
    assert (lower - predicted_lower).min() == pytest.approx(0, abs=1e-10)
    assert (predicted_upper - upper).min() == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize(("k1", "k2", "epsilon"), [(1, 1, 1e-5), (0.1, 3, 2), (5, 1, 0), (0, 1, 0)])
def test_lee_tanaka_matches_slsqp(k1, k2, epsilon):
    X, y = make_linear_data("crisp", 25)
    model = fit_method("lee-tanaka", X, y, h=0.3, k1=k1, k2=k2, epsilon=epsilon)
    y = y.promote(model.coefficients_.kind)
    design_tensor, bounds = build_design_tensor(X, y.kind, symmetric=False)
    program = build_inclusion_program(X, y, np.ones(25), (0.3, 0.3))

    def compute_objective(theta):
        squared_error = ((y.center - design_tensor[0] @ theta) ** 2).sum()
        total_width = 0.7 * (design_tensor[1:] @ theta).sum()
        return k1 * squared_error + epsilon * theta[3:] @ theta[3:] + k2 * total_width

    constraints = {"type": "ineq", "fun": lambda theta: program["b_ub"] - program["A_ub"] @ theta}
    expected = minimize(
        compute_objective,
        np.ones(9),
        method="SLSQP",
        bounds=bounds,
        constraints=constraints,
        tol=1e-10,
    )
    assert model.objective_ == pytest.approx(expected.fun, rel=1e-6)
    assert compute_objective(model.coefficients_.parts.ravel()) == pytest.approx(model.objective_)


@pytest.mark.parametrize(("n_samples", "n_outliers"), [(20, 1), (40, 2), (60, 12), (3000, 600)])
def test_hung_yang_center_outliers(n_samples, n_outliers):
    X, y = make_linear_data("symmetric", n_samples)
    outlier_mask = np.arange(n_samples) < n_outliers
    y_contaminated = y + 30 * outlier_mask
    model = fit_method("hung-yang", X, y_contaminated)
    assert (model.outliers_ == outlier_mask).all()
    inlier_model = fit_method("tanaka", X[n_outliers:], y[n_outliers:])
    assert model.objective_ == pytest.approx(inlier_model.objective_)
    assert f"excludes {n_outliers} of {n_samples}" in model.describe().notes[0]
    restored = ff.make_estimator("hung-yang").restore_state(model.export_state())
    assert (restored.row_details(X, y_contaminated)["outlier"] == outlier_mask).all()


def test_lee_tanaka_noise_free_data():
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = ff.make_estimator("lee-tanaka").fit(X, 3 + X @ [1, -2])
    np.testing.assert_allclose(model.coefficients_.center, [3, 1, -2])
    assert not model.coefficients_.parts[1:].any()
    assert model.objective_ == 0


def test_lee_tanaka_duplicated_rows():
    # The copies exceed SMALL_PROGRAM_SIZE, so only their fit generates constraints.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X @ [1, -2, 0.5] + rng.normal(size=200)
    estimator = ff.make_estimator("lee-tanaka")
    expected = estimator.fit(X, y, np.full(200, 20)).coefficients_.parts
    actual = estimator.fit(np.tile(X, (20, 1)), np.tile(y, 20)).coefficients_.parts
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_hung_yang_input_outlier():
    X, y = make_linear_data("triangular", 40)
    X[0, 0] += 1e4
    assert np.flatnonzero(fit_method("hung-yang", X, y).outliers_).tolist() == [0]


def test_hung_yang_spread_outlier():
    X, y = make_linear_data("triangular", 40)
    extra_spread = np.zeros(40)
    extra_spread[5] = 20.0
    y = y + ff.FuzzyArray.from_spreads(0, extra_spread)
    assert np.flatnonzero(fit_method("hung-yang", X, y).outliers_).tolist() == [5]


def test_hung_yang_false_positive_rate():
    datasets = [make_linear_data("crisp", 30, 1, seed) for seed in range(15)]
    outlier_masks = [fit_method("hung-yang", X, y).outliers_ for X, y in datasets]
    assert np.mean(outlier_masks) < 0.01


def test_hung_yang_heteroscedastic_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (2000, 1))
    y = X[:, 0] * rng.normal(size=2000)
    assert fit_method("hung-yang", X, y).outliers_.mean() < 0.002


def test_outlier_scores_match_leave_one_out():
    X, y = make_linear_data("symmetric", 16, 1)
    weights = np.ones(16)
    weights[0] = 0.0
    scores = fit_method("hung-yang", X, y, weights).outlier_scores_

    def solve_subset(indices):
        return solve_full_inclusion(X[indices], y[indices], weights[indices], symmetric=True)

    row_indices = np.arange(1, 16)
    objective = solve_subset(row_indices)
    expected = [1 - solve_subset(np.delete(row_indices, index)) / objective for index in range(15)]
    assert scores == pytest.approx([0, *expected], abs=2e-3)


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("tanaka", {"h": 1}, "at least 0 and below 1"),
        ("tanaka", {"h_outer": 0.5}, "Use parvathi"),
        ("parvathi", {"h": 0.5, "h_outer": 0.2}, "at least 0.5"),
        ("lee-tanaka", {}, "Use tanaka"),
        ("lee-tanaka", {"k2": 0}, "above 0"),
        ("lee-tanaka", {"drop_outliers": True}, "Use hung-yang"),
        ("tanaka", {"fit_intercept": False}, "inputs are all 0"),
    ],
)
def test_invalid_parameters(method, params, message):
    with pytest.raises(ff.InputError, match=message):
        fit_method(method, TANAKA_X - 1, TANAKA_Y, **params)
