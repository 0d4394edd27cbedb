"""Exact weighted least absolute deviations, in a few passes over many equations.

Only the signs of large residuals affect the optimum. A fit to a subsample and a few Newton steps
estimate those signs. The equations with the smallest residuals form a reduced program, which is
solved with the other signs fixed, and one more pass verifies them.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.linear_programming.active_set import solve_active_set
from fuzzyfit.solvers.linear_programming.equations import (
    CHUNK_SIZE,
    LinearSystem,
    estimate_scale,
    subsample_indices,
)
from fuzzyfit.solvers.linear_programming.interior_point import (
    InteriorPointResult,
    solve_interior_point,
)
from fuzzyfit.solvers.linear_programming.quadratic import (
    select_least_squares_optimum,
)
from fuzzyfit.solvers.linear_programming.simplex import (
    MAX_BOX_EXPANSIONS,
    LinearProgram,
    SimplexResult,
    SolverError,
    solve_simplex,
)
from fuzzyfit.solvers.sources import make_row_slices

MAX_NEWTON_STEPS = 8
MAX_BACKTRACKS = 4
MAX_RESCALINGS = 4
TIE_TOLERANCE = 2e-4  # a residual below this fraction of the subsample's mean may be exactly zero


class _NewtonResult(NamedTuple):
    theta: np.ndarray
    residuals: np.ndarray
    duals: np.ndarray  # the weights, with the signs of the residuals
    negative_gradient: np.ndarray


def solve_least_absolute(system: LinearSystem, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the theta that minimises `weights @ abs(residuals)`, and that minimum.

    All blocks of `system` must share one feature array.
    """
    theta = np.zeros(system.n_variables)
    if not system.target.any():
        return theta, 0.0
    program = LinearProgram(system, -weights, weights, np.zeros(system.n_variables))
    subset_size = int(2 * len(system) ** 0.5) + 30 * system.n_variables
    if len(system) < 6 * subset_size:
        vertex = _solve_directly(program, theta, estimate_scale(system.target))
        residuals = system.compute_residuals(vertex.theta)
    else:
        vertex, residuals = _solve_by_reduction(program, subset_size)
    theta = select_least_squares_optimum(program, vertex, system, weights)
    return theta, float(weights @ np.abs(residuals, out=residuals))


def _solve_directly(program: LinearProgram, theta: np.ndarray, scale: float) -> SimplexResult:
    return _run_crossover(program, solve_interior_point(program, theta, scale), scale)


def _try_solve_reduced(
    program: LinearProgram, theta: np.ndarray, scale: float
) -> SimplexResult | None:
    """Solve a reduced program. Return None if it is unbounded or its optimum is distant."""
    interior = solve_interior_point(program, theta, scale)
    if not interior.is_bounded:
        return None
    try:
        return _run_crossover(program, interior, scale, max_box_expansions=2)
    except SolverError:
        return None


def _run_crossover(
    program: LinearProgram,
    interior: InteriorPointResult,
    scale: float,
    max_box_expansions: int = MAX_BOX_EXPANSIONS,
) -> SimplexResult:
    """Move from an interior-point solution to a vertex, starting with its smallest residuals."""
    system = program.system
    weights = program.dual_upper
    residuals = system.compute_residuals(interior.theta)
    magnitudes = np.maximum(np.abs(residuals) - system.compute_tolerance(interior.theta), 0)
    scale = max(float(np.minimum(magnitudes, scale).mean()), 1e-4 * scale)
    is_tied = magnitudes / scale < 1 - np.abs(interior.duals) / weights
    duals = np.where(is_tied, interior.duals, np.copysign(weights, residuals))

    n_nearest = min(2 * system.n_variables + 10, len(system))
    nearest = np.argpartition(np.where(is_tied, np.inf, magnitudes), n_nearest - 1)[:n_nearest]
    tied = subsample_indices(np.flatnonzero(is_tied), 6 * system.n_variables + 20)
    working_set = np.union1d(nearest, tied)
    max_duality_gap = 1e-11 * scale * weights.sum()
    return solve_simplex(
        program, interior.theta, duals, working_set, scale, max_duality_gap, max_box_expansions
    )


def _solve_by_reduction(
    program: LinearProgram, subset_size: int
) -> tuple[SimplexResult, np.ndarray]:
    """Return an optimal vertex and its residuals, from reduced programs of growing size."""
    system = program.system
    leverage = _compute_leverage(system)
    theta, mean_residual = _fit_subsample(program, leverage, 2 * subset_size)
    sensitivity = np.sqrt(leverage, out=leverage)
    if len(system.blocks) > 1:
        sensitivity = np.tile(sensitivity, len(system.blocks))
    tie_threshold = TIE_TOLERANCE * mean_residual + system.compute_tolerance(theta)
    start = _run_newton(program, sensitivity, theta, subset_size, tie_threshold)

    violations = np.arange(0)
    while True:
        subset, threshold = _select_small_residuals(
            start.residuals, sensitivity, subset_size, tie_threshold
        )
        if len(violations):
            subset = np.union1d(subset, violations)
        subset_size = 2 * max(subset_size, len(subset))
        reduced_program = _build_reduced_program(program, start, subset)
        scale = min(threshold, max(mean_residual, tie_threshold))
        solve = _solve_directly if len(subset) == len(system) else _try_solve_reduced
        vertex = solve(reduced_program, start.theta, scale)
        if vertex is None:  # the optimum changes the sign of a residual outside the subset
            subset_size *= 2
            continue

        residuals = system.compute_residuals(vertex.theta)
        tolerance = system.compute_tolerance(vertex.theta)
        violations = np.flatnonzero(residuals * start.duals < 0)
        violations = violations[np.abs(residuals[violations]) > tolerance]
        violations = np.setdiff1d(violations, subset, assume_unique=True)
        if not len(violations):
            duals = start.duals
            duals[subset] = vertex.duals
            return replace(vertex, duals=duals, working_set=subset[vertex.working_set]), residuals
        violations = subsample_indices(violations, subset_size)


def _build_reduced_program(
    program: LinearProgram, start: _NewtonResult, subset: np.ndarray
) -> LinearProgram:
    """Restrict `program` to `subset`. With their signs fixed, the other terms are a linear cost."""
    subsystem = program.system.take(subset)
    if len(subset) < len(program.system):
        cost = subsystem.rmatvec(start.duals[subset]) - start.negative_gradient
    else:
        cost = program.cost
    return LinearProgram(subsystem, program.dual_lower[subset], program.dual_upper[subset], cost)


def _compute_leverage(system: LinearSystem) -> np.ndarray:
    """Return each sample's leverage under a diagonal Gram matrix, normalised to a mean of 1.

    It is large for extreme inputs and rare categories, which every subset must represent.
    """
    _, features = system.blocks[0]
    n_samples = features.shape[1]
    squared_norms = np.vecdot(features, features)
    feature_weights = np.zeros_like(squared_norms)
    np.divide(1, squared_norms, out=feature_weights, where=squared_norms > 0)
    feature_weights *= n_samples / np.count_nonzero(feature_weights)
    leverage = np.empty(n_samples)
    for start in range(0, n_samples, CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        np.dot(feature_weights, np.square(features[:, chunk]), out=leverage[chunk])
    return leverage


def _fit_subsample(
    program: LinearProgram, leverage: np.ndarray, n_equations: int
) -> tuple[np.ndarray, float]:
    """Return an approximate fit to about `n_equations`, and its mean absolute residual."""
    subsample = _draw_subsample(program, leverage, n_equations)
    system = subsample.system
    theta = np.zeros(system.n_variables)
    scale = estimate_scale(system.target)
    for _ in range(MAX_RESCALINGS):  # repeats only if the noise is much smaller than the signal
        theta = solve_interior_point(subsample, theta, scale, rtol=1e-5).theta
        clipped_residuals = np.minimum(np.abs(system.compute_residuals(theta)), scale)
        mean_residual = max(float(clipped_residuals.mean()), 1e-16 * scale)
        if mean_residual > 1e-4 * scale or mean_residual <= system.compute_tolerance(theta):
            break
        scale = mean_residual
    return theta, mean_residual


def _draw_subsample(
    program: LinearProgram, leverage: np.ndarray, n_equations: int
) -> LinearProgram:
    """Return a stratified importance sample, drawn in proportion to weight times `leverage`."""
    n_samples = len(leverage)
    n_blocks = len(program.system.blocks)
    cumulative = program.dual_upper[:n_samples] * leverage
    np.cumsum(cumulative, out=cumulative)
    n_draws = n_equations // n_blocks + 1
    jitter = np.random.default_rng(0).random(n_draws)
    draws = (np.arange(n_draws) + jitter) * (cumulative[-1] / n_draws)
    sample_indices, counts = np.unique(np.searchsorted(cumulative, draws), return_counts=True)

    block_starts = n_samples * np.arange(n_blocks)
    subsystem = program.system.take((block_starts[:, None] + sample_indices).ravel())
    block_weights = program.dual_upper[block_starts] / program.dual_upper[0]
    weights = np.outer(block_weights, counts / leverage[sample_indices]).ravel()
    return LinearProgram(subsystem, -weights, weights, program.cost)


def _select_small_residuals(
    residuals: np.ndarray, sensitivity: np.ndarray, count: int, min_threshold: float
) -> tuple[np.ndarray, float]:
    """Return the indices with `abs(residuals) / sensitivity <= threshold`, and that threshold.

    The threshold selects about `count` equations, but is at least `min_threshold`.
    """
    n_equations = len(residuals)
    if 2 * count > n_equations:
        return np.arange(n_equations), np.inf
    stride = max(count // 1000, 1)
    subsample = subsample_indices(np.arange(0, n_equations, stride), 100 * n_equations // count)
    subsample_distances = np.abs(residuals[subsample]) / sensitivity[subsample]
    rank = count * len(subsample) // n_equations
    threshold = max(float(np.partition(subsample_distances, rank)[rank]), min_threshold)
    distances = np.abs(residuals)
    distances /= sensitivity
    return np.flatnonzero(distances <= threshold), threshold


def _run_newton(
    program: LinearProgram,
    sensitivity: np.ndarray,
    theta: np.ndarray,
    subset_size: int,
    tie_threshold: float,
) -> _NewtonResult:
    """Improve `theta` until only about `subset_size` residuals have an uncertain sign.

    The residuals' signs give the gradient, and their density near zero gives the Hessian.
    """
    system = program.system
    weights = program.dual_upper
    max_weight = weights.max()
    bound_rows = np.eye(len(theta))[system.nonnegative]
    residuals = np.empty(len(system))
    duals = np.empty(len(system))
    evaluate = partial(_compute_negative_gradient, system, weights, residuals, duals)
    negative_gradient = evaluate(theta)
    n_backtracks = 0
    for iteration in range(MAX_NEWTON_STEPS):
        reuse_hessian = iteration == 1 and n_backtracks == 0
        if not reuse_hessian:
            subset, threshold = _select_small_residuals(
                residuals, sensitivity, 3 * subset_size, tie_threshold
            )
            if threshold == tie_threshold and len(subset) > 6 * subset_size:
                break
            subsystem = system.take(subset)
            hessian = subsystem.compute_gram(weights[subset] / max_weight / sensitivity[subset])
            hessian += np.diag(1e-8 * (hessian.diagonal() + hessian.diagonal().mean()) + 1e-9)
        step = threshold * solve_active_set(
            hessian, negative_gradient / max_weight, -bound_rows, bound_rows @ theta / threshold
        )
        if np.abs(subsystem.matvec(step) / sensitivity[subset]).max(initial=0) < threshold / 4:
            break
        previous_negative_gradient = negative_gradient
        negative_gradient = evaluate(theta + step)
        # Backtrack while the step overshoots the minimum along its direction.
        while negative_gradient @ step < -(previous_negative_gradient @ step) / 2:
            n_backtracks += 1
            if n_backtracks > MAX_BACKTRACKS:  # theta is near a degenerate vertex
                return _NewtonResult(theta, residuals, duals, evaluate(theta))
            step *= 0.3
            negative_gradient = evaluate(theta + step)
        theta = theta + step
    return _NewtonResult(theta, residuals, duals, negative_gradient)


def _compute_negative_gradient(
    system: LinearSystem,
    weights: np.ndarray,
    residuals: np.ndarray,
    duals: np.ndarray,
    theta: np.ndarray,
) -> np.ndarray:
    """Overwrite `residuals` and `duals` with their values at `theta`, and return `A.T @ duals`.

    Both products are computed chunk by chunk, so the second reads its features from the CPU cache.
    """

    def process_chunk(chunk: slice) -> np.ndarray:
        negative_gradient = np.zeros(len(theta))
        for matrix, features, block_slice in system.iter_blocks():
            rows = slice(block_slice.start + chunk.start, block_slice.start + chunk.stop)
            np.matmul(theta @ matrix, features[:, chunk], out=residuals[rows])
            np.subtract(system.target[rows], residuals[rows], out=residuals[rows])
            np.copysign(weights[rows], residuals[rows], out=duals[rows])
            negative_gradient += matrix @ (features[:, chunk] @ duals[rows])
        return negative_gradient

    n_samples = len(system) // len(system.blocks)
    return np.sum(map_parallel(process_chunk, make_row_slices(n_samples)), axis=0)
