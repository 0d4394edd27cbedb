"""How fast a model's error grows outside the range of its inputs.

It is measured: the model is refitted without both tails of an input, and predicts those tails.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.analysis.parallel import run_refits
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.coded_matrix import CodedMatrix

MAX_REFITS = 4  # further inputs share a refit
MAX_REFIT_ROWS = 2000
TAIL_FRACTION = 0.2  # of the rows, at each end
MIN_TAIL_ROWS = 6
MIN_DISTINCT_VALUES = 4
# The data cannot show that a model holds outside them, so no rate is below this many root mean
# square errors for each range of the input.
MIN_RATE = 1.5
# The error of a curve grows faster than linearly, so a rate rises until it has doubled at this
# fraction of the range.
DOUBLING_DISTANCE = 0.5


@dataclass(frozen=True, eq=False)
class ErrorGrowth:
    """`rates` has the error added for each unit by which an input is outside `input_range`."""

    input_range: InputRange
    rates: np.ndarray

    def predict(self, x: CodedMatrix) -> np.ndarray:
        """Return the added root mean square error of each row of `x`. Inside, it is 0."""
        input_range = self.input_range.select_columns(x.uncoded_columns)
        excess = input_range.compute_excess(x.uncoded)
        doubling_excess = DOUBLING_DISTANCE * (input_range.high - input_range.low)
        acceleration = np.minimum(excess, doubling_excess) / np.maximum(doubling_excess, 1e-300)
        return np.linalg.norm(excess * (1 + acceleration) * self.rates[x.uncoded_columns], axis=1)

    def to_state(self) -> dict[str, Any]:
        return {"input_range": self.input_range.to_state(), "rates": self.rates.tolist()}


def measure_error_growth(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    row_indices: np.ndarray,
    errors: np.ndarray,
    design_effect: float,
    n_jobs: int | None,
) -> ErrorGrowth:
    """Measure the growth beyond the cross-validated `errors` of the centres at `row_indices`."""
    time = dataset.dependence.time
    dataset = dataset.without_formula()
    test = dataset[row_indices]
    train = dataset.drop_zero_weight()
    input_range = InputRange.from_inputs(train.inputs)
    if len(train) > MAX_REFIT_ROWS:
        train = train[np.random.default_rng(0).choice(len(train), MAX_REFIT_ROWS, replace=False)]
    spans = input_range.high - input_range.low
    inverse_spans = np.divide(1, spans, out=np.zeros_like(spans), where=spans > 0)
    x = test.inputs.matrix
    test_time = None if time is None else time[row_indices]
    measured = x.uncoded_columns[_select_measured_columns(x.uncoded, test_time)]
    batches = [measured[start::MAX_REFITS] for start in range(min(len(measured), MAX_REFITS))]

    def measure_batch(index: int) -> float:
        try:
            with suppress_fit_warnings():
                excess, tail_errors = _predict_tails(fitted, train, test, batches[index])
        except InputError:  # too few rows are left to fit
            return 0.0
        distances = np.linalg.norm(excess * inverse_spans[batches[index]], axis=1)
        return _estimate_rate(distances, tail_errors**2 - errors**2, design_effect)

    rates = np.full(len(spans), MIN_RATE * np.sqrt(np.mean(errors**2)))
    measured_rates = run_refits(measure_batch, range(len(batches)), n_jobs, "Calibration")
    for columns, rate in zip(batches, measured_rates):
        rates[columns] = np.maximum(rates[columns], rate)
    return ErrorGrowth(input_range, rates * inverse_spans)


def _select_measured_columns(values: np.ndarray, time: np.ndarray | None) -> np.ndarray:
    """Return the continuous columns, except any that forward folds have already extrapolated."""
    n_distinct = np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0) + 1
    is_measured = n_distinct >= MIN_DISTINCT_VALUES
    if time is not None:
        steps = np.diff(values[np.argsort(time, kind="stable")], axis=0)
        is_measured &= (steps < 0).any(axis=0) & (steps > 0).any(axis=0)
    return np.flatnonzero(is_measured)


def _predict_tails(
    fitted: FuzzyRegressor, train: InMemoryDataset, test: InMemoryDataset, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit without the tails of `columns`. Return each test row's excess in them, and its error."""
    values = train.inputs.matrix.select_columns(columns)
    fraction = TAIL_FRACTION / len(columns)
    low, high = np.quantile(values, [fraction, 1 - fraction], axis=0)
    inner = train[((values >= low) & (values <= high)).all(axis=1)]
    if not len(inner):
        raise InputError("No rows are left to fit.")
    errors = test.y.center - inner.fit_copy(fitted).predict_fuzzy(test.inputs).center
    inner_range = InputRange.from_inputs(inner.inputs).select_columns(columns)
    return inner_range.compute_excess(test.inputs.matrix.select_columns(columns)), errors


def _estimate_rate(distances: np.ndarray, added_squares: np.ndarray, design_effect: float) -> float:
    """Fit `added_squares` = (rate × `distances`)², less one standard error of their mean."""
    is_outside = distances > 0
    if is_outside.sum() < MIN_TAIL_ROWS:
        return 0.0
    added_squares = added_squares[is_outside]
    standard_error = added_squares.std() * np.sqrt(design_effect / len(added_squares))
    added_mean = max(added_squares.mean() - standard_error, 0)
    return float(np.sqrt(added_mean / np.mean(distances[is_outside] ** 2)))
