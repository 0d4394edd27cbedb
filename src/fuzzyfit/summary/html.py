"""A summary as HTML, for a notebook and for the sections of a report."""

import html
import re
from collections.abc import Iterable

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

_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
_RIGHT_TO_LEFT_RUN = re.compile(f"[{_RIGHT_TO_LEFT}](?:[ _\u200c]*[{_RIGHT_TO_LEFT}])*")
_ALIGN_LEFT = ' style="text-align:left"'  # notebooks align every cell to the right


def render_html(summary: SummaryContent) -> str:
    body = "\n".join(map(render_html_section, build_sections(summary, coefficients=True)))
    # The classes keep a notebook's MathJax away from dollar signs.
    opening_tag = '<div class="fuzzyfit tex2jax_ignore mathjax_ignore">'
    return f"{opening_tag}\n<h3>{escape_html(summary.title)}</h3>\n{body}\n</div>"


def escape_html(text: str) -> str:
    """Right-to-left names are isolated, or they would reorder the numbers beside them."""
    escaped = html.escape(escape_control_characters(text), quote=False)
    return _RIGHT_TO_LEFT_RUN.sub(r"<bdi>\g<0></bdi>", escaped)


def render_html_section(section: Section) -> str:
    match section:
        case KeyValueSection(entries):
            rows = (_render_entry(*entry) for entry in entries)
            return f'<table class="facts"><tbody>{_wrap_in_tags("tr", rows)}</tbody></table>'
        case EquationSection(equations, notation):
            blocks = []
            for equation in equations:
                label = f"<b>{escape_html(equation.label)}</b> " if equation.label else ""
                paragraphs = (
                    _wrap_in_tags("span", map(escape_html, tokens), " ")
                    for tokens in equation.text_lines
                )
                blocks.append(
                    f'<div class="equation">{label}{_wrap_in_tags("p", paragraphs)}</div>'
                )
            aside = f'<p class="aside">{escape_html(notation)}</p>' if notation else ""
            return "\n".join(blocks) + aside
        case TableSection(title, header, cells, is_numeric):
            head = _render_cells("th", header, is_numeric)
            body = _wrap_in_tags("tr", (_render_cells("td", row, is_numeric) for row in cells))
            return (
                f'<h4>{escape_html(title)}</h4><div class="grid" tabindex="0"><table>'
                f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
            )
        case NoteSection(notes):
            return f'<ul class="notes">{_wrap_in_tags("li", map(escape_html, notes))}</ul>'


def _render_entry(label: str, value: str, remark: str) -> str:
    small = f" <small>{escape_html(remark)}</small>" if remark else ""
    heading = f'<th scope="row"{_ALIGN_LEFT}>{escape_html(label)}</th>'
    return f"{heading}<td{_ALIGN_LEFT}>{escape_html(value)}{small}</td>"


def _wrap_in_tags(tag: str, contents: Iterable[str], separator: str = "\n") -> str:
    return separator.join(f"<{tag}>{content}</{tag}>" for content in contents)


def _render_cells(tag: str, texts: list[str], is_numeric: list[bool]) -> str:
    return "".join(
        f"<{tag}{'' if numeric else _ALIGN_LEFT}>{escape_html(text)}</{tag}>"
        for text, numeric in zip(texts, is_numeric)
    )
