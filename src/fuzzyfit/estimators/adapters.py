"""Estimators from other libraries, brought under the contract."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities, FuzzyRegressor
from fuzzyfit.estimators.description import Description
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

# These meta-estimators convert y to plain numbers, whatever estimator they hold.
_CRISP_META_ESTIMATOR_MODULES = ("sklearn.ensemble", "sklearn.compose", "sklearn.multioutput")


class PartwiseRegressor(FuzzyRegressor):
    """Fits one clone of a crisp regressor to each part of the response.

    The parts are the centre and each width. A fuzzy input contributes its centre and its widths
    as columns. Predictions are projected onto valid fuzzy numbers.

    Parameters
    ----------
    regressor : scikit-learn regressor
        It is cloned, never changed.

    Attributes
    ----------
    regressors_ : list
        The fitted clones, in the order of `kind_.parts`.
    kind_ : Kind
        Which parts the response has.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> soil = ff.datasets.load_soil()
    >>> method = ff.PartwiseRegressor(KNeighborsRegressor(3))
    >>> model = ff.fit("spreads(cec, cec_inner) ~ sand + om", soil, method=method)
    >>> len(model.estimator.regressors_)
    3
    """

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the clones. The parameters are those of `FuzzyRegressor.fit`."""
        features = self._get_features(X)
        response = checks.as_response(y, np.shape(features)[0])
        options = _get_fit_options(self.regressor, sample_weight)
        self.kind_ = response.kind
        self._has_plain_response = not isinstance(y, FuzzyArray)
        first = _fit_clone(self.regressor, features, response.center.copy(), options)
        if isinstance(first.predict(features[:1]), FuzzyArray):
            # It delegates to a fuzzy estimator, which part-by-part fits would misuse.
            inputs = X if isinstance(X, DesignMatrix) and X.raw is None else features
            self.delegate_ = _fit_clone(self.regressor, inputs, response, options)
            self.regressors_ = []
            return self
        self.delegate_ = None
        widths = response.parts[1:]
        others = [_fit_clone(self.regressor, features, part.copy(), options) for part in widths]
        self.regressors_ = [first, *others]
        return self

    def predict(self, X: Any) -> Any:
        """Predict a FuzzyArray of shape (n_samples,), or an ndarray if y was plain numbers."""
        check_is_fitted(self)
        features = self._get_features(X)
        if self.delegate_ is not None:
            inputs = X if isinstance(X, DesignMatrix) and X.raw is None else features
            return self.delegate_.predict(inputs)
        parts = np.array([regressor.predict(features) for regressor in self.regressors_], float)
        parts = parts.reshape(len(parts), -1)
        if self._has_plain_response:
            return parts[0]
        return FuzzyArray(self.kind_.project(parts), self.kind_)

    def get_capabilities(self) -> Capabilities:
        return _get_adapter_capabilities(self.regressor)

    def get_method_notes(self) -> tuple[Message, ...]:
        if getattr(self, "delegate_", None) is not None:
            return ()
        text = (
            f"{type(self.regressor).__name__} takes only crisp numbers, so PartwiseRegressor "
            "fitted it to each part of the response separately."
        )
        return (Message(text, "partwise"),)

    @staticmethod
    def _get_features(X: Any) -> Any:
        if isinstance(X, FuzzyArray):
            X = X if X.ndim == 2 else X[:, None]
            return np.hstack(X.parts)
        if isinstance(X, DesignMatrix):
            return X.to_numpy(widths=True) if X.raw is None else X.raw
        return X


class MetaEstimatorAdapter(FuzzyRegressor):
    """A pipeline, a search or a wrapper that holds a fuzzy estimator, and so takes a fuzzy y."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        options = _get_fit_options(self.estimator, sample_weight)
        self.estimator_ = _fit_clone(self.estimator, self._get_features(X), y, options)
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(self._get_features(X))

    def get_capabilities(self) -> Capabilities:
        return _get_adapter_capabilities(self.estimator)

    def describe(self) -> Description:
        return replace(super().describe(), title=type(self.estimator).__name__)

    def _get_features(self, X: DesignMatrix) -> Any:
        if X.raw is not None:
            return X.raw
        # A transformer would discard the widths of fuzzy inputs.
        return X.to_numpy(widths=True) if hasattr(self.estimator, "steps") else X


def as_estimator(estimator: Any) -> FuzzyRegressor:
    """Return a clone of any scikit-learn-style regressor, wrapped if it lacks the contract."""
    if isinstance(estimator, type) or not all(
        hasattr(estimator, method) for method in ("fit", "predict", "get_params")
    ):
        raise InputError(
            f"{estimator!r} is not an estimator. Give an instance such as "
            "LeastSquaresRegressor(), or the name of a method."
        )
    estimator = clone(estimator)
    if isinstance(estimator, FuzzyRegressor):
        return estimator
    if _takes_fuzzy_response(estimator):
        return MetaEstimatorAdapter(estimator)
    return PartwiseRegressor(estimator)


def _takes_fuzzy_response(estimator: Any) -> bool:
    if isinstance(estimator, FuzzyRegressor):
        return True
    if type(estimator).__module__.startswith(_CRISP_META_ESTIMATOR_MODULES):
        return False
    if hasattr(estimator, "steps"):
        return _takes_fuzzy_response(estimator.steps[-1][1])
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        return False
    return any(map(_takes_fuzzy_response, estimator.get_params(deep=False).values()))


def _fit_clone(estimator: Any, X: Any, y: Any, options: dict[str, Any]) -> Any:
    fitted = clone(estimator)
    fitted.fit(X, y, **options)
    return fitted


def _get_adapter_capabilities(estimator: Any) -> Capabilities:
    refusal = f"{type(estimator).__name__} has no coefficients to give intervals for."
    capabilities = Capabilities(raw_inputs=True, bootstrap_refusal=refusal)
    return replace(capabilities, sample_weight=_find_weight_keyword(estimator) is not None)


def _get_fit_options(estimator: Any, sample_weight: Any) -> dict[str, Any]:
    if sample_weight is None:
        return {}
    if (keyword := _find_weight_keyword(estimator)) is None:
        raise InputError(f"{type(estimator).__name__} does not take sample weights.")
    return {keyword: sample_weight}


def _find_weight_keyword(estimator: Any) -> str | None:
    if hasattr(estimator, "steps"):
        name, last_step = estimator.steps[-1]
        keyword = _find_weight_keyword(last_step)
        return keyword and f"{name}__{keyword}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return _find_weight_keyword(estimator.estimator) if is_search else None
