"""The held-out statistics of one solution: its separation, its likelihood and its gate."""

from functools import cached_property
from itertools import combinations

import numpy as np

from fuzzyfit.solvers.clusterwise.gating import (
    RIDGE_PENALTIES,
    Gate,
    GateData,
    GateValidation,
    SoftmaxGate,
    cross_validate_gate,
    fit_gate_coefficients,
)
from fuzzyfit.solvers.clusterwise.inner_validation import InnerValidation
from fuzzyfit.solvers.clusterwise.optimization import TINY, Solution, optimize_on_block
from fuzzyfit.solvers.linear.statistics import compute_memberships

MIN_GROUP_PROPORTION = 0.05
SEPARATION_THRESHOLD = 2.0  # a z-score
MIN_GAIN_OVER_SMOOTH = 0.08  # the mean logarithm of a ratio of squared distances
MIN_GAIN_PER_GROUP = 0.16  # added for each group after the second
MAX_GATE_ERROR_RATE = 0.1


class SolutionEvaluation:
    """The held-out statistics of one solution, each computed on first use."""

    def __init__(self, validation: InnerValidation, solution: Solution) -> None:
        self.validation = validation
        self.problem = validation.problem
        self.solution = solution

    @cached_property
    def _fold_residuals(self) -> list[np.ndarray]:
        """For each fold, the residuals of all rows from the clusters refitted without it."""
        problem = self.problem
        block = self.validation.block
        criteria = problem.make_criteria(tol=1e-4, max_iter=20)
        residuals = []
        for train_mask in self.validation.folds.train_masks:
            train = block.with_weights(block.w * train_mask)
            refit = optimize_on_block(
                train, problem.kernel_design, self.solution.thetas, self.solution.loss, criteria
            )
            residuals.append(problem.compute_residuals(block, refit.thetas))
        return residuals

    @cached_property
    def test_residuals(self) -> np.ndarray:
        """The residuals of the held-out rows, as (n_clusters, n_parts, n_test_samples)."""
        folds = zip(self._fold_residuals, self.validation.test_masks)
        return np.concatenate([residuals[:, :, mask] for residuals, mask in folds], axis=2)

    @cached_property
    def _dequantized_residuals(self) -> np.ndarray:
        validation = self.validation
        offsets = [validation.dequantization_offsets[:, mask] for mask in validation.test_masks]
        return self.test_residuals + np.concatenate(offsets, axis=1)

    @cached_property
    def _squared_distances(self) -> np.ndarray:
        return (self._dequantized_residuals**2).sum(axis=1).clip(self.problem.min_squared_distance)

    @cached_property
    def _labels(self) -> np.ndarray:
        return self._squared_distances.argmin(axis=0)

    @cached_property
    def _log_likelihoods(self) -> np.ndarray:
        """Of each held-out row, under a Gaussian mixture with one variance per cluster."""
        n_clusters = self.solution.n_clusters
        nearest_squared = self._squared_distances.min(axis=0)
        median = np.median(nearest_squared)
        winsorized = nearest_squared.clip(max=30 * median)
        counts = np.bincount(self._labels, minlength=n_clusters)[:, None] + 1
        sums_of_squares = np.bincount(self._labels, winsorized, n_clusters)
        variances = (sums_of_squares[:, None] + median) / counts
        log_normalizers = np.log(counts / counts.sum() / np.sqrt(variances))
        weighted_log_prob = log_normalizers - self._squared_distances / variances / 2
        max_log_prob = weighted_log_prob.max(axis=0)
        return max_log_prob + np.log(np.exp(weighted_log_prob - max_log_prob).sum(axis=0))

    def compare_likelihood(self, other: SolutionEvaluation) -> float:
        """Return the z-score of the gain in held-out log-likelihood over `other`.

        Splitting one group into two clusters lowers distances, but does not raise this score.
        """
        differences = self._log_likelihoods - other._log_likelihoods
        differences = differences.clip(-3, 3)  # bounds the influence of one row
        design_effect = self.validation.compute_design_effect(differences - differences.mean())
        standard_error = np.sqrt(differences.var() * design_effect / len(differences))
        return float(differences.mean() / (standard_error + 1e-6))

    @cached_property
    def groups(self) -> np.ndarray:
        """The indices of the clusters that are large enough not to be fits to outliers.

        A group has MIN_GROUP_PROPORTION of the rows, and twice as many rows as coefficients.
        """
        min_size = 2 * self.problem.design.rank
        min_proportion = max(MIN_GROUP_PROPORTION, min_size / len(self.validation.block))
        return np.flatnonzero(np.bincount(self._labels) >= min_proportion * len(self._labels))

    @cached_property
    def separation(self) -> float:
        """The z-score of the evidence for groups. The segments of one smooth curve have none."""
        dip_z_score = self._compute_min_dip_z_score()
        if dip_z_score <= SEPARATION_THRESHOLD or self._outperforms_smooth_surface():
            return dip_z_score
        return 0.0

    def _outperforms_smooth_surface(self) -> bool:
        """Whether the rows are nearer to their nearest clusters than to one smooth surface."""
        smooth_squared = self.validation.smooth_squared_distances
        residuals = self._out_of_fold_residuals + self.validation.dequantization_offsets
        nearest_squared = (residuals[:, :, : len(smooth_squared)] ** 2).sum(axis=1).min(axis=0)
        offset = 2 * np.median(nearest_squared) + self.problem.min_squared_distance
        gains = np.log((smooth_squared + offset) / (nearest_squared + offset))
        standard_error = gains.std() / np.sqrt(len(gains))
        # The nearest of several fits absorbs some noise, so each further group must add a gain.
        min_gain = MIN_GAIN_OVER_SMOOTH + MIN_GAIN_PER_GROUP * (len(self.groups) - 2)
        min_gain = max(min_gain, SEPARATION_THRESHOLD * standard_error)
        return bool(gains.mean() > min_gain)

    @cached_property
    def _out_of_fold_residuals(self) -> np.ndarray:
        """The residuals of all rows. Only a large table has rows that are never held out."""
        residuals = self._fold_residuals[0].copy()
        for fold_residuals, test_mask in zip(self._fold_residuals, self.validation.test_masks):
            np.copyto(residuals, fold_residuals, where=test_mask)
        return residuals

    def _compute_min_dip_z_score(self) -> float:
        """Return the lowest z-score, over pairs of groups, of the dip in density between them."""
        if not self.validation.test_masks or len(self.groups) < 2:
            return 0.0
        if np.isin(self._labels, self.groups).mean() < 1 - 2 * MIN_GROUP_PROPORTION:
            return 0.0
        # A fit through a cluster of outliers also passes near a few unrelated rows.
        min_count = 0.03 * len(self._labels)
        z_scores = []
        for pair in combinations(self.groups, 2):
            in_pair = np.isin(self._labels, pair)
            residuals = self._dequantized_residuals[list(pair)][:, :, in_pair]
            scores = _compute_dip_scores(residuals, min_count)
            units = self.validation.test_units[in_pair]
            design_effect = self.validation.compute_design_effect(scores - scores.mean(), units)
            z_scores.append(float(scores.sum() / np.sqrt(scores @ scores * design_effect + TINY)))
        return min(z_scores)

    @property
    def is_separated(self) -> bool:
        return self.separation > SEPARATION_THRESHOLD

    @cached_property
    def gate_validation(self) -> GateValidation:
        splits = []
        folds = self.validation.folds
        for residuals, train_mask, test_mask in zip(
            self._fold_residuals, folds.train_masks, folds.test_masks
        ):
            data = self._make_gate_data(residuals)
            splits.append((data.select_rows(train_mask), data.select_rows(test_mask)))
        return cross_validate_gate(splits, self._proportions)

    @property
    def gate_improves_prediction(self) -> bool:
        """Whether a softmax gate lowers both the held-out distance and its square.

        The distance alone would favour a gate that always predicts the largest cluster.
        """
        if not self.validation.test_masks or self.problem.n_inputs == 0:
            return False
        result = self.gate_validation
        baseline = result.constant_gate_distances
        compute_reduction = self.validation.compute_loss_reduction
        absolute = compute_reduction(baseline, result.distances, result.sample_weight)
        squared = compute_reduction(baseline**2, result.distances**2, result.sample_weight)
        return absolute.z_score > 1 and squared.relative > 0

    @property
    def gate_penalty(self) -> float:
        return self.gate_validation.penalty if self.validation.test_masks else RIDGE_PENALTIES[0]

    def fit_softmax_gate(self, penalty: float) -> SoftmaxGate:
        data = self._make_gate_data(self._training_residuals)
        coef = fit_gate_coefficients(data, self._proportions, penalty)
        return SoftmaxGate.from_active(self.validation.rbf, coef)

    def is_ambiguous_under(self, gate: Gate) -> bool:
        """Whether `gate` often doubts the cluster of a row that clearly belongs to it."""
        sample_weight = self._weighted_memberships.sum(axis=0)
        is_member = self._weighted_memberships > 0.9 * sample_weight
        is_doubted = gate.predict_memberships(self.validation.block.matrix) < 0.75
        member_weights = is_member @ sample_weight
        error_weight = ((is_member & is_doubted) @ sample_weight).sum()
        # A gate that always predicts the largest cluster errs on all the other clusters.
        minority_weight = member_weights.sum() - member_weights.max()
        max_error_weight = min(MAX_GATE_ERROR_RATE * member_weights.sum(), minority_weight / 2)
        return bool(error_weight > max_error_weight)

    @cached_property
    def _training_residuals(self) -> np.ndarray:
        return self.problem.compute_residuals(self.validation.block, self.solution.thetas)

    @cached_property
    def _weighted_memberships(self) -> np.ndarray:
        squared_distances = (self._training_residuals**2).sum(axis=1)
        memberships = compute_memberships(squared_distances, self.solution.loss)
        return memberships * self.validation.block.w + TINY

    @cached_property
    def _proportions(self) -> np.ndarray:
        return self._weighted_memberships.sum(axis=1) / self._weighted_memberships.sum()

    def _make_gate_data(self, residuals: np.ndarray) -> GateData:
        sample_weight = self._weighted_memberships.sum(axis=0)  # excludes the noise membership
        return GateData(self.validation.gate_features, residuals, sample_weight)


def _compute_dip_scores(residuals: np.ndarray, min_count: float) -> np.ndarray:
    """Project rows onto an axis with two fits at 0 and 1, and compare counts near 0, 0.5 and 1.

    `residuals` is (2, n_parts, n_samples). A row scores 1 at the end with fewer rows, and -1 in the
    middle. All scores are 0 unless both ends have over `min_count` rows.
    """
    differences = residuals[0] - residuals[1]
    fit_distances = np.linalg.norm(differences, axis=0)
    median_distance = np.median(np.linalg.norm(residuals, axis=1).min(axis=0))
    # The projection is undefined where the two fits intersect.
    is_defined = fit_distances > min(fit_distances.mean() / 2, 10 * median_distance)
    inner_products = (residuals[0] * differences).sum(axis=0)
    positions = np.full(len(inner_products), np.inf)
    positions[is_defined] = inner_products[is_defined] / fit_distances[is_defined] ** 2
    at_first, in_middle, at_second = np.abs(positions - np.array([[0], [0.5], [1]])) < 0.25
    at_end = min(at_first, at_second, key=np.count_nonzero)
    if at_end.sum() <= min_count:
        return np.zeros(len(positions))
    return at_end.astype(float) - in_middle
