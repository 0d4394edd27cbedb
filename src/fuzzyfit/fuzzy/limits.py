"""Bounds on the values that a response can take."""

from numbers import Real
from typing import Any

import numpy as np

from fuzzyfit.errors import InputError, Option
from fuzzyfit.fuzzy.array import FuzzyArray

TAIL_LEVEL = 0.01  # where a side that never reaches 0 is taken to end
type Limits = tuple[float, float]


def check_limits(limits: Any) -> Limits | None:
    """Convert a (low, high) pair, in which None is an open end."""
    if limits is None:
        return None
    ends = tuple(limits) if isinstance(limits, list | tuple | np.ndarray) else ()
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low = -np.inf if ends[0] is None else float(ends[0])
        high = np.inf if ends[1] is None else float(ends[1])
        if low < high:
            return low, high
    raise InputError(
        t"{Option('limits')} takes a low and a higher limit, such as {Option('limits', (0, 100))} "
        t"or {Option('limits', (0, None))}, not {limits!r}.",
        "invalid_limits",
    )


def clip_to_limits(numbers: FuzzyArray, limits: Limits | None) -> FuzzyArray:
    """Move each vertex that is beyond a limit onto it. Numbers within the limits are unchanged."""
    if limits is None:
        return numbers
    rows = np.flatnonzero(find_rows_beyond_limits(numbers, limits))
    if not len(rows):
        return numbers
    beyond = numbers[rows]
    core_ends = beyond.center - beyond.core, beyond.center + beyond.core
    core_low, core_high = np.clip(core_ends, *limits)
    clipped = [core_low + (core_high - core_low) / 2]
    if numbers.kind.core:
        clipped.append((core_high - core_low) / 2)
    for left, right in numbers.kind.sides:
        clipped.append(core_low - np.clip(core_ends[0] - beyond.parts[left], *limits))
        clipped.append(np.clip(core_ends[1] + beyond.parts[right], *limits) - core_high)
    parts = numbers.parts.copy()
    parts[:, rows] = clipped
    return FuzzyArray(parts, numbers.kind)


def find_rows_beyond_limits(
    numbers: FuzzyArray, limits: Limits, tolerance: float = 0.0
) -> np.ndarray:
    """Return a mask of the numbers with a vertex beyond a limit, by over a relative tolerance."""
    low = numbers.center - numbers.core - numbers.outer_left
    high = numbers.center + numbers.core + numbers.outer_right
    margin = tolerance * np.maximum(np.abs(low), np.abs(high))
    return (low < limits[0] - margin) | (high > limits[1] + margin)


def get_support(numbers: FuzzyArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outer ends of each number. Gaussian and exponential sides end at TAIL_LEVEL."""
    left_level, right_level = (
        TAIL_LEVEL if side in ("gaussian", "exponential") else 0.0
        for side in numbers.kind.reference
    )
    low, high = numbers.cut(left_level, outer=True)
    if right_level != left_level:
        _, high = numbers.cut(right_level, outer=True)
    return low, high
