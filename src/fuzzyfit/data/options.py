"""How a table is read, and which of its rows count for how much."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, suggest_name
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.construction import as_float_array
from fuzzyfit.io.table import SPREADSHEET_ROW, ReadOptions, Table

READ_OPTION_NAMES = tuple(option.name for option in fields(ReadOptions))


class DroppedRows(NamedTuple):
    """The labels of the rows that a fit does not use, by cause."""

    excluded: Any = ()
    missing: Any = ()
    zero_weight: Any = ()


@dataclass(frozen=True)
class DataOptions:
    """`weights`, `groups` and `time` are each a column's name, or one value for each row."""

    reading: ReadOptions = field(default_factory=ReadOptions)
    weights: Any = None
    exclude: Any = None
    groups: Any = None
    time: Any = None
    limits: tuple[Any, Any] | None = None  # the (low, high) bounds of the response
    scale: Any = None  # as the user gave it; if it is a path, no output may overwrite it

    @property
    def weights_column(self) -> str | None:
        return self.weights if isinstance(self.weights, str) else None

    @property
    def groups_column(self) -> str | None:
        return self.groups if isinstance(self.groups, str) else None

    @property
    def time_column(self) -> str | None:
        return self.time if isinstance(self.time, str) else None

    def list_columns(self, formula: Formula) -> list[str]:
        names = (*formula.columns, self.weights_column, self.groups_column, self.time_column)
        return [name for name in dict.fromkeys(names) if name is not None]

    def read_table(self, data: Any, formula: Formula) -> Table:
        numeric = [self.weights_column] if self.weights_column else []
        categorical = [self.groups_column] if self.groups_column else []
        return formula.read_table(
            data, self.reading, numeric=numeric, categorical=categorical, time=self.time_column
        )

    def get_weights(self, data: Any, table: Table) -> np.ndarray | None:
        if self.weights is None:
            return None
        values = _get_row_values("weights", self.weights, data, table)
        return np.array(as_float_array(values, "weights"))

    def get_groups(self, data: Any, table: Table) -> np.ndarray | None:
        if self.groups is None:
            return None
        return np.asarray(_get_row_values("groups", self.groups, data, table))

    def get_time(self, data: Any, table: Table) -> Any:
        return None if self.time is None else _get_row_values("time", self.time, data, table)

    def find_dropped_rows(
        self, table: Table, formula: Formula, weights: np.ndarray | None
    ) -> tuple[np.ndarray, DroppedRows]:
        """Return a mask of the rows to keep, and the others under the first cause that applies."""
        masks = {"missing": ~formula.find_complete_rows(table)}
        if self.exclude is not None:
            masks = {"excluded": _find_rows_by_label(table, self.exclude), **masks}
        if weights is not None:
            masks["missing"] |= np.isnan(weights)
            masks["zero_weight"] = weights == 0
        keep_mask = np.ones(len(table.frame), dtype=bool)
        dropped = {}
        for cause, mask in masks.items():
            mask &= keep_mask
            if mask.any():
                dropped[cause] = table.frame.index[mask]
                keep_mask &= ~mask
        return keep_mask, DroppedRows(**dropped)


def make_read_options(keywords: dict[str, Any]) -> ReadOptions:
    for name in keywords:
        if name not in READ_OPTION_NAMES:
            hint = suggest_name(name, READ_OPTION_NAMES)
            raise InputError(f"There is no option {name!r}. {hint}")
    return ReadOptions(**keywords)


def pop_read_options(keywords: dict[str, Any]) -> ReadOptions:
    names = [name for name in READ_OPTION_NAMES if name in keywords]
    return ReadOptions(**{name: keywords.pop(name) for name in names})


def align_to_index(values: Any, index: pd.Index) -> Any:
    """Match a Series that has every label of `index` by label, as pandas users expect."""
    has_labels = isinstance(values, pd.Series) and values.index.is_unique and index.is_unique
    return values.reindex(index) if has_labels and index.isin(values.index).all() else values


def _get_row_values(option_name: str, option: Any, data: Any, table: Table) -> Any:
    if isinstance(option, str):
        return table.frame[option]
    values = align_to_index(option, data.index) if isinstance(data, pd.DataFrame) else option
    if np.shape(values) != (len(table.frame),):
        raise InputError(
            f"{option_name} must be a column's name, or one value for each of the "
            f"{len(table.frame):,} rows, but it has shape {np.shape(values)}."
        )
    return values


def _find_rows_by_label(table: Table, labels: Any) -> np.ndarray:
    """Return a mask of the rows with these labels. The text "7" also names the row 7."""
    index = table.frame.index
    is_scalar = isinstance(labels, str) or not isinstance(labels, Iterable)
    labels = [labels] if is_scalar else list(labels)
    if any(isinstance(label, bool | np.bool_) for label in labels):
        raise InputError("exclude takes the labels of rows, not a mask. Use table.index[mask].")
    if any(isinstance(label, str) for label in labels) or index.inferred_type == "string":
        index = index.map(str)
        labels = list(map(str, labels))
    mask = index.isin(labels)
    matched = set(index[mask])
    naming = "row" if table.row_naming == SPREADSHEET_ROW else f"row with {table.row_naming}"
    for label in labels:
        if label not in matched:
            raise InputError(
                f"Cannot exclude {label}: {table.source} has no {naming} {label} among its data, "
                f"which run from {index[0]} to {index[-1]}."
            )
    return mask
