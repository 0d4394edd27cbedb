"""Inputs that break other regression tools, for every row of the method table."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from helpers.data import assert_valid

import fuzzyfit as ff
from fuzzyfit.estimators.registry import INTERVALS, METHODS

pytestmark = [
    pytest.mark.parametrize("name", ff.list_methods()),
    pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning", "error::RuntimeWarning"),
]


def make_response(name, center, spread):
    if METHODS[name].takes == INTERVALS:
        return ff.FuzzyArray.from_bounds(center - spread, center + spread)
    is_crisp = METHODS[name].takes == "a crisp response"
    return ff.FuzzyArray.of(center) if is_crisp else ff.FuzzyArray.from_spreads(center, spread)


def fit_formula(name, formula, frame):
    responses = {"a crisp response": "y", INTERVALS: "bounds(y - s, y + s)"}
    left = responses.get(METHODS[name].takes, "spreads(y, s)")
    return ff.fit(formula.format(y=left), frame, method=name)


def test_noise_free_data(name):
    X = np.random.default_rng(0).uniform(-5, 5, (40, 2))
    center = 1 + X @ [2, -3]
    predicted = ff.make_estimator(name).fit(X, make_response(name, center, 0.5)).predict(X)
    np.testing.assert_allclose(predicted.center, center, atol=1e-6)


def test_timestamp_input(name):
    x = 1.7e12 + np.random.default_rng(0).uniform(0, 1e6, (60, 1)).round()
    y = make_response(name, 0.002 * (x[:, 0] - 1.7e12) + 5, 1.0)
    ends = ff.make_estimator(name).fit(x, y).predict(1.7e12 + np.array([[1e5], [9e5]])).center
    assert (ends[1] - ends[0]) / 8e5 == pytest.approx(0.002, rel=1e-6)


@pytest.mark.parametrize("extra", ["3.0", "a"])
def test_constant_or_duplicate_column(name, extra):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.uniform(1, 9, 50)}).eval(f"duplicate = {extra}")
    y = make_response(name, 2 * frame.a + rng.normal(size=50), rng.uniform(1, 2, 50))
    # A penalty shares a coefficient between equal columns, and the ensemble reports none.
    drops_column = name != "ensemble" and not (name in ("ridge", "lasso") and extra == "a")
    with pytest.warns(ff.FitWarning, match="duplicate is") if drops_column else nullcontext():
        predicted = ff.make_estimator(name).fit(frame, y).predict(frame)
    assert_valid(predicted)
    assert np.corrcoef(predicted.center, frame.a)[0, 1] > 0.95


def test_level_names_invariance(name):
    rng = np.random.default_rng(0)
    level = rng.integers(3, size=90)
    x = rng.uniform(0, 10, 90)
    frame = pd.DataFrame({"x": x, "y": x + 3 * level + rng.normal(size=90) / 2})
    frame["s"] = np.array([3, 1, 2])[level] + rng.uniform(0, 0.2, 90)
    predictions = []
    for names in (["a", "b", "c"], ["z", "k", "d"]):
        renamed = frame.assign(soil=np.array(names)[level])
        predictions.append(fit_formula(name, "{y} ~ x + soil", renamed).predict(renamed).parts)
    np.testing.assert_allclose(*predictions, atol=2e-3)


@pytest.mark.parametrize("zero_proportion", [0.5, 1])
def test_zero_spreads(name, zero_proportion):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.uniform(0, 10, 40), "s": 1.0 * (rng.random(40) > zero_proportion)}
    )
    frame["y"] = frame.x + rng.normal(size=40)
    if METHODS[name].takes.startswith("positive spreads"):
        with pytest.raises(ff.InputError, match=r"coppi|least-squares"):
            fit_formula(name, "{y} ~ x", frame)
    else:
        model = fit_formula(name, "{y} ~ x", frame)
        assert_valid(model.predict(frame))
        assert "nan" not in str(model.summary()).lower().split()


def test_constant_response(name):
    frame = pd.DataFrame({"x": np.arange(30.0), "y": 4.0, "s": 1.0})
    for formula in ("{y} ~ x", "{y} ~ 1"):
        np.testing.assert_allclose(
            fit_formula(name, formula, frame).predict(frame).center, 4, atol=1e-6
        )


def test_no_intercept(name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(1, 10, 40), "s": 1.0})
    frame["y"] = 5 + frame.x + rng.normal(size=40) / 4
    try:
        model = fit_formula(name, "{y} ~ 0 + x", frame)
    except ff.InputError as error:
        assert "intercept" in str(error)
    else:
        assert model.predict(pd.DataFrame({"x": [0.0]})).center[0] == pytest.approx(0, abs=1e-9)
