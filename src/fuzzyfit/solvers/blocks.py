"""The solvers' data: a block of rows, the schema that blocks share, and column statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import NOT_CODED, CodedMatrix
from fuzzyfit.fuzzy.construction import ROUNDING_TOLERANCE
from fuzzyfit.fuzzy.design_matrix import DesignMatrix, select_optional
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.jit import jit_strided

# Independent minima and maxima for each column, so that comparisons have no serial dependency.
_N_ACCUMULATORS = 64
_MEDIAN_SUBSAMPLE_SIZE = 32


@dataclass(frozen=True)
class Block:
    """Rows of a dataset as finite float64 arrays, with any strides.

    Attributes
    ----------
    x : ndarray of shape (n_rows, n_columns)
        The inputs, followed by each fuzzy input's widths (its parts other than the centre).
        Reading it expands a coded category into indicators.
    stored, coded
        The same, as the fields of `matrix`.
    y : ndarray of shape (n_parts, n_rows)
        The parts of the response.
    w : ndarray of shape (n_rows,)
        The sample weights.
    groups, time : ndarray of shape (n_rows,) or None
        As in `DesignMatrix`.
    """

    stored: np.ndarray
    y: np.ndarray
    w: np.ndarray
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    coded: range = NOT_CODED

    @cached_property
    def matrix(self) -> CodedMatrix:
        return CodedMatrix(self.stored, self.coded)

    @property
    def x(self) -> np.ndarray:
        return self.matrix.expanded if self.coded else self.stored

    def __len__(self) -> int:
        return len(self.w)

    def __getitem__(self, row_index: Any) -> Block:
        return Block(
            self.stored[row_index],
            self.y[:, row_index],
            self.w[row_index],
            select_optional(self.groups, row_index),
            select_optional(self.time, row_index),
            self.coded,
        )

    def __add__(self, other: Block) -> Block:
        """Concatenate the rows of two blocks."""
        return Block(
            np.concatenate([self.stored, other.stored]),
            np.concatenate([self.y, other.y], axis=1),
            np.concatenate([self.w, other.w]),
            _concatenate_optional(self.groups, other.groups),
            _concatenate_optional(self.time, other.time),
            self.coded,
        )

    def with_weights(self, w: np.ndarray) -> Block:
        return Block(self.stored, self.y, w, self.groups, self.time, self.coded)

    def with_x(self, x: np.ndarray, **changes: Any) -> Block:
        """Return a copy with other inputs, in which every level has its own column."""
        return replace(self, stored=x, coded=NOT_CODED, **changes)


def _concatenate_optional(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return None if first is None or second is None else np.concatenate([first, second])


@dataclass(frozen=True)
class Schema:
    """The column metadata that all blocks of a dataset share.

    Attributes
    ----------
    names : tuple of str
        The name of each input column.
    levels : tuple of tuple of int
        For each categorical variable, the indices of its one-hot columns.
    fuzzy : tuple of int
        The indices of the fuzzy inputs.
    kind : Kind
        The common kind of the response and the fuzzy inputs.
    response_kind : Kind or None
        The response's own kind, before fuzzy inputs promote it. None means `kind`.
    terms : mapping of str to tuple of int, or None
        The column indices of each term of a formula. Equality ignores it.
    dates : tuple of int
        The indices of the inputs that are dates. Equality ignores it.
    coded : range
        The columns that the blocks store as codes. Equality ignores it.
    """

    names: tuple[str, ...]
    levels: tuple[tuple[int, ...], ...]
    fuzzy: tuple[int, ...]
    kind: Kind
    response_kind: Kind | None = field(default=None, compare=False)
    terms: Mapping[str, tuple[int, ...]] | None = field(default=None, compare=False)
    dates: tuple[int, ...] = field(default=(), compare=False)
    coded: range = field(default=NOT_CODED, compare=False)

    @classmethod
    def from_inputs(cls, inputs: DesignMatrix, kind: Kind) -> Schema:
        common_kind = kind
        for fuzzy_input in inputs.fuzzy.values():
            common_kind = common_kind.join(fuzzy_input.kind)
        fuzzy = tuple(sorted(inputs.fuzzy))
        return cls(
            inputs.names,
            inputs.levels,
            fuzzy,
            common_kind,
            kind,
            inputs.terms,
            inputs.dates,
            inputs.coded,
        )

    def make_block(self, inputs: DesignMatrix, y: FuzzyArray, w: np.ndarray | None = None) -> Block:
        """Convert a dataset to a block. If all inputs are crisp, they are not copied."""
        widths = [inputs.fuzzy[column].promote(self.kind).parts[1:] for column in self.fuzzy]
        x = np.concatenate([inputs.stored.T, *widths]).T if widths else inputs.stored
        sample_weight = np.broadcast_to(1.0, len(x)) if w is None else w
        parts = y.promote(self.kind).parts
        return Block(x, parts, sample_weight, inputs.groups, inputs.time, inputs.coded)

    def get_inputs(self, block: Block) -> DesignMatrix:
        """Return the design matrix from which `block` was made."""
        fuzzy_inputs = {
            column: FuzzyArray(
                block.matrix.select_columns(self.get_part_columns(column)).T, self.kind
            )
            for column in self.fuzzy
        }
        return DesignMatrix(
            block.matrix.select_leading(len(self.names)).stored,
            self.names,
            self.levels,
            fuzzy_inputs,
            groups=block.groups,
            time=block.time,
            terms=self.terms,
            dates=self.dates,
            coded=block.coded,
        )

    def get_part_columns(self, column: int) -> list[int]:
        """Return the columns of `Block.x` that hold all parts of a fuzzy input."""
        return [column, *self.get_width_columns(column)]

    def get_width_columns(self, column: int) -> range:
        """Return the columns of `Block.x` that hold the core and spreads of a fuzzy input."""
        n_widths = len(self.kind.parts) - 1
        start = len(self.names) + n_widths * self.fuzzy.index(column)
        return range(start, start + n_widths)

    def count_coefficients(self, intercept: bool) -> int:
        """Count one linear model's coefficients, excluding each category's reference level."""
        return max(len(self.names) + int(intercept) - len(self.levels), 1)


@dataclass(frozen=True)
class DataProfile:
    """Summary statistics. Each array has an entry per column of `Block.x`, then per part of y.

    Attributes
    ----------
    count : int
        The number of rows.
    weight : float
        The sum of the sample weights.
    low, high : ndarray
        The minimum and the maximum.
    median, deviation : ndarray
        The median and the median absolute deviation (possibly 0) of a small subsample. They
        depend on row order: use them for numerical conditioning, never to define a result.
    symmetric : bool
        Whether the left and right spreads of every fuzzy number are equal.
    """

    count: int
    weight: float
    low: np.ndarray
    high: np.ndarray
    median: np.ndarray
    deviation: np.ndarray
    symmetric: bool

    def __add__(self, other: DataProfile) -> DataProfile:
        larger = self if self.count >= other.count else other
        return DataProfile(
            count=self.count + other.count,
            weight=self.weight + other.weight,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            median=larger.median,
            deviation=larger.deviation,
            symmetric=self.symmetric and other.symmetric,
        )

    @property
    def magnitude(self) -> np.ndarray:
        """The maximum absolute value."""
        return np.maximum(-self.low, self.high)


def profile_block(block: Block, schema: Schema) -> DataProfile:
    """Compute the summary statistics of one block."""
    n_columns = block.stored.shape[1]
    minima = np.full((n_columns + len(block.y), _N_ACCUMULATORS), np.inf)
    maxima = -minima
    _update_extrema(block.stored, minima, maxima)
    _update_extrema(block.y.T, minima[n_columns:], maxima[n_columns:])
    stride = len(block) // _MEDIAN_SUBSAMPLE_SIZE + 1
    subsample = np.concatenate([block.stored[::stride], block.y.T[::stride]], axis=1)
    median = _compute_upper_median(subsample)
    matrix = block.matrix
    level_counts = matrix.sum_by_level()
    zeros = np.zeros(matrix.n_levels)
    return DataProfile(
        count=len(block),
        weight=float(block.w.sum()),
        low=matrix.expand_statistic(minima.min(axis=1), level_counts == len(block)),
        high=matrix.expand_statistic(maxima.max(axis=1), level_counts > 0),
        median=matrix.expand_statistic(median, zeros),
        deviation=matrix.expand_statistic(_compute_upper_median(np.abs(subsample - median)), zeros),
        symmetric=_is_symmetric(block, schema),
    )


def _compute_upper_median(values: np.ndarray) -> np.ndarray:
    """Return each column's upper median, or zeros if `values` has no rows."""
    if len(values) == 0:
        return np.zeros(values.shape[1])
    return np.sort(values, axis=0)[len(values) // 2]


def _is_symmetric(block: Block, schema: Schema) -> bool:
    input_parts = [fuzzy_input.parts for fuzzy_input in schema.get_inputs(block).fuzzy.values()]
    return all(
        _has_equal_spreads(parts, left_index, right_index)
        for parts in [block.y, *input_parts]
        for left_index, right_index in schema.kind.sides
    )


@jit_strided(0)
def _update_extrema(values: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> None:
    """Update the accumulators `minima` and `maxima`, of shape (n_columns, n_accumulators)."""
    n_accumulators = minima.shape[1]
    for start in range(0, len(values), n_accumulators):
        chunk = values[start : start + n_accumulators]
        for column in range(values.shape[1]):
            for row in range(len(chunk)):
                value = chunk[row, column]
                minimum = minima[column, row]
                maximum = maxima[column, row]
                minima[column, row] = value if value < minimum else minimum
                maxima[column, row] = value if value > maximum else maximum


@jit_strided(0)
def _has_equal_spreads(parts: np.ndarray, left_index: int, right_index: int) -> bool:
    for row in range(parts.shape[1]):
        magnitude = abs(parts[0, row]) + parts[1, row] + parts[left_index, row]
        if abs(parts[left_index, row] - parts[right_index, row]) > ROUNDING_TOLERANCE * magnitude:
            return False
    return True
