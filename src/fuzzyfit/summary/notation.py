"""Numbers and equations as people write them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from math import isfinite

import numpy as np

from fuzzyfit.estimators.description import INTERCEPT, Cell, Equation

PART_LABELS = {
    "center": "centre",
    "core": "half-width",
    "left": "left spread",
    "right": "right spread",
    "outer_left": "outer left spread",
    "outer_right": "outer right spread",
}
SYMMETRIC_PART_LABELS = PART_LABELS | {"left": "spread", "outer_left": "outer spread"}
_MIN_P_VALUE = 0.0001
_RULE_NOTATION = (
    "A prediction is the mean of the rules' outputs, each weighted by how well the row meets its "
    "conditions."
)


@dataclass(frozen=True)
class FormattedEquation:
    """Each text line is a list of tokens, joined by spaces. It may wrap between tokens."""

    label: str
    text_lines: list[list[str]]


def format_number(value: float, digits: int = 4) -> str:
    """Round to significant digits, but never within the integer part of a value under 1e12."""
    if isfinite(value) and 10**digits - 0.5 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def format_cell(value: Cell, digits: int = 4) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return format_number(value, digits)
    return "" if value is None else str(value)


def format_p_value(value: Cell, digits: int = 4) -> str:
    """The tests are approximations, which do not hold far into the tail."""
    if isinstance(value, float) and value < _MIN_P_VALUE:
        return f"<{_MIN_P_VALUE}"
    return format_cell(value, digits)


def format_equations(equations: Sequence[Equation], response: str) -> list[FormattedEquation]:
    symmetric = _are_symmetric(equations)
    formatted = []
    for equation in map(_hide_zero_terms, equations):
        if equation.per_part or equation.kind.is_crisp:
            text_lines = _format_parts(equation, response)
        else:
            text_lines = [_format_fuzzy_equation(response, equation, symmetric)]
        formatted.append(FormattedEquation(equation.label, _add_condition(text_lines, equation)))
    return formatted


def _hide_zero_terms(equation: Equation) -> Equation:
    if not equation.hides_zero_terms:
        return equation
    is_intercept = np.array([term == INTERCEPT for term in equation.terms], dtype=bool)
    return _select_terms(equation, equation.coefficients.any(axis=0) | is_intercept)


def format_rules(equations: Sequence[Equation], response: str) -> list[FormattedEquation]:
    """As `format_equations`, but the terms that are equal in all rules are written once."""
    is_shared = _find_shared_terms(equations)
    if not is_shared.any():
        return format_equations(equations, response)
    own_equations = [_select_terms(equation, ~is_shared) for equation in equations]
    is_shared &= equations[0].coefficients.any(axis=0)
    if not is_shared.any():
        return format_equations(own_equations, response)
    # Whether one line stands for both spreads must not differ between the two groups of terms.
    symmetric = all(map(_has_equal_sides, equations))
    shared_lines = _format_parts(_select_terms(equations[0], is_shared), response, symmetric)
    shared_lines = [[f"shared {left_side}", *tokens] for left_side, *tokens in shared_lines]
    formatted = [FormattedEquation("Shared terms", shared_lines)]
    for equation in own_equations:
        text_lines = _format_parts(equation, response, symmetric)
        text_lines = [[*tokens, "+ shared"] for tokens in text_lines]
        formatted.append(FormattedEquation(equation.label, _add_condition(text_lines, equation)))
    return formatted


def _find_shared_terms(equations: Sequence[Equation]) -> np.ndarray:
    """Return a mask of the terms whose coefficients are equal in two or more rules, and in all."""
    if len(equations) < 2 or any(equation.role != "rule" for equation in equations):
        return np.zeros(1, dtype=bool)
    first = equations[0]
    is_equal = [equation.coefficients == first.coefficients for equation in equations]
    is_shared = np.all(is_equal, axis=(0, 1)) & (np.array(first.terms) != INTERCEPT)
    return is_shared & ~is_shared.all()


def _select_terms(equation: Equation, mask: np.ndarray) -> Equation:
    terms = tuple(compress(equation.terms, mask))
    return replace(equation, terms=terms, coefficients=equation.coefficients[:, mask])


def _add_condition(text_lines: list[list[str]], equation: Equation) -> list[list[str]]:
    if not equation.condition:
        return text_lines
    first, *others = (f"{name} is {fuzzy_set}" for name, fuzzy_set in equation.condition)
    premise = [f"IF {first}", *(f"AND {clause}" for clause in others)]
    (left_side, *right_side), *other_lines = text_lines
    return [[*premise, f"THEN {left_side}", *right_side], *other_lines]


def explain_notation(equations: Sequence[Equation]) -> str:
    """Say how to read the coefficients, or return "" if they are ordinary numbers."""
    fuzzy = [
        equation for equation in equations if not (equation.per_part or equation.kind.is_crisp)
    ]
    if not fuzzy:
        return _RULE_NOTATION if any(equation.condition for equation in equations) else ""
    kind = fuzzy[0].kind
    symmetric = _are_symmetric(equations)
    labels = SYMMETRIC_PART_LABELS if symmetric else PART_LABELS
    pattern = kind.format_parts([labels[part] for part in kind.parts], symmetric)
    sentence = f"Each coefficient is a fuzzy number, written {pattern}."
    if kind.layers and kind.reference != ("linear", "linear"):
        sentence += f" Its sides are {' and '.join(dict.fromkeys(kind.reference))}."
    if symmetric:
        return f"{sentence} Widths grow with the size of an input, whatever its sign."
    return f"{sentence} A negative input swaps its coefficient's left and right."


def _are_symmetric(equations: Sequence[Equation]) -> bool:
    return all(_has_equal_sides(equation) for equation in equations if not equation.per_part)


def _has_equal_sides(equation: Equation) -> bool:
    return _are_close(equation.coefficients, equation.coefficients[equation.kind.mirror])


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-7, atol=0)


def _format_fuzzy_equation(response: str, equation: Equation, symmetric: bool) -> list[str]:
    tokens: list[str] = []
    for term, (center, *widths) in zip(equation.terms, equation.coefficients.T):
        texts = [format_number(center, 5), *map(format_number, widths)]
        token = _append_term(equation.kind.format_parts(texts, symmetric), term)
        tokens.append(f"+ {token}" if tokens else token)
    return [f"{response} =", *tokens]


def _format_crisp_equation(
    quantity: str, terms: Sequence[str], values: np.ndarray, drop_zeros: bool = False
) -> list[str]:
    tokens: list[str] = []
    for term, value in zip(terms, values):
        if value == 0 and drop_zeros:
            continue
        signed = f"{'-' if value < 0 else '+'} {format_number(abs(value), 5)}"
        tokens.append(_append_term(signed if tokens else format_number(value, 5), term))
    return [f"{quantity} =", *(tokens or ["0"])]


def _append_term(coefficient: str, term: str) -> str:
    return coefficient if term == INTERCEPT else f"{coefficient} {term}"


def _format_parts(equation: Equation, response: str, merge_sides: bool = True) -> list[list[str]]:
    """Return one text line for each part. Where the two sides agree, one stands for both."""
    center_label = equation.center_transform.format(response)
    text_lines = [_format_crisp_equation(center_label, equation.terms, equation.coefficients[0])]
    for index, part in enumerate(equation.kind.parts[1:], 1):
        mirrored = equation.kind.mirror[index]
        values = equation.coefficients[index]
        is_merged = merge_sides and _are_close(values, equation.coefficients[mirrored])
        if is_merged and mirrored < index:
            continue
        label = (SYMMETRIC_PART_LABELS if is_merged else PART_LABELS)[part]
        quantity = equation.width_transform.format(label)
        text_lines.append(_format_crisp_equation(quantity, equation.terms, values, drop_zeros=True))
    return text_lines
