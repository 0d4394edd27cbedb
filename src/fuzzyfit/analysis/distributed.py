"""K-fold validation on Dask. The folds' fits advance together, and share every pass."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fuzzyfit.analysis.distributed_splitting import PartitionSplitter, make_partition_splitter
from fuzzyfit.analysis.fit_metrics import FitMetrics, compute_fit_metrics
from fuzzyfit.analysis.out_of_fold import describe_unseen_levels
from fuzzyfit.analysis.parallel import merge_fold_notes
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.data.dask.dataset import DaskDataset, DaskSource, MapReduce, fit_formula
from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.data.dependence import describe_pattern
from fuzzyfit.errors import suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.formula import Formula

BARRIER_TIMEOUT_SECONDS = 30.0


class _FoldResults(dict):
    """A result for each fold, added fold by fold."""

    def __add__(self, other: _FoldResults) -> _FoldResults:
        sums = {fold: self[fold] + other[fold] for fold in self.keys() & other.keys()}
        return _FoldResults(self | other | sums)


@dataclass(frozen=True)
class MetricTotals:
    metrics: FitMetrics
    n_rows: int
    n_unseen: int

    def __add__(self, other: MetricTotals) -> MetricTotals:
        return MetricTotals(
            self.metrics + other.metrics, self.n_rows + other.n_rows, self.n_unseen + other.n_unseen
        )

    def get_means(self) -> dict[str, Any]:
        means = {
            "mean_distance": self.metrics.predicted.mean_distance,
            "mean_similarity": self.metrics.predicted.mean_similarity,
            "r2": self.metrics.fuzzy_r2,
        }
        return {name: np.nan if value is None else value for name, value in means.items()}


def validate_distributed(
    estimator: FuzzyRegressor, dataset: Dataset, cv: Any, seed: int
) -> ValidationResult:
    assert isinstance(dataset, DaskDataset)
    full_formula = dataset.formula
    splitter = make_partition_splitter(dataset, cv, seed)
    n_folds = splitter.n_folds

    def fit_fold(map_reduce: MapReduce) -> tuple[Formula, FuzzyRegressor]:
        formula = full_formula
        if formula.is_stateful:
            formula = fit_formula(map_reduce, formula, has_only_numbers=False)
        return formula, clone(estimator).fit_source(DaskSource(map_reduce, formula))

    def run_pass(functions: dict[int, Any], on_test_rows: bool = False) -> _FoldResults:
        return dataset.map_reduce(partial(_apply_by_fold, splitter, functions, on_test_rows))

    fits = run_folds_with_shared_passes(fit_fold, n_folds, run_pass)
    scorers = {fold: partial(_score_fold, *fit) for fold, fit in enumerate(fits)}
    results = run_pass(scorers, on_test_rows=True)
    scores = [results[fold] for fold in sorted(results)]
    total = sum(scores[1:], scores[0])
    notes = merge_fold_notes((fitted.notes_ for _, fitted in fits), n_folds)
    context = dataset.get_context()
    note = describe_pattern(dataset.dependence[0], dataset.source.schema, dataset.options)
    if note and note not in context.notes:
        context = replace(context, notes=(*context.notes, note))
    return ValidationResult(
        **total.get_means(),
        scheme=splitter.scheme,
        has_widths=total.metrics.has_widths,
        notes=notes + describe_unseen_levels(total.n_unseen),
        context=context,
        fold_metrics=pd.DataFrame(
            [{"rows": score.n_rows} | score.get_means() for score in scores],
            index=pd.RangeIndex(1, len(scores) + 1, name="fold"),
        ),
    )


def _apply_by_fold(
    splitter: PartitionSplitter,
    functions: dict[int, Any],
    on_test_rows: bool,
    dataset: InMemoryDataset,
) -> _FoldResults:
    select_rows = splitter.split(dataset)
    results = {
        fold: function(dataset[select_rows(fold, on_test_rows)])
        for fold, function in functions.items()
    }
    return _FoldResults({fold: result for fold, result in results.items() if result is not None})


def _score_fold(
    formula: Formula, fitted: FuzzyRegressor, dataset: InMemoryDataset
) -> MetricTotals | None:
    if not len(dataset):
        return None
    dataset = dataset.with_formula(formula, "average")
    with suppress_fit_warnings():
        metrics = compute_fit_metrics(fitted, dataset)
    return MetricTotals(metrics, len(dataset), dataset.count_unseen_levels())


def run_folds_with_shared_passes(
    fit_fold: Callable[[MapReduce], Any], n_folds: int, run_pass: Callable[[dict[int, Any]], Any]
) -> list[Any]:
    """Run each fold in a thread. When all of them wait for a sum, one pass computes them all."""
    requests: queue.SimpleQueue = queue.SimpleQueue()
    futures: list[Future] = [Future() for _ in range(n_folds)]
    stopped = threading.Event()

    def request_pass(fold: int, function: Any) -> Any:
        replies: queue.SimpleQueue = queue.SimpleQueue()
        requests.put((fold, function, replies))
        while not stopped.is_set():
            try:
                return replies.get(timeout=0.2)
            except queue.Empty:
                continue
        raise InterruptedError

    def run_fold(fold: int) -> None:
        try:
            with suppress_fit_warnings():
                futures[fold].set_result(fit_fold(partial(request_pass, fold)))
        except BaseException as error:
            futures[fold].set_exception(error)
        requests.put((fold, None, None))

    for fold in range(n_folds):
        threading.Thread(target=run_fold, args=(fold,), daemon=True).start()
    try:
        _serve_requests(requests, futures, run_pass)
    finally:
        stopped.set()
    return [future.result() for future in futures]


def _serve_requests(
    requests: queue.SimpleQueue, futures: list[Future], run_pass: Callable[[dict[int, Any]], Any]
) -> None:
    n_running = len(futures)
    pending: dict[int, tuple[Any, queue.SimpleQueue]] = {}
    while n_running:
        try:
            fold, function, replies = requests.get(timeout=BARRIER_TIMEOUT_SECONDS)
            if function is None:
                futures[fold].result()  # raises what the fold raised
                n_running -= 1
            else:
                pending[fold] = function, replies
            if len(pending) < n_running:
                continue
        except queue.Empty:
            pass  # a fold may be blocked on a lock that a pending one holds
        if pending:
            sums = run_pass({fold: function for fold, (function, _) in pending.items()})
            for fold, (_, replies) in pending.items():
                replies.put(sums.get(fold))
            pending.clear()
