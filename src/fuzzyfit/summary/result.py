"""`Summary`, and the base class that lets every result print and export through one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from fuzzyfit.errors import InputError, Message, Option, suggest_name
from fuzzyfit.summary.html import render_html
from fuzzyfit.summary.latex import render_latex
from fuzzyfit.summary.renderers import render_csv, render_json, render_markdown, render_text
from fuzzyfit.summary.sections import SummaryContent

RENDERERS: dict[str, Callable[[SummaryContent], str]] = {
    "text": render_text,
    "json": render_json,
    "csv": render_csv,
    "markdown": render_markdown,
    "latex": render_latex,
}


class Result:
    """A result that prints as text, shows as tables in a notebook, and exports."""

    def summary(self) -> Summary:
        """Return the facts, tables and notes of this result, as a `Summary`."""
        raise NotImplementedError

    def render(self, format: str = "text") -> str:
        """Render the summary.

        Parameters
        ----------
        format : {"text", "json", "csv", "markdown", "latex"}, default="text"

        Returns
        -------
        str
            Text that ends in a newline.
        """
        if format not in RENDERERS:
            raise InputError(f"Unknown format {format!r}. {suggest_name(format, RENDERERS)}")
        return RENDERERS[format](self.summary())

    def to_markdown(self) -> str:
        """Return GitHub-flavoured Markdown."""
        return self.render("markdown")

    def to_latex(self) -> str:
        """Return LaTeX that needs no package. It compiles alone, or inside a paper."""
        return self.render("latex")

    def to_csv(self) -> str:
        """Return the table of `to_frame` as CSV, with every digit."""
        return self.render("csv")

    def to_json(self) -> str:
        """Return everything as JSON, with every digit. An undefined value is null."""
        return self.render("json")

    def __repr__(self) -> str:
        return self.render().removesuffix("\n")

    def _repr_html_(self) -> str:
        return render_html(self.summary())


@dataclass(frozen=True, repr=False)
class Summary(SummaryContent, Result):
    """What `Model.summary` returns, and what every other result prints as.

    Attributes
    ----------
    title : str
    facts : tuple of Fact
        Each has a stable `key`, a `label`, a `value` and a `remark`.
    equations : tuple of Equation
    tables : tuple of ResultTable
    notes : tuple of str
        Each also has a stable `code`.
    """

    def summary(self) -> Self:
        return self

    def reword_options(self, format_option: Callable[[Option], str]) -> Self:
        """Return a copy whose notes spell options as an interface does."""
        notes = (Message(note).replace_parts(Option, format_option) for note in self.notes)
        return replace(self, notes=tuple(notes))
