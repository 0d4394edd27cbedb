"""One smooth surface through the rows: the alternative that separated clusters must outperform."""

from itertools import combinations

import numpy as np

from fuzzyfit.solvers.clusterwise.optimization import TINY

MIN_KNOTS = 2
MAX_KNOTS = 14
ROWS_PER_KNOT = 8
MAX_SPLINE_INPUTS = 10
N_BINS = 8
MAX_INTERACTING_INPUTS = 6
RIDGE_PENALTIES = np.logspace(2, -9, 12)  # for features of norm 1
OUTLIER_FACTOR = 10  # times the 90th percentile of the responses' deviations from their median


def compute_smooth_residuals(
    inputs: np.ndarray, rbf_features: np.ndarray, responses: np.ndarray
) -> np.ndarray:
    """Return the leave-one-out residuals (n_parts, n_samples) of a ridge fit of cubic splines.

    `inputs` (n_inputs, n_samples) is standardised. `rbf_features` (n_features, n_samples) serves
    for interactions. The fit is linear in `inputs` without a penalty.
    """
    deviations = np.linalg.norm(responses - np.median(responses, axis=1, keepdims=True), axis=0)
    is_inlier = deviations <= OUTLIER_FACTOR * np.quantile(deviations, 0.9)
    residuals = np.zeros_like(responses)  # an outlier is no evidence against the surface
    residuals[:, is_inlier] = _fit_surface(
        inputs[:, is_inlier], rbf_features[:, is_inlier], responses[:, is_inlier]
    )
    return residuals


def _fit_surface(inputs: np.ndarray, rbf_features: np.ndarray, responses: np.ndarray) -> np.ndarray:
    linear_basis, _ = _orthonormalize(np.vstack([np.ones(inputs.shape[1]), inputs]))
    linear_fit = responses @ linear_basis.T @ linear_basis
    linear_residuals = responses - linear_fit
    linear_leverage = (linear_basis**2).sum(axis=0)

    features = _build_features(inputs, rbf_features, linear_fit[0], linear_residuals[0])
    original_norms = np.linalg.norm(features, axis=1)
    features -= features @ linear_basis.T @ linear_basis
    norms = np.linalg.norm(features, axis=1)
    is_nonlinear = norms > 1e-6 * original_norms
    basis, eigenvalues = _orthonormalize(features[is_nonlinear] / norms[is_nonlinear, None])

    shrinkage = eigenvalues / (eigenvalues + RIDGE_PENALTIES[:, None])
    leverage = linear_leverage + shrinkage @ basis**2  # (n_penalties, n_samples)
    fits = (shrinkage[:, None] * (linear_residuals @ basis.T)) @ basis
    residuals = (linear_residuals - fits) / (1 - leverage[:, None]).clip(min=1e-6)
    # A few rows of high leverage must not decide the penalty.
    losses = np.sqrt(np.linalg.norm(residuals, axis=1)).sum(axis=1)
    return residuals[losses.argmin()]


def _build_features(
    inputs: np.ndarray,
    rbf_features: np.ndarray,
    linear_fit: np.ndarray,
    linear_residuals: np.ndarray,
) -> np.ndarray:
    """Return a spline basis of each input and, if there are several, terms for interactions."""
    variables = list(inputs)
    features = [inputs**2]
    if len(inputs) > 1:
        variables.append((linear_fit - linear_fit.mean()) / (linear_fit.std() + TINY))
        features.append(rbf_features)
    if len(inputs) <= MAX_INTERACTING_INPUTS:
        features += [first * second for first, second in combinations(inputs, 2)]
    n_samples = inputs.shape[1]
    scores = [_score_nonlinearity(variable, linear_residuals) for variable in variables]
    for rank, index in enumerate(np.argsort(scores)[::-1][:MAX_SPLINE_INPUTS]):
        # The most nonlinear variable has the most knots.
        n_knots = max(min(n_samples // ROWS_PER_KNOT, MAX_KNOTS) // (rank + 1), MIN_KNOTS)
        knot_indices = np.arange(1, n_knots + 1) * n_samples // (n_knots + 1)
        knots = np.unique(np.sort(variables[index])[knot_indices])
        distances = np.abs(variables[index] - knots[:, None])
        features.append(distances * distances * distances)
    return np.vstack(features)


def _score_nonlinearity(variable: np.ndarray, residuals: np.ndarray) -> float:
    """Return the sum of squares that equal-frequency bins of `variable` explain."""
    thresholds = np.sort(variable)[np.arange(1, N_BINS) * len(variable) // N_BINS]
    bins = np.searchsorted(thresholds, variable)
    totals = np.bincount(bins, residuals)
    return float(totals**2 @ (1 / np.bincount(bins).clip(min=1)))


def _orthonormalize(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal axes (rank, n_samples) of `features`, and their eigenvalues."""
    eigenvalues, eigenvectors = np.linalg.eigh(features @ features.T)
    is_kept = eigenvalues > 1e-12 * eigenvalues.max(initial=0)
    eigenvalues = eigenvalues[is_kept]
    return (eigenvectors[:, is_kept] / np.sqrt(eigenvalues)).T @ features, eigenvalues
