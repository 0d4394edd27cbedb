"""The ridge on the cross terms of fuzzy inputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

FORMULA = "spreads(y, left, right) ~ spreads(a, a_spread) + spreads(b, b_spread) + level"


def make_table(row_count, seed, cross_effect=0.0, noise=1.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        rng.uniform(1, 5, (row_count, 4)), columns=["a", "b", "a_spread", "b_spread"]
    )
    errors = noise * rng.uniform(-2, 2, (3, row_count))
    return table.assign(
        level=np.resize(["p", "q"], row_count),
        y=2 * table.a - table.b + cross_effect * table.a_spread + errors[0],
        left=3 + table.a_spread + cross_effect * table.b + errors[1],
        right=3 + table.b_spread + errors[2],
    )


def fit_table(table, weights=None, **options):
    method = ff.LeastSquaresRegressor(spread_model="free", **options)
    return ff.fit(FORMULA, table, method=method, weights=weights)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_shrinkage_invariances(seed):
    table = make_table(20, seed, cross_effect=0.3)
    model = fit_table(table)
    assert [note.code for note in model.estimator.notes_] == ["shrunk_cross_terms"]
    expected = model.predict(table).parts
    for changed in (
        table.assign(a=table.a + 1e4),
        table.assign(b=table.b * 1e-6, b_spread=table.b_spread * 1e-6),
        table.assign(level=table.level.map({"p": "z", "q": "c"})),
    ):
        np.testing.assert_allclose(fit_table(changed).predict(changed).parts, expected, atol=1e-7)
    for rows in (table[::-1], pd.concat([table] * 30)):
        np.testing.assert_allclose(fit_table(rows).predict(table).parts, expected, atol=1e-7)
    scaled = table.assign(y=table.y * 1e9, left=table.left * 1e9, right=table.right * 1e9)
    np.testing.assert_allclose(fit_table(scaled).predict(table).parts / 1e9, expected, atol=1e-7)


def test_shrinkage_weights_as_repeats():
    table = make_table(20, 0).assign(count=np.resize([0, 1, 2, 5, 1], 20))
    repeated = fit_table(table.loc[table.index.repeat(table["count"])])
    np.testing.assert_allclose(
        fit_table(table, weights="count").predict(table).parts, repeated.predict(table).parts
    )


@pytest.mark.parametrize("row_count", [7, 8, 40])
def test_shrinkage_exact_data(row_count):
    model = fit_table(make_table(row_count, 1, cross_effect=0.5, noise=0))
    new_rows = make_table(10, 2, cross_effect=0.5, noise=0)
    expected = new_rows[["y", "left", "right"]].T
    np.testing.assert_allclose(model.predict(new_rows).parts, expected, atol=1e-9)


def test_shrinkage_absent_on_large_table():
    table = make_table(500, 3)
    assert fit_table(table).predict(table) == fit_table(table, shrink_cross_terms=False).predict(
        table
    )


@pytest.mark.parametrize(("cross_effect", "max_ratio"), [(0.0, 0.92), (2.0, 1.03)])
def test_shrinkage_error_against_plain_least_squares(cross_effect, max_ratio):
    truth = make_table(200, 99, cross_effect, noise=0)
    y = ff.FuzzyArray.from_spreads(truth.y, truth.left, truth.right)
    errors = np.zeros(2)
    for seed in range(20):
        table = make_table(20, seed, cross_effect)
        for index, shrink in enumerate((True, False)):
            predicted = fit_table(table, shrink_cross_terms=shrink).predict(truth)
            errors[index] += ff.distance(predicted, y).mean()
    assert errors[0] < max_ratio * errors[1]


def test_shrinkage_stronger_with_groups():
    rng = np.random.default_rng(4)
    groups = np.repeat(np.arange(12), 10)
    slopes = []
    for _ in range(10):
        center, spread, site_error = rng.uniform(1, 5, (3, 12))[:, groups]
        inputs = DesignMatrix(
            center[:, None], ("x",), (), {0: ff.FuzzyArray.from_spreads(center, spread)}
        )
        y = center + site_error + rng.normal(0, 0.1, len(groups))
        model = ff.LeastSquaresRegressor(spread_model="free")
        variants = (inputs, replace(inputs, groups=groups))
        slopes.append([model.fit(X, y).coefficients_.center[-1] for X in variants])
    ungrouped, grouped = np.abs(slopes).mean(axis=0)
    assert grouped < 0.7 * ungrouped


@pytest.mark.parametrize("row_count", [30, 900])
def test_cross_validation_matches_explicit_refits(row_count):
    table = make_table(row_count, 5, cross_effect=0.3)
    fold_labels = np.arange(row_count) % 10
    masks = [fold_labels == fold for fold in range(10)]
    y = ff.FuzzyArray.from_spreads(table.y, table.left, table.right)
    distances = [
        ff.distance(fit_table(table[~mask]).predict(table[mask]), y[mask]) for mask in masks
    ]
    folds = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
    result = fit_table(table).cross_validate(cv=folds)
    assert result.mean_distance == pytest.approx(np.mean(distances), rel=1e-9)
