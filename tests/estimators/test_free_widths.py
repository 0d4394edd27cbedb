"""The free spread model, and fuzzy inputs as crisp columns."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.base import clone

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.distances import DISTANCES, get_distance_matrix
from fuzzyfit.fuzzy.kind import Kind

TWO_LAYERS = Kind(core=True, layers=2)


def make_free(**settings):
    return ff.LeastSquaresRegressor(spread_model="free", **settings)


def make_data(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (row_count, 3))
    parts = np.array([[0], [5], [5], [6], [15], [16]]) + rng.uniform(-0.5, 0.5, (6, 3)) @ X.T
    parts += rng.uniform(-0.5, 0.5, parts.shape)
    return X, ff.FuzzyArray(parts, TWO_LAYERS)


def add_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def make_inputs(*columns):
    values = np.column_stack([column.center for column in columns])
    return DesignMatrix(values, tuple("abcd"[: len(columns)]), (), dict(enumerate(columns)))


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_free_fit_matches_lstsq(distance, fit_intercept):
    X, y = make_data()
    weights = np.linspace(0.5, 2, len(X))
    model = make_free(distance=distance, fit_intercept=fit_intercept).fit(X, y, weights)
    design = add_intercept(X) if fit_intercept else X
    roots = np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(design * roots, y.parts.T * roots)[0].T
    np.testing.assert_allclose(model.coefficients_.parts, expected, atol=1e-8)
    residuals = get_distance_matrix(y.kind, distance) @ (y.parts - expected @ design.T)
    assert model.objective_ == pytest.approx(weights @ np.square(residuals).sum(axis=0))


@pytest.mark.parametrize(
    ("settings", "part_groups"),
    [
        ({"symmetric": True}, [[0], [1], [2, 3], [4, 5]]),
        ({"equal_layers": True}, [[0], [1], [2, 4], [3, 5]]),
        ({"symmetric": True, "equal_layers": True}, [[0], [1], [2, 3, 4, 5]]),
    ],
)
def test_free_fit_tied_parts(settings, part_groups):
    X, y = make_data()
    loadings = np.array([np.eye(6)[parts].sum(axis=0) for parts in part_groups]).T
    metric = get_distance_matrix(y.kind)
    system = np.kron(metric @ loadings, add_intercept(X))
    solution = np.linalg.lstsq(system, (metric @ y.parts).ravel())[0]
    expected = loadings @ solution.reshape(len(part_groups), -1)
    model = make_free(**settings).fit(X, y)
    np.testing.assert_allclose(model.coefficients_.parts, expected, atol=1e-9)


def test_free_least_absolute_matches_linprog():
    X, y = make_data(25)
    design = add_intercept(X)
    constraints = np.hstack([design, np.eye(25), -np.eye(25)])
    costs = np.r_[np.zeros(4), np.ones(50)]
    bounds = [(None, None)] * 4 + [(0, None)] * 50
    expected = sum(
        linprog(costs, A_eq=constraints, b_eq=part, bounds=bounds).fun for part in y.parts
    )
    model = ff.LeastAbsoluteRegressor(spread_model="free").fit(X, y)
    residuals = y.parts - model.coefficients_.parts @ design.T
    assert model.objective_ == pytest.approx(expected)
    assert np.abs(residuals).sum() == pytest.approx(expected)


@pytest.mark.parametrize("estimator_class", [ff.LeastSquaresRegressor, ff.LeastAbsoluteRegressor])
def test_free_prediction_projects_negative_widths(estimator_class):
    x = np.arange(5.0)
    y = ff.FuzzyArray.from_spreads(1 + 2 * x, 5 - x)
    model = estimator_class(spread_model="free").fit(x[:, None], y)
    np.testing.assert_allclose(model.coefficients_.left, [5, -1])
    np.testing.assert_allclose(model.predict([[-1], [10]]).parts, [[-1, 21], [6, 0], [6, 0]])
    assert model.describe().equations[0].per_part


def test_width_columns_omit_constant_and_mirrored_widths():
    rng = np.random.default_rng(1)
    centers = rng.normal(100, 10, (4, 40))
    widths = rng.uniform(1, 2, (4, 40))
    inputs = make_inputs(
        ff.FuzzyArray.from_bounds(centers[0] - widths[0], centers[0] + widths[0]),
        ff.FuzzyArray.from_bounds(centers[1] - widths[1], centers[1], centers[1] + widths[1]),
        ff.FuzzyArray.from_spreads(centers[2], widths[2], widths[3], outer=3),
        ff.FuzzyArray.from_bounds(centers[3] - 0.1, centers[3] + 0.1),
    )
    model = make_free().fit(inputs, ff.FuzzyArray.from_spreads(centers.sum(axis=0), widths[0]))
    assert model.terms_[5:] == ("a.half_width", "b.spread", "c.left", "c.right")
    assert {note.code for note in model.notes_} <= {"shrunk_cross_terms"}
    assert model.n_features_in_ == 4
    assert model.predict(inputs).kind == Kind(layers=1)


def test_width_column_proportional_to_center_is_silent():
    x = np.linspace(1, 9, 20)
    inputs = make_inputs(ff.FuzzyArray.from_spreads(x, 0.05 * x))
    y = ff.FuzzyArray.from_spreads(2 * x, 0.3 * x)
    model = make_free().fit(inputs, y)
    assert model.notes_ == ()
    np.testing.assert_allclose(model.predict(inputs).parts, y.parts)


@pytest.mark.parametrize(
    "estimator",
    [make_free(), ff.LeastAbsoluteRegressor(spread_model="free"), ff.LinkedSpreadRegressor()],
    ids=["least-squares", "least-absolute", "coppi"],
)
def test_fuzzy_input_exact_fit_survives_saving(estimator, tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"x": rng.uniform(0, 9, 30), "s": rng.uniform(1, 4, 30)})
    center = 20 + 2 * table.x - table.s
    table = table.assign(low=0.9 * center, high=1.1 * center)
    model = ff.fit("bounds(low, high) ~ spreads(x, s)", table, method=clone(estimator))
    model.save(tmp_path / "model.json")
    for predictor in (model, ff.load(tmp_path / "model.json")):
        predicted = predictor.predict(table)
        assert predicted.kind == Kind(core=True)
        np.testing.assert_allclose(predicted.parts, [center, 0.1 * center])


def test_restore_state_rejects_width_of_crisp_input():
    x = np.arange(9.0)
    model = make_free().fit(ff.FuzzyArray.from_spreads(x, x**2), x)
    state = json.loads(json.dumps(model.export_state()))
    state["width_columns"][0]["input"] = 3
    with pytest.raises(ff.InputError, match="width_columns"):
        make_free().restore_state(state)


def test_predict_warns_of_unused_widths():
    model = make_free().fit([[0], [1], [2]], [1, 3, 5])
    with pytest.warns(ff.FitWarning, match="x0 was crisp"):
        assert model.predict(ff.FuzzyArray.from_spreads([3], 1)) == pytest.approx([7])


@pytest.mark.parametrize("method", ["least-squares", "least-absolute"])
@pytest.mark.parametrize(
    ("x_range", "end_spreads"), [((0, 10), (5, 1)), ((2000, 2020), (1, 5)), ((-5, 5), (1, 5))]
)
def test_default_widths_follow_any_linear_trend(method, x_range, end_spreads):
    rng = np.random.default_rng(3)
    x = rng.uniform(*x_range, 200)
    spread = np.interp(x, x_range, end_spreads) + rng.normal(0, 0.05, 200)
    y = ff.FuzzyArray.from_spreads(x + rng.normal(size=200), spread)
    ends = np.array(x_range, dtype=float)[:, None]
    predicted = ff.make_estimator(method).fit(x[:, None], y).predict(ends)
    np.testing.assert_allclose(predicted.left, end_spreads, rtol=0.03)
    shifted = ff.make_estimator(method).fit(x[:, None] - 7, y).predict(ends - 7)
    np.testing.assert_allclose(shifted.parts, predicted.parts, atol=1e-7)


@pytest.mark.parametrize("method", ["least-squares", "least-absolute", "coppi", "ferraro"])
def test_wide_fuzzy_input_slope_unbiased(method):
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 10, 200)
    X = ff.FuzzyArray.from_spreads(x, rng.uniform(3.5, 4.5, 200))
    y = ff.FuzzyArray.from_spreads(2 * x + rng.normal(size=200), rng.uniform(0.8, 1.2, 200))
    slope = ff.make_estimator(method).fit(X, y).coefficients_.center[1]
    assert slope == pytest.approx(2, abs=0.07)


def test_free_fit_timestamp_input_keeps_precision():
    elapsed = np.arange(0, 1e5, 500)
    X = 1.7e12 + elapsed[:, None]
    y = ff.FuzzyArray.from_spreads(0.002 * elapsed, 2 - 1e-5 * elapsed)
    model = make_free().fit(X, y)
    np.testing.assert_allclose(model.coefficients_.parts[:, 1], [0.002, -1e-5, -1e-5], rtol=1e-9)
    np.testing.assert_allclose(model.predict(X).left, y.left, rtol=1e-7)
