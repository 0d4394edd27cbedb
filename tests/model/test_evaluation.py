"""Scoring on new rows, limits, and rows outside the fitted inputs."""

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_numbers
from hypothesis import given
from hypothesis import strategies as st

import fuzzyfit as ff
from fuzzyfit.fuzzy.limits import clip_to_limits

FORMULA = "spreads(y, s) ~ x"


def make_table(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n_rows)
    y = np.clip(12 * x - 10 + rng.normal(0, 5, n_rows), 1, 99)
    return pd.DataFrame({"x": x, "y": y, "s": rng.uniform(0.5, 1, n_rows)})


@pytest.fixture(scope="module")
def model():
    return ff.fit(FORMULA, make_table(), "least-squares")


def test_evaluate_matches_direct_computation(model):
    table = make_table(2000, 1)
    observed = ff.FuzzyArray.from_spreads(table.y, table.s)
    predicted = model.predict(table)
    intervals = model.predict_interval(table, 0.8)
    result = model.evaluate(table, 0.8, metric=["hausdorff", "upper-rmse"])
    assert result.mean_distance == pytest.approx(ff.distance(observed, predicted).mean())
    assert result.mean_similarity == pytest.approx(ff.similarity(observed, predicted).mean())
    assert result.r2 == pytest.approx(model.estimator.score(table[["x"]], observed))
    is_covered = (intervals.low <= table.y - table.s) & (table.y + table.s <= intervals.high)
    assert result.coverage == pytest.approx(is_covered.mean())
    assert result.coverage == pytest.approx(0.8, abs=0.06)
    assert result.metrics["upper_rmse"] == pytest.approx(ff.metrics.upper_rmse(observed, predicted))


def test_evaluate_loaded_model(model, tmp_path):
    table = make_table(50, 1)
    model.save(tmp_path / "plain.json")
    model.save(tmp_path / "calibrated.json", calibrate=True)
    expected = model.evaluate(table).to_frame()
    assert ff.load(tmp_path / "calibrated.json").evaluate(table).to_frame().equals(expected)
    uncalibrated = ff.load(tmp_path / "plain.json").evaluate(table)
    assert uncalibrated.mean_distance == expected["mean_distance"][0]
    assert np.isnan(uncalibrated.coverage)
    assert "calibrate" in str(uncalibrated)


@pytest.mark.parametrize(
    "call", ["cross_validate", "report", "bootstrap", "outliers", "test_terms"]
)
def test_refit_on_other_table_points_to_evaluate(model, call):
    with pytest.raises(ff.InputError, match="use evaluate"):
        getattr(model, call)(data=make_table(seed=1))


def test_refit_accepts_fitted_table_in_any_order(model):
    result = model.cross_validate("loo", data=make_table()[::-1])
    assert result.mean_distance == pytest.approx(model.cross_validate("loo").mean_distance)


@given(kind=st.sampled_from(KINDS), seed=st.integers(0, 1000))
def test_clip_to_limits_clips_each_vertex(kind, seed):
    rng = np.random.default_rng(seed)
    numbers = make_numbers(kind, rng.normal(0, 4, 30), rng)
    clipped = clip_to_limits(numbers, (-3, 4))
    assert_valid(clipped)
    for level, outer in (0, False), (0, True), (1, False):
        expected = np.clip(numbers.cut(level, outer=outer), -3, 4)
        np.testing.assert_allclose(clipped.cut(level, outer=outer), expected, atol=1e-12)


def test_limits_bound_predictions_and_survive_saving(model, tmp_path):
    table = make_table()
    limited = ff.fit(FORMULA, table, "least-squares", limits=(0, 100))
    limited.save(tmp_path / "model.json", calibrate=True)
    for candidate in limited, ff.load(tmp_path / "model.json"):
        ends = np.array(
            [*candidate.predict(table).cut(0), *candidate.predict_interval(table).T.values]
        )
        assert (ends.min(), ends.max()) == pytest.approx((0, 100))
    assert limited.cross_validate().mean_distance < model.cross_validate().mean_distance


@pytest.mark.parametrize("limits", [(5, 5), (0,), "0,1", (0, "a"), (np.nan, 1)])
def test_invalid_limits(limits):
    with pytest.raises(ff.InputError, match="limits"):
        ff.fit(FORMULA, make_table(), limits=limits)


def test_response_beyond_limits_is_refused():
    table = make_table()
    table.loc[4, "y"] = 250
    with pytest.raises(ff.InputError, match=r"index 4.*250.*limits"):
        ff.fit(FORMULA, table, limits=(0, 100))


def test_scale_of_words_implies_limits():
    table = pd.DataFrame({"x": np.arange(30.0), "rating": np.repeat(["low", "mid", "high"], 10)})
    scale = {"low": (0, 0, 5), "mid": (0, 5, 10), "high": (5, 10, 10)}
    ends = ff.fit("labels(rating) ~ x", table, "least-squares", scale=scale).predict(table).cut(0)
    assert (np.min(ends), np.max(ends)) == pytest.approx((0, 10))


@pytest.mark.parametrize("method", ["least-squares", "anfis"])
def test_predict_names_extrapolated_rows(method, tmp_path):
    ff.fit(FORMULA, make_table(), method).save(tmp_path / "model.json")
    with pytest.warns(ff.FitWarning) as warnings:
        ff.load(tmp_path / "model.json").predict(pd.DataFrame({"x": [5, 250]}, ["near", "far"]))
    (message,) = (warning.message.args[0] for warning in warnings)
    assert list(message.values["rows"]) == ["far"]


def test_evaluate_coverage_spread_beyond_limits():
    model = ff.fit(FORMULA, make_table().assign(s=3.0), "least-squares", limits=(0, 100))
    table = make_table(2000, 1).assign(s=3.0)
    assert ((table.y < 3) | (table.y > 97)).mean() > 0.15
    assert model.evaluate(table, metric=None).coverage == pytest.approx(0.9, abs=0.05)
    assert model.evaluate(table.assign(x=10.0, y=105.0)).coverage == 0


def test_rows_reconstruction_within_limits():
    table = make_table(120)
    table.loc[::2, "y"] = 100 - table.y[::2]
    model = ff.fit(FORMULA, table, n_clusters=2, limits=(1, 99))
    assert model.rows().reconstructed.between(1, 99).all()


def test_evaluate_omits_training_imputation_counts():
    table = make_table()
    table.loc[:4, "x"] = np.nan
    model = ff.fit(FORMULA, table, "least-squares", missing="impute")
    codes = [note.code for note in model.evaluate(make_table(50, 1)).summary().notes]
    assert "imputed_values" not in codes
    assert "imputation_applied" in codes
