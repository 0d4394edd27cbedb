"""Converting any table in memory to a pandas DataFrame."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
lazy import narwhals as nw

from fuzzyfit.errors import InputError

_ARROW_LIBRARIES = ("polars", "pyarrow", "narwhals")


def as_frame(data: Any) -> Any:
    """Return a table in memory as a pandas DataFrame, and any other value unchanged.

    A table is a polars or Arrow table, a dict of columns, or a list of dicts. A dict of scalars
    is one row, and so is a Series whose labels are strings. Any other Series is one column.
    """
    if isinstance(data, pd.Series):
        is_row = data.index.inferred_type == "string"
        return data.to_frame().T.infer_objects() if is_row else data.to_frame()
    if isinstance(data, Mapping):
        return _convert_mapping(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    if isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    if type(data).__module__.partition(".")[0] in _ARROW_LIBRARIES:
        frame = nw.from_native(data, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if isinstance(frame, nw.DataFrame):
            return convert_arrow_table(frame.to_arrow())
    return data


def _convert_mapping(columns: Mapping[Any, Any]) -> pd.DataFrame:
    if not any(map(pd.api.types.is_list_like, columns.values())):
        return pd.DataFrame([dict(columns)])
    try:
        return pd.DataFrame(dict(columns))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The dict is not a table ({error}). Its values must be columns of one length, or the "
            "cells of one row.",
            "unsupported_source",
        ) from None


def convert_arrow_table(table: pa.Table, first_row: int = 0) -> pd.DataFrame:
    """Convert `table`, with the index and the categorical columns that pandas recorded in it.

    `first_row` is the position of its first row in the table that the metadata describe.
    """
    metadata = table.schema.pandas_metadata or {}
    # Integers with missing values would otherwise become floats, and dates Python objects.
    arrow_dtypes = {
        arrow_type: pd.ArrowDtype(arrow_type)
        for arrow_type in table.schema.types
        if pa.types.is_integer(arrow_type) or pa.types.is_date(arrow_type)
    }
    frame = table.replace_schema_metadata().to_pandas(
        types_mapper=arrow_dtypes.get, split_blocks=True
    )
    for column in metadata.get("columns", ()):
        name = column.get("field_name")
        if column["pandas_type"] == "categorical" and name in frame.columns:
            frame[name] = frame[name].astype("category")
    return _restore_index(frame, metadata, first_row)


def _restore_index(frame: pd.DataFrame, metadata: dict[str, Any], first_row: int) -> pd.DataFrame:
    stop = first_row + len(frame)
    match metadata.get("index_columns"):
        case [{"kind": "range"} as stored]:
            index = pd.RangeIndex(stored["start"], stored["stop"], stored["step"])
            if len(index) >= stop:
                return frame.set_axis(index[first_row:stop].rename(stored["name"]))
        case [_, *_] as fields if all(field in frame.columns for field in map(str, fields)):
            names = {column.get("field_name"): column["name"] for column in metadata["columns"]}
            levels = [pd.Index(frame[field].to_numpy(), name=names.get(field)) for field in fields]
            labels = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
            return frame.drop(columns=fields).set_axis(labels)
    return frame.set_axis(pd.RangeIndex(first_row, stop))


def insert_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy the index to the first columns, so that output keeps the ids of a file's rows."""
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return frame
    levels = frame.iloc[:, :0].reset_index(allow_duplicates=True).set_axis(frame.index)
    new_levels = levels.loc[:, ~levels.columns.isin(frame.columns)]
    return pd.concat([new_levels, frame], axis=1)
