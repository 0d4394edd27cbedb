"""Detection of collinear terms, which are fixed at zero so that the coefficients are identified."""

from dataclasses import replace
from itertools import compress

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.linear.bounded import build_normal_equations
from fuzzyfit.solvers.linear.design import ZERO, LinearDesign
from fuzzyfit.solvers.linear.gram import BorderedGram
from fuzzyfit.solvers.linear.statistics import SufficientStatistics, compute_sufficient_statistics
from fuzzyfit.solvers.sources import BlockSource

# A term is collinear if regressing it on earlier terms leaves this fraction of its sum of squares.
COLLINEARITY_TOLERANCE = 1e-11
# Two inputs are nearly collinear if 1 - r² is below this, as for a copy rounded to about 3 digits.
CORRELATION_TOLERANCE = 2e-4
MIN_CORRELATION_ROWS = 8  # fewer rows can be that correlated by chance


def drop_collinear_terms(
    design: LinearDesign, source: BlockSource, cross_products: np.ndarray
) -> LinearDesign:
    """Fix at zero each collinear input, and each category's reference level.

    With fuzzy coefficients, a reference level keeps its widths. `cross_products` are those of one
    model over `source`.
    """
    offset = int(design.intercept)  # from a column index to a term index
    categories = [[offset + column for column in columns] for columns in design.schema.levels]
    level_terms = {term for levels in categories for term in levels}
    numeric_terms = [term for term in range(len(design.origin)) if term not in level_terms]
    order = _order_terms(numeric_terms, categories, source.profile.magnitude, offset)

    gram = _compute_center_gram(design, cross_products)
    collinear = _find_collinear_terms(design, gram, order)
    input_terms = numeric_terms[offset:]
    correlated = _find_correlated_terms(design, gram, input_terms)
    # One extreme row can make any columns numerically collinear.
    if collinear - level_terms or correlated:
        downweighted_gram = _compute_downweighted_gram(design, source)
        if collinear - level_terms:
            collinear &= _find_collinear_terms(design, downweighted_gram, order)
        correlated &= _find_correlated_terms(design, downweighted_gram, input_terms)
    if correlated and source.profile.count >= MIN_CORRELATION_ROWS:
        pairs = (pair for pair in sorted(correlated) if collinear.isdisjoint(pair))
        columns = tuple((first - offset, second - offset) for first, second in pairs)
        design = replace(design, correlated=columns)
    if not collinear:
        return design

    dropped_terms = sorted(collinear - level_terms)
    dropped_columns = tuple(term - offset for term in dropped_terms)
    if design.is_free:
        roles = np.where(np.isin(design.terms, list(collinear)), ZERO, design.kernel_design.roles)
        return replace(design.with_roles(roles), dropped=dropped_columns)

    is_fixed = np.isin(design.terms, dropped_terms)
    is_fixed |= np.isin(design.terms, list(collinear)) & design.is_center
    level_partitions = [
        (parent, tuple(levels))
        for levels in categories
        for parent in numeric_terms
        if parent not in dropped_terms
        and _is_sum_of_levels(gram.dense, design.origin, levels, parent)
    ]
    return replace(
        design.with_roles(np.where(is_fixed, ZERO, design.kernel_design.roles)),
        dropped=dropped_columns,
        level_partitions=tuple(level_partitions),
    )


def _order_terms(
    numeric_terms: list[int], categories: list[list[int]], magnitudes: np.ndarray, offset: int
) -> list[int]:
    """Return the elimination order: intercept, dummy variables, numeric inputs, interactions.

    Of collinear terms the last is dropped. That is a category's first level, or a numeric input
    that is constant within levels.
    """
    dummy_terms: list[int] = []
    interaction_terms: list[int] = []
    for levels in categories:
        if all(magnitudes[term - offset] in (0, 1) for term in levels):
            dummy_terms.extend(reversed(levels))
        else:
            interaction_terms.extend(reversed(levels))
    return numeric_terms[:offset] + dummy_terms + numeric_terms[offset:] + interaction_terms


def _compute_center_gram(design: LinearDesign, cross_products: np.ndarray) -> BorderedGram:
    """Return the weighted Gram matrix of the terms, shifted by `design.origin`."""
    if design.is_free:  # the terms are the features
        feature_gram = BorderedGram.from_cross_products(design.kernel_design, cross_products)
        return feature_gram.select_dense(slice(0 if design.intercept else 1, None))
    starts = design.kernel_design.starts
    n_terms = len(design.origin)
    center_indices = np.searchsorted(design.terms, np.arange(n_terms))
    effect_indices = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in center_indices])
    center_design = design.kernel_design._replace(
        starts=np.append(0, np.cumsum(np.diff(starts)[center_indices])),
        effects=design.kernel_design.effects[effect_indices],
        directions=design.directions[:, :1].copy(),
    )
    gram = np.empty((n_terms, n_terms))
    build_normal_equations(center_design, cross_products, gram, np.empty(n_terms))
    return BorderedGram(gram, np.empty((n_terms, 0)), np.empty(0))


def _compute_downweighted_gram(design: LinearDesign, source: BlockSource) -> BorderedGram:
    """Return the Gram matrix with the influence of each row bounded. This takes one pass."""
    n_inputs = len(design.schema.names)
    median = source.profile.median[:n_inputs]
    deviation = source.profile.deviation[:n_inputs]
    scale = np.where(deviation > 0, deviation, np.inf)
    statistics = source.map_reduce(_compute_downweighted_statistics, design, median, scale)
    return _compute_center_gram(design, statistics.cross_products[0])


def _compute_downweighted_statistics(
    block: Block, design: LinearDesign, median: np.ndarray, scale: np.ndarray
) -> SufficientStatistics:
    inputs = block.matrix.select_leading(len(median))
    z_scores = (inputs.uncoded - median[inputs.uncoded_columns]) / scale[inputs.uncoded_columns]
    max_z_scores = np.abs(z_scores).max(axis=1, initial=1.0)
    return compute_sufficient_statistics(
        block.with_weights(max_z_scores**-2), design.kernel_design, np.zeros((1, design.size))
    )


def _get_positions(design: LinearDesign, terms: list[int]) -> list[int]:
    """Return the index of each of `terms` among those that are not coded levels."""
    levels = design.level_terms
    return [term if term < levels.start else term - len(levels) for term in terms]


def _find_collinear_terms(design: LinearDesign, gram: BorderedGram, order: list[int]) -> set[int]:
    """Return the terms that are combinations of earlier ones in `order`."""
    levels = design.level_terms
    terms = [term for term in order if term not in levels]
    positions = _get_positions(design, terms)
    norms = gram.dense.diagonal()
    is_dependent = _find_dependent_columns(gram.schur_complement, norms, positions)
    if not levels:
        return set(compress(terms, is_dependent))
    # A dependence between the levels and earlier terms is resolved by dropping a level.
    n_earlier = order.index(levels[-1])
    is_absorbed = is_dependent[:n_earlier].copy()
    is_dependent[:n_earlier] = _find_dependent_columns(gram.dense, norms, positions[:n_earlier])
    earlier = np.array(positions[:n_earlier], dtype=int)
    absorbed = earlier[is_absorbed & ~is_dependent[:n_earlier]]
    dropped_levels = _select_dropped_levels(gram, earlier[~is_absorbed], absorbed)
    return {*compress(terms, is_dependent), *(levels[level] for level in dropped_levels)}


def _select_dropped_levels(gram: BorderedGram, kept: np.ndarray, absorbed: np.ndarray) -> list[int]:
    """Return the empty levels, and the first level in the relation of each `absorbed` column.

    Each of those columns is a combination of the `kept` columns and the levels.
    """
    schur_complement = gram.schur_complement
    slopes = np.linalg.solve(
        schur_complement[np.ix_(kept, kept)], schur_complement[np.ix_(kept, absorbed)]
    )
    relations = gram.level_means[absorbed] - slopes.T @ gram.level_means[kept]
    dropped = np.flatnonzero(gram.level_weights <= 0).tolist()
    for _ in absorbed:  # Gaussian elimination, with the levels in order
        is_involved = (np.abs(relations) > 1e-6).any(axis=0)
        if not is_involved.any():
            break
        level = int(is_involved.argmax())
        pivot_row = relations[np.abs(relations[:, level]).argmax()]
        relations = relations - np.outer(relations[:, level] / pivot_row[level], pivot_row)
        dropped.append(level)
    return dropped


def _find_dependent_columns(gram: np.ndarray, norms: np.ndarray, order: list[int]) -> np.ndarray:
    """Return whether each pivot of Gaussian elimination in `order` is negligible beside `norms`."""
    schur_complement = gram[order][:, order]
    is_dependent = np.zeros(len(order), dtype=bool)
    for index, column in enumerate(order):
        pivot = schur_complement[index, index]
        if pivot > COLLINEARITY_TOLERANCE * norms[column] > 0:
            pivot_row = schur_complement[index, index + 1 :]
            schur_complement[index + 1 :, index + 1 :] -= pivot_row[:, None] * (pivot_row / pivot)
        else:
            is_dependent[index] = True
    return is_dependent


def _find_correlated_terms(
    design: LinearDesign, bordered_gram: BorderedGram, terms: list[int]
) -> set[tuple[int, int]]:
    """Return the pairs of `terms` that are nearly collinear, the earlier term first."""
    if len(terms) < 2:
        return set()
    gram = bordered_gram.dense
    if design.intercept:
        gram = gram - gram[0, :, None] * (gram[0] / gram[0, 0])
    positions = _get_positions(design, terms)
    covariance = gram[positions][:, positions]
    scales = np.sqrt(np.abs(covariance.diagonal()))
    is_correlated = np.abs(covariance) > (1 - CORRELATION_TOLERANCE / 2) * scales * scales[:, None]
    pairs = zip(*is_correlated.nonzero())
    return {(terms[first], terms[second]) for first, second in pairs if first < second}


def _is_sum_of_levels(gram: np.ndarray, origin: np.ndarray, levels: list[int], parent: int) -> bool:
    """Return whether the columns of the terms `levels` sum to the column of the term `parent`."""
    contrast = np.zeros(len(gram))
    contrast[levels] = 1.0
    contrast[parent] = -1.0
    contrast[0] -= origin[parent]
    return bool(contrast @ gram @ contrast < COLLINEARITY_TOLERANCE * gram[levels, levels].sum())
