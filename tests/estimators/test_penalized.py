"""Ridge and lasso, against scikit-learn, optimality conditions and a known sparse truth."""

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, make_linear_data
from sklearn.linear_model import Lasso, MultiTaskLasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fuzzyfit as ff


def make_sparse_data(seed, n_rows=100, n_inputs=200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_inputs))
    center = X[:, :5].sum(axis=1) + rng.normal(size=n_rows)
    return X, ff.FuzzyArray.from_spreads(center, *rng.uniform(0.5, 1.5, (2, n_rows)))


@pytest.mark.parametrize("method", ["ridge", "lasso"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_penalty_equals_least_squares(method, kind):
    X, y = make_linear_data(kind)
    expected = ff.LeastSquaresRegressor().fit(X, y)
    actual = ff.make_estimator(method, alpha=0).fit(X, y)
    np.testing.assert_allclose(actual.coefficients_.parts, expected.coefficients_.parts, atol=1e-9)
    assert actual.objective_ == pytest.approx(expected.objective_)


@pytest.mark.parametrize("n_inputs", [8, 120])
@pytest.mark.parametrize(
    ("method", "reference"),
    [("lasso", Lasso(0.2, tol=1e-14, max_iter=10**5)), ("ridge", Ridge(7.0))],
)
def test_crisp_response_matches_scikit_learn(method, reference, n_inputs):
    X, y = make_sparse_data(0, 60, n_inputs)
    X = X * np.geomspace(0.01, 100, n_inputs) + 50
    expected = make_pipeline(StandardScaler(), reference).fit(X, y.center).predict(X)
    actual = ff.make_estimator(method, alpha=reference.alpha).fit(X, y.center).predict(X)
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_fuzzy_response_matches_multitask_lasso():
    X, y = make_sparse_data(1, 60, 20)
    X = StandardScaler().fit_transform(X)
    expected = MultiTaskLasso(0.1, tol=1e-14, max_iter=10**5).fit(X, y.parts.T).coef_
    actual = ff.make_estimator("lasso", alpha=0.1, distance="parts").fit(X, y)
    np.testing.assert_allclose(actual.coefficients_.parts[:, 1:], expected, atol=1e-7)


def test_lasso_keeps_true_inputs_among_many():
    for seed in range(10):
        fitted = ff.make_estimator("lasso").fit(*make_sparse_data(seed))
        assert {f"x{column}" for column in range(5)} <= set(fitted.selected_terms_)
        assert len(fitted.selected_terms_) < 60
        best = fitted.path_.loc[fitted.path_["held_out_distance"].idxmin()]
        assert (best["alpha"], best["n_terms"]) == (fitted.alpha_, len(fitted.selected_terms_))


def test_formula_term_enters_whole():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 2, (300, 4)), columns=["x", "dx", "z", "s"])
    table[["kind", "other"]] = rng.choice(list("pqrt"), (300, 2))
    table["y"] = 5 * table.x + 3 * (table.kind == "q") + rng.normal(size=300)
    formula = "spreads(y, s) ~ spreads(x, dx) + poly(z, 2) + kind + other"
    model = ff.fit(formula, table, "lasso", alpha=0.2)
    assert len(model.estimator.selected_terms_) == 2
    coefficients = model.summary().to_frame().set_index("term")["center"]
    assert (coefficients.filter(regex="^(x|kind)") != 0).all()
    assert (coefficients.filter(regex="^(poly|other)") == 0).all()
    renamed = table.replace({"kind": {"p": "zz"}})
    refitted = ff.fit(formula, renamed, "lasso", alpha=0.2)
    np.testing.assert_allclose(refitted.predict(renamed).parts, model.predict(table).parts)
    with pytest.raises(ff.InputError, match="selected the terms"):
        model.test_terms()


def test_penalty_choice_honours_groups():
    rng = np.random.default_rng(0)
    sites = np.repeat(np.arange(30), 10)
    X = rng.normal(size=(30, 25))[sites] + 0.01 * rng.normal(size=(300, 25))
    table = pd.DataFrame(X).add_prefix("x")
    formula = "y ~ " + " + ".join(table)
    table = table.assign(site=sites, y=rng.normal(size=30)[sites] + 0.1 * rng.normal(size=300))
    grouped = ff.fit(formula, table, "ridge", groups="site")
    assert grouped.estimator.alpha_ > 100 * ff.fit(formula, table, "ridge").estimator.alpha_
