"""Serialisation of a formula, and validation of a stored formula, which is untrusted input.

Import this module lazily: only saving and loading need pydantic.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from fuzzyfit.formula.conditional_mean import NormalModel
from fuzzyfit.formula.evaluator import Recurrence
from fuzzyfit.formula.expressions import Node, find_cell_columns, find_transforms
from fuzzyfit.formula.imputation import Imputation, list_imputed_columns
from fuzzyfit.formula.learned import LearnedState
from fuzzyfit.formula.linguistic_scale import MAX_LABELS, LinguisticScale
from fuzzyfit.formula.transforms import TransformState
from fuzzyfit.fuzzy.coded_matrix import MAX_LEVELS
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.serialization import (
    Count,
    Name,
    Record,
    Shape,
    StoredKind,
    StoredNumbers,
    dump_kind,
    dump_numbers,
    require,
    validate_record,
)

_FLOAT_MATRIX = TypeAdapter(list[list[float]])


class StoredScale(StoredNumbers):
    labels: Annotated[list[str], Field(alias="words", min_length=1, max_length=MAX_LABELS)]

    @field_validator("parts", mode="before")
    @classmethod
    def check_element_types(cls, parts: Any) -> list[list[float]]:
        """Reject a boolean among the numbers, which NumPy would convert to 0 or 1."""
        return _FLOAT_MATRIX.validate_python(parts, strict=True)

    @model_validator(mode="after")
    def check_label_count(self) -> Self:
        require(self.parts.shape[1] == len(self.labels), "does not have one number per label")
        return self


class StoredRecurrence(Record):
    row_count: Annotated[int, Field(alias="rows", ge=1, le=2**63)]
    diagonal: Annotated[list[float], Field(alias="a")]
    off_diagonal: Annotated[list[Annotated[float, Field(gt=0)]], Field(alias="b")]

    def is_valid_for(self, transform: Node) -> bool:
        degree = transform.transform_degree
        # scale() of a constant column has no standard deviation.
        valid_lengths = (degree,) if transform.op == "poly" else (0, 1)
        return (
            len(self.diagonal) == degree
            and len(self.off_diagonal) in valid_lengths
            and len(self.off_diagonal) < self.row_count
        )

    def to_recurrence(self) -> Recurrence:
        return Recurrence(self.row_count, tuple(self.diagonal), tuple(self.off_diagonal))


class StoredImputation(Record):
    columns: list[str]
    low: Annotated[np.ndarray, Shape(("n_imputed",))]
    high: Annotated[np.ndarray, Shape(("n_imputed",))]
    mean: Annotated[np.ndarray, Shape(("n_imputed",))]
    covariance: Annotated[np.ndarray, Shape(("n_imputed", "n_imputed"))]
    levels: dict[str, str]
    counts: dict[str, Count]

    @model_validator(mode="after")
    def check_arrays(self) -> Self:
        require(len(self.columns) == len(self.mean), "does not have one mean per column")
        require((self.low <= self.high).all(), "has a range in the wrong order")
        require(np.array_equal(self.covariance, self.covariance.T), "has an asymmetric covariance")
        np.linalg.cholesky(self.covariance)  # raises a ValueError unless it is positive definite
        return self

    def to_imputation(self) -> Imputation:
        model = NormalModel(tuple(self.columns), self.low, self.high, self.mean, self.covariance)
        return Imputation(model, self.levels, self.counts)


class StoredTransformState(Record):
    """Keyed by the source text of each node. The validation context gives the `factors`."""

    levels: dict[str, Annotated[list[str], Field(min_length=1, max_length=MAX_LEVELS)]]
    constants: dict[str, StoredRecurrence]
    dates: list[str] = Field(default_factory=list)
    cells: dict[str, StoredKind] = Field(default_factory=dict)
    imputation: StoredImputation | None = None
    unit: Name = ""

    def get_cell_kinds(self) -> dict[str, Kind]:
        return {name: Kind(kind.core, kind.layers) for name, kind in self.cells.items()}

    @model_validator(mode="after")
    def check_columns(self, info: ValidationInfo[dict[str, Any]]) -> Self:
        factors = info.context["factors"]
        cell_columns = find_cell_columns([info.context["response"], *factors])
        require(self.cells.keys() == set(cell_columns), "has kinds that do not match the formula")
        has_imputation = self.imputation is not None
        require(has_imputation == info.context["imputes"], "does not match the key missing")
        if self.imputation is not None:
            names = [*self.imputation.columns, *self.imputation.levels]
            expected = list_imputed_columns(factors, self.get_cell_kinds())
            require(sorted(names) == sorted(expected), "imputes other columns than the formula's")
        return self

    @model_validator(mode="after")
    def check_levels(self, info: ValidationInfo[dict[str, Any]]) -> Self:
        factors = info.context["factors"]
        required_keys = {node.text for node in factors if node.op == "C"}
        allowed_keys = {node.text for node in factors if node.op in ("column", "C")}
        keys_match = required_keys <= self.levels.keys() <= allowed_keys
        require(keys_match, "has levels that do not match the formula")
        for levels in self.levels.values():
            require(len(set(levels)) == len(levels), "has duplicate levels")
        return self

    @model_validator(mode="after")
    def check_constants(self, info: ValidationInfo[dict[str, Any]]) -> Self:
        transforms = find_transforms(info.context["factors"])
        expected_keys = {node.text for node in transforms}
        keys_match = self.constants.keys() == expected_keys
        require(keys_match, "has constants that do not match the formula")
        for node in transforms:
            is_valid = self.constants[node.text].is_valid_for(node)
            require(is_valid, f"has invalid constants for {node.display_name}")
        return self


class StoredFormula(Record):
    text: str
    scale: StoredScale | None
    learned: dict[str, Any] | None  # a StoredTransformState, validated once `text` is parsed
    groups: Name | None = None
    time: Name | None = None
    missing: Literal["drop", "impute"] = "drop"
    name: Name | None = None
    unit: Name | None = None
    pi_is_column: bool = False

    def load_scale(self) -> LinguisticScale | None:
        if self.scale is None:
            return None
        return LinguisticScale(tuple(self.scale.labels), self.scale.to_numbers())

    def load_learned_state(self, response: Node, factors: Sequence[Node]) -> LearnedState | None:
        if self.learned is None:
            return None
        context = {"response": response, "factors": factors, "imputes": self.missing == "impute"}
        stored = validate_record(StoredTransformState, self.learned, "formula.learned", **context)
        categorical_factors = [node for node in factors if node.text in stored.levels]
        levels = {node: tuple(stored.levels[node.text]) for node in categorical_factors}
        transforms = find_transforms(factors)
        constants = {node: stored.constants[node.text].to_recurrence() for node in transforms}
        return LearnedState(
            TransformState(levels, constants, frozenset(stored.dates)),
            stored.get_cell_kinds(),
            None if stored.imputation is None else stored.imputation.to_imputation(),
            stored.unit,
        )


def validate_formula(values: Any) -> StoredFormula:
    return validate_record(StoredFormula, values, "formula")


def dump_formula(
    text: str, scale: LinguisticScale | None, learned: LearnedState | None, **options: object
) -> dict[str, Any]:
    """Return the JSON values that `validate_formula` accepts. Defaults are omitted."""
    values: dict[str, Any] = {"text": text, "scale": None, "learned": None}
    if scale is not None:
        values["scale"] = {"words": list(scale.labels)} | dump_numbers(scale.numbers)
    if learned is not None:
        values["learned"] = _dump_learned_state(learned)
    defaults = {key: field.default for key, field in StoredFormula.model_fields.items()}
    return values | {key: value for key, value in options.items() if value != defaults[key]}


def _dump_learned_state(learned: LearnedState) -> dict[str, Any]:
    optional_values = {
        "dates": sorted(learned.transforms.date_columns),
        "cells": {name: dump_kind(kind) for name, kind in learned.cell_kinds.items()},
        "imputation": learned.imputation and _dump_imputation(learned.imputation),
        "unit": learned.unit,
    }
    values = _dump_transform_state(learned.transforms)
    return values | {key: value for key, value in optional_values.items() if value}


def _dump_imputation(imputation: Imputation) -> dict[str, Any]:
    model = imputation.normal_model
    return {
        "columns": list(model.columns),
        "low": model.low.tolist(),
        "high": model.high.tolist(),
        "mean": model.mean.tolist(),
        "covariance": model.covariance.tolist(),
        "levels": dict(imputation.fill_levels),
        "counts": dict(imputation.missing_counts),
    }


def _dump_transform_state(state: TransformState) -> dict[str, Any]:
    levels = {node.text: list(node_levels) for node, node_levels in state.levels.items()}
    constants = {
        node.text: {"rows": row_count, "a": list(diagonal), "b": list(off_diagonal)}
        for node, (row_count, diagonal, off_diagonal) in state.constants.items()
    }
    return {"levels": levels, "constants": constants}
