"""Multistart search for the best local optimum.

Starts are built from a `CandidatePool`. A local search then perturbs the best solutions by
replacing or splitting clusters. Both run on a small coreset. The best solutions are then refitted
on coresets of increasing size, and finally on all rows.
"""

import numpy as np

from fuzzyfit.solvers.clusterwise.initialization import CandidatePool, find_piecewise_starts
from fuzzyfit.solvers.clusterwise.optimization import (
    Solution,
    StoppingCriteria,
    estimate_pass_cost,
    optimize_on_source,
    optimize_starts,
)
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.clusterwise.subsampling import SUBSAMPLE_SIZE
from fuzzyfit.solvers.linear.statistics import Loss

MIN_CORESET_SIZE = 600
CORESET_GROWTH_FACTOR = 6
MAX_RETAINED_SOLUTIONS = 8
MAX_FULL_DATA_RUNS = 3
MAX_LOCAL_SEARCH_ITER = 20
# Budgets, in operations. Divided by the cost of one pass, they give a number of starts,
COARSE_BUDGET = 1.5e6
LOCAL_SEARCH_BUDGET = 1.2e7
# or the number of local search iterations without improvement after which to stop.
NO_CHANGE_BUDGET = 5e7


class MultistartSearch:
    """Searches for any number of clusters, with one coreset and one candidate pool."""

    def __init__(self, problem: ClusterProblem, expected_n_clusters: int) -> None:
        self.problem = problem
        self.rng = np.random.default_rng(problem.seed)
        size = max(MIN_CORESET_SIZE, 10 * expected_n_clusters * problem.design.rank)
        coreset = problem.select_coreset(size)
        self.pool = CandidatePool(problem, coreset, self.rng)
        self.piecewise_starts = find_piecewise_starts(problem, coreset)

    def search_coarse(self, n_clusters: int, previous: Solution | None = None) -> Solution:
        """Return the best of a few starts on the coreset. `previous` has `n_clusters - 1`."""
        pool = self.pool
        loss = pool.estimate_initial_loss(n_clusters)
        n_starts = self._count_affordable_passes(n_clusters, COARSE_BUDGET, 4, 12)
        starts = [self._draw_starts(n_starts, n_clusters, loss)]
        if previous is not None:
            starts.append(pool.split_clusters(previous.thetas, previous.thetas[None]))
            starts.append(pool.complete_starts(np.stack([previous.thetas] * 2), n_clusters, loss))
        best = self._run_multistart(np.concatenate(starts), loss, n_best=2, tol=1e-5)[0]
        criteria = self.problem.make_criteria(tol=1e-4, max_iter=50)
        return self.problem.estimate_noise_distance(pool.block, best, criteria)

    def search_subsample(self, incumbent: Solution) -> Solution:
        """Return the best solution on the coreset with as many clusters as `incumbent`."""
        return self._run_local_search(incumbent.n_clusters, incumbent.loss, [incumbent])[0]

    def find_finalists(
        self, n_clusters: int, incumbent: Solution | None, criteria: StoppingCriteria
    ) -> list[Solution]:
        """Return the solutions on the subsample that may be the best on all rows, best first."""
        problem = self.problem
        if incumbent is None and problem.noise_distance is None:
            incumbent = self.search_coarse(n_clusters)
        if incumbent is None:
            loss = problem.loss
            solutions = self._run_local_search(n_clusters, loss, [])
        else:
            loss = incumbent.loss
            solutions = self._run_local_search(n_clusters, loss, [incumbent])
        solutions = self._refit_on_growing_coresets(solutions, loss)
        if problem.noise_distance is None:
            solutions = [problem.estimate_noise_distance(problem.subsample, solutions[0], criteria)]
        size = len(problem.subsample)
        rtol = 0.5 / size**0.5 if size >= SUBSAMPLE_SIZE else 1e-4
        return _select_near_best(solutions[:MAX_FULL_DATA_RUNS], rtol)

    def optimize_finalists(self, finalists: list[Solution], criteria: StoppingCriteria) -> Solution:
        """Return the best solution on all rows."""
        problem = self.problem
        results = [
            optimize_on_source(
                problem.source, problem.kernel_design, solution.thetas, solution.loss, criteria
            )
            for solution in finalists
        ]
        return self._select_distinct(results)[0]

    def _refit_on_growing_coresets(self, solutions: list[Solution], loss: Loss) -> list[Solution]:
        """Refit up to the whole subsample, discarding solutions that are clearly not the best."""
        problem = self.problem
        criteria = problem.make_criteria(tol=1e-9, max_iter=200)
        size = len(self.pool.block)
        is_first_refit = True
        while size < len(problem.subsample):
            starts = _stack_thetas(_select_near_best(solutions, rtol=6 / size**0.5))
            size = min(CORESET_GROWTH_FACTOR * size, len(problem.subsample))
            coreset = problem.select_coreset(size)
            refits = optimize_starts(coreset, problem.kernel_design, starts, loss, criteria)
            solutions = self._select_distinct(refits)
            if is_first_refit and len(starts) > 1:
                # Several optima are close, so the small coreset may have missed the best one.
                self.pool = CandidatePool(problem, coreset, self.rng)
                solutions = self._run_local_search(solutions[0].n_clusters, loss, solutions)
            is_first_refit = False
        return solutions

    def _run_local_search(
        self, n_clusters: int, loss: Loss, incumbents: list[Solution]
    ) -> list[Solution]:
        """Return the best distinct solutions from new starts, `incumbents` and perturbations."""
        n_starts = self._count_affordable_passes(n_clusters, LOCAL_SEARCH_BUDGET, 12, 48)
        starts = self._draw_starts(n_starts, n_clusters, loss)
        solutions = self._run_multistart(starts, loss, n_best=n_starts // 3)
        if incumbents:
            refits = self._run_multistart(_stack_thetas(incumbents), loss, n_best=len(incumbents))
            solutions = self._sort_by_objective(solutions + refits)
        if solutions[-1].objective <= solutions[0].objective * (1 + 1e-5):
            max_iter_no_change = 1  # all starts reached the same optimum
        else:
            n_affordable = self._count_affordable_passes(n_clusters, NO_CHANGE_BUDGET, 3, 8)
            max_iter_no_change = min(2 * n_clusters - 2, n_affordable)
        solutions = self._select_distinct(solutions)
        if n_clusters == 1:
            return solutions
        return self._perturb_until_no_change(solutions, loss, n_starts, max_iter_no_change)

    def _perturb_until_no_change(
        self, solutions: list[Solution], loss: Loss, n_starts: int, max_iter_no_change: int
    ) -> list[Solution]:
        n_iter_no_change = 0
        for iteration in range(MAX_LOCAL_SEARCH_ITER):
            best = solutions[0]
            alternative = solutions[min(n_iter_no_change + 1, len(solutions) - 1)]
            starts = [
                self.pool.perturb_solution(parent, n_starts // 2, vary_slopes=iteration % 2 == 1)
                for parent in (best, alternative)
            ]
            n_best = max(n_starts // 4, 4)
            neighbors = self._run_multistart(np.concatenate(starts), loss, n_best)
            solutions = self._select_distinct(solutions + neighbors)
            if solutions[0].objective < best.objective * (1 - 1e-4):
                n_iter_no_change = 0
            else:
                n_iter_no_change += 1
            if n_iter_no_change >= max_iter_no_change:
                break
        return solutions

    def _draw_starts(self, n_starts: int, n_clusters: int, loss: Loss) -> np.ndarray:
        """Return `n_starts` starts from the pool, plus the piecewise start if there is one."""
        starts = self.pool.draw_starts(n_starts, n_clusters, loss)
        if n_clusters > 1 and n_clusters in self.piecewise_starts:
            return np.concatenate([starts, self.piecewise_starts[n_clusters][None]])
        return starts

    def _count_affordable_passes(
        self, n_clusters: int, budget: float, min_count: int, max_count: int
    ) -> int:
        pass_cost = estimate_pass_cost(self.problem.kernel_design, len(self.pool.block), n_clusters)
        return int(min(max(budget / pass_cost, min_count), max_count))

    def _run_multistart(
        self, starts: np.ndarray, loss: Loss, n_best: int, tol: float = 1e-7
    ) -> list[Solution]:
        """Run a few iterations from every start, then continue the `n_best` best to `tol`."""
        short_runs = self._optimize_and_sort(starts, loss, tol=1e-3, max_iter=10)
        return self._optimize_and_sort(_stack_thetas(short_runs[:n_best]), loss, tol, max_iter=100)

    def _optimize_and_sort(
        self, starts: np.ndarray, loss: Loss, tol: float, max_iter: int
    ) -> list[Solution]:
        problem = self.problem
        criteria = problem.make_criteria(tol, max_iter)
        solutions = optimize_starts(self.pool.block, problem.kernel_design, starts, loss, criteria)
        return self._sort_by_objective(solutions)

    def _sort_by_objective(self, solutions: list[Solution]) -> list[Solution]:
        """Sort ascending. Ties within rounding keep their order, so units do not affect it."""
        min_objective = min(solution.objective for solution in solutions)
        scale = min_objective + self.problem.min_squared_distance
        return sorted(solutions, key=lambda solution: round(solution.objective / scale, 9))

    def _select_distinct(self, solutions: list[Solution]) -> list[Solution]:
        """Return the best solutions whose objectives differ, in ascending order."""
        distinct: list[Solution] = []
        atol = self.problem.min_squared_distance
        for solution in self._sort_by_objective(solutions):
            if not distinct or solution.objective > distinct[-1].objective * (1 + 2e-5) + atol:
                distinct.append(solution)
        return distinct[:MAX_RETAINED_SOLUTIONS]


def _select_near_best(solutions: list[Solution], rtol: float) -> list[Solution]:
    """Return those of the sorted `solutions` whose objective is within `rtol` of the first."""
    max_objective = solutions[0].objective * (1 + rtol)
    return [solution for solution in solutions if solution.objective <= max_objective]


def _stack_thetas(solutions: list[Solution]) -> np.ndarray:
    return np.stack([solution.thetas for solution in solutions])
