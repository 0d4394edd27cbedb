"""Quadratic programs under a linear program's constraints, and least-squares tie-breaking."""

import numpy as np

from fuzzyfit.solvers.linear_programming.active_set import solve_active_set
from fuzzyfit.solvers.linear_programming.equations import LinearSystem, estimate_scale
from fuzzyfit.solvers.linear_programming.simplex import (
    LinearProgram,
    SimplexResult,
    select_violations,
)


def select_least_squares_optimum(
    program: LinearProgram, vertex: SimplexResult, system: LinearSystem, weights: np.ndarray
) -> np.ndarray:
    """Return the optimum of `program` that minimises the weighted squared residuals of `system`.

    The vertex that HiGHS finds depends on the order of rows and columns; this optimum does not.
    The optimal face consists of the points that are complementary to `vertex.duals`.
    """
    theta = vertex.theta
    basis = _compute_optimal_face_basis(program, vertex)
    if not basis.size:
        return theta
    residuals = system.compute_residuals(theta)
    magnitudes = np.abs(residuals)
    tolerance = system.compute_tolerance(theta)
    if magnitudes.max() <= tolerance:
        return theta
    scale = estimate_scale(magnitudes[magnitudes > tolerance])
    weights = weights / weights.max()
    hessian = system.compute_gram(weights)
    negative_gradient = system.rmatvec(weights * residuals)
    curvature_scale = float(np.median(hessian.diagonal())) + np.abs(negative_gradient) / scale
    hessian = regularize_hessian(hessian, curvature_scale)
    return solve_quadratic_program(
        program, theta, vertex.working_set, vertex.duals, hessian, negative_gradient, basis, scale
    )


def _compute_optimal_face_basis(program: LinearProgram, vertex: SimplexResult) -> np.ndarray:
    """Return a basis (n_variables, n_directions) of the null space of the binding equations."""
    working_set = vertex.working_set
    n_variables = len(vertex.theta)
    duals = vertex.duals[working_set]
    is_above_lower = duals > program.dual_lower[working_set]
    is_below_upper = duals < program.dual_upper[working_set]
    equation_rows = program.system.take(working_set[is_above_lower & is_below_upper]).to_dense()
    bound_rows = np.eye(n_variables)[vertex.active_bounds]
    matrix = np.vstack([equation_rows, bound_rows])
    matrix /= np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-3)
    svd = np.linalg.svd(matrix, full_matrices=len(matrix) < n_variables)
    rank = (svd.S > 1e-11).sum()
    return svd.Vh[rank:].T


def regularize_hessian(hessian: np.ndarray, curvature_scale: np.ndarray | float) -> np.ndarray:
    """Add a small ridge that makes `hessian` positive definite.

    A direction with zero curvature then gets a finite step, which a constraint truncates.
    """
    return hessian + np.diag(1e-13 * (hessian.diagonal() + curvature_scale))


def solve_quadratic_program(
    program: LinearProgram,
    start: np.ndarray,
    working_set: np.ndarray,
    duals: np.ndarray,
    hessian: np.ndarray,
    negative_gradient: np.ndarray,
    basis: np.ndarray,
    scale: float,
) -> np.ndarray:
    """Return `start + d` for the d that minimises `d'Hd / 2 - negative_gradient'd`.

    d is in the column space of `basis`, and the residuals of `program` stay complementary to
    `duals`. `scale` is the order of magnitude of those residuals.
    """
    system = program.system
    initial_residuals = system.compute_residuals(start)
    batch_size = 2 * len(start) + 20
    reduced_hessian = basis.T @ hessian @ basis
    reduced_rhs = negative_gradient @ basis / scale
    while True:
        A_ub, b_ub = _build_constraints(program, start, initial_residuals, duals, working_set)
        reduced_A_ub = A_ub @ basis
        is_nonzero = np.abs(reduced_A_ub).max(axis=1) > 1e-11 * np.abs(A_ub).max(axis=1)
        step = solve_active_set(
            reduced_hessian, reduced_rhs, reduced_A_ub[is_nonzero], b_ub[is_nonzero] / scale
        )
        theta = start + scale * (basis @ step)

        residuals = system.compute_residuals(theta)
        residuals[working_set] = 0.0
        tolerance = system.compute_tolerance(theta)
        violations = program.find_violations(residuals, duals, tolerance)
        signs = np.sign(residuals[violations])
        initial_magnitudes = np.maximum(initial_residuals[violations] * signs, 0)
        increases = np.abs(residuals[violations]) - initial_magnitudes
        is_new = increases > tolerance + 1e-12 * scale
        if not is_new.any():
            theta[system.nonnegative & (theta < 1e-13 * scale)] = 0.0
            return theta
        additions = select_violations(violations[is_new], increases[is_new], batch_size)
        working_set = np.union1d(working_set, additions)
        batch_size += batch_size // 3


def _build_constraints(
    program: LinearProgram,
    theta: np.ndarray,
    residuals: np.ndarray,
    duals: np.ndarray,
    working_set: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `A_ub` and `b_ub` for a step from `theta`: complementarity, then variable bounds."""
    matrix = program.system.take(working_set).to_dense()
    residuals = residuals[working_set]
    must_be_nonpositive = duals[working_set] < program.dual_upper[working_set]
    must_be_nonnegative = duals[working_set] > program.dual_lower[working_set]
    bound_rows = np.eye(len(theta))[program.system.nonnegative]
    A_ub = np.vstack([-matrix[must_be_nonpositive], matrix[must_be_nonnegative], -bound_rows])
    b_ub = np.concatenate(
        [-residuals[must_be_nonpositive], residuals[must_be_nonnegative], bound_rows @ theta]
    )
    return A_ub, b_ub
