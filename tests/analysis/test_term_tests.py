"""Term tests, against enumeration, statsmodels and simulations with a known truth."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.anova import anova_lm

import fuzzyfit as ff
from fuzzyfit.analysis.term_tests import compute_sign_flip_p_value

FORMULA = "spreads(y, s) ~ a + b + null + kind"


def make_table(n_rows=200, seed=0):
    """`a` and `kind` move the centre, and `b` moves the spread."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["a", "b", "null"])
    table["kind"] = rng.choice(list("pqr"), n_rows)
    table["y"] = 3 * table.a + 2 * (table.kind == "q") + rng.normal(size=n_rows)
    return table.assign(s=1 + table.b + rng.uniform(size=n_rows))


def run_tests(table, formula=FORMULA, method="least-squares", **options):
    return ff.fit(formula, table, method, **options).test_terms()


@pytest.mark.parametrize("n_columns", [1, 3])
def test_sign_flip_p_value_matches_enumeration(n_columns):
    scores = np.random.default_rng(0).normal(size=(14, n_columns))
    statistics = np.square(np.array(list(product([-1, 1], repeat=14))) @ scores).sum(axis=1)
    for level in 0.2, 0.05, 0.01:
        critical_value = np.quantile(statistics, 1 - level)
        assert compute_sign_flip_p_value(critical_value, scores) == pytest.approx(level, rel=0.15)


def test_type_two_tests_match_anova_under_normal_noise():
    table = make_table(3000).assign(y=np.random.default_rng(1).normal(size=3000))
    expected = anova_lm(smf.ols("y ~ a * kind + b", table).fit(), typ=2)
    result = run_tests(table, "y ~ a * kind + b")
    assert list(result["df"]) == list(expected.loc[result.index, "df"])
    np.testing.assert_allclose(result["p_value"], expected.loc[result.index, "PR(>F)"], atol=0.03)
    assert result["p_value_widths"].isna().all()


@pytest.mark.parametrize("method", ["least-squares", "robust", "least-absolute", "diamond"])
def test_center_and_widths_are_tested_separately(method):
    is_significant = run_tests(make_table(), method=method).drop(columns="df") < 0.001
    assert is_significant.T.to_dict("list") == {
        "a": [True, True, False],
        "b": [True, False, True],
        "null": [False, False, False],
        "kind": [True, True, False],
    }


def test_robust_tests_resist_outliers():
    table = make_table()
    table.loc[table.a.nlargest(8).index, "y"] -= 500
    assert run_tests(table, "y ~ a + kind", "robust").loc["kind", "p_value"] < 1e-6
    assert run_tests(table, "y ~ a + kind").loc["kind", "p_value"] > 0.01


def test_null_rejection_rate_with_groups():
    p_values = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        sites = pd.DataFrame(rng.normal(size=(40, 2)), columns=["null", "effect"])
        table = sites.loc[np.repeat(range(40), 5)].reset_index(names="site")
        table["y"] = table.effect + rng.normal(0, 0.3, 200)
        p_values.append(run_tests(table, "y ~ null", groups="site").loc["null", "p_value"])
    assert 0.01 <= np.mean(np.array(p_values) < 0.05) <= 0.1
    assert 0.4 < np.mean(p_values) < 0.6


@settings(max_examples=5)
@given(seed=st.integers(0, 1000), power=st.floats(-6, 6))
def test_invariant_to_order_units_and_copies(seed, power):
    table = make_table(40, seed)
    changed = pd.concat([table, table]).sample(frac=1, random_state=seed)
    changed = changed.assign(a=(changed.a + 1000) * 10**power, y=changed.y * 7, s=changed.s * 7)
    pd.testing.assert_frame_equal(run_tests(changed), run_tests(table), rtol=1e-4)


def test_summary_shows_tests_and_nonlinear_methods_refuse():
    table = make_table()
    assert "Term tests" in str(ff.fit(FORMULA, table, "least-squares").summary())
    for method in "anfis", "tanaka":
        with pytest.raises(ff.InputError, match="importance"):
            run_tests(table, method=method)
    with pytest.raises(ff.InputError, match="at least 6 independent units"):
        run_tests(table, "y ~ a", groups="kind")
