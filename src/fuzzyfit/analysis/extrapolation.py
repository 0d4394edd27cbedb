"""The range of the fitted inputs, and the rows of a new table that lie well outside it."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fuzzyfit.errors import Location, Message
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.io.reading.dates import format_date
from fuzzyfit.jit import jit_strided
from fuzzyfit.summary.context import format_count, format_row_labels, join_words, to_builtin
lazy from fuzzyfit.analysis.state import InputRangeState
lazy from fuzzyfit.serialization import to_json_values, validate_record

MIN_MARGIN = 0.25  # as a fraction of the range
SMALL_SAMPLE_ROWS = 12  # this many rows double the margin, since they cover less of a distribution
MAX_TAIL_RATIO = 9.0
MAX_LISTED_ROWS = 10
MAX_LISTED_COLUMNS = 5


@dataclass(frozen=True, eq=False)
class InputRange:
    """The minimum, maximum and mean of each input column. Ranges of partitions add with `+`."""

    count: int
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    @classmethod
    def from_inputs(cls, inputs: DesignMatrix) -> InputRange:
        """Measure complete inputs in one pass. There may be no rows."""
        n_samples, n_inputs = inputs.stored.shape
        low = np.full(n_inputs, np.inf)
        high = np.full(n_inputs, -np.inf)
        mean = np.zeros(n_inputs)
        _update_range(inputs.stored, 1 / max(n_samples, 1), low, high, mean)
        matrix = inputs.matrix
        counts = matrix.sum_by_level()
        return cls(
            n_samples,
            matrix.expand_statistic(low, counts == n_samples),
            matrix.expand_statistic(high, counts > 0),
            matrix.expand_statistic(mean, counts / max(n_samples, 1)),
        )

    def select_columns(self, columns: np.ndarray) -> InputRange:
        return InputRange(self.count, self.low[columns], self.high[columns], self.mean[columns])

    def __add__(self, other: InputRange) -> InputRange:
        count = self.count + other.count
        fraction = other.count / max(count, 1)
        return InputRange(
            count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            (1 - fraction) * self.mean + fraction * other.mean,
        )

    def compute_excess(self, values: np.ndarray) -> np.ndarray:
        """Return how far each of `values` (n_samples, n_inputs) is outside, in its own units."""
        return np.maximum(np.maximum(self.low - values, values - self.high), 0)

    def find_extrapolation(self, inputs: DesignMatrix) -> Extrapolation:
        """Find the rows that lie well outside. A missing value is not outside."""
        columns = inputs.matrix.uncoded_columns  # a level is never outside
        lower_tail = np.maximum(self.mean - self.low, 0)
        upper_tail = np.maximum(self.high - self.mean, 0)
        low = self.low - self._compute_margin(lower_tail, upper_tail)
        high = self.high + self._compute_margin(upper_tail, lower_tail)
        is_outside = np.empty((len(inputs), len(columns)), dtype=bool, order="F")
        for column, mask in zip(columns.tolist(), is_outside.T):
            values = inputs.matrix.get_column(column)
            np.logical_or(values < low[column], values > high[column], out=mask)
        names = tuple(inputs.names[column] for column in columns)
        return Extrapolation(is_outside, names, self.select_columns(columns))

    def _compute_margin(self, tail: np.ndarray, opposite_tail: np.ndarray) -> np.ndarray:
        """Return the tolerance on one side. The long tail of a skewed input gets a larger one."""
        ratio = np.divide(tail, opposite_tail, out=np.ones_like(tail), where=opposite_tail > 0)
        skew_factor = np.sqrt(np.clip(ratio, 1, MAX_TAIL_RATIO))
        margin = np.maximum(skew_factor * tail / 2, MIN_MARGIN * (self.high - self.low))
        rounding_error = 1e-13 * np.maximum(-self.low, self.high)
        return margin * (1 + skew_factor**2 * SMALL_SAMPLE_ROWS / self.count) + rounding_error

    def to_state(self) -> dict[str, Any]:
        """Return JSON values: three numbers for each input."""
        return to_json_values(asdict(self))

    @classmethod
    def from_state(cls, values: Any, n_inputs: int) -> InputRange:
        stored = validate_record(InputRangeState, values, "input_range", n_inputs=n_inputs)
        return cls(**dict(stored))


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """`is_outside` (n_samples, n_inputs) marks the values that lie well outside `input_range`."""

    is_outside: np.ndarray
    names: tuple[str, ...]
    input_range: InputRange

    @property
    def row_mask(self) -> np.ndarray:
        return np.asarray(self.is_outside.any(axis=1))

    def describe(
        self, locate_row: Callable[[int], Location] = Location, date_names: Collection[str] = ()
    ) -> Message | None:
        """Name the rows and the columns, or return None if no row is outside."""
        row_indices = np.flatnonzero(self.row_mask)
        if not len(row_indices):
            return None
        first, *others = map(locate_row, row_indices[:MAX_LISTED_ROWS].tolist())
        labels = [to_builtin(location.label) for location in (first, *others)]
        columns = np.flatnonzero(self.is_outside.any(axis=0))
        subject = t"{first} lies"
        if others:
            other_rows = format_row_labels(labels[1:], len(row_indices) - 1)
            subject = t"{first} (and {other_rows}) lie"
        return Message(
            t"Extrapolation: {subject} well outside the fitted inputs, in "
            t"{self._describe_columns(columns, date_names)}. "
            t"The data do not support a prediction there.",
            "extrapolation",
            count=len(row_indices),
            rows=labels,
            columns=[self.names[column] for column in columns],
        )

    def _describe_columns(self, columns: np.ndarray, date_names: Collection[str]) -> str:
        descriptions = []
        for column in columns[:MAX_LISTED_COLUMNS]:
            name = self.names[column]
            ends = self.input_range.low[column], self.input_range.high[column]
            low, high = (format_date(end) if name in date_names else f"{end:.6g}" for end in ends)
            descriptions.append(f"{name} (fitted from {low} to {high})")
        if len(columns) > MAX_LISTED_COLUMNS:
            descriptions.append(format_count(len(columns) - MAX_LISTED_COLUMNS, "more column"))
        return join_words(descriptions)


@jit_strided(0)
def _update_range(
    values: np.ndarray, row_weight: float, low: np.ndarray, high: np.ndarray, mean: np.ndarray
) -> None:
    for start in range(0, len(values), 256):  # a chunk stays in the cache for either memory order
        chunk = values[start : start + 256]
        for column in range(values.shape[1]):
            minimum = low[column]
            maximum = high[column]
            total = 0.0
            for row in range(len(chunk)):
                value = chunk[row, column]
                minimum = value if value < minimum else minimum
                maximum = value if value > maximum else maximum
                total += row_weight * value
            low[column] = minimum
            high[column] = maximum
            mean[column] += total
