"""Tiles, and the matrix products on them that fused kernels are built from.

A tile holds up to TILE_ROWS rows of data, small enough to stay in the CPU cache. It is indexed
`tile[column, row]`, so each data column is contiguous. Both dimensions are padded, so that the
products can process four columns and whole SIMD vectors at a time. They read and write the
padding, whose values are unspecified.
"""

from typing import Any

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import CodedMatrix, append_unseen_level
from fuzzyfit.jit import jit_allocating, jit_inner, jit_strided
from fuzzyfit.solvers.kernels.simd import (
    SIMD_WIDTH,
    add_four_columns,
    broadcast,
    load_vector,
    multiply_add,
    store_vector,
    sum_lanes,
)

TILE_ROWS = 256
# The columns of a `features` array, of shape (n_features, 4). Feature 0 is the constant 1, and
# each other feature is max(sign * x[:, source], floor) - shift.
SOURCE, SIGN, FLOOR, SHIFT = range(4)


def get_padded_size(size: int) -> int:
    """Round `size` up to a multiple of 4."""
    return (size + 3) // 4 * 4


@jit_allocating
def allocate_tile(n_columns: int, n_rows: int) -> np.ndarray:
    """Return a padded tile of zeros, with each column aligned to a 64-byte cache line."""
    padded_columns = (n_columns + 3) // 4 * 4
    # The extra cache line keeps the columns from mapping to the same cache sets.
    padded_rows = (n_rows + 31) // 32 * 32 + 8
    size = padded_columns * padded_rows
    buffer = np.zeros(size + 8)
    offset = (8 - np.int64(buffer.ctypes.data) // 8 % 8) % 8
    return buffer[offset : offset + size].reshape((padded_columns, padded_rows))


@jit_inner
def load_features(x: np.ndarray, features: np.ndarray, tile: np.ndarray) -> None:
    """Evaluate `features` on `x`, into the first columns of `tile`."""
    for row in range(len(x)):
        tile[0, row] = 1.0
    for feature in range(1, len(features)):
        source = int(features[feature, SOURCE])
        sign = features[feature, SIGN]
        floor = features[feature, FLOOR]
        shift = features[feature, SHIFT]
        for row in range(len(x)):
            value = sign * x[row, source]
            tile[feature, row] = (value if value > floor else floor) - shift


@jit_inner
def load_response(y: np.ndarray, tile: np.ndarray, first_column: int) -> None:
    """Copy the parts of `y` into `tile`, starting at `first_column`."""
    for part in range(len(y)):
        for row in range(y.shape[1]):
            tile[first_column + part, row] = y[part, row]


@jit_inner
def load_codes(x: np.ndarray, column: int, n_levels: int, codes: np.ndarray) -> None:
    """Convert a column of `x` to `codes`. Any value that is not a level becomes `n_levels`."""
    for row in range(len(x)):
        value = x[row, column]
        codes[row] = int(value) if 0 <= value < n_levels else n_levels


@jit_inner
def gather_add(table: np.ndarray, codes: np.ndarray, out: np.ndarray, n_rows: int) -> None:
    """Add `table[:, codes]` to the first `n_rows` rows of the tile `out`."""
    for output in range(len(table)):
        for row in range(n_rows):
            out[output, row] += table[output, codes[row]]


@jit_inner
def scatter_add(
    tile: np.ndarray, n_columns: int, codes: np.ndarray, totals: np.ndarray, n_rows: int
) -> None:
    """Add the first `n_columns` values of each row of `tile` to `totals[codes[row]]`.

    `totals` is C-contiguous, and its columns are padded like those of a tile.
    """
    for column in range(0, n_columns, 4):
        for row in range(n_rows):
            add_four_columns(totals, codes[row], tile, column, row)


@jit_inner
def multiply_tile(matrix: np.ndarray, tile: np.ndarray, out: np.ndarray, n_rows: int) -> None:
    """Compute `out = matrix @ tile` (GEMM) for the first `n_rows` rows. `out` is a tile too."""
    for row in range(0, n_rows, 4 * SIMD_WIDTH):
        for output in range(len(matrix)):
            sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
            for k in range(matrix.shape[1]):
                if matrix[output, k] != 0:
                    factor = broadcast(matrix[output, k])
                    sum0 = multiply_add(sum0, factor, load_vector(tile, k, row))
                    sum1 = multiply_add(sum1, factor, load_vector(tile, k, row + SIMD_WIDTH))
                    sum2 = multiply_add(sum2, factor, load_vector(tile, k, row + 2 * SIMD_WIDTH))
                    sum3 = multiply_add(sum3, factor, load_vector(tile, k, row + 3 * SIMD_WIDTH))
            store_vector(out, output, row, sum0)
            store_vector(out, output, row + SIMD_WIDTH, sum1)
            store_vector(out, output, row + 2 * SIMD_WIDTH, sum2)
            store_vector(out, output, row + 3 * SIMD_WIDTH, sum3)


@jit_inner
def _multiply_add_four(sums: Any, factor: Any, vectors: Any) -> Any:
    """Return `sums + factor * vectors` (AXPY), for tuples of four SIMD vectors."""
    return (
        multiply_add(sums[0], factor, vectors[0]),
        multiply_add(sums[1], factor, vectors[1]),
        multiply_add(sums[2], factor, vectors[2]),
        multiply_add(sums[3], factor, vectors[3]),
    )


@jit_inner
def add_cross_products(left: np.ndarray, right: np.ndarray, out: np.ndarray, n_rows: int) -> None:
    """Add `left @ right.T` to the lower triangle of `out`, in 2 x 4 register blocks.

    `left` must be zero from row `n_rows` to the end of that SIMD vector. Larger blocks would
    not fit in the 16 registers of AVX2.
    """
    for i in range(0, min(out.shape[0], len(left)), 2):
        for j in range(0, min(i + 2, out.shape[1], len(right)), 4):
            zero = broadcast(0.0)
            sums0 = sums1 = (zero, zero, zero, zero)
            for row in range(0, n_rows, SIMD_WIDTH):
                right_vectors = (
                    load_vector(right, j, row),
                    load_vector(right, j + 1, row),
                    load_vector(right, j + 2, row),
                    load_vector(right, j + 3, row),
                )
                sums0 = _multiply_add_four(sums0, load_vector(left, i, row), right_vectors)
                sums1 = _multiply_add_four(sums1, load_vector(left, i + 1, row), right_vectors)
            block_sums = sums0 + sums1  # tuple concatenation
            for index in range(8):
                out[i + index // 4, j + index % 4] += sum_lanes(block_sums[index])


@jit_strided(0)
def apply_matrix(
    x: np.ndarray, features: np.ndarray, matrix: np.ndarray, out: np.ndarray, offset: int
) -> None:
    """Multiply `matrix` by the features of `x`, into `out[:, offset : offset + len(x)]`."""
    tile = allocate_tile(len(features), TILE_ROWS)
    product = allocate_tile(len(matrix), TILE_ROWS)
    for start in range(0, len(x), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(x) - start)
        load_features(x[start : start + n_rows], features, tile)
        multiply_tile(matrix, tile, product, n_rows)
        for output in range(len(matrix)):
            destination = out[output, offset + start :]
            for row in range(n_rows):
                destination[row] = product[output, row]


@jit_strided(0)
def add_level_effects(
    x: np.ndarray, column: int, table: np.ndarray, out: np.ndarray, offset: int
) -> None:
    """Add the columns of `table` that `x[:, column]` selects to `out[:, offset:]`."""
    codes = np.empty(TILE_ROWS, np.uint32)
    for start in range(0, len(x), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(x) - start)
        load_codes(x[start : start + n_rows], column, table.shape[1] - 1, codes)
        gather_add(table, codes, out[:, offset + start :], n_rows)


def apply_coded_matrix(
    x: CodedMatrix, features: np.ndarray, matrix: np.ndarray, out: np.ndarray, offset: int
) -> None:
    """Call `apply_matrix`. After the features, `matrix` has a column for each coded level."""
    apply_matrix(x.stored, features, np.array(matrix[:, : len(features)], order="C"), out, offset)
    if x.coded:
        table = np.ascontiguousarray(append_unseen_level(matrix[:, len(features) :].T).T)
        add_level_effects(x.stored, x.coded.start, table, out, offset)
