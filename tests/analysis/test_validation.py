import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_linear_data, make_numbers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fuzzyfit as ff
from fuzzyfit.analysis.cross_validation import validate

LEAST_SQUARES = ff.LeastSquaresRegressor()


def predict_by_refitting(estimator, X, y, splits, weights=None):
    parts = np.zeros_like(y.parts)
    for train, test in splits:
        fit = estimator.fit(X[train], y[train], None if weights is None else weights[train])
        parts[:, test] = fit.predict(X[test]).parts
    return parts


def replace_row(y, row, parts):
    changed = y.parts.copy()
    changed[:, row] = parts
    return ff.FuzzyArray(changed, y.kind)


@given(st.sampled_from(KINDS), st.integers(0, 1000), st.booleans(), st.booleans())
def test_leave_one_out_matches_refits(kind, seed, weighted, intercept):
    X, y = make_linear_data(kind, rows=16, seed=seed)
    weights = np.random.default_rng(seed).integers(0, 5, 16) * 0.5 if weighted else None
    estimator = ff.LeastSquaresRegressor(fit_intercept=intercept)
    result = ff.cross_validate(estimator, X, y, sample_weight=weights)
    assert not hasattr(estimator, "coefficients_")
    assert result.scheme == "leave-one-out"
    assert_valid(result.predictions)
    expected = predict_by_refitting(estimator, X, y, LeaveOneOut().split(X), weights)
    np.testing.assert_allclose(result.predictions.parts, expected, atol=1e-7)
    distances = ff.distance(y, ff.FuzzyArray(expected, y.kind))
    assert result.mean_distance == pytest.approx(np.average(distances, weights=weights))


@pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")
@pytest.mark.parametrize(
    "case",
    ["outlying y", "outlying x", "single-row column", "copied column", "one asymmetric", "fuzzy x"],
)
def test_leave_one_out_pivotal_row(case):
    X, y = make_linear_data("symmetric", rows=40)
    if case == "outlying y":
        y = replace_row(y, 7, [1e13, 1, 1, 2, 2])
    elif case == "outlying x":
        X[7, 0] = 1e7
    elif case == "single-row column":
        X = np.column_stack([X, np.arange(40) == 7])
    elif case == "copied column":
        X = X[:, [0, 1, 0]]
    elif case == "one asymmetric":
        y = replace_row(y, 27, [y.center[27], 1, 1.2, 2, 2])
    else:
        X = ff.FuzzyArray.from_spreads(X, 0.05 * np.abs(X))
    expected = predict_by_refitting(ff.LeastSquaresRegressor(), X, y, LeaveOneOut().split(y.center))
    actual = ff.cross_validate(LEAST_SQUARES, X, y).predictions.parts
    assert (np.abs(actual - expected) <= 1e-7 * np.abs(expected).max(axis=0)).all()


def test_leave_one_out_matches_press():
    X, y = make_linear_data("crisp", rows=3000)
    design = np.column_stack([np.ones(3000), X])
    q, _ = np.linalg.qr(design)
    press = (y.center - q @ (q.T @ y.center)) / (1 - (q * q).sum(axis=1))
    result = ff.cross_validate(LEAST_SQUARES, X, y.center, cv="loo")
    np.testing.assert_allclose(result.distances, np.abs(press), atol=1e-9)
    assert result.r2 == pytest.approx(1 - np.mean(press**2) / y.center.var())


@pytest.mark.parametrize(("rows", "cv", "folds"), [(103, None, 5), (57, 5, 5), (203, 20, 20)])
def test_folds_match_kfold(rows, cv, folds):
    X, y = make_linear_data(rows=rows)
    splits = KFold(folds, shuffle=True, random_state=0).split(X)
    expected = predict_by_refitting(ff.LeastSquaresRegressor(), X, y, splits)
    result = ff.cross_validate(LEAST_SQUARES, X, y, cv=cv)
    np.testing.assert_allclose(result.predictions.parts, expected, atol=1e-9)


@pytest.mark.parametrize("cv", ["loo", 4])
def test_folds_duplicate_rows(cv):
    X, y = make_linear_data(rows=30)
    rows = np.random.default_rng(0).integers(30, size=90)
    result = ff.cross_validate(LEAST_SQUARES, X[rows], y[rows], cv=cv)
    assert (pd.Series(result.folds).groupby(rows).nunique() == 1).all()
    assert "repeat an earlier row" in result.notes[0]
    expected = predict_by_refitting(
        ff.LeastSquaresRegressor(),
        X[rows],
        y[rows],
        LeaveOneGroupOut().split(rows, None, result.folds),
    )
    np.testing.assert_allclose(result.predictions.parts, expected, atol=1e-9)


def test_folds_groups_with_duplicates():
    X, y = make_linear_data(rows=60)
    rows, groups = np.append(np.arange(60), 0), np.array([*"abcdefghijkl"] * 5 + ["b"])
    result = ff.cross_validate(LEAST_SQUARES, X[rows], y[rows], groups=groups)
    assert result.scheme == "leave-one-group-out"
    splits = [
        (~np.isin(rows, rows[groups == group]), groups == group) for group in np.unique(groups)
    ]
    expected = predict_by_refitting(ff.LeastSquaresRegressor(), X[rows], y[rows], splits)
    np.testing.assert_allclose(result.predictions.parts, expected, atol=1e-9)
    three = ff.cross_validate(LEAST_SQUARES, X[rows], y[rows], groups=groups, cv=3)
    assert (pd.Series(three.folds).groupby(groups).nunique() == 1).all()


def test_folds_custom_splitter():
    X, y = make_linear_data("crisp", rows=40)
    groups = np.arange(40) % 7
    result = ff.cross_validate(LEAST_SQUARES, X, y, cv=GroupKFold(3), groups=groups)
    expected = cross_val_predict(LinearRegression(), X, y.center, cv=GroupKFold(3), groups=groups)
    np.testing.assert_allclose(result.predictions.center, expected)
    later = ff.cross_validate(LEAST_SQUARES, X, y, cv=TimeSeriesSplit(3))
    assert later.to_frame().index.tolist() == list(range(10, 40))
    twice = ff.cross_validate(
        LEAST_SQUARES, X, y, cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    )
    assert twice.positions.tolist() == np.repeat(np.arange(40), 2).tolist()
    assert "do not hold out each row once" in twice.notes[0]


@pytest.mark.parametrize(
    "method", ["least-squares", "clusterwise", "robust", "anfis", "least-absolute", "tanaka"]
)
def test_cross_validate_no_response_leakage(method, two_lines):
    X, y = two_lines(rows=60)
    estimator, changed = ff.make_estimator(method), replace_row(y, 3, [500, 9, 2])
    first, second = (ff.cross_validate(estimator, X, each, cv=2) for each in (y, changed))
    same_fold = first.folds == first.folds[3]
    assert first.predictions[same_fold] == second.predictions[same_fold]
    assert first.predictions != second.predictions


def test_validate_no_transform_leakage(from_formula):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 5, (30, 4)), columns=["y", "s", "a", "b"])
    text = "spreads(y, s) ~ scale(a) + poly(b, 2)"
    result = validate(LEAST_SQUARES, from_formula(text, frame))
    rest = from_formula(text, frame.drop(4))
    held_out = rest.formula.build_design_matrix(from_formula(text, frame)[4:5].table)
    expected = ff.LeastSquaresRegressor().fit(rest.inputs, rest.y).predict(held_out)
    np.testing.assert_allclose(result.predictions[4].parts, expected.parts, atol=1e-10)


@pytest.mark.parametrize("weighted", [False, True])
def test_validate_unseen_level(from_formula, plain_line, weighted):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 5, (31, 3)), columns=["y", "s", "x"], index=range(2, 33))
    frame["soil"] = pd.Categorical(["clay", "sand", "silt"] * 10 + ["peat"])
    weights = np.append(np.ones(30), 0) if weighted else None
    rows = from_formula("spreads(y, s) ~ x + soil", frame, weights)
    result, expected = validate(LEAST_SQUARES, rows), validate(plain_line(), rows)
    assert any("1 held-out row has a category that is missing" in note for note in result.notes)
    np.testing.assert_allclose(result.predictions.parts, expected.predictions.parts, atol=1e-8)
    assert result.to_frame().index.equals(frame.index)


def test_reconstruction_optimistic_on_noise():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(90, 2)), make_numbers("triangular", rng.normal(0, 3, 90), rng)
    one, four = (ff.ClusterwiseRegressor(count) for count in (1, 4))
    baseline = ff.cross_validate(one, X, y, cv=5).mean_distance
    assert ff.cross_validate(four, X, y, cv=5).mean_distance > 0.97 * baseline
    reconstruction = ff.cross_validate(four, X, y, cv=5, protocol="reconstruct")
    assert reconstruction.mean_distance < 0.6 * baseline
    assert "reconstruction, not prediction" in repr(reconstruction)


def test_cross_validate_pipelines_and_crisp_regressors():
    X, y = make_linear_data(rows=40)
    folds = KFold(4, shuffle=True, random_state=0)
    frame = pd.DataFrame({"x": X[:, 0], "word": ["a", "b"] * 20}, index=range(100, 140))
    encode = make_column_transformer(
        (OneHotEncoder(drop="first"), ["word"]), remainder="passthrough"
    )
    pipeline, weights = make_pipeline(encode, LinearRegression()), np.arange(1.0, 41)
    options = {"linearregression__sample_weight": weights}
    expected = cross_val_predict(pipeline, frame, y.center, cv=folds, params=options)
    result = ff.cross_validate(pipeline, frame, y.center, cv=4, sample_weight=weights)
    np.testing.assert_allclose(result.predictions.center, expected)
    assert result.to_frame().index.equals(frame.index)

    scaled = make_pipeline(StandardScaler(), ff.LeastSquaresRegressor())
    actual = ff.cross_validate(scaled, X, y, cv=4).predictions.parts
    for train, test in folds.split(X):
        np.testing.assert_allclose(
            actual[:, test], scaled.fit(X[train], y[train]).predict(X[test]).parts
        )
    by_part = ff.cross_validate(LinearRegression(), X, y, cv=4).predictions
    np.testing.assert_allclose(
        by_part.left, cross_val_predict(LinearRegression(), X, y.left, cv=folds)
    )


def test_cross_validate_invariant_to_n_jobs(two_lines):
    X, y = two_lines()
    estimator = ff.ClusterwiseRegressor(2)
    one, three = (ff.cross_validate(estimator, X, y, n_jobs=jobs) for jobs in (1, 3))
    assert one.predictions == three.predictions


def test_cross_validate_merges_fold_warnings():
    X, y = make_linear_data(rows=30)
    X[:, 1] = 4
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        before = list(warnings.filters)
        results = list(pool.map(lambda _: ff.cross_validate(LEAST_SQUARES, X, y, cv=3), range(12)))
        assert warnings.filters == before
    note = "In 3 of 3 folds: x1 is constant, so its coefficient is fixed at 0."
    assert {result.notes for result in results} == {(note,)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": 13}, "from 2 to 12"),
        ({"cv": "five"}, "cv must be"),
        ({"cv": 2.5}, "cv must be"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [99])]}, "Fold 1 of cv"),
        ({"cv": [([0, 1], [2])]}, "With fold 1 of 1 held out: .* at least 3 rows"),
        ({"cv": KFold(20)}, "KFold cannot split"),
        ({"groups": [1, 2]}, "groups has shape"),
        ({"groups": [1] * 12}, "at least 2 groups"),
        ({"groups": [1, 2] * 5 + [None, 2]}, "position 10: the group is missing"),
        ({"protocol": "reconstruc"}, "Did you mean 'reconstruct'"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(ff.InputError, match=message):
        ff.cross_validate(LEAST_SQUARES, *make_linear_data(rows=12), **options)


def test_cross_validate_error_independent_of_fold():
    with pytest.raises(ff.InputError, match=r"^Unknown distance|^distance cannot"):
        ff.cross_validate(ff.LeastSquaresRegressor(distance="far"), *make_linear_data(), cv=3)
    with pytest.raises(ff.InputError, match="not an estimator"):
        ff.cross_validate("diamond", *make_linear_data())


def test_cross_validate_fit_limit(plain_line):
    with pytest.raises(ff.InputError, match="20,000 fits"):
        ff.cross_validate(plain_line(), *make_linear_data(rows=20_001), cv="loo")
