"""The terms of the right-hand side, each a product of factors, and their design matrix columns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain, product
from math import prod
from typing import NamedTuple

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.formula.evaluator import UNSEEN_CODE, Evaluator
from fuzzyfit.formula.expressions import (
    FUZZY_FUNCTIONS,
    MAX_DEGREE,
    OPERATORS,
    Node,
    deduplicate_names,
    find_column_names,
    parse_integer,
)
from fuzzyfit.formula.linguistic_scale import LinguisticScale
from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS, MIN_CODED_LEVELS, NOT_CODED, get_stored_index
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

MAX_PRODUCTS = 100_000  # pairs of terms multiplied in one formula, duplicates included

type Term = tuple[Node, ...]
type FactorLevels = Mapping[Node, tuple[str, ...]]
# During expansion a term is a tuple of factor indices. Its key is unordered, so a:b equals b:a.
type _TermSet = dict[frozenset[int], tuple[int, ...]]
_INTERCEPT: frozenset[int] = frozenset()


class TermInfo(NamedTuple):
    """One term of a fitted formula."""

    label: str
    columns: tuple[int, ...]  # its indices in the design matrix
    factors: frozenset[str]  # their labels, so that x is contained in x:g
    table_columns: tuple[str, ...]  # those of `Table.frame` that it reads, such as "lag(x, 1)"
    is_rowwise: bool  # whether it has neither a fuzzy input nor a lag


class ColumnLayout(NamedTuple):
    """The columns of the design matrix of a fitted formula."""

    names: tuple[str, ...]
    ranges: list[range]  # of each term
    terms: tuple[TermInfo, ...]


def expand_terms(rhs: Node) -> tuple[tuple[Term, ...], bool]:
    """Return the terms of `rhs`, main effects first, and whether it has an intercept."""
    expander = _TermExpander()
    summands = rhs.args if rhs.op == "+" else (rhs,)
    term_set = expander.expand_sum(summands, is_top_level=True)
    if not term_set:
        raise InputError("The formula has no inputs and no intercept. For a mean alone, use ~ 1.")
    has_intercept = _INTERCEPT in term_set
    term_set.pop(_INTERCEPT, None)
    factors = list(expander.factor_indices)
    terms = []
    for factor_indices in sorted(term_set.values(), key=len):
        term = tuple(factors[index] for index in factor_indices)
        if len(term) > 1 and any(factor.op in FUZZY_FUNCTIONS for factor in term):
            text = _build_term_node(term).text
            raise InputError(f"A fuzzy input cannot be part of an interaction, as it is in {text}.")
        terms.append(term)
    return tuple(terms), has_intercept


class _TermExpander:
    """Applies the operators of Wilkinson notation: +, -, :, *, / and **."""

    def __init__(self) -> None:
        self.factor_indices: dict[Node, int] = {}
        self.product_count = 0

    def expand_node(self, node: Node) -> _TermSet:
        if node.op == "+":
            return self.expand_sum(node.args)
        if node.op == "**":
            return self.expand_power(node)
        if node.op in ("*", "/", ":"):
            return self.expand_interaction(node)
        if node.op == "number" and node.value == 1:
            return {_INTERCEPT: ()}
        if node.op == ".":
            raise InputError("A formula cannot use '.' for all columns. Name them: y ~ a + b.")
        if node.op in (*OPERATORS, "string", "tuple") or not find_column_names([node]):
            raise InputError(
                f"{node.text} is not a term. Arithmetic on columns goes inside I(...), as in "
                "I(2 * x), and a column name may go in back quotes."
            )
        factor_index = self.factor_indices.setdefault(node, len(self.factor_indices))
        return _build_term_set([(factor_index,)])

    def expand_sum(self, summands: Iterable[Node], is_top_level: bool = False) -> _TermSet:
        total: _TermSet = {_INTERCEPT: ()} if is_top_level else {}
        for summand in summands:
            is_removal = summand.op == "-"
            node = summand.args[0] if is_removal else summand
            if is_top_level and node.op == "number" and node.value == 0:  # + 0 means - 1
                is_removal = not is_removal
                terms: _TermSet = {_INTERCEPT: ()}
            else:
                terms = self.expand_node(node)
            if not is_removal:
                total |= {key: term for key, term in terms.items() if key not in total}
                _check_term_count(total)
            elif terms.keys() & total.keys() or (is_top_level and _INTERCEPT in terms):
                total = {key: term for key, term in total.items() if key not in terms}
            else:
                raise InputError(
                    f"The formula removes {node.text}, which is not among its terms. Write "
                    "I(a - b) for a difference, and `a-b` for a name with a hyphen."
                )
        return total

    def expand_interaction(self, node: Node) -> _TermSet:
        """Expand an interaction a:b, a crossing a*b or a nesting a/b."""
        left = self.expand_node(node.args[0])
        right = self.expand_node(node.args[1])
        is_square = len(left) == 1 and left == right
        has_constant_operand = left.keys() == {_INTERCEPT} or right.keys() == {_INTERCEPT}
        if is_square or has_constant_operand:
            raise _make_arithmetic_error(node)
        if node.op == "/":
            parent_factors = tuple(chain.from_iterable(left.values()))
            nested = self.multiply_terms(_build_term_set([parent_factors]), right)
            return _build_term_set(chain(left.values(), nested.values()))
        interactions = self.multiply_terms(left, right)
        if node.op == ":":
            return interactions
        return _build_term_set(chain(left.values(), right.values(), interactions.values()))

    def expand_power(self, node: Node) -> _TermSet:
        base = self.expand_node(node.args[0])
        if len(base) == 1:
            raise _make_arithmetic_error(node)
        exponent = parse_integer(node.args[1], "A power of terms", 1, MAX_DEGREE)
        return reduce(self.multiply_terms, [base] * exponent)

    def multiply_terms(self, left: _TermSet, right: _TermSet) -> _TermSet:
        self.product_count += len(left) * len(right)
        if self.product_count > MAX_PRODUCTS:
            raise InputError(f"The formula multiplies more than {MAX_PRODUCTS:,} pairs of terms.")
        pairs = product(left.values(), right.values())
        return _build_term_set(left_term + right_term for left_term, right_term in pairs)


def _build_term_set(terms: Iterable[tuple[int, ...]]) -> _TermSet:
    """Remove duplicate terms, and duplicate factors within a term."""
    term_set: _TermSet = {}
    for term in terms:
        key = frozenset(term)
        if len(key) > MAX_DEGREE:
            raise InputError(f"An interaction may have at most {MAX_DEGREE} factors.")
        term_set.setdefault(key, tuple(dict.fromkeys(term)))
        _check_term_count(term_set)
    return term_set


def _check_term_count(term_set: _TermSet) -> None:
    term_count = len(term_set) - 1 if _INTERCEPT in term_set else len(term_set)
    if term_count > MAX_COLUMNS:
        raise InputError(f"The formula has more than {MAX_COLUMNS} terms, which is the limit.")


def _make_arithmetic_error(node: Node) -> InputError:
    return InputError(
        f"Among terms, {node.op} is not arithmetic, so {node.text} would add nothing. "
        f"Write I({node.text})."
    )


def _build_term_node(term: Term) -> Node:
    return Node(":", term, text=":".join(factor.text for factor in term))


def check_column_count(terms: Sequence[Term], levels: FactorLevels) -> None:
    """Raise if the design matrix would have over MAX_COLUMNS columns besides the coded term's."""
    coded_term = _select_coded_term(terms, levels)
    terms = [term for term in terms if term != coded_term]
    column_counts = [_count_term_columns(term, levels) for term in terms]
    total_count = sum(column_counts)
    if total_count > MAX_COLUMNS:
        max_count = max(column_counts)
        largest_term = _build_term_node(terms[column_counts.index(max_count)])
        exception = f" besides the levels of {coded_term[0].display_name}" if coded_term else ""
        raise InputError(
            f"The formula expands to {total_count:,} input columns{exception}, {max_count:,} of "
            f"them from {largest_term.display_name}; the limit is {MAX_COLUMNS}."
        )


def _select_coded_term(terms: Sequence[Term], levels: FactorLevels) -> Term | None:
    """Return the category to store as codes: the main effect with the most levels."""
    categories = [term for term in terms if len(term) == 1 and term[0] in levels]
    largest = max(categories, key=lambda term: len(levels[term[0]]), default=None)
    return largest if largest and len(levels[largest[0]]) >= MIN_CODED_LEVELS else None


def _count_term_columns(term: Term, levels: FactorLevels) -> int:
    return prod(len(_get_factor_column_names(factor, levels)) for factor in term)


def _get_factor_column_names(factor: Node, levels: FactorLevels) -> list[str]:
    if factor in levels:
        variable = factor.args[0] if factor.op == "C" else factor
        return [f"{variable.display_name}[{level}]" for level in levels[factor]]
    if factor.op == "poly":
        return [f"{factor.display_name}[{power}]" for power in range(1, factor.value.degree + 1)]
    return [factor.short_name]


def _compute_cartesian_product[Item](sequences: Sequence[Sequence[Item]]) -> list[tuple[Item, ...]]:
    """Return the Cartesian product, with the first sequence varying fastest."""
    return [combination[::-1] for combination in product(*reversed(sequences))]


def evaluate_terms(
    terms: Sequence[Term],
    levels: FactorLevels,
    layout: ColumnLayout,
    scale: LinguisticScale | None,
    evaluator: Evaluator,
    allow_unseen: bool,
) -> DesignMatrix:
    """Return the design matrix of `terms`. Each column is written once, into one array.

    With `allow_unseen`, every indicator of an unseen level is 1 / (number of levels).
    """
    names, column_ranges, _ = layout
    missing_mask = evaluator.missing_mask
    has_only_columns = all(len(term) == 1 and term[0].op == "column" for term in terms)
    if terms and has_only_columns and not levels and not missing_mask.any():
        columns = [evaluator.evaluate_numeric(factor) for (factor,) in terms]
        return DesignMatrix(_stack_columns(columns), names)
    coded_term = _select_coded_term(terms, levels)
    coded = column_ranges[terms.index(coded_term)] if coded_term else NOT_CODED
    values = np.empty((len(missing_mask), len(names) - len(coded[1:])), order="F")
    fuzzy_columns = {}
    factor_cache = _FactorCache(terms, levels, evaluator, allow_unseen)
    for term, column_range in zip(terms, column_ranges):
        first_column = get_stored_index(coded, column_range.start)
        if term == coded_term:
            codes = evaluator.encode_levels(term[0], levels[term[0]], allow_unseen)
            values[:, first_column] = codes
            if allow_unseen:
                values[codes == UNSEEN_CODE, first_column] = len(coded)
            continue
        if term[0].op in FUZZY_FUNCTIONS:
            numbers = evaluator.evaluate_fuzzy(term[0], scale)
            fuzzy_columns[column_range.start] = numbers
            values[:, first_column] = numbers.center
            continue
        can_overflow = sum(factor not in levels for factor in term) > 1
        for column_index, operands in enumerate(factor_cache.get_operands(term), first_column):
            _multiply_columns(operands, out=values[:, column_index])
            if can_overflow:
                evaluator.check_finite(values[:, column_index], _build_term_node(term))
    if missing_mask.any():
        values[missing_mask] = np.nan
    categorical_groups = tuple(
        info.columns
        for term, info in zip(terms, layout.terms)
        if any(factor in levels for factor in term)
    )
    return DesignMatrix(values, names, categorical_groups, fuzzy_columns, coded=coded)


def build_layout(terms: Sequence[Term], levels: FactorLevels) -> ColumnLayout:
    labels = deduplicate_names(":".join(factor.display_name for factor in term) for term in terms)
    names, column_ranges = _allocate_columns(terms, levels)
    descriptions = []
    for term, label, column_range in zip(terms, labels, column_ranges):
        nodes = (node for factor in term for node in factor.walk())
        is_rowwise = not any(node.lag or node.op in FUZZY_FUNCTIONS for node in nodes)
        factors = frozenset(factor.display_name for factor in term)
        table_columns = find_column_names(term)
        descriptions.append(
            TermInfo(label, tuple(column_range), factors, table_columns, is_rowwise)
        )
    return ColumnLayout(deduplicate_names(names), column_ranges, tuple(descriptions))


def get_column_names(terms: Sequence[Term], levels: FactorLevels) -> tuple[str, ...]:
    return deduplicate_names(_allocate_columns(terms, levels)[0])


def _allocate_columns(terms: Sequence[Term], levels: FactorLevels) -> tuple[list[str], list[range]]:
    """Return the column names, and the range of column indices of each term."""
    names: list[str] = []
    column_ranges = []
    for term in terms:
        start = len(names)
        factor_names = [_get_factor_column_names(factor, levels) for factor in term]
        names.extend(map(":".join, _compute_cartesian_product(factor_names)))
        column_ranges.append(range(start, len(names)))
    return names, column_ranges


class _FactorCache:
    """Evaluates each factor once, and releases its columns after the last term that uses it."""

    def __init__(
        self, terms: Sequence[Term], levels: FactorLevels, evaluator: Evaluator, allow_unseen: bool
    ) -> None:
        self._levels = levels
        self._evaluator = evaluator
        self._allow_unseen = allow_unseen
        self._last_terms = {factor: term for term in terms for factor in term}
        self._columns: dict[Node, list[np.ndarray]] = {}

    def get_operands(self, term: Term) -> list[tuple[np.ndarray, ...]]:
        """Return, for each column of `term`, the factor columns whose product it is."""
        factor_columns = []
        for factor in term:
            if factor not in self._columns:
                self._columns[factor] = self._evaluate_factor(factor)
            factor_columns.append(self._columns[factor])
            if self._last_terms[factor] is term:
                del self._columns[factor]
        return _compute_cartesian_product(factor_columns)

    def _evaluate_factor(self, factor: Node) -> list[np.ndarray]:
        if factor.op == "poly":
            return self._evaluator.evaluate_polynomials(factor)
        if factor not in self._levels:
            return [self._evaluator.evaluate_numeric(factor)]
        levels = self._levels[factor]
        codes = self._evaluator.encode_levels(factor, levels, self._allow_unseen)
        indicators = (codes == code for code in range(len(levels)))
        unseen_mask = codes == UNSEEN_CODE
        if unseen_mask.any():
            return [np.where(unseen_mask, 1 / len(levels), indicator) for indicator in indicators]
        return list(indicators)


def _multiply_columns(operands: Sequence[np.ndarray], out: np.ndarray) -> None:
    if len(operands) == 1:
        out[:] = operands[0]
        return
    with np.errstate(all="ignore"):
        np.multiply(operands[0], operands[1], out=out)
        for operand in operands[2:]:
            np.multiply(out, operand, out=out)


def _stack_columns(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return `columns` as a matrix: a read-only view if they are adjacent in memory, or a copy."""
    first = columns[0]
    are_adjacent = first.base is not None and all(
        column.base is first.base
        and column.flags.contiguous
        and column.ctypes.data == first.ctypes.data + index * first.nbytes
        for index, column in enumerate(columns)
    )
    if not are_adjacent:
        return np.stack(columns).T
    shape = (len(first), len(columns))
    strides = (first.itemsize, first.nbytes)
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)
