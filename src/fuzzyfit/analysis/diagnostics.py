"""The analyses behind a report. Each runs once, on a subsample if the table is large."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.analysis.bootstrap import BootstrapResult, check_bootstrap_support, run_bootstrap
from fuzzyfit.analysis.comparison import compute_standard_error
from fuzzyfit.analysis.cross_validation import validate_folds
from fuzzyfit.analysis.effects import Effect, estimate_effect, list_effect_inputs
from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.analysis.fit_metrics import compute_fit_metrics, reconstruct_dataset
from fuzzyfit.analysis.fit_summary import summarize_fit
from fuzzyfit.analysis.importance import estimate_importance
from fuzzyfit.analysis.outliers import OutlierResult, detect_outliers
from fuzzyfit.analysis.splitting import make_folds
from fuzzyfit.analysis.term_tests import TermTests, run_term_tests
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, Message, Option, suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.least_squares import LeastSquaresRegressor
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.summary.context import FitContext
from fuzzyfit.summary.result import Summary

SUBSAMPLE_ROWS = 5_000  # a table of up to twice this is used whole
LEAST_SQUARES_SUBSAMPLE_ROWS = 50_000  # its refits are cheap
N_FARTHEST_ROWS = 100
MAX_EFFECTS = 4
MAX_RANKED_TERMS = 100
ROWS_PER_COEFFICIENT = 20
MAX_RESAMPLED_COEFFICIENTS = 100
MIN_ROWS_PER_RESCALED_TERM = 30
PENDING = Message("This analysis has not run yet.", "pending")


@dataclass(frozen=True)
class BaselineComparison:
    """A model beside least squares, on the same folds of `dataset`."""

    dataset: InMemoryDataset
    model: ValidationResult
    baseline: ValidationResult | None  # None if the model is the baseline
    standard_error: float = 0.0  # of the difference in mean distance


@dataclass(frozen=True)
class Diagnostics:
    """All that a report shows. An analysis that could not run is the Message that says why."""

    estimator: FuzzyRegressor
    dataset: InMemoryDataset
    context: FitContext
    summary: Summary
    validation: BaselineComparison | Message = PENDING
    outliers: OutlierResult | Message = PENDING
    intervals: BootstrapResult | Message = PENDING
    term_tests: TermTests | Message = PENDING
    importance: pd.DataFrame | Message = PENDING
    effects: list[Effect] = field(default_factory=list)  # the most important input first


def run_diagnostics(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    context: FitContext,
    seed: int,
    intervals: BootstrapResult | None = None,
) -> Diagnostics:
    *_, complete = iterate_diagnostics(fitted, dataset, context, seed, intervals)
    return complete


def iterate_diagnostics(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    context: FitContext,
    seed: int,
    intervals: BootstrapResult | None = None,
) -> Iterator[Diagnostics]:
    """Yield the results so far after each analysis. One that has yet to run is PENDING."""
    dataset = dataset.drop_zero_weight()
    metrics = compute_fit_metrics(fitted, dataset)
    summary = summarize_fit(fitted, context, metrics, InputRange.from_inputs(dataset.inputs))
    result = Diagnostics(fitted, dataset, context, summary)
    yield result
    result = replace(result, term_tests=catch_refusal(run_term_tests, fitted, dataset))
    yield result
    result = replace(result, validation=catch_refusal(compare_to_baseline, fitted, dataset, seed))
    yield result
    outliers = catch_refusal(screen_outliers, fitted, dataset, seed, result.validation)
    result = replace(result, outliers=outliers)
    yield result
    importance = catch_refusal(rank_terms, fitted, dataset, seed)
    effects = estimate_main_effects(fitted, dataset, importance)
    result = replace(result, importance=importance, effects=effects)
    yield result
    bootstrap = intervals or catch_refusal(estimate_intervals, fitted, dataset, seed)
    yield replace(result, intervals=bootstrap)


def rank_terms(fitted: FuzzyRegressor, dataset: InMemoryDataset, seed: int) -> pd.DataFrame:
    if len(dataset.inputs.terms or ()) > MAX_RANKED_TERMS:
        raise InputError(f"A report ranks at most {MAX_RANKED_TERMS} terms.")
    subsample = _select_rows(dataset, _draw_subsample(fitted, dataset, seed))
    return estimate_importance(fitted, subsample, seed=seed)


def estimate_main_effects(
    fitted: FuzzyRegressor, dataset: InMemoryDataset, importance: pd.DataFrame | Message
) -> list[Effect]:
    """An input ranks as its most important term, or by the formula's order if that is unknown."""
    if dataset.formula is None:
        return []
    inputs = list(list_effect_inputs(dataset.formula, dataset.inputs).values())
    if not isinstance(importance, Message):
        inputs.sort(key=lambda item: -importance["importance"][list(item.term_labels)].max())
    results = (catch_refusal(estimate_effect, fitted, dataset, item.name) for item in inputs)
    return list(islice((result for result in results if isinstance(result, Effect)), MAX_EFFECTS))


def catch_refusal[Result](function: Callable[..., Result], *arguments: Any) -> Result | Message:
    """Return the function's result, or the message of its InputError."""
    try:
        with suppress_fit_warnings():
            return function(*arguments)
    except InputError as error:
        return error.message


def compare_to_baseline(
    fitted: FuzzyRegressor, dataset: InMemoryDataset, seed: int
) -> BaselineComparison:
    dataset = _select_rows(dataset, _draw_subsample(fitted, dataset, seed))
    folds = make_folds(dataset, None, seed)
    model = validate_folds(fitted, dataset, folds)
    least_squares = LeastSquaresRegressor(fit_intercept=fitted.fit_intercept)
    options = least_squares.get_capabilities().least_squares_options
    if fitted.get_capabilities().least_squares_options == options:
        return BaselineComparison(dataset, model, None)
    baseline = validate_folds(least_squares, dataset, folds)
    difference = model.mean_distance - baseline.mean_distance
    deviations = model.distances - baseline.distances - difference
    rows = model.positions
    standard_error = compute_standard_error(deviations, dataset.block.w[rows], folds.units[rows])
    return BaselineComparison(dataset, model, baseline, standard_error)


def screen_outliers(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    seed: int,
    comparison: BaselineComparison | Message,
) -> OutlierResult:
    """A subsample gives the scale, and the rows of the whole table that lie farthest join it."""
    row_indices = _draw_subsample(fitted, dataset, seed)
    if len(row_indices) == len(dataset):
        validation = None if isinstance(comparison, Message) else comparison.model
        return detect_outliers(fitted, dataset, random_state=seed, validation=validation)
    distances = distance(dataset.y, reconstruct_dataset(fitted, dataset))
    farthest = np.argpartition(distances, -N_FARTHEST_ROWS)[-N_FARTHEST_ROWS:]
    return detect_outliers(fitted, dataset[np.union1d(row_indices, farthest)], random_state=seed)


def estimate_intervals(
    fitted: FuzzyRegressor, dataset: InMemoryDataset, seed: int
) -> BootstrapResult:
    check_bootstrap_support(fitted)
    is_cheap = _has_cheap_refits(fitted)
    n_coefficients = _count_coefficients(fitted, dataset)
    if n_coefficients > MAX_RESAMPLED_COEFFICIENTS * (2 if is_cheap else 1):
        raise InputError(
            t"A bootstrap of {n_coefficients} coefficients takes long, so a report does not start "
            t"one. Request it with {Option('bootstrap')}."
        )
    subsample = _select_rows(dataset.without_formula(), _draw_subsample(fitted, dataset, seed))
    n_resamples = 200
    if len(subsample) <= (SUBSAMPLE_ROWS if is_cheap else 100):
        n_resamples = 1000 if is_cheap else 400
    if len(subsample) == len(dataset):
        return run_bootstrap(fitted, dataset, n_resamples, random_state=seed)
    refitted = subsample.fit_copy(fitted.make_warm_start())
    result = run_bootstrap(refitted, subsample, n_resamples, random_state=seed)
    return _rescale_intervals(result, fitted, subsample, len(dataset))


def _rescale_intervals(
    result: BootstrapResult, fitted: FuzzyRegressor, subsample: InMemoryDataset, n_samples: int
) -> BootstrapResult:
    """Centre a subsample's intervals on the full fit, and narrow them to its number of rows."""
    equations = fitted.describe().equations
    frame = result.to_frame()
    estimates = np.concatenate([equation.coefficients.T.ravel() for equation in equations])
    if len(estimates) != len(frame):
        raise InputError("A sample of the rows gave a model of another form.")
    is_width = frame["part"].ne("center") & (not equations[0].per_part)
    # A level that is rare in the subsample says little about its variance in the whole table.
    matrix = subsample.inputs.matrix
    row_counts = matrix.expand_statistic(
        np.count_nonzero(matrix.stored, axis=0), matrix.sum_by_level()
    )
    names = np.array(subsample.inputs.names, dtype=object)
    is_rare = frame["term"].isin(names[row_counts < MIN_ROWS_PER_RESCALED_TERM])
    for end in "low", "high":
        ends = estimates + (frame[end] - frame["estimate"]) * np.sqrt(len(subsample) / n_samples)
        frame[end] = ends.mask(is_width & (ends < 0), 0.0).mask(is_rare)
    frame["estimate"] = estimates
    text = (
        f"To save time, a random {len(subsample):,} of the {n_samples:,} rows were resampled, and "
        "the intervals were scaled to the whole table by the square root of that ratio."
    )
    if is_rare.any():
        text += f" A term with under {MIN_ROWS_PER_RESCALED_TERM} rows in the sample gets none."
    return replace(result, intervals=frame, notes=(Message(text, "subsampled"), *result.notes))


def _draw_subsample(fitted: FuzzyRegressor, dataset: InMemoryDataset, seed: int) -> np.ndarray:
    n_coefficients = _count_coefficients(fitted, dataset)
    size = max(SUBSAMPLE_ROWS, min(ROWS_PER_COEFFICIENT * n_coefficients, 4 * SUBSAMPLE_ROWS))
    if _has_cheap_refits(fitted):  # a refit costs rows times coefficients²
        size = max(size, int(LEAST_SQUARES_SUBSAMPLE_ROWS * min(1, 10 / n_coefficients) ** 2))
    if len(dataset) <= 2 * size:
        return np.arange(len(dataset))
    return dataset.dependence.select_subsample(size, seed)


def sample_row_indices(n_samples: int, size: int, seed: int = 0) -> np.ndarray:
    """Return sorted indices. They are random, since every n-th row could follow a season."""
    if n_samples <= size:
        return np.arange(n_samples)
    return np.sort(np.random.default_rng(seed).choice(n_samples, size, replace=False))


def _select_rows(dataset: InMemoryDataset, row_indices: np.ndarray) -> InMemoryDataset:
    return dataset if len(row_indices) == len(dataset) else dataset[row_indices]


def _has_cheap_refits(estimator: FuzzyRegressor) -> bool:
    return estimator.get_capabilities().least_squares_options is not None


def _count_coefficients(fitted: FuzzyRegressor, dataset: InMemoryDataset) -> int:
    n_terms = sum(len(equation.terms) for equation in fitted.describe().equations)
    return n_terms or dataset.schema.count_coefficients(fitted.fit_intercept)
