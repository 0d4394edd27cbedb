"""Writing a table as CSV, a workbook or Parquet."""

import datetime
import io
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq
lazy import xlsxwriter
lazy from xlsxwriter.exceptions import FileCreateError

from fuzzyfit.errors import InputError, Location
from fuzzyfit.io.atomic import PathLike, replace_atomically
from fuzzyfit.io.reading.numbers import NA_VALUES
from fuzzyfit.io.table import Dialect

type NamedColumns = list[tuple[str, pd.Series]]  # not a dict, because names may repeat

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
_MAX_SHEET_DIGITS = 15  # a workbook rounds longer integers
_MIN_COLUMN_WIDTH = 12
_MAX_COLUMN_WIDTH = 40
_CHUNK_ROWS = 65_536
_MIN_SHEET_YEAR = 1900
_FORMULA_PATTERN = r"^\s*[=+\-@]"
_SIGNED_NUMBER_PATTERN = r"^\s*[+-]([\d.,]*([eE][+-]?\d+)?%?|inf)\s*$"
_DEFAULT_DIALECT = Dialect()
_WRITABLE_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_DATETIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",  # before date, which is its base class
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def check_writable_format(path: PathLike | None) -> None:
    """Raise unless `write_table` supports the suffix of `path`. No suffix means CSV."""
    if _get_suffix(path) not in _WRITABLE_SUFFIXES:
        raise InputError(
            f"Cannot write a table as {path}. Use .csv, .tsv, .xlsx or .parquet.",
            "unsupported_output_format",
        )


def write_table(
    frame: pd.DataFrame,
    path: PathLike | None,
    dialect: Dialect = _DEFAULT_DIALECT,
    *,
    index: bool = False,
) -> None:
    """Write the format that the suffix selects, or CSV to standard output for None or "-"."""
    check_writable_format(path)
    if path is None or path == "-":
        sys.stdout.writelines(_iter_csv_chunks(frame, dialect, index))
        return
    suffix = _get_suffix(path)
    if suffix == ".tsv":
        dialect = replace(dialect, separator="\t")
    with replace_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            _write_workbook(_infer_column_types(frame, dialect, index), len(frame), temporary_path)
        elif suffix == ".parquet":
            _write_parquet(_infer_column_types(frame, dialect, index), temporary_path)
        else:
            with temporary_path.open("w", encoding=dialect.encoding, newline="") as file:
                file.writelines(_iter_csv_chunks(frame, dialect, index))


def format_csv(
    frame: pd.DataFrame, dialect: Dialect = _DEFAULT_DIALECT, index: bool = False
) -> str:
    """Return the table as CSV. Numbers keep full precision.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, unless the dialect is
    `untyped`: the cells of a text file are written back as they were typed.
    """
    return "".join(_iter_csv_chunks(frame, dialect, index))


def _get_suffix(path: PathLike | None) -> str:
    return "" if path is None else Path(path).suffix.lower()


def _get_named_columns(frame: pd.DataFrame, include_index: bool) -> NamedColumns:
    if include_index:
        frame = frame.reset_index(allow_duplicates=True)
    return [(str(name), column) for name, column in frame.items()]


def _iter_csv_chunks(frame: pd.DataFrame, dialect: Dialect, include_index: bool) -> Iterator[str]:
    # Arrow's CSV writer quotes every string and does not support a decimal comma.
    columns = _get_named_columns(frame, include_index)
    header = [pd.Series([name], dtype="str") for name, _ in columns]
    yield _format_csv_rows(header, dialect)
    for start in range(0, len(frame), _CHUNK_ROWS):
        chunk = [column.iloc[start : start + _CHUNK_ROWS] for _, column in columns]
        yield _format_csv_rows(chunk, dialect)


def _format_csv_rows(columns: list[pd.Series], dialect: Dialect) -> str:
    string_columns = []
    for column in columns:
        cells = _format_column(column, dialect.decimal)
        is_safe = dialect.untyped or column.dtype.kind in "iuf"
        string_columns.append(cells if is_safe else _escape_formulas(cells))
    return _join_csv_rows(string_columns, dialect.separator)


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    formula_mask = pc.match_substring_regex(cells, _FORMULA_PATTERN)
    if not pc.any(formula_mask).as_py():
        return cells
    formula_mask = pc.and_not(formula_mask, pc.match_substring_regex(cells, _SIGNED_NUMBER_PATTERN))
    return pc.if_else(formula_mask, pc.binary_join_element_wise("'", cells, ""), cells)


def _join_csv_rows(columns: list[pa.Array], separator: str) -> str:
    quoting_pattern = rf'["\r\n\x{ord(separator):02x}]'
    if len(columns) == 1:
        quoting_pattern += "|^$"  # an unquoted empty cell would be read as a blank line
    fields = [_quote_matching_cells(column.fill_null(""), quoting_pattern) for column in columns]
    lines = pc.binary_join_element_wise(*fields, separator).to_pylist()
    return "\n".join(lines) + "\n"


def _quote_matching_cells(cells: pa.Array, pattern: str) -> pa.Array:
    needs_quotes = pc.match_substring_regex(cells, pattern)
    if not pc.any(needs_quotes).as_py():
        return cells
    escaped = pc.replace_substring(cells, '"', '""')
    quoted = pc.binary_join_element_wise('"', escaped, '"', "")
    return pc.if_else(needs_quotes, quoted, cells)


def _format_column(column: pd.Series, decimal: str) -> pa.Array:
    if column.dtype.kind in "iuf":
        values = pa.array(column, from_pandas=True)
        if column.dtype == np.float64:
            with suppress(pa.ArrowInvalid):  # as a float, a large integer would get an exponent
                values = values.cast(pa.int64())
        strings = values.cast(pa.string())
        return strings if decimal == "." else pc.replace_substring(strings, ".", decimal)
    if isinstance(column.dtype, pd.StringDtype):
        return pa.array(column, from_pandas=True).cast(pa.string())
    return pa.array([_format_cell(cell, decimal) for cell in _convert_to_list(column)], pa.string())


def _convert_to_list(column: pd.Series) -> list[Any]:
    """Return the cells as Python objects, with None for missing values."""
    return column.astype(object).where(column.notna(), None).tolist()


def _format_cell(cell: Any, decimal: str) -> str | None:
    if isinstance(cell, Decimal):
        return format(cell, "f").replace(".", decimal)
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace(".", decimal)
    return None if cell is None else str(cell)


def _infer_column_types(frame: pd.DataFrame, dialect: Dialect, include_index: bool) -> NamedColumns:
    """Return the columns. Those read from a text file become numeric where that is lossless."""
    columns = []
    for name, column in _get_named_columns(frame, include_index):
        if dialect.untyped and isinstance(column.dtype, pd.StringDtype):
            column = _try_convert_to_numeric(column, dialect.decimal)
        columns.append((name, column))
    return columns


def _try_convert_to_numeric(column: pd.Series, decimal: str) -> pd.Series:
    """Convert to numbers, unless that would alter codes such as 007, 12E3, or 1.1 beside 1.10."""
    integer_pattern = r"-?(0|[1-9]\d{0,14})"
    fraction_pattern = rf"[{decimal}]\d+"
    number_pattern = rf"^{integer_pattern}({fraction_pattern}([eE][+-]?\d\d?)?|[eE][+-]\d\d?)?$"
    strings = pa.array(column)
    strings = pc.if_else(pc.is_in(strings, pa.array(NA_VALUES)), None, strings)
    if not pc.all(pc.match_substring_regex(strings, number_pattern)).as_py():
        return column
    if not pc.any(pc.match_substring_regex(strings, "[.,eE]")).as_py():
        return strings.cast(pa.int64()).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    values = pc.replace_substring(strings, ",", ".").cast(pa.float64())
    if pc.count_distinct(values).as_py() < pc.count_distinct(strings).as_py():
        return column
    return values.to_pandas()


def _write_parquet(columns: NamedColumns, path: Path) -> None:
    arrays = {}
    for name, column in columns:
        while name in arrays:  # Parquet readers reject duplicate names
            name += "_"
        try:
            arrays[name] = pa.array(column, from_pandas=True)
        except pa.ArrowException, OverflowError:  # a column from a workbook may mix types
            arrays[name] = _format_column(column, ".")
    with path.open("wb") as file:
        pq.write_table(pa.table(arrays), file)


def _write_workbook(columns: NamedColumns, row_count: int, path: Path) -> None:
    if row_count >= MAX_SHEET_ROWS or len(columns) > MAX_SHEET_COLUMNS:
        raise InputError(
            f"A sheet is limited to {MAX_SHEET_ROWS - 1:,} rows and {MAX_SHEET_COLUMNS:,} columns, "
            f"and this table has {row_count:,} and {len(columns):,}. Write .csv or .parquet "
            "instead.",
            "table_too_large",
        )
    buffer = io.BytesIO()
    options = {"constant_memory": True, "remove_timezone": True, "tmpdir": path.parent}
    workbook = xlsxwriter.Workbook(buffer, options)
    _write_sheet(workbook, columns)
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None  # the underlying OSError
    path.write_bytes(buffer.getvalue())


def _write_sheet(workbook: Any, columns: NamedColumns) -> None:
    sheet = workbook.add_worksheet()
    sheet.freeze_panes(1, 0)
    datetime_formats = {
        cell_type: workbook.add_format({"num_format": pattern})
        for cell_type, pattern in _DATETIME_FORMATS.items()
    }
    for column_index, (name, _) in enumerate(columns):
        width = min(max(len(name) + 2, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH)
        sheet.set_column(column_index, column_index, width)
    cells_by_column = [[name, *_convert_to_list(column)] for name, column in columns]
    for row_index, row in enumerate(zip(*cells_by_column)):
        for column_index, cell in enumerate(row):
            _write_cell(sheet, row_index, column_index, cell, datetime_formats)


def _write_cell(
    sheet: Any, row_index: int, column_index: int, cell: Any, datetime_formats: dict[type, Any]
) -> None:
    if cell is None or (isinstance(cell, str) and not cell):
        return
    if isinstance(cell, bool):
        sheet.write_boolean(row_index, column_index, cell)
        return
    if _is_sheet_number(cell):
        sheet.write_number(row_index, column_index, cell)
        return
    for cell_type, cell_format in datetime_formats.items():
        if isinstance(cell, cell_type) and _is_in_sheet_calendar(cell):
            sheet.write_datetime(row_index, column_index, cell, cell_format)
            return
    # Unlike write, write_string never creates a formula or a link.
    error_code = sheet.write_string(row_index, column_index, str(cell))
    if error_code:
        raise InputError(
            t"A cell in {Location(row_index + 1)} exceeds a workbook's limit of "
            t"{MAX_CELL_CHARACTERS:,} characters. Write .csv or .parquet instead.",
            "cell_too_long",
        )


def _is_sheet_number(cell: Any) -> bool:
    """Return whether a workbook can store the cell as a number."""
    if isinstance(cell, int | np.integer):
        return abs(int(cell)) < 10**_MAX_SHEET_DIGITS
    if isinstance(cell, Decimal):
        digits = format(cell, "f").replace(".", "").strip("-0")
        is_short = cell.adjusted() < _MAX_SHEET_DIGITS and len(digits) <= _MAX_SHEET_DIGITS
        return cell.is_finite() and is_short
    return isinstance(cell, float) and math.isfinite(cell)


def _is_in_sheet_calendar(cell: Any) -> bool:
    """A workbook has no dates before 1900, so they are written as ISO 8601 text."""
    return not isinstance(cell, datetime.date) or cell.year >= _MIN_SHEET_YEAR
