"""The rule base and its forward pass. Standardised inputs `z` are (n_inputs, n_samples)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzyfit.solvers.anfis.link import LogLink
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.sources import make_row_slices

CLIP_LIMIT = 1e6  # premises clip standardised inputs to this, so that squares cannot overflow
MIN_LOG_STRENGTH = -100.0  # products of smaller firing strengths would be slow subnormals
CHUNK_ELEMENTS = 100_000  # the size of a working array that stays in cache
MIN_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Premises:
    """Gaussian membership functions (sets), and the set that each rule uses for each input.

    An input with a single set is in no rule's condition, but its slope differs between rules.
    """

    columns: np.ndarray  # (n_rule_inputs,) the inputs that the rules use
    set_counts: np.ndarray  # (n_rule_inputs,)
    centers: np.ndarray  # (n_sets,) grouped by input
    widths: np.ndarray  # (n_sets,)
    set_indices: np.ndarray  # (n_rules, n_rule_inputs) into `centers` and `widths`

    @property
    def n_rules(self) -> int:
        return len(self.set_indices)

    @property
    def input_indices(self) -> np.ndarray:
        """For each set, the index of its input in `columns`."""
        return np.repeat(np.arange(len(self.set_counts)), self.set_counts)

    @cached_property
    def _log_strength_coefficients(self) -> np.ndarray:
        centers = self.centers[self.set_indices]
        precisions = self.widths[self.set_indices] ** -2
        precisions *= self.set_counts > 1
        weighted_centers = precisions * centers
        constants = (weighted_centers * centers).sum(axis=1, keepdims=True)
        return np.concatenate([-constants, 2 * weighted_centers, -precisions], axis=1)

    def compute_monomials(self, z: np.ndarray) -> np.ndarray:
        """Return [1; z; z²] for the rule inputs. A log firing strength is linear in these."""
        n_rule_inputs = len(self.columns)
        monomials = np.empty((1 + 2 * n_rule_inputs, z.shape[1]))
        monomials[0] = 1.0
        linear_terms = monomials[1 : 1 + n_rule_inputs]
        z[self.columns].clip(-CLIP_LIMIT, CLIP_LIMIT, out=linear_terms)
        np.square(linear_terms, out=monomials[1 + n_rule_inputs :])
        return monomials

    def compute_firing_strengths(self, monomials: np.ndarray) -> np.ndarray:
        """Return normalised firing strengths (n_rules, n_samples), by a stable softmax."""
        log_strengths = self._log_strength_coefficients @ monomials
        log_strengths -= log_strengths.max(axis=0)
        np.maximum(log_strengths, MIN_LOG_STRENGTH, out=log_strengths)
        strengths = np.exp(log_strengths, out=log_strengths)
        strengths *= 1 / strengths.sum(axis=0)
        return strengths


@dataclass(frozen=True)
class InputScaler:
    """The transformation z = (x - origin) / scale."""

    origin: np.ndarray
    scale: np.ndarray

    def transform(self, x: np.ndarray) -> np.ndarray:
        """Return z of shape (n_inputs, n_samples) for `x` of shape (n_samples, n_inputs)."""
        z = np.subtract(x.T, self.origin[:, None], order="C")
        z /= self.scale[:, None]
        return z


@dataclass(frozen=True)
class RuleBase:
    """A rule's consequent is `shared_coef` plus its `deviations`. Both have the intercept first.

    The level slopes are shared by all rules too. With `link`, consequents are on its scale.
    """

    scaler: InputScaler
    premises: Premises
    shared_coef: np.ndarray  # (n_parts, 1 + n_inputs)
    deviations: np.ndarray  # (n_parts, 1 + n_rule_inputs, n_rules)
    level_slopes: np.ndarray  # (n_level_slopes, 2): the column of a level, and of an input
    level_slope_coef: np.ndarray  # (n_parts, n_level_slopes)
    link: LogLink | None = None

    def predict_standardized(self, z: np.ndarray) -> np.ndarray:
        """Return the predicted parts (n_parts, n_samples), on the scale of the consequents."""
        predictions = self.shared_coef[:, 1:] @ z
        predictions += self.shared_coef[:, :1]
        if len(self.level_slopes):
            predictions += self.level_slope_coef @ build_level_slope_features(z, self.level_slopes)
        n_parts, n_terms, n_rules = self.deviations.shape
        if n_rules > 1:
            strengths = self.premises.compute_firing_strengths(self.premises.compute_monomials(z))
            local_coef = self.deviations.reshape(-1, n_rules) @ strengths
            local_coef = local_coef.reshape(n_parts, n_terms, -1)
            predictions += local_coef[:, 0]
            predictions += np.einsum("pkn,kn->pn", local_coef[:, 1:], z[self.premises.columns])
        return predictions

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the predicted parts, and the minimum and maximum of z and 0 as (2, n_inputs)."""
        n_samples, n_inputs = x.shape
        predictions = np.empty((len(self.shared_coef), n_samples))
        elements_per_row = n_inputs + self.premises.n_rules + self.deviations[..., 0].size
        elements_per_row += len(self.level_slopes)

        def predict_slice(row_slice: slice) -> np.ndarray:
            bounds = np.zeros((2, n_inputs))
            for chunk in iterate_chunks(row_slice, elements_per_row):
                z = self.scaler.transform(x[chunk])
                parts = self.predict_standardized(z)
                predictions[:, chunk] = parts if self.link is None else self.link.invert(parts)
                np.minimum(bounds[0], z.min(axis=1), out=bounds[0])
                np.maximum(bounds[1], z.max(axis=1), out=bounds[1])
            return bounds

        slice_bounds = np.array(map_parallel(predict_slice, make_row_slices(n_samples)))
        lower = slice_bounds[:, 0].min(axis=0)
        upper = slice_bounds[:, 1].max(axis=0)
        return predictions, np.array([lower, upper])

    def compute_consequents(self) -> np.ndarray:
        """Return each rule's coefficients in original units.

        The shape is (n_rules, n_parts, 1 + n_inputs + n_level_slopes).
        """
        consequents = np.tile(self.shared_coef, (self.premises.n_rules, 1, 1))
        rule_terms = np.append(0, 1 + self.premises.columns)
        consequents[:, :, rule_terms] += self.deviations.transpose(2, 0, 1)
        consequents[:, :, 1:] /= self.scaler.scale
        consequents[:, :, 0] -= consequents[:, :, 1:] @ self.scaler.origin
        levels, inputs = self.level_slopes.T
        # A level's indicator is its column divided by twice its scale.
        slopes = self.level_slope_coef / self.scaler.scale[inputs] / (2 * self.scaler.scale[levels])
        for level, offsets in zip(levels, (slopes * self.scaler.origin[inputs]).T):
            consequents[:, :, 1 + level] -= offsets
        return np.concatenate([consequents, np.tile(slopes, (len(consequents), 1, 1))], axis=2)


def build_level_slope_features(z: np.ndarray, level_slopes: np.ndarray) -> np.ndarray:
    """Return each level's indicator times its input. An indicator's z is -1 or 1."""
    levels, inputs = level_slopes.T
    return (z[levels] + 1) / 2 * z[inputs]


def iterate_chunks(row_slice: slice, elements_per_row: int) -> Iterator[slice]:
    """Split `row_slice` into chunks of about CHUNK_ELEMENTS elements."""
    chunk_size = max(CHUNK_ELEMENTS // elements_per_row, MIN_CHUNK_ROWS)
    for start in range(row_slice.start, row_slice.stop, chunk_size):
        yield slice(start, min(start + chunk_size, row_slice.stop))
