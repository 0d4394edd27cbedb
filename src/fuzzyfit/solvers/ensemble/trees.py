"""Regression trees as integer arrays, and the kernel that evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzyfit.jit import jit_inner, jit_kernel

MAX_LEAF_VALUE = 999_999  # leaf values are integers, which keeps the model file small
ROWS_PER_TILE = 512  # the rows that pass through one tree while it is in the cache


class Splits(NamedTuple):
    """The internal nodes of some trees. A row goes left if its feature is at most the threshold.

    A child or a root that is 0 or more is the index of a later split. Otherwise it is ~leaf_index.
    """

    roots: np.ndarray  # (n_trees,)
    features: np.ndarray  # (n_splits,)
    thresholds: np.ndarray  # (n_splits,)
    children: np.ndarray  # (n_splits, 2)

    @property
    def n_leaves(self) -> int:
        return len(self.features) + len(self.roots)


@dataclass(frozen=True)
class TreeModel:
    """A prediction is `scale` times the sum over the trees of their leaves' values."""

    splits: Splits
    leaf_values: np.ndarray  # (n_leaves, n_parts), integers
    scale: np.ndarray  # (n_parts,)

    @classmethod
    def from_leaf_values(cls, splits: Splits, values: np.ndarray) -> TreeModel:
        scale = np.abs(values).max(axis=0) / MAX_LEAF_VALUE
        integers = np.rint(values / np.where(scale > 0, scale, 1)).astype(np.int64, order="C")
        return cls(splits, integers, scale)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return parts (n_parts, n_samples) for C-ordered float32 (n_samples, n_features)."""
        sums = np.zeros((len(features), len(self.scale)), dtype=np.int64)
        _sum_leaf_values(features, self.splits, self.leaf_values, sums)
        return (sums * self.scale).T


def concatenate_splits(groups: Sequence[Splits]) -> Splits:
    """Join groups of trees, and renumber their splits and leaves in that order."""
    roots: list[np.ndarray] = []
    children: list[np.ndarray] = []
    n_splits = 0
    n_leaves = 0
    for group in groups:
        for nodes, renumbered in ((group.roots, roots), (group.children, children)):
            renumbered.append(np.where(nodes < 0, nodes - n_leaves, nodes + n_splits))
        n_splits += len(group.features)
        n_leaves += group.n_leaves
    return Splits(
        np.concatenate(roots),
        np.concatenate([group.features for group in groups]),
        np.concatenate([group.thresholds for group in groups]),
        np.concatenate(children),
    )


def find_leaves(features: np.ndarray, splits: Splits) -> np.ndarray:
    """Return the leaf index (n_trees, n_samples) of each row in each tree."""
    leaves = np.empty((len(splits.roots), len(features)), dtype=np.int32)
    _fill_leaves(features, splits, leaves)
    return leaves


@jit_inner
def _find_leaf(features: np.ndarray, row: int, splits: Splits, node: int) -> int:
    while node >= 0:
        goes_right = features[row, splits.features[node]] > splits.thresholds[node]
        node = splits.children[node, np.int64(goes_right)]
    return ~node


@jit_kernel
def _fill_leaves(features: np.ndarray, splits: Splits, leaves: np.ndarray) -> None:
    for tree in range(len(splits.roots)):
        for row in range(len(features)):
            leaves[tree, row] = _find_leaf(features, row, splits, splits.roots[tree])


@jit_kernel
def _sum_leaf_values(
    features: np.ndarray, splits: Splits, leaf_values: np.ndarray, sums: np.ndarray
) -> None:
    for start in range(0, len(features), ROWS_PER_TILE):
        for root in splits.roots:
            for row in range(start, min(start + ROWS_PER_TILE, len(features))):
                leaf = _find_leaf(features, row, splits, root)
                for part in range(sums.shape[1]):
                    sums[row, part] += leaf_values[leaf, part]
