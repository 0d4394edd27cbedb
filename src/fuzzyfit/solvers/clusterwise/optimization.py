"""Alternating minimisation over memberships and coefficients, with Anderson acceleration."""

import logging
from dataclasses import dataclass

import numpy as np

from fuzzyfit.jit import jit_allocating, jit_kernel, jit_strided
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.kernels.threads import get_thread_count, map_parallel
from fuzzyfit.solvers.linear.bounded import solve_bounded_step, solve_subset
from fuzzyfit.solvers.linear.design import BOUNDED, KernelDesign, get_kernel_x
from fuzzyfit.solvers.linear.statistics import (
    Loss,
    accumulate_sufficient_statistics,
    compute_sufficient_statistics,
    get_cross_product_shape,
)
from fuzzyfit.solvers.sources import BlockSource

logger = logging.getLogger("fuzzyfit")

TINY = 1e-290  # added to a divisor that may be 0
ANDERSON_DEPTH = 5  # number of past iterations that an extrapolation combines
MIN_PARALLEL_OPERATIONS = 5e5
# A compiled call cannot be interrupted, so each call is limited to about this many operations.
MAX_OPERATIONS_PER_CALL = 2e9

# Row indices of `history`, whose columns are the parameters of all clusters.
ITERATE = 0  # the last iterate, before extrapolation
STEP = 1  # the step that led to it
SCALE = 2  # the scale of each parameter
STEP_DIFFERENCES = 3  # a ring buffer of ANDERSON_DEPTH rows
ITERATE_DIFFERENCES = STEP_DIFFERENCES + ANDERSON_DEPTH  # a second ring buffer
HISTORY_SIZE = ITERATE_DIFFERENCES + ANDERSON_DEPTH

# Indices of `status`.
OBJECTIVE = 0
N_PASSES = 1
CONVERGED = 2
N_STORED_STEPS = 3  # since the acceleration was last restarted
EXTRAPOLATED = 4
STEP_MULTIPLIER = 5  # used where the Anderson direction opposes the step
STATUS_SIZE = 6


@dataclass(frozen=True)
class Solution:
    thetas: np.ndarray  # (n_clusters, n_params)
    objective: float
    loss: Loss
    n_iter: int = 0
    converged: bool = True

    @property
    def n_clusters(self) -> int:
        return len(self.thetas)


@dataclass(frozen=True)
class StoppingCriteria:
    """Stop when the objective decreases by at most `tol * objective + atol * total weight`."""

    tol: float
    max_iter: int
    atol: float  # the rounding error of one row's cost


def estimate_pass_cost(kernel_design: KernelDesign, n_samples: int, n_clusters: int) -> float:
    """Return the approximate number of vectorised operations in one iteration.

    Coded levels count as columns, so that their storage does not change the search's starts.
    """
    n_features = len(kernel_design.features) + kernel_design.n_levels
    n_parts = len(kernel_design.metric)
    n_params = len(kernel_design.roles)
    row_cost = (n_features + n_parts + 6) * (n_features / 2 + 2 * n_parts + 4)
    if kernel_design.is_free:  # one factorisation serves all parts
        solve_cost = n_features**3 / 2 + 20 * n_features * n_params
    else:
        solve_cost = (n_params**3 / 2 + 100 * n_params**2) * (1 + len(kernel_design.pairs))
    return n_clusters * (n_samples * row_cost + solve_cost + 8000)


def optimize_starts(
    block: Block,
    kernel_design: KernelDesign,
    starts: np.ndarray,
    loss: Loss,
    criteria: StoppingCriteria,
) -> list[Solution]:
    """Optimise each of `starts` (n_starts, n_clusters, n_params) on `block`, in compiled code."""
    thetas = np.array(starts)
    n_starts, n_clusters, _ = thetas.shape
    history, status = _allocate_state(thetas)
    cross_product_shape = (n_clusters, *get_cross_product_shape(kernel_design))
    pass_cost = estimate_pass_cost(kernel_design, len(block), n_clusters)
    tolerances = (criteria.tol, criteria.atol * float(block.w.sum()))
    n_threads = 1
    if pass_cost * n_starts > MIN_PARALLEL_OPERATIONS:
        n_threads = min(get_thread_count(), n_starts)
    pending = np.arange(n_starts)
    max_passes = 0

    def optimize_batch(start_indices: np.ndarray) -> None:
        _run_iterations(
            get_kernel_x(block, kernel_design),
            block.y,
            block.w,
            kernel_design,
            loss,
            tolerances,
            max_passes,
            thetas,
            history,
            status,
            np.empty(cross_product_shape),
            start_indices,
        )

    while len(pending) and max_passes <= criteria.max_iter:
        passes_per_call = int(MAX_OPERATIONS_PER_CALL / pass_cost / len(pending)) + 1
        max_passes = min(max_passes + passes_per_call, criteria.max_iter + 1)
        batches = [pending[thread::n_threads].copy() for thread in range(n_threads)]
        map_parallel(optimize_batch, batches)
        pending = np.flatnonzero(status[:, CONVERGED] == 0)
    return _collect_solutions(history, status, n_clusters, loss)


def optimize_on_block(
    block: Block,
    kernel_design: KernelDesign,
    start: np.ndarray,
    loss: Loss,
    criteria: StoppingCriteria,
) -> Solution:
    """Optimise one `start` (n_clusters, n_params) on `block`."""
    return optimize_starts(block, kernel_design, start[None], loss, criteria)[0]


def optimize_on_source(
    source: BlockSource,
    kernel_design: KernelDesign,
    start: np.ndarray,
    loss: Loss,
    criteria: StoppingCriteria,
) -> Solution:
    """Optimise one `start` (n_clusters, n_params) on all rows, with one pass per iteration."""
    if block := source.single_block:
        return optimize_on_block(block, kernel_design, start, loss, criteria)
    thetas = start.copy()
    histories, statuses = _allocate_state(thetas[None])
    history = histories[0]
    status = statuses[0]
    tolerances = (criteria.tol, criteria.atol * source.profile.weight)
    while not status[CONVERGED] and status[N_PASSES] <= criteria.max_iter:
        statistics = source.map_reduce(compute_sufficient_statistics, kernel_design, thetas, loss)
        _update_coefficients(
            kernel_design,
            statistics.cross_products,
            statistics.objective,
            tolerances,
            thetas,
            history,
            status,
        )
        logger.info("Pass %d over all rows: objective %.8g", status[N_PASSES], status[OBJECTIVE])
    return _collect_solutions(histories, statuses, len(thetas), loss)[0]


def _allocate_state(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the initial `history` and `status` of each start."""
    history = np.zeros((len(starts), HISTORY_SIZE, starts[0].size))
    status = np.zeros((len(starts), STATUS_SIZE))
    status[:, STEP_MULTIPLIER] = 2
    return history, status


def _collect_solutions(
    history: np.ndarray, status: np.ndarray, n_clusters: int, loss: Loss
) -> list[Solution]:
    # An unconverged run returns its last evaluated point, so a higher max_iter is never worse.
    unconverged = status[:, CONVERGED, None] == 0
    iterates = history[:, ITERATE] - history[:, STEP] * unconverged
    iterates = iterates.reshape(len(iterates), n_clusters, -1)
    solutions = []
    for thetas, run_status in zip(iterates, status.tolist()):
        n_iter = max(int(run_status[N_PASSES]) - 1, 1)
        converged = bool(run_status[CONVERGED])
        solutions.append(Solution(thetas, run_status[OBJECTIVE], loss, n_iter, converged))
    return solutions


@jit_strided(0, 1, 2)
def _run_iterations(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    kernel_design: KernelDesign,
    loss: Loss,
    tolerances: tuple[float, float],
    max_passes: int,
    thetas: np.ndarray,
    history: np.ndarray,
    status: np.ndarray,
    cross_products: np.ndarray,
    start_indices: np.ndarray,
) -> None:
    for start in start_indices:
        while not status[start, CONVERGED] and status[start, N_PASSES] < max_passes:
            objective = accumulate_sufficient_statistics(
                x, y, w, kernel_design, thetas[start], loss, cross_products
            )
            _update_coefficients(
                kernel_design,
                cross_products,
                objective,
                tolerances,
                thetas[start],
                history[start],
                status[start],
            )


@jit_kernel
def _update_coefficients(
    kernel_design: KernelDesign,
    cross_products: np.ndarray,
    objective: float,
    tolerances: tuple[float, float],
    thetas: np.ndarray,
    history: np.ndarray,
    status: np.ndarray,
) -> None:
    """Overwrite `thetas` with the next point to evaluate, given the statistics at `thetas`.

    `tolerances` holds the relative and the absolute tolerance of the objective's decrease.
    """
    n_clusters, n_params = thetas.shape
    status[N_PASSES] += 1
    if status[EXTRAPOLATED] and not objective <= status[OBJECTIVE] * (1 + 1e-14):
        # The extrapolation increased the objective, so revert to the unaccelerated iterate.
        for i in range(n_clusters * n_params):
            thetas[i // n_params, i % n_params] = history[ITERATE, i]
        status[EXTRAPOLATED] = 0
        status[N_STORED_STEPS] = 1
        status[STEP_MULTIPLIER] = 2
        return
    objective_decrease = 0.0
    previous_theta = np.empty(n_params)
    slot = (int(status[N_STORED_STEPS]) + ANDERSON_DEPTH - 1) % ANDERSON_DEPTH
    for cluster in range(n_clusters):
        offset = cluster * n_params
        for i in range(n_params):
            previous_theta[i] = thetas[cluster, i]
        objective_decrease += solve_bounded_step(
            kernel_design, cross_products[cluster], thetas[cluster], history[SCALE, offset:]
        )
        for i in range(n_params):
            iterate = thetas[cluster, i]
            step = thetas[cluster, i] - previous_theta[i]
            history[STEP_DIFFERENCES + slot, offset + i] = step - history[STEP, offset + i]
            history[ITERATE_DIFFERENCES + slot, offset + i] = iterate - history[ITERATE, offset + i]
            history[ITERATE, offset + i] = iterate
            history[STEP, offset + i] = step
    status[OBJECTIVE] = max(objective - objective_decrease, 0.0)
    status[EXTRAPOLATED] = 0
    status[CONVERGED] = objective_decrease <= tolerances[0] * objective + tolerances[1]
    if objective_decrease > 0.01 * objective:
        # Far from an optimum, extrapolation could enter another optimum's basin of attraction.
        status[N_STORED_STEPS] = 0
    elif status[N_STORED_STEPS] > 0:
        _extrapolate_anderson(kernel_design, thetas, history, status)
    status[N_STORED_STEPS] += 1


@jit_allocating
def _extrapolate_anderson(
    kernel_design: KernelDesign, thetas: np.ndarray, history: np.ndarray, status: np.ndarray
) -> None:
    """Overwrite `thetas` with the Anderson extrapolation, projected onto the bounds."""
    depth = min(int(status[N_STORED_STEPS]), ANDERSON_DEPTH)
    n_params = thetas.shape[1]
    n_total_params = history.shape[1]
    gram = np.zeros((depth, depth))
    rhs = np.zeros(depth)
    mixing_weights = np.empty(depth)
    slots = np.zeros(depth, np.int64)
    for slot in range(depth):
        slots[slot] = slot
        for i in range(n_total_params):
            weighted = history[SCALE, i] * history[SCALE, i] * history[STEP_DIFFERENCES + slot, i]
            rhs[slot] += weighted * history[STEP, i]
            for other_slot in range(depth):
                gram[slot, other_slot] += weighted * history[STEP_DIFFERENCES + other_slot, i]
        gram[slot, slot] = gram[slot, slot] * (1 + 1e-8) + TINY
    solve_subset(gram, rhs, slots, depth, np.empty((depth, depth)), mixing_weights)
    correction = np.zeros(n_total_params)
    alignment = 0.0  # the inner product of the step and the extrapolated step
    for i in range(n_total_params):
        for slot in range(depth):
            correction[i] -= mixing_weights[slot] * history[ITERATE_DIFFERENCES + slot, i]
        scale = history[SCALE, i]
        alignment += scale * scale * history[STEP, i] * (history[STEP, i] + correction[i])
    if not alignment > 0:
        # The iterates are diverging from a saddle point, so lengthen the step instead.
        for i in range(n_total_params):
            correction[i] = (status[STEP_MULTIPLIER] - 1) * history[STEP, i]
        status[STEP_MULTIPLIER] *= 2
    for i in range(n_total_params):
        iterate = history[ITERATE, i]
        value = iterate + correction[i]
        if kernel_design.roles[i % n_params] == BOUNDED and (value < 0 or iterate == 0):
            value = 0.0
        thetas[i // n_params, i % n_params] = value
    status[EXTRAPOLATED] = 1
