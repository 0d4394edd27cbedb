"""Possibilistic regression: one linear model whose predictions include every observation."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.description import Fact
from fuzzyfit.estimators.linear import LinearRegressor, describe_objective
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import ROUNDING_TOLERANCE
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.solvers.linear.design import ZERO, LinearDesign
from fuzzyfit.solvers.linear_programming.equations import ScaledData
from fuzzyfit.solvers.linear_programming.inclusion import (
    InclusionProblem,
    build_cut_functionals,
    solve_without_outliers,
)
from fuzzyfit.solvers.sources import ArraySource, BlockSource


class PossibilisticRegressor(LinearRegressor):
    """Minimises the total predicted width, such that each predicted cut includes the observed cut.

    It always predicts a FuzzyArray, the band. If the optimum is not unique, it returns the one
    with the smallest sum of squared residuals.

    Parameters
    ----------
    h : float, default=0.0
        The level of the cuts, in [0, 1). A higher level gives a wider band.
    h_outer : float or None, default=None
        The level for the outer layer, in [h, 1). None means `h`.
    two_layers : bool, default=False
        Fit two layers, even if the response has fewer.
    centers : {"free", "least-squares"}, default="free"
        "least-squares" adds the squared residuals to the objective, and needs a crisp response.
    k1 : float, default=1.0
        With "least-squares" centres, the objective's weight on the squared residuals.
    k2 : float, default=1.0
        With "least-squares" centres, the objective's weight on the widths of the cuts.
    epsilon : float, default=1e-5
        With "least-squares" centres, the objective's weight on the coefficients' squared spreads.
    drop_outliers : bool, default=False
        Exclude the rows that lie far outside the band of the others. It needs "free" centres.
    symmetric : bool or None, default=None
        Force (True) or free (False) symmetric coefficients. None follows the data.
    fit_intercept : bool, default=True
        Whether the model has an intercept.

    Attributes
    ----------
    coefficients_ : FuzzyArray of shape (n_terms,)
        The coefficients, intercept first.
    objective_ : float
        The minimum, without any excluded outliers.
    outliers_ : ndarray of bool, of shape (n_samples,)
        With `drop_outliers`, a mask of the training rows outside the band.
    outlier_scores_ : ndarray of shape (n_samples,)
        With `drop_outliers`, the relative decrease of the objective when each row is omitted.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> X = [[1], [2], [3], [4], [5]]
    >>> y = ff.FuzzyArray.from_spreads([8, 6.4, 9.5, 13.5, 13], [1.8, 2.2, 2.6, 2.6, 2.4])
    >>> model = ff.PossibilisticRegressor().fit(X, y)
    >>> model.coefficients_.center.round(6)
    array([3.85, 2.1 ])
    >>> model.coefficients_.left.round(6)
    array([3.85, 0.  ])
    """

    title = "Possibilistic regression"

    def __init__(
        self,
        *,
        h: float = 0.0,
        h_outer: float | None = None,
        two_layers: bool = False,
        centers: str = "free",
        k1: float = 1.0,
        k2: float = 1.0,
        epsilon: float = 1e-5,
        drop_outliers: bool = False,
        symmetric: bool | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.h = h
        self.h_outer = h_outer
        self.two_layers = two_layers
        self.centers = centers
        self.k1 = k1
        self.k2 = k2
        self.epsilon = epsilon
        self.drop_outliers = drop_outliers
        self.symmetric = symmetric
        self.fit_intercept = fit_intercept

    def row_details(self, X: Any, y: Any) -> dict[str, np.ndarray]:
        """Return diagnostics for each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The inputs, without missing values.
        y : FuzzyArray or array-like of shape (n_samples,)
            The response.

        Returns
        -------
        dict of str to ndarray of shape (n_samples,)
            With `drop_outliers`, "outlier" is a mask of the rows outside the band. Otherwise the
            dict is empty.
        """
        if not self.drop_outliers:
            return {}
        return {"outlier": self._detect_outliers(*self._validate_samples(X, y))}

    def _get_capabilities(self) -> Capabilities:
        refusal = (
            "A band is determined by its most extreme rows, and no resample contains a more "
            "extreme one, so bootstrap intervals would be invalid. Use least-squares or "
            "least-absolute."
        )
        return Capabilities(fuzzy_inputs=False, bootstrap_refusal=refusal)

    def _fit(self, source: BlockSource) -> None:
        for name in ("outliers_", "outlier_scores_"):
            self.__dict__.pop(name, None)
        levels = self._validate_levels()
        objective_weights = self._validate_objective_weights()
        if objective_weights is not None:
            _check_crisp_response(source)
        source = cast(ArraySource, source)
        problem = self._build_problem(source, levels)
        if objective_weights is not None:
            k1, k2, epsilon = objective_weights
            half_width_weight = 2 * k2 * (1 - levels[0])
            theta, objective = problem.solve_quadratic(k1, half_width_weight, epsilon)
        elif self.drop_outliers:
            theta, objective = self._fit_inliers(problem, source.kept)
        else:
            theta, objective = problem.solve()
        self._set_coefficients(problem.data.to_coefficients(theta), objective)

    def _build_problem(self, source: ArraySource, levels: tuple[float, float]) -> InclusionProblem:
        source = self._promote_response(source)
        cut_functionals = build_cut_functionals(source.schema.kind, levels)
        design, _ = self._prepare_design(source)
        _check_feasibility(source, design)
        return InclusionProblem(ScaledData.from_source(source, design), cut_functionals)

    def _fit_inliers(
        self, problem: InclusionProblem, has_positive_weight: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return theta and the objective without the outliers, and set `outlier_scores_`."""
        result = solve_without_outliers(problem)
        self.outlier_scores_ = np.zeros(len(has_positive_weight))
        self.outlier_scores_[has_positive_weight] = result.outlier_scores
        n_outliers = int((~result.inlier_mask).sum())
        if n_outliers:
            text = f"The band excludes {n_outliers} of {len(problem.data)} rows as outliers."
            self._add_note(text, "dropped_outliers", count=n_outliers)
        return result.theta, result.objective

    def _validate_levels(self) -> tuple[float, float]:
        """Return the cut levels of the inner and the outer layer."""
        h = checks.check_number("h", self.h, 0, 1, ends="[)")
        if self.h_outer is None:
            return h, h
        return h, checks.check_number("h_outer", self.h_outer, h, 1, ends="[)")

    def _validate_objective_weights(self) -> tuple[float, float, float] | None:
        """Return k1, k2 and epsilon, or None if `centers` is "free"."""
        checks.check_choice("drop_outliers", self.drop_outliers, (True, False))
        k1 = checks.check_number("k1", self.k1, 0, checks.MAX_MAGNITUDE)
        k2 = checks.check_number("k2", self.k2, 0, checks.MAX_MAGNITUDE, ends="(]")
        epsilon = checks.check_number("epsilon", self.epsilon, 0, checks.MAX_MAGNITUDE)
        if checks.check_choice("centers", self.centers, ("free", "least-squares")) == "free":
            return None
        if self.drop_outliers:
            raise InputError('drop_outliers needs centers="free". Use hung-yang.')
        return k1, k2, epsilon

    def _promote_response(self, source: ArraySource) -> ArraySource:
        """Return `source` with its response in the coefficients' kind, and update `schema_`."""
        kind = source.schema.kind
        if checks.check_choice("two_layers", self.two_layers, (True, False)):
            min_layers = 2
        else:
            min_layers = 1 if kind.is_crisp else 0
        fitted_kind = kind.join(Kind(False, min_layers, kind.reference))
        if self.h_outer is not None and fitted_kind.layers < 2:
            raise InputError("h_outer needs a second layer, and this model has none. Use parvathi.")
        if fitted_kind == kind:
            return source
        self.schema_ = replace(source.schema, kind=fitted_kind)
        y = FuzzyArray(source.block.y, kind).promote(fitted_kind)
        return ArraySource(replace(source.block, y=y.parts), self.schema_)

    def _set_sample_attributes(self, inputs: DesignMatrix, y: FuzzyArray) -> None:
        if self.drop_outliers:
            self.outliers_ = self._detect_outliers(inputs, y)

    def _detect_outliers(self, inputs: DesignMatrix, y: FuzzyArray) -> np.ndarray:
        """Return a mask of the rows that violate inclusion by more than rounding error."""
        prediction = self._predict(inputs)
        kind = prediction.kind.join(y.kind)
        cut_functionals = build_cut_functionals(kind, self._validate_levels())
        residuals = y.promote(kind).parts - prediction.promote(kind).parts
        violations = (cut_functionals @ residuals).max(axis=0)

        magnitudes = np.abs(self.coefficients_.center)
        first_slope = len(magnitudes) - inputs.shape[1]  # 0 without an intercept
        term_sums = np.abs(inputs.values) @ magnitudes[first_slope:]
        term_sums += magnitudes[:first_slope].sum()
        max_widths = prediction.parts[1:].max(axis=0)
        return violations > 64 * ROUNDING_TOLERANCE * term_sums + 1e-9 * max_widths

    def _get_facts(self) -> tuple[Fact, ...]:
        h, h_outer = self._validate_levels()
        facts = *describe_objective(self.objective_), Fact("level_h", "Level h", h)
        if self.schema_.kind.layers == 2:
            return *facts, Fact("outer_level", "Outer level", h_outer)
        return facts

    def _restore(self, values: dict[str, Any]) -> None:
        if self.schema_.kind.is_crisp:
            raise InputError("The model file is invalid: its band has no widths.")
        self._validate_levels()
        super()._restore(values)


def _check_crisp_response(source: BlockSource) -> None:
    first_width_column = len(source.schema.names) + 1
    if source.profile.high[first_width_column:].any():
        raise InputError(
            "This method takes only a crisp response, and this one has widths. Use tanaka, "
            "or fit the centres alone.",
            "fuzzy_response_refused",
        )


def _check_feasibility(source: ArraySource, design: LinearDesign) -> None:
    """Without an intercept, the prediction is the crisp number 0 where all the inputs are 0."""
    if design.intercept:
        return
    block = source.block
    has_no_variables = (design.kernel_design.roles == ZERO).all()
    is_zero_row = ~block.x.any(axis=1)
    if has_no_variables or block.y[:, is_zero_row].any():
        raise InputError(
            "A band without an intercept cannot include a row whose inputs are all 0. "
            "Fit an intercept.",
            "intercept_required",
        )
