"""Which rows each fold holds out, and which it trains on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, Message, Option
from fuzzyfit.estimators import checks
from fuzzyfit.solvers.folds import N_PANEL_GROUP_FOLDS, find_period_starts
from fuzzyfit.summary.context import format_count

MAX_LEAVE_ONE_OUT_ROWS = 100
DEFAULT_FOLDS = 5
MAX_FITS = 20_000
TOO_MANY_FITS = (
    f"This validation needs over {MAX_FITS:,} fits, which is the limit. Use fewer folds."
)


@dataclass(frozen=True, eq=False)
class Folds:
    """Fold k holds out the rows `test_indices[offsets[k]:offsets[k + 1]]`.

    Rows that are not independent share a code in `units`. A fold trains on the other rows, unless
    one of these is set:

    - `train_indices`: each fold's rows, from a user's splitter.
    - `time`: only rows that are earlier than all the held-out rows.
    - `exclusive_codes`: only rows that share no code with a held-out row, such as its copies.
    - `has_counts`: weights count observations, and one of each held-out row's is held out.
    """

    test_indices: np.ndarray
    offsets: np.ndarray
    units: np.ndarray
    scheme: str
    notes: tuple[Message, ...] = ()
    train_indices: list[np.ndarray] | None = None
    exclusive_codes: tuple[np.ndarray, ...] = ()
    time: np.ndarray | None = None
    has_counts: bool = False

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def fold_ids(self) -> np.ndarray:
        """The fold of each entry of `test_indices`."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def trains_on_complement(self) -> bool:
        return self.holds_out_each_row and not (self.exclusive_codes or self.has_counts)

    @property
    def holds_out_each_row(self) -> bool:
        """Whether each row is known to be held out exactly once."""
        return self.train_indices is None and self.time is None

    def get_test_indices(self, fold: int) -> np.ndarray:
        return self.test_indices[self.offsets[fold] : self.offsets[fold + 1]]

    def get_train_indices(self, fold: int) -> np.ndarray:
        if self.train_indices is not None:
            return self.train_indices[fold]
        test_indices = self.get_test_indices(fold)
        is_allowed = np.ones(len(self.units), dtype=bool)
        is_allowed[test_indices] = False
        if self.time is not None:
            is_allowed &= self.time < self.time[test_indices].min()
        for codes in self.exclusive_codes:
            is_allowed &= ~np.isin(codes, codes[test_indices])
        return np.flatnonzero(is_allowed)


def make_folds(
    dataset: InMemoryDataset, cv: Any = None, random_state: Any = 0, every_row: bool = False
) -> Folds:
    """`cv` is None, "loo", a number of folds, a splitter, or (train, test) pairs.

    With time, each fold is predicted from earlier rows, so the first rows are never held out.
    `every_row` holds out periods or groups instead, and trains on all the other rows.
    """
    seed = checks.check_seed(random_state)
    if checks.is_splitter(cv):
        splits = _run_splitter(cv, dataset)
        return _convert_splits(splits, dataset, type(cv).__name__, is_splitter=True)
    if isinstance(cv, Iterable) and not isinstance(cv, str):
        return _convert_splits(cv, dataset, "the caller", is_splitter=False)

    dependence = dataset.dependence
    if dependence.time is None or (every_row and dependence.kind == "panel"):
        return _make_unit_folds(dataset, dependence.units, cv, seed)
    if _is_leave_one_out(cv) and dataset.block.time is None:
        text = t"Leave-one-out is optimistic for a time series. Omit {Option('cv')} to predict "
        text += t"later rows from earlier ones."
        folds = _make_unit_folds(dataset, dependence.observations, cv, seed)
        return replace(folds, units=dependence.units, notes=(Message(text, "optimistic_folds"),))
    if every_row:
        return _make_period_folds(dataset, dependence.time, cv)
    return _make_forward_folds(dataset, dependence.time, cv, seed)


def _is_leave_one_out(cv: Any) -> bool:
    return isinstance(cv, str) and cv.strip().lower() in ("loo", "leave-one-out")


def _check_fold_count(cv: Any, max_folds: int) -> int:
    if _is_leave_one_out(cv):
        return max_folds
    if cv is None:
        return min(DEFAULT_FOLDS, max_folds)
    return checks.check_count("cv", cv, 2, max_folds, alternative='"loo", a splitter,')


def _make_unit_folds(dataset: InMemoryDataset, units: np.ndarray, cv: Any, seed: int) -> Folds:
    dependence = dataset.dependence
    has_groups = dependence.kind in ("groups", "panel", "replicates")
    n_units = int(units.max(initial=0)) + 1
    if n_units < 2:
        raise InputError(
            f"Validation needs at least 2 {'groups' if has_groups else 'distinct rows'}."
        )
    if cv is None and dependence.observations.max() < MAX_LEAVE_ONE_OUT_ROWS:
        cv = "loo"
    if _is_leave_one_out(cv):
        row_folds = units
        scheme = "leave-one-group-out" if has_groups else "leave-one-out"
    else:
        n_folds = _check_fold_count(cv, n_units)
        row_folds = _assign_shuffled_folds(n_units, n_folds, seed)[units]
        scheme = describe_shuffled_folds(n_folds, has_groups)
    return replace(_collect_folds(dataset, row_folds, scheme), has_counts=dependence.has_counts)


def _make_period_folds(dataset: InMemoryDataset, time: np.ndarray, cv: Any) -> Folds:
    times, ranks = np.unique(time, return_inverse=True)
    _check_time_count(len(times))
    if cv is None and len(dataset) <= MAX_LEAVE_ONE_OUT_ROWS:
        cv = "loo"
    n_folds = _check_fold_count(cv, len(times))
    return _collect_folds(dataset, ranks * n_folds // len(times), f"{n_folds} periods of time")


def _make_forward_folds(dataset: InMemoryDataset, time: np.ndarray, cv: Any, seed: int) -> Folds:
    dependence = dataset.dependence
    fitted_time = time[dataset.block.w > 0]
    n_times = len(np.unique(fitted_time))
    _check_time_count(n_times)
    n_coefficients = dataset.schema.count_coefficients(intercept=True)
    starts = find_period_starts(fitted_time, _check_fold_count(cv, n_times), n_coefficients)
    row_folds = np.searchsorted(starts, time, side="right") - 1
    has_groups = dependence.kind == "panel" and dependence.n_units > 1
    if has_groups:
        n_group_folds = min(N_PANEL_GROUP_FOLDS, dependence.n_units)
        group_folds = _assign_shuffled_folds(dependence.n_units, n_group_folds, seed)
        row_group_folds = group_folds[dependence.units]
        # A fold needs an earlier row of another group to train on.
        first_times = np.full(n_group_folds, np.inf)
        np.minimum.at(first_times, row_group_folds[dataset.block.w > 0], fitted_time)
        first_other = np.array([np.delete(first_times, k).min() for k in range(n_group_folds)])
        is_tested = (row_folds >= 0) & (first_other[row_group_folds] < starts[row_folds])
        row_folds = np.where(is_tested, row_folds * n_group_folds + row_group_folds, -1)
    folds = _collect_folds(dataset, row_folds, describe_forward_folds(len(starts), has_groups))
    if has_groups:
        folds = replace(folds, exclusive_codes=(*folds.exclusive_codes, dependence.units))
    return replace(folds, time=time)


def _check_time_count(n_times: int) -> None:
    if n_times < 2:
        raise InputError("Validation needs at least 2 distinct times.", "too_few_times")


def _collect_folds(dataset: InMemoryDataset, row_folds: np.ndarray, scheme: str) -> Folds:
    """`row_folds` is each row's fold, or -1 for a row that is never held out."""
    order = np.argsort(row_folds, kind="stable")
    test_indices = order[np.count_nonzero(row_folds < 0) :]
    sizes = np.bincount(row_folds[test_indices])
    offsets = np.append(0, np.cumsum(sizes[sizes > 0]))
    notes, codes = _handle_duplicates(dataset.dependence.observations, row_folds)
    return Folds(test_indices, offsets, dataset.dependence.units, scheme, notes, None, codes)


def describe_shuffled_folds(n_folds: int, has_groups: bool) -> str:
    return f"{n_folds} shuffled folds of groups" if has_groups else f"{n_folds} shuffled folds"


def describe_forward_folds(n_periods: int, has_groups: bool) -> str:
    scheme = format_count(n_periods, "forward fold")
    return f"{scheme}, with groups held out" if has_groups else scheme


def _handle_duplicates(
    observations: np.ndarray, row_folds: np.ndarray
) -> tuple[tuple[Message, ...], tuple[np.ndarray, ...]]:
    """Return a note on any copies, and their codes if some lie in different folds."""
    n_rows = len(observations)
    n_duplicates = n_rows - int(observations.max()) - 1
    if not n_duplicates:
        return (), ()
    text = (
        f"{n_duplicates:,} of {n_rows:,} rows repeat an earlier row exactly. "
        "No row was predicted from a copy of itself."
    )
    # Merging the groups that share a row could chain them all into one.
    observation_folds = np.zeros(n_rows, dtype=row_folds.dtype)
    observation_folds[observations] = row_folds
    spans_folds = (observation_folds[observations] != row_folds).any()
    return (Message(text, "duplicate_rows"),), (observations,) if spans_folds else ()


def _assign_shuffled_folds(n_items: int, n_folds: int, seed: int) -> np.ndarray:
    """Return each item's fold, exactly as scikit-learn's shuffled KFold assigns them."""
    sizes = n_items // n_folds + (np.arange(n_folds) < n_items % n_folds)
    folds = np.empty(n_items, dtype=np.min_scalar_type(n_folds))  # small integers sort in one pass
    folds[np.random.RandomState(seed).permutation(n_items)] = np.repeat(np.arange(n_folds), sizes)
    return folds


def _run_splitter(splitter: Any, dataset: InMemoryDataset) -> Iterable[Any]:
    X = dataset.inputs.matrix.select_narrow() if dataset.inputs.raw is None else dataset.inputs.raw
    try:
        yield from splitter.split(X, dataset.y.center, dataset.groups)
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split these rows: {error}") from None


def _parse_splits(splits: Iterable[Any], n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    all_indices = np.arange(n_rows, dtype=np.min_scalar_type(-n_rows))
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    for split in splits:
        try:
            train, test = (all_indices[np.asarray(side)] for side in split)
            is_valid = train.ndim == test.ndim == 1 and len(train) and len(test)
        except IndexError, TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"Fold {len(pairs) + 1} of cv is not a (train, test) pair of row positions, "
                f"from 0 to {n_rows - 1}, with rows on both sides."
            )
        pairs.append((train, test))
        if len(pairs) > MAX_FITS:
            raise InputError(TOO_MANY_FITS)
    return pairs


def _check_lag_order(pairs: list[tuple[np.ndarray, np.ndarray]], dataset: InMemoryDataset) -> None:
    """A later row of a series has a held-out row's values among its inputs."""
    time = dataset.block.time
    assert time is not None
    series = np.zeros(len(dataset), int) if dataset.groups is None else dataset.dependence.units
    for number, (train, test) in enumerate(pairs, 1):
        first_held_out = np.full(series.max() + 1, np.inf)
        np.minimum.at(first_held_out, series[test], time[test])
        if (time[train] > first_held_out[series[train]]).any():
            raise InputError(
                t"Fold {number} trains on rows that are later than its held-out rows, and lag() "
                t"would leak those into the fit. Omit {Option('cv')} to get forward folds.",
                "lag_leak",
            )


def _convert_splits(
    splits: Iterable[Any], dataset: InMemoryDataset, origin: str, is_splitter: bool
) -> Folds:
    """Positions count the rows of the user's table, with those that were dropped.

    A splitter splits the rows that it is given, unless it stores positions (PredefinedSplit).
    """
    units = dataset.dependence.units
    kept = dataset.row_indices
    n_user_rows = len(dataset) if kept is None else max(dataset.count_user_rows(), kept.max() + 1)
    pairs = _parse_splits(splits, int(n_user_rows))
    has_stored_positions = any(side.max() >= len(dataset) for pair in pairs for side in pair)
    if kept is not None and (has_stored_positions or not is_splitter):
        positions = np.full(n_user_rows, -1)
        positions[kept] = np.arange(len(dataset))
        pairs = [(positions[train], positions[test]) for train, test in pairs]
        pairs = [(train[train >= 0], test[test >= 0]) for train, test in pairs if test.max() >= 0]
    if dataset.formula is not None and dataset.formula.has_lags:
        _check_lag_order(pairs, dataset)
    trains = [train for train, _ in pairs]
    tests = [test for _, test in pairs]
    if not tests:
        raise InputError("cv gives no folds.")
    test_indices = np.concatenate(tests)
    notes: tuple[Message, ...] = ()
    if (np.bincount(test_indices, minlength=len(units)) != 1).any():
        text = "These folds do not hold out each row once. A row counts each time it is."
        notes = (Message(text, "uneven_folds"),)
    scheme = f"{format_count(len(tests), 'fold')} from {origin}"
    return Folds(test_indices, np.cumsum([0, *map(len, tests)]), units, scheme, notes, trains)
