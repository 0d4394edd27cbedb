"""Progress of long work, reported to a callback that can also cancel it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    """One step of long work.

    Attributes
    ----------
    task : str
        What is running, for display.
    completed : int
        How many of its steps are done.
    total : int or None
        How many steps it has, if that is known.
    """

    task: str
    completed: int = 0
    total: int | None = None

    def __str__(self) -> str:
        if self.total:
            return f"{self.task}: {100 * self.completed // self.total}% done"
        return self.task


_callback: ContextVar[Callable[[Progress], None] | None] = ContextVar("callback", default=None)


@contextmanager
def track_progress(callback: Callable[[Progress], None]) -> Iterator[None]:
    """Call `callback` after each step of the work that this thread starts in the block.

    Parameters
    ----------
    callback : callable
        It takes a `Progress`. To cancel the work, it raises an exception, which propagates.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> model = ff.fit("cec ~ sand", ff.datasets.load_soil(), method="robust")
    >>> steps = []
    >>> with ff.track_progress(steps.append):
    ...     result = model.cross_validate(4)
    >>> steps[-1].completed
    4
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report_progress(task: str, completed: int = 0, total: int | None = None) -> None:
    if callback := _callback.get():
        callback(Progress(task, completed, total))
