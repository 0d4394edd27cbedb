"""center, minmax, crm and ccrm, against R's iRegression 1.2.1 and SciPy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

import fuzzyfit as ff
from fuzzyfit.estimators.interval_baselines import IntervalBaselineRegressor

FORMULA = "bounds(y_low, y_high) ~ bounds(a_low, a_high) + bounds(b_low, b_high)"
MIDPOINT = [3.230420, 1.449603, -1.899295]
IREGRESSION_EQUATIONS = {
    "center": {"midpoint": MIDPOINT},
    "minmax": {"lower": [0.095371, 1.391803, -1.886593], "upper": [6.045210, 1.524793, -1.849144]},
    "crm": {"midpoint": MIDPOINT, "width": [4.505443, 1.141014, -0.575126]},
    "ccrm": {"midpoint": MIDPOINT, "width": [3.475669, 1.045070, 0]},
}
IREGRESSION_FIRST_ROW = {
    "center": [-1.795648, 2.053358],
    "minmax": [-4.902424, 5.340952],
    "crm": [-4.034220, 4.291930],
    "ccrm": [-3.585207, 3.842917],
}


@pytest.fixture
def table():
    return pd.read_csv(Path(__file__).with_name("interval_synthetic.csv"))


@pytest.mark.parametrize("name", IREGRESSION_EQUATIONS)
def test_baseline_matches_iregression(name, table):
    model = ff.fit(FORMULA, table, method=IntervalBaselineRegressor(model=name))
    restored = IntervalBaselineRegressor(model=name).restore_state(model.estimator.export_state())
    for estimator in (model.estimator, restored):
        assert estimator.equations_.keys() == IREGRESSION_EQUATIONS[name].keys()
        for key, expected in IREGRESSION_EQUATIONS[name].items():
            np.testing.assert_allclose(estimator.equations_[key], expected, rtol=0, atol=1e-6)
    predicted = model.predict(table)
    ends = np.ravel(predicted[0].cut(0))
    np.testing.assert_allclose(ends, IREGRESSION_FIRST_ROW[name], rtol=0, atol=1e-6)
    assert (predicted.part("core") >= 0).all()
    assert "published form" in str(model.summary())


@pytest.mark.parametrize(
    ("name", "expected"), [("center", [-8, -2]), ("minmax", [-8, -2]), ("crm", [-5, -5])]
)
def test_baseline_reversed_ends(name, expected):
    low = np.array([0.0, 1, 3, 6])
    high = low + np.array([0.1, 0.5, 0.2, 0.4])
    padding = 1.0 if name == "minmax" else 0.0
    y = ff.FuzzyArray.from_bounds(-2 * low - 1, -2 * high + 1)
    model = IntervalBaselineRegressor(model=name).fit(ff.FuzzyArray.from_bounds(low, high), y)
    ends = np.ravel(model.predict(ff.FuzzyArray.from_bounds([1], [4])).cut(0))
    np.testing.assert_allclose(ends, np.add(expected, [padding, -padding]))
    assert model.describe().notes


def test_center_keeps_constant_input_width():
    X = ff.FuzzyArray.from_bounds(np.arange(4.0), np.arange(4.0) + 0.2)
    model = IntervalBaselineRegressor(model="center").fit(X, 3 * X)
    np.testing.assert_allclose(model.predict(X).part("core"), 0.3)


@pytest.mark.parametrize("name", IREGRESSION_EQUATIONS)
def test_baseline_crisp_input(name):
    x = np.arange(5.0)
    y = ff.FuzzyArray.from_bounds(x, 3 * x + 2)
    predicted = IntervalBaselineRegressor(model=name).fit(x[:, None], y).predict(x[:, None])
    expected = {"center": 0, "minmax": x + 1, "crm": 3, "ccrm": 3}[name]
    np.testing.assert_allclose(predicted.center, y.center)
    np.testing.assert_allclose(predicted.part("core"), expected)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.booleans())
def test_ccrm_matches_nnls(seed, fit_intercept):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(15, 3))
    widths = rng.uniform(0, 2, (15, 3))
    y_width = np.abs(widths @ rng.normal(size=3) + rng.normal(size=15))
    weights = rng.uniform(0.5, 2, 15)
    X = ff.FuzzyArray.from_bounds(centers - widths / 2, centers + widths / 2)
    y = ff.FuzzyArray.from_bounds(centers[:, 0], centers[:, 0] + y_width)
    model = IntervalBaselineRegressor(fit_intercept=fit_intercept).fit(X, y, weights)
    design = np.column_stack([np.ones(15), widths]) if fit_intercept else widths
    expected, _ = nnls(design * np.sqrt(weights)[:, None], y_width * np.sqrt(weights))
    np.testing.assert_allclose(model.equations_["width"], expected, atol=1e-8)


def test_baseline_refuses_triangular_numbers():
    with pytest.raises(ff.InputError, match=r"only intervals.*least-squares"):
        IntervalBaselineRegressor().fit([[0], [1], [2]], ff.FuzzyArray.from_spreads([1, 2, 4], 1))
