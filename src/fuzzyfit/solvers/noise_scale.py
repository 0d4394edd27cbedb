"""How the scale of the residuals varies from row to row.

A row's scale is a base scale times a product of terms. Each term is piecewise linear in one
variable: an input, the predicted centre, or the sign of the residual. That is exact for noise
that grows with an input, is proportional to the response, or differs between categories, and it
gives skewed noise a scale for each side. `noise_selection` fits the model.
"""

from typing import NamedTuple

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import CodedMatrix
from fuzzyfit.jit import jit_inner, jit_strided
from fuzzyfit.solvers.weighted import compute_weighted_quantile

# A variable is the index of an input column, or one of these.
PREDICTION = -2
RESIDUAL_SIGN = -1
N_KNOTS = 5
MAX_TERMS = 12
MIN_TIED_FRACTION = 1 / 3


class NoiseModel(NamedTuple):
    """The factor by which each row's scale differs from a base scale. Kernels read it.

    Attributes
    ----------
    variables : ndarray of int of shape (n_terms,)
        The variable of each term.
    knots : ndarray of shape (n_terms, N_KNOTS)
        Non-decreasing values of that variable. A term is constant beyond its first and last knot.
    factors : ndarray of shape (n_terms, N_KNOTS)
        The positive value of each term at its knots. It is equal at equal knots.
    min_factor : float
        The lower bound of the product.
    """

    variables: np.ndarray
    knots: np.ndarray
    factors: np.ndarray
    min_factor: float = 0.0

    @property
    def is_constant(self) -> bool:
        return len(self.variables) == 0


CONSTANT_NOISE = NoiseModel(np.empty(0, np.int64), np.empty((0, N_KNOTS)), np.empty((0, N_KNOTS)))


def compute_noise_factors(
    model: NoiseModel, x: CodedMatrix, predictions: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the factor of each row of `x` (n_samples, n_columns)."""
    factors = np.empty(len(x))
    model, columns = select_noise_inputs(model, x)
    _evaluate_model(columns, predictions, residuals, model, factors)
    return factors


def select_noise_inputs(model: NoiseModel, x: CodedMatrix) -> tuple[NoiseModel, np.ndarray]:
    """Return `model` and `x` as kernels read them: with a column for each level in the model."""
    if not x.coded:
        return model, x.stored
    is_input = model.variables >= 0
    columns, positions = np.unique(model.variables[is_input], return_inverse=True)
    variables = model.variables.copy()
    variables[is_input] = positions
    return model._replace(variables=variables), x.select_columns(columns)


def compute_tie_scale(values: np.ndarray, abs_residuals: np.ndarray, weights: np.ndarray) -> float:
    """Return a lower bound for the residual scale if many of `values` are tied, and otherwise 0.

    A flat model fits tied responses exactly, such as those at the floor of a scale. That says
    nothing about the noise, so the bound is the median residual of the other rows.
    """
    median = compute_weighted_quantile(values, weights)
    is_untied = np.abs(values - median) > 1e-9 * abs(median)
    tied_weights = weights * ~is_untied
    if tied_weights.sum() <= MIN_TIED_FRACTION * weights.sum():
        return 0.0
    if not is_frequent(is_untied & (weights > 0), weights):
        return 0.0
    return compute_weighted_quantile(abs_residuals, weights * is_untied)


def is_frequent(mask: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether `mask` selects over 10% of the weight, and at least 3 rows."""
    return bool(weights @ mask > 0.1 * weights.sum() and mask.sum() > 2)


@jit_inner
def fill_noise_factors(
    model: NoiseModel,
    x: np.ndarray,
    predictions: np.ndarray,
    residuals: np.ndarray,
    workspace: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the factor of each row of `x` to `out`. `workspace` holds two vectors as long."""
    n_rows = len(x)
    for row in range(n_rows):
        out[row] = 1.0
    for term in range(len(model.variables)):
        variable = model.variables[term]
        if variable == PREDICTION:
            for row in range(n_rows):
                workspace[0, row] = predictions[row]
        elif variable == RESIDUAL_SIGN:
            for row in range(n_rows):
                workspace[0, row] = residuals[row] > 0
        else:
            for row in range(n_rows):
                workspace[0, row] = x[row, variable]
        _interpolate(model.knots[term], model.factors[term], workspace[0], workspace[1], n_rows)
        for row in range(n_rows):
            out[row] *= workspace[1, row]
    for row in range(n_rows):
        out[row] = max(out[row], model.min_factor)


@jit_inner
def _interpolate(
    knots: np.ndarray, factors: np.ndarray, values: np.ndarray, out: np.ndarray, n_rows: int
) -> None:
    """Interpolate linearly as a sum of ramps, which vectorises."""
    for row in range(n_rows):
        out[row] = factors[0]
    for knot in range(len(knots) - 1):
        start = knots[knot]
        length = knots[knot + 1] - start
        if length > 0:
            slope = (factors[knot + 1] - factors[knot]) / length
            for row in range(n_rows):
                out[row] += slope * min(max(values[row] - start, 0.0), length)


@jit_strided(0, 1, 2)
def _evaluate_model(
    x: np.ndarray,
    predictions: np.ndarray,
    residuals: np.ndarray,
    model: NoiseModel,
    out: np.ndarray,
) -> None:
    fill_noise_factors(model, x, predictions, residuals, np.empty((2, len(x))), out)
