"""The cluster of one command."""

import logging
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask
from distributed import Client, KilledWorker, LocalCluster

from fuzzyfit.errors import InputError
from fuzzyfit.progress import report_progress
from fuzzyfit.solvers.kernels.threads import get_thread_count

LOOPBACK = "127.0.0.1"


def start_local_cluster(n_workers: int, **options: object) -> LocalCluster:
    """Start worker processes that only this machine can reach, without a dashboard."""
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        processes=True,
        host=LOOPBACK,
        # Dask serves its health checks here even without a dashboard.
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        **options,
    )


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Ctrl-C reaches the workers too. Started in here, they leave it to us and print nothing."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # or its start would lift the block
    interrupts = []
    handler = signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if interrupts:
        raise KeyboardInterrupt


@contextmanager
def connect_cluster(scheduler: str | None) -> Iterator[None]:
    """Make the scheduler at this address the current one, or else start and stop a local one."""
    with ExitStack() as stack:
        if scheduler is None:
            report_progress(f"Starting {get_thread_count()} workers")
            temporary_directory = stack.enter_context(
                tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            )
            stack.enter_context(dask.config.set({"temporary-directory": temporary_directory}))
            with _defer_interrupts():
                cluster = stack.enter_context(start_local_cluster(get_thread_count()))
            stack.enter_context(Client(cluster))
        else:
            try:
                stack.enter_context(Client(scheduler))
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
        try:
            yield
        except KeyboardInterrupt:
            logging.getLogger("asyncio").disabled = True  # it would log each abandoned task
            raise
        except KilledWorker:
            raise InputError(
                "Workers kept dying on one part of the table, most likely for lack of memory. "
                "Write it as smaller files or row groups."
            ) from None
