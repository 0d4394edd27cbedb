"""What holds for every row of the method table. A new row is tested here without any change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import fuzzyfit as ff
from fuzzyfit.estimators.registry import INTERVALS, METHODS

pytestmark = [
    pytest.mark.parametrize("name", ff.list_methods()),
    pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning", "error::RuntimeWarning"),
]
seeds = st.integers(0, 10**6)
few_examples = settings(max_examples=4)


def get_supported_kinds(name):
    return {"a crisp response": KINDS[:1], INTERVALS: KINDS[1:2]}.get(METHODS[name].takes, KINDS)


def make_data(name, seed=0, rows=70):
    """A bent surface with a few high rows, so that clusters, rules and weights all have work."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 7, (rows, 2))
    center = 1 + X @ [2, -1] + 9 * (X[:, 0] > 3) + rng.normal(size=rows) / 2
    center[:2] += 8
    kinds = get_supported_kinds(name)
    return X, make_numbers(kinds[(seed + 3) % len(kinds)], center, rng), rng.uniform(-3, 7, (20, 2))


def fit_predict(name, X, y, X_new, weights=None):
    return ff.make_estimator(name).fit(X, y, weights).predict(X_new)


def assert_same(name, property, actual, expected):
    if property in METHODS[name].lacks:
        assert_valid(actual)
    else:
        np.testing.assert_allclose(actual.parts, expected.parts, atol=2e-4 * expected.center.std())


def as_frame(X, y):
    """Return the table, and the left side of a formula for it."""
    frame = pd.DataFrame(X, columns=["a", "b"]).join(y.to_frame())
    if y.kind.name == "interval":
        return frame, "bounds(center - core, center + core)"
    return frame, "center" if y.kind.is_crisp else "spreads(center, left, right)"


def test_response_kinds(name):
    for seed in range(len(get_supported_kinds(name))):
        X, y, X_new = make_data(name, seed)
        predicted = fit_predict(name, X, y, np.vstack([X_new, 100 * X_new]))
        assert_valid(predicted)
        assert predicted.kind.join(y.kind) == predicted.kind


def test_formula_save_and_validation(name, tmp_path):
    X, y, _ = make_data(name)
    frame, response = as_frame(X, y)
    model = ff.fit(f"{response} ~ a + b", frame, method=name)
    np.testing.assert_allclose(
        model.predict(frame).parts, fit_predict(name, X, y, X).parts, atol=1e-6
    )
    assert "mean squared error" in str(model.summary()).lower()
    model.save(tmp_path / "model.json")
    loaded = ff.load(tmp_path / "model.json")
    assert loaded.predict(frame) == model.predict(frame)
    assert loaded.summary().to_frame().equals(model.summary().to_frame())
    assert model.cross_validate(cv=3).mean_distance < ff.distance(y, y[::-1]).mean()


@few_examples
@given(seed=seeds)
def test_row_order_invariance(name, seed):
    X, y, X_new = make_data(name, seed)
    rows = np.random.default_rng(seed).permutation(len(X))
    actual = fit_predict(name, X[rows], y[rows], X_new)
    assert_same(name, "row order", actual, fit_predict(name, X, y, X_new))


@few_examples
@given(seed=seeds, powers=st.tuples(*[st.floats(-6, 6)] * 3))
def test_scale_equivariance(name, seed, powers):
    X, y, X_new = make_data(name, seed)
    *x_units, y_unit = 10 ** np.array(powers)
    expected = fit_predict(name, X, y, X_new)
    assert_same(name, "scale of X", fit_predict(name, X * x_units, y, X_new * x_units), expected)
    assert_same(name, "scale of y", fit_predict(name, X, y * y_unit, X_new) / y_unit, expected)


@few_examples
@given(seed=seeds)
def test_integer_weights_equal_repeats(name, seed):
    X, y, X_new = make_data(name, seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(X))
    rows = np.repeat(np.arange(len(X)), weights)
    actual = fit_predict(name, X, y, X_new, weights)
    assert_same(name, "weights as repeats", actual, fit_predict(name, X[rows], y[rows], X_new))


def test_thread_safety_and_no_side_effects(name):
    X, y, X_new = make_data(name)
    weights = np.linspace(1, 2, len(X))
    before = X.copy(), weights.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    estimator = ff.make_estimator(name)
    with ThreadPoolExecutor(3) as pool:
        actual = list(
            pool.map(lambda _: clone(estimator).fit(X, y, weights).predict(X_new), range(3))
        )
    assert actual[0] == actual[1] == actual[2]
    for original, current in zip(before, (X, weights, np.random.get_state()[1])):  # noqa: NPY002
        np.testing.assert_array_equal(original, current)


def test_column_names_and_missing_rows(name):
    X, y, _ = make_data(name)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = ff.make_estimator(name).fit(frame, y)
    expected = model.predict(frame)
    frame.loc[1, "a"] = np.nan
    actual = model.predict(frame[["b", "a"]])
    check = np.isfinite if model.get_capabilities().missing_inputs else np.isnan
    assert check(actual.parts[:, 1]).all()
    np.testing.assert_allclose(actual[2:].parts, expected[2:].parts, atol=1e-12)


def test_invalid_data(name):
    X, y, _ = make_data(name)
    model = ff.make_estimator(name)
    invalid = X.copy()
    invalid[5, 1] = np.inf
    for arguments, message in [
        ((X[:2], y[:2]), r"needs at least \d+ rows"),
        ((invalid, y), "row 5.*x1 is inf"),
        ((X, y, np.arange(len(X)) - 1), "row 0.*0 or more"),
        ((X, y[:-1]), "70 rows"),
    ]:
        with pytest.raises(ff.InputError, match=message):
            model.fit(*arguments)


def test_fuzzy_inputs(name):
    X, y, _ = make_data(name)
    widths = np.random.default_rng(1).uniform(0.1, 1, X.shape) * [1, 0]
    fuzzy = ff.FuzzyArray.from_spreads(X, widths)
    if METHODS[name].takes == INTERVALS:
        fuzzy = ff.FuzzyArray.from_bounds(X - widths, X + widths)
    if METHODS[name].takes.endswith("inputs"):
        model = ff.make_estimator(name).fit(fuzzy, y + 3 * (fuzzy[:, 0] - X[:, 0]))
        assert model.predict(fuzzy).parts[1].mean() > model.predict(X).parts[1].mean()
    else:
        with pytest.raises(ff.InputError, match=r"x0 is fuzzy.*least-squares"):
            ff.make_estimator(name).fit(fuzzy, y)
