"""Validation of user-supplied spreads or bounds, and their conversion to stored parts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fuzzyfit.errors import InputError, Location, RowError
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.reference import check_reference_pair

# The relative tolerance of order checks, so that 0.1 + 0.2 is not above 0.3.
ROUNDING_TOLERANCE = 16 * np.finfo(float).eps
_BOUND_NAMES = {
    2: ("low", "high"),
    3: ("low", "mode", "high"),
    4: ("low", "core low", "core high", "high"),
}


class _Column(NamedTuple):
    name: str
    values: np.ndarray
    row_labels: Any  # a pandas index, or None


def convert_spreads(
    center: Any, left: Any, right: Any, outer: Any, reference: Any
) -> tuple[np.ndarray, Kind]:
    """Return the parts and the kind for `FuzzyArray.from_spreads`."""
    arguments = [("center", center)]
    if right is None:
        arguments += [("spread", left), ("spread", left)]
    else:
        arguments += [("left", left), ("right", right)]
    if isinstance(outer, tuple):
        outer_left, outer_right = _check_outer_pair(outer, "(left, right)")
        arguments += [("outer left", outer_left), ("outer right", outer_right)]
    elif outer is not None:
        arguments += [("outer spread", outer), ("outer spread", outer)]
    columns = _broadcast_columns(arguments)
    center_column, *spread_columns = columns
    for spread in spread_columns:
        _check_non_negative(spread, center_column)
    for inner_spread, outer_spread in zip(spread_columns[:2], spread_columns[2:]):
        _check_order(inner_spread, outer_spread, "{} is wider than {}", center_column)
    kind = Kind(False, len(spread_columns) // 2, check_reference_pair(reference))
    parts = np.stack([column.values for column in columns])
    return _normalize_parts(parts, kind), kind


def convert_bounds(points: Sequence[Any], outer: Any, reference: Any) -> tuple[np.ndarray, Kind]:
    """Return the parts and the kind for `FuzzyArray.from_bounds`."""
    if len(points) not in _BOUND_NAMES:
        raise InputError(
            "Bounds are 2 points (an interval), 3 (low, mode, high) or 4 (a trapezoid), "
            f"not {len(points)}."
        )
    arguments = list(zip(_BOUND_NAMES[len(points)], points))
    layer_count = 0 if len(points) == 2 else 1
    if outer is not None:
        outer_low, outer_high = _check_outer_pair(outer, "(low, high)")
        arguments = [("outer low", outer_low), *arguments, ("outer high", outer_high)]
        layer_count = 2
    columns = _broadcast_columns(arguments)
    for lower, upper in pairwise(columns):
        _check_order(lower, upper, "{} is above {}", upper)
    reference_pair = check_reference_pair(reference if layer_count else "linear")
    kind = Kind(len(points) != 3, layer_count, reference_pair)
    parts = _compute_parts([column.values for column in columns], kind)
    return _normalize_parts(parts, kind), kind


def _compute_parts(bounds: list[np.ndarray], kind: Kind) -> np.ndarray:
    """Convert `bounds`, in ascending order, to the parts of `kind`."""
    core_low = bounds[(len(bounds) - 1) // 2]
    core_high = bounds[len(bounds) // 2]
    parts = np.empty((len(kind.parts), *core_low.shape))
    if kind.core:
        parts[0] = (core_low + core_high) / 2
        parts[1] = (core_high - core_low) / 2
    else:
        parts[0] = core_low
    for offset, (left_index, right_index) in enumerate(reversed(kind.sides)):
        np.subtract(core_low, bounds[offset], out=parts[left_index])
        np.subtract(bounds[-1 - offset], core_high, out=parts[right_index])
    return parts


def as_float_array(value: Any, name: str) -> np.ndarray:
    """Convert `value` to floats, with NaN for a missing value. Errors refer to it as `name`.

    Non-numeric text, dates and complex numbers raise InputError.
    """
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    if array.dtype.kind in "cmM":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if hasattr(value, "isna"):
        array = np.where(value.isna(), np.nan, array)
    floats = np.empty(array.shape)
    for index, cell in np.ndenumerate(array):
        try:
            floats[index] = cell
        except TypeError, ValueError, OverflowError:
            row_index = index[0] if index else 0
            problem = f"{name} holds {str(cell)!r}, which is not a number"
            raise make_row_error(row_index, problem, labels=get_row_labels(value)) from None
    return floats


def is_all_finite(values: np.ndarray) -> bool:
    """Test the sum, which allocates no mask. A sum that overflows gives a false negative."""
    total = np.einsum(values, range(values.ndim), ())
    return bool(np.isfinite(total))


def get_row_labels(value: Any) -> Any:
    """Return the index of a pandas object, or None for any other `value`."""
    return value.index if hasattr(value, "iloc") else None


def make_row_error(position: int, problem: str, hint: str = "", labels: Any = None) -> RowError:
    """Return an error for the row at index `position`, located by `labels` if they are given."""
    has_label = labels is not None and position < len(labels)
    location = Location(labels[position], "index") if has_label else None
    return RowError(position, problem, hint, location)


def append_row_count(hint: str, invalid_mask: np.ndarray) -> str:
    """Return `hint`, followed by the number of invalid rows if there are several."""
    invalid_count = int(invalid_mask.sum())
    if invalid_count <= 1:
        return hint
    return f"{hint} {invalid_count:,} rows have this error.".strip()


def _check_outer_pair(outer: Any, description: str) -> Sequence[Any]:
    if not isinstance(outer, tuple | list) or len(outer) != 2:
        raise InputError(f"outer must be a {description} pair.")
    return outer


def _broadcast_columns(arguments: Sequence[tuple[str, Any]]) -> list[_Column]:
    """Convert (default name, value) pairs to columns of one shape, with no infinite value."""
    names = []
    arrays = []
    row_labels = None
    for default_name, value in arguments:
        name = str(getattr(value, "name", None) or default_name)
        names.append(name)
        arrays.append(np.atleast_1d(as_float_array(value, name)))
        if row_labels is None:
            row_labels = get_row_labels(value)
    _check_shapes(names, arrays)
    columns = []
    for name, values in zip(names, np.broadcast_arrays(*arrays)):
        column = _Column(name, values, row_labels)
        if not is_all_finite(values):
            _raise_if_invalid(np.isinf(values), "{} is not finite", [column])
        columns.append(column)
    return columns


def _check_shapes(names: list[str], arrays: list[np.ndarray]) -> None:
    shapes = {array.shape for array in arrays if array.shape != (1,)}
    if len(shapes) > 1 or any(len(shape) > 2 for shape in shapes):
        descriptions = dict.fromkeys(f"{name} {array.shape}" for name, array in zip(names, arrays))
        raise InputError(
            f"The parts must be 1-D or 2-D arrays of one shape, but are: {', '.join(descriptions)}."
        )


def _check_non_negative(spread: _Column, center: _Column) -> None:
    if spread.values.min(initial=0) >= 0:  # false if there is a NaN
        return
    negative_mask = spread.values < -ROUNDING_TOLERANCE * np.abs(center.values)
    hint = "A spread is a width, not an end point."
    _raise_if_invalid(negative_mask, "{} is negative", [spread], hint)


def _check_order(lower: _Column, upper: _Column, template: str, scale: _Column) -> None:
    """Raise where `lower` exceeds `upper` by more than rounding error at the size of `scale`."""
    if not (lower.values > upper.values).any():
        return
    magnitudes = np.abs(scale.values)
    tolerance = ROUNDING_TOLERANCE * np.maximum(np.abs(upper.values), magnitudes)
    # A purely relative tolerance vanishes at 0, where cancellation still leaves rounding error.
    tolerance = np.maximum(tolerance, ROUNDING_TOLERANCE * np.nanmedian(magnitudes))
    invalid_mask = lower.values - upper.values > tolerance
    _raise_if_invalid(invalid_mask, template, [lower, upper], "Are the two columns swapped?")


def _raise_if_invalid(
    invalid_mask: np.ndarray, template: str, columns: list[_Column], hint: str = ""
) -> None:
    """Raise for the first invalid element. `template` has one {} for each of `columns`."""
    if not invalid_mask.any():
        return
    index = np.unravel_index(invalid_mask.argmax(), invalid_mask.shape)
    descriptions = [f"{column.name} ({float(column.values[index])!r})" for column in columns]
    problem = template.format(*descriptions)
    if len(index) == 2:
        problem += f" in column {index[1]}"
    hint = append_row_count(hint, invalid_mask)
    raise make_row_error(int(index[0]), problem, hint, columns[0].row_labels)


def _normalize_parts(parts: np.ndarray, kind: Kind) -> np.ndarray:
    """In place, propagate NaN to every part of its number, and clip rounding errors."""
    if not is_all_finite(parts):
        missing_mask = np.isnan(parts).any(axis=0)
        parts[:, missing_mask] = np.nan
    return kind.project(parts)
