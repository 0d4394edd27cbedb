"""What a summary must say about the data, which the estimator does not know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzyfit.errors import Message, Option
from fuzzyfit.estimators.description import Cell, Fact
from fuzzyfit.io.table import IN_MEMORY, INDEX, SPREADSHEET_ROW

MAX_LISTED_ROWS = 20
MANY_MISSING_PROPORTION = 0.05
POSITION = "position"  # the row naming of arrays


@dataclass(frozen=True)
class FitContext:
    """`missing` and `excluded` hold the labels of dropped rows, and `n_rows` counts the rest.

    Where the labels are not known, as on Dask, `n_missing` still gives their count.
    """

    method: str = ""
    formula: str = ""
    response: str = "y"
    source: str = IN_MEMORY
    row_naming: str = INDEX
    n_rows: int | None = None
    missing: Sequence[Any] = ()
    n_missing: int = 0
    excluded: Sequence[Any] = ()
    notes: tuple[Message, ...] = ()
    weights_column: str = ""
    missing_counts: Mapping[str, int] = field(default_factory=dict)  # by column, the most first
    response_unit: str = ""
    n_excluded: int = 0  # of a loaded model, which has no labels
    date_columns: frozenset[str] = frozenset()  # those that the formula reads

    def count_excluded(self) -> int:
        return len(self.excluded) or self.n_excluded

    def describe_row_naming(self) -> Message:
        names = {
            SPREADSHEET_ROW: "their spreadsheet row",
            POSITION: "their position, counting from 0",
            INDEX: "the table's index",
        }
        naming = names.get(self.row_naming, f"the column {self.row_naming}")
        return Message(f"Rows are named by {naming}.", "row_naming")

    def get_facts(self) -> tuple[Fact, ...]:
        facts = (
            Fact("method", "Method", self.method),
            Fact("formula", "Formula", self.formula),
            Fact("unit", "Unit", self.response_unit),
            Fact("data", "Data", "" if self.source == IN_MEMORY else self.source),
            Fact("weights", "Weights", self.weights_column),
            Fact("rows", "Rows", self.n_rows),
            Fact("rows_with_gaps", "Rows with missing values", self.n_missing),
            Fact("rows_excluded", "Rows excluded", len(self.excluded)),
        )
        return tuple(fact for fact in facts if fact.value)

    def get_notes(self, lists_rows: bool = False) -> tuple[Message, ...]:
        """Return the reader's notes, the dropped rows and, if any row is listed, their naming."""
        notes = list(self.notes)
        if self.n_missing:
            rows = format_row_labels(self.missing, self.n_missing)
            text = f"Dropped for a missing value in a column of the formula: {rows}."
            notes.append(Message(text, "missing_rows"))
            notes += self._describe_missing_columns()
        if n_excluded := self.count_excluded():
            rows = format_row_labels(self.excluded, n_excluded)
            notes.append(Message(f"Excluded on request: {rows}.", "excluded_rows"))
        if lists_rows or self.n_missing or len(self.excluded):
            notes.append(self.describe_row_naming())
        return tuple(notes)

    def _describe_missing_columns(self) -> list[Message]:
        n_total = self.n_missing + (self.n_rows or 0)
        if self.n_missing < MANY_MISSING_PROPORTION * n_total or not self.missing_counts:
            return []
        counts = [f"{name} ({count:,})" for name, count in self.missing_counts.items()]
        text = (
            t"{self.n_missing / n_total:.0%} of the rows were dropped. The missing values are in "
            t"{join_words(counts[:6])}. A model fitted with {Option('missing', 'impute')} keeps "
            t"rows that lack inputs."
        )
        return [Message(text, "missing_columns", counts=dict(self.missing_counts))]

    def get_dropped_rows(self) -> dict[str, list[Cell]]:
        """Return the label of every dropped row, under the JSON key of its cause."""
        return {
            "gaps": list(map(to_builtin, self.missing)),
            "excluded": list(map(to_builtin, self.excluded)),
        }


def format_row_labels(
    labels: Sequence[Any], count: int | None = None, limit: int = MAX_LISTED_ROWS
) -> str:
    """Return text such as "row 4", "rows 4 and 9", or "rows 4, 9, 11 and 200 more"."""
    names = [str(to_builtin(label)) for label in labels[:limit]]
    count = len(labels) if count is None else count
    if not names:
        return format_count(count, "row")
    if count > len(names):
        names.append(f"{count - len(names):,} more")
    return f"{'row' if count == 1 else 'rows'} {join_words(names)}"


def join_words(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def to_builtin(value: Any) -> Cell:
    """Convert to a scalar that every format can hold. NaN becomes None."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float) and value != value:
        return None
    return value if value is None or isinstance(value, int | float) else str(value)
