"""The primal active-set method for a strictly convex quadratic program.

The factorisations are updated by Givens rotations, so an iteration costs O(n_variables²) besides
the ratio test. The rows of the orthogonal `basis` start with `n_free` directions that span the null
space of the active constraints. `factor` is upper triangular, with `factor.T @ factor` equal to
`basis @ hessian @ basis.T`. The rows of `normals` from `n_free` on are the active constraints in
that basis, and are upper triangular too.
"""

import math

import numpy as np

from fuzzyfit.jit import jit_inner, jit_kernel
from fuzzyfit.solvers.linear_programming.equations import INVERSE_GOLDEN_RATIO
from fuzzyfit.solvers.linear_programming.simplex import SolverError


def solve_active_set(
    hessian: np.ndarray, negative_gradient: np.ndarray, A_ub: np.ndarray, b_ub: np.ndarray
) -> np.ndarray:
    """Return the d that minimises `d'Hd / 2 - negative_gradient'd` subject to `A_ub @ d <= b_ub`.

    `hessian` must be positive definite. The method starts from d = 0, so every iterate is feasible
    up to rounding error.
    """
    if not len(b_ub):
        return np.linalg.solve(hessian, negative_gradient)
    n_variables = len(negative_gradient)
    row_norms = np.sqrt(np.einsum("ij,ij->i", A_ub, A_ub))
    # The perturbation prevents cycling at a degenerate vertex.
    perturbation = 1e-14 * np.modf(INVERSE_GOLDEN_RATIO * np.arange(1, len(b_ub) + 1))[0]
    slack = np.maximum(b_ub, 0) / row_norms + perturbation
    solution = np.zeros(n_variables)
    has_converged = _run_active_set(
        np.ascontiguousarray(hessian),
        np.ascontiguousarray(negative_gradient),
        np.divide(A_ub.T, row_norms, order="C"),
        slack,
        np.eye(n_variables),
        _compute_hessian_root(hessian),
        np.zeros((n_variables, n_variables)),
        np.empty((3, n_variables)),
        np.empty(len(b_ub)),
        solution,
    )
    if not has_converged:
        raise SolverError
    return solution


def _compute_hessian_root(hessian: np.ndarray) -> np.ndarray:
    """Return R with `R.T @ R = hessian`. Factoring R preserves an ill-conditioned spectrum."""
    scales = np.sqrt(hessian.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / scales / scales[:, None])
    root = np.sqrt(np.maximum(eigenvalues, 1e-15))[:, None] * eigenvectors.T
    return np.multiply(root, scales, order="C")


@jit_inner
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@jit_inner
def _add_multiple(target: np.ndarray, multiplier: float, vector: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] += multiplier * vector[index]


@jit_inner
def _compute_rotation(kept: float, zeroed: float) -> tuple[float, float]:
    """Return the cosine and the sine of the Givens rotation that makes `zeroed` 0."""
    radius = math.hypot(kept, zeroed)
    if radius == 0:
        return 1.0, 0.0
    return kept / radius, zeroed / radius


@jit_inner
def _rotate_rows(matrix: np.ndarray, kept: int, zeroed: int, cosine: float, sine: float) -> None:
    for column in range(matrix.shape[1]):
        value = matrix[kept, column]
        matrix[kept, column] = cosine * value + sine * matrix[zeroed, column]
        matrix[zeroed, column] = cosine * matrix[zeroed, column] - sine * value


@jit_inner
def _rotate_columns(matrix: np.ndarray, zeroed: int, cosine: float, sine: float) -> None:
    """Rotate columns `zeroed` and `zeroed + 1` of a matrix that is 0 below them."""
    for row in range(zeroed + 2):
        value = matrix[row, zeroed + 1]
        matrix[row, zeroed + 1] = cosine * value + sine * matrix[row, zeroed]
        matrix[row, zeroed] = cosine * matrix[row, zeroed] - sine * value


@jit_inner
def _eliminate_entry(matrix: np.ndarray, row: int, column: int) -> None:
    """Make `matrix[row, column]` 0, by a rotation with the row above."""
    cosine, sine = _compute_rotation(matrix[row - 1, column], matrix[row, column])
    _rotate_rows(matrix, row - 1, row, cosine, sine)
    matrix[row, column] = 0.0


@jit_inner
def _move_normal_down(
    basis: np.ndarray, factor: np.ndarray, normals: np.ndarray, index: int
) -> None:
    """Rotate the basis so that row `index` of `normals` can become row `index + 1`."""
    for column in range(len(basis)):
        normals[index + 1, column] = normals[index, column]
        normals[index, column] = 0.0
    cosine, sine = _compute_rotation(normals[index + 1, index + 1], normals[index + 1, index])
    _rotate_columns(normals, index, cosine, sine)
    normals[index + 1, index] = 0.0
    _rotate_rows(basis, index + 1, index, cosine, sine)
    _rotate_columns(factor, index, cosine, sine)
    _eliminate_entry(factor, index + 1, index)


@jit_inner
def _solve_transposed(upper: np.ndarray, start: int, stop: int, values: np.ndarray) -> None:
    """Solve `upper.T @ x = values` in place, within the indices from `start` to `stop`."""
    for row in range(start, stop):
        values[row] /= upper[row, row]
        for column in range(row + 1, stop):
            values[column] -= values[row] * upper[row, column]


@jit_inner
def _compute_newton_step(
    basis: np.ndarray, factor: np.ndarray, n_free: int, descent: np.ndarray, step: np.ndarray
) -> None:
    """Write the minimiser in the null space to `step`. `descent` is in the basis, and is lost."""
    _solve_transposed(factor, 0, n_free, descent)
    for index in range(len(step)):
        step[index] = 0.0
    for offset in range(n_free):
        row = n_free - 1 - offset
        for column in range(row + 1, n_free):
            descent[row] -= factor[row, column] * descent[column]
        descent[row] /= factor[row, row]
        _add_multiple(step, descent[row], basis[row])


@jit_inner
def _take_step(
    constraints: np.ndarray,
    step: np.ndarray,
    slack: np.ndarray,
    slack_decrease: np.ndarray,
    solution: np.ndarray,
) -> int:
    """Move along `step` as far as is feasible. Return the blocking constraint, or -1."""
    for index in range(len(slack)):
        slack_decrease[index] = 0.0
    for variable in range(len(step)):
        _add_multiple(slack_decrease, step[variable], constraints[variable])
    tolerance = 1e-13 * math.sqrt(_dot(step, step))
    step_length = 1.0
    blocking_index = -1
    for index in range(len(slack)):
        decrease = slack_decrease[index]
        if decrease > tolerance and decrease > slack[index]:
            ratio = slack[index] / decrease if slack[index] > 0 else 0.0
            if blocking_index < 0 or ratio < step_length:
                step_length = ratio
                blocking_index = index
    _add_multiple(solution, step_length, step)
    _add_multiple(slack, -step_length, slack_decrease)
    return blocking_index


@jit_inner
def _compute_descent(
    hessian: np.ndarray,
    negative_gradient: np.ndarray,
    solution: np.ndarray,
    basis: np.ndarray,
    workspace: np.ndarray,
    descent: np.ndarray,
) -> float:
    """Write the negative gradient at `solution` in the basis. Return its rounding error."""
    tolerance = 0.0
    for index in range(len(solution)):
        workspace[index] = negative_gradient[index] - _dot(hessian[index], solution)
        error = 1e-11 * abs(workspace[index]) + 1e-15 * abs(negative_gradient[index])
        if error > tolerance:
            tolerance = error
    for index in range(len(solution)):
        descent[index] = _dot(basis[index], workspace)
    return tolerance


@jit_kernel
def _run_active_set(
    hessian: np.ndarray,
    negative_gradient: np.ndarray,
    constraints: np.ndarray,
    slack: np.ndarray,
    basis: np.ndarray,
    factor: np.ndarray,
    normals: np.ndarray,
    vectors: np.ndarray,
    slack_decrease: np.ndarray,
    solution: np.ndarray,
) -> bool:
    """Iterate on `solution`, and return whether it converged.

    `constraints` has shape (n_variables, n_constraints). `factor` starts as any root of `hessian`.
    """
    n_variables = len(solution)
    workspace = vectors[0]
    descent = vectors[1]
    step = vectors[2]
    for column in range(n_variables):
        for row in range(n_variables - 1, column, -1):
            _eliminate_entry(factor, row, column)
    n_free = n_variables
    is_stationary = False  # within the null space
    for _ in range(200 * n_variables + 400):
        tolerance = _compute_descent(
            hessian, negative_gradient, solution, basis, workspace, descent
        )
        if is_stationary:
            _solve_transposed(normals, n_free, n_variables, descent)  # gives the multipliers
            released_index = -1
            min_multiplier = -tolerance
            for index in range(n_free, n_variables):
                if descent[index] < min_multiplier:
                    min_multiplier = descent[index]
                    released_index = index
            if released_index < 0:
                return True
            for index in range(released_index - 1, n_free - 1, -1):
                _move_normal_down(basis, factor, normals, index)
            n_free += 1
            is_stationary = False
            continue
        _compute_newton_step(basis, factor, n_free, descent, step)
        blocking_index = _take_step(constraints, step, slack, slack_decrease, solution)
        is_stationary = blocking_index < 0
        if not is_stationary:
            for index in range(n_variables):
                workspace[index] = constraints[index, blocking_index]
            for index in range(n_variables):
                normals[0, index] = _dot(basis[index], workspace)
            n_free -= 1
            for index in range(n_free):
                _move_normal_down(basis, factor, normals, index)
    return False
