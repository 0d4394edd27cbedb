"""Approximate least absolute deviations by Mehrotra's predictor-corrector interior-point method.

Its cost is linear in the number of equations even when many residuals are zero, a degeneracy that
stalls the simplex method. It also gives those equations feasible dual variables.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg.lapack import dposv

from fuzzyfit.solvers.linear_programming.equations import LinearSystem
from fuzzyfit.solvers.linear_programming.simplex import LinearProgram

MAX_ITERATIONS = 60
MAX_SCALED_RESIDUAL = 1e6  # larger residuals are clipped
FRACTION_TO_BOUNDARY = 0.9995
_SLACK_SIGNS = np.array([[-1.0], [1.0]])  # derivative of each dual slack by the dual variable


class InteriorPointResult(NamedTuple):
    """An approximate primal-dual solution."""

    theta: np.ndarray
    duals: np.ndarray
    is_bounded: bool  # False if the program appears to be unbounded


class _SearchDirection(NamedTuple):
    theta: np.ndarray
    fitted: np.ndarray  # A @ theta
    primal: np.ndarray
    dual_slack: np.ndarray
    primal_step_length: float
    dual_step_length: float


def solve_interior_point(
    program: LinearProgram, theta: np.ndarray, scale: float, rtol: float = 1e-9
) -> InteriorPointResult:
    """Minimise `program.cost @ theta + program.dual_upper @ abs(residuals)` approximately.

    The error of the initial `theta` is of the order of `scale`. The iteration stops when the
    duality gap per equation is `rtol` times the mean absolute residual, plus rounding error.
    """
    system = program.system
    n_equations = len(system)
    tolerance = system.compute_tolerance(theta)
    atol = (tolerance + 1e-4 * rtol * scale) / scale * n_equations
    mean_weight = program.dual_upper.mean()
    weights = program.dual_upper / mean_weight

    augmented = system.with_bound_equations()
    residuals = augmented.compute_residuals(theta)
    residuals[np.abs(residuals) <= tolerance] = 0.0
    residuals = np.clip(residuals / scale, -MAX_SCALED_RESIDUAL, MAX_SCALED_RESIDUAL)
    divergence_limit = 30 * (weights @ np.abs(residuals[:n_equations]) + n_equations)

    primal, dual_slack = _initialize_iterates(residuals, weights)
    dual_lower = np.append(-weights, np.zeros(len(augmented) - n_equations))
    initial_duals = dual_lower + dual_slack[1]
    initial_infeasibility = program.cost / mean_weight - augmented.rmatvec(initial_duals)
    infeasible_fraction = 1.0  # the dual infeasibility, relative to its initial value
    total_step = np.zeros(len(theta))
    for _ in range(MAX_ITERATIONS):
        duality_gap = np.vdot(primal, dual_slack)
        magnitudes = np.abs(residuals[:n_equations])
        max_duality_gap = rtol * (weights @ np.minimum(magnitudes, 1)) + atol
        has_converged = duality_gap <= max_duality_gap and infeasible_fraction < 1e-6
        has_diverged = not weights @ magnitudes < divergence_limit  # true for NaN too
        if has_converged or has_diverged:
            break
        infeasibility = infeasible_fraction * initial_infeasibility
        direction = _compute_search_direction(
            augmented, residuals, primal, dual_slack, duality_gap, infeasibility
        )
        if direction is None:
            break
        dual_slack += direction.dual_step_length * direction.dual_slack
        primal += direction.primal_step_length * direction.primal
        residuals -= direction.primal_step_length * direction.fitted
        total_step += direction.primal_step_length * direction.theta
        infeasible_fraction *= 1 - direction.dual_step_length
        del direction  # reduces peak memory

    duals = mean_weight * np.clip(dual_slack[1, :n_equations] - weights, -weights, weights)
    theta = theta + scale * total_step
    theta = np.where(system.nonnegative, np.maximum(theta, 0), theta)
    return InteriorPointResult(theta, duals, is_bounded=infeasible_fraction < 1e-3)


def _initialize_iterates(
    residuals: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the primal variables and the dual slacks, both of shape (2, len(residuals)).

    Row 0 holds a residual's positive part and its dual's slack to the upper bound. Row 1 holds the
    negative part and the slack to the lower bound. The bound equations follow the weighted ones,
    and their duals have no effective upper bound.
    """
    n_equations = len(weights)
    primal = np.maximum((residuals, -residuals), 0) + 0.5
    primal[0, n_equations:] = 1e-12
    dual_slack = np.ones((2, len(residuals)))
    dual_slack[:, :n_equations] = weights
    dual_slack[0, n_equations:] = 1e12
    return primal, dual_slack


def _compute_search_direction(
    system: LinearSystem,
    residuals: np.ndarray,
    primal: np.ndarray,
    dual_slack: np.ndarray,
    duality_gap: float,
    infeasibility: np.ndarray,
) -> _SearchDirection | None:
    """Return the predictor-corrector direction, or None if the normal equations are singular."""
    inverse_slack = 1 / dual_slack
    ratios = primal * inverse_slack
    diagonal_scaling = 1 / (ratios[0] + ratios[1])
    gram = system.compute_gram(diagonal_scaling)
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.diagonal() + 1e-10

    def solve_newton_system(
        rhs: np.ndarray, centering: np.ndarray | float
    ) -> tuple[_SearchDirection, int]:
        _, theta_step, info = dposv(gram, system.rmatvec(diagonal_scaling * rhs) - infeasibility)
        fitted_step = system.matvec(theta_step)
        slack_step = _SLACK_SIGNS * (diagonal_scaling * (rhs - fitted_step))
        primal_step = centering - primal - ratios * slack_step
        direction = _SearchDirection(
            theta=theta_step,
            fitted=fitted_step,
            primal=primal_step,
            dual_slack=slack_step,
            primal_step_length=_compute_step_length(primal_step / primal),
            dual_step_length=_compute_step_length(slack_step * inverse_slack),
        )
        return direction, info

    predictor, _ = solve_newton_system(residuals, 0.0)
    predicted_gap = np.vdot(
        primal + predictor.primal_step_length * predictor.primal,
        dual_slack + predictor.dual_step_length * predictor.dual_slack,
    )
    barrier_parameter = (predicted_gap / duality_gap) ** 3 * duality_gap / dual_slack.size
    centering = (barrier_parameter - predictor.primal * predictor.dual_slack) * inverse_slack
    del predictor  # reduces peak memory
    corrector, info = solve_newton_system(residuals - centering[0] + centering[1], centering)
    if info != 0 or not np.isfinite(corrector.theta).all():
        return None
    return corrector


def _compute_step_length(relative_step: np.ndarray) -> float:
    """Return the largest step length up to 1 that keeps positive variables strictly positive."""
    return 1 / max(1.0, -relative_step.min() / FRACTION_TO_BOUNDARY)
