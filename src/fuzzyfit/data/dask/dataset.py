"""A `Dataset` on Dask: each of a solver's sums is one pass over the partitions."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from fuzzyfit.data.dask.files import FilePartitions, TextChunk
from fuzzyfit.data.dask.partitions import FileNotes, Partitions
from fuzzyfit.data.dataset import NO_ROWS, Dataset, InMemoryDataset, infer_schema, make_empty_table
from fuzzyfit.data.dependence import describe_pattern
from fuzzyfit.data.options import DataOptions
from fuzzyfit.errors import InputError, Message, Option
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.formula import Formula
from fuzzyfit.io.table import DROP_IF_FOUND, INDEX, Table
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.dependence import DependencePattern, detect_source_pattern, get_given_kind
from fuzzyfit.solvers.sources import BlockSource
from fuzzyfit.summary.context import FitContext
lazy from fuzzyfit.data.dask.frames import FramePartitions  # dask.dataframe is slow to import

type MapReduce = Callable[[Callable[[InMemoryDataset], Any]], Any]


def open_partitions(data: Any) -> Partitions:
    if isinstance(data, Partitions):
        return data
    if isinstance(data, str | os.PathLike):
        return FilePartitions(data)
    return FramePartitions(data)


@dataclass(frozen=True)
class _PassResult:
    """A function's result, which may be None, and the row counts that every pass finds."""

    value: Any
    n_rows: int
    n_missing: int
    n_zero_weight: int
    notes: FileNotes
    missing_counts: Counter[str]

    def __add__(self, other: _PassResult) -> _PassResult:
        values = [value for value in (self.value, other.value) if value is not None]
        return _PassResult(
            values[0] + values[1] if len(values) == 2 else next(iter(values), None),
            self.n_rows + other.n_rows,
            self.n_missing + other.n_missing,
            self.n_zero_weight + other.n_zero_weight,
            self.notes + other.notes,
            self.missing_counts + other.missing_counts,
        )


class DaskDataset(Dataset):
    """A table in partitions. Each pass reads it again."""

    is_distributed = True
    formula: Formula

    def __init__(self, data: Any, formula: Formula, options: DataOptions) -> None:
        if options.exclude is not None:
            raise InputError("Rows cannot be excluded by name on Dask. Filter the table instead.")
        if options.weights is not None and options.weights_column is None:
            raise InputError("On Dask, weights must be the name of a column.")
        if options.groups is not None and options.groups_column is None:
            raise InputError("On Dask, groups must be the name of a column.")
        if options.time is not None and options.time_column is None:
            raise InputError("On Dask, time must be the name of a column.")
        formula.check_blockwise()
        self.partitions = open_partitions(data)
        self.formula = formula
        self.options = options
        self._counts: _PassResult | None = None

    def fit_formula(self) -> DaskDataset:
        # A first partition of only numbers shows that no column is a category, which saves a pass.
        first_task = self.partitions.make_tasks(*self._make_request(_has_only_numbers))[:1]
        (first,) = self.partitions.compute(first_task)
        formula = fit_formula(self.map_reduce, self.formula, bool(first and first.value))
        return DaskDataset(self.partitions, formula, self.options)

    def fit_estimator(self, estimator: FuzzyRegressor) -> None:
        estimator.fit_source(self.source)

    @cached_property
    def source(self) -> DaskSource:
        return DaskSource(self.map_reduce, self.formula)

    @cached_property
    def dependence(self) -> tuple[DependencePattern, Block]:
        """The pattern and a sample of the rows. Detection takes passes, so a fit never asks."""
        return detect_source_pattern(self.source)

    def map_reduce(self, function: Callable[[InMemoryDataset], Any]) -> Any:
        total = self.partitions.map_reduce(*self._make_request(function))
        if total is None or not total.n_rows:
            raise InputError(NO_ROWS)
        self._counts = replace(total, value=None)
        return total.value

    def with_groups(self, groups: Any) -> DaskDataset:
        if groups is None:
            return self
        return DaskDataset(self.partitions, self.formula, replace(self.options, groups=groups))

    def with_time(self, time: Any) -> DaskDataset:
        if time is None:
            return self
        return DaskDataset(self.partitions, self.formula, replace(self.options, time=time))

    def require_in_memory(self, task: str) -> InMemoryDataset:
        raise InputError(
            t"{task} needs the rows in memory, so it does not run on Dask. Pass a sample of them "
            t"as {Option('data')}.",
            "needs_memory",
        )

    def get_context(self, with_dependence: bool = True) -> FitContext:
        if self._counts is None:
            self.map_reduce(len)
        assert self._counts is not None
        notes = self._counts.notes.get_messages()
        if n_zero_weight := self._counts.n_zero_weight:
            text = f"Rows dropped for a weight of 0: {n_zero_weight:,}."
            notes += (Message(text, "zero_weight_rows"),)
        kind = get_given_kind(self.options.groups, self.options.time) or "independent"
        note = describe_pattern(DependencePattern(kind), self.source.schema, self.options)
        if with_dependence and note:
            notes += (note,)
        # Each partition may count its rows from 0, so their labels would name no one row.
        return self._make_context(
            source=self.partitions.source,
            row_naming=self.options.reading.id or INDEX,
            n_rows=self._counts.n_rows,
            n_missing=self._counts.n_missing,
            missing_counts=dict(self._counts.missing_counts.most_common()),
            notes=notes,
        )

    def _make_request(self, function: Callable[[InMemoryDataset], Any]) -> tuple[Any, list[str]]:
        columns = self.options.list_columns(self.formula)
        if self.options.reading.id:
            columns.append(self.options.reading.id)
        return partial(_apply_to_partition, self.options, self.formula, function), columns


class DaskSource(BlockSource):
    def __init__(self, map_reduce: MapReduce, formula: Formula) -> None:
        super().__init__(infer_schema(formula))
        self._map_reduce = map_reduce
        self._formula = formula

    def map_reduce(self, function: Callable[..., Any], *arguments: Any) -> Any:
        total = self._map_reduce(
            partial(_apply_to_block, self._formula, self.schema, function, arguments)
        )
        if total is None:
            raise InputError(NO_ROWS)
        return total


def fit_formula(map_reduce: MapReduce, formula: Formula, has_only_numbers: bool) -> Formula:
    """Return the formula with the categories and constants of all the rows."""
    return formula.fit_blocks(
        lambda function: map_reduce(partial(_apply_to_table, function)),
        make_empty_table(formula).frame if has_only_numbers else None,
    )


def _apply_to_partition(
    options: DataOptions, formula: Formula, function: Any, data: Any
) -> _PassResult:
    total_row = options.reading.total_row
    if isinstance(data, TextChunk) and not data.ends_file:
        total_row = "keep"
    elif total_row == "drop":
        if not isinstance(data, TextChunk):
            raise InputError("On Dask, only CSV files can have a row of totals dropped.")
        total_row = DROP_IF_FOUND
    options = replace(options, reading=replace(options.reading, total_row=total_row))
    dataset = InMemoryDataset.read(data, formula, options, allow_empty=True)
    return _PassResult(
        function(dataset),
        len(dataset),
        len(dataset.dropped.missing),
        len(dataset.dropped.zero_weight),
        FileNotes.from_table(dataset.table),
        Counter(dataset.missing_counts),
    )


def _apply_to_block(
    formula: Formula, schema: Schema, function: Any, arguments: Any, dataset: InMemoryDataset
) -> Any:
    if not len(dataset):
        return None
    dataset = dataset.with_formula(formula)
    return function(schema.make_block(dataset.inputs, dataset.y, dataset.weights), *arguments)


def _apply_to_table(function: Callable[[Table], Any], dataset: InMemoryDataset) -> Any:
    return function(dataset.table)


def _has_only_numbers(dataset: InMemoryDataset) -> bool:
    if dataset.table.date_columns:
        return False
    return bool(len(dataset)) and all(dtype.kind in "biuf" for dtype in dataset.table.frame.dtypes)
