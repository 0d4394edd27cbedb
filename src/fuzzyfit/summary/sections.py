"""A summary's content, and its division into the sections that every renderer takes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pandas as pd

from fuzzyfit.errors import Message
from fuzzyfit.estimators.description import Cell, Equation, Fact, ResultTable
from fuzzyfit.io.quoting import escape_unprintable
from fuzzyfit.summary.context import to_builtin
from fuzzyfit.summary.notation import (
    FormattedEquation,
    explain_notation,
    format_cell,
    format_p_value,
    format_rules,
)
from fuzzyfit.summary.rounding import Magnitudes, remove_rounding_errors, round_fact


@dataclass(frozen=True, repr=False)
class SummaryContent:
    """A result as plain data."""

    title: str
    facts: tuple[Fact, ...] = ()
    equations: tuple[Equation, ...] = ()
    tables: tuple[ResultTable, ...] = ()
    notes: tuple[Message, ...] = ()
    response: str = "y"  # the left side of the equations
    main_table: Callable[[], pd.DataFrame] | None = None  # by default, the coefficients
    dropped_rows: dict[str, list[Cell]] = field(default_factory=dict)  # only JSON lists them all
    magnitudes: Magnitudes = field(default_factory=Magnitudes)

    def to_frame(self) -> pd.DataFrame:
        """Return the coefficients, one row for each term; for an analysis, its main table."""
        return self.main_table() if self.main_table else build_coefficient_frame(self.equations)


@dataclass(frozen=True)
class KeyValueSection:
    entries: list[tuple[str, str, str]]  # label, value, remark


@dataclass(frozen=True)
class EquationSection:
    equations: list[FormattedEquation]
    notation: str


@dataclass(frozen=True)
class TableSection:
    title: str
    header: list[str]
    cells: list[list[str]]
    is_numeric: list[bool]


@dataclass(frozen=True)
class NoteSection:
    notes: tuple[str, ...]


type Section = KeyValueSection | EquationSection | TableSection | NoteSection


def build_sections(summary: SummaryContent, coefficients: bool = False) -> list[Section]:
    """Return the sections that are not empty. `coefficients` adds their table, for a paper."""
    sections: list[Section] = []
    if summary.facts:
        facts = [round_fact(fact, summary.magnitudes) for fact in summary.facts]
        sections.append(KeyValueSection(list(map(_format_fact, facts))))
    if summary.equations:
        sections.append(build_equation_section(summary))
        if coefficients and not summary.main_table:
            records = to_records(round_equations(summary).to_frame())
            labels = {column: column for record in records[:1] for column in record}
            table = ResultTable("coefficients", "Coefficients", records, labels)
            sections.append(build_table_section(table, digits=5))
    sections += [build_table_section(table) for table in summary.tables if table.records]
    if summary.notes:
        sections.append(NoteSection(summary.notes))
    return sections


def _format_fact(fact: Fact) -> tuple[str, str, str]:
    value = to_builtin(fact.value)
    return fact.label, "undefined" if value is None else format_cell(value, 5), fact.remark or ""


def round_equations[Content: SummaryContent](summary: Content) -> Content:
    """Return a copy for display, in which coefficients that are only rounding error are 0."""
    return replace(summary, equations=remove_rounding_errors(summary.equations, summary.magnitudes))


def build_equation_section(summary: SummaryContent) -> EquationSection:
    equations = round_equations(summary).equations
    return EquationSection(format_rules(equations, summary.response), explain_notation(equations))


def build_table_section(table: ResultTable, digits: int = 4) -> TableSection:
    columns = list(dict.fromkeys(column for record in table.records for column in record))
    values = [[to_builtin(record.get(column)) for column in columns] for record in table.records]
    is_numeric = [
        not any(isinstance(value, str | bool) for value in column) for column in zip(*values)
    ]
    formatters = [format_p_value if key.startswith("p_value") else format_cell for key in columns]
    cells = [
        [formatter(value, digits) for formatter, value in zip(formatters, row)] for row in values
    ]
    return TableSection(table.title, list(map(table.get_label, columns)), cells, is_numeric)


def build_coefficient_frame(equations: tuple[Equation, ...]) -> pd.DataFrame:
    """Return the columns `term` and one for each part, after any `cluster` or `rule`."""
    records = []
    for equation in equations:
        keys: dict[str, Cell] = {equation.role: equation.number} if equation.role else {}
        if equation.condition:
            keys["condition"] = " AND ".join(" is ".join(clause) for clause in equation.condition)
        for term, values in zip(equation.terms, equation.coefficients.T.tolist()):
            records.append(keys | {"term": term} | dict(zip(equation.part_labels, values)))
    return pd.DataFrame(records)


def to_records(frame: pd.DataFrame, index_key: str = "") -> list[dict[str, Cell]]:
    """Convert a small DataFrame. With `index_key`, its index becomes a first column."""
    frame = frame.astype(object).where(frame.notna(), None)
    records = []
    for label, *values in frame.itertuples(name=None):
        record = {index_key: to_builtin(label)} if index_key else {}
        records.append(record | dict(zip(map(str, frame.columns), map(to_builtin, values))))
    return records


def escape_control_characters(text: str) -> str:
    """Return one line, in which characters that would act on the display are spelt out."""
    return escape_unprintable(re.sub(r"[\t\r\n]+", " ", text))
