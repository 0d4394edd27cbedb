"""The predictions of the built-in estimators as symbolic expressions, for the calculator."""

from collections.abc import Sequence

import numpy as np

from fuzzyfit.estimators.description import Equation
from fuzzyfit.fuzzy.symbolic import (
    Constants,
    Expression,
    SymbolicInputs,
    SymbolicNumber,
    Vector,
    add_all,
    apply,
    make_calculator_error,
    store,
)
from fuzzyfit.solvers.anfis import rules
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.clusterwise import gating
from fuzzyfit.solvers.clusterwise.optimization import TINY
from fuzzyfit.solvers.linear.width_columns import get_width_columns


def express_width_columns(inputs: SymbolicInputs, schema: Schema) -> SymbolicInputs:
    """Return the crisp columns of the expanded `schema`, as `expand_inputs` does."""
    if not inputs.fuzzy:
        return inputs
    widths = [
        add_all(map(inputs.fuzzy[column.input].get_part, column.parts)) / len(column.parts)
        for column in get_width_columns(schema)
    ]
    return SymbolicInputs(Vector(schema.names, [*inputs.columns, *widths]), {})


def express_linear(equation: Equation, inputs: SymbolicInputs) -> SymbolicNumber:
    """Express one linear model. It is not projected onto valid numbers."""
    (number,) = express_equations([equation], inputs)
    return number


def express_equations(
    equations: Sequence[Equation], inputs: SymbolicInputs
) -> list[SymbolicNumber]:
    """Express linear models of the same form. They are not projected onto valid numbers."""
    first = equations[0]
    is_split_by_sign = not (first.per_part or first.kind.is_crisp)
    if is_split_by_sign and first.kind.reference[0] != first.kind.reference[1]:
        raise make_calculator_error("its left and right reference functions differ")
    names = inputs.columns.names
    features = inputs.columns
    if is_split_by_sign:
        positive_parts = [column.clip(0, np.inf) for column in inputs.columns]
        negative_parts = [(-1 * column).clip(0, np.inf) for column in inputs.columns]
        names = tuple(f"{name}: {sign} part" for sign in ("positive", "negative") for name in names)
        features = Vector(names, positive_parts + negative_parts)
    features = Vector(["Intercept", *names], [1.0, *features])
    numbers = []
    for equation in equations:
        coefficients = _include_intercept(equation.coefficients, len(inputs.columns))
        center_slopes = coefficients[0, 1:]
        if is_split_by_sign:  # a negative input swaps a coefficient's spreads
            negated_slopes = coefficients[equation.kind.mirror, 1:]
            negated_slopes[0] *= -1
            coefficients = np.hstack([coefficients, negated_slopes])
        label = equation.label or "Linear model"
        parts = [
            features.dot(Constants(f"{label}: {part}", values))
            for part, values in zip(equation.part_labels, coefficients)
        ]
        number = SymbolicNumber(parts, equation.kind)
        for column, fuzzy_input in inputs.fuzzy.items():
            number = _add_input_widths(number, fuzzy_input, center_slopes[column])
        numbers.append(number)
    return numbers


def _include_intercept(coefficients: np.ndarray, n_inputs: int) -> np.ndarray:
    n_parts, n_terms = coefficients.shape
    if n_terms not in (n_inputs, n_inputs + 1):
        raise make_calculator_error("its equation is not linear in the formula's terms")
    return np.hstack([np.zeros((n_parts, n_inputs + 1 - n_terms)), coefficients])


def _add_input_widths(
    number: SymbolicNumber, fuzzy_input: SymbolicNumber, slope: float
) -> SymbolicNumber:
    kind = number.kind.join(fuzzy_input.kind)
    parts = [number.parts[0]]
    for index, part in enumerate(kind.parts[1:], 1):
        input_part = kind.parts[kind.mirror[index]] if slope < 0 else part
        parts.append(number.get_part(part) + abs(slope) * fuzzy_input.get_part(input_part))
    return SymbolicNumber(parts, kind)


def express_log_widths(number: SymbolicNumber, offset: float, max_width: float) -> SymbolicNumber:
    """Invert log(width + offset) in each width of `number`."""
    center, *log_widths = number.parts
    widths = [apply("exp", width.clip(-np.inf, np.log(max_width))) - offset for width in log_widths]
    return SymbolicNumber([center, *widths], number.kind)


def express_mixture(
    equations: Sequence[Equation], weights: Vector, inputs: SymbolicInputs
) -> SymbolicNumber:
    """Express the weighted mean of linear models. It is not projected onto valid numbers."""
    numbers = express_equations(equations, inputs)
    kind = numbers[0].kind
    parts = []
    for index, part in enumerate(kind.parts):
        names = [f"{equation.label}: {part}" for equation in equations]
        parts.append(weights.dot(Vector(names, [number.parts[index] for number in numbers])))
    return SymbolicNumber(parts, kind)


def express_gate(gate: gating.Gate, columns: Vector) -> Vector:
    """Express the memberships that `gate` predicts."""
    match gate:
        case gating.ConstantGate():
            return Vector(_name_items("Membership", gate.proportions), gate.proportions)
        case gating.InterpolatingGate():
            return _express_interpolating_gate(gate, columns)
        case gating.SoftmaxGate():
            features = _express_rbf_features(gate.rbf, columns)
            names = _name_items("Gate logit", gate.coef)
            logits = [features.dot(Constants(*row)) for row in zip(names, gate.coef)]
            return _express_softmax(Vector(names, logits), "Membership")
    raise make_calculator_error("its gate has no closed form")


def _express_interpolating_gate(gate: gating.InterpolatingGate, columns: Vector) -> Vector:
    names = _name_items("Membership", gate.knot_memberships)
    if len(gate.knots) == 1:
        return Vector(names, gate.knot_memberships[:, 0])
    knots = Constants("Gate knots", gate.knots)
    total = apply("sum", columns)
    position = store("Gate position", apply("sign", total) * apply("sqrt", apply("abs", total)))
    # Positions beyond the knots extrapolate the first or the last segment.
    lower = store("Gate segment", apply("search", position.clip(*gate.knots[[0, -2]]), knots))

    def take_segment(constants: Constants) -> tuple[Expression, Expression]:
        start = apply("take", constants, lower)
        return start, apply("take", constants, lower + 1) - start

    lower_knot, knot_distance = take_segment(knots)
    fraction = store("Gate fraction", (position - lower_knot) / knot_distance)
    memberships = []
    for name, values in zip(names, gate.knot_memberships):
        start, difference = take_segment(Constants(f"{name} at the knots", values))
        memberships.append((start + fraction * difference).clip(TINY, 1))
    return _normalize(memberships, "Membership")


def _express_rbf_features(rbf: gating.RBFFeatures, columns: Vector) -> Vector:
    standardized = [
        ((column - mean) / scale).clip(-gating.CLIP_LIMIT, gating.CLIP_LIMIT)
        for column, mean, scale in zip(columns, rbf.mean, rbf.scale)
    ]
    point = Vector(
        [f"{name}, standardised" for name in columns.names[: len(rbf.mean)]], standardized
    )
    names = _name_items("Radial basis function", rbf.centers)
    gamma = 0.5 / rbf.bandwidth**2
    radial_features = [
        apply("exp", -gamma * apply("squared_distance", point, Constants(name, center)))
        for name, center in zip(names, rbf.centers)
    ]
    return Vector(["Intercept", *point.names, *names], [1.0, *point, *radial_features])


def express_rules(
    rule_base: rules.RuleBase, equations: Sequence[Equation], inputs: SymbolicInputs
) -> SymbolicNumber:
    """Express an ANFIS model, whose consequents are `equations`."""
    columns = inputs.columns
    if len(equations) == 1:
        return express_linear(equations[0], inputs)
    return express_mixture(equations, _express_firing_strengths(rule_base, columns), inputs)


def _express_firing_strengths(rule_base: rules.RuleBase, columns: Vector) -> Vector:
    """Express the normalised firing strength of each rule."""
    premises = rule_base.premises
    scaler = rule_base.scaler
    set_names = []
    log_memberships = []
    for index, column in enumerate(premises.columns[premises.input_indices]):
        z = (columns[column] - scaler.origin[column]) / scaler.scale[column]
        z = z.clip(-rules.CLIP_LIMIT, rules.CLIP_LIMIT)
        deviation = (z - premises.centers[index]) / premises.widths[index]
        set_names.append(f"{columns.names[column]}: log membership of set {index + 1}")
        log_memberships.append(-1 * apply("**", deviation, 2))
    sets = Vector(set_names, log_memberships)
    names = _name_items("Log firing strength", premises.set_indices)
    log_strengths = []
    for name, set_indices in zip(names, premises.set_indices):
        is_in_condition = np.isin(np.arange(len(sets)), set_indices[premises.set_counts > 1])
        log_strengths.append(sets.dot(Constants(name, is_in_condition.astype(float))))
    return _express_softmax(Vector(names, log_strengths), "Firing strength")


def _express_softmax(logits: Vector, name: str) -> Vector:
    largest = store("Largest logit", apply("largest", logits))
    shifted_logits = [(logit - largest).clip(rules.MIN_LOG_STRENGTH, np.inf) for logit in logits]
    return _normalize([apply("exp", logit) for logit in shifted_logits], name)


def _normalize(weights: list[Expression], name: str) -> Vector:
    unnormalized = Vector(_name_items(f"{name} before normalisation", weights), weights)
    total = store("Sum", apply("sum", unnormalized))
    return Vector(_name_items(name, weights), [weight / total for weight in unnormalized])


def _name_items(name: str, items: Sequence[object] | np.ndarray) -> list[str]:
    return [f"{name} {number}" for number in range(1, len(items) + 1)]
