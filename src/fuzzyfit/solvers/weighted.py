"""Statistics with sample weights: effective sample size, weight capping, and quantiles.

Quantiles take linear time, and treat weights as frequencies: a weight of 2 equals two copies.
"""

import numpy as np

from fuzzyfit.jit import jit_kernel

# For a large array, a subsample of this size brackets the quantile to within this margin.
_SUBSAMPLE_SIZE = 4000
_BRACKET_MARGIN = 0.03


def compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def cap_weights(weights: np.ndarray, min_rows: int) -> np.ndarray:
    """Clip `weights` so that none exceeds 1 / `min_rows` of their sum, and scale to mean 1."""
    min_rows = min(max(min_rows, 1), len(weights))
    partial_sums = np.cumsum(np.sort(weights))[-min_rows:]
    max_weight = (partial_sums / np.arange(1, min_rows + 1)).min()
    capped = np.minimum(weights, max_weight)
    return capped / capped.mean()


def compute_weighted_quantiles(
    values: np.ndarray, weights: np.ndarray, quantile: float = 0.5
) -> np.ndarray:
    """Return the inverted-CDF quantile of `values` (n_series, n_samples) along its last axis."""
    result = np.empty(len(values))
    _select_quantiles(np.array(values, order="C"), np.array(weights, dtype=float), quantile, result)
    return result


def compute_weighted_quantile(
    values: np.ndarray, weights: np.ndarray, quantile: float = 0.5
) -> float:
    """Return the smallest of `values` with a fraction `quantile` of the weight at or below it."""
    return float(compute_weighted_quantiles(values[None], weights, quantile)[0])


def compute_weighted_median(
    values: np.ndarray, weights: np.ndarray, quantile: float = 0.5
) -> float:
    """Return the median, or another `quantile`, averaging at an exact split as `np.median` does."""
    if len(values) > 20 * _SUBSAMPLE_SIZE:
        bracket_values, bracket_weights = _bracket_quantile(values, weights, quantile)
        median = _compute_midpoint_quantile(bracket_values, bracket_weights, quantile)
        if np.isfinite(median):  # otherwise the quantile is outside the bracket
            return median
    return _compute_midpoint_quantile(values, weights, quantile)


def _compute_midpoint_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    lower = compute_weighted_quantile(values, weights, quantile)
    upper = compute_weighted_quantile(values, weights, min(quantile + 1e-10, 1.0))
    return (lower + upper) / 2


def _bracket_quantile(
    values: np.ndarray, weights: np.ndarray, quantile: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and weights near `quantile`, with each tail merged into -inf or inf."""
    stride = len(values) // _SUBSAMPLE_SIZE
    levels = np.clip([quantile - _BRACKET_MARGIN, quantile + _BRACKET_MARGIN], 0.001, 1)
    lower = compute_weighted_quantile(values[::stride], weights[::stride], levels[0])
    upper = compute_weighted_quantile(values[::stride], weights[::stride], levels[1])
    is_below = values < lower
    is_above = values > upper
    indices = np.flatnonzero(~(is_below | is_above))
    tail_weights = [np.einsum("i,i", weights, mask) for mask in (is_below, is_above)]
    return np.append(values[indices], [-np.inf, np.inf]), np.append(weights[indices], tail_weights)


@jit_kernel
def select_weighted_quantile(
    values: np.ndarray, weights: np.ndarray, quantile: float, workspace: np.ndarray
) -> float:
    """Find a quantile by quickselect. Overwrites `values`, and `workspace` of the same length."""
    n_remaining = len(values)
    target_weight = 0.0
    random_state = 1
    for index in range(n_remaining):
        workspace[index] = weights[index]
        target_weight += weights[index]
    target_weight *= quantile - 1e-11  # an exact split must not depend on rounding error
    pivot = np.nan
    while n_remaining > 0:
        # Pivots are random (the MINSTD generator), because the values may be sorted.
        random_state = random_state * 48271 % 2147483647
        pivot = values[random_state % n_remaining]
        weight_below = 0.0
        weight_at_or_below = 0.0
        for index in range(n_remaining):
            weight_below += workspace[index] * (values[index] < pivot)
            weight_at_or_below += workspace[index] * (values[index] <= pivot)
        if weight_below < target_weight <= weight_at_or_below:
            break
        sign = -1.0
        if target_weight > weight_at_or_below:
            sign = 1.0
            target_weight = target_weight - weight_at_or_below
        n_retained = 0
        for index in range(n_remaining):  # branchless partition
            value = values[index]
            weight = workspace[index]
            values[n_retained] = value
            workspace[n_retained] = weight
            n_retained += sign * value > sign * pivot
        n_remaining = n_retained
    return pivot


@jit_kernel
def _select_quantiles(
    values: np.ndarray, weights: np.ndarray, quantile: float, out: np.ndarray
) -> None:
    workspace = np.empty(len(weights))
    for series in range(len(values)):
        out[series] = select_weighted_quantile(values[series], weights, quantile, workspace)
