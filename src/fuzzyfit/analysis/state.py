"""The input range and the calibration, as a model file holds them. Field names are its keys."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from fuzzyfit.serialization import Count, NonNegative, Record, Shape, require

PositiveCount = Annotated[Count, Field(ge=1)]
PerInput = Annotated[np.ndarray, Shape(("n_inputs",))]


class InputRangeState(Record):
    count: PositiveCount
    low: PerInput
    high: PerInput
    mean: PerInput

    @model_validator(mode="after")
    def check_order(self) -> Self:
        require((self.low <= self.high).all(), "has a minimum above its maximum")
        return self


class ScaleModelState(Record):
    means: Annotated[np.ndarray, Shape(("n_features",))]
    scales: Annotated[np.ndarray, Shape(("n_features",), min_value=0)]
    slopes: Annotated[np.ndarray, Shape((2, "n_features"))]
    intercept: float
    floor: NonNegative
    count: PositiveCount


class ErrorGrowthState(Record):
    input_range: InputRangeState
    rates: Annotated[np.ndarray, Shape(("n_inputs",), min_value=0)]


class CalibrationState(Record):
    rows: PositiveCount
    levels: Annotated[np.ndarray, Shape(("n_levels",), min_value=0, max_value=1)]
    quantiles: Annotated[np.ndarray, Shape((2, "n_levels"))]
    size: ScaleModelState
    sign: Annotated[int, Field(ge=-1, le=1)]
    growth: ErrorGrowthState | None

    @model_validator(mode="after")
    def check_order(self) -> Self:
        table = np.vstack([self.levels, self.quantiles])
        is_sorted = (table[:, 1:] >= table[:, :-1]).all()
        require(len(self.levels) and is_sorted, "has quantiles out of order")
        return self


def migrate_calibration_state(state: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 calibration, which may be invalid, to one that gives the same intervals.

    Format 1 has one margin for both sides, no floor at zero, and no growth outside the inputs.
    """
    quantiles = state.get("quantiles")
    return state | {"quantiles": [quantiles, quantiles], "sign": 0, "growth": None}
