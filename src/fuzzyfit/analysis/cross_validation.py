"""How well an estimator predicts rows that it has not seen."""

from typing import Any

import numpy as np

from fuzzyfit.analysis.out_of_fold import predict_out_of_fold
from fuzzyfit.analysis.splitting import Folds, make_folds
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.errors import InputError, Message, suppress_fit_warnings
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.adapters import as_estimator
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.distances import compute_fuzzy_r2, distance
from fuzzyfit.fuzzy.overlap import similarity
lazy from fuzzyfit.analysis.distributed import validate_distributed

PROTOCOLS = ("predict", "reconstruct")
_RECONSTRUCTION = (
    "This is reconstruction, not prediction: each held-out row's own response chose its cluster, "
    "and each fold started from the fit to all rows. More clusters always look better by it."
)
_NO_CLUSTERS = "This method has no clusters, so reconstruction is the same as prediction."


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    protocol: str = "predict",
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ValidationResult:
    """Predict every row from a fit that never saw it.

    Parameters
    ----------
    estimator : estimator
        A fuzzyfit estimator, or a scikit-learn pipeline or regressor. It is not changed.
    X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
    y : FuzzyArray or array-like of shape (n_samples,)
    cv : "loo", int, splitter or iterable of (train, test), optional
        The default is leave-one-out up to 100 rows, then 5 shuffled folds. For a time series it
        is 5 forward folds.
    groups : array-like of shape (n_samples,), optional
        Rows with the same label are held out together.
    time : array-like of shape (n_samples,), optional
        Numbers or dates. Rows are predicted from earlier rows only. With neither `groups` nor
        `time`, replicates, copies and time series are detected.
    sample_weight : array-like of shape (n_samples,), optional
        Weights for the fits and the means.
    protocol : {"predict", "reconstruct"}, default="predict"
        "reconstruct" lets a row's own response choose its cluster. That finds rows that fit no
        cluster, but says nothing about prediction.
    random_state : int, default=0
        The seed of the shuffled folds.
    n_jobs : int, optional
        The number of threads; by default one for each core. It does not change the result.

    Returns
    -------
    ValidationResult

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> soil = ff.datasets.load_soil()
    >>> y = ff.FuzzyArray.from_spreads(soil.cec, soil.cec_inner)
    >>> result = ff.cross_validate(ff.LeastSquaresRegressor(), soil[["sand", "om"]], y)
    >>> result.distances.shape
    (24,)
    """
    estimator = as_estimator(estimator)
    if estimator.get_capabilities().raw_inputs:
        dataset = InMemoryDataset.from_raw_inputs(X, y, sample_weight)
    else:
        dataset = InMemoryDataset.from_arrays(X, y, sample_weight)
    return validate(
        estimator,
        dataset.with_groups(groups).with_time(time),
        cv=cv,
        protocol=protocol,
        random_state=random_state,
        n_jobs=n_jobs,
    )


def validate(
    estimator: FuzzyRegressor,
    dataset: Dataset,
    *,
    cv: Any = None,
    protocol: str = "predict",
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ValidationResult:
    """Cross-validate on a dataset. Its formula, if any, is refitted in each fold."""
    checks.check_choice("protocol", protocol, PROTOCOLS)
    if dataset.is_distributed and protocol == "predict":
        return validate_distributed(estimator, dataset, cv, checks.check_seed(random_state))
    dataset = dataset.require_in_memory('The protocol "reconstruct"')
    folds = make_folds(dataset, cv, random_state)
    if protocol == "reconstruct" and estimator.get_capabilities().raw_inputs:
        raise InputError('protocol="reconstruct" needs a fuzzyfit estimator on its own.')
    if protocol == "reconstruct" and estimator.get_cluster_model() is not None:
        with suppress_fit_warnings():
            estimator = dataset.fit_copy(estimator).make_warm_start()
        dataset = dataset.without_formula()  # the warm start is for exactly these columns
    return validate_folds(estimator, dataset, folds, protocol, n_jobs)


def validate_folds(
    estimator: FuzzyRegressor,
    dataset: InMemoryDataset,
    folds: Folds,
    protocol: str = "predict",
    n_jobs: int | None = None,
) -> ValidationResult:
    reconstruct = protocol == "reconstruct"
    predictions, fit_notes = predict_out_of_fold(estimator, dataset, folds, reconstruct, n_jobs)
    order = _get_table_order(folds, len(dataset))
    positions = folds.test_indices[order]
    predictions = predictions[order]
    selection = slice(None) if folds.holds_out_each_row else positions
    observed = dataset.y[selection]
    weights = None if dataset.weights is None else dataset.weights[selection]
    if weights is not None and not weights.any():
        raise InputError("All the held-out rows have weight zero.")
    distances = distance(observed, predictions)
    similarities = similarity(observed, predictions)
    r2 = compute_fuzzy_r2(observed, predictions, weights)

    notes = folds.notes + fit_notes
    if reconstruct:
        text = _NO_CLUSTERS if estimator.get_cluster_model() is None else _RECONSTRUCTION
        notes = (Message(text, "reconstruction"), *notes)
    if np.isnan(r2):
        text = "R² is undefined, because all the observed numbers are equal."
        notes += (Message(text, "undefined_r2"),)
    return ValidationResult(
        mean_distance=float(np.average(distances, weights=weights)),
        mean_similarity=float(np.average(similarities, weights=weights)),
        r2=r2,
        scheme=folds.scheme,
        has_widths=bool(observed.parts[1:].any()),
        protocol=protocol,
        notes=notes,
        context=dataset.get_context(),
        predictions=predictions,
        observed=observed,
        distances=distances,
        similarities=similarities,
        folds=folds.fold_ids[order] + 1,
        positions=positions,
        labels=dataset.labels[selection],
    )


def _get_table_order(folds: Folds, n_samples: int) -> np.ndarray:
    if not folds.holds_out_each_row:
        return np.argsort(folds.test_indices, kind="stable")
    order = np.empty(n_samples, dtype=np.intp)
    order[folds.test_indices] = np.arange(n_samples)
    return order
