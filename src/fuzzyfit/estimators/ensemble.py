"""The most accurate predictor: a blend of a linear model, ANFIS and tree models."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.builtin import BuiltinRegressor
from fuzzyfit.estimators.description import Cell, Description, Fact, ResultTable
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import get_row_labels
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.ensemble.fit import MAX_SAMPLE_SIZE, fit_ensemble
from fuzzyfit.solvers.ensemble.imputation import fit_imputer
from fuzzyfit.solvers.ensemble.model import MEMBERS
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.solvers.linear.width_columns import expand_source
from fuzzyfit.solvers.sources import ArraySource, BlockSource
lazy from fuzzyfit.estimators.state.ensemble import dump_ensemble, restore_ensemble


class EnsembleRegressor(BuiltinRegressor):
    """A blend of a linear model, ANFIS, extra trees and boosted trees. It needs no tuning.

    The weights are non-negative, sum to 1, and minimise the mean fuzzy distance on held-out rows.
    Those rows respect groups and time. The inputs may be fuzzy, categorical or missing.

    Parameters
    ----------
    random_state : int, Generator, RandomState or None, default=0
        The seed for the sample, the folds and the trees.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of "linear", "anfis", "anfis_forest", "forest" and "boosting".

    Examples
    --------
    >>> import numpy as np
    >>> import fuzzyfit as ff
    >>> X = np.random.default_rng(0).uniform(0, 6, (300, 2))
    >>> y = ff.FuzzyArray.from_spreads(np.sin(X[:, 0]) + 2 * (X[:, 1] > 3), 0.5)
    >>> model = ff.EnsembleRegressor().fit(X, y)
    >>> model.predict([[1.5, 5]]).center.round().tolist()
    [3.0]
    >>> round(sum(model.weights_.values()), 6)
    1.0
    """

    def __init__(self, *, random_state: Any = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the members and their weights.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
            The inputs. NaN is a missing value.
        y : FuzzyArray or array-like of shape (n_samples,)
            The response. Plain numbers give plain predictions.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many copies of its row.

        Returns
        -------
        self
        """
        inputs = checks.as_design_matrix(X)
        missing = checks.find_missing_inputs(inputs, get_row_labels(X))
        if missing is None:
            super().fit(X, y, sample_weight)
        else:
            response = checks.as_response(y, len(inputs))
            weights = checks.as_weights(sample_weight, len(inputs))
            has_names = checks.get_column_names(X) is not None
            self._fit_incomplete(inputs, response, weights, has_names)
        # The base class would refuse NaN at prediction after a plain response.
        self._has_plain_response = False
        self._returns_array = not isinstance(y, FuzzyArray)
        return self

    def predict(self, X: Any) -> Any:
        """Predict the response.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
            Named columns are matched by name. NaN is a missing value.

        Returns
        -------
        FuzzyArray of shape (n_samples,)
            Or an ndarray, if y was plain numbers.
        """
        predicted = self._predict_all_rows(X)
        return predicted.center if self._returns_array else predicted

    def predict_fuzzy(self, X: Any) -> FuzzyArray:
        return FuzzyArray.of(self.predict(X))

    @property
    def weights_(self) -> dict[str, float]:
        self._get_schema()
        return {member.key: float(weight) for member, weight in zip(MEMBERS, self.model_.weights)}

    def get_capabilities(self) -> Capabilities:
        refusal = (
            "The ensemble has no coefficients to give intervals for. Use prediction intervals, or "
            "a linear method."
        )
        is_subclass_fit = type(self).fit is not EnsembleRegressor.fit
        return replace(
            super().get_capabilities(),
            blockwise=not is_subclass_fit,
            missing_inputs=True,
            bootstrap_refusal=refusal,
        )

    def describe(self) -> Description:
        self._get_schema()
        model = self.model_
        records: list[dict[str, Cell]] = []
        for index, member in enumerate(MEMBERS):
            distances = model.held_out_distances
            records.append(
                {
                    "member": member.key,
                    "description": member.label,
                    "weight": float(model.weights[index]),
                    "held_out_distance": None if distances is None else float(distances[index]),
                }
            )
        labels = {"held_out_distance": "held-out distance"}
        table = ResultTable("members", "Members", records, labels)
        n_trees = sum(len(trees.splits.roots) for trees in model.trees.values())
        facts = (Fact("trees", "Trees", n_trees),)
        return Description("Ensemble", (), facts, (table,), self.notes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _uses_width_columns(self) -> bool:
        return True

    def _fit(self, source: BlockSource) -> None:
        sample = self._fit_members(source)
        self.imputer_ = fit_imputer(sample.x, sample.w, source.schema)

    def _fit_incomplete(
        self, inputs: DesignMatrix, y: FuzzyArray, weights: np.ndarray | None, has_names: bool
    ) -> None:
        """Expand the fuzzy inputs, impute, and fit. A solver's blocks must be finite."""
        input_schema = Schema.from_inputs(inputs, y.kind)
        block = input_schema.make_block(inputs, y, weights)
        zero_filled = ArraySource(block.with_x(np.nan_to_num(block.x)), input_schema)
        schema = expand_source(zero_filled).schema
        self._set_schema(replace(input_schema, kind=schema.kind), schema, has_names)
        self.notes_ = ()
        try:
            with single_blas_thread():
                self._check_row_count(zero_filled, 1)
                block = block.with_x(self._expand_inputs(inputs).values, y=y.parts)[block.w > 0]
                self.imputer_ = fit_imputer(block.x, block.w, schema)
                completed = block.with_x(self.imputer_.transform(block.x))
                self._fit_members(ArraySource(completed, self.imputer_.extend_schema(schema)))
        except BaseException:
            del self.schema_  # a failed fit must not pass check_is_fitted
            raise
        n_incomplete = int(np.isnan(block.x).any(axis=1).sum())
        text = (
            f"Inputs are missing in {n_incomplete:,} of {len(block):,} rows. They were estimated "
            "from the other inputs, and the models may use the fact that they were missing."
        )
        self._add_note(text, "missing_inputs", n_rows=n_incomplete)

    def _fit_members(self, source: BlockSource) -> Block:
        """Set `model_`, and return the sample."""
        seed = checks.check_seed(self.random_state)
        sample = source.sample(MAX_SAMPLE_SIZE + 1, seed)
        if len(sample) > MAX_SAMPLE_SIZE:
            sample = sample[:MAX_SAMPLE_SIZE]
            text = (
                f"The trees and the weights were fitted to a random sample of {len(sample):,} of "
                f"the {source.profile.count:,} rows. The linear model and ANFIS use all rows."
            )
            self._add_note(text, "sampled", n_rows=len(sample))
        self.model_ = fit_ensemble(source, sample, seed)
        n_columns = len(source.schema.names)
        self._ranges = np.array([source.profile.low[:n_columns], source.profile.high[:n_columns]])
        if self.model_.held_out_distances is None:
            text = "There are too few independent rows to compare members, so the model is linear."
            self._add_note(text, "linear_only")
        return sample

    def _set_schema(self, input_schema: Schema, schema: Schema, has_names: bool) -> None:
        super()._set_schema(input_schema, schema, has_names)
        self._returns_array = False

    def _predict_all_rows(self, X: Any) -> FuzzyArray:
        inputs, _ = self._validate_inputs(X)
        with single_blas_thread():
            parts = self.model_.predict(self.imputer_.transform(inputs.values))
        return FuzzyArray(parts, self.schema_.kind)

    def _export(self) -> dict[str, Any]:
        return dump_ensemble(self.model_, self.imputer_, self._ranges)

    def _restore(self, values: dict[str, Any]) -> None:
        self.model_, self.imputer_, self._ranges = restore_ensemble(values, self.schema_)
