"""A source whose blocks are transformed as they are read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fuzzyfit.fuzzy.coded_matrix import NOT_CODED, check_expanded_width
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.sources import ArraySource, BlockSource


class MappedSource(BlockSource):
    """The blocks `transform(block)` of `source`. For Dask, `transform` must be picklable."""

    def __init__(
        self, source: BlockSource, schema: Schema, transform: Callable[[Block], Block]
    ) -> None:
        super().__init__(schema)
        self._source = source
        self._transform = transform

    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._source.map_reduce(_apply_transformed, self._transform, function, *arguments)


def map_source(
    source: BlockSource, schema: Schema, transform: Callable[[Block], Block]
) -> BlockSource:
    """Transform the blocks of `source`: once if they are in memory, or else in every pass."""
    if not isinstance(source, ArraySource):
        return MappedSource(source, schema, transform)
    mapped = ArraySource(transform(source.block), schema)
    mapped.kept = source.kept
    return mapped


def expand_levels(source: BlockSource) -> BlockSource:
    """Return `source` with an indicator column for each level of its coded category."""
    schema = source.schema
    if not schema.coded:
        return source
    check_expanded_width(len(schema.names), len(schema.coded), "This method")
    return map_source(source, replace(schema, coded=NOT_CODED), _expand_block_levels)


def _expand_block_levels(block: Block) -> Block:
    return block.with_x(block.x)


def _apply_transformed[Result](
    block: Block,
    transform: Callable[[Block], Block],
    function: Callable[..., Result],
    *arguments: Any,
) -> Result:
    return function(transform(block), *arguments)
