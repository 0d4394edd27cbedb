"""The error measures that papers on fuzzy and interval regression report.

Each takes `(y_true, y_pred, sample_weight=None)`, as scikit-learn's metrics do, and `get_scorer`
gives it as a `scoring=` argument. For two layers, a measure is the mean over both.

Examples
--------
>>> import fuzzyfit as ff
>>> observed = ff.FuzzyArray.from_bounds([0, 2], [2, 6])
>>> predicted = ff.FuzzyArray.from_bounds([1, 2], [3, 6])
>>> ff.metrics.hausdorff_distance(observed, predicted)
0.5
>>> ff.metrics.coverage_score(observed, predicted, reduction="none")
array([0.5, 1. ])
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
lazy from sklearn.metrics import make_scorer

from fuzzyfit.errors import InputError, RowError, suggest_name
from fuzzyfit.estimators import checks
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.limits import get_support
from fuzzyfit.fuzzy.overlap import similarity
from fuzzyfit.fuzzy.reference import REFERENCES, compute_level_quadrature

BERTOLUZZA_THETA = 1 / 3
type RowFunction = Callable[[FuzzyArray, FuzzyArray], np.ndarray]


@dataclass(frozen=True, repr=False)
class Metric:
    """An error measure. Call it as `metric(y_true, y_pred)`.

    Attributes
    ----------
    name : str
        What `compare(metric=...)` and `get_scorer` take.
    key : str
        Its name in this module, and its column in a comparison.
    greater_is_better : bool
    """

    name: str
    key: str
    label: str
    compute_rows: RowFunction
    greater_is_better: bool = False
    is_root_mean: bool = False  # `compute_rows` gives squares

    def __call__(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, *, reduction: str = "mean"
    ) -> Any:
        """Compute the measure.

        Parameters
        ----------
        y_true, y_pred : FuzzyArray or array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        reduction : {"mean", "sum", "none"}, default="mean"
            "sum" gives the total that many papers print, and "none" each row's value.

        Returns
        -------
        float, or ndarray of shape (n_samples,)
        """
        checks.check_choice("reduction", reduction, ("mean", "sum", "none"))
        predicted = _check_predictions(y_pred)
        values = self.compute_rows(checks.as_response(y_true, len(predicted)), predicted)
        weights = checks.as_weights(sample_weight, len(values))
        if reduction == "mean":
            values = np.average(values, weights=weights)
        elif reduction == "sum":
            values = values.sum() if weights is None else values @ weights
        values = np.sqrt(values) if self.is_root_mean else values
        return values if reduction == "none" else float(values)

    @property
    def __name__(self) -> str:  # scikit-learn prints a scorer by its function's name
        return self.key

    def __repr__(self) -> str:
        return f"fuzzyfit.metrics.{self.key}"


def _check_predictions(y_pred: Any) -> FuzzyArray:
    """Flatten a single column, which would otherwise broadcast against every observed row."""
    predicted = FuzzyArray.of(y_pred)
    if predicted.ndim == 1:
        return predicted
    if predicted.shape[1:] != (1,):
        raise InputError(f"y_pred must have one number for each row, not shape {predicted.shape}.")
    return predicted[:, 0]


def _average_layers(function: RowFunction, observed: FuzzyArray, predicted: FuzzyArray) -> Any:
    layers = (False, True) if 2 in (observed.kind.layers, predicted.kind.layers) else (False,)
    values = [function(_get_layer(observed, o), _get_layer(predicted, o)) for o in layers]
    return np.mean(values, axis=0)


def _get_layer(numbers: FuzzyArray, outer: bool) -> FuzzyArray:
    parts = np.stack([numbers.center, numbers.core, *numbers.spreads(outer)])
    return FuzzyArray(parts, Kind(True, 1, numbers.kind.reference))


def _compute_area(numbers: FuzzyArray) -> np.ndarray:
    left_area, right_area = numbers.kind.areas
    return 2 * numbers.core + left_area * numbers.left + right_area * numbers.right


def _compute_kao_chyu(observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    total_area = _compute_area(observed) + _compute_area(predicted)
    return total_area * (1 - similarity(observed, predicted))


def _compute_kim_bishu(observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    area = _compute_area(observed)
    if not area.all():
        problem = "the observed number has no width, so the Kim-Bishu error is undefined"
        raise RowError(int(area.argmin()), problem, "The Kao-Chyu error is always defined.")
    return _compute_kao_chyu(observed, predicted) / area


def _compute_jaccard(observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    dice = similarity(observed, predicted)
    return dice / (2 - dice)


def _compute_bertoluzza(observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    # The midpoint and half-width of a cut are linear in the reference functions' inverses.
    spreads = [observed.left, observed.right, -predicted.left, -predicted.right]
    midpoints = np.array([observed.center - predicted.center, *spreads])
    midpoints[1:] *= np.array([-0.5, 0.5, -0.5, 0.5])[:, None]
    half_widths = np.array([observed.core - predicted.core, *spreads])
    half_widths[1:] /= 2
    root = _get_moment_root(observed.kind.reference + predicted.kind.reference)
    squares = np.square(root @ midpoints) + BERTOLUZZA_THETA * np.square(root @ half_widths)
    return np.sqrt(squares.sum(axis=0))


@cache
def _get_moment_root(reference_names: tuple[str, ...]) -> np.ndarray:
    """Return R, where R'R integrates the products of 1 and the inverses over the levels."""
    levels, weights = compute_level_quadrature(4096)
    inverses = [REFERENCES[name].inverse(levels) for name in reference_names]
    basis = np.column_stack([np.ones_like(levels), *inverses])
    return np.linalg.qr(basis * np.sqrt(weights)[:, None], mode="r")


def _compute_hausdorff(observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    support_errors = np.subtract(get_support(observed), get_support(predicted))
    core_errors = np.abs(observed.center - predicted.center) + np.abs(
        observed.core - predicted.core
    )
    return np.maximum(np.abs(support_errors).max(axis=0), core_errors)


def _compute_end_squares(side: int, observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    return np.square(get_support(observed)[side] - get_support(predicted)[side])


def _compute_coverage(observed: FuzzyArray, predicted: FuzzyArray) -> np.ndarray:
    low, high = get_support(observed)
    predicted_low, predicted_high = get_support(predicted)
    overlap = np.minimum(high, predicted_high) - np.maximum(low, predicted_low)
    contains_point = np.where(np.isnan(overlap), np.nan, overlap >= 0)
    return np.divide(np.maximum(overlap, 0), high - low, out=contains_point, where=high > low)


def _by_layer(function: RowFunction) -> RowFunction:
    return partial(_average_layers, function)


mean_distance = Metric("distance", "mean_distance", "mean distance", distance)
"""The mean of `fuzzyfit.distance`: the default measure."""

mean_similarity = Metric("similarity", "mean_similarity", "mean similarity", similarity, True)
"""The mean of `fuzzyfit.similarity`."""

kim_bishu_error = Metric("kim-bishu", "kim_bishu_error", "Kim-Bishu", _by_layer(_compute_kim_bishu))
"""The area between the two membership functions, over the area under the observed one."""

kao_chyu_error = Metric("kao-chyu", "kao_chyu_error", "Kao-Chyu", _by_layer(_compute_kao_chyu))
"""The area between the two membership functions."""

jaccard_score = Metric("jaccard", "jaccard_score", "Jaccard", _by_layer(_compute_jaccard), True)
"""The area under the minimum of the two membership functions, over that under their maximum."""

diamond_distance = Metric(
    "diamond", "diamond_distance", "Diamond", partial(distance, name="diamond")
)
"""The root of the summed squared differences of the centres and of the ends."""

bertoluzza_distance = Metric(
    "bertoluzza", "bertoluzza_distance", "Bertoluzza", _by_layer(_compute_bertoluzza)
)
"""The root of the integral over levels of (midpoint error)² + (half-width error)² / 3."""

hausdorff_distance = Metric(
    "hausdorff", "hausdorff_distance", "Hausdorff", _by_layer(_compute_hausdorff)
)
"""The largest difference between corresponding ends of the supports or of the cores."""

lower_rmse = Metric(
    "lower-rmse", "lower_rmse", "lower RMSE", partial(_compute_end_squares, 0), is_root_mean=True
)
"""The root mean squared error of the lower end of the support."""

upper_rmse = Metric(
    "upper-rmse", "upper_rmse", "upper RMSE", partial(_compute_end_squares, 1), is_root_mean=True
)
"""The root mean squared error of the upper end of the support."""

coverage_score = Metric("coverage", "coverage_score", "coverage", _compute_coverage, True)
"""The proportion of the observed support that lies within the predicted one."""

METRICS = {value.name: value for value in list(globals().values()) if isinstance(value, Metric)}


def get_metric(name: Any) -> Metric:
    """Look up a metric.

    Parameters
    ----------
    name : str or Metric
        Such as "kim-bishu".

    Returns
    -------
    Metric
    """
    if isinstance(name, Metric):
        return name
    key = str(name).strip().lower().replace("_", "-")
    for metric in METRICS.values():
        if key in (metric.name, metric.key.replace("_", "-")):
            return metric
    raise InputError(f"Unknown metric {name!r}. {suggest_name(name, METRICS)}", "unknown_metric")


def get_metrics(names: Any) -> tuple[Metric, ...]:
    """Look up one metric or several, each once. None selects none."""
    if names is None:
        return ()
    names = names if isinstance(names, list | tuple) else [names]
    return tuple(dict.fromkeys(map(get_metric, names)))


def get_scorer(name: Any) -> Any:
    """Make a scikit-learn scorer. As there, an error is negated, so that greater is better.

    Parameters
    ----------
    name : str or Metric

    Returns
    -------
    callable
        For `scoring=` in `cross_val_score` or `GridSearchCV`.
    """
    metric = get_metric(name)
    return make_scorer(metric, greater_is_better=metric.greater_is_better)
