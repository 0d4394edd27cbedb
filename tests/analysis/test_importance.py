"""Importance and effects, on tables with a known truth."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import fuzzyfit as ff


def make_table(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "null"])
    table["kind"] = rng.choice(list("pqr"), n_rows)
    table["y"] = 3 * table.a + table.b + 4 * (table.kind == "q") + rng.normal(size=n_rows)
    return table.assign(s=rng.uniform(1, 2, n_rows))


@pytest.mark.parametrize("method", ["least-squares", "anfis", KNeighborsRegressor()], ids=str)
def test_importance_ranks_terms(method):
    model = ff.fit("spreads(y, s) ~ null + b + kind + a", make_table(), method)
    assert list(model.compute_importance().index) == ["a", "kind", "b", "null"]


def test_importance_matches_refitting_without_the_term():
    table = make_table(1500)
    table["proxy"] = table.a + np.random.default_rng(1).normal(0, 0.5, len(table))
    terms = ["a", "b", "kind", "proxy"]

    def fit_terms(names):
        return ff.fit(f"y ~ {' + '.join(names)}", table, "least-squares")

    importance = fit_terms(terms).compute_importance()
    baseline = fit_terms(terms).cross_validate().mean_distance
    for term in terms:
        reduced = fit_terms([name for name in terms if name != term]).cross_validate()
        expected = reduced.mean_distance - baseline
        assert importance.loc[term, "importance"] == pytest.approx(expected, rel=0.15, abs=0.01)


def test_importance_standard_error_counts_copies_once():
    table = make_table(200)
    once, thrice = (
        ff.fit("y ~ a + b", rows, "least-squares").compute_importance(5)
        for rows in (table, pd.concat([table] * 3))
    )
    assert thrice.loc["a", "standard_error"] > 0.8 * once.loc["a", "standard_error"]


def test_effect_recovers_curve_and_levels():
    table = make_table()
    table["y"] += 2 * table.b**2
    model = ff.fit("spreads(y, s) ~ spreads(a, s) + b + I(b**2) + kind", table, "least-squares")
    curve = model.compute_effect("b")
    assert curve.index.name == "b"
    assert curve.index[0] < -2 < 2 < curve.index[-1]
    np.testing.assert_allclose(np.polyfit(curve.index, curve["center"], 2)[:2], [2, 1], atol=0.15)
    levels = model.compute_effect("kind")["center"]
    np.testing.assert_allclose(levels - levels["p"], [0, 4, 0], atol=0.3)
    line = model.compute_effect("a")
    assert np.polyfit(line.index, line["center"], 1)[0] == pytest.approx(3, abs=0.15)
    with pytest.raises(ff.InputError, match="Did you mean 'kind'"):
        model.compute_effect("kinds")


def test_effect_stays_within_data_for_correlated_inputs():
    rng = np.random.default_rng(0)
    temperature = rng.uniform(0, 100, 1000)
    dew_point = temperature - rng.uniform(0, 20, 1000)
    humidity = 100 - 4 * (temperature - dew_point) + rng.normal(size=1000)
    table = pd.DataFrame({"t": temperature, "dew": dew_point, "humidity": humidity})
    effect = ff.fit("humidity ~ t + dew", table, "least-squares").compute_effect("t")["center"]
    assert effect.between(humidity.min() - 10, humidity.max() + 10).all()
    assert np.polyfit(effect.index, effect, 1)[0] == pytest.approx(-4, abs=0.05)
