"""The subsample on which clusters are searched for, with its coresets and inner folds."""

from dataclasses import replace
from math import ceil

import numpy as np

from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.clusterwise.optimization import TINY
from fuzzyfit.solvers.folds import InnerFolds, make_inner_folds
from fuzzyfit.solvers.sampling import select_rows_by_key
from fuzzyfit.solvers.sources import BlockSource

SUBSAMPLE_SIZE = 20_000
N_INNER_FOLDS = 5
MIN_HELD_OUT_ROWS = 900  # only as many folds are held out as are needed to reach this
MIN_HELD_OUT_UNITS = 200  # and this
# From this size on, all folds but the last reach MIN_HELD_OUT_ROWS, so the last is never held out.
MIN_SIZE_FOR_EXTREMES = ceil(N_INNER_FOLDS * MIN_HELD_OUT_ROWS / (N_INNER_FOLDS - 1))
MAX_EXTREME_ROWS = 20
EXTREME_THRESHOLD = 2.0  # distance from the midrange, in ranges of the central 99% of responses


def draw_subsample(source: BlockSource, seed: int) -> Block:
    """Return distinct rows in a random order, with weights whose mean is 1."""
    size = max(SUBSAMPLE_SIZE, 200 * len(source.schema.names))
    subsample = source.sample(size, seed)
    return _make_contiguous(subsample.with_weights(subsample.w / subsample.w.mean()))


def select_inner_folds(sample: Block, schema: Schema) -> InnerFolds:
    """Return the inner folds that are held out. A large sample needs only the first few."""
    folds = make_inner_folds(sample, schema, N_INNER_FOLDS)
    is_held_out = np.zeros(len(sample), dtype=bool)
    for n_folds, test_mask in enumerate(folds.test_masks, 1):
        is_held_out |= test_mask
        n_units = np.count_nonzero(np.bincount(folds.units[is_held_out]))
        if is_held_out.sum() >= MIN_HELD_OUT_ROWS and n_units >= MIN_HELD_OUT_UNITS:
            train_masks = folds.train_masks[:n_folds]
            return replace(folds, train_masks=train_masks, test_masks=folds.test_masks[:n_folds])
    return folds


def compute_sampling_importance(subsample: Block, squared_distances: np.ndarray) -> np.ndarray:
    """Return each row's importance, which grows with its weight, residual and leverage."""
    x = subsample.matrix
    squared_deviations = x.uncoded - x.uncoded.mean(axis=0)
    squared_deviations *= squared_deviations
    precisions = 1 / (squared_deviations.mean(axis=0) + TINY)
    leverage = squared_deviations @ precisions + TINY
    if x.coded:  # the same sum over the indicators
        proportions = x.sum_by_level() / len(x)
        precisions = x.compute_level_precisions()
        leverage += proportions**2 @ precisions + ((1 - 2 * proportions) * precisions)[x.codes]
    relative_distances = squared_distances / squared_distances.mean()
    return subsample.w * (2 + relative_distances + leverage / leverage.mean())


def sample_by_priority(subsample: Block, importance: np.ndarray, size: int) -> Block:
    """Return `size` rows by priority sampling, with inverse-probability weights of mean 1."""
    # The rows are in a random order, so a row's index serves as its uniform variate.
    priority = importance / (np.arange(len(subsample)) + 0.5)
    order = np.argpartition(-priority, size)
    row_indices = np.sort(order[:size])
    threshold = priority[order[size]]
    probabilities = (importance[row_indices] / threshold / len(subsample)).clip(max=1)
    weights = subsample.w[row_indices] / probabilities
    return subsample[row_indices].with_weights(weights / weights.mean())


def add_extreme_responses(subsample: Block, source: BlockSource, seed: int) -> Block:
    """Insert the rows of `source` with the most extreme responses near the front of `subsample`.

    Under squared loss one such row can form its own cluster, and a random subsample would miss it.
    Each is weighted to represent only itself.
    """
    if len(subsample) < MIN_SIZE_FOR_EXTREMES:
        return subsample
    profile = source.profile
    response_column = subsample.matrix.shape[1]
    low, high = np.sort(subsample.y[0, :1000])[[5, -6]]
    midrange = (low + high) / 2
    threshold = EXTREME_THRESHOLD * (high - low)
    max_deviation = max(
        profile.high[response_column] - midrange, midrange - profile.low[response_column]
    )
    if not 0 < threshold < max_deviation:
        return subsample
    selection_args = (midrange, threshold, profile.magnitude, seed)
    extremes_of_blocks = source.map_reduce(_select_extreme_rows, *selection_args)
    extremes = _select_extreme_rows(extremes_of_blocks, *selection_args)
    if len(extremes) == MAX_EXTREME_ROWS:
        # Many more rows may tie with the last one, so the subsample keeps its rows that do.
        threshold = np.abs(extremes.y[0, -1] - midrange)
    inliers = subsample[np.abs(subsample.y[0] - midrange) <= threshold]
    extremes = extremes.with_weights(extremes.w * len(subsample) / profile.weight)
    return _make_contiguous(_insert_into_last_fold(inliers, extremes))


def _select_extreme_rows(
    block: Block, midrange: float, threshold: float, column_scales: np.ndarray, seed: int
) -> Block:
    """Return up to MAX_EXTREME_ROWS distinct rows beyond `threshold`, the most extreme first."""
    is_extreme = np.abs(block.y[0] - midrange) > threshold
    extremes = select_rows_by_key(block[is_extreme], column_scales, seed, 1.0)
    order = np.argsort(-np.abs(extremes.y[0] - midrange), kind="stable")
    return extremes[order[:MAX_EXTREME_ROWS]]


def _insert_into_last_fold(inliers: Block, extremes: Block) -> Block:
    """Keep `extremes` in every training set: without them, their cluster would fit other rows."""
    extreme_indices = np.arange(len(extremes))
    # Independent row i is in fold i % N_INNER_FOLDS, so a row of each other fold comes first.
    insertion_indices = (N_INNER_FOLDS - 1) * (extreme_indices + 1)
    order = np.insert(np.arange(len(inliers)), insertion_indices, len(inliers) + extreme_indices)
    return (inliers + extremes)[order]


def _make_contiguous(block: Block) -> Block:
    return replace(block, stored=np.asfortranarray(block.stored), y=np.ascontiguousarray(block.y))
