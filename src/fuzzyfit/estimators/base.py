"""The estimator contract. Analyses, reports, model files and interfaces know only this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import has_fit_parameter

from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.description import Description
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import get_row_labels
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.distances import compute_fuzzy_r2
from fuzzyfit.fuzzy.kind import CRISP
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.sources import BlockSource
lazy from fuzzyfit.estimators.symbolic import express_linear
lazy from fuzzyfit.fuzzy.symbolic import SymbolicInputs, SymbolicNumber, make_calculator_error


@dataclass(frozen=True)
class Capabilities:
    """What an estimator can do with its current parameters.

    Attributes
    ----------
    fuzzy_inputs : bool
        Whether X may have fuzzy columns.
    sample_weight : bool
        Whether `fit` takes `sample_weight`.
    missing_inputs : bool
        Whether it is meant for incomplete tables, so that formulas impute by default.
    robust : bool
        Whether the fit resists outliers, so that its term tests must too.
    raw_inputs : bool
        Whether it encodes X itself, as a pipeline does, so that X may hold text.
    blockwise : bool
        Whether `fit_source` works, which Dask needs.
    bootstrap_refusal : str
        Why intervals for its coefficients would mislead, or "" if they would not.
    least_squares_options : dict or None
        If the fit is plain least squares, its design options. Analyses then refit in closed form.
    """

    fuzzy_inputs: bool = True
    sample_weight: bool = True
    missing_inputs: bool = False
    robust: bool = False
    raw_inputs: bool = False
    blockwise: bool = False
    bootstrap_refusal: str = ""
    least_squares_options: dict[str, Any] | None = None


class ClusterModel(Protocol):
    """An estimator that shares each row among several linear models."""

    n_clusters_: int
    separated_: bool | None
    gate_: str

    @property
    def selects_cluster_count(self) -> bool:
        """Whether the fit chooses `n_clusters_` from the data."""

    @property
    def has_ambiguous_clusters(self) -> bool:
        """Whether the clusters are separated, but X cannot tell which one a row is in."""

    def predict_clusters(self, X: Any) -> list[Any]:
        """Return each cluster's own prediction."""

    def predict_memberships(self, X: Any) -> np.ndarray:
        """Return the memberships (n_samples, n_clusters) from X alone."""

    def compute_memberships(self, X: Any, y: Any) -> np.ndarray:
        """Return the memberships (n_samples, n_clusters) from each row's own response."""

    def make_ungated(self, n_clusters: int) -> FuzzyRegressor:
        """Return an unfitted copy with this many clusters, whose gate ignores X."""


class RuleModel(Protocol):
    """An estimator whose rules have Gaussian fuzzy sets as premises."""

    @property
    def sets_(self) -> dict[str, list[tuple[str, float, float]]]:
        """The (name, centre, width) of each input's sets."""


class FuzzyRegressor(RegressorMixin, BaseEstimator):
    """The base class of every estimator. A subclass needs only `fit` and `predict`.

    It then works with formulas, validation, outliers, prediction intervals, comparison and
    reports. Define `describe` to show equations, and `export_state` with `restore_state` to allow
    saving. As in scikit-learn, `__init__` only stores its parameters.

    Examples
    --------
    >>> import numpy as np
    >>> import fuzzyfit as ff
    >>> class MeanRegressor(ff.FuzzyRegressor):
    ...     def fit(self, X, y):
    ...         self.mean_ = ff.FuzzyArray(y.parts.mean(axis=1, keepdims=True), y.kind)
    ...         return self
    ...
    ...     def predict(self, X):
    ...         return self.mean_[np.zeros(len(X), dtype=int)]
    >>> soil = ff.datasets.load_soil()
    >>> model = ff.fit("spreads(cec, cec_inner) ~ sand", soil, method=MeanRegressor())
    >>> len(model.predict(soil))
    24
    """

    fit_intercept: bool = True
    notes_: tuple[Message, ...] = ()

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model. Add a `sample_weight` parameter to take weights.

        Parameters
        ----------
        X : DesignMatrix of shape (n_samples, n_features)
            The inputs, without missing values. `np.asarray(X)` gives their centres.
        y : FuzzyArray of shape (n_samples,)
            The response.

        Returns
        -------
        self
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(X, y).")

    def predict(self, X: Any) -> Any:
        """Predict the response.

        Parameters
        ----------
        X : DesignMatrix of shape (n_samples, n_features)

        Returns
        -------
        FuzzyArray of shape (n_samples,)
            Or an array of that shape for crisp predictions.
        """
        raise NotImplementedError(f"{type(self).__name__} must define predict(X).")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the fuzzy R²: one minus the squared distance to y over that of y to its mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : FuzzyArray or array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        predicted = self.predict_fuzzy(X)
        weights = checks.as_weights(sample_weight, len(predicted))
        return compute_fuzzy_r2(checks.as_response(y, len(predicted)), predicted, weights)

    def describe(self) -> Description:
        """Return the title, equations, facts and notes that summaries and reports show."""
        return Description(type(self).__name__, notes=self.get_method_notes() + self.notes_)

    def row_details(self, X: Any, y: Any) -> dict[str, np.ndarray]:
        """Compute diagnostics of how the fit treats each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : FuzzyArray or array-like of shape (n_samples,)

        Returns
        -------
        dict of str to ndarray of shape (n_samples,)
            The keys in use are "cluster" (from 1; 0 is noise), "membership_1", ..., "weight"
            (from 0 to 1) and "outlier".
        """
        return {}

    def export_state(self) -> dict[str, Any]:
        """Return what `predict` needs, as a dict of JSON values and arrays."""
        raise InputError(
            f"{type(self).__name__} cannot be saved: it does not define export_state() and "
            "restore_state(state).",
            "not_saveable",
        )

    def restore_state(self, state: dict[str, Any]) -> Self:
        """Become the fit that `export_state` described. Arrays come back as lists."""
        raise InputError(f"{type(self).__name__} does not define restore_state(state).")

    # The layers above call the methods below. A subclass rarely overrides them.

    def get_capabilities(self) -> Capabilities:
        """Declare what this estimator can do with its current parameters."""
        refusal = ""
        if type(self).describe is FuzzyRegressor.describe:
            refusal = f"{type(self).__name__} has no coefficients to give intervals for."
        return Capabilities(
            sample_weight=has_fit_parameter(self, "sample_weight"), bootstrap_refusal=refusal
        )

    def get_cluster_model(self) -> ClusterModel | None:
        return None

    def get_rule_model(self) -> RuleModel | None:
        return None

    def count_clusters(self) -> int:
        clusters = self.get_cluster_model()
        return 1 if clusters is None else clusters.n_clusters_

    def get_term_test_refusal(self) -> str:
        """Return why linear tests of this fit's terms would mislead, or "" if they would not."""
        return (
            f"{type(self).__name__} is not a linear model of the mean, so a p-value for a term "
            "would describe another model. Use importance, or fit least-squares."
        )

    def express_prediction(self, inputs: SymbolicInputs) -> SymbolicNumber:
        """Declare the arithmetic of `predict`. The calculator verifies it before it uses it."""
        return self._express(inputs).store("Before projection").project()

    def _express(self, inputs: SymbolicInputs) -> SymbolicNumber:
        equations = self.describe().equations
        if len(equations) != 1:
            raise make_calculator_error("only linear, cluster-wise and ANFIS models can be")
        return express_linear(equations[0], inputs)

    def get_method_notes(self) -> tuple[Message, ...]:
        """Return what every result of this estimator should say, whatever the data."""
        return ()

    def get_warm_start_params(self) -> dict[str, Any]:
        """Return parameters that make a refit on similar rows start from this fit."""
        return {}

    def make_warm_start(self) -> Self:
        """Return an unfitted copy that starts from this fit, and so has seen all its rows."""
        return clone(self).set_params(**self.get_warm_start_params())

    def get_saved_params(self) -> dict[str, Any]:
        """Return the parameters that a model file holds."""
        return self.get_params(deep=False)

    def matches_schema(self, schema: Schema) -> bool:
        """Return whether a restored fit can predict from inputs of this schema."""
        return True

    def configure(self, seed: int, intercept: bool, replace_seed: bool = False) -> Self:
        """Apply a formula's intercept, and set each `random_state` that is None."""
        params = self.get_params()
        for name in _find_params(params, "random_state"):
            if replace_seed or params[name] is None:
                self.set_params(**{name: seed})
        if intercept:
            return self
        if not (names := _find_params(params, "fit_intercept")):
            raise InputError(
                f"The formula removes the intercept, but {self!r} has no fit_intercept parameter."
            )
        return self.set_params(**dict.fromkeys(names, False))

    def fit_weighted(self, X: DesignMatrix, y: FuzzyArray, weights: np.ndarray | None) -> Self:
        """Call `fit`. Weights of 0 and 1 only select rows, so any estimator takes those."""
        if weights is None:
            self.fit(X, y)
        elif self.get_capabilities().sample_weight:
            self.fit(X, y, sample_weight=weights)  # type: ignore[call-arg]
        elif np.isin(weights, (0, 1)).all():
            self.fit(X[weights > 0], y[weights > 0])
        else:
            raise InputError(f"{self!r} does not take sample weights.", "no_sample_weight")
        return self

    def fit_copy(self, X: DesignMatrix, y: FuzzyArray, weights: np.ndarray | None) -> Self:
        """Fit a clone to validated rows. It need not keep results for single rows."""
        return clone(self).fit_weighted(X, y, weights)

    def fit_source(self, source: BlockSource) -> Self:
        """Fit to blocks of rows, wherever they are. See `Capabilities.blockwise`."""
        raise NotImplementedError

    def predict_fuzzy(self, X: Any) -> FuzzyArray:
        """Call `predict`, and return a FuzzyArray. A row with a missing value gives NaN."""
        inputs = checks.as_design_matrix(X)
        missing = checks.find_missing_inputs(inputs, get_row_labels(X))
        return predict_complete_rows(self._predict_checked, inputs, missing)

    def reconstruct_fuzzy(self, X: Any, y: FuzzyArray) -> FuzzyArray:
        """Return the fit nearest to each row: from its clusters, or else the prediction."""
        return self.predict_fuzzy(X)

    def _predict_checked(self, inputs: DesignMatrix) -> FuzzyArray:
        if not len(inputs):
            return FuzzyArray(np.empty((1, 0)), CRISP)
        predicted = FuzzyArray.of(self.predict(inputs))
        if predicted.shape != (len(inputs),):
            raise InputError(
                f"{type(self).__name__}.predict returned shape {predicted.shape} for "
                f"{len(inputs)} rows. Return a FuzzyArray, or one number for each row."
            )
        if not np.isfinite(predicted.parts).all():
            raise InputError(f"{type(self).__name__}.predict returned a value that is not finite.")
        return FuzzyArray(predicted.kind.project(predicted.parts.copy()), predicted.kind)


def predict_complete_rows(
    predict: Callable[[DesignMatrix], FuzzyArray], inputs: DesignMatrix, missing: np.ndarray | None
) -> FuzzyArray:
    """Apply `predict` to the rows outside the mask `missing`, and give the others NaN."""
    if missing is None:
        return predict(inputs)
    predicted = predict(inputs[~missing])
    parts = np.full((len(predicted.parts), len(inputs)), np.nan)
    parts[:, ~missing] = predicted.parts
    return FuzzyArray(parts, predicted.kind)


def _find_params(params: dict[str, Any], name: str) -> list[str]:
    """Return the keys for `name`, those of nested estimators included."""
    return [key for key in params if key.rpartition("__")[2] == name]
