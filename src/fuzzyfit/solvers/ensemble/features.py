"""The inputs of the tree models: standardised columns and fitted centres, on an integer grid."""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.solvers.anfis.subsample import Subsample
from fuzzyfit.solvers.blocks import Block

MAX_LEVELS = 32  # of one category; the linear and rule models still see every level
# Integers up to MAX_FEATURE are exact in float32. The odd factor keeps round values from ties, so
# that a change of units does not change a tree.
GRID_STEPS = 32749.371
MAX_FEATURE = 2**23


@dataclass(frozen=True)
class FeatureMap:
    """Selects `columns` of the inputs, and appends the centres that other models predict."""

    columns: np.ndarray
    origin: np.ndarray  # of each selected column, and then of each predicted centre
    scale: np.ndarray

    def transform(self, x: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Return C-ordered float32 (n_samples, n_features). `centers` is (n_models, n_samples)."""
        values = np.hstack([x[:, self.columns], centers.T])
        with np.errstate(over="ignore"):
            steps = (values - self.origin) / self.scale * GRID_STEPS
        return np.rint(steps.clip(-MAX_FEATURE, MAX_FEATURE)).astype(np.float32, order="C")


def fit_feature_map(
    sample: Block, subsample: Subsample, levels: tuple[tuple[int, ...], ...], centers: np.ndarray
) -> FeatureMap:
    """Order the levels by frequency and first occurrence, so that their names have no effect."""
    level_columns = {column for category in levels for column in category}
    is_varying = np.ptp(sample.x, axis=0) > 0
    columns = [index for index in np.flatnonzero(is_varying) if index not in level_columns]
    for category in levels:
        is_present = sample.x[:, category] != 0
        order = np.lexsort((is_present.argmax(axis=0), -is_present.sum(axis=0)))
        varying = [category[index] for index in order if is_varying[category[index]]]
        columns += varying[:MAX_LEVELS]
    scaler = subsample.standardizer.scaler
    low, high = np.quantile(centers, [0.01, 0.99], axis=1)
    # A constant prediction differs between rows only by rounding errors.
    center_scale = np.maximum((high - low) / 2, 1e-6 * np.abs(high) + 1e-200)
    return FeatureMap(
        columns=np.array(columns, dtype=np.int64),
        origin=np.append(scaler.origin[columns], (low + high) / 2),
        scale=np.append(scaler.scale[columns], center_scale),
    )
