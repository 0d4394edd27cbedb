"""The stages of a cluster-wise fit: number of clusters, coefficients, cluster order and gate."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.clusterwise.evaluation import SolutionEvaluation
from fuzzyfit.solvers.clusterwise.gating import ConstantGate, Gate, fit_interpolating_gate
from fuzzyfit.solvers.clusterwise.initialization import draw_random_start, warm_start_on_subsample
from fuzzyfit.solvers.clusterwise.inner_validation import InnerValidation
from fuzzyfit.solvers.clusterwise.memberships import (
    CMeansModel,
    MembershipModel,
    MembershipTotals,
    compute_membership_totals,
)
from fuzzyfit.solvers.clusterwise.optimization import (
    TINY,
    Solution,
    StoppingCriteria,
    optimize_on_source,
)
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.clusterwise.published import fit_two_stage, fit_with_clipping
from fuzzyfit.solvers.clusterwise.refinement import refine_clusters
from fuzzyfit.solvers.clusterwise.search import MultistartSearch
from fuzzyfit.solvers.clusterwise.selection import ClusterCountScore, select_n_clusters
from fuzzyfit.solvers.linear.least_squares import fit_least_squares
from fuzzyfit.solvers.linear.shrinkage import shrink_cross_terms
from fuzzyfit.solvers.sources import ArraySource

logger = logging.getLogger("fuzzyfit")

DEFAULT_CLIPPING_TOL = 1e-4
EXPECTED_N_CLUSTERS = 4  # sets the size of the search's coreset when n_clusters is None


@dataclass(frozen=True)
class ClusterOptions:
    """The validated parameters of `ClusterwiseRegressor` that are not part of the objective."""

    n_clusters: int | None  # None selects the number
    init: np.ndarray | str  # thetas (n_clusters, n_params), "search" or "random"
    solver: str
    gate: str
    tol: float | None
    max_iter: int
    refine: bool | None  # by maximum likelihood; None refines separated clusters only


@dataclass(frozen=True)
class ClusterFit:
    solution: Solution
    cmeans: CMeansModel | None  # only for the two-stage solver
    totals: MembershipTotals
    memberships: np.ndarray | None  # (n_clusters, n_samples), if the source is a single block
    gate: Gate
    separated: bool | None  # None if separation was not tested
    refined: bool  # whether the coefficients maximise the likelihood, not the fuzzy objective
    ambiguous: bool  # whether the clusters are separated, but the gate cannot tell them apart
    count_scores: list[ClusterCountScore]  # empty if n_clusters was given
    coincident_pairs: list[tuple[int, int]]


def fit_clusters(problem: ClusterProblem, options: ClusterOptions) -> ClusterFit:
    return _ClusterFitter(problem, options).fit()


@dataclass
class _ClusterFitter:
    problem: ClusterProblem
    options: ClusterOptions
    separated: bool | None = None
    refined: bool = False
    gate_penalty: float | None = None  # set if the selection has already validated the gate

    @cached_property
    def validation(self) -> InnerValidation:
        return InnerValidation(self.problem)

    @cached_property
    def search(self) -> MultistartSearch:
        return MultistartSearch(self.problem, self.options.n_clusters or EXPECTED_N_CLUSTERS)

    @property
    def criteria(self) -> StoppingCriteria:
        tol = self.options.tol
        if tol is None or self.options.solver != "exact":
            tol = _get_default_tol(self.problem.source.profile.count)
        return self.problem.make_criteria(tol, self.options.max_iter)

    @property
    def full_block(self) -> Block:
        """All rows, for the options that require them in memory."""
        assert isinstance(self.problem.source, ArraySource)
        return self.problem.source.block

    def fit(self) -> ClusterFit:
        problem = self.problem
        n_clusters = self.options.n_clusters
        incumbent = None
        count_scores: list[ClusterCountScore] = []
        if n_clusters is None:
            incumbent, count_scores = self._select_n_clusters()
            n_clusters = incumbent.n_clusters
        solution, cmeans = self._fit_ordered_clusters(n_clusters, incumbent)

        model = MembershipModel(problem.kernel_design, solution.thetas, solution.loss, cmeans)
        memberships = None
        if block := problem.source.single_block:
            memberships = np.empty((n_clusters, len(block)))
        totals = problem.source.map_reduce(compute_membership_totals, model, memberships)

        gate, ambiguous = self._fit_gate(solution, model, totals)
        return ClusterFit(
            solution=solution,
            cmeans=cmeans,
            totals=totals,
            memberships=memberships,
            gate=gate,
            separated=self.separated,
            refined=self.refined,
            ambiguous=ambiguous,
            count_scores=count_scores,
            coincident_pairs=_find_coincident_pairs(problem, solution.thetas, totals.objective),
        )

    def _select_n_clusters(self) -> tuple[Solution, list[ClusterCountScore]]:
        selected, count_scores = select_n_clusters(self.search, self.validation)
        n_clusters = selected.solution.n_clusters
        if n_clusters > 1:
            self.separated = selected.is_separated
            is_searched = self.options.solver == "exact" and self.options.init == "search"
            if is_searched and self.problem.design.is_free and not self.separated:
                self.gate_penalty = selected.gate_penalty
        return selected.solution, count_scores

    def _fit_ordered_clusters(
        self, n_clusters: int, incumbent: Solution | None
    ) -> tuple[Solution, CMeansModel | None]:
        cmeans = None
        if self.options.solver == "two-stage":
            solution, cmeans = fit_two_stage(self.problem, n_clusters)
        else:
            solution = self._fit_coefficients(n_clusters, incumbent)
        if isinstance(self.options.init, str):  # an explicit start keeps its order
            order = _argsort_clusters(self.problem, solution.thetas)
            solution = replace(solution, thetas=solution.thetas[order])
            if cmeans is not None:
                cmeans = replace(cmeans, centers=cmeans.centers[order])
        return solution, cmeans

    def _fit_coefficients(self, n_clusters: int, incumbent: Solution | None) -> Solution:
        problem = self.problem
        options = self.options
        if n_clusters == 1 and problem.design.is_free and not problem.is_robust:
            design = shrink_cross_terms(problem.design, problem.source)
            fit = fit_least_squares(problem.source, design, problem.statistics_at_zero)
            return Solution(fit.theta[None], fit.objective, problem.loss, n_iter=1)
        # Clusters that only help prediction keep the optimum whose predictions were validated.
        solution = self._make_start(n_clusters) if self.gate_penalty is None else incumbent
        if solution is None:
            logger.info("Searching for %d clusters", n_clusters)
            finalists = self.search.find_finalists(n_clusters, incumbent, self.criteria)
            if self._needs_refinement(finalists[0]):
                return self._refine(finalists[0])
            solution = self.search.optimize_finalists(finalists, self.criteria)
        elif options.refine and n_clusters > 1 and not isinstance(options.init, str):
            return self._refine(solution)
        elif options.solver == "exact":
            start = warm_start_on_subsample(problem, solution, options.max_iter)
            solution = optimize_on_source(
                problem.source, problem.kernel_design, start.thetas, start.loss, self.criteria
            )
            if solution.converged and self._needs_refinement(solution):
                return self._refine(solution)
        if options.solver == "clip":
            tol = DEFAULT_CLIPPING_TOL if options.tol is None else options.tol
            solution = fit_with_clipping(problem, self.full_block, solution, tol, options.max_iter)
        return solution

    def _needs_refinement(self, solution: Solution) -> bool:
        if solution.n_clusters == 1:
            return False
        if self.options.refine is not None:
            return self.options.refine
        if self.separated is None:
            self.separated = SolutionEvaluation(self.validation, solution).is_separated
        return self.separated

    def _refine(self, solution: Solution) -> Solution:
        self.refined = True
        return refine_clusters(self.problem, solution, self.options.tol, self.options.max_iter)

    def _make_start(self, n_clusters: int) -> Solution | None:
        """Return the single start, or None if a multistart search is required."""
        problem = self.problem
        init = self.options.init
        if not isinstance(init, str):
            thetas = init
        elif n_clusters == 1 and not problem.has_noise_cluster:  # the problem is convex
            thetas = problem.baseline_theta[None]
        elif init == "random":
            thetas = draw_random_start(problem, n_clusters)
        else:
            return None
        start = Solution(thetas, np.inf, problem.loss)
        if problem.noise_distance is None:
            return problem.estimate_noise_distance(problem.subsample, start, self.criteria)
        return start

    def _fit_gate(
        self, solution: Solution, model: MembershipModel, totals: MembershipTotals
    ) -> tuple[Gate, bool]:
        """Return the gate, and whether it fails to tell separated clusters apart."""
        cluster_weights = totals.cluster_weights + TINY
        constant_gate = ConstantGate(cluster_weights / cluster_weights.sum())
        if solution.n_clusters == 1 or self.options.gate == "shares":
            return constant_gate, bool(self.separated)
        if self.options.gate == "interpolate":
            block = self.full_block
            inputs = block.x[:, : self.problem.n_inputs]
            return fit_interpolating_gate(inputs, model.compute_memberships(block), block.w), False
        logger.info("Training the gate")
        evaluation = SolutionEvaluation(self.validation, solution)
        if self.gate_penalty is not None:
            return evaluation.fit_softmax_gate(self.gate_penalty), False
        if self.separated is None:
            self.separated = evaluation.is_separated
        if self.options.gate == "auto" and not evaluation.gate_improves_prediction:
            return constant_gate, self.separated
        gate = evaluation.fit_softmax_gate(evaluation.gate_penalty)
        return gate, self.separated and evaluation.is_ambiguous_under(gate)


def _get_default_tol(n_samples: int) -> float:
    """Return a tolerance that is looser for more rows, but still far below the sampling error."""
    if n_samples <= 5000:
        return 1e-13
    if n_samples <= 2_000_000:
        return 1e-9
    return 1e-6


def _argsort_clusters(problem: ClusterProblem, thetas: np.ndarray) -> np.ndarray:
    """Return the cluster indices by increasing mean fitted centre, with ties broken by slope."""
    center_coefficients = problem.design.compute_prediction_matrices(thetas)[:, 0]
    sort_keys = problem.gram.multiply(center_coefficients) / np.sqrt(problem.gram.diagonal + TINY)
    sort_keys = sort_keys - sort_keys.mean(axis=0)
    sort_keys = np.round(sort_keys / (np.abs(sort_keys).max() + TINY), 6)
    return np.lexsort(sort_keys.T[::-1])


def _find_coincident_pairs(
    problem: ClusterProblem, thetas: np.ndarray, objective: float
) -> list[tuple[int, int]]:
    """Return the pairs of clusters whose fits differ by under 1% of the rows' mean distance."""
    if len(thetas) == 1:
        return []
    matrices = problem.kernel_design.metric @ problem.design.compute_prediction_matrices(thetas)
    mean_cost = objective / problem.source.profile.weight
    mean_squared_distance = mean_cost**2 if problem.is_absolute else mean_cost
    threshold = 1e-4 * mean_squared_distance + 1e8 * problem.squared_epsilon
    pairs = []
    for first, second in combinations(range(len(thetas)), 2):
        difference = matrices[first] - matrices[second]
        if np.vdot(problem.gram.multiply(difference), difference) <= threshold:
            pairs.append((first, second))
    return pairs
