"""Reducing raw readings to one fuzzy number for each group or period."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzyfit.data.options import make_read_options
from fuzzyfit.errors import InputError, Message, Option, emit_warning, suggest_name
from fuzzyfit.io.quoting import format_term
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.reading.column_types import sample_texts
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest
from fuzzyfit.io.reading.sources import load_raw_table
from fuzzyfit.io.table import ReadOptions, Table
from fuzzyfit.summary.context import format_row_labels
from fuzzyfit.tabular.quantiles import compute_group_quantiles

# The frequency of each period in pandas. A week runs from Monday to Sunday.
PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_SUFFIXES = {
    2: ("low", "high"),
    3: ("low", "mode", "high"),
    4: ("low", "core_low", "core_high", "high"),
}
_UTC_OFFSET_PATTERN = re.compile(r"(:\d\d(?:\.\d+)?) ?[-+]\d\d(?::?\d\d)?\s*$")
_HOURS_PER_DAY = 24
_HOUR_TOLERANCE = 1e-8  # a whole hour, measured in days, may round to just below itself


class _Key(NamedTuple):
    """A column to group by."""

    codes: np.ndarray  # for each row, an index into `levels`, or -1 for a missing value
    levels: pd.Index  # in ascending order


def aggregate(
    data: Any,
    by: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    *,
    time: str | None = None,
    period: str | None = None,
    quantiles: Sequence[float] = (0, 0.5, 1),
    outer: Sequence[float] | None = None,
    **read_options: Any,
) -> pd.DataFrame:
    """Reduce the readings of each group or period to one fuzzy number.

    Parameters
    ----------
    data : DataFrame or path
        One reading in each row. It takes the same tables and options as `fit`.
    by : str or list of str, optional
        The columns whose values define a group.
    columns : str or list of str
        The numeric columns to reduce. Their missing values are skipped.
    time : str, optional
        A column of dates, to group by its `period` too.
    period : {"hour", "day", "week", "month", "quarter", "year"}, optional
        The default is "day".
    quantiles : sequence of float, default=(0, 0.5, 1)
        Ascending levels from 0 to 1: two for an interval, three for a triangle, four for a
        trapezoid. The default is the minimum, the median and the maximum.
    outer : (float, float), optional
        The levels of a second, wider layer.

    Returns
    -------
    DataFrame
        One row for each group, in ascending order. It has the `by` columns, the start of the
        period as `time`, and for a column temp, `temp_low`, `temp_mode`, `temp_high` and
        `temp_count`. ``attrs["terms"]`` maps each of `columns` to its formula term.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> readings = {"station": ["a", "a", "a", "b"], "temp": [3.0, 9.0, 4.0, 7.0]}
    >>> table = ff.aggregate(readings, by="station", columns="temp")
    >>> table.iloc[0].tolist()[:4] == ["a", 3.0, 4.0, 9.0]
    True
    >>> table.attrs["terms"]
    {'temp': 'bounds(temp_low, temp_mode, temp_high)'}
    """
    options = make_read_options(read_options)
    frame, _ = aggregate_table(data, by, columns, time, period, quantiles, outer, options)
    return frame


def aggregate_table(
    data: Any,
    by: str | Sequence[str],
    columns: str | Sequence[str],
    time: str | None,
    period: str | None,
    quantiles: Sequence[float],
    outer: Sequence[float] | None,
    options: ReadOptions,
) -> tuple[pd.DataFrame, Table]:
    """As `aggregate`. Also return the table that was read, for its notes and its dialect."""
    key_names = [name for name in _convert_to_names(by) if name != time]
    value_names = _convert_to_names(columns)
    levels = _check_levels(quantiles, outer)
    _check_selection(key_names, value_names, time, period, list(levels))
    table, keys = _read_columns(data, key_names, value_names, time, options)
    if time is not None:
        keys[time] = _encode_periods(table.frame[time].to_numpy(), period or "day")
    row_selection = _select_keyed_rows(keys, table)
    keys = {name: key._replace(codes=key.codes[row_selection]) for name, key in keys.items()}
    group_codes, group_keys = _combine_keys(keys)
    group_sizes = np.bincount(group_codes, minlength=len(group_keys))
    statistics: dict[str, np.ndarray] = {}
    for name in value_names:
        values = table.frame[name].to_numpy()[row_selection]
        level_values = np.array(list(levels.values()))
        ends, counts = compute_group_quantiles(values, group_codes, group_sizes, level_values)
        statistics |= {f"{name}_{suffix}": end for suffix, end in zip(levels, ends)}
        statistics[f"{name}_count"] = counts
    frame = pd.concat([group_keys, pd.DataFrame(statistics)], axis=1)
    frame = frame[group_sizes > 0].reset_index(drop=True)
    frame.attrs["terms"] = {name: _format_bounds(name, list(levels)) for name in value_names}
    return frame, replace(table, dialect=replace(table.dialect, untyped=False))


def _convert_to_names(names: Any) -> list[str]:
    if names is None:
        return []
    return list(dict.fromkeys(map(str, names if pd.api.types.is_list_like(names) else [names])))


def _check_levels(quantiles: Any, outer: Any) -> dict[str, float]:
    """Return the level of each output column by its suffix, in ascending order."""
    inner_levels = _convert_to_levels(quantiles)
    if len(inner_levels) not in _SUFFIXES or not _is_ascending([0, *inner_levels, 1]):
        raise InputError(
            t"{Option('quantiles')} must be 2, 3 or 4 ascending levels from 0 to 1, not "
            t"{quantiles!r}.",
            "invalid_quantiles",
        )
    levels = dict(zip(_SUFFIXES[len(inner_levels)], inner_levels))
    if outer is None:
        return levels
    outer_levels = _convert_to_levels(outer)
    chain = [0, *outer_levels[:1], *inner_levels, *outer_levels[1:], 1]
    if len(outer_levels) != 2 or not _is_ascending(chain):
        raise InputError(
            t"{Option('outer')} must be 2 levels from 0 to 1 that enclose "
            t"{Option('quantiles', tuple(inner_levels))}, not {outer!r}.",
            "invalid_quantiles",
        )
    return {"outer_low": outer_levels[0], **levels, "outer_high": outer_levels[1]}


def _convert_to_levels(levels: Any) -> list[float]:
    try:
        return [float(level) for level in levels]
    except TypeError, ValueError:
        return []


def _is_ascending(levels: list[float]) -> bool:
    return bool((np.diff(levels) >= 0).all())


def _check_selection(
    key_names: list[str],
    value_names: list[str],
    time: str | None,
    period: str | None,
    suffixes: list[str],
) -> None:
    if not value_names:
        raise InputError(t"Pass {Option('columns')} to name the columns of readings.")
    if period is not None and period not in PERIODS:
        raise InputError(f"Unknown period {period!r}. {suggest_name(period, PERIODS)}")
    if period is not None and time is None:
        raise InputError(t"{Option('period')} needs a column of dates. Pass {Option('time')}.")
    if not key_names and time is None:
        raise InputError(t"Pass {Option('by')} or {Option('time')} to define the groups.")
    output_names = [f"{name}_{suffix}" for name in value_names for suffix in (*suffixes, "count")]
    names = pd.Index([*key_names, time, *value_names]).dropna()
    if names.has_duplicates:
        name = names[names.duplicated()][0]
        raise InputError(f"Column {name!r} cannot both define the groups and be aggregated.")
    names = pd.Index([*key_names, time, *output_names]).dropna()
    if names.has_duplicates:
        name = names[names.duplicated()][0]
        raise InputError(f"The result would have two columns named {name!r}. Rename one.")


def _read_columns(
    data: Any, key_names: list[str], value_names: list[str], time: str | None, options: ReadOptions
) -> tuple[Table, dict[str, _Key]]:
    """Read the table. Keys keep their type. Those in text files and workbooks are read as text."""
    time_names = [] if time is None else [time]
    id_names = [] if options.id is None else [options.id]
    text_names = [*key_names, *time_names, *id_names]
    names = tuple(dict.fromkeys([*text_names, *value_names]))
    raw = load_raw_table(data, ReadRequest(names, text_names, options, all_columns=False))
    if time is not None:
        _remove_time_zone(raw, time)
    typed_names = [
        name
        for name in key_names
        if not raw.is_spreadsheet and raw.get_column(name).dtype.kind != "O"
    ]
    text_names = [name for name in key_names if name not in typed_names]
    columns = [*text_names, *time_names, *value_names]
    table = read_table(
        raw, columns, options, text=text_names, numeric=value_names, dates=time_names
    )
    keys = {}
    for name in key_names:
        if name in typed_names:
            keys[name] = _Key(*pd.factorize(raw.get_column(name), sort=True))
            continue
        categorical = table.frame[name].array
        levels = categorical.categories
        keys[name] = _Key(
            categorical.codes, _restore_numbers(levels) if raw.is_spreadsheet else levels
        )
    return table, keys


def _remove_time_zone(raw: RawTable, name: str) -> None:
    """A day of readings starts at local midnight."""
    column = raw.get_column(name)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_localize(None)
    elif column.dtype.kind == "O" and any(map(_UTC_OFFSET_PATTERN.search, sample_texts(column))):
        column = column.astype("str").str.replace(_UTC_OFFSET_PATTERN.pattern, r"\1", regex=True)
    else:
        return
    raw.cells = raw.cells.copy(deep=False)
    raw.cells.isetitem(raw.column_indices[name], column)


def _restore_numbers(levels: pd.Index) -> pd.Index:
    """Convert to numbers, unless that would alter a code such as 007."""
    numbers = pd.to_numeric(levels, errors="coerce")
    is_lossless = (numbers.astype(str).str.removesuffix(".0") == levels).all()
    return numbers if is_lossless else levels


def _encode_periods(days: np.ndarray, period: str) -> _Key:
    """Return the start of each row's period. Only distinct hours or days become timestamps."""
    hours_per_step = 1 if period == "hour" else _HOURS_PER_DAY
    steps = np.floor((days * _HOURS_PER_DAY + _HOUR_TOLERANCE) / hours_per_step)
    step_codes, distinct_steps = pd.factorize(steps)
    hours = (distinct_steps * hours_per_step).astype(np.int64).astype("datetime64[h]")
    starts = pd.DatetimeIndex(hours).to_period(PERIODS[period]).start_time
    period_codes, levels = pd.factorize(starts, sort=True)
    return _Key(np.append(period_codes, -1)[step_codes], levels)


def _select_keyed_rows(keys: dict[str, _Key], table: Table) -> np.ndarray | slice:
    """Return the rows that belong to a group, and warn of the others."""
    incomplete_names = [name for name, key in keys.items() if key.codes.min() < 0]
    if not incomplete_names:
        return slice(None)
    missing_mask = np.any([keys[name].codes < 0 for name in incomplete_names], axis=0)
    cause = f"a missing value in {' or '.join(map(repr, incomplete_names))}"
    if missing_mask.all():
        raise InputError(f"Every row of {table.source} has {cause}.", "empty_table")
    labels = format_row_labels(table.frame.index[missing_mask])
    text = f"Dropped for {cause}: {labels} (by {table.row_naming})."
    emit_warning(Message(text, "missing_group", row_count=int(missing_mask.sum())))
    return ~missing_mask


def _combine_keys(keys: dict[str, _Key]) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's group, and each group's keys in ascending order. Some may have no row."""
    (first_name, first_key), *other_keys = keys.items()
    group_codes = first_key.codes.astype(np.int64)
    group_keys = pd.DataFrame({first_name: first_key.levels})
    for name, key in other_keys:
        level_count = len(key.levels)
        group_codes *= level_count
        group_codes += key.codes
        if len(group_keys) * level_count <= len(group_codes):
            pairs = np.arange(len(group_keys) * level_count)
        else:  # most combinations have no row
            group_codes, pairs = pd.factorize(group_codes, sort=True)
        group_keys = group_keys.take(pairs // level_count).reset_index(drop=True)
        group_keys[name] = key.levels.take(pairs % level_count)
    return group_codes, group_keys


def _format_bounds(name: str, suffixes: list[str]) -> str:
    inner = [f"{name}_{suffix}" for suffix in suffixes if not suffix.startswith("outer")]
    outer = [f"{name}_{suffix}" for suffix in suffixes if suffix.startswith("outer")]
    return format_term("bounds", inner, outer)
