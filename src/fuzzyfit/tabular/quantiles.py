"""Quantiles of each group, in linear time: a counting sort by group, then selection in each."""

from itertools import pairwise

import numpy as np

from fuzzyfit.jit import jit_inner, jit_kernel, jit_strided
from fuzzyfit.solvers.kernels.threads import map_parallel

_VALUES_PER_TASK = 1 << 19


def compute_group_quantiles(
    values: np.ndarray, group_codes: np.ndarray, group_sizes: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantiles, of shape (n_levels, n_groups), and each group's count of values.

    `group_sizes` is the bincount of `group_codes`, and `levels` are in ascending order. NaN is
    skipped. The interpolation is linear, as in `numpy.quantile`.
    """
    starts = np.cumsum(group_sizes) - group_sizes
    stops = starts.copy()
    grouped = np.empty(len(values))
    _scatter_values(np.asarray(values, dtype=float), group_codes, stops, grouped)
    quantiles = np.full((len(levels), len(starts)), np.nan)

    def select_range(bounds: tuple[int, int]) -> None:
        _select_quantiles(grouped, starts, stops, levels, *bounds, quantiles)

    boundaries = np.searchsorted(starts, np.arange(0, len(values), _VALUES_PER_TASK))
    map_parallel(select_range, pairwise([*np.unique(boundaries).tolist(), len(starts)]))
    return quantiles, stops - starts


@jit_strided(0)
def _scatter_values(
    values: np.ndarray, group_codes: np.ndarray, cursors: np.ndarray, grouped: np.ndarray
) -> None:
    for index in range(len(values)):
        if not np.isnan(values[index]):
            code = group_codes[index]
            grouped[cursors[code]] = values[index]
            cursors[code] += 1


@jit_inner
def _partition_below(values: np.ndarray, start: int, stop: int, pivot: float) -> int:
    """Move the values below `pivot` to the front, without a branch. Return where they end."""
    boundary = start
    for index in range(start, stop):
        value = values[index]
        values[index] = values[boundary]
        values[boundary] = value
        boundary += value < pivot
    return boundary


@jit_inner
def _move_minimum(values: np.ndarray, start: int, stop: int) -> None:
    best_index = start
    minimum = values[start]
    for index in range(start + 1, stop):
        if values[index] < minimum:
            best_index = index
            minimum = values[index]
    values[best_index] = values[start]
    values[start] = minimum


@jit_inner
def _select_rank(values: np.ndarray, start: int, stop: int, target: int) -> None:
    """Quickselect: give `target` its sorted value, with no larger value before it."""
    state = stop - start
    while target > start:
        # A pseudo-random pivot, because sorted and periodic readings defeat a fixed position.
        state = (state * 48271 + 11) % 2147483647
        pivot = values[start + state % (stop - start)]
        boundary = _partition_below(values, start, stop, pivot)
        if boundary == start:  # the pivot is the minimum, so skip its ties
            start = _partition_below(values, start, stop, np.nextafter(pivot, np.inf))
            if target < start:
                return
        elif target < boundary:
            stop = boundary
        else:
            start = boundary
    _move_minimum(values, start, stop)


@jit_kernel
def _select_quantiles(
    grouped: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    levels: np.ndarray,
    first_group: int,
    stop_group: int,
    quantiles: np.ndarray,
) -> None:
    for group in range(first_group, stop_group):
        start = starts[group]
        stop = stops[group]
        if start == stop:
            continue
        unsorted_start = start
        for level_index, level in enumerate(levels):
            if level == 1:
                quantiles[level_index, group] = grouped[unsorted_start:stop].max()
                continue
            position = level * (stop - start - 1)
            fraction = position - int(position)
            target = start + int(position)
            _select_rank(grouped, unsorted_start, stop, target)
            unsorted_start = target
            quantile = grouped[target]
            if fraction > 0:
                _move_minimum(grouped, target + 1, stop)
                following = grouped[target + 1]
                quantile = min(quantile + fraction * (following - quantile), following)
            quantiles[level_index, group] = quantile
