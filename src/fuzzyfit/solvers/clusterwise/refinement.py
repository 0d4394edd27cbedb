"""Maximum-likelihood refinement of separated clusters, by expectation-maximisation (EM).

The fuzzy objective gives every row some weight in every cluster, so its coefficients stay biased
however many rows there are. This module fits a Gaussian mixture from that solution:

- The prior probability of a cluster is a logistic gate on the inputs and their squares.
- Each cluster has its own variance along the centre's axis. The widths, given the centre, have one
  covariance for all clusters, so widths that are unrelated to the clusters cannot redefine them.
- A constant density takes the outliers, which then have no weight in any cluster.
- Each variance is shrunk towards the pooled variance, so it cannot collapse.
"""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import get_stored_index
from fuzzyfit.jit import jit_inner, jit_strided
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.clusterwise.gating import CLIP_LIMIT, fit_input_scaling
from fuzzyfit.solvers.clusterwise.optimization import TINY, Solution
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.kernels.tiles import (
    TILE_ROWS,
    add_cross_products,
    allocate_tile,
    gather_add,
    get_padded_size,
    multiply_tile,
)
from fuzzyfit.solvers.kernels.vector_math import exp
from fuzzyfit.solvers.linear.design import KernelDesign, get_kernel_x
from fuzzyfit.solvers.linear.least_squares import solve_step
from fuzzyfit.solvers.linear.statistics import (
    accumulate_weighted,
    build_level_tables,
    build_residual_matrices,
    get_cross_product_shape,
    get_product_shape,
    load_tile,
)
from fuzzyfit.solvers.weighted import compute_weighted_quantile

logger = logging.getLogger("fuzzyfit")

OUTLIER_Z_SCORE = 4.5  # a row at this many standard deviations has half its weight
OUTLIER_DENSITY = float(np.exp(-(OUTLIER_Z_SCORE**2) / 2))  # relative to a cluster's peak density
MAX_WIDTH_COST = 12.0  # the most log-likelihood that one row's widths can count against a cluster
VARIANCE_PRIOR_ROWS = 2.0  # rows of the pooled variance that are added to each cluster
MIN_VARIANCE_RATIO = 1e-4  # of each axis to the sum over all axes
MAX_SQUARED_INPUTS = 10  # with more inputs, the gate is linear
MAX_GATE_PENALTY_ROWS = 10_000  # the gate's ridge is one row's weight in at most this many rows
MAX_WORKING_RESPONSE = 4.0  # bounds one row's effect on a Newton step of the gate, in logits
CALIBRATION_SIZE = 1500
N_CALIBRATION_STEPS = 8
MIN_ITER = 2


class _Mixture(NamedTuple):
    """The parameters of the mixture other than the coefficients, as the kernel reads them."""

    input_sources: np.ndarray  # (n_inputs,), the stored columns other than that of codes
    input_mean: np.ndarray  # (n_inputs,)
    input_factors: np.ndarray  # (n_inputs,), the reciprocal of each input's scale
    gate_coef: np.ndarray  # (n_clusters, 1 + n_inputs), or (n_clusters, 1 + 2 * n_inputs)
    gate_levels: np.ndarray  # (n_clusters, n_levels), the coefficients of the coded levels
    # (n_parts, n_parts): maps a residual to independent axes of pooled variance 1, centre first.
    whitening: np.ndarray
    precisions: np.ndarray  # (n_clusters,), on the whitened centre axis


@dataclass(frozen=True)
class _MixtureStatistics:
    """The padded, weighted cross-products of each cluster. They are additive over blocks."""

    cross_products: np.ndarray  # as in `SufficientStatistics`
    residual_products: np.ndarray  # residuals @ residuals.T
    gate_products: np.ndarray  # the gate's Hessian, then its gradient as one more row

    def __add__(self, other: _MixtureStatistics) -> _MixtureStatistics:
        return _MixtureStatistics(
            self.cross_products + other.cross_products,
            self.residual_products + other.residual_products,
            self.gate_products + other.gate_products,
        )


def refine_clusters(
    problem: ClusterProblem, start: Solution, tol: float | None, max_iter: int
) -> Solution:
    """Run EM on all rows from `start`, until a step lowers the squared residuals by under `tol`."""
    profile = problem.source.profile
    if tol is None:
        tol = _get_default_tol(profile.count)
    updater = _MixtureUpdater(problem)
    thetas = start.thetas
    mixture = updater.calibrate(thetas)
    for n_iter in range(1, max_iter + 1):
        statistics = problem.source.map_reduce(
            _compute_mixture_statistics, problem.kernel_design, thetas, mixture
        )
        thetas, decrease = updater.update_coefficients(thetas, mixture, statistics)
        logger.info("Likelihood pass %d over all rows: relative step %.3g", n_iter, decrease)
        if decrease <= tol and n_iter >= min(MIN_ITER, max_iter):
            return replace(start, thetas=thetas, n_iter=n_iter, converged=True)
        mixture = updater.update_mixture(mixture, statistics, profile.weight)
    return replace(start, thetas=thetas, n_iter=max_iter, converged=False)


def _get_default_tol(n_samples: int) -> float:
    """Return a tolerance for which the last step is at most a fifth of a standard error."""
    return 1e-11 if n_samples <= 5000 else 0.04 / n_samples


class _MixtureUpdater:
    """The initial estimate and the M-step of the mixture."""

    def __init__(self, problem: ClusterProblem) -> None:
        self.problem = problem
        self.n_distinct_rows = len(problem.subsample)
        # Orthonormal axes of the residuals. Noise in the centre alone moves along the first.
        self.axes = np.linalg.qr(problem.kernel_design.metric).Q.T

    def calibrate(self, thetas: np.ndarray) -> _Mixture:
        """Estimate the variances and the gate on a few rows, with the coefficients fixed."""
        problem = self.problem
        block = problem.subsample[:CALIBRATION_SIZE]
        mixture = self._initialize_mixture(block, thetas)
        total_weight = float(block.w.sum())
        for _ in range(N_CALIBRATION_STEPS):
            statistics = _compute_mixture_statistics(block, problem.kernel_design, thetas, mixture)
            mixture = self.update_mixture(mixture, statistics, total_weight)
        return mixture

    def update_coefficients(
        self, thetas: np.ndarray, mixture: _Mixture, statistics: _MixtureStatistics
    ) -> tuple[np.ndarray, float]:
        """Return the weighted least-squares thetas, and the relative decrease of the residuals."""
        problem = self.problem
        n_parts = len(self.axes)
        steps = [
            solve_step(theta, problem.kernel_design, cross_products)
            for theta, cross_products in zip(thetas, statistics.cross_products)
        ]
        optima, decreases = zip(*steps)
        sums_of_squares = np.einsum("cpp->c", statistics.residual_products[:, :n_parts, :n_parts])
        rounding_error = problem.min_squared_distance * problem.source.profile.weight
        decrease = max(mixture.precisions @ decreases - rounding_error, 0.0)
        return np.array(optima), decrease / (mixture.precisions @ sums_of_squares + TINY)

    def update_mixture(
        self, mixture: _Mixture, statistics: _MixtureStatistics, total_weight: float
    ) -> _Mixture:
        n_parts = len(self.axes)
        cluster_weights = statistics.cross_products[:, 0, 0] + TINY
        products = statistics.residual_products[:, :n_parts, :n_parts]
        scatter = self.axes @ _mirror_lower_triangles(products) @ self.axes.T
        covariance = self._regularize_covariance(scatter.sum(axis=0) / cluster_weights.sum())
        prior_weight = VARIANCE_PRIOR_ROWS * total_weight / self.n_distinct_rows
        relative_scatter = scatter[:, 0, 0] / covariance[0, 0]
        gate_coef, gate_levels = self._update_gate(mixture, statistics.gate_products, total_weight)
        return mixture._replace(
            gate_coef=gate_coef,
            gate_levels=gate_levels,
            whitening=self._compute_whitening(covariance),
            precisions=(cluster_weights + prior_weight) / (relative_scatter + prior_weight),
        )

    def _initialize_mixture(self, block: Block, thetas: np.ndarray) -> _Mixture:
        """Start from a uniform gate, and the covariance of the rows about their nearest fits."""
        problem = self.problem
        residuals = problem.compute_residuals(block, thetas)
        squared_distances = (residuals**2).sum(axis=1)
        labels = squared_distances.argmin(axis=0)
        nearest_squared = squared_distances.min(axis=0)
        upper_quartile = compute_weighted_quantile(nearest_squared, block.w, 0.75)
        weights = block.w * (nearest_squared <= 15 * upper_quartile)
        nearest = self.axes @ np.take_along_axis(residuals, labels[None, None], axis=0)[0]
        covariance = self._regularize_covariance(nearest * weights @ nearest.T / weights.sum())
        mean, scale = fit_input_scaling(block.matrix, problem.source.schema)
        columns = block.matrix.select_leading(len(mean)).uncoded_columns
        degree = 2 if len(mean) <= MAX_SQUARED_INPUTS else 1
        return _Mixture(
            input_sources=np.array([get_stored_index(block.coded, j) for j in columns], np.int64),
            input_mean=mean[columns],
            input_factors=1 / scale[columns],
            gate_coef=np.zeros((len(thetas), 1 + degree * len(columns))),
            gate_levels=np.zeros((len(thetas), len(block.coded))),
            whitening=self._compute_whitening(covariance),
            precisions=np.ones(len(thetas)),
        )

    def _regularize_covariance(self, covariance: np.ndarray) -> np.ndarray:
        ridge = MIN_VARIANCE_RATIO * covariance.trace() + self.problem.min_squared_distance
        return covariance + ridge * np.eye(len(covariance))

    def _compute_whitening(self, covariance: np.ndarray) -> np.ndarray:
        return np.linalg.solve(np.linalg.cholesky(covariance), self.axes)

    def _update_gate(
        self, mixture: _Mixture, products: np.ndarray, total_weight: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take a Newton step. Twice the Hessian's diagonal blocks bound the whole Hessian."""
        coef = mixture.gate_coef
        levels = mixture.gate_levels
        n_features = coef.shape[1]
        penalty = total_weight / min(self.n_distinct_rows, MAX_GATE_PENALTY_ROWS)
        hessians = 2 * _mirror_lower_triangles(products[:, :n_features, :n_features])
        hessians += penalty * np.eye(n_features)
        gradients = products[:, n_features, :n_features] - penalty * coef
        if levels.size:  # eliminate their diagonal block
            level_products = products[:, -levels.shape[1] - 1 : -1]
            borders = 2 * level_products[:, :, :n_features]
            diagonals = borders[:, :, 0] + penalty
            level_steps = (level_products[:, :, n_features] - penalty * levels) / diagonals
            multipliers = borders / diagonals[:, :, None]
            hessians -= borders.mT @ multipliers
            gradients -= np.vecmat(level_steps, borders)
        steps = np.linalg.solve(hessians, gradients[:, :, None])[:, :, 0]
        coef = coef + steps
        if levels.size:
            levels = levels + level_steps - np.matvec(multipliers, steps)
            levels -= levels.mean(axis=0)
        return coef - coef.mean(axis=0), levels  # the same gate, with the lowest penalty


def _mirror_lower_triangles(matrices: np.ndarray) -> np.ndarray:
    indices = np.arange(matrices.shape[-1])
    return np.where(indices[:, None] >= indices, matrices, matrices.mT)


def _compute_mixture_statistics(
    block: Block, kernel_design: KernelDesign, thetas: np.ndarray, mixture: _Mixture
) -> _MixtureStatistics:
    n_clusters, n_gate_features = mixture.gate_coef.shape
    padded_parts = get_padded_size(len(block.y))
    gate_shape = get_product_shape(n_gate_features, 1, kernel_design.n_levels)
    statistics = _MixtureStatistics(
        cross_products=np.zeros((n_clusters, *get_cross_product_shape(kernel_design))),
        residual_products=np.zeros((n_clusters, padded_parts, padded_parts)),
        gate_products=np.zeros((n_clusters, *gate_shape)),
    )
    _accumulate_mixture_statistics(
        get_kernel_x(block, kernel_design),
        block.y,
        block.w,
        kernel_design,
        np.ascontiguousarray(thetas),
        _Mixture(*map(np.ascontiguousarray, mixture)),
        statistics.cross_products,
        statistics.residual_products,
        statistics.gate_products,
    )
    return statistics


@jit_inner
def _load_gate_features(x: np.ndarray, mixture: _Mixture, tile: np.ndarray) -> None:
    n_inputs = len(mixture.input_mean)
    for row in range(len(x)):
        tile[0, row] = 1.0
    for column in range(n_inputs):
        mean = mixture.input_mean[column]
        factor = mixture.input_factors[column]
        source = mixture.input_sources[column]
        for row in range(len(x)):
            value = (x[row, source] - mean) * factor
            value = value if value < CLIP_LIMIT else CLIP_LIMIT
            tile[1 + column, row] = value if value > -CLIP_LIMIT else -CLIP_LIMIT
    for feature in range(1 + n_inputs, mixture.gate_coef.shape[1]):
        inputs = tile[feature - n_inputs]
        squares = tile[feature]
        for row in range(len(x)):
            squares[row] = (inputs[row] * inputs[row] - 1) / 2


@jit_inner
def _exponentiate(values: np.ndarray, floor: float, maxima: np.ndarray, n_rows: int) -> None:
    """Replace `values` by exp(values - their maximum over clusters), at least exp(`floor`)."""
    maxima.fill(-np.inf)
    for cluster in range(len(values)):
        for row in range(n_rows):
            value = values[cluster, row]
            maxima[row] = value if value > maxima[row] else maxima[row]
    for cluster in range(len(values)):
        for row in range(n_rows):
            difference = values[cluster, row] - maxima[row]
            values[cluster, row] = exp(difference if difference > floor else floor)


@jit_inner
def _normalize(values: np.ndarray, totals: np.ndarray, n_rows: int) -> None:
    """Scale `values` (n_clusters, n_rows) to sum to 1 over clusters."""
    totals.fill(0.0)
    for cluster in range(len(values)):
        for row in range(n_rows):
            totals[row] += values[cluster, row]
    for cluster in range(len(values)):
        for row in range(n_rows):
            values[cluster, row] /= totals[row]


@jit_inner
def _compute_log_densities(
    whitened: np.ndarray, precision: float, centers: np.ndarray, widths: np.ndarray, n_rows: int
) -> None:
    """Write one cluster's log-density of each row's centre, and of its widths."""
    log_peak = np.log(precision) / 2
    for row in range(n_rows):
        centers[row] = log_peak - precision / 2 * whitened[0, row] * whitened[0, row]
    widths.fill(0.0)
    for part in range(1, len(whitened)):
        for row in range(n_rows):
            widths[row] -= whitened[part, row] * whitened[part, row] / 2


@jit_strided(0, 1, 2)
def _accumulate_mixture_statistics(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    kernel_design: KernelDesign,
    thetas: np.ndarray,
    mixture: _Mixture,
    cross_products: np.ndarray,
    residual_products: np.ndarray,
    gate_products: np.ndarray,
) -> None:
    """Run the E-step on each tile, and add to the fields of `_MixtureStatistics`."""
    n_clusters, n_gate_features = mixture.gate_coef.shape
    n_features = len(kernel_design.features)
    n_parts = len(y)
    max_rows = min(len(x), TILE_ROWS)
    matrices = build_residual_matrices(kernel_design, thetas)
    level_tables = build_level_tables(kernel_design, thetas)
    gate_table = np.zeros((n_clusters if kernel_design.n_levels else 0, kernel_design.n_levels + 1))
    for cluster in range(len(gate_table)):
        for level in range(kernel_design.n_levels):
            gate_table[cluster, level] = mixture.gate_levels[cluster, level]
    codes = np.empty(TILE_ROWS, np.uint32)
    tile = allocate_tile(n_features + n_parts, max_rows)
    gate_tile = allocate_tile(n_gate_features, max_rows)
    # Products read four columns at a time, from offsets that are not multiples of 4.
    weighted_tile = allocate_tile(max(n_features + n_parts, n_gate_features + 1) + 3, max_rows)
    residuals = allocate_tile(n_clusters * n_parts + 3, max_rows)
    whitened = allocate_tile(n_parts, max_rows)[:n_parts]
    priors = allocate_tile(n_clusters, max_rows)[:n_clusters]
    densities = allocate_tile(n_clusters, max_rows)[:n_clusters]
    posteriors = allocate_tile(n_clusters, max_rows)[:n_clusters]
    working_response = allocate_tile(1, max_rows)[:1]
    weights = allocate_tile(1, max_rows)
    workspace = allocate_tile(1, max_rows)[0]
    for start in range(0, len(x), TILE_ROWS):
        n_rows = load_tile(x, y, start, kernel_design, tile, codes)
        _load_gate_features(x[start : start + n_rows], mixture, gate_tile)
        multiply_tile(mixture.gate_coef, gate_tile, priors, n_rows)
        gather_add(gate_table, codes, priors, n_rows)
        _exponentiate(priors, -100.0, workspace, n_rows)
        _normalize(priors, workspace, n_rows)

        for cluster in range(n_clusters):
            multiply_tile(matrices[cluster], tile, residuals[cluster * n_parts :], n_rows)
            gather_add(level_tables[cluster], codes, residuals[cluster * n_parts :], n_rows)
            multiply_tile(mixture.whitening, residuals[cluster * n_parts :], whitened, n_rows)
            precision = mixture.precisions[cluster]
            _compute_log_densities(
                whitened, precision, densities[cluster], posteriors[cluster], n_rows
            )
        _exponentiate(posteriors, -MAX_WIDTH_COST, workspace, n_rows)
        for cluster in range(n_clusters):
            for row in range(n_rows):
                densities[cluster, row] = exp(densities[cluster, row])
            for row in range(n_rows):
                density = densities[cluster, row] + OUTLIER_DENSITY
                posteriors[cluster, row] *= priors[cluster, row] * density
        _normalize(posteriors, workspace, n_rows)

        for row in range(n_rows):
            workspace[row] = w[start + row]
        for cluster in range(n_clusters):
            for row in range(n_rows):
                inlier = densities[cluster, row] / (densities[cluster, row] + OUTLIER_DENSITY)
                weight = posteriors[cluster, row] * inlier
                weights[0, row] = workspace[row] * weight if weight > 1e-100 else 0.0
            own = residuals[cluster * n_parts : (cluster + 1) * n_parts]
            accumulate_weighted(
                tile,
                codes,
                n_features,
                own,
                weights,
                weighted_tile,
                cross_products[cluster],
                n_rows,
            )
            add_cross_products(weighted_tile[n_features:], own, residual_products[cluster], n_rows)

            for row in range(n_rows):
                prior = priors[cluster, row]
                error = posteriors[cluster, row] - prior
                curvature = prior * (1 - prior) + 1e-12
                min_curvature = abs(error) / MAX_WORKING_RESPONSE
                curvature = curvature if curvature > min_curvature else min_curvature
                working_response[0, row] = error / curvature
                weights[0, row] = workspace[row] * curvature
            accumulate_weighted(
                gate_tile,
                codes,
                n_gate_features,
                working_response,
                weights,
                weighted_tile,
                gate_products[cluster],
                n_rows,
            )
