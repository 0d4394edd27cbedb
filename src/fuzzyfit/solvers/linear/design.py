"""The parameterisation of a linear model, under either spread model.

"free": each part of the response has its own real coefficients. The parameter vector `theta` is a
flattened (n_terms, n_directions) array without bounds, and the inputs must be crisp.

"fuzzy": each coefficient is a fuzzy number. `theta` holds each term's centre, its core, and the
increments from one layer's spreads to the next, so a coefficient is valid if its width parameters
are non-negative. These multiply the unshifted inputs, for which their bounds are defined.

All other parameters multiply shifted inputs, which avoids cancellation for inputs such as
timestamps.

The levels of a coded category have parameters like any other term, but no features: kernels look
up their effects by code. Only a free design has them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.coded_matrix import NOT_CODED, CodedMatrix, get_stored_index
from fuzzyfit.fuzzy.distances import get_distance_matrix
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.solvers.blocks import Block, DataProfile, Schema
from fuzzyfit.solvers.kernels.tiles import SHIFT, apply_coded_matrix

# A parameter's role is its constraint: none, non-negative, or fixed at zero.
FREE, BOUNDED, ZERO = range(3)
SPREAD_MODELS = ("free", "fuzzy")


class KernelDesign(NamedTuple):
    """The arrays of a `LinearDesign` that kernels read.

    Parameter i adds `theta[i] * direction * basis` to the prediction for each (direction, basis)
    in `effects[starts[i]:starts[i + 1]]`. Basis j < n_features is feature j, and basis
    n_features + j is the same feature without its shift.

    Attributes
    ----------
    features : ndarray of shape (n_features, 4)
        The feature definitions; see `kernels.tiles`.
    starts : ndarray of shape (n_params + 1,)
        Offsets into `effects`, like `indptr` of a CSR matrix.
    effects : ndarray of shape (n_effects, 2)
        The direction index and the basis index of each effect.
    directions : ndarray of shape (n_directions, n_parts)
        The distinct directions, multiplied by `metric`.
    metric : ndarray of shape (n_parts, n_parts)
        The matrix G that defines the distance as the norm of G (y - prediction).
    roles : ndarray of shape (n_params,)
        FREE, BOUNDED or ZERO.
    pairs : ndarray of shape (n_fuzzy_inputs, 2)
        The parameter indices of a centre's positive and negative part. One of the two must be 0.
    is_free : bool
        Whether the spread model is "free".
    penalties : ndarray of shape (n_params,)
        With `is_free`, the ridge penalty of each parameter in its own direction's regression.
    n_levels, code_column, first_level : int
        The number of coded levels or 0, the stored column of their codes, and their first term.
    """

    features: np.ndarray
    starts: np.ndarray
    effects: np.ndarray
    directions: np.ndarray
    metric: np.ndarray
    roles: np.ndarray
    pairs: np.ndarray
    is_free: bool
    penalties: np.ndarray
    n_levels: int
    code_column: int
    first_level: int


def select_kernel_inputs(matrix: CodedMatrix, kernel_design: KernelDesign) -> CodedMatrix:
    """Return `matrix` in the storage that the features of `kernel_design` refer to."""
    if matrix.n_levels == kernel_design.n_levels:
        return matrix
    if kernel_design.n_levels:
        raise TypeError("kernel_design has coded levels, but matrix does not.")
    return CodedMatrix(matrix.expanded)


def get_kernel_x(block: Block, kernel_design: KernelDesign) -> np.ndarray:
    """Return the `x` that kernels read for `block`."""
    if len(block.coded) == kernel_design.n_levels:
        return block.stored
    return select_kernel_inputs(block.matrix, kernel_design).stored


@dataclass(frozen=True)
class LinearDesign:
    """The map between `theta` and coefficients of shape (n_parts, n_terms), intercept first.

    Attributes
    ----------
    directions : ndarray of shape (n_directions, n_parts)
        As in `KernelDesign`, but in the units of the response.
    terms : ndarray of shape (n_params,)
        The term index of each parameter.
    loadings : ndarray of shape (n_params, n_parts)
        Each parameter's contribution to the coefficient of its term.
    inverse_loadings : ndarray of shape (n_params, n_parts)
        The linear functional that recovers each parameter from that coefficient.
    origin : ndarray of shape (n_terms,)
        The shift of each input. An intercept parameter is the prediction at this point.
    dropped : tuple of int
        The input columns that are collinear with others.
    correlated : tuple of (int, int)
        The pairs of input columns that are nearly collinear. Both are kept.
    level_partitions : tuple of (int, tuple of int)
        Pairs of a parent term, and the terms of a category's levels whose columns sum to it.
    """

    schema: Schema
    intercept: bool
    symmetric: bool
    kernel_design: KernelDesign
    directions: np.ndarray
    terms: np.ndarray
    loadings: np.ndarray
    inverse_loadings: np.ndarray
    origin: np.ndarray
    dropped: tuple[int, ...] = ()
    correlated: tuple[tuple[int, int], ...] = ()
    level_partitions: tuple[tuple[int, tuple[int, ...]], ...] = ()

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.terms)

    @property
    def is_free(self) -> bool:
        """Whether each part has its own real coefficients."""
        return self.kernel_design.is_free

    @property
    def level_terms(self) -> range:
        """The term indices of the coded levels."""
        first_level = self.kernel_design.first_level
        return range(first_level, first_level + self.kernel_design.n_levels)

    @property
    def shifted_parts(self) -> slice:
        """The parts whose coefficients multiply the inputs minus `origin`."""
        return slice(None) if self.is_free else slice(1)

    @property
    def is_center(self) -> np.ndarray:
        """The mask of the centre parameters."""
        return self.loadings[:, 0] != 0

    @cached_property
    def rank(self) -> int:
        """The number of terms whose centre is estimated."""
        is_estimated = self.is_center & (self.kernel_design.roles != ZERO)
        return len(set(self.terms[is_estimated].tolist()))

    def with_roles(self, roles: np.ndarray) -> LinearDesign:
        return replace(self, kernel_design=self.kernel_design._replace(roles=roles))

    def with_penalties(self, penalties: np.ndarray) -> LinearDesign:
        return replace(self, kernel_design=self.kernel_design._replace(penalties=penalties))

    def to_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Convert `theta` to coefficients. The width common to all levels moves to their parent."""
        theta = theta.copy()
        for parent, levels in self.level_partitions:
            indices = [np.flatnonzero((self.terms == term) & ~self.is_center) for term in levels]
            common_widths = theta[indices].min(axis=0)
            theta[indices] -= common_widths
            theta[(self.terms == parent) & ~self.is_center] += common_widths
        by_term = np.zeros((len(self.origin), self.loadings.shape[1]))
        np.add.at(by_term, self.terms, theta[:, None] * self.loadings)
        by_term[0, self.shifted_parts] -= self._compute_origin_effects(by_term)
        return np.ascontiguousarray(by_term.T)

    def to_theta(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert `coefficients` to parameters, clipped to their bounds."""
        by_term = coefficients.T.copy()
        by_term[0, self.shifted_parts] += self._compute_origin_effects(by_term)
        theta = (by_term[self.terms] * self.inverse_loadings).sum(axis=1)
        return np.where(self.kernel_design.roles == FREE, theta, np.maximum(theta, 0))

    def build_effect_tensor(self) -> np.ndarray:
        """Return E, of shape (n_params, n_parts, n_features).

        The predicted parts are `np.tensordot(theta, E, axes=1) @ features`, plus the effects of
        any coded levels.
        """
        features = self.kernel_design.features
        direction_indices, basis_indices = self.kernel_design.effects.T
        param_indices = np.repeat(np.arange(self.size), np.diff(self.kernel_design.starts))
        feature_indices = basis_indices % len(features)
        directions = self.directions[direction_indices]
        is_unshifted = basis_indices >= len(features)
        shifts = np.where(is_unshifted, features[feature_indices, SHIFT], 0.0)
        tensor = np.zeros((self.size, self.loadings.shape[1], len(features)))
        np.add.at(tensor.transpose(0, 2, 1), (param_indices, feature_indices), directions)
        np.add.at(tensor[:, :, 0], param_indices, directions * shifts[:, None])
        return tensor

    def compute_prediction_matrices(self, thetas: np.ndarray) -> np.ndarray:
        """Return the maps to the predicted parts: (n_models, n_parts, n_features + n_levels)."""
        matrices = np.tensordot(thetas, self._effect_tensor, 1)
        if not self.level_terms:
            return matrices
        by_term = thetas.reshape(len(thetas), len(self.origin), len(self.directions))
        level_effects = by_term[:, self.level_terms] @ self.directions
        return np.concatenate([matrices, level_effects.mT], axis=2)

    def apply(self, matrix: np.ndarray, x: CodedMatrix) -> np.ndarray:
        """Multiply `matrix` (n_outputs, n_features + n_levels) by the features of each row."""
        out = np.empty((len(matrix), len(x)))
        x = select_kernel_inputs(x, self.kernel_design)
        apply_coded_matrix(x, self.kernel_design.features, matrix, out, 0)
        return out

    @cached_property
    def _effect_tensor(self) -> np.ndarray:
        return self.build_effect_tensor()

    def _compute_origin_effects(self, by_term: np.ndarray) -> list[float]:
        return [slopes @ self.origin for slopes in by_term.T[self.shifted_parts]]


def build_linear_design(
    schema: Schema,
    profile: DataProfile,
    *,
    spread_model: str = "fuzzy",
    intercept: bool = True,
    distance: str = "ivf",
    symmetric: bool | None = None,
    equal_layers: bool = False,
    about: np.ndarray | None = None,
) -> LinearDesign:
    """Build the design for a dataset with this `schema` and `profile`.

    `symmetric=None` uses `profile.symmetric`. `about` is the shift of each input, and defaults to
    `profile.median`.
    """
    shifts = profile.median if about is None else about
    symmetric = profile.symmetric if symmetric is None else bool(symmetric)
    increments = _build_width_increments(schema.kind, symmetric, equal_layers)
    if spread_model == "free":
        widths = _separate_layers(increments)
        builder: _DesignBuilder = _FreeDesignBuilder(schema, profile, intercept, widths)
    else:
        _check_reference_functions(schema, profile)
        builder = _DesignBuilder(schema, profile, intercept, increments)
    if intercept:
        builder.add_intercept()
    level_columns = {column for category in schema.levels for column in category}
    for column in range(len(schema.names)):
        builder.add_input(column, 0.0 if column in level_columns else float(shifts[column]))
    return builder.build_design(symmetric, get_distance_matrix(schema.kind, distance))


def make_reference_error(kind: Kind, name: str, *, is_fuzzy: bool) -> InputError:
    """Return the error for an input `name` that would swap two different reference functions."""
    cause = "is fuzzy, and a negative coefficient" if is_fuzzy else "has a negative value, which"
    return InputError(
        f"{name} {cause} would swap the {' and '.join(kind.reference)} sides of the numbers. "
        "Use one reference function for both sides.",
        "unequal_reference_functions",
        column=name,
    )


def _check_reference_functions(schema: Schema, profile: DataProfile) -> None:
    left, right = schema.kind.reference
    if left == right:
        return
    for column, name in enumerate(schema.names):
        if profile.low[column] < 0 or column in schema.fuzzy:
            raise make_reference_error(schema.kind, name, is_fuzzy=column in schema.fuzzy)


class _WidthIncrement(NamedTuple):
    """One width parameter of a term. Its loading is mirrored where the input is negative."""

    loading: np.ndarray
    inverse_loading: np.ndarray


class _Effect(NamedTuple):
    direction: np.ndarray
    feature: int
    is_shifted: bool


class _Parameter(NamedTuple):
    term: int
    role: int
    loading: np.ndarray
    inverse_loading: np.ndarray
    effects: list[_Effect]


# The (feature index, sign) of an input, or of each of its positive and negative parts.
type _SignedFeatures = list[tuple[int, float]]


def _build_width_increments(
    kind: Kind, symmetric: bool, equal_layers: bool
) -> list[_WidthIncrement]:
    identity = np.eye(len(kind.parts))
    increments = [_WidthIncrement(identity[1], identity[1])] if kind.core else []
    n_layers = min(kind.layers, 1) if equal_layers else kind.layers
    side_groups = [(0, 1)] if symmetric else [(0,), (1,)]
    for layer in range(n_layers):
        for sides in side_groups:
            part_indices = np.array(kind.sides)[:, sides]
            indicators = identity[part_indices].sum(axis=1)  # (n_layers, n_parts)
            inner_indicator = indicators[layer - 1] if layer > 0 else 0
            inverse_loading = (indicators[layer] - inner_indicator) / len(sides)
            increments.append(_WidthIncrement(indicators[layer:].sum(axis=0), inverse_loading))
    return increments


def _separate_layers(increments: list[_WidthIncrement]) -> list[_WidthIncrement]:
    """Return parameters for the widths themselves, so that no two of them load on one part."""
    widths: list[_WidthIncrement] = []
    for increment in reversed(increments):
        loading = increment.loading.copy()
        for outer_width in widths:
            loading[outer_width.loading != 0] = 0.0
        widths.insert(0, _WidthIncrement(loading, loading / loading.sum()))
    return widths


class _DesignBuilder:
    """Accumulates the features and parameters of a design, one term at a time."""

    is_free = False

    def __init__(
        self,
        schema: Schema,
        profile: DataProfile,
        intercept: bool,
        increments: list[_WidthIncrement],
    ) -> None:
        self.schema = schema
        self.profile = profile
        self.intercept = intercept
        self.increments = increments
        self.identity = np.eye(len(schema.kind.parts))
        self.coded = schema.coded if self.is_free else NOT_CODED
        self.features = [(0.0, 1.0, -np.inf, 0.0)]
        self.parameters: list[_Parameter] = []
        self.origin: list[float] = []
        self.pairs: list[tuple[int, int]] = []

    def add_intercept(self) -> None:
        constant = [(0, 1.0)]
        self.origin.append(0.0)
        self._add_center(0, constant)
        self._add_widths(0, constant)

    def add_input(self, column: int, shift: float) -> None:
        term = len(self.origin)
        self.origin.append(shift if self.intercept else 0.0)
        if self.coded.start < column < self.coded.stop:
            return  # `build_design` repeats the parameters of the first level
        signed_features = self._add_input_features(column, shift)
        if column in self.schema.fuzzy:
            self._add_center_pair(term, column, signed_features)
        else:
            self._add_center(term, signed_features)
        self._add_widths(term, signed_features)

    def build_design(self, symmetric: bool, metric: np.ndarray) -> LinearDesign:
        terms, roles, loadings, inverse_loadings, effect_lists = zip(*self.parameters)
        directions, effects = self._encode_effects()
        indices, term_offsets = self._repeat_first_level()
        kernel_design = KernelDesign(
            features=np.array(self.features),
            starts=np.append(0, np.cumsum(np.array([*map(len, effect_lists)])[indices])),
            effects=effects,
            directions=directions @ metric.T,
            metric=metric,
            roles=np.array(roles)[indices],
            pairs=np.array(self.pairs, dtype=np.int64).reshape(-1, 2),
            is_free=self.is_free,
            penalties=np.zeros(len(indices)),
            n_levels=len(self.coded),
            code_column=self.coded.start,
            first_level=int(self.intercept) + self.coded.start,
        )
        return LinearDesign(
            schema=self.schema,
            intercept=self.intercept,
            symmetric=symmetric,
            kernel_design=kernel_design,
            directions=directions,
            terms=np.array(terms)[indices] + term_offsets,
            loadings=np.array(loadings)[indices],
            inverse_loadings=np.array(inverse_loadings)[indices],
            origin=np.array(self.origin),
        )

    def _repeat_first_level(self) -> tuple[np.ndarray, np.ndarray | int]:
        """Return each parameter's index in `self.parameters`, and the offset of its term."""
        indices = np.arange(len(self.parameters))
        if not self.coded:
            return indices, 0
        n_directions = 1 + len(self.increments)
        start = (int(self.intercept) + self.coded.start) * n_directions
        levels, directions = np.divmod(np.arange(len(self.coded) * n_directions), n_directions)
        after = indices[start + n_directions :]
        term_offsets = np.pad(levels, (start, len(after)))
        return np.concatenate([indices[:start], start + directions, after]), term_offsets

    def _add_feature(self, column: int, sign: float, floor: float, shift: float) -> int:
        source = get_stored_index(self.coded, column)
        self.features.append((source, sign, floor, max(sign * shift, floor)))
        return len(self.features) - 1

    def _add_input_features(self, column: int, shift: float) -> _SignedFeatures:
        """Split an input by sign if necessary: a negative value swaps a coefficient's spreads."""
        if self.schema.kind.is_crisp or self.profile.low[column] >= 0:
            return [(self._add_feature(column, 1.0, -np.inf, shift), 1.0)]
        signs = (1.0, -1.0) if self.profile.high[column] > 0 else (-1.0,)
        return [(self._add_feature(column, sign, 0.0, shift), sign) for sign in signs]

    def _make_center_effects(
        self, loading: np.ndarray, signed_features: _SignedFeatures
    ) -> list[_Effect]:
        return [
            _Effect(sign * loading, feature, is_shifted=self.intercept)
            for feature, sign in signed_features
        ]

    def _add_center(self, term: int, signed_features: _SignedFeatures) -> None:
        loading = self.identity[0]
        effects = self._make_center_effects(loading, signed_features)
        self.parameters.append(_Parameter(term, FREE, loading, loading, effects))

    def _add_center_pair(self, term: int, column: int, signed_features: _SignedFeatures) -> None:
        """Add a fuzzy input's centre by sign: a negative one swaps the input's own spreads."""
        width_features = [
            self._add_feature(width_column, 1.0, -np.inf, 0.0)
            for width_column in self.schema.get_width_columns(column)
        ]
        self.pairs.append((len(self.parameters), len(self.parameters) + 1))
        for sign, part_order in ((1.0, range(len(self.identity))), (-1.0, self.schema.kind.mirror)):
            loading = sign * self.identity[0]
            effects = self._make_center_effects(loading, signed_features)
            for part, feature in zip(part_order[1:], width_features):
                effects.append(_Effect(self.identity[part], feature, is_shifted=False))
            self.parameters.append(_Parameter(term, BOUNDED, loading, loading, effects))

    def _add_widths(self, term: int, signed_features: _SignedFeatures) -> None:
        for loading, inverse_loading in self.increments:
            mirrored = loading[self.schema.kind.mirror]
            effects = [
                _Effect(loading if sign > 0 else mirrored, feature, is_shifted=False)
                for feature, sign in signed_features
            ]
            self.parameters.append(_Parameter(term, BOUNDED, loading, inverse_loading, effects))

    def _encode_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct directions, and each effect's direction index and basis index."""
        direction_indices: dict[bytes, int] = {}
        if self.is_free:  # a coded level has no effects, but has the same directions
            for parameter in self.parameters[: 1 + len(self.increments)]:
                direction_indices[parameter.loading.tobytes()] = len(direction_indices)
        effects = []
        for parameter in self.parameters:
            for direction, feature, is_shifted in parameter.effects:
                index = direction_indices.setdefault(direction.tobytes(), len(direction_indices))
                basis = feature if is_shifted else len(self.features) + feature
                effects.append((index, basis))
        directions = np.frombuffer(b"".join(direction_indices)).reshape(-1, len(self.identity))
        return directions, np.array(effects, dtype=np.int64).reshape(-1, 2)


class _FreeDesignBuilder(_DesignBuilder):
    """Gives each input one feature, and each term an unbounded parameter for each direction."""

    is_free = True

    def _add_input_features(self, column: int, shift: float) -> _SignedFeatures:
        if self.schema.fuzzy:
            raise TypeError("A free design needs crisp inputs: call expand_source first.")
        if column in self.coded:
            return []
        return [(self._add_feature(column, 1.0, -np.inf, shift if self.intercept else 0.0), 1.0)]

    def _add_center(self, term: int, signed_features: _SignedFeatures) -> None:
        self._add_parameter(term, self.identity[0], self.identity[0], signed_features)

    def _add_widths(self, term: int, signed_features: _SignedFeatures) -> None:
        for loading, inverse_loading in self.increments:
            self._add_parameter(term, loading, inverse_loading, signed_features)

    def _add_parameter(
        self,
        term: int,
        loading: np.ndarray,
        inverse_loading: np.ndarray,
        signed_features: _SignedFeatures,
    ) -> None:
        effects = [_Effect(loading, feature, is_shifted=True) for feature, _ in signed_features]
        self.parameters.append(_Parameter(term, FREE, loading, inverse_loading, effects))
