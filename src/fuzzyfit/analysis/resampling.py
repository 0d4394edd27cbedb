"""Bootstrap resamples of independent units, and the intervals that follow from them."""

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError

MAX_RARE_UNITS = 20  # a resample misses this many given units about twice in a billion times
MAX_BATCH_CELLS = 1 << 17
# A group that returns to a resample determines its own category, and no other coefficient.
RESTORED_GROUP_WEIGHT = 1e-4


class Resampler:
    """Draws resamples as weights, in batches with their own seeds, so in any order.

    `units` has a code from 0 for each row. With `is_grouped`, a unit is a group or a period of
    time. Otherwise it is one observation, or with `has_counts` as many as the row's weight.

    `rare_units` has the units of each input that is constant in all but a few, such as a small
    category. A resample that misses them all gets one back, or that coefficient would be arbitrary.
    """

    def __init__(
        self,
        dataset: InMemoryDataset,
        units: np.ndarray,
        n_coefficients: int,
        is_grouped: bool = False,
        has_counts: bool = False,
    ) -> None:
        self._sample_weight = dataset.block.w
        self._units = units
        self._is_grouped = is_grouped
        self._has_counts = has_counts
        self.n_units = int(self._sample_weight.sum()) if has_counts else int(units.max()) + 1
        self.batch_size = int(np.clip(MAX_BATCH_CELLS // len(dataset), 1, 50))
        self.rare_units = _find_rare_units(dataset, units)
        self._rare_sets = list(self.rare_units.values())
        self._rare_members = np.concatenate([np.zeros(0, np.intp), *self._rare_sets])
        self._rare_starts = np.cumsum([0, *map(len, self._rare_sets)])[:-1]
        self._n_coefficients: float = n_coefficients
        if is_grouped:
            self._n_coefficients = min(self._count_unit_coefficients(dataset), n_coefficients)
        self._check_unit_count(len(dataset), n_coefficients)

    def count_rare_units(self) -> dict[str, int]:
        """Return the number of independent units that determine each rare input."""
        if self._has_counts:
            weights = self._sample_weight
            return {name: int(weights[rows].sum()) for name, rows in self.rare_units.items()}
        return {name: len(units) for name, units in self.rare_units.items()}

    def draw_weights(self, n_resamples: int, rng: np.random.Generator) -> np.ndarray:
        """Return (n_resamples, n_samples): each row's count of draws, times its own weight.

        Resamples with too few distinct groups for a fit are omitted.
        """
        counts = self._draw_counts(n_resamples, rng).astype(float)
        if self._is_grouped:
            counts = counts[np.count_nonzero(counts, axis=1) >= round(self._n_coefficients)]
        restored_weight = RESTORED_GROUP_WEIGHT if self._is_grouped else 1.0
        totals = np.add.reduceat(counts[:, self._rare_members], self._rare_starts, axis=1)
        for index in np.flatnonzero(~totals.all(axis=0)):
            units = self._rare_sets[index]
            deficient = np.flatnonzero(~counts[:, units].any(axis=1))
            counts[deficient, rng.choice(units, len(deficient))] = restored_weight
        if self._has_counts:
            return counts
        if self.n_units < len(self._units):
            counts = counts.take(self._units, axis=1)
        return counts * self._sample_weight

    def _draw_counts(self, n_resamples: int, rng: np.random.Generator) -> np.ndarray:
        if self._has_counts:
            return rng.multinomial(self.n_units, self._sample_weight / self.n_units, n_resamples)
        draws = rng.integers(self.n_units, size=(n_resamples, self.n_units))
        draws += self.n_units * np.arange(n_resamples)[:, None]
        return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)

    def compute_interval(
        self, draws: np.ndarray, estimates: np.ndarray, level: float
    ) -> np.ndarray:
        """Return the low and the high ends, of shape (2, n_coefficients).

        Plain percentiles are too narrow for few units, as normal quantiles are beside Student's.
        """
        tail = (1 - level) / 2
        dof = self.n_units - self._n_coefficients
        inflation = np.sqrt(self.n_units / dof)
        if not self._is_grouped:
            tail = ndtr(inflation * stdtrit(dof, tail))
            return np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull")
        # A few groups have too few distinct resamples for extreme percentiles, and large groups
        # dominate small ones.
        sizes = np.bincount(self._units, self._sample_weight / self._sample_weight.max())
        n_effective = sizes.sum() ** 2 / (sizes @ sizes)
        effective_dof = max(dof * n_effective / self.n_units, 1)
        factor = inflation * stdtrit(effective_dof, tail) / ndtri(tail)
        percentiles = np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull")
        return estimates + factor * (percentiles - estimates)

    def _count_unit_coefficients(self, dataset: InMemoryDataset) -> float:
        """Count the intercept, and each input by the part of its variance between the units."""
        inputs = dataset.inputs
        sizes = np.bincount(self._units)
        x = inputs.matrix
        fractions = np.zeros(x.shape[1])
        for column in x.uncoded_columns:
            values = x.get_column(column)
            if values.min() < values.max():
                deviations = (values - values.mean()) / np.ptp(values)
                between = np.square(np.bincount(self._units, deviations)) @ (1 / sizes)
                fractions[column] = between / (deviations @ deviations)
        if x.coded:  # the same ratio for each indicator
            levels, units, cell_sizes = _count_cells(x.codes, self._units)
            counts = x.sum_by_level()
            between = np.bincount(levels, cell_sizes**2 / sizes[units], x.n_levels)
            fractions[x.coded] = (
                (between - counts**2 / len(x)) * x.compute_level_precisions() / len(x)
            )
        fractions[[columns[0] for columns in inputs.levels]] = 0  # the reference levels
        is_local = [len(self.rare_units.get(name, ())) == 1 for name in inputs.names]
        return 1 + float(fractions[~np.array(is_local, dtype=bool)].sum())

    def _check_unit_count(self, n_rows: int, n_coefficients: int) -> None:
        if self._is_grouped and self.n_units <= round(self._n_coefficients):
            raise InputError(
                f"A bootstrap of this model needs at least {round(self._n_coefficients) + 1} "
                f"independent groups or periods of time, but there are {self.n_units}.",
                "too_few_units",
            )
        n_observations = n_rows if self._is_grouped else self.n_units
        if n_observations < n_coefficients + 2:
            noun = "rows" if n_observations == n_rows else "distinct rows"
            raise InputError(
                f"A bootstrap of {n_coefficients} coefficients needs at least {n_coefficients + 2} "
                f"{noun}, but there are {n_observations}.",
                "too_few_rows",
            )


def _find_rare_units(dataset: InMemoryDataset, units: np.ndarray) -> dict[str, np.ndarray]:
    rare_units = {}
    indicators = {column for group in dataset.inputs.levels for column in group}
    _, first_rows = np.unique(units, return_index=True)
    x = dataset.inputs.matrix
    for column in x.uncoded_columns.tolist():
        values = x.get_column(column)
        head = np.sort(values[first_rows[: 2 * MAX_RARE_UNITS + 1]])
        mode = 0.0
        max_units = MAX_RARE_UNITS
        if column not in indicators:
            mode = head[len(head) // 2]
            max_units = min(MAX_RARE_UNITS, len(first_rows) // 2)
        if np.count_nonzero(head != mode) <= max_units:
            differing_units = np.unique(units[values != mode])
            if 0 < len(differing_units) <= max_units:
                rare_units[column] = differing_units
    if x.coded:
        levels, level_units, _ = _count_cells(x.codes, units)
        boundaries = np.searchsorted(levels, np.arange(1, x.n_levels))
        for column, differing_units in zip(x.coded, np.split(level_units, boundaries)):
            if 0 < len(differing_units) <= MAX_RARE_UNITS:
                rare_units[column] = differing_units
    return {dataset.inputs.names[column]: rare_units[column] for column in sorted(rare_units)}


def _count_cells(codes: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the level, the unit and the number of rows of each pair that occurs, in that order."""
    n_units = int(units.max()) + 1
    cells, counts = np.unique(codes * n_units + units, return_counts=True)
    return cells // n_units, cells % n_units, counts
