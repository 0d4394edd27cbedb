"""Fuzzy numbers typed in one cell, such as "[15, 18]" or "16.5 ± 0.8".

In a `Table`, the column holds the centres, and each further part has a column of its own.
"""

import re
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyfit.errors import InputError, Option, RowError
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.kind import CRISP, Kind
from fuzzyfit.io.quoting import format_term
from fuzzyfit.io.reading.numbers import NUMERIC_NA_VALUES, convert_to_arrow, normalize_digits
from fuzzyfit.io.reading.raw_table import RawTable, quote_cells
from fuzzyfit.io.table import DECIMAL_MARKS
lazy from fuzzyfit.io.reading.cell_tokenizer import (
    NumberFormat,
    Tokens,
    format_layout,
    tokenize_cells,
)

CELL_FORMS = ("bounds", "spreads")
PART_SEPARATOR = "\0"  # no header has it, so the name of a part is never that of a user's column
_SAMPLE_ROWS = 1000
_EXAMPLES = {
    "bounds": "'[15, 18]', '15-18' or '(1, 2, 3)'",
    "spreads": "'16.5 ± 0.8', '16.5 (0.8)' or '(16.5; 0.8, 1.6)'",
}
_BOUNDS_LAYOUT = re.compile(r"#[-~]#|#(,#){1,3}|#(c#){1,3}|#(;#){1,3}")
_BRACKETED_BOUNDS_LAYOUT = re.compile(r"#(_#){1,3}")
# Centre, optional half-width of the core, then one or two layers: the notation that we print.
_PRINTED_LAYOUT = re.compile(r"#(±#)?(;#){0,2}|#(±#)?(;#,#){1,2}|#(±#)?(;#c#){1,2}")
_SPREADS_LAYOUT = re.compile(r"#±#|#\(#\)|#\(±#\)|#(,#){1,2}|#(c#){1,2}")
_MISSING_NUMBER_PATTERN = r"(?i)^[\[(]?nan([ ,;±]+nan)*[\])]?$"
_OPEN_BRACKET_PATTERN = re.compile(
    r"^[<>≤≥]|\d ?[-+–]$|∞|\b(inf|over|under|more|less|above|below)\b", re.IGNORECASE
)
_TWO_NUMBERS_PATTERN = re.compile(r"[\[({<⟨]? ?[-+−–]?\.?\d.*?[^\d.].*?\d")
OPEN_BRACKET_HINT = (
    "Give an open-ended bracket a plausible finite end, and check that another choice gives "
    "similar results. Dropping its rows would bias the fit."
)


class _Layout(NamedTuple):
    """How the numbers of a cell define a fuzzy number."""

    kind: Kind
    number_indices: tuple[int, ...]  # of each bound, or else of each part of `kind`
    is_bounds: bool = False


class _ParsedCells(NamedTuple):
    tokens: Tokens
    codes: np.ndarray  # each cell's index in `layouts`
    layouts: list[_Layout | None]
    invalid_indices: np.ndarray


def get_part_column(name: str, part: str) -> str:
    """Return the name in `Table.frame` of one part of the one-cell column `name`."""
    return name if part == "center" else f"{name}{PART_SEPARATOR}{part}"


def get_cell_kind(frame: pd.DataFrame, name: str) -> Kind:
    """Return the kind of a one-cell column. A column of plain numbers is crisp."""
    has_core = get_part_column(name, "core") in frame.columns
    layer_count = sum(
        get_part_column(name, part) in frame.columns for part in ("left", "outer_left")
    )
    return Kind(has_core, layer_count)


def get_cell_numbers(frame: pd.DataFrame, name: str) -> FuzzyArray:
    kind = get_cell_kind(frame, name)
    parts = [frame[get_part_column(name, part)].to_numpy(float) for part in kind.parts]
    return FuzzyArray(np.stack(parts), kind)


def split_into_columns(name: str, numbers: FuzzyArray) -> dict[str, np.ndarray]:
    """Invert `get_cell_numbers`."""
    column_names = [get_part_column(name, part) for part in numbers.kind.parts]
    return dict(zip(column_names, numbers.parts))


def detect_cell_form(texts: Sequence[str]) -> str | None:
    """Return "bounds" or "spreads" if most of `texts` are fuzzy numbers in that form."""
    texts = texts[:_SAMPLE_ROWS]
    candidates = [text for text in texts if _TWO_NUMBERS_PATTERN.match(text[:100])]
    if 2 * len(candidates) <= len(texts):
        return None
    strings = pa.array(candidates, pa.large_string())
    scores = {form: _score_form(strings, form) for form in CELL_FORMS}
    # Only the printed interval, "(2 ± 1)", and ordered tuples are valid in both forms.
    form = max(scores, key=scores.__getitem__)
    return form if 2 * scores[form] > len(texts) else None


def _score_form(strings: pa.LargeStringArray, form: str) -> int:
    """Count the cells that are valid fuzzy numbers, under the best number format."""
    counts = []
    for number_format in _list_number_formats(None, None):
        parsed = _parse_cells(strings, form, number_format)
        count = 0
        for code, layout in enumerate(parsed.layouts):
            if layout is not None and not layout.kind.is_crisp:
                values = _gather_numbers(parsed, layout, parsed.codes == code)
                widths = np.diff(values, axis=0) if layout.is_bounds else np.array(values[1:])
                count += int((widths >= 0).all(axis=0).sum())
        counts.append(count)
    return max(counts)


def convert_cells(
    raw: RawTable, name: str, form: str, user_decimal: str | None, default_decimal: str | None
) -> FuzzyArray:
    """Parse the column `name` as `form`. The result has the simplest kind that holds every cell."""
    column = raw.get_column(name)
    strings = _convert_to_strings(column, user_decimal or default_decimal)
    candidates = _parse_with_best_formats(strings, form, user_decimal, default_decimal)
    if len(candidates[0].invalid_indices) and not pc.all(pc.string_is_ascii(strings)).as_py():
        strings = normalize_digits(strings)
        candidates = _parse_with_best_formats(strings, form, user_decimal, default_decimal)
    parsed = candidates[0]
    if len(parsed.invalid_indices):
        raise _make_invalid_cell_error(raw, name, form, parsed.invalid_indices)
    for alternative in candidates[1:]:
        if not np.array_equal(parsed.tokens.numbers, alternative.tokens.numbers):
            raise _make_ambiguous_cell_error(raw, name, strings)
    try:
        return _assemble_numbers(parsed)
    except RowError as error:
        cell = quote_cells(column.iloc[error.row_index])
        problem = t"column {name!r} has {cell}, in which {error.problem}."
        raise raw.make_row_error(error.row_index, problem, "invalid_cell", column=name) from None


def _convert_to_strings(column: pd.Series, decimal: str | None) -> pa.LargeStringArray:
    if isinstance(column.dtype, pd.StringDtype):
        strings = convert_to_arrow(column)
    else:
        cells = column.to_numpy(dtype=object, na_value=None)
        strings = pa.array([_format_object(cell, decimal) for cell in cells], pa.large_string())
    return strings.cast(pa.large_string()).fill_null("")


def _format_object(cell: object, decimal: str | None) -> str:
    """Write a stored number, sequence or pandas.Interval as the text that means the same."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, pd.Interval):
        cell = (cell.left, cell.right)
    if isinstance(cell, tuple | list | np.ndarray):
        text = f"({', '.join(map(str, np.ravel(np.array(cell, dtype=object))))})"
    else:
        text = str(cell)
    return text.replace(".", decimal or ".")


def _list_number_formats(
    user_decimal: str | None, default_decimal: str | None
) -> list[NumberFormat]:
    formats = [NumberFormat(".", None), NumberFormat(".", ","), NumberFormat(",", ".")]
    if user_decimal:
        return [candidate for candidate in formats if candidate.decimal == user_decimal]
    return formats[::-1] if default_decimal == "," else formats


def _parse_with_best_formats(
    strings: pa.LargeStringArray, form: str, user_decimal: str | None, default_decimal: str | None
) -> list[_ParsedCells]:
    """Return the valid results that nothing decides between, or else the least invalid one."""
    formats = _list_number_formats(user_decimal, default_decimal)
    sample = strings[:_SAMPLE_ROWS]
    invalid_counts = {
        candidate: len(_parse_cells(sample, form, candidate).invalid_indices)
        for candidate in formats
    }
    min_count = min(invalid_counts.values())
    candidates = []
    for number_format in formats:
        if invalid_counts[number_format] > min_count:
            continue
        parsed = _parse_cells(strings, form, number_format)
        candidates.append(parsed)
        is_default = len(parsed.invalid_indices) == 0 and number_format.decimal == default_decimal
        # As for plain numbers, a default of "." is too weak evidence to read "1,234".
        if is_default and (default_decimal == "," or not _has_tight_comma(strings)):
            return [parsed]
    valid_candidates = [parsed for parsed in candidates if len(parsed.invalid_indices) == 0]
    return valid_candidates or [min(candidates, key=lambda parsed: len(parsed.invalid_indices))]


def _has_tight_comma(strings: pa.LargeStringArray) -> bool:
    data = np.frombuffer(strings.buffers()[2] or b"", np.uint8)
    following_bytes = data[1:][data[:-1] == ord(",")]
    return bool((following_bytes != ord(" ")).any())


def _parse_cells(
    strings: pa.LargeStringArray, form: str, number_format: NumberFormat
) -> _ParsedCells:
    tokens = tokenize_cells(strings, number_format)
    codes, packed_layouts = pd.factorize(tokens.layouts)
    # Where a comma can be part of a number, it separates only with a space after it.
    allows_tight_comma = "," not in number_format
    layouts = [
        _interpret_layout(format_layout(packed), form, allows_tight_comma)
        for packed in packed_layouts.tolist()
    ]
    unparsed_indices = np.flatnonzero(np.array([layout is None for layout in layouts])[codes])
    unparsed = pc.utf8_trim_whitespace(strings.take(unparsed_indices))
    missing_mask = pc.or_(
        pc.is_in(unparsed, pa.array(NUMERIC_NA_VALUES)),
        pc.match_substring_regex(unparsed, _MISSING_NUMBER_PATTERN),
    )
    invalid_indices = unparsed_indices[~missing_mask.to_numpy(zero_copy_only=False)]
    return _ParsedCells(tokens, codes, layouts, invalid_indices)


@cache
def _interpret_layout(text: str, form: str, allows_tight_comma: bool) -> _Layout | None:
    """Return the meaning of a layout such as "(#,#)", or None if `form` has no such layout."""
    number_count = text.count("#")
    if "c" in text and not allows_tight_comma:
        return None
    # In "16 ± 5%", the spread may be relative to the centre.
    if form == "bounds" or text.count("#%") == number_count:
        text = text.replace("#%", "#")
    if text == "#":
        return _Layout(CRISP, (0,))
    is_bracketed = text.startswith("(") and text.endswith(")")
    body = text[1:-1] if is_bracketed else text
    is_printed = _PRINTED_LAYOUT.fullmatch(body) and body != "#" and (is_bracketed or ";" in body)
    if form == "spreads":
        if is_printed:
            return _interpret_printed_layout(body)
        if _SPREADS_LAYOUT.fullmatch(body):
            return _Layout(Kind(layers=1), (0, 1, number_count - 1))
        return None
    if _BOUNDS_LAYOUT.fullmatch(body) or (
        is_bracketed and _BRACKETED_BOUNDS_LAYOUT.fullmatch(body)
    ):
        kind = Kind(core=number_count != 3, layers=int(number_count > 2))
        return _Layout(kind, tuple(range(number_count)), is_bounds=True)
    return _interpret_printed_layout(body) if is_printed and body == "#±#" else None


def _interpret_printed_layout(body: str) -> _Layout:
    core_text, *layer_texts = body.split(";")
    indices = list(range(core_text.count("#")))
    for layer_text in layer_texts:
        left_index = indices[-1] + 1
        indices += [left_index, left_index + layer_text.count("#") - 1]
    return _Layout(Kind("±" in core_text, len(layer_texts)), tuple(indices))


def _gather_numbers(
    parsed: _ParsedCells, layout: _Layout, rows: np.ndarray | slice
) -> list[np.ndarray]:
    starts = parsed.tokens.number_starts[rows]
    return [parsed.tokens.numbers[index:].take(starts) for index in layout.number_indices]


def _assemble_numbers(parsed: _ParsedCells) -> FuzzyArray:
    layouts = {code: layout for code, layout in enumerate(parsed.layouts) if layout is not None}
    if len(layouts) == len(parsed.layouts) == 1:
        return _build_numbers(layouts[0], _gather_numbers(parsed, layouts[0], slice(None)))
    kind = reduce(Kind.join, (layout.kind for layout in layouts.values()), CRISP)
    parts = np.full((len(kind.parts), len(parsed.codes)), np.nan)
    for code, layout in layouts.items():
        row_indices = np.flatnonzero(parsed.codes == code)
        try:
            numbers = _build_numbers(layout, _gather_numbers(parsed, layout, row_indices))
        except RowError as error:
            raise RowError(int(row_indices[error.row_index]), error.problem) from None
        parts[:, row_indices] = numbers.promote(kind).parts
    return FuzzyArray(parts, kind)


def _build_numbers(layout: _Layout, values: list[np.ndarray]) -> FuzzyArray:
    """Validate `values` through the constructors of FuzzyArray."""
    with np.errstate(all="ignore"):
        if layout.is_bounds:
            numbers = FuzzyArray.from_bounds(*values)
        else:
            numbers = FuzzyArray(np.stack(values), layout.kind)
            FuzzyArray.from_spreads(numbers.center, numbers.core)
            outer = numbers.spreads(outer=True) if layout.kind.layers == 2 else None
            FuzzyArray.from_spreads(numbers.center, *numbers.spreads(), outer=outer)
    overflow_mask = np.isinf(numbers.parts).any(axis=0)
    if overflow_mask.any():
        raise RowError(int(overflow_mask.argmax()), "the numbers are too large")
    return numbers


def _make_invalid_cell_error(
    raw: RawTable, name: str, form: str, invalid_indices: np.ndarray
) -> InputError:
    row_index = int(invalid_indices[0])
    cell = raw.get_column(name).iloc[row_index]
    detected_form = detect_cell_form([str(cell)])
    if detected_form == form:
        hint = t"Its decimal mark is not that of the column (see {Option('decimal')})."
    elif detected_form is not None:
        hint = t"If the column holds {detected_form}, write {format_term(detected_form, [name])}."
    elif _OPEN_BRACKET_PATTERN.search(str(cell).strip()):
        hint = t"{OPEN_BRACKET_HINT}"
    else:
        hint = t"Write it like {_EXAMPLES[form]}, or empty it to mark a missing value."
    count = f" ({len(invalid_indices):,} such cells)" if len(invalid_indices) > 1 else ""
    return raw.make_row_error(
        row_index,
        t"column {name!r} has {quote_cells(cell)}, which {form}() cannot read{count}. {hint}",
        "invalid_cell",
        column=name,
        invalid_count=len(invalid_indices),
    )


def _make_ambiguous_cell_error(
    raw: RawTable, name: str, strings: pa.LargeStringArray
) -> InputError:
    row_index = max(pc.index(pc.match_substring_regex(strings, r"\d[.,]\d"), True).as_py(), 0)
    return raw.make_row_error(
        row_index,
        t"{quote_cells(strings[row_index].as_py())} in column {name!r} has different values with "
        t"a decimal comma and with a decimal point. Pass {Option('decimal', ',')} or "
        t"{Option('decimal', '.')}, and put a space after a comma that separates two numbers.",
        "ambiguous_decimal",
        column=name,
        option="decimal",
        choices=DECIMAL_MARKS,
    )
