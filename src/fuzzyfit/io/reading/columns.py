"""Converting a column of raw cells to numbers, a categorical or an index."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzyfit.errors import InputError, Message, Option
from fuzzyfit.fuzzy.construction import is_all_finite
from fuzzyfit.io.quoting import format_term
from fuzzyfit.io.reading.cells import (
    OPEN_BRACKET_HINT,
    convert_cells,
    detect_cell_form,
    split_into_columns,
)
from fuzzyfit.io.reading.column_types import NUMERIC_KINDS, sample_texts, suggest_number_format
from fuzzyfit.io.reading.dates import (
    are_dates,
    convert_dates,
    has_date_dtype,
    is_incomplete_date_text,
)
from fuzzyfit.io.reading.levels import build_categorical, find_spelling_variants
from fuzzyfit.io.reading.numbers import (
    NA_VALUES,
    NUMERIC_NA_VALUES,
    ParsedColumn,
    contains_number,
    is_number,
    is_percentage,
    parse_numbers,
    parse_percentages,
)
from fuzzyfit.io.reading.raw_table import RawTable, quote_cells
from fuzzyfit.io.table import DECIMAL_MARKS

_TYPE_SAMPLE_ROWS = 20
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_INVALID_CELL_HINT = "Correct the cell, or empty it to mark a missing value."


@dataclass(frozen=True)
class ColumnTypes:
    """What is required of each column. See `read_table`. Any other has its type inferred."""

    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    dates: Collection[str] = ()
    allow_dates: Collection[str] = ()
    cells: Mapping[str, str] = field(default_factory=dict)


class ColumnConverter:
    """Converts the columns of a `RawTable`. See `parse_numbers` for the two decimal marks."""

    def __init__(
        self, raw: RawTable, user_decimal: str | None, default_decimal: str | None
    ) -> None:
        self.raw = raw
        self.user_decimal = user_decimal
        self.default_decimal = default_decimal
        self.complete_columns: set[str] = set()  # converted columns that have no missing value
        self.date_columns: set[str] = set()
        self._sample_cache: dict[str, list[str]] = {}
        # Keyed by name and row count, because total rows may be dropped between two calls.
        self._parsed_cache: dict[tuple[str, int], ParsedColumn] = {}
        self._categorical_cache: dict[tuple[str, int], pd.Categorical] = {}

    def convert_columns(
        self, names: Sequence[str], types: ColumnTypes, date_order: str | None = None
    ) -> pd.DataFrame:
        """Convert the columns `names`. A one-cell column becomes one column for each part."""
        columns: dict[str, np.ndarray | pd.Categorical] = {}
        for name in names:
            if name in types.cells:
                form = types.cells[name]
                numbers = convert_cells(
                    self.raw, name, form, self.user_decimal, self.default_decimal
                )
                columns |= split_into_columns(name, numbers)
            elif name in types.categorical:
                columns[name] = self._convert_to_categorical(name)
            elif name in types.dates or (name in types.allow_dates and self._has_dates(name)):
                columns[name] = self._check_finite(name, convert_dates(self.raw, name, date_order))
                self.date_columns.add(name)
            else:
                columns[name] = self._convert_to_numeric(name, name not in types.numeric)
        frame = pd.DataFrame(dict(enumerate(columns.values())), self.raw.cells.index, copy=False)
        # Arrow-backed labels are slow to build and to look up, which shows in a small fit.
        frame.columns = pd.Index(list(columns), dtype=object)
        return frame

    def _has_dates(self, name: str) -> bool:
        column = self.raw.get_column(name)
        if column.dtype.kind in NUMERIC_KINDS or isinstance(column.dtype, pd.CategoricalDtype):
            return False
        return has_date_dtype(column) or are_dates(self._sample_texts(name))

    def _has_percentages(self, name: str) -> bool:
        texts = self._sample_texts(name)
        return 2 * sum(map(is_percentage, texts)) > len(texts)

    def _sample_texts(self, name: str) -> list[str]:
        if name not in self._sample_cache:
            self._sample_cache[name] = sample_texts(self.raw.get_column(name))
        return self._sample_cache[name]

    def coerce_to_numeric(self, names: list[str]) -> list[np.ndarray]:
        """Return those of the columns that contain numbers, with NaN for invalid cells."""
        arrays = []
        for name in dict.fromkeys(names):
            column = self.raw.get_column(name)
            if column.dtype.kind in NUMERIC_KINDS:
                arrays.append(_convert_to_numpy(column))
            elif not (self._has_dates(name) or self._is_text_only(name)):
                arrays.append(self._parse_column(name).values)
        return arrays

    def convert_to_index(self, name: str) -> pd.Index:
        """Convert an id column to unique row labels: integers if that is lossless, else strings."""
        strings = self.raw.get_column(name).astype("string[pyarrow]").str.strip()
        strings = strings.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        missing_mask = (strings.isna() | strings.isin(NA_VALUES)).to_numpy()
        if missing_mask.any():
            problem = f"the id column {name!r} has a missing value."
            row_index = int(missing_mask.argmax())
            raise self.raw.make_row_error(row_index, problem, "missing_id", column=name)
        is_integer = strings.str.fullmatch("(0|-?[1-9][0-9]{0,17})").all()
        ids = pd.Index(strings.astype(np.int64 if is_integer else str), name=name)
        if not ids.is_unique:
            row_index = int(ids.duplicated().argmax())
            raise self.raw.make_row_error(
                row_index,
                f"the id column {name!r} has the duplicate value {quote_cells(ids[row_index])}. "
                "Each row needs a unique id.",
                "duplicate_id",
                column=name,
            )
        return ids

    def _convert_to_numeric(
        self, name: str, allow_categorical: bool
    ) -> np.ndarray | pd.Categorical:
        """Convert to numbers. With `allow_categorical`, a column of no numbers is categorical."""
        column = self.raw.get_column(name)
        if column.dtype.kind in NUMERIC_KINDS:
            return self._check_finite(name, _convert_to_numpy(column))
        if column.dtype.kind == "c":
            raise InputError(
                f"Column {name!r} contains complex numbers. Use real numbers.",
                "complex_column",
                column=name,
            )
        if column.dtype.kind == "m":
            days = pd.TimedeltaIndex(column).to_numpy() / np.timedelta64(1, "D")
            return self._check_finite(name, days)
        if self._has_dates(name):
            raise self._make_datetime_error(name)
        if allow_categorical and isinstance(column.dtype, pd.CategoricalDtype):
            return self._convert_to_categorical(name)
        if self._is_text_only(name):
            return self._convert_text_column(name, allow_categorical)
        parsed = self._parse_column(name)
        if parsed.invalid_mask.any():
            raise self._make_invalid_number_error(name, parsed.invalid_mask, allow_categorical)
        if parsed.ambiguous_index is not None:
            raise self._make_ambiguous_decimal_error(name, parsed.ambiguous_index)
        if self._has_percentages(name):
            text = f"Read {name!r} in percent: 40% is 40, not 0.4."
            self.raw.notes.append(Message(text, "percent_column", column=name))
        return self._check_finite(name, parsed.values)

    def _convert_to_categorical(self, name: str) -> pd.Categorical:
        key = (name, len(self.raw.cells))
        if key not in self._categorical_cache:
            decimal = self.user_decimal or self.default_decimal
            self._categorical_cache[key] = build_categorical(self.raw.get_column(name), decimal)
        return self._categorical_cache[key]

    def _is_text_only(self, name: str) -> bool:
        """Return whether the column has text and no number. Only distinct cells are parsed."""
        if contains_number(self.raw.get_column(name).iloc[:_TYPE_SAMPLE_ROWS].tolist()):
            return False
        if self._has_percentages(name):
            return False
        levels = self._convert_to_categorical(name).categories
        return not levels.isin(NUMERIC_NA_VALUES).all() and not contains_number(levels)

    def _parse_column(self, name: str) -> ParsedColumn:
        key = (name, len(self.raw.cells))
        if key not in self._parsed_cache:
            self._parsed_cache[key] = self._parse_cells(name)
        return self._parsed_cache[key]

    def _parse_cells(self, name: str) -> ParsedColumn:
        column = self.raw.get_column(name)
        if self._has_percentages(name):
            strings = pa.array(column.astype("string[pyarrow]"), from_pandas=True)
            return parse_percentages(strings, self.user_decimal, self.default_decimal)
        if isinstance(column.dtype, pd.StringDtype):
            strings = pa.array(column, from_pandas=True)
            return parse_numbers(strings, self.user_decimal, self.default_decimal)
        # Cells that are stored as numbers are no evidence for the decimal mark of text cells.
        cells = column.to_numpy(dtype=object, na_value=np.nan)
        cell_types = set(map(type, cells))
        numeric_types = {cls for cls in cell_types if issubclass(cls, Real | Decimal)}
        numeric_mask = np.array([type(cell) in numeric_types for cell in cells], dtype=bool)
        texts = np.full(len(cells), None)
        texts[~numeric_mask] = [str(cell) for cell in cells[~numeric_mask]]
        strings = pa.array(texts, pa.string())
        parsed = parse_numbers(strings, self.user_decimal, self.default_decimal)
        values = parsed.values.copy()
        values[numeric_mask] = cells[numeric_mask]
        return parsed._replace(values=values)

    def _check_finite(self, name: str, values: np.ndarray) -> np.ndarray:
        """Raise on an infinite value, and record the column if it has no missing value either."""
        if values.dtype.kind != "f" or is_all_finite(values):
            self.complete_columns.add(name)
            return values
        infinite_mask = np.isinf(values)
        if infinite_mask.any():
            problem = f"column {name!r} is infinite. Correct the cell. {OPEN_BRACKET_HINT}"
            row_index = int(infinite_mask.argmax())
            raise self.raw.make_row_error(row_index, problem, "infinite_value", column=name)
        return values

    def _convert_text_column(
        self, name: str, allow_categorical: bool
    ) -> np.ndarray | pd.Categorical:
        """Convert booleans to 0 and 1, and other text to a categorical if it looks like one."""
        categorical = self._convert_to_categorical(name)
        levels = categorical.categories.tolist()
        if all(level.lower() in _BOOLEAN_VALUES for level in levels):
            level_values = [_BOOLEAN_VALUES[level.lower()] for level in levels]
            return np.array([*level_values, np.nan])[categorical.codes]  # missing has code -1
        row_index = int((categorical.codes >= 0).argmax())
        example = categorical[row_index]
        if form := detect_cell_form(levels):
            raise self.raw.make_row_error(
                row_index,
                f"column {name!r} has fuzzy numbers such as {quote_cells(example)}. Write "
                f"{format_term(form, [name])} in the formula, or {format_term('C', [name])} if "
                "they are categories.",
                "one_cell_column",
                column=name,
                term=format_term(form, [name]),
            )
        if 2 * sum(map(is_incomplete_date_text, levels)) > len(levels):
            raise self.raw.make_row_error(
                row_index,
                f"column {name!r} has incomplete dates or times such as {quote_cells(example)}. "
                f"Write them like 2024-02 or 2024-02-29 12:30, or write {format_term('C', [name])} "
                "to make each value a category.",
                "datetime_column",
                column=name,
            )
        if hint := suggest_number_format(levels):
            raise self.raw.make_row_error(
                row_index,
                f"column {name!r} has {quote_cells(example)}, which is not a plain number. "
                f"{hint}, or write {format_term('C', [name])} if the column is categorical.",
                "unsupported_number_format",
                column=name,
            )
        if not allow_categorical:
            raise self.raw.make_row_error(
                row_index,
                f"column {name!r} must be numeric, but contains text such as "
                f"{quote_cells(example)}. Write {format_term('labels', [name])} with a scale to "
                f"convert labels to fuzzy numbers, or {format_term('C', [name])} for a categorical "
                "input.",
                "non_numeric_column",
                column=name,
            )
        self._check_level_spelling(name, categorical)
        return categorical

    def _check_level_spelling(self, name: str, categorical: pd.Categorical) -> None:
        for spellings in find_spelling_variants(categorical.categories):
            rare_level, common_level = sorted(
                spellings, key=lambda spelling: (categorical == spelling).sum()
            )
            raise self.raw.make_row_error(
                int((categorical == rare_level).argmax()),
                f"column {name!r} has {quote_cells(rare_level)} here and "
                f"{quote_cells(common_level)} elsewhere. Use one spelling, or write "
                f"{format_term('C', [name])} if they are different categories.",
                "inconsistent_spelling",
                column=name,
            )

    def _make_invalid_number_error(
        self, name: str, invalid_mask: np.ndarray, allow_categorical: bool
    ) -> InputError:
        row_index = int(invalid_mask.argmax())
        invalid_count = int(invalid_mask.sum())
        cell = self.raw.get_column(name).iloc[row_index]
        problem = t"column {name!r} has {quote_cells(cell)}, which is not a number"
        code = "invalid_number"
        values: dict[str, Any] = {"column": name, "invalid_count": invalid_count}
        if self._has_percentages(name):
            problem += t" in percent, as the other cells are"
        elif is_number(cell):
            problem += t" with this column's decimal mark (see {Option('decimal')})"
            code = "decimal_mismatch"
            values.update(option="decimal", choices=DECIMAL_MARKS)
        if invalid_count > 1:
            problem += t" ({invalid_count:,} such cells)"
        problem += t". {_INVALID_CELL_HINT}"
        if form := detect_cell_form([str(cell)]):
            problem += t" If the column holds fuzzy numbers, write {format_term(form, [name])}."
        if allow_categorical and invalid_count > 1:
            problem += t" If the column is categorical, write {format_term('C', [name])}."
        return self.raw.make_row_error(row_index, problem, code, **values)

    def _make_ambiguous_decimal_error(self, name: str, row_index: int) -> InputError:
        cell = self.raw.get_column(name).iloc[row_index]
        return self.raw.make_row_error(
            row_index,
            t"{quote_cells(cell)} in column {name!r} could have a decimal mark or a thousands "
            t"separator. Pass {Option('decimal', ',')} or {Option('decimal', '.')} to set the "
            t"decimal mark.",
            "ambiguous_decimal",
            column=name,
            option="decimal",
            choices=DECIMAL_MARKS,
        )

    def _make_datetime_error(self, name: str) -> InputError:
        return InputError(
            f"Column {name!r} of {self.raw.source} contains dates or times, such as "
            f"{quote_cells(*self._sample_texts(name)[:1])}, but it must contain numbers. Dates "
            "can be inputs, if they were dates in the training data.",
            "datetime_column",
            column=name,
        )


def _convert_to_numpy(column: pd.Series) -> np.ndarray:
    if column.dtype in (np.dtype(np.float64), np.dtype(np.int64)):
        return column.to_numpy()
    return column.to_numpy(dtype=np.float64, na_value=np.nan)
