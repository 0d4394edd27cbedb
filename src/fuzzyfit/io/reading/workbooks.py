"""Loading Excel and OpenDocument workbooks."""

import io
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotLoaded,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from fuzzyfit.errors import InputError, Location, Message, Option, suggest_name
from fuzzyfit.io.reading.headers import (
    HEADER_SEARCH_ROWS,
    NO_HEADER,
    find_header,
    format_header,
    get_column_letters,
    locate_columns,
    locate_columns_in_rows,
    make_letter_header,
    normalize_name,
)
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest, is_blank, quote_cells
from fuzzyfit.io.reading.sheet_markup import MergedRange, SheetMarkup, read_sheet_markup
from fuzzyfit.io.table import Dialect, EmptyTableError

MAX_CELLS = 50_000_000


class _SheetScore(NamedTuple):
    """Criteria for selecting a sheet, in order of priority."""

    match_count: int
    has_data_rows: bool
    is_visible: bool


def load_workbook(content: bytes, source: str, request: ReadRequest) -> RawTable:
    """Load the sheet that the options name, or else the one that has the requested columns."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = _select_sheet(workbook, source, request)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        markup = read_sheet_markup(content, sheet.name)
    except InputError, KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in calamine is not an Exception
        raise InputError(
            f"Cannot read {source} as a workbook ({str(error)[:100]!r}). It may be corrupt, have a "
            "password, or have a non-empty cell far from the table. Save it again as xlsx or CSV.",
            "corrupt_file",
        ) from None
    if not rows:
        raise EmptyTableError(f"{source} is empty.", "empty_table")
    notes = []
    if len(workbook.sheet_names) > 1:
        text = f"Read the sheet {sheet.name!r}."
        choices = tuple(workbook.sheet_names)
        notes.append(
            Message(text, "sheet_selected", sheet=sheet.name, option="sheet", choices=choices)
        )
    merged_ranges = _get_merged_ranges(sheet) + markup.merged_ranges
    _replace_cells(rows, markup.texts | markup.uncalculated)
    header_index, header, column_indices = _locate_header(
        rows, merged_ranges, request, source, notes
    )
    _check_calculated(markup, header_index, column_indices, source)
    body_ranges = [merged for merged in merged_ranges if merged.top > header_index]
    rows = _fill_merged_cells(rows, body_ranges)
    _fill_merged_columns(rows, body_ranges, header)
    return _build_raw_table(rows, header_index, header, column_indices, source, notes)


def _replace_cells(rows: list[list[Any]], texts: dict[tuple[int, int], str]) -> None:
    """Store each text at its row and column index."""
    # Calamine omits the last rows and columns if their only content is formulas without values.
    width = max([len(rows[0]), *(column_index + 1 for _, column_index in texts)])
    for row in rows:
        row.extend([""] * (width - len(row)))
    for (row_index, column_index), text in texts.items():
        if row_index < len(rows):
            rows[row_index][column_index] = text


def _locate_header(
    rows: list[list[Any]],
    merged_ranges: list[MergedRange],
    request: ReadRequest,
    source: str,
    notes: list[Message],
) -> tuple[int, list[str], dict[str, int]]:
    """Return the header's row index, its names, and the index of each requested column."""
    names = request.names
    if not request.options.header:
        header = make_letter_header(rows[:1])
        return NO_HEADER, header, locate_columns(header, names, source, notes)
    head = _fill_merged_cells(rows[:HEADER_SEARCH_ROWS], merged_ranges)
    header_index = find_header(head, names).row
    header = _flatten_header(head, header_index, merged_ranges)
    leading_rows = [*rows[:header_index], header, *head[header_index + 1 :]]
    column_indices = locate_columns_in_rows(leading_rows, header_index, names, source, notes)
    return header_index, header, column_indices


def _check_calculated(
    markup: SheetMarkup, header_index: int, column_indices: dict[str, int], source: str
) -> None:
    names = {index: name for name, index in column_indices.items()}
    for (row_index, column_index), formula in markup.uncalculated.items():
        if row_index > header_index and column_index in names:
            raise InputError(
                t"{Location(row_index + 1, source=source)}: the cell "
                t"{get_column_letters(column_index)}{row_index + 1} in column "
                t"{names[column_index]!r} has the formula {quote_cells(formula)}, which was never "
                t"calculated. Open the workbook in a spreadsheet program, recalculate it, and save "
                t"it.",
                "uncalculated_formula",
                column=names[column_index],
            )


def _build_raw_table(
    rows: list[list[Any]],
    header_index: int,
    header: list[str],
    column_indices: dict[str, int],
    source: str,
    notes: list[Message],
) -> RawTable:
    body = rows[header_index + 1 :]
    dialect = Dialect(encoding="utf-8-sig")
    raw = RawTable(pd.DataFrame(), column_indices, source, dialect=dialect, notes=notes)
    raw.set_rows(header, body, row_numbers=range(header_index + 2, len(rows) + 1))
    columns = [_normalize_column(column) for _, column in raw.cells.items()]
    if columns:
        raw.cells = pd.concat(columns, axis=1)
    return raw


def _select_sheet(workbook: Any, source: str, request: ReadRequest) -> CalamineSheet:
    if request.options.sheet is not None:
        name = _resolve_sheet_name(str(request.options.sheet), workbook.sheet_names, source)
        return _load_sheet(workbook, name, source)
    names = request.names if request.options.header else ()
    sheets = {}
    scores = {}
    for metadata in workbook.sheets_metadata:
        sheet = _load_sheet(workbook, metadata.name, source)
        is_visible = metadata.visible == SheetVisibleEnum.Visible
        sheets[metadata.name] = sheet
        scores[metadata.name] = _score_sheet(sheet, names, is_visible)
    best_score = max(scores.values())
    best_names = [name for name, score in scores.items() if score == best_score]
    has_table = best_score.match_count == len(names) and best_score.has_data_rows
    if len(best_names) > 1 and has_table:
        raise InputError(
            t"In {source}, the sheets {' and '.join(map(repr, best_names))} each contain the "
            t"requested columns. Pass {Option('sheet')} to select one.",
            "ambiguous_sheet",
            option="sheet",
            choices=tuple(best_names),
        )
    return sheets[best_names[0]]


def _load_sheet(workbook: Any, name: str, source: str) -> CalamineSheet:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # in ods
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
        raise InputError(
            f"The sheet {name!r} of {source} spans more than {MAX_CELLS:,} cells. Delete any "
            "non-empty cell far from the table, or save the sheet as CSV.",
            "sheet_too_large",
            sheet=name,
        )
    return sheet


def _score_sheet(sheet: CalamineSheet, names: tuple[str, ...], is_visible: bool) -> _SheetScore:
    head = sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS)
    header = find_header(_fill_merged_cells(head, _get_merged_ranges(sheet)), names)
    has_data_rows = len(head) > header.row + 1
    return _SheetScore(header.match_count, has_data_rows, is_visible)


def _resolve_sheet_name(requested: str, sheet_names: list[str], source: str) -> str:
    """Look up a sheet by its name, or else by its number, counting from 1."""
    names_by_key = {str(number): name for number, name in enumerate(sheet_names, start=1)}
    names_by_key |= {normalize_name(name): name for name in sheet_names}
    key = normalize_name(requested)
    if key not in names_by_key:
        raise InputError(
            f"There is no sheet {requested!r} in {source}. {suggest_name(requested, sheet_names)}",
            "unknown_sheet",
            option="sheet",
            choices=tuple(sheet_names),
        )
    return names_by_key[key]


def _get_merged_ranges(sheet: CalamineSheet) -> list[MergedRange]:
    with suppress(MergedCellsNotSupported, MergedCellsNotLoaded):
        return [MergedRange(*start, *end) for start, end in sheet.merged_cell_ranges]
    return []


def _fill_merged_cells(rows: list[list[Any]], merged_ranges: list[MergedRange]) -> list[list[Any]]:
    """Return a copy in which each vertically merged cell has its value in all of its rows."""
    rows = list(rows)
    for top, left, bottom, _ in merged_ranges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        for row_index in range(top + 1, min(bottom + 1, len(rows))):
            row = rows[row_index]
            rows[row_index] = [*row[:left], rows[top][left], *row[left + 1 :]]
    return rows


def _fill_merged_columns(
    rows: list[list[Any]], merged_ranges: list[MergedRange], header: list[str]
) -> None:
    """Copy each merged cell to its other named columns. One that is alone in its row is a note."""
    for top, left, bottom, right in merged_ranges:
        for row in rows[top : bottom + 1]:
            if all(map(is_blank, row[:left] + row[right + 1 :])):
                continue
            for column_index in range(left + 1, min(right + 1, len(row))):
                if header[column_index]:
                    row[column_index] = row[left]


def _flatten_header(
    rows: list[list[Any]], header_index: int, merged_ranges: list[MergedRange]
) -> list[str]:
    """Return the column names. Duplicates get the merged cell above as a prefix: "CEC low"."""
    names = format_header(rows[header_index])
    name_counts = Counter(name.strip() for name in names if name.strip())
    for top, left, bottom, right in merged_ranges:
        if bottom != header_index - 1 or left >= len(names):
            continue
        prefix = format_header(rows[top])[left]
        group_names = [name.strip() for name in names[left : right + 1]]
        is_unique_in_group = len(set(group_names)) == len(group_names)
        if is_unique_in_group and any(name_counts[name] > 1 for name in group_names):
            names[left : right + 1] = [f"{prefix} {name}".strip() for name in group_names]
    return names


def _normalize_column(column: pd.Series) -> pd.Series:
    """Convert a column of numbers to floats. In any other, replace error cells by their text."""
    cells = column.mask(column == "", None)
    cell_types = set(map(type, cells))
    if cell_types <= {int, float, type(None)}:
        return cells.astype(float)
    if CellError in cell_types:
        values = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
        return pd.Series(values, index=cells.index, name=cells.name, dtype=object)
    return cells
