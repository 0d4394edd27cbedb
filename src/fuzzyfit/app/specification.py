"""What the controls ask for, as the arguments of `fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

from fuzzyfit.app.source import MAX_SCALE_WORDS, LoadedTable, Source
from fuzzyfit.errors import InputError, Option
from fuzzyfit.estimators.registry import DEFAULT_METHOD
from fuzzyfit.formula.parser import parse_formula
from fuzzyfit.io.reading.headers import normalize_name

type Fields = Mapping[str, str]

SCALE_ENDS = ("low", "typical", "high")
_TEXT_OPTIONS = ("groups", "time", "weights", "missing", "name", "unit")


@dataclass(frozen=True)
class Specification:
    """Results are current while their specification equals that of the controls."""

    source: Source
    formula: str
    options: dict[str, Any]
    method: str = DEFAULT_METHOD
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def keywords(self) -> dict[str, Any]:
        return self.options | self.source.read_options | self.settings

    def without_method(self) -> Specification:
        return replace(self, method=DEFAULT_METHOD, settings={})


def build_specification(
    table: LoadedTable, fields: Fields, scale_fields: Fields, excluded: Sequence[str]
) -> Specification:
    formula = fields["formula"].strip()
    if not formula.partition("~")[0]:
        raise InputError("Choose the columns of the response.", "no_response")
    options: dict[str, Any] = {name: fields[name] for name in _TEXT_OPTIONS if fields.get(name)}
    limits = tuple(_parse_number(fields.get(end, ""), "limits") for end in ("minimum", "maximum"))
    if limits != (None, None):
        options["limits"] = limits
    if words := list_scale_words(table, formula):
        options["scale"] = {word: _parse_scale_entry(word, scale_fields) for word in words}
    if excluded:
        are_numbers = "id" not in table.source.read_options and all(map(str.isdecimal, excluded))
        options["exclude"] = list(map(int, excluded) if are_numbers else excluded)
    settings = {"n_clusters": int(fields["n_clusters"])} if fields.get("n_clusters") else {}
    return Specification(table.source, formula, options, fields["method"], settings)


def list_scale_words(table: LoadedTable, formula: str) -> list[str]:
    """List the words of the columns in labels(...). A scale ignores letter case and spaces."""
    nodes = (node for side in parse_formula(formula) for node in side.walk())
    calls = [node for node in nodes if node.op == "labels"]
    names = [node.display_name for call in calls for node in call.walk() if node.op == "column"]
    words: dict[str, str] = {}
    for name in names:
        if name not in table.levels:
            raise InputError(
                f"A scale needs a column with at most {MAX_SCALE_WORDS} distinct words, and "
                f"{name!r} is not one."
            )
        for word in table.levels[name]:
            words.setdefault(normalize_name(word).replace(" ", ""), word)
    return list(words.values())


def _parse_scale_entry(word: str, fields: Fields) -> tuple[float | None, ...]:
    ends = tuple(_parse_number(fields.get(f"{end}:{word}", ""), "scale") for end in SCALE_ENDS)
    if None in ends:
        text = f"Give {word!r} a low, a typical and a high value."
        raise InputError(text, "incomplete_scale", option="scale")
    return ends


def _parse_number(text: str, option_name: str) -> float | None:
    """An empty field is None."""
    if not text.strip():
        return None
    try:
        number = float(text)
    except ValueError:
        number = float("nan")
    if not isfinite(number):
        raise InputError(t"{Option(option_name)} needs numbers such as 1.5, not {text!r}.")
    return int(number) if number.is_integer() else number
