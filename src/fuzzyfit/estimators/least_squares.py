"""One linear model, by least squares."""

from typing import Any

from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.linear import LinearRegressor
from fuzzyfit.solvers.linear.least_squares import fit_least_squares
from fuzzyfit.solvers.linear.shrinkage import shrink_cross_terms
from fuzzyfit.solvers.sources import BlockSource


class LeastSquaresRegressor(LinearRegressor):
    """Minimises the weighted sum of squared distances with one linear model.

    Parameters
    ----------
    spread_model : {"free", "fuzzy"}, default="free"
        "free" gives each part its own real coefficients. "fuzzy" makes each coefficient a valid
        fuzzy number.
    distance : str, default="ivf"
        The name of the distance; see `fuzzyfit.distance`.
    symmetric : bool or None, default=None
        Whether left and right spreads share their coefficients. None follows the data.
    equal_layers : bool, default=False
        Whether both layers of the response share their coefficients.
    shrink_cross_terms : bool, default=True
        With "free" and fuzzy inputs, whether a small table gets a ridge on the inputs' widths in
        the centre's equation, and on their centres in the widths' equations.
    fit_intercept : bool, default=True
        Whether the model has an intercept.

    Attributes
    ----------
    coefficients_ : FuzzyArray of shape (n_terms,)
        The coefficients, intercept first. With "free", each part is the equation of that part of
        the response, and may be negative.
    terms_ : tuple of str
        The names of the coefficients. With "free", the widths of fuzzy inputs come last.
    objective_ : float
        The sum of squared distances, before predictions are projected onto valid numbers.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> y = ff.FuzzyArray.from_spreads([1.0, 3.0, 5.0], 0.5)
    >>> ff.LeastSquaresRegressor().fit([[0], [1], [2]], y).coefficients_.center.round(6)
    array([1., 2.])
    """

    title = "Fuzzy least squares"

    def __init__(
        self,
        *,
        spread_model: str = "free",
        distance: str = "ivf",
        symmetric: bool | None = None,
        equal_layers: bool = False,
        shrink_cross_terms: bool = True,
        fit_intercept: bool = True,
    ) -> None:
        self.spread_model = spread_model
        self.distance = distance
        self.symmetric = symmetric
        self.equal_layers = equal_layers
        self.shrink_cross_terms = shrink_cross_terms
        self.fit_intercept = fit_intercept

    def get_term_test_refusal(self) -> str:
        return ""

    def _get_capabilities(self) -> Capabilities:
        # A subclass may change the fit, and closed-form refits would ignore that.
        options = self._get_design_options() if type(self) is LeastSquaresRegressor else None
        return Capabilities(blockwise=True, least_squares_options=options)

    def _uses_level_codes(self) -> bool:
        return self._is_free

    def _get_design_options(self) -> dict[str, Any]:
        equal_layers = checks.check_choice("equal_layers", self.equal_layers, (True, False))
        return super()._get_design_options() | {"equal_layers": equal_layers}

    def _fit(self, source: BlockSource) -> None:
        design, statistics = self._prepare_design(source)
        if checks.check_choice("shrink_cross_terms", self.shrink_cross_terms, (True, False)):
            design = shrink_cross_terms(design, source)
        fit = fit_least_squares(source, design, statistics)
        if design.kernel_design.penalties.any():
            text = (
                "The table is small, so the cross terms are shrunk towards 0: input widths in the "
                "centre's equation, and the centres of fuzzy inputs in the widths' equations."
            )
            self._add_note(text, "shrunk_cross_terms")
        self._set_coefficients(fit.coefficients, fit.objective)
        if self.equal_layers and source.schema.kind.layers == 2:
            text = "Each coefficient has one layer, fitted to both observed layers."
            self._add_note(text, "equal_layers")
