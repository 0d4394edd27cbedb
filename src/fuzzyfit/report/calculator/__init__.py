"""The calculator: a workbook whose formulas give a model's predictions.

The formula and the estimator declare their arithmetic as symbolic expressions. Those are verified
against `predict`, and then written as spreadsheet formulas.
"""

from collections.abc import Iterable
from pathlib import Path

from fuzzyfit.errors import InputError
from fuzzyfit.io.atomic import PathLike, check_output_paths, write_atomically
lazy from fuzzyfit.analysis.extrapolation import InputRange
lazy from fuzzyfit.estimators.base import FuzzyRegressor
lazy from fuzzyfit.formula import Formula
lazy from fuzzyfit.fuzzy.limits import Limits
lazy from fuzzyfit.report.calculator.specification import specify_calculator
lazy from fuzzyfit.report.calculator.workbook import render_workbook


def check_calculator_path(path: PathLike, input_paths: Iterable[PathLike | None] = ()) -> None:
    """Raise an InputError unless `path` ends in .xlsx, and is writable and not an input."""
    check_output_paths([path], input_paths)
    if Path(path).suffix.lower() != ".xlsx":
        raise InputError(
            f"A calculator is a workbook, so the name {path} must end in .xlsx.",
            "unknown_calculator_format",
        )


def render_calculator(
    formula: Formula,
    estimator: FuzzyRegressor,
    input_range: InputRange | None = None,
    limits: Limits | None = None,
) -> bytes:
    """Return the content of the .xlsx file, or raise an InputError with the code no_calculator."""
    return render_workbook(specify_calculator(formula, estimator, input_range, limits))


def write_calculator(
    path: PathLike,
    formula: Formula,
    estimator: FuzzyRegressor,
    input_range: InputRange | None = None,
    limits: Limits | None = None,
) -> None:
    """Write the workbook of `render_calculator`."""
    check_calculator_path(path)
    write_atomically(path, render_calculator(formula, estimator, input_range, limits))
