"""A test of whether the errors of a regression are autocorrelated along one of its inputs.

A curve, a bend or a jump also makes neighbouring residuals alike. They are removed first, and
what remains must be rough at every scale, as a random process is and a smooth function is not.
"""

import numpy as np
from scipy.special import ndtri

from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.replicates import (
    compute_basis,
    remove_projection,
    select_response,
    standardize_columns,
)

MIN_TIME_POINTS = 30
MAX_TIME_POINTS = 1000
MAX_TESTED_ROWS = 4000
SIGNIFICANCE = 0.001  # for all the candidate inputs together
MIN_AUTOCORRELATION = 0.15
MIN_GRID_OCCUPANCY = 0.05
POINTS_PER_TREND_TERM = 10
MAX_TREND_TERMS = 20
MAX_JUMPS = 4
JUMP_THRESHOLD = 6.5  # median absolute differences, which is 4.4 standard deviations
# The variance of second differences at lag 3 over that at lag 1 is 1 for independent noise, 3 for
# a random walk and 81 for a smooth function.
VARIANCE_RATIO_RANGE = (1.25, 30.0)


def find_time_column(block: Block, schema: Schema) -> int | None:
    """Return the date or evenly spaced input along which the errors are autocorrelated, if any."""
    steps = find_spaced_inputs(block, schema)
    columns = set(schema.dates)
    n_candidates = len(columns | steps.keys())
    if steps and (residuals := compute_residuals(block)) is not None:
        for column, step in steps.items():
            if _passes_screening(residuals, block.matrix.get_column(column), step):
                columns.add(column)
    scores = {
        column: score_autocorrelation(block, block.matrix.get_column(column), n_candidates)
        for column in sorted(columns)
    }
    return max(scores, key=scores.__getitem__) if any(scores.values()) else None


def _passes_screening(residuals: np.ndarray, time: np.ndarray, step: float) -> bool:
    """Apply a loose test that needs no sorting and no refit."""
    codes = np.rint((time - time.min()) / step).astype(np.intp)
    counts = np.bincount(codes)
    is_occupied = counts > 0
    series = np.bincount(codes, residuals)[is_occupied] / np.sqrt(counts[is_occupied])
    return correlate_neighbors(series) > max(MIN_AUTOCORRELATION / 2, 2 / np.sqrt(len(series)))


def find_spaced_inputs(
    block: Block, schema: Schema, min_occupancy: float = MIN_GRID_OCCUPANCY
) -> dict[int, float]:
    """Apply `find_spaced_columns` to the inputs. Level codes are not candidates."""
    x = block.matrix.select_leading(len(schema.names))
    steps = find_spaced_columns(x.uncoded, min_occupancy)
    return {int(x.uncoded_columns[index]): step for index, step in steps.items()}


def find_spaced_columns(
    x: np.ndarray, min_occupancy: float = MIN_GRID_OCCUPANCY
) -> dict[int, float]:
    """Return the step of each column that is evenly spaced, or fills `min_occupancy` of a grid."""
    if len(x) < MIN_TIME_POINTS:
        return {}
    steps = (_find_step(values, min_occupancy) for values in x.T)
    return {column: step for column, step in enumerate(steps) if step}


def _find_step(values: np.ndarray, min_occupancy: float) -> float:
    values = np.sort(values)
    span = values[-1] - values[0]
    steps = values[1:] - values[:-1]
    steps = steps[steps > 1e-12 * span]
    if len(steps) < MIN_TIME_POINTS - 1:
        return 0.0
    smallest = steps.min()
    head = steps[:MAX_TIME_POINTS]
    if smallest * len(steps) >= min_occupancy * span:
        multiples = head / smallest
        if np.abs(multiples - multiples.round()).mean() < 0.05:
            return float(smallest)
    median = np.partition(head, len(head) // 2)[len(head) // 2]
    is_regular = np.count_nonzero(np.abs(head - median) < 0.15 * median) > 0.7 * len(head)
    # Months are regular, but fill little of the grid of days.
    return float(median) if is_regular and median * len(steps) >= min_occupancy * span else 0.0


def select_window(time: np.ndarray) -> np.ndarray:
    """Return the indices of the rows in a central period that is short enough to test."""
    if len(time) <= MAX_TIME_POINTS:
        return np.arange(len(time))
    values, counts = np.unique(time, return_counts=True)
    n_points = int(np.clip(MAX_TESTED_ROWS / counts.mean(), 200, MAX_TIME_POINTS))
    start = max(len(values) - n_points, 0) // 2
    window = values[start : start + n_points]
    return np.flatnonzero((time >= window[0]) & (time <= window[-1]))


def compute_residuals(block: Block) -> np.ndarray | None:
    """Return the residuals of an unweighted linear model, or None if it fits exactly."""
    y = select_response(block)
    if y is None:
        return None
    x = standardize_columns(block.matrix.uncoded)
    x = block.matrix.center_within_levels(x, np.ones(len(x)))
    y = block.matrix.center_within_levels(y[:, None], np.ones(len(x)))[:, 0]
    slopes = np.linalg.lstsq(x.T @ x, x.T @ y, rcond=1e-11)[0]
    residuals = y - x @ slopes
    return residuals if residuals.std() > 1e-7 else None


def compute_residual_series(block: Block, time: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the distinct times, and the mean residual of a linear model at each.

    The result is None if the model fits exactly.
    """
    residuals = compute_residuals(block)
    if residuals is None:
        return None
    times, codes = np.unique(time, return_inverse=True)
    return times, np.bincount(codes, block.w * residuals) / np.bincount(codes, block.w)


def score_autocorrelation(block: Block, time: np.ndarray, n_candidates: int) -> float:
    """Return the z statistic of the lag-1 autocorrelation along `time`, or 0 if there is none."""
    if len(time) < MIN_TIME_POINTS:
        return 0.0
    window = select_window(time)
    series = compute_residual_series(block[window], time[window])
    if series is None or len(series[0]) < MIN_TIME_POINTS:
        return 0.0
    times, residuals = series
    if correlate_neighbors(residuals) < MIN_AUTOCORRELATION:
        return 0.0
    basis = compute_basis(_build_trend_features(times, residuals))
    residuals = remove_projection(residuals, basis)
    dof = len(times) - basis.shape[1]
    expected = -np.vdot(basis[1:], basis[:-1]) / dof
    excess = correlate_neighbors(_clip_outliers(residuals)) - expected
    statistic = float(excess * np.sqrt(len(times)))
    if excess < MIN_AUTOCORRELATION or statistic < -ndtri(SIGNIFICANCE / n_candidates):
        return 0.0
    fine = _compute_difference_variance(residuals, 1)
    coarse = _compute_difference_variance(residuals, 3)
    min_ratio, max_ratio = VARIANCE_RATIO_RANGE
    return statistic if min_ratio * fine < coarse < max_ratio * fine else 0.0


def correlate_neighbors(series: np.ndarray, lag: int = 1) -> float:
    """Return the autocorrelation at `lag` of a series with mean 0."""
    return float(series[lag:] @ series[:-lag] / max(series @ series, np.finfo(float).tiny))


def _build_trend_features(times: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return polynomials in time, and a step and a bend at each jump and at the worst fit."""
    position = 2 * (times - times[0]) / (times[-1] - times[0]) - 1
    degree = int(np.clip(len(times) // POINTS_PER_TREND_TERM, 4, MAX_TREND_TERMS))
    polynomials = np.cos(np.arccos(position.clip(-1, 1))[:, None] * np.arange(1, degree + 1))
    differences = np.diff(residuals)
    sizes = np.abs(differences - np.median(differences))
    largest = np.argsort(-sizes)[:MAX_JUMPS]
    jumps = largest[sizes[largest] > JUMP_THRESHOLD * np.median(sizes)]
    misfit = np.abs(remove_projection(residuals, compute_basis(polynomials)))  # peaks at a bend
    offsets = position[:, None] - position[np.append(jumps, misfit.argmax())]
    return np.hstack([polynomials, offsets > 0, offsets.clip(min=0)])


def _clip_outliers(values: np.ndarray) -> np.ndarray:
    limit = 3 * np.median(np.abs(values))
    return values.clip(-limit, limit)


def _compute_difference_variance(series: np.ndarray, lag: int) -> float:
    differences = series[2 * lag :] - 2 * series[lag:-lag] + series[: -2 * lag]
    return float(np.square(_clip_outliers(differences)).mean())


def estimate_correlation_length(block: Block, time: np.ndarray) -> float:
    """Return how many consecutive time points carry the information of one independent point."""
    has_weight = block.w > 0
    block = block[has_weight]
    time = time[has_weight]
    window = select_window(time)
    series = compute_residual_series(block[window], time[window])
    if series is None or len(series[0]) < 3:
        return 1.0
    residuals = series[1]
    n_points = len(residuals)
    correlation = correlate_neighbors(residuals)
    correlation += (2 + 4 * correlation) / n_points  # the bias after fitting a trend
    correlation = float(np.clip(correlation, 0, 0.999))
    # Measurement noise hides a long memory from lag 1, but not from the sum over lags.
    total = 1.0
    for lag in range(1, n_points // 4):
        if (term := correlate_neighbors(residuals, lag)) <= 0:
            break
        total += 2 * term
    return max((1 + correlation) / (1 - correlation), total)
