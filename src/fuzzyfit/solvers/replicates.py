"""Tests of whether equal rows are copies, and whether rows with equal inputs share an error.

They take a sample of distinct rows, whose weights count the copies. The unit of the weights does
not matter.
"""

import numpy as np
from scipy.special import fdtrc, pdtrc

from fuzzyfit.solvers.blocks import Block

SIGNIFICANCE = 0.01
MIN_INTRACLASS_CORRELATION = 0.02  # a large table makes any lack of fit significant
MIN_TIE_RATIO = 4.0  # of observed ties to those expected by chance
MIN_ROUGHNESS = 1.3
MEDIAN_CHI_SQUARED = 0.455
MIN_RESIDUAL_DOF = 4
MAX_CELLS = 400
MAX_POLYNOMIAL_INPUTS = 6
MAX_SMALLEST_COUNT = 1000
RELATIVE_TOLERANCE = 1e-9


def standardize_columns(x: np.ndarray) -> np.ndarray:
    """Return the columns that vary, with mean 0 and variance 1."""
    spans = np.ptp(x, axis=0)
    deviations = x[:, spans > 0]
    deviations -= deviations.mean(axis=0)
    deviations /= spans[spans > 0]  # the squares could underflow
    deviations /= np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / len(x))
    return deviations


def compute_basis(features: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return an orthonormal basis of a constant and `features`, with rows scaled by √weights."""
    design = np.column_stack([np.ones(len(features)), features])
    if weights is not None:
        design *= np.sqrt(weights)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    is_kept = eigenvalues > 1e-11 * eigenvalues[-1]
    return design @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]))


def remove_projection(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


def select_response(block: Block) -> np.ndarray | None:
    """Return the first part of the response that varies, standardised, or None."""
    for part in block.y:
        if part.min() < part.max():
            return standardize_columns(part[:, None])[:, 0]
    return None


def convert_to_counts(weights: np.ndarray) -> np.ndarray:
    """Return the smallest whole numbers in proportion to `weights`, or else their ratios."""
    ratios = weights / np.maximum(weights.min(), 1e-12 * weights.max())
    ratios = ratios.clip(min=1)
    multiples = np.arange(1, MAX_SMALLEST_COUNT + 1)[:, None] * np.unique(ratios)[:12]
    is_whole = (np.abs(multiples - multiples.round()) < 1e-7).all(axis=1)
    return ratios * (is_whole.argmax() + 1)


def are_ties_chance(sample: Block, cells: np.ndarray) -> bool:
    """Return whether the response is coarse enough to explain the rows that are equal.

    `cells` has a code for each row, which rows with equal inputs share.
    """
    y = select_response(sample) if sample.w.min() < sample.w.max() else None
    if y is None:
        return False
    counts = convert_to_counts(sample.w)
    n_tied_pairs = _count_pairs(counts)
    n_cell_pairs = _count_pairs(np.bincount(cells, counts))
    n_expected = n_cell_pairs * _estimate_tie_probability(y, cells, counts)
    if n_tied_pairs > 0.999 * n_cell_pairs:  # no two rows with equal inputs differ
        return False
    if n_tied_pairs < MIN_TIE_RATIO * n_expected:
        return True
    return bool(pdtrc(n_tied_pairs - 1, n_expected) > SIGNIFICANCE)


def _count_pairs(counts: np.ndarray) -> float:
    return float(counts @ (counts - 1)) / 2


def _estimate_tie_probability(y: np.ndarray, cells: np.ndarray, counts: np.ndarray) -> float:
    """Estimate the probability that two independent rows with equal inputs are equal."""
    values, value_codes = np.unique(y.round(9), return_inverse=True)
    resolution = np.diff(values).min()
    # Within a cell, the scatter is the noise, whatever the shape of the regression.
    _, _, within_squares = _summarize_cells(y, cells, counts)
    variance = within_squares / max(counts.sum() - cells.max() - 1, 1)
    by_rounding = resolution / max(2 * np.sqrt(np.pi * variance), resolution)
    # A floor or a ceiling makes rows tie in different cells too.
    n_shared = _count_pairs(np.bincount(value_codes, counts)) - _count_pairs(counts)
    n_pairs = _count_pairs(counts.sum(keepdims=True)) - _count_pairs(counts)
    return max(by_rounding, n_shared / n_pairs)


def _summarize_cells(
    y: np.ndarray, cells: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each cell's size and mean, and the sum of squares within the cells."""
    sizes = np.bincount(cells, counts)
    means = np.bincount(cells, counts * y) / sizes
    return sizes, means, float(counts @ np.square(y - means[cells]))


def has_cell_effects(
    sample: Block, cells: np.ndarray, has_chance_ties: bool, n_coefficients: int
) -> bool:
    """Return whether rows with equal inputs share an error that no smooth function explains."""
    n_cells = int(cells.max()) + 1
    y = select_response(sample)
    if y is None or not 2 * n_coefficients + 4 <= n_cells < len(sample):
        return False
    counts = convert_to_counts(sample.w) if has_chance_ties else np.ones(len(sample))
    sizes, means, within_squares = _summarize_cells(y, cells, counts)
    within_dof = counts.sum() - n_cells
    variance = max(within_squares / within_dof, RELATIVE_TOLERANCE**2)

    # The cells with most rows carry the evidence. The sample's order is random.
    _, first_rows = np.unique(cells, return_index=True)
    selected = np.lexsort((first_rows, -sizes))[: max(MAX_CELLS, 4 * n_coefficients)]
    inputs = sample.matrix[first_rows[selected]]
    x = standardize_columns(inputs.uncoded)
    sizes = sizes[selected]
    # Centring within coded levels replaces their indicators, whose span includes the constant.
    n_levels = int(np.count_nonzero(inputs.sum_by_level()))
    n_indicators = n_levels if n_levels > 1 else 0
    n_inputs = x.shape[1] + n_indicators
    centered_means = inputs.center_within_levels(means[selected, None], sizes)[:, 0]
    scaled_means = centered_means * np.sqrt(sizes)
    for features in _list_trend_features(x, n_inputs):
        basis = compute_basis(inputs.center_within_levels(features, sizes), sizes)
        between_dof = len(x) - basis.shape[1] - max(n_levels - 1, 0)
        if between_dof < MIN_RESIDUAL_DOF:
            break
        residuals = remove_projection(scaled_means, basis)
        ratio = residuals @ residuals / between_dof / variance
        correlation = (ratio - 1) / (ratio - 1 + sizes.mean())
        is_significant = fdtrc(between_dof, within_dof, ratio) < SIGNIFICANCE
        if not is_significant or correlation < MIN_INTRACLASS_CORRELATION:
            return False
    if n_inputs > MAX_POLYNOMIAL_INPUTS:  # no cell has near neighbours
        return True
    # Random effects make the roughness about equal to the F ratio. A jump raises only the ratio.
    min_roughness = max(MIN_ROUGHNESS, ratio**0.4)
    return bool(_compute_roughness(x, means[selected], variance / sizes) > min_roughness)


def _list_trend_features(x: np.ndarray, n_inputs: int) -> list[np.ndarray]:
    """Return nested sets of features: linear, with squares, with products and with cubes."""
    if n_inputs > MAX_POLYNOMIAL_INPUTS:
        return [x, np.hstack([x, x**2])]
    first, second = np.triu_indices(x.shape[1], 1)
    terms = [x, x**2, x[:, first] * x[:, second], x**3]
    return [np.hstack(terms[:count]) for count in range(1, len(terms) + 1)]


def _compute_roughness(x: np.ndarray, means: np.ndarray, variances: np.ndarray) -> float:
    """Compare each cell's mean with a linear fit to its neighbours. Noise alone gives about 1.

    A jump or a bend affects few cells, so it does not move the median. Random effects do.
    """
    norms = np.square(x).sum(axis=1)
    distances = (norms[:, None] + norms - 2 * x @ x.T).round(9)
    np.fill_diagonal(distances, np.inf)
    neighbors = np.argsort(distances, axis=1, kind="stable")[:, : 2 * x.shape[1]]
    offsets = x[neighbors] - x[:, None]
    design = np.concatenate([np.ones((*neighbors.shape, 1)), offsets], axis=2)
    ridge = np.diag([0.0, *[1e-6] * x.shape[1]])
    transposed = design.transpose(0, 2, 1)
    smoother = np.linalg.solve(transposed @ design + ridge, transposed)[:, 0]
    errors = means - (smoother * means[neighbors]).sum(axis=1)
    error_variances = variances + (smoother**2 * variances[neighbors]).sum(axis=1)
    return float(np.median(errors**2 / error_variances)) / MEDIAN_CHI_SQUARED
