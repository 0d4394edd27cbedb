"""HTML from the Jinja macros in `templates`. Every value is escaped unless it is `Markup`."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fuzzyfit.app import wording
from fuzzyfit.errors import Location, Message
from fuzzyfit.io.quoting import quote_name
from fuzzyfit.report.figure import ReportFigure
from fuzzyfit.report.html_page import encode_data_uri, render_html_content
from fuzzyfit.report.record import Content
from fuzzyfit.summary.context import format_count, to_builtin
from fuzzyfit.summary.notation import format_cell
from fuzzyfit.summary.result import Result
from fuzzyfit.summary.sections import build_sections, escape_control_characters

MAX_PREVIEW_ROWS = 100
MAX_PREVIEW_COLUMNS = 100
_MAX_CELL_LENGTH = 60
_PREVIEW_DIGITS = 6


class TablePreview(NamedTuple):
    """The first rows and columns of a table, as text. `shape` is that of the whole table."""

    header: list[str]
    rows: list[tuple[str, list[str]]]  # the label and the cells
    shape: tuple[int, int]


def build_preview(frame: pd.DataFrame) -> TablePreview:
    head = frame.iloc[:MAX_PREVIEW_ROWS, :MAX_PREVIEW_COLUMNS]
    cells = head.astype(object).where(head.notna(), None)
    rows = [
        (str(label), list(map(_format_preview_cell, values)))
        for label, *values in cells.itertuples(name=None)
    ]
    return TablePreview(list(map(str, head.columns)), rows, frame.shape)


def _format_preview_cell(value: Any) -> str:
    if value is None:
        return ""
    is_rounded = isinstance(value, float) and not value.is_integer()
    text = format_cell(to_builtin(value), _PREVIEW_DIGITS) if is_rounded else str(value)
    if not isinstance(value, str):
        text = text.removesuffix(".0").removesuffix(" 00:00:00")
    if len(text) > _MAX_CELL_LENGTH:
        text = f"{text[:_MAX_CELL_LENGTH]}…"
    return escape_control_characters(text)


def render_macro(template_name: str, macro_name: str, **arguments: Any) -> Markup:
    module = _get_environment().get_template(f"{template_name}.html").module
    return getattr(module, macro_name)(**arguments)


def render_content(content: Content, messages: Iterable[str] = ()) -> Markup:
    """Render sections of the library. `messages` are those in them that may name an option."""
    return Markup(wording.reword_html(render_html_content(content), messages))


def render_result(result: Result) -> Markup:
    summary = result.summary()
    return render_content([*build_sections(summary)], summary.notes)


def render_figure(figure: ReportFigure, has_caption: bool = True) -> Markup:
    source = encode_data_uri(figure)
    return render_macro("widgets", "figure", item=figure, source=source, has_caption=has_caption)


def _find_invalid_row(message: Message) -> Any:
    """Return the label of the row that `message` rejects, if excluding it would help."""
    if message.code not in ("invalid_row", "response_beyond_limits"):
        return None
    return next((part.label for part in message.parts if isinstance(part, Location)), None)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fuzzyfit.app"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "reword": wording.reword_message,
        "json": json.dumps,
        "quote_name": quote_name,
        "format_cell": format_cell,
        "format_count": format_count,
        "find_invalid_row": _find_invalid_row,
    }
    environment.globals |= {
        "CONTROL_LABELS": wording.CONTROL_LABELS,
        "format_choice": wording.format_choice,
    }
    return environment
