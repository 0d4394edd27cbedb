"""Runs the refits of an analysis on threads, without their warnings, and reports progress."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from joblib import Parallel, delayed

from fuzzyfit.errors import InputError, Message, suppress_fit_warnings
from fuzzyfit.estimators import checks
from fuzzyfit.progress import report_progress
from fuzzyfit.solvers.kernels.threads import get_thread_count, single_blas_thread

MIN_PARALLEL_SECONDS = 0.02  # joblib polls for results every 0.01 seconds
MAX_FOLD_NOTES = 5


def run_refits[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None, task: str
) -> list[Result]:
    """Apply `function` to each item, in order. With `n_jobs=None`, long work uses every core."""

    def run_quietly(item: Item) -> Result:
        with suppress_fit_warnings():
            return function(item)

    n_workers = get_thread_count() if n_jobs is None else check_n_jobs(n_jobs)
    results = []
    with single_blas_thread():
        if n_jobs is None and len(items) > 8:
            start = time.perf_counter()
            results.append(run_quietly(items[0]))
            if (time.perf_counter() - start) * len(items) < MIN_PARALLEL_SECONDS:
                n_workers = 1
        pending = items[len(results) :]
        # Kernels release the GIL, and a process would take seconds to start.
        pool = Parallel(
            n_workers if len(pending) > 1 else 1, prefer="threads", return_as="generator"
        )
        for result in pool(delayed(run_quietly)(item) for item in pending):
            results.append(result)
            report_progress(task, len(results), len(items))
    return results


def check_n_jobs(n_jobs: Any) -> int:
    if n_jobs == 0:
        raise InputError("n_jobs cannot be 0. Give a number of workers, or -1 for every core.")
    return checks.check_count("n_jobs", n_jobs, -1024, 1024, alternative="None")


def merge_fold_notes(notes: Iterable[Iterable[Message]], n_folds: int) -> tuple[Message, ...]:
    """Return the most frequent notes of the folds' fits, each once, with the code "fold_note"."""
    counts = Counter(note for fold_notes in notes for note in dict.fromkeys(fold_notes))
    return tuple(
        Message(t"In {count:,} of {n_folds:,} folds: {note}", "fold_note")
        for note, count in counts.most_common(MAX_FOLD_NOTES)
    )
