from dataclasses import astuple
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, make_linear_data
from hypothesis import given, settings
from hypothesis import strategies as st

import fuzzyfit as ff
from fuzzyfit.analysis.fit_metrics import FitMetrics, compute_fit_metrics
from fuzzyfit.analysis.fit_summary import build_row_frame, summarize_fit
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.summary.context import FitContext


def get_fact(summary, key):
    return next(fact for fact in summary.facts if fact.key == key)


def fit_and_summarize(estimator, X, y):
    dataset = InMemoryDataset.from_arrays(X, y)
    return summarize_fit(estimator.fit(X, y), FitContext(), compute_fit_metrics(estimator, dataset))


@pytest.mark.parametrize("kind", KINDS)
def test_fit_metrics_match_definitions(kind):
    X, y = make_linear_data(kind)
    y = y + 1e7
    weights = np.arange(60) % 3
    estimator = ff.LeastSquaresRegressor().fit(X, y, weights)
    metrics = compute_fit_metrics(estimator, InMemoryDataset.from_arrays(X, y, weights))
    fit = estimator.predict(X)
    for name, values in {
        "distance": ff.distance(y, fit),
        "square": ff.distance(y, fit) ** 2,
        "similarity": ff.similarity(y, fit),
        "center_square": (y.center - fit.center) ** 2,
    }.items():
        mean = metrics.predicted.to_mean(getattr(metrics.predicted, name))
        assert mean == pytest.approx(np.average(values, weights=weights))
    assert metrics.fuzzy_r2 == pytest.approx(estimator.score(X, y, weights), rel=1e-8)


@settings(max_examples=15, deadline=None)
@given(cuts=st.lists(st.integers(0, 120), max_size=4))
def test_fit_metrics_additive_over_blocks(special_fit, cuts):
    estimator, dataset, _ = special_fit
    blocks = (dataset[start:stop] for start, stop in pairwise([0, *sorted(cuts), 120]))
    total = sum((compute_fit_metrics(estimator, block) for block in blocks), FitMetrics())
    whole = compute_fit_metrics(estimator, dataset)
    assert astuple(total.predicted) == pytest.approx(astuple(whole.predicted))
    assert astuple(total.unflagged) == pytest.approx(astuple(whole.unflagged))
    assert total.fuzzy_r2 == pytest.approx(whole.fuzzy_r2)
    assert [entry.row for entry in total.flagged] == [entry.row for entry in whole.flagged]


def test_summary_robust_flagged_rows():
    X, y = make_linear_data("crisp", rows=300, noise=0.1)
    y = y.center + np.where(np.arange(300) < 30, 100 + np.arange(300), 0)
    estimator = ff.RobustRegressor()
    summary = fit_and_summarize(estimator, X, y)
    squares = (y - estimator.predict(X)) ** 2
    assert get_fact(summary, "flagged_rows").value == estimator.outliers_.sum() >= 30
    assert get_fact(summary, "mean_squared_error").value == pytest.approx(squares.mean())
    unflagged_error = get_fact(summary, "mean_squared_error_without_them").value
    assert unflagged_error == pytest.approx(squares[~estimator.outliers_].mean())
    records = next(table.records for table in summary.tables if table.key == "flagged_rows")
    assert [(entry["row"], entry["weight"]) for entry in records] == [
        (i, 0) for i in range(29, 9, -1)
    ]


def test_summary_undefined_metrics():
    summary = fit_and_summarize(ff.LeastSquaresRegressor(), make_linear_data()[0], np.full(60, 0.1))
    assert get_fact(summary, "mean_similarity").value is None
    assert get_fact(summary, "fuzzy_r2").value is None
    assert "undefined  the observed numbers have no width" in str(summary)
    assert "undefined  all the observed numbers are equal" in str(summary)


def test_summary_cluster_reconstruction_metrics(fit_formula):
    formula = "spreads(cec, cec_inner, outer=cec_outer) ~ sand + om"
    soil = ff.datasets.load_soil()
    estimator, dataset, context = fit_formula(formula, soil, "clusterwise", n_clusters=3)
    summary = summarize_fit(estimator, context, compute_fit_metrics(estimator, dataset))
    predicted = ff.distance(dataset.y, estimator.predict(dataset.inputs))
    reconstructed = ff.distance(dataset.y, estimator.reconstruct(dataset.inputs, dataset.y))
    assert get_fact(summary, "mean_distance").value == pytest.approx(predicted.mean())
    assert get_fact(summary, "reconstruction_distance").value == pytest.approx(reconstructed.mean())
    assert "fitted rows" in get_fact(summary, "mean_distance").remark
    assert "not prediction accuracy" in get_fact(summary, "reconstruction_distance").remark

    table = build_row_frame(estimator, dataset)
    pd.testing.assert_index_equal(table.index, soil.index)
    np.testing.assert_allclose(table["fitted"] + table["residual"], soil["cec"])
    np.testing.assert_allclose(
        table[["distance", "reconstruction_distance"]].T, [predicted, reconstructed]
    )
    np.testing.assert_allclose(table.filter(like="membership_"), estimator.memberships_)
    np.testing.assert_allclose(table["observed_outer_left"], soil["cec_outer"])


def test_summary_interpolating_gate_remark(fit_formula):
    estimator, dataset, context = fit_formula(
        "cec ~ om", ff.datasets.load_soil(), "clusterwise-published"
    )
    summary = summarize_fit(estimator, context, compute_fit_metrics(estimator, dataset))
    assert "not prediction accuracy" in get_fact(summary, "mean_distance").remark
