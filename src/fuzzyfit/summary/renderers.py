"""A summary as terminal text, Markdown, JSON and CSV. Each escapes users' text for its medium."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from math import isfinite
from typing import Any

import pandas as pd
from rich.cells import cell_len

from fuzzyfit.estimators.description import Cell, Equation
from fuzzyfit.io.writing import format_csv
from fuzzyfit.summary.context import to_builtin
from fuzzyfit.summary.notation import FormattedEquation, format_equations
from fuzzyfit.summary.rounding import remove_rounding_errors
from fuzzyfit.summary.sections import (
    EquationSection,
    KeyValueSection,
    NoteSection,
    Section,
    SummaryContent,
    TableSection,
    build_sections,
    escape_control_characters,
)

TEXT_WIDTH = 100
# An underscore inside a word is not markup. A leading sign could start a list.
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]<>&|$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?![\w.])|:(?=//)")


def render_text(summary: SummaryContent) -> str:
    blocks = [
        "\n".join(text_line.rstrip() for text_line in _render_text_section(section))
        for section in build_sections(summary)
    ]
    return "\n\n".join([escape_control_characters(summary.title), *blocks]) + "\n"


def _render_text_section(section: Section) -> Iterator[str]:
    match section:
        case KeyValueSection(entries):
            label_width = max(cell_len(label) for label, _, _ in entries)
            value_width = max((cell_len(v) for _, v, remark in entries if remark), default=0)
            for entry in entries:
                label, value, remark = map(escape_control_characters, entry)
                yield f"  {_pad(label, label_width)}  {_pad(value, value_width)}  {remark}"
        case EquationSection(equations, notation):
            yield "Equations" if len(equations) > 1 else "Equation"
            for equation in equations:
                indent = "    " if equation.label else "  "
                if equation.label:
                    yield f"  {escape_control_characters(equation.label)}"
                for index, tokens in enumerate(equation.text_lines):
                    yield from _wrap(tokens, f"{indent}  " if index else indent, f"{indent}    ")
            yield from _wrap(notation.split(), "  ", "  ")
        case TableSection(title, header, cells, is_numeric):
            yield escape_control_characters(title)
            rows = [list(map(escape_control_characters, row)) for row in [header, *cells]]
            widths = [max(map(cell_len, column)) for column in zip(*rows)]
            for row in rows:
                yield "  " + "  ".join(map(_pad, row, widths, is_numeric, strict=False))
        case NoteSection(notes):
            yield "Notes"
            for note in notes:
                yield from _wrap(note.split(" "), "  - ", "    ")


def _pad(text: str, width: int, align_right: bool = False) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if align_right else text + padding


def _wrap(tokens: Sequence[str], first_indent: str, next_indent: str) -> Iterable[str]:
    text_lines: list[str] = []
    for token in map(escape_control_characters, tokens):
        if text_lines and cell_len(text_lines[-1]) + cell_len(token) < TEXT_WIDTH:
            text_lines[-1] += f" {token}"
        else:
            text_lines.append((next_indent if text_lines else first_indent) + token)
    return text_lines


def render_markdown(summary: SummaryContent) -> str:
    sections = build_sections(summary, coefficients=True)
    blocks = ["\n".join(_render_markdown_section(section)) for section in sections]
    return "\n\n".join([f"## {escape_markdown(summary.title)}", *blocks]) + "\n"


def escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_MARKUP.sub(r"\\\g<0>", escape_control_characters(text))
    return re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", escaped)


def _render_markdown_section(section: Section) -> Iterator[str]:
    match section:
        case KeyValueSection(entries):
            n_columns = 3 if any(remark for _, _, remark in entries) else 2
            rows = [entry[:n_columns] for entry in [("Item", "Value", "Remark"), *entries]]
            yield from _render_markdown_table(rows, [False] * n_columns)
        case EquationSection(equations, notation):
            yield "### Equations\n"
            for equation in equations:
                label = f"**{escape_markdown(equation.label)}:** " if equation.label else ""
                texts = (escape_markdown(" ".join(tokens)) for tokens in equation.text_lines)
                yield f"- {label}{'; '.join(texts)}"
            if notation:
                yield f"\n{escape_markdown(notation)}"
        case TableSection(title, header, cells, is_numeric):
            yield f"### {escape_markdown(title)}\n"
            yield from _render_markdown_table([header, *cells], is_numeric)
        case NoteSection(notes):
            yield "### Notes\n"
            yield from (f"- {escape_markdown(note)}" for note in notes)


def _render_markdown_table(rows: Sequence[Sequence[str]], is_numeric: list[bool]) -> list[str]:
    header, *body = (f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
    alignments = "|".join("---:" if numeric else ":---" for numeric in is_numeric)
    return [header, f"|{alignments}|", *body]


def render_json(summary: SummaryContent) -> str:
    equations = remove_rounding_errors(summary.equations, summary.magnitudes)
    formatted = format_equations(equations, summary.response)
    content = {
        "title": summary.title,
        "facts": {fact.key: _to_json_cell(fact.value) for fact in summary.facts},
        "remarks": {fact.key: fact.remark for fact in summary.facts if fact.remark is not None},
        "equations": list(map(_dump_equation, summary.equations, formatted, strict=True)),
        "tables": {table.key: list(map(_dump_record, table.records)) for table in summary.tables},
        "left_out": summary.dropped_rows,
        "notes": summary.notes,
    }
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _dump_equation(equation: Equation, formatted: FormattedEquation) -> dict[str, Any]:
    return {
        "label": equation.label,
        "condition": dict(equation.condition),
        "coefficients": [
            _dump_record({"term": term} | dict(zip(equation.part_labels, values)))
            for term, values in zip(equation.terms, equation.coefficients.T)
        ],
        "text": "; ".join(map(" ".join, formatted.text_lines)),
    }


def _dump_record(record: dict[str, Any]) -> dict[str, Cell]:
    return {key: _to_json_cell(value) for key, value in record.items()}


def _to_json_cell(value: Any) -> Cell:
    value = to_builtin(value)
    return None if isinstance(value, float) and not isfinite(value) else value


def render_csv(summary: SummaryContent) -> str:
    frame = summary.to_frame()
    if frame.columns.empty:
        return "\n"
    if frame.index.name or not frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [
        column if column.dtype.kind in "iufb" else column.astype(object).map(_escape_csv_cell)
        for _, column in frame.items()
    ]
    return format_csv(pd.concat(columns, axis=1, keys=list(map(_escape_csv_cell, frame.columns))))


def _escape_csv_cell(cell: Any) -> Any:
    return escape_control_characters(cell) if isinstance(cell, str) else cell
