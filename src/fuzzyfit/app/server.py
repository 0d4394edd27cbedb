"""The web server: its socket, its temporary directory and its shutdown."""

import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import warnings
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn
from shiny import App, Inputs, Outputs, Session, ui

from fuzzyfit.app.guard import LOOPBACK_ADDRESS, MAX_UPLOAD_BYTES, Guard
from fuzzyfit.app.page import Page
from fuzzyfit.app.rendering import render_macro
from fuzzyfit.app.steps.comparison import ComparisonStep
from fuzzyfit.app.steps.data import DataStep
from fuzzyfit.app.steps.download import DownloadStep
from fuzzyfit.app.steps.model import ModelStep
from fuzzyfit.app.steps.predict import PredictStep
from fuzzyfit.app.steps.results import ResultsStep
from fuzzyfit.app.warm_up import start_warm_up
from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.errors import InputError, Option
from fuzzyfit.estimators.checks import check_count

_SHUTDOWN_TIMEOUT_SECONDS = 3
_THREAD_SWITCH_SECONDS = 0.0005
# Closing the terminal sends SIGHUP, or on Windows SIGBREAK.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def run_app(port: int | None = None, open_browser: bool = True) -> None:
    """Serve the app on the loopback address until the process is interrupted.

    It prints the address of the page, which contains a random token. Call it from the main thread.

    Parameters
    ----------
    port : int, optional
        By default, any free port.
    open_browser : bool, default=True
        Whether to open the page in the default browser.
    """
    # The event loop waits this long for the GIL after each system call while a job runs.
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    # Joblib warns of the unfinished refits whenever a job is cancelled.
    warnings.filterwarnings("ignore", category=UserWarning, module="joblib")
    with _open_listener(port) as listener, _redirect_temporary_files():
        bound_port = listener.getsockname()[1]
        token = secrets.token_urlsafe(24)
        config = uvicorn.Config(
            Guard(_create_app(), token, bound_port),
            lifespan="off",
            log_level="error",
            proxy_headers=False,
            ws_ping_interval=None,  # a missed ping, as during sleep, would end the session
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        server = uvicorn.Server(config)
        with _handle_stop_signals(server):
            url = f"http://{LOOPBACK_ADDRESS}:{bound_port}/{token}/"
            print(f"fuzzyfit is running at {url}\nPress Ctrl+C to stop it.", flush=True)
            if open_browser:  # a text browser blocks until it exits
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            server.run([listener])


def _create_app() -> App:
    html = render_macro("page", "document", examples=EXAMPLES, max_bytes=MAX_UPLOAD_BYTES)
    static_directory = Path(__file__).absolute().with_name("static")
    return App(ui.page_html(str(html)), _start_session, static_assets={"/static": static_directory})


def _start_session(inputs: Inputs, outputs: Outputs, session: Session) -> None:
    page = Page(session)
    data = DataStep(page)
    model = ModelStep(page, data)
    results = ResultsStep(page, model)
    ComparisonStep(page, model)
    PredictStep(page, data, results)
    DownloadStep(page, results)
    page.bind_status()
    session.on_flushed(start_warm_up)  # earlier, it would delay the first page


def _open_listener(port: int | None) -> socket.socket:
    port = 0 if port is None else check_count("port", port, 0, 65535)
    try:
        return socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(
            t"Cannot listen on port {port}: {reason}. Change or omit {Option('port')}.",
            "port_unavailable",
        ) from None


@contextmanager
def _redirect_temporary_files() -> Iterator[None]:
    """Keep all temporary files, Shiny's uploads included, in one directory that is removed."""
    previous_directory = tempfile.tempdir
    with tempfile.TemporaryDirectory(prefix="fuzzyfit-", ignore_cleanup_errors=True) as directory:
        tempfile.tempdir = directory
        try:
            yield
        finally:
            tempfile.tempdir = previous_directory


@contextmanager
def _handle_stop_signals(server: uvicorn.Server) -> Iterator[None]:
    """Uvicorn raises its signal again after shutdown, and the default action skips the cleanup."""
    with ExitStack() as stack:
        for name in _STOP_SIGNALS:
            if number := getattr(signal, name, None):
                stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        yield
