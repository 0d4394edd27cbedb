import json
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.report.calculator import write_calculator
from fuzzyfit.solvers.anfis.basis import build_grid_basis
from fuzzyfit.solvers.anfis.marginal_likelihood import MarginalLikelihood
from fuzzyfit.solvers.anfis.subsample import draw_subsample
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.cmeans import compute_cmeans_memberships, fit_cmeans
from fuzzyfit.solvers.sources import ArraySource

parametrize_training = pytest.mark.parametrize("training", ["likelihood", "step"])
seeds = st.integers(0, 10**6)


def compute_surface(X):
    squares = ((X[:, :2] / 10 - 0.5) ** 2).sum(axis=1)
    return 24.234 * squares * (0.75 - squares) + 5


def make_surface_data(n_samples=150, n_inputs=2, seed=0, kind=None):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (n_samples, n_inputs))
    center = compute_surface(X) + 0.25 * rng.normal(size=n_samples)
    return X, make_numbers(kind, center, rng) if kind else center


def compute_rmse(model, X, expected, noise=0.0):
    """Return the expected root mean squared error on new rows at X."""
    return np.sqrt(np.mean((model.predict(X) - expected) ** 2) + noise**2)


def compute_firing_strengths(model, table):
    """Return the normalised firing strengths, from only `sets_` and the rules' conditions."""
    log_strengths = np.zeros((len(model.rules_), len(table)))
    for log_strength, rule in zip(log_strengths, model.rules_):
        for name, label in rule.condition:
            parameters = {fuzzy_set[0]: fuzzy_set[1:] for fuzzy_set in model.sets_[name]}
            center, width = parameters[label]
            log_strength -= ((table[name].to_numpy() - center) / width) ** 2
    strengths = np.exp(log_strengths - log_strengths.max(axis=0))
    return strengths / strengths.sum(axis=0)


def make_categorical_design(x, codes, order):
    dummies = (codes[:, None] == np.array(order)).astype(float)
    names = ("x", *(f"soil[{level}]" for level in order))
    return DesignMatrix(np.column_stack([x, dummies]), names, (tuple(range(1, len(names))),))


def make_subsample(X, y):
    inputs = DesignMatrix(X, ("a", "b"))
    schema = Schema.from_inputs(inputs, y.kind)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    return draw_subsample(ArraySource(schema.make_block(inputs, y, weights), schema), True, 0)


@pytest.mark.parametrize(("n_samples", "n_seeds", "max_rmse"), [(30, 61, 0.4), (1000, 9, 0.255)])
def test_anfis_surface_error(n_samples, n_seeds, max_rmse):
    X_test = make_surface_data(2000, seed=999)[0]
    models = (
        ff.ANFISRegressor().fit(*make_surface_data(n_samples, seed=seed)) for seed in range(n_seeds)
    )
    errors = [compute_rmse(model, X_test, compute_surface(X_test), 0.25) for model in models]
    assert np.median(errors) <= max_rmse


@pytest.mark.parametrize(("n_samples", "n_inputs"), [(30, 2), (50, 8), (200, 30)])
def test_anfis_linear_data_matches_ols(n_samples, n_inputs):
    rmse_ratios = []
    rule_counts = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_samples, n_inputs))
        X_test = rng.normal(size=(500, n_inputs))
        y = 2 * X[:, 0] - X[:, 1] + rng.normal(size=n_samples)
        expected = 2 * X_test[:, 0] - X_test[:, 1]
        model = ff.ANFISRegressor().fit(X, y)
        linear_model = LinearRegression().fit(X, y)
        linear_rmse = compute_rmse(linear_model, X_test, expected, 1)
        rmse_ratios.append(compute_rmse(model, X_test, expected, 1) / linear_rmse)
        rule_counts.append(len(model.rules_))
    assert np.mean(rmse_ratios) < 1.02
    assert np.median(rule_counts) == 1


def test_anfis_selects_relevant_inputs():
    model = ff.ANFISRegressor().fit(*make_surface_data(600, 30))
    X_test = make_surface_data(1000, 30, seed=1)[0]
    assert set(model.sets_) == {"x0", "x1"}
    assert compute_rmse(model, X_test, compute_surface(X_test), 0.25) < 0.275


@pytest.mark.parametrize(
    ("n_inputs", "surface"),
    [
        (1, lambda X: np.sin(12 * X[:, 0])),
        (12, lambda X: 3 * X[:, 3] * X[:, 7]),
        (2, lambda X: np.sin(4 * X[:, 0]) * np.sin(4 * X[:, 1])),
    ],
)
def test_anfis_oscillations_and_interactions(n_inputs, surface):
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(-1, 1, (2, 600, n_inputs))
    model = ff.ANFISRegressor().fit(X, surface(X) + 0.1 * rng.normal(size=600))
    assert compute_rmse(model, X_test, surface(X_test)) < 0.06


def test_anfis_scatter_partition_for_large_grid():
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(-1, 1, (2, 800, 8))
    model = ff.ANFISRegressor().fit(X, (X**2).sum(axis=1) + 0.1 * rng.normal(size=800))
    assert len(model.sets_) == 8
    assert len(model.rules_) <= 64
    assert compute_rmse(model, X_test, (X_test**2).sum(axis=1)) < 0.1
    assert 1 < len(ff.ANFISRegressor(n_sets=3, max_rules=10).fit(X, X[:, 0] ** 2).rules_) <= 10


@parametrize_training
@pytest.mark.parametrize("intercept", [True, False])
def test_rules_reproduce_predictions(training, intercept):
    X, y = make_surface_data(kind="full")
    table = pd.DataFrame(X * [100, 0.01] + [5000, -3], columns=["sand", "om"])
    model = ff.ANFISRegressor(training=training, fit_intercept=intercept).fit(table, y)
    design = np.column_stack([np.ones(len(X)), table]) if intercept else table.to_numpy()
    rule_outputs = np.array([rule.coefficients @ design.T for rule in model.describe().equations])
    expected = (rule_outputs * compute_firing_strengths(model, table)[:, None]).sum(axis=0)
    assert len(rule_outputs) > 1
    np.testing.assert_allclose(model.predict(table).parts, y.kind.project(expected), atol=1e-6)
    for sets in model.sets_.values():
        centers = [center for _, center, _ in sets]
        assert centers == sorted(centers)


@parametrize_training
@pytest.mark.parametrize("kind", KINDS)
def test_anfis_state_round_trip(training, kind):
    X, y = make_surface_data(80, kind=kind)
    model = ff.ANFISRegressor(training=training).fit(X, y)
    X_test = np.random.default_rng(1).uniform(-5, 15, (200, 2))
    assert model.predict(X_test).kind == y.kind
    assert_valid(model.predict(X_test))
    state = json.loads(json.dumps(model.export_state(), allow_nan=False))
    restored = ff.ANFISRegressor(training=training).restore_state(state)
    np.testing.assert_allclose(
        restored.predict(X_test).parts, model.predict(X_test).parts, atol=1e-10
    )
    assert restored.sets_ == model.sets_


def test_anfis_single_rule_matches_ols():
    X, y = make_surface_data()
    model = ff.ANFISRegressor(training="step", n_sets=1).fit(X, y)
    for original in (model, ff.ANFISRegressor(max_rules=1).fit(X, X @ [1, 2])):
        restored = ff.ANFISRegressor().restore_state(original.export_state())
        assert [rule.condition for rule in restored.rules_] == [()]
        np.testing.assert_allclose(restored.predict(X).center, original.predict(X))
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X, y).predict(X))


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"rules": [[0, 99]]},
        {"rules": [[0, 2], [0, 3], [1, 2], [1, 99]]},
        {"rule_inputs": [0, 0]},
        {"widths": [0.0] * 4},
        {"line": []},
        {"unit": [1e-320, 1.0]},
        {"line": [[1e308, 1e308, 1e308]]},
        {"centers": [1e200] * 4},
        {"level_slopes": [[0, 1]]},
        {"level_slopes": [[0, 2]], "level_slope_coefficients": [[1.0]]},
        {"log_link": {"shift": 0.0, "max_log": 1e4}},
    ],
)
def test_restore_state_invalid_values(invalid_fields):
    state = ff.ANFISRegressor(n_sets=2).fit(*make_surface_data()).export_state()
    with pytest.raises(ff.InputError, match="model file is invalid"):
        ff.ANFISRegressor().restore_state(state | invalid_fields)


@parametrize_training
@settings(max_examples=12)
@given(seed=seeds, n_samples=st.sampled_from([20, 60, 200]), rounded=st.booleans())
def test_anfis_order_scale_and_duplicate_invariance(training, seed, n_samples, rounded):
    X, y = make_surface_data(n_samples, 3, seed, "triangular")
    X = X.round() if rounded else X
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 4, n_samples)
    x_scales = 10 ** rng.uniform(-4, 4, 3)
    y_scale = rng.lognormal(0, 5)
    row_indices = rng.permutation(np.arange(n_samples).repeat(weights))
    weighted = ff.ANFISRegressor(training=training).fit(X, y, weights)
    repeated = ff.ANFISRegressor(training=training).fit(
        X[row_indices] * x_scales, y[row_indices] * y_scale
    )
    actual = repeated.predict(X * x_scales).parts / y_scale
    np.testing.assert_allclose(actual, weighted.predict(X).parts, atol=1e-5)


def test_anfis_lognormal_weights():
    rng = np.random.default_rng(0)
    for _ in range(3):
        X = rng.uniform(0, 10, (300, 2))
        weights = rng.lognormal(0, 2, 300)
        noise = rng.normal(size=300)
        curve = 3 * np.sin(X[:, 0])
        assert len(ff.ANFISRegressor().fit(X, X[:, 0] + noise, weights).rules_) == 1
        fitted = ff.ANFISRegressor().fit(X, curve + noise, weights).predict(X)
        assert np.std(fitted - curve) < 0.4 * np.std(curve)


def test_anfis_weights_select_surface():
    X, y = make_surface_data(400)
    y[200:] = 20 - y[200:]
    model = ff.ANFISRegressor().fit(X, y, np.repeat([1e-3, 1e-9], 200))
    assert compute_rmse(model, X, compute_surface(X)) < 0.2


@parametrize_training
@pytest.mark.parametrize("n_levels", [2, 4])
def test_anfis_level_order_invariance(training, n_levels):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 300)
    codes = rng.integers(n_levels, size=300)
    expected = np.sin(x) + codes + x * (codes == 0)
    y = expected + 0.1 * rng.normal(size=300)
    tables = [
        make_categorical_design(x, codes, order)
        for order in (range(n_levels), range(n_levels)[::-1])
    ]
    first, second = (ff.ANFISRegressor(training=training).fit(X, y).predict(X) for X in tables)
    np.testing.assert_allclose(first, second, atol=1e-5)
    if training == "likelihood":  # a level can have a separate slope
        assert np.std(first - expected) < 0.05


def test_anfis_large_data_memory_and_rare_level():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 200_000)
    codes = rng.integers(2, size=200_000)
    codes[:3] = 2
    X = make_categorical_design(x, codes, range(3))
    expected = np.sin(x) + 5 * codes
    y = expected + 0.1 * rng.normal(size=len(x))
    ff.ANFISRegressor().fit(X[:100], y[:100])
    tracemalloc.start()
    model = ff.ANFISRegressor().fit(X, y)
    predicted = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(x) * len(model.rules_) * 2
    assert np.std(predicted - expected) < 0.005
    assert np.abs(predicted - expected)[:3].max() < 0.25


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("local_function", [lambda x: 0 * x, lambda x: 3 * x, np.square, np.sin])
def test_anfis_bounded_interpolation(seed, local_function):
    rng = np.random.default_rng(seed)
    offset = rng.normal(size=80)
    cluster = rng.integers(2, size=80)
    y = 10 * cluster + local_function(offset) * (1 - 2 * cluster) + 0.1 * rng.normal(size=80)
    model = ff.ANFISRegressor().fit((100 * cluster + offset)[:, None], y)
    interpolated = model.predict(np.linspace(0, 100, 101)[:, None])
    assert (
        y.min() - 0.6 * np.ptp(y)
        < interpolated.min()
        <= interpolated.max()
        < y.max() + 0.6 * np.ptp(y)
    )


@parametrize_training
def test_predict_extrapolation_warning(training):
    X, y = make_surface_data(kind="two-layer")
    model = ff.ANFISRegressor(training=training).fit(X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict([[-2, 12]])
    for extreme_value in (1000, -1000, 1e99):
        with pytest.warns(ff.FitWarning, match="x1 .* far outside.*extrapolat"):
            assert_valid(model.predict([[5, extreme_value]]))


@parametrize_training
def test_anfis_constant_and_duplicate_columns(training):
    X, y = make_surface_data()
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "flat": 7.0, "copy": 2 * X[:, 0]})
    with pytest.warns(ff.FitWarning) as caught:
        model = ff.ANFISRegressor(training=training).fit(table, y)
    assert [str(warning.message)[:14] for warning in caught] == ["flat is consta", "copy is a copy"]
    assert not any(rule.coefficients[:, 3:].any() for rule in model.rules_)
    assert compute_rmse(model, table, compute_surface(X)) < 0.2


@parametrize_training
def test_anfis_timestamp_precision(training):
    time = 1.7e12 + np.random.default_rng(0).uniform(0, 1e6, 100).round()
    model = ff.ANFISRegressor(training=training).fit(time[:, None], 0.002 * (time - 1.7e12) + 3)
    for rule in model.rules_:
        assert rule.coefficients[0, 1] == pytest.approx(0.002, rel=1e-6)


@pytest.mark.parametrize("shift", [15, 1e4])
def test_anfis_downweights_outliers(shift):
    X, y = make_surface_data(400)
    y[:20] += shift
    model = ff.ANFISRegressor().fit(X, y)
    assert compute_rmse(model, X, compute_surface(X)) < 0.15
    assert "heavy tails" in model.describe().notes[0]


@pytest.mark.parametrize("extreme_value", [1e3, 1e9])
def test_anfis_extreme_leverage_point(extreme_value):
    X, y = make_surface_data(400)
    X[0, 0] = extreme_value
    model = ff.ANFISRegressor().fit(X, y)
    linear_model = LinearRegression().fit(X, y)
    assert compute_rmse(model, X[1:], compute_surface(X[1:])) < 1.02 * compute_rmse(
        linear_model, X[1:], compute_surface(X[1:])
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"training": "steps"}, "Did you mean 'step'"),
        ({"n_sets": 0}, "n_sets must be 'auto' or a whole number from 1 to 25"),
        ({"n_sets": "many"}, "n_sets must be"),
        ({"n_sets": [2]}, "lists 1 numbers, but X has 2"),
        ({"max_rules": 10**6}, "from 1 to 256"),
        ({"link": "logit"}, "link cannot be"),
        ({"training": "step", "n_sets": 20}, "400 rules, and the limit here is 64"),
        ({"training": "step", "n_sets": 8}, "at least 192 distinct rows"),
    ],
)
def test_anfis_invalid_parameters(params, message):
    with pytest.raises(ff.InputError, match=message):
        ff.ANFISRegressor(**params).fit(*make_surface_data())


def test_marginal_likelihood_gradient_and_loo_distances():
    subsample = make_subsample(*make_surface_data(40, kind="triangular"))
    likelihood = MarginalLikelihood(subsample)
    basis = build_grid_basis(subsample, {0: 3, 1: 2})
    monomials = basis.premises.compute_monomials(subsample.z)

    def compute_gradient(parameters):
        perturbed = basis.with_sets(parameters[:5], np.exp(parameters[5:10]))
        return likelihood.compute_gradient(perturbed, np.exp(parameters[10:]), monomials)

    best = likelihood.select_ridge(basis)
    parameters = np.r_[basis.premises.centers, np.log(basis.premises.widths), np.log(best.ridges)]
    actual = compute_gradient(parameters)
    assert actual.objective == pytest.approx(best.objective)
    np.testing.assert_allclose(
        np.r_[actual.center_gradient, actual.log_width_gradient, actual.log_ridge_gradient],
        approx_fprime(parameters, lambda perturbed: compute_gradient(perturbed).objective, 1e-6),
        atol=2e-3,
    )
    strengths = basis.premises.compute_firing_strengths(monomials)
    features = basis.fill_features(subsample.z, strengths, np.empty((18, 40)))
    design = np.vstack([np.ones(40), subsample.z, features])
    penalty = np.diag([0] * 3 + [best.ridges[0]] * 18)
    y = subsample.standardizer.metric @ subsample.block.y
    weighted = design * likelihood.sqrt_weights**2 * (np.arange(40) > 0)
    theta = np.linalg.solve(weighted @ design.T + penalty, weighted @ y.T)
    assert actual.loo_distances[0] == pytest.approx(np.linalg.norm(y[:, 0] - design[:, 0] @ theta))


def test_step_training_matches_least_squares():
    X, y = make_surface_data()
    table = pd.DataFrame(X, columns=["a", "b"])
    model = ff.ANFISRegressor(training="step", n_sets=[3, 2]).fit(table, y)

    def predict_least_squares(strengths):
        design = (strengths[:, None] * np.vstack([np.ones(len(X)), X.T])).reshape(-1, len(X)).T
        return design @ np.linalg.lstsq(design, y, rcond=None)[0]

    expected = predict_least_squares(compute_firing_strengths(model, table))
    np.testing.assert_allclose(model.predict(table), expected, 1e-4)
    initial_memberships = []
    for x, sets in zip(X.T, model.sets_.values()):
        initial_centers, spacing = np.linspace(x.min(), x.max(), len(sets), retstep=True)
        steps = (np.array([center for _, center, _ in sets]) - initial_centers) / (spacing / 10)
        np.testing.assert_allclose(steps, steps.round(), atol=1e-9)
        initial_memberships.append(0.5 ** ((x - initial_centers[:, None]) / (spacing / 2)) ** 2)
    strengths = (initial_memberships[0][:, None] * initial_memberships[1]).reshape(6, -1)
    initial_predictions = predict_least_squares(strengths / strengths.sum(axis=0))
    assert compute_rmse(model, table, y) < np.std(initial_predictions - y)


def test_step_training_xie_beni_set_counts():
    rng = np.random.default_rng(0)
    X = 10 * rng.integers([3, 2], size=(200, 2)) + rng.normal(size=(200, 2))
    model = ff.ANFISRegressor(training="step").fit(X, rng.normal(size=200))
    assert [len(sets) for sets in model.sets_.values()] == [3, 2]
    assert model.rules_[1].condition == (("x0", "low"), ("x1", "high"))


@given(seed=seeds, fuzzifier=st.sampled_from([1.001, 1.5, 2.0]))
def test_cmeans_fixed_point(seed, fuzzifier):
    rng = np.random.default_rng(seed)
    expected = np.array([[0, 0], [30, 0], [60, 30]])
    points = expected.repeat(30, axis=0) + rng.normal(size=(90, 2))
    weights = rng.uniform(1, 3, 90)
    result = fit_cmeans(points, weights, 3, fuzzifier, seed)
    np.testing.assert_allclose(result.centers[result.centers[:, 0].argsort()], expected, atol=1)
    center_weights = (
        compute_cmeans_memberships(points, result.centers, fuzzifier) ** fuzzifier * weights
    )
    np.testing.assert_allclose(
        center_weights @ points / center_weights.sum(1)[:, None], result.centers, atol=1e-3
    )


def make_multiplicative_table(n_samples, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(8, size=n_samples)
    x = rng.uniform(0, 2, n_samples)
    expected = 1.6**codes * (1 + x**2)
    y = ff.FuzzyArray.from_spreads(expected * rng.lognormal(0, 0.1, n_samples), 0.2 * expected)
    return make_categorical_design(x, codes, range(8)), y, expected


def compute_rule_outputs(model, X):
    """Return the blended consequents, from only `rules_` and `sets_`."""
    table = pd.DataFrame(X.values, columns=X.names).assign(Intercept=1.0)
    design = np.array([table[term.split(":")].prod(axis=1) for term in model.rules_[0].terms])
    outputs = np.array([rule.coefficients @ design for rule in model.rules_])
    return (outputs * compute_firing_strengths(model, table)[:, None]).sum(axis=0)


def test_anfis_log_link_multiplicative_category():
    X, y, _ = make_multiplicative_table(200, seed=0)
    X_test, _, expected = make_multiplicative_table(500, seed=1)
    model = ff.ANFISRegressor().fit(X, y)
    predicted = model.predict(X_test)
    assert np.abs(predicted.center / expected - 1).mean() < 0.04
    assert np.abs(predicted.left / (0.2 * expected) - 1).mean() < 0.04
    assert ff.ANFISRegressor(link="identity").fit(X, y).log_shift_ is None

    outputs = compute_rule_outputs(model, X)
    is_interpolated = outputs[0] < np.log(y.center.max() + model.log_shift_)
    shifted_center = np.exp(outputs[0])
    expected_parts = np.array([shifted_center - model.log_shift_, *outputs[1:] * shifted_center])
    np.testing.assert_allclose(
        model.predict(X).parts[:, is_interpolated], expected_parts[:, is_interpolated], rtol=1e-8
    )
    assert model.rules_[0].part_labels[0].startswith("log(")
    restored = ff.ANFISRegressor().restore_state(json.loads(json.dumps(model.export_state())))
    np.testing.assert_allclose(restored.predict(X_test).parts, predicted.parts)
    with pytest.warns(ff.FitWarning, match="far outside"):
        assert_valid(model.predict(make_categorical_design([1e9], np.array([7]), range(8))))


def test_anfis_additive_noise_keeps_original_scale():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 10, (100, 2))
        y = 5 + X @ [2, 1] + rng.normal(size=100)
        assert ff.ANFISRegressor().fit(X, y).log_shift_ is None


def test_anfis_level_slopes():
    rng = np.random.default_rng(0)
    codes = rng.integers(25, size=600)
    x = rng.uniform(3, 5, 600)
    expected = rng.normal(size=25)[codes] * (x - 4)
    X = make_categorical_design(x, codes, range(25))
    model = ff.ANFISRegressor().fit(X, expected + 0.1 * rng.normal(size=600))
    assert "soil[3]:x" in model.rules_[0].terms
    assert compute_rmse(model, X, expected) < 0.05
    np.testing.assert_allclose(compute_rule_outputs(model, X)[0], model.predict(X), atol=1e-8)
    restored = ff.ANFISRegressor().restore_state(model.export_state())
    np.testing.assert_allclose(restored.predict(X).center, model.predict(X))


@parametrize_training
def test_anfis_fuzzy_inputs(training):
    rng = np.random.default_rng(0)
    centers = rng.uniform(0, 6, 300)
    spreads = rng.uniform(0, 1, 300)
    X = ff.FuzzyArray.from_spreads(centers, spreads)
    y = ff.FuzzyArray.from_spreads(np.sin(centers) + 0.05 * rng.normal(size=300), 2 * spreads)
    for n_sets in ("auto", 4):
        model = ff.ANFISRegressor(training=training, n_sets=n_sets).fit(X, y)
        restored = ff.ANFISRegressor(training=training).restore_state(model.export_state())
        np.testing.assert_allclose(restored.predict(X).left, 2 * spreads, atol=0.01)
        assert np.std(restored.predict(X).center - np.sin(centers)) < 0.1


def make_site_data(seed, has_groups, amplitude):
    rng = np.random.default_rng(seed)
    sites = np.arange(40).repeat(10)
    x = rng.uniform(0, 6, (40, 2))[sites]
    if has_groups:
        x = x + 0.01 * rng.normal(size=x.shape)
    noise = rng.normal(size=40)[sites] + 0.3 * rng.normal(size=400)
    X = DesignMatrix(x, ("a", "b"), groups=sites if has_groups else None)
    return X, x[:, 0] + amplitude * np.sin(x[:, 1]) + noise


@pytest.mark.parametrize("has_groups", [True, False])
def test_anfis_site_effects_are_not_rules(has_groups):
    def count_rules(seed, amplitude):
        return len(ff.ANFISRegressor().fit(*make_site_data(seed, has_groups, amplitude)).rules_)

    assert sum(count_rules(seed, amplitude=0) == 1 for seed in range(8)) >= 7
    assert all(count_rules(seed, amplitude=4) > 1 for seed in range(3))


def test_anfis_autocorrelated_errors_are_not_rules():
    rule_counts = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        time = np.arange(300.0)
        errors = lfilter([1], [1, -0.9], rng.normal(size=300))
        X = DesignMatrix(time[:, None], ("day",), time=time)
        rule_counts.append(len(ff.ANFISRegressor().fit(X, 0.02 * time + errors).rules_))
    assert rule_counts.count(1) >= 7


def test_anfis_calculator_with_log_link_and_level_slopes(tmp_path):
    """`write_calculator` compares its formulas with `predict`, and refuses if they differ."""
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=400)
    x = rng.uniform(0, 2, 400)
    y = np.exp(0.3 * codes + rng.normal(1, 0.3, 12)[codes] * x + 0.05 * rng.normal(size=400))
    table = pd.DataFrame({"x": x, "site": [f"s{code}" for code in codes], "y": y, "s": y / 10})
    model = ff.fit("spreads(y, s) ~ x + site", table, method="anfis")
    assert model.estimator.log_shift_ is not None
    assert "site[s3]:x" in model.estimator.rules_[0].terms
    write_calculator(tmp_path / "calculator.xlsx", model.formula, model.estimator)
    assert (tmp_path / "calculator.xlsx").exists()
