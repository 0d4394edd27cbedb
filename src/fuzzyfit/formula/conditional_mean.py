"""A multivariate normal model of incomplete columns: its fit by EM, and its conditional means."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.formula.transforms import SumOverBlocks
from fuzzyfit.io.table import Table

_MAX_ITERATIONS = 20
_TOLERANCE = 2e-3  # on the change of the covariance, in standard deviations
_MIN_RIDGE = 1e-6
_MIN_VARIANCE = 1e-20  # of a constant column
_MAX_BATCH_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class NormalModel:
    """`mean` and `covariance` are those of the columns after scaling from [low, high] to [0, 1]."""

    columns: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    @property
    def scale(self) -> np.ndarray:
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def fill_values(self, values: np.ndarray) -> np.ndarray:
        """Return a copy with conditional means for NaN, clipped to the training range."""
        with np.errstate(all="ignore"):
            deviations, _ = self.compute_deviations(values)
            means = self.low + self.scale * (self.mean + np.nan_to_num(deviations))
        return np.where(np.isnan(values), np.clip(means, self.low, self.high), values)

    def compute_deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected deviations from `mean`, and the summed conditional covariance."""
        column_count = len(self.columns)
        missing_mask = np.isnan(values)
        deviations = np.where(missing_mask, 0.0, (values - self.low) / self.scale - self.mean)
        precision = np.linalg.inv(self.covariance)
        covariance_sum = np.zeros(column_count**2)
        missing_counts = missing_mask.sum(axis=1)
        # Rows with equally many missing values form one batch of small linear systems.
        for count in np.unique(missing_counts[missing_counts > 0]).tolist():
            row_indices = np.flatnonzero(missing_counts == count)
            batch_size = max(_MAX_BATCH_ELEMENTS // (count * column_count), 1)
            for start in range(0, len(row_indices), batch_size):
                rows = row_indices[start : start + batch_size]
                columns = np.nonzero(missing_mask[rows])[1].reshape(-1, count)
                pairs = columns[:, :, None] * column_count + columns[:, None, :]
                covariances = np.linalg.inv(precision.ravel()[pairs])
                gradients = np.take_along_axis(deviations[rows] @ precision, columns, axis=1)
                deviations[rows[:, None], columns] = -np.matvec(covariances, gradients)
                covariance_sum += np.bincount(pairs.ravel(), covariances.ravel(), column_count**2)
        return deviations, covariance_sum.reshape(column_count, column_count)


def fit_normal_model(
    ranges: Mapping[str, tuple[float, float]], sum_over_blocks: SumOverBlocks
) -> NormalModel:
    """Fit the columns whose (min, max) are `ranges`. Each iteration is one pass."""
    column_count = len(ranges)
    low, high = np.array(list(ranges.values())).reshape(column_count, 2).T
    model = NormalModel(tuple(ranges), low, high, np.zeros(column_count), np.eye(column_count))
    if column_count == 0:
        return model
    for name, (min_value, max_value) in ranges.items():
        if not np.isfinite(max_value - min_value):
            raise InputError(f"The values in {name} are too large to impute. Rescale them.")
    counts, sums, square_sums = sum_over_blocks(partial(_sum_observed_powers, model))
    mean = sums / counts
    variances = np.maximum(square_sums / counts - mean**2, _MIN_VARIANCE)
    model = replace(model, mean=mean, covariance=np.diag(variances))
    for _ in range(_MAX_ITERATIONS):
        previous_covariance = model.covariance
        moments = sum_over_blocks(partial(_sum_expected_moments, model))
        model = _maximize_likelihood(model, moments)
        change = np.abs(model.covariance - previous_covariance)
        is_complete = (counts == moments[0, 0]).all()
        if is_complete or (change <= _TOLERANCE * np.sqrt(np.outer(variances, variances))).all():
            break
    return model


def _get_values(model: NormalModel, block: Table) -> np.ndarray:
    return block.frame[list(model.columns)].to_numpy(float, na_value=np.nan)


def _sum_observed_powers(model: NormalModel, block: Table) -> np.ndarray:
    scaled = (_get_values(model, block) - model.low) / model.scale
    counts = np.isfinite(scaled).sum(axis=0)
    return np.stack([counts, np.nansum(scaled, axis=0), np.nansum(scaled**2, axis=0)])


def _sum_expected_moments(model: NormalModel, block: Table) -> np.ndarray:
    """Return the expected Gram matrix of a column of ones and the deviations."""
    deviations, covariance_sum = model.compute_deviations(_get_values(model, block))
    augmented = np.column_stack([np.ones(len(deviations)), deviations])
    moments = augmented.T @ augmented
    moments[1:, 1:] += covariance_sum
    return moments


def _maximize_likelihood(model: NormalModel, moments: np.ndarray) -> NormalModel:
    row_count = moments[0, 0]
    shift = moments[0, 1:] / row_count
    covariance = moments[1:, 1:] / row_count - np.outer(shift, shift)
    # Shrinking the correlations keeps the regressions stable when there are few rows per column.
    shrinkage = max(len(shift) / (len(shift) + 4 * row_count), _MIN_RIDGE)
    shrunk = (1 - shrinkage) * (covariance + covariance.T) / 2
    np.fill_diagonal(shrunk, np.maximum(np.diag(covariance), _MIN_VARIANCE))
    return replace(model, mean=model.mean + shift, covariance=shrunk)
