"""The kind of a fuzzy number: which parts it stores, and its reference functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.reference import REFERENCES

_SPREAD_PARTS = ("left", "right", "outer_left", "outer_right")


@dataclass(frozen=True)
class Kind:
    """The structure that all numbers of a FuzzyArray share.

    Attributes
    ----------
    core : bool
        Whether the core is an interval, so that its half-width is stored.
    layers : {0, 1, 2}
        The number of (left, right) pairs of spreads.
    reference : tuple of (str, str)
        The names of the left and right reference functions.
    """

    core: bool = False
    layers: int = 0
    reference: tuple[str, str] = ("linear", "linear")

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """The names of the stored parts, in storage order."""
        core_parts = ("center", "core") if self.core else ("center",)
        return core_parts + _SPREAD_PARTS[: 2 * self.layers]

    @property
    def name(self) -> str:
        """One of "crisp", "interval", "triangular" and "trapezoidal"."""
        if self.layers == 0:
            return "interval" if self.core else "crisp"
        return "trapezoidal" if self.core else "triangular"

    @property
    def is_crisp(self) -> bool:
        return len(self.parts) == 1

    @property
    def areas(self) -> tuple[float, float]:
        """The areas under the left and right reference functions: l and r in the papers."""
        left_name, right_name = self.reference
        return REFERENCES[left_name].area, REFERENCES[right_name].area

    @cached_property
    def sides(self) -> tuple[tuple[int, int], ...]:
        """The part indices of the (left, right) spreads of each layer, inner layer first."""
        first_index = 2 if self.core else 1
        return tuple((left, left + 1) for left in range(first_index, len(self.parts), 2))

    @cached_property
    def mirror(self) -> list[int]:
        """The permutation of the part indices that swaps left and right spreads."""
        permutation = list(range(len(self.parts)))
        for left_index, right_index in self.sides:
            permutation[left_index] = right_index
            permutation[right_index] = left_index
        return permutation

    def get_part_index(self, part: str) -> int | None:
        """Return the storage index of `part`, or None if it is implicitly zero.

        With one layer, an outer spread has the index of the inner spread.
        """
        stored_part = part if part in self.parts else part.removeprefix("outer_")
        return self.parts.index(stored_part) if stored_part in self.parts else None

    def join(self, other: Kind) -> Kind:
        """Return the simplest kind that can represent numbers of both kinds."""
        if self.layers and other.layers and self.reference != other.reference:
            raise InputError(
                f"Numbers with {' and '.join(self.reference)} sides cannot be combined with "
                f"numbers with {' and '.join(other.reference)} sides. Use one reference for all."
            )
        reference = self.reference if self.layers else other.reference
        return Kind(self.core or other.core, max(self.layers, other.layers), reference)

    def project(self, parts: np.ndarray) -> np.ndarray:
        """Clip `parts` in place, so that widths are >= 0 and outer spreads >= inner spreads."""
        np.maximum(parts[1:], 0, out=parts[1:])
        if self.layers == 2:
            np.maximum(parts[-2:], parts[-4:-2], out=parts[-2:])
        return parts

    def format_parts(self, texts: Sequence[str], symmetric: bool = False) -> str:
        """Join one text for each part as (centre ± core; left, right; outer left, outer right)."""
        core_text = f"{texts[0]} ± {texts[1]}" if self.core else texts[0]
        layer_texts = [
            texts[left] if symmetric else f"{texts[left]}, {texts[right]}"
            for left, right in self.sides
        ]
        return f"({'; '.join([core_text, *layer_texts])})"

    def __str__(self) -> str:
        details = [self.name]
        if self.layers == 2:
            details.append("two layers")
        reference_names = "/".join(dict.fromkeys(self.reference))
        if reference_names != "linear":
            details.append(f"{reference_names} sides")
        return ", ".join(details)


CRISP = Kind()
