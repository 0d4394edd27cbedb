"""Fuzzy inputs as crisp columns: each input's centre, and a column for each distinct width."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import get_stored_index
from fuzzyfit.fuzzy.construction import ROUNDING_TOLERANCE
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.jit import jit_strided
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.linear.mapped_source import map_source
from fuzzyfit.solvers.sources import BlockSource

_WIDTH_LABELS = {
    ("core",): "half_width",
    ("left", "right"): "spread",
    ("outer_left", "outer_right"): "outer_spread",
}


class WidthColumn(NamedTuple):
    """The mean of some `parts` of the input at index `input`. They were equal in every row."""

    input: int
    parts: tuple[str, ...]

    @property
    def label(self) -> str:
        # A one-layer input, promoted to two layers, repeats its spreads.
        parts = tuple(
            part
            for part in self.parts
            if not (part.startswith("outer_") and part.removeprefix("outer_") in self.parts)
        )
        return _WIDTH_LABELS.get(parts, "_".join(parts))


@dataclass(frozen=True)
class ExpandedSchema(Schema):
    """A schema without fuzzy inputs, whose last columns are `width_columns`."""

    width_columns: tuple[WidthColumn, ...] = ()


def get_width_columns(schema: Schema) -> tuple[WidthColumn, ...]:
    """Return the definitions of the last columns of `schema`, if they are widths."""
    return schema.width_columns if isinstance(schema, ExpandedSchema) else ()


def expand_schema(schema: Schema, width_columns: Sequence[WidthColumn]) -> Schema:
    """Return the schema of the crisp columns, with the response's own kind."""
    if not schema.fuzzy:
        return schema
    width_names = (f"{schema.names[column.input]}.{column.label}" for column in width_columns)
    return ExpandedSchema(
        names=(*schema.names, *width_names),
        levels=schema.levels,
        fuzzy=(),
        kind=schema.response_kind or schema.kind,
        terms=_expand_terms(schema, width_columns),
        dates=schema.dates,
        coded=schema.coded,
        width_columns=tuple(width_columns),
    )


def _expand_terms(
    schema: Schema, width_columns: Sequence[WidthColumn]
) -> dict[str, tuple[int, ...]] | None:
    """Add each width column to the formula term of its input."""
    if schema.terms is None:
        return None
    terms = dict(schema.terms)
    for index, column in enumerate(width_columns, len(schema.names)):
        for name, columns in schema.terms.items():
            if column.input in columns:
                terms[name] += (index,)
    return terms


def expand_inputs(inputs: DesignMatrix, schema: Schema) -> DesignMatrix:
    """Return the crisp columns that the expanded `schema` names. A crisp input has zero widths."""
    width_columns = get_width_columns(schema)
    if not width_columns:
        return replace(inputs, fuzzy={}) if inputs.fuzzy else inputs
    n_inputs = inputs.stored.shape[1]
    columns = np.zeros((n_inputs + len(width_columns), len(inputs)))
    columns[:n_inputs] = inputs.stored.T
    for values, column in zip(columns[n_inputs:], width_columns):
        if column.input in inputs.fuzzy:
            for part in column.parts:
                values += inputs.fuzzy[column.input].part(part)
            values /= len(column.parts)
    return replace(inputs, stored=columns.T, names=schema.names, fuzzy={}, terms=schema.terms)


def expand_source(
    source: BlockSource, width_columns: Sequence[WidthColumn] | None = None
) -> BlockSource:
    """Return `source` with its fuzzy inputs as crisp columns.

    By default `width_columns` are the distinct widths that vary, and finding them takes one pass.
    """
    if not source.schema.fuzzy:
        return source
    if width_columns is None:
        width_columns = _find_width_columns(source)
    schema = expand_schema(source.schema, width_columns)
    transform = partial(expand_block, schema=source.schema, expanded_schema=schema)
    return map_source(source, schema, transform)


def expand_block(block: Block, schema: Schema, expanded_schema: Schema) -> Block:
    """Convert a block of `schema` to a block of `expanded_schema`, which was found from it."""
    parts = schema.kind.parts
    columns = list(range(len(schema.names) - len(block.coded[1:])))
    for column in get_width_columns(expanded_schema):
        part_column = schema.get_part_columns(column.input)[parts.index(column.parts[0])]
        columns.append(get_stored_index(block.coded, part_column))
    x = block.stored if len(columns) == block.stored.shape[1] else block.stored.T[columns].T
    y = block.y
    if expanded_schema.kind != schema.kind:
        y = y[[parts.index(part) for part in expanded_schema.kind.parts]]
    return replace(block, stored=x, y=y)


@dataclass(frozen=True)
class _WidthRanges:
    """The extrema of each fuzzy input's parts, and the largest difference of each two widths."""

    low: np.ndarray  # (n_fuzzy_inputs, n_parts)
    high: np.ndarray
    differences: np.ndarray  # (n_fuzzy_inputs, n_parts, n_parts), in the lower triangle

    def __add__(self, other: _WidthRanges) -> _WidthRanges:
        return _WidthRanges(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            np.maximum(self.differences, other.differences),
        )


def _compute_width_ranges(block: Block, schema: Schema) -> _WidthRanges:
    n_parts = len(schema.kind.parts)
    shape = (len(schema.fuzzy), n_parts)
    low = np.full(shape, np.inf)
    ranges = _WidthRanges(low, -low, np.zeros((*shape, n_parts)))
    columns = np.array(
        [
            [get_stored_index(block.coded, index) for index in schema.get_part_columns(column)]
            for column in schema.fuzzy
        ]
    )
    _update_width_ranges(block.stored, columns, ranges.low, ranges.high, ranges.differences)
    return ranges


@jit_strided(0)
def _update_width_ranges(
    x: np.ndarray, columns: np.ndarray, low: np.ndarray, high: np.ndarray, differences: np.ndarray
) -> None:
    """Update the arrays of `_WidthRanges`. `columns` locates each input's parts in `x`."""
    for index in range(len(columns)):
        for part in range(columns.shape[1]):
            values = x[:, columns[index, part]]
            minimum = low[index, part]
            maximum = high[index, part]
            for row in range(len(x)):
                minimum = min(minimum, values[row])
                maximum = max(maximum, values[row])
            low[index, part] = minimum
            high[index, part] = maximum
            for other in range(1, part):
                other_values = x[:, columns[index, other]]
                difference = 0.0
                for row in range(len(x)):
                    difference = max(difference, abs(values[row] - other_values[row]))
                differences[index, part, other] = difference


def _find_width_columns(source: BlockSource) -> list[WidthColumn]:
    """Omit the widths that are constant, and merge those that are equal, up to rounding errors."""
    schema = source.schema
    ranges = source.map_reduce(_compute_width_ranges, schema)
    tolerances = ROUNDING_TOLERANCE * np.maximum(-ranges.low, ranges.high).sum(axis=1)
    width_columns = []
    for index, (column, tolerance) in enumerate(zip(schema.fuzzy, tolerances)):
        equal_parts: dict[int, list[str]] = {}
        for part, name in enumerate(schema.kind.parts[1:], 1):
            if ranges.high[index, part] - ranges.low[index, part] > tolerance:
                is_equal = ranges.differences[index, part] <= tolerance
                first_part = next((other for other in equal_parts if is_equal[other]), part)
                equal_parts.setdefault(first_part, []).append(name)
        width_columns += [WidthColumn(column, tuple(names)) for names in equal_parts.values()]
    return width_columns
