"""Splitting text cells into numbers and a layout, such as "(#, #)" for "[15, 18]".

A column has few distinct layouts, so the grammar in `cells` runs once for each, not for each row.
Import this module lazily: it loads Numba.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fuzzyfit.jit import jit_inner, jit_kernel

# A layout packs its token codes, which index this string, into an integer. "c" is a comma without
# a following space, "_" is whitespace between two numbers, and "?" is any other character.
_TOKEN_SYMBOLS = " #(),c;-±~%_?"
_SPACE = _TOKEN_SYMBOLS.index(" ")
_NUMBER = _TOKEN_SYMBOLS.index("#")
_COMMA = _TOKEN_SYMBOLS.index(",")
_TIGHT_COMMA = _TOKEN_SYMBOLS.index("c")
_DASH = _TOKEN_SYMBOLS.index("-")
_PERCENT = _TOKEN_SYMBOLS.index("%")
_JUXTAPOSITION = _TOKEN_SYMBOLS.index("_")
_INVALID = _TOKEN_SYMBOLS.index("?")
_TOKEN_BITS = 4
_MAX_LAYOUT = 1 << 55
_SLICE_ROWS = 1 << 16

_SPELLINGS = {
    " ": (" ", "\t", "\r", "\n", "\u00a0", "\u202f", "\u2009", "\u200e", "\u200f"),
    "(": ("(", "[", "{", "<", "⟨"),
    ")": (")", "]", "}", ">", "⟩"),
    ",": (",", "،"),
    ";": (";", "؛"),
    "-": ("-", "−", "–", "‐", "‑", "－"),
    "±": ("±", "+/-", "+-", "+/−"),
    "~": ("to", "TO", "To", "bis", "تا", "~", "～", "—", "...", "..", "…"),
    "%": ("%", "٪"),
}


def _build_literal_table() -> tuple[np.ndarray, np.ndarray]:
    """Return rows of (token, length, bytes...), and the first row for each leading byte."""
    literals = [
        (spelling.encode(), _TOKEN_SYMBOLS.index(symbol))
        for symbol, spellings in _SPELLINGS.items()
        for spelling in spellings
    ]
    literals.sort(key=lambda literal: (literal[0][0], -len(literal[0])))
    width = max(len(text) for text, _ in literals)
    rows = [[token, len(text), *text.ljust(width, b"\0")] for text, token in literals]
    table = np.array(rows, dtype=np.int64)
    return table, np.searchsorted(table[:, 2], np.arange(257))


_LITERALS, _FIRST_LITERALS = _build_literal_table()
_ZERO = ord("0")
_MINUS_BYTE = ord("-")
_PLUS_BYTE = ord("+")
_POINT_BYTE = ord(".")
_EXPONENT_BYTES = (ord("e"), ord("E"))


class NumberFormat(NamedTuple):
    decimal: str
    thousands: str | None


class Tokens(NamedTuple):
    layouts: np.ndarray  # of each cell; see `format_layout`
    number_starts: np.ndarray  # the index in `numbers` of each cell's first number
    numbers: np.ndarray


def format_layout(layout: int) -> str:
    symbols = []
    while layout:
        layout, token = divmod(layout, 1 << _TOKEN_BITS)
        symbols.append(_TOKEN_SYMBOLS[token])
    return "".join(reversed(symbols))


def tokenize_cells(strings: pa.LargeStringArray, number_format: NumberFormat) -> Tokens:
    """Tokenize `strings`, which has at least one cell and no null."""
    slices = [strings.slice(start, _SLICE_ROWS) for start in range(0, len(strings), _SLICE_ROWS)]
    if len(slices) == 1:
        return _tokenize_slice(number_format, strings)
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        results = list(executor.map(partial(_tokenize_slice, number_format), slices))
    number_count = 0
    for result in results:
        result.number_starts[:] += number_count
        number_count += len(result.numbers)
    return Tokens(*map(np.concatenate, zip(*results)))


def _tokenize_slice(number_format: NumberFormat, strings: pa.LargeStringArray) -> Tokens:
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    offsets.flags.writeable = False  # one signature, whoever allocated the buffers
    data.flags.writeable = False
    byte_count = offsets[-1] - offsets[0]
    layouts = np.empty(len(strings), np.int64)
    number_starts = np.empty(len(strings), np.int64)
    text = np.empty(byte_count + 1, np.uint8)
    text_offsets = np.empty(byte_count + 1, np.int64)
    decimal = ord(number_format.decimal)
    thousands = ord(number_format.thousands) if number_format.thousands else -1
    number_count = _scan_cells(
        data, offsets, decimal, thousands, layouts, number_starts, text, text_offsets
    )
    # Arrow's conversion is correctly rounded for any number of digits.
    number_strings = pa.LargeStringArray.from_buffers(
        number_count, pa.py_buffer(text_offsets), pa.py_buffer(text)
    )
    return Tokens(layouts, number_starts, number_strings.cast(pa.float64()).to_numpy())


@jit_inner
def _is_digit(data: np.ndarray, index: int, end: int) -> bool:
    return index < end and _ZERO <= data[index] <= _ZERO + 9


@jit_inner
def _starts_number(data: np.ndarray, index: int, end: int, decimal: int) -> bool:
    if _is_digit(data, index, end):
        return True
    return _is_digit(data, index + 1, end) and data[index] == decimal == _POINT_BYTE


@jit_inner
def _skip_digits(data: np.ndarray, index: int, end: int) -> int:
    while _is_digit(data, index, end):
        index += 1
    return index


@jit_inner
def _skip_number(data: np.ndarray, start: int, end: int, decimal: int, thousands: int) -> int:
    """Return the end of the unsigned number at `start`."""
    index = _skip_digits(data, start, end)
    if index - start <= 3 and data[start] != _ZERO:
        while index < end and data[index] == thousands:
            if _skip_digits(data, index + 1, end) != index + 4:
                break
            index += 4
    if index < end and data[index] == decimal:
        is_ellipsis = index + 1 < end and data[index + 1] == decimal
        if _is_digit(data, index + 1, end) or (decimal == _POINT_BYTE and not is_ellipsis):
            index = _skip_digits(data, index + 1, end)
    if index + 1 < end and data[index] in _EXPONENT_BYTES:
        has_sign = data[index + 1] == _MINUS_BYTE or data[index + 1] == _PLUS_BYTE
        exponent_start = index + 2 if has_sign else index + 1
        if _is_digit(data, exponent_start, end):
            index = _skip_digits(data, exponent_start, end)
    return index


@jit_inner
def _match_literal(data: np.ndarray, index: int, end: int) -> tuple[int, int]:
    """Return the token at `index` and its length in bytes."""
    leading_byte = np.int64(data[index])
    for row in range(_FIRST_LITERALS[leading_byte], _FIRST_LITERALS[leading_byte + 1]):
        length = _LITERALS[row, 1]
        is_match = index + length <= end
        for offset in range(1, length):
            is_match = is_match and data[index + offset] == _LITERALS[row, 2 + offset]
        if is_match:
            return _LITERALS[row, 0], length
    return _INVALID, 1


@jit_kernel
def _scan_cells(
    data: np.ndarray,
    offsets: np.ndarray,
    decimal: int,
    thousands: int,
    layouts: np.ndarray,
    number_starts: np.ndarray,
    text: np.ndarray,
    text_offsets: np.ndarray,
) -> int:
    """Write each cell's layout, and its numbers in plain notation to `text`. Return their count."""
    number_count = 0
    text_length = 0
    text_offsets[0] = 0
    for cell_index in range(len(layouts)):
        index = offsets[cell_index]
        end = offsets[cell_index + 1]
        number_starts[cell_index] = number_count
        layout = 0
        follows_number = False
        follows_space = False
        while index < end:
            if _starts_number(data, index, end, decimal):
                token = _NUMBER
            else:
                token, length = _match_literal(data, index, end)
                is_plus = token == _INVALID and data[index] == _PLUS_BYTE
                index += length
                # In "15-18" the dash is a separator. In "-3 -1" both are signs.
                can_be_sign = (token == _DASH or is_plus) and (follows_space or not follows_number)
                if can_be_sign and _starts_number(data, index, end, decimal):
                    if token == _DASH:
                        text[text_length] = _MINUS_BYTE
                        text_length += 1
                    token = _NUMBER
                elif token == _COMMA and index < end and data[index] > ord(" "):
                    token = _TIGHT_COMMA
            follows_space = token == _SPACE
            if follows_space:
                continue
            if token == _NUMBER:
                number_end = _skip_number(data, index, end, decimal, thousands)
                for byte_index in range(index, number_end):
                    byte = data[byte_index]
                    if byte != thousands:
                        text[text_length] = _POINT_BYTE if byte == decimal else byte
                        text_length += 1
                index = number_end
                number_count += 1
                text_offsets[number_count] = text_length
                if follows_number:
                    layout = layout << _TOKEN_BITS | _JUXTAPOSITION
            if token == _INVALID or layout >= _MAX_LAYOUT:
                layout = _INVALID
                break
            layout = layout << _TOKEN_BITS | token
            follows_number = token in (_NUMBER, _PERCENT)
        layouts[cell_index] = layout
    return number_count
