"""Lagged columns. They are computed once, on the table as read, so that dropping or splitting
rows cannot change which row a lag comes from.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, Option
from fuzzyfit.formula.expressions import Lag
from fuzzyfit.io.reading.cells import get_cell_kind, get_part_column
from fuzzyfit.io.table import Table


def add_lag_columns(table: Table, lags: Mapping[str, Lag], time: str, groups: str | None) -> Table:
    """Return `table` with a column for each of `lags`. It is missing at the start of a series."""
    frame = table.frame
    group_codes = np.zeros(len(frame), int) if groups is None else pd.factorize(frame[groups])[0]
    times = frame[time].to_numpy()
    row_indices = np.flatnonzero((group_codes >= 0) & ~pd.isna(times))
    order = row_indices[np.lexsort((times[row_indices], group_codes[row_indices]))]
    sorted_codes = group_codes[order]
    sorted_times = times[order]
    duplicate_mask = (np.diff(sorted_codes) == 0) & (sorted_times[1:] == sorted_times[:-1])
    if duplicate_mask.any():
        index = int(duplicate_mask.argmax())
        raise _make_duplicate_time_error(table, order[index], order[index + 1], time, groups)
    columns = {}
    for name, (source, steps) in lags.items():
        source_indices = np.full(len(frame), -1)
        same_group_mask = sorted_codes[steps:] == sorted_codes[:-steps]
        source_indices[order[steps:][same_group_mask]] = order[:-steps][same_group_mask]
        for part in get_cell_kind(frame, source).parts:
            values = frame[get_part_column(source, part)].values
            lagged = pd.api.extensions.take(values, source_indices, allow_fill=True)
            columns[get_part_column(name, part)] = lagged
    return replace(table, frame=frame.assign(**columns))


def _make_duplicate_time_error(
    table: Table, first_index: int, second_index: int, time: str, groups: str | None
) -> InputError:
    if groups is None:
        hint = t"If the table has several series, pass {Option('groups')}."
    else:
        hint = t"Each value of {groups!r} needs one row for each time."
    first_location = replace(table.locate_row(first_index), source="")
    return InputError(
        t"{table.locate_row(second_index)}: {time!r} is the same as in {first_location}, so lag() "
        t"cannot tell which is earlier. {hint}",
        "duplicate_time",
        column=time,
    )
