"""What the built-in estimators share: input validation, a schema, and a solver over blocks."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fuzzyfit.errors import InputError, Message, emit_warning, suggest_name
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities, FuzzyRegressor, predict_complete_rows
from fuzzyfit.estimators.description import INTERCEPT
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import get_row_labels
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.solvers.linear.mapped_source import expand_levels
from fuzzyfit.solvers.linear.width_columns import (
    expand_inputs,
    expand_schema,
    expand_source,
    get_width_columns,
)
from fuzzyfit.solvers.sources import ArraySource, BlockSource
lazy from fuzzyfit.estimators.state import SchemaState, dump_schema
lazy from fuzzyfit.estimators.state.width_columns import WidthColumnsState
lazy from fuzzyfit.estimators.symbolic import express_width_columns
lazy from fuzzyfit.fuzzy.symbolic import SymbolicInputs, SymbolicNumber
lazy from fuzzyfit.serialization import to_json_values, validate_record


class BuiltinRegressor(FuzzyRegressor):
    """A subclass writes `_fit`, `_predict`, `describe`, `_export` and `_restore`.

    If `_uses_width_columns` is true, those methods never see a fuzzy input: `schema_`, the source
    and the inputs have a crisp column for its centre, and further columns for its widths.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
            The inputs, without missing values.
        y : FuzzyArray or array-like of shape (n_samples,)
            The response. Plain numbers give plain predictions.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many copies of its row.

        Returns
        -------
        self
        """
        with single_blas_thread():
            inputs, response, weights = checks.check_training_data(X, y, sample_weight)
            self._check_response(response, weights)
            source = _make_source(inputs, response, weights)
            self.fit_source(source, has_names=checks.get_column_names(X) is not None)
            self._has_plain_response = not isinstance(y, FuzzyArray)
            self._set_sample_attributes(self._expand_inputs(inputs), response)
        return self

    def predict(self, X: Any) -> Any:
        """Predict the response.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
            Named columns are matched by name.

        Returns
        -------
        FuzzyArray of shape (n_samples,)
            Or an ndarray, if y was plain numbers and the predictions are crisp.
        """
        return self._match_response_type(self._apply_to_complete_rows(X, self._predict))

    def get_capabilities(self) -> Capabilities:
        capabilities = self._get_capabilities()
        if self._uses_width_columns():
            capabilities = replace(capabilities, fuzzy_inputs=True)
        if self._is_overridden("fit") or self._is_overridden("predict"):
            takes_weights = super().get_capabilities().sample_weight
            return replace(
                capabilities,
                sample_weight=takes_weights,
                blockwise=False,
                least_squares_options=None,
            )
        return capabilities

    def fit_copy(self, X: DesignMatrix, y: FuzzyArray, weights: np.ndarray | None) -> Self:
        if self._is_overridden("fit"):
            return super().fit_copy(X, y, weights)
        self._check_response(y, weights)
        return clone(self).fit_source(_make_source(X, y, weights))

    def fit_source(self, source: BlockSource, has_names: bool = True) -> Self:
        checks.check_choice("fit_intercept", self.fit_intercept, (True, False))
        schema = source.schema
        self._check_fuzzy_inputs(schema.names, schema.fuzzy)
        if not schema.names and not self.fit_intercept:
            raise InputError("There is nothing to fit: the model has no inputs and no intercept.")
        if not self._uses_level_codes():
            source = expand_levels(source)
        if self._uses_width_columns():
            source = self._expand_source(source)
            schema = replace(schema, kind=source.schema.kind)
        self._set_schema(schema, source.schema, has_names)
        self.notes_ = ()
        try:
            with single_blas_thread():
                self._check_row_count(source, 1)
                self._fit(source)
        except BaseException:
            del self.schema_  # a failed fit must not pass check_is_fitted
            raise
        return self

    def predict_fuzzy(self, X: Any) -> FuzzyArray:
        if self._is_overridden("predict"):
            return super().predict_fuzzy(X)
        return self._apply_to_complete_rows(X, self._predict)

    def express_prediction(self, inputs: SymbolicInputs) -> SymbolicNumber:
        if self._uses_width_columns():
            inputs = express_width_columns(inputs, self._get_schema())
        return super().express_prediction(inputs)

    def export_state(self) -> dict[str, Any]:
        schema = self._get_schema()
        state = dump_schema(replace(self._input_schema, kind=schema.kind), self.notes_)
        if width_columns := get_width_columns(schema):
            state["width_columns"] = [column._asdict() for column in width_columns]
        return to_json_values(state | self._export())

    def restore_state(self, state: dict[str, Any]) -> Self:
        shared = {key: state[key] for key in SchemaState.model_fields if key in state}
        stored = validate_record(SchemaState, shared, "state")
        checks.check_choice("fit_intercept", self.fit_intercept, (True, False))
        input_schema = schema = stored.to_schema()
        if self._uses_width_columns():
            widths = {"width_columns": state.get("width_columns", [])}
            stored_widths = validate_record(
                WidthColumnsState, widths, "state", fuzzy_inputs=schema.fuzzy
            )
            schema = expand_schema(schema, stored_widths.to_columns())
            shared |= widths
        self._set_schema(input_schema, schema, has_names=True)
        self.notes_ = tuple(map(Message, stored.notes))
        self._restore({key: value for key, value in state.items() if key not in shared})
        return self

    def matches_schema(self, schema: Schema) -> bool:
        kind = schema.kind
        if self._uses_width_columns():
            kind = schema.response_kind or kind
        # A possibilistic band may be of a richer kind than its data.
        fitted_schema = replace(self._input_schema, kind=self.schema_.kind)
        return replace(schema, kind=kind.join(fitted_schema.kind)) == fitted_schema

    @property
    def terms_(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return (INTERCEPT, *self.schema_.names) if self.fit_intercept else self.schema_.names

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def _get_capabilities(self) -> Capabilities:
        return Capabilities(fuzzy_inputs=False)

    def _uses_width_columns(self) -> bool:
        """Return whether each fuzzy input enters as crisp columns for its centre and its widths."""
        return False

    def _uses_level_codes(self) -> bool:
        """Return whether `_fit` takes a coded category. Otherwise it gets indicator columns."""
        return False

    def _check_response(self, y: FuzzyArray, weights: np.ndarray | None) -> None:
        """Raise a RowError for a response that this estimator cannot take."""

    def _fit(self, source: BlockSource) -> None:
        raise NotImplementedError

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        """Predict for validated, complete inputs. There may be no rows."""
        raise NotImplementedError

    def _set_sample_attributes(self, inputs: DesignMatrix, y: FuzzyArray) -> None:
        """Set the attributes that have an entry for every training row."""

    def _export(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, values: dict[str, Any]) -> None:
        raise NotImplementedError

    def _validate_state(self, state_type: Any, values: dict[str, Any], **lengths: int) -> Any:
        """Validate `values` as a class of `estimators.state`, against this schema."""
        schema = self.schema_
        lengths |= {
            "n_inputs": len(schema.names),
            "n_terms": len(self.terms_),
            "n_parts": len(schema.kind.parts),
        }
        return validate_record(state_type, values, "state", kind=schema.kind, **lengths)

    def _is_overridden(self, method_name: str) -> bool:
        """A user's subclass may replace `fit` or `predict`, and no shortcut may bypass that."""
        return getattr(type(self), method_name) is not getattr(BuiltinRegressor, method_name)

    def _add_note(self, text: Any, code: str, **values: Any) -> None:
        self.notes_ += (Message(text, code, **values),)

    def _warn(self, text: Any, code: str, **values: Any) -> None:
        """Warn now, and repeat the message in every summary."""
        self._add_note(text, code, **values)
        emit_warning(self.notes_[-1])

    def _warn_dropped_columns(self, source: BlockSource, columns: Iterable[int]) -> None:
        # A redundant width, such as a fixed percentage of the centre, is not the user's mistake.
        n_inputs = len(source.schema.names) - len(get_width_columns(source.schema))
        for column in (column for column in columns if column < n_inputs):
            name = source.schema.names[column]
            is_constant = source.profile.low[column] == source.profile.high[column]
            cause = "is constant" if is_constant else "is a copy or a combination of other inputs"
            text = f"{name} {cause}, so its coefficient is fixed at 0."
            self._warn(text, "dropped_column", column=name)

    def _check_row_count(self, source: BlockSource, n_models: int) -> None:
        n_terms = source.schema.count_coefficients(self.fit_intercept)
        n_samples = source.profile.count
        if n_samples < n_models * n_terms:
            size = f"{n_models} clusters of {n_terms}" if n_models > 1 else n_terms
            actual = "is 1 sample" if n_samples == 1 else f"are {n_samples}"
            raise InputError(
                f"A model with {size} coefficients needs at least {n_models * n_terms} rows, but "
                f"there {actual}.",
                "too_few_rows",
            )

    def _check_fuzzy_inputs(self, names: tuple[str, ...], fuzzy_columns: Iterable[int]) -> None:
        if fuzzy_columns and not self.get_capabilities().fuzzy_inputs:
            raise InputError(
                f"This method takes only crisp inputs, and {names[min(fuzzy_columns)]} is fuzzy. "
                "Use least-squares, least-absolute or clusterwise.",
                "fuzzy_input_refused",
            )

    def _set_schema(self, input_schema: Schema, schema: Schema, has_names: bool) -> None:
        """`input_schema` describes the caller's columns, and `schema` those of the solver."""
        self._input_schema = input_schema
        self.schema_ = schema
        self.n_features_in_ = len(input_schema.names)
        self._has_plain_response = False
        self.feature_names_in_ = np.array(input_schema.names, dtype=object)
        if not has_names:
            del self.feature_names_in_

    def _get_schema(self) -> Schema:
        if not hasattr(self, "schema_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.schema_

    def _validate_inputs(
        self, X: Any, allow_missing: bool = True
    ) -> tuple[DesignMatrix, np.ndarray | None]:
        """Return new inputs with columns matched by name, and a mask of any incomplete rows."""
        schema = self._get_schema()
        if get_width_columns(schema) and isinstance(X, DesignMatrix) and X.names == schema.names:
            return X, None  # already validated and expanded
        names = self._input_schema.names
        new_names = checks.get_column_names(X)
        if new_names and new_names != names and hasattr(self, "feature_names_in_"):
            for name in names:
                if name not in new_names:
                    raise InputError(f"X has no column {name!r}. {suggest_name(name, new_names)}")
                if new_names.count(name) > 1:
                    raise InputError(f"X has two columns named {name!r}.")
            if not isinstance(X, DesignMatrix):
                X = checks.select_columns(X, [new_names.index(name) for name in names])
        inputs = checks.as_design_matrix(X)
        if inputs.shape[1] != len(names):
            raise InputError(
                f"X has {inputs.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(names)} features as input."
            )
        self._check_fuzzy_inputs(names, inputs.fuzzy)
        # With a plain y this is an ordinary scikit-learn regressor, which refuses NaN.
        allow_missing = allow_missing and not self._has_plain_response
        named_inputs = inputs if inputs.names == names else replace(inputs, names=names)
        missing = checks.find_missing_inputs(named_inputs, get_row_labels(X), allow_missing)
        self._warn_unused_widths(inputs)
        return self._expand_inputs(inputs), missing

    def _expand_source(self, source: BlockSource) -> BlockSource:
        return expand_source(source)

    def _expand_inputs(self, inputs: DesignMatrix) -> DesignMatrix:
        return expand_inputs(inputs, self.schema_) if self._uses_width_columns() else inputs

    def _warn_unused_widths(self, inputs: DesignMatrix) -> None:
        if not self._uses_width_columns():
            return
        for column in inputs.fuzzy.keys() - self._input_schema.fuzzy:
            name = self._input_schema.names[column]
            text = f"{name} was crisp in the fitted rows, so only its centre is used."
            emit_warning(Message(text, "unused_widths", column=name))

    def _validate_samples(self, X: Any, y: Any) -> tuple[DesignMatrix, FuzzyArray]:
        inputs, _ = self._validate_inputs(X, allow_missing=False)
        return inputs, checks.as_response(y, len(inputs))

    def _apply_to_complete_rows(
        self, X: Any, predict: Callable[[DesignMatrix], FuzzyArray]
    ) -> FuzzyArray:
        with single_blas_thread():
            return predict_complete_rows(predict, *self._validate_inputs(X))

    def _match_response_type(self, numbers: FuzzyArray) -> Any:
        is_plain = self._has_plain_response and numbers.kind.is_crisp
        return numbers.center.copy() if is_plain else numbers


def _make_source(inputs: DesignMatrix, y: FuzzyArray, weights: np.ndarray | None) -> ArraySource:
    schema = Schema.from_inputs(inputs, y.kind)
    return ArraySource(schema.make_block(inputs, y, weights), schema)
