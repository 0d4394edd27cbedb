"""Writing formula terms, and finding the columns whose names make them one fuzzy number."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fuzzyfit.io.quoting import format_term

# Each role's markers, in order of priority. "" is the name without a marker.
_MARKERS = {
    "low": "low lower lo min minimum lb lower_bound lwr inf inf0 l left",
    "mode": "mode center centre mid median mean avg average typical point value m c r",
    "high": "high upper hi max maximum ub upper_bound upr sup sup0 h u right r",
    "core_low": "core_low inf1",
    "core_high": "core_high sup1",
    "outer_low": "outer_low low_outer outer_min lowest",
    "outer_high": "outer_high high_outer outer_max highest",
    "left": "left left_spread spread_left inner_left l",
    "right": "right right_spread spread_right inner_right r",
    "outer_left": "outer_left left_outer",
    "outer_right": "outer_right right_outer",
    "spread": "spread inner error err uncertainty radius sd se std stdev s",
    "outer": "outer",
}
_ALL_MARKERS = frozenset(" ".join(_MARKERS.values()).split())
_WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z\d])(?=[A-Z])|[\W_]+")
_JOINED_MARKER = "(min|max|low|high|avg|mean)"  # as in tmin and maxtemp


class _Layout(NamedTuple):
    function_name: str
    roles: tuple[str, ...]
    outer_roles: tuple[str, ...]


_OUTER_BOUNDS = ("outer_low", "outer_high")
_LAYOUTS = (  # in order of priority
    _Layout("bounds", ("low", "core_low", "core_high", "high"), _OUTER_BOUNDS),
    _Layout("bounds", ("low", "mode", "high"), _OUTER_BOUNDS),
    _Layout("spreads", ("mode", "left", "right"), ("outer_left", "outer_right")),
    _Layout("bounds", ("low", "high"), _OUTER_BOUNDS),
    _Layout("spreads", ("mode", "spread"), ("outer",)),
)


@dataclass(frozen=True)
class FuzzySuggestion:
    """Columns that look like one fuzzy number.

    Attributes
    ----------
    name : str
        What the columns' names share, such as "cec".
    columns : tuple of str
    term : str
        The formula term, such as "bounds(cec_l, cec_r, cec_h)".
    n_invalid : int
        The number of rows with bounds out of order or a negative spread.
    """

    name: str
    columns: tuple[str, ...]
    term: str
    n_invalid: int = 0


def find_fuzzy_numbers(columns: Mapping[str, np.ndarray]) -> list[FuzzySuggestion]:
    """Suggest fuzzy numbers from the names of numeric columns, where most of their rows agree."""
    names_by_stem: dict[str, dict[str, str]] = {}
    for name in columns:
        for stem, marker in _split_name(name):
            names_by_stem.setdefault(stem, {}).setdefault(marker, name)
    candidates = [_match_layouts(stem, names, columns) for stem, names in names_by_stem.items()]
    suggestions = []
    used_columns: set[str] = set()
    for candidate in sorted(filter(None, candidates), key=lambda item: -len(item.columns)):
        if used_columns.isdisjoint(candidate.columns):
            suggestions.append(candidate)
            used_columns.update(candidate.columns)
    positions = {name: position for position, name in enumerate(columns)}
    return sorted(suggestions, key=lambda item: positions[item.columns[0]])


def _split_name(name: str) -> Iterator[tuple[str, str]]:
    """Yield each way to divide a name into a stem and a marker."""
    words = [word.casefold() for word in _WORD_BOUNDARY_PATTERN.split(name) if word]
    yield "_".join(words), ""
    for start in range(len(words)):
        for stop in (start + 1, start + 2):
            if (marker := "_".join(words[start:stop])) in _ALL_MARKERS:
                yield "_".join(words[:start] + words[stop:]), marker
        for pattern in (f"^{_JOINED_MARKER}(?=.)", f"(?<=.){_JOINED_MARKER}$"):
            if match := re.search(pattern, words[start]):
                remainder = re.sub(pattern, "", words[start])
                yield "_".join([*words[:start], remainder, *words[start + 1 :]]), match[1]


def _match_layouts(
    stem: str, names: dict[str, str], columns: Mapping[str, np.ndarray]
) -> FuzzySuggestion | None:
    for layout in _LAYOUTS:
        for outer_roles in (layout.outer_roles, ()):
            selected = _assign_roles(layout.roles + outer_roles, names)
            if selected is None:
                continue
            inner = selected[: len(layout.roles)]
            outer = selected[len(layout.roles) :]
            chains = _list_ascending_chains(layout.function_name, inner, outer, columns)
            invalid_mask = np.any(
                [low > high for chain in chains for low, high in pairwise(chain)], 0
            )
            complete_mask = ~np.any([np.isnan(columns[name]) for name in selected], axis=0)
            n_invalid = int((invalid_mask & complete_mask).sum())
            if 4 * n_invalid < complete_mask.sum():
                term = format_term(layout.function_name, inner, outer)
                return FuzzySuggestion(stem or selected[0], selected, term, n_invalid)
    return None


def _assign_roles(roles: tuple[str, ...], names: dict[str, str]) -> tuple[str, ...] | None:
    """Return a different column for each role. The mode is last to choose: "r" may be an end."""
    assigned: dict[str, str] = {}
    for role in sorted(roles, key=lambda role: role == "mode"):
        markers = _MARKERS[role].split()
        if role == "mode":
            markers.insert(0, "")
        candidates = [names[marker] for marker in markers if marker in names]
        unused = [name for name in candidates if name not in assigned.values()]
        if not unused:
            return None
        assigned[role] = unused[0]
    return tuple(assigned[role] for role in roles)


def _list_ascending_chains(
    function_name: str,
    inner: Sequence[str],
    outer: Sequence[str],
    columns: Mapping[str, np.ndarray],
) -> list[list[np.ndarray]]:
    """Return the sequences of arrays that must not decrease in a valid row."""
    inner_values = [columns[name] for name in inner]
    outer_values = [columns[name] for name in outer]
    if function_name == "bounds":
        return [[*outer_values[:1], *inner_values, *outer_values[1:]]]
    zeros = np.zeros_like(inner_values[0])
    return [
        [zeros, spread, *outer_values[side : side + 1]]
        for side, spread in enumerate(inner_values[1:])
    ]
