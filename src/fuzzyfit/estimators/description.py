"""What a fitted estimator says about itself, as plain data for any renderer.

A `key` is stable: programs and JSON use it. A `label` or a `title` is only for display.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fuzzyfit.errors import Message
from fuzzyfit.fuzzy.kind import Kind

INTERCEPT = "Intercept"
type Cell = str | int | float | bool | None


class Fact(NamedTuple):
    """One reported value. None means undefined, and `remark` then says why."""

    key: str
    label: str
    value: Cell
    remark: str | None = None


@dataclass(frozen=True)
class ResultTable:
    """A small table. Its records have stable column keys, which `labels` may reword."""

    key: str
    title: str
    records: list[dict[str, Cell]]
    labels: dict[str, str] = field(default_factory=dict)

    def get_label(self, column: str) -> str:
        return self.labels.get(column, column.replace("_", " "))


@dataclass(frozen=True)
class Equation:
    """One linear model: the whole fit, a cluster or a rule.

    Attributes
    ----------
    terms : tuple of str
        The name of each coefficient.
    coefficients : ndarray of shape (n_parts, n_terms)
        Each column is a fuzzy number, unless `per_part` is set.
    kind : Kind
        Which parts the response has.
    role, number : str, int
        "cluster" or "rule" and its number from 1, for one of several equations.
    condition : tuple of (str, str)
        A rule's pairs of input name and fuzzy set.
    per_part : bool
        Whether each row of `coefficients` is a crisp equation, with coefficients of any sign.
    width_transform, center_transform : str
        With `per_part`, what the equation of a width or the centre gives, such as "log({})".
    hides_zero_terms : bool
        Whether the written equation omits a term whose coefficients are all 0.
    """

    terms: tuple[str, ...]
    coefficients: np.ndarray
    kind: Kind
    role: str = ""
    number: int = 0
    condition: tuple[tuple[str, str], ...] = ()
    per_part: bool = False
    width_transform: str = "{}"
    center_transform: str = "{}"
    hides_zero_terms: bool = False

    @property
    def label(self) -> str:
        return f"{self.role.capitalize()} {self.number}" if self.role else ""

    @property
    def part_labels(self) -> tuple[str, ...]:
        """The quantity that each row of `coefficients` belongs to."""
        center, *widths = self.kind.parts
        return self.center_transform.format(center), *map(self.width_transform.format, widths)


@dataclass(frozen=True)
class Description:
    """What `FuzzyRegressor.describe` returns. None of it is about single training rows.

    Attributes
    ----------
    title : str
    equations : tuple of Equation
    facts : tuple of Fact
        Each has a key, a label and a value.
    tables : tuple of ResultTable
    notes : tuple of str
    """

    title: str
    equations: tuple[Equation, ...] = ()
    facts: tuple[Fact, ...] = ()
    tables: tuple[ResultTable, ...] = ()
    notes: tuple[Message, ...] = ()
