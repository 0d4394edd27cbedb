"""The standardised subsample on which rules are selected and premises are optimised."""

from dataclasses import dataclass, field, replace

import numpy as np

from fuzzyfit.fuzzy.distances import get_distance_matrix
from fuzzyfit.solvers.anfis.rules import InputScaler, build_level_slope_features
from fuzzyfit.solvers.blocks import Block, DataProfile, Schema
from fuzzyfit.solvers.dependence import detect_pattern
from fuzzyfit.solvers.folds import InnerFolds, make_inner_folds
from fuzzyfit.solvers.linear.centers import CenterSource
from fuzzyfit.solvers.linear.design import ZERO
from fuzzyfit.solvers.linear.least_squares import prepare_design
from fuzzyfit.solvers.linear.width_columns import get_width_columns
from fuzzyfit.solvers.sampling import make_fold_masks
from fuzzyfit.solvers.sources import BlockSource
from fuzzyfit.solvers.weighted import cap_weights, compute_effective_size

# The subsample has one row in SAMPLING_INTERVAL, within these limits.
SAMPLING_INTERVAL = 20
MIN_SUBSAMPLE_SIZE = 4000
MAX_SUBSAMPLE_SIZE = 16000
MIN_EFFECTIVE_SIZE = 30
N_FOLDS = 6
MIN_ROWS_PER_SHARED_TIME = 3
TAIL_FRACTION = 0.01  # of the rows, at each end of an input, that may lie outside [-1, 1]


@dataclass(frozen=True)
class Standardizer:
    """The parameters that standardise the inputs, response and weights of any block."""

    scaler: InputScaler
    intercept: bool
    active_columns: np.ndarray  # the inputs that have a slope in the shared linear model
    response_offset: np.ndarray  # (n_parts, 1), subtracted from the response
    metric: np.ndarray  # the distance matrix, divided by the scale of the response
    weight_scale: float  # weights divided by this sum to the effective sample size
    # (n_level_slopes, 2): the column of a level, and the input that has its own slope there
    level_slopes: np.ndarray = field(default_factory=lambda: np.empty((0, 2), dtype=int))

    @property
    def n_linear_features(self) -> int:
        return self.intercept + len(self.active_columns) + len(self.level_slopes)

    @property
    def linear_origin(self) -> np.ndarray:
        """The z at which the slopes contribute 0: z = 0 with an intercept, and x = 0 without."""
        return self.scaler.origin / self.scaler.scale * (self.intercept - 1)

    def build_linear_features(self, z: np.ndarray) -> np.ndarray:
        """Return the shared linear model's design, (n_linear_features, n_samples)."""
        intercept_column = np.ones((int(self.intercept), z.shape[1]))
        inputs = z[self.active_columns] - self.linear_origin[self.active_columns, None]
        level_slopes = build_level_slope_features(z, self.level_slopes)
        return np.concatenate([intercept_column, inputs, level_slopes])

    def temper(self, design_effect: float) -> Standardizer:
        """Return a copy in which `design_effect` rows count as one."""
        return replace(self, weight_scale=self.weight_scale * design_effect)


@dataclass(frozen=True)
class Subsample:
    """Distinct rows in random order. Duplicates add to a row's weight, not to the sample size."""

    standardizer: Standardizer
    block: Block
    is_complete: bool  # whether it contains every row of the source
    z: np.ndarray  # (n_inputs, n_samples)
    sorted_z: np.ndarray  # each input sorted separately
    n_unique: np.ndarray  # (n_inputs,)
    numeric_columns: list[int]  # the inputs that are not constant, dummy or collinear
    dummy_columns: list[int]  # one for a category of two levels, else one for each level
    dropped_columns: tuple[int, ...]  # the collinear inputs
    categories: list[tuple[int, ...]]  # the indicator columns of each category, unless collinear
    n_center_inputs: int  # the columns that follow these are the widths of fuzzy inputs
    units: np.ndarray  # (n_samples,) codes from 0, shared by rows whose errors may be dependent
    design_effect: float = 1.0  # the number of rows that count as one

    def __len__(self) -> int:
        return len(self.block)

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @property
    def total_weight(self) -> float:
        """The effective number of independent rows."""
        return float(self.block.w.sum()) / self.standardizer.weight_scale

    def make_test_masks(self) -> list[np.ndarray]:
        """Partition the rows into folds of whole units."""
        return [mask[self.units] for mask in make_fold_masks(self.n_units, N_FOLDS)]

    def temper(self, design_effect: float) -> Subsample:
        standardizer = self.standardizer.temper(design_effect)
        return replace(self, standardizer=standardizer, design_effect=design_effect)

    def with_reference_levels(self) -> Subsample:
        """Give every level a coefficient, so that a penalty does not depend on their order."""
        levels = np.array([column for category in self.categories for column in category], int)
        columns = np.union1d(self.standardizer.active_columns, levels)
        return replace(self, standardizer=replace(self.standardizer, active_columns=columns))

    def with_weights(self, weights: np.ndarray) -> Subsample:
        """Return a copy with `weights`, which are in units of independent rows."""
        block = self.block.with_weights(weights * self.standardizer.weight_scale)
        return replace(self, block=block)

    def with_block(self, block: Block) -> Subsample:
        """Return a copy for the same inputs with a transformed response and new weights."""
        previous = self.standardizer
        _, previous_scale = _fit_response_scaler(self.block.y, previous.intercept)
        response_offset, response_scale = _fit_response_scaler(block.y, previous.intercept)
        standardizer = replace(
            previous,
            response_offset=response_offset,
            metric=previous.metric * (previous_scale / response_scale),
            weight_scale=_compute_weight_scale(block.w),
        )
        return replace(self, standardizer=standardizer, block=block)

    def cap_weights(self) -> Subsample:
        """Return a copy with capped weights, since a few dominant rows cannot identify rules."""
        weights = cap_weights(self.block.w, min(MIN_EFFECTIVE_SIZE, len(self) // 4))
        weights *= self.standardizer.weight_scale * compute_effective_size(weights) / len(weights)
        return replace(self, block=self.block.with_weights(weights))


def draw_subsample(source: BlockSource, intercept: bool, seed: int) -> Subsample:
    design, _ = prepare_design(CenterSource(source), intercept=intercept)
    block = source.sample(MAX_SUBSAMPLE_SIZE, seed)
    n_drawn = len(block)
    mean_weight = float(block.w.mean())
    weight_scale = _compute_weight_scale(block.w)
    proportional_size = round(source.profile.weight / mean_weight / SAMPLING_INTERVAL)
    block = block[: max(MIN_SUBSAMPLE_SIZE, proportional_size)]

    sorted_x = np.sort(block.x, axis=0)
    n_unique = 1 + (sorted_x[1:] > sorted_x[:-1]).sum(axis=0)
    scaler = _fit_scaler(sorted_x, source.profile)
    response_offset, response_scale = _fit_response_scaler(block.y, intercept)
    standardizer = Standardizer(
        scaler=scaler,
        intercept=intercept,
        active_columns=np.flatnonzero(design.kernel_design.roles[int(intercept) :] != ZERO),
        response_offset=response_offset,
        metric=get_distance_matrix(source.schema.kind) / response_scale,
        weight_scale=weight_scale,
    )
    numeric_columns, dummy_columns, categories = _classify_columns(source, n_unique, design.dropped)
    return Subsample(
        standardizer=standardizer,
        block=block,
        is_complete=len(block) == n_drawn < MAX_SUBSAMPLE_SIZE,
        z=scaler.transform(block.x),
        sorted_z=scaler.transform(sorted_x),
        n_unique=n_unique,
        numeric_columns=numeric_columns,
        dummy_columns=dummy_columns,
        dropped_columns=design.dropped,
        categories=categories,
        n_center_inputs=len(n_unique) - len(get_width_columns(source.schema)),
        units=make_selection_folds(block, source.schema).units,
    )


def make_selection_folds(sample: Block, schema: Schema, n_folds: int = N_FOLDS) -> InnerFolds:
    """Return the inner folds, except where a time that was only detected has many rows.

    Such a time is an input like any other: its effect is measured in several rows, and it helps to
    predict further rows at the fitted times. A time that the user gave is always respected.
    """
    folds = make_inner_folds(sample, schema, n_folds)
    if folds.kind != "time" or sample.time is not None:
        return folds
    times = sample.x[:, detect_pattern(sample, schema).time_column]
    if len(sample) < MIN_ROWS_PER_SHARED_TIME * len(np.unique(times)):
        return folds
    tests = make_fold_masks(len(sample), n_folds)
    return InnerFolds([~mask for mask in tests], tests, np.arange(len(sample)), "independent")


def _compute_weight_scale(weights: np.ndarray) -> float:
    mean_weight = float(weights.mean())
    return mean_weight * len(weights) / compute_effective_size(weights / mean_weight)


def _fit_response_scaler(parts: np.ndarray, intercept: bool) -> tuple[np.ndarray, float]:
    # The median, unlike the mean, leaves a constant part exactly 0.
    offset = np.sort(parts, axis=1)[:, parts.shape[1] // 2, None] * intercept
    return offset, float(np.abs(parts - offset).max()) or 1.0


def _fit_scaler(sorted_x: np.ndarray, profile: DataProfile) -> InputScaler:
    """Map each input's tail quantiles to -1 and 1, or its extremes if the quantiles are equal."""
    n_samples, n_inputs = sorted_x.shape
    n_tail = int(TAIL_FRACTION * n_samples)
    quantiles = sorted_x[[n_tail, -1 - n_tail]]
    extremes = [profile.low[:n_inputs], profile.high[:n_inputs]]
    lower, upper = np.where(quantiles[1] > quantiles[0], quantiles, extremes)
    constant_scale = np.where(upper == 0, 1.0, np.abs(upper))
    scale = np.where(upper > lower, (upper - lower) / 2, constant_scale)
    return InputScaler((lower + upper) / 2, scale)


def _classify_columns(
    source: BlockSource, n_unique: np.ndarray, dropped_columns: tuple[int, ...]
) -> tuple[list[int], list[int], list[tuple[int, ...]]]:
    """Return the numeric columns and the dummy columns that a premise may use, and categories."""
    n_inputs = len(n_unique)
    is_varying = n_unique > 1
    is_indicator = (n_unique <= 2) & (source.profile.low[:n_inputs] == 0)
    excluded = set(dropped_columns)
    dummy_columns = []
    categories = []
    for category in source.schema.levels:
        if is_indicator[list(category)].all():
            excluded.update(category)
            levels = [column for column in category if is_varying[column]]
            dummy_columns += levels[1:] if len(levels) == 2 else levels
            present = tuple(column for column in category if source.profile.high[column] > 0)
            if len(present) > 1 and not set(present) & set(dropped_columns):
                categories.append(present)
    numeric_columns = [
        column for column in range(n_inputs) if is_varying[column] and column not in excluded
    ]
    return numeric_columns, dummy_columns, categories
