import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, make_linear_data
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import fuzzyfit as ff
from fuzzyfit.analysis.outliers import detect_outliers
from fuzzyfit.data.dataset import InMemoryDataset

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fit_and_detect(estimator, X, y, weights=None, **options):
    dataset = InMemoryDataset.from_arrays(X, y, weights)
    return detect_outliers(estimator.fit(X, y, weights), dataset, **options)


def make_masked_group(rows=100, seed=0, remote=True):
    """The first five rows lie together, far from the plane."""
    X, y = make_linear_data(rows=rows, seed=seed)
    X[:5] = np.random.default_rng(seed).normal([30, 2] if remote else [2, 2], 0.05, (5, 2))
    center = y.center.copy()
    center[:5] = 1 + X[:5] @ [2, -1] - (30 if remote else 6)
    return X, ff.FuzzyArray.from_spreads(center, y.left, y.right)


def test_detect_outliers_false_positive_rate():
    tables = [make_linear_data("crisp", rows, seed=seed) for seed in range(8) for rows in (25, 150)]
    counts = [len(fit_and_detect(ff.LeastSquaresRegressor(), X, y).flagged) for X, y in tables]
    assert sum(counts[::2]) <= 0.02 * 8 * 25
    assert sum(counts[1::2]) <= 0.01 * 8 * 150


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("method", ["least-squares", "clusterwise", "robust", "anfis"])
def test_detect_outliers_masked_group(method, remote):
    result = fit_and_detect(ff.make_estimator(method), *make_masked_group(120, remote=remote))
    assert set(result.flagged.index[:5]) == set(range(5))
    assert len(result.flagged) <= 7
    assert result.flagged.distance.is_monotonic_decreasing


def test_leave_one_out_misses_masked_group():
    distances = ff.cross_validate(ff.LeastSquaresRegressor(), *make_masked_group()).distances
    assert distances[:5].max() < 3 * np.median(distances) / 0.6745


def test_outlier_effect_matches_validation():
    X, y = make_masked_group()
    result = fit_and_detect(ff.LeastSquaresRegressor(), X, y)
    kept = np.setdiff1d(np.arange(100), result.positions)
    for name, rows in [("all rows", np.arange(100)), ("without flagged rows", kept)]:
        scores = ff.cross_validate(ff.LeastSquaresRegressor(), X[rows], y[rows])
        expected = [len(rows), scores.mean_distance, scores.mean_similarity, scores.r2]
        np.testing.assert_allclose(result.effect.loc[name], expected)


def test_detect_outliers_good_leverage_point():
    X, y = make_linear_data("crisp", rows=40)
    X, y = np.vstack([X, [500, 500]]), np.append(y.center, 501)
    assert 40 not in fit_and_detect(ff.LeastSquaresRegressor(), X, y).positions


def test_detect_outliers_small_cluster(two_lines):
    X, y = two_lines(rows=200, split=9.3)
    y = y - 12 * (np.arange(200) == X.argmin())
    result = fit_and_detect(ff.ClusterwiseRegressor(2), X, y)
    assert result.protocol == "reconstruct"
    assert result.positions[0] == X.argmin()
    assert (X[result.positions] > 9.3).sum() <= 1


def test_detect_outliers_matches_paper():
    soil = ff.datasets.load_soil()
    X = soil[["sand", "om"]]
    y = ff.FuzzyArray.from_spreads(soil.cec, soil.cec_inner, outer=soil.cec_outer)
    centers = [(20.5, -0.18, 2.6), (19, -0.22, 3), (24.5, -0.18, 1.2)]
    start = [ff.FuzzyArray.from_spreads(c, [1, 0, 0], outer=np.array([2, 0, 0])) for c in centers]
    paper = ff.make_estimator("clusterwise-published", init=start)
    result = ff.cross_validate(paper, X, y, protocol="reconstruct")
    assert set(result.to_frame().distance.nlargest(2).index) == {10, 17}
    assert set(fit_and_detect(paper, X, y).flagged.index[:2]) == {10, 17}


@settings(max_examples=10)
@given(st.sampled_from(KINDS), st.integers(0, 100), st.floats(1e-6, 1e6))
def test_detect_outliers_scale_and_order_invariance(kind, seed, factor):
    X, y = make_linear_data(kind, rows=40, seed=seed)
    y = y + 9.0 * (np.arange(40) < 2)
    order = np.random.default_rng(seed).permutation(40)
    first = fit_and_detect(ff.LeastSquaresRegressor(), X, y)
    second = fit_and_detect(ff.LeastSquaresRegressor(), X[order] / factor, y[order] * factor)
    assert {0, 1} <= set(first.positions)
    assert order[second.positions].tolist() == first.positions.tolist()


def test_detect_outliers_exact_data():
    x = np.arange(16.0)[:, None]
    assert fit_and_detect(ff.LeastSquaresRegressor(), x, 0.1 * x[:, 0]).flagged.empty
    assert fit_and_detect(ff.LeastSquaresRegressor(), x, np.zeros(16)).flagged.empty
    contaminated = np.append(np.arange(15.0), 1000)
    assert fit_and_detect(ff.LeastSquaresRegressor(), x, contaminated).positions.tolist() == [15]


def test_detect_outliers_zero_weight():
    X, y = make_masked_group()
    result = fit_and_detect(ff.LeastSquaresRegressor(), X, y, (np.arange(100) > 0) * 2.0)
    assert set(result.positions[:4]) == {1, 2, 3, 4}
    assert 0 not in result.positions


def test_detect_outliers_small_categories(from_formula):
    rng = np.random.default_rng(0)
    soil = ["clay"] * 30 + ["sand"] * 30 + ["silt"] * 5 + ["peat"]
    frame = pd.DataFrame({"x": rng.uniform(0, 9, 66), "soil": pd.Categorical(soil)})
    frame["y"] = frame.x + 50 * frame.soil.cat.codes.astype(float) + rng.uniform(-1, 1, 66)
    frame.loc[62, "y"] += 100
    dataset = from_formula("y ~ x + soil", frame.set_axis([f"s{i}" for i in range(66)]))
    result = detect_outliers(ff.LeastSquaresRegressor().fit(dataset.inputs, dataset.y), dataset)
    assert result.flagged.index.tolist() == ["s62"]


def test_detect_outliers_cluster_count_reselected(two_lines):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 2))
    X[:5] = rng.normal([2, 5], 0.05, (5, 2))
    y = X @ [2, -1] + 30 * (X[:, 0] + rng.normal(size=200) > 5) + rng.normal(size=200)
    y[:5] = X[:5] @ [2, -1] + 8
    assert set(fit_and_detect(ff.ClusterwiseRegressor(), X, y).positions[:5]) == set(range(5))
    X, y = two_lines(rows=300, split=9.2)
    assert (X[fit_and_detect(ff.ClusterwiseRegressor(), X, y).positions] > 9.2).sum() <= 1


def test_detect_outliers_unseparated_clusters():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (400, 2))
    y = 0.08 * (X[:, 0] - 5) ** 2 + rng.normal(size=400)
    y[0] += 8
    estimator = ff.ClusterwiseRegressor()
    flagged = fit_and_detect(estimator, X, y).flagged
    assert estimator.n_clusters_ > 1 and not estimator.separated_
    assert flagged.index[0] == 0 and len(flagged) <= 8


def test_detect_outliers_singleton_cluster():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 2))
    y = X.sum(axis=1) + 10 * rng.integers(2, size=200) + rng.normal(size=200)
    y[0] = 5000
    flagged = fit_and_detect(ff.ClusterwiseRegressor(), X, y).flagged
    assert flagged.index[0] == 0 and len(flagged) <= 5


NOISE_SHAPES = {
    "growing": lambda x, is_noisy: 0.2 + 0.3 * x,
    "proportional": lambda x, is_noisy: 0.2 * (1 + 2 * x),
    "V-shaped": lambda x, is_noisy: 0.3 + 0.5 * np.abs(x - 5),
    "category": lambda x, is_noisy: np.where(is_noisy, 5.0, 1.0),
}


def flag_rows(method, X, y):
    if method == "robust":
        return ff.RobustRegressor().fit(X, y).outliers_
    return np.isin(np.arange(len(X)), fit_and_detect(ff.LeastSquaresRegressor(), X, y).positions)


@pytest.mark.parametrize("method", ["least-squares", "robust"])
@pytest.mark.parametrize("shape", NOISE_SHAPES)
def test_outlier_flags_heteroscedastic_noise(method, shape):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0, 10, 800), rng.random(800) < 0.15])
    deviations = NOISE_SHAPES[shape](*X.T)
    errors = rng.normal(size=800)
    clean = 1 + 2 * X[:, 0] + deviations * errors
    assert flag_rows(method, X, clean).mean() <= 0.01
    errors[:20] = np.tile([-8, 8], 10)
    is_flagged = flag_rows(method, X, 1 + 2 * X[:, 0] + deviations * errors)
    assert is_flagged[:20].sum() >= 19
    assert is_flagged[20:].mean() <= 0.01


@pytest.mark.parametrize("method", ["least-squares", "robust"])
@pytest.mark.parametrize("is_multiplicative", [False, True])
def test_outlier_flags_lognormal_noise(method, is_multiplicative):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 3000)
    y = x * rng.lognormal(0, 0.6, 3000) if is_multiplicative else x + rng.lognormal(size=3000)
    assert flag_rows(method, x[:, None], y).mean() <= 0.03


@pytest.mark.parametrize("method", ["least-squares", "robust"])
@pytest.mark.parametrize("threshold", [0.2, 1.0])
def test_outlier_flags_tied_majority(method, threshold):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = np.maximum(x + 0.7 * rng.normal(size=300) - threshold, 0)
    y[0] = 20
    is_flagged = flag_rows(method, x[:, None], y)
    assert is_flagged[0]
    assert is_flagged.mean() < 0.04


def test_detect_outliers_site_effects():
    rng = np.random.default_rng(0)
    sites = np.arange(200) // 10
    flagged_counts = []
    for _ in range(10):
        X = rng.uniform(0, 10, (20, 2))[sites]
        y = X @ [2, -1] + rng.normal(0, 2, 20)[sites] + rng.normal(0, 0.5, 200)
        y[0] += 30
        positions = fit_and_detect(ff.LeastSquaresRegressor(), X, y).positions
        assert positions[0] == 0
        flagged_counts.append(len(positions) - 1)
    assert np.mean(flagged_counts) <= 2


def test_detect_outliers_time_series():
    rng = np.random.default_rng(0)
    time = np.arange(300.0)
    y = 0.1 * time + lfilter([1], [1, -0.9], rng.normal(size=300))
    y[[5, 250]] += 25
    positions = fit_and_detect(ff.LeastSquaresRegressor(), time[:, None], y).positions
    assert sorted(positions) == [5, 250]


def test_outlier_result_expected_count():
    X, y = make_linear_data("crisp", rows=1000)
    clean = fit_and_detect(ff.LeastSquaresRegressor(), X, y)
    assert clean.n_expected == pytest.approx(2.7, abs=0.01)
    assert not clean.exceeds_chance
    contaminated = y + 10.0 * (np.arange(1000) < 15)
    assert fit_and_detect(ff.LeastSquaresRegressor(), X, contaminated).exceeds_chance
