"""The data, design and loss of a cluster-wise fit, and the quantities derived from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.clusterwise.optimization import Solution, StoppingCriteria, optimize_on_block
from fuzzyfit.solvers.clusterwise.subsampling import (
    add_extreme_responses,
    compute_sampling_importance,
    draw_subsample,
    sample_by_priority,
)
from fuzzyfit.solvers.linear.design import KernelDesign, LinearDesign
from fuzzyfit.solvers.linear.gram import BorderedGram
from fuzzyfit.solvers.linear.least_squares import solve_step
from fuzzyfit.solvers.linear.refits import fit_subsets
from fuzzyfit.solvers.linear.statistics import (
    Loss,
    SufficientStatistics,
    compute_squared_distances,
)
from fuzzyfit.solvers.sources import BlockSource
from fuzzyfit.solvers.weighted import compute_weighted_quantile

NOISE_FACTOR = 9  # on squared distances: the noise distance is 3 times the median distance
MAX_NOISE_ITER = 40


@dataclass(frozen=True)
class ClusterProblem:
    source: BlockSource
    design: LinearDesign
    statistics_at_zero: SufficientStatistics  # of all rows, at theta = 0
    fuzzifier: float
    is_absolute: bool  # whether a row's cost is its distance, not its squared distance
    noise_distance: float | None  # infinite for no noise cluster, None to estimate it
    seed: int
    initial_subsample: Block | None  # the result of `draw_subsample`, if the caller has it

    @property
    def kernel_design(self) -> KernelDesign:
        return self.design.kernel_design

    @property
    def n_inputs(self) -> int:
        return len(self.source.schema.names)

    @property
    def has_noise_cluster(self) -> bool:
        return self.noise_distance != np.inf

    @property
    def is_robust(self) -> bool:
        return self.has_noise_cluster or self.is_absolute

    @cached_property
    def subsample(self) -> Block:
        subsample = self.initial_subsample or draw_subsample(self.source, self.seed)
        if self.is_robust:
            return subsample
        return add_extreme_responses(subsample, self.source, self.seed)

    def select_coreset(self, size: int) -> Block:
        """Return `size` rows of the subsample, reweighted to represent all of it.

        Under squared loss, a few rows with a large residual or leverage can determine which
        optimum is best, so they are sampled with a higher probability.
        """
        if size >= len(self.subsample) or self.is_robust:
            return self.subsample[:size]
        return sample_by_priority(self.subsample, self._sampling_importance, size)

    @cached_property
    def _sampling_importance(self) -> np.ndarray:
        squared_distances = self.compute_baseline_squared_distances(self.subsample)
        squared_distances = squared_distances + 1e8 * self.squared_epsilon
        return compute_sampling_importance(self.subsample, squared_distances)

    @cached_property
    def baseline_theta(self) -> np.ndarray:
        """The parameters of the least-squares fit with one cluster."""
        cross_products = self.statistics_at_zero.cross_products[0]
        return solve_step(np.zeros(self.design.size), self.kernel_design, cross_products)[0]

    def compute_baseline_squared_distances(self, block: Block) -> np.ndarray:
        """Return each row's squared distance from the fit of `baseline_theta`."""
        return compute_squared_distances(block, self.kernel_design, self.baseline_theta[None])[0]

    @cached_property
    def mean_products(self) -> np.ndarray:
        """The cross-products of all rows for a total weight of 1, and with zero residuals."""
        products = self.statistics_at_zero.cross_products[0]
        n_features = len(self.kernel_design.features)
        residual_indices = slice(n_features, n_features + len(self.kernel_design.metric))
        products = products / products[0, 0]
        products[residual_indices] = 0.0
        products[:, residual_indices] = 0.0
        return products

    @cached_property
    def gram(self) -> BorderedGram:
        """The weighted means of the products of the design's features and levels."""
        return BorderedGram.from_cross_products(self.kernel_design, self.mean_products)

    @cached_property
    def squared_epsilon(self) -> float:
        """The squared rounding error of a response of median magnitude."""
        profile = self.source.profile
        n_parts = len(self.kernel_design.metric)
        magnitude = (np.abs(profile.median) + profile.deviation)[-n_parts:].max()
        if magnitude == 0:
            magnitude = profile.magnitude[-n_parts:].max()
        return float(1e-14 * magnitude) ** 2 + 1e-280

    @property
    def min_squared_distance(self) -> float:
        """Squared distances below this are treated as exact fits."""
        return 1e4 * self.squared_epsilon

    @cached_property
    def loss(self) -> Loss:
        """The loss, which includes the noise cluster if `noise_distance` is known."""
        loss = Loss(self.fuzzifier)
        if self.is_absolute:
            loss = loss._replace(smoothing=self._compute_smoothing())
        if self.noise_distance is None:
            return loss
        return self.add_noise_cluster(loss, self.noise_distance**2)

    def _compute_smoothing(self) -> float:
        centers = self.subsample.y[0]
        median_deviation = np.median(np.abs(centers - np.median(centers)))
        squared_distances = self.compute_baseline_squared_distances(self.subsample)
        scale = min(np.sqrt(np.median(squared_distances)), median_deviation or np.inf)
        return float(1e-5 * scale + np.sqrt(self.squared_epsilon))

    def add_noise_cluster(self, loss: Loss, squared_distance: float) -> Loss:
        """Return `loss` with a noise cluster at `squared_distance` from every row."""
        squared_distance = max(float(squared_distance), self.min_squared_distance)
        return loss._replace(noise=self._convert_to_cost(squared_distance))

    def make_criteria(self, tol: float, max_iter: int) -> StoppingCriteria:
        return StoppingCriteria(tol, max_iter, atol=self._convert_to_cost(self.squared_epsilon))

    def _convert_to_cost(self, squared_distance: float) -> float:
        return squared_distance**0.5 if self.is_absolute else squared_distance

    def estimate_noise_distance(
        self, block: Block, solution: Solution, criteria: StoppingCriteria
    ) -> Solution:
        """Alternate between estimating the noise distance and refitting, until convergence.

        The estimate is in the result's `loss`. If `noise_distance` is known, return `solution`.
        """
        if self.noise_distance is not None:
            return solution
        # The clusters can interpolate this many rows, which would bias the median towards 0.
        n_interpolated = solution.n_clusters * self.design.rank
        quantile = min(0.5 + n_interpolated / (2 * len(block)), 1.0)
        for _ in range(MAX_NOISE_ITER):
            squared_distances = compute_squared_distances(
                block, self.kernel_design, solution.thetas
            )
            median = compute_weighted_quantile(squared_distances.min(axis=0), block.w, quantile)
            loss = self.add_noise_cluster(solution.loss, NOISE_FACTOR * median)
            converged = abs(loss.noise - solution.loss.noise) <= criteria.tol**0.5 * loss.noise
            solution = optimize_on_block(block, self.kernel_design, solution.thetas, loss, criteria)
            if converged:
                break
        return solution

    def fit_row_subsets(self, block: Block, subsets: np.ndarray) -> np.ndarray:
        """Return one theta for each row of `subsets` (n_subsets, subset_size) of row indices."""
        prior_mean = self.baseline_theta
        if self.is_robust:  # outliers may have corrupted the least-squares fit
            prior_mean = np.zeros_like(prior_mean)
            if self.design.intercept:
                prior_mean[0] = np.median(block.y[0])
        prior_precision = 1e-5 * self.mean_products
        return fit_subsets(block, self.kernel_design, subsets, prior_mean, prior_precision)

    def compute_residuals(self, block: Block, thetas: np.ndarray) -> np.ndarray:
        """Return `metric @ (y - fitted)`, as (n_clusters, n_parts, n_samples)."""
        metric = self.kernel_design.metric
        matrices = metric @ self.design.compute_prediction_matrices(thetas)
        n_clusters, n_parts, n_features = matrices.shape
        fitted = self.design.apply(matrices.reshape(-1, n_features), block.matrix)
        return metric @ block.y - fitted.reshape(n_clusters, n_parts, -1)
