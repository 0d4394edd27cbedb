"""The error measures, against published values and direct integration."""

import numpy as np
import pytest
from helpers.data import KINDS, make_linear_data, make_numbers
from helpers.linear_programs import TANAKA_X, TANAKA_Y
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, cross_val_score

import fuzzyfit as ff
from fuzzyfit import metrics


def make_pair(kind, seed, reference="linear"):
    rng = np.random.default_rng(seed)
    return [make_numbers(kind, rng.normal(size=3), rng, reference) for _ in range(2)]


def test_overlap_metrics_match_tanaka_example():
    fitted = ff.make_estimator("tanaka").fit(TANAKA_X, TANAKA_Y).predict(TANAKA_X)
    assert metrics.kim_bishu_error(TANAKA_Y, fitted, reduction="sum") == pytest.approx(
        5.6203, abs=1e-4
    )
    assert metrics.kao_chyu_error(TANAKA_Y, fitted, reduction="sum") == pytest.approx(
        12.4017, abs=1e-4
    )
    assert metrics.jaccard_score(TANAKA_Y, fitted) == pytest.approx(0.43126, abs=1e-5)


@pytest.mark.parametrize("reference", ["linear", "parabolic", "gaussian"])
@pytest.mark.parametrize("kind", ["triangular", "trapezoidal"])
def test_metrics_match_numerical_integration(kind, reference):
    observed, predicted = (numbers[0] for numbers in make_pair(kind, 1, reference))

    def compute_integrand(level):
        low, high = np.subtract(observed.cut(level), predicted.cut(level))[:, 0]
        return ((low + high) / 2) ** 2 + ((high - low) / 2) ** 2 / 3

    expected = np.sqrt(quad(compute_integrand, 0, 1)[0])
    assert metrics.bertoluzza_distance(observed, predicted) == pytest.approx(expected, rel=1e-6)
    x = np.linspace(-15, 15, 300_001)
    area = np.trapezoid(np.abs(observed.membership(x) - predicted.membership(x)), x)
    assert metrics.kao_chyu_error(observed, predicted) == pytest.approx(area, rel=1e-4)


def test_interval_metrics_known_values():
    observed = ff.FuzzyArray.from_bounds([0, 2, 5], [2, 6, 5])
    predicted = ff.FuzzyArray.from_bounds([1, 0, 4], [5, 6, 6])
    assert metrics.lower_rmse(observed, predicted) == pytest.approx(np.sqrt(6 / 3))
    assert metrics.upper_rmse(observed, predicted) == pytest.approx(np.sqrt(10 / 3))
    assert list(metrics.hausdorff_distance(observed, predicted, reduction="none")) == [3, 2, 1]
    assert list(metrics.coverage_score(observed, predicted, reduction="none")) == [0.5, 1, 1]
    with pytest.raises(ff.InputError, match=r"row 2.*no width"):
        metrics.kim_bishu_error(observed, predicted)


@pytest.mark.parametrize("metric", metrics.METRICS.values(), ids=metrics.METRICS)
@given(kind=st.sampled_from(KINDS[1:]), seed=st.integers(0, 1000))
def test_metric_perfect_value_and_weights(metric, kind, seed):
    observed, predicted = make_pair(kind, seed)
    assert metric(observed, observed) == pytest.approx(float(metric.greater_is_better), abs=1e-7)
    repeated = [0, 0, 2]
    expected = metric(observed[repeated], predicted[repeated])
    assert metric(observed, predicted, [2, 0, 1]) == pytest.approx(expected)


@pytest.mark.parametrize("name", metrics.METRICS)
def test_metric_as_scikit_learn_scorer(name):
    X, y = make_linear_data()
    metric = metrics.get_metric(name)
    estimator = ff.LeastSquaresRegressor()
    expected = [
        metric(y[test], estimator.fit(X[train], y[train]).predict(X[test]))
        for train, test in KFold(3).split(X)
    ]
    scores = cross_val_score(estimator, X, y, cv=3, scoring=metrics.get_scorer(name))
    np.testing.assert_allclose(
        scores, expected if metric.greater_is_better else -np.array(expected)
    )
    np.testing.assert_allclose(
        cross_val_score(estimator, X, y, cv=3, scoring=make_scorer(metric)), expected
    )


@pytest.mark.parametrize("name", ["distance", "similarity", "hausdorff", "lower-rmse"])
def test_metric_single_column_prediction(name):
    metric = metrics.get_metric(name)
    observed = ff.FuzzyArray.from_spreads([1, 5, 9], 1)
    predicted = np.array([2.0, 5.0, 7.0])
    assert metric(observed, predicted[:, None]) == metric(observed, predicted)
    with pytest.raises(ff.InputError, match="y_pred"):
        metric(observed, observed.to_frame())
