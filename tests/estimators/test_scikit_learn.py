import numpy as np
import pytest
from helpers.data import make_linear_data
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fuzzyfit as ff

pytestmark = pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")

TOO_FEW_ROWS = {
    "check_sample_weight_equivalence_on_dense_data": "it fits 31 coefficients to under 31 rows",
}
BANDS = {"check_supervised_y_2d": "it calls ravel on the prediction, which is a fuzzy band"}


def get_expected_failures(estimator):
    return TOO_FEW_ROWS | (BANDS if isinstance(estimator, ff.PossibilisticRegressor) else {})


@parametrize_with_checks(
    [
        ff.LeastSquaresRegressor(),
        ff.ClusterwiseRegressor(),
        ff.RobustRegressor(),
        ff.ANFISRegressor(),
        ff.EnsembleRegressor(),
        ff.LeastAbsoluteRegressor(),
        ff.LinkedSpreadRegressor(),
        ff.PossibilisticRegressor(),
        ff.IntervalBaselineRegressor(),
        ff.PenalizedRegressor("lasso"),
        ff.PenalizedRegressor("ridge"),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_check_estimator(estimator, check):
    check(estimator)


def test_model_selection_fuzzy_response():
    X, y = make_linear_data("two-layer")
    model = ff.LeastSquaresRegressor()
    expected = [
        clone(model).fit(X[train], y[train]).score(X[test], y[test])
        for train, test in KFold(3).split(X)
    ]
    np.testing.assert_allclose(cross_val_score(model, X, y, cv=3), expected)
    pipeline = make_pipeline(StandardScaler(), ff.ClusterwiseRegressor())
    search = GridSearchCV(pipeline, {"clusterwiseregressor__n_clusters": [1, 2]}, cv=3).fit(X, y)
    assert search.best_score_ > 0.9
    assert search.predict(X).kind == y.kind


def test_score_crisp_response():
    X, y = make_linear_data("crisp")
    model = ff.LeastSquaresRegressor().fit(X, y.center)
    assert model.score(X, y.center) == pytest.approx(
        np.corrcoef(y.center, model.predict(X))[0, 1] ** 2
    )
