"""Batches of exact least-squares refits, each one bounded step from a known solution.

Cross-validation subtracts a fold's cross-products from those of the dataset (downdating). The
bootstrap changes the sample weights. A subset is fitted from the cross-products of its own rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fuzzyfit.jit import jit_strided
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.linear.bounded import solve_bounded_step
from fuzzyfit.solvers.linear.design import KernelDesign, LinearDesign, get_kernel_x
from fuzzyfit.solvers.linear.gram import BorderedGram
from fuzzyfit.solvers.linear.least_squares import LinearFit, fit_least_squares, prepare_design
from fuzzyfit.solvers.linear.shrinkage import select_small_table
from fuzzyfit.solvers.linear.statistics import (
    SQUARED_LOSS,
    Loss,
    accumulate_sufficient_statistics,
    compute_squared_distances,
    get_cross_product_shape,
)
from fuzzyfit.solvers.linear.width_columns import expand_block, expand_inputs, expand_source
from fuzzyfit.solvers.sources import ArraySource

_MAX_CHUNK_ELEMENTS = 2**19


@dataclass(frozen=True)
class RefitProblem:
    """A least-squares `fit` to `source`. `block` has the same columns, and rows of zero weight."""

    fit: LinearFit
    source: ArraySource
    block: Block


def prepare_refits(block: Block, schema: Schema, options: dict[str, Any]) -> RefitProblem | None:
    """Fit least squares with the design `options`, as the start of closed-form refits.

    Return None if a refit to half of the rows could penalise cross terms: it must choose its own
    penalties, so the closed form would not be exact.
    """
    if options["spread_model"] != "free":
        block = block.with_x(block.x)
        schema = replace(schema, coded=block.coded)
    source = ArraySource(block, schema)
    if options["spread_model"] == "free" and schema.fuzzy:
        source = cast(ArraySource, expand_source(source))
        if select_small_table(source, size_factor=2) is not None:
            return None
        inputs = expand_inputs(schema.get_inputs(block), source.schema)
        block = replace(expand_block(block, schema, source.schema), stored=inputs.stored)
    return RefitProblem(
        fit_least_squares(source, *prepare_design(source, **options)), source, block
    )


def fit_subsets(
    block: Block,
    kernel_design: KernelDesign,
    subsets: np.ndarray,
    initial_theta: np.ndarray,
    prior_cross_products: np.ndarray,
) -> np.ndarray:
    """Fit each subset of row indices in `subsets` (n_subsets, subset_size). Return the thetas.

    A parameter that a subset does not identify, such as that of an absent level, stays at
    `initial_theta`. `prior_cross_products` is added to each subset's own, and shrinks towards it.
    """
    n_subsets, subset_size = subsets.shape
    thetas = np.tile(initial_theta, (n_subsets, 1))
    stacked = block[subsets.ravel()]
    weights = np.ones((1, len(stacked)))
    row_ranges = subset_size * (np.arange(n_subsets)[:, None] + [0, 1])
    _refit_models(stacked, weights, row_ranges, kernel_design, prior_cross_products, 1.0, thetas)
    return thetas


def fit_reweighted(fit: LinearFit, block: Block, weights: np.ndarray) -> np.ndarray:
    """Refit with `weights` (n_models, n_rows). Return coefficients (n_models, n_parts, n_terms)."""
    design = fit.design
    thetas = np.tile(fit.theta, (len(weights), 1))
    row_ranges = np.tile([0, len(block)], (len(weights), 1))
    zeros = np.zeros(get_cross_product_shape(design.kernel_design))
    _refit_models(block, weights, row_ranges, design.kernel_design, zeros, 1.0, thetas)
    if design.level_partitions or len(thetas) < design.size:
        return np.array([design.to_coefficients(theta) for theta in thetas])
    # Without categorical inputs, the coefficients are linear in theta.
    term_indicators = np.equal.outer(design.terms, np.arange(len(design.origin)))
    loading_tensor = design.loadings[:, :, None] * term_indicators[:, None]
    coefficients = np.tensordot(thetas, loading_tensor, axes=1)
    for part_coefficients in coefficients.transpose(1, 0, 2)[design.shifted_parts]:
        part_coefficients[:, 0] -= part_coefficients @ design.origin
    return coefficients


def predict_left_out(
    fit: LinearFit, cross_products: np.ndarray, block: Block, fold_labels: np.ndarray
) -> np.ndarray:
    """Return the out-of-fold predictions of `block`, of shape (n_parts, n_rows).

    `block` holds complete folds, each contiguous, and `fold_labels` gives each row's fold.
    `cross_products` are those of the whole dataset at `fit.theta`.
    """
    design = fit.design
    boundaries = np.flatnonzero(np.diff(fold_labels, prepend=-1, append=-1))
    row_ranges = np.column_stack([boundaries[:-1], boundaries[1:]])
    thetas = np.tile(fit.theta, (len(row_ranges), 1))
    weights = block.w[None]
    _refit_models(block, weights, row_ranges, design.kernel_design, cross_products, -1.0, thetas)
    matrices = design.compute_prediction_matrices(thetas)
    model_indices = np.repeat(np.arange(len(row_ranges)), np.diff(boundaries))
    parts = np.empty_like(block.y)
    feature_matrices = matrices[:, :, : len(design.kernel_design.features)]
    for chunk, features in _iterate_feature_chunks(design, block):
        parts[:, chunk] = np.einsum("rpf,fr->pr", feature_matrices[model_indices[chunk]], features)
    if design.level_terms:
        parts += matrices[model_indices, :, feature_matrices.shape[2] + block.matrix.codes].T
    return design.schema.kind.project(parts)


def find_pivotal_folds(
    fit: LinearFit, cross_products: np.ndarray, block: Block, fold_labels: np.ndarray
) -> np.ndarray:
    """Return a mask of the folds that need a full refit. There are at most a few per feature.

    Such a fold has a leverage near 1 or most of the residual sum of squares, so downdating would
    cause catastrophic cancellation.
    """
    kernel_design = fit.design.kernel_design
    gram = BorderedGram.from_cross_products(kernel_design, cross_products)
    whitening = compute_inverse_root(gram.schur_complement, gram.dense.diagonal())
    leverage = np.empty(len(block))
    for chunk, features in _iterate_feature_chunks(fit.design, block):
        leverage[chunk] = gram.compute_leverages(whitening, features, block.matrix.codes[chunk])
    has_high_leverage = np.bincount(fold_labels, leverage * block.w) > 0.9
    has_unseen_level = (block.w == 0) & (leverage * block.w.max() > 1e9)
    has_high_leverage[fold_labels[has_unseen_level]] = True
    losses = compute_squared_distances(block, kernel_design, fit.theta[None])[0] * block.w
    dominates_loss = np.bincount(fold_labels, losses) > 0.5 * losses.sum()
    return has_high_leverage | dominates_loss


def compute_inverse_root(gram: np.ndarray, diagonal: np.ndarray | None = None) -> np.ndarray:
    """Return W such that W'W is the inverse of `gram`. It is large but finite in the null space.

    For a Schur complement, `diagonal` is that of the original matrix, to which rounding relates.
    """
    scales = np.sqrt(np.diag(gram) if diagonal is None else diagonal)
    scales[scales == 0] = 1e-6
    eigenvalues, eigenvectors = np.linalg.eigh(gram / scales / scales[:, None])
    return eigenvectors.T / scales / np.sqrt(np.maximum(eigenvalues, 1e-13))[:, None]


def _iterate_feature_chunks(
    design: LinearDesign, block: Block
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of rows with their feature values, of shape (n_features, n_rows)."""
    n_features = len(design.kernel_design.features)
    identity = np.eye(n_features, n_features + len(design.level_terms))
    chunk_size = _MAX_CHUNK_ELEMENTS // (len(identity) * len(block.y)) + 1
    for start in range(0, len(block), chunk_size):
        chunk = slice(start, start + chunk_size)
        yield chunk, design.apply(identity, block.matrix[chunk])


def _refit_models(
    block: Block,
    weights: np.ndarray,
    row_ranges: np.ndarray,
    kernel_design: KernelDesign,
    base: np.ndarray,
    sign: float,
    thetas: np.ndarray,
) -> None:
    """Update each of `thetas` in place to the optimum for `base + sign * cross_products`.

    Each model's cross-products are over its (start, stop) in `row_ranges`. `weights` has shape
    (n_models, n_rows), or (1, n_rows) to broadcast.
    """
    x = get_kernel_x(block, kernel_design)
    _run_refits(x, block.y, weights, row_ranges, kernel_design, base, sign, thetas, SQUARED_LOSS)


@jit_strided(0, 1, 2)
def _run_refits(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    row_ranges: np.ndarray,
    kernel_design: KernelDesign,
    base: np.ndarray,
    sign: float,
    thetas: np.ndarray,
    loss: Loss,
) -> None:
    cross_products = np.empty((1, base.shape[0], base.shape[1]))
    scales = np.empty(thetas.shape[1])
    for model in range(len(thetas)):
        row_slice = slice(row_ranges[model, 0], row_ranges[model, 1])
        accumulate_sufficient_statistics(
            x[row_slice],
            y[:, row_slice],
            weights[model % len(weights), row_slice],
            kernel_design,
            thetas[model : model + 1],
            loss,
            cross_products,
        )
        for i in range(base.shape[0]):
            for j in range(base.shape[1]):
                cross_products[0, i, j] = base[i, j] + sign * cross_products[0, i, j]
        solve_bounded_step(kernel_design, cross_products[0], thetas[model], scales)
