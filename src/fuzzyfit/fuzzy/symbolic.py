"""Symbolic arithmetic, in which formulas and estimators declare how they compute a prediction.

An `Expression` can be evaluated with NumPy, or written as a spreadsheet formula.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.kind import Kind

type Operand = Expression | float


@dataclass(frozen=True, eq=False)
class Expression:
    """A scalar for each row: `op` applied to `args`. Nodes are compared by identity."""

    op: str
    args: tuple[Any, ...] = ()

    __array_ufunc__ = None  # NumPy scalars then defer to the reflected operators

    def __add__(self, other: Operand) -> Expression:
        return apply("+", self, other)

    def __sub__(self, other: Operand) -> Expression:
        return apply("-", self, other)

    def __mul__(self, other: Operand) -> Expression:
        return apply("*", self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return apply("*", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return apply("/", self, other)

    def clip(self, low: float, high: float) -> Expression:
        clipped = self if low == -np.inf else apply("max", self, low)
        return clipped if high == np.inf else apply("min", clipped, high)


class Vector:
    """Named intermediate results. Each is computed once, and has its own spreadsheet cell."""

    def __init__(self, names: Iterable[str], definitions: Iterable[Operand]) -> None:
        self.names = tuple(names)
        self.definitions = tuple(map(as_expression, definitions))
        self.elements = [Expression("element", (self, index)) for index in range(len(self.names))]

    def __len__(self) -> int:
        return len(self.elements)

    def __getitem__(self, index: int) -> Expression:
        return self.elements[index]

    def __iter__(self) -> Any:
        return iter(self.elements)

    def dot(self, other: Vector | Constants) -> Expression:
        return apply("dot", self, other) if len(self) else as_expression(0.0)


@dataclass(frozen=True, eq=False)
class Constants:
    """A named one-dimensional array of fitted values."""

    name: str
    values: np.ndarray


@dataclass(frozen=True)
class SymbolicNumber:
    """A fuzzy number, with one expression for each of `kind.parts`."""

    parts: Sequence[Expression]
    kind: Kind

    def get_part(self, name: str) -> Expression:
        index = self.kind.get_part_index(name)
        return as_expression(0.0) if index is None else self.parts[index]

    def store(self, name: str) -> SymbolicNumber:
        """Return the same number, with its parts as named intermediate results."""
        names = [f"{name}: {part}" for part in self.kind.parts]
        return SymbolicNumber(Vector(names, self.parts).elements, self.kind)

    def project(self) -> SymbolicNumber:
        """Apply `Kind.project`."""
        center, *widths = self.parts
        widths = [width.clip(0, np.inf) for width in widths]
        if self.kind.layers == 2:
            widths[-2:] = [apply("max", *pair) for pair in zip(widths[-2:], widths[-4:-2])]
        return SymbolicNumber([center, *widths], self.kind)


@dataclass(frozen=True)
class SymbolicInputs:
    """One row of a `DesignMatrix`: its columns, and its fuzzy inputs by column index."""

    columns: Vector
    fuzzy: Mapping[int, SymbolicNumber]


def as_expression(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else Expression("number", (float(operand),))


def apply(op: str, *operands: Operand | Vector | Constants) -> Expression:
    """Return the expression that applies one of `OPERATIONS` to `operands`."""
    args = (
        operand if isinstance(operand, Vector | Constants) else as_expression(operand)
        for operand in operands
    )
    return Expression(op, tuple(args))


def add_all(operands: Iterable[Expression]) -> Expression:
    return reduce(Expression.__add__, operands)


def store(name: str, definition: Operand) -> Expression:
    """Return `definition` as a named intermediate result."""
    return Vector([name], [definition])[0]


def make_calculator_error(reason: str) -> InputError:
    return InputError(f"This model cannot be written as a calculator: {reason}.", "no_calculator")


# Vectors and constants have the shape (n_rows or 1, length), and scalars (n_rows or 1,).
OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "sum": lambda vector: vector.sum(axis=1),
    "largest": lambda vector: vector.max(axis=1),
    "dot": lambda first, second: (first * second).sum(axis=1),
    "squared_distance": lambda first, second: ((first - second) ** 2).sum(axis=1),
    # The number of sorted constants that are at most x, and the constant at an index from 1.
    "search": lambda x, constants: np.searchsorted(constants[0], x, side="right"),
    "take": lambda constants, index: constants[0][index.astype(int) - 1],
}


class SymbolicEvaluator:
    """Evaluates expressions on many rows. `known_values` has an array for each free variable."""

    def __init__(self, known_values: Mapping[Expression, np.ndarray]) -> None:
        self._cache: dict[Any, np.ndarray] = dict(known_values.items())

    def evaluate(self, node: Expression | Vector | Constants) -> np.ndarray:
        if node not in self._cache:
            self._cache[node] = self._compute(node)
        return self._cache[node]

    def _compute(self, node: Expression | Vector | Constants) -> np.ndarray:
        if isinstance(node, Constants):
            return np.asarray(node.values, dtype=float)[None]
        if isinstance(node, Vector):
            return np.column_stack(np.broadcast_arrays(*map(self.evaluate, node.elements)))
        if node.op == "number":
            return np.array(node.args)
        if node.op == "element":
            vector, index = node.args
            return self.evaluate(vector.definitions[index])
        return np.asarray(OPERATIONS[node.op](*map(self.evaluate, node.args)), dtype=float)
