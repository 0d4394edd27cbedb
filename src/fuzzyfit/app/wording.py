"""The library's options, worded as the controls of the page."""

import re
from collections.abc import Iterable
from typing import Any

from fuzzyfit.errors import Message, Option
from fuzzyfit.summary.html import escape_html

CONTROL_LABELS = {
    "sheet": "Sheet",
    "header": "First row",
    "decimal": "Decimal mark",
    "separator": "Separator",
    "encoding": "Encoding",
    "total_row": "Rows of totals",
    "date_order": "Dates",
    "id": "Name rows by",
    "groups": "Groups",
    "time": "Time",
    "weights": "Weights",
    "limits": "Limits",
    "missing": "Missing inputs",
    "scale": "Scale of words",
    "n_clusters": "Clusters",
    "by": "Group by",
    "columns": "Readings",
    "period": "Period",
}
_VALUE_LABELS: dict[str, dict[Any, str]] = {
    "header": {True: "column names", False: "data"},
    "decimal": {".": "point (1.5)", ",": "comma (1,5)"},
    "separator": {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"},
    "date_order": {"day-first": "day first", "month-first": "month first"},
}
_PASS_PATTERN = re.compile(r"\b([Pp])ass $")


def format_choice(option_name: str, value: Any) -> str:
    if value is None:
        return "automatic"
    if option_name == "limits":
        return " to ".join("open" if end is None else str(end) for end in value)
    return _VALUE_LABELS.get(option_name, {}).get(value, str(value))


def format_option(option: Option) -> str:
    """An option without a control keeps its Python spelling."""
    if option.name not in CONTROL_LABELS:
        return f"{option} (in Python)"
    label = CONTROL_LABELS[option.name]
    if option.value is None:
        return f"“{label}”"
    return f"“{label}: {format_choice(option.name, option.value)}”"


def reword_message(text: str) -> str:
    """A control is used, where a keyword is passed."""
    parts = Message(text).parts
    pieces = []
    for part, following in zip(parts, (*parts[1:], None)):
        piece = format_option(part) if isinstance(part, Option) else str(part)
        if isinstance(following, Option):
            piece = _PASS_PATTERN.sub(lambda match: "Use " if match[1] == "P" else "use ", piece)
        pieces.append(piece)
    return "".join(pieces)


def reword_html(html: str, messages: Iterable[str]) -> str:
    """Reword `messages` in HTML from the library, which has joined them into paragraphs."""
    for message in dict.fromkeys(messages):
        html = html.replace(escape_html(message), escape_html(reword_message(message)))
    return html


def list_option_names(message: Message) -> list[str]:
    """List the options that `message` is about, the most specific first."""
    names = [part.name for part in message.parts if isinstance(part, Option)]
    return [message.values["option"], *names] if "option" in message.values else names
