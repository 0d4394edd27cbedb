"""Gates: models that predict a new row's memberships from its inputs alone.

Each gate's `predict_memberships(x)` returns an array of shape (n_clusters, n_samples).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.optimize import minimize

from fuzzyfit.fuzzy.coded_matrix import CodedMatrix
from fuzzyfit.jit import jit_kernel
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.clusterwise.optimization import TINY
from fuzzyfit.solvers.cmeans import run_kmeans
from fuzzyfit.solvers.kernels.vector_math import exp

RBF_SUBSAMPLE_SIZE = 2000
MAX_RBF_CENTERS = 60
MIN_ROWS_PER_CENTER = 5  # a model file must not disclose individual rows
KMEANS_N_ITER = 4
INACTIVE_SCALE = 1e100  # an input with this scale has no effect
CLIP_LIMIT = 4.0  # of the inputs, in standard deviations
BANDWIDTH_FACTOR = 1.3  # times the mean distance between neighbouring centres
RIDGE_PENALTIES = (1.0, 0.1, 0.01, 0.001)  # relative to a sum of distances with initial mean 1
LBFGS_MAX_ITER = 15  # for each penalty; more iterations gain little and amplify rounding errors


@dataclass(frozen=True)
class ConstantGate:
    """Predicts the mixing proportions for every row."""

    proportions: np.ndarray  # (n_clusters,)

    def predict_memberships(self, x: CodedMatrix) -> np.ndarray:
        return np.broadcast_to(self.proportions[:, None], (len(self.proportions), len(x)))


@dataclass(frozen=True)
class InterpolatingGate:
    """Interpolates the training memberships linearly in the square root of the inputs' sum.

    The paper leaves some cases undefined. Here a negative sum has a negative root, tied rows are
    averaged, and extrapolated memberships are clipped to [0, 1] and normalised to sum to 1.
    """

    knots: np.ndarray  # (n_knots,), increasing
    knot_memberships: np.ndarray  # (n_clusters, n_knots)

    def predict_memberships(self, x: CodedMatrix) -> np.ndarray:
        knots = self.knots
        if len(knots) == 1:
            return np.repeat(self.knot_memberships, len(x), axis=1)
        positions = _compute_signed_root_of_sum(x.expanded)
        upper = np.searchsorted(knots, positions).clip(1, len(knots) - 1)
        lower = upper - 1
        fractions = (positions - knots[lower]) / (knots[upper] - knots[lower])
        lower_memberships = self.knot_memberships[:, lower]
        differences = self.knot_memberships[:, upper] - lower_memberships
        memberships = (lower_memberships + fractions * differences).clip(TINY, 1)
        return memberships / memberships.sum(axis=0)


def fit_interpolating_gate(
    x: np.ndarray, memberships: np.ndarray, sample_weight: np.ndarray
) -> InterpolatingGate:
    positions = _compute_signed_root_of_sum(x)
    order = np.argsort(positions)
    positions = positions[order]
    weighted_memberships = (memberships * sample_weight)[:, order]
    is_distinct = np.diff(positions) > 1e-14 * np.abs(positions[1:])
    knot_indices = np.flatnonzero(np.append(True, is_distinct))
    totals = np.add.reduceat(weighted_memberships, knot_indices, axis=1) + TINY
    return InterpolatingGate(positions[knot_indices], totals / totals.sum(axis=0))


def _compute_signed_root_of_sum(x: np.ndarray) -> np.ndarray:
    row_sums = x.sum(axis=1)
    return np.sign(row_sums) * np.sqrt(np.abs(row_sums))


@dataclass(frozen=True)
class RBFFeatures:
    """A constant, the standardised inputs, and Gaussian radial basis functions of them."""

    mean: np.ndarray  # (n_inputs,)
    scale: np.ndarray  # (n_inputs,)
    centers: np.ndarray  # (n_centers, n_inputs), standardised
    bandwidth: float

    @property
    def n_features(self) -> int:
        return 1 + len(self.mean) + len(self.centers)

    @cached_property
    def active_inputs(self) -> np.ndarray:
        return np.flatnonzero(self.scale < INACTIVE_SCALE)

    @cached_property
    def active_features(self) -> np.ndarray:
        """The indices of the features that `transform` returns."""
        rbf_indices = np.arange(1 + len(self.mean), self.n_features)
        return np.concatenate([[0], 1 + self.active_inputs, rbf_indices])

    def standardize(self, x: CodedMatrix) -> np.ndarray:
        """Return the active inputs in standard units, as (n_samples, n_active_inputs)."""
        columns = self.active_inputs
        standardized = x.select_columns(columns)
        standardized -= self.mean[columns]
        return np.divide(standardized, self.scale[columns], out=standardized)

    def transform(self, x: CodedMatrix) -> np.ndarray:
        """Return the active features of `x`, as (n_active_features, n_samples)."""
        n_inputs = len(self.active_inputs)
        centers = self.centers[:, self.active_inputs]
        features = np.empty((len(self.active_features), len(x)))
        affine_features = features[: 1 + n_inputs]
        rbf_features = features[1 + n_inputs :]
        points = affine_features[1:]
        features[0] = 1.0
        np.clip(self.standardize(x).T, -CLIP_LIMIT, CLIP_LIMIT, out=points)
        # Expand -gamma * |point - center|², so that one matrix product does most of the work.
        gamma = 0.5 / self.bandwidth / self.bandwidth
        offsets = -gamma * (centers**2).sum(axis=1, keepdims=True)
        affine_map = np.hstack([offsets, 2 * gamma * centers])
        np.matmul(affine_map, affine_features, out=rbf_features)
        rbf_features -= gamma * np.einsum("ij,ij->j", points, points)
        np.exp(rbf_features, out=rbf_features)
        return features


def fit_input_scaling(x: CodedMatrix, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the scale of each input."""
    x = x.select_leading(len(schema.names))
    mean = x.expand_statistic(x.stored.mean(axis=0), x.sum_by_level() / len(x))
    scale = x.expand_statistic(x.stored.std(axis=0), np.ones(x.n_levels))
    for level_columns in schema.levels:
        # One scale for all levels of a category keeps rare and common levels equidistant.
        if level_columns[0] not in x.coded:
            squared_norms = (x.select_columns(level_columns) ** 2).sum(axis=1)
            scale[list(level_columns)] = np.sqrt(squared_norms.mean())
    is_varying = scale > 1e-14 * np.abs(mean)
    scale[~is_varying] = INACTIVE_SCALE
    return mean, scale


def fit_rbf_features(x: CodedMatrix, schema: Schema) -> RBFFeatures:
    """Choose the centres by k-means. The rows of `x` must be distinct and in a random order.

    The features omit a category that is too large for indicator columns.
    """
    x = x[:RBF_SUBSAMPLE_SIZE].select_leading(len(schema.names))
    mean, scale = fit_input_scaling(x, schema)
    columns = x.narrow_columns
    scale[np.delete(np.arange(len(scale)), columns)] = INACTIVE_SCALE
    points = np.ascontiguousarray((x.select_narrow() - mean[columns]) / scale[columns])
    points = points.clip(-CLIP_LIMIT, CLIP_LIMIT)
    n_centers = min(MAX_RBF_CENTERS, max(len(points) // 8, 2))
    centers = run_kmeans(points, points[:n_centers], KMEANS_N_ITER, MIN_ROWS_PER_CENTER)
    full_centers = np.zeros((len(centers), len(mean)))
    full_centers[:, columns] = centers
    if len(centers) < 2:
        return RBFFeatures(mean, scale, full_centers[:0], 1.0)
    distances = np.linalg.norm(centers[:, None] - centers, axis=2)
    np.fill_diagonal(distances, np.inf)
    neighbor_distance = float(distances.min(axis=1).mean())
    return RBFFeatures(mean, scale, full_centers, BANDWIDTH_FACTOR * max(neighbor_distance, 0.1))


@dataclass(frozen=True)
class SoftmaxGate:
    """A softmax of linear functions of RBF features. Its public name is "trained"."""

    rbf: RBFFeatures
    coef: np.ndarray  # (n_clusters, rbf.n_features)

    @classmethod
    def from_active(cls, rbf: RBFFeatures, active_coef: np.ndarray) -> SoftmaxGate:
        coef = np.zeros((len(active_coef), rbf.n_features))
        coef[:, rbf.active_features] = active_coef
        return cls(rbf, coef)

    def predict_memberships(self, x: CodedMatrix) -> np.ndarray:
        return _softmax(self.coef[:, self.rbf.active_features] @ self.rbf.transform(x))


type Gate = ConstantGate | InterpolatingGate | SoftmaxGate


def _softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=0))
    return np.divide(exponentials, exponentials.sum(axis=0), out=exponentials)


@dataclass(frozen=True)
class GateData:
    """The rows on which a softmax gate is trained or scored."""

    features: np.ndarray  # (n_features, n_samples)
    residuals: np.ndarray  # (n_clusters, n_parts, n_samples)
    sample_weight: np.ndarray  # (n_samples,)

    def select_rows(self, mask: np.ndarray) -> GateData:
        return GateData(
            np.compress(mask, self.features, axis=-1),
            np.compress(mask, self.residuals, axis=-1),
            np.compress(mask, self.sample_weight),
        )

    def compute_distances(self, memberships: np.ndarray) -> np.ndarray:
        """Return each row's distance from the membership-weighted mean of the clusters' fits."""
        blended_residuals = (self.residuals * memberships[:, None, :]).sum(axis=0)
        return np.sqrt((blended_residuals**2).sum(axis=0))


@dataclass(frozen=True)
class GateValidation:
    """The best ridge penalty, and the held-out distances with a softmax and a constant gate."""

    penalty: float
    distances: np.ndarray
    constant_gate_distances: np.ndarray
    sample_weight: np.ndarray


class _GateTrainer:
    """Minimises the blended prediction's distance along a path of decreasing ridge penalties.

    The penalty shrinks the gate towards the mixing `proportions`.
    """

    def __init__(self, data: GateData, proportions: np.ndarray) -> None:
        self.data = data
        self.log_proportions = np.log(np.maximum(proportions, 1e-6))
        initial_distances = data.compute_distances(proportions[:, None])
        scale = np.average(initial_distances, weights=data.sample_weight) + 1e-280
        self.scaled_residuals = data.residuals / scale
        gram = (data.features * data.sample_weight) @ data.features.T
        self.eigenvalues, self.eigenvectors = np.linalg.eigh(gram)
        self.penalized_coef = np.zeros((len(proportions), len(data.features)))

    @property
    def coef(self) -> np.ndarray:
        return self._add_log_proportions(self.penalized_coef)

    def fit(self, penalty: float) -> None:
        """Update the coefficients by L-BFGS, starting from their current values."""
        features = self.data.features
        sample_weight = self.data.sample_weight
        initial_coef = self.penalized_coef
        n_clusters, n_parts, n_samples = self.scaled_residuals.shape
        # The preconditioner is the inverse square root of an approximate Hessian.
        curvatures = 0.02 * np.maximum(self.eigenvalues, 0) + penalty
        preconditioner = (self.eigenvectors / np.sqrt(curvatures)) @ self.eigenvectors.T
        workspace = np.empty((3 + n_parts, n_samples))
        logit_gradient = np.empty((n_clusters, n_samples))

        def apply_step(step: np.ndarray) -> np.ndarray:
            return initial_coef + step.reshape(initial_coef.shape) @ preconditioner

        def compute_objective_and_gradient(step: np.ndarray) -> tuple[float, np.ndarray]:
            coef = apply_step(step)
            logits = self._add_log_proportions(coef) @ features
            loss = _compute_blend_loss(
                logits, self.scaled_residuals, sample_weight, workspace, logit_gradient
            )
            gradient = (logit_gradient @ features.T + penalty * coef) @ preconditioner
            return loss + penalty / 2 * np.vdot(coef, coef), gradient.ravel()

        result = minimize(
            compute_objective_and_gradient,
            np.zeros(initial_coef.size),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": LBFGS_MAX_ITER, "ftol": 1e-4, "gtol": 1e-3},
        )
        self.penalized_coef = apply_step(result.x)

    def compute_distances(self, data: GateData) -> np.ndarray:
        return data.compute_distances(_softmax(self.coef @ data.features))

    def _add_log_proportions(self, coef: np.ndarray) -> np.ndarray:
        coef = coef.copy()
        coef[:, 0] += self.log_proportions
        return coef


def cross_validate_gate(
    splits: Sequence[tuple[GateData, GateData]], proportions: np.ndarray
) -> GateValidation:
    """Decrease the penalty while the test distance of the (train, test) `splits` decreases."""
    trainers = [_GateTrainer(train, proportions) for train, _ in splits]
    test_sets = [test for _, test in splits]
    sample_weight = np.concatenate([test.sample_weight for test in test_sets])

    def compute_test_distances() -> np.ndarray:
        return np.concatenate(
            [trainer.compute_distances(test) for trainer, test in zip(trainers, test_sets)]
        )

    constant_gate_distances = compute_test_distances()
    best = None
    for penalty in RIDGE_PENALTIES:
        for trainer in trainers:
            trainer.fit(penalty)
        distances = compute_test_distances()
        if best and sample_weight @ distances > (sample_weight @ best.distances) * (1 - 1e-3):
            break
        best = GateValidation(penalty, distances, constant_gate_distances, sample_weight)
    assert best is not None
    return best


def fit_gate_coefficients(data: GateData, proportions: np.ndarray, penalty: float) -> np.ndarray:
    """Return the coefficients at `penalty`, by the same path as in `cross_validate_gate`."""
    trainer = _GateTrainer(data, proportions)
    for path_penalty in RIDGE_PENALTIES[: RIDGE_PENALTIES.index(penalty) + 1]:
        trainer.fit(path_penalty)
    return trainer.coef


@jit_kernel
def _compute_blend_loss(
    logits: np.ndarray,
    residuals: np.ndarray,
    sample_weight: np.ndarray,
    workspace: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the weighted sum of smoothed distances, and write its `gradient` in the logits.

    `logits` is overwritten with the memberships.
    """
    n_clusters, n_parts, n_samples = residuals.shape
    max_logits = workspace[0]
    normalizers = workspace[1]
    squared_distances = workspace[2]
    blended = workspace[3:]
    workspace.fill(0.0)
    max_logits.fill(-np.inf)
    for cluster in range(n_clusters):
        for row in range(n_samples):
            logit = logits[cluster, row]
            max_logits[row] = logit if logit > max_logits[row] else max_logits[row]
    memberships = logits
    for cluster in range(n_clusters):
        for row in range(n_samples):
            memberships[cluster, row] = exp(logits[cluster, row] - max_logits[row])
            normalizers[row] += memberships[cluster, row]
    for cluster in range(n_clusters):
        for row in range(n_samples):
            memberships[cluster, row] /= normalizers[row]
        for part in range(n_parts):
            for row in range(n_samples):
                blended[part, row] += memberships[cluster, row] * residuals[cluster, part, row]
    for part in range(n_parts):
        for row in range(n_samples):
            squared_distances[row] += blended[part, row] * blended[part, row]
    loss = 0.0
    gradient_scales = normalizers  # reuses the buffer
    for row in range(n_samples):
        distance = np.sqrt(squared_distances[row] + 0.01)
        loss += sample_weight[row] * distance
        gradient_scales[row] = sample_weight[row] / distance
    for cluster in range(n_clusters):
        for row in range(n_samples):
            gradient[cluster, row] = -squared_distances[row]
        for part in range(n_parts):
            for row in range(n_samples):
                gradient[cluster, row] += residuals[cluster, part, row] * blended[part, row]
        for row in range(n_samples):
            gradient[cluster, row] *= memberships[cluster, row] * gradient_scales[row]
    return loss
