"""The equations of a program: one for each sample and each linear functional of a fuzzy number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fuzzyfit.fuzzy.construction import ROUNDING_TOLERANCE
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.kernels.tiles import SOURCE, apply_matrix
from fuzzyfit.solvers.linear.design import BOUNDED, ZERO, LinearDesign
from fuzzyfit.solvers.sources import ArraySource, make_row_slices

CHUNK_SIZE = 8192  # samples whose temporary products fit in the CPU cache
INVERSE_GOLDEN_RATIO = 0.6180339887


@dataclass(frozen=True)
class LinearSystem:
    """The overdetermined system `A @ theta ≈ target`, with A in factored form.

    Each block is (matrix, features), of shapes (n_variables, n_features) and
    (n_features, n_samples). Its rows of A are `(matrix @ features).T`. Blocks can share one
    `features` array.
    """

    blocks: tuple[tuple[np.ndarray, np.ndarray], ...]
    target: np.ndarray  # (n_equations,)
    nonnegative: np.ndarray  # (n_variables,) mask of the variables with a lower bound of 0
    target_tolerance: float  # rounding error of a target of median magnitude

    def __len__(self) -> int:
        return len(self.target)

    @property
    def n_variables(self) -> int:
        return len(self.nonnegative)

    def iter_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
        """Yield each block's matrix, its features and its slice of the equations."""
        start = 0
        for matrix, features in self.blocks:
            stop = start + features.shape[1]
            yield matrix, features, slice(start, stop)
            start = stop

    def matvec(self, theta: np.ndarray) -> np.ndarray:
        """Return `A @ theta`."""
        product = np.empty(len(self))
        for matrix, features, block_slice in self.iter_blocks():
            np.dot(theta @ matrix, features, out=product[block_slice])
        return product

    def rmatvec(self, vector: np.ndarray) -> np.ndarray:
        """Return `A.T @ vector`."""
        product = np.zeros(self.n_variables)
        for matrix, features, block_slice in self.iter_blocks():
            product += matrix @ (features @ vector[block_slice])
        return product

    def compute_residuals(self, theta: np.ndarray) -> np.ndarray:
        """Return `target - A @ theta`."""
        fitted = self.matvec(theta)
        return np.subtract(self.target, fitted, out=fitted)

    def compute_tolerance(self, theta: np.ndarray) -> float:
        """Return the largest residual at `theta` that rounding error can explain."""
        return self.target_tolerance + 4 * ROUNDING_TOLERANCE * float(np.abs(theta).sum())

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        """Return `A.T @ diag(weights) @ A`."""
        gram = np.zeros((self.n_variables, self.n_variables))
        for matrix, features, block_slice in self.iter_blocks():
            block_weights = weights[block_slice]
            for start in range(0, len(block_weights), CHUNK_SIZE):
                chunk = slice(start, start + CHUNK_SIZE)
                feature_gram = (features[:, chunk] * block_weights[chunk]) @ features[:, chunk].T
                gram += matrix @ feature_gram @ matrix.T
        return gram

    def to_dense(self) -> np.ndarray:
        """Return A, of shape (n_equations, n_variables). Use it only on small systems."""
        return np.hstack([matrix @ features for matrix, features in self.blocks]).T

    def take(self, indices: np.ndarray) -> Self:
        """Return the subsystem of the equations at `indices`, which are sorted and distinct."""
        if len(indices) == len(self):
            return self
        blocks = []
        for matrix, features, block_slice in self.iter_blocks():
            first, last = np.searchsorted(indices, (block_slice.start, block_slice.stop))
            sample_indices = indices[first:last] - block_slice.start
            blocks.append((matrix, features.take(sample_indices, axis=1)))
        return replace(self, blocks=tuple(blocks), target=self.target[indices])

    def with_bound_equations(self) -> Self:
        """Return the system with `theta[i] ≈ 0` appended for each nonnegative variable.

        The bound holds where that equation's residual is not positive.
        """
        if not self.nonnegative.any():
            return self
        identity = np.eye(self.n_variables)
        bound_block = (identity, identity[:, self.nonnegative])
        target = np.append(self.target, np.zeros(self.nonnegative.sum()))
        return replace(self, blocks=(*self.blocks, bound_block), target=target)


@dataclass(frozen=True)
class ScaledData:
    """Training data with scaled features and variables, and a response centred on its median."""

    design: LinearDesign
    features: np.ndarray  # (n_features, n_samples)
    y: np.ndarray  # (n_parts, n_samples)
    weights: np.ndarray  # (n_samples,)
    effect_tensor: np.ndarray  # (n_variables, n_parts, n_features), without variables fixed at 0
    to_design: np.ndarray  # (design.size, n_variables): maps theta to the design's variables
    y_offset: float  # subtracted from the response's centres
    target_tolerance: float

    @classmethod
    def from_source(cls, source: ArraySource, design: LinearDesign) -> Self:
        block = source.block
        profile = source.profile
        feature_scales = _compute_feature_scales(source, design)
        is_active = design.kernel_design.roles != ZERO
        effect_tensor = design.build_effect_tensor()[is_active] * feature_scales
        variable_scales = np.abs(effect_tensor).max(axis=(1, 2))
        effect_tensor /= variable_scales[:, None, None]

        center_column = block.x.shape[1]
        y_offset = float(profile.median[center_column]) if design.intercept else 0.0
        y_magnitude = (
            np.abs(profile.median[center_column:]).sum() + profile.deviation[center_column]
        )
        return cls(
            design=design,
            features=_build_features(source, design, feature_scales),
            y=block.y - y_offset * np.eye(len(block.y), 1),
            weights=block.w,
            effect_tensor=effect_tensor,
            to_design=np.eye(design.size)[:, is_active] / variable_scales,
            y_offset=y_offset,
            target_tolerance=ROUNDING_TOLERANCE / 8 * y_magnitude,
        )

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, sample_mask: np.ndarray) -> Self:
        return replace(
            self,
            features=self.features.compress(sample_mask, axis=1),
            y=self.y[:, sample_mask],
            weights=self.weights[sample_mask],
        )

    @property
    def n_parts(self) -> int:
        return len(self.y)

    @property
    def n_variables(self) -> int:
        return len(self.effect_tensor)

    @property
    def nonnegative(self) -> np.ndarray:
        """Mask of the variables with a lower bound of 0."""
        roles = self.design.kernel_design.roles
        return roles[roles != ZERO] == BOUNDED

    @property
    def center_functional(self) -> np.ndarray:
        """The functional that selects a number's centre, of shape (1, n_parts)."""
        return np.eye(1, self.n_parts)

    def build_system(
        self, functionals: np.ndarray, variable_mask: np.ndarray | None = None
    ) -> LinearSystem:
        """Return a system with one block for each row of `functionals` (n_functionals, n_parts).

        It has the variables in `variable_mask`, or all of them if that is None.
        """
        selection = slice(None) if variable_mask is None else variable_mask
        effect_tensor = self.effect_tensor[selection]
        blocks = tuple((functional @ effect_tensor, self.features) for functional in functionals)
        is_identity = functionals.tolist() == [[1.0]]  # a crisp response needs no copy
        target = self.y[0] if is_identity else (functionals @ self.y).ravel()
        return LinearSystem(blocks, target, self.nonnegative[selection], self.target_tolerance)

    def predict(self, theta: np.ndarray) -> np.ndarray:
        """Return the fitted parts, with the shape and the offset of `y`."""
        return np.tensordot(theta, self.effect_tensor, 1) @ self.features

    def to_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Return the coefficients (n_parts, n_terms) in the original units."""
        coefficients = self.design.to_coefficients(self.to_design @ theta)
        coefficients[0, 0] += self.y_offset
        return coefficients


def _compute_feature_scales(source: ArraySource, design: LinearDesign) -> np.ndarray:
    """Return a positive scale for each feature: its column's deviation, range or magnitude."""
    profile = source.profile
    ranges = np.where(profile.high > profile.low, profile.high - profile.low, profile.magnitude)
    deviations = np.maximum(profile.deviation, 1e-8 * ranges)
    column_scales = np.where(profile.deviation > 0, deviations, ranges)
    source_columns = design.kernel_design.features[1:, SOURCE].astype(int)
    scales = np.append(1.0, column_scales[source_columns])
    scales[scales == 0] = 1.0
    return scales


def _build_features(source: ArraySource, design: LinearDesign, scales: np.ndarray) -> np.ndarray:
    x = source.block.x
    scaling_matrix = np.diag(1 / scales)
    features = np.empty((len(scales), len(x)))

    def fill_chunk(chunk: slice) -> None:
        apply_matrix(x[chunk], design.kernel_design.features, scaling_matrix, features, chunk.start)

    map_parallel(fill_chunk, make_row_slices(len(x)))
    return features


def estimate_scale(values: np.ndarray) -> float:
    """Return the median magnitude of a subsample of the nonzero `values`, or 1 if there is none."""
    stride = len(values) // 500 + 1
    for candidates in (values[::stride], values):
        magnitudes = np.abs(candidates[candidates != 0])
        if len(magnitudes):
            middle = len(magnitudes) // 2
            return float(np.partition(magnitudes, middle)[middle])
    return 1.0


def subsample_indices(indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return a deterministic stratified subsample of at most `max_count` of `indices`."""
    if len(indices) <= max_count:
        return indices
    strata = np.arange(max_count)
    jitter = strata * INVERSE_GOLDEN_RATIO % 1  # prevents aliasing with periodic data
    positions = (strata + jitter) * len(indices) / max_count
    return np.unique(indices[positions.astype(int)])
