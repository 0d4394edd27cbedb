"""Possibilistic regression: the narrowest linear model whose cuts include those of every sample.

Hung and Yang detect outliers by omitting one sample at a time, which suffers from masking. Here a
large residual from a median regression also makes a sample a candidate outlier, and a candidate
is readmitted if it is close to the band that is fitted to the inliers.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.reference import REFERENCES
from fuzzyfit.solvers.linear_programming.absolute_regression import fit_least_absolute
from fuzzyfit.solvers.linear_programming.equations import ScaledData, subsample_indices
from fuzzyfit.solvers.linear_programming.quadratic import (
    regularize_hessian,
    select_least_squares_optimum,
    solve_quadratic_program,
)
from fuzzyfit.solvers.linear_programming.simplex import (
    LinearProgram,
    SimplexResult,
    select_violations,
    solve_simplex,
)
from fuzzyfit.solvers.weighted import compute_weighted_median

OUTLIER_THRESHOLD = 5.0  # in median absolute residuals; 3.4 standard deviations of normal noise
INFLUENCE_THRESHOLD = 3.0  # factor by which an influential sample widens the others' band
READMISSION_MARGIN = 0.25  # largest violation of a readmitted sample, relative to the half-width
MAX_RESTARTS = 4
MAX_WIDTH_RATIO = 1e3  # of a start to the solution; the rounding error grows with it
SMALL_PROGRAM_SIZE = 20_000  # matrix entries up to which constraint generation saves no time
MAX_READMISSION_ROUNDS = 4  # without a limit, a chain of outliers could be readmitted one by one


def build_cut_functionals(kind: Kind, levels: tuple[float, float]) -> np.ndarray:
    """Return the functionals (n_endpoints, n_parts) for the endpoints of the core and the cuts.

    They come in pairs: the negated lower endpoint, then the upper endpoint. `levels` has the cut
    level of each layer. One number includes another if none of its functionals is smaller.
    """
    identity = np.eye(len(kind.parts))
    center = identity[0]
    core = identity[1] if kind.core else 0.0
    functionals = [core - center, core + center] if kind.core else []
    for sides, level in zip(kind.sides, levels):
        for sign, side, reference in zip((-1, 1), sides, kind.reference):
            with np.errstate(divide="ignore"):
                spread_factor = REFERENCES[reference].inverse(np.array(level))
            if np.isinf(spread_factor):
                raise InputError(
                    f"Numbers with {reference} sides have unbounded cuts at h=0. Set h above 0, "
                    "such as 0.1, or use least-squares.",
                    "unbounded_cut",
                    reference=reference,
                )
            functionals.append(sign * center + core + spread_factor * identity[side])
    return np.array(functionals)


def _build_half_width_functional(kind: Kind) -> np.ndarray:
    """Return the functional (n_parts,) that sums the half-widths of the core and of each layer."""
    functional = np.full(len(kind.parts), 0.5)
    functional[0] = 0.0
    if kind.core:
        functional[1] = 1.0 + kind.layers
    return functional


@dataclass(frozen=True)
class InclusionProblem:
    """Minimise the weighted sum of half-widths, subject to including every sample's cuts."""

    data: ScaledData
    cut_functionals: np.ndarray  # from `build_cut_functionals`

    @cached_property
    def half_width_matrix(self) -> np.ndarray:
        """The fitted half-widths are `theta @ half_width_matrix @ data.features`."""
        return _build_half_width_functional(self.data.design.schema.kind) @ self.data.effect_tensor

    @cached_property
    def program(self) -> LinearProgram:
        system = self.data.build_system(self.cut_functionals)
        return LinearProgram(
            system,
            dual_lower=np.broadcast_to(0.0, len(system)),
            dual_upper=np.broadcast_to(np.inf, len(system)),
            cost=self._compute_cost(self.data.weights),
        )

    @cached_property
    def vertex(self) -> SimplexResult:
        """An optimal vertex of `program`."""
        system = self.program.system
        theta = self._compute_initial_theta()
        residuals = system.compute_residuals(theta)
        working_set = self._select_working_set(residuals)
        scale = float(np.abs(residuals).max()) + system.compute_tolerance(theta)
        duals = np.zeros(len(system))
        return solve_simplex(self.program, theta, duals, working_set, scale or 1.0)

    def solve(self) -> tuple[np.ndarray, float]:
        """Return the optimal theta and the objective. Ties are broken by least squares."""
        system = self.data.build_system(np.eye(self.data.n_parts))
        weights = np.tile(self.data.weights, self.data.n_parts)
        theta = select_least_squares_optimum(self.program, self.vertex, system, weights)
        return theta, float(self.program.cost @ theta)

    def compute_objective_without(self, sample_indices: np.ndarray) -> float:
        """Return the optimal objective when the samples at `sample_indices` are omitted."""
        dual_upper = np.full((len(self.cut_functionals), len(self.data)), np.inf)
        dual_upper[:, sample_indices] = 0.0
        weights = self.data.weights.copy()
        weights[sample_indices] = 0.0
        cost = self._compute_cost(weights)
        program = replace(self.program, dual_upper=dual_upper.ravel(), cost=cost)

        start = self.vertex
        working_set = start.working_set[program.dual_upper[start.working_set] > 0]
        duals = np.zeros(dual_upper.size)
        scale = self._compute_mean_half_width(start.theta)
        result = solve_simplex(program, start.theta, duals, working_set, scale)
        return float(cost @ result.theta)

    def solve_quadratic(
        self, residual_weight: float, width_weight: float, epsilon: float
    ) -> tuple[np.ndarray, float]:
        """Return the optimal theta and the objective of Lee and Tanaka's quadratic program.

        The objective is `residual_weight` times the squared residuals of the centres, plus
        `width_weight` times the half-widths, plus `epsilon` times the squared coefficient spreads.
        """
        data = self.data
        center_system = data.build_system(data.center_functional)
        gram = residual_weight * center_system.compute_gram(data.weights)
        cost = width_weight * self.program.cost
        total_weight = data.weights.sum()
        theta = self._compute_initial_theta()
        for _ in range(MAX_RESTARTS):
            residuals = center_system.compute_residuals(theta)
            if np.abs(residuals).max() <= center_system.compute_tolerance(theta):
                return np.where(data.nonnegative, 0.0, theta), 0.0  # a crisp model fits exactly
            start, working_set = self._make_feasible_start(theta)
            scale = self._compute_mean_half_width(start)
            curvature_scale = (residual_weight + width_weight / scale) * total_weight
            penalty = _build_spread_penalty(data, epsilon, max_diagonal=1e8 * curvature_scale)
            negative_gradient = residual_weight * center_system.rmatvec(data.weights * residuals)
            negative_gradient -= cost / 2 + penalty @ start
            theta = solve_quadratic_program(
                self.program,
                start,
                working_set,
                self.program.dual_lower,  # makes every inclusion constraint an inequality
                regularize_hessian(gram + penalty, curvature_scale),
                negative_gradient,
                np.eye(len(cost)),
                scale,
            )
            if scale <= MAX_WIDTH_RATIO * self._compute_mean_half_width(theta):
                break

        squared_error = data.weights @ center_system.compute_residuals(theta) ** 2
        objective = residual_weight * squared_error + cost @ theta + theta @ penalty @ theta
        return theta, float(objective)

    def _make_feasible_start(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `theta` with its spreads increased to include every sample, and a working set."""
        system = self.program.system
        residuals = system.compute_residuals(theta)
        direction = system.nonnegative.astype(float)
        slopes = system.matvec(direction)
        increments = np.divide(residuals, slopes, out=np.zeros(len(slopes)), where=slopes > 0)
        start = theta + increments.max(initial=0.0) * direction
        if len(system) * len(theta) <= SMALL_PROGRAM_SIZE:
            return start, np.arange(len(system))
        return start, self._select_working_set(residuals)

    def _select_working_set(self, residuals: np.ndarray) -> np.ndarray:
        """Return the indices of the constraints with the largest `residuals` at each endpoint."""
        n_samples = len(self.data)
        sample_indices = np.arange(n_samples)
        batch_size = 2 * self.data.n_variables + 10
        working_sets = [
            block_index * n_samples + select_violations(sample_indices, block_residuals, batch_size)
            for block_index, block_residuals in enumerate(residuals.reshape(-1, n_samples))
        ]
        return np.concatenate(working_sets)

    def _compute_cost(self, weights: np.ndarray) -> np.ndarray:
        return self.half_width_matrix @ (self.data.features @ weights)

    def _compute_initial_theta(self) -> np.ndarray:
        """Return a least-squares fit to the centres of a subsample, with zero widths."""
        data = self.data
        is_free = ~data.nonnegative
        subsample = subsample_indices(np.arange(len(data)), 50 * data.n_variables)
        system = data.build_system(data.center_functional, is_free).take(subsample)
        theta = np.zeros(data.n_variables)
        theta[is_free] = np.linalg.lstsq(system.to_dense(), system.target, rcond=1e-8)[0]
        return theta

    def _compute_mean_half_width(self, theta: np.ndarray) -> float:
        """Return the mean half-width, made positive so that it can serve as a scale."""
        mean = float(self.program.cost @ theta / self.data.weights.sum())
        return (mean + self.program.system.compute_tolerance(theta)) or 1.0


def _build_spread_penalty(data: ScaledData, epsilon: float, max_diagonal: float) -> np.ndarray:
    """Return P such that `theta @ P @ theta` is `epsilon` times the sum of squared spreads.

    An input with tiny values gets a huge penalty. Capping it at `max_diagonal` keeps the program
    well conditioned, and that input's spread is still 0 to eight digits.
    """
    design = data.design
    spread_gram = design.loadings[:, 1:] @ design.loadings[:, 1:].T
    spread_gram *= design.terms[:, None] == design.terms
    penalty = epsilon * data.to_design.T @ spread_gram @ data.to_design
    shrinkage = np.sqrt(max_diagonal / np.maximum(penalty.diagonal(), max_diagonal))
    penalty *= shrinkage * shrinkage[:, None]
    return penalty


@dataclass(frozen=True)
class InlierFit:
    """The solution of an `InclusionProblem` without its outliers."""

    theta: np.ndarray
    objective: float  # over the inliers
    inlier_mask: np.ndarray  # (n_samples,)
    outlier_scores: np.ndarray  # (n_samples,) relative decrease of the objective on omission


def solve_without_outliers(problem: InclusionProblem) -> InlierFit:
    """Detect the outliers, and solve `problem` for the other samples."""
    data = problem.data
    system = problem.program.system
    scores, is_influential = _compute_omission_scores(problem)
    inlier_mask = ~(is_influential | _detect_large_residuals(data))
    if not inlier_mask.any():
        inlier_mask[:] = True
    n_rounds = 0
    while True:
        inlier_problem = problem if inlier_mask.all() else replace(problem, data=data[inlier_mask])
        theta, objective = inlier_problem.solve()
        violations = system.compute_residuals(theta).reshape(-1, len(data)).max(axis=0)
        outer_endpoints = system.matvec(theta).reshape(-1, len(data))[-2:]
        half_widths = outer_endpoints.mean(axis=0)  # the lower endpoint is negated
        relative_margin = READMISSION_MARGIN if n_rounds < MAX_READMISSION_ROUNDS else 0.0
        margin = (relative_margin + 1e-9) * half_widths + system.compute_tolerance(theta)
        is_readmitted = (violations <= margin) & ~inlier_mask
        if not is_readmitted.any():
            return InlierFit(theta, objective, inlier_mask, scores)
        inlier_mask |= is_readmitted
        n_rounds += 1


def _compute_omission_scores(problem: InclusionProblem) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's `1 - objective without it / objective`, and a mask of the influential.

    Only samples with an active constraint need a refit, in which their duplicates are omitted too.
    Any other sample's score is its own fraction of the objective.
    """
    data = problem.data
    vertex = problem.vertex
    contributions = data.weights * (vertex.theta @ problem.half_width_matrix @ data.features)
    objective = contributions.sum()
    total_weight = data.weights.sum()
    is_influential = np.zeros(len(data), bool)
    if objective <= problem.program.system.compute_tolerance(vertex.theta) * total_weight:
        return np.zeros(len(data)), is_influential

    scores = contributions / objective
    # A band that is fitted to few samples can be narrow by chance.
    has_enough_samples = _count_observations(data) >= 5 * (data.design.rank + 1)
    for sample_index in np.unique(np.flatnonzero(vertex.duals) % len(data)):
        duplicates = _find_duplicates(data, sample_index)
        refit_objective = problem.compute_objective_without(duplicates)
        scores[duplicates] = max(1 - refit_objective / objective, 0.0)
        if has_enough_samples and data.weights[duplicates].sum() < total_weight / 4:
            remaining_objective = objective - contributions[duplicates].sum()
            is_influential[duplicates] = INFLUENCE_THRESHOLD * refit_objective < remaining_objective
    return scores, is_influential


def _find_duplicates(data: ScaledData, sample_index: int) -> np.ndarray:
    """Return the indices of all samples that equal the one at `sample_index`, itself included."""
    indices = np.flatnonzero(data.y[0] == data.y[0, sample_index])
    for values in (data.features, data.y):
        is_equal = (values[:, indices] == values[:, [sample_index]]).all(axis=0)
        indices = indices[is_equal]
    return indices


def _detect_large_residuals(data: ScaledData) -> np.ndarray:
    """Return a mask of the samples with a large residual from a median regression.

    A centre's residual counts in both directions, and a width's only if it is positive.
    """
    identity = np.eye(data.n_parts)
    theta, _ = fit_least_absolute(data, identity, np.ones(data.n_parts))
    residuals = data.y - data.predict(theta)
    magnitudes = np.abs(residuals)
    tolerance = 1e3 * data.build_system(data.center_functional).compute_tolerance(theta)

    # A median regression interpolates `rank` samples, so the quantile skips their zero residuals.
    quantile = min((1 + data.design.rank / _count_observations(data)) / 2, 1.0)
    scales = np.empty_like(magnitudes)
    for part, part_magnitudes in enumerate(magnitudes):
        scale = compute_weighted_median(part_magnitudes, data.weights, quantile)
        if scale <= tolerance:
            scale = compute_weighted_median(part_magnitudes, data.weights, max(quantile, 0.75))
        scales[part] = scale

    # To allow for heteroscedasticity, model the centres' absolute residuals as a width.
    scale_data = replace(data, y=np.broadcast_to(magnitudes[0], magnitudes.shape))
    scale_theta, _ = fit_least_absolute(scale_data, identity[1:2], np.ones(1))
    scales[0] = np.maximum(scales[0], scale_theta @ data.effect_tensor[:, 1] @ data.features)
    residuals[0] = magnitudes[0]
    return (residuals > OUTLIER_THRESHOLD * scales + tolerance).any(axis=0)


def _count_observations(data: ScaledData) -> float:
    """Return the sum of the weights as frequencies, but at least the number of samples."""
    return max(float(data.weights.sum()), len(data))
