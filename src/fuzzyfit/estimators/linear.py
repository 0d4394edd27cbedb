"""What the estimators on the linear design share."""

from typing import Any

import numpy as np

from fuzzyfit.estimators import checks
from fuzzyfit.estimators.builtin import BuiltinRegressor
from fuzzyfit.estimators.description import Description, Equation, Fact
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.distances import DISTANCES
from fuzzyfit.solvers.linear.design import SPREAD_MODELS, LinearDesign
from fuzzyfit.solvers.linear.least_squares import prepare_design
from fuzzyfit.solvers.linear.prediction import predict_linear
from fuzzyfit.solvers.linear.statistics import SufficientStatistics
from fuzzyfit.solvers.sources import BlockSource
lazy from fuzzyfit.estimators.state.linear import (
    LinearState,
)


class LinearDesignRegressor(BuiltinRegressor):
    """An estimator built on the linear design."""

    spread_model: str = "fuzzy"
    distance: str = "ivf"
    symmetric: bool | None = None

    @property
    def _is_free(self) -> bool:
        return checks.check_choice("spread_model", self.spread_model, SPREAD_MODELS) == "free"

    def _uses_width_columns(self) -> bool:
        return self._is_free

    def _get_design_options(self) -> dict[str, Any]:
        return {
            "spread_model": "free" if self._is_free else "fuzzy",
            "intercept": bool(self.fit_intercept),
            "distance": checks.check_choice("distance", self.distance, DISTANCES),
            "symmetric": checks.check_choice("symmetric", self.symmetric, (None, True, False)),
        }

    def _prepare_design(
        self, source: BlockSource, origin: np.ndarray | None = None
    ) -> tuple[LinearDesign, SufficientStatistics]:
        """Return the design and its statistics at zero. Warn of each input that it drops."""
        design, statistics = prepare_design(source, about=origin, **self._get_design_options())
        self._warn_dropped_columns(source, design.dropped)
        self._warn_correlated_columns(design)
        return design, statistics

    def _warn_correlated_columns(self, design: LinearDesign) -> None:
        """Warn once for each input that is nearly collinear with an earlier one."""
        names = design.schema.names
        earliest = {second: first for first, second in reversed(design.correlated)}
        for second, first in sorted(earliest.items()):
            if second < self.n_features_in_:  # the user cannot remove the width of an input
                text = (
                    f"{names[first]} and {names[second]} are nearly collinear, so their separate "
                    "coefficients are unreliable. If they measure the same quantity, remove one."
                )
                self._warn(text, "collinear_columns", columns=[names[first], names[second]])

    def _make_coefficients(self, parts: np.ndarray) -> FuzzyArray:
        """Wrap an array (n_parts, n_terms). Projecting fuzzy ones only removes rounding errors."""
        kind = self.schema_.kind
        return FuzzyArray(parts if self._is_free else kind.project(parts), kind)

    def _make_equation(self, coefficients: FuzzyArray, **fields: Any) -> Equation:
        """Describe one linear model. `fields` are further fields of `Equation`."""
        kind = coefficients.kind
        per_part = self._is_free and not kind.is_crisp
        return Equation(self.terms_, coefficients.parts, kind, per_part=per_part, **fields)

    def _validate_state(self, state_type: Any, values: dict[str, Any], **lengths: int) -> Any:
        return super()._validate_state(state_type, values, is_free=self._is_free, **lengths)


class LinearRegressor(LinearDesignRegressor):
    """One linear model, with `coefficients_` (a FuzzyArray, intercept first) and `objective_`."""

    title = ""

    def describe(self) -> Description:
        equation = self._make_equation(self.coefficients_)
        return Description(self.title, (equation,), self._get_facts(), notes=self.notes_)

    def _get_facts(self) -> tuple[Fact, ...]:
        return describe_objective(self.objective_, self.distance)

    def _set_coefficients(self, coefficients: np.ndarray, objective: float) -> None:
        self.coefficients_ = self._make_coefficients(coefficients)
        self.objective_ = float(objective)

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        return predict_linear(self.coefficients_, inputs, self.spread_model)

    def _export(self) -> dict[str, Any]:
        return {"coefficients": self.coefficients_, "objective": self.objective_}

    def _restore(self, values: dict[str, Any]) -> None:
        state = self._validate_state(LinearState, values)
        self.coefficients_ = state.coefficients
        self.objective_ = state.objective


def describe_objective(objective: float, distance: str | None = None) -> tuple[Fact, ...]:
    value = Fact("objective", "Objective", objective)
    if distance is None:
        return (value,)
    return value, Fact("fitted_distance", "Fitted distance", distance)
