"""How much each term matters: the rise in held-out distance without its information.

A held-out row's term is replaced by that of training rows whose other inputs predict the same
value for it (predictive mean matching), and the predictions are averaged. So no model is refitted
for a term, and no row is unlike the data.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
lazy from scipy.spatial import KDTree

from fuzzyfit.analysis.comparison import compute_standard_error
from fuzzyfit.analysis.parallel import run_refits
from fuzzyfit.analysis.splitting import DEFAULT_FOLDS, Folds, make_folds
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import ResultTable
from fuzzyfit.formula.terms import TermInfo
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import get_stored_index
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.fuzzy.limits import clip_to_limits
from fuzzyfit.summary.sections import to_records

MAX_SCORED_ROWS = 1_000  # in each fold
MAX_DONOR_POOL = 2_000
MIN_DONORS = 4
MAX_DONORS = 16
MAX_MATCHED_DIMENSIONS = 4
RIDGE_PENALTY = 1e-6


def estimate_importance(
    estimator: FuzzyRegressor,
    dataset: InMemoryDataset,
    cv: object = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Return the frame of `Model.compute_importance`."""
    labels = list(dataset.inputs.terms or ())
    if not labels:
        raise InputError("The formula has no inputs to rank.")
    dataset = dataset.drop_zero_weight()
    folds = make_folds(dataset, cv, seed)
    if cv is None and len(folds) > 2 * DEFAULT_FOLDS:
        folds = make_folds(dataset, 2 * DEFAULT_FOLDS, seed)
    results = run_refits(
        lambda fold: _score_fold(estimator, dataset, folds, fold, seed),
        range(len(folds)),
        n_jobs,
        "Importance",
    )
    row_indices = np.concatenate([indices for indices, _ in results])
    rises = np.concatenate([fold_rises for _, fold_rises in results], axis=1)
    weights = dataset.block.w[row_indices]
    means = np.average(rises, axis=1, weights=weights)
    standard_errors = [
        compute_standard_error(deviations, weights, folds.units[row_indices])
        for deviations in rises - means[:, None]
    ]
    columns = {"importance": means, "standard_error": standard_errors}
    frame = pd.DataFrame(columns, pd.Index(labels, name="term"))
    return frame.sort_values("importance", ascending=False, kind="stable")


def build_importance_table(importance: pd.DataFrame) -> ResultTable:
    title = "Importance (rise in held-out distance without each term)"
    return ResultTable("importance", title, to_records(importance, "term"))


def _score_fold(
    estimator: FuzzyRegressor, dataset: InMemoryDataset, folds: Folds, fold: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scored rows, and their rises in distance as (n_terms, n_rows)."""
    rng = np.random.default_rng([seed, fold])
    test_indices = rng.permutation(folds.get_test_indices(fold))[:MAX_SCORED_ROWS]
    train, test, _ = dataset.split(folds.get_train_indices(fold), test_indices)
    fitted = train.fit_copy(estimator)
    pool = train.inputs[rng.permutation(len(train))[:MAX_DONOR_POOL]]
    projection = InputProjection.fit(pool.matrix.select_narrow())
    n_donors = min(int(np.clip(len(pool) // 4, MIN_DONORS, MAX_DONORS)), len(pool))
    repeated = test.inputs[np.tile(np.arange(len(test)), n_donors)]

    def predict(inputs: DesignMatrix) -> FuzzyArray:
        return clip_to_limits(fitted.predict_fuzzy(inputs), dataset.options.limits)

    baseline = distance(test.y, predict(test.inputs))
    formula = train.formula or dataset.formula
    assert formula is not None
    terms = formula.get_terms()
    rises = []
    for term in terms:
        columns = list_dependent_columns(terms, term.table_columns)
        donors = _find_donors(projection, pool, test.inputs, columns, n_donors, rng)
        draws = predict(_copy_columns(repeated, pool[donors.T.ravel()], columns))
        mean = draws.parts.reshape(-1, n_donors, len(test)).mean(axis=1)
        rises.append(distance(test.y, FuzzyArray(mean, draws.kind)) - baseline)
    return test_indices, np.array(rises)


def list_dependent_columns(
    terms: tuple[TermInfo, ...], table_columns: tuple[str, ...]
) -> list[int]:
    """List the design columns that read all of these, as x, I(x**2) and x:z all read x."""
    dependent = [term for term in terms if set(table_columns) <= set(term.table_columns)]
    return [column for term in dependent for column in term.columns]


@dataclass(frozen=True)
class InputProjection:
    """Linear regressions of some standardised inputs on all the others."""

    means: np.ndarray
    scales: np.ndarray
    correlations: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray) -> InputProjection:
        values = np.ma.masked_invalid(inputs)
        deviations = values.std(axis=0).filled(0)
        scales = np.where(deviations > 0, deviations, 1)
        partial = cls(values.mean(axis=0).filled(0), scales, np.empty(0))
        standardized = partial.standardize(inputs)
        return replace(partial, correlations=standardized.T @ standardized / len(inputs))

    def standardize(self, inputs: np.ndarray) -> np.ndarray:
        return np.nan_to_num((inputs - self.means) / self.scales)

    def solve(self, columns: list[int]) -> np.ndarray:
        """Return the slopes (n_features, len(columns)), which are 0 on `columns` themselves."""
        others = np.setdiff1d(np.arange(len(self.means)), columns)
        gram = self.correlations[np.ix_(others, others)] + RIDGE_PENALTY * np.eye(len(others))
        slopes = np.zeros((len(self.means), len(columns)))
        slopes[others] = np.linalg.solve(gram, self.correlations[np.ix_(others, columns)])
        return slopes


def _find_donors(
    projection: InputProjection,
    pool: DesignMatrix,
    recipients: DesignMatrix,
    columns: list[int],
    n_donors: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return indices into `pool`, of shape (n_recipients, n_donors)."""
    # The levels of a very large category are not in the projection, so their donors are random.
    slopes = projection.solve(np.flatnonzero(np.isin(pool.matrix.narrow_columns, columns)).tolist())
    pool_keys = projection.standardize(pool.matrix.select_narrow()) @ slopes
    axes = np.linalg.eigh(pool_keys.T @ pool_keys)[1][:, -MAX_MATCHED_DIMENSIONS:]
    standardized = projection.standardize(recipients.matrix.select_narrow())
    keys = [pool_keys @ axes, standardized @ slopes @ axes]
    # A random coordinate breaks ties, which would give all recipients the same donors.
    pool_keys, recipient_keys = (np.c_[key, 1e-6 * rng.random(len(key))] for key in keys)
    return KDTree(pool_keys).query(recipient_keys, range(1, n_donors + 1))[1]


def _copy_columns(inputs: DesignMatrix, donors: DesignMatrix, columns: list[int]) -> DesignMatrix:
    indices = list({get_stored_index(inputs.coded, column) for column in columns})
    stored = inputs.stored.copy()
    stored[:, indices] = donors.stored[:, indices]
    fuzzy = {
        column: donors.fuzzy[column] if column in columns else numbers
        for column, numbers in inputs.fuzzy.items()
    }
    return replace(inputs, stored=stored, fuzzy=fuzzy)
