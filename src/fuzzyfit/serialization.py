"""The pydantic types that every part of a model file is validated with.

Kernels check no bounds, so each array's shape is checked here. Import this module lazily: only
saving and loading need pydantic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import core_schema

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.reference import check_reference_pair

Count = Annotated[int, Field(ge=0, le=2**62)]
NonNegative = Annotated[float, Field(ge=0)]
Name = Annotated[str, Field(max_length=10_000)]
type Dimension = int | str | Callable[[dict[str, Any]], int] | None


class Record(BaseModel):
    """A JSON object with exactly the declared keys, and finite numbers."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Shape:
    """Validates `Annotated[np.ndarray, Shape(...)]`: finite numbers in nested lists.

    A dimension is a length, None for any length, a name, or a function of the named lengths. A
    name that `validate_record` was not given takes the first length that is seen for it.
    """

    dimensions: tuple[Dimension, ...]
    min_value: float = -np.inf
    max_value: float = np.inf
    integer: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.with_info_plain_validator_function(self._validate)

    def _validate(self, value: Any, info: Any) -> np.ndarray:
        lengths = info.context
        expected = [self._resolve(dimension, lengths) for dimension in self.dimensions]
        require(isinstance(value, list), "is not an array")
        array = np.array(value)  # a ragged list raises ValueError
        if array.dtype.kind in "iuf":  # NumPy would take a boolean among numbers as 0 or 1
            require(bool not in set(map(type, np.array(value, object).flat)), "has a boolean")
        if array.size == 0:  # JSON loses the lengths that follow an empty dimension
            array = np.zeros((*array.shape, *(n or 0 for n in expected[array.ndim :])), dtype=int)
        require(array.dtype.kind in ("iu" if self.integer else "iuf"), "has a value of wrong type")
        require(array.ndim == len(expected), "has the wrong shape")
        for dimension, length in zip(self.dimensions, array.shape):
            if isinstance(dimension, str):
                lengths.setdefault(dimension, length)
            require(self._resolve(dimension, lengths) in (None, length), "has the wrong shape")
        in_range = np.isfinite(array) & (array >= self.min_value) & (array <= self.max_value)
        require(in_range.all(), "has a value out of range")
        return array.astype(np.int64 if self.integer else float)

    @staticmethod
    def _resolve(dimension: Dimension, lengths: dict[str, Any]) -> int | None:
        if isinstance(dimension, str):
            return lengths.get(dimension)
        try:
            return dimension(lengths) if callable(dimension) else dimension
        except KeyError:
            raise ValueError("depends on an invalid array") from None


class StoredKind(Record):
    core: bool
    layers: Annotated[int, Field(ge=0, le=2)]
    reference: list[str]

    @field_validator("reference")
    @classmethod
    def check_reference(cls, reference: list[str]) -> list[str]:
        return list(check_reference_pair(reference))

    def to_kind(self) -> Kind:
        return Kind(self.core, self.layers, (self.reference[0], self.reference[1]))


class StoredNumbers(StoredKind):
    parts: Annotated[np.ndarray, Shape((None, None))]

    @model_validator(mode="after")
    def check_parts(self) -> Self:
        require_valid_parts(self.parts, self.to_kind())
        return self

    def to_numbers(self) -> FuzzyArray:
        return FuzzyArray(self.parts, self.to_kind())


def dump_kind(kind: Kind) -> dict[str, Any]:
    return {"core": kind.core, "layers": kind.layers, "reference": list(kind.reference)}


def dump_numbers(numbers: FuzzyArray) -> dict[str, Any]:
    return dump_kind(numbers.kind) | {"parts": numbers.parts.tolist()}


def to_json_values(value: Any) -> Any:
    """Convert nested tuples, arrays and NumPy scalars. A FuzzyArray becomes its parts."""
    if isinstance(value, dict):
        return {key: to_json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_values(item) for item in value]
    if isinstance(value, FuzzyArray):
        return value.parts.tolist()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def require(condition: Any, problem: str) -> None:
    """Fail the pydantic validator that calls this, unless `condition` holds."""
    if not condition:
        raise ValueError(problem)


def require_valid_parts(parts: np.ndarray, kind: Kind) -> None:
    require(len(parts) == len(kind.parts), "has the wrong shape")
    require(np.array_equal(kind.project(parts.copy()), parts), "is not valid fuzzy numbers")


def validate_record[Stored: BaseModel](
    record_type: type[Stored], values: Any, path: str, **context: Any
) -> Stored:
    """Validate parsed JSON, or raise an InputError that names the key under `path`.

    `context` gives the named lengths of `Shape`, and anything else that validators need.
    """
    try:
        return record_type.model_validate(values, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, filter(None, [path, *first["loc"]])))[:100]
        problem = first.get("ctx", {}).get("error") or first["msg"].lower()
        message = f"The model file is invalid at {key!r}: {str(problem).rstrip('.')[:200]}."
        raise InputError(message, "invalid_model_file") from None
