import json
import pickle
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_linear_data
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.robust.ranking import (
    compute_ranking_coefficients,
    compute_thresholds,
    compute_trapezoid_weights,
)
from fuzzyfit.solvers.sources import ArraySource
from fuzzyfit.solvers.weighted import compute_weighted_median, compute_weighted_quantile

METHODS = ["robust", "kula-apaydin"]
from_spreads = ff.FuzzyArray.from_spreads
seeds = st.integers(0, 10**6)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fit_robust(X, y, weights=None, **params):
    return ff.RobustRegressor(**params).fit(X, y, weights)


def make_contaminated_data(kind, seed, n_samples=60):
    X, y = make_linear_data(kind, n_samples, seed=seed)
    return X, y + 30.0 * (np.arange(n_samples) < n_samples // 6)


def make_categorical_design(x, codes):
    n_levels = codes.max() + 1
    n_numeric = x.shape[1]
    names = tuple(f"x{i}" for i in range(n_numeric + n_levels))
    return DesignMatrix(
        np.hstack([x, np.eye(n_levels)[codes]]),
        names,
        (tuple(range(n_numeric, n_numeric + n_levels)),),
    )


@pytest.mark.parametrize("n_inputs", [1, 3, 5])
@pytest.mark.parametrize(
    "contamination", ["shift", "leverage", "cluster", "duplicates", "spreads", "extreme"]
)
def test_bisquare_detects_contamination(contamination, n_inputs):
    errors = np.zeros(2)
    true_positive_rates = []
    false_positive_rates = []
    n_outliers = 1 if contamination == "extreme" else 60
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 10, (200, n_inputs))
        slopes = np.linspace(2, -1, n_inputs)
        noise = rng.normal(size=200)
        width = 1 + 0.1 * rng.normal(size=200)
        if contamination == "shift":
            noise[:n_outliers] = 10 + np.abs(noise[:n_outliers])
        elif contamination == "leverage":
            X[:n_outliers, 0] += 30
            noise[:n_outliers] -= 60
        elif contamination in ("cluster", "duplicates"):
            jitter = 0.1 if contamination == "cluster" else 0.0
            X[:n_outliers] = 11 + jitter * rng.normal(size=(n_outliers, n_inputs))
            noise[:n_outliers] = -10
            width[:n_outliers] = 1
        elif contamination == "spreads":
            width[:n_outliers] *= 3
        else:
            noise[0] = 1e80
        y = from_spreads(1 + X @ slopes + noise, width)
        model = fit_robust(X, y)
        oracle = ff.LeastSquaresRegressor(spread_model=model.spread_model).fit(
            X[n_outliers:], y[n_outliers:]
        )
        true_coefficients = from_spreads(np.append(1, slopes), np.eye(n_inputs + 1)[0])
        errors += [
            (ff.distance(estimator.coefficients_, true_coefficients) ** 2).sum()
            for estimator in (model, oracle)
        ]
        true_positive_rates.append(model.outliers_[:n_outliers].mean())
        false_positive_rates.append(model.outliers_[n_outliers:].mean())
    assert errors[0] < 2 * errors[1]
    assert np.mean(true_positive_rates) > 0.98
    assert np.mean(false_positive_rates) < 0.01


def test_bisquare_gaussian_efficiency():
    errors = np.zeros(2)
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 5))
        y = rng.normal(size=200)
        ols_coef = np.linalg.lstsq(np.column_stack([np.ones(200), X]), y)[0]
        errors += (fit_robust(X, y).coefficients_.center ** 2).sum(), (ols_coef**2).sum()
    assert errors[1] / errors[0] > 0.9


def test_bisquare_minimizes_loss():
    X, y = make_contaminated_data("crisp", 1)
    model = fit_robust(X, y)

    def compute_loss(coef):
        scaled_residuals = (y.center - coef[0] - X @ coef[1:]) / (4.685 * model.scales_[0])
        return (1 - np.maximum(1 - scaled_residuals**2, 0) ** 3).sum()

    optimum = minimize(
        compute_loss, [1, 2, -1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}
    )
    np.testing.assert_allclose(model.coefficients_.center, optimum.x, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_robust_matches_weighted_least_squares(method, kind):
    X, y = make_contaminated_data(kind, 2)
    model = ff.make_estimator(method).fit(X, y)
    reference = ff.LeastSquaresRegressor(spread_model=model.spread_model, distance=model.distance)
    reference.fit(X, y, model.weights_)
    np.testing.assert_allclose(model.coefficients_.parts, reference.coefficients_.parts, atol=1e-5)
    assert model.objective_ == pytest.approx(reference.objective_, rel=1e-5)
    assert_valid(model.predict_fuzzy(X))


def test_bisquare_stackloss_lowest_weights():
    data = pytest.importorskip("statsmodels.datasets.stackloss").load_pandas()
    assert {4, 21} <= set(np.argsort(fit_robust(data.exog, data.endog).weights_)[:4] + 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("outlier_x", [7.0, 15.0])
def test_robust_exact_fit_with_one_outlier(method, outlier_x):
    x = np.append(np.arange(15.0), outlier_x)
    y = np.append(np.arange(15.0), 1000)
    model = ff.make_estimator(method).fit(x[:, None], from_spreads(y, 0.5))
    np.testing.assert_allclose(model.coefficients_.parts[:2], [[0, 1], [0.5, 0]], atol=1e-8)
    assert np.flatnonzero(model.outliers_).tolist() == [15]


@pytest.mark.parametrize("method", METHODS)
def test_robust_recovers_noise_free_asymmetric_coefficients(method):
    X = np.random.default_rng(0).uniform(-5, 5, (40, 2))
    expected = from_spreads([1, 2, -3], [0.5, 0.1, 0.3], [0.2, 0.4, 0])
    model = (
        ff.make_estimator(method)
        .set_params(spread_model="fuzzy")
        .fit(X, expected[0] + expected[1] * X[:, 0] + expected[2] * X[:, 1])
    )
    np.testing.assert_allclose(model.coefficients_.parts, expected.parts, atol=1e-9)
    assert model.weights_.min() > 0.999


@pytest.mark.parametrize("noise", [0, 1])
def test_bisquare_timestamp_precision(noise):
    rng = np.random.default_rng(0)
    elapsed = rng.integers(0, 10**10, 200).astype(float)
    y = 0.002 * elapsed + noise * rng.normal(size=200) + 1e3 * (np.arange(200) < 20)
    model = fit_robust(1.7e12 + elapsed[:, None], y)
    assert model.coefficients_.center[1] == pytest.approx(0.002, rel=1e-6)
    assert model.outliers_[:20].all()
    assert model.outliers_[20:].sum() <= noise


@pytest.mark.parametrize(
    "make_widths",
    [
        lambda center, rng: 0 * center,
        lambda center, rng: 0 * center + 0.3,
        lambda center, rng: np.round(0.05 * center, 2),
        lambda center, rng: rng.choice([1.0, 2, 3], len(center), p=[0.7, 0.2, 0.1]),
        lambda center, rng: rng.choice([0.0, 1], len(center), p=[0.7, 0.3]),
        lambda center, rng: rng.exponential(size=len(center)),
    ],
    ids=["zero", "constant", "proportional", "discrete", "mostly zero", "skewed"],
)
@pytest.mark.parametrize("symmetric", [True, False])
def test_bisquare_non_gaussian_spreads_not_flagged(make_widths, symmetric):
    n_flagged = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 10, (200, 2))
        center = 30 + X @ [2, -1] + rng.normal(size=200)
        y = from_spreads(center, make_widths(center, rng), None if symmetric else 0.5)
        n_flagged += fit_robust(X, y).outliers_.sum()
    assert n_flagged <= 5


def test_bisquare_soil_data_no_outliers():
    soil = ff.datasets.load_soil()
    y = from_spreads(soil.cec, soil.cec_inner, outer=soil.cec_outer)
    assert not fit_robust(soil[["sand", "om"]], y).outliers_.any()


def test_bisquare_flags_outlying_spreads():
    X, y = make_linear_data("crisp", 100)
    width = np.where(np.arange(100) < 30, 1.5, 0.5)
    model = fit_robust(X, from_spreads(y.center, width))
    assert model.outliers_[:30].all()
    np.testing.assert_allclose(model.coefficients_.left, [0.5, 0, 0], atol=1e-9)


def test_bisquare_adjacent_ratings_not_flagged():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    model = fit_robust(X, np.round(3 + 0.3 * X[:, 0] + 0.4 * rng.normal(size=300)))
    assert model.outliers_.mean() < 0.02
    assert model.coefficients_.center[1] == pytest.approx(0.3, abs=0.1)


def test_bisquare_dominant_sample_weights():
    for seed in range(10):
        X, y = make_linear_data("symmetric", seed=seed)
        model = fit_robust(X, y, np.where(np.arange(60) < 57, 1, 1000))
        assert model.outliers_.mean() < 0.05
        lognormal_weights = np.random.default_rng(seed + 99).lognormal(0, 2, 60)
        assert fit_robust(X, y, lognormal_weights).outliers_.mean() < 0.1


def test_bisquare_retains_good_leverage_points():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 2)) + 100 * (np.arange(200) < 60)[:, None]
        assert fit_robust(X, X @ [1, 2] + rng.normal(size=200)).outliers_.sum() <= 2


@pytest.mark.parametrize(("n_samples", "n_levels"), [(200, 8), (1000, 50)])
def test_bisquare_contaminated_categories(n_samples, n_levels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_samples, 2))
    codes = np.arange(n_samples) % n_levels
    expected = x @ [2, -1] + 50 * rng.normal(size=n_levels)[codes]
    is_outlier = np.arange(n_samples) < 0.3 * n_samples
    y = from_spreads(expected + rng.normal(size=n_samples) + 12 * is_outlier, 1 + codes % 3)
    X = make_categorical_design(x, codes)
    relabeled = make_categorical_design(x, n_levels - 1 - codes)
    model = fit_robust(X, y)
    assert (model.outliers_ != is_outlier).sum() <= 2
    assert np.abs(model.predict(X).center - expected).mean() < 0.3
    relabeled_predictions = fit_robust(relabeled, y).predict(relabeled)
    np.testing.assert_allclose(relabeled_predictions.parts, model.predict(X).parts, atol=1e-5)


def test_bisquare_rare_level():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70_000, 1))
    codes = rng.integers(2, size=70_000)
    codes[:10] = 2
    y = x[:, 0] + 100 * codes + rng.normal(size=70_000)
    y[:3] += 40
    model = fit_robust(make_categorical_design(x, codes), y)
    assert model.outliers_[:10].tolist() == [True] * 3 + [False] * 7


def test_bisquare_thirty_inputs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 30))
    is_outlier = np.arange(600) < 150
    model = fit_robust(X, X.sum(axis=1) + rng.normal(size=600) + 12 * is_outlier)
    assert (model.outliers_ != is_outlier).sum() <= 2


def test_bisquare_partition_invariance():
    X, y = make_contaminated_data("triangular", 0, n_samples=70_000)
    reference = fit_robust(X, y)
    assert reference.n_iter_ <= 4
    np.testing.assert_allclose(reference.coefficients_.center, [1, 2, -1], atol=0.02)

    class PartitionedSource(ArraySource):
        def map_reduce(self, function, *arguments):
            function, arguments = pickle.loads(pickle.dumps((function, arguments)))
            partitions = [self.block[:0], self.block[500:], self.block[:500]]
            return reduce(add, (function(block, *arguments) for block in partitions))

    inputs = DesignMatrix(X, ("a", "b"))
    schema = Schema.from_inputs(inputs, y.kind)
    partitioned = ff.RobustRegressor().fit_source(
        PartitionedSource(schema.make_block(inputs, y), schema)
    )
    np.testing.assert_allclose(
        partitioned.coefficients_.parts, reference.coefficients_.parts, atol=1e-9
    )


@pytest.mark.parametrize("method", METHODS)
@given(seed=seeds, kind=st.sampled_from(KINDS), n_samples=st.sampled_from([12, 40, 1500]))
def test_robust_order_scale_and_duplicate_invariance(method, seed, kind, n_samples):
    X, y = make_contaminated_data(kind, seed, n_samples)
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 4, n_samples)
    scales = 10 ** rng.uniform(-6, 6, 3)
    expected = ff.make_estimator(method).fit(X, y, weights).predict_fuzzy(X)
    row_indices = rng.permutation(np.repeat(np.arange(n_samples), weights))
    transformed = ff.make_estimator(method).fit(
        X[row_indices] * scales[1:], y[row_indices] * scales[0]
    )
    actual = transformed.predict_fuzzy(X * scales[1:]) / scales[0]
    np.testing.assert_allclose(actual.parts, expected.parts, atol=1e-5)


@pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")
@pytest.mark.parametrize("method", METHODS)
@given(
    seed=seeds, n_samples=st.integers(4, 30), n_unique=st.integers(1, 4), intercept=st.booleans()
)
def test_robust_tied_values(method, seed, n_samples, n_unique, intercept):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(n_unique, size=(2, n_samples, 3)).astype(float)
    model = ff.make_estimator(method, fit_intercept=intercept)
    model.fit(X - seed % 2, from_spreads(*y.T), 10 ** rng.uniform(-2, 2, n_samples))
    assert_valid(model.predict(X))
    assert ((model.weights_ >= 0) & (model.weights_ <= 1)).all()
    assert model.weights_.any()


@pytest.mark.parametrize("method", METHODS)
def test_robust_state_round_trip(method):
    X, y = make_contaminated_data("full", 3)
    model = ff.make_estimator(method).fit(X, y, np.arange(60) % 4)
    state = json.loads(json.dumps(model.export_state()))
    restored = ff.make_estimator(method).restore_state(state)
    diagnostics = restored.row_details(X, y)
    np.testing.assert_array_equal(diagnostics["weight"], model.weights_)
    np.testing.assert_array_equal(diagnostics["outlier"], model.outliers_)
    assert restored.describe().facts == model.describe().facts
    with pytest.raises(ff.InputError, match=r"state\.scales.*wrong shape"):
        ff.make_estimator(method).restore_state(state | {"scales": [1.0]})


def test_robust_duplicate_column_and_invalid_weighting():
    X, y = make_contaminated_data("symmetric", 0)
    with pytest.warns(ff.FitWarning, match="x2 is a copy"):
        model = fit_robust(X[:, [0, 1, 0]], y)
    assert model.outliers_[:10].all()
    with pytest.raises(ff.InputError, match="Did you mean 'bisquare'"):
        fit_robust(X, y, weighting="bisquared")


def test_trapezoid_weights_worked_example():
    residuals = np.array([-1, -0.5, 0, 0.2, 0.6, 4, 8])
    thresholds = compute_thresholds(residuals, np.ones(7))
    np.testing.assert_allclose(thresholds, [0.4, 8.4378, 1.0378], atol=1e-4)
    expected = [0.9254, 0.9876, 1, 1, 0.9751, 0.5521, 0.0545]
    np.testing.assert_allclose(
        compute_trapezoid_weights(residuals, thresholds)[0], expected, atol=1e-4
    )


def test_ranking_coefficients_triangular_number():
    y = from_spreads([10.0], [1.0], [3.0])
    assert compute_ranking_coefficients(y.kind) @ y.parts == pytest.approx(10 + (3 - 1) / 4)


@given(seed=seeds, size=st.integers(1, 60), quantile=st.floats(0.01, 1))
def test_weighted_quantile_matches_repeated_values(seed, size, quantile):
    rng = np.random.default_rng(seed)
    values = rng.integers(20, size=size).astype(float)
    weights = rng.integers(4, size=size)
    weights[0] += 1
    repeated_values = np.repeat(values, weights)
    assert compute_weighted_median(values, weights) == np.median(repeated_values)
    expected = np.quantile(repeated_values, quantile - 1e-11, method="inverted_cdf")
    assert compute_weighted_quantile(values, weights, quantile) == expected


def test_bisquare_quantized_response_not_flagged():
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(200, 1))
    center = 2 * np.rint(3 * x[:, 0] + rng.normal(0, 0.5, 200))  # two in three are exactly 6 x
    center[:5] += 12
    y = ff.FuzzyArray.from_spreads(center, rng.uniform(1, 2, 200))
    assert list(np.flatnonzero(ff.RobustRegressor().fit(x, y).outliers_)[:6]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("tied_fraction", [0.45, 0.57, 0.8])
@pytest.mark.parametrize("sign", [1, -1])
def test_bisquare_tied_majority(tied_fraction, sign):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    latent = x + 0.8 * rng.normal(size=300)
    centers = sign * np.maximum(latent, np.quantile(latent, tied_fraction))
    model = fit_robust(x[:, None], from_spreads(centers, 0.5))
    assert model.coefficients_.center[1] == pytest.approx(np.polyfit(x, centers, 1)[0], rel=0.35)
    assert model.outliers_.mean() < 0.04


def test_bisquare_exact_fit_with_tied_majority():
    x = np.append(np.zeros(20), np.arange(1.0, 11))
    is_outlier = np.arange(30) == 25
    for slope in (0, 1):
        model = fit_robust(x[:, None], slope * x + 3 * is_outlier)
        np.testing.assert_allclose(model.coefficients_.center, [0, slope], atol=1e-9)
        np.testing.assert_array_equal(model.outliers_, is_outlier)


def test_bisquare_free_spreads_shrink():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    centers = x + rng.normal(size=200) + 30 * (np.arange(200) < 30)
    y = from_spreads(centers, 5 - 0.4 * x + 0.1 * rng.normal(size=200))
    model = fit_robust(x[:, None], y)
    np.testing.assert_allclose(model.predict([[0.0], [10.0]]).left, [5, 1], rtol=0.03)
    assert model.outliers_[:30].all()
    assert model.outliers_[30:].mean() < 0.01
    shifted = fit_robust(x[:, None] - 2000, y).predict(x[:, None] - 2000)
    np.testing.assert_allclose(shifted.parts, model.predict(x[:, None]).parts, atol=1e-6)


def test_bisquare_fuzzy_inputs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 10, 300), "x_spread": rng.uniform(3, 5, 300)})
    table["y"] = 2 * table.x + rng.normal(size=300) + 30 * (table.index < 30)
    table["y_spread"] = 0.25 * table.x_spread + 0.05 * rng.normal(size=300)
    model = ff.fit("spreads(y, y_spread) ~ spreads(x, x_spread)", table, method="robust")
    assert model.estimator.coefficients_.center[1] == pytest.approx(2, abs=0.05)
    assert np.abs(model.predict(table).left - 0.25 * table.x_spread).max() < 0.03
    assert model.estimator.outliers_[:30].all()


def test_kula_apaydin_always_has_fuzzy_coefficients():
    X, y = make_contaminated_data("triangular", 0)
    model = fit_robust(X, y, weighting="kula-apaydin", distance="diamond")
    published = ff.make_estimator("kula-apaydin").fit(X, y)
    np.testing.assert_array_equal(model.predict(X).parts, published.predict(X).parts)


@given(seed=seeds, n_samples=st.sampled_from([60, 400]))
def test_bisquare_heteroscedastic_fixed_point(seed, n_samples):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (n_samples, 2))
    y = (1 + X @ [2, 1]) * rng.lognormal(0, 0.4, n_samples)
    model = fit_robust(X, y)
    reference = ff.LeastSquaresRegressor().fit(X, y, model.weights_)
    np.testing.assert_allclose(model.predict(X), reference.predict(X), atol=1e-4)
    rescaled = fit_robust(X[::-1] * [1e3, 1e-2], y[::-1] * 7)
    np.testing.assert_allclose(rescaled.weights_[::-1], model.weights_, atol=1e-5)


def test_bisquare_noise_state_round_trip():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (300, 1))
    y = X[:, 0] * (1 + rng.normal(size=300))
    model = fit_robust(X, y)
    state = json.loads(json.dumps(model.export_state()))
    restored = ff.RobustRegressor().restore_state(state)
    np.testing.assert_array_equal(restored.row_details(X, y)["weight"], model.weights_)
    state["noise"]["variables"][0] = 1
    with pytest.raises(ff.InputError, match=r"state\.noise.*out of range"):
        ff.RobustRegressor().restore_state(state)
