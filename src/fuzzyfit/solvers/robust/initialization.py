"""The initial estimate of the MM-estimator: a least-squares fit to the inliers of a subsample.

Each part of the response is tested separately, since noise in the centres would mask an outlying
spread.
"""

from typing import NamedTuple

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import CodedMatrix
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.linear.design import ZERO, LinearDesign
from fuzzyfit.solvers.linear.gram import BorderedGram, TermMatrix
from fuzzyfit.solvers.linear.least_squares import solve_step
from fuzzyfit.solvers.linear.statistics import compute_sufficient_statistics
from fuzzyfit.solvers.noise_scale import (
    CONSTANT_NOISE,
    NoiseModel,
    compute_noise_factors,
    compute_tie_scale,
    is_frequent,
)
from fuzzyfit.solvers.noise_selection import fit_noise_model
from fuzzyfit.solvers.robust.high_breakdown import HighBreakdownRegression, compute_coverage
from fuzzyfit.solvers.sampling import select_rows_by_key
from fuzzyfit.solvers.sources import BlockSource
from fuzzyfit.solvers.weighted import cap_weights, compute_effective_size, compute_weighted_quantile

MIN_SUBSAMPLE_SIZE = 1000
ROWS_PER_TERM = 40
GAUSSIAN_MAD = 0.6745  # the median absolute deviation of the standard normal distribution
# Inlier thresholds in standard deviations. Widths are often skewed, so theirs is larger.
CENTER_THRESHOLD = 3.3
WIDTH_THRESHOLD = 5.0
MAX_INLIER_ITER = 20
# Fuzzy coefficients couple the parts, so misfit in one width biases the others. Each scale is
# then at least this multiple of the largest width scale.
MIN_SCALE_RATIO = 0.2


class InitialEstimate(NamedTuple):
    """The parameters, each part's residual scale, and how the centre's varies between rows."""

    theta: np.ndarray
    scales: np.ndarray
    noise: NoiseModel


class _Inliers(NamedTuple):
    mask: np.ndarray
    min_scales: np.ndarray  # of each part
    noise: NoiseModel = CONSTANT_NOISE


def draw_initial_subsample(source: BlockSource, n_terms: int, seed: int) -> tuple[Block, bool]:
    """Return a subsample in which every input varies, and whether it contains all rows.

    Rare levels of a category are oversampled. Otherwise their coefficients would be undetermined,
    and all their rows would be rejected.
    """
    size = max(MIN_SUBSAMPLE_SIZE, ROWS_PER_TERM * n_terms)
    subsample = source.sample(size + 1, seed)
    if len(subsample) <= size:
        return subsample, True
    profile = source.profile
    x = subsample.matrix
    n_columns = x.shape[1]
    modes = np.sort(x.stored[:31], axis=0)[15]  # the median of a nearly constant column
    n_nonmodal = x.expand_statistic((x.stored != modes).sum(axis=0), x.sum_by_level())
    modes = x.expand_statistic(modes, np.zeros(x.n_levels))
    is_varying = profile.low[:n_columns] < profile.high[:n_columns]
    is_rare = is_varying & (n_nonmodal < ROWS_PER_TERM // 2)
    if is_rare.any():
        arguments = (is_rare, modes, profile.magnitude, seed)
        block_samples = source.map_reduce(_sample_nonmodal_rows, *arguments)
        nonmodal_rows = _sample_nonmodal_rows(block_samples, *arguments)
        is_modal = _find_strata(x, is_rare, modes) == n_columns
        subsample = subsample[is_modal] + nonmodal_rows
    return subsample, False


def _find_strata(x: CodedMatrix, is_rare: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """Return each row's first rare column that differs from its mode, or the number of columns."""
    n_columns = len(modes)
    strata = np.append(np.where(is_rare[x.coded], x.coded, n_columns), n_columns)[x.codes]
    for column in x.uncoded_columns[is_rare[x.uncoded_columns]]:
        np.minimum(strata, column, out=strata, where=x.get_column(column) != modes[column])
    return strata


def _sample_nonmodal_rows(
    block: Block, is_rare: np.ndarray, modes: np.ndarray, magnitudes: np.ndarray, seed: int
) -> Block:
    """For each rare column, sample up to ROWS_PER_TERM rows that differ from its mode."""
    is_nonmodal = _find_strata(block.matrix, is_rare, modes) < len(modes)
    sample = select_rows_by_key(block[is_nonmodal], magnitudes, seed, 1.0)
    strata = _find_strata(sample.matrix, is_rare, modes)
    order = np.argsort(strata, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return sample[order[ranks < ROWS_PER_TERM]]


def compute_initial_estimate(subsample: Block, design: LinearDesign, seed: int) -> InitialEstimate:
    """Fit the inliers of `subsample`, which is distinct rows in random order."""
    # With a few dominant weights, interpolating those rows would count as an exact fit.
    weights = cap_weights(subsample.w, 4 * max(design.rank, 1))
    y = subsample.y
    sides = design.schema.kind.sides
    is_symmetric = all(np.allclose(y[left], y[right], 1e-9, 0) for left, right in sides)
    is_inlier, min_scales, noise = _find_inliers(
        subsample.with_weights(weights), design, is_symmetric, seed
    )

    inliers = subsample[is_inlier]  # with uncapped weights, as in the final fit
    theta = np.zeros(design.size)
    for _ in range(2):  # the second step is iterative refinement
        statistics = compute_sufficient_statistics(inliers, design.kernel_design, theta[None])
        theta, _ = solve_step(theta, design.kernel_design, statistics.cross_products[0])
    predicted = design.apply(design.compute_prediction_matrices(theta[None])[0], subsample.matrix)
    residuals = y - predicted

    scales = _estimate_scales(residuals[:, is_inlier], weights[is_inlier], design.rank)
    min_scales += 1e-13 * np.abs(theta[design.is_center] * design.origin).sum()
    min_scales += 1e-13 * np.abs(inliers.y).max()
    if not design.is_free:
        first_part = 1 if is_symmetric else 0  # symmetric widths cannot bias the centre
        coupling_scale = MIN_SCALE_RATIO * scales[1:].max(initial=0)
        min_scales[first_part:] = np.maximum(min_scales[first_part:], coupling_scale)
    scales = np.maximum(scales, min_scales)
    if not noise.is_constant:
        scaled_residuals = residuals[0] / scales[0]
        noise = fit_noise_model(
            subsample.matrix, predicted[0], scaled_residuals, weights, noise.variables
        )
        noise = noise._replace(min_factor=float(min_scales[0] / scales[0]))
    return InitialEstimate(theta, scales, noise)


def _find_inliers(
    subsample: Block, design: LinearDesign, is_symmetric: bool, seed: int
) -> _Inliers:
    """Find the rows that are inliers in every part."""
    y = subsample.y
    weights = subsample.w
    kind = design.schema.kind
    min_scales = np.array(
        [_compute_min_scale(values, weights, is_width=part > 0) for part, values in enumerate(y)]
    )
    x = _build_term_matrix(subsample.matrix, design)
    if x.n_terms == 0 or len(weights) <= x.n_terms + 1:
        return _Inliers(np.ones(len(weights), bool), min_scales)

    regression = HighBreakdownRegression(x, weights, design.intercept, seed)
    screening_weights = regression.compute_screening_weights(y[0], weights)
    is_inlier, min_scales[0], noise = _find_center_inliers(
        subsample, regression, screening_weights, min_scales[0]
    )

    if not (kind.is_crisp or design.is_free) and x.dense.min() < 0:
        x = x.with_dense(_build_width_features(x.dense, is_symmetric))
        regression = HighBreakdownRegression(x, weights, design.intercept, seed)
    duplicate_parts = [right for _, right in kind.sides] if is_symmetric else []
    for part in range(1, len(y)):
        inlier_weights = weights * is_inlier
        search_weights = screening_weights * is_inlier
        if part in duplicate_parts or (search_weights > 0).sum() <= x.n_terms + 1:
            continue
        residuals = regression.compute_residuals(y[part], inlier_weights, search_weights)
        is_inlier &= _expand_inliers(
            regression, residuals, inlier_weights, search_weights, min_scales[part], WIDTH_THRESHOLD
        )[0]
    return _Inliers(is_inlier, min_scales, noise)


def _build_term_matrix(x: CodedMatrix, design: LinearDesign) -> TermMatrix:
    """Return the terms whose centre is estimated."""
    is_estimated = np.zeros(len(design.origin), bool)
    is_estimated[design.terms[design.is_center & (design.kernel_design.roles != ZERO)]] = True
    offset = int(design.intercept)
    dense = np.vstack([np.ones((offset, len(x))), x.uncoded.T])
    dense = dense[np.delete(is_estimated, design.level_terms)]
    has_effect = np.append(is_estimated[design.level_terms], False)
    n_levels = int(has_effect.sum())
    new_codes = np.where(has_effect, np.cumsum(has_effect) - 1, n_levels)
    return TermMatrix(dense, new_codes[x.codes], n_levels)


def _find_center_inliers(
    subsample: Block,
    regression: HighBreakdownRegression,
    screening_weights: np.ndarray,
    min_scale: float,
) -> tuple[np.ndarray, float, NoiseModel]:
    """Return the mask of the centre's inliers, its minimum scale, and its noise model."""
    centers = subsample.y[0]
    weights = subsample.w
    residuals = regression.compute_residuals(centers, weights, screening_weights)
    min_scale = max(min_scale, _compute_quantization_scale(centers, residuals, weights))
    tie_scale = compute_tie_scale(centers, np.abs(residuals), weights)
    search_scale = max(min_scale, tie_scale)
    is_inlier, residuals, scale = _expand_inliers(
        regression, residuals, weights, screening_weights, search_scale, CENTER_THRESHOLD
    )
    if tie_scale:  # the first bound may be that of a flat fit to the tied rows
        min_scale = max(min_scale, compute_tie_scale(centers, np.abs(residuals), weights))

    predictions = centers - residuals
    noise = fit_noise_model(subsample.matrix, predictions, residuals / scale, weights)
    if not noise.is_constant:
        row_scales = scale * compute_noise_factors(noise, subsample.matrix, predictions, residuals)
        is_inlier = np.abs(residuals) <= CENTER_THRESHOLD * np.maximum(row_scales, min_scale)
    return is_inlier, min_scale, noise


def _build_width_features(x: np.ndarray, is_symmetric: bool) -> np.ndarray:
    """Return the features in which widths are linear: |x|, or its positive and negative parts."""
    if is_symmetric:
        return np.abs(x)
    features = np.vstack([np.maximum(x, 0), np.maximum(-x, 0)])
    return features[features.any(axis=1)]


def _expand_inliers(
    regression: HighBreakdownRegression,
    residuals: np.ndarray,
    weights: np.ndarray,
    screening_weights: np.ndarray,
    min_scale: float,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the inlier mask, the residuals and their scale, by a forward search from `residuals`.

    Each iteration fits least squares to the inliers, and admits the rows that this fit predicts
    within `threshold` standard deviations.
    """
    x = regression.terms
    n_terms = x.n_terms
    initial_cutoff = _compute_initial_cutoff(np.abs(residuals), screening_weights, n_terms)
    cutoff = max(initial_cutoff, threshold * min_scale)
    # Leverage points are admitted later, once the fit is precise enough to test them.
    is_eligible = (screening_weights > 0) | regression.find_rows_in_range(screening_weights)
    is_inlier = (np.abs(residuals) <= cutoff) & (weights > 0) & is_eligible
    for _ in range(MAX_INLIER_ITER):
        inlier_weights = weights * is_inlier
        df_resid = max(compute_effective_size(inlier_weights) - n_terms, 1)
        gram = x.compute_gram(inlier_weights)
        schur_inverse = _invert_schur_complement(gram)
        step = gram.solve(schur_inverse, x.rmatvec(inlier_weights * residuals))
        residuals = residuals - x.predict(step)
        abs_residuals = np.abs(residuals)
        mean_square = inlier_weights @ (residuals * is_inlier) ** 2 / inlier_weights.sum()
        scale = np.sqrt(mean_square * (1 + n_terms / df_resid))
        # Student's t quantile to first order, since the scale is itself an estimate.
        scale = max(scale * (1 + (threshold**2 + 1) / (4 * df_resid)), min_scale)

        suspects = np.flatnonzero((abs_residuals > threshold * scale) & (weights > 0))
        centered = gram.center_features(x.dense[:, suspects], x.codes[suspects])
        leverages = np.abs(np.einsum("ij,ij->j", schur_inverse @ centered, centered))
        leverages += gram.get_level_leverages(x.codes[suspects])
        # The prediction interval includes the estimation error, which grows with leverage.
        is_accepted = abs_residuals[suspects] <= threshold * scale * np.sqrt(1 + leverages)
        is_high_leverage = leverages > 0.5 + 2 * n_terms / df_resid
        leverage_points = suspects[is_high_leverage]
        if not _accept_leverage_points(
            residuals[leverage_points] / scale,
            weights[leverage_points],
            is_accepted[is_high_leverage],
        ):
            is_accepted &= ~is_high_leverage

        updated_mask = weights > 0
        updated_mask[suspects] = is_accepted
        if (updated_mask == is_inlier).all() or not updated_mask.any():
            break
        is_inlier = updated_mask
    return is_inlier, residuals, scale


def _invert_schur_complement(gram: BorderedGram) -> np.ndarray:
    """Invert with diagonal scaling and a small ridge, since `gram` may be singular."""
    norms = np.sqrt(np.maximum(gram.dense.diagonal(), 1e-200))[:, None]
    scaled_gram = gram.schur_complement / norms / norms.T + 1e-11 * np.eye(len(norms))
    return np.linalg.inv(scaled_gram) / norms / norms.T


def _compute_initial_cutoff(abs_residuals: np.ndarray, weights: np.ndarray, n_terms: int) -> float:
    """Return about 2.5 standard deviations of the inliers' residuals."""
    effective_size = compute_effective_size(weights)
    coverage = compute_coverage(effective_size, n_terms)
    # A trimmed fit underestimates the scale in a small sample, the more so with many terms.
    small_sample_factor = 1 + (5 + 2 * n_terms) / max(effective_size - n_terms, 1)
    factor = 2.5 / GAUSSIAN_MAD * small_sample_factor
    cutoff = factor * compute_weighted_quantile(abs_residuals, weights, coverage)
    # Outliers inflate the first estimate, so repeat it without them.
    inlier_weights = weights * (abs_residuals <= cutoff)
    return factor * compute_weighted_quantile(abs_residuals, inlier_weights, coverage)


def _accept_leverage_points(
    scaled_residuals: np.ndarray, weights: np.ndarray, is_accepted: np.ndarray
) -> bool:
    """Return whether any leverage point may join the inliers.

    One point of an outlying cluster would shift the fit towards the rest. So the majority must be
    accepted individually, and a large group's residuals must span more than one scale.
    """
    total_weight = weights.sum()
    is_majority = weights @ is_accepted > total_weight / 2
    return is_majority and (total_weight < 10 or np.ptp(scaled_residuals) > 1)


def _estimate_scales(residuals: np.ndarray, weights: np.ndarray, rank: int) -> np.ndarray:
    """Return each part's residual standard deviation, inflated for a width with excess kurtosis."""
    max_residuals = np.maximum(np.abs(residuals).max(axis=1), 1e-300)
    squares = (residuals / max_residuals[:, None]) ** 2
    normalized_weights = weights / weights.sum()
    variances = squares @ normalized_weights
    fourth_moments = squares[1:] ** 2 @ normalized_weights
    variances[1:] = np.maximum(variances[1:], np.sqrt(fourth_moments / 3))
    df_resid = max(len(weights) - rank, 1)
    return max_residuals * np.sqrt(variances * len(weights) / df_resid)


def _compute_quantization_scale(
    values: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> float:
    """Return half the quantisation step of `values` if many residuals are one step, else 0.

    If the inputs are discrete too, half the rows may fit exactly though the rest are not outliers.
    """
    increments = np.diff(np.sort(values))
    increments = increments[increments > 1e-9 * np.abs(values[0])]
    step = increments.min() if len(increments) > 1 else 0.0
    is_one_step = np.abs(np.abs(residuals) - step) < step / 4
    return step / 2 if is_frequent(is_one_step, weights) else 0.0


def _compute_min_scale(values: np.ndarray, weights: np.ndarray, is_width: bool) -> float:
    """Return a lower bound for the residual scale of one part.

    When most values are tied, as with ratings, the robust scale is 0, yet the adjacent value is
    not an outlier. The bound admits a width of up to twice the median.
    """
    median = compute_weighted_quantile(values, weights)
    deviations = np.abs(values - median)
    is_different = deviations > 1e-9 * abs(median)
    if not is_different.any():
        return 1e-13 * abs(median) or 1e-100
    has_many_ties = weights @ ~is_different > weights.sum() / 3
    step = deviations[is_different].min()
    median_deviation = compute_weighted_quantile(deviations, weights * is_different)
    rounding_error = 1e-9 * (step if has_many_ties else median_deviation) + 1e-13 * abs(median)
    if is_width:
        reference_width = median or median_deviation
        resolution = median_deviation if has_many_ties else step
        return rounding_error + min(resolution, reference_width) / 4
    is_adjacent = is_different & (deviations < step * (1 + 1e-6))
    if has_many_ties and is_frequent(is_adjacent, weights):
        return rounding_error + step / 2
    return rounding_error
