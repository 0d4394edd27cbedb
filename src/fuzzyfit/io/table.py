"""`Table`, which the reader returns, and the options that control how a file is read."""

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from fuzzyfit.errors import InputError, Location, Message, Option

if TYPE_CHECKING:
    import pandas as pd

# These three are stable keys, which model files and output tables store. Do not reword them.
SPREADSHEET_ROW = "spreadsheet row"  # Table.row_naming of a text file or a workbook
INDEX = "index"  # Table.row_naming of a DataFrame or a Parquet file
IN_MEMORY = "the table"  # Table.source of a DataFrame

DECIMAL_MARKS = (".", ",")
SEPARATORS = (",", ";", "\t", " ", "|", ":", "~", "^")
TOTAL_ROW_ACTIONS = ("keep", "drop")
DATE_ORDERS = ("day-first", "month-first")
DROP_IF_FOUND = "drop-if-found"  # total_row for a set of files, of which only some have a total


class EmptyTableError(InputError):
    """A source that has no rows of data."""


@dataclass(frozen=True)
class Dialect:
    """The format of a text file, so that output can be written in the same format."""

    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    untyped: bool = False  # the cells are from a text file, so its numbers are still strings


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading. None selects automatic detection, or no id column."""

    sheet: str | int | None = None  # a name, or a number counting from 1
    encoding: str | None = None
    decimal: str | None = None
    separator: str | None = None
    total_row: str | None = None
    id: str | None = None
    header: bool = True  # False names the columns A, B, C, as in a spreadsheet
    date_order: str | None = None  # how to read a date such as 03/04/2024

    def __post_init__(self) -> None:
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise _make_option_error("decimal", self.decimal, DECIMAL_MARKS, "'.' or ','")
        if self.total_row not in (None, *TOTAL_ROW_ACTIONS, DROP_IF_FOUND):
            expected = "'keep' or 'drop'"
            raise _make_option_error("total_row", self.total_row, TOTAL_ROW_ACTIONS, expected)
        if self.date_order not in (None, *DATE_ORDERS):
            expected = "'day-first' or 'month-first'"
            raise _make_option_error("date_order", self.date_order, DATE_ORDERS, expected)
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator not in (None, *SEPARATORS):
            expected = "'tab', a space or one of , ; | : ~ ^"
            raise _make_option_error("separator", self.separator, SEPARATORS, expected)


def _make_option_error(
    name: str, value: Any, choices: tuple[str, ...], expected: str
) -> InputError:
    return InputError(
        t"The value of {Option(name)} must be {expected}, not {value!r}.",
        "invalid_read_option",
        option=name,
        choices=choices,
    )


@dataclass(frozen=True)
class Table:
    """The requested columns of a source, with the metadata to locate rows and write them back."""

    frame: pd.DataFrame  # numeric or categorical columns, indexed by row label
    source: str = IN_MEMORY
    row_naming: str = INDEX  # SPREADSHEET_ROW, INDEX or the name of the id column
    notes: tuple[Message, ...] = ()  # the reader adds only instances of Message
    dialect: Dialect = Dialect()
    original: pd.DataFrame | None = None  # all columns of the same rows, unconverted
    complete_columns: frozenset[str] = frozenset()  # columns known to have no missing value
    date_columns: frozenset[str] = frozenset()  # columns of dates, in days since 1970-01-01

    def locate_row(self, position: int) -> Location:
        """Return the location of `frame.iloc[position]`, such as "soil.csv, row 14"."""
        label = self.frame.index[position]
        source = "" if self.source == IN_MEMORY else self.source
        if self.row_naming != SPREADSHEET_ROW:
            return Location(label, self.row_naming, source)
        if isinstance(label, Integral):
            label = int(label)  # a NumPy integer is not an int
        return Location(label, source=source)
