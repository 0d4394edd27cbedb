"""A matrix in which the indicator columns of one category are stored as one column of codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fuzzyfit.errors import InputError

MAX_COLUMNS = 500  # other than the levels of the coded category
MAX_LEVELS = 5000
MIN_CODED_LEVELS = 12  # with fewer levels, SIMD products of indicators are as fast as indexing
MAX_EXPANDED_CELLS = 2**26  # of a matrix with more than MAX_COLUMNS columns
NOT_CODED = range(0)


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """Shapes and column indices are those of the expanded matrix, unless they are called stored.

    Attributes
    ----------
    stored : ndarray of shape (n_rows, n_stored_columns)
        The matrix, with one column of codes at `coded.start` in place of the `coded` columns.
        A code is a level's index. `n_levels` is an unseen level, whose indicators are all
        1 / n_levels, and NaN is a missing value.
    coded : range
        The indices of the category's indicator columns. If it is empty, `stored` is the matrix.
    """

    stored: np.ndarray
    coded: range = NOT_CODED

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, row_index: Any) -> CodedMatrix:
        return CodedMatrix(self.stored[row_index], self.coded)

    def __matmul__(self, coefficients: np.ndarray) -> np.ndarray:
        """Multiply complete rows by `coefficients`, of shape (n_columns, ...)."""
        product = self.uncoded @ coefficients[self.uncoded_columns]
        if self.coded:
            product += append_unseen_level(coefficients[self.coded])[self.codes]
        return product

    @property
    def n_levels(self) -> int:
        return len(self.coded)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored), self.stored.shape[1] + max(self.n_levels - 1, 0)

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's level. It is `n_levels` if that is unseen or missing, or nothing is coded."""
        if not self.coded:
            return np.zeros(len(self), np.intp)
        return np.fmin(self.stored[:, self.coded.start], self.n_levels).astype(np.intp)

    @cached_property
    def uncoded(self) -> np.ndarray:
        """The columns other than the category's."""
        return np.delete(self.stored.T, self.coded.start, axis=0).T if self.coded else self.stored

    @cached_property
    def uncoded_columns(self) -> np.ndarray:
        """The indices of the columns of `uncoded`."""
        columns = np.arange(self.shape[1] - self.n_levels)
        columns[self.coded.start :] += self.n_levels
        return columns

    @property
    def narrow_columns(self) -> np.ndarray:
        """The columns for a heuristic that needs indicators: all, unless they are too many."""
        n_columns = self.shape[1]
        return self.uncoded_columns if n_columns > MAX_COLUMNS else np.arange(n_columns)

    def select_leading(self, n_columns: int) -> CodedMatrix:
        """Return a view of the first `n_columns` columns, which include the category."""
        n_removed = self.shape[1] - n_columns
        return CodedMatrix(self.stored[:, : self.stored.shape[1] - n_removed], self.coded)

    def select_narrow(self) -> np.ndarray:
        """Return the `narrow_columns`."""
        return self.uncoded if self.shape[1] > MAX_COLUMNS else self.expanded

    def get_column(self, column: int) -> np.ndarray:
        """Return one column, as a read-only view if it is stored."""
        values = self.stored[:, get_stored_index(self.coded, column)]
        return self.select_columns([column])[:, 0] if column in self.coded else values

    def select_columns(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return a copy of distinct `columns`, with levels as indicators."""
        indices = np.asarray(columns, dtype=np.intp)
        is_level = (indices >= self.coded.start) & (indices < self.coded.stop)
        selected = np.zeros((len(indices), len(self)))
        for position in np.flatnonzero(~is_level):
            selected[position] = self.get_column(int(indices[position]))
        if is_level.any():
            positions = np.full(self.n_levels + 1, -1)
            positions[indices[is_level] - self.coded.start] = np.flatnonzero(is_level)
            rows = np.flatnonzero(positions[self.codes] >= 0)
            selected[positions[self.codes[rows]], rows] = 1.0
            rows = np.flatnonzero(self.codes == self.n_levels)
            values = self.stored[rows, self.coded.start] / self.n_levels**2
            selected[np.flatnonzero(is_level)[:, None], rows] = values
        return selected.T

    @cached_property
    def expanded(self) -> np.ndarray:
        """The matrix with an indicator column for every level."""
        if not self.coded:
            return self.stored
        n_rows, n_columns = self.shape
        if n_rows * n_columns > MAX_EXPANDED_CELLS:
            check_expanded_width(n_columns, self.n_levels, f"With {n_rows:,} rows, this task")
        return self.select_columns(np.arange(n_columns))

    def sum_by_level(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return each level's sum of `values` (n_rows,), by default its number of rows."""
        if not self.coded:
            return np.zeros(0)
        return np.bincount(self.codes, values, self.n_levels + 1)[:-1]

    def compute_level_precisions(self) -> np.ndarray:
        """Return the reciprocal of the variance of each level's indicator, or 0 if that is 0."""
        proportions = self.sum_by_level() / len(self)
        variances = proportions * (1 - proportions)
        return np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)

    def center_within_levels(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the residuals of `values` (n_rows, n_outputs) from a fit to the levels alone."""
        if not self.coded:
            return values
        totals = np.maximum(np.bincount(self.codes, weights), np.finfo(float).tiny)
        residuals = np.empty_like(values)
        for column, output in zip(values.T, residuals.T):
            output[:] = column - (np.bincount(self.codes, weights * column) / totals)[self.codes]
            if output @ output <= 1e-24 * (column @ column):  # only rounding errors are left
                output[:] = 0.0
        return residuals

    def expand_statistic(self, by_stored_column: np.ndarray, by_level: np.ndarray) -> np.ndarray:
        """Replace the entry of the column of codes by one entry for each level."""
        if not self.coded:
            return by_stored_column
        start = self.coded.start
        return np.concatenate([by_stored_column[:start], by_level, by_stored_column[start + 1 :]])

    def permute_columns(self, order: np.ndarray) -> CodedMatrix:
        """Return the columns in `order`, which keeps the levels among the `coded` columns."""
        if not self.coded:
            return CodedMatrix(self.stored.T[order].T)
        columns = np.delete(order, self.coded[1:]).tolist()
        stored = self.stored.T[[get_stored_index(self.coded, column) for column in columns]]
        new_codes = np.append(np.argsort(order[self.coded]), self.n_levels)
        stored[self.coded.start] = new_codes[self.codes]
        return CodedMatrix(stored.T, self.coded)


def get_stored_index(coded: range, column: int) -> int:
    """Return the stored column that holds `column`. All levels share the column of codes."""
    if not coded or column < coded.start:
        return column
    return max(column - len(coded) + 1, coded.start)


def append_unseen_level(by_level: np.ndarray) -> np.ndarray:
    """Append the mean over the first axis, so that every code indexes the result."""
    return np.concatenate([by_level, by_level.mean(axis=0, keepdims=True)])


def check_expanded_width(n_columns: int, n_levels: int, subject: str) -> None:
    """Raise if `subject`, which needs indicator columns, would get too many."""
    if n_levels and n_columns > MAX_COLUMNS:
        raise InputError(
            f"{subject} needs a column for each of a category's {n_levels:,} levels. That makes "
            f"{n_columns:,} input columns, and its limit is {MAX_COLUMNS}. A fit by least-squares, "
            f"robust or clusterwise takes up to {MAX_LEVELS:,} levels.",
            "too_many_levels",
            n_levels=n_levels,
            limit=MAX_COLUMNS,
        )
