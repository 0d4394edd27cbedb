"""Reading a file or a DataFrame into a `Table` of numeric and categorical columns.

`sources` detects the format and loads a `RawTable`, through `delimited` for text files and
`workbooks` for spreadsheets. `headers` finds the requested columns, `row_filters` drops the rows
that are not data, and `columns` converts each column, through `numbers`, `dates`, `cells` and
`levels`.

An error that a field of `ReadOptions` can resolve has two entries in its `values`: `option`, the
name of the field, and `choices`, the values to offer for it. So has a note that reports a guess.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fuzzyfit.errors import InputError, Message, emit_warning
from fuzzyfit.io.reading.cells import get_cell_kind, get_part_column
from fuzzyfit.io.reading.column_types import NUMERIC_KINDS, classify_column
from fuzzyfit.io.reading.columns import ColumnConverter, ColumnTypes
from fuzzyfit.io.reading.dates import parse_dates
from fuzzyfit.io.reading.headers import locate_columns
from fuzzyfit.io.reading.numbers import infer_decimal_mark, is_number
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest, is_blank, quote_cells
from fuzzyfit.io.reading.row_filters import drop_non_data_rows, resolve_total_rows
from fuzzyfit.io.reading.sources import load_raw_table
from fuzzyfit.io.table import INDEX, EmptyTableError, ReadOptions, Table

__all__ = ["read_all_columns", "read_date_columns", "read_table"]

_DEFAULT_OPTIONS = ReadOptions()
_DECIMAL_SAMPLE_ROWS = 200
_DASHES = ("-", "–", "—")


def read_table(
    data: Any,
    columns: Sequence[str],
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    text: Collection[str] = (),
    numeric: Collection[str] = (),
    dates: Collection[str] = (),
    allow_dates: Collection[str] = (),
    cells: Mapping[str, str] | None = None,
    constants: Collection[str] = (),
    keep_original: bool = False,
) -> Table:
    """Read `columns` from a DataFrame, a path, an open file, "-" for standard input, or a `Table`.

    `text` columns become categorical, and `numeric` columns must contain numbers. Any other column
    is categorical only if it contains no number. Rows with missing values are kept.
    `dates` columns must contain dates, and `allow_dates` columns may; they become days since
    1970-01-01. `cells` maps each column of one-cell fuzzy numbers to "bounds" or "spreads".
    `constants` are names in a formula that would be ambiguous if the table had such a column.
    `keep_original` is for prediction: it fills `Table.original`, skips the check for totals, and
    reads a dash in a `numeric` or `dates` column as a missing value.
    """
    cells = cells or {}
    categorical_columns = set(text) - {*numeric, *dates}
    types = ColumnTypes(categorical_columns, numeric, dates, allow_dates, cells)
    unparsed_columns = {*categorical_columns, *dates, *cells}
    if isinstance(data, Table):
        return _reconvert_table(data, columns, types, options.date_order)

    id_columns = set() if options.id is None else {options.id}
    names = tuple(dict.fromkeys([*columns, *id_columns]))
    all_columns = keep_original or bool(constants) or not names
    request = ReadRequest(names, unparsed_columns | id_columns, options, all_columns)
    raw = load_raw_table(data, request)
    _check_constant_names(raw, constants)
    with raw.locate_unsupported_cells():
        text_columns = unparsed_columns | (id_columns - set(columns))
        converter = _prepare_conversion(raw, options, text_columns)
        if raw.is_spreadsheet and keep_original and raw.cells.shape[1] == 1:
            _restore_blank_rows(raw)
        if options.total_row == "drop" or (raw.is_spreadsheet and not keep_original):
            candidates = [name for name in columns if name not in unparsed_columns]
            resolve_total_rows(raw, options.total_row, converter.coerce_to_numeric(candidates))
        original_cells = raw.cells
        if keep_original:
            _clear_dashes(raw, {*numeric, *dates})
        frame = converter.convert_columns(columns, types, options.date_order)
        if options.id is not None:
            frame.index = converter.convert_to_index(options.id)
    original = _drop_blank_columns(original_cells).set_axis(frame.index) if keep_original else None
    return Table(
        frame,
        source=raw.source,
        row_naming=raw.row_naming if options.id is None else options.id,
        notes=tuple(raw.notes),
        dialect=raw.dialect,
        original=original,
        complete_columns=frozenset(converter.complete_columns),
        date_columns=frozenset(converter.date_columns),
    )


def read_date_columns(
    data: Any, columns: Sequence[str], options: ReadOptions = _DEFAULT_OPTIONS
) -> pd.DataFrame:
    """Read every column of dates, in days, to detect a time series. An invalid cell is NaN.

    The row labels are those of `read_table(data, columns, options)`, with any total rows. An index
    of dates counts as a column. An ambiguous order of day and month is resolved by smoothness.
    """
    id_columns = () if options.id is None else (options.id,)
    names = tuple(dict.fromkeys([*columns, *id_columns]))
    raw = load_raw_table(data, ReadRequest(names, id_columns, options, all_columns=True))
    converter = _prepare_conversion(raw, options, id_columns)
    index = raw.cells.index
    candidates = {str(index.name or INDEX): index.to_series()} if index.nlevels == 1 else {}
    candidates |= {str(name): column for name, column in raw.cells.items()}
    days = {
        name: parse_dates(column, options.date_order).days
        for name, column in candidates.items()
        if classify_column(column) == "date"
    }
    if options.id is not None:
        index = converter.convert_to_index(options.id)
    return pd.DataFrame(days, index=index)


def _check_constant_names(raw: RawTable, constants: Collection[str]) -> None:
    for name in constants:
        if name in raw.cells.columns:
            raise InputError(
                f"{name} in the formula could be the constant or a column of {raw.source}. Write "
                f"np.{name} for the constant, or `{name}` in back quotes for the column.",
                "ambiguous_constant",
                column=name,
            )


def read_all_columns(data: Any, options: ReadOptions = _DEFAULT_OPTIONS) -> Table:
    """Read a small table, such as a scale, whose first column is categorical and others numeric."""
    request = ReadRequest(names=(), text_columns=(), options=options, all_columns=True)
    raw = load_raw_table(data, request)
    raw.cells = _drop_blank_columns(raw.cells)
    header = [str(name).strip() for name in raw.cells.columns]
    if raw.row_naming != INDEX and len(header) > 1 and all(map(is_number, header[1:])):
        raise InputError(
            f"{raw.source} needs a header above {quote_cells(*header)}.", "missing_header"
        )
    names = [name or f"column {number}" for number, name in enumerate(header, start=1)]
    raw.column_indices = locate_columns(names, names, raw.source, raw.notes)
    converter = _prepare_conversion(raw, options, text_columns=names[:1])
    frame = converter.convert_columns(names, ColumnTypes(names[:1], names[1:]))
    return Table(frame, raw.source, raw.row_naming, tuple(raw.notes), raw.dialect)


def _reconvert_table(
    table: Table, columns: Sequence[str], types: ColumnTypes, date_order: str | None
) -> Table:
    """Select and convert `columns` of a table that was already read."""
    column_indices = locate_columns(table.frame.columns.tolist(), columns, table.source, notes=[])
    raw = RawTable(table.frame, column_indices, table.source, table.row_naming)
    converter = ColumnConverter(raw, user_decimal=None, default_decimal=".")
    parsed_columns = {name: [name] for name in columns if name in table.date_columns}
    for name in types.cells:
        if raw.get_column(name).dtype.kind == "f":
            parts = get_cell_kind(table.frame, name).parts
            parsed_columns[name] = [get_part_column(name, part) for part in parts]
    pending_columns = [name for name in columns if name not in parsed_columns]
    frame = converter.convert_columns(pending_columns, types, date_order)
    for names in parsed_columns.values():
        frame[names] = table.frame[names].to_numpy()
    return replace(
        table,
        frame=frame,
        complete_columns=frozenset(converter.complete_columns),
        date_columns=table.date_columns | converter.date_columns,
    )


def _prepare_conversion(
    raw: RawTable, options: ReadOptions, text_columns: Collection[str]
) -> ColumnConverter:
    """Drop the rows that are not data, and return a converter with the table's decimal mark."""
    if raw.is_spreadsheet:
        drop_non_data_rows(raw, text_columns)
    if len(raw.cells) == 0:
        raise EmptyTableError(f"There are no rows of data in {raw.source}.", "empty_table")
    default_decimal = options.decimal or raw.decimal or _infer_default_decimal(raw, text_columns)
    if raw.dialect.untyped:
        raw.dialect = replace(raw.dialect, decimal=default_decimal or ",")
    return ColumnConverter(raw, options.decimal, default_decimal)


def _infer_default_decimal(raw: RawTable, text_columns: Collection[str]) -> str | None:
    """Infer the decimal mark from the first rows. The fallback is ".", or None after semicolons."""
    is_unparsed = [dtype.kind not in NUMERIC_KINDS for dtype in raw.cells.dtypes.tolist()]
    requested_indices = [
        index for name, index in raw.column_indices.items() if name not in text_columns
    ]
    fallback_indices = range(len(is_unparsed)) if raw.dialect.separator != "," else ()
    for column_indices in (requested_indices, fallback_indices):
        sample_cells = []
        for index in column_indices:
            if is_unparsed[index]:
                sample_cells.extend(raw.cells.iloc[:_DECIMAL_SAMPLE_ROWS, index].tolist())
        if decimal := infer_decimal_mark(sample_cells):
            return decimal
    return None if raw.dialect.separator == ";" else "."


def _restore_blank_rows(raw: RawTable) -> None:
    """In a single column a blank row is a missing value, so predictions must stay aligned."""
    row_numbers = raw.cells.index
    raw.cells = raw.cells.reindex(range(row_numbers[0], row_numbers[-1] + 1))


def _clear_dashes(raw: RawTable, numeric_columns: Collection[str]) -> None:
    """For prediction, a dash is a missing value. A fit refuses it, because it may stand for 0."""
    for name, column_index in raw.column_indices.items():
        column = raw.get_column(name)
        if name not in numeric_columns or column.dtype.kind != "O":
            continue
        dash_mask = column.isin(_DASHES).to_numpy()
        if dash_mask.any():
            raw.cells = raw.cells.copy(deep=False)
            raw.cells.isetitem(column_index, column.mask(dash_mask))
            location = raw.locate_row(int(dash_mask.argmax()))
            text = t"{location}: read each dash in column {name!r} as a missing value, not as 0."
            emit_warning(Message(text, "dash_as_missing", column=name))


def _drop_blank_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that have neither a name nor a value."""
    keep_mask = [
        not (is_blank(name) and all(map(is_blank, column))) for name, column in cells.items()
    ]
    return cells if all(keep_mask) else cells.loc[:, keep_mask]
