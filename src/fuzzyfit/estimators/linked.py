"""Crisp equations for the centre and the spreads."""

from typing import Any

import numpy as np

from fuzzyfit.errors import InputError, Message, RowError, emit_warning
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.description import Cell, Description, Equation, ResultTable
from fuzzyfit.estimators.linear import LinearDesignRegressor, describe_objective
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.distances import get_distance_matrix
from fuzzyfit.solvers.linear.centers import CenterSource
from fuzzyfit.solvers.linear.linked import fit_linked
from fuzzyfit.solvers.sources import BlockSource
lazy from fuzzyfit.estimators.state.linear import LinkedState
lazy from fuzzyfit.estimators.symbolic import express_log_widths
lazy from fuzzyfit.fuzzy.symbolic import SymbolicInputs, SymbolicNumber

TITLES = {"center": "Spreads linked to the centre", "log": "Log-linear spreads"}
ZERO_WIDTH_HINT = "Use coppi or least-squares, which take zero widths, or set offset above 0."


class LinkedSpreadRegressor(LinearDesignRegressor):
    """Least squares with a crisp equation for each part of the response.

    Minimises the sum of squared distances. Coefficients have any sign, so a spread can decrease as
    an input increases.

    Parameters
    ----------
    link : {"center", "log"}, default="center"
        "center" makes each width a linear function of the fitted centre. "log" makes the logarithm
        of each width linear in the inputs, and measures the distance on that scale.
    offset : float, default=0.0
        With link="log", the model fits log(width + offset). A positive offset allows zero widths.
    distance : str, default="yang-ko"
        The name of the distance. See `fuzzyfit.distance`.
    fit_intercept : bool, default=True
        Whether the equations have intercepts.

    Attributes
    ----------
    coefficients_ : FuzzyArray of shape (n_terms,)
        The crisp coefficients of the centre's equation, intercept first.
    part_coefficients_ : ndarray of shape (n_parts, n_terms)
        The coefficients of each part's equation.
    part_labels_ : tuple of str
        The quantity that each equation predicts, such as "log(left)".
    objective_ : float
        The minimum sum of squared distances, before negative widths are clipped to zero.

    Examples
    --------
    >>> import numpy as np
    >>> import fuzzyfit as ff
    >>> X = np.arange(5.0)[:, None]
    >>> y = ff.FuzzyArray.from_spreads(1 + 2 * X[:, 0], 3 - 0.5 * X[:, 0])
    >>> ff.LinkedSpreadRegressor().fit(X, y).part_coefficients_.round(3).tolist()
    [[1.0, 2.0], [3.0, -0.5], [3.0, -0.5]]
    """

    def __init__(
        self,
        *,
        link: str = "center",
        offset: float = 0.0,
        distance: str = "yang-ko",
        fit_intercept: bool = True,
    ) -> None:
        self.link = link
        self.offset = offset
        self.distance = distance
        self.fit_intercept = fit_intercept

    def get_term_test_refusal(self) -> str:
        return ""

    def _get_capabilities(self) -> Capabilities:
        return Capabilities(blockwise=True)

    def _uses_width_columns(self) -> bool:
        return True

    def _check_response(self, y: FuzzyArray, weights: np.ndarray | None) -> None:
        if self._get_log_offset() != 0:
            return
        is_zero = y.parts[1:] == 0
        if weights is not None:
            is_zero &= weights > 0
        if is_zero.any():
            row_index = int(is_zero.any(axis=0).argmax())
            problem = _describe_zero_width(y.kind.parts[1:], is_zero[:, row_index])
            raise RowError(row_index, problem, ZERO_WIDTH_HINT)

    @property
    def coefficients_(self) -> FuzzyArray:
        return FuzzyArray.of(self.part_coefficients_[0])

    @property
    def part_labels_(self) -> tuple[str, ...]:
        return self._build_equation().part_labels

    def describe(self) -> Description:
        equation = self._build_equation()
        facts = describe_objective(self.objective_, self.distance)
        tables = []
        if links := self._compute_links():
            title = "Widths from the fitted centre"
            tables.append(ResultTable("widths_from_the_fitted_centre", title, links))
        return Description(TITLES[self.link], (equation,), facts, tuple(tables), self.notes_)

    def _build_equation(self) -> Equation:
        kind = self._get_schema().kind
        offset = self._get_log_offset()
        transform = "{}"
        if offset is not None:
            transform = f"log({{}} + {offset:g})" if offset else "log({})"
        return Equation(
            self.terms_, self.part_coefficients_, kind, per_part=True, width_transform=transform
        )

    def _compute_links(self) -> list[dict[str, Cell]]:
        """Express each width as intercept + slope × centre, unless the centre is constant."""
        first_slope = int(self.fit_intercept)
        intercepts = self.part_coefficients_[:, :first_slope].sum(axis=1)
        slopes = self.part_coefficients_[:, first_slope:]
        center_norm = np.abs(slopes[0]).sum()
        if self.link == "log" or center_norm <= 1e-9 * np.abs(slopes).sum():
            return []
        link_slopes = slopes @ np.sign(slopes[0]) / center_norm
        link_intercepts = intercepts - link_slopes * intercepts[0]
        links = zip(self.part_labels_[1:], link_intercepts[1:].tolist(), link_slopes[1:].tolist())
        return [
            {"width": label, "intercept": intercept, "slope": slope}
            for label, intercept, slope in links
        ]

    def _get_log_offset(self) -> float | None:
        """Validate `link` and `offset`. Return the offset, or None unless the link is "log"."""
        offset = checks.check_number("offset", self.offset, 0, checks.MAX_MAGNITUDE)
        if checks.check_choice("link", self.link, TITLES) == "log":
            return offset
        if offset:
            raise InputError("offset applies only with link='log', which is the method ferraro.")
        return None

    def _fit(self, source: BlockSource) -> None:
        offset = self._get_log_offset()
        kind = source.schema.kind
        if offset == 0:
            min_widths = source.profile.low[len(source.schema.names) + 1 :]
            is_zero = min_widths == 0
            if is_zero.any():
                problem = _describe_zero_width(kind.parts[1:], is_zero)
                raise InputError(f"In some rows {problem}. {ZERO_WIDTH_HINT}")
        design, _ = self._prepare_design(CenterSource(source))
        fit = fit_linked(source, design, get_distance_matrix(kind, self.distance), offset)
        self.part_coefficients_ = fit.coefficients
        self.objective_ = float(fit.objective)

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        kind = self.schema_.kind
        offset = self._get_log_offset()
        first_slope = int(self.fit_intercept)
        parts = self.part_coefficients_[:, first_slope:] @ inputs.values.T
        if self.fit_intercept:
            parts += self.part_coefficients_[:, :1]
        widths = parts[1:]
        if offset is not None:
            np.minimum(widths, np.log(checks.MAX_MAGNITUDE), out=widths)
            np.exp(widths, out=widths)
            widths -= offset
        if widths.min(initial=0) < 0 and (widths < -1e-9 * np.abs(parts).max(axis=0)).any():
            message = "Some predicted widths were negative, and have been raised to zero."
            emit_warning(Message(message, "negative_widths"))
        return FuzzyArray(kind.project(parts), kind)

    def _express(self, inputs: SymbolicInputs) -> SymbolicNumber:
        number = super()._express(inputs)
        offset = self._get_log_offset()
        if offset is None:
            return number
        return express_log_widths(number, offset, checks.MAX_MAGNITUDE)

    def _export(self) -> dict[str, Any]:
        return {"coefficients": self.part_coefficients_, "objective": self.objective_}

    def _restore(self, values: dict[str, Any]) -> None:
        self._get_log_offset()
        state = self._validate_state(LinkedState, values)
        self.part_coefficients_ = state.coefficients
        self.objective_ = state.objective


def _describe_zero_width(width_names: tuple[str, ...], is_zero: np.ndarray) -> str:
    name = width_names[is_zero.argmax()].replace("_", " ")
    return f"the {name} width is 0, which has no logarithm"
