"""Ridge and group lasso regression, from cross-products alone.

The columns of each term are centred and whitened together, and the response is in coordinates
where the fuzzy distance is Euclidean. So a term enters or leaves whole, for all parts at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.jit import jit_kernel
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.folds import make_inner_folds
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.sources import BlockSource

SELECTION_SAMPLE_SIZE = 20_000
CHUNK_ROWS = 2048
# Times the smallest penalty that selects no term. The coarse end is for nearly exact data.
LASSO_GRID = np.r_[0.85 ** np.arange(60), 1e-5, 1e-6, 1e-8]
RIDGE_GRID = np.logspace(3, -7, 51)  # times the total weight
N_STEPS_NO_CHANGE = 6
PATH_TOLERANCE = 1e-6
FINAL_TOLERANCE = 1e-20
MAX_SWEEPS = 20_000
RANK_TOLERANCE = 1e-11


@dataclass(frozen=True)
class PenaltyPath:
    """For each penalty that was tried: its number of terms, and its held-out mean square."""

    alphas: np.ndarray
    n_terms: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class PenalizedFit:
    coefficients: np.ndarray  # (n_parts, 1 + n_features), intercept first
    alpha: float
    objective: float  # the weighted sum of squared distances
    path: PenaltyPath


class PenalizedProblem:
    """`cross_products` is that of [1, x, z]. The slopes stay between calls, as a warm start."""

    def __init__(
        self,
        cross_products: np.ndarray,
        groups: Sequence[Sequence[int]],
        n_features: int,
        intercept: bool,
    ) -> None:
        self.weight = cross_products[0, 0]
        moments = cross_products[1:, 1:] / self.weight
        self._means = cross_products[0, 1:] / self.weight if intercept else np.zeros(len(moments))
        covariance = moments - np.outer(self._means, self._means)
        self._whitening = _Whitening(covariance, moments.diagonal(), groups, n_features)
        rows = self._whitening.apply(covariance[:n_features])
        self._gram = np.ascontiguousarray(self._whitening.apply(rows[:, :n_features].T))
        self._targets = np.ascontiguousarray(rows[:, n_features:].T)
        self._variance = max(np.trace(covariance[n_features:, n_features:]), 0.0)
        self._slopes = np.zeros_like(self._targets)
        self._gradient = self._targets.copy()
        self._eigen: tuple[np.ndarray, np.ndarray] | None = None

    def compute_max_alpha(self) -> float:
        """Return the smallest lasso penalty that selects no term."""
        offsets = self._whitening.offsets
        if not offsets[-1]:
            return 0.0
        squares = np.add.reduceat(np.square(self._targets).sum(axis=0), offsets[:-1])
        return float(np.sqrt((squares / np.diff(offsets)).max()))

    def count_selected_groups(self) -> int:
        offsets = self._whitening.offsets
        return int(
            np.add.reduceat(np.append(self._slopes.any(axis=0), 0), offsets).astype(bool).sum()
        )

    def solve(self, is_lasso: bool, alpha: float, tolerance: float) -> np.ndarray:
        """Return the coefficients (n_parts, 1 + n_features) of z."""
        if is_lasso and alpha > 0:
            arrays = self._gram, self._whitening.offsets, self._slopes, self._gradient
            _descend_groups(*arrays, float(alpha), float(tolerance * self._variance))
        else:
            self._eigen = self._eigen or np.linalg.eigh(self._gram)
            eigenvalues, eigenvectors = self._eigen
            is_regular = eigenvalues > RANK_TOLERANCE
            inverses = is_regular / np.where(is_regular, eigenvalues + alpha / self.weight, 1)
            self._slopes = (self._targets @ eigenvectors * inverses) @ eigenvectors.T
        slopes = self._whitening.restore(self._slopes)
        n_features = slopes.shape[1]
        intercepts = self._means[n_features:] - slopes @ self._means[:n_features]
        return np.column_stack([intercepts, slopes])


class _Whitening:
    """A block-diagonal map to coordinates in which each group has unit covariance."""

    def __init__(
        self,
        covariance: np.ndarray,
        second_moments: np.ndarray,
        groups: Sequence[Sequence[int]],
        n_features: int,
    ) -> None:
        variances = covariance.diagonal()
        varies = variances > RANK_TOLERANCE * second_moments
        self._n_features = n_features
        self._singles = [group[0] for group in groups if len(group) == 1 and varies[group[0]]]
        self._scales = 1 / np.sqrt(variances[self._singles])
        self._blocks = []
        for group in (group for group in groups if len(group) > 1):
            if columns := [column for column in group if varies[column]]:
                scales = 1 / np.sqrt(variances[columns])
                correlations = covariance[np.ix_(columns, columns)] * np.outer(scales, scales)
                eigenvalues, eigenvectors = np.linalg.eigh(correlations)
                is_kept = eigenvalues > RANK_TOLERANCE * len(columns)
                block = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
                self._blocks.append((columns, scales[:, None] * block))
        sizes = [1] * len(self._singles) + [block.shape[1] for _, block in self._blocks]
        self.offsets = np.cumsum([0, *sizes])

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Transform the rows of `matrix`, which has one for each feature."""
        blocks = [block.T @ matrix[columns] for columns, block in self._blocks]
        return np.vstack([matrix[self._singles] * self._scales[:, None], *blocks])

    def restore(self, whitened_slopes: np.ndarray) -> np.ndarray:
        slopes = np.zeros((len(whitened_slopes), self._n_features))
        n_singles = len(self._singles)
        slopes[:, self._singles] = whitened_slopes[:, :n_singles] * self._scales
        for (columns, block), start in zip(self._blocks, self.offsets[n_singles:]):
            slopes[:, columns] = whitened_slopes[:, start : start + block.shape[1]] @ block.T
        return slopes


@jit_kernel
def _descend_groups(
    gram: np.ndarray,
    offsets: np.ndarray,
    slopes: np.ndarray,
    gradient: np.ndarray,
    alpha: float,
    tolerance: float,
) -> None:
    """Block coordinate descent, in place. `gradient` is that of minus the mean square over 2."""
    for _ in range(MAX_SWEEPS):
        max_change = 0.0
        for group in range(len(offsets) - 1):
            start = offsets[group]
            stop = offsets[group + 1]
            square = 0.0
            for part in range(len(slopes)):
                for column in range(start, stop):
                    square += (slopes[part, column] + gradient[part, column]) ** 2
            threshold = alpha * np.sqrt(stop - start)
            shrinkage = 1 - threshold / np.sqrt(square) if square > threshold**2 else 0.0
            for part in range(len(slopes)):
                for column in range(start, stop):
                    # The group's own block of `gram` is the identity, so its columns do not mix.
                    value = shrinkage * (slopes[part, column] + gradient[part, column])
                    change = value - slopes[part, column]
                    if change != 0:
                        slopes[part, column] = value
                        max_change = max(max_change, change * change)
                        for other in range(len(gram)):
                            gradient[part, other] -= change * gram[column, other]
        if max_change <= tolerance:
            return


def compute_cross_products(block: Block, shifts: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """Return the weighted cross-products of [1, x - shifts, metric @ (y - shifts)]."""
    n_features = block.x.shape[1]
    total = np.zeros((1 + len(shifts), 1 + len(shifts)))
    buffer = np.empty((min(len(block), CHUNK_ROWS), len(total)))
    for start in range(0, len(block), CHUNK_ROWS):
        chunk = block[start : start + CHUNK_ROWS]
        rows = buffer[: len(chunk)]
        rows[:, 0] = 1
        np.subtract(chunk.x, shifts[:n_features], out=rows[:, 1 : 1 + n_features])
        rows[:, 1 + n_features :] = (chunk.y.T - shifts[n_features:]) @ metric.T
        if (chunk.w != 1).any():
            rows *= np.sqrt(chunk.w)[:, None]
        total += rows.T @ rows
    return total


def fit_penalized(
    source: BlockSource,
    groups: Sequence[Sequence[int]],
    metric: np.ndarray,
    is_lasso: bool,
    alpha: float | None,
    intercept: bool,
    seed: int,
) -> PenalizedFit:
    """`groups` are the columns of each term. With `alpha=None`, inner folds choose it."""
    n_features = len(source.schema.names)
    shifts = source.profile.median if intercept else np.zeros_like(source.profile.median)

    def make_problem(cross_products: np.ndarray) -> PenalizedProblem:
        return PenalizedProblem(cross_products, groups, n_features, intercept)

    cross_products = source.map_reduce(compute_cross_products, shifts, metric)
    problem = make_problem(cross_products)
    alphas = np.array([alpha])
    errors = np.array([np.nan])
    if alpha is None:
        sample = source.sample(SELECTION_SAMPLE_SIZE, seed)
        folds = _compute_fold_products(sample, source, shifts, metric)
        fraction = sample.w.sum() / problem.weight
        # The best lasso penalty on the mean square falls as one over the root of the rows.
        to_full_data = np.sqrt(fraction) if is_lasso else 1.0
        grid = problem.compute_max_alpha() * LASSO_GRID if is_lasso else problem.weight * RIDGE_GRID
        errors = _trace_errors(
            [(make_problem(train), test) for train, test in folds], is_lasso, grid / to_full_data
        )
        alphas = grid[: len(errors)]
    best = int(np.nan_to_num(errors).argmin())
    n_terms = []
    for index, value in enumerate(alphas):
        solution = problem.solve(
            is_lasso, value, FINAL_TOLERANCE if index == best else PATH_TOLERANCE
        )
        n_terms.append(problem.count_selected_groups())
        if index == best:
            chosen = solution
    coefficients = np.linalg.solve(metric, chosen)
    coefficients[:, 0] += shifts[n_features:] - coefficients[:, 1:] @ shifts[:n_features]
    objective = _compute_squared_error(chosen, cross_products)
    path = PenaltyPath(alphas, np.array(n_terms), errors)
    return PenalizedFit(coefficients, float(alphas[best]), objective, path)


def _compute_fold_products(
    sample: Block, source: BlockSource, shifts: np.ndarray, metric: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the (train, test) cross-products of each inner fold."""
    folds = make_inner_folds(sample, source.schema)
    sample = replace(sample, groups=None, time=None)

    def compute_masked(mask: np.ndarray) -> np.ndarray:
        return compute_cross_products(sample[mask], shifts, metric)

    tests = map_parallel(compute_masked, folds.test_masks)
    if folds.kind in ("time", "panel"):
        return list(zip(map_parallel(compute_masked, folds.train_masks), tests))
    total = sum(tests)
    return [(total - test, test) for test in tests]


def _trace_errors(
    folds: list[tuple[PenalizedProblem, np.ndarray]], is_lasso: bool, grid: np.ndarray
) -> np.ndarray:
    """Return the held-out mean square along `grid`, until it has clearly passed its minimum."""
    if not folds:
        return np.array([np.nan])
    weight = sum(test[0, 0] for _, test in folds)
    errors: list[float] = []
    for alpha in grid:
        total = 0.0
        for problem, test in folds:
            total += _compute_squared_error(problem.solve(is_lasso, alpha, PATH_TOLERANCE), test)
        errors.append(total / weight)
        is_past_minimum = len(errors) - np.argmin(errors) > N_STEPS_NO_CHANGE
        if is_past_minimum and errors[-1] > 1.02 * min(errors):
            break
    return np.array(errors)


def _compute_squared_error(coefficients: np.ndarray, cross_products: np.ndarray) -> float:
    contrasts = np.hstack([-coefficients, np.eye(len(coefficients))])
    return max(float(np.vdot(contrasts @ cross_products, contrasts)), 0.0)
