"""Hash-based sampling, duplicate detection, and cross-validation folds of a sample.

Each row's key is a seeded hash of its values, and a sample is the distinct rows with the lowest
keys (bottom-k sampling). It is therefore invariant to the order of rows and columns, to
partitioning, to units and to the inputs' origins. Duplicating a row equals increasing its weight.
"""

import numpy as np

from fuzzyfit.jit import jit_inner, jit_strided
from fuzzyfit.solvers.blocks import Block

# An arbitrary factor that moves round values off the boundaries at which mantissas are truncated.
_HASH_SCALE = 0.7390851332


def compute_row_keys(
    block: Block, scales: np.ndarray, seed: int, origins: np.ndarray | None = None
) -> np.ndarray:
    """Hash each row to [0, 1).

    `scales` is the size of each column of x, then of y. The columns of x count from `origins`.
    """
    keys = np.empty(len(block))
    factors = np.divide(_HASH_SCALE, scales, out=np.ones_like(scales), where=scales > 0)
    if origins is None:
        origins = np.zeros(block.matrix.shape[1])
    n_inputs = len(origins)
    # Every level hashes as one indicator of 1 among zeros, so the names of levels do not matter.
    if block.coded:
        origins = np.delete(origins, block.coded[1:])
        factors = np.delete(factors, block.coded[1:])
    code_column = block.coded.start if block.coded else -1
    n_zeros = n_inputs - len(origins)
    _hash_rows(block.stored, block.y, origins, factors, code_column, n_zeros, seed, keys)
    return keys


def select_rows_by_key(
    block: Block, scales: np.ndarray, seed: int, max_key: float, origins: np.ndarray | None = None
) -> Block:
    """Return the distinct rows with keys below `max_key`, sorted by key, with summed weights.

    Rows that differ in their group or time are distinct.
    """
    keys = compute_row_keys(block, scales, seed, origins)
    if max_key < 1:  # otherwise only tied keys are shifted, so renaming the groups changes nothing
        keys = _shift_keys(keys, block, seed)
    row_indices = np.flatnonzero(keys < max_key)
    row_indices = row_indices[np.argsort(keys[row_indices])]
    block = block[row_indices]
    keys = keys[row_indices]
    is_tied = keys[1:] == keys[:-1]
    if not is_tied.any():
        return block
    is_duplicate = _find_adjacent_duplicates(block)
    if (is_tied & ~is_duplicate).any():  # a hash collision can separate equal rows
        block = block[np.lexsort((*_list_labels(block), *block.stored.T, *block.y, keys))]
        is_duplicate = _find_adjacent_duplicates(block)
    starts = np.flatnonzero(np.append(True, ~is_duplicate))
    block = block[starts].with_weights(np.add.reduceat(block.w, starts))
    if max_key < 1 or not _list_labels(block):
        return block
    keys = keys[starts]
    is_repeated = np.append(False, keys[1:] == keys[:-1])
    keys = np.where(is_repeated, _shift_keys(keys, block, seed), keys)
    return block[np.argsort(keys, kind="stable")]


def _list_labels(block: Block) -> list[np.ndarray]:
    return [labels for labels in (block.groups, block.time) if labels is not None]


def _shift_keys(keys: np.ndarray, block: Block, seed: int) -> np.ndarray:
    """Give equal rows different keys if their groups or times differ."""
    for labels in _list_labels(block):
        keys = (keys + compute_label_keys(labels, seed)) % 1
    return keys


def compute_label_keys(labels: np.ndarray, seed: int) -> np.ndarray:
    """Hash each 64-bit label to [0, 1)."""
    if labels.dtype.itemsize != 8:
        labels = labels.astype(float)
    words = np.ascontiguousarray(labels).view(np.uint16).reshape(-1, 4).astype(float)
    return compute_row_keys(Block(words[:, 1:], words.T[:1], words[:, 0]), np.ones(4), seed)


def encode_by_first_occurrence(labels: np.ndarray) -> np.ndarray:
    """Return codes that count from 0 in the order in which the labels first occur."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse]


def find_duplicate_groups(block: Block) -> np.ndarray:
    """Label each row, so that equal rows share a label. Labels count from 0 by first occurrence."""
    keys = compute_row_keys(block, np.ones(block.matrix.shape[1] + len(block.y)), 0)
    order = np.argsort(keys)
    is_tied = keys[order[1:]] == keys[order[:-1]]
    first_occurrence = np.arange(len(block))
    if is_tied.any():
        candidates = np.sort(order[np.append(is_tied, False) | np.append(False, is_tied)])
        values = np.hstack([block.stored[candidates], block.y.T[candidates]])
        values = np.ascontiguousarray(values + 0.0)  # adding 0.0 converts -0.0 to 0.0
        row_bytes = values.view(f"V{values.strides[0]}").ravel()
        _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
        first_occurrence[candidates] = candidates[first_indices[inverse]]
    is_first = first_occurrence == np.arange(len(block))
    labels = np.cumsum(is_first) - 1
    return labels[first_occurrence]


def make_fold_masks(n_rows: int, n_folds: int) -> list[np.ndarray]:
    """Return each fold's test mask, for a sample whose rows are already distinct and shuffled."""
    return [np.arange(n_rows) % n_folds == fold for fold in range(min(n_folds, n_rows))]


def _find_adjacent_duplicates(block: Block) -> np.ndarray:
    """Return, for each row after the first, whether it equals the previous row."""
    has_equal_x = (block.stored[1:] == block.stored[:-1]).all(axis=1)
    has_equal_y = (block.y[:, 1:] == block.y[:, :-1]).all(axis=0)
    is_duplicate = has_equal_x & has_equal_y
    for labels in _list_labels(block):
        is_duplicate &= labels[1:] == labels[:-1]
    return is_duplicate


@jit_inner
def _mix_bits(bits: np.uint64) -> np.uint64:
    """Apply the finaliser of the SplitMix64 generator."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit_inner
def _truncate_bits(value: float) -> np.uint64:
    """Keep about seven significant digits, which discards the rounding error of rescaling."""
    return np.float64(value).view(np.uint64) >> np.uint64(28) if value != 0 else np.uint64(0)


@jit_strided(0, 1)
def _hash_rows(
    x: np.ndarray,
    y: np.ndarray,
    origins: np.ndarray,
    factors: np.ndarray,
    code_column: int,
    n_zeros: int,
    seed: int,
    keys: np.ndarray,
) -> None:
    n_columns = x.shape[1]
    salt = _mix_bits(np.uint64(seed + 1))
    hash_of_zeros = np.uint64(n_zeros) * _mix_bits(salt)
    for row in range(len(keys)):
        # Spreads computed by subtraction have more rounding error, so only the centre is hashed.
        row_hash = _mix_bits(_truncate_bits(y[0, row] * factors[n_columns]) ^ salt)
        row_hash += hash_of_zeros
        for column in range(n_columns):
            value = (x[row, column] - origins[column]) * factors[column]
            value = _HASH_SCALE if column == code_column else value
            row_hash += _mix_bits(_truncate_bits(value) + salt)
        keys[row] = np.int64(_mix_bits(row_hash) >> np.uint64(11)) * 2.0**-53
