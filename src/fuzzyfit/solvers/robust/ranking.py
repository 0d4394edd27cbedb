"""The reweighting of Kula, Dalkılıç and Apaydın: trapezoidal weights on ranked residuals."""

import numpy as np

from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.solvers.linear.design import LinearDesign
from fuzzyfit.solvers.linear.least_squares import fit_least_squares, solve_step
from fuzzyfit.solvers.linear.statistics import SufficientStatistics, compute_sufficient_statistics
from fuzzyfit.solvers.robust.bisquare import RobustFit
from fuzzyfit.solvers.robust.initialization import GAUSSIAN_MAD
from fuzzyfit.solvers.sources import ArraySource
from fuzzyfit.solvers.weighted import compute_weighted_median

MAX_ITER = 100
OUTLIER_THRESHOLD = 3.5  # in units of the residual scale


def compute_ranking_coefficients(kind: Kind) -> np.ndarray:
    """Return each part's coefficient in the overall existence index, the mean midpoint of cuts."""
    coefficients = np.eye(len(kind.parts))[0]
    for sides in kind.sides:
        coefficients[list(sides)] = np.array([-1, 1]) * kind.areas / (2 * kind.layers)
    return coefficients


def compute_thresholds(
    residuals: np.ndarray, sample_weight: np.ndarray, min_scale: float = 0.0
) -> np.ndarray:
    """Return the paper's a, b and d.

    The weight is 1 up to an absolute residual of a, and 0 from b. The scale d is the normalised
    median absolute deviation (MAD).
    """
    abs_residuals = np.abs(residuals)
    deviations = np.abs(abs_residuals - compute_weighted_median(abs_residuals, sample_weight))
    median = compute_weighted_median(residuals, sample_weight)
    mad = compute_weighted_median(np.abs(residuals - median), sample_weight)
    scale = max(mad / GAUSSIAN_MAD, min_scale)
    threshold = max(compute_weighted_median(deviations, sample_weight), min_scale)
    cutoff = deviations.max() + scale
    return np.array([threshold, cutoff, scale])


def compute_trapezoid_weights(
    residuals: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the outlier mask for ranked `residuals`."""
    threshold, cutoff, scale = thresholds
    abs_residuals = np.abs(residuals)
    ramp_length = cutoff - threshold
    ramp = np.clip(cutoff - abs_residuals, 0, max(ramp_length, 0)) / max(ramp_length, 1e-300)
    weights = np.where(abs_residuals <= threshold, 1.0, ramp)
    return weights, abs_residuals > OUTLIER_THRESHOLD * scale


def fit_ranking(
    source: ArraySource, design: LinearDesign, statistics_at_zero: SufficientStatistics
) -> RobustFit:
    """Iterate weighted least squares to a fixed point. The iteration minimises no objective."""
    block = source.block
    kernel_design = design.kernel_design
    ranking_coefficients = compute_ranking_coefficients(source.schema.kind)
    ranked_response = ranking_coefficients @ block.y
    ranked_effects = ranking_coefficients @ design.build_effect_tensor()
    min_scale = 1e-11 * compute_weighted_median(np.abs(ranked_response), block.w)
    initial_fit = fit_least_squares(source, design, statistics_at_zero)
    theta = initial_fit.theta
    objective = initial_fit.objective
    n_iter = 0
    converged = False
    while True:
        residuals = ranked_response - design.apply((theta @ ranked_effects)[None], block.matrix)[0]
        thresholds = compute_thresholds(residuals, block.w, min_scale)
        weights = block.w * compute_trapezoid_weights(residuals, thresholds)[0]
        if converged or n_iter == MAX_ITER or np.count_nonzero(weights) < design.rank:
            return RobustFit(design, theta, objective, thresholds, n_iter, converged)
        weighted_block = block.with_weights(weights)
        statistics = compute_sufficient_statistics(weighted_block, kernel_design, theta[None])
        theta, decrease = solve_step(theta, kernel_design, statistics.cross_products[0])
        objective = max(statistics.objective - decrease, 0.0)
        tol = 1e-7 * thresholds[2] + 0.01 * min_scale
        converged = bool(decrease <= weights.sum() * tol**2)
        n_iter += 1
