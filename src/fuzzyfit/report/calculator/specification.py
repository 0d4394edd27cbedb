"""What a calculator computes, verified against the estimator's own predictions."""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.errors import suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.formula import Formula
from fuzzyfit.formula.symbolic import SymbolicFormula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.limits import Limits, clip_to_limits
from fuzzyfit.fuzzy.symbolic import (
    Expression,
    SymbolicEvaluator,
    SymbolicInputs,
    SymbolicNumber,
    Vector,
    apply,
    make_calculator_error,
)
from fuzzyfit.summary.notation import PART_LABELS

_MAX_DECIMAL_PLACES = 15
_N_PROBE_ROWS = 300
_RELATIVE_TOLERANCE = 1e-9
_RANGE_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class CalculatorSpecification:
    """`range_flags` is 1 for each design column outside its fitted range, if those are known."""

    title: str
    formula_text: str
    formula: SymbolicFormula
    outputs: dict[str, Expression]
    input_range: InputRange | None
    range_flags: Vector | None
    limits: Limits | None
    decimal_places: int  # of the displayed predictions


def specify_calculator(
    formula: Formula,
    estimator: FuzzyRegressor,
    input_range: InputRange | None,
    limits: Limits | None,
) -> CalculatorSpecification:
    symbolic_formula = formula.express_inputs()
    inputs = symbolic_formula.inputs
    prediction = estimator.express_prediction(inputs).store("Prediction")
    if limits is not None:
        prediction = _express_limits(prediction, limits).store("Within the limits")
    probes = _draw_probe_rows(inputs, input_range)
    with suppress_fit_warnings():
        expected = clip_to_limits(estimator.predict_fuzzy(probes), limits)
    _verify_prediction(prediction, inputs, probes, expected)
    return CalculatorSpecification(
        title=f"{estimator.describe().title}: {formula.response_title}",
        formula_text=formula.text,
        formula=symbolic_formula,
        outputs=_list_outputs(prediction),
        input_range=input_range,
        range_flags=_express_range_flags(inputs.columns, input_range),
        limits=limits,
        decimal_places=_choose_decimal_places(expected),
    )


def _choose_decimal_places(predictions: FuzzyArray) -> int:
    """Show four significant digits of the variation between predictions."""
    quartiles = np.quantile(predictions.center, [0.25, 0.75])
    scale = np.ptp(quartiles) or abs(quartiles[0]) or 1
    return int(np.clip(3 - np.floor(np.log10(scale)), 0, _MAX_DECIMAL_PLACES))


def _express_limits(number: SymbolicNumber, limits: Limits) -> SymbolicNumber:
    """Apply `clip_to_limits`."""
    low = number.get_part("center") - number.get_part("core")
    high = number.get_part("center") + number.get_part("core")
    clipped_low = low.clip(*limits)
    clipped_high = high.clip(*limits)
    half_width = (clipped_high - clipped_low) / 2
    parts = [clipped_low + half_width]
    if number.kind.core:
        parts.append(half_width)
    for left, right in number.kind.sides:
        parts.append(clipped_low - (low - number.parts[left]).clip(*limits))
        parts.append((high + number.parts[right]).clip(*limits) - clipped_high)
    return SymbolicNumber(parts, number.kind)


def _list_outputs(prediction: SymbolicNumber) -> dict[str, Expression]:
    """Return the parts, then the ends of each layer, by column heading."""
    kind = prediction.kind
    outputs = {PART_LABELS[name]: prediction.get_part(name) for name in kind.parts}
    if kind.is_crisp:
        return {"prediction": prediction.parts[0]}
    core_low = prediction.get_part("center") - prediction.get_part("core")
    core_high = prediction.get_part("center") + prediction.get_part("core")
    outputs["low"] = core_low - prediction.get_part("left")
    outputs["high"] = core_high + prediction.get_part("right")
    if kind.layers == 2:
        outputs["outer low"] = core_low - prediction.get_part("outer_left")
        outputs["outer high"] = core_high + prediction.get_part("outer_right")
    return outputs


def _express_range_flags(columns: Vector, input_range: InputRange | None) -> Vector | None:
    if input_range is None or not len(columns):
        return None
    margins = _RANGE_ROUNDING_ERROR * np.maximum(-input_range.low, input_range.high)
    flags = [
        apply("<", column, low - margin) + apply(">", column, high + margin)
        for column, low, high, margin in zip(columns, input_range.low, input_range.high, margins)
    ]
    return Vector([f"{name}: outside the fitted range" for name in columns.names], flags)


def _draw_probe_rows(inputs: SymbolicInputs, input_range: InputRange | None) -> DesignMatrix:
    """Draw rows inside the fitted range, and up to its length beyond each end."""
    rng = np.random.default_rng(0)
    n_columns = len(inputs.columns)
    low = np.zeros(n_columns) if input_range is None else input_range.low
    lengths = np.ones(n_columns) if input_range is None else input_range.high - low
    extents = rng.choice([0.5, 1.5], (_N_PROBE_ROWS, 1))
    values = low + lengths * (0.5 + extents * rng.uniform(-1, 1, (_N_PROBE_ROWS, n_columns)))
    fuzzy = {}
    for column, number in inputs.fuzzy.items():
        parts = rng.uniform(0, 0.2, (len(number.parts), _N_PROBE_ROWS)) * (lengths[column] or 1)
        parts[0] = values[:, column]
        fuzzy[column] = FuzzyArray(number.kind.project(parts), number.kind)
    return DesignMatrix(values, inputs.columns.names, fuzzy=fuzzy)


def _verify_prediction(
    prediction: SymbolicNumber, inputs: SymbolicInputs, probes: DesignMatrix, expected: FuzzyArray
) -> None:
    """Raise unless the expressions reproduce `expected`, so that no calculator is wrong."""
    known_values = dict(zip(inputs.columns, probes.values.T))
    for column, number in inputs.fuzzy.items():
        known_values |= dict(zip(number.parts, probes.fuzzy[column].parts))
    evaluator = SymbolicEvaluator(known_values)
    magnitudes = np.abs(expected.parts).max(axis=0)
    tolerances = _RELATIVE_TOLERANCE * (magnitudes + np.median(magnitudes))
    for name in expected.kind.join(prediction.kind).parts:
        with np.errstate(all="ignore"):
            errors = np.abs(evaluator.evaluate(prediction.get_part(name)) - expected.part(name))
        if not (errors <= tolerances).all():
            raise make_calculator_error("its equations do not reproduce its predictions")
