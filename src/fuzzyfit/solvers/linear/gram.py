"""The Gram matrix of features and coded levels, in which the levels have a diagonal block."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzyfit.solvers.linear.design import KernelDesign

_EMPTY_LEVEL_LEVERAGE = 1e12


@dataclass(frozen=True, eq=False)
class BorderedGram:
    """The matrix [[dense, border], [border.T, diag(level_weights)]]. There may be no levels."""

    dense: np.ndarray  # (n_features, n_features)
    border: np.ndarray  # (n_features, n_levels)
    level_weights: np.ndarray  # (n_levels,)

    @classmethod
    def from_cross_products(
        cls, kernel_design: KernelDesign, cross_products: np.ndarray
    ) -> BorderedGram:
        return cls.unpack(cross_products, len(kernel_design.features), kernel_design.n_levels)

    @classmethod
    def unpack(cls, products: np.ndarray, n_features: int, n_levels: int) -> BorderedGram:
        """Read the layout of `statistics.get_product_shape`. Feature 0 is the constant."""
        lower = np.tril(products[:n_features, :n_features])
        border = products[len(products) - n_levels - 1 : -1, :n_features].T
        return cls(lower + np.tril(lower, -1).T, border, border[0])

    def __add__(self, other: BorderedGram) -> BorderedGram:
        level_weights = self.level_weights + other.level_weights
        return BorderedGram(self.dense + other.dense, self.border + other.border, level_weights)

    @property
    def diagonal(self) -> np.ndarray:
        return np.append(self.dense.diagonal(), self.level_weights)

    @cached_property
    def inverse_weights(self) -> np.ndarray:
        """The reciprocal of each level's weight, or 0 for an empty level."""
        is_present = self.level_weights > 1e-290
        return is_present / np.where(is_present, self.level_weights, 1.0)

    @cached_property
    def level_means(self) -> np.ndarray:
        """Each feature's mean in each level, of shape (n_features, n_levels)."""
        return self.border * self.inverse_weights

    @cached_property
    def schur_complement(self) -> np.ndarray:
        """The Gram matrix of the features, after subtracting their means in each level."""
        return self.dense - self.level_means @ self.border.T

    def select_dense(self, features: slice) -> BorderedGram:
        dense = self.dense[features, features]
        return BorderedGram(dense, self.border[features], self.level_weights)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` (n_vectors, n_features + n_levels) times this matrix."""
        features, levels = np.split(vectors, [len(self.dense)], axis=1)
        by_feature = features @ self.dense + levels @ self.border.T
        return np.hstack([by_feature, features @ self.border + levels * self.level_weights])

    def solve(self, schur_inverse: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        """Solve for `rhs` (n_features + n_levels,), given the inverse of `schur_complement`."""
        feature_rhs, level_rhs = np.split(rhs, [len(self.dense)])
        slopes = schur_inverse @ (feature_rhs - self.level_means @ level_rhs)
        return np.append(slopes, level_rhs * self.inverse_weights - slopes @ self.level_means)

    def center_features(self, features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Subtract from `features` (n_features, n_rows) the means of each row's level, if any."""
        if not len(self.level_weights):
            return features
        return features - np.pad(self.level_means, [(0, 0), (0, 1)])[:, codes]

    def get_level_leverages(self, codes: np.ndarray) -> np.ndarray | float:
        """Return the leverage for a unit weight that is due to each row's level, if it has one."""
        if not len(self.level_weights):
            return 0.0
        leverages = np.where(self.inverse_weights > 0, self.inverse_weights, _EMPTY_LEVEL_LEVERAGE)
        return np.append(leverages, 0.0)[codes]

    def compute_leverages(
        self, whitening: np.ndarray, features: np.ndarray, codes: np.ndarray
    ) -> np.ndarray:
        """Return the leverages for unit weights, given an inverse root of `schur_complement`."""
        whitened = whitening @ self.center_features(features, codes)
        return np.square(whitened).sum(axis=0) + self.get_level_leverages(codes)


@dataclass(frozen=True, eq=False)
class TermMatrix:
    """The terms of a crisp regression. Its coefficients are those of `dense`, then of the levels.

    A row whose code is `n_levels` has no level effect, as at a reference level.
    """

    dense: np.ndarray  # (n_dense_terms, n_rows)
    codes: np.ndarray  # (n_rows,)
    n_levels: int

    @property
    def n_terms(self) -> int:
        return len(self.dense) + self.n_levels

    def select_rows(self, row_index: np.ndarray | slice) -> TermMatrix:
        return TermMatrix(self.dense[:, row_index], self.codes[row_index], self.n_levels)

    def with_dense(self, dense: np.ndarray) -> TermMatrix:
        return TermMatrix(dense, self.codes, self.n_levels)

    def predict(self, coef: np.ndarray) -> np.ndarray:
        predictions = coef[: len(self.dense)] @ self.dense
        if self.n_levels:
            predictions += np.append(coef[len(self.dense) :], 0.0)[self.codes]
        return predictions

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        """Return each term's inner product with `values` (n_rows,)."""
        return np.append(self.dense @ values, self._sum_by_level(values))

    def compute_gram(self, weights: np.ndarray) -> BorderedGram:
        weighted = self.dense * weights
        border = np.zeros((len(weighted), self.n_levels))
        for term in range(len(weighted) if self.n_levels else 0):
            border[term] = self._sum_by_level(weighted[term])
        return BorderedGram(weighted @ self.dense.T, border, self._sum_by_level(weights))

    def _sum_by_level(self, values: np.ndarray) -> np.ndarray:
        if not self.n_levels:
            return np.zeros(0)
        return np.bincount(self.codes, values, self.n_levels + 1)[:-1]
