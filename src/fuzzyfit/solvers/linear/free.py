"""The least-squares step of the free spread model, in which each part has its own equation.

All parts share one Gram matrix, so the step is one factorisation of order n_terms with a
right-hand side for each direction. That is the minimum under any distance.

Coded levels are eliminated first. Vectors in this module are indexed by position: the terms that
have features, then the levels.
"""

from typing import Any

import numpy as np

from fuzzyfit.jit import jit_allocating, jit_inner
from fuzzyfit.solvers.linear.cholesky import (
    DAMPING,
    eliminate_levels,
    factorize_subset,
    solve_bordered,
    solve_factorized,
)
from fuzzyfit.solvers.linear.design import ZERO, KernelDesign


@jit_allocating
def solve_free_step(
    kernel_design: KernelDesign, cross_products: np.ndarray, theta: np.ndarray, scales: np.ndarray
) -> float:
    """Do what `solve_bounded_step` describes, for a design with `is_free`.

    Directions with different roles or penalties are fitted separately, each by its own (ridge)
    regression. The returned decrease excludes the penalties.
    """
    n_directions = len(kernel_design.directions)
    n_terms = len(theta) // n_directions
    n_levels = kernel_design.n_levels
    n_dense = n_terms - n_levels
    first_feature = len(kernel_design.features) - n_dense
    level_products = cross_products[len(cross_products) - n_levels - 1 :]
    gram = np.empty((n_dense, n_dense))
    border = np.empty((n_dense, n_levels))
    diagonal = np.empty(n_terms)
    for i in range(n_dense):
        for j in range(i + 1):
            gram[i, j] = gram[j, i] = cross_products[first_feature + i, first_feature + j]
        diagonal[i] = gram[i, i]
        for level in range(n_levels):
            border[i, level] = level_products[level, first_feature + i]
    for level in range(n_levels):
        diagonal[n_dense + level] = level_products[level, 0]
    direction_gram = np.zeros((n_directions, n_directions))
    rhs = np.empty((n_directions, n_terms))
    _project_on_directions(kernel_design, cross_products, direction_gram, rhs)
    steps = np.zeros((n_directions, n_terms))
    _solve_directions(kernel_design, gram, border, diagonal, rhs, theta, steps)

    decrease = 0.0
    gradient = np.empty(n_terms)
    for direction in range(n_directions):
        for position in range(n_terms):
            gradient[position] = 2 * rhs[direction, position]
        _subtract_product(gram, border, diagonal, steps[direction], gradient)
        for position in range(n_terms):
            for other in range(n_directions):
                step = direction_gram[direction, other] * steps[other, position]
                decrease += gradient[position] * step
            index = _get_term(kernel_design, n_dense, position) * n_directions + direction
            theta[index] += steps[direction, position]
            curvature = diagonal[position] * direction_gram[direction, direction]
            scales[index] = np.sqrt(max(curvature, 0.0))
    return decrease


@jit_inner
def _get_term(kernel_design: KernelDesign, n_dense: int, position: int) -> int:
    if position >= n_dense:
        return kernel_design.first_level + position - n_dense
    return position if position < kernel_design.first_level else position + kernel_design.n_levels


@jit_inner
def _subtract_product(
    gram: np.ndarray, border: np.ndarray, diagonal: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Subtract from `out` the product of the whole Gram matrix and `vector`."""
    n_dense, n_levels = border.shape
    level_vector = vector[n_dense:]
    level_out = out[n_dense:]
    for i in range(n_dense):
        total = 0.0
        for j in range(n_dense):
            total += gram[i, j] * vector[j]
        for level in range(n_levels):
            total += border[i, level] * level_vector[level]
            level_out[level] -= border[i, level] * vector[i]
        out[i] -= total
    for position in range(n_dense, n_dense + n_levels):
        out[position] -= diagonal[position] * vector[position]


@jit_allocating
def _project_on_directions(
    kernel_design: KernelDesign,
    cross_products: np.ndarray,
    direction_gram: np.ndarray,
    rhs: np.ndarray,
) -> None:
    """Write to `rhs` the products of the terms with the residuals' coordinate on each direction."""
    directions = kernel_design.directions
    n_directions, n_parts = directions.shape
    n_features = len(kernel_design.features)
    n_terms = rhs.shape[1]
    n_dense = n_terms - kernel_design.n_levels
    indices = np.zeros(n_directions, np.int64)
    for i in range(n_directions):
        indices[i] = i
        for j in range(n_directions):
            for part in range(n_parts):
                direction_gram[i, j] += directions[i, part] * directions[j, part]
    cholesky = np.empty((n_directions, n_directions))
    factorize_subset(direction_gram, indices, n_directions, cholesky)
    products = np.empty(n_directions)
    coordinates = np.empty(n_directions)
    for position in range(n_terms):
        for i in range(n_directions):
            products[i] = 0.0
        for part in range(n_parts):
            if position < n_dense:
                product = cross_products[n_features + part, n_features - n_dense + position]
            else:  # the last row is that of unseen levels
                row = len(cross_products) - 1 - n_terms + position
                product = cross_products[row, n_features + part]
            for i in range(n_directions):
                products[i] += directions[i, part] * product
        solve_factorized(cholesky, products, indices, n_directions, coordinates)
        for i in range(n_directions):
            rhs[i, position] = coordinates[i]


@jit_allocating
def _solve_directions(
    kernel_design: KernelDesign,
    gram: np.ndarray,
    border: np.ndarray,
    diagonal: np.ndarray,
    rhs: np.ndarray,
    theta: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Write each direction's update to `steps`, which must be zero on entry."""
    n_directions, n_terms = rhs.shape
    n_dense, n_levels = border.shape
    hessian = np.empty((n_dense, n_dense))
    cholesky = np.empty((n_dense, n_dense))
    active = np.zeros(n_dense, np.int64)
    inverse_diagonal = np.empty(n_levels)
    solution = np.empty(n_terms)
    workspace = np.empty(n_terms)
    for direction in range(n_directions):
        n_active: Any = np.int64(0)  # a literal 0 would compile `factorize_subset` twice
        has_reset = False
        for position in range(n_terms):
            index = _get_term(kernel_design, n_dense, position) * n_directions + direction
            penalty = kernel_design.penalties[index]
            workspace[position] = pivot = diagonal[position] + penalty
            solution[position] = rhs[direction, position] - penalty * theta[index]
            is_active = kernel_design.roles[index] != ZERO and diagonal[position] > 0
            if kernel_design.roles[index] == ZERO and theta[index] != 0:
                steps[direction, position] = -theta[index]
                has_reset = True
            if position >= n_dense:
                is_active = is_active and pivot > 1e-290
                inverse = 1 / (pivot + DAMPING * pivot) if is_active else 0.0
                inverse_diagonal[position - n_dense] = inverse
            elif is_active:
                active[n_active] = position
                n_active += 1
        if has_reset:
            _subtract_product(gram, border, diagonal, steps[direction], solution)
        if _needs_factorization(kernel_design, direction):
            for i in range(n_dense):
                for j in range(i):
                    hessian[i, j] = gram[i, j]
                hessian[i, i] = workspace[i]
            eliminate_levels(hessian, border, inverse_diagonal)
            factorize_subset(hessian, active, n_active, cholesky)
        solve_bordered(cholesky, border, inverse_diagonal, solution, active, n_active, workspace)
        for position in range(n_terms):
            steps[direction, position] += solution[position]


@jit_inner
def _needs_factorization(kernel_design: KernelDesign, direction: int) -> bool:
    """Return whether `direction` is the first, or has another matrix than the previous one."""
    if direction == 0:
        return True
    roles = kernel_design.roles
    penalties = kernel_design.penalties
    for index in range(direction, len(roles), len(kernel_design.directions)):
        if roles[index] != roles[index - 1] or penalties[index] != penalties[index - 1]:
            return True
    return False
