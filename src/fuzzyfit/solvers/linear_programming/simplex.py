"""Exact solution of a linear program by constraint generation and HiGHS's dual simplex method.

HiGHS solves the dual program on a small working set of equations, with the other dual variables
fixed. Equations that violate complementary slackness join the working set, until none does.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from fuzzyfit.errors import InputError
from fuzzyfit.solvers.linear_programming.equations import (
    LinearSystem,
    estimate_scale,
    subsample_indices,
)

BOX_RADIUS = 1e3  # bound on each variable's step in one HiGHS call, in multiples of `scale`
BOX_GROWTH = 30
MAX_BOX_EXPANSIONS = 70  # lets the box grow by 100 orders of magnitude
MAX_REFINEMENTS = 4
DUAL_TOLERANCE = 1e-8  # relative distance within which a dual variable is set to its bound


class SolverError(InputError):
    """A linear or quadratic program was not solved to optimality."""

    def __init__(self, *_: object) -> None:  # unpickling passes the message
        super().__init__(
            "The linear or quadratic program could not be solved to full precision. Check for "
            "values or weights that differ from the others by many orders of magnitude, and for "
            "nearly collinear inputs.",
            "program_not_solved",
        )


@dataclass(frozen=True)
class LinearProgram:
    """Minimise `cost @ theta + sum(max(dual_lower * r, dual_upper * r))` over the residuals r.

    An absolute deviation has `dual_lower = -dual_upper`. A constraint `r <= 0` has
    `dual_lower = 0` and `dual_upper = inf`.
    """

    system: LinearSystem
    dual_lower: np.ndarray  # (n_equations,)
    dual_upper: np.ndarray  # (n_equations,)
    cost: np.ndarray  # (n_variables,)

    def find_violations(
        self, residuals: np.ndarray, duals: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """Return the indices of the equations that violate complementary slackness."""
        violates_upper = (residuals > tolerance) & (duals < self.dual_upper)
        violates_lower = (residuals < -tolerance) & (duals > self.dual_lower)
        return np.flatnonzero(violates_upper | violates_lower)


@dataclass(frozen=True)
class SimplexResult:
    """An optimal vertex of a `LinearProgram`."""

    theta: np.ndarray
    duals: np.ndarray
    working_set: np.ndarray  # indices of the equations that were passed to HiGHS
    active_bounds: np.ndarray  # mask of the variables whose bound has a positive multiplier


class _SubproblemResult(NamedTuple):
    step: np.ndarray
    duals: np.ndarray
    is_box_active: bool


def solve_simplex(
    program: LinearProgram,
    theta: np.ndarray,
    duals: np.ndarray,
    working_set: np.ndarray,
    scale: float,
    max_duality_gap: float = 0.0,
    max_box_expansions: int = MAX_BOX_EXPANSIONS,
) -> SimplexResult:
    """Return an optimal vertex, starting from `theta`, whose error is of the order of `scale`.

    HiGHS has absolute tolerances, so it solves for the step from `theta` in multiples of `scale`.
    Iterative refinement reduces `scale` until only rounding error remains. The `duals` outside
    `working_set` may leave a duality gap of `max_duality_gap`. Raises `SolverError` if the trust
    box needs more than `max_box_expansions` expansions.
    """
    system = program.system
    duals = duals.copy()
    batch_size = 2 * len(theta) + 20
    n_expansions = 0
    n_refinements = 0
    while n_expansions <= max_box_expansions:
        duals[working_set] = 0.0
        subproblem = _build_subproblem(program, duals, working_set)
        matrix = subproblem.system.to_dense()
        row_norms = np.maximum(np.abs(matrix).sum(axis=1), 1e-3)
        result = _solve_subproblem(subproblem, matrix, row_norms, theta, scale)
        if result is None:
            scale *= BOX_GROWTH
            n_expansions += 1
            continue
        candidate = theta + scale * result.step
        duals[working_set] = result.duals[: len(working_set)]

        violations, residuals, duality_gap = _check_fixed_duals(
            program, candidate, duals, working_set
        )
        if duality_gap > max_duality_gap:
            additions = select_violations(violations, np.abs(residuals), batch_size)
            working_set = np.union1d(working_set, additions)
            batch_size += batch_size // 3
            continue

        theta = candidate
        residuals = subproblem.system.compute_residuals(theta) / row_norms
        tolerance = system.compute_tolerance(theta)
        violations = subproblem.find_violations(residuals, result.duals, tolerance)
        if result.is_box_active:
            scale *= BOX_GROWTH
            n_expansions += 1
        elif len(violations) and n_refinements < MAX_REFINEMENTS:
            scale = 30 * float(np.abs(residuals[violations]).max())
            n_refinements += 1
        else:
            active_bounds = system.nonnegative.copy()
            active_bounds[system.nonnegative] = result.duals[len(working_set) :] > 0
            theta[system.nonnegative & (active_bounds | (theta < 0))] = 0.0
            return SimplexResult(theta, duals, working_set, active_bounds)
    raise SolverError


def select_violations(indices: np.ndarray, magnitudes: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` of `indices` with the largest `magnitudes`, and a subsample of `count`.

    The largest violations alone may be duplicates, or all belong to one category.
    """
    if len(indices) <= 2 * count:
        return indices
    largest = indices[np.argpartition(magnitudes, -count)[-count:]]
    return np.union1d(largest, subsample_indices(indices, count))


def _build_subproblem(
    program: LinearProgram, fixed_duals: np.ndarray, working_set: np.ndarray
) -> LinearProgram:
    """Restrict `program` to `working_set` and the bounds. `fixed_duals` move into the cost."""
    subsystem = program.system.take(working_set).with_bound_equations()
    n_bounds = len(subsystem) - len(working_set)
    dual_lower = np.append(program.dual_lower[working_set], np.zeros(n_bounds))
    dual_upper = np.append(program.dual_upper[working_set], np.full(n_bounds, np.inf))
    cost = program.cost
    if fixed_duals.any():
        cost = cost - program.system.rmatvec(fixed_duals)
    return LinearProgram(subsystem, dual_lower, dual_upper, cost)


def _check_fixed_duals(
    program: LinearProgram, theta: np.ndarray, duals: np.ndarray, working_set: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the violations outside `working_set`, their residuals and their duality gap."""
    residuals = program.system.compute_residuals(theta)
    residuals[working_set] = 0.0
    violations = program.find_violations(residuals, duals, program.system.compute_tolerance(theta))
    residuals = residuals[violations]
    complementary_duals = np.where(
        residuals > 0, program.dual_upper[violations], program.dual_lower[violations]
    )
    duality_gap = (complementary_duals - duals[violations]) @ residuals
    return violations, residuals, duality_gap


def _solve_subproblem(
    subproblem: LinearProgram,
    matrix: np.ndarray,
    row_norms: np.ndarray,
    theta: np.ndarray,
    scale: float,
) -> _SubproblemResult | None:
    """Solve with the rows of the dense `matrix` divided by `row_norms`, and unscale the duals."""
    residuals = subproblem.system.compute_residuals(theta) / row_norms / scale
    lower = subproblem.dual_lower * row_norms
    upper = subproblem.dual_upper * row_norms
    result = _solve_dual(matrix / row_norms[:, None], residuals, lower, upper, subproblem.cost)
    if result is None:
        return None
    # A dual at its bound must equal that bound exactly after unscaling.
    duals = np.select(
        [result.duals == lower, result.duals == upper],
        [subproblem.dual_lower, subproblem.dual_upper],
        result.duals / row_norms,
    )
    return result._replace(duals=duals)


def _solve_dual(
    matrix: np.ndarray,
    residuals: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    cost: np.ndarray,
) -> _SubproblemResult | None:
    """Solve the dual program with HiGHS. Return None if it reports no optimum.

    The trust box keeps a subproblem with too few equations bounded. The rows of `matrix` have
    1-norms of at most 1, so a residual larger than the box keeps its sign and can be clipped.
    """
    n_equations, n_variables = matrix.shape
    finite_upper = upper[upper < np.inf]
    dual_scale = estimate_scale(finite_upper if len(finite_upper) else cost)
    bounds = np.tile((0.0, np.inf), (n_equations + 2 * n_variables, 1))
    bounds[:n_equations, 0] = lower / dual_scale
    bounds[:n_equations, 1] = upper / dual_scale
    clipped_residuals = np.clip(residuals, -2 * BOX_RADIUS, 2 * BOX_RADIUS)
    identity = np.eye(n_variables)
    for tolerance in (1e-9, 1e-7):
        result = linprog(
            np.append(-clipped_residuals, np.full(2 * n_variables, BOX_RADIUS)),
            A_eq=np.hstack([matrix.T, identity, -identity]),
            b_eq=cost / dual_scale,
            bounds=bounds,
            method="highs-ds",
            options={
                "presolve": False,
                "primal_feasibility_tolerance": tolerance,
                "dual_feasibility_tolerance": tolerance,
            },
        )
        if result.status == 0:
            duals = result.x[:n_equations] * dual_scale
            box_multipliers = result.x[n_equations:]
            return _SubproblemResult(
                step=-result.eqlin.marginals,
                duals=_round_to_bounds(duals, lower, upper, DUAL_TOLERANCE * dual_scale),
                is_box_active=bool(box_multipliers.max(initial=0) > DUAL_TOLERANCE),
            )
    return None


def _round_to_bounds(
    values: np.ndarray, lower: np.ndarray, upper: np.ndarray, tolerance: float
) -> np.ndarray:
    """Replace each value that is beyond a bound, or within `tolerance` of it, by that bound."""
    nearest_bound = np.where(values - lower < upper - values, lower, upper)
    is_at_bound = np.abs(values - nearest_bound) < tolerance
    is_infeasible = (values < lower) | (values > upper)
    return np.where(is_at_bound | is_infeasible, nearest_bound, values)
