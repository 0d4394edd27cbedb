"""Rounding error, which is displayed as 0. Exports keep every digit.

A small coefficient may multiply a large input, so it is compared by its effect on the response.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fuzzyfit.estimators.description import INTERCEPT, Equation, Fact

_RELATIVE_TOLERANCE = 1e-13  # about 500 units in the last place
# By key, the power of the response's unit in a fact. An objective's is 1 or 2, and 2 is stricter.
_UNIT_POWERS = {
    "mean_distance": 1,
    "reconstruction_distance": 1,
    "mean_squared_error": 2,
    "mean_squared_error_of_centres": 2,
    "mean_squared_error_without_them": 2,
    "objective": 2,
}


@dataclass(frozen=True)
class Magnitudes:
    """The order of magnitude of the response, and the largest absolute value of each term.

    `response` is 0, and `terms` is empty, where they are not known.
    """

    response: float = 0.0
    terms: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_inputs(
        cls, equations: Sequence[Equation], response: float, input_sizes: Sequence[float]
    ) -> Magnitudes:
        """`input_sizes` has the largest absolute value of each column of the design matrix."""
        terms = [term for equation in equations[:1] for term in equation.terms if term != INTERCEPT]
        return cls(response, dict(zip(terms, input_sizes)))


def round_to_zero(value: float, magnitude: float) -> float:
    return 0.0 if abs(value) < _RELATIVE_TOLERANCE * magnitude else value


def round_fact(fact: Fact, magnitudes: Magnitudes) -> Fact:
    if fact.key not in _UNIT_POWERS or not isinstance(fact.value, float):
        return fact
    in_response_units = abs(fact.value) ** (1 / _UNIT_POWERS[fact.key])
    if round_to_zero(in_response_units, magnitudes.response) == 0:
        return fact._replace(value=0.0)
    return fact


def remove_rounding_errors(
    equations: Sequence[Equation], magnitudes: Magnitudes
) -> tuple[Equation, ...]:
    rounded = []
    for equation in equations:
        is_error = np.abs(equation.coefficients) < compute_tolerances(equation, magnitudes)
        rounded.append(replace(equation, coefficients=np.where(is_error, 0, equation.coefficients)))
    return tuple(rounded)


def compute_tolerances(equation: Equation, magnitudes: Magnitudes) -> np.ndarray:
    """Return the size (n_parts, n_terms) below which each coefficient is rounding error."""
    known_terms = {**magnitudes.terms, INTERCEPT: 1.0}
    term_sizes = np.array([known_terms.get(term, 0.0) for term in equation.terms])
    sizes = np.abs(equation.coefficients)
    response_sizes = (sizes * term_sizes).max(axis=1, keepdims=True, initial=0)
    term_bounds = np.zeros_like(sizes)
    if equation.part_labels == equation.kind.parts:  # all parts have the response's unit
        response_sizes[:] = max(response_sizes.max(), magnitudes.response)
        term_bounds[:] = sizes.max(axis=0)
    # A derived term, such as an input's width, is assumed to be no larger than the largest input.
    default_size = max(known_terms.values()) if magnitudes.terms else np.inf
    effect_bounds = response_sizes / np.where(term_sizes > 0, term_sizes, default_size)
    return _RELATIVE_TOLERANCE * np.maximum(effect_bounds, term_bounds)
