"""Weighted least squares on a linear design."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzyfit.solvers.linear.bounded import solve_bounded_step
from fuzzyfit.solvers.linear.collinearity import drop_collinear_terms
from fuzzyfit.solvers.linear.design import KernelDesign, LinearDesign, build_linear_design
from fuzzyfit.solvers.linear.statistics import SufficientStatistics, compute_sufficient_statistics
from fuzzyfit.solvers.sources import BlockSource

MAX_REFINEMENT_STEPS = 20


@dataclass(frozen=True)
class LinearFit:
    """The parameters of a fitted design, and their weighted sum of squared distances."""

    design: LinearDesign
    theta: np.ndarray
    objective: float

    @property
    def coefficients(self) -> np.ndarray:
        return self.design.to_coefficients(self.theta)


def prepare_design(
    source: BlockSource, **options: Any
) -> tuple[LinearDesign, SufficientStatistics]:
    """Return the design of `source` without collinear terms, and its statistics at theta = 0.

    `options` are passed to `build_linear_design`.
    """
    design = build_linear_design(source.schema, source.profile, **options)
    statistics = _compute_statistics(source, design, np.zeros(design.size))
    return drop_collinear_terms(design, source, statistics.cross_products[0]), statistics


def solve_step(
    theta: np.ndarray, kernel_design: KernelDesign, cross_products: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the optimum and the objective's decrease, given `cross_products` at `theta`."""
    optimum = theta.copy()
    decrease = solve_bounded_step(kernel_design, cross_products, optimum, np.empty(len(theta)))
    return optimum, decrease


def fit_least_squares(
    source: BlockSource,
    design: LinearDesign,
    initial_statistics: SufficientStatistics | None = None,
) -> LinearFit:
    """Solve the normal equations, then refine the solution, usually in one more pass.

    `initial_statistics`, evaluated at theta = 0, saves the first pass.
    """
    theta = np.zeros(design.size)
    statistics = initial_statistics or _compute_statistics(source, design, theta)
    absolute_tolerance = 1e-30 * statistics.objective
    theta, decrease = solve_step(theta, design.kernel_design, statistics.cross_products[0])
    for _ in range(MAX_REFINEMENT_STEPS):
        statistics = _compute_statistics(source, design, theta)
        theta, decrease = solve_step(theta, design.kernel_design, statistics.cross_products[0])
        if abs(decrease) <= 1e-12 * statistics.objective + absolute_tolerance:
            break
    return LinearFit(design, theta, max(statistics.objective - decrease, 0.0))


def _compute_statistics(
    source: BlockSource, design: LinearDesign, theta: np.ndarray
) -> SufficientStatistics:
    return source.map_reduce(compute_sufficient_statistics, design.kernel_design, theta[None])
