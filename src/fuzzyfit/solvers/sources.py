"""The interface through which solvers read a dataset: map-reduce over blocks, and sampling."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np

from fuzzyfit.solvers.blocks import Block, DataProfile, Schema, profile_block
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.sampling import select_rows_by_key

_MAX_SINGLE_BLOCK_ROWS = 2**14


class BlockSource(ABC):
    """A dataset with positive sample weights, stored as blocks in memory or on other workers."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @abstractmethod
    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(block, *arguments)` on every block, and reduce with `+` in a fixed order.

        This is one pass over the data. A block may be empty, and may be in another process.
        """

    @cached_property
    def profile(self) -> DataProfile:
        return self.map_reduce(profile_block, self.schema)

    @property
    def single_block(self) -> Block | None:
        """All rows, if they are in memory and too few to split among threads; otherwise None."""
        return None

    def sample(self, size: int, seed: int) -> Block:
        """Draw up to `size` distinct rows, each with the total weight of its duplicates.

        The order is random, so any prefix is a uniform sample too. It usually takes one pass.
        """
        n_columns = len(self.schema.names)
        origins = np.zeros_like(self.profile.low)
        origins[:n_columns] = self.profile.low[:n_columns]
        scales = self.profile.magnitude
        scales[:n_columns] = self.profile.high[:n_columns] - origins[:n_columns]
        target_size = 1.1 * size + 50  # oversample, so that a second pass is rare
        max_key = target_size / self.profile.count
        while True:
            sample = self.map_reduce(select_rows_by_key, scales, seed, max_key, origins)
            if self.single_block is None:  # sort and deduplicate across blocks
                sample = select_rows_by_key(sample, scales, seed, max_key, origins)
            if len(sample) >= size or max_key >= 1:
                return sample[:size]
            max_key *= target_size / max(len(sample), 1)


class ArraySource(BlockSource):
    """An in-memory dataset whose blocks are processed on the thread pool.

    Attributes
    ----------
    kept : ndarray of bool
        The mask of the original rows that have a positive weight.
    block : Block
        Those rows.
    """

    def __init__(self, block: Block, schema: Schema) -> None:
        super().__init__(schema)
        self.kept = block.w > 0
        self.block = block if self.kept.all() else block[self.kept]
        self._blocks = [self.block[row_slice] for row_slice in make_row_slices(len(self.block))]

    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return reduce(add, map_parallel(lambda block: function(block, *arguments), self._blocks))

    @property
    def single_block(self) -> Block | None:
        return self.block if len(self._blocks) == 1 else None


def make_row_slices(n_rows: int) -> list[slice]:
    """Split `n_rows` rows evenly. The split, and so the rounding, ignores the thread count."""
    n_blocks = _count_blocks(n_rows)
    boundaries = [n_rows * index // n_blocks for index in range(n_blocks + 1)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def _count_blocks(n_rows: int) -> int:
    """Return a power of two up to 16; above that, an even count of about 2**17 rows each."""
    if n_rows <= _MAX_SINGLE_BLOCK_ROWS:
        return 1
    power_of_two = 2 ** (n_rows // 2**16).bit_length()
    even_count = 2 * (n_rows // 2**18)
    return max(2, min(power_of_two, 16), even_count)
