"""Fixed costs against an earlier version: the first command, a later one, and small formula fits.

Usage: python benchmarks/startup.py CHECKOUT, after `git worktree add CHECKOUT 0a42559`. Each
version runs from a temporary copy with its own kernel cache. `ratio` is current over baseline.
"""

import compileall
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import create_parser, print_record, time_call

import fuzzyfit as ff

PACKAGE_DIRECTORY = Path(ff.__file__).parent
FIT_COMMAND = (
    *("-m", "fuzzyfit", "fit", str(PACKAGE_DIRECTORY / "datasets" / "soil.csv")),
    "spreads(cec, cec_inner, outer=cec_outer) ~ sand + om",
)
FORMULA_SCRIPT = """
import json, sys, time, timeit
import numpy as np, pandas as pd
import fuzzyfit as ff

cases = [
    ("lee-tanaka", "center ~ a + b"),
    ("least-squares", "bounds(low, high) ~ a + b"),
    ("least-squares", "bounds(low, high) ~ bounds(a, a_high) + bounds(b, b_high)"),
]
clock = getattr(time, sys.argv[1])
rng = np.random.default_rng(0)
seconds = {}
for row_count in (30, 200, 1000):
    table = pd.DataFrame(rng.uniform(0, 10, (row_count, 2)), columns=["a", "b"])
    table["center"] = table.a + 2 * table.b + rng.normal(size=row_count)
    table["low"] = table.center - rng.uniform(1, 2, row_count)
    for name, source in (("high", "center"), ("a_high", "a"), ("b_high", "b")):
        table[name] = table[source] + rng.uniform(1, 2, row_count)
    for method, formula in cases:
        timer = timeit.Timer(lambda: ff.fit(formula, table, method), timer=clock)
        seconds[f"{method}, {formula}, {row_count} rows"] = min(timer.repeat(30, 1))
print(json.dumps(seconds))
"""


def install_copy(package_directory, directory):
    """Copy and byte-compile a package as pip does. Return the environment that runs the copy."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package_directory, directory / "fuzzyfit", ignore=ignored)
    compileall.compile_dir(directory, quiet=1)
    return os.environ | {"PYTHONPATH": str(directory), "NUMBA_CACHE_DIR": str(directory / "cache")}


def run_python(environment, *arguments):
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_ratio(job, seconds, baseline_seconds):
    ratio = seconds / baseline_seconds
    print_record(job=job, seconds=seconds, baseline=baseline_seconds, ratio=ratio)


def compare_command(job, environments, repeat_count, clock):
    """The versions alternate, so that a change of load affects both."""
    calls = [partial(run_python, environment, *FIT_COMMAND) for environment in environments]
    repeats = [[time_call(call, 1, clock)[0] for call in calls] for _ in range(repeat_count)]
    print_ratio(job, *map(min, zip(*repeats)))


def compare_formula_fits(environments, repeat_count, clock_name):
    results = [[] for _ in environments]
    for _ in range(repeat_count):
        for repeats, environment in zip(results, environments):
            repeats.append(json.loads(run_python(environment, "-c", FORMULA_SCRIPT, clock_name)))
    for job in results[0][0]:
        print_ratio(job, *(min(seconds[job] for seconds in repeats) for repeats in results))


def main():
    parser = create_parser(__doc__, "command", "formula")
    parser.add_argument("checkout", type=Path, help="a checkout of the earlier version")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        environments = [
            install_copy(PACKAGE_DIRECTORY, Path(directory, "current")),
            install_copy(args.checkout / "src" / "fuzzyfit", Path(directory, "baseline")),
        ]
        if "command" in args.only:
            clock = get_child_cpu_seconds if args.cpu_time else time.perf_counter
            compare_command("first fit", environments, 1, clock)
            compare_command("later fit", environments, 3 if args.quick else 9, clock)
        if "formula" in args.only:
            clock_name = "process_time" if args.cpu_time else "perf_counter"
            compare_formula_fits(environments, 1 if args.quick else 3, clock_name)


if __name__ == "__main__":
    main()
