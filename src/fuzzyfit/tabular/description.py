"""Describing a table's columns as a formula would read them."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.data.options import make_read_options
from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators.description import Fact, ResultTable
from fuzzyfit.io.quoting import format_term, quote_name
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.reading.cells import CELL_FORMS, get_cell_numbers
from fuzzyfit.io.reading.column_types import classify_column
from fuzzyfit.io.reading.dates import format_date
from fuzzyfit.io.reading.headers import get_column_letters, make_missing_header_error
from fuzzyfit.io.reading.numbers import is_number
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest, is_blank
from fuzzyfit.io.reading.row_filters import drop_non_data_rows
from fuzzyfit.io.reading.sources import load_raw_table
from fuzzyfit.io.table import DROP_IF_FOUND, IN_MEMORY, ReadOptions, Table
from fuzzyfit.summary.result import Result, Summary
from fuzzyfit.tabular.terms import FuzzySuggestion, find_fuzzy_numbers


@dataclass(frozen=True)
class ColumnDescription:
    """One column of a table.

    Attributes
    ----------
    name : str
    type : {"number", "date", "category", "bounds", "spreads", "text", "empty"}
        "bounds" and "spreads" are fuzzy numbers in one cell. "text" cannot be used as it is.
    n_missing, n_distinct : int
    minimum, maximum : float, str or None
        A date is ISO 8601 text. For fuzzy numbers, these are the ends of their supports.
    term : str or None
        The column in a formula, or None if it cannot be used.
    problem : str or None
        The error that using the column would raise.
    """

    name: str
    type: str
    n_missing: int
    n_distinct: int
    minimum: float | str | None = None
    maximum: float | str | None = None
    term: str | None = None
    problem: Message | None = None


@dataclass(frozen=True, repr=False)
class TableDescription(Result):
    """What `describe` returns. It prints as tables, and exports as every other result does.

    Attributes
    ----------
    source : str
        The file's name.
    n_rows : int
    n_repeated_rows : int
        The number of rows that equal an earlier row in every column.
    columns : tuple of ColumnDescription
        Each has `name`, `type`, `n_missing`, `n_distinct`, `minimum`, `maximum`, `term` and
        `problem`.
    fuzzy_numbers : tuple of FuzzySuggestion
        Each has `name`, `columns`, `term` and `n_invalid`.
    notes : tuple of str
        What the reader skipped or detected.
    """

    source: str
    n_rows: int
    n_repeated_rows: int
    columns: tuple[ColumnDescription, ...]
    fuzzy_numbers: tuple[FuzzySuggestion, ...]
    notes: tuple[Message, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each column, indexed by its name."""
        return pd.DataFrame(map(asdict, self.columns)).set_index("name")

    def summary(self) -> Summary:
        facts = [
            Fact("rows", "Rows", self.n_rows),
            Fact("columns", "Columns", len(self.columns)),
            Fact("repeated_rows", "Repeated rows", self.n_repeated_rows),
        ]
        if self.source != IN_MEMORY:
            facts.insert(0, Fact("data", "Data", self.source))
        column_records = [
            {key: value for key, value in vars(column).items() if key != "problem"}
            for column in self.columns
        ]
        number_records: list[dict[str, Any]] = [
            {"name": number.name, "term": number.term, "n_invalid": number.n_invalid}
            for number in self.fuzzy_numbers
        ]
        labels = {"n_missing": "missing", "n_distinct": "distinct", "n_invalid": "invalid rows"}
        tables = (
            ResultTable("columns", "Columns", column_records, labels),
            ResultTable("fuzzy_numbers", "Possible fuzzy numbers", number_records, labels),
        )
        problems = [column.problem for column in self.columns if column.problem]
        notes = (*self.notes, *problems)
        return Summary("Table", tuple(facts), tables=tables, notes=notes, main_table=self.to_frame)


def describe(data: Any, **read_options: Any) -> TableDescription:
    """List a table's columns, and those of them that look like one fuzzy number.

    Parameters
    ----------
    data : DataFrame or path
        It takes the same tables and options as `fit`.

    Returns
    -------
    TableDescription

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> description = ff.describe({"cec_l": [4, 6], "cec_r": [5, 7], "cec_h": [7, 8]})
    >>> description.fuzzy_numbers[0].term
    'bounds(cec_l, cec_r, cec_h)'
    """
    options = make_read_options(read_options)
    raw = _load_data_rows(data, options)
    # Totals are gone, and a column's problem must not be that of the id column.
    options = replace(options, total_row="keep", id=None)
    names = [str(name).strip() for name in raw.cells.columns]
    name_counts = Counter(names)
    columns = []
    numeric_columns = {}
    cell_numbers = []
    for index, name in enumerate(names):
        column, values = _describe_column(raw, index, name or get_column_letters(index), options)
        if not name or name_counts[name] > 1:
            column = replace(column, term=None, problem=_make_name_problem(index, name))
        elif column.type == "number" and values is not None:
            numeric_columns[name] = values
        elif column.type in CELL_FORMS and column.term:
            cell_numbers.append(FuzzySuggestion(name, (name,), column.term))
        columns.append(column)
    return TableDescription(
        raw.source,
        n_rows=len(raw.cells),
        n_repeated_rows=_count_repeated_rows(raw.cells),
        columns=tuple(columns),
        fuzzy_numbers=(*find_fuzzy_numbers(numeric_columns), *cell_numbers),
        notes=tuple(raw.notes),
    )


def _load_data_rows(data: Any, options: ReadOptions) -> RawTable:
    """Load every column, without the rows of units, notes and totals."""
    raw = load_raw_table(data, ReadRequest((), (), options, all_columns=True))
    if raw.cells.empty:
        raise InputError(f"There are no rows of data in {raw.source}.", "empty_table")
    if not raw.is_spreadsheet:
        return raw
    _check_header(raw)
    raw.column_indices = {str(index): index for index in range(raw.cells.shape[1])}
    drop_non_data_rows(raw, text_columns=())
    numeric_names = [
        name for name in raw.column_indices if classify_column(raw.get_column(name)) == "number"
    ]
    total_options = replace(options, total_row=options.total_row or DROP_IF_FOUND, id=None)
    with suppress(InputError):  # totals are dropped first, and each column reports its own error
        read_table(raw, numeric_names, total_options)
    return raw


def _check_header(raw: RawTable) -> None:
    """Numbers are plausible names only as ascending integers, such as years."""
    header = raw.cells.columns.tolist()
    numbers = [name.strip() for name in header if is_number(name)]
    integers = [int(number) for number in numbers if number.isdecimal()]
    is_series = len(integers) == len(numbers) != 1 and integers == sorted(set(integers))
    if 2 * len(numbers) >= len(header) and not is_series:
        raise make_missing_header_error(header, raw.source)


def _make_name_problem(index: int, name: str) -> Message:
    problem = f"shares the name {name!r} with another" if name else "has no name"
    text = f"Column {get_column_letters(index)} {problem}, so a formula cannot use it."
    return Message(text, "unusable_column_name")


def _describe_column(
    raw: RawTable, index: int, name: str, options: ReadOptions
) -> tuple[ColumnDescription, np.ndarray | None]:
    """Return the description, and the values if they are numbers."""
    raw = replace(raw, column_indices={name: index}, notes=[])
    column_type = classify_column(raw.get_column(name))
    try:
        table = read_table(
            raw,
            [name],
            options,
            dates=[name] if column_type == "date" else [],
            cells={name: column_type} if column_type in CELL_FORMS else None,
        )
    except InputError as error:
        cells = raw.get_column(name)
        present = cells[[not is_blank(cell) for cell in cells]].map(str)
        n_missing = len(cells) - len(present)
        column_type = "text" if column_type == "category" else column_type
        description = ColumnDescription(name, column_type, n_missing, present.nunique())
        return replace(description, problem=error.message), None
    return _describe_values(table, name, column_type)


def _describe_values(
    table: Table, name: str, column_type: str
) -> tuple[ColumnDescription, np.ndarray | None]:
    column = table.frame[name]
    n_missing = int(column.isna().sum())
    if n_missing == len(column):
        return ColumnDescription(name, "empty", n_missing, n_distinct=0), None
    n_distinct = len(table.frame.dropna().drop_duplicates())
    description = ColumnDescription(name, column_type, n_missing, n_distinct, term=quote_name(name))
    if isinstance(column.dtype, pd.CategoricalDtype):
        return replace(description, type="category"), None
    if column_type in CELL_FORMS:
        low, high = get_cell_numbers(table.frame.dropna(), name).cut(0)
        term = format_term(column_type, [name])
        return replace(
            description, minimum=float(low.min()), maximum=float(high.max()), term=term
        ), None
    if column_type == "date":
        minimum, maximum = map(format_date, (column.min(), column.max()))
        return replace(description, minimum=minimum, maximum=maximum), None
    values = column.to_numpy(float)
    minimum_value, maximum_value = map(float, (column.min(), column.max()))
    return replace(description, type="number", minimum=minimum_value, maximum=maximum_value), values


def _count_repeated_rows(cells: pd.DataFrame) -> int:
    # As text, because a cell of a DataFrame may be a list, which has no hash.
    hashable = {
        index: column.map(str) if column.dtype == object else column
        for index, (_, column) in enumerate(cells.reset_index(drop=True).items())
    }
    return int(pd.DataFrame(hashable).duplicated().sum())
