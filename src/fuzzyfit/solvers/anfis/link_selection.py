"""Chooses between the original and the log scale, by the held-out error of an additive model.

Where effects multiply, or where noise and widths grow with the response, the log scale needs fewer
rules and predicts better. The additive model costs far less than a rule search on each scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyfit.solvers.anfis.link import LogLink
from fuzzyfit.solvers.anfis.subsample import Standardizer, Subsample
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.sources import BlockSource

MIN_ROWS = 15
MIN_RANGE_RATIO = 2.0  # of the largest centre to the smallest; below it the logarithm is linear
MIN_RELATIVE_CENTER = 0.002  # of the median; widths are divided by the shifted centre
MIN_RELATIVE_GAIN = 0.01  # in held-out distance, beyond one standard error
ROWS_PER_CURVE_FEATURE = 10
RIDGE = 0.05  # in rows; it keeps a fold that lacks a level solvable
N_IRLS_ITER = 2


@dataclass(frozen=True)
class LogScale:
    """Transforms blocks by `link`, and multiplies each weight by a preliminary fitted centre.

    An error on the log scale counts in proportion to the centre on the original scale. The factor
    comes from X alone, because weights that follow the observed response would bias the fit.
    """

    link: LogLink
    standardizer: Standardizer
    coef: np.ndarray  # of the preliminary linear model for the transformed centre
    min_log: float

    def transform_block(self, block: Block) -> Block:
        z = self.standardizer.scaler.transform(block.x)
        fitted = self.coef @ self.standardizer.build_linear_features(z)
        factors = np.exp(fitted.clip(self.min_log, self.link.max_log) - self.link.max_log)
        return replace(block, y=self.link.transform(block.y), w=block.w * factors)


class LogScaleSource(BlockSource):
    """The rows of `source` on the log scale."""

    def __init__(self, source: BlockSource, scale: LogScale) -> None:
        super().__init__(source.schema)
        self._source = source
        self._scale = scale

    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._source.map_reduce(_apply_on_log_scale, self._scale, function, *arguments)


def _apply_on_log_scale[Result](
    block: Block, scale: LogScale, function: Callable[..., Result], *arguments: Any
) -> Result:
    return function(scale.transform_block(block), *arguments)


def select_log_scale(source: BlockSource, subsample: Subsample) -> LogScale | None:
    """Return the best log scale, or None unless it clearly lowers the held-out distance."""
    links = _list_links(source, subsample)
    if not links:
        return None
    subsample = subsample.with_reference_levels()
    features = _build_additive_features(subsample)
    scales = [_fit_log_scale(subsample, features, link) for link in links]
    reference = _compute_held_out_errors(subsample, features, None)
    gains = [reference - _compute_held_out_errors(subsample, features, scale) for scale in scales]
    scores = [gain.sum() - gain.std() * len(gain) ** 0.5 for gain in gains]
    best = int(np.argmax(scores))
    return scales[best] if scores[best] > MIN_RELATIVE_GAIN * reference.sum() else None


def _list_links(source: BlockSource, subsample: Subsample) -> list[LogLink]:
    """Return the plain logarithm and a milder one, shifted by the median, where they apply."""
    n_inputs = len(subsample.z)
    minimum = source.profile.low[n_inputs]
    maximum = source.profile.high[n_inputs]
    median = float(np.median(subsample.block.y[0]))
    is_too_small = len(subsample) < max(MIN_ROWS, 2 * subsample.standardizer.n_linear_features)
    if is_too_small or subsample.n_units < 3 or not subsample.standardizer.intercept or median <= 0:
        return []
    return [
        LogLink(shift, float(np.log(maximum + shift)))
        for shift in (0.0, median)
        if MIN_RELATIVE_CENTER * median < minimum + shift < (maximum + shift) / MIN_RANGE_RATIO
    ]


def _build_additive_features(subsample: Subsample) -> np.ndarray:
    """Return the linear features, then each numeric input's square and cube if rows suffice."""
    features = [subsample.standardizer.build_linear_features(subsample.z)]
    z = subsample.z[subsample.numeric_columns].clip(-1, 1)
    squares = z * z
    for degree, monomials in enumerate([squares, squares * z], 2):
        if subsample.n_units >= ROWS_PER_CURVE_FEATURE * degree * len(z):
            features.append(monomials)
    return np.concatenate(features)


def _fit_log_scale(subsample: Subsample, features: np.ndarray, link: LogLink) -> LogScale:
    linear_features = features[: subsample.standardizer.n_linear_features]
    logs = np.log(subsample.block.y[:1] + link.shift)
    coef = _solve_ridge(*_compute_normal_equations(linear_features, logs, np.ones(len(subsample))))
    return LogScale(link, subsample.standardizer, coef[:, 0], float(logs.min()))


def _compute_held_out_errors(
    subsample: Subsample, features: np.ndarray, scale: LogScale | None
) -> np.ndarray:
    """Return each unit's weighted held-out distance, on the original scale."""
    block = subsample.block if scale is None else scale.transform_block(subsample.block)
    metric = subsample.standardizer.metric
    weights = _compute_robust_weights(features, metric @ block.y, block.w)
    masks = subsample.make_test_masks()
    fold_equations = [
        _compute_normal_equations(features[:, mask], block.y[:, mask], weights[mask])
        for mask in masks
    ]
    grams, right_sides = map(np.array, zip(*fold_equations))
    fold_coef = _solve_ridge(grams.sum(axis=0) - grams, right_sides.sum(axis=0) - right_sides)
    predictions = np.empty(block.y.shape)
    for mask, coef in zip(masks, fold_coef):
        predictions[:, mask] = coef.T @ features[:, mask]
    if scale is not None:
        predictions = scale.link.invert(predictions)
    distances = np.linalg.norm(metric @ (predictions - subsample.block.y), axis=0)
    return np.bincount(subsample.units, distances * subsample.block.w / subsample.block.w.mean())


def _compute_robust_weights(
    features: np.ndarray, response: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return IRLS weights of mean 1, so that outliers do not decide between the scales."""
    robust_weights = weights / weights.mean()
    for _ in range(N_IRLS_ITER):
        coef = _solve_ridge(*_compute_normal_equations(features, response, robust_weights))
        distances = np.linalg.norm(response - coef.T @ features, axis=0)
        robust_weights = weights / np.hypot(1, distances / (2 * np.median(distances) + 1e-100))
        robust_weights /= robust_weights.mean()
    return robust_weights


def _compute_normal_equations(
    features: np.ndarray, response: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weighted = features * weights
    return weighted @ features.T, weighted @ response.T


def _solve_ridge(gram: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Solve one system or a stack of them. The first feature, the intercept, has no penalty."""
    penalties = np.full(gram.shape[-1], RIDGE)
    penalties[0] = 1e-12
    identity = np.eye(len(penalties))
    return np.linalg.solve(gram + identity * (penalties + 1e-13 * gram), rhs)
