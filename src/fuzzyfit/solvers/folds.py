"""Folds that respect groups and time, and the inner folds with which estimators select a model."""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.dependence import DependenceKind, assign_units, detect_pattern
from fuzzyfit.solvers.sampling import make_fold_masks

N_PANEL_GROUP_FOLDS = 3


@dataclass(frozen=True, eq=False)
class InnerFolds:
    """The folds of a sample. There may be none, and with time the first rows are in no test mask.

    Attributes
    ----------
    train_masks, test_masks : list of ndarray of bool, each of shape (n_rows,)
        No mask is empty, and the test masks are disjoint.
    units : ndarray of int, of shape (n_rows,)
        Codes from 0. For a standard error, add up the rows of each unit first.
    kind : str
        As in `DependencePattern`, but never "copies", since a sample has none.
    """

    train_masks: list[np.ndarray]
    test_masks: list[np.ndarray]
    units: np.ndarray
    kind: DependenceKind

    @property
    def n_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1


def make_inner_folds(sample: Block, schema: Schema, n_folds: int = 5) -> InnerFolds:
    """Split the distinct, shuffled rows of `BlockSource.sample`. The weights may be rescaled."""
    pattern = detect_pattern(sample, schema)
    is_independent = pattern.kind == "independent"
    units = np.arange(len(sample)) if is_independent else assign_units(sample, pattern)
    n_units = int(units.max(initial=-1)) + 1
    time = pattern.get_time(sample)
    if time is None:
        tests = [mask[units] for mask in make_fold_masks(n_units, n_folds)]
        trains = [~mask for mask in tests]
    else:
        starts = find_period_starts(time, n_folds, schema.count_coefficients(intercept=True))
        periods = np.searchsorted(starts, time, side="right") - 1
        tests = [periods == period for period in range(len(starts))]
        trains = [periods < period for period in range(len(starts))]
        if pattern.kind == "panel" and n_units > 1:
            n_group_folds = min(N_PANEL_GROUP_FOLDS, n_units)
            for period in range(len(starts)):
                is_held_out = units % n_group_folds == period % n_group_folds
                tests[period] &= is_held_out
                trains[period] &= ~is_held_out
    usable = [fold for fold in range(len(tests)) if tests[fold].any() and trains[fold].any()]
    return InnerFolds(
        [trains[fold] for fold in usable], [tests[fold] for fold in usable], units, pattern.kind
    )


def find_period_starts(time: np.ndarray, n_periods: int, n_coefficients: int) -> np.ndarray:
    """Return the first time of up to `n_periods` test periods, which divide the later half.

    Each is predicted from all earlier rows. The first starts later if a fit needs more rows.
    """
    times, counts = np.unique(time, return_counts=True)
    cumulative = np.cumsum(counts)
    n_initial_rows = max(len(time) // 2, n_coefficients + 1)
    first = min(int(np.searchsorted(cumulative, n_initial_rows)) + 1, len(times) - 1)
    if first < 1:
        return times[:0]
    n_later = len(times) - first
    n_periods = min(n_periods, n_later)
    return times[first + np.arange(n_periods) * n_later // n_periods]
