"""The one place where an estimator's data and parameters are validated."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from fuzzyfit.errors import InputError, suggest_name
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS
from fuzzyfit.fuzzy.construction import as_float_array, get_row_labels, make_row_error
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.kind import CRISP

MAX_MAGNITUDE = 1e100  # sums of squares of larger values could overflow


def check_training_data(
    X: Any, y: Any, sample_weight: Any
) -> tuple[DesignMatrix, FuzzyArray, np.ndarray | None]:
    """Return complete, finite inputs, response and weights of one length."""
    inputs = as_design_matrix(X)
    find_missing_inputs(inputs, get_row_labels(X), allow_missing=False)
    return inputs, as_response(y, len(inputs)), as_weights(sample_weight, len(inputs))


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str)


def get_column_names(X: Any) -> tuple[str, ...] | None:
    """Return the names that the user gave the columns, if any."""
    if isinstance(X, DesignMatrix):
        return X.names
    is_arrow = hasattr(X, "column_names") and not hasattr(X, "iloc")
    labels = tuple(X.column_names if is_arrow else getattr(X, "columns", ()))
    if not any(isinstance(label, str) for label in labels):
        return None
    return tuple(map(str, labels))


def select_columns(X: Any, indices: list[int]) -> Any:
    """Return the columns at `indices` of a pandas, Arrow or Polars table."""
    if hasattr(X, "iloc"):
        return X.iloc[:, indices]
    if hasattr(X, "column_names"):
        return X.select(indices)
    return X[[X.columns[index] for index in indices]]


def as_design_matrix(X: Any) -> DesignMatrix:
    """Convert an array, a DataFrame or a FuzzyArray."""
    if isinstance(X, DesignMatrix):
        return X
    names = get_column_names(X)
    fuzzy = {}
    if isinstance(X, FuzzyArray):
        numbers = X if X.ndim == 2 else X[:, None]
        has_widths = (numbers.parts[1:] > 0).any(axis=(0, 1))
        values = numbers.center
        fuzzy = {int(column): numbers[:, column] for column in np.flatnonzero(has_widths)}
    elif hasattr(X, "iloc") and X.ndim == 2 and X.size:
        if any(dtype.kind not in "biuf" for dtype in X.dtypes):
            for name, column in X.items():
                as_float_array(column, f"Column {name}")
        values = X.to_numpy(dtype=float, na_value=np.nan)
    elif type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype == float:
        values = X
    else:
        values = _convert_array(X, names or ())
    if values.shape[1] > MAX_COLUMNS:
        raise InputError(f"X has {values.shape[1]} columns; the limit is {MAX_COLUMNS}.")
    if names and len(set(names)) < len(names):
        raise InputError(f"X has two columns named {max(names, key=names.count)!r}.")
    names = names or tuple(f"x{column}" for column in range(values.shape[1]))
    return DesignMatrix(values, names, (), fuzzy)


def _convert_array(X: Any, names: tuple[str, ...]) -> np.ndarray:
    try:
        return _run_check(check_array, X, dtype=float, ensure_all_finite=False, input_name="X")
    except InputError:
        for index, name in enumerate(names):  # scikit-learn's message does not name the column
            as_float_array(select_columns(X, [index]), f"Column {name}")
        raise


def as_response(y: Any, n_samples: int) -> FuzzyArray:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    labels = get_row_labels(y)
    if not isinstance(y, FuzzyArray):
        if np.asarray(y).ndim != 1 or np.asarray(y).dtype.kind == "c":
            hint = " For fuzzy numbers, use FuzzyArray.from_spreads or FuzzyArray.from_bounds."
            y = _run_check(column_or_1d, y, warn=True, hint=hint)
        y = FuzzyArray(as_float_array(y, "y")[None], CRISP)
    if y.shape != (n_samples,):
        raise InputError(
            f"X has {n_samples} rows, but y has shape {y.shape}. Give one number for each row."
        )
    names = [f"y's {part}" for part in y.kind.parts]
    find_missing_rows(y.parts.T, names, labels, allow_missing=False)
    return y


def as_weights(weights: Any, n_samples: int) -> np.ndarray | None:
    if weights is None:
        return None
    values = as_float_array(weights, "sample_weight")
    if values.ndim == 0:
        values = np.full(n_samples, values)
    if values.shape != (n_samples,):
        raise InputError(f"X has {n_samples} rows, but sample_weight has shape {values.shape}.")
    invalid_mask = ~((values >= 0) & (values <= MAX_MAGNITUDE))
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        hint = "Weights are finite and 0 or more."
        raise make_row_error(row, f"the weight is {values[row]}", hint, get_row_labels(weights))
    if not values.any():
        raise InputError("All sample weights are zero. At least one must be above zero.")
    return values


def find_missing_inputs(
    inputs: DesignMatrix, labels: Any = None, allow_missing: bool = True
) -> np.ndarray | None:
    """Apply `find_missing_rows` to the stored columns of `inputs`."""
    names = inputs.names
    if inputs.coded:
        names = names[: inputs.coded.start + 1] + names[inputs.coded.stop :]
    return find_missing_rows(inputs.stored, names, labels, allow_missing)


def find_missing_rows(
    values: np.ndarray, names: Sequence[str], labels: Any = None, allow_missing: bool = True
) -> np.ndarray | None:
    """Return a mask of the rows with NaN, or None if there are none. Infinity is an error."""
    flat = values.ravel(order="K")
    if np.vdot(flat, flat) < MAX_MAGNITUDE**2:
        return None
    magnitudes = np.abs(values)
    invalid_mask = magnitudes > MAX_MAGNITUDE if allow_missing else ~(magnitudes <= MAX_MAGNITUDE)
    if invalid_mask.any():
        row, column = divmod(int(invalid_mask.argmax()), values.shape[1])
        value = values[row, column]
        if np.isnan(value):
            hint = "Drop or impute missing values."
            raise make_row_error(row, f"{names[column]} is NaN", hint, labels)
        hint = f"Values must be finite, and at most {MAX_MAGNITUDE:g} in magnitude."
        raise make_row_error(row, f"{names[column]} is {value:g}", hint, labels)
    missing_mask = np.isnan(values).any(axis=1)
    return missing_mask if missing_mask.any() else None


def check_number(
    name: str, value: Any, low: float, high: float = np.inf, *, ends: str = "[]"
) -> float:
    """Return `value` as a float. In `ends`, such as "(]", a round bracket excludes that end."""
    if isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 1e300:  # type: ignore[operator]
        number = float(value)
        excluded = [end for end, mark in zip((low, high), ends) if mark in "()"]
        if low <= number <= high and number not in excluded:
            return number
    allowed = f"{'above' if ends[0] == '(' else 'at least'} {low:g}"
    if high < np.inf:
        allowed += f" and {'below' if ends[1] == ')' else 'at most'} {high:g}"
    raise InputError(f"{name} must be a number {allowed}, not {value!r}.")


def check_count(name: str, value: Any, low: int, high: int, *, alternative: str = "") -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    allowed = f"a whole number from {low} to {high}"
    if alternative:
        allowed = f"{alternative} or {allowed}"
    raise InputError(f"{name} must be {allowed}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if isinstance(value, str | bool | np.bool_ | None) and value in choices:
        return value
    raise InputError(f"{name} cannot be {value!r}. {suggest_name(value, map(str, choices))}")


def check_seed(random_state: Any) -> int:
    """Convert `random_state` to a seed. None draws a new one, without NumPy's global state."""
    if random_state is None or isinstance(
        random_state, np.random.RandomState | np.random.Generator
    ):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
    return check_count("random_state", random_state, 0, 2**32 - 1, alternative="None")


def _run_check(check: Any, data: Any, hint: str = "", **options: Any) -> np.ndarray:
    try:
        return check(data, **options)
    except ValueError as error:
        raise InputError(f"{error}{hint}") from None
