"""The ridge on the cross terms of fuzzy inputs, with its penalty estimated from the data.

A cross term is an input's width in the centre's equation, or a fuzzy input's centre in a width's
equation. On small tables these add more variance than they remove bias. The penalty gives the
posterior mean of the degrees of freedom under a normal prior on the standardised cross terms.
Unlike the minimiser of a leave-one-out error, it is a smooth function of the data.
"""

import numpy as np

from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.linear.design import ZERO, LinearDesign
from fuzzyfit.solvers.linear.width_columns import get_width_columns
from fuzzyfit.solvers.sampling import compute_row_keys
from fuzzyfit.solvers.sources import ArraySource, BlockSource

# With more distinct rows than this, useless cross terms add under 0.25% to the prediction error.
MAX_ROWS_PER_WIDTH_COLUMN = 200
MAX_ROWS = 4000
# The log-uniform prior of the penalty, for columns with a unit sum of squares.
_PENALTY_GRID = np.logspace(-24, 2.5, 81)
_EXACT_FIT_TOLERANCE = 1e-22


def shrink_cross_terms(design: LinearDesign, source: BlockSource) -> LinearDesign:
    """Add penalties to `design`, if it is free, has width columns, and `source` is small."""
    sample = select_small_table(source) if design.is_free else None
    if sample is None:
        return design
    return design.with_penalties(compute_cross_term_penalties(design, sample))


def select_small_table(source: BlockSource, size_factor: int = 1) -> Block | None:
    """Return all distinct rows with their total weights, or None if no cross term is penalised.

    `size_factor` multiplies the row limit.
    """
    max_rows = size_factor * _get_row_limit(source.schema)
    if max_rows == 0:
        return None
    if isinstance(source, ArraySource) and len(source.block) > max_rows:
        # The first rows usually prove that the table is large, which saves a pass.
        keys = compute_row_keys(source.block[: 2 * max_rows], source.profile.magnitude, 0)
        if len(np.unique(keys)) > max_rows:
            return None
    sample = source.sample(max_rows + 1, 0)
    return sample if len(sample) <= max_rows else None


def compute_cross_term_penalties(design: LinearDesign, sample: Block) -> np.ndarray:
    """Return `KernelDesign.penalties` for a fit to the distinct rows of `sample`.

    The penalties are proportional to the sample weights, which may be memberships or robust ones.
    """
    kernel_design = design.kernel_design
    n_terms = len(design.origin)
    penalties = np.zeros((n_terms, len(design.directions)))
    is_active = kernel_design.roles.reshape(penalties.shape)[:, 0] != ZERO
    is_width, is_fuzzy_center = _find_cross_terms(design, is_active)
    if not is_width.any():
        return penalties.ravel()

    columns = sample.x - design.origin[int(design.intercept) :]
    if design.intercept:
        columns -= sample.w @ columns / sample.w.sum()
        columns = np.column_stack([np.ones(len(sample)), columns])
    roots = np.sqrt(sample.w)[:, None]
    columns *= roots
    sums_of_squares = np.square(columns).sum(axis=0)
    is_active &= sums_of_squares > 0
    columns[:, is_active] /= np.sqrt(sums_of_squares[is_active])
    responses = _compute_direction_coordinates(design, sample.y) * roots
    for is_cross, directions in ((is_width, slice(1)), (is_fuzzy_center, slice(1, None))):
        is_cross = is_cross & is_active
        if is_cross.any() and responses[:, directions].size:
            unit_penalties = _estimate_penalties(
                columns[:, is_active & ~is_cross],
                columns[:, is_cross],
                responses[:, directions],
                sample.groups,
            )
            penalties[is_cross, directions] = np.outer(sums_of_squares[is_cross], unit_penalties)
    return penalties.ravel()


def _get_row_limit(schema: Schema) -> int:
    return min(MAX_ROWS_PER_WIDTH_COLUMN * len(get_width_columns(schema)), MAX_ROWS)


def _find_cross_terms(design: LinearDesign, is_active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the terms that are estimated widths, and of those widths' centres."""
    width_columns = get_width_columns(design.schema)
    is_width = np.zeros(len(is_active), bool)
    is_fuzzy_center = np.zeros(len(is_active), bool)
    for term, column in enumerate(width_columns, len(is_active) - len(width_columns)):
        if is_active[term]:
            is_width[term] = True
            is_fuzzy_center[int(design.intercept) + column.input] = True
    return is_width, is_fuzzy_center


def _compute_direction_coordinates(design: LinearDesign, y: np.ndarray) -> np.ndarray:
    """Return the response of each direction's regression (n_rows, n_directions), in any units."""
    directions = design.kernel_design.directions
    projection = np.linalg.solve(
        directions @ directions.T, directions @ design.kernel_design.metric
    )
    if design.intercept:
        y = y - y[:, :1]
    coordinates = (projection @ y).T
    magnitudes = np.abs(coordinates).max(axis=0)
    return coordinates / np.where(magnitudes > 0, magnitudes, 1.0)


def _estimate_penalties(
    main_columns: np.ndarray,
    cross_columns: np.ndarray,
    responses: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Return the penalty on `cross_columns` for each column of `responses`. An exact fit has 0."""
    n_rows, n_main = main_columns.shape
    basis, triangle = np.linalg.qr(np.hstack([main_columns, cross_columns]))
    if n_rows <= triangle.shape[1]:
        return np.zeros(responses.shape[1])
    coordinates = basis.T @ responses
    residuals = responses - basis @ coordinates
    residual_sums = np.square(residuals).sum(axis=0)
    is_exact = residual_sums <= _EXACT_FIT_TOLERANCE * np.square(responses).sum(axis=0)
    residual_sums[is_exact] = 1.0

    rotation, singular_values, _ = np.linalg.svd(triangle[n_main:, n_main:])
    shrinkage = _PENALTY_GRID[:, None] / (_PENALTY_GRID[:, None] + singular_values**2)
    penalized_sums = residual_sums + shrinkage @ np.square(rotation.T @ coordinates[n_main:])
    n_effective = (n_rows - n_main) / _compute_design_effects(basis[:, n_main:], residuals, groups)
    log_likelihoods = np.log(shrinkage).sum(axis=1)[:, None] - n_effective * np.log(penalized_sums)
    posterior = np.exp((log_likelihoods - log_likelihoods.max(axis=0)) / 2)

    removed_degrees = shrinkage.sum(axis=1)
    mean_removed = removed_degrees @ posterior / posterior.sum(axis=0)
    log_penalties = np.interp(np.log(mean_removed), np.log(removed_degrees), np.log(_PENALTY_GRID))
    return np.where(is_exact, 0.0, np.exp(log_penalties))


def _compute_design_effects(
    basis: np.ndarray, residuals: np.ndarray, groups: np.ndarray | None
) -> np.ndarray | float:
    """Return the factor by which `groups` inflate the cross terms' variance, for each response."""
    if groups is None:
        return 1.0
    labels, codes = np.unique(groups, return_inverse=True)
    scores = basis[:, :, None] * residuals[:, None]
    group_scores = np.zeros((len(labels), *scores.shape[1:]))
    np.add.at(group_scores, codes, scores)
    row_variances = np.maximum(np.square(scores).sum(axis=(0, 1)), np.finfo(float).tiny)
    return np.maximum(np.square(group_scores).sum(axis=(0, 1)) / row_variances, 1.0)
