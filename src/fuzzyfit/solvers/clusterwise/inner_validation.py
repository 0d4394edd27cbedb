"""The inner folds of a cluster-wise fit, and standard errors that allow for dependent rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.special import ndtri, stdtr

from fuzzyfit.solvers.clusterwise.gating import (
    RBFFeatures,
    fit_rbf_features,
)
from fuzzyfit.solvers.clusterwise.optimization import TINY
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.clusterwise.smoothing import compute_smooth_residuals
from fuzzyfit.solvers.clusterwise.subsampling import select_inner_folds

VALIDATION_SIZE = 5000
SMOOTHING_SIZE = 1000
INVERSE_GOLDEN_RATIO = 0.6180339887


@dataclass(frozen=True)
class LossReduction:
    relative: float  # as a fraction of the baseline's loss
    z_score: float


class InnerValidation:
    """The inner folds and gate features of one problem, which all its solutions use."""

    def __init__(self, problem: ClusterProblem) -> None:
        self.problem = problem
        self.block = problem.subsample[: max(VALIDATION_SIZE, 100 * problem.design.rank)]
        self.folds = select_inner_folds(self.block, problem.source.schema)
        self.test_masks = self.folds.test_masks

    @cached_property
    def test_units(self) -> np.ndarray:
        """The independent unit of each held-out row, in the order of the folds."""
        return np.concatenate([self.folds.units[mask] for mask in self.test_masks])

    def compute_design_effect(self, scores: np.ndarray, units: np.ndarray | None = None) -> float:
        """Return the factor by which dependent rows raise the variance of the sum of `scores`.

        `scores` must sum to 0. `units` defaults to `test_units`.
        """
        if self.folds.kind == "independent":
            return 1.0
        units = self.test_units if units is None else units
        n_units = np.count_nonzero(np.bincount(units))
        unit_scores = np.bincount(units, scores)
        variance = unit_scores @ unit_scores * n_units / max(int(n_units) - 1, 1)
        return max(float(variance / (scores @ scores + TINY)), 1.0)

    def compute_loss_reduction(
        self, baseline_losses: np.ndarray, losses: np.ndarray, sample_weight: np.ndarray
    ) -> LossReduction:
        """Return the decrease in the weighted mean loss, from paired losses of held-out rows."""
        baseline_mean = np.average(baseline_losses, weights=sample_weight)
        if not baseline_mean > 0:
            return LossReduction(0.0, 0.0)
        reductions = ((baseline_losses - losses) / baseline_mean).clip(-1e100)
        mean = np.average(reductions, weights=sample_weight)
        scores = sample_weight * (reductions - mean) / sample_weight.sum()
        standard_error = np.sqrt(scores @ scores * self.compute_design_effect(scores))
        z_score = mean / (standard_error + 1e-6)
        if self.folds.kind != "independent":  # the standard error may rest on a few units
            n_units = np.count_nonzero(np.bincount(self.test_units))
            tail_probability = stdtr(max(int(n_units) - 1, 1), -abs(z_score))
            z_score = np.copysign(ndtri(tail_probability + TINY), z_score)
        return LossReduction(float(mean), float(z_score))

    @cached_property
    def dequantization_offsets(self) -> np.ndarray:
        """Deterministic jitter (n_parts, n_samples) that makes a discrete response continuous.

        Without it, each level of a rounded or ordinal response would be a separated cluster.
        """
        centers = self.block.y[0]
        metric = self.problem.kernel_design.metric
        resolution = 1e-9 * np.ptp(centers) + TINY
        quantized = np.round((centers - centers.min()) / resolution)
        levels, level_indices = np.unique(quantized, return_inverse=True)
        spacings = np.diff(levels) * resolution
        spacings = np.where(spacings > 2 * resolution, spacings, 0.0)  # ignore rounding error
        positive_spacings = spacings[spacings > 0]
        if len(positive_spacings) < 2:
            return np.zeros((len(metric), len(centers)))
        is_discrete = 2 * len(positive_spacings) < len(centers)
        max_spacing = 2 * np.median(positive_spacings) if is_discrete else positive_spacings.min()
        spacings = np.pad(spacings.clip(max=max_spacing), 1, mode="edge")
        # A low-discrepancy sequence is close to uniform over any range of rows.
        fractions = np.arange(len(centers)) * INVERSE_GOLDEN_RATIO % 1
        upward = fractions * spacings[level_indices + 1]
        downward = (1 - fractions) * spacings[level_indices]
        return metric[:, :1] * (upward - downward) / 2

    @cached_property
    def rbf(self) -> RBFFeatures:
        return fit_rbf_features(self.block.matrix, self.problem.source.schema)

    @cached_property
    def gate_features(self) -> np.ndarray:
        return self.rbf.transform(self.block.matrix)

    @cached_property
    def smooth_squared_distances(self) -> np.ndarray:
        """The first rows' squared distances from one smooth surface that is fitted without each."""
        problem = self.problem
        size = max(SMOOTHING_SIZE, 10 * problem.design.rank)
        block = self.block[:size]
        inputs = self.rbf.standardize(block.matrix)
        rbf_features = self.gate_features[1 + inputs.shape[1] :, :size]
        responses = problem.kernel_design.metric @ (block.y - block.y[:, :1])
        if len(block.matrix.narrow_columns) < problem.n_inputs:  # `inputs` omits the levels
            responses = problem.compute_residuals(block, problem.baseline_theta[None])[0]
        residuals = compute_smooth_residuals(inputs.T, rbf_features, responses)
        return ((residuals + self.dequantization_offsets[:, :size]) ** 2).sum(axis=0)
