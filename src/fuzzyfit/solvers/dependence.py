"""Which rows are not independent: given groups and time, or replicates, copies and time series."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fuzzyfit.solvers.autocorrelation import (
    MAX_TESTED_ROWS,
    estimate_correlation_length,
    find_spaced_columns,
    find_spaced_inputs,
    find_time_column,
    score_autocorrelation,
)
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.replicates import are_ties_chance, has_cell_effects
from fuzzyfit.solvers.sampling import encode_by_first_occurrence, find_duplicate_groups
from fuzzyfit.solvers.sources import BlockSource

DETECTION_SAMPLE_SIZE = 20_000
MIN_TIME_BLOCKS = 6
CORRELATION_LENGTHS_PER_BLOCK = 4
MAX_COMMON_DIVISOR_PROBABILITY = 0.005

type DependenceKind = Literal["independent", "copies", "replicates", "groups", "time", "panel"]


@dataclass(frozen=True)
class DependencePattern:
    """How rows depend on each other. It refers to no row, so it holds for every partition.

    Attributes
    ----------
    kind : str
        "groups" and "panel" (groups with time) are given. "copies" and "replicates" (rows with
        equal inputs that share an error) are detected. "time" is either.
    time_column : int or None
        The input along which a time series was detected.
    has_chance_ties : bool
        Whether equal rows are independent observations, not copies.
    """

    kind: DependenceKind = "independent"
    time_column: int | None = None
    has_chance_ties: bool = False

    def get_time(self, block: Block) -> np.ndarray | None:
        if self.time_column is not None:
            return block.matrix.get_column(self.time_column)
        return block.time if self.kind in ("time", "panel") else None


def detect_pattern(sample: Block, schema: Schema) -> DependencePattern:
    """Return the given pattern, or else detect one. `sample` is from `BlockSource.sample`."""
    if len(sample) < 2:
        return DependencePattern(get_given_kind(sample.groups, sample.time) or "independent")
    cells = find_input_cells(sample)
    has_cells = int(cells.max()) + 1 < len(sample)
    has_chance_ties = has_cells and _has_chance_ties(sample, cells)
    if kind := get_given_kind(sample.groups, sample.time):
        return DependencePattern(kind, None, has_chance_ties)
    if (time_column := find_time_column(sample, schema)) is not None:
        return DependencePattern("time", time_column, has_chance_ties)
    n_coefficients = schema.count_coefficients(intercept=True)
    if has_cells and has_cell_effects(sample, cells, has_chance_ties, n_coefficients):
        return DependencePattern("replicates")
    return DependencePattern("independent", None, has_chance_ties)


def get_given_kind(groups: object, time: object) -> DependenceKind | None:
    if groups is None:
        return None if time is None else "time"
    return "groups" if time is None else "panel"


def _has_chance_ties(sample: Block, cells: np.ndarray) -> bool:
    if get_given_kind(sample.groups, sample.time) is None:
        return are_ties_chance(sample, cells)
    # The sample keeps equal rows apart if their groups or times differ.
    codes = find_duplicate_groups(sample)
    _, first_rows = np.unique(codes, return_index=True)
    merged = sample[first_rows].with_weights(np.bincount(codes, sample.w))
    return are_ties_chance(merged, cells[first_rows])


def detect_source_pattern(source: BlockSource) -> tuple[DependencePattern, Block]:
    """Return the pattern of a whole dataset, and the sample in which it was detected."""
    sample = source.sample(DETECTION_SAMPLE_SIZE, 0)
    pattern = detect_pattern(sample, source.schema)
    if pattern.kind != "independent" or len(sample) < DETECTION_SAMPLE_SIZE:
        return pattern, sample
    # The rows of a sample can be too far apart in time to be correlated, so read short periods.
    steps = find_spaced_inputs(sample, source.schema, min_occupancy=1e-5)
    # A column with few values, each in many rows, was tested in full.
    min_points = DETECTION_SAMPLE_SIZE / 4
    x = sample.matrix
    columns = [index for index in steps if np.ptp(x.get_column(index)) > min_points * steps[index]]
    columns = sorted({*columns, *source.schema.dates})
    if not columns:
        return pattern, sample
    half_width = MAX_TESTED_ROWS / source.profile.count / 2
    bounds = np.quantile(x.select_columns(columns), [0.5 - half_width, 0.5 + half_width], axis=0)
    rows = source.map_reduce(_select_periods, columns, bounds)
    scores = []
    for column, (low, high) in zip(columns, bounds.T):
        time = rows.matrix.get_column(column)
        period = rows[(time >= low) & (time < high)]
        time = period.matrix.get_column(column)
        is_spaced = column in source.schema.dates or find_spaced_columns(time[:, None])
        scores.append(score_autocorrelation(period, time, len(columns)) if is_spaced else 0.0)
    if any(scores):
        pattern = replace(pattern, kind="time", time_column=columns[np.argmax(scores)])
    return pattern, sample


def _select_periods(block: Block, columns: list[int], bounds: np.ndarray) -> Block:
    values = block.matrix.select_columns(columns)
    return block[((values >= bounds[0]) & (values < bounds[1])).any(axis=1)]


def find_input_cells(block: Block) -> np.ndarray:
    """Return a code for each row, from 0, that rows with equal inputs share."""
    for column in block.matrix.uncoded.T[:2]:  # one column without ties settles it
        if np.diff(np.sort(column)).all():
            return np.arange(len(block))
    return find_duplicate_groups(Block(block.stored, np.zeros((1, len(block))), block.w))


def assign_units(block: Block, pattern: DependencePattern) -> np.ndarray:
    """Return a code for each row, from 0. Rows with different codes are nearly independent."""
    if block.groups is not None:
        return encode_by_first_occurrence(block.groups)
    if (time := pattern.get_time(block)) is not None:
        return assign_time_blocks(block, time)
    if pattern.kind == "replicates":
        return find_input_cells(block)
    return assign_observations(block, pattern)


def assign_observations(block: Block, pattern: DependencePattern) -> np.ndarray:
    """Return a code for each row, from 0, that only the copies of one observation share."""
    codes = find_duplicate_groups(block)
    if not pattern.has_chance_ties:
        return codes
    # If every count is a multiple of one number, the whole table was copied that many times.
    counts = np.bincount(codes)
    divisor = int(np.gcd.reduce(counts))
    if (len(counts) - 1) * np.log(divisor) < -np.log(MAX_COMMON_DIVISOR_PROBABILITY):
        return np.arange(len(block))
    units = np.empty(len(block), dtype=np.intp)
    units[np.argsort(codes, kind="stable")] = np.arange(len(block)) // divisor
    return encode_by_first_occurrence(units)


def assign_time_blocks(block: Block, time: np.ndarray) -> np.ndarray:
    """Divide time into periods that are long beside the memory of the errors."""
    times, ranks = np.unique(time, return_inverse=True)
    n_points = len(times)
    length = CORRELATION_LENGTHS_PER_BLOCK * (estimate_correlation_length(block, time) - 1)
    length = max(length, n_points ** (1 / 3))
    n_blocks = min(max(int(n_points / length), MIN_TIME_BLOCKS), n_points)
    return ranks * n_blocks // n_points
