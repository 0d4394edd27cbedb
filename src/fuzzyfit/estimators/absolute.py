"""One linear model, by least absolute deviations."""

from typing import cast

from fuzzyfit.errors import InputError
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.description import Fact
from fuzzyfit.estimators.linear import LinearRegressor, describe_objective
from fuzzyfit.fuzzy.distances import get_distance_functionals
from fuzzyfit.solvers.linear_programming.absolute_regression import (
    fit_least_absolute,
    fit_mean_spreads,
    fit_median_spreads,
)
from fuzzyfit.solvers.linear_programming.equations import ScaledData
from fuzzyfit.solvers.sources import ArraySource, BlockSource


class LeastAbsoluteRegressor(LinearRegressor):
    """Minimises the weighted sum of absolute residuals with one linear model, exactly.

    If the optimum is not unique, it returns the one with the smallest sum of squared residuals.

    Parameters
    ----------
    spread_model : {"free", "fuzzy"}, default="free"
        "free" gives each part its own real coefficients. "fuzzy" makes each coefficient a valid
        fuzzy number, and needs crisp inputs.
    distance : str, default="parts"
        The distance that defines the residuals. "parts" compares the centre and each width,
        "diamond" the vertices, and "ivf" the centre and the mean endpoints; see
        `fuzzyfit.distance`.
    spreads : {"linear", "median", "mean"}, default="linear"
        "linear" fits slopes for the widths too. "median" and "mean" fit slopes to the centres
        alone, and give the intercept the median or the mean widths, under either `spread_model`.
        "mean" also constrains the model to pass through the means.
    symmetric : bool or None, default=None
        Force (True) or free (False) symmetric coefficients. None follows the data if `spreads` is
        "linear", and means False otherwise.
    fit_intercept : bool, default=True
        Whether the model has an intercept.

    Attributes
    ----------
    coefficients_ : FuzzyArray of shape (n_terms,)
        The coefficients, intercept first. With "free", each part is the equation of that part of
        the response, and may be negative.
    objective_ : float
        The minimum. With "median" or "mean" spreads, it covers only the centres.

    Examples
    --------
    The outlier in the last row does not affect the fit.

    >>> import fuzzyfit as ff
    >>> X = [[0], [1], [2], [3], [4], [2]]
    >>> y = ff.FuzzyArray.from_spreads([1.0, 3.0, 5.0, 7.0, 9.0, 50.0], 0.5)
    >>> ff.LeastAbsoluteRegressor().fit(X, y).coefficients_.center.round(6)
    array([1., 2.])
    """

    title = "Fuzzy least absolute deviations"

    def __init__(
        self,
        *,
        spread_model: str = "free",
        distance: str = "parts",
        spreads: str = "linear",
        symmetric: bool | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.spread_model = spread_model
        self.distance = distance
        self.spreads = spreads
        self.symmetric = symmetric
        self.fit_intercept = fit_intercept

    def get_term_test_refusal(self) -> str:
        return ""

    def _get_capabilities(self) -> Capabilities:
        return Capabilities(fuzzy_inputs=False, robust=True)

    def _fit(self, source: BlockSource) -> None:
        spreads = checks.check_choice("spreads", self.spreads, ("linear", "median", "mean"))
        kind = source.schema.kind
        needs_intercept = spreads == "mean" or (spreads == "median" and not kind.is_crisp)
        if needs_intercept and not self.fit_intercept:
            raise InputError(
                f"This method assigns the {spreads} of the response to the intercept, so it needs "
                "one. For a linear model without an intercept, use least-absolute.",
                "intercept_required",
            )
        design, _ = self._prepare_design(source)
        data = ScaledData.from_source(cast(ArraySource, source), design)
        if spreads == "linear":
            functionals, functional_weights = get_distance_functionals(kind, self.distance)
            theta, objective = fit_least_absolute(data, functionals, functional_weights)
            coefficients = data.to_coefficients(theta)
        elif spreads == "median":
            coefficients, objective = fit_median_spreads(data, bool(self.symmetric))
        else:
            coefficients, objective = fit_mean_spreads(data, bool(self.symmetric))
        self._set_coefficients(coefficients, objective)

    def _get_facts(self) -> tuple[Fact, ...]:
        if self.spreads == "linear":
            return super()._get_facts()
        return *describe_objective(self.objective_), Fact("spreads", "Spreads", self.spreads)
