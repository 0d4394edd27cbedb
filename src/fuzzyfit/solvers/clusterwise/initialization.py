"""Initial coefficients: from memberships, a subsample, a piecewise fit or a candidate pool."""

from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fuzzyfit.jit import jit_kernel
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.clusterwise.memberships import MembershipModel
from fuzzyfit.solvers.clusterwise.optimization import (
    TINY,
    Solution,
    estimate_pass_cost,
    optimize_on_block,
)
from fuzzyfit.solvers.clusterwise.problem import NOISE_FACTOR, ClusterProblem
from fuzzyfit.solvers.linear.design import FREE, KernelDesign
from fuzzyfit.solvers.linear.least_squares import solve_step
from fuzzyfit.solvers.linear.statistics import (
    Loss,
    SufficientStatistics,
    compute_squared_distances,
    compute_sufficient_statistics,
)

RANDOM_INIT_SIZE = 2000
WARM_START_SIZE = 1000
MAX_BINS = 12
MAX_PIECEWISE_INPUTS = 50  # each input costs one pass
MAX_PIECEWISE_COST_RATIO = 0.85  # to the baseline's cost, adjusted for degrees of freedom
POOL_BUDGET = 3e7  # operations for one pass over all candidates
MIN_POOL_SIZE = 48
MAX_POOL_SIZE = 240
N_LOCAL_TRIALS = 24  # candidates compared for each new cluster, as in greedy k-means++


def fit_from_memberships(
    problem: ClusterProblem, block: Block, memberships: np.ndarray
) -> np.ndarray:
    """Return the optimal thetas for fixed `memberships` (n_clusters, n_samples)."""
    statistics = compute_cluster_statistics(
        block, memberships**problem.fuzzifier, problem.kernel_design, problem.baseline_theta
    )
    return solve_clusters(problem, statistics)


def compute_cluster_statistics(
    block: Block, cluster_weights: np.ndarray, kernel_design: KernelDesign, theta: np.ndarray
) -> SufficientStatistics:
    """Return the cross-products at `theta` under each row of `cluster_weights`."""
    cross_products = []
    for weights in cluster_weights:
        weighted_block = block.with_weights(block.w * weights)
        statistics = compute_sufficient_statistics(weighted_block, kernel_design, theta[None])
        cross_products.append(statistics.cross_products)
    return SufficientStatistics(np.concatenate(cross_products), 0.0)


def solve_clusters(problem: ClusterProblem, statistics: SufficientStatistics) -> np.ndarray:
    """Return each cluster's least-squares theta, from `statistics` at `baseline_theta`."""
    thetas = [
        solve_step(problem.baseline_theta, problem.kernel_design, cross_products)[0]
        for cross_products in statistics.cross_products
    ]
    return np.array(thetas)


def draw_random_start(problem: ClusterProblem, n_clusters: int) -> np.ndarray:
    """Return the optimal thetas for memberships drawn from a uniform Dirichlet distribution."""
    block = problem.subsample[:RANDOM_INIT_SIZE]
    rng = np.random.default_rng(problem.seed)
    memberships = rng.dirichlet(np.ones(n_clusters), len(block)).T
    return fit_from_memberships(problem, block, memberships)


def warm_start_on_subsample(problem: ClusterProblem, start: Solution, max_iter: int) -> Solution:
    """Run the first iterations on a subsample. Return `start` unless they improve it by 20%."""
    kernel_design = problem.kernel_design
    size = max(WARM_START_SIZE, 40 * start.n_clusters * problem.design.rank)
    criteria = problem.make_criteria(tol=1e-5, max_iter=100)
    if problem.source.profile.count < 5 * size or max_iter < criteria.max_iter:
        return start
    if problem.initial_subsample is None:
        block = problem.source.sample(size, problem.seed)
    else:
        block = problem.initial_subsample[:size]
    membership_model = MembershipModel(kernel_design, start.thetas, start.loss)
    cluster_sizes = membership_model.compute_memberships(block).sum(axis=1)
    if cluster_sizes.min() < 2 * problem.design.rank:
        return start  # a rare cluster would be refitted to other clusters' rows
    optimized = optimize_on_block(block, kernel_design, start.thetas, start.loss, criteria)
    initial = compute_sufficient_statistics(block, kernel_design, start.thetas, start.loss)
    return optimized if optimized.objective < 0.8 * initial.objective else start


class _SegmentFit(NamedTuple):
    cost: float
    theta: np.ndarray


class _Segmentation(NamedTuple):
    cost: float
    edges: list[int]  # bin indices


type _SegmentFits = dict[tuple[int, int], _SegmentFit]  # by (start bin, stop bin)


def find_piecewise_starts(problem: ClusterProblem, block: Block) -> dict[int, np.ndarray]:
    """Return the thetas of the best piecewise-linear fit on one input, by number of segments.

    No single segment lowers the objective much, so greedy selection from a `CandidatePool` would
    miss these starts. The result is empty if no input has a breakpoint.
    """
    column = _select_breakpoint_input(problem, block)
    if column is None:
        return {}
    n_bins = min(MAX_BINS, len(block) // problem.design.rank)
    segment_fits = _fit_all_segments(problem, block, _bin_rows(block, column, n_bins))
    starts = {}
    segmentations = {0: _Segmentation(0.0, [0])}
    for n_segments in range(1, n_bins + 1):
        segmentations = {
            stop: _extend_segmentation(segmentations, segment_fits, stop)
            for stop in range(n_segments, n_bins + 1)
        }
        thetas = []
        for start, stop in pairwise(segmentations[n_bins].edges):
            # A segment's outer bins may contain a breakpoint, so exclude them if it has others.
            interior = (start + 1, stop - 1)
            thetas.append(segment_fits.get(interior, segment_fits[start, stop]).theta)
        starts[n_segments] = np.array(thetas)
    return starts


def _fit_all_segments(problem: ClusterProblem, block: Block, bins: np.ndarray) -> _SegmentFits:
    segment_fits = {}
    for length in range(1, len(bins) + 1):
        n_segments = len(bins) - length + 1
        bin_indices = np.arange(n_segments)[:, None] + np.arange(length)
        subsets = bins[bin_indices].reshape(n_segments, -1)
        costs, thetas = _fit_and_score_subsets(problem, block, subsets)
        for start in range(n_segments):
            segment_fits[start, start + length] = _SegmentFit(costs[start], thetas[start])
    return segment_fits


def _extend_segmentation(
    segmentations: dict[int, _Segmentation], segment_fits: _SegmentFits, stop: int
) -> _Segmentation:
    """Return the cheapest extension of `segmentations` by one segment that ends at bin `stop`."""
    extensions = [
        _Segmentation(prefix.cost + segment_fits[start, stop].cost, [*prefix.edges, stop])
        for start, prefix in segmentations.items()
        if start < stop
    ]
    return min(extensions, key=lambda segmentation: segmentation.cost)


def _select_breakpoint_input(problem: ClusterProblem, block: Block) -> int | None:
    """Return the numeric input whose bins gain most from separate fits, or None if none gains."""
    rank = problem.design.rank
    n_bins = min(len(block) // (4 * rank), MAX_BINS // 2)
    columns = sorted(set(range(problem.n_inputs)).difference(*problem.source.schema.levels))
    if n_bins < 2 or not 0 < len(columns) <= MAX_PIECEWISE_INPUTS:
        return None
    costs = []
    for column in columns:
        bin_costs, _ = _fit_and_score_subsets(problem, block, _bin_rows(block, column, n_bins))
        costs.append(bin_costs.sum())
    baseline_cost = problem.compute_baseline_squared_distances(block) ** 0.5 @ block.w
    dof_correction = (1 - n_bins * rank / len(block)) ** 0.5
    if min(costs) < MAX_PIECEWISE_COST_RATIO * dof_correction * baseline_cost:
        return columns[np.argmin(costs)]
    return None


def _bin_rows(block: Block, column: int, n_bins: int) -> np.ndarray:
    """Return the row indices in equal-frequency bins of an input, as (n_bins, bin_size)."""
    order = np.argsort(block.matrix.get_column(column), kind="stable")
    bin_size = len(order) // n_bins
    return order[: bin_size * n_bins].reshape(n_bins, -1)


def _fit_and_score_subsets(
    problem: ClusterProblem, block: Block, subsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subset's cost and theta. The cost sums unsquared distances, for robustness."""
    thetas = problem.fit_row_subsets(block, subsets)
    squared_distances = compute_squared_distances(block, problem.kernel_design, thetas)
    distances = np.sqrt(np.take_along_axis(squared_distances, subsets, 1))
    return (distances * block.w[subsets]).sum(axis=1), thetas


class CandidatePool:
    """Linear models fitted to minimal subsets of `block`, from which starts are built."""

    def __init__(self, problem: ClusterProblem, block: Block, rng: np.random.Generator) -> None:
        self.problem = problem
        self.block = block
        self.rng = rng
        self.thetas = problem.fit_row_subsets(block, self._draw_minimal_subsets())
        self.squared_distances = self._compute_squared_distances(self.thetas)
        self.inverse_costs = self._compute_inverse_costs(self.squared_distances)

    def estimate_initial_loss(self, n_clusters: int) -> Loss:
        """Return the loss. An unknown noise distance is estimated from half of one cluster."""
        problem = self.problem
        if problem.noise_distance is not None:
            return problem.loss
        n_samples = len(self.block)
        kth = min(n_samples // (2 * n_clusters) + problem.design.rank, n_samples - 1)
        order_statistics = np.partition(self.squared_distances, kth, axis=1)[:, kth]
        return problem.add_noise_cluster(problem.loss, NOISE_FACTOR * order_statistics.min())

    def draw_starts(self, n_starts: int, n_clusters: int, loss: Loss) -> np.ndarray:
        empty_starts = np.empty((n_starts, 0, self.thetas.shape[1]))
        return self.complete_starts(empty_starts, n_clusters, loss)

    def complete_starts(
        self, partial_starts: np.ndarray, n_clusters: int, loss: Loss
    ) -> np.ndarray:
        """Add candidates greedily to each of `partial_starts` until it has `n_clusters`."""
        n_starts, n_existing, n_params = partial_starts.shape
        squared_distances = self._compute_squared_distances(partial_starts.reshape(-1, n_params))
        inverse_costs = self._compute_inverse_costs(squared_distances)
        inverse_cost_sums = inverse_costs.reshape(n_starts, n_existing, len(self.block)).sum(axis=1)
        inverse_cost_sums += 1 / loss.noise
        shape = (n_starts, n_clusters - n_existing, N_LOCAL_TRIALS)
        candidate_indices = self.rng.integers(len(self.thetas), size=shape)
        if n_existing == 0 and loss.noise == np.inf:
            # Greedy selection would give most starts the same first cluster, so keep it random.
            candidate_indices[:, 0] = candidate_indices[:, 0, :1]
        _select_candidates(self.inverse_costs, self.block.w, inverse_cost_sums, candidate_indices)
        return np.concatenate([partial_starts, self.thetas[candidate_indices[:, :, 0]]], axis=1)

    def split_clusters(
        self, thetas: np.ndarray, partial_starts: np.ndarray, vary_slopes: bool = False
    ) -> np.ndarray:
        """Return one start for each cluster of `partial_starts`, with that cluster split in two.

        The two halves are offset by the median distance of the rows from `thetas`.
        """
        design = self.problem.design
        nearest_squared = self._compute_squared_distances(thetas).min(axis=0)
        median_distance = np.sqrt(np.sort(nearest_squared)[len(nearest_squared) // 2])
        _, n_clusters, n_params = partial_starts.shape
        parents = partial_starts.reshape(-1, 1, n_params)
        if vary_slopes or not design.intercept:
            targets = self.rng.integers(len(self.thetas), size=(len(parents), 1))
            rms_distances = np.sqrt(self.squared_distances[targets].mean(axis=2, keepdims=True))
            step_lengths = median_distance / (rms_distances + median_distance + TINY)
            is_free_center = design.is_center & (design.kernel_design.roles == FREE)
            offsets = (self.thetas[targets] - parents) * is_free_center * step_lengths
        else:
            offsets = np.zeros(n_params)
            offsets[0] = median_distance
        other_indices = (np.arange(n_clusters)[:, None] + np.arange(1, n_clusters)) % n_clusters
        others = partial_starts[:, other_indices].reshape(len(parents), n_clusters - 1, n_params)
        return np.concatenate([others, parents - offsets, parents + offsets], axis=1)

    def perturb_solution(self, parent: Solution, n_starts: int, vary_slopes: bool) -> np.ndarray:
        """Return `n_starts` neighbours of `parent`: one cluster split, or one or two replaced."""
        thetas = parent.thetas
        n_clusters = parent.n_clusters
        n_per_move = max(n_starts // 3, 1)

        partial_starts = self._drop_clusters(thetas, 1, min(n_clusters, n_per_move))
        splits = self.split_clusters(thetas, partial_starts, vary_slopes)
        splits = self.rng.permutation(splits)[:n_per_move]

        partial_starts = self._drop_clusters(thetas, 2, n_per_move)
        two_replaced = self.complete_starts(partial_starts, n_clusters, parent.loss)

        n_remaining = max(n_starts - len(splits) - n_per_move, 1)
        partial_starts = self._drop_clusters(thetas, 1, n_remaining)
        one_replaced = self.complete_starts(partial_starts, n_clusters, parent.loss)
        return np.concatenate([splits, two_replaced, one_replaced])

    def _drop_clusters(self, thetas: np.ndarray, n_dropped: int, n_starts: int) -> np.ndarray:
        """Return `n_starts` copies of `thetas`, each without `n_dropped` random clusters."""
        subsets = list(combinations(range(len(thetas)), len(thetas) - n_dropped))
        shuffled = self.rng.permutation(np.array(subsets, dtype=int))
        return thetas[shuffled[np.arange(n_starts) % len(subsets)]]

    def _draw_minimal_subsets(self) -> np.ndarray:
        """Return row indices (n_candidates, rank). Half of the subsets favour neighbouring rows."""
        problem = self.problem
        block = self.block
        n_affordable = POOL_BUDGET / estimate_pass_cost(problem.kernel_design, len(block), 1)
        n_candidates = int(min(max(n_affordable, MIN_POOL_SIZE), MAX_POOL_SIZE))
        n_local = n_candidates // 2
        subset_size = min(problem.design.rank, len(block))
        x = block.matrix.select_leading(problem.n_inputs)
        points = np.vstack([x.uncoded.T, block.y[:1]])
        points -= points.mean(axis=1, keepdims=True)
        points /= np.maximum(points.std(axis=1, keepdims=True), TINY)
        sort_keys = self.rng.random((n_candidates, len(block)))
        center_rows = self.rng.integers(len(block), size=n_local)
        centers = points[:, center_rows]
        point_norms = (points**2).sum(axis=0)
        center_norms = (centers**2).sum(axis=0)[:, None]
        squared_distances = point_norms - 2 * centers.T @ points + center_norms
        if x.coded:  # rows of different levels differ in two standardised indicators
            precisions = x.compute_level_precisions()[x.codes]
            is_different = x.codes[center_rows, None] != x.codes
            squared_distances += is_different * (precisions[center_rows, None] + precisions)
        sort_keys[:n_local] *= (squared_distances + 0.1 * (problem.n_inputs + 1)) ** 3
        return np.argpartition(sort_keys, subset_size - 1, axis=1)[:, :subset_size]

    def _compute_squared_distances(self, thetas: np.ndarray) -> np.ndarray:
        return compute_squared_distances(self.block, self.problem.kernel_design, thetas)

    def _compute_inverse_costs(self, squared_distances: np.ndarray) -> np.ndarray:
        """With a fuzzifier of 2, a row's objective is 1 / (the sum of its inverse costs)."""
        costs = squared_distances + self.problem.min_squared_distance
        if self.problem.is_absolute:
            costs = np.sqrt(costs)
        return 1 / costs


@jit_kernel
def _select_candidates(
    inverse_costs: np.ndarray,
    w: np.ndarray,
    inverse_cost_sums: np.ndarray,
    candidate_indices: np.ndarray,
) -> None:
    """Set `candidate_indices[start, cluster, 0]` to the trial with the lowest objective."""
    for start in range(candidate_indices.shape[0]):
        for cluster in range(candidate_indices.shape[1]):
            best_candidate = candidate_indices[start, cluster, 0]
            best_objective = np.inf
            for trial in range(candidate_indices.shape[2]):
                candidate = candidate_indices[start, cluster, trial]
                objective = 0.0
                for row in range(len(w)):
                    total = inverse_cost_sums[start, row] + inverse_costs[candidate, row]
                    objective += w[row] / total
                if objective < best_objective * (1 - 1e-9):
                    best_candidate = candidate
                    best_objective = objective
            candidate_indices[start, cluster, 0] = best_candidate
            for row in range(len(w)):
                inverse_cost_sums[start, row] += inverse_costs[best_candidate, row]
