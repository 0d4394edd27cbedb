"""How many independent residuals a set of dependent ones is worth."""

import numpy as np

from fuzzyfit.solvers.weighted import compute_weighted_quantile


def estimate_design_effect(residuals: np.ndarray, units: np.ndarray) -> float:
    """Return the number of rows that say as much about the noise scale as one independent row.

    Rows with the same code in `units` may be correlated. For units of m rows with correlation r,
    the squared residuals have correlation r², so the result is 1 + (m - 1) r².
    """
    sizes = np.bincount(units).astype(float)
    n_pairs = sizes @ (sizes - 1)
    if not n_pairs:
        return 1.0
    limit = 1.5 * compute_weighted_quantile(np.abs(residuals), np.ones(len(units)), 0.9)
    if not limit:
        return 1.0
    clipped = np.clip(residuals, -limit, limit) / limit  # an outlier must not hide the correlation
    sum_of_squares = clipped @ clipped
    pair_products = np.square(np.bincount(units, clipped)).sum() - sum_of_squares
    correlation = np.clip(pair_products / n_pairs / (sum_of_squares / len(units)), 0, 1)
    return float(1 + n_pairs / len(units) * correlation**2)
