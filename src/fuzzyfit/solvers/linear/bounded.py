"""Bounded-variable least squares (BVLS), solved exactly from weighted cross-products.

The cross-products are those of the features with each other and with the current residuals, so the
solution is an update to the parameters. Repeating the step is iterative refinement.
"""

from typing import Any

import numpy as np

from fuzzyfit.jit import jit_allocating, jit_inner, jit_kernel
from fuzzyfit.solvers.kernels.tiles import SHIFT
from fuzzyfit.solvers.linear.cholesky import solve_subset
from fuzzyfit.solvers.linear.design import BOUNDED, FREE, ZERO, KernelDesign
from fuzzyfit.solvers.linear.free import solve_free_step

# Branch-and-bound node limit. It is exhaustive for ten fuzzy inputs; after it, the incumbent stays.
MAX_SIGN_PATTERNS = 2048


@jit_kernel
def build_normal_equations(
    kernel_design: KernelDesign, cross_products: np.ndarray, hessian: np.ndarray, rhs: np.ndarray
) -> None:
    """Write `hessian` and `rhs`: an update d decreases the objective by 2 rhs'd - d' hessian d."""
    features = kernel_design.features
    starts = kernel_design.starts
    effects = kernel_design.effects
    directions = kernel_design.directions
    n_features = len(features)
    n_parts = directions.shape[1]
    n_bases = 2 * n_features

    # The products of [shifted features; unshifted features; residuals] with both sets of features.
    products = np.empty((n_bases + n_parts, n_bases))
    for i in range(n_features + n_parts):
        row = i if i < n_features else n_features + i
        for j in range(n_features):
            products[row, j] = cross_products[max(i, j), min(i, j)]
            products[row, n_features + j] = (
                products[row, j] + features[j, SHIFT] * cross_products[i, 0]
            )
        if i < n_features:
            for j in range(n_bases):
                products[n_features + i, j] = products[i, j] + features[i, SHIFT] * products[0, j]

    direction_gram = np.zeros((len(directions), len(directions)))
    for i in range(len(directions)):
        for j in range(len(directions)):
            for part in range(n_parts):
                direction_gram[i, j] += directions[i, part] * directions[j, part]

    for i in range(len(rhs)):
        rhs[i] = 0.0
        for j in range(i + 1):
            hessian[i, j] = 0.0
        for effect in range(starts[i], starts[i + 1]):
            direction = effects[effect, 0]
            basis = effects[effect, 1]
            for part in range(n_parts):
                rhs[i] += directions[direction, part] * products[n_bases + part, basis]
            for j in range(i + 1):
                for other_effect in range(starts[j], starts[j + 1]):
                    product = products[basis, effects[other_effect, 1]]
                    hessian[i, j] += direction_gram[direction, effects[other_effect, 0]] * product
        for j in range(i):
            hessian[j, i] = hessian[i, j]


@jit_inner
def _update_coordinate(
    hessian: np.ndarray, rhs: np.ndarray, theta: np.ndarray, index: int, delta: float
) -> float:
    """Add `delta` to `theta[index]`, update `rhs`, and return the decrease of the objective."""
    decrease = delta * (2 * rhs[index] - delta * hessian[index, index])
    theta[index] += delta
    for j in range(len(rhs)):
        rhs[j] -= delta * hessian[index, j]
    return decrease


@jit_allocating
def _solve_active_set(
    hessian: np.ndarray, rhs: np.ndarray, roles: np.ndarray, theta: np.ndarray
) -> float:
    """Minimise over `theta` in place, within its bounds. Return the decrease of the objective.

    Each iteration releases every bound that violates the KKT conditions. The objective never
    increases.
    """
    n_params = len(theta)
    cholesky = np.empty((n_params, n_params))
    step = np.empty(n_params)
    free_set = np.zeros(n_params, np.int64)
    decrease = 0.0
    objective_scale = 0.0  # the largest decrease that one coordinate could give
    for i in range(n_params):
        if roles[i] == ZERO and theta[i] != 0:
            decrease += _update_coordinate(hessian, rhs, theta, i, -theta[i])
        if hessian[i, i] > 0:
            objective_scale = max(objective_scale, rhs[i] / hessian[i, i] * rhs[i])
    for iteration in range(2 * n_params + 10):
        n_free: Any = np.int64(0)  # a literal 0 would compile `solve_subset` twice
        n_released = 0
        for i in range(n_params):
            if roles[i] != ZERO and hessian[i, i] > 0:
                is_free = roles[i] == FREE or theta[i] > 0
                if is_free or rhs[i] > 1e-13 * np.sqrt(hessian[i, i]) * np.sqrt(objective_scale):
                    free_set[n_free] = i
                    n_free += 1
                    n_released += not is_free
        if iteration > 0 and n_released == 0:
            break
        previous_decrease = decrease
        while n_free > 0:
            solve_subset(hessian, rhs, free_set, n_free, cholesky, step)
            step_length = 1.0
            for k in range(n_free):  # ratio test
                if roles[free_set[k]] == BOUNDED and step[k] < 0:
                    step_length = min(step_length, -theta[free_set[k]] / step[k])
            n_unblocked = 0
            for k in range(n_free):
                i = free_set[k]
                is_blocked = (
                    roles[i] == BOUNDED and step[k] < 0 and -theta[i] / step[k] <= step_length
                )
                if step_length > 0:
                    delta = -theta[i] if is_blocked else step_length * step[k]
                    decrease += _update_coordinate(hessian, rhs, theta, i, delta)
                if roles[i] == BOUNDED and (is_blocked or theta[i] < 0):
                    theta[i] = 0.0
                if not is_blocked:
                    free_set[n_unblocked] = i
                    n_unblocked += 1
            n_free = n_unblocked if step_length < 1 else 0
        if iteration > 0 and decrease - previous_decrease <= 1e-26 * objective_scale:
            break
    return decrease


@jit_inner
def _find_violated_pair(pairs: np.ndarray, theta: np.ndarray) -> tuple[int, int]:
    """Return the last pair with both parameters positive, larger first, or (-1, -1) if none."""
    for pair in range(len(pairs) - 1, -1, -1):
        positive = pairs[pair, 0]
        negative = pairs[pair, 1]
        if theta[positive] > 0 and theta[negative] > 0:
            if theta[positive] >= theta[negative]:
                return positive, negative
            return negative, positive
    return -1, -1


@jit_kernel
def solve_bounded_step(
    kernel_design: KernelDesign, cross_products: np.ndarray, theta: np.ndarray, scales: np.ndarray
) -> float:
    """Update `theta` in place to the optimum, given `cross_products` evaluated at `theta`.

    Return the decrease of the objective. `scales` receives the square root of the Hessian's
    diagonal. Depth-first branch and bound finds the signs of the fuzzy inputs' coefficients.
    """
    if kernel_design.is_free:
        return solve_free_step(kernel_design, cross_products, theta, scales)
    n_params = len(theta)
    hessian = np.empty((n_params, n_params))
    initial_rhs = np.empty(n_params)
    build_normal_equations(kernel_design, cross_products, hessian, initial_rhs)
    initial_theta = np.empty(n_params)
    candidate = np.empty(n_params)
    rhs = np.empty(n_params)
    role_stack = np.zeros((len(kernel_design.pairs) + 2, n_params), np.int64)
    for i in range(n_params):
        initial_theta[i] = theta[i]
        role_stack[0, i] = kernel_design.roles[i]
        scales[i] = np.sqrt(max(hessian[i, i], 0.0))
    best_decrease = -np.inf
    depth = 0
    for _ in range(MAX_SIGN_PATTERNS):
        for i in range(n_params):
            candidate[i] = initial_theta[i]
            rhs[i] = initial_rhs[i]
        decrease = _solve_active_set(hessian, rhs, role_stack[depth], candidate)
        larger, smaller = _find_violated_pair(kernel_design.pairs, candidate)
        if decrease > best_decrease and larger >= 0:
            for i in range(n_params):
                role_stack[depth + 1, i] = role_stack[depth, i]
            role_stack[depth, larger] = ZERO
            role_stack[depth + 1, smaller] = ZERO
            depth += 1
            continue
        if decrease > best_decrease:
            best_decrease = decrease
            for i in range(n_params):
                theta[i] = candidate[i]
        if depth == 0:
            break
        depth -= 1
    return best_decrease
