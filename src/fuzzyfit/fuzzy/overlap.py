"""Similarity of fuzzy numbers: the Dice coefficient of the areas under their memberships."""

from typing import Any

import numpy as np

from fuzzyfit.fuzzy.array import FuzzyArray, broadcast_parts, check_broadcastable
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.reference import QUADRATURE_NODE_COUNT, REFERENCES, compute_level_quadrature
from fuzzyfit.jit import jit_inner, jit_strided

# One layer of one number: (core low, core high, left spread, right spread).
type _Layer = tuple[float, float, float, float]


def similarity(a: Any, b: Any) -> np.ndarray:
    """Compute the element-wise similarity of two arrays of fuzzy numbers.

    The similarity is the mean over layers of 2 I / (A + B). A and B are the areas under the two
    membership functions, and I is the area under their minimum. It is exact for linear reference
    functions, and otherwise uses a quadrature over 512 levels.

    Parameters
    ----------
    a, b : FuzzyArray, array-like or float
        The numbers, whose shapes must broadcast together. Their kinds and reference functions
        may differ. Real values are crisp numbers.

    Returns
    -------
    ndarray of the broadcast shape
        From 0 (disjoint) to 1 (equal), with NaN where either number is missing. Two crisp numbers
        give 1 if they are equal and 0 otherwise.

    Raises
    ------
    InputError
        If the shapes do not broadcast.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> y = ff.FuzzyArray.from_spreads([10, 11, 20], 1)
    >>> ff.similarity(y, y[0])
    array([1.  , 0.25, 0.  ])
    """
    a = FuzzyArray.of(a)
    b = FuzzyArray.of(b)
    check_broadcastable(a, b)
    shape = np.broadcast_shapes(a.shape, b.shape)
    a_parts = broadcast_parts(a, shape)
    b_parts = broadcast_parts(b, shape)
    reference_names = a.kind.reference + b.kind.reference
    node_count = 0 if set(reference_names) == {"linear"} else QUADRATURE_NODE_COUNT
    levels, weights = compute_level_quadrature(node_count)
    offsets = np.array([REFERENCES[name].inverse(levels) for name in reference_names])
    has_outer_layer = a.kind.layers == 2 or b.kind.layers == 2
    layer_prefixes = ("", "outer_") if has_outer_layer else ("",)
    totals = np.zeros(shape)
    for prefix in layer_prefixes:
        indices = np.array([_get_width_indices(a.kind, prefix), _get_width_indices(b.kind, prefix)])
        _accumulate_similarity(a_parts, b_parts, indices, offsets, weights, totals.reshape(-1))
    return np.divide(totals, len(layer_prefixes), out=totals)


def _get_width_indices(kind: Kind, prefix: str) -> list[int]:
    """Return the part indices of the core and a layer's spreads, with 0 for an absent part."""
    return [kind.get_part_index(part) or 0 for part in ("core", f"{prefix}left", f"{prefix}right")]


@jit_inner
def _integrate_positive_part(start: float, end: float) -> float:
    """Integrate max(f, 0) over (0, 1), where f is linear from `start` to `end`."""
    high = max(start, end)
    low = min(start, end)
    if low >= 0:
        return (start + end) / 2
    return high * high / (2 * (high - low)) if high > 0 else 0.0


@jit_inner
def _compute_linear_intersection(a_layer: _Layer, b_layer: _Layer) -> float:
    """Return the area under the minimum of two membership functions with linear sides.

    The length of the intersection of two cuts is a signed sum of the positive parts of four
    differences of end points, and each difference is linear in the level.
    """
    a_low, a_high, a_left, a_right = a_layer
    b_low, b_high, b_left, b_right = b_layer
    return (
        _integrate_positive_part(a_high - b_low, a_high + a_right - b_low + b_left)
        - _integrate_positive_part(a_high - b_high, a_high + a_right - b_high - b_right)
        - _integrate_positive_part(a_low - b_low, a_low - a_left - b_low + b_left)
        + _integrate_positive_part(a_low - b_high, a_low - a_left - b_high - b_right)
    )


@jit_inner
def _load_layer(parts: np.ndarray, width_indices: np.ndarray, row: int, origin: float) -> _Layer:
    center = parts[0, row] - origin
    core = parts[width_indices[0], row] if width_indices[0] else 0.0
    left = parts[width_indices[1], row] if width_indices[1] else 0.0
    right = parts[width_indices[2], row] if width_indices[2] else 0.0
    return center - core, center + core, left, right


@jit_strided(0, 1)
def _accumulate_similarity(
    a_parts: np.ndarray,
    b_parts: np.ndarray,
    width_indices: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the similarity of one layer to `out`. Empty `weights` select the closed form.

    `offsets`, of shape (4, n_nodes), holds the inverse reference functions at the quadrature
    nodes: a's left and right, then b's.
    """
    a_indices = width_indices[0]
    b_indices = width_indices[1]
    for row in range(len(out)):
        origin = a_parts[0, row]  # centring preserves spreads that are tiny relative to the centre
        a_layer = _load_layer(a_parts, a_indices, row, origin)
        b_layer = _load_layer(b_parts, b_indices, row, origin)
        a_low, a_high, a_left, a_right = a_layer
        b_low, b_high, b_left, b_right = b_layer
        intersection = 0.0
        area_sum = 0.0
        if len(weights) == 0:
            area_sum = a_high - a_low + b_high - b_low + (a_left + a_right + b_left + b_right) / 2
            if a_high + a_right > b_low - b_left and b_high + b_right > a_low - a_left:
                intersection = _compute_linear_intersection(a_layer, b_layer)
        for node in range(len(weights)):
            a_cut_low = a_low - a_left * offsets[0, node]
            a_cut_high = a_high + a_right * offsets[1, node]
            b_cut_low = b_low - b_left * offsets[2, node]
            b_cut_high = b_high + b_right * offsets[3, node]
            overlap = min(a_cut_high, b_cut_high) - max(a_cut_low, b_cut_low)
            intersection += weights[node] * max(overlap, 0.0)
            area_sum += weights[node] * ((a_cut_high - a_cut_low) + (b_cut_high - b_cut_low))
        if np.isnan(b_low):  # a missing `a` propagates through `origin`
            out[row] = np.nan
        elif area_sum > 0:
            out[row] += min(max(2 * intersection / area_sum, 0.0), 1.0)
        elif b_low == 0:  # two equal crisp numbers
            out[row] += 1.0
