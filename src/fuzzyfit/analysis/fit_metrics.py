"""How well a fit matches some rows, as sums that add over the partitions of a table."""

from dataclasses import astuple, dataclass, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import Cell
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.distances import distance, get_distance_matrix
from fuzzyfit.fuzzy.limits import clip_to_limits
from fuzzyfit.fuzzy.overlap import similarity
from fuzzyfit.solvers.sources import make_row_slices
from fuzzyfit.summary.context import MAX_LISTED_ROWS, to_builtin

NO_WIDTHS = "the observed numbers have no width to overlap"
CONSTANT_RESPONSE = "all the observed numbers are equal"


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums over rows, under the default distance. A mean over no rows is None."""

    weight: float = 0.0
    similarity: float = 0.0
    distance: float = 0.0
    square: float = 0.0
    center_square: float = 0.0

    def __add__(self, other: ErrorSums) -> ErrorSums:
        return ErrorSums(*map(add, astuple(self), astuple(other), strict=False))

    def to_mean(self, total: float) -> float | None:
        return total / self.weight if self.weight else None

    @property
    def mean_distance(self) -> float | None:
        return self.to_mean(self.distance)

    @property
    def mean_similarity(self) -> float | None:
        return self.to_mean(self.similarity)


@dataclass(frozen=True)
class TotalSumOfSquares:
    """The responses' squared distances to their mean. Sums of raw squares would lose digits."""

    weight: float = 0.0
    mean: Any = 0.0  # the parts, in coordinates where the distance is Euclidean
    value: float = 0.0

    def __add__(self, other: TotalSumOfSquares) -> TotalSumOfSquares:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        difference = other.mean - self.mean
        between = float(difference @ difference) * self.weight * other.weight / weight
        mean = self.mean + difference * other.weight / weight
        return TotalSumOfSquares(weight, mean, self.value + other.value + between)


class FlaggedRow(NamedTuple):
    row: Cell
    weight: float | None
    distance: float


@dataclass(frozen=True)
class FitMetrics:
    """`predicted` is from the inputs alone. `reconstructed` also uses each row's own response."""

    predicted: ErrorSums = ErrorSums()
    reconstructed: ErrorSums = ErrorSums()  # of weight 0 unless there are several clusters
    unflagged: ErrorSums = ErrorSums()  # of weight 0 unless the method flags rows
    total_squares: TotalSumOfSquares = TotalSumOfSquares()
    has_widths: bool = False
    flags_rows: bool = False
    n_flagged: int = 0
    flagged: tuple[FlaggedRow, ...] = ()  # only the worst

    def __add__(self, other: FitMetrics) -> FitMetrics:
        flagged = self.flagged + other.flagged
        worst = sorted(flagged, key=lambda row: (row.weight or 0.0, -row.distance))
        return FitMetrics(
            self.predicted + other.predicted,
            self.reconstructed + other.reconstructed,
            self.unflagged + other.unflagged,
            self.total_squares + other.total_squares,
            self.has_widths or other.has_widths,
            self.flags_rows or other.flags_rows,
            self.n_flagged + other.n_flagged,
            tuple(worst[:MAX_LISTED_ROWS]),
        )

    def matches(self, other: FitMetrics) -> bool:
        """Return whether both are one model's sums over the same rows, up to rounding."""
        actual, expected = [
            (m.predicted.weight, m.total_squares.value, m.predicted.square) for m in (self, other)
        ]
        return np.allclose(actual, expected, rtol=1e-6, atol=1e-12 * other.total_squares.value)

    @property
    def fuzzy_r2(self) -> float | None:
        total = self.total_squares.value
        return 1 - self.predicted.square / total if total else None


def predict_dataset(estimator: FuzzyRegressor, dataset: InMemoryDataset) -> FuzzyArray:
    """Predict each row, within the dataset's limits."""
    return clip_to_limits(estimator.predict_fuzzy(dataset.inputs), dataset.options.limits)


def reconstruct_dataset(estimator: FuzzyRegressor, dataset: InMemoryDataset) -> FuzzyArray:
    """Fit each row from the clusters nearest to its own response, within the dataset's limits."""
    reconstructed = estimator.reconstruct_fuzzy(dataset.inputs, dataset.y)
    return clip_to_limits(reconstructed, dataset.options.limits)


def compute_fit_metrics(estimator: FuzzyRegressor, dataset: Dataset) -> FitMetrics:
    """Compute the sums in one pass. The dataset may be empty."""
    metrics = dataset.map_reduce(partial(_compute_partition_metrics, estimator))
    # Each partition may count its rows from 0, so their labels would name no one row.
    return replace(metrics, flagged=()) if dataset.is_distributed else metrics


def _compute_partition_metrics(estimator: FuzzyRegressor, dataset: InMemoryDataset) -> FitMetrics:
    total = FitMetrics()
    if not len(dataset):
        return total
    dataset = dataset.without_formula()
    flags_rows = "outlier" in estimator.row_details(dataset.inputs[:1], dataset.y[:1])
    for row_slice in make_row_slices(len(dataset)):  # chunks keep the extra memory small
        chunk = dataset[row_slice]
        if chunk.weights is None or chunk.weights.any():
            total += _compute_chunk_metrics(estimator, chunk, flags_rows)
    return total


def _compute_chunk_metrics(
    estimator: FuzzyRegressor, chunk: InMemoryDataset, flags_rows: bool
) -> FitMetrics:
    y = chunk.y
    weights = np.ones(len(y)) if chunk.weights is None else np.ascontiguousarray(chunk.weights)
    has_widths = bool(y.parts[1:].any())
    errors = _compute_row_errors(y, predict_dataset(estimator, chunk), has_widths)
    metrics = FitMetrics(
        _sum_errors(errors, weights),
        total_squares=_compute_total_squares(y, weights),
        has_widths=has_widths,
    )
    if estimator.count_clusters() > 1:
        nearest = _compute_row_errors(y, reconstruct_dataset(estimator, chunk), has_widths)
        metrics = replace(metrics, reconstructed=_sum_errors(nearest, weights))
    if not flags_rows:
        return metrics
    details = estimator.row_details(chunk.inputs, y)
    outlier_mask = np.asarray(details["outlier"], dtype=bool) & (weights > 0)
    return replace(
        metrics,
        unflagged=_sum_errors(errors, weights * ~outlier_mask),
        flags_rows=True,
        n_flagged=int(outlier_mask.sum()),
        flagged=_list_worst_rows(outlier_mask, details.get("weight"), errors[1], chunk.labels),
    )


def _list_worst_rows(
    mask: np.ndarray, robust_weights: np.ndarray | None, distances: np.ndarray, labels: Any
) -> tuple[FlaggedRow, ...]:
    row_indices = np.flatnonzero(mask)
    sort_keys = [-distances[row_indices]]
    if robust_weights is not None:
        sort_keys.append(robust_weights[row_indices])
    return tuple(
        FlaggedRow(
            to_builtin(labels[index]),
            None if robust_weights is None else float(robust_weights[index]),
            float(distances[index]),
        )
        for index in row_indices[np.lexsort(sort_keys)[:MAX_LISTED_ROWS]]
    )


def _compute_row_errors(y: FuzzyArray, fitted: FuzzyArray, has_widths: bool) -> list[np.ndarray]:
    distances = distance(y, fitted)
    similarities = similarity(y, fitted) if has_widths else (distances == 0).astype(float)
    return [similarities, distances, distances**2, (y.center - fitted.center) ** 2]


def _sum_errors(errors: list[np.ndarray], weights: np.ndarray) -> ErrorSums:
    return ErrorSums(float(weights.sum()), *(float(error @ weights) for error in errors))


def _compute_total_squares(y: FuzzyArray, weights: np.ndarray) -> TotalSumOfSquares:
    matrix = get_distance_matrix(y.kind)
    origin = y.parts[:, weights.argmax()]  # so that equal responses give exactly 0
    offsets = matrix @ (y.parts - origin[:, None])
    mean = offsets @ weights / weights.sum()
    offsets -= mean[:, None]
    total = np.einsum("ij,ij->j", offsets, offsets) @ weights
    return TotalSumOfSquares(float(weights.sum()), matrix @ origin + mean, float(total))
