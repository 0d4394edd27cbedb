"""The right-hand side of a formula as symbolic expressions of its input columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, product
from math import log

from fuzzyfit.formula.evaluator import Recurrence
from fuzzyfit.formula.expressions import (
    DATE_FUNCTIONS,
    FUZZY_FUNCTIONS,
    SCALING_FUNCTIONS,
    Node,
    find_column_names,
)
from fuzzyfit.formula.linguistic_scale import LinguisticScale
from fuzzyfit.formula.terms import Term, get_column_names
from fuzzyfit.formula.transforms import TransformState
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.fuzzy.symbolic import (
    OPERATIONS,
    Constants,
    Expression,
    SymbolicInputs,
    SymbolicNumber,
    Vector,
    add_all,
    apply,
    as_expression,
    make_calculator_error,
    store,
)


@dataclass(frozen=True)
class InputField:
    """A value that the user gives: a number, a date in days since 1970, or one of `levels`."""

    name: str
    levels: tuple[str, ...] = ()
    is_date: bool = False


@dataclass(frozen=True)
class SymbolicFormula:
    """The design matrix's row as a function of `fields`. Each condition is 1 if they are valid."""

    fields: tuple[InputField, ...]
    inputs: SymbolicInputs
    conditions: Vector


def express_terms(
    terms: Sequence[Term],
    transforms: TransformState,
    scale: LinguisticScale | None,
    cell_kinds: Mapping[str, Kind],
    date_columns: Collection[str],
) -> SymbolicFormula:
    """Express what `evaluate_terms` computes. `cell_kinds` describes the one-cell fuzzy inputs."""
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    translator = _Translator(factors, transforms, scale, cell_kinds, date_columns)
    factor_columns = {}
    fuzzy_factors = {}
    for factor in factors:
        if factor.op in FUZZY_FUNCTIONS:
            fuzzy_factors[factor] = translator.express_fuzzy(factor).store(factor.short_name)
            factor_columns[factor] = [fuzzy_factors[factor].parts[0]]
        else:
            factor_columns[factor] = translator.express_factor(factor)
    columns: list[Expression] = []
    fuzzy = {}
    for term in terms:
        if term[0] in fuzzy_factors:
            fuzzy[len(columns)] = fuzzy_factors[term[0]]
        # The first factor varies fastest.
        for operands in product(*(factor_columns[factor] for factor in reversed(term))):
            columns.append(reduce(Expression.__mul__, operands))
    column_names = get_column_names(terms, transforms.levels)
    names = [f"Check {index + 1}" for index in range(len(translator.conditions))]
    inputs = SymbolicInputs(Vector(column_names, columns), fuzzy)
    return SymbolicFormula(tuple(translator.fields), inputs, Vector(names, translator.conditions))


class _Translator:
    """Translates nodes, and collects the fields and the validity conditions that they need."""

    def __init__(
        self,
        factors: Sequence[Node],
        transforms: TransformState,
        scale: LinguisticScale | None,
        cell_kinds: Mapping[str, Kind],
        date_columns: Collection[str],
    ) -> None:
        self.fields: dict[InputField, None] = {}  # an ordered set
        self.conditions: list[Expression] = []
        self._transforms = transforms
        self._scale = scale
        self._cell_kinds = cell_kinds
        self._date_columns = date_columns
        self._numeric_columns = find_column_names(
            factor
            for factor in factors
            if factor not in transforms.levels and factor.op != "labels"
        )

    def express_factor(self, factor: Node) -> list[Expression]:
        """Return the columns of one crisp factor."""
        if factor in self._transforms.levels:
            return self._express_indicators(factor, self._transforms.levels[factor]).elements
        if factor.op != "poly":
            return [self._express_numeric(factor)]
        x = self._express_numeric(factor.args[0])
        if factor.value.raw:
            return [apply("**", x, power) for power in range(1, factor.value.degree + 1)]
        return _express_polynomials(x, self._transforms.constants[factor], factor.display_name)

    def _add_field(self, field: InputField) -> Expression:
        self.fields[field] = None
        return Expression("field", (field,))

    def _express_indicators(self, factor: Node, levels: tuple[str, ...]) -> Vector:
        variable = factor.args[0] if factor.args else factor
        is_text = variable.op == "column" and variable.value not in self._numeric_columns
        if is_text and variable.value not in self._date_columns:
            field = InputField(variable.value, levels)
            self.fields[field] = None
            indicators = [Expression("is_level", (field, index)) for index in range(len(levels))]
        else:
            value = self._express_numeric(variable)
            indicators = [apply("==", value, _parse_level(level, factor)) for level in levels]
        vector = Vector([f"{variable.display_name} is {level}" for level in levels], indicators)
        self.conditions.append(apply("==", apply("sum", vector), 1))
        return vector

    def _express_numeric(self, node: Node) -> Expression:
        if node.op == "number":
            return as_expression(node.value)
        if node.op == "column":
            source = node.lag.source if node.lag else node.value
            return self._add_field(InputField(node.value, is_date=source in self._date_columns))
        operands = list(map(self._express_numeric, node.args))
        if node.op in SCALING_FUNCTIONS:
            return _express_scaling(operands[0], self._transforms.constants[node], node)
        match node.op, operands:
            case "I" | "+", [x]:
                return x
            case "-", [x]:
                return -1 * x
            case "exp10", [x]:
                return apply("**", 10, x)
            case "exp2", [x]:
                return apply("**", 2, x)
            case "log2", [x]:
                return apply("log", x) / log(2)
            case "log1p", [x]:
                return apply("log", x + 1)
            case op, [x] if op in OPERATIONS or op in DATE_FUNCTIONS:
                return apply(op, x)
            case op, _ if op in OPERATIONS:
                return reduce(lambda left, right: apply(op, left, right), operands)
        raise make_calculator_error(f"{node.display_name} has no spreadsheet formula")

    def express_fuzzy(self, node: Node) -> SymbolicNumber:
        if node.op == "labels":
            return self._express_labels(node)
        if node.is_one_cell:
            number = self._express_cell(node)
        else:
            inner_count, reference = node.value
            arguments = list(map(self._express_numeric, node.args))
            convert = _convert_spreads if node.op == "spreads" else _convert_bounds
            number = convert(arguments[:inner_count], arguments[inner_count:], reference)
        lower_bounds = [as_expression(0)] * (len(number.parts) - 1)
        if number.kind.layers == 2:
            lower_bounds[-2:] = number.parts[-4:-2]
        checks = [apply(">=", *pair) for pair in zip(number.parts[1:], lower_bounds)]
        if checks:
            self.conditions.append(apply("==", add_all(checks), len(checks)))
        return number

    def _express_labels(self, node: Node) -> SymbolicNumber:
        assert self._scale is not None
        numbers = self._scale.numbers
        indicators = self._express_indicators(node, self._scale.labels)
        parts = [
            indicators.dot(Constants(f"{node.short_name}: {part}", values))
            for part, values in zip(numbers.kind.parts, numbers.parts)
        ]
        return SymbolicNumber(parts, numbers.kind)

    def _express_cell(self, node: Node) -> SymbolicNumber:
        """A number that was typed in one cell gets one field for each of its parts."""
        name = node.args[0].value
        kind = self._cell_kinds[name]
        if kind.layers:
            kind = Kind(kind.core, kind.layers, node.value.reference)
        labels = [f"{name}: {part.replace('_', ' ')}" for part in kind.parts]
        return SymbolicNumber([self._add_field(InputField(label)) for label in labels], kind)


def _parse_level(level: str, factor: Node) -> float:
    try:
        return float(level)
    except ValueError:
        reason = f"{factor.display_name} has the level {level!r}, which is not a number"
        raise make_calculator_error(reason) from None


def _express_scaling(x: Expression, recurrence: Recurrence, node: Node) -> Expression:
    row_count, diagonal, off_diagonal = recurrence
    centered = x - diagonal[0]
    if node.op == "center" or not off_diagonal:
        return centered
    ddof = node.value
    return centered / (off_diagonal[0] * (row_count / (row_count - ddof)) ** 0.5)


def _express_polynomials(x: Expression, recurrence: Recurrence, name: str) -> list[Expression]:
    """Apply `Recurrence.evaluate_polynomials`."""
    polynomials = [as_expression(0), as_expression(recurrence.row_count**-0.5)]
    norms = pairwise((0.0, *recurrence.off_diagonal))
    for degree, (shift, (previous_norm, norm)) in enumerate(zip(recurrence.diagonal, norms), 1):
        unnormalized = (x - shift) * polynomials[-1] - previous_norm * polynomials[-2]
        polynomials.append(store(f"{name}: degree {degree}", unnormalized / norm))
    return polynomials[2:]


def _convert_spreads(
    inner: list[Expression], outer: list[Expression], reference: tuple[str, str]
) -> SymbolicNumber:
    parts = [inner[0], inner[1], inner[-1]]
    if not outer:
        return SymbolicNumber(parts, Kind(False, 1, reference))
    return SymbolicNumber([*parts, outer[0], outer[-1]], Kind(False, 2, reference))


def _convert_bounds(
    inner: list[Expression], outer: list[Expression], reference: tuple[str, str]
) -> SymbolicNumber:
    core_low = inner[(len(inner) - 1) // 2]
    core_high = inner[len(inner) // 2]
    has_core = len(inner) != 3
    parts = [(core_low + core_high) / 2, (core_high - core_low) / 2] if has_core else [core_low]
    if len(inner) == 2 and not outer:
        return SymbolicNumber(parts, Kind(core=True))
    layers = [inner, outer] if outer else [inner]
    for bounds in layers:
        parts += [core_low - bounds[0], bounds[-1] - core_high]
    return SymbolicNumber(parts, Kind(has_core, len(layers), reference))
