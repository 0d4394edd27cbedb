"""The stored state of a robust fit."""

from typing import Annotated, Self

import numpy as np
from pydantic import ValidationInfo, model_validator

from fuzzyfit.estimators.state.linear import LinearState
from fuzzyfit.serialization import Count, NonNegative, Record, Shape, require
from fuzzyfit.solvers.noise_scale import MAX_TERMS, N_KNOTS, PREDICTION, NoiseModel


class NoiseState(Record):
    variables: Annotated[np.ndarray, Shape(("n_noise_terms",), min_value=PREDICTION, integer=True)]
    knots: Annotated[np.ndarray, Shape(("n_noise_terms", N_KNOTS))]
    factors: Annotated[np.ndarray, Shape(("n_noise_terms", N_KNOTS), min_value=1e-300)]
    min_factor: NonNegative

    @model_validator(mode="after")
    def check_terms(self, info: ValidationInfo) -> Self:
        n_columns = (info.context or {})["n_columns"]
        require(len(self.variables) <= MAX_TERMS, "has too many terms")
        require((self.variables < n_columns).all(), "has a variable out of range")
        require((self.knots[:, 1:] >= self.knots[:, :-1]).all(), "has knots out of order")
        return self

    def to_model(self) -> NoiseModel:
        return NoiseModel(self.variables, self.knots, self.factors, self.min_factor)


class RobustState(LinearState):
    scales: Annotated[np.ndarray, Shape(("n_scales",), min_value=0)]
    rounds: Count
    converged: bool
    noise: NoiseState | None = None  # None is one scale for all rows
