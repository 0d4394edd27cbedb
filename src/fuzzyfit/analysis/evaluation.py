"""The errors of a fitted model on new rows. Nothing is refitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from fuzzyfit.analysis.fit_metrics import (
    CONSTANT_RESPONSE,
    NO_WIDTHS,
    FitMetrics,
    compute_fit_metrics,
    predict_dataset,
)
from fuzzyfit.data.dataset import Dataset, InMemoryDataset, add_row_location
from fuzzyfit.errors import Message
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import Fact
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.limits import get_support
from fuzzyfit.metrics import Metric
from fuzzyfit.summary.context import FitContext, to_builtin
from fuzzyfit.summary.result import Result, Summary

type IntervalFunction = Callable[[DesignMatrix], tuple[np.ndarray, np.ndarray]]

_IMPUTATION_NOTE = Message("Any missing input was imputed, as in the fit.", "imputation_applied")


@dataclass(frozen=True, eq=False, repr=False)
class EvaluationResult(Result):
    """The weighted errors on new rows. It prints and exports as its summary.

    Attributes
    ----------
    mean_distance, mean_similarity, r2 : float
        As in `ValidationResult`.
    coverage : float
        The proportion of the observed numbers that lie wholly within their prediction interval.
        A spread that reaches beyond the model's limits counts only up to them.
        It is NaN if the model has no intervals, and a note then says why.
    nominal_coverage : float
        The proportion that those intervals are meant to contain.
    metrics : dict of str to float
        Each further metric that was requested, by its name in `fuzzyfit.metrics`.
    notes : tuple of str
    """

    mean_distance: float
    mean_similarity: float
    r2: float
    coverage: float
    nominal_coverage: float
    metrics: dict[str, float]
    notes: tuple[Message, ...]
    context: FitContext
    facts: tuple[Fact, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return the figures as a DataFrame with one row."""
        names = "mean_distance", "mean_similarity", "r2", "coverage", "nominal_coverage"
        values = self.mean_distance, self.mean_similarity, self.r2, self.coverage
        return pd.DataFrame([dict(zip(names, (*values, self.nominal_coverage))) | self.metrics])

    def summary(self) -> Summary:
        return Summary(
            "Evaluation on new rows",
            self.context.get_facts() + self.facts,
            notes=self.notes + self.context.get_notes(),
            main_table=self.to_frame,
            dropped_rows=self.context.get_dropped_rows(),
        )


@dataclass(frozen=True)
class _EvaluationSums:
    fit_metrics: FitMetrics
    totals: np.ndarray  # the weight of the covered rows, then each metric's weighted sum

    def __add__(self, other: _EvaluationSums) -> _EvaluationSums:
        return _EvaluationSums(self.fit_metrics + other.fit_metrics, self.totals + other.totals)


def evaluate(
    fitted: FuzzyRegressor,
    dataset: Dataset,
    predict_interval: IntervalFunction | None,
    nominal_coverage: float,
    metrics: tuple[Metric, ...] = (),
    notes: tuple[Message, ...] = (),
) -> EvaluationResult:
    sums = dataset.map_reduce(partial(_evaluate_partition, fitted, predict_interval, metrics))
    assert sums is not None
    errors = sums.fit_metrics.predicted
    coverage, *means = (sums.totals / errors.weight).tolist()
    values = {
        metric.key: mean**0.5 if metric.is_root_mean else mean
        for metric, mean in zip(metrics, means)
    }
    r2 = sums.fit_metrics.fuzzy_r2
    similarity = errors.similarity / errors.weight
    overlap = (similarity, None) if sums.fit_metrics.has_widths else (None, NO_WIDTHS)
    facts = {
        "mean_distance": ("Mean distance", errors.mean_distance),
        "mean_similarity": ("Mean similarity", *overlap),
        "fuzzy_r2": ("Fuzzy R²", r2, CONSTANT_RESPONSE if r2 is None else None),
        "coverage": (
            "Interval coverage",
            to_builtin(coverage),
            f"of the {100 * nominal_coverage:g}% prediction intervals",
        ),
    }
    for metric in metrics:
        facts.setdefault(
            metric.key, (metric.label[0].upper() + metric.label[1:], values[metric.key])
        )
    context = dataset.get_context(with_dependence=False)
    # That note counts the values of the fitted table, not those of these rows.
    data_notes = tuple(note for note in context.notes if note.code != "imputed_values")
    if dataset.formula is not None and dataset.formula.missing == "impute":
        data_notes += (_IMPUTATION_NOTE,)
    return EvaluationResult(
        errors.distance / errors.weight,
        similarity,
        np.nan if r2 is None else r2,
        coverage,
        nominal_coverage,
        values,
        notes,
        replace(context, notes=data_notes),
        tuple(Fact(key, *fields) for key, fields in facts.items()),  # type: ignore[arg-type]
    )


def _evaluate_partition(
    fitted: FuzzyRegressor,
    predict_interval: IntervalFunction | None,
    metrics: tuple[Metric, ...],
    dataset: InMemoryDataset,
) -> _EvaluationSums | None:
    if not len(dataset):
        return None
    scores = [np.full(len(dataset), np.nan)]
    if predict_interval is not None:
        low, high = predict_interval(dataset.inputs)
        observed_low, observed_high = _clip_support(dataset)
        tolerance = 1e-12 * np.maximum(np.abs(observed_low), np.abs(observed_high))
        scores[0] = (low - tolerance <= observed_low) & (observed_high <= high + tolerance)
    if metrics:
        predicted = predict_dataset(fitted, dataset)
        with add_row_location(dataset.table):
            scores += [metric.compute_rows(dataset.y, predicted) for metric in metrics]
    totals = np.array(scores, dtype=float) @ dataset.block.w
    return _EvaluationSums(compute_fit_metrics(fitted, dataset), totals)


def _clip_support(dataset: InMemoryDataset) -> tuple[np.ndarray, np.ndarray]:
    """An interval ends at a limit, so a spread beyond it does not count. A centre beyond does."""
    low, high = get_support(dataset.y)
    if dataset.options.limits is None:
        return low, high
    lower_limit, upper_limit = dataset.options.limits
    centers = dataset.y.center
    low = np.maximum(low, np.minimum(lower_limit, centers))
    high = np.minimum(high, np.maximum(upper_limit, centers))
    return low, high
