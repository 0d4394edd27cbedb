"""Distances between fuzzy numbers.

Each is the norm |G dz|, where dz is the difference of the parts and G is a small constant matrix.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fuzzyfit.errors import InputError, suggest_name
from fuzzyfit.fuzzy.array import FuzzyArray, broadcast_parts, check_broadcastable
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.reference import REFERENCES, compute_level_quadrature

_CHUNK_SIZE = 4096  # rows whose differences fit in the CPU cache
_MIN_SAFE_NORM = 1e-150
_SIGNS = (-1, 1)  # left side, right side


class _Functional(NamedTuple):
    """A weighted linear functional of the parts: center + sign * (core + offset * spread).

    The spread is that of `layer`, on the left if `sign` is -1 and on the right if it is 1.
    """

    weight: float
    sign: int
    layer: int
    offset: float


def _build_endpoint_functionals(
    kind: Kind, core_weight: float, side_weight: float, offsets: tuple[float, float]
) -> list[_Functional]:
    """Return both bounds of the core, and the (left, right) `offsets` in each layer."""
    functionals = [_Functional(core_weight / 2, sign, 0, 0.0) for sign in _SIGNS]
    for layer in range(max(kind.layers, 1)):
        for sign, offset in zip(_SIGNS, offsets):
            functionals.append(_Functional(side_weight, sign, layer, offset))
    return functionals


def _build_ivf_functionals(kind: Kind) -> list[_Functional]:
    weight = 1 / (1 + 2 * max(kind.layers, 1))
    return _build_endpoint_functionals(kind, weight, weight, kind.areas)


def _build_weighted_interval_functionals(kind: Kind) -> list[_Functional]:
    left_area, right_area = kind.areas
    core_weight = 1e-6  # the end points alone do not determine the centre
    return _build_endpoint_functionals(kind, core_weight, 1, (left_area / 3, right_area / 3))


def _build_cut_functionals(kind: Kind, power: int) -> list[_Functional]:
    """Represent the integral over levels h of h^power times the squared differences of the cuts.

    An end point is linear in its offset, so two functionals, at the mean offset plus and minus
    one standard deviation, give the integral exactly.
    """
    levels, quadrature_weights = compute_level_quadrature()
    level_weights = quadrature_weights * levels**power
    layer_count = max(kind.layers, 1)
    weight = 1 / (power + 1) / 2 / layer_count
    functionals = []
    for sign, reference_name in zip(_SIGNS, kind.reference):
        offsets = REFERENCES[reference_name].inverse(levels)
        mean = np.average(offsets, weights=level_weights)
        deviation = np.sqrt(np.average((offsets - mean) ** 2, weights=level_weights))
        for offset in (mean - deviation, mean + deviation):
            for layer in range(layer_count):
                functionals.append(_Functional(weight, sign, layer, float(offset)))
    return functionals


DISTANCES: dict[str, Callable[[Kind], list[_Functional]] | None] = {
    "ivf": _build_ivf_functionals,
    "yang-ko": lambda kind: _build_endpoint_functionals(kind, 1, 1, kind.areas),
    "diamond": lambda kind: _build_endpoint_functionals(kind, 1, 1, (1, 1)),
    "cuts": lambda kind: _build_cut_functionals(kind, power=0),
    "weighted-cuts": lambda kind: _build_cut_functionals(kind, power=1),
    "weighted-interval": _build_weighted_interval_functionals,
    "parts": None,  # G is the identity
}


@cache
def get_distance_functionals(kind: Kind, name: str = "ivf") -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct functionals F, of shape (n_functionals, n_parts), and their weights.

    The squared distance is weights @ (F @ dz)², and the absolute distance weights @ |F @ dz|.
    """
    if name not in DISTANCES:
        raise InputError(f"Unknown distance {name!r}. {suggest_name(name, DISTANCES)}")
    build_functionals = DISTANCES[name]
    if build_functionals is None:
        return np.eye(len(kind.parts)), np.ones(len(kind.parts))
    weights: dict[tuple[float, ...], float] = {}
    for functional in build_functionals(kind):
        coefficients = _compute_coefficients(functional, kind)
        weights[coefficients] = weights.get(coefficients, 0.0) + functional.weight
    return np.array(list(weights)), np.array(list(weights.values()))


def _compute_coefficients(functional: _Functional, kind: Kind) -> tuple[float, ...]:
    coefficients = [0.0] * len(kind.parts)
    coefficients[0] = 1.0
    if kind.core:
        coefficients[1] = float(functional.sign)
    if kind.layers:
        left_index, right_index = kind.sides[functional.layer]
        spread_index = right_index if functional.sign > 0 else left_index
        coefficients[spread_index] = functional.sign * functional.offset
    return tuple(coefficients)


@cache
def get_distance_matrix(kind: Kind, name: str = "ivf") -> np.ndarray:
    """Return a square G such that the distance is |G dz|. It is cached: do not write to it."""
    functionals, weights = get_distance_functionals(kind, name)
    weighted_functionals = functionals * np.sqrt(weights)[:, np.newaxis]
    return np.ascontiguousarray(np.linalg.qr(weighted_functionals, mode="r"))


def distance(a: Any, b: Any, name: str = "ivf") -> np.ndarray:
    """Compute the element-wise distance between two arrays of fuzzy numbers.

    Parameters
    ----------
    a, b : FuzzyArray, array-like or float
        The numbers, whose shapes must broadcast together. Real values are crisp numbers, and
        different kinds are promoted to a common kind.
    name : str, default "ivf"
        The distance. A mean end point is that of the alpha-cut, averaged over all levels.

        - "ivf": the root mean square difference of the cores and of the mean end points of each
          layer. For crisp numbers it is |a - b|.
        - "yang-ko": as "ivf", with a sum in place of the mean.
        - "diamond": as "yang-ko", with end points one spread from the core.
        - "cuts": the root of the integral over levels of the squared differences of both end
          points of the alpha-cut, averaged over layers.
        - "weighted-cuts": as "cuts", weighted by the level.
        - "weighted-interval": as "yang-ko", with end points a third as far from the core, and a
          weight of 1e-6 on the core.
        - "parts": the Euclidean distance between the parts.

    Returns
    -------
    ndarray of the broadcast shape
        Distances in the units of the numbers, with NaN where either number is missing.

    Raises
    ------
    InputError
        If `name` is unknown or the shapes do not broadcast. Also if the reference functions of
        `a` and `b` differ, except for "ivf" and "yang-ko".

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> y = ff.FuzzyArray.from_spreads([10, 20], 2)
    >>> ff.distance(y, y + 3)
    array([3., 3.])
    >>> ff.distance(y, [10, 20], "diamond").round(3)
    array([2.828, 2.828])
    """
    a = FuzzyArray.of(a)
    b = FuzzyArray.of(b)
    check_broadcastable(a, b)
    if a.kind.layers and b.kind.layers and name in ("ivf", "yang-ko"):
        b = _convert_reference(b, a.kind)
    kind = a.kind.join(b.kind)
    shape = np.broadcast_shapes(a.shape, b.shape)
    a_parts = broadcast_parts(a.promote(kind), shape)
    b_parts = broadcast_parts(b.promote(kind), shape)
    matrix = get_distance_matrix(kind, name)
    distances = np.empty(a_parts.shape[1])
    for start in range(0, len(distances), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        differences = matrix @ (a_parts[:, chunk] - b_parts[:, chunk])
        distances[chunk] = _compute_column_norms(differences)
    return distances.reshape(shape)


def _compute_column_norms(matrix: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    # At these sizes the squares may have underflowed or overflowed.
    extreme_mask = (norms < _MIN_SAFE_NORM) | (norms == np.inf)
    if extreme_mask.any():
        norms[extreme_mask] = np.hypot.reduce(matrix[:, extreme_mask], axis=0, initial=0.0)
    return norms


def compute_fuzzy_r2(observed: FuzzyArray, predicted: FuzzyArray, weights: Any = None) -> float:
    """Return 1 - (mean squared distance to `predicted`) / (that to the mean of `observed`).

    The result is NaN if all observed numbers are equal.
    """
    if (observed.parts == observed.parts[:, :1]).all():
        return float("nan")
    mean_parts = np.average(observed.parts, axis=1, weights=weights)
    mean = FuzzyArray(mean_parts[:, np.newaxis], observed.kind)
    deviations = distance(observed, mean)
    _, exponent = np.frexp(deviations.max())  # rescale exactly, so that no square underflows
    errors = np.ldexp(distance(observed, predicted), -exponent)
    mean_squared_error = np.average(errors**2, weights=weights)
    variance = np.average(np.ldexp(deviations, -exponent) ** 2, weights=weights)
    return float(1 - mean_squared_error / variance)


def _convert_reference(numbers: FuzzyArray, target_kind: Kind) -> FuzzyArray:
    """Rescale the spreads to the reference of `target_kind`, preserving the mean end points."""
    kind = numbers.kind
    if kind.reference == target_kind.reference:
        return numbers
    parts = numbers.parts.copy()
    for spread_indices in kind.sides:
        for index, area, target_area in zip(spread_indices, kind.areas, target_kind.areas):
            parts[index] *= area / target_area
    return FuzzyArray(parts, Kind(kind.core, kind.layers, target_kind.reference))
