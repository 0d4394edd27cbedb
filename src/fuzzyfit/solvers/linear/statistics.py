"""Sufficient statistics of one or more linear models, computed in one fused pass over a block.

For each tile the pass computes every model's residuals, then the rows' memberships, then the
weighted cross-products. With one model and the default loss, this is weighted least squares.
The Python entry points come first, then the kernels in the order in which the pass calls them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzyfit.jit import jit_allocating, jit_inner, jit_kernel, jit_strided
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.kernels.simd import (
    SIMD_WIDTH,
    broadcast,
    load_vector,
    multiply_add,
    store_vector,
)
from fuzzyfit.solvers.kernels.tiles import (
    SHIFT,
    TILE_ROWS,
    add_cross_products,
    allocate_tile,
    gather_add,
    get_padded_size,
    load_codes,
    load_features,
    load_response,
    multiply_tile,
    scatter_add,
)
from fuzzyfit.solvers.kernels.vector_math import exp, ln
from fuzzyfit.solvers.linear.design import KernelDesign, get_kernel_x

_MIN_COST = 1e-290  # replaces a zero distance, so that exact fits get equal memberships
_N_WORKSPACE_VECTORS = 4  # see `update_memberships`


class Loss(NamedTuple):
    """The sum of membership**fuzzifier * cost over rows and clusters. Every field must be a float.

    Attributes
    ----------
    fuzzifier : float
        The exponent of the memberships, greater than 1.
    noise : float
        The cost of any row in the noise cluster. Infinity disables that cluster.
    smoothing : float
        If positive, the cost of a distance d is sqrt(d² + smoothing²). Otherwise it is d².
    """

    fuzzifier: float = 2.0
    noise: float = np.inf
    smoothing: float = 0.0


SQUARED_LOSS = Loss()


@dataclass(frozen=True)
class SufficientStatistics:
    """Each model's weighted cross-products, and the objective. Both are additive over blocks."""

    cross_products: np.ndarray  # (n_models, *get_cross_product_shape(kernel_design))
    objective: float

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(
            self.cross_products + other.cross_products, self.objective + other.objective
        )


def get_cross_product_shape(kernel_design: KernelDesign) -> tuple[int, int]:
    """Return the shape of one model's cross-products; see `get_product_shape`."""
    n_parts = len(kernel_design.metric)
    return get_product_shape(len(kernel_design.features), n_parts, kernel_design.n_levels)


def get_product_shape(n_features: int, n_parts: int, n_levels: int) -> tuple[int, int]:
    """Return the padded shape of [features; residuals] @ features.T.

    With coded levels, a row follows for each level and for unseen ones. It holds that level's
    weighted sums of [features; residuals], so the array is wide enough for those.
    """
    n_rows = get_padded_size(n_features + n_parts)
    if n_levels:
        return n_rows + n_levels + 1, n_rows
    return n_rows, get_padded_size(n_features)


def compute_sufficient_statistics(
    block: Block, kernel_design: KernelDesign, thetas: np.ndarray, loss: Loss = SQUARED_LOSS
) -> SufficientStatistics:
    """Evaluate the cross-products and the objective at `thetas` (n_models, n_params)."""
    cross_products = np.empty((len(thetas), *get_cross_product_shape(kernel_design)))
    objective = _accumulate_strided(
        get_kernel_x(block, kernel_design),
        block.y,
        block.w,
        kernel_design,
        thetas,
        loss,
        cross_products,
    )
    return SufficientStatistics(cross_products, objective)


def compute_squared_distances(
    block: Block, kernel_design: KernelDesign, thetas: np.ndarray
) -> np.ndarray:
    """Return the squared distances (n_models, n_rows) from the predictions of `thetas` to y."""
    out = np.empty((len(thetas), len(block)))
    x = get_kernel_x(block, kernel_design)
    _fill_squared_distances(x, block.y, kernel_design, np.ascontiguousarray(thetas), out)
    return out


def compute_memberships(squared_distances: np.ndarray, loss: Loss) -> np.ndarray:
    """Return the memberships (n_models, n_rows), and overwrite `squared_distances`.

    The noise cluster's membership is 1 minus their sum.
    """
    n_rows = squared_distances.shape[1]
    memberships = np.empty_like(squared_distances)
    workspace = np.ones((_N_WORKSPACE_VECTORS, n_rows))
    update_memberships(squared_distances, memberships, workspace, loss, n_rows)
    return memberships


@jit_allocating
def build_residual_matrices(kernel_design: KernelDesign, thetas: np.ndarray) -> np.ndarray:
    """Return, for each model, the matrix that maps a tile [features; y] to G (y - prediction)."""
    features = kernel_design.features
    starts = kernel_design.starts
    effects = kernel_design.effects
    directions = kernel_design.directions
    n_features = len(features)
    n_parts = len(kernel_design.metric)
    matrices = np.zeros((len(thetas), n_parts, n_features + n_parts))
    for model in range(len(thetas)):
        for part in range(n_parts):
            for other_part in range(n_parts):
                metric_entry = kernel_design.metric[part, other_part]
                matrices[model, part, n_features + other_part] = metric_entry
            for param in range(thetas.shape[1]):
                for effect in range(starts[param], starts[param + 1]):
                    coefficient = thetas[model, param] * directions[effects[effect, 0], part]
                    feature = effects[effect, 1]
                    if feature >= n_features:  # an unshifted basis
                        feature -= n_features
                        matrices[model, part, 0] -= coefficient * features[feature, SHIFT]
                    matrices[model, part, feature] -= coefficient
    return matrices


@jit_allocating
def build_level_tables(kernel_design: KernelDesign, thetas: np.ndarray) -> np.ndarray:
    """Return what each code adds to G (y - prediction), as (n_models, n_parts, n_levels + 1).

    An unseen level adds the mean. Without coded levels the tables have no rows.
    """
    directions = kernel_design.directions
    n_levels = kernel_design.n_levels
    n_parts = len(kernel_design.metric) if n_levels else 0
    tables = np.zeros((len(thetas), n_parts, n_levels + 1))
    for model in range(len(thetas)):
        level_thetas = thetas[model, kernel_design.first_level * len(directions) :]
        for part in range(n_parts):
            total = 0.0
            for level in range(n_levels):
                effect = 0.0
                for index in range(len(directions)):
                    effect -= (
                        level_thetas[level * len(directions) + index] * directions[index, part]
                    )
                tables[model, part, level] = effect
                total += effect
            tables[model, part, n_levels] = total / n_levels
    return tables


@jit_inner
def load_tile(
    x: np.ndarray,
    y: np.ndarray,
    start: int,
    kernel_design: KernelDesign,
    tile: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Fill `tile` with [features; y] and `codes` from row `start`. Return the number of rows."""
    n_rows = min(TILE_ROWS, len(x) - start)
    tile_x = x[start : start + n_rows]
    load_features(tile_x, kernel_design.features, tile)
    load_response(y[:, start : start + n_rows], tile, len(kernel_design.features))
    if kernel_design.n_levels:
        load_codes(tile_x, kernel_design.code_column, kernel_design.n_levels, codes)
    return n_rows


@jit_inner
def compute_tile_residuals(
    matrix: np.ndarray,
    level_table: np.ndarray,
    tile: np.ndarray,
    codes: np.ndarray,
    residuals: np.ndarray,
    squared_distances: np.ndarray,
    n_rows: int,
) -> None:
    """Write one model's `residuals`, and their squared norms to `squared_distances[0]`."""
    multiply_tile(matrix, tile, residuals, n_rows)
    gather_add(level_table, codes, residuals, n_rows)
    for row in range(0, n_rows, SIMD_WIDTH):
        squared_norm = broadcast(0.0)
        for part in range(len(matrix)):
            residual = load_vector(residuals, part, row)
            squared_norm = multiply_add(squared_norm, residual, residual)
        store_vector(squared_distances, 0, row, squared_norm)


@jit_inner
def _apply_power(values: np.ndarray, exponent: float, n_rows: int) -> None:
    if exponent != 1:
        for row in range(n_rows):
            values[row] = exp(exponent * ln(values[row]))


@jit_kernel
def update_memberships(
    costs: np.ndarray, memberships: np.ndarray, workspace: np.ndarray, loss: Loss, n_rows: int
) -> float:
    """Write the optimal `memberships` of the first `n_rows` rows, and return the objective.

    `costs` holds squared distances on entry, and each model's least-squares weights on exit.
    `workspace` holds four vectors, and the first must be the sample weights. Only ratios to the
    minimum cost are raised to a power, so a fuzzifier near 1 cannot overflow.
    """
    sample_weight = workspace[0]
    min_cost = workspace[1]
    normalizer = workspace[2]
    scale = workspace[3]
    exponent = 1 / (loss.fuzzifier - 1)
    smoothing = loss.smoothing

    for row in range(n_rows):
        min_cost[row] = loss.noise
    for model in range(len(costs)):
        if smoothing > 0:
            for row in range(n_rows):
                costs[model, row] = np.sqrt(costs[model, row] + smoothing * smoothing)
        for row in range(n_rows):
            cost = costs[model, row] if costs[model, row] > _MIN_COST else _MIN_COST
            min_cost[row] = cost if cost < min_cost[row] else min_cost[row]
            costs[model, row] = cost

    for row in range(n_rows):
        normalizer[row] = 0.0
    if loss.noise < np.inf:
        for row in range(n_rows):
            normalizer[row] = min_cost[row] / loss.noise
        _apply_power(normalizer, exponent, n_rows)
    for model in range(len(costs)):
        for row in range(n_rows):
            ratio = min_cost[row] / costs[model, row]
            costs[model, row] = memberships[model, row] = ratio if ratio > 1e-100 else 0.0
        _apply_power(memberships[model], exponent, n_rows)
        for row in range(n_rows):
            normalizer[row] += memberships[model, row]
    for row in range(n_rows):
        normalizer[row] = scale[row] = 1 / normalizer[row]
    _apply_power(scale, loss.fuzzifier - 1, n_rows)

    objective = 0.0
    for row in range(n_rows):
        scale[row] *= sample_weight[row]
        objective += scale[row] * min_cost[row]
    for model in range(len(costs)):
        if smoothing > 0:  # the IRLS weight, from the quadratic majoriser of the absolute loss
            for row in range(n_rows):
                costs[model, row] *= costs[model, row] / (2 * min_cost[row])
        for row in range(n_rows):
            memberships[model, row] *= normalizer[row]
            costs[model, row] *= memberships[model, row] * scale[row]
    return objective


@jit_inner
def accumulate_weighted(
    tile: np.ndarray,
    codes: np.ndarray,
    n_features: int,
    residuals: np.ndarray,
    weights: np.ndarray,
    weighted_tile: np.ndarray,
    cross_products: np.ndarray,
    n_rows: int,
) -> None:
    """Add a tile's products to one model's `cross_products`, weighted by `weights[0]`.

    `weighted_tile` is a workspace with the shape of `tile`.
    """
    zero = broadcast(0.0)
    store_vector(weights, 0, n_rows, zero)  # masks the padding
    for row in range(0, n_rows, SIMD_WIDTH):
        weight = load_vector(weights, 0, row)
        for feature in range(n_features):
            weighted = multiply_add(zero, weight, load_vector(tile, feature, row))
            store_vector(weighted_tile, feature, row, weighted)
        for part in range(len(residuals)):
            weighted = multiply_add(zero, weight, load_vector(residuals, part, row))
            store_vector(weighted_tile, n_features + part, row, weighted)
    n_columns = n_features + len(residuals)
    first_level_row = (n_columns + 3) // 4 * 4
    add_cross_products(weighted_tile[:n_columns], tile[:n_features], cross_products, n_rows)
    if len(cross_products) > first_level_row:
        scatter_add(weighted_tile, n_columns, codes, cross_products[first_level_row:], n_rows)


@jit_kernel
def accumulate_sufficient_statistics(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    kernel_design: KernelDesign,
    thetas: np.ndarray,
    loss: Loss,
    cross_products: np.ndarray,
) -> float:
    """Overwrite `cross_products` with their values at `thetas`, and return the objective."""
    n_models = len(thetas)
    n_features = len(kernel_design.features)
    n_parts = len(y)
    max_rows = min(len(x), TILE_ROWS)
    matrices = build_residual_matrices(kernel_design, thetas)
    level_tables = build_level_tables(kernel_design, thetas)
    codes = np.empty(TILE_ROWS, np.uint32)
    tile = allocate_tile(n_features + n_parts, max_rows)
    weighted_tile = allocate_tile(n_features + n_parts, max_rows)
    # One allocation, split into four views.
    buffer = allocate_tile(_N_WORKSPACE_VECTORS + n_models * (2 + n_parts), max_rows)
    workspace = buffer[:_N_WORKSPACE_VECTORS]
    memberships = buffer[_N_WORKSPACE_VECTORS : _N_WORKSPACE_VECTORS + n_models]
    costs = buffer[_N_WORKSPACE_VECTORS + n_models : _N_WORKSPACE_VECTORS + 2 * n_models]
    residuals = buffer[_N_WORKSPACE_VECTORS + 2 * n_models :]
    cross_products.fill(0.0)
    objective = 0.0
    for start in range(0, len(x), TILE_ROWS):
        n_rows = load_tile(x, y, start, kernel_design, tile, codes)
        for row in range(n_rows):
            workspace[0, row] = w[start + row]
        for model in range(n_models):
            compute_tile_residuals(
                matrices[model],
                level_tables[model],
                tile,
                codes,
                residuals[model * n_parts :],
                costs[model:],
                n_rows,
            )
        objective += update_memberships(costs, memberships, workspace, loss, n_rows)
        for model in range(n_models):
            accumulate_weighted(
                tile,
                codes,
                n_features,
                residuals[model * n_parts : (model + 1) * n_parts],
                costs[model:],
                weighted_tile,
                cross_products[model],
                n_rows,
            )
    return objective


_accumulate_strided = jit_strided(0, 1, 2)(accumulate_sufficient_statistics)


@jit_strided(0, 1)
def _fill_squared_distances(
    x: np.ndarray, y: np.ndarray, kernel_design: KernelDesign, thetas: np.ndarray, out: np.ndarray
) -> None:
    matrices = build_residual_matrices(kernel_design, thetas)
    level_tables = build_level_tables(kernel_design, thetas)
    codes = np.empty(TILE_ROWS, np.uint32)
    tile = allocate_tile(len(kernel_design.features) + len(y), TILE_ROWS)
    residuals = allocate_tile(len(y), TILE_ROWS)
    squared_distances = allocate_tile(len(thetas), TILE_ROWS)
    for start in range(0, len(x), TILE_ROWS):
        n_rows = load_tile(x, y, start, kernel_design, tile, codes)
        for model in range(len(thetas)):
            compute_tile_residuals(
                matrices[model],
                level_tables[model],
                tile,
                codes,
                residuals,
                squared_distances[model:],
                n_rows,
            )
            destination = out[model, start:]
            for row in range(n_rows):
                destination[row] = squared_distances[model, row]
