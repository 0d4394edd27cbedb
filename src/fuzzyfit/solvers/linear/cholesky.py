"""Damped Cholesky solves of a subset of the normal equations.

The levels of a coded category have a diagonal block. `eliminate_levels` removes it, so the cost is
linear in their number. `border` (n_terms, n_levels) is the block between the other terms and them.
"""

import numpy as np

from fuzzyfit.jit import jit_inner

# Relative ridge on the Hessian's diagonal, so that the update is zero in its null space.
DAMPING = 1e-12


@jit_inner
def solve_subset(
    hessian: np.ndarray,
    rhs: np.ndarray,
    indices: np.ndarray,
    n_indices: int,
    cholesky: np.ndarray,
    solution: np.ndarray,
) -> None:
    """Solve the subsystem `indices[:n_indices]` by damped Cholesky, into `solution[:n_indices]`.

    `cholesky` is a workspace. It receives the lower factor, with its diagonal inverted.
    """
    factorize_subset(hessian, indices, n_indices, cholesky)
    solve_factorized(cholesky, rhs, indices, n_indices, solution)


@jit_inner
def factorize_subset(
    hessian: np.ndarray, indices: np.ndarray, n_indices: int, cholesky: np.ndarray
) -> None:
    """Write the subsystem's lower factor to `cholesky`, with its diagonal inverted."""
    for i in range(n_indices):
        for j in range(i + 1):
            remainder = hessian[indices[i], indices[j]]
            ridge = DAMPING * remainder
            for k in range(j):
                remainder -= cholesky[i, k] * cholesky[j, k]
            if j < i:
                cholesky[i, j] = remainder * cholesky[j, j]
            else:
                cholesky[i, i] = 1 / np.sqrt(max(remainder, 0.0) + ridge)


@jit_inner
def solve_factorized(
    cholesky: np.ndarray, rhs: np.ndarray, indices: np.ndarray, n_indices: int, solution: np.ndarray
) -> None:
    """Solve for one right-hand side, given the factor from `factorize_subset`."""
    for i in range(n_indices):  # forward substitution
        remainder = rhs[indices[i]]
        for k in range(i):
            remainder -= cholesky[i, k] * solution[k]
        solution[i] = remainder * cholesky[i, i]
    for offset in range(n_indices):  # back substitution
        i = n_indices - 1 - offset
        solution[i] *= cholesky[i, i]
        value = solution[i]
        for k in range(i):
            solution[k] -= cholesky[i, k] * value


@jit_inner
def eliminate_levels(hessian: np.ndarray, border: np.ndarray, inverse_diagonal: np.ndarray) -> None:
    """Overwrite the lower triangle of `hessian` with its Schur complement.

    `inverse_diagonal` holds the reciprocal of each level's damped pivot, or 0 to omit that level.
    """
    if len(inverse_diagonal) == 0:
        return
    for i in range(len(border)):
        ridge = DAMPING * hessian[i, i]
        for j in range(i + 1):
            total = 0.0
            for level in range(len(inverse_diagonal)):
                total += border[i, level] * inverse_diagonal[level] * border[j, level]
            hessian[i, j] -= total
        hessian[i, i] = max(hessian[i, i], 0.0) + ridge


@jit_inner
def solve_bordered(
    cholesky: np.ndarray,
    border: np.ndarray,
    inverse_diagonal: np.ndarray,
    rhs: np.ndarray,
    indices: np.ndarray,
    n_indices: int,
    workspace: np.ndarray,
) -> None:
    """Overwrite `rhs`, which has the levels last, with the solution. It is 0 for omitted terms.

    `cholesky` is the factor of the Schur complement, for increasing `indices[:n_indices]`.
    """
    level_rhs = rhs[len(border) :]
    for i in range(len(border)):
        total = 0.0
        for level in range(len(inverse_diagonal)):
            total += border[i, level] * inverse_diagonal[level] * level_rhs[level]
        rhs[i] -= total
    solve_factorized(cholesky, rhs, indices, n_indices, workspace)
    for i in range(len(border)):
        rhs[i] = 0.0
    for index in range(n_indices):
        i = indices[index]
        value = rhs[i] = workspace[index]
        for level in range(len(inverse_diagonal)):
            level_rhs[level] -= border[i, level] * value
    for level in range(len(inverse_diagonal)):
        level_rhs[level] *= inverse_diagonal[level]
