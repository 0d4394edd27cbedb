"""The MM-estimator: iteratively reweighted least squares (IRLS) with Tukey's bisquare (biweight).

IRLS starts from a high-breakdown estimate, and holds the residual scales and their model fixed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fuzzyfit.jit import jit_kernel, jit_strided
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.kernels.tiles import TILE_ROWS, allocate_tile, multiply_tile
from fuzzyfit.solvers.linear.design import KernelDesign, LinearDesign, get_kernel_x
from fuzzyfit.solvers.linear.least_squares import LinearFit, solve_step
from fuzzyfit.solvers.linear.statistics import (
    accumulate_weighted,
    build_level_tables,
    build_residual_matrices,
    compute_tile_residuals,
    get_cross_product_shape,
    load_tile,
)
from fuzzyfit.solvers.noise_scale import (
    CONSTANT_NOISE,
    NoiseModel,
    fill_noise_factors,
    select_noise_inputs,
)
from fuzzyfit.solvers.robust.initialization import (
    InitialEstimate,
    compute_initial_estimate,
    draw_initial_subsample,
)
from fuzzyfit.solvers.sources import BlockSource

# Tuning constants, in units of a part's scale. The centre's gives 95% Gaussian efficiency.
CENTER_CUTOFF = 4.685
# A width has weight 1 up to WIDTH_THRESHOLD, so that a skewed width is fitted without bias.
WIDTH_THRESHOLD = 4.5
WIDTH_CUTOFF = 7.5
OUTLIER_WEIGHT = 0.2  # a centre residual of 3.5 scales, or a width residual of 6.7
MAX_ITER = 500
SMALL_DATA_TOL = 1e-16
# The step that meets the tolerance is still applied, so the remaining error is far smaller.
LARGE_DATA_TOL = 1e-7
MAX_STEP_LENGTH = 1.5  # any multiple of the IRLS step below 2 decreases the loss


@dataclass(frozen=True)
class RobustFit(LinearFit):
    """The objective is Σ weight × d². `scales` holds the parameters of the weight function."""

    scales: np.ndarray
    n_iter: int
    converged: bool
    noise: NoiseModel = CONSTANT_NOISE


def fit_bisquare(source: BlockSource, design: LinearDesign, seed: int) -> RobustFit:
    """Return the MM-estimate. `seed` determines the subsample and the initial estimate."""
    subsample, is_complete = draw_initial_subsample(source, design.rank, seed)
    initial = compute_initial_estimate(subsample, design, seed)
    if is_complete:
        compute_statistics = partial(_compute_irls_statistics, subsample)
        return _run_irls(compute_statistics, design, initial, SMALL_DATA_TOL)
    compute_statistics = partial(source.map_reduce, _compute_irls_statistics)
    return _run_irls(compute_statistics, design, initial, LARGE_DATA_TOL)


def compute_bisquare_weights(
    residuals: np.ndarray, scales: np.ndarray, noise_factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the outlier mask for `residuals` of shape (n_parts, n_samples)."""
    weights = np.empty(residuals.shape[1])
    _fill_weights(np.ascontiguousarray(residuals), scales, noise_factors, weights, len(weights))
    return weights, weights < OUTLIER_WEIGHT


def _run_irls(
    compute_statistics: Callable[..., np.ndarray],
    design: LinearDesign,
    initial: InitialEstimate,
    tol: float,
) -> RobustFit:
    """Iterate until the objective decreases by under `tol` squared scales per unit of weight."""
    theta, scales, noise = initial
    kernel_design = design.kernel_design
    is_center = design.is_center
    shape = get_cross_product_shape(kernel_design)
    metric_inverse = np.ascontiguousarray(np.linalg.inv(kernel_design.metric))
    squared_scale = ((kernel_design.metric * scales) ** 2).sum()
    n_iter = 0
    converged = False
    previous_decrease = np.inf
    while not converged and n_iter < MAX_ITER:
        statistics = compute_statistics(kernel_design, theta, metric_inverse, scales, noise)
        cross_products = statistics[:-2].reshape(shape)
        total_weight = statistics[0]
        objective, curvature = statistics[-2:]
        irls_theta, decrease = solve_step(theta, kernel_design, cross_products)
        # IRLS overestimates the curvature, so extend its step to about the Newton step.
        step_length = total_weight / max(curvature, total_weight / MAX_STEP_LENGTH, 1e-300)
        theta = irls_theta + (step_length - 1) * is_center * (irls_theta - theta)
        # A small decrease that no longer shrinks is rounding error.
        stalled = previous_decrease <= decrease <= 1e-7 * total_weight * squared_scale
        converged = stalled or decrease <= tol * total_weight * squared_scale
        previous_decrease = decrease
        n_iter += 1
    objective = max(objective - decrease, 0.0)
    return RobustFit(design, theta, objective, scales, n_iter, bool(converged), noise)


def _compute_irls_statistics(
    block: Block,
    kernel_design: KernelDesign,
    theta: np.ndarray,
    metric_inverse: np.ndarray,
    scales: np.ndarray,
    noise: NoiseModel,
) -> np.ndarray:
    """Return the flattened cross-products, followed by the objective and the loss's curvature."""
    n_rows, n_columns = get_cross_product_shape(kernel_design)
    statistics = np.zeros(n_rows * n_columns + 2)
    cross_products = statistics[:-2].reshape(n_rows, n_columns)
    totals = statistics[-2:]
    noise, noise_x = select_noise_inputs(noise, block.matrix)
    _accumulate_irls_statistics(
        get_kernel_x(block, kernel_design),
        block.y,
        block.w,
        noise_x,
        kernel_design,
        theta[None],
        metric_inverse,
        scales,
        noise,
        cross_products,
        totals,
    )
    return statistics


@jit_kernel
def _fill_weights(
    residuals: np.ndarray,
    scales: np.ndarray,
    noise_factors: np.ndarray,
    weights: np.ndarray,
    n_samples: int,
) -> None:
    """Set the weight of each row to the minimum of the bisquare weights of its parts.

    `noise_factors` describe the centre. They can raise the scale of a width, but not lower it.
    """
    for row in range(n_samples):
        weights[row] = 1.0
    for part in range(len(scales)):
        threshold = WIDTH_THRESHOLD if part else 0.0
        cutoff = WIDTH_CUTOFF if part else CENTER_CUTOFF
        offset = threshold * scales[part]
        slope = 1 / ((cutoff - threshold) * scales[part])
        min_factor = 1.0 if part else 1e-150
        for row in range(n_samples):
            residual = abs(residuals[part, row]) / max(noise_factors[row], min_factor)
            excess = min(max((residual - offset) * slope, 0.0), 1.0)
            weights[row] = min(weights[row], (1 - excess * excess) ** 2)


@jit_strided(0, 1, 2, 3)
def _accumulate_irls_statistics(
    x: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    noise_x: np.ndarray,
    kernel_design: KernelDesign,
    thetas: np.ndarray,
    metric_inverse: np.ndarray,
    scales: np.ndarray,
    noise: NoiseModel,
    cross_products: np.ndarray,
    totals: np.ndarray,
) -> None:
    n_features = len(kernel_design.features)
    n_parts = len(y)
    residual_matrix = build_residual_matrices(kernel_design, thetas)[0]
    level_table = build_level_tables(kernel_design, thetas)[0]
    codes = np.empty(TILE_ROWS, np.uint32)
    tile = allocate_tile(n_features + n_parts, TILE_ROWS)
    scratch = allocate_tile(n_features + n_parts, TILE_ROWS)
    metric_residuals = allocate_tile(n_parts, TILE_ROWS)
    part_residuals = allocate_tile(n_parts, TILE_ROWS)
    squared_distances = allocate_tile(n_parts, TILE_ROWS)
    weights = allocate_tile(n_parts, TILE_ROWS)
    predictions = np.empty(TILE_ROWS)
    noise_factors = np.ones(TILE_ROWS)
    objective = 0.0
    curvature = 0.0
    for start in range(0, len(x), TILE_ROWS):
        n_rows = load_tile(x, y, start, kernel_design, tile, codes)
        compute_tile_residuals(
            residual_matrix, level_table, tile, codes, metric_residuals, squared_distances, n_rows
        )
        multiply_tile(metric_inverse, metric_residuals, part_residuals, n_rows)
        if len(noise.variables):
            for row in range(n_rows):
                predictions[row] = tile[n_features, row] - part_residuals[0, row]
            tile_x = noise_x[start : start + n_rows]
            fill_noise_factors(
                noise, tile_x, predictions, part_residuals[0], scratch, noise_factors
            )
        _fill_weights(part_residuals, scales, noise_factors, weights[0], n_rows)
        for row in range(n_rows):
            scratch[0, row] = sample_weight[start + row]
        for row in range(n_rows):
            robust_weight = weights[0, row]
            row_weight = scratch[0, row]
            curvature += row_weight * (5 * robust_weight - 4 * np.sqrt(robust_weight))
            objective += row_weight * robust_weight * min(squared_distances[0, row], 1e300)
            weights[0, row] = row_weight * robust_weight
        accumulate_weighted(
            tile,
            codes,
            n_features,
            metric_residuals[:n_parts],
            weights,
            scratch,
            cross_products,
            n_rows,
        )
    totals[0] = objective
    totals[1] = curvature
