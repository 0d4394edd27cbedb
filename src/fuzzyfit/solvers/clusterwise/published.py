"""The papers' clipping and two-stage solvers, neither of which minimises the objective."""

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.clusterwise.initialization import compute_cluster_statistics, solve_clusters
from fuzzyfit.solvers.clusterwise.memberships import CMeansModel, stack_inputs_and_response
from fuzzyfit.solvers.clusterwise.optimization import Solution
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.cmeans import fit_cmeans
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.linear.design import BOUNDED, FREE, KernelDesign
from fuzzyfit.solvers.linear.least_squares import solve_step
from fuzzyfit.solvers.linear.statistics import (
    Loss,
    SufficientStatistics,
    compute_memberships,
    compute_squared_distances,
    compute_sufficient_statistics,
)
from fuzzyfit.solvers.sources import make_row_slices

CMEANS_SUBSAMPLE_SIZE = 5000


def fit_with_clipping(
    problem: ClusterProblem, block: Block, start: Solution, tol: float, max_iter: int
) -> Solution:
    """Fit without bounds and clip spreads at 0, until no membership changes by over `tol`."""
    design = problem.design
    roles = design.kernel_design.roles
    is_width = (roles == BOUNDED) & ~design.is_center
    unbounded_design = design.kernel_design._replace(roles=np.where(is_width, FREE, roles))
    thetas = start.thetas
    chunks = [block[row_slice] for row_slice in make_row_slices(len(block))]
    memberships = [np.full((len(thetas), len(chunk)), np.inf) for chunk in chunks]

    def update_chunk(index: int) -> float:
        """Update the memberships of one chunk, and return their largest change."""
        previous = memberships[index]
        squared_distances = compute_squared_distances(chunks[index], unbounded_design, thetas)
        memberships[index] = compute_memberships(squared_distances, start.loss)
        return np.abs(memberships[index] - previous).max()

    n_iter = 0
    max_change = max(map_parallel(update_chunk, range(len(chunks))))
    while max_change > tol and n_iter < max_iter:
        thetas = _solve_and_clip(problem, unbounded_design, thetas, start.loss)
        max_change = max(map_parallel(update_chunk, range(len(chunks))))
        n_iter += 1
    return Solution(thetas, np.nan, start.loss, n_iter, converged=max_change <= tol)


def _solve_and_clip(
    problem: ClusterProblem, unbounded_design: KernelDesign, thetas: np.ndarray, loss: Loss
) -> np.ndarray:
    design = problem.design
    statistics = problem.source.map_reduce(
        compute_sufficient_statistics, unbounded_design, thetas, loss
    )
    clipped_thetas = []
    for theta, cross_products in zip(thetas, statistics.cross_products):
        unbounded_theta = solve_step(theta, unbounded_design, cross_products)[0]
        coefficients = design.schema.kind.project(design.to_coefficients(unbounded_theta))
        clipped_thetas.append(design.to_theta(coefficients))
    return np.array(clipped_thetas)


def fit_two_stage(problem: ClusterProblem, n_clusters: int) -> tuple[Solution, CMeansModel]:
    """Cluster the rows by fuzzy c-means, then fit one weighted linear model to each cluster."""
    cmeans = _fit_cmeans_model(problem, n_clusters)
    statistics = problem.source.map_reduce(
        _compute_cmeans_statistics,
        cmeans,
        problem.fuzzifier,
        problem.kernel_design,
        problem.baseline_theta,
    )
    thetas = solve_clusters(problem, statistics)
    return Solution(thetas, np.nan, problem.loss, n_iter=1), cmeans


def _fit_cmeans_model(problem: ClusterProblem, n_clusters: int) -> CMeansModel:
    subsample = problem.subsample[:CMEANS_SUBSAMPLE_SIZE]
    n_inputs = problem.n_inputs
    joint = stack_inputs_and_response(subsample, n_inputs)
    mean = np.average(joint, axis=0, weights=subsample.w)
    centered = joint - mean
    transform = np.eye(len(mean))
    transform[n_inputs:, n_inputs:] = problem.kernel_design.metric.T
    variances = np.average((centered @ transform) ** 2, axis=0, weights=subsample.w)
    variances[n_inputs:] = variances[n_inputs:].sum()
    is_varying = variances > (1e-14 * np.abs(mean)) ** 2
    transform *= is_varying / np.sqrt(np.where(is_varying, variances, 1))
    points = centered @ transform
    result = fit_cmeans(points, subsample.w, n_clusters, problem.fuzzifier, problem.seed)
    return CMeansModel(mean, transform, result.centers)


def _compute_cmeans_statistics(
    block: Block,
    cmeans: CMeansModel,
    fuzzifier: float,
    kernel_design: KernelDesign,
    theta: np.ndarray,
) -> SufficientStatistics:
    cluster_weights = cmeans.compute_memberships(block, fuzzifier) ** fuzzifier
    return compute_cluster_statistics(block, cluster_weights, kernel_design, theta)
