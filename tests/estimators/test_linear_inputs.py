"""Column matching, near collinearity and extreme responses in the linear estimators."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fuzzyfit as ff


@pytest.mark.parametrize("method", ["least-squares", "least-absolute", "coppi"])
def test_rounded_copy_names_both_columns(method):
    table = pd.read_csv(Path(__file__).with_name("rounded_copy.csv"))
    with pytest.warns(ff.FitWarning, match="inch and cm are nearly collinear"):
        ff.make_estimator(method).fit(table[["inch", "cm"]], table.c)


def test_extreme_row_is_not_collinearity():
    X = np.random.default_rng(0).normal(size=(40, 2))
    X[0] = 1e4
    assert ff.LeastSquaresRegressor().fit(X, X @ [1, 2]).notes_ == ()


@pytest.mark.parametrize(
    ("labels", "convert"), [(["a", "b"], pa.Table.from_pandas), (["a", 2020], pd.DataFrame)]
)
def test_predict_matches_swapped_columns_by_name(labels, convert):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(9, 2)), columns=labels)
    y = table.to_numpy() @ [1, 10]
    model = ff.LeastSquaresRegressor().fit(convert(table), y)
    np.testing.assert_allclose(model.predict(convert(table[labels[::-1]])), y)
    with pytest.raises(ff.InputError, match="no column 'a'"):
        model.predict(convert(table.rename(columns={"a": "c"})))


@pytest.mark.parametrize("method", ["least-squares", "least-absolute", "coppi", "ferraro"])
def test_tiny_response_scales_predictions(method):
    rng = np.random.default_rng(2)
    X = np.arange(30.0)[:, None]
    y = ff.FuzzyArray.from_spreads(X[:, 0] + rng.normal(size=30), rng.uniform(1, 2, 30))
    expected = ff.make_estimator(method).fit(X, y).predict(X).parts
    predicted = ff.make_estimator(method).fit(X, y * 1e-200).predict(X).parts
    np.testing.assert_allclose(predicted * 1e200, expected, atol=1e-8)


@pytest.mark.parametrize("method", ["least-squares", "least-absolute", "coppi", "ferraro"])
def test_constant_response_on_three_rows(method):
    y = ff.FuzzyArray.from_spreads([5, 5, 5], 1)
    model = ff.make_estimator(method).fit([[1], [2], [3]], y)
    np.testing.assert_allclose(model.predict([[9]]).parts.ravel(), [5, 1, 1])
