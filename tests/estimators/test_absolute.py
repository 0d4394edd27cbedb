import numpy as np
import pytest
from helpers.data import KINDS, make_linear_data
from helpers.linear_programs import (
    TANAKA_X,
    TANAKA_Y,
    TANAKA_Y_TWO_LAYER,
    assert_tie_break_invariant,
    fit_method,
    make_noise_free_data,
    solve_full_least_absolute,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import fuzzyfit as ff
from fuzzyfit.fuzzy.distances import get_distance_functionals

LINEAR_SPREAD_METHODS = ["least-absolute", "taheri-kelkinnama", "hosseinzadeh"]
CONSTANT_SPREAD_METHODS = ["choi-buckley", "boscovich"]
METHODS = LINEAR_SPREAD_METHODS + CONSTANT_SPREAD_METHODS


@pytest.mark.parametrize(
    ("method", "y", "expected"),
    [
        ("least-absolute", TANAKA_Y, 7.2),
        ("taheri-kelkinnama", TANAKA_Y, 5.6),
        ("hosseinzadeh", TANAKA_Y_TWO_LAYER, 28),
    ],
)
def test_objective_tanaka_data(method, y, expected):
    assert fit_method(method, TANAKA_X, y).objective_ == pytest.approx(expected)


@pytest.mark.parametrize("distance", ["parts", "ivf", "diamond"])
@pytest.mark.parametrize("kind", KINDS)
def test_objective_matches_full_program(kind, distance):
    X, y = make_linear_data(kind, 40)
    weights = np.random.default_rng(1).uniform(0.1, 3, 40)
    model = fit_method("least-absolute", X, y, weights, distance=distance, spread_model="fuzzy")
    functionals, functional_weights = get_distance_functionals(y.kind, distance)
    expected = solve_full_least_absolute(
        X, y, functionals, functional_weights, weights, symmetric=kind == "symmetric"
    )
    assert model.objective_ == pytest.approx(expected, rel=1e-9)
    residuals = functionals @ (y.parts - model.predict(X).parts)
    assert functional_weights @ np.abs(residuals) @ weights == pytest.approx(expected)


def make_large_data(case, n_samples=6000):
    rng = np.random.default_rng(2)
    X = rng.uniform(0, 10, (n_samples, 3))
    X_integer = rng.integers(0, 5, (n_samples, 3)).astype(float)
    signal = X @ [1, -2, 0.5]
    noise = rng.normal(size=n_samples)
    X_rare_level = np.column_stack([X, np.arange(n_samples) % 2000 == 7])
    datasets = {
        "normal": (X, signal + noise),
        "skewed": (X, signal + X[:, 0] ** 2 * np.exp(noise)),
        "ties": (X_integer, X_integer @ [1, -2, 0] + rng.integers(-2, 3, n_samples)),
        "even ties": (X_integer, X_integer @ [1, -2, 0] + rng.integers(0, 4, n_samples)),
        "near ties": (X, signal.astype(np.float32) + noise * (rng.random(n_samples) < 0.3)),
        "rare level": (X_rare_level, signal + noise + 500 * X_rare_level[:, 3]),
        "heavy tails": (np.exp(X), signal + noise),
    }
    return datasets[case]


@pytest.mark.parametrize(
    "case", ["normal", "skewed", "ties", "even ties", "near ties", "rare level", "heavy tails"]
)
def test_objective_large_data_matches_dual(case):
    X, y = make_large_data(case)
    design = np.column_stack([np.ones(len(X)), X])
    dual = linprog(
        -y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=(-1, 1), method="highs-ipm"
    )
    model = fit_method("least-absolute", X, y)
    assert np.abs(y - model.predict(X)).sum() == pytest.approx(-dual.fun, rel=1e-9)
    assert model.objective_ == pytest.approx(-dual.fun, rel=1e-9)


def test_objective_large_data_active_bounds():
    X, y = make_linear_data("triangular", 1200, 1)
    functionals, functional_weights = get_distance_functionals(y.kind, "diamond")
    expected = solve_full_least_absolute(X, y, functionals, functional_weights, np.ones(1200))
    assert fit_method("hosseinzadeh", X, y).objective_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("shift", [0, 50, 1e15])
@pytest.mark.parametrize("method", LINEAR_SPREAD_METHODS)
def test_coefficients_with_center_outliers(method, shift):
    X, y, expected = make_noise_free_data()
    shifts = np.where(np.arange(len(X)) < 3, shift, 0)
    model = fit_method(method, X, y + shifts, spread_model="fuzzy")
    assert model.coefficients_.parts == pytest.approx(expected.parts, abs=1e-9)


def test_slope_timestamp_offset():
    rng = np.random.default_rng(4)
    X = rng.integers(0, 10**7, (5000, 1)).astype(float)
    y = 0.002 * X[:, 0] + rng.normal(size=5000)
    expected = fit_method("least-absolute", X, y).coefficients_.center[1]
    actual = fit_method("least-absolute", X + 1.7e12, y).coefficients_.center[1]
    assert actual == pytest.approx(expected, rel=1e-12)


def test_tie_break_least_squares():
    X = np.repeat([[0.0], [1.0]], 4, axis=0)
    model = fit_method("least-absolute", X, [0, 1, 3, 4, 0, 1, 3, 40])
    assert model.predict(X[[0, -1]]) == pytest.approx([2, 3])


@given(st.integers(0, 10**6), st.sampled_from(METHODS), st.sampled_from(KINDS))
def test_tie_break_invariance(seed, method, kind):
    assert_tie_break_invariant(seed, method, kind)


def test_choi_buckley_median_spreads():
    X, y = make_linear_data("two-layer", 41)
    model = fit_method("choi-buckley", X, y)
    residuals = y.center - fit_method("least-absolute", X, y.center).predict(X)
    required_spreads = y.parts[1:] + np.outer([-1, 1, -1, 1], residuals)
    assert model.coefficients_.parts[1:, 0] == pytest.approx(np.median(required_spreads, axis=1))
    assert not model.coefficients_.parts[1:, 1:].any()


def test_boscovich_interpolates_mean():
    X, y = make_linear_data("full", 30, 1)
    model = fit_method("boscovich", X, y)
    assert model.predict(X.mean(0)[None]).parts[:, 0] == pytest.approx(y.parts.mean(axis=1))
    x_centered = X[:, 0] - X.mean()
    y_centered = y.center - y.center.mean()
    candidate_slopes = y_centered / x_centered
    expected = min(np.abs(y_centered - slope * x_centered).sum() for slope in candidate_slopes)
    assert model.objective_ == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS)
def test_coefficients_forced_symmetry(method):
    X, y = make_linear_data("triangular")
    coefficients = fit_method(method, X, y, symmetric=True).coefficients_
    assert coefficients.left == pytest.approx(coefficients.right)


@pytest.mark.parametrize("method", METHODS)
def test_fit_constant_response_duplicate_column(method):
    X = np.tile(np.arange(3000.0)[:, None], 2)
    with pytest.warns(ff.FitWarning, match="x1 is a copy"):
        model = fit_method(method, X, np.full(3000, 7.0))
    assert model.coefficients_.center == pytest.approx([7, 0, 0])


@pytest.mark.parametrize("method", CONSTANT_SPREAD_METHODS)
def test_constant_spreads_require_intercept(method):
    with pytest.raises(ff.InputError, match="use least-absolute"):
        fit_method(method, TANAKA_X, TANAKA_Y, fit_intercept=False)


def test_fit_solver_failure(monkeypatch):
    def report_iteration_limit(*args, **kwargs):
        result = linprog(*args, **kwargs)
        result.status = 1
        return result

    monkeypatch.setattr(
        "fuzzyfit.solvers.linear_programming.simplex.linprog", report_iteration_limit
    )
    with pytest.raises(ff.InputError, match="could not be solved"):
        fit_method("least-absolute", TANAKA_X, TANAKA_Y)
