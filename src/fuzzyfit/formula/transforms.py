"""Fitting of stateful transforms: categorical levels, and the constants of center, scale and poly.

The statistics of row blocks can be added, so a table in memory and one on Dask share this code.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from math import inf, isfinite
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError
from fuzzyfit.formula.evaluator import (
    Evaluator,
    Recurrence,
    find_missing_rows,
    get_column,
    is_numeric_column,
)
from fuzzyfit.formula.expressions import Node, find_transforms
from fuzzyfit.formula.linguistic_scale import format_cell
from fuzzyfit.fuzzy.coded_matrix import MAX_LEVELS
from fuzzyfit.io.reading.levels import find_spelling_variants
from fuzzyfit.io.table import Table

_MIN_IDENTIFIER_LEVELS = 5
_MAX_LEVELS_PER_ROW = 0.7

type SumOverBlocks = Callable[[Callable[[Table], Any]], Any]


@dataclass(frozen=True)
class TransformState:
    """The levels of each categorical factor, and the constants of each transform."""

    levels: Mapping[Node, tuple[str, ...]]
    constants: Mapping[Node, Recurrence]
    date_columns: frozenset[str] = frozenset()


@dataclass(frozen=True)
class PartialStatistics:
    """The statistics of some row blocks in one pass. The levels of a numeric column are None."""

    levels: dict[Node, frozenset[str] | None]
    moments: dict[Node, Moments]
    row_count: int
    date_columns: frozenset[str]

    def __add__(self, other: PartialStatistics) -> PartialStatistics:
        levels = self.levels | other.levels
        for node in self.levels.keys() & other.levels.keys():
            levels[node] = _merge_levels(node, self.levels[node], other.levels[node])
        moments = self.moments | other.moments
        for node in self.moments.keys() & other.moments.keys():
            moments[node] = self.moments[node] + other.moments[node]
        row_count = self.row_count + other.row_count
        return PartialStatistics(levels, moments, row_count, self.date_columns | other.date_columns)

    def __radd__(self, zero: int) -> PartialStatistics:
        """Support the built-in `sum`, which starts from 0."""
        return self


def fit_transforms(
    factors: Sequence[Node],
    column_names: Sequence[str],
    sum_over_blocks: SumOverBlocks,
    sample: pd.DataFrame | None,
    check_identifiers: bool,
) -> TransformState:
    """Fit the state of `factors` on the rows that are complete in `column_names`.

    The number of passes is the nesting depth of the transforms, or 1 if only levels are needed.
    `sample` gives the column types, so that numeric columns need no pass. With `check_identifiers`,
    a bare column with nearly one level for each row is an error.
    """
    categorical_nodes = [node for node in factors if node.op == "C"]
    untyped_nodes = [node for node in factors if node.op == "column"]
    if sample is not None:
        for node in untyped_nodes:
            if not is_numeric_column(get_column(sample, node.value)):
                categorical_nodes.append(node)
        untyped_nodes = []
    nodes_by_pass: defaultdict[int, list[Node]] = defaultdict(list)
    if sample is None:  # only a pass can tell which columns are dates
        nodes_by_pass[0] = []
    date_columns: frozenset[str] = frozenset()
    for node in (*categorical_nodes, *untyped_nodes, *find_transforms(factors)):
        nodes_by_pass[_compute_pass_index(node)].append(node)
    levels: dict[Node, tuple[str, ...]] = {}
    constants: dict[Node, Recurrence] = {}
    for _, nodes in sorted(nodes_by_pass.items()):
        block_function = partial(
            _compute_block_statistics, nodes, set(untyped_nodes), column_names, dict(constants)
        )
        statistics = sum_over_blocks(block_function)
        if not statistics or not statistics.row_count:
            raise InputError("No row has a value in every column that the formula uses.")
        date_columns |= statistics.date_columns
        for node, node_levels in statistics.levels.items():
            if node_levels and check_identifiers and node.op == "column":
                _check_not_identifier(node, node_levels, statistics.row_count)
            if node_levels:
                levels[node] = tuple(sorted(node_levels, key=_compute_sort_key))
        for node, moments in statistics.moments.items():
            constants[node] = _extract_constants(node, moments)
    return TransformState(levels, constants, date_columns)


def _check_not_identifier(node: Node, levels: frozenset[str], row_count: int) -> None:
    if len(levels) < max(_MIN_IDENTIFIER_LEVELS, _MAX_LEVELS_PER_ROW * row_count):
        return
    raise InputError(
        f"Column {node.value!r} has text such as {min(levels)[:60]!r}, with {len(levels):,} "
        f"distinct values in {row_count:,} rows, so as a category it would fit almost any "
        "response exactly. If it holds numbers or dates, write them plainly. If it is an "
        f"identifier, remove it from the formula. If it is a category, write C({node.text}).",
        "identifier_column",
        column=node.value,
    )


def _compute_pass_index(node: Node) -> int:
    """Return the number of passes needed to fit the transforms nested inside `node`."""
    pass_index = 0
    for arg in node.args:
        pass_count = _compute_pass_index(arg)
        if arg.transform_degree:
            pass_count += 1
        pass_index = max(pass_index, pass_count)
    return pass_index


def _compute_block_statistics(
    nodes: Sequence[Node],
    untyped_nodes: set[Node],
    column_names: Sequence[str],
    constants: Mapping[Node, Recurrence],
    block: Table,
) -> PartialStatistics:
    missing_mask = find_missing_rows(block, column_names)
    statistics = PartialStatistics({}, {}, int((~missing_mask).sum()), block.date_columns)
    if missing_mask.all():
        return statistics
    evaluator = Evaluator(block, missing_mask, constants)
    for node in nodes:
        if node.transform_degree:
            values = evaluator.evaluate_numeric(node.args[0])
            if missing_mask.any():
                values = values[~missing_mask]
            statistics.moments[node] = Moments.from_values(values, node.transform_degree)
        elif node in untyped_nodes and is_numeric_column(block.frame[node.value]):
            statistics.levels[node] = None
        else:
            _, unique_values = evaluator.factorize_values(node)
            _check_level_count(node, unique_values)
            statistics.levels[node] = frozenset(map(format_cell, unique_values))
    return statistics


def _merge_levels(
    node: Node, first: frozenset[str] | None, second: frozenset[str] | None
) -> frozenset[str] | None:
    if first is None and second is None:
        return None
    if first is None or second is None:
        raise make_mixed_type_error(node)
    levels = first | second
    _check_level_count(node, levels)
    if node.op == "column":
        _check_partition_spellings(node, first, second)
    return levels


def _check_partition_spellings(node: Node, first: frozenset[str], second: frozenset[str]) -> None:
    """The reader has checked the spellings within each partition."""
    for spellings in find_spelling_variants(sorted(first | second)):
        if not (first.issuperset(spellings) or second.issuperset(spellings)):
            raise InputError(
                f"Column {node.value!r} has {spellings[0]!r} in one partition of the table and "
                f"{spellings[1]!r} in another. Use one spelling, or write C({node.text}) if they "
                "are different categories.",
                "inconsistent_spelling",
                column=node.value,
            )


def make_mixed_type_error(node: Node) -> InputError:
    return InputError(
        f"{node.display_name} holds numbers in one partition of the table and text in another. "
        f"If it is categorical, write C({node.text})."
    )


def _check_level_count(node: Node, levels: Sized) -> None:
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{node.display_name} is categorical with at least {len(levels):,} levels; the limit "
            f"is {MAX_LEVELS:,}. Is it an identifier, or a numeric column?"
        )


def _compute_sort_key(level: str) -> tuple[float, str]:
    """Sort numeric levels by value, then the others, independently of the order of the rows."""
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level)
    value = float(level) if is_number else inf
    return value, level


def _extract_constants(node: Node, moments: Moments) -> Recurrence:
    row_count, diagonal, off_diagonal = moments.recurrence
    if node.op == "poly" and len(off_diagonal) < moments.degree:
        raise InputError(
            f"{node.display_name} needs {moments.degree + 1} distinct values of "
            f"{node.args[0].display_name}, but there are only {len(off_diagonal) + 1}. "
            "Use a lower degree."
        )
    if not all(map(isfinite, diagonal + off_diagonal)) or 0 in off_diagonal:
        raise InputError(
            f"The values in {node.display_name} are too large or too small. Rescale them."
        )
    return Recurrence(row_count, diagonal[: moments.degree], off_diagonal)


@dataclass(frozen=True)
class Moments:
    """A column's moments up to order 2 * `degree`, without the cancellation in sums of powers.

    A recurrence defines degree + 1 weighted points with the same moments as its rows (Gauss
    quadrature). The sum of two blocks is the recurrence of the union of their points.
    """

    degree: int
    recurrence: Recurrence
    distinct_values: frozenset[float]  # a subset, enough to tell whether there are degree + 1

    @classmethod
    def from_values(cls, values: np.ndarray, degree: int) -> Moments:
        distinct_values = frozenset(values[: 4 * degree + 4].tolist())
        if len(distinct_values) <= degree:
            distinct_values = frozenset(pd.unique(values)[: degree + 1].tolist())
        step_count = min(degree, len(distinct_values) - 1)
        row_count = len(values)
        sqrt_weights = np.full(row_count, row_count**-0.5)
        recurrence = _run_lanczos(values, sqrt_weights, row_count, step_count)
        return cls(degree, recurrence, distinct_values)

    def __add__(self, other: Moments) -> Moments:
        sorted_values = sorted(self.distinct_values | other.distinct_values)
        distinct_values = frozenset(sorted_values[: self.degree + 1])
        step_count = len(distinct_values) - 1
        row_count = self.recurrence.row_count + other.recurrence.row_count
        quadratures = [_compute_quadrature(self.recurrence), _compute_quadrature(other.recurrence)]
        points, sqrt_counts = np.hstack(quadratures)
        recurrence = _run_lanczos(points, sqrt_counts / row_count**0.5, row_count, step_count)
        return Moments(self.degree, recurrence, distinct_values)


def _run_lanczos(
    points: np.ndarray, sqrt_weights: np.ndarray, row_count: int, step_count: int
) -> Recurrence:
    """Return the recurrence of `points`, whose weights `sqrt_weights`² sum to 1."""
    diagonal = []
    off_diagonal = []
    basis = [sqrt_weights]
    with np.errstate(all="ignore"):
        origin = points[np.abs(sqrt_weights).argmax()]
        shifted_points = points - origin
        for step in range(step_count + 1):
            next_vector = shifted_points * basis[-1]
            diagonal.append(float(origin + next_vector @ basis[-1]))
            if step == step_count:
                break
            for basis_vector in reversed(basis):
                next_vector -= (next_vector @ basis_vector) * basis_vector
            norm = float(np.linalg.norm(next_vector))
            off_diagonal.append(norm)
            basis.append(next_vector / (norm or 1))
    return Recurrence(row_count, tuple(diagonal), tuple(off_diagonal))


def _compute_quadrature(recurrence: Recurrence) -> np.ndarray:
    """Return the Gauss points, stacked on the square roots of the row counts they represent."""
    row_count, diagonal, off_diagonal = recurrence
    if not np.isfinite(diagonal + off_diagonal).all():  # _extract_constants reports the overflow
        return np.full((2, len(diagonal)), np.nan)
    mean = diagonal[0]
    jacobi_matrix = np.diag(np.subtract(diagonal, mean)) + np.diag(off_diagonal, -1)
    eigenvalues, eigenvectors = np.linalg.eigh(jacobi_matrix)
    return np.stack([eigenvalues + mean, eigenvectors[0] * row_count**0.5])
