from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, PredefinedSplit

import fuzzyfit as ff
from fuzzyfit.analysis.bootstrap import run_bootstrap
from fuzzyfit.analysis.cross_validation import validate
from fuzzyfit.analysis.splitting import make_folds
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.data.loading import open_dataset
from fuzzyfit.data.options import DataOptions
from fuzzyfit.formula import Formula
from fuzzyfit.solvers.folds import make_inner_folds
from fuzzyfit.solvers.sources import ArraySource

LEAST_SQUARES = ff.LeastSquaresRegressor()


def simulate_sites(rng, n_sites=20, size=10, site_sd=2.0):
    X = rng.uniform(0, 10, (n_sites, 2)).repeat(size, axis=0)
    errors = rng.normal(0, site_sd, n_sites).repeat(size) + rng.normal(0, 0.5, len(X))
    return X, X @ [2, -1] + errors


def simulate_series(rng, n_rows=200, correlation=0.9):
    time = np.arange(float(n_rows))
    errors = lfilter([1], [1, -correlation], rng.normal(size=n_rows))
    return time[:, None], 0.04 * time + errors


def simulate_ratings(rng, n_rows=2000):
    x = rng.integers(0, 2, n_rows).astype(float)
    return x[:, None], np.clip(np.round(1.6 + 0.9 * x + rng.normal(size=n_rows)), 1, 3)


def simulate_curve(rng, function, n_points=200, n_replicates=1):
    x = np.linspace(0, 10, n_points).repeat(n_replicates)
    return x[:, None], function(x) + rng.normal(size=len(x))


def simulate_file_order(rng):
    X = rng.uniform(size=(200, 1))
    return X, X[:, 0] + simulate_series(rng)[1]


def compute_jump(x):
    return np.where(x < 5, 2 * x + 1, 30 - x)


simulate_doses = partial(simulate_curve, function=np.sqrt, n_points=5, n_replicates=20)
DESIGNS = [
    (simulate_sites, "replicates"),
    (simulate_series, "time"),
    (partial(simulate_sites, site_sd=0), "independent"),
    (simulate_ratings, "independent"),
    (simulate_doses, "independent"),
    (simulate_file_order, "independent"),
    (partial(simulate_curve, function=np.square), "independent"),
    (partial(simulate_curve, function=lambda x: 20 * np.sin(2 * x)), "independent"),
    (partial(simulate_curve, function=compute_jump), "independent"),
    (partial(simulate_curve, function=compute_jump, n_points=20, n_replicates=10), "independent"),
    (partial(simulate_curve, function=np.square, n_points=12, n_replicates=9), "independent"),
]


def detect_kind(X, y, weights=None):
    return InMemoryDataset.from_arrays(X, y, weights).dependence.kind


def compute_intervals(X, y, weights=None, groups=None, time=None, n_resamples=200):
    dataset = InMemoryDataset.from_arrays(X, y, weights).with_groups(groups).with_time(time)
    result = run_bootstrap(dataset.fit_copy(LEAST_SQUARES), dataset, n_resamples, n_jobs=1)
    return result.to_frame()[["low", "high"]].to_numpy()


def open_table(frame, formula="y ~ x", **options):
    return open_dataset(frame, Formula(formula), DataOptions(**options))


@pytest.mark.parametrize(("simulate", "expected"), DESIGNS)
def test_detection_known_designs(simulate, expected):
    kinds = [detect_kind(*simulate(np.random.default_rng(seed))) for seed in range(10)]
    assert kinds.count(expected) >= 9


@settings(max_examples=15)
@given(st.sampled_from(DESIGNS), st.integers(0, 1000))
def test_detection_invariant_to_order_units_and_weights(design, seed):
    rng = np.random.default_rng(seed)
    X, y = design[0](rng)
    expected = detect_kind(X, y)
    order = rng.permutation(len(y))
    assert detect_kind(X[order] * 0.37 + 2000, y[order] * 1e-30) == expected
    counts = rng.integers(1, 4, len(y))
    repeated = InMemoryDataset.from_arrays(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = InMemoryDataset.from_arrays(X, y, counts)
    assert repeated.dependence.pattern == weighted.dependence.pattern


def test_detection_large_shuffled_series():
    rng = np.random.default_rng(0)
    X, y = simulate_series(rng, 400_000, correlation=0.5)
    assert detect_kind(X[::-1], y[::-1]) == "time"
    assert detect_kind(X, rng.normal(size=len(X))) == "independent"


def test_detection_raw_inputs_ignores_file_order():
    X, y = simulate_file_order(np.random.default_rng(0))
    assert ff.cross_validate(LinearRegression(), X, y).scheme == "5 shuffled folds"
    X, y = simulate_series(np.random.default_rng(0))
    assert ff.cross_validate(LinearRegression(), X, y).scheme == "5 forward folds"


@pytest.mark.parametrize(("simulate", "tolerance"), [(simulate_sites, 0.1), (simulate_series, 0.2)])
def test_reported_error_matches_new_rows(simulate, tolerance):
    errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X, y = simulate(rng, 250 if simulate is simulate_series else 200)
        predicted = LinearRegression().fit(X[:200], y[:200]).predict(X[200:])
        result = ff.cross_validate(LEAST_SQUARES, X[:200], y[:200], n_jobs=1)
        errors.append([result.mean_distance, np.abs(y[200:] - predicted).mean()])
    reported, real = np.mean(errors, axis=0)
    assert reported == pytest.approx(real, rel=tolerance)
    assert "dependence" in [note.code for note in result.summary().notes]


def test_chance_ties_are_independent_as_rows_and_as_counts():
    X, y = simulate_ratings(np.random.default_rng(0))
    reference = sm.OLS(y, sm.add_constant(X)).fit()
    cells, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    for inputs, response, weights in [(X, y, None), (cells[:, :1], cells[:, 1], counts)]:
        result = ff.cross_validate(LEAST_SQUARES, inputs, response, sample_weight=weights)
        assert result.r2 == pytest.approx(reference.rsquared, abs=0.01)
        widths = np.diff(compute_intervals(inputs, response, weights, n_resamples=1000))
        np.testing.assert_allclose(widths, np.diff(reference.conf_int()), rtol=0.15)


@pytest.mark.parametrize("simulate", [simulate_file_order, simulate_doses, simulate_sites])
@pytest.mark.parametrize("n_copies", [2, 5])
def test_bootstrap_unchanged_by_copies(simulate, n_copies):
    X, y = simulate(np.random.default_rng(0))
    copied = compute_intervals(np.tile(X, (n_copies, 1)), np.tile(y, n_copies))
    np.testing.assert_allclose(copied, compute_intervals(X, y), atol=1e-8)


@pytest.mark.parametrize(
    ("simulate", "slope", "min_coverage"), [(simulate_sites, 2, 0.9), (simulate_series, 0.04, 0.8)]
)
def test_bootstrap_coverage_dependent_rows(simulate, slope, min_coverage):
    tables = (simulate(np.random.default_rng(seed)) for seed in range(100))
    low, high = np.transpose([compute_intervals(*table, n_resamples=100)[1] for table in tables])
    assert np.mean((low <= slope) & (slope <= high)) >= min_coverage


def test_bootstrap_few_groups_matches_t_interval_of_group_means():
    rng = np.random.default_rng(0)
    groups = np.arange(5).repeat(40)
    x = np.tile(np.linspace(-1, 1, 40), 5)
    y = rng.normal(0, 3, 5)[groups] + x + rng.normal(size=200)
    expected = sm.OLS(y.reshape(5, 40).mean(axis=1), np.ones(5)).fit().conf_int()[0]
    ends = compute_intervals(x[:, None], y, groups=groups, n_resamples=2000)[0]
    assert np.diff(ends) == pytest.approx(np.diff(expected), rel=0.15)
    with pytest.raises(ff.InputError, match="at least 2 independent groups"):
        compute_intervals(x[:, None], y, groups=np.zeros(200))


def test_bootstrap_group_indicators_keep_slope_uncertainty():
    rng = np.random.default_rng(0)
    site = np.arange(15).repeat(10)
    frame = pd.DataFrame({"x": rng.normal(size=150), "site": site})
    frame["y"] = site + rng.normal(2, 1, 15)[site] * frame.x + rng.normal(size=150)
    dataset = open_table(frame, "y ~ x + C(site)", groups="site")
    ends = run_bootstrap(dataset.fit_copy(LEAST_SQUARES), dataset, 400).to_frame().set_index("term")
    within = frame - frame.groupby("site").transform("mean")
    reference = sm.OLS(within.y, within.x).fit(
        cov_type="cluster", cov_kwds={"groups": site}, use_t=True
    )
    expected = np.diff(reference.conf_int().to_numpy()).item()
    assert ends.high["x"] - ends.low["x"] == pytest.approx(expected, rel=0.2)


@given(st.integers(0, 1000), st.booleans(), st.booleans(), st.sampled_from([None, 3, "loo"]))
def test_folds_never_train_on_same_group_or_future(seed, has_groups, has_time, cv):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 6, 60) if has_groups else None
    time = rng.integers(0, 15, 60) if has_time else None
    dataset = InMemoryDataset.from_arrays(rng.normal(size=(60, 1)), rng.normal(size=60))
    dataset = dataset.with_groups(groups).with_time(time)
    folds = make_folds(dataset, cv)
    outer = [(folds.get_train_indices(k), folds.get_test_indices(k)) for k in range(len(folds))]
    sample = ArraySource(dataset.block, dataset.schema).sample(100, seed)
    inner = make_inner_folds(sample, dataset.schema)
    masks = list(zip(inner.train_masks, inner.test_masks))
    for block, splits in [(dataset.block, outer), (sample, masks)]:
        assert splits
        for train, test in splits:
            assert not np.isin(block.y[0, train], block.y[0, test]).any()
            assert not (has_groups and np.isin(block.groups[train], block.groups[test]).any())
            assert not has_time or block.time[train].max() < block.time[test].min()
    every_row = make_folds(dataset, cv, every_row=True)
    assert sorted(every_row.test_indices) == list(range(60))


def test_forward_folds_match_expanding_window():
    X, y = simulate_series(np.random.default_rng(0), correlation=0)
    order = np.random.default_rng(1).permutation(200)
    dates = pd.date_range("2020-01-01", periods=200)
    result = ff.cross_validate(LEAST_SQUARES, X[order], y[order], time=dates[order])
    expected = np.full(200, np.nan)
    for start in range(100, 200, 20):
        expected[start:] = LinearRegression().fit(X[:start], y[:start]).predict(X[start:])
    assert len(result.positions) == 100
    np.testing.assert_allclose(result.predictions.center, expected[order][result.positions])


def test_inner_folds_independent_rows_are_interleaved():
    dataset = InMemoryDataset.from_arrays(*simulate_file_order(np.random.default_rng(0)))
    sample = ArraySource(dataset.block, dataset.schema).sample(500, 0)
    folds = make_inner_folds(sample, dataset.schema)
    np.testing.assert_array_equal(np.argmax(folds.test_masks, axis=0), np.arange(200) % 5)


def test_sample_keeps_equal_rows_of_different_groups():
    X, y = simulate_ratings(np.random.default_rng(0))
    dataset = InMemoryDataset.from_arrays(X, y).with_groups(np.arange(2000))
    sample = ArraySource(dataset.block, dataset.schema).sample(500, 0)
    assert len(np.unique(sample.groups)) == 500
    assert sample.y.mean() == pytest.approx(y.mean(), abs=0.1)


def test_subsample_whole_units_or_latest_period():
    sites = InMemoryDataset.from_arrays(*simulate_sites(np.random.default_rng(0), 100))
    _, sizes = np.unique(sites.select_subsample(305).inputs[:, 0], return_counts=True)
    assert sizes.tolist() == [10] * 30
    series = InMemoryDataset.from_arrays(*simulate_series(np.random.default_rng(0)))
    assert series.select_subsample(50).inputs[:, 0].tolist() == list(range(150, 200))


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ([1, 2], "time has shape"),
        ([1] * 12, "at least 2 distinct times"),
        ([*range(11), None], "position 11: the time is missing"),
        (["2020-01-01"] * 11 + ["soon"], "position 11: the time 'soon' is not"),
    ],
)
def test_time_invalid_values(time, message):
    X, y = simulate_series(np.random.default_rng(0), 12)
    with pytest.raises(ff.InputError, match=message):
        ff.cross_validate(LEAST_SQUARES, X, y, time=time)


def test_custom_folds_count_positions_in_user_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 2)), columns=["x", "y"])
    frame.loc[[0, 1, 12], "x"] = np.nan
    dataset = open_table(frame)
    splitter = PredefinedSplit(np.arange(30) // 10)
    masks = [(frame.index // 10 != fold, frame.index // 10 == fold) for fold in range(3)]
    for cv in (splitter, list(splitter.split()), masks):
        rows = validate(LEAST_SQUARES, dataset, cv=cv).to_frame()
        assert rows.fold.tolist() == (frame.dropna().index // 10 + 1).tolist()
    sizes = validate(LEAST_SQUARES, dataset, cv=KFold(3)).to_frame().fold.value_counts()
    assert sizes.tolist() == [9, 9, 9]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + date"])
def test_detection_along_irregular_dates_in_file(formula, tmp_path):
    rng = np.random.default_rng(0)
    days = np.sort(rng.choice(20_000, 200, replace=False))
    dates = pd.Timestamp("1960-01-01") + pd.to_timedelta(days, "D")
    frame = pd.DataFrame({"date": dates, "x": rng.normal(size=200), "y": simulate_series(rng)[1]})
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "series.csv", index=False)
    detected = open_table(tmp_path / "series.csv", formula)
    assert "along date" in detected.dependence.note
    expected = validate(LEAST_SQUARES, open_table(tmp_path / "series.csv", formula, time="date"))
    assert validate(LEAST_SQUARES, detected).mean_distance == pytest.approx(expected.mean_distance)
    sample = ArraySource(detected.block, detected.schema).sample(500, 0)
    assert (make_inner_folds(sample, detected.schema).kind == "time") == ("date" in formula)


def test_custom_folds_with_lags_must_be_forward():
    X, y = simulate_series(np.random.default_rng(0))
    frame = pd.DataFrame({"day": X[:, 0], "y": y})
    model = ff.fit("y ~ lag(y, 1)", frame, "least-squares", time="day")
    assert model.cross_validate().scheme == "5 forward folds"
    assert len(model.cross_validate([(range(150), range(150, 200))]).positions) == 50
    with pytest.raises(ff.InputError, match="would leak"):
        model.cross_validate(KFold(3))


def test_out_of_fold_predictions_respect_limits():
    x = np.linspace(0, 1, 25)
    dataset = open_table(pd.DataFrame({"x": x, "y": x**4}))
    assert validate(LEAST_SQUARES, dataset).predictions.center.min() < 0
    limited = replace(dataset, options=DataOptions(limits=(0, None)))
    assert validate(LEAST_SQUARES, limited).predictions.center.min() == 0


@pytest.mark.parametrize(
    ("simulate", "options", "tolerance"),
    [
        (simulate_series, {}, 1e-6),
        (simulate_series, {"time": "x"}, 1e-6),
        (simulate_series, {"time": "x", "groups": "site"}, 0.1),
        (simulate_sites, {}, 0.2),
        (simulate_sites, {"groups": "site"}, 1e-6),
        (simulate_ratings, {}, 0.01),
    ],
)
def test_dask_validation_matches_memory(simulate, options, tolerance):
    dask = pytest.importorskip("dask")
    dd = pytest.importorskip("dask.dataframe")
    X, y = simulate(np.random.default_rng(0))
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "site": np.arange(len(y)) // 10 % 5})
    expected = validate(LEAST_SQUARES, open_table(frame, **options))
    with dask.config.set(scheduler="synchronous"):
        result = validate(LEAST_SQUARES, open_table(dd.from_pandas(frame, 2), **options))
    assert result.scheme == expected.scheme
    assert result.mean_distance == pytest.approx(expected.mean_distance, rel=tolerance)


def test_context_counts_missing_values_by_column():
    dask = pytest.importorskip("dask")
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])
    frame.loc[[1, 2, 30], "x"] = np.nan
    frame.loc[2, "y"] = np.nan
    with dask.config.set(scheduler="synchronous"):
        for data in (frame, dd.from_pandas(frame, 2)):
            assert open_table(data).get_context().missing_counts == {"x": 3, "y": 1}
