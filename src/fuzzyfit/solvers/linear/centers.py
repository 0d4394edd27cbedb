"""A view of a source in which the response is reduced to its centre."""

from dataclasses import replace

from fuzzyfit.fuzzy.kind import CRISP
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.linear.mapped_source import MappedSource
from fuzzyfit.solvers.sources import BlockSource


class CenterSource(MappedSource):
    """The rows of `source` with a crisp response. `prepare_design` makes a crisp design of it."""

    def __init__(self, source: BlockSource) -> None:
        super().__init__(source, replace(source.schema, kind=CRISP), _select_centers)
        # A crisp design reads only the inputs' statistics, so sharing the profile saves a pass.
        self.profile = source.profile


def _select_centers(block: Block) -> Block:
    return replace(block, y=block.y[:1])
