"""Methods and formulas ranked on the same rows and folds, with paired tests."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from math import nan
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numba.core.event import install_timer
from scipy.special import stdtr

from fuzzyfit.analysis.cross_validation import validate_folds
from fuzzyfit.analysis.parallel import check_n_jobs
from fuzzyfit.analysis.splitting import Folds, make_folds
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.data.dataset import InMemoryDataset, add_row_location
from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import Fact, ResultTable
from fuzzyfit.metrics import Metric, mean_distance
from fuzzyfit.progress import report_progress
from fuzzyfit.summary.context import FitContext
from fuzzyfit.summary.result import Result, Summary
from fuzzyfit.summary.sections import to_records

_RANKING_NOTE = Message(
    "Every figure is from held-out rows, on the same folds. The difference is from the best "
    "method. Its p-value is from a paired t-test over independent units, with Holm's correction "
    "for all pairs.",
    "ranking",
)
_NO_OVERLAP_NOTE = Message(
    "Similarity is not shown: no prediction shares any area with its row.", "no_overlap"
)
_PAIR_COLUMNS = ["better", "worse", "difference", "standard_error", "p_value_raw", "p_value"]


class MethodScore(NamedTuple):
    """One row of a ranking. `value` is that of the ranking metric."""

    method: str
    value: float
    difference: float
    standard_error: float
    p_value: float
    reason: str


class ComparisonWriter(Protocol):
    """Reports are a higher layer, so the caller supplies what writes them."""

    def write_report(self, result: ComparisonResult, path: Any) -> str | None: ...

    def write_figures(self, result: ComparisonResult, directory: Any) -> list[Path]: ...


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult(Result):
    """A ranking of methods or formulas. It prints and exports as its summary.

    Attributes
    ----------
    ranking : DataFrame
        What `to_frame` returns.
    errors : DataFrame of shape (n_samples, n_methods)
        Each held-out row's value of the ranking metric.
    paired_tests : DataFrame
        For every pair: better, worse, difference, standard_error, p_value_raw, and p_value, which
        has Holm's correction.
    metrics : tuple of Metric
        The requested measures. The first one ranks.
    scheme : str
        How the folds were made.
    notes : tuple of str
    """

    ranking: pd.DataFrame
    errors: pd.DataFrame
    paired_tests: pd.DataFrame
    metrics: tuple[Metric, ...]
    scheme: str
    notes: tuple[Message, ...]
    context: FitContext
    writer: ComparisonWriter | None = None

    @property
    def best(self) -> str | None:
        """The name of the best method, or None if none could run."""
        return None if self.ranking["reason"].iloc[0] else self.ranking.index[0]

    @property
    def scores(self) -> list[MethodScore]:
        columns = [self.metrics[0].key, "difference", "standard_error", "p_value", "reason"]
        return [MethodScore(*row) for row in self.ranking[columns].itertuples(name=None)]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each method: from the best to the worst, then any that could not run.

        Returns
        -------
        DataFrame
            The metrics; `difference` from the best, with its `standard_error` and corrected
            `p_value`; `seconds`, without compilation; and the `reason` why a method could not run.
        """
        return self.ranking.copy()

    def report(self, path: Any = None) -> str | None:
        """Write a report.

        Parameters
        ----------
        path : str or path-like, optional
            An .html or .docx file.

        Returns
        -------
        str or None
            The HTML page, if there is no `path`.
        """
        assert self.writer is not None
        return self.writer.write_report(self, path)

    def save_figures(self, directory: Any) -> list[Path]:
        """Write each figure of the report as PDF and PNG, at print quality.

        Parameters
        ----------
        directory : str or path-like

        Returns
        -------
        list of Path
        """
        assert self.writer is not None
        return self.writer.write_figures(self, directory)

    def summary(self) -> Summary:
        has_run = self.ranking["reason"] == ""
        ranking = self.ranking[has_run].drop(columns="reason").rename(columns={"r2": "fuzzy_r2"})
        notes = self.notes
        if has_run.any():
            notes += (_RANKING_NOTE,)
            if ranking["mean_similarity"].eq(0).all():
                ranking = ranking.drop(columns="mean_similarity")
                notes += (_NO_OVERLAP_NOTE,)
        labels = {metric.key: metric.label for metric in self.metrics}
        labels |= {"fuzzy_r2": "fuzzy R²", "p_value": "p"}
        refusals = to_records(self.ranking.loc[~has_run, ["reason"]], "method")
        tables = (
            ResultTable("ranking", "Ranking", to_records(ranking, "method"), labels),
            ResultTable("methods_that_could_not_run", "Methods that could not run", refusals),
        )
        remark = None if self.best else "no method could take these data"
        facts = (
            *self.context.get_facts(),
            Fact("folds", "Folds", self.scheme),
            Fact("ranked_by", "Ranked by", self.metrics[0].name),
            Fact("best_method", "Best method", self.best, remark),
        )
        return Summary(
            "Comparison of methods",
            facts,
            tables=tables,
            notes=tuple(dict.fromkeys(notes + self.context.get_notes())),
            main_table=self.to_frame,
            dropped_rows=self.context.get_dropped_rows(),
        )


def compare_estimators(
    estimators: Mapping[str, FuzzyRegressor],
    datasets: InMemoryDataset | Mapping[str, InMemoryDataset],
    cv: Any = None,
    *,
    metrics: tuple[Metric, ...] = (mean_distance,),
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ComparisonResult:
    """Validate each named estimator, on one dataset or on its own inputs for the same rows."""
    if not isinstance(datasets, Mapping):
        datasets = dict.fromkeys(estimators, datasets)
    if not estimators:
        raise InputError("There are no methods to compare.")
    if n_jobs is not None:
        check_n_jobs(n_jobs)
    # The inputs that reveal the most dependence set the folds for all.
    dataset = min(datasets.values(), key=lambda dataset: dataset.dependence.n_units)
    with add_row_location(dataset.table):
        for metric in metrics:  # an undefined metric is refused before any fit
            metric.compute_rows(dataset.y, dataset.y)
    folds = make_folds(dataset, cv, random_state)
    positions = np.sort(folds.test_indices)
    weights = dataset.block.w[positions]
    records: dict[str, dict[str, Any]] = {}
    errors = {}
    notes = list(folds.notes)
    for index, (name, estimator) in enumerate(estimators.items()):
        report_progress(f"Validating {name}", index, len(estimators))
        try:
            result, seconds = _time_validation(estimator, datasets[name], folds, n_jobs)
        except InputError as error:
            records[name] = {"reason": str(error)}
            continue
        records[name] = _compute_scores(result, metrics, weights) | {
            "seconds": seconds,
            "reason": "",
        }
        errors[name] = metrics[0](result.observed, result.predictions, reduction="none")
        # The notes of one method's fits belong to its own validation.
        notes += [note for note in result.notes if note.code != "fold_note"]

    ranking = _build_ranking(records, metrics)
    names = [name for name in ranking.index if name in errors]
    error_frame = pd.DataFrame(errors, dataset.labels[positions], names)
    tests = _test_pairs(error_frame, metrics[0], weights, folds.units[positions])
    if names:
        against_best = tests[tests["better"] == names[0]].set_index("worse")
        ranking.update(against_best[["difference", "standard_error", "p_value"]].astype(float))
        ranking.loc[names[0], ["difference", "standard_error"]] = 0.0
    distinct_notes = tuple(dict.fromkeys(notes))
    context = dataset.get_context()
    return ComparisonResult(
        ranking, error_frame, tests, metrics, folds.scheme, distinct_notes, context
    )


def _time_validation(
    estimator: FuzzyRegressor, dataset: InMemoryDataset, folds: Folds, n_jobs: int | None
) -> tuple[ValidationResult, float]:
    """Return the result, and the seconds that it took without compiling or loading kernels."""
    compiler_seconds: list[float] = []
    start = time.perf_counter()
    with install_timer("numba:compiler_lock", compiler_seconds.append):
        result = validate_folds(estimator, dataset, folds, n_jobs=n_jobs)
    return result, time.perf_counter() - start - sum(compiler_seconds)


def _compute_scores(
    result: ValidationResult, metrics: tuple[Metric, ...], weights: np.ndarray
) -> dict[str, Any]:
    scores = {
        metric.key: metric(result.observed, result.predictions, weights) for metric in metrics
    }
    scores |= {"mean_distance": result.mean_distance, "mean_similarity": result.mean_similarity}
    return scores | {"r2": result.r2}


def _build_ranking(records: dict[str, dict[str, Any]], metrics: tuple[Metric, ...]) -> pd.DataFrame:
    first, *others = (metric.key for metric in metrics)
    columns = [first, "difference", "standard_error", "p_value", *others]
    columns += ["mean_distance", "mean_similarity", "r2", "seconds", "reason"]
    frame = pd.DataFrame(list(records.values()), pd.Index(list(records), name="method"))
    frame = frame.reindex(columns=list(dict.fromkeys(columns)))
    return frame.sort_values(first, ascending=not metrics[0].greater_is_better, kind="stable")


def _test_pairs(
    errors: pd.DataFrame, metric: Metric, weights: np.ndarray, units: np.ndarray
) -> pd.DataFrame:
    """The columns of `errors` run from the best method to the worst."""
    scores = {}
    deviations = {}
    for name, column in errors.items():
        values = column.to_numpy() ** 2 if metric.is_root_mean else column.to_numpy()
        scores[name] = np.average(values, weights=weights)
        deviations[name] = values - scores[name]
        if metric.is_root_mean:  # by the delta method
            scores[name] = np.sqrt(scores[name])
            deviations[name] /= 2 * scores[name] or 1
    dof = np.count_nonzero(np.bincount(units, weights)) - 1
    records = []
    for better, worse in combinations(errors.columns, 2):
        difference = abs(scores[worse] - scores[better])
        error = compute_standard_error(deviations[worse] - deviations[better], weights, units)
        is_rounding = difference <= 1e-9 * abs(scores[better])
        p_value = 1.0 if is_rounding else 2 * stdtr(dof, -difference / (error or 1e-300))
        records.append((better, worse, difference, error, p_value, nan))
    tests = pd.DataFrame(records, columns=_PAIR_COLUMNS)
    return tests.assign(p_value=adjust_holm(tests["p_value_raw"].to_numpy(float)))


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def compute_standard_error(deviations: np.ndarray, weights: np.ndarray, units: np.ndarray) -> float:
    """For a weighted mean. The rows of one unit count as one observation."""
    n_units = np.count_nonzero(np.bincount(units, weights))
    totals = np.bincount(units, deviations * (weights / weights.sum()))
    return float(np.sqrt(totals @ totals * n_units / (n_units - 1))) if n_units > 1 else nan
