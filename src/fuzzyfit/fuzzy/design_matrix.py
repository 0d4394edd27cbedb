"""The explanatory columns of a regression, with what an estimator must know about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import NOT_CODED, CodedMatrix


def select_optional(values: Any, key: Any) -> Any:
    """Return `values[key]`, or None if `values` is None."""
    return None if values is None else values[key]


@dataclass(frozen=True)
class DesignMatrix:
    """The X that an estimator receives. It has no intercept column.

    `np.asarray(X)` gives `values`, and `X[rows]` selects rows.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features)
        The inputs. For a fuzzy input, its centres. For a category, an indicator of each level.
    stored, coded
        The same, as the fields of `matrix`. The largest category may be one column of codes.
    names : tuple of str
        The name of each column.
    levels : tuple of tuple of int
        The column indices of each categorical term. Every level has an indicator, the first too.
    fuzzy : mapping of int to FuzzyArray
        The whole numbers of each fuzzy input, by column index.
    raw : array-like or None
        X as the caller gave it, for a pipeline that does its own encoding.
    groups : ndarray of shape (n_samples,) or None
        A code for each row's group, if the user gave groups. The codes are not consecutive.
    time : ndarray of shape (n_samples,) or None
        Each row's time as a number, if the user gave it. Dates are in days.
    terms : mapping of str to tuple of int, or None
        The column indices of each term of a formula.
    dates : tuple of int
        The indices of the columns that are dates.
    """

    stored: np.ndarray
    names: tuple[str, ...]
    levels: tuple[tuple[int, ...], ...] = ()
    fuzzy: Mapping[int, FuzzyArray] = field(default_factory=dict)
    raw: Any = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    terms: Mapping[str, tuple[int, ...]] | None = None
    dates: tuple[int, ...] = ()
    coded: range = NOT_CODED

    @cached_property
    def matrix(self) -> CodedMatrix:
        return CodedMatrix(self.stored, self.coded)

    @property
    def values(self) -> np.ndarray:
        return self.matrix.expanded

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def __len__(self) -> int:
        return len(self.stored)

    def with_values(self, values: np.ndarray, **changes: Any) -> DesignMatrix:
        """Return a copy with other `values`, in which every level has its own column."""
        return replace(self, stored=values, coded=NOT_CODED, **changes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        """Select rows by slice, mask or indices. `X[rows, columns]` indexes `values`."""
        if isinstance(key, tuple):
            if key[1:] != (...,):  # scikit-learn selects rows as X[rows, ...]
                return self.values[key]
            key = key[0]
        fuzzy = {column: numbers[key] for column, numbers in self.fuzzy.items()}
        raw = None if self.raw is None else getattr(self.raw, "iloc", self.raw)[key]
        groups = select_optional(self.groups, key)
        time = select_optional(self.time, key)
        return replace(
            self, stored=self.stored[key], fuzzy=fuzzy, raw=raw, groups=groups, time=time
        )

    def to_numpy(self, widths: bool = False) -> np.ndarray:
        """Return `values`. With `widths`, each fuzzy input's core and spreads follow as columns."""
        if not (widths and self.fuzzy):
            return self.values
        columns = [self.fuzzy[index].parts[1:].T for index in sorted(self.fuzzy)]
        return np.hstack([self.values, *columns])
