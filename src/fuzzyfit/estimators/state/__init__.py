"""The fitted state of each built-in estimator, as a model file holds it.

The field names are the file's keys. Named lengths come from `BuiltinRegressor._validate_state`.
"""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS, MAX_LEVELS
from fuzzyfit.serialization import (
    Count,
    Shape,
    StoredKind,
    dump_kind,
    require,
    require_valid_parts,
)
from fuzzyfit.solvers.blocks import Schema


def _to_fuzzy_numbers(parts: np.ndarray, info: ValidationInfo) -> FuzzyArray:
    context = info.context or {}
    kind = context["kind"]
    if not context.get("is_free"):
        require_valid_parts(parts, kind)
    return FuzzyArray(parts, kind)


PartCoefficients = Annotated[np.ndarray, Shape(("n_parts", "n_terms"))]
FuzzyCoefficients = Annotated[PartCoefficients, AfterValidator(_to_fuzzy_numbers)]
PerInput = Annotated[np.ndarray, Shape(("n_inputs",))]
ColumnIndices = Annotated[list[Count], Field(max_length=MAX_LEVELS)]


class SchemaState(StoredKind):
    inputs: Annotated[list[str], Field(max_length=MAX_COLUMNS + MAX_LEVELS)]
    levels: Annotated[list[ColumnIndices], Field(max_length=MAX_COLUMNS)]
    fuzzy_inputs: ColumnIndices
    notes: Annotated[list[str], Field(max_length=100_000)]

    @model_validator(mode="after")
    def check_columns(self) -> Self:
        for columns in [*self.levels, self.fuzzy_inputs]:
            require(max(columns, default=-1) < len(self.inputs), "has a column out of range")
        return self

    def to_schema(self) -> Schema:
        levels = tuple(map(tuple, self.levels))
        return Schema(tuple(self.inputs), levels, tuple(self.fuzzy_inputs), self.to_kind())


def dump_schema(schema: Schema, notes: tuple[str, ...]) -> dict[str, Any]:
    columns = {"inputs": schema.names, "levels": schema.levels, "fuzzy_inputs": schema.fuzzy}
    return columns | dump_kind(schema.kind) | {"notes": notes}
