"""Missing inputs: each is predicted from the other inputs, and a new column says that it was."""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.solvers.blocks import Schema

MAX_REGRESSED_COLUMNS = 100
MIN_MISSING_ROWS = 3  # for an indicator; with fewer it would describe single rows
RIDGE = 0.05  # on the correlation matrix


@dataclass(frozen=True)
class Imputer:
    """Fills with `fill_values`, plus a regression on the known values among `regressed_columns`."""

    fill_values: np.ndarray  # (n_inputs,) the mean, or the indicators of the most frequent level
    regressed_columns: np.ndarray
    coef: np.ndarray  # (n_regressed, n_regressed): column j predicts the deviation of input j
    indicator_columns: np.ndarray  # the inputs that have a column of missing-value indicators

    def transform(self, x: np.ndarray) -> np.ndarray:
        """Return complete inputs followed by the indicators. It may return `x` itself."""
        is_missing = np.isnan(x)
        rows = np.flatnonzero(is_missing.any(axis=1))
        if not len(rows) and not len(self.indicator_columns):
            return x
        completed = np.hstack([x, is_missing[:, self.indicator_columns]])
        deviations = np.nan_to_num(x[rows] - self.fill_values)[:, self.regressed_columns]
        estimates = np.tile(self.fill_values, (len(rows), 1))
        estimates[:, self.regressed_columns] += deviations @ self.coef
        completed[rows, : x.shape[1]] = np.where(is_missing[rows], estimates, x[rows])
        return completed

    def extend_schema(self, schema: Schema) -> Schema:
        """Return the schema of the transformed columns."""
        if not len(self.indicator_columns):
            return schema
        names = (f"{schema.names[column]}.missing" for column in self.indicator_columns)
        return Schema((*schema.names, *names), schema.levels, (), schema.kind)


def fit_imputer(x: np.ndarray, weights: np.ndarray, schema: Schema) -> Imputer:
    """Fit to rows of positive weight. Complete rows give an imputer for predictions only."""
    is_missing = np.isnan(x)
    known_weights = weights @ ~is_missing
    if not known_weights.all():
        name = schema.names[known_weights.argmin()]
        raise InputError(f"{name} is missing in every row. Remove it.", "empty_input", column=name)
    fill_values = weights @ np.nan_to_num(x) / known_weights
    is_regressed = np.nanmax(x, axis=0) > np.nanmin(x, axis=0)
    for category in map(np.array, schema.levels):
        is_regressed[category] = False
        if np.isin(np.nan_to_num(x[:, category]), (0, 1)).all():
            fill_values[category] = category == category[fill_values[category].argmax()]
    columns = np.flatnonzero(is_regressed)[:MAX_REGRESSED_COLUMNS]
    deviations = np.nan_to_num(x[:, columns] - fill_values[columns])
    coef = _fit_regressions(deviations, weights / weights.sum())
    return Imputer(fill_values, columns, coef, _find_indicator_columns(is_missing))


def _fit_regressions(deviations: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Regress each column on the others. One inverse of the correlation matrix gives them all."""
    scales = np.abs(deviations).max(axis=0)
    scales *= np.sqrt(probabilities @ (deviations / scales) ** 2)
    standardized = deviations / scales
    identity = np.eye(len(scales))
    precision = np.linalg.inv((standardized.T * probabilities) @ standardized + RIDGE * identity)
    coef = identity - precision / precision.diagonal()
    return coef * scales / scales[:, None]


def _find_indicator_columns(is_missing: np.ndarray) -> np.ndarray:
    """Return one column for each pattern, since a fuzzy input's columns are missing together."""
    first_columns: dict[bytes, int] = {}
    for column in np.flatnonzero(is_missing.sum(axis=0) >= MIN_MISSING_ROWS).tolist():
        first_columns.setdefault(np.packbits(is_missing[:, column]).tobytes(), column)
    return np.array(list(first_columns.values()), dtype=np.int64)
