"""The model file: JSON that holds no rows, and that is validated and never run on loading."""

import json
import os
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.analysis.fit_metrics import ErrorSums, FitMetrics, TotalSumOfSquares
from fuzzyfit.data.dataset import infer_schema
from fuzzyfit.data.options import DataOptions
from fuzzyfit.errors import InputError
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.registry import check_saveable, restore_estimator
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.limits import check_limits
from fuzzyfit.io.atomic import PathLike, expand_path, write_atomically
from fuzzyfit.model.migrations import migrate
from fuzzyfit.serialization import (
    Count,
    Name,
    NonNegative,
    Record,
    StoredNumbers,
    dump_numbers,
    to_json_values,
    validate_record,
)
from fuzzyfit.summary.context import FitContext
from fuzzyfit.version import __version__
lazy from fuzzyfit.analysis.conformal import Calibration

FORMAT = 2
MAX_BYTES = 100_000_000


class StoredErrors(Record):
    """Weighted sums over the fitted rows."""

    weight: NonNegative
    similarity: NonNegative
    distance: NonNegative
    square: NonNegative
    center_square: NonNegative


class StoredFit(Record):
    """What the summary says of the rows: counts and sums only."""

    source: Name
    weights: Name
    rows: Count
    gaps: Count
    excluded: Count
    flagged: Count | None
    has_widths: bool
    scatter: NonNegative
    predicted: StoredErrors
    reconstructed: StoredErrors
    unflagged: StoredErrors


class StoredData(Record):
    """How the rows were described. A null limit is an open end."""

    groups: Name | None
    time: Name | None
    limits: Annotated[list[float | None], Field(min_length=2, max_length=2)] | None
    distributed: bool


class StoredNonFinite(Record):
    number: Literal["inf", "-inf", "nan"]


type StoredScalar = bool | int | float | str | StoredNonFinite | StoredNumbers | None


class StoredModel(Record):
    format: Literal[2]
    fuzzyfit: Name
    formula: dict[str, Any]
    method: Name
    estimator: Name
    settings: dict[str, StoredScalar | list[StoredScalar]]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    state: dict[str, Any]
    fit: StoredFit
    data: StoredData
    input_range: dict[str, Any] | None
    calibration: dict[str, Any] | None


@dataclass(frozen=True)
class SavedModel:
    formula: Formula
    estimator: FuzzyRegressor
    seed: int
    context: FitContext
    metrics: FitMetrics
    calibration: Calibration | None
    options: DataOptions
    is_distributed: bool
    input_range: InputRange | None


def write_model(path: PathLike, model: SavedModel) -> None:
    state = to_json_values(model.estimator.export_state())
    params = model.estimator.get_saved_params()
    stored = {
        "format": FORMAT,
        "fuzzyfit": __version__,
        "formula": model.formula.to_state(),
        "method": model.context.method,
        "estimator": check_saveable(model.estimator),
        "settings": {name: _dump_setting(name, value) for name, value in params.items()},
        "seed": model.seed,
        "fit": _dump_fit(model.context, model.metrics),
        "data": _dump_data(model),
        "input_range": None if model.input_range is None else model.input_range.to_state(),
        "state": state,
        "calibration": None if model.calibration is None else model.calibration.to_state(),
    }
    dump = partial(json.dumps, ensure_ascii=False, allow_nan=False)
    try:  # one text line for each key: readable, and small even when the state is large
        text_lines = [f' "{key}": {dump(value)}' for key, value in stored.items()]
    except ValueError:
        raise InputError("The model cannot be saved: some of its numbers overflowed.") from None
    except TypeError as error:
        raise InputError(f"The model cannot be saved: in export_state(), {error}.") from None
    content = ("{\n" + ",\n".join(text_lines) + "\n}\n").encode(errors="replace")
    if len(content) > MAX_BYTES:
        raise InputError(f"The model would take over {MAX_BYTES // 10**6} MB, which is the limit.")
    write_atomically(path, content)


def _dump_fit(context: FitContext, metrics: FitMetrics) -> dict[str, Any]:
    return {
        "source": Path(context.source).name,
        "weights": context.weights_column,
        "rows": context.n_rows,
        "gaps": context.n_missing,
        "excluded": context.count_excluded(),
        "flagged": metrics.n_flagged if metrics.flags_rows else None,
        "has_widths": metrics.has_widths,
        "scatter": metrics.total_squares.value,
        "predicted": asdict(metrics.predicted),
        "reconstructed": asdict(metrics.reconstructed),
        "unflagged": asdict(metrics.unflagged),
    }


def _dump_data(model: SavedModel) -> dict[str, Any]:
    limits = model.options.limits
    return {
        "groups": model.options.groups_column,
        "time": model.options.time_column,
        "limits": limits and [end if isfinite(end) else None for end in limits],
        "distributed": model.is_distributed,
    }


def _dump_setting(name: str, value: Any, is_nested: bool = False) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float) and not isfinite(value):
        return {"number": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, FuzzyArray):
        return dump_numbers(value)
    if isinstance(value, list | tuple) and not is_nested:
        return [_dump_setting(name, item, is_nested=True) for item in value]
    raise InputError(
        f"The model cannot be saved: its parameter {name} is not a number, text or a list of those."
    )


def _restore_setting(value: Any) -> Any:
    match value:
        case list():
            return list(map(_restore_setting, value))
        case StoredNonFinite():
            return float(value.number)
        case StoredNumbers():
            return value.to_numbers()
    return value


def read_model(path: PathLike) -> SavedModel:
    values = _read_json(path)
    file_format = values.get("format") if isinstance(values, dict) else None
    if type(file_format) is not int or file_format < 1:
        raise InputError(f"{path} is not a fuzzyfit model.", "not_a_model")
    if file_format > FORMAT:
        raise InputError(
            f"{path} was saved by a newer version of fuzzyfit, in format {str(file_format)[:20]}. "
            f"Version {__version__} reads formats up to {FORMAT}. Upgrade fuzzyfit to use it."
        )
    try:
        return _restore_model(validate_record(StoredModel, migrate(values), ""))
    except InputError as error:
        hint = ""
        if _parse_version(values.get("fuzzyfit")) > _parse_version(__version__):
            hint = " It was saved by a newer version of fuzzyfit, so upgrading may help."
        raise InputError(t"{path}: {error.message}{hint}", error.code) from None


def _parse_version(version: Any) -> list[int]:
    return [int(part) for part in str(version)[:20].split(".") if part.isdecimal()]


def _read_json(path: PathLike) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A model is loaded from a path, not from {type(path).__name__}.")
    try:
        with expand_path(path).open("rb") as file:
            chunks = iter(partial(file.read, 10**6), b"")
            content = b"".join(islice(chunks, MAX_BYTES // 10**6 + 1))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a model file.")
    try:
        return json.loads(content)
    except ValueError, RecursionError:
        raise InputError(
            f"{path} is not a fuzzyfit model: it is not JSON.", "not_a_model"
        ) from None


def _restore_model(stored: StoredModel) -> SavedModel:
    formula = Formula.from_state(stored.formula)
    settings = {name: _restore_setting(value) for name, value in stored.settings.items()}
    estimator = restore_estimator(stored.estimator, settings, stored.state)
    schema = infer_schema(formula)
    if not estimator.matches_schema(schema) or (estimator.fit_intercept and not formula.intercept):
        raise InputError("The model file is invalid: its formula does not match its coefficients.")
    calibration = None
    if stored.calibration is not None:
        calibration = Calibration.from_state(stored.calibration, len(schema.names))
    input_range = None
    if stored.input_range is not None:
        input_range = InputRange.from_state(stored.input_range, len(schema.names))
    options = DataOptions(
        weights=stored.fit.weights or None,
        groups=stored.data.groups,
        time=stored.data.time,
        limits=check_limits(stored.data.limits),
    )
    return SavedModel(
        formula,
        estimator,
        stored.seed,
        _restore_context(stored, formula),
        _restore_metrics(stored.fit),
        calibration,
        options,
        stored.data.distributed,
        input_range,
    )


def _restore_context(stored: StoredModel, formula: Formula) -> FitContext:
    fit = stored.fit
    return FitContext(
        method=stored.method,
        formula=formula.text,
        response=formula.response_name,
        response_unit=formula.response_unit,
        date_columns=formula.date_columns,
        source=fit.source,
        n_rows=fit.rows,
        n_missing=fit.gaps,
        weights_column=fit.weights,
        n_excluded=fit.excluded,
    )


def _restore_metrics(fit: StoredFit) -> FitMetrics:
    if fit.predicted.weight == 0:
        raise InputError("The model file is invalid: its fitted rows have no weight.")
    return FitMetrics(
        predicted=ErrorSums(**dict(fit.predicted)),
        reconstructed=ErrorSums(**dict(fit.reconstructed)),
        unflagged=ErrorSums(**dict(fit.unflagged)),
        total_squares=TotalSumOfSquares(fit.predicted.weight, value=fit.scatter),
        has_widths=fit.has_widths,
        flags_rows=fit.flagged is not None,
        n_flagged=fit.flagged or 0,
    )
