"""The quantiles of the lower and the upper conformal score that hold together at each level.

They are Tukey's statistically equivalent blocks: the row with the highest score is removed, on each
side in turn. Every removal costs 1 / (n + 1) of the coverage, whatever the distribution.
"""

import numpy as np
from scipy.special import stdtrit

MAX_EVEN_QUANTILES = 360
MAX_TAIL_QUANTILES = 100


def compute_side_quantiles(
    scores: np.ndarray, weights: np.ndarray, effective_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return increasing levels, and quantiles (2, n_levels) of `scores` (2, n_samples)."""
    n_rows = len(weights)
    fractions, quantiles = _remove_extremes(scores, weights)
    levels = fractions * n_rows / (n_rows + 1)
    # Evenly spaced ranks, and closer ones in the upper tail.
    even_ranks = np.linspace(1, n_rows, MAX_EVEN_QUANTILES)
    from_top = np.append(even_ranks, np.geomspace(1, n_rows, MAX_TAIL_QUANTILES))
    ranks = np.unique(n_rows - from_top.round().astype(int))
    levels = levels[ranks]
    if effective_size >= n_rows:
        return levels, quantiles[:, ranks]

    # A few units show less of the tails than as many rows would, so go further out.
    required_fractions = levels * (effective_size + 1) / effective_size
    ranks = np.minimum(np.searchsorted(fractions, required_fractions - 1e-12), n_rows - 1)
    quantiles = quantiles[:, ranks]
    is_unsupported = levels > 1 - 2 / (effective_size + 1)
    student_quantiles = _compute_student_quantiles(scores, weights, effective_size, levels)
    quantiles[:, is_unsupported] = student_quantiles[is_unsupported]
    return levels, np.maximum.accumulate(quantiles, axis=1)


def _remove_extremes(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return increasing fractions of the weight, and the quantiles that enclose each.

    The first removal bounds both sides, so n rows allow a coverage of n / (n + 1).
    """
    n_rows = len(weights)
    queues = [iter(order) for order in np.argsort(-scores, axis=1, kind="stable").tolist()]
    side = int(scores.max(axis=1).argmax())
    bounds = np.full(2, scores.max())
    removed_weights = [0.0, 0.0]
    is_removed = [False] * n_rows
    quantiles = np.empty((2, n_rows))
    ordered_weights = np.empty(n_rows)
    for rank in reversed(range(n_rows)):
        row = next(row for row in queues[side] if not is_removed[row])
        is_removed[row] = True
        bounds[side] = scores[side, row]
        quantiles[:, rank] = bounds
        ordered_weights[rank] = weights[row]
        removed_weights[side] += weights[row]
        if removed_weights[side] >= removed_weights[1 - side]:
            side = 1 - side
    cumulative_weights = np.cumsum(ordered_weights)
    return cumulative_weights / cumulative_weights[-1], quantiles


def _compute_student_quantiles(
    scores: np.ndarray, weights: np.ndarray, effective_size: float, levels: np.ndarray
) -> np.ndarray:
    """Return one quantile for both sides at each level, as if the scores were normal."""
    mean = np.average(scores.mean(axis=0), weights=weights)
    variance = np.average(np.square(scores - mean).mean(axis=0), weights=weights)
    return mean + np.sqrt(variance) * stdtrit(max(effective_size - 1, 1), (1 + levels) / 2)
