"""One server and one browser for all the tests of the app. Each test gets a new tab."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

TIMEOUT_MILLISECONDS = 240_000  # a cold kernel cache on a busy machine
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The method "blocking" reports progress until it is cancelled, and then creates a file.
SERVER_SCRIPT = """
import sys, time
from pathlib import Path
import fuzzyfit as ff
from fuzzyfit.cli import main
from fuzzyfit.progress import report_progress

class BlockingRegressor(ff.FuzzyRegressor):
    def fit(self, X, y):
        try:
            while True:
                report_progress("Blocking", 1, 4)
                time.sleep(0.02)
        finally:
            Path(sys.argv[1]).touch()

    def predict(self, X):
        raise AssertionError

ff.register_method("blocking", BlockingRegressor)
main(["app", "--no-browser"])
"""


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    temporary_directory: Path
    cancellation_marker: Path


@contextmanager
def run_server(directory):
    temporary_directory = directory / "tmp"
    temporary_directory.mkdir()
    marker = directory / "cancelled"
    command = [sys.executable, "-c", SERVER_SCRIPT, marker]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            yield Server(url, process, temporary_directory, marker)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    with run_server(tmp_path) as running:
        yield running


# Playwright allows one instance in a thread, so this must end before other directories' tests.
@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Open tabs in one browser profile. No tab may raise an error or request another origin."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 720}, permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    problems = []

    def open_tab(url):
        def check_request(request):
            if not request.url.startswith((url, "data:")):
                problems.append(request.url)

        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("request", check_request)
        page.goto(url)
        page.wait_for_selector(".welcome")
        return page

    yield open_tab
    context.close()
    assert not problems


@pytest.fixture
def page(open_page, server):
    return open_page(server.url)


@pytest.fixture
def samples():
    """A triangular response that is linear in both inputs. Spreadsheet row 9 is an outlier."""
    rng = np.random.default_rng(0)
    clay = rng.uniform(5, 50, 120).round(1)
    soil = rng.choice(["loam", "sand"], len(clay))
    cec = 3 + 0.5 * clay + 2 * (soil == "loam") + rng.normal(0, 0.5, len(clay))
    cec[7] += 15
    columns = {"cec_low": cec - 1 - 0.02 * clay, "cec_mode": cec, "cec_high": cec + 0.1 * clay}
    return pd.DataFrame({"clay": clay, "soil": soil, **columns}).round(2)
