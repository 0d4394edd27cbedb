"""Converts the JSON of an earlier model file format to the next one."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from fuzzyfit.analysis.state import migrate_calibration_state
from fuzzyfit.io.table import IN_MEMORY

# In format 1 these classes had only fuzzy coefficients.
_FUZZY_COEFFICIENT_CLASSES = (
    "LeastSquaresRegressor",
    "LeastAbsoluteRegressor",
    "ClusterwiseRegressor",
    "RobustRegressor",
)


def migrate(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` in the current format. Invalid values pass through, for validation."""
    while step := _MIGRATIONS.get(values["format"]):
        values = step(values) | {"format": values["format"] + 1}
    return values


def _migrate_format_1(values: dict[str, Any]) -> dict[str, Any]:
    migrated = dict(values)
    settings = values.get("settings")
    if isinstance(settings, dict) and values.get("estimator") in _FUZZY_COEFFICIENT_CLASSES:
        migrated["settings"] = settings | {"spread_model": "fuzzy"}
    if isinstance(calibration := values.get("calibration"), dict):
        migrated["calibration"] = migrate_calibration_state(calibration)
    formula = values.get("formula")
    if isinstance(formula, dict) and "pi" in str(formula.get("text")):
        migrated["formula"] = formula | {"pi_is_column": True}
    fit = values.get("fit")
    source = str(fit.get("source")) if isinstance(fit, dict) else IN_MEMORY
    is_directory = source != IN_MEMORY and not PurePath(source).suffix
    distributed = is_directory or "*" in source
    migrated["data"] = {"groups": None, "time": None, "limits": None, "distributed": distributed}
    migrated["input_range"] = None
    return migrated


_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _migrate_format_1}
