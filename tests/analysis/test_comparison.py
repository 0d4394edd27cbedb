import numpy as np
import pandas as pd
import pytest
from helpers.data import make_linear_data
from numba.core.event import trigger_event
from scipy.stats import sem, ttest_rel
from sklearn.model_selection import KFold
from statsmodels.stats.multitest import multipletests

import fuzzyfit as ff
from fuzzyfit.analysis.comparison import compare_estimators
from fuzzyfit.analysis.cross_validation import validate_folds
from fuzzyfit.data.dataset import InMemoryDataset

METHODS = {
    "through zero": ff.LeastSquaresRegressor(fit_intercept=False),
    "with intercept": ff.LeastSquaresRegressor(),
}


def test_ranking_and_standard_errors():
    X, y = make_linear_data(rows=150)
    result = compare_estimators(METHODS, InMemoryDataset.from_arrays(X, y))
    frame = result.to_frame()
    assert frame.index.tolist() == ["with intercept", "through zero"]
    assert result.best == "with intercept"
    worse, best = (ff.cross_validate(item, X, y).distances for item in METHODS.values())
    np.testing.assert_allclose(frame.mean_distance, [best.mean(), worse.mean()])
    np.testing.assert_allclose(frame.difference, [0, (worse - best).mean()])
    np.testing.assert_allclose(frame.standard_error, [0, sem(worse - best)])


def test_standard_error_ignores_duplicates():
    rows = InMemoryDataset.from_arrays(*make_linear_data(rows=30))
    once, thrice = (
        compare_estimators(METHODS, item).to_frame() for item in (rows, rows[np.arange(90) % 30])
    )
    np.testing.assert_allclose(once.standard_error, thrice.standard_error)


def test_random_splitter_shared():
    same = {"a": ff.LeastSquaresRegressor(), "b": ff.LeastSquaresRegressor()}
    splitter = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    frame = compare_estimators(
        same, InMemoryDataset.from_arrays(*make_linear_data()), splitter
    ).to_frame()
    assert frame.difference.tolist() == [0, 0]


def test_refused_method_listed():
    X, y = make_linear_data()
    rows = InMemoryDataset.from_arrays(ff.FuzzyArray.from_spreads(X, 0.1), y)
    methods = {name: ff.make_estimator(name) for name in ("tanaka", "diamond")}
    frame = compare_estimators(methods, rows, cv=3).to_frame()
    assert frame.index.tolist() == ["diamond", "tanaka"]
    assert frame.reason["tanaka"].startswith("This method takes only crisp inputs")
    assert frame.mean_distance.isna().tolist() == [False, True]


def test_invalid_cv():
    with pytest.raises(ff.InputError, match="cv must be"):
        compare_estimators(METHODS, InMemoryDataset.from_arrays(*make_linear_data()), cv=1)


def make_table(n_rows=80, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 5, (n_rows, 3)), columns=["a", "b", "s"])
    return table.assign(y=3 * table.a + rng.normal(size=n_rows))


def test_compare_formulas_share_rows_and_folds():
    table = make_table()
    table.loc[[3, 9], "b"] = np.nan
    formulas = ["spreads(y, s) ~ a", "spreads(y, s) ~ b"]
    result = ff.compare(formulas, table, "least-squares", cv=4)
    assert result.best == formulas[0]
    alone = ff.fit(formulas[0], table.dropna(), "least-squares").cross_validate(4)
    np.testing.assert_allclose(result.errors[formulas[0]], alone.distances)
    assert list(result.errors.index) == list(table.dropna().index)
    assert "rows 3 and 9" in str(result)
    with pytest.raises(ff.InputError, match="same response"):
        ff.compare(["y ~ a", "log(s) ~ a"], table)


def test_paired_tests_match_scipy_and_statsmodels():
    result = ff.compare(
        ["y ~ a", "y ~ a + b", "y ~ b"], make_table(), ["least-squares", "robust"], cv=3
    )
    tests = result.paired_tests
    expected = [
        ttest_rel(result.errors[better], result.errors[worse]).pvalue
        for better, worse in zip(tests["better"], tests["worse"])
    ]
    assert len(tests) == 15
    np.testing.assert_allclose(tests["p_value_raw"], expected)
    np.testing.assert_allclose(tests["p_value"], multipletests(expected, method="holm")[1])
    np.testing.assert_allclose(result.to_frame()["p_value"].iloc[1:], tests["p_value"].iloc[:5])


def test_metric_chooses_ranking():
    arguments = "spreads(y, s) ~ a", make_table(), ["least-squares", "tanaka"]
    by_coverage = ff.compare(*arguments, metric=["coverage", "lower-rmse"], cv=3)
    assert by_coverage.best == "tanaka"
    assert {"coverage_score", "lower_rmse", "mean_distance"} <= set(by_coverage.to_frame())
    by_rmse = ff.compare(*arguments, metric="lower-rmse", cv=3).to_frame()
    assert by_rmse.index[0] == "least-squares"
    assert by_rmse["difference"].iloc[1] == pytest.approx(np.ptp(by_rmse["lower_rmse"]))
    with pytest.raises(ff.InputError, match=r"index 0.*no width"):
        ff.compare("y ~ a", make_table(), metric="kim-bishu")


def test_compare_scale_for_some_formulas():
    table = pd.DataFrame({"grade": ["low", "high"] * 10, "x": np.arange(20.0) % 7})
    table["y"] = 5 * table.grade.eq("high") + np.random.default_rng(0).normal(0, 0.1, 20)
    scale = {"low": (0, 1, 2), "high": (2, 3, 4)}
    result = ff.compare(["y ~ x", "y ~ labels(grade)"], table, "least-squares", scale=scale)
    assert result.best == "y ~ labels(grade)"
    with pytest.raises(ff.InputError, match="scale"):
        ff.compare(["y ~ x", "y ~ grade"], table, "least-squares", scale=scale)


def test_compare_estimators_with_equal_repr():
    class OpaqueRegressor(ff.LeastSquaresRegressor):
        def __repr__(self):
            return "opaque"

    result = ff.compare("cec ~ om", ff.datasets.load_soil(), [OpaqueRegressor(), OpaqueRegressor()])
    assert sorted(result.to_frame().index) == ["opaque", "opaque (2)"]


def test_compare_seconds_exclude_compilation(monkeypatch):
    clock = [0.0]

    def validate_with_compilation(*arguments, **options):
        with trigger_event("numba:compiler_lock"):
            clock[0] += 30
        clock[0] += 2
        return validate_folds(*arguments, **options)

    monkeypatch.setattr("fuzzyfit.analysis.comparison.validate_folds", validate_with_compilation)
    monkeypatch.setattr("fuzzyfit.analysis.comparison.time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("numba.core.event.timer", lambda: clock[0])
    result = compare_estimators(METHODS, InMemoryDataset.from_arrays(*make_linear_data(rows=150)))
    assert result.to_frame().seconds.tolist() == [2, 2]


def test_compare_missing_counts_cover_all_formulas():
    table = ff.datasets.load_soil().reset_index(drop=True)
    table.loc[:2, "om"] = np.nan
    table.loc[5:6, "sand"] = np.nan
    result = ff.compare(["cec ~ sand", "cec ~ om"], table, "least-squares")
    assert result.context.missing_counts == {"om": 3, "sand": 2}
