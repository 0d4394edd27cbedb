"""Conformal prediction intervals that contain the whole of a new observed number.

Each end of the predicted number moves out by a quantile of the held-out errors on its own side.
Each error is first divided by its expected scale, so intervals widen where the model is less sure.
"""

from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy.special import ndtri

from fuzzyfit.analysis.cross_validation import validate
from fuzzyfit.analysis.effective_size import estimate_design_effect
from fuzzyfit.analysis.error_growth import ErrorGrowth, measure_error_growth
from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.analysis.margins import compute_side_quantiles
from fuzzyfit.analysis.residual_scale import ResidualScaleModel
from fuzzyfit.analysis.splitting import DEFAULT_FOLDS
from fuzzyfit.analysis.state import CalibrationState
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, suppress_fit_warnings
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import CodedMatrix
from fuzzyfit.fuzzy.construction import ROUNDING_TOLERANCE
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.limits import Limits, clip_to_limits, get_support
from fuzzyfit.serialization import to_json_values, validate_record

MAX_COVERAGE = 0.9999
MAX_CALIBRATION_ROWS = 20_000  # their 90% quantile covers 90% ± 0.2%
MAX_LEAVE_ONE_OUT_UNITS = 20
MAX_TEN_FOLD_UNITS = 200
N_OUTPUT_FEATURES = 3
CHUNK_ROWS = 1 << 15


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """A new row's scaled errors are at most `quantiles[:, i]` with probability `levels[i]`.

    `quantiles` has a row for the lower end and one for the upper. `sign` is 1 if no observed number
    went below zero, -1 if none went above, and otherwise 0.
    """

    n_rows: int
    levels: np.ndarray
    quantiles: np.ndarray
    scale_model: ResidualScaleModel
    sign: int
    growth: ErrorGrowth | None

    def __repr__(self) -> str:
        return f"Calibration({self.n_rows:,} held-out rows)"

    def check_coverage(self, coverage: float) -> float:
        coverage = checks.check_number("coverage", coverage, 0, MAX_COVERAGE, ends="(]")
        min_rows = ceil(coverage / (1 - coverage) - 1e-6)
        if min_rows > self.n_rows:
            raise InputError(
                f"A coverage of {100 * coverage:g}% needs at least {min_rows} rows, but there are "
                f"{self.n_rows}. They allow up to {1000 * self.n_rows // (self.n_rows + 1) / 10}%."
            )
        return coverage

    def predict_interval(
        self, fitted: FuzzyRegressor, X: Any, coverage: float = 0.9, limits: Limits | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (low, high) ends for each row of X. A missing value gives NaN."""
        coverage = self.check_coverage(coverage)
        inputs = checks.as_design_matrix(X)
        predicted = clip_to_limits(fitted.predict_fuzzy(inputs), limits)
        predicted_low, predicted_high = get_support(predicted)
        margins = np.empty((2, len(inputs)))
        for start in range(0, len(inputs), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            outputs = _compute_output_features(fitted, inputs[chunk], predicted[chunk])
            margins[:, chunk] = self._compute_margins(inputs.matrix[chunk], outputs, coverage)
        # A band that is too wide gets negative margins, which must not invert it.
        margins = np.maximum(margins, (predicted_low - predicted_high) / 2)
        low = predicted_low - margins[0]
        high = predicted_high + margins[1]
        if self.sign > 0:
            low = np.maximum(low, np.minimum(predicted_low, 0))
        if self.sign < 0:
            high = np.minimum(high, np.maximum(predicted_high, 0))
        low = np.minimum(low, high)
        return (low, high) if limits is None else (low.clip(*limits), high.clip(*limits))

    def _compute_margins(
        self, values: CodedMatrix, outputs: np.ndarray, coverage: float
    ) -> np.ndarray:
        index = min(int(np.searchsorted(self.levels, coverage - 1e-12)), len(self.levels) - 1)
        margins = self.quantiles[:, index, None] * self.scale_model.predict(values, outputs)
        if self.growth is None:
            return margins
        extrapolation_margin = ndtri((1 + coverage) / 2) * self.growth.predict(values)
        return np.minimum(margins, 0) + np.hypot(np.maximum(margins, 0), extrapolation_margin)

    def to_state(self) -> dict[str, Any]:
        """Return JSON values: quantiles and a few numbers for each input, and no row."""
        state = {
            "rows": self.n_rows,
            "levels": self.levels,
            "quantiles": self.quantiles,
            "size": asdict(self.scale_model),
            "sign": self.sign,
            "growth": None if self.growth is None else self.growth.to_state(),
        }
        return to_json_values(state)

    @classmethod
    def from_state(cls, values: Any, n_inputs: int) -> Calibration:
        lengths = {"n_inputs": n_inputs, "n_features": n_inputs + N_OUTPUT_FEATURES}
        stored = validate_record(CalibrationState, values, "calibration", **lengths)
        scale_model = ResidualScaleModel(**dict(stored.size))
        growth = None
        if stored.growth is not None:
            growth = ErrorGrowth(InputRange(**dict(stored.growth.input_range)), stored.growth.rates)
        return cls(stored.rows, stored.levels, stored.quantiles, scale_model, stored.sign, growth)


def calibrate(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    validation: ValidationResult | None = None,
    *,
    n_jobs: int | None = None,
) -> Calibration:
    """Learn the prediction intervals of a fit to `dataset`, from a validation on the same rows."""
    if validation is None:
        validation = validate(fitted, dataset, cv=_choose_folds(dataset), n_jobs=n_jobs)
    elif validation.protocol != "predict":
        raise InputError('Prediction intervals need a validation with protocol="predict".')
    entries, weights = _select_entries(dataset, validation.positions)
    row_indices = validation.positions[entries]
    predicted = validation.predictions[entries]
    observed = validation.observed[entries]
    predicted_low, predicted_high = get_support(predicted)
    observed_low, observed_high = get_support(observed)
    errors = np.array([predicted_low - observed_low, observed_high - predicted_high])

    center_errors = observed.center - predicted.center
    _, units = np.unique(dataset.dependence.units[row_indices], return_inverse=True)
    design_effect = estimate_design_effect(center_errors, units)
    effective_size = len(entries) / design_effect

    inputs = dataset.inputs[row_indices]
    with suppress_fit_warnings():
        fitted_values = clip_to_limits(fitted.predict_fuzzy(inputs), dataset.options.limits)
        outputs = _compute_output_features(fitted, inputs, fitted_values)
    scale_model, scales = ResidualScaleModel.fit(
        inputs.matrix, outputs, np.abs(errors).max(axis=0), units, effective_size
    )
    levels, quantiles = compute_side_quantiles(errors / scales, weights, effective_size)
    growth = measure_error_growth(
        fitted, dataset, row_indices, center_errors, design_effect, n_jobs
    )
    sign = _find_sign(dataset.drop_zero_weight().y)
    return Calibration(len(entries), levels, quantiles, scale_model, sign, growth)


def _choose_folds(dataset: InMemoryDataset) -> int | str | None:
    if dataset.dependence.time is not None:
        return None
    n_units = dataset.dependence.n_units
    if n_units <= MAX_LEAVE_ONE_OUT_UNITS:
        return "loo"
    return 10 if n_units <= MAX_TEN_FOLD_UNITS else DEFAULT_FOLDS


def _select_entries(
    dataset: InMemoryDataset, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries of a validation to calibrate on, and their weights. Copies are merged."""
    weights = dataset.block.w[positions]
    entries = np.flatnonzero(weights)
    if dataset.dependence.kind == "copies":
        observations = dataset.dependence.observations[positions[entries]]
        _, first_indices, codes = np.unique(observations, return_index=True, return_inverse=True)
        entries = entries[first_indices]
        weights = np.bincount(codes, weights[weights > 0])
    else:
        weights = weights[entries]
    if len(entries) <= MAX_CALIBRATION_ROWS:
        return entries, weights
    subsample = np.random.default_rng(0).choice(len(entries), MAX_CALIBRATION_ROWS, replace=False)
    return entries[subsample], weights[subsample]


def _find_sign(observed: FuzzyArray) -> int:
    low, high = get_support(observed)
    rounding_error = ROUNDING_TOLERANCE * (high - low)
    if (low >= -rounding_error).all():
        return 1
    return -1 if (high <= rounding_error).all() else 0


def _compute_output_features(
    fitted: FuzzyRegressor, inputs: DesignMatrix, predicted: FuzzyArray
) -> np.ndarray:
    """Return a prediction's centre, its width, and how far its clusters disagree."""
    features = np.zeros((len(inputs), N_OUTPUT_FEATURES))
    features[:, 0] = predicted.center
    features[:, 1] = predicted.parts[1:].sum(axis=0)
    clusters = fitted.get_cluster_model()
    if clusters is not None and clusters.n_clusters_ > 1:
        with suppress_fit_warnings():
            centers = [FuzzyArray.of(part).center for part in clusters.predict_clusters(inputs)]
            memberships = clusters.predict_memberships(inputs)
        features[:, 2] = (memberships.T * np.abs(centers - predicted.center)).sum(axis=0)
    return features
