"""Predicts the rows that each fold holds out, by refitting or by downdating least squares."""

from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.analysis.parallel import merge_fold_notes, run_refits
from fuzzyfit.analysis.splitting import MAX_FITS, TOO_MANY_FITS, Folds
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, Message, RowError, suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.limits import check_limits, clip_to_limits
from fuzzyfit.solvers.blocks import profile_block
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.solvers.linear.refits import find_pivotal_folds, predict_left_out, prepare_refits
from fuzzyfit.solvers.linear.statistics import compute_sufficient_statistics
from fuzzyfit.solvers.sources import ArraySource

FOLDS_PER_TASK = 256
MIN_DOWNDATED_FOLDS = 10


@dataclass(frozen=True)
class _PredictionChunk:
    """The predictions for some `entries` of `Folds.test_indices`."""

    entries: np.ndarray
    predictions: FuzzyArray
    n_unseen: int = 0
    notes: tuple[Message, ...] = ()
    method_notes: tuple[Message, ...] = ()


def predict_out_of_fold(
    estimator: FuzzyRegressor,
    dataset: InMemoryDataset,
    folds: Folds,
    reconstruct: bool,
    n_jobs: int | None,
) -> tuple[FuzzyArray, tuple[Message, ...]]:
    """Return a prediction for each entry of `folds.test_indices`, and notes on the fits."""
    if dataset.formula is not None and not dataset.formula.is_stateful:
        dataset = dataset.without_formula()

    def predict_fold(fold: int) -> _PredictionChunk:
        try:
            return _refit_fold(estimator, dataset, folds, fold, reconstruct)
        except InputError as error:
            dataset.fit_copy(estimator)  # an error that all the rows cause is not this fold's
            cause = (
                t"{error.problem}. {error.hint}" if isinstance(error, RowError) else error.message
            )
            message = t"With fold {fold + 1} of {len(folds)} held out: {cause}"
            raise InputError(message, error.code) from None

    chunks: list[_PredictionChunk] = []
    shared_notes: tuple[Message, ...] = ()
    pending = np.arange(len(folds))
    if _can_downdate(estimator, dataset, folds):
        with suppress_fit_warnings():
            shared_notes = dataset.fit_copy(estimator).notes_
        chunks, pending = _downdate_folds(estimator, dataset, folds, n_jobs)
    if len(pending) > MAX_FITS:
        raise InputError(TOO_MANY_FITS)
    chunks += run_refits(predict_fold, pending.tolist(), n_jobs, "Validation")

    unordered = FuzzyArray.concatenate([chunk.predictions for chunk in chunks])
    parts = np.empty_like(unordered.parts)
    parts[:, np.concatenate([chunk.entries for chunk in chunks])] = unordered.parts
    fold_notes = ([note for note in chunk.notes if note not in shared_notes] for chunk in chunks)
    notes = chunks[-1].method_notes + shared_notes + merge_fold_notes(fold_notes, len(folds))
    notes += describe_unseen_levels(sum(chunk.n_unseen for chunk in chunks))
    limits = check_limits(dataset.options.limits)
    return clip_to_limits(FuzzyArray(parts, unordered.kind), limits), notes


def describe_unseen_levels(n_unseen: int) -> tuple[Message, ...]:
    if not n_unseen:
        return ()
    text = (
        f"{n_unseen:,} held-out {'row has' if n_unseen == 1 else 'rows have'} a category that is "
        "missing from the rows fitted in that fold. The mean over the other levels was used."
    )
    return (Message(text, "unseen_levels", count=n_unseen),)


def _refit_fold(
    estimator: FuzzyRegressor, dataset: InMemoryDataset, folds: Folds, fold: int, reconstruct: bool
) -> _PredictionChunk:
    train_indices = folds.get_train_indices(fold)
    if folds.has_counts:
        weights = dataset.block.w.copy()
        weights[folds.get_test_indices(fold)] -= 1
        dataset = replace(dataset, weights=weights.clip(min=0))
        train_indices = np.arange(len(dataset))
    if dataset.weights is not None:  # nor may a formula learn from a row without weight
        train_indices = train_indices[dataset.weights[train_indices] > 0]
    if not len(train_indices):
        raise InputError("No rows are left to fit.")
    train, test, n_unseen = dataset.split(train_indices, folds.get_test_indices(fold))
    fitted = train.fit_copy(estimator)
    if reconstruct:
        predictions = fitted.reconstruct_fuzzy(test.inputs, test.y)
    else:
        predictions = fitted.predict_fuzzy(test.inputs)
    entries = np.arange(folds.offsets[fold], folds.offsets[fold + 1])
    return _PredictionChunk(
        entries, predictions, n_unseen, fitted.notes_, fitted.get_method_notes()
    )


def _can_downdate(estimator: FuzzyRegressor, dataset: InMemoryDataset, folds: Folds) -> bool:
    if estimator.get_capabilities().least_squares_options is None:
        return False
    # Transforms such as `scale` change with every fold; categories only with a pivotal one.
    if dataset.formula is not None and dataset.formula.has_learned_constants:
        return False
    return folds.trains_on_complement and len(folds) >= MIN_DOWNDATED_FOLDS


def _downdate_folds(
    estimator: FuzzyRegressor, dataset: InMemoryDataset, folds: Folds, n_jobs: int | None
) -> tuple[list[_PredictionChunk], np.ndarray]:
    """Predict the folds that follow exactly from the full fit, and list the others."""
    options = estimator.get_capabilities().least_squares_options
    assert options is not None
    fold_ids = folds.fold_ids
    with single_blas_thread():
        problem = prepare_refits(dataset.block[folds.test_indices], dataset.schema, options)
        if problem is None:
            return [], np.arange(len(folds))
        fit = problem.fit
        source = problem.source
        block = problem.block
        statistics = source.map_reduce(
            compute_sufficient_statistics, fit.design.kernel_design, fit.theta[None]
        )
        cross_products = statistics.cross_products[0]
        is_pivotal = find_pivotal_folds(fit, cross_products, block, fold_ids)
    if options["symmetric"] is None and not source.profile.symmetric:
        # Only without the first asymmetric row can the other rows be symmetric.
        is_pivotal[fold_ids[block.w > 0][_find_first_asymmetric_row(source)]] = True

    def predict_batch(first_fold: int) -> _PredictionChunk:
        stop_fold = min(first_fold + FOLDS_PER_TASK, len(folds))
        entries = np.arange(folds.offsets[first_fold], folds.offsets[stop_fold])
        entries = entries[~is_pivotal[fold_ids[entries]]]
        parts = predict_left_out(fit, cross_products, block[entries], fold_ids[entries])
        return _PredictionChunk(entries, FuzzyArray(parts, source.schema.kind))

    batches = range(0, len(folds), FOLDS_PER_TASK)
    return run_refits(predict_batch, batches, n_jobs, "Validation"), np.flatnonzero(is_pivotal)


def _find_first_asymmetric_row(source: ArraySource) -> int:
    def is_symmetric(start: int, stop: int) -> bool:
        return profile_block(source.block[start:stop], source.schema).symmetric

    start = 0
    stop = 1
    while is_symmetric(start, stop):
        start = stop
        stop *= 2
    while stop - start > 1:
        middle = (start + stop) // 2
        if is_symmetric(start, middle):
            start = middle
        else:
            stop = middle
    return start
