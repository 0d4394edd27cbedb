"""Loading delimited text: detecting its encoding and separator, and splitting it into cells.

Arrow parses a large file whose rows have equal lengths. The `csv` module parses any other.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fuzzyfit.errors import InputError, Location, Message, Option
from fuzzyfit.io.reading.headers import (
    HEADER_SEARCH_ROWS,
    NO_HEADER,
    find_header,
    locate_columns,
    locate_columns_in_rows,
    make_letter_header,
)
from fuzzyfit.io.reading.numbers import NUMERIC_NA_VALUES, contains_number, infer_decimal_mark
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest, is_blank, make_format_error
from fuzzyfit.io.reading.row_filters import contains_total_label
from fuzzyfit.io.table import SEPARATORS, Dialect, EmptyTableError

HEADER_SEARCH_BYTES = 1 << 18
ARROW_THRESHOLD_BYTES = 1 << 16  # up to this size, Arrow's start-up costs more than it saves
MAX_PADDED_CELLS = 20_000_000
_ENCODING_SAMPLE_BYTES = 1 << 16
_TOTAL_SEARCH_BYTES = 2000
_CHUNK_BYTES = 1 << 18  # fits in the CPU cache
_DOS_END_OF_FILE = b"\x1a"
_STRING_DTYPE = pd.StringDtype("pyarrow")
_DETECTED_SEPARATORS = "\t;,|"  # in order of priority

_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Maps a detected code page to the one to decode with. A few letters among digits identify a script
# but not its code page, so cp1254 (cp1252 with Turkish for Icelandic letters) decodes both.
_CODE_PAGES = {"cp1252": "cp1254", "cp1254": "cp1254", "cp1256": "cp1256", "cp1251": "cp1251"}
# The choices that messages offer. Any of Python's text encodings is accepted.
_COMMON_ENCODINGS = ("utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "cp1254", "cp1256")


class _SeparatorScore(NamedTuple):
    """Criteria for selecting a separator, in order of priority."""

    match_count: int  # requested names in the header
    regular_row_count: int  # rows of the header's length, or 0 for a single column


class _Schema(NamedTuple):
    """The columns for Arrow to read."""

    types: dict[int, pa.DataType]  # by column index
    decimal: str = "."


def load_delimited(content: memoryview, source: str, request: ReadRequest) -> RawTable:
    """Load CSV, TSV or similar text."""
    notes: list[Message] = []
    utf8 = _transcode_to_utf8(content, request, source, notes)
    # Without a byte order mark, Excel would decode the output with the local code page.
    needs_bom = utf8 is not content or utf8[:3] == codecs.BOM_UTF8
    utf8 = _strip_markers(utf8)
    head = _decode_head(utf8, source)
    header_names = request.names if request.options.header else ()
    separator = request.options.separator or _detect_separator(head, header_names)
    if request.options.header:
        head_rows = _parse_head(head, separator, notes)
        header_index = find_header(head_rows, request.names).row
        header = head_rows[header_index]
        column_indices = _locate_columns(head_rows, header_index, request.names, source, notes)
    else:
        head_rows = _split_head(head, separator)
        header_index = NO_HEADER
        header = make_letter_header(head_rows)
        column_indices = locate_columns(header, request.names, source, notes)
    if not header:
        raise InputError(f"{source} has no header row.", "missing_header")
    dialect = Dialect(separator, encoding="utf-8-sig" if needs_bom else "utf-8", untyped=True)
    raw = RawTable(pd.DataFrame(), column_indices, source, dialect=dialect, notes=notes)

    if len(utf8) > ARROW_THRESHOLD_BYTES and not _is_space_padded(head, separator):
        body = utf8[_find_body_offset(head, separator, header_index) :]
        sample_rows = head_rows[header_index + 1 : -1]  # the last row may be truncated
        with suppress(pa.ArrowInvalid):
            _parse_with_arrow(raw, body, header, sample_rows, request)
            raw.cells.index += header_index + 2
            return raw
    _parse_with_csv_module(raw, _decode_text(utf8, "utf-8", source), header, header_index)
    return raw


def _transcode_to_utf8(
    content: memoryview, request: ReadRequest, source: str, notes: list[Message]
) -> memoryview:
    """Return `content` as UTF-8: the same object if it is detected to be UTF-8 already."""
    encoding = request.options.encoding
    if encoding is None:
        encoding = request.code_page or detect_encoding(content)
        if encoding in (None, "ascii", "utf-8"):
            return content
        if encoding in _CODE_PAGES:
            encoding = _CODE_PAGES[encoding]
            note = Message(
                t"Decoded the text as {encoding}. If letters are wrong, pass {Option('encoding')}.",
                "encoding_detected",
                encoding=encoding,
                option="encoding",
                choices=_COMMON_ENCODINGS,
            )
            notes.append(note)
    text = _decode_text(content, encoding or "utf-8", source)
    return memoryview(text.encode())


def detect_encoding(content: memoryview) -> str | None:
    is_sample_ascii = bytes(content[:_ENCODING_SAMPLE_BYTES]).isascii()
    needs_full_scan = is_sample_ascii and np.max(np.asarray(content), initial=0) > 127
    result = chardet.detect(
        bytes(content if needs_full_scan else content[: 2 * _ENCODING_SAMPLE_BYTES]),
        max_bytes=len(content) if needs_full_scan else _ENCODING_SAMPLE_BYTES,
        include_encodings=[*_UNICODE_ENCODINGS, *_CODE_PAGES],
        no_match_encoding="utf-8",
        compat_names=False,
    )
    return result["encoding"]


def _decode_text(content: memoryview, encoding: str, source: str) -> str:
    try:
        return str(content, encoding)
    except LookupError:
        reason = "the encoding is unknown"
        code = "unknown_encoding"
    except ValueError:
        reason = "it contains invalid bytes"
        code = "encoding_mismatch"
    raise InputError(
        t"Cannot decode {source} as {encoding}: {reason}. Pass its encoding, such as "
        t"{Option('encoding', 'cp1252')}, or save it as UTF-8.",
        code,
        encoding=encoding,
        option="encoding",
        choices=_COMMON_ENCODINGS,
    )


def _strip_markers(utf8: memoryview) -> memoryview:
    """Strip a byte order mark, a DOS end-of-file byte, and the "sep=" line that Excel hides."""
    if utf8[:3] == codecs.BOM_UTF8:
        utf8 = utf8[3:]
    if utf8[-1:] == _DOS_END_OF_FILE:
        utf8 = utf8[:-1]
    if separator_line := re.match(rb'"?sep=(.)"?\r?\n', utf8):
        utf8 = utf8[separator_line.end() :]
    return utf8


def _decode_head(utf8: memoryview, source: str) -> str:
    """Decode the start of the file. Raise if it is binary or empty."""
    head = str(utf8[:HEADER_SEARCH_BYTES], errors="ignore")
    if head.count("\0") > 2 + len(head) // 20:
        raise make_format_error(source)
    if not head.strip():
        raise EmptyTableError(f"{source} is empty.", "empty_table")
    return head


def _is_space_padded(text: str, separator: str) -> bool:
    return separator == " " or f'{separator} "' in text[:HEADER_SEARCH_BYTES]


def _create_csv_reader(text: str, separator: str) -> Any:
    lines = io.StringIO(text, newline="")
    if _is_space_padded(text, separator):
        return csv.reader(map(_strip_line, lines), delimiter=separator, skipinitialspace=True)
    return csv.reader(lines, delimiter=separator)


def _strip_line(line: str) -> str:
    return line.rstrip("\r\n").strip(" ") + "\n"


def _split_head(head: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # reported with its location when the whole file is parsed
        rows.extend(islice(_create_csv_reader(head, separator), HEADER_SEARCH_ROWS))
    return rows or [[]]


def _parse_head(head: str, separator: str, notes: list[Message]) -> list[list[str]]:
    """Split the first rows. A column of row names without a header cell gets an empty one."""
    rows = _split_head(head, separator)
    if _has_row_names(head, rows, separator):
        rows[0].insert(0, "")
        text = "Read the first column as row names, because the header is one cell short."
        notes.append(Message(text, "row_names"))
    return rows


def _has_row_names(head: str, rows: list[list[str]], separator: str) -> bool:
    """Return whether this is the layout of R's write.table, whose header is one cell short."""
    header, *body = rows
    body = [row for row in body if row]
    if not body or any(len(row) != len(header) + 1 for row in body[:-1] or body):
        return False
    row_names = [row[0] for row in body]
    has_trailing_separator = all(is_blank(row[-1]) for row in body)
    if has_trailing_separator or len(set(row_names)) < len(body) or contains_number(header):
        return False
    # Between commas, an extra cell may be a decimal comma.
    first_lines = head.splitlines()[:2]
    is_quoted = all(line.startswith('"') for line in first_lines)
    is_numbered = row_names == [str(number) for number in range(1, len(body) + 1)]
    return is_quoted or (is_numbered and separator != ",")


def _detect_separator(head: str, names: tuple[str, ...]) -> str:
    candidates = [separator for separator in _DETECTED_SEPARATORS if separator in head] or [","]
    scores = {separator: _score_separator(head, separator, names) for separator in candidates}
    best_separator = max(scores, key=scores.__getitem__)
    best_score = scores[best_separator]
    lacks_names = best_score.match_count < len(names)
    if lacks_names and _score_separator(head, " ", names).match_count == len(names):
        return " "
    if best_score.regular_row_count > 0:
        return best_separator
    if (lacks_names or not names) and _is_space_separated(head):
        return " "
    # There is a single column, in which a comma between digits is a decimal mark.
    return ";" if re.search(r"\d,\d", head) else ","


def _is_space_separated(head: str) -> bool:
    rows = [row for row in _parse_head(head, " ", notes=[]) if row]
    lengths = set(map(len, rows[:-1]))  # the last row may be truncated
    return len(lengths) == 1 and min(lengths) > 1


def _score_separator(head: str, separator: str, names: tuple[str, ...]) -> _SeparatorScore:
    rows = _parse_head(head, separator, notes=[])
    header = find_header(rows, names)
    field_count = len(rows[header.row])
    rows_by_length = Counter(map(len, rows[header.row :]))
    regular_row_count = rows_by_length[field_count] if field_count > 1 else 0
    return _SeparatorScore(header.match_count, regular_row_count)


def _locate_columns(
    rows: list[list[str]],
    header_index: int,
    names: tuple[str, ...],
    source: str,
    notes: list[Message],
) -> dict[str, int]:
    """Locate the columns. If the header was not split, the error offers other separators."""
    try:
        return locate_columns_in_rows(rows, header_index, names, source, notes)
    except InputError as error:
        if error.code == "missing_column" and len(rows[header_index]) == 1:
            raise InputError(error.message, option="separator", choices=SEPARATORS) from None
        raise


def _find_body_offset(head: str, separator: str, header_index: int) -> int:
    """Return the byte offset of the first row after the header."""
    stream = io.StringIO(head, newline="")
    reader = csv.reader(stream, delimiter=separator)
    for _ in range(header_index + 1):
        next(reader, None)
    return len(head[: stream.tell()].encode())


def _parse_with_arrow(
    raw: RawTable,
    body: memoryview,
    header: list[str],
    sample_rows: list[list[str]],
    request: ReadRequest,
) -> None:
    """Fill `raw`, or raise ArrowInvalid if the rows differ in length.

    If possible, read only the requested columns, directly as numbers. Otherwise read all as text.
    """
    reader = _ArrowReader(body, raw.dialect.separator, len(header))
    tail = bytes(body[-_TOTAL_SEARCH_BYTES:]).decode(errors="ignore")
    schema = None
    if not request.all_columns and not contains_total_label(tail):
        schema = _infer_schema(raw, sample_rows, len(header), request)
    table = None
    if schema is not None:
        with suppress(pa.ArrowInvalid):
            table = reader.read_table(schema)
    # Only the other columns can tell whether a row without numbers is blank or a comment.
    if schema is not None and table is not None and not _has_row_without_numbers(table):
        selected_indices = list(schema.types)
        raw.column_indices = {
            name: selected_indices.index(index) for name, index in raw.column_indices.items()
        }
        raw.decimal = schema.decimal
        header = [header[index] for index in selected_indices]
    else:
        table = reader.read_table(_Schema(dict.fromkeys(range(len(header)), pa.large_string())))
    cells = table.to_pandas(types_mapper={pa.large_string(): _STRING_DTYPE}.get, split_blocks=True)
    cells.columns = header
    raw.cells = cells


class _ArrowReader:
    """Reads the rows below the header with Arrow's CSV parser."""

    def __init__(self, body: memoryview, separator: str, field_count: int) -> None:
        self.body = body
        self.separator = separator
        self.column_names = [str(index) for index in range(field_count)]
        self.has_quotes = any(b'"' in chunk for chunk in self._iter_chunks())

    def read_table(self, schema: _Schema) -> pa.Table:
        types = {self.column_names[index]: dtype for index, dtype in schema.types.items()}
        table = arrow_csv.read_csv(
            pa.py_buffer(self.body),
            arrow_csv.ReadOptions(column_names=self.column_names),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                ignore_empty_lines=False,
                newlines_in_values=self.has_quotes,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(NUMERIC_NA_VALUES),
                decimal_point=schema.decimal,
            ),
        )
        if self.has_quotes and table.num_rows != self._count_lines():
            raise pa.ArrowInvalid("a quoted cell spans lines, so its quote may be unclosed")
        return table

    def _count_lines(self) -> int:
        line_count = 0 if self.body[-1:] == b"\n" else 1
        for chunk in self._iter_chunks():
            line_count += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
        return line_count

    def _iter_chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self.body), _CHUNK_BYTES):
            yield bytes(self.body[start : start + _CHUNK_BYTES])


def _infer_schema(
    raw: RawTable, sample_rows: list[list[str]], field_count: int, request: ReadRequest
) -> _Schema | None:
    """Infer the requested columns' types. Return None without numbers or a decimal mark."""
    rows = [row for row in sample_rows if len(row) == field_count]
    samples = {index: [row[index] for row in rows] for index in raw.column_indices.values()}
    text_indices = {
        index for name, index in raw.column_indices.items() if name in request.text_columns
    }
    numeric_indices = [
        index for index in samples if index not in text_indices and contains_number(samples[index])
    ]
    numeric_cells = (cell for index in numeric_indices for cell in samples[index])
    decimal = request.options.decimal or infer_decimal_mark(numeric_cells)
    if decimal is None and raw.dialect.separator != ";":
        decimal = "."
    if not numeric_indices or decimal is None:
        return None
    types = {
        index: pa.float64() if index in numeric_indices else pa.large_string() for index in samples
    }
    return _Schema(types, decimal)


def _has_row_without_numbers(table: pa.Table) -> bool:
    numeric_columns = [column for column in table.columns if column.type == pa.float64()]
    if not all(column.null_count for column in numeric_columns):
        return False
    all_null_mask = numeric_columns[0].is_null()
    for column in numeric_columns[1:]:
        all_null_mask = pc.and_(all_null_mask, column.is_null())
    return bool(pc.any(all_null_mask).as_py())


def _parse_with_csv_module(raw: RawTable, text: str, header: list[str], header_index: int) -> None:
    """Fill `raw` from rows of any length. Ragged rows are only recorded: they may be a footer."""
    named_indices = [index for index, name in enumerate(header) if name.strip()]
    raw.expected_field_count = max(named_indices, default=0) + 1
    rows = []
    row_numbers = []
    padded_cell_count = 0
    for row_number, row in _iter_rows(raw, text):
        if row_number <= header_index + 1 or not "".join(row).strip():
            continue
        if len(row) != len(header):
            has_extra_values = not all(map(is_blank, row[len(header) :]))
            if len(row) < raw.expected_field_count or has_extra_values:
                raw.ragged_rows[row_number] = len(row)
            padding = [""] * max(len(header) - len(row), 0)
            padded_cell_count += len(padding)
            if padded_cell_count > MAX_PADDED_CELLS:
                raise InputError(
                    f"Most rows of {raw.source} are shorter than its header.",
                    "too_many_short_rows",
                    option="separator",
                    choices=SEPARATORS,
                )
            row = row[: len(header)] + padding
        rows.append(row)
        row_numbers.append(row_number)
    raw.set_rows(header, rows, row_numbers)
    raw.cells = raw.cells.astype(_STRING_DTYPE)


def _iter_rows(raw: RawTable, text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its number, counting from 1. Raise on an unclosed quote."""
    reader = _create_csv_reader(text, raw.dialect.separator)
    row_number = 0
    previous_line_number = 0
    try:
        for row_number, row in enumerate(reader, start=1):
            is_multiline = reader.line_num > previous_line_number + 1
            if is_multiline and any(_contains_data_row(raw, cell) for cell in row):
                raise _make_unclosed_quote_error(raw.source, row_number)
            previous_line_number = reader.line_num
            yield row_number, row
    except csv.Error:  # a cell exceeds csv.field_size_limit()
        raise _make_unclosed_quote_error(raw.source, row_number + 1) from None


def _contains_data_row(raw: RawTable, cell: str) -> bool:
    """Return whether a continuation line of the cell has a full row of fields, with a number."""
    for line in cell.splitlines()[1:]:
        fields = line.split(raw.dialect.separator)
        if len(fields) == raw.expected_field_count and contains_number(fields):
            return True
    return False


def _make_unclosed_quote_error(source: str, row_number: int) -> InputError:
    location = Location(row_number, source=source)
    return InputError(
        t"{location}: a cell extends over the following rows. Is a closing quote missing?",
        "unclosed_quote",
    )
