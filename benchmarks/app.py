"""The app in Chromium: clicks, time to the first results, and responsiveness.

    python benchmarks/app.py [--quick]

The targets are at most five clicks from an example to results, equations within 2 seconds for 700
rows with a warm kernel cache, and a page that stays responsive with 100,000 rows. Responsiveness
is the longest freeze of the page, and the longest round trip to the server's event loop.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from common import parse_arguments, print_record
from playwright.sync_api import sync_playwright

from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.io.writing import write_table

TIMEOUT_MILLISECONDS = 900_000
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
]
TOPSOIL = EXAMPLES["topsoil"]
MONITOR_SCRIPT = """() => {
  window.measured = { clicks: 0, freezes: [0], roundTrips: [] };
  document.addEventListener("pointerdown", () => measured.clicks++);
  new PerformanceObserver((list) => {
    measured.freezes.push(...list.getEntries().map((entry) => entry.duration));
  }).observe({ type: "longtask" });
  const ping = () => {
    const start = performance.now();
    const record = () => {
      measured.roundTrips.push(performance.now() - start);
      setTimeout(ping, 100);
    };
    Shiny.shinyapp.makeRequest("ping", [], record, record);  // any reply will do
  };
  ping();
}"""


@contextmanager
def run_server():
    command = [sys.executable, "-m", "fuzzyfit", "app", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def open_page(browser, url):
    with browser.new_page(viewport={"width": 1280, "height": 720}) as page:
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.goto(url)
        page.wait_for_selector(".welcome")
        page.evaluate(MONITOR_SCRIPT)
        yield page


def write_topsoil(path, row_count):
    """Resample the example. Noise in one input keeps the rows distinct."""
    rng = np.random.default_rng(0)
    table = TOPSOIL.load().sample(row_count, replace=True, random_state=0)
    table["claytotal_r"] += rng.uniform(0, 0.5, row_count).round(3)
    write_table(table, path)


def time_until(page, action, selector):
    start = time.perf_counter()
    action()
    page.locator(selector).first.wait_for()
    return time.perf_counter() - start


def measure_example(page, name):
    page.click(f"#example-{name}")
    page.click("#choose-model")
    seconds = time_until(page, lambda: page.click("#fit"), "#findings .equation")
    print_record(example=name, clicks=page.evaluate("measured.clicks"), equations_s=seconds)


def measure_file(page, path):
    read_seconds = time_until(page, lambda: page.set_input_files("#data_file", path), "#table-size")
    page.click("#choose-model")
    page.fill("#formula", TOPSOIL.formula)
    page.wait_for_selector("#preview img")
    equation_seconds = time_until(page, lambda: page.click("#fit"), "#findings .equation")
    remaining_seconds = time_until(page, lambda: None, "[data-status=done]")
    measured = page.evaluate("measured")
    print_record(
        file=path.name,
        table_s=read_seconds,
        equations_s=equation_seconds,
        all_results_s=equation_seconds + remaining_seconds,
        max_freeze_s=max(measured["freezes"]) / 1000,
        median_round_trip_s=float(np.median(measured["roundTrips"])) / 1000,
        max_round_trip_s=max(measured["roundTrips"]) / 1000,
    )


def main():
    is_quick = parse_arguments(__doc__).quick
    large_row_count = 3000 if is_quick else 100_000
    files = [(700, "xlsx"), (large_row_count, "csv"), (large_row_count, "xlsx")]
    with run_server() as url, sync_playwright() as api, tempfile.TemporaryDirectory() as directory:
        executable = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = api.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)
        for name in ["topsoil"] if is_quick else EXAMPLES:
            with open_page(browser, url) as page:
                measure_example(page, name)
        for row_count, suffix in files[:2] if is_quick else files:
            path = Path(directory, f"{row_count}-rows.{suffix}")
            write_topsoil(path, row_count)
            with open_page(browser, url) as page:
                measure_file(page, path)


if __name__ == "__main__":
    main()
