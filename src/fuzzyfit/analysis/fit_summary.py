"""The summary of a fit, and its table of rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.analysis.fit_metrics import (
    CONSTANT_RESPONSE,
    NO_WIDTHS,
    FitMetrics,
    predict_dataset,
    reconstruct_dataset,
)
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import Message
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import Equation, Fact, ResultTable
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.fuzzy.overlap import similarity
from fuzzyfit.summary.context import FitContext, join_words
from fuzzyfit.summary.result import Summary
from fuzzyfit.summary.rounding import Magnitudes

_OWN_RESPONSE = "uses each row's own response; not prediction accuracy"
_DISTANCE_NOTE = Message(
    "Distance is the root mean square difference between two numbers' centres and mean ends (ivf), "
    "in the units of the response, and the mean squared error is the mean of its square. "
    "Similarity is the proportion of their area that overlaps.",
    "metric_definitions",
)
_TRAINING_ERROR_NOTE = Message(
    "Errors on the fitted rows are optimistic. Only cross-validation shows how well the model "
    "predicts new rows.",
    "training_error",
)


def summarize_fit(
    estimator: FuzzyRegressor,
    context: FitContext,
    metrics: FitMetrics,
    input_range: InputRange | None = None,
) -> Summary:
    description = estimator.describe()
    tables = description.tables
    if metrics.flagged:
        records = [
            {name: value for name, value in row._asdict().items() if value is not None}
            for row in metrics.flagged
        ]
        tables += (ResultTable("flagged_rows", "Flagged rows", records),)
    notes = description.notes + context.get_notes(lists_rows=bool(metrics.flagged))
    notes += _describe_dates(description.equations, context)
    if metrics.has_widths:
        notes += (_DISTANCE_NOTE,)
    facts = (
        *context.get_facts(),
        *description.facts,
        *_describe_errors(metrics, _get_error_remark(estimator)),
        *_describe_reconstruction(metrics),
        *_describe_flags(metrics),
    )
    return Summary(
        description.title,
        facts,
        description.equations,
        tables,
        (*notes, _TRAINING_ERROR_NOTE),
        context.response,
        dropped_rows=context.get_dropped_rows(),
        magnitudes=_get_magnitudes(description.equations, metrics, input_range),
    )


def _describe_dates(equations: Sequence[Equation], context: FitContext) -> tuple[Message, ...]:
    if not (equations and context.date_columns):
        return ()
    names = join_words(sorted(context.date_columns))
    text = f"The dates in {names} enter the equations as days since 1970-01-01."
    return (Message(text, "date_unit"),)


def _get_magnitudes(
    equations: Sequence[Equation], metrics: FitMetrics, input_range: InputRange | None
) -> Magnitudes:
    squares = metrics.total_squares
    response = np.abs(squares.mean).max() + np.sqrt(squares.value / squares.weight)
    sizes = [] if input_range is None else np.maximum(-input_range.low, input_range.high).tolist()
    return Magnitudes.from_inputs(equations, float(response), sizes)


def _get_error_remark(estimator: FuzzyRegressor) -> str:
    clusters = estimator.get_cluster_model()
    if clusters is None or clusters.n_clusters_ == 1:
        return "on the fitted rows"
    if clusters.gate_ == "interpolate":  # it stores each fitted row's memberships
        return "this gate recalls each row's own response; not prediction accuracy"
    return "on the fitted rows, from the inputs alone"


def _describe_errors(metrics: FitMetrics, remark: str) -> list[Fact]:
    errors = metrics.predicted
    overlap = (errors.mean_similarity, remark) if metrics.has_widths else (None, NO_WIDTHS)
    facts = [
        Fact("mean_similarity", "Mean similarity", *overlap),
        Fact("mean_distance", "Mean distance", errors.mean_distance, remark),
        Fact("mean_squared_error", "Mean squared error", errors.to_mean(errors.square), remark),
    ]
    if metrics.has_widths:
        label = "Mean squared error of centres"
        center_error = errors.to_mean(errors.center_square)
        facts.append(Fact("mean_squared_error_of_centres", label, center_error, remark))
    r2 = metrics.fuzzy_r2
    return [*facts, Fact("fuzzy_r2", "Fuzzy R²", r2, CONSTANT_RESPONSE if r2 is None else remark)]


def _describe_reconstruction(metrics: FitMetrics) -> list[Fact]:
    errors = metrics.reconstructed
    if not errors.weight:
        return []
    facts = []
    if metrics.has_widths:
        label = "Reconstruction similarity"
        facts.append(
            Fact("reconstruction_similarity", label, errors.mean_similarity, _OWN_RESPONSE)
        )
    label = "Reconstruction distance"
    return [*facts, Fact("reconstruction_distance", label, errors.mean_distance, _OWN_RESPONSE)]


def _describe_flags(metrics: FitMetrics) -> list[Fact]:
    if not metrics.flags_rows:
        return []
    n_listed = len(metrics.flagged)
    remark = f"the worst {n_listed} are listed" if 0 < n_listed < metrics.n_flagged else ""
    facts = [Fact("flagged_rows", "Flagged rows", metrics.n_flagged, remark)]
    if metrics.n_flagged:
        error = metrics.unflagged.to_mean(metrics.unflagged.square)
        remark = "every row is flagged" if error is None else "on the other fitted rows"
        label = "Mean squared error without them"
        facts.append(Fact("mean_squared_error_without_them", label, error, remark))
    return facts


def build_row_frame(estimator: FuzzyRegressor, dataset: InMemoryDataset) -> pd.DataFrame:
    """`fitted` is from the inputs alone, while the clusters' columns use the response.

    `observed`, `fitted` and `residual` are centres. The other parts follow at the end.
    """
    y = dataset.y
    fitted = predict_dataset(estimator, dataset)

    def compute_similarity(numbers: FuzzyArray) -> np.ndarray | float:
        return similarity(y, numbers) if y.parts[1:].any() else np.nan

    columns = {
        "observed": y.center,
        "fitted": fitted.center,
        "residual": y.center - fitted.center,
        "distance": distance(y, fitted),
        "similarity": compute_similarity(fitted),
        **estimator.row_details(dataset.inputs, y),
    }
    columns.setdefault("weight", 1.0)
    if estimator.count_clusters() > 1:
        reconstructed = reconstruct_dataset(estimator, dataset)
        columns["reconstructed"] = reconstructed.center
        columns["reconstruction_distance"] = distance(y, reconstructed)
        columns["reconstruction_similarity"] = compute_similarity(reconstructed)
    if dataset.weights is not None:
        columns["sample_weight"] = dataset.weights
    for name, numbers in ("observed", y), ("fitted", fitted):
        columns |= {f"{name}_{part}": numbers.part(part) for part in numbers.kind.parts[1:]}
    return pd.DataFrame(columns, index=dataset.labels)
