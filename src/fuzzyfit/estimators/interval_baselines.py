"""The usual baselines of interval regression: center, minmax, crm and ccrm."""

from dataclasses import replace

import numpy as np

from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.description import Cell, Description, Fact, ResultTable
from fuzzyfit.estimators.linear import LinearRegressor, describe_objective
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.linear.interval_baselines import (
    MIDPOINT,
    fit_interval_baseline,
    make_point_source,
)
from fuzzyfit.solvers.linear.prediction import predict_linear
from fuzzyfit.solvers.linear.width_columns import WidthColumn, expand_source, get_width_columns
from fuzzyfit.solvers.sources import BlockSource
lazy from fuzzyfit.fuzzy.symbolic import SymbolicInputs, SymbolicNumber, apply

TITLES = {
    "center": "Centre method",
    "minmax": "MinMax method",
    "crm": "Centre and range method",
    "ccrm": "Constrained centre and range method",
}
ENDPOINT_MODELS = ("center", "minmax")


class IntervalBaselineRegressor(LinearRegressor):
    """One or two ordinary least-squares fits to intervals, as in R's iRegression.

    The response and the inputs are intervals or crisp. Predictions are valid intervals: "center"
    and "minmax" swap ends that are reversed, and the others raise a negative width to 0.

    Parameters
    ----------
    model : {"center", "minmax", "crm", "ccrm"}, default="ccrm"
        "center" fits the midpoints, and applies that equation to each end of the inputs. "minmax"
        fits lower ends on lower ends, and upper on upper. "crm" fits midpoints on midpoints, and
        widths on widths. "ccrm" does the same with non-negative coefficients for the widths.
    fit_intercept : bool, default=True
        Whether the equations have intercepts.

    Attributes
    ----------
    equations_ : dict of str to ndarray of shape (n_features + fit_intercept,)
        The coefficients as published, intercept first. The keys are "midpoint" and "width" (the
        full width; absent for "center"), or "lower" and "upper" for "minmax".
    coefficients_ : FuzzyArray of shape (n_terms,)
        The same model as equations for the midpoint and the half-width, over `terms_`.
    objective_ : float
        The total of the fits' residual sums of squares. Widths count as half-widths.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> X = ff.FuzzyArray.from_bounds([0, 1, 2], [1, 3, 6])
    >>> y = ff.FuzzyArray.from_bounds([0, 2, 4], [3, 7, 13])
    >>> ff.make_estimator("crm").fit(X, y).equations_["width"].round(6)
    array([1., 2.])
    """

    spread_model = "free"

    def __init__(self, *, model: str = "ccrm", fit_intercept: bool = True) -> None:
        self.model = model
        self.fit_intercept = fit_intercept

    @property
    def equations_(self) -> dict[str, np.ndarray]:
        width_columns = get_width_columns(self._get_schema())
        offset = int(self.fit_intercept)
        n_terms = offset + self.n_features_in_
        midpoint = self.coefficients_.center[:n_terms]
        half_width = self.coefficients_.part("core")
        if self.model == "center":
            return {"midpoint": midpoint}
        if self.model == "minmax":
            deviation = half_width[:n_terms]
            return {"lower": midpoint - deviation, "upper": midpoint + deviation}
        width = 2 * half_width[:n_terms]
        width[[offset + column.input for column in width_columns]] = half_width[n_terms:]
        return {"midpoint": midpoint, "width": width}

    def describe(self) -> Description:
        equations = self.equations_
        records: list[dict[str, Cell]] = [
            {"term": term} | dict(zip(equations, map(float, values)))
            for term, *values in zip(self.terms_, *equations.values())
        ]
        table = ResultTable("published_form", "Coefficients in the published form", records)
        notes = self.get_method_notes() + self.notes_
        return replace(super().describe(), title=TITLES[self.model], tables=(table,), notes=notes)

    def get_method_notes(self) -> tuple[Message, ...]:
        if self.model in ENDPOINT_MODELS:
            text = "Where a predicted lower end exceeds the upper end, the two are swapped."
            return (Message(text, "swapped_ends"),)
        if self.model == "crm":
            return (Message("A negative predicted width is raised to 0.", "negative_widths"),)
        return ()

    def get_term_test_refusal(self) -> str:
        return ""

    def _get_capabilities(self) -> Capabilities:
        checks.check_choice("model", self.model, TITLES)
        return Capabilities(blockwise=True)

    def _get_facts(self) -> tuple[Fact, ...]:
        return describe_objective(self.objective_)

    def _expand_source(self, source: BlockSource) -> BlockSource:
        if source.schema.kind.layers:
            raise InputError(
                f"This method takes only intervals and crisp values, not {source.schema.kind.name} "
                "numbers. Use bounds(low, high) with two columns, or least-squares.",
                "intervals_required",
            )
        # A constant width is kept, because the endpoint models give it its input's slope.
        width_columns = [WidthColumn(column, ("core",)) for column in source.schema.fuzzy]
        return expand_source(source, width_columns)

    def _check_row_count(self, source: BlockSource, n_models: int) -> None:
        super()._check_row_count(make_point_source(source, MIDPOINT), n_models)

    def _fit(self, source: BlockSource) -> None:
        model = checks.check_choice("model", self.model, TITLES)
        fit = fit_interval_baseline(source, model, bool(self.fit_intercept))
        self._warn_dropped_columns(source, fit.dropped)
        self._set_coefficients(fit.coefficients[: len(source.schema.kind.parts)], fit.objective)

    def _express(self, inputs: SymbolicInputs) -> SymbolicNumber:
        number = super()._express(inputs)
        if self.model not in ENDPOINT_MODELS:
            return number
        center, *widths = number.parts
        return SymbolicNumber([center, *(apply("abs", width) for width in widths)], number.kind)

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        if self.model not in ENDPOINT_MODELS:
            return super()._predict(inputs)
        equations = self.coefficients_.parts
        parts = np.array([predict_linear(FuzzyArray.of(row), inputs).center for row in equations])
        parts[1:] = np.abs(parts[1:])
        return FuzzyArray(parts, self.coefficients_.kind)
