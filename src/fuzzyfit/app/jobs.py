"""Long work in a thread, with its progress and results as reactive values."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from shiny import reactive

from fuzzyfit.errors import InputError, Message, collect_fit_warnings
from fuzzyfit.progress import Progress, track_progress

_logger = logging.getLogger(__name__)


def create_value(initial_value: Any) -> reactive.Value[Any]:
    """Without `name`, Shiny searches the call stack for one, which delays the page by seconds."""
    return reactive.value(initial_value, name="state")


class _Cancelled(BaseException):
    """Not an Exception, so that no handler in the library or in an estimator catches it."""


@dataclass(frozen=True)
class JobState[Result]:
    """`key` identifies the request. `result` is the latest one, and may be partial."""

    status: Literal["idle", "running", "done", "failed", "cancelled"] = "idle"
    key: Any = None
    result: Result | None = None
    error: Message | None = None
    warnings: tuple[Message, ...] = ()


class Job[Result]:
    """Runs one request at a time. A new request cancels the previous one.

    Cancellation is immediate on the page. The thread stops at its next progress report, and
    whatever it produces until then is discarded.
    """

    def __init__(self, label: str) -> None:
        self.label = label
        self.state: reactive.Value[JobState[Result]] = create_value(JobState())
        self.progress = create_value("")
        self._cancelled = threading.Event()
        self._loop = asyncio.get_running_loop()

    def get_state(self, key: Any) -> JobState[Result]:
        """Return the state if it belongs to `key`, so that a stale result is never used."""
        state = self.state()
        return state if state.key == key else JobState()

    def start(self, key: Any, compute: Callable[[], Result], delay_seconds: float = 0) -> None:
        self.stream(key, lambda: [compute()], delay_seconds)

    def stream(
        self, key: Any, generate: Callable[[], Iterable[Result]], delay_seconds: float = 0
    ) -> None:
        """Publish each item of `generate()` as the result."""
        self.abandon()
        self._cancelled = threading.Event()
        state: JobState[Result] = JobState("running", key)
        self.state.set(state)
        self.progress.set("")
        arguments = (state, generate, delay_seconds, self._cancelled)
        threading.Thread(target=self._run, args=arguments, daemon=True).start()

    def abandon(self) -> None:
        self._cancelled.set()

    def cancel(self) -> None:
        self.abandon()
        with reactive.isolate():
            state = self.state()
        if state.status == "running":
            self.state.set(replace(state, status="cancelled"))

    def clear(self) -> None:
        self.abandon()
        self.state.set(JobState())

    def _run(
        self,
        state: JobState[Result],
        generate: Callable[[], Iterable[Result]],
        delay_seconds: float,
        cancelled: threading.Event,
    ) -> None:
        progress_text = ""

        def publish(target: reactive.Value[Any], value: Any) -> None:
            if cancelled.is_set():
                raise _Cancelled
            self._loop.call_soon_threadsafe(_set_unless_cancelled, target, value, cancelled)

        def publish_progress(progress: Progress) -> None:
            nonlocal progress_text
            if str(progress) != progress_text or cancelled.is_set():
                progress_text = str(progress)
                publish(self.progress, progress_text)

        if cancelled.wait(delay_seconds):
            return
        with suppress(_Cancelled), collect_fit_warnings() as warnings:
            try:
                with track_progress(publish_progress):
                    for result in generate():
                        state = replace(state, result=result, warnings=(*dict.fromkeys(warnings),))
                        publish(self.state, state)
                        publish(self.progress, "")
            except Exception as error:
                if not cancelled.is_set():
                    publish(self.state, replace(state, status="failed", error=_describe(error)))
            else:
                publish(self.state, replace(state, status="done"))


def _set_unless_cancelled(
    target: reactive.Value[Any], value: Any, cancelled: threading.Event
) -> None:
    if not cancelled.is_set():
        target.set(value)


def _describe(error: Exception) -> Message:
    if isinstance(error, InputError):
        return error.message
    if isinstance(error, MemoryError):
        return Message("There is not enough memory. Use fewer rows or inputs.", "out_of_memory")
    _logger.error("A job of the app failed.", exc_info=error)
    text = f"Unexpected {type(error).__name__}: {error}. The terminal shows the details."
    return Message(text, "unexpected_error")
