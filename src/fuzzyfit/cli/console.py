"""The terminal: results on standard output, and all else on standard error."""

import errno
import io
import logging
import os
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from string.templatelib import Template
from typing import Any, TextIO

from fuzzyfit.errors import FitWarning, InputError, Message, Option
from fuzzyfit.io.quoting import escape_unprintable
from fuzzyfit.progress import Progress, track_progress

EXIT_INPUT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_CLOSED_PIPE = 141
# The flags that are not just their Python keyword with hyphens.
_FLAGS = {"cv": "folds", "random_state": "seed", "n_clusters": "clusters"}


def print_result(text: str) -> None:
    with write_results():
        print(text.removesuffix("\n"))


@contextmanager
def write_results() -> Iterator[None]:
    """For writing to standard output. A file or a pipe gets the user's cells unchanged."""
    _progress_line.clear()
    with redirect_stdout(_EscapingStream(sys.stdout) if sys.stdout.isatty() else sys.stdout):
        yield
    sys.stdout.flush()


class _EscapingStream(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        _progress_line.clear()
        return self.stream.write(escape_unprintable(text))


def format_option(option: Option) -> str:
    """Spell an option of the library as its flag."""
    name = _FLAGS.get(option.name, option.name).replace("_", "-")
    if isinstance(option.value, bool):
        return f"--{name}" if option.value else f"--no-{name}"
    if option.value is None:
        return f"--{name}"
    items = option.value if isinstance(option.value, tuple) else (option.value,)
    text = ",".join(map(str, items))
    # cmd.exe knows only double quotes.
    return f"--{name} {text if shlex.quote(text) == text else f'"{text}"'}"


def print_note(text: str | Template) -> None:
    message = Message(text).replace_parts(Option, format_option)
    _progress_line.clear()
    with suppress(OSError):
        print(escape_unprintable(message), file=sys.stderr, flush=True)


@contextmanager
def open_session() -> Iterator[None]:
    """Set up the streams and the messages. Output is UTF-8, whatever the console claims."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, io.StringIO())
        elif isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if isinstance(raw := getattr(sys.stdout, "buffer", None), io.FileIO) and raw.name == "<stdout>":
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short would pass for complete.
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "backslashreplace")
    with _route_messages(), handle_failures():
        yield


@contextmanager
def handle_failures() -> Iterator[None]:
    """Turn each expected failure into one line and an exit status."""
    try:
        yield
    except InputError as error:
        print_note(t"Error: {error.message}")
        raise SystemExit(EXIT_INPUT_ERROR) from None
    except MemoryError:
        print_note("Error: There is not enough memory. Split the table into a directory of files.")
        raise SystemExit(EXIT_INPUT_ERROR) from None
    except KeyboardInterrupt:
        print_note("Interrupted.")
        raise SystemExit(EXIT_INTERRUPTED) from None
    except BrokenPipeError:
        _discard_output()
        raise SystemExit(EXIT_CLOSED_PIPE) from None
    except OSError as error:
        if error.errno == errno.EINVAL and error.filename is None:  # a closed pipe, on Windows
            _discard_output()
            raise SystemExit(EXIT_CLOSED_PIPE) from None
        _discard_output()
        print_note(
            f"Error: {error.filename or 'Cannot write the output'}: {error.strerror or error}."
        )
        raise SystemExit(EXIT_INPUT_ERROR) from None


def _discard_output() -> None:
    """Python flushes standard output as it exits, which would fail again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _route_messages() -> Iterator[None]:
    """Show each warning once as a plain line, and progress only on a terminal."""
    shown: set[str] = set()

    def show_warning(warning: Any, *_: Any) -> None:
        message = Message(warning.args[0] if isinstance(warning, FitWarning) else str(warning))
        if message not in shown:
            shown.add(message)
            print_note(t"Warning: {message}")

    logger = logging.getLogger("fuzzyfit")
    handler = _NoteHandler()
    logger.addHandler(handler)
    progress = track_progress(_progress_line.show) if sys.stderr.isatty() else nullcontext()
    try:
        with warnings.catch_warnings(), progress:
            warnings.simplefilter("always", FitWarning)
            warnings.showwarning = show_warning  # type: ignore[assignment]
            yield
    finally:
        _progress_line.clear()
        logger.removeHandler(handler)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


class _ProgressLine:
    """One line that each step overwrites. It uses no ANSI code, which Windows may not enable."""

    def __init__(self) -> None:
        self.text = ""

    def show(self, progress: Progress) -> None:
        max_width = shutil.get_terminal_size().columns - 1
        self._replace(escape_unprintable(str(progress))[:max_width])

    def clear(self) -> None:
        self._replace("")

    def _replace(self, text: str) -> None:
        if text != self.text:
            with suppress(OSError):
                print(f"\r{' ' * len(self.text)}\r{text}", end="", file=sys.stderr, flush=True)
            self.text = text


_progress_line = _ProgressLine()
