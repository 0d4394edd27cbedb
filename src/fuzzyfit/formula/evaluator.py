"""Evaluation of a formula's nodes on one table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzyfit.errors import MAX_SUGGESTIONS, InputError, RowError, suggest_name
from fuzzyfit.formula.expressions import (
    ELEMENTWISE_FUNCTIONS,
    OPERATORS,
    SCALING_FUNCTIONS,
    Node,
    find_column_names,
)
from fuzzyfit.formula.linguistic_scale import LinguisticScale, format_cell
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import append_row_count, is_all_finite
from fuzzyfit.io.reading.cells import get_cell_numbers
from fuzzyfit.io.table import Table

MISSING_CODE = -1  # as in pandas.factorize; as an index it selects the last element
UNSEEN_CODE = -2

_DECIMAL_PATTERN = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?(e-[0-9]+)?")
_UFUNCS = OPERATORS | ELEMENTWISE_FUNCTIONS
_NON_FINITE_HINTS = {
    **dict.fromkeys(("log", "log2", "log10"), "A logarithm needs a number above 0."),
    "log1p": "It needs a number above -1.",
    "sqrt": "A square root needs a number of at least 0.",
    "/": "It divides by zero, or by nearly zero.",
    "**": "The power is too large, or is not defined for this number.",
}


class Recurrence(NamedTuple):
    """The constants of center(), scale() or poly(): a column's orthonormal polynomials p.

    They satisfy b[k] p[k+1] = (x - a[k]) p[k] - b[k-1] p[k-1], where `a` is the `diagonal` and `b`
    the `off_diagonal` of the Jacobi matrix. a[0] is the mean, and b[0] the standard deviation.
    """

    row_count: int
    diagonal: tuple[float, ...]
    off_diagonal: tuple[float, ...]

    def evaluate_polynomials(self, x: np.ndarray) -> list[np.ndarray]:
        """Evaluate degrees 1 and above. Each has unit norm over the training rows, as in R."""
        polynomials = [np.zeros(()), np.full((), self.row_count**-0.5)]
        previous_norm = 0.0
        for shift, norm in zip(self.diagonal, self.off_diagonal):
            unnormalized = (x - shift) * polynomials[-1] - previous_norm * polynomials[-2]
            polynomials.append(unnormalized / norm)
            previous_norm = norm
        return polynomials[2:]


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    if name not in frame.columns:
        hint = suggest_name(name, map(str, frame.columns))
        raise InputError(f"The table has no column {name!r}. {hint}")
    return frame[name]


def is_numeric_column(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def find_missing_rows(table: Table, column_names: Iterable[str]) -> np.ndarray:
    """Return a mask of the rows with a missing value in any of `column_names`."""
    missing_mask = np.zeros(len(table.frame), dtype=bool)
    for name in column_names:
        if name not in table.complete_columns:
            missing_mask |= get_column(table.frame, name).array.isna()
    return missing_mask


class Evaluator:
    """Evaluates nodes on `table`. Rows in `missing_mask` give arbitrary values and no errors."""

    def __init__(
        self, table: Table, missing_mask: np.ndarray, constants: Mapping[Node, Recurrence]
    ) -> None:
        self.table = table
        self.missing_mask = missing_mask
        self.constants = constants

    def evaluate_numeric(self, node: Node) -> np.ndarray:
        """Return one float per row. The result may be a view of the table: do not write to it."""
        with np.errstate(all="ignore"):
            values = self._evaluate_node(node)
        return values if values.ndim else np.broadcast_to(values, self.missing_mask.shape)

    def evaluate_with_nan(self, node: Node) -> np.ndarray:
        """As `evaluate_numeric`, with NaN in the rows of `missing_mask`."""
        values = self.evaluate_numeric(node)
        return np.where(self.missing_mask, np.nan, values) if self.missing_mask.any() else values

    def _evaluate_node(self, node: Node) -> np.ndarray:
        if node.op == "number":
            return np.asarray(node.value)
        if node.op == "column":
            return self._evaluate_column(node.value)  # the reader has rejected infinities
        if node.op in SCALING_FUNCTIONS:
            result = self._evaluate_scaling(node)
        elif len(node.args) == 1:
            result = _UFUNCS[node.op](self._evaluate_node(node.args[0]))
        else:
            result = reduce(_UFUNCS[node.op], map(self._evaluate_node, node.args))
        values = np.asarray(result, dtype=float)
        self.check_finite(values, node)
        return values

    def _evaluate_scaling(self, node: Node) -> np.ndarray:
        row_count, diagonal, off_diagonal = self.constants[node]
        values = self._evaluate_node(node.args[0]) - diagonal[0]
        # A constant column has no standard deviation. It stays zero, and the estimator reports it.
        if node.op != "center" and off_diagonal:
            ddof = node.value
            values /= off_diagonal[0] * (row_count / (row_count - ddof)) ** 0.5
        return values

    def _evaluate_column(self, name: str) -> np.ndarray:
        column = get_column(self.table.frame, name)
        if is_numeric_column(column):
            return _convert_to_float(column)
        values = _convert_to_float(pd.to_numeric(column.astype(object), errors="coerce"))
        invalid_mask = np.isnan(values) & ~self.missing_mask
        if not invalid_mask.any():
            return values
        row_index = int(invalid_mask.argmax())
        problem = f"{name} holds {str(column.iloc[row_index])!r}, which is not a number"
        hint = ""
        if np.isnan(values).all():
            hint = f"For linguistic labels, write labels({name}) and give a scale."
        raise self._make_row_error(row_index, problem, hint)

    def check_finite(self, values: np.ndarray, node: Node) -> None:
        """Raise a RowError if `values` is not finite in a row outside `missing_mask`."""
        if is_all_finite(values):
            return
        invalid_mask = ~(np.isfinite(values) | self.missing_mask)
        if not invalid_mask.any():
            return
        row_index = int(invalid_mask.argmax())
        problem = f"{node.display_name} is not finite"
        conditions = [
            f"{name} is {format_cell(self.table.frame[name].iloc[row_index])}"
            for name in find_column_names([node])
        ]
        if conditions:
            problem += f" where {' and '.join(conditions)}"
        hint = _NON_FINITE_HINTS.get(node.op, "The result is too large.")
        raise self._make_row_error(row_index, problem, append_row_count(hint, invalid_mask))

    def _make_row_error(self, row_index: int, problem: str, hint: str) -> RowError:
        return RowError(row_index, problem, hint, self.table.locate_row(row_index))

    def evaluate_polynomials(self, node: Node) -> list[np.ndarray]:
        """Return the columns of poly(...), from degree 1."""
        x = self.evaluate_numeric(node.args[0])
        with np.errstate(all="ignore"):
            if node.value.raw:
                columns = [x]
                while len(columns) < node.value.degree:
                    columns.append(columns[-1] * x)
            else:
                columns = self.constants[node].evaluate_polynomials(x)
        for column in columns:
            self.check_finite(column, node)
        return columns

    def factorize_values(self, node: Node) -> tuple[np.ndarray, Sequence[object]]:
        """Return each row's code and the unique values of a column, C(...) or labels(...).

        Rows in `missing_mask` get MISSING_CODE.
        """
        values = self._evaluate_variable(node)
        if not self.missing_mask.any():
            return pd.factorize(values)
        complete_mask = ~self.missing_mask
        complete_codes, unique_values = pd.factorize(values[complete_mask])
        codes = np.full(len(values), MISSING_CODE)
        codes[complete_mask] = complete_codes
        return codes, unique_values

    def _evaluate_variable(self, node: Node) -> Any:
        variable = node.args[0] if node.args else node
        if variable.op == "column":
            return get_column(self.table.frame, variable.value)
        return self.evaluate_numeric(variable)

    def encode_levels(self, factor: Node, levels: Sequence[str], allow_unseen: bool) -> np.ndarray:
        """Return each row's index in `levels`, or MISSING_CODE, or UNSEEN_CODE if allowed."""
        level_indices = dict(zip(levels, range(len(levels))))
        values = self._evaluate_variable(factor)
        if isinstance(values.dtype, pd.CategoricalDtype) and not self.missing_mask.any():
            # The reader has coded the column. If all its categories are known, nothing is hashed.
            indices = list(map(level_indices.get, values.array.categories.tolist()))
            if None not in indices:
                return np.array(indices, dtype=np.int16).take(values.array.codes)
        codes, unique_values = self.factorize_values(factor)
        lookup_table = []
        for code, level in enumerate(map(format_cell, unique_values)):
            if level not in level_indices:
                level = _match_numeric_level(level, levels)
            if level not in level_indices and not allow_unseen:
                ellipsis = ", ..." if len(levels) > MAX_SUGGESTIONS else ""
                hint = f"Known levels: {', '.join(levels[:MAX_SUGGESTIONS])}{ellipsis}."
                problem = f"{factor.display_name} is {level!r}, a level not in the training data"
                raise self._make_row_error(_find_first_row(codes, code), problem, hint)
            lookup_table.append(level_indices.get(level, UNSEEN_CODE))
        lookup_table.append(MISSING_CODE)
        return np.array(lookup_table, dtype=np.int16)[codes]

    def evaluate_fuzzy(self, node: Node, scale: LinguisticScale | None) -> FuzzyArray:
        """Evaluate spreads(...), bounds(...) or labels(...), with NaN in `missing_mask`."""
        if node.op == "labels":
            assert scale is not None
            return self._evaluate_labels(node, scale)
        if node.is_one_cell:
            return self._evaluate_cells(node)
        columns = [_NamedArray(arg.display_name, self.evaluate_with_nan(arg)) for arg in node.args]
        try:
            with np.errstate(all="ignore"):
                numbers = _construct_fuzzy_array(node, columns)
        except RowError as error:
            problem = f"{error.problem} in {node.display_name}"
            raise self._make_row_error(error.row_index, problem, error.hint) from None
        if node.op == "bounds":  # a difference of two finite bounds can overflow
            for part in numbers.parts:
                self.check_finite(part, node)
        return numbers

    def _evaluate_cells(self, node: Node) -> FuzzyArray:
        name = node.args[0].value
        self._evaluate_column(name)  # raises if the column is absent, or was not parsed
        numbers = get_cell_numbers(self.table.frame, name)
        kind = numbers.kind
        if kind.layers:
            kind = replace(kind, reference=node.value.reference)
        return FuzzyArray(np.where(self.missing_mask, np.nan, numbers.parts), kind)

    def _evaluate_labels(self, node: Node, scale: LinguisticScale) -> FuzzyArray:
        codes, unique_values = self.factorize_values(node)
        label_indices = []
        for code, label in enumerate(map(format_cell, unique_values)):
            label_index = scale.get_label_index(label)
            if label_index is None:
                problem = f"{node.args[0].display_name} holds {label!r}, which is not in the scale"
                hint = suggest_name(label, scale.labels)
                raise self._make_row_error(_find_first_row(codes, code), problem, hint)
            label_indices.append(label_index)
        # The extra last column is NaN, and MISSING_CODE selects it.
        lookup_table = np.full((len(scale.numbers.parts), len(label_indices) + 1), np.nan)
        lookup_table[:, :-1] = scale.numbers.parts[:, label_indices]
        return FuzzyArray(lookup_table.take(codes, axis=1), scale.numbers.kind)


@dataclass(frozen=True)
class _NamedArray:
    """Values with a name for error messages. It is much cheaper to create than a Series."""

    name: str
    values: np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype, copy=copy)


def _construct_fuzzy_array(node: Node, columns: list[_NamedArray]) -> FuzzyArray:
    inner_count, reference = node.value
    outer_columns = tuple(columns[inner_count:])
    outer = outer_columns[0] if len(outer_columns) == 1 else outer_columns or None
    constructor = FuzzyArray.from_spreads if node.op == "spreads" else FuzzyArray.from_bounds
    return constructor(*columns[:inner_count], outer=outer, reference=reference)


def _match_numeric_level(level: str, levels: Sequence[str]) -> str:
    """Return the only one of `levels` that is the same decimal number, or else `level`.

    Formats differ in trailing zeros, and a float32 differs from a float64 after seven digits.
    """
    if not _DECIMAL_PATTERN.fullmatch(level):
        return level
    value = float(level)
    tolerance = 0.0 if value.is_integer() or abs(value) > 1e4 else 2**-23 * abs(value)
    matches = [
        known
        for known in levels
        if _DECIMAL_PATTERN.fullmatch(known)
        and "." in known + level
        and abs(float(known) - value) <= tolerance
    ]
    return matches[0] if len(matches) == 1 else level


def _find_first_row(codes: np.ndarray, code: int) -> int:
    return int((codes == code).argmax())


def _convert_to_float(column: pd.Series) -> np.ndarray:
    return column.to_numpy() if column.dtype == float else column.to_numpy(float, na_value=np.nan)
