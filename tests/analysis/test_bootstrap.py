import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers.data import KINDS, make_linear_data
from hypothesis import given, settings
from hypothesis import strategies as st

import fuzzyfit as ff
from fuzzyfit.analysis.bootstrap import get_default_resample_count, run_bootstrap
from fuzzyfit.data.dataset import InMemoryDataset


def compute_intervals(estimator, X, y, weights=None, **options):
    rows = InMemoryDataset.from_arrays(X, y, weights)
    return run_bootstrap(estimator.fit(X, y, weights), rows, **options).to_frame()


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_bootstrap_matches_sandwich_estimator(level):
    X, y = make_linear_data("crisp", rows=500)
    y = y.center + np.random.default_rng(1).normal(size=500) * X[:, 0]
    frame = compute_intervals(ff.LeastSquaresRegressor(), X, y, n_resamples=4000, level=level)
    expected = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC1").conf_int(1 - level)
    assert list(frame) == ["term", "part", "estimate", "low", "high"]
    differences = np.abs(frame[["low", "high"]].to_numpy() - expected)
    assert (differences < 0.05 * np.diff(expected)).all()


@pytest.mark.parametrize("spread_model", ["free", "fuzzy"])
@settings(max_examples=6)
@given(kind=st.sampled_from(KINDS), seed=st.integers(0, 100), weighted=st.booleans())
def test_bootstrap_closed_form_matches_refits(plain_line, spread_model, kind, seed, weighted):
    X, y = make_linear_data(kind, rows=40, seed=seed)
    weights = np.arange(40.0) % 4 if weighted else None
    fast, slow = (
        compute_intervals(estimator, X, y, weights, n_resamples=40, random_state=seed)
        for estimator in (
            ff.LeastSquaresRegressor(spread_model=spread_model),
            plain_line(spread_model=spread_model),
        )
    )
    assert len(fast) == 3 * len(y.kind.parts)
    pd.testing.assert_frame_equal(fast, slow, atol=1e-7)
    if spread_model == "fuzzy":
        assert (fast.low[fast.part != "center"] >= 0).all()


def test_bootstrap_rare_levels(from_formula, plain_line):
    rng = np.random.default_rng(0)
    soil = pd.Categorical(["clay"] * 30 + ["sand"] * 30 + ["silt"] * 2 + ["peat"])
    frame = pd.DataFrame({"soil": soil, "s": rng.uniform(1, 2, 63)})
    frame["y"] = 50.0 * soil.codes + rng.normal(size=63)
    rows = from_formula("spreads(y, s) ~ soil", frame)
    fast, slow = (
        run_bootstrap(estimator.fit(rows.inputs, rows.y), rows, 60)
        for estimator in (ff.LeastSquaresRegressor(), plain_line())
    )
    pd.testing.assert_frame_equal(fast.to_frame(), slow.to_frame(), atol=1e-7)
    centers = fast.to_frame().query("part == 'center'").set_index("term")
    assert 145 < centers.low["soil[silt]"] < centers.high["soil[silt]"] < 155
    assert np.isnan(centers.low["soil[peat]"])
    assert "soil[peat], soil[silt]" in fast.notes[0]


@pytest.mark.parametrize("keeps_order", [True, False])
def test_bootstrap_cluster_label_switching(two_lines, keeps_order):
    class Reversing(ff.ClusterwiseRegressor):
        def get_warm_start_params(self):
            return super().get_warm_start_params() | {"init": self.coefficients_[::-1]}

    estimator = ff.ClusterwiseRegressor(2) if keeps_order else Reversing(2)
    frame = compute_intervals(estimator, *two_lines(), n_resamples=60, level=0.99)
    centers = frame[frame.part == "center"]
    assert centers.cluster.tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(centers.low, [1, 2, 40, -1], atol=1.5)
    np.testing.assert_allclose(centers.high, [1, 2, 40, -1], atol=1.5)
    assert ((centers.low < centers.estimate) & (centers.estimate < centers.high)).all()


@pytest.mark.parametrize("method", ["robust", "least-absolute", "coppi", "ferraro", "boscovich"])
def test_bootstrap_invariant_to_n_jobs(method):
    X, y = make_linear_data(rows=60)
    one, two = (
        compute_intervals(ff.make_estimator(method), X, y, n_resamples=55, n_jobs=jobs)
        for jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(one, two, check_exact=True)
    slope = one[(one.term == "x0") & (one.part == "center")].iloc[0]
    assert 1.8 < slope.low < slope.estimate < slope.high < 2.2


@pytest.mark.parametrize("method", ["anfis", "tanaka"])
def test_bootstrap_unsupported_methods(method):
    estimator = ff.make_estimator(method)
    with pytest.raises(ff.InputError) as refusal:
        compute_intervals(estimator, *make_linear_data())
    assert str(refusal.value) == estimator.get_capabilities().bootstrap_refusal


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (30, {"n_resamples": 10**9}, "from 10 to 100000"),
        (30, {"level": 95}, "level must be"),
        (4, {}, "at least 5 rows"),
    ],
)
def test_invalid_options(rows, options, message):
    with pytest.raises(ff.InputError, match=message):
        compute_intervals(ff.LeastSquaresRegressor(), *make_linear_data(rows=rows), **options)


def test_default_resample_count_large_tables():
    assert [get_default_resample_count(rows) for rows in (24, 40_000, 10**6)] == [1000, 500, 200]
