"""A report as plain data, independent of its output format."""

from dataclasses import dataclass

from fuzzyfit.io.table import IN_MEMORY
from fuzzyfit.report.figure import ReportFigure
from fuzzyfit.summary.context import FitContext, format_count
from fuzzyfit.summary.sections import Section

type Content = list[str | Section]  # a string is a paragraph


@dataclass(frozen=True)
class ReportSection:
    """A heading with its content. `key` is stable, and `heading` is only for display."""

    key: str
    heading: str
    content: Content


@dataclass(frozen=True)
class Report:
    """All that a report shows. `command` and `seed` reproduce it."""

    title: str
    formula: str
    subtitle: str
    findings: list[ReportSection]
    figures: list[ReportFigure]
    sections: list[ReportSection]
    command: str
    seed: int | None


def drop_empty_sections(sections: list[ReportSection]) -> list[ReportSection]:
    return [section for section in sections if section.content]


def format_subtitle(context: FitContext, row_count: int) -> str:
    subtitle = format_count(row_count, "row")
    if context.source != IN_MEMORY:
        subtitle += f" of {context.source}"
    if context.method:
        subtitle += f", method {context.method}"
    return subtitle
