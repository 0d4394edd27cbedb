"""Finding the header row, and matching the requested column names to its cells."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from fuzzyfit.errors import InputError, Location, Message, Option, suggest_name
from fuzzyfit.io.reading.numbers import is_number
from fuzzyfit.io.reading.raw_table import is_blank, quote_cells

HEADER_SEARCH_ROWS = 200  # the header must be among this many rows
NO_HEADER = -1  # the header's row index in a table that starts with data
_MAX_LISTED_MATCHES = 5
_MAX_SUGGESTION_LENGTH = 80

# Maps the Turkish dotless i, and the Arabic yeh and kaf that cp1256 stores for the Persian
# letters. Deletes zero-width characters.
_NAME_TRANSLATION = str.maketrans(
    "ıيىك_", "iییک ", "\u0307\u200b\u200c\u200d\u200e\u200f\ufeff\u00ad"
)
# A leading "#", or a trailing unit such as "(m)" or "[kg]".
_AFFIX_PATTERN = re.compile(r"^# ?| ?(\([^()]*\)|\[[^\[\]]*\])$")


class HeaderCandidate(NamedTuple):
    row: int  # index, from 0
    match_count: int  # requested names in the row
    width: int  # non-blank cells, capped at the table's width


def normalize_name(name: object) -> str:
    """Return a key that ignores letter case, whitespace and zero-width characters."""
    key = unicodedata.normalize("NFKC", str(name)).casefold().translate(_NAME_TRANSLATION)
    return " ".join(key.split())


def format_header(row: Sequence[Any]) -> list[str]:
    """Convert the cells to strings. A workbook stores a name such as 2020 as a float."""
    return [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]


def get_column_letters(column_index: int) -> str:
    """Return a column's name in a spreadsheet: A for index 0, and AA for index 26."""
    quotient, remainder = divmod(column_index, len(string.ascii_uppercase))
    prefix = get_column_letters(quotient - 1) if quotient else ""
    return prefix + string.ascii_uppercase[remainder]


def make_letter_header(rows: Sequence[Sequence[Any]]) -> list[str]:
    """Return the names A, B, C and so on, for a table without a header."""
    return list(map(get_column_letters, range(max(_estimate_table_width(rows), 1))))


def find_header(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> HeaderCandidate:
    """Return the row that matches most `names`. Ties go to the widest row, then to the first."""
    requested_keys = [normalize_name(name) for name in names]
    nonblank_rows = [[cell for cell in row if not is_blank(cell)] for row in rows]
    table_width = _estimate_table_width(nonblank_rows)
    candidates = []
    for row_index, cells in enumerate(nonblank_rows):
        keys = {normalize_name(cell) for cell in format_header(cells)}
        keys |= {_strip_affixes(key) for key in keys}
        match_count = sum(key in keys for key in requested_keys)
        width = len(cells)
        if table_width > 1 and cells and is_blank(rows[row_index][0]):
            width += 1  # an index column often has no name
        candidates.append(HeaderCandidate(row_index, match_count, min(width, table_width)))
        if match_count == len(names) and width >= table_width:
            break
    return max(
        candidates,
        key=lambda candidate: (candidate.match_count, candidate.width),
        default=HeaderCandidate(row=0, match_count=0, width=0),
    )


def _estimate_table_width(rows: Sequence[Sequence[Any]]) -> int:
    """Return the row length that accounts for most cells."""
    row_counts = Counter(len(row) for row in rows if row)
    return max(row_counts, key=lambda width: (row_counts[width] * width, width), default=0)


def _strip_affixes(key: str) -> str:
    return _AFFIX_PATTERN.sub("", key)


def locate_columns(
    header: Sequence[str], names: Sequence[str], source: str, notes: list[Message]
) -> dict[str, int]:
    """Return the index in `header` of each name.

    A name is matched exactly, else by `normalize_name`, else to a cell without its unit. The last
    kind of match appends to `notes`.
    """
    indices_by_cell: dict[str, list[int]] = {}
    for index, cell in enumerate(header):
        indices_by_cell.setdefault(cell.strip(), []).append(index)
    column_indices = {}
    for name in names:
        matches = []
        if name.strip():
            matches = indices_by_cell.get(name.strip()) or _match_inexactly(
                name, header, names, notes
            )
        if not matches:
            unused_columns = [cell for cell in indices_by_cell if cell and cell not in names]
            raise _make_missing_column_error(name, unused_columns, source)
        if len(matches) > 1:
            raise _make_ambiguous_column_error(name, header, matches, source)
        column_indices[name] = matches[0]
    return column_indices


def _match_inexactly(
    name: str, header: Sequence[str], names: Sequence[str], notes: list[Message]
) -> list[int]:
    # If both d and D are requested, neither may match the other's column.
    keys = {
        index: normalize_name(cell)
        for index, cell in enumerate(header)
        if cell.strip() not in names
    }
    requested_key = normalize_name(name)
    if matches := [index for index, key in keys.items() if key == requested_key]:
        return matches
    matches = [index for index, key in keys.items() if _strip_affixes(key) == requested_key]
    for index in matches:
        text = f"Matched {name} to the column {quote_cells(header[index])}."
        notes.append(Message(text, "column_matched", column=name, header_name=header[index]))
    return matches


def _make_missing_column_error(name: str, unused_columns: list[str], source: str) -> InputError:
    text = f"There is no column {name!r} in {source}."
    if unused_columns:
        printable = [cell if cell.isprintable() else quote_cells(cell) for cell in unused_columns]
        text += " " + suggest_name(name, [cell[:_MAX_SUGGESTION_LENGTH] for cell in printable])
    return InputError(
        text.rstrip(), "missing_column", column=name, unused_columns=tuple(unused_columns)
    )


def _make_ambiguous_column_error(
    name: str, header: Sequence[str], matches: list[int], source: str
) -> InputError:
    descriptions = [
        f"{quote_cells(header[index])} (column {index + 1})"
        for index in matches[:_MAX_LISTED_MATCHES]
    ]
    return InputError(
        f"In {source}, {name!r} matches {' and '.join(descriptions)}. Rename one of them.",
        "ambiguous_column",
        column=name,
        column_indices=tuple(matches),
    )


def locate_columns_in_rows(
    rows: Sequence[Sequence[Any]],
    header_index: int,
    names: Sequence[str],
    source: str,
    notes: list[Message],
) -> dict[str, int]:
    """Apply `locate_columns` to `rows[header_index]`, and note any text above that row."""
    earlier_notes = tuple(notes)  # a wrong sheet or encoding would explain a missing column
    try:
        column_indices = locate_columns(format_header(rows[header_index]), names, source, notes)
    except InputError as error:
        if (split_index := _find_split_header(rows, header_index, names)) is not None:
            raise InputError(
                t"In {source}, the column names are split across {Location(split_index + 1)} and "
                t"{Location(split_index + 2)}. Put them in one row.",
                "split_header",
            ) from None
        if error.code == "missing_column" and _lacks_header(rows, header_index, names):
            error = make_missing_header_error(rows[header_index], source)
        raise _append_notes(error, earlier_notes) from None
    if title_row := next((row for row in rows[:header_index] if not all(map(is_blank, row))), None):
        text = (
            t"The header is {Location(header_index + 1)}. "
            t"Skipped the text above it: {quote_cells(*title_row)}."
        )
        notes.append(Message(text, "title_skipped"))
    return column_indices


def _lacks_header(rows: Sequence[Sequence[Any]], header_index: int, names: Sequence[str]) -> bool:
    """Return whether the best candidate for the header has numbers where the next row has."""
    candidate = rows[header_index]
    uses_letters = all(re.fullmatch("[A-Z]", name) for name in names)
    if find_header([candidate], names).match_count and not uses_letters:
        return False
    next_row = rows[min(header_index + 1, len(rows) - 1)]
    cells = [cell for cell, below in zip(candidate, next_row) if is_number(below)]
    return any(map(is_number, cells)) and all(is_number(cell) or is_blank(cell) for cell in cells)


def make_missing_header_error(first_row: Sequence[Any], source: str) -> InputError:
    return InputError(
        t"{source} has no header: it starts with {quote_cells(*format_header(first_row))}. Add a "
        t"row of column names, or pass {Option('header', False)} to name the columns A, B, C as "
        t"in a spreadsheet.",
        "missing_header",
        option="header",
        choices=(False,),
    )


def _find_split_header(
    rows: Sequence[Sequence[Any]], header_index: int, names: Sequence[str]
) -> int | None:
    """Return the index of the first of two adjacent rows that only together match all `names`."""
    if find_header([rows[header_index]], names).match_count == len(names):
        return None
    for row_index in range(max(header_index - 1, 0), min(header_index + 1, len(rows) - 1)):
        combined_row = [*rows[row_index], *rows[row_index + 1]]
        if find_header([combined_row], names).match_count == len(names):
            return row_index
    return None


def _append_notes(error: InputError, notes: tuple[Message, ...]) -> InputError:
    message = error.message
    for note in notes:
        message = Message(t"{message} {note}")
    return InputError(message, error.code, notes=notes, **error.values)
