"""The groups and times of a dataset's rows, and what resampling must keep together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.data.options import DataOptions
from fuzzyfit.errors import InputError, Message, Option
from fuzzyfit.estimators.checks import MAX_MAGNITUDE
from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS
from fuzzyfit.io.table import Table
from fuzzyfit.solvers.autocorrelation import score_autocorrelation
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.dependence import (
    DETECTION_SAMPLE_SIZE,
    DependenceKind,
    DependencePattern,
    assign_observations,
    assign_units,
    detect_source_pattern,
)
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.solvers.sources import ArraySource

MAX_COUNT = 1e12
MAX_RAW_COLUMNS = 100
MAX_RAW_LEVELS = 20
MIN_SUBSAMPLE_UNITS = 20


@dataclass(frozen=True, eq=False)
class Dependence:
    """How the rows of a dataset in memory depend on each other."""

    pattern: DependencePattern
    block: Block
    schema: Schema
    options: DataOptions
    may_have_copies: bool = True  # False saves sorting a large table
    date_name: str = ""  # a column other than an input, along which a time series was detected

    @classmethod
    def detect(cls, block: Block, schema: Schema, options: DataOptions) -> Dependence:
        if not block.w.any():
            return cls(DependencePattern(), block, schema, options)
        source = ArraySource(block, schema)
        with single_blas_thread():
            pattern, sample = detect_source_pattern(source)
        if block.w.min() < block.w.max():
            unweighted = ArraySource(block.with_weights(np.ones(len(block))), schema)
            has_equal_rows = unweighted.sample(DETECTION_SAMPLE_SIZE, 0).w.max() > 1
        else:
            has_equal_rows = sample.w.max() > block.w[0]
        return cls(pattern, block, schema, options, bool(has_equal_rows))

    def detect_along_dates(self, dates: pd.DataFrame) -> Dependence:
        """Look for a time series along each complete column of `dates`, which are in days."""
        dates = dates.dropna(axis="columns")
        has_weight = self.block.w > 0
        block = self.block[has_weight]
        with single_blas_thread():
            scores = [
                score_autocorrelation(block, days[has_weight], dates.shape[1])
                for days in dates.to_numpy(dtype=float).T
            ]
        if not any(scores):
            return self
        days = dates.iloc[:, np.argmax(scores)]
        return replace(
            self,
            pattern=replace(self.pattern, kind="time"),
            block=replace(self.block, time=days.to_numpy(dtype=float)),
            date_name=str(days.name),
        )

    @property
    def kind(self) -> DependenceKind:
        """As in `DependencePattern`."""
        is_undecided = self.pattern.kind == "independent" and self.may_have_copies
        return "copies" if is_undecided and self.n_units < len(self.block) else self.pattern.kind

    @property
    def has_counts(self) -> bool:
        """Whether each weight counts independent observations, as in a frequency table."""
        if self.kind != "independent" or not self.pattern.has_chance_ties:
            return False
        weights = self.block.w
        return bool(1 < weights.max() < MAX_COUNT and (weights == weights.round()).all())

    @cached_property
    def units(self) -> np.ndarray:
        """A code from 0 for each row: its group, its period of time, or its set of copies."""
        with single_blas_thread():
            return assign_units(self.block, self.pattern)

    @property
    def n_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    @cached_property
    def observations(self) -> np.ndarray:
        """A code from 0 for each row, which only copies share."""
        if self.pattern.kind == "independent":
            return self.units
        return assign_observations(self.block, self.pattern)

    @property
    def time(self) -> np.ndarray | None:
        """Each row's time, given or detected, or None."""
        return self.pattern.get_time(self.block)

    @property
    def note(self) -> Message | None:
        """What is done about the dependence, or None for independent rows."""
        if self.kind == "independent":
            return None
        if self.kind == "copies":
            n_rows = len(self.block)
            text = (
                f"{n_rows - self.n_units:,} of {n_rows:,} rows repeat an earlier row exactly. "
                "Validation and intervals count a row and its copies as one observation."
            )
            return Message(text, "duplicate_rows", kind="copies", n_units=self.n_units)
        return describe_pattern(
            self.pattern, self.schema, self.options, self.n_units, self.date_name
        )

    def select_subsample(self, size: int, seed: int = 0) -> np.ndarray:
        """Return the sorted indices of at most `size` rows: whole units, or the latest period.

        Units too large for MIN_SUBSAMPLE_UNITS to fit are thinned.
        """
        n_rows = len(self.block)
        if n_rows <= size:
            return np.arange(n_rows)
        rng = np.random.default_rng(seed)
        rows = rng.permutation(n_rows)
        keys = rng.permutation(self.n_units)[self.units] if self.time is None else -self.time
        _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        max_unit_rows = max(size // min(len(counts), MIN_SUBSAMPLE_UNITS), 1)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        ranks = np.arange(n_rows) - np.repeat(np.cumsum(counts) - counts, counts)
        rows = rows[ranks < max_unit_rows]
        if len(rows) > size:
            rows = rows[codes[rows] < codes[rows[size]]]
        return np.sort(rows)


def describe_pattern(
    pattern: DependencePattern,
    schema: Schema,
    options: DataOptions,
    n_units: int | None = None,
    date_name: str = "",
) -> Message | None:
    """Say what is done about `pattern`. On Dask, `n_units` is not known."""
    count = "" if n_units is None else f"{n_units:,} "
    groups = f"{count}groups"
    if options.groups_column:
        groups += f" of {options.groups_column}"
    time = options.time_column or "time"
    forward = "Validation predicts later rows from earlier ones"
    match pattern.kind:
        case "groups":
            text = t"Validation and intervals treat the {groups} as the independent units."
        case "panel":
            text = t"The rows form {groups}, ordered by {time}. {forward} of other groups."
        case "time" if pattern.time_column is None and not date_name:
            text = t"The rows are ordered by {time}. {forward}, and intervals allow for "
            text += t"autocorrelation."
        case "time":
            time = date_name or schema.names[pattern.time_column or 0]
            text = t"The residuals are autocorrelated along {time}, so the rows are treated as a "
            text += t"time series. {forward}. Pass {Option('time')} or {Option('groups')} to "
            text += t"describe the rows yourself."
        case "replicates":
            text = t"Rows with equal inputs have similar residuals, so they are treated as "
            text += t"replicates: validation and intervals use the {count}distinct inputs as the "
            text += t"independent units. Pass {Option('groups')} to name the units yourself."
        case _:
            return None
    return Message(text, "dependence", kind=pattern.kind, n_units=n_units)


def encode_raw_inputs(frame: pd.DataFrame) -> np.ndarray:
    """Return finite columns in which to detect dependence. Equal rows, and no others, are equal."""
    columns = []
    is_exact = frame.shape[1] <= MAX_RAW_COLUMNS
    for _, column in frame.iloc[:, :MAX_RAW_COLUMNS].infer_objects().items():
        if column.dtype.kind in "biufM":
            values = convert_time(column, Table(frame))
            is_valid = np.abs(values) < MAX_MAGNITUDE
            columns.append(np.where(is_valid, values, 0.0))
            is_exact &= bool(is_valid.all())
            continue
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        if len(levels) <= MAX_RAW_LEVELS:
            columns += [codes == code for code in range(1, len(levels))]
        else:
            is_exact = False
    if not (is_exact and 0 < len(columns) < MAX_COLUMNS):
        hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        columns = [*columns[: MAX_COLUMNS - 1], hashes / 2.0**64]
    return np.array(columns, dtype=float).T


def hash_groups(labels: np.ndarray, table: Table) -> np.ndarray:
    """Return a code for each row that depends only on its label, as in any other partition."""
    codes, distinct = pd.factorize(labels)
    if (codes < 0).any():
        location = table.locate_row(int(codes.argmin()))
        raise InputError(t"{location}: the group is missing. Give every row a group.")
    texts = np.array([_format_label(label) for label in distinct.tolist()], dtype=object)
    return pd.util.hash_array(texts, categorize=False)[codes]


def _format_label(label: Any) -> str:
    """One partition may read as 7 what another reads as 7.0 or "7"."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def convert_time(values: Any, table: Table) -> np.ndarray:
    """Return numbers in the order of `values`. Dates become days, and a missing value NaN."""
    column = pd.Series(values).reset_index(drop=True).infer_objects()
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered:
            return np.where(column.isna(), np.nan, column.cat.codes)
        column = column.astype(object).infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind != "M":
        numbers = pd.to_numeric(column, errors="coerce")
        if 2 * numbers.count() > column.count():
            _check_parsed(column, numbers, table)
            return numbers.to_numpy(dtype=float, na_value=np.nan)
    dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
    _check_parsed(column, dates, table)
    days = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1).as_unit("s")
    return days.to_numpy(dtype=float, na_value=np.nan)


def _check_parsed(column: pd.Series, parsed: pd.Series, table: Table) -> None:
    invalid_mask = (parsed.isna() & column.notna()).to_numpy()
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        raise InputError(
            t"{table.locate_row(row)}: the time {column[row]!r} is not a number, or a date such "
            t"as 2024-03-31.",
            "invalid_time",
        )


def check_time(time: np.ndarray, table: Table) -> np.ndarray:
    invalid_mask = ~np.isfinite(time)
    if invalid_mask.any():
        location = table.locate_row(int(invalid_mask.argmax()))
        text = t"{location}: the time is missing or infinite. Give every row a time."
        raise InputError(text, "missing_time")
    return time
