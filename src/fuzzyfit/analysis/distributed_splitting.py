"""Folds on Dask, where each partition must find its own rows' folds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.analysis.splitting import (
    DEFAULT_FOLDS,
    describe_forward_folds,
    describe_shuffled_folds,
)
from fuzzyfit.data.dask.dataset import DaskDataset
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.data.dependence import hash_groups
from fuzzyfit.errors import InputError
from fuzzyfit.estimators import checks
from fuzzyfit.solvers.dependence import DependencePattern
from fuzzyfit.solvers.folds import N_PANEL_GROUP_FOLDS, find_period_starts
from fuzzyfit.solvers.sampling import compute_label_keys

MAX_FOLDS = 20


@dataclass(frozen=True)
class HashFoldSplitter:
    """A row's fold follows from its `key_columns`, so equal keys share one in any partitioning.

    With `separates_ties`, rows that are equal by chance get independent folds.
    """

    key_columns: tuple[str, ...]
    n_folds: int
    seed: int
    separates_ties: bool = False

    def assign_folds(self, dataset: InMemoryDataset) -> np.ndarray:
        # The raw cells, since a transform's constants carry the rounding of one partitioning.
        cells = dataset.table.frame[list(self.key_columns)]
        dtypes = {name: float for name, dtype in cells.dtypes.items() if dtype.kind in "biu"}
        hashes = pd.util.hash_pandas_object(cells.astype(dtypes), index=False).to_numpy()
        if self.separates_ties:
            occurrences = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
            hashes = hashes + occurrences
        return (compute_label_keys(hashes, self.seed) * self.n_folds).astype(int)


@dataclass(frozen=True, eq=False)
class GroupFoldSplitter:
    """The sorted `known_groups` fill the folds evenly, and any other group goes by its hash."""

    known_groups: np.ndarray
    n_folds: int
    seed: int

    def assign_folds(self, dataset: InMemoryDataset) -> np.ndarray:
        assert dataset.groups is not None
        return self.assign_groups(hash_groups(dataset.groups, dataset.table))

    def assign_groups(self, groups: np.ndarray) -> np.ndarray:
        ranks = np.random.default_rng(self.seed).permutation(len(self.known_groups))
        indices = np.searchsorted(self.known_groups, groups).clip(max=len(ranks) - 1)
        hashed = (compute_label_keys(groups, self.seed) * self.n_folds).astype(int)
        return np.where(self.known_groups[indices] == groups, ranks[indices] % self.n_folds, hashed)


@dataclass(frozen=True, eq=False)
class PartitionSplitter:
    """Each of `folds` holds out a fold of `units`, a period of time, or their intersection.

    A fold is a pair: the fold of `units`, and the (start, stop) of the period.
    """

    scheme: str
    folds: list[tuple[int, tuple[float, float] | None]]
    units: HashFoldSplitter | GroupFoldSplitter | None
    pattern: DependencePattern = field(default_factory=DependencePattern)

    @property
    def n_folds(self) -> int:
        return len(self.folds)

    def split(self, dataset: InMemoryDataset) -> Callable[[int, bool], np.ndarray]:
        """Return a function from a fold to the mask of its test rows, or of its training rows."""
        unit_folds = None if self.units is None else self.units.assign_folds(dataset)
        time = dataset.time
        if self.pattern.time_column is not None and len(dataset):
            time = dataset.inputs.matrix.get_column(self.pattern.time_column)

        def select_rows(fold: int, is_test: bool) -> np.ndarray:
            unit_fold, period = self.folds[fold]
            mask = np.ones(len(dataset), dtype=bool)
            if unit_folds is not None:
                mask &= (unit_folds == unit_fold) == is_test
            if period is not None and time is not None:
                start, stop = period if is_test else (-np.inf, period[0])
                mask &= (start <= time) & (time < stop)
            return mask

        return select_rows


def make_partition_splitter(dataset: DaskDataset, cv: Any, seed: int) -> PartitionSplitter:
    n_folds = checks.check_count("On Dask, cv", DEFAULT_FOLDS if cv is None else cv, 2, MAX_FOLDS)
    pattern, sample = dataset.dependence
    time = pattern.get_time(sample)
    if time is not None:
        return _make_forward_splitter(dataset, time, n_folds, seed)
    units: HashFoldSplitter | GroupFoldSplitter
    if sample.groups is not None:
        groups = np.unique(sample.groups)
        if len(groups) < 2:
            raise InputError("Validation needs at least 2 groups.")
        n_folds = min(n_folds, len(groups))
        units = GroupFoldSplitter(groups, n_folds, seed)
    elif pattern.kind == "replicates":
        units = HashFoldSplitter(dataset.formula.input_columns, n_folds, seed)
    else:
        units = HashFoldSplitter(dataset.formula.columns, n_folds, seed, pattern.has_chance_ties)
    scheme = describe_shuffled_folds(n_folds, pattern.kind != "independent")
    return PartitionSplitter(scheme, [(fold, None) for fold in range(n_folds)], units)


def _make_forward_splitter(
    dataset: DaskDataset, time: np.ndarray, n_periods: int, seed: int
) -> PartitionSplitter:
    pattern, sample = dataset.dependence
    n_coefficients = dataset.source.schema.count_coefficients(intercept=True)
    starts = find_period_starts(time, n_periods, n_coefficients)
    if not len(starts):
        raise InputError("Validation needs at least 2 distinct times.", "too_few_times")
    periods = list(zip(starts, [*starts[1:], np.inf]))
    groups = np.zeros(1) if sample.groups is None else np.unique(sample.groups)
    scheme = describe_forward_folds(len(periods), len(groups) > 1)
    if sample.groups is None or len(groups) < 2:
        return PartitionSplitter(scheme, [(0, period) for period in periods], None, pattern)
    units = GroupFoldSplitter(groups, min(N_PANEL_GROUP_FOLDS, len(groups)), seed)
    sample_folds = units.assign_groups(sample.groups)
    folds: list[tuple[int, tuple[float, float] | None]] = [
        (fold, period)
        for period in periods
        for fold in range(units.n_folds)
        if (time[sample_folds != fold] < period[0]).any()
    ]
    return PartitionSplitter(scheme, folds, units, pattern)
