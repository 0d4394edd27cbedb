"""What a sheet's XML says about its cells, and calamine does not report.

That is zero padding, formulas that were never calculated, and in ods, errors and merged cells.
A sheet is parsed only if a search of its bytes shows that it may have one of these.
"""

import io
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

type CellIndex = tuple[int, int]  # row and column, from 0

_PADDED_FORMAT_PATTERN = re.compile(r"0[0 -]*0")  # such as 00000, or 000-0000
_VALUELESS_FORMULA_PATTERN = re.compile(rb"</(\w+:)?f></")
_ODS_MARKUP_PATTERN = re.compile(rb'<text:p>(#|Err:|0\d)|rows-spanned|value-type="error"')
_ODS_SHOWN_TEXT_PATTERN = re.compile(r"#[^\W\d][\w/]*[!?]?|Err:\d+|0\d+")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_ODS_EXTENSION = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


class MergedRange(NamedTuple):
    """The inclusive row and column indices of a merged cell."""

    top: int
    left: int
    bottom: int
    right: int


@dataclass
class SheetMarkup:
    texts: dict[CellIndex, str] = field(default_factory=dict)  # shown in place of the number
    uncalculated: dict[CellIndex, str] = field(default_factory=dict)  # the formulas
    merged_ranges: list[MergedRange] = field(default_factory=list)


def read_sheet_markup(content: bytes, sheet_name: str) -> SheetMarkup:
    """Read the markup of a sheet in xlsx or ods. The binary formats give none."""
    if not content.startswith(b"PK"):
        return SheetMarkup()
    with ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return _read_xlsx_markup(archive, sheet_name)
        if "content.xml" in archive.namelist():
            return _read_ods_markup(archive.read("content.xml"), sheet_name)
    return SheetMarkup()


def _read_xlsx_markup(archive: ZipFile, sheet_name: str) -> SheetMarkup:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    sheet_xml = archive.read(_find_sheet_path(archive, workbook, sheet_name))
    padded_formats = _read_padded_formats(archive)
    # Libraries that write formulas store 0 or nothing, and ask the next reader to calculate.
    needs_calculation = any(
        properties.get("fullCalcOnLoad") in ("1", "true")
        for properties in workbook.iterfind("{*}calcPr")
    )
    may_lack_values = (needs_calculation and b"f>" in sheet_xml) or (
        _VALUELESS_FORMULA_PATTERN.search(sheet_xml)
    )
    markup = SheetMarkup()
    if not (padded_formats or may_lack_values):
        return markup
    placeholders = {}
    has_results = False
    for index, cell in _iter_xlsx_cells(sheet_xml):
        value = cell.findtext("{*}v")
        formula = cell.findtext("{*}f")
        if formula is not None:
            if value is None:
                markup.uncalculated[index] = f"={formula}"
            elif value in ("", "0"):
                placeholders[index] = f"={formula}"
            else:
                has_results = True
        number_format = padded_formats.get(cell.get("s", "0"))
        if number_format and cell.get("t", "n") == "n" and value and value.isdecimal():
            markup.texts[index] = _apply_padded_format(value, number_format)
    if needs_calculation and not has_results:
        markup.uncalculated |= placeholders
    return markup


def _find_sheet_path(archive: ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    sheets = workbook.iterfind("{*}sheets/{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
    identifiers = [value for key, value in sheet.items() if key.endswith("}id")]
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.get("Id"): item.get("Target", "") for item in relationships}
    return posixpath.normpath(posixpath.join("/xl", targets[identifiers[0]])).lstrip("/")


def _read_padded_formats(archive: ZipFile) -> dict[str, str]:
    """Return the number format of each cell style that pads with zeros."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    format_codes = {
        item.get("numFmtId"): re.sub(r'[\\"]', "", item.get("formatCode", ""))
        for item in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    padded_formats = {}
    for style_index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        format_code = format_codes.get(style.get("numFmtId"), "")
        if _PADDED_FORMAT_PATTERN.fullmatch(format_code):
            padded_formats[str(style_index)] = format_code
    return padded_formats


def _apply_padded_format(digits: str, number_format: str) -> str:
    placeholder_count = number_format.count("0")
    digits = digits.zfill(placeholder_count)
    overflow = digits[:-placeholder_count]
    return overflow + number_format.replace("0", "{}").format(*digits[-placeholder_count:])


def _iter_xlsx_cells(sheet_xml: bytes) -> Iterator[tuple[CellIndex, ElementTree.Element]]:
    """Yield each cell with its index. A row or a cell without a reference follows the last."""
    row_number = 0
    for _, row in ElementTree.iterparse(io.BytesIO(sheet_xml)):
        if not row.tag.endswith("}row"):
            continue
        row_number = int(row.get("r", row_number + 1))
        column_number = 0
        for cell in row.iterfind("{*}c"):
            letters = cell.get("r", "").rstrip("0123456789")
            column_number = _parse_column_letters(letters) if letters else column_number + 1
            yield (row_number - 1, column_number - 1), cell
        row.clear()


def _parse_column_letters(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _read_ods_markup(content_xml: bytes, sheet_name: str) -> SheetMarkup:
    markup = SheetMarkup()
    if not (_ODS_MARKUP_PATTERN.search(content_xml) or b"table:formula" in content_xml):
        return markup
    tables = ElementTree.fromstring(content_xml).iter(f"{_ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet_name)
    row_index = 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        row_count = _get_ods_count(row, "number-rows-repeated")
        column_index = 0
        for cell in row:
            column_count = _get_ods_count(cell, "number-columns-repeated")
            bottom = row_index + row_count - 1
            right = column_index + column_count - 1
            _add_ods_cell(markup, cell, MergedRange(row_index, column_index, bottom, right))
            column_index += column_count
        row_index += row_count
    return markup


def _get_ods_count(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(_ODS_TABLE + attribute, 1))


def _add_ods_cell(markup: SheetMarkup, cell: ElementTree.Element, repeats: MergedRange) -> None:
    """Record one element, which stands for each of the cells in `repeats`."""
    top, left, bottom, right = repeats
    row_span = _get_ods_count(cell, "number-rows-spanned")
    column_span = _get_ods_count(cell, "number-columns-spanned")
    if row_span * column_span > 1:
        merged = MergedRange(top, left, top + row_span - 1, left + column_span - 1)
        markup.merged_ranges.append(merged)
    text = "".join("".join(paragraph.itertext()) for paragraph in cell.iterfind("{*}p"))
    formula = cell.get(f"{_ODS_TABLE}formula")
    is_error = cell.get(f"{_ODS_EXTENSION}value-type") == "error"
    if is_error or _ODS_SHOWN_TEXT_PATTERN.fullmatch(text):
        cells = markup.texts
        text = text or "#VALUE!"
    elif formula and not len(cell) and cell.get(f"{_ODS_OFFICE}value-type") is None:
        cells = markup.uncalculated
        text = formula.removeprefix("of:")
    else:
        return
    for row_index in range(top, bottom + 1):
        cells.update(((row_index, column_index), text) for column_index in range(left, right + 1))
