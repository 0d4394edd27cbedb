"""The expected size of a held-out error, by which conformal scores are divided.

Unlike the noise model of outlier detection, it describes all errors, large ones included, and gives
each row a scale that was estimated without that row. Coverage depends on both.
"""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import CodedMatrix

CLIP_LIMIT = 3.0  # standard deviations; no trend of the scale is followed further
MIN_SCALE_RATIO = 0.2  # to the mean scale
FLOOR_QUANTILE = 0.05  # of the calibration rows' scales
ABSOLUTE_FEATURE_WEIGHT = 0.5  # how freely the scale may bend, beside how freely it may slope
RIDGE_PENALTIES = 10.0 ** np.arange(3, -3.5, -0.5)  # for each row, from the simplest model
N_UNIT_FOLDS = 10
# A lower effective size gets no trend, since choosing the penalty would overfit its errors.
MIN_INDEPENDENT_SIZE = 20
MIN_DEPENDENT_SIZE = 30


@dataclass(frozen=True, eq=False)
class ResidualScaleModel:
    """A ridge regression on standardised features and their absolute values.

    The features are the inputs, then some outputs of the fit. The scale is also multiplied by
    sqrt(1 + leverage), so that it grows away from the rows whatever the trend. The field names are
    keys of the model file.
    """

    means: np.ndarray
    scales: np.ndarray  # one over the standard deviation, or 0 for a constant
    slopes: np.ndarray  # (2, n_features)
    intercept: float
    floor: float
    count: int

    @classmethod
    def fit(
        cls,
        x: CodedMatrix,
        outputs: np.ndarray,
        errors: np.ndarray,
        units: np.ndarray,
        effective_size: float,
    ) -> tuple[ResidualScaleModel, np.ndarray]:
        """Return the model, and each row's scale from a fit without its unit.

        `units` has consecutive codes from 0. A very large category does not enter the model.
        """
        inputs = x.select_narrow()
        raw_features = np.hstack([inputs, outputs])
        count = len(errors)
        means = raw_features.mean(axis=0)
        deviations = raw_features.std(axis=0)
        varies = deviations > 1e-12 * np.abs(means)
        scales = np.divide(1, deviations, out=np.zeros_like(means), where=varies)
        standardized = (raw_features - means) * scales
        inflation = _compute_inflation(standardized[:, : inputs.shape[1]], count)
        target = errors / inflation
        target = np.minimum(target, 2 * np.quantile(target, 0.9))  # an outlier is not a trend
        mean = float(target.mean())

        features = _expand_features(standardized)
        feature_means = features.mean(axis=0)
        slopes, residuals = _fit_ridge(
            features - feature_means, target - mean, units, effective_size
        )
        floor = MIN_SCALE_RATIO * mean or float(errors.max()) or 1.0
        intercept = mean - feature_means @ slopes
        # No error shows that the trend continues below its values on these rows.
        floor = max(floor, float(np.quantile(intercept + features @ slopes, FLOOR_QUANTILE)))
        padded = np.zeros((4, x.shape[1] + outputs.shape[1]))
        padded[:, _list_features(x, outputs)] = np.vstack([means, scales, slopes.reshape(2, -1)])
        model = cls(padded[0], padded[1], padded[2:], intercept, floor, count)
        return model, np.maximum(target - residuals, floor) * inflation

    def predict(self, x: CodedMatrix, outputs: np.ndarray) -> np.ndarray:
        inputs = x.select_narrow()
        features = _list_features(x, outputs)
        standardized = (np.hstack([inputs, outputs]) - self.means[features]) * self.scales[features]
        trend = self.intercept + _expand_features(standardized) @ self.slopes[:, features].ravel()
        inflation = _compute_inflation(standardized[:, : inputs.shape[1]], self.count)
        return np.maximum(trend, self.floor) * inflation


def _list_features(x: CodedMatrix, outputs: np.ndarray) -> np.ndarray:
    return np.append(x.narrow_columns, x.shape[1] + np.arange(outputs.shape[1]))


def _fit_ridge(
    features: np.ndarray, target: np.ndarray, units: np.ndarray, effective_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and held-out residuals of the best penalty, for centred data."""
    n_samples = len(target)
    is_independent = units.max() + 1 == n_samples
    min_size = MIN_INDEPENDENT_SIZE if is_independent else MIN_DEPENDENT_SIZE
    if effective_size < min_size or not units.any():
        return np.zeros(features.shape[1]), target
    slopes, eigenvectors, inverses = _solve_ridge_path(features, target)
    if is_independent:
        leverages = 1 / (n_samples + 1e-9) + np.square(features @ eigenvectors) @ inverses
        residuals = (target[:, None] - features @ slopes) / (1 - leverages)
    else:
        residuals = _cross_validate_ridge(features, target, units % N_UNIT_FOLDS)
    best = np.square(residuals).sum(axis=0).argmin()
    return slopes[:, best], residuals[:, best]


def _solve_ridge_path(features: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each penalty's slopes, the eigenvectors, and the inverse penalised eigenvalues."""
    eigenvalues, eigenvectors = np.linalg.eigh(features.T @ features)
    inverses = 1 / (np.maximum(eigenvalues, 0)[:, None] + len(target) * RIDGE_PENALTIES)
    slopes = eigenvectors @ (inverses * (target @ features @ eigenvectors)[:, None])
    return slopes, eigenvectors, inverses


def _cross_validate_ridge(
    features: np.ndarray, target: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return the out-of-fold residuals, of shape (n_samples, n_penalties)."""
    residuals = np.empty((len(target), len(RIDGE_PENALTIES)))
    for fold in np.unique(folds):
        is_test = folds == fold
        shifted_features = features - features[~is_test].mean(axis=0)
        shifted_target = target - target[~is_test].mean()
        slopes, _, _ = _solve_ridge_path(shifted_features[~is_test], shifted_target[~is_test])
        residuals[is_test] = shifted_target[is_test, None] - shifted_features[is_test] @ slopes
    return residuals


def _expand_features(standardized: np.ndarray) -> np.ndarray:
    clipped = np.clip(standardized, -CLIP_LIMIT, CLIP_LIMIT)
    return np.hstack([clipped, ABSOLUTE_FEATURE_WEIGHT * np.abs(clipped)])


def _compute_inflation(standardized: np.ndarray, n_samples: int) -> np.ndarray:
    return np.sqrt(1 + np.einsum("ij,ij->i", standardized, standardized) / n_samples)
