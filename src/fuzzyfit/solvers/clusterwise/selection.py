"""The choice of the number of clusters, by inner cross-validation."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.solvers.clusterwise.evaluation import SEPARATION_THRESHOLD, SolutionEvaluation
from fuzzyfit.solvers.clusterwise.inner_validation import InnerValidation, LossReduction
from fuzzyfit.solvers.clusterwise.optimization import Solution
from fuzzyfit.solvers.clusterwise.search import MultistartSearch
from fuzzyfit.solvers.linear.statistics import Loss

logger = logging.getLogger("fuzzyfit")

MAX_AUTO_CLUSTERS = 8
MAX_UNSEPARATED_CLUSTERS = 6  # the last count to try while no count is separated
MAX_COUNTS_NO_CHANGE = 2  # further counts to try after a separated one
MIN_GAIN = 0.02  # the fraction of the held-out squared distance that more clusters must remove
LARGE_GAIN = 0.15
MIN_ROWS_PER_COEFFICIENT = 6  # for more than 2 clusters that only help prediction


@dataclass(frozen=True)
class ClusterCountScore:
    """The selection criteria of one number of clusters. None means not computed."""

    n_clusters: int
    separation: float | None = None
    gain: float | None = None  # relative decrease from one cluster's held-out squared distance
    gain_z_score: float | None = None


def select_n_clusters(
    search: MultistartSearch, validation: InnerValidation
) -> tuple[SolutionEvaluation, list[ClusterCountScore]]:
    """Return the evaluation of the selected solution, and the scores of 1, 2, ... clusters.

    Select the most clusters that are separated or, if none are, the number that predicts best.
    """
    evaluations, selected = _select_by_separation(search, validation)
    gains: dict[int, LossReduction] = {}
    if selected == 1 and len(evaluations) > 1 and search.problem.n_inputs > 0:
        gains = _compute_prediction_gains(evaluations)
        selected = _select_by_prediction(evaluations, gains)
    scores = [ClusterCountScore(1)]
    for n_clusters in range(2, len(evaluations) + 1):
        score = ClusterCountScore(n_clusters, evaluations[n_clusters].separation)
        if gain := gains.get(n_clusters):
            score = replace(score, gain=gain.relative, gain_z_score=gain.z_score)
        scores.append(score)
    return evaluations[selected], scores


def _select_by_separation(
    search: MultistartSearch, validation: InnerValidation
) -> tuple[dict[int, SolutionEvaluation], int]:
    """Return the evaluation of each number of clusters tried, and the selected number."""
    problem = search.problem
    max_clusters = min(MAX_AUTO_CLUSTERS, len(validation.block) // (2 * problem.design.rank))
    if not validation.test_masks:
        max_clusters = 1
    if problem.has_noise_cluster:
        baseline = search.search_coarse(1)
    else:
        baseline = Solution(problem.baseline_theta[None], np.inf, problem.loss)
    evaluations = {1: SolutionEvaluation(validation, baseline)}
    selected = 1
    last_count = MAX_UNSEPARATED_CLUSTERS
    for n_clusters in range(2, max_clusters + 1):
        if n_clusters > last_count:
            break
        logger.info("Trying %d clusters", n_clusters)
        solution = search.search_coarse(n_clusters, evaluations[n_clusters - 1].solution)
        evaluation = SolutionEvaluation(validation, solution)
        if selected > 1 and _may_have_missed_group(evaluation, evaluations[selected]):
            evaluation = SolutionEvaluation(validation, search.search_subsample(solution))
        evaluations[n_clusters] = evaluation
        if _has_more_separated_groups(evaluation, evaluations[selected]):
            selected = n_clusters
            last_count = selected + MAX_COUNTS_NO_CHANGE
    return evaluations, selected


def _may_have_missed_group(candidate: SolutionEvaluation, incumbent: SolutionEvaluation) -> bool:
    if candidate.is_separated:
        return False
    return candidate.compare_likelihood(incumbent) > SEPARATION_THRESHOLD


def _has_more_separated_groups(
    candidate: SolutionEvaluation, incumbent: SolutionEvaluation
) -> bool:
    if not candidate.is_separated or len(candidate.groups) <= len(incumbent.groups):
        return False
    if len(candidate.groups) < candidate.solution.n_clusters:
        return candidate.compare_likelihood(incumbent) > 3
    # Fits that coincide at some inputs and diverge at others are separated too.
    return len(candidate.groups) == 2 or candidate.compare_likelihood(incumbent) > 1


def _compute_prediction_gains(
    evaluations: dict[int, SolutionEvaluation],
) -> dict[int, LossReduction]:
    """Return the gain of 3 clusters over 1 and, if it is over 1%, those of 2 and 4 clusters.

    If the fourth cluster removes much of the remaining loss, as on a precise curve, add that of 6.
    """
    baseline = evaluations[1]
    baseline_losses = (baseline.test_residuals[0] ** 2).sum(axis=0)
    if baseline_losses.mean() < baseline.problem.min_squared_distance:
        return {}

    def compute_gain(n_clusters: int) -> LossReduction:
        result = evaluations[n_clusters].gate_validation
        return baseline.validation.compute_loss_reduction(
            baseline_losses, result.distances**2, result.sample_weight
        )

    # Each fold starts from the fit to all rows, which overstates the gain of very small clusters.
    min_size = MIN_ROWS_PER_COEFFICIENT * baseline.problem.design.rank
    max_count = min(max(len(baseline.validation.block) // min_size, 2), max(evaluations))
    first_count = min(3, max_count)
    gains = {first_count: compute_gain(first_count)}
    if gains[first_count].relative > 0.01:
        for n_clusters in (2, 4):
            if n_clusters <= max_count and n_clusters not in gains:
                gains[n_clusters] = compute_gain(n_clusters)
    if 4 in gains and max_count >= 6 and _improves_on(gains[4], gains[3], LARGE_GAIN):
        gains[6] = compute_gain(6)
    return gains


def _improves_on(gain: LossReduction, other: LossReduction, min_fraction: float) -> bool:
    """Whether `gain` removes over `min_fraction` of the loss that remains after `other`."""
    return gain.relative - other.relative > min_fraction * (1 - other.relative)


def _select_by_prediction(
    evaluations: dict[int, SolutionEvaluation], gains: dict[int, LossReduction]
) -> int:
    validation = evaluations[1].validation
    min_z_score = 2 if len(validation.block) >= 200 else 3
    if not any(gain.relative > MIN_GAIN for gain in gains.values()):
        return 1
    robust_distances = _compute_robust_baseline_distances(evaluations[max(gains)])
    selected = 1
    selected_gain = LossReduction(0.0, 0.0)
    for n_clusters, gain in sorted(gains.items()):
        result = evaluations[n_clusters].gate_validation
        robust_z_score = validation.compute_loss_reduction(
            robust_distances, result.distances, result.sample_weight
        ).z_score
        # Under heavy tails, distances have a far smaller standard error than their squares.
        is_significant = max(gain.z_score, robust_z_score) > min_z_score and robust_z_score > 1
        if is_significant and _improves_on(gain, selected_gain, MIN_GAIN):
            selected = n_clusters
            selected_gain = gain
    return selected


def _compute_robust_baseline_distances(evaluation: SolutionEvaluation) -> np.ndarray:
    """Hold out one cluster under absolute loss: isolating outliers beats least squares too."""
    problem = evaluation.problem
    result = evaluation.gate_validation
    smoothing = 0.05 * float(np.median(result.distances)) + problem.squared_epsilon**0.5
    start = Solution(problem.baseline_theta[None], np.inf, Loss(smoothing=smoothing))
    baseline = SolutionEvaluation(evaluation.validation, start)
    return np.linalg.norm(baseline.test_residuals[0], axis=0)
