"""The input and the output of every format's loader: `ReadRequest` and `RawTable`."""

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, Location, Message
from fuzzyfit.io.table import SPREADSHEET_ROW, Dialect, ReadOptions, Table

_MAX_QUOTED_LENGTH = 60
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class ReadRequest:
    """The columns to load, and the user's options."""

    names: tuple[str, ...]  # includes the id column
    text_columns: Collection[str]  # must not be parsed as numbers
    options: ReadOptions
    all_columns: bool  # also load the columns that are not in `names`
    code_page: str | None = None  # if it was detected from several files of one table


@dataclass
class RawTable:
    """The unconverted rows below a header. A column contains numbers, text, or both."""

    cells: pd.DataFrame
    column_indices: dict[str, int]  # the index in `cells` of each requested name
    source: str
    row_naming: str = SPREADSHEET_ROW
    dialect: Dialect = field(default_factory=Dialect)
    decimal: str | None = None  # the decimal mark, if the loader has already parsed with it
    notes: list[Message] = field(default_factory=list)
    expected_field_count: int = 0  # in each row of a text file
    ragged_rows: dict[int, int] = field(default_factory=dict)  # row number to actual field count

    @property
    def is_spreadsheet(self) -> bool:
        """Whether rows are labelled by number, as in a text file or a workbook."""
        return self.row_naming == SPREADSHEET_ROW

    def get_column(self, name: str) -> pd.Series:
        return self.cells.iloc[:, self.column_indices[name]]

    def set_rows(
        self, header: list[str], rows: list[list[Any]], row_numbers: Sequence[int]
    ) -> None:
        """Store rows of the header's length, without the empty columns that Excel may append."""
        values = np.array(rows, dtype=object).reshape(len(rows), len(header))
        has_values = (values != "").any(axis=0)
        has_name = [bool(name) for name in header]
        kept_indices = np.flatnonzero(has_values | has_name).tolist()
        self.column_indices = {
            name: kept_indices.index(index) for name, index in self.column_indices.items()
        }
        names = [header[index] for index in kept_indices]
        self.cells = pd.DataFrame(
            values[:, kept_indices], index=row_numbers, columns=names, dtype=object
        )

    def locate_row(self, row_index: int) -> Location:
        return Table(self.cells, self.source, self.row_naming).locate_row(row_index)

    def make_row_error(
        self, row_index: int, problem: str | Template, code: str, **values: Any
    ) -> InputError:
        """Return an error whose message starts with the location of the row."""
        return InputError(t"{self.locate_row(row_index)}: {problem}", code, **values)

    @contextmanager
    def locate_unsupported_cells(self) -> Iterator[None]:
        """Replace a conversion error by an InputError that locates the cell which caused it.

        Only a DataFrame can contain such a cell, so the search runs only after a failure.
        """
        try:
            yield
        except InputError:
            raise
        except ValueError, OverflowError:
            for name in self.column_indices:
                for row_index, cell in enumerate(self.get_column(name)):
                    if description := _describe_unsupported_cell(cell):
                        problem = f"column {name!r} has {description}."
                        raise self.make_row_error(
                            row_index, problem, "unsupported_value", column=name
                        ) from None
            raise


def _describe_unsupported_cell(cell: object) -> str | None:
    if isinstance(cell, int) and abs(cell) > sys.float_info.max:
        return "an integer that is too large for a 64-bit float"
    if isinstance(cell, str) and _SURROGATE_PATTERN.search(cell):
        return f"{quote_cells(cell)}, which is not valid Unicode text"
    return None


def make_format_error(source: str) -> InputError:
    return InputError(
        f"{source} is not a table. Use CSV, TSV, xlsx, xls, ods, Parquet, or a file named .rds, "
        ".rda, .sav or .dta.",
        "unsupported_format",
    )


def is_blank(cell: object) -> bool:
    """Return whether the cell is null, empty or whitespace."""
    if isinstance(cell, str):
        return not cell.strip()
    return pd.isna(cell) is True  # for a list, pandas returns an array


def quote_cells(*cells: object) -> str:
    """Join the non-blank cells, then truncate and escape the result for use in a message."""
    text = ", ".join(str(cell).strip() for cell in cells if not is_blank(cell))
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - 3] + "..."
    return repr(text)
