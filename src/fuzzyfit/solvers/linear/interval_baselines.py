"""The centre, MinMax, CRM and CCRM methods for intervals, each one or two crisp regressions.

The source's columns are the inputs' midpoints, then the half-width of every interval input.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fuzzyfit.fuzzy.construction import ROUNDING_TOLERANCE
from fuzzyfit.fuzzy.kind import CRISP
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.linear.design import BOUNDED, ZERO
from fuzzyfit.solvers.linear.least_squares import LinearFit, fit_least_squares, prepare_design
from fuzzyfit.solvers.linear.mapped_source import MappedSource
from fuzzyfit.solvers.linear.width_columns import get_width_columns
from fuzzyfit.solvers.sources import BlockSource

LOWER, MIDPOINT, UPPER = -1.0, 0.0, 1.0


@dataclass(frozen=True)
class BaselineFit:
    """The equations of the midpoint and the half-width, over all columns of the source."""

    coefficients: np.ndarray  # (2, n_terms)
    objective: float  # the total of the regressions' residual sums of squares
    dropped: tuple[int, ...]  # the collinear inputs


def fit_interval_baseline(source: BlockSource, model: str, intercept: bool) -> BaselineFit:
    """Fit `model`, which is "center", "minmax", "crm" or "ccrm"."""
    if model == "minmax":
        return _fit_minmax(source, intercept)
    fit = _fit_points(source, MIDPOINT, intercept)
    midpoint = _to_point_equation(fit, source.schema, MIDPOINT)
    half_width = _to_point_equation(fit, source.schema, UPPER) - midpoint
    objective = fit.objective
    if model != "center" and not source.schema.kind.is_crisp:
        half_width, width_objective = _fit_half_widths(source, intercept, model == "ccrm")
        objective += width_objective
    return BaselineFit(np.array([midpoint, half_width]), objective, fit.design.dropped)


def make_point_source(source: BlockSource, position: float) -> BlockSource:
    """Return the crisp data `midpoint + position * half_width` of the inputs and the response."""
    interval_inputs = [column.input for column in get_width_columns(source.schema)]
    names = source.schema.names[: len(source.schema.names) - len(interval_inputs)]
    schema = Schema(names, source.schema.levels, (), CRISP)
    return MappedSource(source, schema, partial(_select_points, interval_inputs, position))


def _select_points(interval_inputs: list[int], position: float, block: Block) -> Block:
    n_inputs = block.x.shape[1] - len(interval_inputs)
    x = block.x[:, :n_inputs]
    y = block.y[:1]
    if position != MIDPOINT:
        x = x.copy(order="F")
        x[:, interval_inputs] += position * block.x[:, n_inputs:]
        y = y + position * block.y[1:].sum(axis=0)
    return block.with_x(x, y=y)


def _fit_points(source: BlockSource, position: float, intercept: bool) -> LinearFit:
    points = make_point_source(source, position)
    return fit_least_squares(points, *prepare_design(points, intercept=intercept))


def _to_point_equation(fit: LinearFit, schema: Schema, position: float) -> np.ndarray:
    """Express `fit`, applied to the inputs at `position`, in the columns of `schema`."""
    coefficients = fit.coefficients[0]
    slopes = coefficients[int(fit.design.intercept) :]
    width_slopes = [position * slopes[column.input] for column in get_width_columns(schema)]
    return np.append(coefficients, width_slopes) + 0.0  # adding 0.0 converts -0.0 to 0.0


def _fit_minmax(source: BlockSource, intercept: bool) -> BaselineFit:
    lower_fit = _fit_points(source, LOWER, intercept)
    upper_fit = _fit_points(source, UPPER, intercept)
    lower = _to_point_equation(lower_fit, source.schema, LOWER)
    upper = _to_point_equation(upper_fit, source.schema, UPPER)
    return BaselineFit(
        np.array([upper + lower, upper - lower]) / 2,
        lower_fit.objective + upper_fit.objective,
        tuple(sorted({*lower_fit.design.dropped} & {*upper_fit.design.dropped})),
    )


def _fit_half_widths(
    source: BlockSource, intercept: bool, nonnegative: bool
) -> tuple[np.ndarray, float]:
    """Regress half-widths on half-widths. Return the equation and its residual sum of squares."""
    names = source.schema.names
    n_inputs = len(names) - len(get_width_columns(source.schema))
    schema = Schema(names[n_inputs:], (), (), CRISP)
    widths = MappedSource(source, schema, partial(_select_half_widths, n_inputs))
    if not schema.names and not intercept:
        return np.zeros(n_inputs), source.map_reduce(_sum_squared_half_widths)
    # The bounds apply to the intercept at zero, so the inputs are then not shifted.
    shifts = np.zeros(len(schema.names)) if nonnegative else None
    design, statistics = prepare_design(widths, intercept=intercept, about=shifts)
    roles = design.kernel_design.roles
    if nonnegative:  # a collinear column can still extend the cone of feasible predictions
        roles = np.full_like(roles, BOUNDED)
    if intercept:
        roles = np.where(np.append(False, _find_constant_widths(source, n_inputs)), ZERO, roles)
    fit = fit_least_squares(widths, design.with_roles(roles), statistics)
    return np.insert(fit.coefficients[0], int(intercept), np.zeros(n_inputs)), fit.objective


def _find_constant_widths(source: BlockSource, n_inputs: int) -> np.ndarray:
    """Return a mask of the half-widths that vary only by the rounding errors of their bounds."""
    profile = source.profile
    widths = slice(n_inputs, len(source.schema.names))
    interval_inputs = [column.input for column in get_width_columns(source.schema)]
    magnitudes = profile.magnitude[interval_inputs] + profile.high[widths]
    return profile.high[widths] - profile.low[widths] <= ROUNDING_TOLERANCE * magnitudes


def _select_half_widths(n_inputs: int, block: Block) -> Block:
    return block.with_x(block.x[:, n_inputs:], y=block.y[1:])


def _sum_squared_half_widths(block: Block) -> float:
    return float(block.w @ np.square(block.y[1]))
