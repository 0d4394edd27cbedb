"""A high-breakdown crisp regression, by elemental subsets and concentration steps as in FAST-LTS.

Dense clusters and leverage points can attract the search, so they are screened out of it. The
caller readmits those that agree with the result.
"""

from math import ceil, log
from typing import Any

import numpy as np

from fuzzyfit.jit import jit_allocating, jit_kernel
from fuzzyfit.solvers.kernels.simd import SIMD_WIDTH
from fuzzyfit.solvers.kernels.tiles import add_cross_products, get_padded_size, scatter_add
from fuzzyfit.solvers.linear.cholesky import (
    DAMPING,
    eliminate_levels,
    factorize_subset,
    solve_bordered,
)
from fuzzyfit.solvers.linear.gram import TermMatrix
from fuzzyfit.solvers.weighted import (
    compute_effective_size,
    compute_weighted_quantile,
    compute_weighted_quantiles,
    select_weighted_quantile,
)

MIN_SEARCH_ROWS = 300
SEARCH_ROWS_PER_TERM = 15
MAX_SUBSETS = 120
FAILURE_PROBABILITY = 1e-4  # that every elemental subset contains an outlier
LAD_ITERATIONS = 15  # of IRLS for least absolute deviations (LAD)
MIN_INLIER_FRACTION = 0.55  # of the total weight

NEIGHBOR_FRACTION = 1 / 16  # of the total weight, in a row's neighbourhood
MAX_NEIGHBOR_ROWS = 300  # the rows that count as neighbours
RADIUS_ROWS = 48  # the rows from which the reference radius is estimated
# A neighbourhood is part of a dense cluster if it meets both ratios to the reference one.
MIN_DENSITY_RATIO = 10
MAX_RADIUS_RATIO = 0.6


class HighBreakdownRegression:
    """Regressions on one matrix of `terms`, whose samples are in random order.

    An elemental subset nearly always lacks some level of a category. So subsets determine only the
    coefficients of continuous terms. Those of discrete terms, which have no leverage points, come
    from least absolute deviations.
    """

    def __init__(self, terms: TermMatrix, weights: np.ndarray, intercept: bool, seed: int) -> None:
        x = terms.dense
        medians = compute_weighted_quantiles(x, weights)[:, None]
        is_extreme = (x == x.min(axis=1)[:, None]) | (x == x.max(axis=1)[:, None])
        is_binary = is_extreme.all(axis=1)
        weight_at_median = (x == medians) @ weights
        self.is_continuous = ~is_binary & (weight_at_median < 0.5 * weights.sum())
        self.is_discrete = ~self.is_continuous
        self.intercept = intercept
        self.seed = seed
        self.terms = terms.with_dense(x - medians * self.is_continuous[:, None] if intercept else x)
        self.n_search_rows = max(MIN_SEARCH_ROWS, SEARCH_ROWS_PER_TERM * terms.n_terms)

    def compute_screening_weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `weights`, with 0 for rows that are screened out or are past `n_search_rows`."""
        head = slice(self.n_search_rows)
        continuous_x = self.terms.dense[self.is_continuous, head]
        is_retained = _screen_rows(continuous_x, y[head], weights[head], self.terms.n_terms)
        screening_weights = np.zeros(len(weights))
        screening_weights[head] = weights[head] * is_retained
        return screening_weights

    def find_rows_in_range(self, screening_weights: np.ndarray) -> np.ndarray:
        """Return a mask of the rows in the bounding box of the retained rows' continuous terms."""
        x = self.terms.dense[self.is_continuous]
        retained_x = x[:, screening_weights > 0]
        lower = retained_x.min(axis=1)[:, None]
        upper = retained_x.max(axis=1)[:, None]
        return ((x >= lower) & (x <= upper)).all(axis=0)

    def compute_residuals(
        self, y: np.ndarray, weights: np.ndarray, screening_weights: np.ndarray
    ) -> np.ndarray:
        """Return all rows' residuals from a fit with `screening_weights`.

        The other rows contribute only to the coefficients of discrete terms.
        """
        terms = self.terms
        indices = np.flatnonzero(screening_weights)[: self.n_search_rows]
        if self.intercept:
            y = y - compute_weighted_quantiles(y[None], screening_weights)[0]
        search_terms = terms.select_rows(indices)
        coef = self._search_coefficients(search_terms, y[indices], screening_weights[indices])
        residuals = y - terms.predict(coef)
        n_discrete = self.is_discrete.sum() + terms.n_levels
        if n_discrete > self.intercept:
            discrete_terms = terms.with_dense(terms.dense[self.is_discrete])
            was_screened = np.arange(len(weights)) < self.n_search_rows
            lad_weights = screening_weights + weights * np.where(was_screened, 1e-3, 1.0)
            offsets = np.zeros((1, n_discrete))
            _refine_candidates(
                discrete_terms, residuals, lad_weights, offsets, LAD_ITERATIONS, trim=False
            )
            residuals -= discrete_terms.predict(offsets[0])
        return residuals

    def _search_coefficients(self, x: TermMatrix, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Refine a shrinking set of candidates: the LAD fit and the best elemental fits."""
        candidates = np.zeros((1, x.n_terms))
        _refine_candidates(x, y, weights, candidates, LAD_ITERATIONS, trim=False)
        if self.is_continuous.any():
            elemental_fits = self._fit_elemental_subsets(x, y, candidates[0])
            losses = _refine_candidates(x, y, weights, elemental_fits, n_iter=0)
            candidates = np.vstack([candidates, _select_best(elemental_fits, losses, 9)])
            losses = _refine_candidates(x, y, weights, candidates, n_iter=2)
            candidates = _select_best(candidates, losses, 3)
        losses = _refine_candidates(x, y, weights, candidates, n_iter=5)
        return _select_best(candidates, losses, 1)[0]

    def _fit_elemental_subsets(
        self, x: TermMatrix, y: np.ndarray, lad_coef: np.ndarray
    ) -> np.ndarray:
        """Return exact fits to random subsets, each with one row per free coefficient."""
        is_free = self.is_continuous.copy()
        is_free[0] |= self.intercept
        subset_size = int(is_free.sum())
        n_required = ceil(-log(FAILURE_PROBABILITY) / MIN_INLIER_FRACTION**subset_size)
        n_subsets = min(n_required, MAX_SUBSETS)
        rng = np.random.default_rng(self.seed)
        subsets = rng.integers(len(y), size=(n_subsets, subset_size))
        subset_x = x.dense[is_free].T[subsets]
        grams = subset_x.transpose(0, 2, 1) @ subset_x
        diagonals = np.einsum("kii->ki", grams)
        diagonals += 1e-9 * diagonals + 1e-300  # a singular subset gives a poor fit, not an error
        lad_residuals = y - x.predict(lad_coef)
        rhs = subset_x.transpose(0, 2, 1) @ lad_residuals[subsets][..., None]
        coefs = np.tile(lad_coef, (n_subsets, 1))
        coefs[:, np.flatnonzero(is_free)] += np.linalg.solve(grams, rhs)[..., 0]
        return coefs


def compute_coverage(n_samples: float, n_terms: int) -> float:
    """Return h / n of least trimmed squares: the fraction with the maximum breakdown point."""
    return min((n_samples + n_terms + 1) / (2 * n_samples), 1.0)


def _select_best(candidates: np.ndarray, losses: np.ndarray, n_best: int) -> np.ndarray:
    return candidates[np.argsort(losses, kind="stable")[:n_best]]


def _refine_candidates(
    x: TermMatrix,
    y: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    n_iter: int,
    trim: bool = True,
) -> np.ndarray:
    """Run IRLS in place on each of `candidates`. Return the norms of their winsorised residuals.

    With `trim`, large residuals get weight 0. Without it, the loss is nearly the absolute one.
    """
    n_terms, n_samples = x.dense.shape
    augmented = np.zeros((get_padded_size(n_terms + 1), n_samples + SIMD_WIDTH))
    augmented[:n_terms, :n_samples] = x.dense
    augmented[n_terms, :n_samples] = y
    losses = np.empty(len(candidates))
    coverage = compute_coverage(compute_effective_size(weights), x.n_terms) if trim else 0.5
    codes = x.codes.astype(np.uint32)
    _reweight_candidates(
        augmented, codes, x.n_levels, weights, candidates, coverage, n_iter, trim, losses
    )
    return losses


@jit_kernel
def _reweight_candidates(
    augmented: np.ndarray,
    codes: np.ndarray,
    n_levels: int,
    sample_weight: np.ndarray,
    candidates: np.ndarray,
    coverage: float,
    n_iter: int,
    trim: bool,
    losses: np.ndarray,
) -> None:
    """`augmented` is [dense terms; y], padded with zeros for SIMD."""
    n_terms = candidates.shape[1] - n_levels
    n_samples = len(sample_weight)
    padded_size = len(augmented)
    residuals = np.empty(n_samples)
    abs_residuals = np.empty(n_samples)
    weights = np.empty(n_samples)
    weighted = np.zeros(augmented.shape)
    gram = np.empty((padded_size, padded_size))
    level_sums = np.empty((n_levels + 1, padded_size + 1))
    for candidate in range(len(candidates)):
        for iteration in range(n_iter + 1):
            for row in range(n_samples):
                residuals[row] = augmented[n_terms, row]
            for term in range(n_terms):
                coefficient = candidates[candidate, term]
                for row in range(n_samples):
                    residuals[row] -= coefficient * augmented[term, row]
            for row in range(n_samples if n_levels else 0):
                if codes[row] < n_levels:
                    residuals[row] -= candidates[candidate, n_terms + codes[row]]
            for row in range(n_samples):
                abs_residuals[row] = abs(residuals[row])
            quantile = select_weighted_quantile(abs_residuals, sample_weight, coverage, weights)
            scale = max(quantile, 1e-150)
            loss = 0.0
            for row in range(n_samples):
                ratio = abs(residuals[row]) / scale
                loss += sample_weight[row] * min(ratio, 1.0) ** 2
                weight = max(1 - ratio * ratio / 5, 0.0) ** 2 if trim else 1 / max(ratio, 0.2)
                weights[row] = sample_weight[row] * weight
            losses[candidate] = scale * np.sqrt(loss)
            if iteration == n_iter:
                break
            for term in range(n_terms):
                for row in range(n_samples):
                    weighted[term, row] = weights[row] * augmented[term, row]
            for row in range(n_samples):
                weighted[n_terms, row] = weights[row] * residuals[row]
            gram.fill(0.0)
            add_cross_products(weighted, augmented, gram, n_samples)
            if n_levels:
                level_sums.fill(0.0)
                scatter_add(weighted, n_terms + 1, codes, level_sums, n_samples)
                for row in range(n_samples):
                    level_sums[codes[row], padded_size] += weights[row]
            _add_step(gram, level_sums, candidates[candidate])


@jit_allocating
def _add_step(gram: np.ndarray, level_sums: np.ndarray, coef: np.ndarray) -> None:
    """Solve the normal equations, and add the solution to `coef`.

    `gram` is that of [terms; residuals]. `level_sums` has their sums by level, the weight's last.
    """
    n_levels = len(level_sums) - 1
    n_terms = len(coef) - n_levels
    border = np.empty((n_terms, n_levels))
    inverse_diagonal = np.empty(n_levels)
    step = np.empty(len(coef))
    active_terms = np.empty(n_terms + 1, np.int64)
    n_active: Any = np.int64(0)  # a literal 0 would compile `factorize_subset` twice
    for term in range(n_terms):
        step[term] = gram[n_terms, term]
        active_terms[n_active] = term
        n_active += gram[term, term] > 1e-290
        for level in range(n_levels):
            border[term, level] = level_sums[level, term]
    for level in range(n_levels):
        step[n_terms + level] = level_sums[level, n_terms]
        weight = level_sums[level, -1]
        inverse_diagonal[level] = 1 / (weight + DAMPING * weight) if weight > 1e-290 else 0.0
    cholesky = np.empty((n_terms, n_terms))
    eliminate_levels(gram, border, inverse_diagonal)
    factorize_subset(gram, active_terms, n_active, cholesky)
    workspace = np.empty(n_terms)
    solve_bordered(cholesky, border, inverse_diagonal, step, active_terms, n_active, workspace)
    for index in range(len(coef)):
        coef[index] += step[index]


def _screen_rows(x: np.ndarray, y: np.ndarray, weights: np.ndarray, n_terms: int) -> np.ndarray:
    """Return a mask of the rows that are neither in a dense cluster nor leverage points.

    `x` is (n_features, n_samples). A test that would retain too few rows is ignored.
    """
    is_retained = np.ones(len(weights), bool)
    if len(x) == 0:
        return is_retained
    min_rows = 3 * n_terms
    points = _standardize_robustly(np.vstack([x, y]), weights)
    is_sparse = ~_find_dense_clusters(points, weights)
    if weights @ is_sparse >= MIN_INLIER_FRACTION * weights.sum() and is_sparse.sum() >= min_rows:
        is_retained = is_sparse
    is_regular = is_retained & ~_find_leverage_points(points[:-1], weights * is_retained)
    return is_regular if is_regular.sum() >= min_rows else is_retained


def _standardize_robustly(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Subtract each variable's median, and divide by its median absolute deviation."""
    centered = points - compute_weighted_quantiles(points, weights)[:, None]
    mads = compute_weighted_quantiles(np.abs(centered), weights)[:, None]
    # Clipping keeps one extreme value from destroying the precision of the distances.
    return np.clip(centered / np.where(mads > 0, mads, np.inf), -1e3, 1e3)


def _find_dense_clusters(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a mask of the points whose nearest neighbours lie within an unusually small radius."""
    neighbors = points[:, :MAX_NEIGHBOR_ROWS]
    neighbor_weights = weights[:MAX_NEIGHBOR_ROWS]
    squared_norms = np.einsum("ij,ij->j", points, points)
    # Squared distances less each point's own squared norm, which moves to the threshold.
    partial_distances = (-2 * points.T) @ neighbors
    partial_distances += squared_norms[:MAX_NEIGHBOR_ROWS]
    fraction = min(max(NEIGHBOR_FRACTION, 4 / len(weights)), 1.0)
    squared_distances = partial_distances[:RADIUS_ROWS] + squared_norms[:RADIUS_ROWS, None]
    squared_radii = compute_weighted_quantiles(squared_distances, neighbor_weights, fraction)
    reference_squared_radius = np.sort(squared_radii)[len(squared_radii) * 3 // 5]
    radius_ratio = min(MIN_DENSITY_RATIO ** (-1 / len(points)), MAX_RADIUS_RATIO)
    threshold = radius_ratio**2 * reference_squared_radius - 1e-9
    is_neighbor = partial_distances < (threshold - squared_norms)[:, None]
    return is_neighbor @ neighbor_weights >= (fraction - 1e-9) * neighbor_weights.sum()


def _find_leverage_points(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a mask of the points whose robust Mahalanobis distance is past its 97.5% quantile."""
    squared_distances = np.einsum("ij,ij->j", points, points)
    ridge = 0.01 * np.eye(len(points))
    for _ in range(3):  # concentration steps of the minimum covariance determinant
        cutoff = compute_weighted_quantile(squared_distances, weights, MIN_INLIER_FRACTION)
        support_weights = weights * (squared_distances <= cutoff * (1 + 1e-9))
        support_weights /= support_weights.sum()
        centered = points - (points @ support_weights)[:, None]
        precision = np.linalg.inv((centered * support_weights) @ centered.T + ridge)
        squared_distances = np.einsum("ij,ij->j", precision @ centered, centered)
    # The Wilson-Hilferty approximation gives the chi-squared quantile as a multiple of the median.
    variance = 2 / (9 * len(points))
    quantile_ratio = (1 + 1.96 * variance**0.5 / (1 - variance)) ** 3
    cutoff = compute_weighted_quantile(squared_distances, weights, MIN_INLIER_FRACTION)
    return squared_distances > quantile_ratio * cutoff
