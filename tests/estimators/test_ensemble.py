import json
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from helpers.data import KINDS, assert_valid, make_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import ExtraTreeRegressor

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.ensemble import tree_members
from fuzzyfit.solvers.ensemble.blending import select_blend_weights
from fuzzyfit.solvers.ensemble.model import RULE_KEYS
from fuzzyfit.solvers.ensemble.trees import find_leaves
from fuzzyfit.solvers.kernels import threads


def compute_truth(X):
    return X[:, 0] + np.sin(X[:, 1]) + 3 * ((X[:, 0] > 2) & (X[:, 2] > 3))


def make_data(n_samples=300, seed=0, kind=None):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 6, (n_samples, 3))
    center = compute_truth(X) + 0.2 * rng.normal(size=n_samples)
    return X, make_numbers(kind, center, rng) if kind else center


def restore_from_json(state):
    return ff.EnsembleRegressor().restore_state(json.loads(json.dumps(state, allow_nan=False)))


@pytest.fixture(scope="module")
def fitted():
    return ff.EnsembleRegressor().fit(*make_data(600))


def test_ensemble_beats_anfis_on_step_function(fitted):
    X_test = make_data(2000, seed=1)[0]
    errors = [
        np.abs(model.predict(X_test) - compute_truth(X_test)).mean()
        for model in (fitted, ff.ANFISRegressor().fit(*make_data(600)))
    ]
    assert errors[0] < 0.8 * errors[1]
    assert sum(fitted.weights_.values()) == pytest.approx(1)
    records = fitted.describe().tables[0].records
    assert {record["member"]: record["weight"] for record in records} == fitted.weights_


def test_ensemble_linear_data_matches_least_squares():
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 200, 3))
    model = ff.EnsembleRegressor().fit(X, X @ [1, 2, 0] + rng.normal(size=200))
    assert np.sqrt(np.mean((model.predict(X_test) - X_test @ [1, 2, 0]) ** 2)) < 0.3
    exact = ff.EnsembleRegressor().fit(X, X @ [1, 2, 0])
    np.testing.assert_allclose(exact.predict(X_test), X_test @ [1, 2, 0], atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_ensemble_state_round_trip(kind):
    X, y = make_data(60, kind=kind)
    model = ff.EnsembleRegressor().fit(X, y)
    X_test = np.random.default_rng(1).uniform(-5, 15, (100, 3))
    X_test[0] = 1e99
    predicted = model.predict(X_test)
    assert predicted.kind == y.kind
    assert_valid(predicted)
    restored = restore_from_json(model.export_state())
    np.testing.assert_allclose(restored.predict(X_test).parts, predicted.parts, atol=1e-10)
    assert restored.describe().tables == model.describe().tables


@pytest.mark.parametrize("n_samples", [4, 9, 10, 13])
def test_ensemble_few_rows(n_samples):
    X, y = make_data(n_samples, kind="triangular")
    assert_valid(restore_from_json(ff.EnsembleRegressor().fit(X, y).export_state()).predict(X))


def test_ensemble_constant_response():
    X = make_data(40)[0]
    np.testing.assert_allclose(ff.EnsembleRegressor().fit(X, np.full(40, 7.0)).predict(X), 7)


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_ensemble_order_scale_and_duplicate_invariance(seed):
    X, y = make_data(80, seed, "triangular")
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 4, 80)
    x_scales = 10 ** rng.uniform(-4, 4, 3)
    y_scale = rng.lognormal(0, 5)
    rows = rng.permutation(np.arange(80).repeat(weights))
    weighted = ff.EnsembleRegressor().fit(X, y, weights)
    repeated = ff.EnsembleRegressor().fit(X[rows] * x_scales, y[rows] * y_scale)
    actual = repeated.predict(X * x_scales).parts / y_scale
    np.testing.assert_allclose(actual, weighted.predict(X).parts, atol=1e-4)


def test_ensemble_thread_count_invariance(monkeypatch):
    X, y = make_data(100)
    expected = ff.EnsembleRegressor().fit(X, y).export_state()
    monkeypatch.setattr(threads, "get_thread_count", lambda: 1)
    assert ff.EnsembleRegressor().fit(X, y).export_state() == expected


def test_ensemble_level_order_invariance():
    X, y = make_data(120)
    codes = (X[:, 2] // 1.5).astype(int)
    predictions = []
    for order in ([0, 1, 2, 3], [2, 0, 3, 1]):
        values = np.column_stack([X[:, :2], codes[:, None] == order])
        inputs = DesignMatrix(values, ("a", "b", *map(str, order)), ((2, 3, 4, 5),))
        predictions.append(ff.EnsembleRegressor().fit(inputs, y).predict(inputs))
    np.testing.assert_allclose(*predictions, atol=1e-4)


def test_ensemble_missing_inputs():
    rng = np.random.default_rng(0)
    a = rng.normal(size=600)
    X = np.column_stack([a, a + 0.1 * rng.normal(size=600)])
    is_missing = rng.random(600) < 0.3
    expected = 2 * a + 3 * is_missing
    X[is_missing, 0] = np.nan
    model = ff.EnsembleRegressor().fit(X[:300], (expected + 0.1 * rng.normal(size=600))[:300])
    restored = restore_from_json(model.export_state())
    assert np.abs(restored.predict(X[300:]).center - expected[300:]).mean() < 0.12
    assert [note.code for note in model.notes_] == ["missing_inputs"]
    assert np.isnan(X[is_missing, 0]).all()
    # The second input was never missing in the fitted rows.
    assert model.predict([[1.0, np.nan]])[0] == pytest.approx(2, abs=0.3)
    with pytest.raises(ff.InputError, match="x1 is missing in every row"):
        ff.EnsembleRegressor().fit(X * [1, np.nan], expected)


@pytest.mark.parametrize("has_missing", [False, True])
def test_ensemble_fuzzy_inputs(has_missing):
    rng = np.random.default_rng(0)
    centers, spreads = rng.uniform(0, 3, (2, 200))
    X = ff.FuzzyArray.from_spreads(centers, spreads)
    noise = 0.02 * rng.normal(size=200)
    y = ff.FuzzyArray.from_bounds(centers**2 - spreads + noise, centers**2 + spreads + noise)
    if has_missing:
        parts = X.parts.copy()
        parts[:, :5] = np.nan
        X = ff.FuzzyArray(parts, X.kind)
    predicted = restore_from_json(ff.EnsembleRegressor().fit(X, y).export_state()).predict(X)
    assert predicted.kind == y.kind
    assert_valid(predicted)
    assert ff.distance(predicted, y)[5:].mean() < 0.1


@pytest.mark.parametrize("dependence", ["groups", "time"])
def test_ensemble_held_out_distances_respect_dependence(dependence):
    """Each site has a random effect of sd 1, so no honest error is far below 0.8."""
    rng = np.random.default_rng(0)
    sites = np.arange(60).repeat(8)
    x = np.sort(rng.uniform(0, 6, 60))[sites, None] + 1e-4 * rng.normal(size=(480, 1))
    y = x[:, 0] + rng.normal(size=60)[sites] + 0.05 * rng.normal(size=480)
    labels = {"groups": sites} if dependence == "groups" else {"time": np.arange(480.0)}
    inputs = DesignMatrix(x, ("x",))

    def get_min_distance(X):
        records = ff.EnsembleRegressor().fit(X, y).describe().tables[0].records
        return min(record["held_out_distance"] for record in records)

    assert get_min_distance(replace(inputs, **labels)) > 0.55
    assert get_min_distance(inputs) < 0.4


def test_ensemble_large_table_is_sampled(monkeypatch):
    monkeypatch.setattr("fuzzyfit.estimators.ensemble.MAX_SAMPLE_SIZE", 100)
    monkeypatch.setattr(tree_members, "MAX_FOREST_BYTES", 20_000)
    model = ff.EnsembleRegressor().fit(*make_data(300))
    assert "sample of 100 of the 300 rows" in model.notes_[0]
    for key, trees in model.export_state()["trees"].items():
        assert key == "boosting" or len(json.dumps(trees)) < 20_000


def test_ensemble_no_leaf_of_one_row():
    X, y = make_data(200)
    y[0] = 1e4
    model = ff.EnsembleRegressor().fit(X, y, np.random.default_rng(0).lognormal(0, 2, 200)).model_
    centers = np.array([model.rule_bases[key].predict(X)[0][0] for key in RULE_KEYS])
    assert model.trees
    for trees in model.trees.values():
        leaves = find_leaves(model.feature_map.transform(X, centers), trees.splits)
        assert np.bincount(leaves.ravel(), minlength=trees.splits.n_leaves).min() >= 3


def test_converted_trees_match_libraries():
    rng = np.random.default_rng(0)
    X, X_test = rng.integers(-20, 20, (2, 400, 3)).astype(np.float32)
    y = np.sign(X[:, 0]) + np.sin(X[:, 1] / 5) + rng.normal(size=400)
    tree = ExtraTreeRegressor(min_samples_leaf=3, random_state=0).fit(X, y)
    leaf_values = tree.tree_.value[tree.tree_.children_left < 0].ravel()
    leaves = find_leaves(X_test, tree_members._convert_sklearn_tree(tree))[0]
    np.testing.assert_array_equal(leaf_values[leaves], tree.predict(X_test))

    booster = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 5)
    leaves = find_leaves(X_test, tree_members._parse_lightgbm_trees(booster.model_to_string()))
    expected = booster.predict(X_test, pred_leaf=True).T
    np.testing.assert_array_equal(
        leaves - leaves.min(axis=1, keepdims=True), expected - expected.min(axis=1, keepdims=True)
    )


def test_blend_weights_inverse_variance():
    errors = np.random.default_rng(0).normal(size=(2, 1, 20_000)) * [[[1]], [[2]]]
    weights = select_blend_weights(errors, np.ones(20_000), 20_000)
    np.testing.assert_allclose(weights, [0.8, 0.2], atol=0.015)


def make_cycle(trees):
    """Swap a root with its child, so that each node is still used once."""
    side = int(trees["children"][0][0] < 0)
    trees["roots"][0], trees["children"][side][0] = trees["children"][side][0], 0


@pytest.mark.parametrize(
    "edit",
    [
        make_cycle,
        lambda trees: trees["children"][0].__setitem__(0, 10**9),
        lambda trees: trees["children"][1].__setitem__(0, -(10**9)),
        lambda trees: trees["roots"].__setitem__(0, 10**9),
        lambda trees: trees["features"].__setitem__(0, 5),
        lambda trees: trees["features"].__setitem__(0, -1),
        lambda trees: trees["leaf_values"][0].pop(),
        lambda trees: trees["thresholds"].pop(),
        lambda trees: trees.update(scale=[1e308]),
    ],
)
def test_restore_state_invalid_trees(fitted, edit):
    state = fitted.export_state()
    edit(next(iter(state["trees"].values())))
    with pytest.raises(ff.InputError, match=r"invalid at 'state\.trees"):
        ff.EnsembleRegressor().restore_state(state)


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"weights": [1.0] * 5},
        {"trees": {}},
        {"rule_bases": {}},
        {"tree_columns": [0, 1, 3]},
        {"tree_scale": [0.0] * 5},
    ],
)
def test_restore_state_invalid_values(fitted, invalid_fields):
    with pytest.raises(ff.InputError, match="model file is invalid"):
        ff.EnsembleRegressor().restore_state(fitted.export_state() | invalid_fields)
