import json

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, make_linear_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import fuzzyfit as ff
from fuzzyfit.analysis.conformal import Calibration, calibrate
from fuzzyfit.analysis.margins import compute_side_quantiles
from fuzzyfit.analysis.state import migrate_calibration_state
from fuzzyfit.data.dataset import InMemoryDataset


def fit_calibrated(X, y, method="least-squares", **settings):
    estimator = ff.make_estimator(method, **settings).fit(X, y)
    return estimator, calibrate(estimator, InMemoryDataset.from_arrays(X, y))


def find_covered(low, high, y, level=0):
    lowest, highest = y.cut(level, outer=True)
    return (low <= lowest) & (highest <= high)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_predict_interval_coverage(kind, coverage):
    estimator, calibration = fit_calibrated(*make_linear_data(kind, rows=4000))
    X, y = make_linear_data(kind, rows=10_000, seed=1)
    is_covered = find_covered(*calibration.predict_interval(estimator, X, coverage), y)
    assert is_covered.mean() == pytest.approx(coverage, abs=0.025)


def test_predict_interval_small_sample_coverage():
    X, y = make_linear_data(rows=500, seed=999)
    fits = (fit_calibrated(*make_linear_data(rows=40, seed=seed)) for seed in range(60))
    is_covered = [
        find_covered(*calibration.predict_interval(fit, X, 0.9), y).mean()
        for fit, calibration in fits
    ]
    assert 0.88 < np.mean(is_covered) < 0.93


@pytest.mark.parametrize("method", ["clusterwise", "anfis", "tanaka"])
def test_predict_interval_other_methods(method, two_lines):
    estimator, calibration = fit_calibrated(*two_lines(rows=600), method)
    X, y = two_lines(rows=4000, seed=1)
    assert 0.86 < find_covered(*calibration.predict_interval(estimator, X, 0.9), y).mean() < 0.94


def test_predict_interval_heteroscedastic_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 2000)
    estimator, calibration = fit_calibrated(x[:, None], x + rng.normal(size=2000) * (0.5 + 0.5 * x))
    low, high = calibration.predict_interval(estimator, [[1.0], [5.0], [9.0], [5000.0]], 0.9)
    np.testing.assert_allclose((high - low)[:3], 2 * 1.645 * np.array([1, 3, 5]), rtol=0.2)
    assert high[3] - low[3] > 5 * (high[2] - low[2])


def test_predict_interval_gaussian_reference():
    def make_data(seed):
        X, y = make_linear_data(rows=3000, seed=seed)
        return X, ff.FuzzyArray.from_spreads(y.center, y.left, y.right, reference="gaussian")

    estimator, calibration = fit_calibrated(*make_data(0))
    X, y = make_data(1)
    is_covered = find_covered(*calibration.predict_interval(estimator, X, 0.9), y, level=0.01)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.025)


def test_predict_interval_exact_data_and_missing_values():
    x = np.arange(30.0)[:, None]
    estimator, calibration = fit_calibrated(x, ff.FuzzyArray.from_spreads(2 * x[:, 0], 1.0))
    low, high = calibration.predict_interval(estimator, np.array([[3.5], [np.nan]]), 0.9)
    np.testing.assert_allclose([low, high], [[6, np.nan], [8, np.nan]], atol=1e-8)


def test_predict_interval_too_few_rows():
    X, y = make_linear_data(rows=19)
    estimator, calibration = fit_calibrated(X, y)
    assert np.isfinite(calibration.predict_interval(estimator, X, 0.95)).all()
    with pytest.raises(ff.InputError, match="99% needs at least 99 rows, but there are 19"):
        calibration.predict_interval(estimator, X, 0.99)
    with pytest.raises(ff.InputError, match="coverage must be"):
        calibration.predict_interval(estimator, X, 90)


def test_calibrate_rejects_reconstruction():
    X, y = make_linear_data()
    estimator = ff.LeastSquaresRegressor().fit(X, y)
    validation = ff.cross_validate(estimator, X, y, protocol="reconstruct")
    with pytest.raises(ff.InputError, match="predict"):
        calibrate(estimator, InMemoryDataset.from_arrays(X, y), validation)


def test_calibration_state_round_trip():
    X, y = make_linear_data(rows=30_000)
    estimator, calibration = fit_calibrated(X, y)
    text = json.dumps(calibration.to_state(), allow_nan=False)
    assert len(text) < 30_000
    restored = Calibration.from_state(json.loads(text), 2)
    np.testing.assert_array_equal(
        restored.predict_interval(estimator, X[:50], 0.999),
        calibration.predict_interval(estimator, X[:50], 0.999),
    )


@pytest.mark.parametrize("invalid_value", [None, "text", [], [[1.0]], {}, float("nan"), [1, "2"]])
def test_calibration_invalid_state(invalid_value):
    state = fit_calibrated(*make_linear_data(rows=15))[1].to_state()
    for record in (state, state["size"], state["growth"], state["growth"]["input_range"]):
        for key, value in list(record.items()):
            if key == "growth" and invalid_value is None:
                continue  # valid: a format 1 calibration has none
            record[key] = invalid_value
            with pytest.raises(ff.InputError, match="invalid"):
                Calibration.from_state(state, 2)
            record[key] = value


def test_migrate_calibration_state_worked_example():
    x = np.arange(10.0)[:, None]
    estimator = ff.LeastSquaresRegressor().fit(x, x[:, 0])
    size = {"means": [0] * 4, "scales": [0] * 4, "slopes": [[0] * 4] * 2, "intercept": 2.0}
    size |= {"floor": 0.1, "count": 9}
    state = {"rows": 9, "levels": [0.5, 0.9], "quantiles": [1.0, 3.0], "size": size}
    calibration = Calibration.from_state(migrate_calibration_state(state), 1)
    interval = calibration.predict_interval(estimator, [[1.0], [100.0]], 0.9)
    np.testing.assert_allclose(interval, [[-5, 94], [7, 106]])
    assert state["quantiles"] == [1.0, 3.0]


@pytest.mark.parametrize("n_samples", [9, 19, 45])
def test_side_quantiles_exact_coverage(n_samples):
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(1000):
        errors = rng.exponential(size=n_samples) - 1
        scores = np.array([-errors, errors])
        levels, quantiles = compute_side_quantiles(scores, np.ones(n_samples), n_samples)
        index = np.searchsorted(levels, 0.9 - 1e-12)
        lower, upper = quantiles[:, index]
        coverages.append(np.exp(-max(1 - lower, 0)) - np.exp(-1 - upper))
    assert np.mean(coverages) == pytest.approx(levels[index], abs=0.008)


@given(st.integers(0, 1000), st.integers(2, 60), st.floats(0.02, 1))
def test_side_quantiles_monotonic(seed, n_samples, efficiency):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-3, 4, (2, n_samples)).astype(float)
    weights = rng.lognormal(size=n_samples)
    levels, quantiles = compute_side_quantiles(scores, weights, max(efficiency * n_samples, 1))
    assert np.isfinite(quantiles).all()
    assert (np.diff(np.vstack([levels, quantiles])) >= 0).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_predict_interval_skewed_noise_keeps_sign(sign):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (8000, 1))
    y = sign * (0.5 + X[:, 0]) * rng.lognormal(size=8000)
    estimator, calibration = fit_calibrated(X[:3000], y[:3000])
    low, high = calibration.predict_interval(estimator, X[3000:], 0.9)
    assert (y[3000:] < low).mean() == pytest.approx(0.05, abs=0.02)
    assert (y[3000:] > high).mean() == pytest.approx(0.05, abs=0.02)
    assert (sign * np.array([low, high]) >= 0).all()
    # The floor does not cut into a prediction of the other sign.
    low, high = calibration.predict_interval(estimator, [[-20.0]], 0.9)
    predicted = estimator.predict([[-20.0]])
    assert sign * predicted < 0
    assert low <= predicted <= high


def test_predict_interval_limits():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (1000, 1))
    y = np.minimum(60 + 4 * X[:, 0] + 5 * rng.normal(size=1000), 100)
    estimator, calibration = fit_calibrated(X, y)
    assert calibration.predict_interval(estimator, X, 0.9)[1].max() > 100
    low, high = calibration.predict_interval(estimator, [*X, [50.0]], 0.9, limits=(0, 100))
    assert high.max() == 100
    assert low[-1] < 100
    assert 0.88 < ((low[:-1] <= y) & (y <= high[:-1])).mean() < 0.95


def test_predict_interval_outside_fitted_inputs():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 10, 300), rng.uniform(10, 15, 300))
    y = 5 * np.sin(x / 2) + 0.5 * rng.normal(size=600)
    estimator, calibration = fit_calibrated(x[:300, None], y[:300], "anfis")
    low, high = calibration.predict_interval(estimator, x[300:, None], 0.9)
    assert ((low <= y[300:]) & (y[300:] <= high)).mean() > 0.8


def test_predict_interval_copied_rows():
    X, y = make_linear_data(rows=20)
    copies = np.tile(np.arange(20), 4)
    estimator, calibration = fit_calibrated(X, y)
    _, copied = fit_calibrated(X[copies], y[copies])
    np.testing.assert_allclose(
        copied.predict_interval(estimator, X), calibration.predict_interval(estimator, X), atol=1e-8
    )


def measure_coverage(train, test, **options):
    model = ff.fit("y ~ x", train, method="least-squares", **options)
    interval = model.predict_interval(test, coverage=0.9)
    return test.y.between(interval.low, interval.high).mean()


@pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")  # new sites extrapolate
@pytest.mark.parametrize(("n_sites", "groups"), [(20, None), (6, "site")])
def test_predict_interval_site_effects(n_sites, groups):
    rng = np.random.default_rng(0)

    def make_table(sites):
        x = rng.uniform(0, 10, len(sites))[sites]
        errors = rng.normal(0, 2, len(sites))[sites] + rng.normal(0, 0.5, len(sites))
        return pd.DataFrame({"x": x, "y": x + errors, "site": sites})

    test = make_table(np.arange(1000))
    tables = (make_table(np.arange(10 * n_sites) // 10) for _ in range(40))
    assert 0.86 < np.mean([measure_coverage(table, test, groups=groups) for table in tables]) < 0.95


def test_predict_interval_time_series():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(30):
        errors = lfilter([1], [1, -0.9], rng.normal(size=300))[50:]
        table = pd.DataFrame({"x": np.arange(250), "y": 0.1 * np.arange(250) + errors})
        coverages.append(measure_coverage(table[:200], table[200:]))
    assert np.mean(coverages) > 0.8


def test_interval_coverage_in_uncalibrated_season():
    weather = ff.datasets.load_weather().query("station == 'KMDW'")
    response = "bounds(actual_min_temp, actual_max_temp)"
    angle = "2 * pi * dayofyear(date) / 365.25"
    formula = f"{response} ~ sin({angle}) + cos({angle}) + lag({response}, 1)"
    is_training = weather.date < "2015-05-01"
    model = ff.fit(formula, weather[is_training], time="date", method="least-squares")
    assert model.evaluate(weather[~is_training].head(61)).coverage > 0.75
