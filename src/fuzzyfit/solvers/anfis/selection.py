"""Structure identification: selects the inputs, sets and rules by marginal likelihood."""

from collections import deque
from math import log, prod
from typing import NamedTuple

import numpy as np

from fuzzyfit.solvers.anfis.basis import (
    MAX_FEATURES,
    MAX_SETS,
    MIN_CLUSTER_SIZE,
    SetCounts,
    build_cluster_basis,
    build_grid_basis,
)
from fuzzyfit.solvers.anfis.marginal_likelihood import Candidate, MarginalLikelihood
from fuzzyfit.solvers.anfis.subsample import Subsample

MAX_SEARCH_FEATURES = 320  # n_rules × n_terms of a grid that is selected automatically
MAX_INITIAL_INPUTS = 4  # with at most this many numeric inputs, all slopes differ between rules
MAX_PROPOSALS = 3  # evaluated in one forward step
MAX_CLUSTER_INPUTS = 30
CLUSTER_SETS = 5  # per input
# In units of log likelihood. The penalties keep a model short enough to read.
MIN_IMPROVEMENT = 2.0  # over the linear model
SET_PENALTY = 0.5  # for each set of an input beyond UNPENALIZED_SETS
UNPENALIZED_SETS = 3
RULE_PENALTY = 0.25  # for each rule beyond UNPENALIZED_RULES
UNPENALIZED_RULES = 9
MIDDLE_SET_TOLERANCE = 3.0

SCREENING_ROWS = 4000
MAX_FREQUENCY = 16  # in half-periods over an input's range
MAX_INTERACTION_FREQUENCY = 3
MAX_INTERACTION_INPUTS = 100  # with more inputs, interactions use frequency 1 only


class Proposal(NamedTuple):
    gain: float  # the approximate increase in log likelihood
    set_counts: SetCounts


def select_rules(likelihood: MarginalLikelihood, max_rules: int, seed: int) -> Candidate:
    """Return the best grid partition of a greedy search, or a scatter partition if it is better."""
    search = _GreedySearch(likelihood, max_rules)
    if not likelihood.subsample.numeric_columns or max_rules < 2:
        return search.best
    screener = FeatureScreener(likelihood.subsample)
    while search.try_proposals(screener):
        search.add_sets()
    search.add_middle_sets()
    search.prune_conditions()
    if search.exceeded_size_limit:
        search.try_clusters(screener, seed)
    return search.best if search.best_objective < -MIN_IMPROVEMENT else search.linear_model


def build_requested_rules(
    likelihood: MarginalLikelihood, set_counts: SetCounts, max_rules: int, seed: int
) -> Candidate:
    """Return the grid partition for `set_counts`, or a scatter partition if that is too large."""
    max_rules = min(max_rules, MAX_FEATURES // (len(set_counts) + 1))
    if prod(set_counts.values()) <= max_rules:
        basis = build_grid_basis(likelihood.subsample, set_counts)
    else:
        basis = build_cluster_basis(likelihood.subsample, set_counts, max_rules, seed)
    return likelihood.select_ridge(basis)


class _GreedySearch:
    """The best candidate so far, and the moves that may improve it."""

    def __init__(self, likelihood: MarginalLikelihood, max_rules: int) -> None:
        self.likelihood = likelihood
        self.subsample = likelihood.subsample
        self.max_rules = min(
            max_rules, int(len(self.subsample) / self.subsample.design_effect) // 3
        )
        self.linear_model = likelihood.select_ridge(build_grid_basis(self.subsample, {}))
        self.best = self.linear_model
        self.best_objective = 0.0  # including the penalties
        self.exceeded_size_limit = False
        numeric_columns = self.subsample.numeric_columns
        initial_columns = numeric_columns if len(numeric_columns) <= MAX_INITIAL_INPUTS else []
        self.set_counts = dict.fromkeys(initial_columns, 1)
        self._n_initial_inputs = len(initial_columns)
        # The penalty for selecting an input corrects for multiple comparisons.
        n_inputs = len(numeric_columns) + len(self.subsample.dummy_columns)
        self._input_penalty = log(max(n_inputs, 1))
        self._visited: list[SetCounts] = [self.set_counts]

    def try_proposals(self, screener: FeatureScreener) -> bool:
        """Accept the first proposal that improves the objective. Return whether there was one."""
        grids = []
        for proposal in screener.propose_sets(self.best.residuals):
            grid = dict(self.set_counts)
            for column, n_sets in proposal.set_counts.items():
                grid[column] = max(n_sets, grid.get(column, 0))
            if proposal.gain > 0 and grid != self.set_counts and grid not in grids:
                grids.append(grid)
        n_grids = MAX_PROPOSALS
        if self.best is self.linear_model:
            n_grids += 1
            if 1 < self._n_initial_inputs <= 3:  # an interaction may have no main effect
                grids.insert(0, dict.fromkeys(self.set_counts, 2))
        return any(self._try_grid(grid) for grid in grids[:n_grids])

    def add_sets(self) -> None:
        """Add sets to each input in turn, while that improves the objective."""
        pending = deque(self.set_counts)
        while pending:
            column = pending.popleft()
            n_sets = self.set_counts[column]
            if self._try_grid(self.set_counts | {column: n_sets + 1 + n_sets // 5}):
                pending.append(column)

    def add_middle_sets(self) -> None:
        """Give each input with two sets a third, all at once, unless that is clearly worse.

        Two sets bend a surface in one place only. A small sample cannot show that three are
        needed, and the ridge keeps an unneeded set from overfitting.
        """
        grid = {column: 3 if n_sets == 2 else n_sets for column, n_sets in self.set_counts.items()}
        if grid == self.set_counts or prod(grid.values()) > UNPENALIZED_RULES:
            return
        if self.best_objective < -MIN_IMPROVEMENT - MIDDLE_SET_TOLERANCE:
            self._visited = [self.set_counts]
            self._try_grid(grid, MIDDLE_SET_TOLERANCE)

    def prune_conditions(self) -> None:
        """Remove an input from the conditions if a slope for each rule fits as well."""
        for column, n_sets in list(self.set_counts.items()):
            if n_sets == 2:
                self._try_grid(self.set_counts | {column: 1})

    def try_clusters(self, screener: FeatureScreener, seed: int) -> None:
        """Evaluate scatter partitions of three sizes, on all inputs that appear relevant."""
        columns = [column for column, n_sets in self.set_counts.items() if n_sets > 1]
        for residuals in (self.best.residuals, self.linear_model.residuals):
            for proposal in screener.propose_sets(residuals):
                if proposal.gain > len(proposal.set_counts) * self._input_penalty:
                    columns += [column for column in proposal.set_counts if column not in columns]
        if len(columns) < 2:
            return
        set_counts = {
            column: min(CLUSTER_SETS, self.subsample.n_unique[column])
            for column in columns[:MAX_CLUSTER_INPUTS]
        }
        max_rules = min(
            self.max_rules,
            2 * MAX_SEARCH_FEATURES // (len(set_counts) + 1),
            len(self.subsample) // MIN_CLUSTER_SIZE,
        )
        for n_rules in sorted({max_rules // 4, max_rules // 2, max_rules} - {0, 1}):
            basis = build_cluster_basis(self.subsample, set_counts, n_rules, seed)
            self._accept_if_better(self.likelihood.select_ridge(basis), set_counts)

    def _try_grid(self, requested_counts: SetCounts, tolerance: float = 0.0) -> bool:
        set_counts = {
            column: min(n_sets, MAX_SETS, self.subsample.n_unique[column])
            for column, n_sets in requested_counts.items()
        }
        if set_counts in self._visited:
            return False
        self._visited.append(set_counts)
        n_rules = prod(set_counts.values())
        if n_rules > self.max_rules or n_rules * (len(set_counts) + 1) > MAX_SEARCH_FEATURES:
            self.exceeded_size_limit = True
            return False
        basis = build_grid_basis(self.subsample, set_counts)
        return self._accept_if_better(self.likelihood.select_ridge(basis), set_counts, tolerance)

    def _accept_if_better(
        self, candidate: Candidate, set_counts: SetCounts, tolerance: float = 0.0
    ) -> bool:
        n_extra_sets = sum(max(n_sets - UNPENALIZED_SETS, 0) for n_sets in set_counts.values())
        n_extra_rules = max(candidate.basis.n_rules - UNPENALIZED_RULES, 0)
        n_extra_inputs = max(len(set_counts) - self._n_initial_inputs, 0)
        objective = candidate.objective + SET_PENALTY * n_extra_sets
        objective += RULE_PENALTY * n_extra_rules
        objective += self._input_penalty * n_extra_inputs
        if objective >= self.best_objective + tolerance - 1e-3:
            return False
        self.best = candidate
        self.best_objective = objective
        self.set_counts = set_counts
        return True


class FeatureScreener:
    """Finds the inputs, and pairs of inputs, on which residuals still depend.

    It correlates the residuals with cosines of each input's ranks, and with products of two.
    """

    def __init__(self, subsample: Subsample) -> None:
        frequent_dummies = [
            column
            for column in subsample.dummy_columns
            if _has_two_frequent_values(subsample.sorted_z[column])
        ]
        self._columns = subsample.numeric_columns + frequent_dummies
        self._n_numeric = len(subsample.numeric_columns)
        self._cosines = _build_cosine_features(subsample, self._columns)

    def propose_sets(self, residuals: np.ndarray) -> list[Proposal]:
        """Return proposals for `residuals` of shape (n_parts, n_samples), by decreasing gain."""
        residuals = residuals[:, :SCREENING_ROWS]
        residuals = residuals / (np.linalg.norm(residuals) or 1.0)
        proposals = self._propose_main_effects(residuals) + self._propose_interactions(residuals)
        return sorted(proposals, key=lambda proposal: -proposal.gain)

    def _propose_main_effects(self, residuals: np.ndarray) -> list[Proposal]:
        scores = ((self._cosines @ residuals.T) ** 2).sum(axis=2)
        gains = (scores / 2 - 1).cumsum(axis=0)  # (n_frequencies, n_inputs), with Akaike's penalty
        best_gains = gains.max(axis=0).tolist()
        set_counts = (2 + gains.argmax(axis=0) * 2 // 3).tolist()
        numeric_columns = self._columns[: self._n_numeric]
        return [
            Proposal(gain, {column: n_sets})
            for column, n_sets, gain in zip(numeric_columns, set_counts, best_gains)
        ]

    def _propose_interactions(self, residuals: np.ndarray) -> list[Proposal]:
        n_inputs = len(self._columns)
        max_frequency = MAX_INTERACTION_FREQUENCY if n_inputs <= MAX_INTERACTION_INPUTS else 1
        cosines = self._cosines[:max_frequency]
        n_frequencies, _, n_samples = cosines.shape
        features = cosines.reshape(-1, n_samples)
        scores = sum(((features * part) @ features.T) ** 2 for part in residuals)
        scores = np.reshape(scores, (n_frequencies, n_inputs, n_frequencies, n_inputs))
        penalties = np.add.outer(range(n_frequencies), range(1, n_frequencies + 1))
        gains = (scores.transpose(1, 3, 0, 2) / 2 - penalties).reshape(n_inputs, n_inputs, -1)
        best_gains = np.triu(gains.max(axis=2), 1)
        proposals = []
        for pair_index in np.argsort(-best_gains, axis=None)[: 2 * n_inputs].tolist():
            pair = divmod(pair_index, n_inputs)
            if best_gains[pair] > 0:
                frequency_indices = divmod(int(gains[pair].argmax()), n_frequencies)
                set_counts = {
                    self._columns[input_index]: 2 + frequency_index
                    for input_index, frequency_index in zip(pair, frequency_indices)
                }
                proposals.append(Proposal(best_gains[pair], set_counts))
        return proposals


def _build_cosine_features(subsample: Subsample, columns: list[int]) -> np.ndarray:
    """Return standardised cosines of the ranks, as (n_frequencies, n_inputs, n_samples)."""
    n_samples = min(len(subsample), SCREENING_ROWS)
    doubled_midranks = np.empty((len(columns), n_samples))
    for index, column in enumerate(columns):
        sorted_z = subsample.sorted_z[column]
        z = subsample.z[column, :SCREENING_ROWS]
        doubled_midranks[index] = sorted_z.searchsorted(z) + sorted_z.searchsorted(z, "right")
    n_unique = subsample.n_unique[columns]
    n_frequencies = min(MAX_FREQUENCY, max(len(subsample) // 8, 2), n_unique.max(initial=2) - 1)

    cosines = np.empty((n_frequencies + 1, len(columns), n_samples))
    cosines[0] = 1.0
    cosines[1] = np.cos(doubled_midranks * (np.pi / 2 / len(subsample)))
    recurrence_factor = 2 * cosines[1]
    for frequency in range(2, n_frequencies + 1):  # the Chebyshev recurrence
        np.multiply(recurrence_factor, cosines[frequency - 1], out=cosines[frequency])
        cosines[frequency] -= cosines[frequency - 2]
    cosines = cosines[1:]

    cosines -= cosines.mean(axis=2, keepdims=True)
    stds = np.sqrt(np.einsum("wkn,wkn->wk", cosines, cosines) / n_samples)
    is_identifiable = np.arange(1, n_frequencies + 1)[:, None] < n_unique
    factors = (is_identifiable & (stds > 1e-6)) / np.maximum(stds, 1e-6)
    cosines *= factors[:, :, None]
    return cosines


def _has_two_frequent_values(sorted_values: np.ndarray) -> bool:
    """Return whether the minimum and the maximum each occur at least MIN_CLUSTER_SIZE times."""
    lowest = sorted_values[:MIN_CLUSTER_SIZE]
    highest = sorted_values[-MIN_CLUSTER_SIZE:]
    return lowest[0] == lowest[-1] and highest[0] == highest[-1]
