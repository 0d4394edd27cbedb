"""Parsing numbers from text: decimal commas, thousands separators and non-ASCII digits."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# What spreadsheets, R, pandas and databases write for a missing value.
NA_VALUES = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "#NV", "#YOK")
# In a categorical column, "None" and "Na" may be levels.
NUMERIC_NA_VALUES = (*NA_VALUES, "na", "Na", "n.a.", "N.A.", "NAN", "Null", "None", "none", r"\N")

_PERCENT_SIGNS = "%٪"
_NON_ASCII_DIGITS = ("۰۱۲۳۴۵۶۷۸۹", "٠١٢٣٤٥٦٧٨٩", "０１２３４５６７８９")
_ASCII_REPLACEMENTS = {
    **{digit: str(value) for digits in _NON_ASCII_DIGITS for value, digit in enumerate(digits)},
    **dict.fromkeys("−–‐‑－", "-"),
    **dict.fromkeys("\u00a0\u202f\u2009’٬", " "),
    **dict.fromkeys("\u200b\u200e\u200f\u061c\ufeff", ""),
    **dict.fromkeys("٫．", "."),
}
_ASCII_TRANSLATION = str.maketrans(_ASCII_REPLACEMENTS)


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    integer = rf"([0-9]+|[1-9][0-9]{{0,2}}([{thousands} '][0-9]{{3}})+)"
    mantissa = rf"({integer}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return re.compile(rf"^[+-]?{mantissa}([eE][+-]?[0-9]+)?$")


# Each of these is keyed by the decimal mark.
_NUMBER_PATTERNS = {
    ".": _compile_number_pattern(".", thousands=","),
    ",": _compile_number_pattern(",", thousands="."),
}
_AMBIGUOUS_MARK_PATTERNS = {".": ",", ",": r"\.", None: "[.,]"}


class ParsedColumn(NamedTuple):
    values: np.ndarray  # NaN for missing and invalid cells
    invalid_mask: np.ndarray  # cells that are neither numbers nor missing values
    ambiguous_index: int | None = None  # the first cell whose value depends on an unknown mark


def find_valid_decimal_marks(cell: object) -> list[str]:
    """Return the decimal marks under which the cell is a number."""
    if isinstance(cell, int | float):
        # This raises OverflowError for an integer that no numeric column can store.
        return [] if math.isnan(cell) else list(_NUMBER_PATTERNS)
    text = str(cell).translate(_ASCII_TRANSLATION).strip()
    return [decimal for decimal, pattern in _NUMBER_PATTERNS.items() if pattern.match(text)]


def is_number(cell: object) -> bool:
    """Return whether the cell is a number under either decimal mark."""
    return bool(find_valid_decimal_marks(cell))


def is_percentage(text: str) -> bool:
    """Return whether the text is like 40% or, in Turkish, %40."""
    number_text = text.strip().strip(_PERCENT_SIGNS)
    return len(number_text) == len(text.strip()) - 1 and is_number(number_text)


def convert_to_arrow(column: pd.Series) -> pa.Array:
    """Return a column of strings as one contiguous array."""
    strings = pa.array(column, from_pandas=True)
    return strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings


def contains_number(cells: Iterable[object]) -> bool:
    return any(map(is_number, cells))


def infer_decimal_mark(cells: Iterable[object]) -> str | None:
    """Return the decimal mark that some cells require, unless other cells require the other."""
    required_marks = {marks[0] for marks in map(find_valid_decimal_marks, cells) if len(marks) == 1}
    return required_marks.pop() if len(required_marks) == 1 else None


def parse_numbers(
    strings: pa.Array, user_decimal: str | None, default_decimal: str | None
) -> ParsedColumn:
    """Parse a column with `user_decimal`, or else with the mark under which most cells are valid.

    If both marks are valid for the same cells, "1,234" is 1.234 when `default_decimal` is ",".
    Otherwise it is ambiguous: `default_decimal` is too weak evidence to read it as 1234.
    """
    strings = pc.utf8_trim_whitespace(normalize_digits(strings))
    strings = pc.if_else(pc.is_in(strings, pa.array(NUMERIC_NA_VALUES)), None, strings)
    expected_decimal = user_decimal or default_decimal
    if expected_decimal and (values := _try_direct_cast(strings, expected_decimal)) is not None:
        return ParsedColumn(values, np.zeros(len(values), dtype=bool))

    valid_masks = {
        decimal: _match_pattern(strings, regex.pattern)
        for decimal, regex in _NUMBER_PATTERNS.items()
    }
    ambiguous_index = None
    if user_decimal:
        decimal = user_decimal
    elif np.array_equal(valid_masks["."], valid_masks[","]):
        decimal = default_decimal or "."
        has_other_mark = _match_pattern(strings, _AMBIGUOUS_MARK_PATTERNS[default_decimal])
        ambiguous_mask = valid_masks[decimal] & has_other_mark
        if ambiguous_mask.any():
            ambiguous_index = int(ambiguous_mask.argmax())
    else:
        decimal = "," if valid_masks[","].sum() > valid_masks["."].sum() else "."
    values = _cast_to_float(pc.if_else(valid_masks[decimal], strings, None), decimal)
    present_mask = strings.is_valid().to_numpy(zero_copy_only=False)
    return ParsedColumn(values, present_mask & ~valid_masks[decimal], ambiguous_index)


def parse_percentages(
    strings: pa.Array, user_decimal: str | None, default_decimal: str | None
) -> ParsedColumn:
    """Parse "40%" as 40. A number without the sign could be a fraction, so it is invalid."""
    strings = pc.utf8_trim_whitespace(strings)
    number_strings = pc.utf8_trim(strings, _PERCENT_SIGNS)
    parsed = parse_numbers(number_strings, user_decimal, default_decimal)
    lacks_sign = pc.equal(strings, number_strings).fill_null(False).to_numpy(zero_copy_only=False)
    unsigned_mask = lacks_sign & (np.abs(parsed.values) > 0)
    return parsed._replace(invalid_mask=parsed.invalid_mask | unsigned_mask)


def _match_pattern(strings: pa.Array, pattern: str) -> np.ndarray:
    match_mask = pc.match_substring_regex(strings, pattern).fill_null(False)
    return match_mask.to_numpy(zero_copy_only=False)


def _try_direct_cast(strings: pa.Array, decimal: str) -> np.ndarray | None:
    """Cast without regular expressions. Return None unless every cell is an ungrouped number."""
    if decimal == ",":
        if pc.any(pc.match_substring(strings, ".")).as_py():
            return None
        strings = pc.replace_substring(strings, ",", ".")
    try:
        return strings.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _cast_to_float(strings: pa.Array, decimal: str) -> np.ndarray:
    """Cast validated numbers, which may contain thousands separators."""
    for thousands in {" ", "'", ".", ","} - {decimal}:
        strings = pc.replace_substring(strings, thousands, "")
    strings = pc.replace_substring(strings, ",", ".")
    return strings.cast(pa.float64()).to_numpy(zero_copy_only=False)


def normalize_digits(strings: pa.Array) -> pa.Array:
    """Replace non-ASCII digits, signs and separators by their ASCII equivalents."""
    if pc.all(pc.string_is_ascii(strings)).as_py() is False:  # None if every cell is null
        for character, replacement in _ASCII_REPLACEMENTS.items():
            strings = pc.replace_substring(strings, character, replacement)
    return strings
