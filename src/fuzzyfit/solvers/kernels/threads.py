"""The thread pool that runs kernels, and a context manager that limits BLAS to one thread."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import numba
lazy from threadpoolctl import ThreadpoolController

_thread_state = threading.local()


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which defaults to the number of cores."""
    return numba.config.NUMBA_NUM_THREADS


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to each item, and return the results in order. Nested calls run serially."""
    items = list(items)
    n_threads = min(get_thread_count(), len(items))
    if n_threads < 2 or getattr(_thread_state, "is_worker", False):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending = deque(range(len(items)))

    def run_worker() -> None:
        _thread_state.is_worker = True
        try:
            while (index := _pop_index(pending)) is not None:
                results[index] = function(items[index])
        finally:  # after an exception or a KeyboardInterrupt, no further item starts
            pending.clear()
            _thread_state.is_worker = False

    # The calling thread is a worker too, so it never blocks on a pool that other fits occupy.
    pool = _get_pool(os.getpid())
    futures = [pool.submit(run_worker) for _ in range(n_threads - 1)]
    run_worker()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def _pop_index(pending: deque[int]) -> int | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. `process_id` is the cache key: threads do not survive a fork."""
    return ThreadPoolExecutor(get_thread_count() - 1, thread_name_prefix="fuzzyfit")


class SharedSetting:
    """A reference-counted context manager for a process-wide setting.

    The first thread to enter applies `context_factory()`, and the last one to exit reverts it.
    """

    def __init__(self, context_factory: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context_factory = context_factory
        self._lock = threading.Lock()
        self._reference_count = 0
        self._exit_stack = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._reference_count == 0:
                self._exit_stack.enter_context(self._context_factory())
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._exit_stack.close()


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


# The solvers' matrices are small, so multithreaded BLAS has more overhead than speed-up.
single_blas_thread = SharedSetting(lambda: _get_blas_controller().limit(limits=1))
