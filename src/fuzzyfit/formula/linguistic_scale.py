"""Linguistic scales: the mapping from labels, such as "very good", to fuzzy numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, Option, RowError
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import as_float_array
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.io.reading import read_all_columns
from fuzzyfit.io.reading.headers import normalize_name
from fuzzyfit.io.table import ReadOptions

MAX_LABELS = 1000
# A numeric first column with one of these headers holds values, not labels.
_VALUE_HEADERS = ("low", "lower", "min", "center", "left", "right", "spread", "a", "0")
_FORMAT_HINT = (
    "A scale has a column of labels, then 2, 3 or 4 columns of bounds, or columns named center "
    "and spread, or center, left and right."
)


def format_cell(cell: object) -> str:
    """Return `cell` as a string, which is the same for 1 and 1.0."""
    if isinstance(cell, float | np.floating):
        return str(cell + 0.0).removesuffix(".0")  # adding 0.0 turns -0.0 into 0.0
    return str(cell)


def _normalize_label(label: str) -> str:
    """Return a lookup key that ignores case and spaces."""
    return normalize_name(label).replace(" ", "")


@dataclass(frozen=True)
class LinguisticScale:
    """Distinct `labels`, and the fuzzy number of each."""

    labels: tuple[str, ...]
    numbers: FuzzyArray

    def __post_init__(self) -> None:
        for index, label in enumerate(self.labels):
            key = _normalize_label(label)
            if not key:
                raise InputError(f"Label {index + 1} of the scale is empty.")
            last_index = self._indices_by_key[key]
            if last_index != index:
                duplicate = self.labels[last_index]
                raise InputError(f"The scale has duplicate labels: {label!r}, {duplicate!r}.")
            if not np.isfinite(self.numbers.parts[:, index]).all():
                raise InputError(f"The scale has a missing value for {label!r}.")

    @classmethod
    def from_source(cls, source: Any, read_options: ReadOptions | None = None) -> LinguisticScale:
        """Build a scale from a dict, a DataFrame or a path.

        A file is read with the encoding and the decimal mark of `read_options`.
        """
        if isinstance(source, LinguisticScale):
            return source
        if isinstance(source, str | PathLike):
            data_options = read_options or ReadOptions()
            scale_options = ReadOptions(
                encoding=data_options.encoding, decimal=data_options.decimal
            )
            source = read_all_columns(source, scale_options).frame
        if not isinstance(source, pd.DataFrame | Mapping):
            type_name = type(source).__name__
            raise InputError(
                t"{Option('scale')} must be a dict, a table or a path, not {type_name}."
            )
        if not 1 <= len(source) <= MAX_LABELS:
            raise InputError(f"A scale has from 1 to {MAX_LABELS:,} labels, not {len(source):,}.")
        if isinstance(source, pd.DataFrame):
            return _parse_frame(source)
        numbers = [_parse_number(label, value) for label, value in source.items()]
        return cls(_parse_labels(source), FuzzyArray.concatenate(numbers))

    @cached_property
    def _indices_by_key(self) -> dict[str, int]:
        return {_normalize_label(label): index for index, label in enumerate(self.labels)}

    def get_label_index(self, label: str) -> int | None:
        """Return the index of `label`, ignoring case and spaces, or None if it is unknown."""
        return self._indices_by_key.get(_normalize_label(label))

    def find_nearest_labels(self, numbers: FuzzyArray) -> np.ndarray:
        """Return the label nearest to each of `numbers`, or None for a missing value."""
        min_distances = np.full(len(numbers), np.inf)
        nearest_indices = np.full(len(numbers), -1)
        for index, label_number in enumerate(self.numbers):
            distances = distance(numbers, label_number)
            nearest_indices[distances < min_distances] = index
            np.fmin(min_distances, distances, out=min_distances)
        return np.array([*self.labels, None], dtype=object)[nearest_indices]


def _parse_labels(cells: Iterable[object]) -> tuple[str, ...]:
    return tuple("" if pd.isna(cell) is True else format_cell(cell).strip() for cell in cells)


def _parse_number(label: object, value: Any) -> FuzzyArray:
    """Convert a dict value: a FuzzyArray, a sequence of bounds, or a crisp number."""
    try:
        number = FuzzyArray.from_bounds(*value) if _is_bounds(value) else FuzzyArray.of(value)
    except (ValueError, OverflowError) as error:
        problem = error.problem if isinstance(error, RowError) else str(error).rstrip(".")
        raise InputError(f"In the scale, {label!r}: {problem}.") from None
    if number.shape != (1,):
        raise InputError(f"In the scale, {label!r} must map to one number, such as (1, 2, 3).")
    return number


def _is_bounds(value: Any) -> bool:
    if isinstance(value, FuzzyArray):
        return False
    return isinstance(value, tuple | list) or getattr(value, "shape", ()) in [(2,), (3,), (4,)]


def _parse_frame(frame: pd.DataFrame) -> LinguisticScale:
    columns = [column for _, column in frame.items()]
    if columns and _has_label_column(frame):
        labels = _parse_labels(columns.pop(0))
    else:
        labels = _parse_labels(frame.index)
    try:
        numbers = _parse_value_columns(columns)
    except RowError as error:
        label = labels[error.row_index]
        raise InputError(f"In the scale, {label!r}: {error.problem}. {_FORMAT_HINT}") from None
    return LinguisticScale(labels, numbers)


def _parse_value_columns(columns: list[pd.Series]) -> FuzzyArray:
    headers = [_normalize_header(column.name) for column in columns]
    if _is_spread_format(headers, columns):
        by_header = dict(zip(headers, columns))
        if "spread" in by_header:
            return FuzzyArray.from_spreads(by_header["center"], by_header["spread"])
        return FuzzyArray.from_spreads(by_header["center"], by_header["left"], by_header["right"])
    if len(columns) not in (2, 3, 4) or "spread" in headers:
        raise InputError(_FORMAT_HINT)
    return FuzzyArray.from_bounds(*columns)


def _normalize_header(header: object) -> str:
    return _normalize_label(str(header)).replace("centre", "center")


def _has_label_column(frame: pd.DataFrame) -> bool:
    """Whether the labels are in the first column, not the index. Labels may be numeric codes."""
    if not pd.api.types.is_numeric_dtype(frame.dtypes.iloc[0]):
        return True
    has_default_index = frame.index.name is None and set(frame.index) == set(range(len(frame)))
    return has_default_index and _normalize_header(frame.columns[0]) not in _VALUE_HEADERS


def _is_spread_format(headers: list[str], columns: list[pd.Series]) -> bool:
    if headers == ["left", "center", "right"]:  # ascending values are a triangle's vertices
        left, center, right = (as_float_array(column, str(column.name)) for column in columns)
        is_ascending = (left <= center) & (center <= right)
        return not is_ascending.all()
    return sorted(headers) in (["center", "spread"], ["center", "left", "right"])
