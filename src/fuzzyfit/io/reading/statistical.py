"""Loading the data files of R, SPSS and Stata, with their dates and value labels."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyreadstat
lazy import rdata

from fuzzyfit.errors import InputError, Message, Option, suggest_name
from fuzzyfit.io.frames import insert_index_columns
from fuzzyfit.io.reading.headers import find_header
from fuzzyfit.io.reading.raw_table import ReadRequest, quote_cells

R_WORKSPACE_SUFFIXES = (".rda", ".rdata")
PROGRAMS = {
    ".rds": "R",
    ".rda": "R",
    ".rdata": "R",
    ".sav": "SPSS",
    ".zsav": "SPSS",
    ".dta": "Stata",
}


def load_statistical_file(
    content: bytes, suffix: str, source: str, request: ReadRequest, notes: list[Message]
) -> pd.DataFrame:
    """Load a file whose `suffix` is in `PROGRAMS`."""
    program = PROGRAMS[suffix]
    encoding = request.options.encoding
    try:
        if program == "R":
            frames = _read_r_frames(content, suffix, encoding)
            frame = _select_frame(frames, source, request, notes)
            for index in np.flatnonzero(frame.dtypes == np.float64):
                frame.isetitem(index, _convert_to_float(frame.iloc[:, index].to_numpy()))
            return insert_index_columns(frame) if request.all_columns else frame
        read_file = pyreadstat.read_sav if program == "SPSS" else pyreadstat.read_dta
        frame, metadata = read_file(io.BytesIO(content), encoding=encoding)
    except InputError, MemoryError:
        raise
    except Exception as error:  # neither library has one exception type for invalid files
        raise InputError(
            f"Cannot read {source} as a data file of {program} ({str(error)[:100]!r}).",
            "corrupt_file",
        ) from None
    for name, labels in metadata.variable_value_labels.items():
        frame[name] = _apply_value_labels(frame[name], labels)
        is_used = not request.names or find_header([[name]], request.names).match_count
        if is_used and frame[name].dtype.kind in "iuf" and frame[name].isin(list(labels)).any():
            notes.append(_make_partial_labels_note(name, labels))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))  # both programs count from 1


def _apply_value_labels(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Return a categorical if every value has a label. A partly labelled column is a quantity."""
    if not column.dropna().isin(list(labels)).all():
        return column
    levels = list(dict.fromkeys(labels.values()))
    return column.map(labels).astype(pd.CategoricalDtype(levels))


def _make_partial_labels_note(name: str, labels: Mapping[Any, str]) -> Message:
    pairs = quote_cells(*(f"{value} = {label}" for value, label in labels.items()))
    text = (
        f"Read {name!r} as numbers, because only some of its values have labels: {pairs}. If "
        "those are codes for missing values, declare them as missing in the file."
    )
    return Message(text, "partial_value_labels", column=name)


def _read_r_frames(content: bytes, suffix: str, encoding: str | None) -> dict[str, pd.DataFrame]:
    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": _convert_r_dates,
        "POSIXct": _convert_r_timestamps,
        "haven_labelled": _convert_r_labelled,
        "integer64": _convert_r_integer64,
    }
    # rdata warns of each subclass, such as a tibble, that it converts as its base class.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        parsed = rdata.parser.parse_data(content)
        value = rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
    objects = value if isinstance(value, dict) else {suffix: value}
    return {str(name): item for name, item in objects.items() if isinstance(item, pd.DataFrame)}


def _convert_to_float(values: Any) -> np.ndarray:
    """Replace R's NA, a signalling NaN on which NumPy's arithmetic warns, by a quiet one."""
    floats = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    return np.where(np.isnan(floats), np.nan, floats)


def _convert_r_dates(values: Any, attributes: Mapping[str, Any]) -> Any:
    days = pa.array(np.floor(_convert_to_float(values)), from_pandas=True)
    return pd.arrays.ArrowExtensionArray(days.cast(pa.int32()).cast(pa.date32()))


def _convert_r_timestamps(values: Any, attributes: Mapping[str, Any]) -> Any:
    microseconds = np.round(_convert_to_float(values) * 1e6).astype("datetime64[us]")
    timezone = str(attributes.get("tzone", [""])[0]) or "UTC"
    return pd.DatetimeIndex(microseconds, tz="UTC").tz_convert(timezone).array


def _convert_r_integer64(values: Any, attributes: Mapping[str, Any]) -> Any:
    """bit64, which data.table uses for large integers, stores them in the bits of doubles."""
    integers = np.ma.getdata(values).astype(np.float64).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def _convert_r_labelled(values: Any, attributes: Mapping[str, Any]) -> Any:
    codes: Any = attributes.get("labels")
    if not hasattr(codes, "coords"):  # rdata converts a named vector to an xarray.DataArray
        return values
    labels = dict(zip(codes.values.tolist(), codes.coords[codes.dims[0]].values.tolist()))
    return _apply_value_labels(pd.Series(values), labels).array


def _select_frame(
    frames: dict[str, pd.DataFrame], source: str, request: ReadRequest, notes: list[Message]
) -> pd.DataFrame:
    """Return the data frame that `sheet` names, or else the one with the requested columns."""
    if not frames:
        raise InputError(f"{source} contains no data frame.", "unsupported_format")
    choices = tuple(frames)
    if (name := request.options.sheet) is not None:
        if name not in frames:
            text = f"There is no data frame {name!r} in {source}. {suggest_name(name, choices)}"
            raise InputError(text, "unknown_sheet", option="sheet", choices=choices)
        return frames[str(name)]
    match_counts = {
        name: find_header([frame.columns.tolist()], request.names).match_count
        for name, frame in frames.items()
    }
    best_count = max(match_counts.values())
    best_names = tuple(name for name, count in match_counts.items() if count == best_count)
    if len(best_names) > 1 and best_count == len(request.names):
        raise InputError(
            t"In {source}, the data frames {' and '.join(map(repr, best_names))} each contain the "
            t"requested columns. Pass {Option('sheet')} to select one.",
            "ambiguous_sheet",
            option="sheet",
            choices=best_names,
        )
    if len(frames) > 1:
        text = f"Read the data frame {best_names[0]!r}."
        values = {"sheet": best_names[0], "option": "sheet", "choices": choices}
        notes.append(Message(text, "sheet_selected", **values))
    return frames[best_names[0]]
