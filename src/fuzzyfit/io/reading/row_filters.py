"""Dropping the rows that are not data: blank rows, unit rows, footers and totals."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, Location, Message, Option
from fuzzyfit.io.reading.headers import normalize_name
from fuzzyfit.io.reading.numbers import NUMERIC_NA_VALUES, contains_number, is_number
from fuzzyfit.io.reading.raw_table import RawTable, is_blank, quote_cells
from fuzzyfit.io.table import DROP_IF_FOUND, SEPARATORS, TOTAL_ROW_ACTIONS

_MAX_UNIT_ROWS = 3
_UNIT_SAMPLE_ROWS = 50
_MAX_FOOTER_ROWS = 100
_FAILED_MEASUREMENT_PATTERN = re.compile(
    r"[<>≤≥~]|[-+]?[\d.,]+ ?[^\d/^.,]*$|#\w|\?|(n\.?[ /]?d|b\.?d\.?l?|lo[dq]|[-+]?inf)\.?$"
    r"|missing|error|trace|not ",
    re.IGNORECASE,
)
_DASH_PATTERN = re.compile(r"[-–—−._/*]+")  # no value, or no unit
_COMMENT_PATTERN = re.compile(r"[#*†©(]|//|\W{3}|[^:]*[^\W\d] ?:|\S+\s+\S+\s+\S+")
_ERROR_CELL_PATTERN = re.compile(r"#\S+[!?]")  # such as #DIV/0!

_MAX_TOTAL_ROWS = 8
_MIN_ROWS_FOR_UNLABELLED_TOTAL = 5
# A row is a total if the probability that it matches the sum or mean by chance is below these.
_LABELLED_TOTAL_THRESHOLD = 0.05
_UNLABELLED_TOTAL_THRESHOLD = 1e-4
_SUBTOTAL_THRESHOLD = 1e-3  # for all subtotals together
_MAX_ROWS_ALWAYS_SEARCHED = 50_000  # a longer table has subtotals only if one is near its end
_MAX_NESTED_GROUPS = 200
_UNAMBIGUOUS_TOTAL_LABELS = {
    *("subtotal", "subtotals", "zwischensumme", "gesamtergebnis"),
    *("total", "totals", "grand total", "sum", "mean"),
    *("summe", "gesamt", "mittelwert"),
    *("toplam", "genel toplam"),
    *("جمع", "جمع کل", "مجموع", "میانگین"),
}
# These may also be ratings, so the row's values must match too.
_AMBIGUOUS_TOTAL_LABELS = {
    "average",
    "avg",
    "overall",
    "mittel",
    "durchschnitt",
    "ergebnis",
    "ortalama",
}
_TOTAL_LABELS = _UNAMBIGUOUS_TOTAL_LABELS | _AMBIGUOUS_TOTAL_LABELS
_TOTAL_LABEL_PATTERN = "|".join(sorted(_TOTAL_LABELS))


def drop_non_data_rows(raw: RawTable, text_columns: Collection[str]) -> None:
    """Drop blank rows, the footer and unit rows. Raise if a remaining row is ragged."""
    blank_mask = _find_blank_rows(raw.cells)
    if blank_mask.any():
        raw.cells = raw.cells[~blank_mask]
    _drop_footer(raw)
    _drop_unit_rows(raw, text_columns)
    _check_field_counts(raw)


def _locate_for_note(raw: RawTable, row_index: int) -> Location:
    """Return the row's location without the source, which all notes of a table share."""
    return replace(raw.locate_row(row_index), source="")


def _find_blank_rows(cells: pd.DataFrame) -> np.ndarray:
    blank_mask = np.ones(len(cells), dtype=bool)
    # Float columns go first, because they are the fastest to test.
    for _, column in sorted(cells.items(), key=lambda item: item[1].dtype.kind != "f"):
        candidates = column if blank_mask.all() else column[blank_mask]
        if candidates.dtype.kind == "f":
            blank_mask[blank_mask] = candidates.isna()
        elif isinstance(candidates.dtype, pd.StringDtype):
            blank_mask[blank_mask] = candidates.str.strip() == ""
        else:
            blank_mask[blank_mask] = [is_blank(cell) for cell in candidates]
        if not blank_mask.any():
            break
    return blank_mask


def _drop_footer(raw: RawTable) -> None:
    footer_length = _count_footer_rows(raw)
    if footer_length == 0:
        return
    location = _locate_for_note(raw, -footer_length)
    first_row = raw.cells.iloc[-footer_length:].to_numpy(dtype=object)[0]
    text = t"Skipped the footer that starts at {location}: {quote_cells(*first_row)}."
    raw.notes.append(Message(text, "footer_skipped", row_count=footer_length))
    raw.cells = raw.cells.iloc[:-footer_length]


def _count_footer_rows(raw: RawTable) -> int:
    """Count the last rows that are comments, or that follow a blank row and contain no number."""
    if len(raw.cells) < 2:
        return 0
    tail = raw.cells.iloc[-_MAX_FOOTER_ROWS:]
    rows = tail.to_numpy(dtype=object)
    row_numbers = tail.index
    has_numbers = any(contains_number(rows[:, index]) for index in raw.column_indices.values())
    footer_start = len(rows)
    only_comments = True
    for row_index in range(len(rows) - 1, 0, -1):
        texts = _get_nonblank_texts(rows[row_index])
        is_comment = _is_comment_row(texts, rows, row_numbers[row_index] in raw.ragged_rows)
        if not is_comment and (not has_numbers or contains_number(rows[row_index])):
            break
        only_comments = only_comments and is_comment
        follows_blank_row = row_numbers[row_index] - row_numbers[row_index - 1] > 1
        if only_comments or (follows_blank_row and texts[min(texts)] not in NUMERIC_NA_VALUES):
            footer_start = row_index
    return len(rows) - footer_start


def _get_nonblank_texts(row: np.ndarray) -> dict[int, str]:
    """Return the stripped text of each non-blank cell, by column index."""
    return {index: str(cell).strip() for index, cell in enumerate(row) if not is_blank(cell)}


def _is_comment_row(texts: dict[int, str], sample_rows: np.ndarray, is_ragged: bool) -> bool:
    column_index = min(texts)
    text = texts[column_index]
    if not _COMMENT_PATTERN.match(text) or is_number(text) or text.startswith("#N"):
        return False
    if is_ragged:
        return True
    if len(texts) > 1 or _ERROR_CELL_PATTERN.fullmatch(text):
        return False
    # In a categorical column, the text may be a level in a row whose other values are missing.
    return contains_number(sample_rows[:, column_index]) or ":" in text


def _drop_unit_rows(raw: RawTable, text_columns: Collection[str]) -> None:
    for _ in range(_MAX_UNIT_ROWS):
        if not _starts_with_unit_row(raw, text_columns):
            return
        units = quote_cells(*raw.cells.iloc[0])
        text = t"Skipped {_locate_for_note(raw, 0)} as a row of units: {units}."
        raw.notes.append(Message(text, "unit_row_skipped"))
        raw.cells = raw.cells.iloc[1:]


def _starts_with_unit_row(raw: RawTable, text_columns: Collection[str]) -> bool:
    """Return whether the first row contains no number, and has text in a numeric column."""
    if len(raw.cells) < 2 or contains_number(raw.cells.iloc[0]):
        return False
    sample = raw.cells.iloc[:_UNIT_SAMPLE_ROWS]
    has_units = False
    for name, column_index in raw.column_indices.items():
        first_cell, *other_cells = (str(cell).strip() for cell in sample.iloc[:, column_index])
        if first_cell in NUMERIC_NA_VALUES or _DASH_PATTERN.fullmatch(first_cell):
            continue
        if not contains_number(other_cells):
            if first_cell in other_cells:  # a level of a categorical column
                return False
        elif _FAILED_MEASUREMENT_PATTERN.match(first_cell):
            return False
        elif name not in text_columns:
            has_units = True
    return has_units or _is_dash_a_unit(raw, sample)


def _is_dash_a_unit(raw: RawTable, sample: pd.DataFrame) -> bool:
    """A dash is the unit of a ratio beside other units, or in a row that has nothing else.

    Beside an id or a level, it is a value of a data row.
    """
    first_cells = [str(cell).strip() for cell in sample.iloc[0]]
    if not any(_DASH_PATTERN.fullmatch(first_cells[i]) for i in raw.column_indices.values()):
        return False
    other_cells = {
        column_index: cell
        for column_index, cell in enumerate(first_cells)
        if not (cell in NUMERIC_NA_VALUES or _DASH_PATTERN.fullmatch(cell))
    }
    if not other_cells:
        return len(first_cells) > 1
    return any(
        contains_number(sample.iloc[1:, column_index])
        and not _FAILED_MEASUREMENT_PATTERN.match(cell)
        for column_index, cell in other_cells.items()
    )


def _check_field_counts(raw: RawTable) -> None:
    if not raw.ragged_rows:
        return
    ragged_mask = raw.cells.index.isin(list(raw.ragged_rows))
    if not ragged_mask.any():
        return
    row_index = int(ragged_mask.argmax())
    field_count = raw.ragged_rows[raw.cells.index[row_index]]
    raise raw.make_row_error(
        row_index,
        f"the header has {raw.expected_field_count} cells, but this row has {field_count}. Is a "
        f"separator ({raw.dialect.separator!r}) missing, or inside a cell without quotes?",
        "ragged_row",
        option="separator",
        choices=SEPARATORS,
    )


def contains_total_label(text: str) -> bool:
    return not _TOTAL_LABELS.isdisjoint(re.findall(r"\w+", normalize_name(text)))


def resolve_total_rows(raw: RawTable, action: str | None, columns: list[np.ndarray]) -> None:
    """Keep or drop subtotals and trailing totals. If `action` is None, either is an error.

    `columns` are the values of the numeric columns.
    """
    if action == "keep":
        return
    subtotal_mask = _find_subtotals(raw, columns)
    if subtotal_mask.any():
        if action is None:
            raise _make_total_error(raw, int(subtotal_mask.argmax()))
        _drop_subtotals(raw, subtotal_mask)
        columns = [column[~subtotal_mask] for column in columns]
        action = DROP_IF_FOUND
    total_count = _count_labelled_totals(raw, columns)
    if total_count == 0 and _ends_with_unlabelled_total(columns):
        total_count = 1
    if action == "drop" or (total_count and action == DROP_IF_FOUND):
        _drop_total_rows(raw, max(total_count, 1))
    elif total_count:
        raise _make_total_error(raw, len(raw.cells) - total_count)


def _make_total_error(raw: RawTable, row_index: int) -> InputError:
    return raw.make_row_error(
        row_index,
        t"this looks like the total or mean of the rows above it. Pass "
        t"{Option('total_row', 'drop')} to drop it, or {Option('total_row', 'keep')} "
        t"to use it.",
        "ambiguous_total_row",
        option="total_row",
        choices=TOTAL_ROW_ACTIONS,
    )


def _find_subtotals(raw: RawTable, columns: list[np.ndarray]) -> np.ndarray:
    """Return a mask of the labelled totals of groups of rows, if a data row follows any of them."""
    subtotal_mask = np.zeros(len(raw.cells), dtype=bool)
    label_mask = _find_total_labels(raw.cells)
    data_indices = np.flatnonzero(~label_mask)
    label_indices = np.flatnonzero(label_mask)
    if not (len(data_indices) and len(label_indices)) or label_indices[0] > data_indices[-1]:
        return subtotal_mask
    joint_probability = 1.0
    match_count = 0
    group_starts = [0]
    for label_count, row_index in enumerate(label_indices):
        if label_count > 2 * match_count + _MAX_TOTAL_ROWS:
            break  # the labels are ratings or names
        stop = int(np.searchsorted(data_indices, row_index))
        # A total directly below another is a second statistic, or covers several groups.
        is_nested = stop == group_starts[-1]
        starts = [*group_starts[-_MAX_NESTED_GROUPS:-1], 0] if is_nested else group_starts[-1:]
        for start in reversed(starts):
            row_indices = np.append(data_indices[start:stop], row_index)
            if (probability := _match_group_total(columns, row_indices)) is not None:
                subtotal_mask[row_index] = True
                match_count += 1
                joint_probability *= probability
                break
        if not is_nested:
            group_starts.append(stop)
    is_majority = 2 * match_count > len(label_indices)
    return subtotal_mask & (is_majority and joint_probability < _SUBTOTAL_THRESHOLD)


def _find_total_labels(cells: pd.DataFrame) -> np.ndarray:
    label_mask = np.zeros(len(cells), dtype=bool)
    for _, column in cells.items():
        if column.dtype.kind != "O":
            continue
        tail = " ".join(map(str, column.iloc[-_MAX_TOTAL_ROWS:]))
        if len(column) > _MAX_ROWS_ALWAYS_SEARCHED and not contains_total_label(tail):
            continue
        texts = column.astype("str")
        candidates = texts[texts.str.contains(_TOTAL_LABEL_PATTERN, case=False)].unique()
        label_mask |= texts.isin(list(filter(contains_total_label, candidates))).to_numpy()
    return label_mask


def _match_group_total(columns: list[np.ndarray], row_indices: np.ndarray) -> float | None:
    """Return the probability that the last row matches the others' total by chance, or None.

    Each of its values must match, unless the others are strong evidence: a ratio is not summed.
    """
    probabilities = [
        _estimate_match_probability(column[row_indices])
        for column in columns
        if not np.isnan(column[row_indices[-1]])
    ]
    matches = [probability for probability in probabilities if probability is not None]
    joint_probability = float(np.prod(matches))
    is_complete = bool(matches) and len(matches) == len(probabilities)
    return joint_probability if is_complete or joint_probability < _SUBTOTAL_THRESHOLD else None


def _drop_subtotals(raw: RawTable, subtotal_mask: np.ndarray) -> None:
    row_index = int(subtotal_mask.argmax())
    row_count = int(subtotal_mask.sum())
    text = (
        t"Dropped the totals of groups, {row_count:,} in all. The first is "
        t"{_locate_for_note(raw, row_index)}: {quote_cells(*raw.cells.iloc[row_index])}."
    )
    raw.notes.append(Message(text, "subtotal_rows_dropped", row_count=row_count))
    raw.cells = raw.cells[~subtotal_mask]


def _drop_total_rows(raw: RawTable, row_count: int) -> None:
    if row_count == len(raw.cells):
        raise raw.make_row_error(
            0,
            t"this is the only row, so {Option('total_row', 'drop')} would leave no data.",
            "only_row_dropped",
            option="total_row",
            choices=("keep",),
        )
    location = _locate_for_note(raw, -row_count)
    first_row = next(raw.cells.iloc[-row_count:].itertuples(index=False, name=None))
    dropped_rows = t"{location}" if row_count == 1 else t"{row_count} rows from {location}"
    text = t"Dropped {dropped_rows} as a total: {quote_cells(*first_row)}."
    raw.notes.append(Message(text, "total_row_dropped", row_count=row_count))
    raw.cells = raw.cells.iloc[:-row_count]


def _count_labelled_totals(raw: RawTable, columns: list[np.ndarray]) -> int:
    """Count the rows from the first that is labelled as a total or mean to the end."""
    tail = raw.cells.iloc[-_MAX_TOTAL_ROWS:].to_numpy(dtype=object)
    for row_count in range(min(len(tail), len(raw.cells) - 2), 0, -1):
        for column_index, cell in enumerate(tail[-row_count]):
            if not (isinstance(cell, str) and contains_total_label(cell)):
                continue
            labels = tail[-row_count:, column_index]
            cells_above = raw.cells.iloc[:-row_count, column_index]
            is_level = cells_above.isin([label for label in labels if label]).any()
            if is_level or contains_number(labels):
                continue
            label_key = normalize_name(cell).rstrip(": ")
            is_unambiguous = row_count == 1 and label_key in _UNAMBIGUOUS_TOTAL_LABELS
            if _is_labelled_total(columns, len(raw.cells) - row_count, is_unambiguous):
                return row_count
    return 0


def _is_labelled_total(columns: list[np.ndarray], row_index: int, is_unambiguous: bool) -> bool:
    probabilities = [
        _estimate_match_probability(column[: row_index + 1])
        for column in columns
        if not np.isnan(column[row_index])
    ]
    if not probabilities:
        return False
    matches = [probability for probability in probabilities if probability is not None]
    if is_unambiguous or len(matches) == len(probabilities):
        return True
    return any(probability < _LABELLED_TOTAL_THRESHOLD for probability in matches)


def _ends_with_unlabelled_total(columns: list[np.ndarray]) -> bool:
    joint_probability = 1.0
    for column in columns:
        if len(column) < _MIN_ROWS_FOR_UNLABELLED_TOTAL:
            return False
        if np.isnan(column[-1]):
            continue
        probability = _estimate_match_probability(column)
        if probability is None:
            return False
        joint_probability *= probability
    return 0 < joint_probability < _UNLABELLED_TOTAL_THRESHOLD


def _estimate_match_probability(column: np.ndarray) -> float | None:
    """Estimate the probability that the last value equals the others' sum or mean by chance.

    Return None if it equals neither, to the precision with which it is written.
    """
    last_value = float(column[-1])
    other_values = column[:-1]
    missing_mask = np.isnan(other_values)
    if missing_mask.any():
        other_values = other_values[~missing_mask]
    if np.isnan(last_value) or len(other_values) == 0:
        return None
    decimal_places = len(np.format_float_positional(last_value, trim="-").partition(".")[2])
    tolerance = max(0.501 * 10.0**-decimal_places, 1e-9 * abs(last_value))
    with np.errstate(all="ignore"):
        total = other_values.sum(dtype=float)
        is_sum = abs(last_value - total) <= tolerance
        if is_sum and abs(last_value) > 2 * np.abs(other_values).max():
            return _UNLABELLED_TOTAL_THRESHOLD / 2
        if is_sum or abs(last_value - total / len(other_values)) <= tolerance:
            probability = np.nan_to_num(tolerance / other_values.std(), nan=1)
            return float(np.clip(probability, 1e-9, 1))
    return None
