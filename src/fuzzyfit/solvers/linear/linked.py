"""Least squares with a crisp equation for each part of the response, and a link for the widths."""

from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.linear.design import ZERO, KernelDesign, LinearDesign
from fuzzyfit.solvers.linear.statistics import SufficientStatistics, compute_sufficient_statistics
from fuzzyfit.solvers.sources import BlockSource

# A distance adds centres to log widths, and smaller centres would lose their digits in that sum.
_MIN_MIXED_MAGNITUDE = 1e-3


@dataclass(frozen=True)
class LinkedFit:
    coefficients: np.ndarray  # (n_parts, n_terms), of any sign
    objective: float


def fit_linked(
    source: BlockSource, design: LinearDesign, metric: np.ndarray, log_offset: float | None
) -> LinkedFit:
    """Fit least squares under the distance matrix `metric`, on the crisp `design`.

    With a `log_offset`, each width is fitted as log(width + log_offset). With None, each width is
    a linear function of the fitted centre.
    """
    is_active = design.kernel_design.roles != ZERO
    basis = design.build_effect_tensor()[is_active, 0]  # (n_active_terms, n_features)
    n_parts = len(metric)
    n_features = basis.shape[1]
    solver_metric = metric
    if log_offset is not None and source.profile.magnitude[-n_parts] < _MIN_MIXED_MAGNITUDE:
        solver_metric = np.eye(n_parts)

    def compute_statistics(coef: np.ndarray, metric: np.ndarray) -> SufficientStatistics:
        kernel_design = _build_multioutput_design(design.kernel_design, metric)
        thetas = (coef @ basis).reshape(1, -1)
        return source.map_reduce(_compute_linked_statistics, kernel_design, thetas, log_offset)

    # All parts share their inputs, so the unconstrained optimum is OLS under any metric.
    coef = np.zeros((n_parts, len(basis)))
    for _ in range(2):  # the second step is iterative refinement
        cross_products = compute_statistics(coef, solver_metric).cross_products[0]
        lower_triangle = np.tril(cross_products[:n_features, :n_features])
        gram = basis @ (lower_triangle + np.tril(lower_triangle, -1).T) @ basis.T
        residual_products = cross_products[n_features : n_features + n_parts, :n_features]
        rhs = np.linalg.solve(solver_metric, residual_products) @ basis.T
        norms = np.sqrt(gram.diagonal())
        coef += rhs / norms @ np.linalg.pinv(gram / norms / norms[:, None]) / norms
    if log_offset is None:
        _reduce_to_rank_one(coef, gram, metric, design.intercept)
    part_thetas = np.zeros((n_parts, design.size))
    part_thetas[:, is_active] = coef
    coefficients = np.vstack([design.to_coefficients(theta) for theta in part_thetas])
    return LinkedFit(coefficients, compute_statistics(coef, metric).objective)


def _reduce_to_rank_one(
    coef: np.ndarray, gram: np.ndarray, metric: np.ndarray, intercept: bool
) -> None:
    """Apply reduced-rank regression to `coef` in place. The leading eigenvector is optimal."""
    slopes = coef[:, int(intercept) :]
    if intercept:
        means = gram[0, 1:] / gram[0, 0]
        gram = gram[1:, 1:] - np.outer(gram[0, 1:], means)
    metric_slopes = metric @ slopes
    # Scaling by a power of two is exact, and keeps the squares of tiny slopes from underflowing.
    _, exponent = np.frexp(np.abs(metric_slopes).max(initial=0))
    scaled_slopes = np.ldexp(metric_slopes, -exponent)
    _, eigenvectors = np.linalg.eigh(scaled_slopes @ gram @ scaled_slopes.T)
    direction = eigenvectors[:, -1]
    rank_one_slopes = np.outer(np.linalg.solve(metric, direction), direction @ metric_slopes)
    if intercept:
        coef[:, 0] += (slopes - rank_one_slopes) @ means
    slopes[:] = rank_one_slopes


def _build_multioutput_design(crisp_design: KernelDesign, metric: np.ndarray) -> KernelDesign:
    """Return a design with one parameter for each (part, feature) pair."""
    effects = np.indices((len(metric), len(crisp_design.features))).reshape(2, -1).T.copy()
    return crisp_design._replace(
        starts=np.arange(len(effects) + 1),
        effects=effects,
        directions=metric.T.copy(),
        metric=metric,
    )


def _compute_linked_statistics(
    block: Block, kernel_design: KernelDesign, thetas: np.ndarray, log_offset: float | None
) -> SufficientStatistics:
    if log_offset is not None:
        log_widths = np.log(block.y[1:] + log_offset)
        block = replace(block, y=np.vstack([block.y[:1], log_widths]))
    return compute_sufficient_statistics(block, kernel_design, thetas)
