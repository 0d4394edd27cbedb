"""The `Dataset` interface, and its implementation in memory."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fuzzyfit.data.dependence import (
    Dependence,
    check_time,
    convert_time,
    encode_raw_inputs,
    hash_groups,
)
from fuzzyfit.data.options import DataOptions, DroppedRows, align_to_index
from fuzzyfit.errors import InputError, Message, RowError
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import get_row_labels
from fuzzyfit.fuzzy.design_matrix import DesignMatrix, select_optional
from fuzzyfit.io.frames import as_frame
from fuzzyfit.io.reading import read_date_columns
from fuzzyfit.io.table import INDEX, Table
from fuzzyfit.solvers.autocorrelation import MIN_TIME_POINTS
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.summary.context import POSITION, FitContext, format_row_labels

MAX_ROWS_FOR_DATE_SEARCH = 50_000  # it reads the table again
NO_ROWS = "No row is left to fit: each has a missing value, or was excluded."


class Dataset(ABC):
    """Complete rows with their formula, weights, groups and labels."""

    formula: Formula | None
    options: DataOptions
    is_distributed = False

    @abstractmethod
    def fit_estimator(self, estimator: FuzzyRegressor) -> None:
        """Fit `estimator` in place."""

    @abstractmethod
    def map_reduce[Result](self, function: Callable[[InMemoryDataset], Result]) -> Result:
        """Apply `function` to each partition, and add the results. This is one pass."""

    @abstractmethod
    def with_groups(self, groups: Any) -> Dataset:
        """Return the same rows, grouped by a column's name or by one label for each row."""

    @abstractmethod
    def with_time(self, time: Any) -> Dataset:
        """Return the same rows, ordered by a column's name or by one time for each row."""

    @abstractmethod
    def get_context(self, with_dependence: bool = True) -> FitContext:
        """Return what a summary says about these rows, and about their dependence."""

    @abstractmethod
    def require_in_memory(self, task: str) -> InMemoryDataset:
        """Return this dataset, or raise an error that says that `task` cannot run on Dask."""

    def list_paths(self) -> list[Any]:
        """List the files that no output may overwrite."""
        return []

    def _make_context(self, **fields: Any) -> FitContext:
        if self.formula is not None:
            fields["formula"] = self.formula.text
            fields["response"] = self.formula.response_name
            fields["response_unit"] = self.formula.response_unit
            fields["date_columns"] = self.formula.date_columns
            if note := self.formula.describe_imputation():
                fields["notes"] += (note,)
        return FitContext(weights_column=self.options.weights_column or "", **fields)


class Split(NamedTuple):
    train: InMemoryDataset
    test: InMemoryDataset
    n_unseen: int  # test rows with a category that the training rows lack


@dataclass(frozen=True, eq=False, repr=False)
class InMemoryDataset(Dataset):
    """For arrays, `formula` is None and `table` has only the row labels.

    `row_indices` are the rows' positions in the user's table, or None if no row was dropped.
    """

    table: Table
    formula: Formula | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    options: DataOptions = field(default_factory=DataOptions)
    dropped: DroppedRows = field(default_factory=DroppedRows)
    row_indices: np.ndarray | None = None
    user_data: Any = None  # the table or path, to read a further column from
    unseen_levels: Literal["error", "average"] = "error"
    time: np.ndarray | None = None
    missing_counts: dict[str, int] = field(default_factory=dict)  # in dropped rows, by column
    # The inputs and the response, built on first use. `replace` shares it.
    _arrays: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_arrays(cls, X: Any, y: Any, sample_weight: Any = None) -> InMemoryDataset:
        inputs, response, weights = checks.check_training_data(X, y, sample_weight)
        labels = get_row_labels(X if isinstance(X, pd.DataFrame | pd.Series) else y)
        frame = pd.DataFrame(index=pd.RangeIndex(len(inputs)) if labels is None else labels)
        table = Table(frame, row_naming=POSITION if labels is None else INDEX)
        return cls(table, weights=weights, _arrays={"inputs": inputs, "y": response})

    @classmethod
    def from_raw_inputs(cls, X: Any, y: Any, sample_weight: Any = None) -> InMemoryDataset:
        """For a pipeline, whose X may hold text. The numeric inputs only reveal dependence."""
        is_pandas = isinstance(X, pd.DataFrame | pd.Series)
        if checks.is_sparse(X):
            raise InputError("X is sparse. Convert it with X.toarray().")
        if not (is_pandas or isinstance(X, FuzzyArray)):
            X = np.asarray(X)
        frame = X if is_pandas else pd.DataFrame(np.asarray(X).reshape(len(X), -1))
        values = encode_raw_inputs(pd.DataFrame(frame))
        placeholder = pd.DataFrame(values, X.index) if is_pandas else values
        dataset = cls.from_arrays(placeholder, y, sample_weight)
        return replace(dataset, _arrays={"inputs": replace(dataset.inputs, raw=X), "y": dataset.y})

    @classmethod
    def read(
        cls, data: Any, formula: Formula, options: DataOptions, allow_empty: bool = False
    ) -> InMemoryDataset:
        """Read the usable rows of a table. `formula` is left as it is, fitted or not."""
        data = as_frame(data)
        if isinstance(data, pd.DataFrame):  # the caller may go on to change theirs
            data = data.copy(deep=False)
        table = options.read_table(data, formula)
        weights = options.get_weights(data, table)
        keep_mask, dropped = options.find_dropped_rows(table, formula, weights)
        if not (allow_empty or keep_mask.any()):
            empty = [name for name, column in table.frame.items() if column.isna().all()]
            raise InputError(
                f"Column {empty[0]!r} of {table.source} is empty." if empty else NO_ROWS
            )
        groups = options.get_groups(data, table)
        time = options.get_time(data, table)
        dataset = cls(table, formula, weights, groups, options, dropped, user_data=data)
        if not keep_mask.all():
            dataset = replace(dataset[keep_mask], row_indices=np.flatnonzero(keep_mask))
        if len(dropped.missing):
            rows = replace(table, frame=table.frame[table.frame.index.isin(dropped.missing)])
            dataset = replace(dataset, missing_counts=formula.count_missing_values(rows))
        if time is not None:
            time = convert_time(pd.Series(time)[keep_mask], dataset.table)
            dataset = replace(dataset, time=time)
        if len(dataset):
            with add_row_location(dataset.table):
                checks.as_weights(dataset.weights, len(dataset))
        return dataset

    def __len__(self) -> int:
        return len(self.table.frame)

    def __repr__(self) -> str:
        return f"InMemoryDataset({len(self):,} rows)"

    def __getitem__(self, key: Any) -> InMemoryDataset:
        """Select rows by slice, mask or indices. The formula stays as it was fitted."""
        return replace(
            self,
            table=replace(self.table, frame=self.table.frame.iloc[key], original=None),
            weights=select_optional(self.weights, key),
            groups=select_optional(self.groups, key),
            time=select_optional(self.time, key),
            row_indices=select_optional(self.row_indices, key),
            _arrays={name: array[key] for name, array in list(self._arrays.items())},
        )

    @property
    def inputs(self) -> DesignMatrix:
        if "inputs" not in self._arrays:
            assert self.formula is not None
            inputs = self.formula.build_design_matrix(self.table, unseen=self.unseen_levels)
            with add_row_location(self.table):
                checks.find_missing_inputs(inputs, allow_missing=False)
            self._arrays["inputs"] = self._attach_metadata(inputs)
        return self._arrays["inputs"]

    def _attach_metadata(self, inputs: DesignMatrix) -> DesignMatrix:
        """Add the groups and the time, which is how they reach every estimator."""
        if self.formula is not None:
            inputs = _mark_dates(inputs, self.formula)
        if self.groups is not None:
            inputs = replace(inputs, groups=hash_groups(self.groups, self.table))
        if self.time is not None:
            inputs = replace(inputs, time=check_time(self.time, self.table))
        return inputs

    @property
    def y(self) -> FuzzyArray:
        if "y" not in self._arrays:
            assert self.formula is not None
            response = self.formula.build_response(self.table)
            with add_row_location(self.table):
                self._arrays["y"] = checks.as_response(response, len(self))
        return self._arrays["y"]

    @property
    def labels(self) -> pd.Index:
        return self.table.frame.index

    @cached_property
    def schema(self) -> Schema:
        return Schema.from_inputs(self.inputs, self.y.kind)

    @cached_property
    def block(self) -> Block:
        return self.schema.make_block(self.inputs, self.y, self.weights)

    @cached_property
    def dependence(self) -> Dependence:
        """The given groups and time, or else the dependence that is detected."""
        dependence = Dependence.detect(self.block, self.schema, self.options)
        if dependence.pattern.kind == "independent" and (dates := self._read_dates()) is not None:
            return dependence.detect_along_dates(dates)
        return dependence

    def _read_dates(self) -> pd.DataFrame | None:
        """Read these rows of every date column of the user's table, in the formula or not."""
        if self.formula is None or not self._can_reread():
            return None
        if not MIN_TIME_POINTS <= len(self) <= MAX_ROWS_FOR_DATE_SEARCH:
            return None
        try:
            dates = read_date_columns(self.user_data, self.formula.columns, self.options.reading)
        except InputError:  # the file has changed, but the rows that were read are still valid
            return None
        if dates.index.is_unique:
            return dates.reindex(self.labels)
        if len(dates) != self.count_user_rows():
            return None
        return dates if self.row_indices is None else dates.iloc[self.row_indices]

    def _can_reread(self) -> bool:
        return isinstance(self.user_data, pd.DataFrame) or self.list_paths() not in ([], ["-"])

    def select_subsample(self, size: int, seed: int = 0) -> InMemoryDataset:
        """Return at most `size` rows, in whole units or one period of time."""
        return self if len(self) <= size else self[self.dependence.select_subsample(size, seed)]

    def fit_estimator(self, estimator: FuzzyRegressor) -> None:
        # A copy, so that a model does not hold its design matrix until an analysis needs it.
        assert self.formula is not None
        inputs = self._attach_metadata(self.formula.build_design_matrix(self.table))
        response = self.formula.build_response(self.table)
        with add_row_location(self.table):
            estimator.fit_weighted(inputs, response, self.weights)

    def fit_copy[Estimator: FuzzyRegressor](self, estimator: Estimator) -> Estimator:
        """Return a clone of `estimator` that is fitted to these rows."""
        with add_row_location(self.table):
            return estimator.fit_copy(self.inputs, self.y, self.weights)

    def map_reduce[Result](self, function: Callable[[InMemoryDataset], Result]) -> Result:
        return function(self)

    def require_in_memory(self, task: str) -> InMemoryDataset:
        return self

    def list_paths(self) -> list[Any]:
        sources = self.user_data, self.options.scale
        return [source for source in sources if isinstance(source, str | os.PathLike)]

    def get_context(self, with_dependence: bool = True) -> FitContext:
        notes = self.table.notes
        if len(self.dropped.zero_weight):
            text = f"Dropped for a weight of 0: {format_row_labels(self.dropped.zero_weight)}."
            notes += (Message(text, "zero_weight_rows"),)
        if with_dependence and (note := self.dependence.note):
            notes += (note,)
        return self._make_context(
            source=self.table.source,
            row_naming=self.table.row_naming,
            n_rows=len(self),
            missing=self.dropped.missing,
            n_missing=len(self.dropped.missing),
            missing_counts=self.missing_counts,
            excluded=self.dropped.excluded,
            notes=notes,
        )

    def with_formula(
        self, formula: Formula, unseen_levels: Literal["error", "average"] = "error"
    ) -> InMemoryDataset:
        """Return the same rows under another fit of their formula."""
        arrays = {"y": self._arrays["y"]} if "y" in self._arrays else {}
        return replace(self, formula=formula, unseen_levels=unseen_levels, _arrays=arrays)

    def without_formula(self) -> InMemoryDataset:
        """Return the same rows, whose inputs then stay as they are in every fold."""
        if self.formula is None:
            return self
        table = replace(self.table, frame=pd.DataFrame(index=self.labels), original=None)
        arrays = {"inputs": self.inputs, "y": self.y}
        return replace(self, table=table, formula=None, _arrays=arrays)

    def with_groups(self, groups: Any) -> InMemoryDataset:
        if groups is None:
            return self
        options = replace(self.options, groups=groups)
        if isinstance(groups, str):
            labels = self._reread("groups", groups).groups
        else:
            labels = self._align_rows("groups", groups).to_numpy()
        return replace(self, groups=labels, options=options)._refresh_inputs()

    def with_time(self, time: Any) -> InMemoryDataset:
        if time is None:
            return self
        options = replace(self.options, time=time)
        if isinstance(time, str):
            values = self._reread("time", time).time
        else:
            values = convert_time(self._align_rows("time", time), self.table)
        return replace(self, time=values, options=options)._refresh_inputs()

    def _refresh_inputs(self) -> InMemoryDataset:
        arrays = dict(self._arrays)
        if "inputs" in arrays:
            arrays["inputs"] = self._attach_metadata(arrays["inputs"])
        return replace(self, _arrays=arrays)

    def count_user_rows(self) -> int:
        """Count the rows of the user's table, with those that were dropped."""
        return len(self) + sum(map(len, self.dropped))

    def _align_rows(self, option_name: str, values: Any) -> pd.Series:
        """Select this dataset's rows from one value for each row of the user's table."""
        if isinstance(self.user_data, pd.DataFrame):
            values = align_to_index(values, self.user_data.index)
        if self.row_indices is not None and np.shape(values) == (self.count_user_rows(),):
            return pd.Series(values).iloc[self.row_indices]
        if np.shape(values) != (len(self),):
            raise InputError(
                f"There are {len(self)} rows, but {option_name} has shape {np.shape(values)}."
            )
        return pd.Series(values)

    def _reread(self, option_name: str, column: str) -> InMemoryDataset:
        """Return the same rows, with `column` as their "groups" or "time"."""
        if column in self.table.frame.columns:
            values = self.table.frame[column]
            if option_name == "time":
                return replace(self, time=convert_time(values, self.table))
            return replace(self, groups=values.to_numpy())
        if self.formula is None:
            noun = "time" if option_name == "time" else "group label"
            raise InputError(f"Arrays have no column {column!r}. Give one {noun} for each row.")
        if not self._can_reread():
            raise InputError(f"The data cannot be read again for {column!r}. Pass them as data=.")
        changes: dict[str, Any] = {"groups": None, "time": None, option_name: column}
        reread = self.read(self.user_data, self.formula, replace(self.options, **changes))
        if not reread.labels.equals(self.labels):
            raise InputError(f"{self.table.source} has changed since the fit. Fit it again.")
        return reread

    def with_zero_weight(self, mask: np.ndarray) -> InMemoryDataset:
        """Return the same rows, with weight zero where `mask` is set."""
        return replace(self, weights=np.where(mask, 0.0, self.block.w))

    def drop_zero_weight(self) -> InMemoryDataset:
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]

    def split(self, train_indices: np.ndarray, test_indices: np.ndarray) -> Split:
        """Split the rows, under a formula that has seen only the training rows.

        A test row with a category that those lack gets equal weights on the known levels.
        """
        if self.formula is None or not self.formula.is_stateful:
            plain = self.without_formula()
            return Split(plain[train_indices], plain[test_indices], 0)
        unencoded = replace(self, _arrays={"y": self.y})
        train = unencoded[train_indices]
        formula = self.formula.fit(train.table)
        test = unencoded[test_indices].with_formula(formula, "average")
        return Split(train.with_formula(formula), test, test.count_unseen_levels())

    def count_unseen_levels(self) -> int:
        if self.formula is None:
            return 0
        return int(self.formula.find_unseen_levels(self.table).sum())


def _mark_dates(inputs: DesignMatrix, formula: Formula) -> DesignMatrix:
    names = formula.date_columns
    dates = tuple(column for column, name in enumerate(inputs.names) if name in names)
    return replace(inputs, dates=dates) if dates else inputs


def make_empty_table(formula: Formula) -> Table:
    return Table(pd.DataFrame(np.empty((0, len(formula.columns))), columns=formula.columns))


def infer_schema(formula: Formula) -> Schema:
    table = make_empty_table(formula)
    inputs = _mark_dates(formula.build_design_matrix(table), formula)
    return Schema.from_inputs(inputs, formula.build_response(table).kind)


@contextmanager
def add_row_location(table: Table) -> Iterator[None]:
    """Make an error about a row index in `table` name that row as the user knows it."""
    try:
        yield
    except RowError as error:
        is_known = error.location is not None or table.row_naming == POSITION
        if is_known or error.row_index >= len(table.frame):
            raise
        raise error.with_location(table.locate_row(error.row_index)) from None
