"""Converting dates, stored or typed as text, to days since 1970-01-01."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzyfit.errors import InputError, Message, Option
from fuzzyfit.io.reading.numbers import (
    NUMERIC_NA_VALUES,
    convert_to_arrow,
    is_number,
    normalize_digits,
)
from fuzzyfit.io.reading.raw_table import RawTable, quote_cells
from fuzzyfit.io.table import DATE_ORDERS

_SECONDS_PER_DAY = 86_400
_MIN_SLICE_ROWS = 1 << 15
_CENTURY_PIVOT = 69  # as in POSIX: 69 is 1969, and 68 is 2068
_MAX_SHORT_YEAR_SPAN = 60
_MONTH_NAMES = (
    "jan january januar janvier enero ocak",
    "feb february februar février febrero şubat",
    "mar march mär märz mrz mars marzo mart",
    "apr april avril abril nisan",
    "may mai mayo mayıs",
    "jun june juni juin junio haziran",
    "jul july juli juillet julio temmuz",
    "aug august août agosto ağustos",
    "sep sept september septembre septiembre eylül",
    "oct october okt oktober octobre octubre ekim",
    "nov november novembre noviembre kasım",
    "dec december dez dezember décembre diciembre aralık",
)
_MONTH_NUMBERS = {
    name: number for number, names in enumerate(_MONTH_NAMES, start=1) for name in names.split()
}
_MONTH_NAME = f"(?P<month_name>{'|'.join(_MONTH_NUMBERS)})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:t|:|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<meridiem>[ap]m)? ?(?:z|utc|gmt|(?P<zone_hour>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
# Both Python and RE2 accept these patterns. They match lower-case text.
_DATE_PATTERNS = tuple(
    f"^{pattern}$"
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)" + _TIME,
        r"(?P<first>\d\d?)[-/.] ?(?P<middle>\d\d?)[-/.] ?" + _YEAR + _TIME,
        rf"{_WEEKDAY}{_DAY}[-/. ]*{_MONTH_NAME}[-/., ]*{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH_NAME}[-/. ]+{_DAY}[-/, ]+{_YEAR}{_TIME}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH_NAME}(?:[-/ ]{_DAY}{_TIME})?",
        rf"{_MONTH_NAME}[-/., ]*(?P<year>\d{{4}})",
        r"(?P<year>[12]\d{3})(?:[-/]|m)(?P<month>0?[1-9]|1[012])",
        r"(?P<month>0?[1-9]|1[012])[-/](?P<year>(?:19|20)\d\d)",
        r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[- ]?(?P<year>\d{4})",
    )
)
# "Feb-24" is a month of 2024 or a day of February, and "12:30" has no day.
_INCOMPLETE_DATE_PATTERN = rf"{_MONTH_NAME}[-/.' ]*\d\d?$|\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?$"
_NUMERIC_TIMESTAMP_PATTERN = re.compile(r"[\d/.-]+ \d\d?:")
_YEARLESS_DATE_PATTERN = rf"\d\d?[-/. ]*{_MONTH_NAME}$"


class ParsedDates(NamedTuple):
    days: np.ndarray  # NaN for missing and invalid cells
    invalid_mask: np.ndarray
    ambiguous_index: int | None = None  # the first cell that depends on the unknown date order
    short_year_mask: np.ndarray | None = None  # cells with a two-digit year


def format_date(days: float) -> str:
    """Return days since 1970-01-01 as ISO 8601 text, without a time if that is midnight."""
    timestamp = np.datetime64(round(days * _SECONDS_PER_DAY), "s")
    return str(timestamp).removesuffix("T00:00:00")


def is_date_text(text: str) -> bool:
    """Return whether `text` has the layout of a date. Its day may still not exist."""
    text = text[:100].strip().lower()
    return any(re.match(pattern, text) for pattern in _DATE_PATTERNS)


def is_incomplete_date_text(text: str) -> bool:
    patterns = (_INCOMPLETE_DATE_PATTERN, _YEARLESS_DATE_PATTERN)
    return any(re.match(pattern, text[:100].lower()) for pattern in patterns)


def are_dates(texts: Sequence[str]) -> bool:
    """Return whether most of `texts` are dates."""
    candidates = [text for text in texts if len(text) >= len("2024q1") and re.search(r"\d", text)]
    return 2 * sum(map(is_date_text, candidates)) > len(texts)


def has_date_dtype(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def convert_dates(raw: RawTable, name: str, date_order: str | None) -> np.ndarray:
    """Return the column `name` in days, or raise an error that names an invalid cell."""
    column = raw.get_column(name)
    parsed = parse_dates(column, date_order)
    if parsed.invalid_mask.any():
        raise _make_invalid_date_error(raw, name, parsed.invalid_mask, date_order)
    if parsed.ambiguous_index is not None:
        raise raw.make_row_error(
            parsed.ambiguous_index,
            t"the order of day and month is ambiguous in column {name!r}, which has "
            t"{quote_cells(column.iloc[parsed.ambiguous_index])}. Pass "
            t"{Option('date_order', 'day-first')} or {Option('date_order', 'month-first')}, or "
            t"write the dates like 2024-01-31.",
            "ambiguous_date_order",
            column=name,
            option="date_order",
            choices=DATE_ORDERS,
        )
    if parsed.short_year_mask is not None and parsed.short_year_mask.any():
        _check_short_years(raw, name, parsed.days, parsed.short_year_mask)
    return parsed.days


def _check_short_years(raw: RawTable, name: str, days: np.ndarray, mask: np.ndarray) -> None:
    if np.ptp(days[mask]) > 365.25 * _MAX_SHORT_YEAR_SPAN:
        row_index = int(np.where(mask, days, -np.inf).argmax())
        cell = quote_cells(raw.get_column(name).iloc[row_index])
        problem = f"the century of {cell} in column {name!r} is ambiguous. Write four-digit years."
        raise raw.make_row_error(row_index, problem, "ambiguous_century", column=name)
    text = f"Read the two-digit years in {name!r} as 1969 to 2068."
    raw.notes.append(Message(text, "short_years", column=name))


def _make_invalid_date_error(
    raw: RawTable, name: str, invalid_mask: np.ndarray, date_order: str | None
) -> InputError:
    row_index = int(invalid_mask.argmax())
    cell = raw.get_column(name).iloc[row_index]
    problem = t"column {name!r} has {quote_cells(cell)}, which is not a date"
    values: dict[str, object] = {"column": name, "invalid_count": int(invalid_mask.sum())}
    if re.match(_DATE_PATTERNS[1], str(cell).strip().lower()):
        origin = t"{Option('date_order', date_order)}" if date_order else t"the other cells"
        problem += t" with the order of day and month from {origin}"
        values.update(option="date_order", choices=DATE_ORDERS)
    problem += t". Write it like 2024-01-31, or empty it to mark a missing value."
    if is_number(cell):  # each program counts days from another origin
        problem += t" If it is a spreadsheet's serial number, format the column as dates there."
    return raw.make_row_error(row_index, problem, "invalid_date", **values)


def parse_dates(column: pd.Series, date_order: str | None) -> ParsedDates:
    """Parse a column of any type. Without `date_order`, use the order that fits more cells."""
    if has_date_dtype(column):
        days = _convert_timestamps(column)
        return ParsedDates(days, np.zeros(len(days), dtype=bool))
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(str, na_action="ignore").astype("string[pyarrow]")
    strings = convert_to_arrow(column)
    with suppress(pa.ArrowInvalid):
        return _parse_iso_dates(strings)
    if any(_NUMERIC_TIMESTAMP_PATTERN.match(text or "") for text in strings[:100].to_pylist()):
        parsed = _parse_timestamps(strings, date_order)
        if not parsed.invalid_mask.any():
            return parsed
    codes, unique_strings = _merge_encoded(_map_slices(pc.dictionary_encode, strings))
    return _parse_encoded_dates(codes, unique_strings, date_order)


def _map_slices[Result](function: Callable[[pa.Array], Result], strings: pa.Array) -> list[Result]:
    """Apply `function` to one slice of `strings` for each processor."""
    slice_rows = max(-(-len(strings) // pa.cpu_count()), _MIN_SLICE_ROWS)
    if len(strings) <= slice_rows:
        return [function(strings)]
    slices = (strings.slice(start, slice_rows) for start in range(0, len(strings), slice_rows))
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        return list(executor.map(function, slices))


def _merge_encoded(slices: Sequence[pa.DictionaryArray]) -> tuple[np.ndarray, pa.Array]:
    """Return each cell's code, which is -1 for a null, and the distinct strings."""
    encoded = pa.chunked_array(slices).unify_dictionaries().combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def _parse_timestamps(strings: pa.Array, date_order: str | None) -> ParsedDates:
    """Parse dates and times separately: each has few distinct values, though the cells do not."""
    date_slices, time_slices = zip(*_map_slices(_encode_date_and_time, strings))
    dates = _parse_encoded_dates(*_merge_encoded(date_slices), date_order)
    time_codes, unique_times = _merge_encoded(time_slices)
    epoch_times = pc.binary_replace_slice(unique_times, 0, 0, "1970-01-01 ")
    times = _parse_encoded_dates(time_codes, epoch_times, date_order)
    has_time_only = np.isnan(dates.days) & (time_codes >= 0)
    return dates._replace(
        days=dates.days + np.nan_to_num(times.days),
        invalid_mask=dates.invalid_mask | times.invalid_mask | has_time_only,
    )


def _encode_date_and_time(strings: pa.Array) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    lists = pc.split_pattern(strings.fill_null(""), " ", max_splits=1)
    offsets = lists.offsets.to_numpy()
    date_indices = offsets[:-1]
    time_indices = pa.array(date_indices + 1, mask=np.diff(offsets) == 1)
    dates = lists.values.take(date_indices)
    return dates.dictionary_encode(), lists.values.take(time_indices).dictionary_encode()


def _parse_encoded_dates(
    codes: np.ndarray, unique_strings: pa.Array, date_order: str | None
) -> ParsedDates:
    unique = _parse_date_strings(unique_strings, date_order)
    assert unique.short_year_mask is not None
    ambiguous_index = unique.ambiguous_index
    if ambiguous_index is not None:
        ambiguous_index = int((codes == ambiguous_index).argmax())
    return ParsedDates(  # the code of a null, -1, selects the appended element
        np.append(unique.days, np.nan)[codes],
        np.append(unique.invalid_mask, False)[codes],
        ambiguous_index,
        np.append(unique.short_year_mask, False)[codes],
    )


def _convert_timestamps(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    timestamps = pd.DatetimeIndex(column)
    local_days = _convert_to_days(timestamps.tz_localize(None).to_numpy())
    if timestamps.tz is None:
        return local_days
    return _resolve_time_zone(local_days, _convert_to_days(timestamps.tz_convert(None).to_numpy()))


def _resolve_time_zone(local_days: np.ndarray, utc_days: np.ndarray) -> np.ndarray:
    """Local midnights are calendar dates. Other times are instants, which UTC keeps in order."""
    return utc_days if (local_days % 1 > 0).any() else local_days


def _convert_to_days(timestamps: np.ndarray) -> np.ndarray:
    return (timestamps - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _parse_iso_dates(strings: pa.Array) -> ParsedDates:
    """Cast without regular expressions. Raise ArrowInvalid unless every cell is ISO 8601."""
    strings[:100].cast(pa.timestamp("us"))  # a failed cast does not stop at the first invalid cell
    days = _convert_to_days(strings.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
    return ParsedDates(days, np.zeros(len(days), dtype=bool))


def _parse_date_strings(strings: pa.Array, date_order: str | None) -> ParsedDates:
    strings = pc.utf8_trim_whitespace(normalize_digits(strings))
    present_mask = ~pc.is_in(strings, pa.array([*NUMERIC_NA_VALUES, "NaT"])).to_numpy(False)
    fields = _extract_fields(pc.utf8_lower(strings), present_mask)
    short_year = fields["year"]
    short_year_mask = fields["year_length"] == 2
    year = np.where(short_year_mask, _expand_year(short_year), short_year)
    first = fields["first"]
    middle = fields["middle"]
    month = np.fmax(fields["month"], 3 * fields["quarter"] - 2)
    day = np.nan_to_num(fields["day"], nan=1)
    has_order = ~np.isnan(first)
    days_by_order = {
        order: _compute_days(
            year, np.where(has_order, month_field, month), np.where(has_order, day_field, day)
        )
        for order, day_field, month_field in zip(DATE_ORDERS, (first, middle), (middle, first))
        if date_order in (None, order)
    }
    candidates = sorted(days_by_order.values(), key=_rank_candidate)
    days = candidates[0]
    if date_order is None and (has_order & short_year_mask).any():
        year_first = _compute_days(_expand_year(first), middle, short_year)
        candidates.append(np.where(has_order & short_year_mask, year_first, days))
    ambiguous_index = _find_ambiguous_index(days, candidates[1:])
    local_days = days + _compute_day_fraction(fields)
    zone_hour = np.nan_to_num(fields["zone_hour"])
    zone_offset = zone_hour + np.copysign(np.nan_to_num(fields["zone_minute"]), zone_hour) / 60
    days = _resolve_time_zone(local_days, local_days - zone_offset / 24)
    return ParsedDates(days, present_mask & np.isnan(days), ambiguous_index, short_year_mask)


def _rank_candidate(days: np.ndarray) -> tuple[int, float]:
    """Prefer more valid cells. Detection, which tolerates ambiguity, then gets the smoother one."""
    valid_days = days[~np.isnan(days)]
    steps = np.diff(valid_days)
    return -len(valid_days), float(np.abs(steps).sum())


def _find_ambiguous_index(days: np.ndarray, alternatives: list[np.ndarray]) -> int | None:
    valid_mask = ~np.isnan(days)
    for alternative in alternatives:
        differs_mask = valid_mask & (alternative != days)
        if differs_mask.any() and not np.isnan(alternative[valid_mask]).any():
            return int(differs_mask.argmax())
    return None


def _extract_fields(strings: pa.Array, present_mask: np.ndarray) -> dict[str, np.ndarray]:
    """Return each named group of `_DATE_PATTERNS` as numbers, with NaN where it did not match."""
    names = {name for pattern in _DATE_PATTERNS for name in re.compile(pattern).groupindex}
    fields = {name: np.full(len(strings), np.nan) for name in (*names, "year_length")}
    pending_indices = np.flatnonzero(present_mask)
    for pattern in _DATE_PATTERNS:
        if len(pending_indices) == 0:
            break
        matches = pc.extract_regex(strings.take(pending_indices), pattern)
        match_mask = matches.is_valid().to_numpy(zero_copy_only=False)
        row_indices = pending_indices[match_mask]
        pending_indices = pending_indices[~match_mask]
        matches = matches.drop_null()
        for name in matches.type.names:
            key = "month" if name == "month_name" else name
            fields[key][row_indices] = _convert_field(name, matches.field(name))
        fields["year_length"][row_indices] = pc.binary_length(matches.field("year")).to_numpy()
    return fields


def _convert_field(name: str, texts: pa.Array) -> np.ndarray:
    if name in ("month_name", "meridiem"):
        numbers = _MONTH_NUMBERS if name == "month_name" else {"am": 0, "pm": 12}
        indices = pc.index_in(texts, pa.array(numbers, texts.type))
        values = pa.array(numbers.values()).take(indices)
    else:
        values = pc.if_else(pc.equal(texts, ""), None, texts)
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _expand_year(short_year: np.ndarray) -> np.ndarray:
    return short_year + np.where(short_year < _CENTURY_PIVOT, 2000, 1900)


def _compute_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return days since 1970-01-01, or NaN for a date that does not exist."""
    month_count = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64)
    month_start = _convert_to_days(month_count.astype("datetime64[M]"))
    month_end = _convert_to_days((month_count + 1).astype("datetime64[M]"))
    days = month_start + day - 1
    is_valid = (year >= 0) & (month >= 1) & (month <= 12) & (day >= 1) & (days < month_end)
    return np.where(is_valid, days, np.nan)


def _compute_day_fraction(fields: dict[str, np.ndarray]) -> np.ndarray:
    hour, minute, second = (np.nan_to_num(fields[name]) for name in ("hour", "minute", "second"))
    has_meridiem = ~np.isnan(fields["meridiem"])
    is_valid = (minute < 60) & (second < 61) & ~(has_meridiem & (hour > 12))
    hour = np.where(has_meridiem, hour % 12 + fields["meridiem"], hour)
    fraction = (3600 * hour + 60 * minute + second) / _SECONDS_PER_DAY
    return np.where(is_valid & (fraction <= 1), fraction, np.nan)
