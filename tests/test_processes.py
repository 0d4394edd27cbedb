"""Behaviour that needs a new process: the kernel cache, and Numba's environment variables."""

import os
import subprocess
import sys

import pytest

SIMILARITY_SCRIPT = "import fuzzyfit as ff; print(ff.similarity([1, 2], [1, 3]))"
SIMILARITY_OUTPUT = "[1. 0.]\n"
FIT_SCRIPT = """
import numpy as np, fuzzyfit as ff
rng = np.random.default_rng(0)
X = rng.normal(size=(70_000, 2))
y = ff.FuzzyArray.from_spreads(np.abs(X @ [3, 1]) + rng.normal(size=70_000), rng.random(70_000))
for name in ("clusterwise", "robust", "anfis"):
    print(ff.make_estimator(name).fit(X, y).predict(X[:3]).parts.tobytes().hex())
"""
READ_ONLY_PREAMBLE = """
import tempfile
def raise_read_only(*args, **kwargs):
    raise PermissionError(13, "Read-only file system")
tempfile.TemporaryFile = raise_read_only  # Numba's test of whether a directory is writable
"""
LOGGING_PREAMBLE = """
import logging, sys
logging.basicConfig(stream=sys.stdout, format="%(name)s %(levelname)s")
"""

# A package with one kernel for each way to depend on a constant in another module.
CONSTANTS_MODULE = """
import numpy as np
SCALAR = {value}
TUPLE = (0.0, {value})
ARRAY = np.array([0.0, {value}])
"""
KERNEL_MODULE = """
from fuzzyfit.jit import jit_kernel
{import_statement}

@jit_kernel
def get_value():
    return {expression}
"""
KERNEL_DEPENDENCIES = {
    "scalar": ("from example.constants import SCALAR", "SCALAR"),
    "tuple_item": ("from example.constants import TUPLE", "TUPLE[1]"),
    "array_item": ("from example.constants import ARRAY", "ARRAY[1]"),
    "attribute": ("from example import constants", "constants.SCALAR"),
    "callee": ("from example.scalar import get_value as get_scalar", "get_scalar()"),
}
KERNEL_SCRIPT = f"""
from importlib import import_module
for name in {list(KERNEL_DEPENDENCIES)}:
    kernel = import_module("example." + name).get_value
    print(name, kernel(), kernel.stats.cache_hits.total())
"""


def start_python(script, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(script, cwd=None, **variables):
    """Return the script's stdout and stderr."""
    return start_python(script, cwd, **variables).communicate()


def run_example_kernels(directory, value):
    """Set every constant to `value`, and return each kernel's result and cache hit count."""
    source = CONSTANTS_MODULE.format(value=value)
    (directory / "example" / "constants.py").write_text(source)
    # A .pyc file would hide an edit of the same size within the same second.
    stdout, stderr = run_python(KERNEL_SCRIPT, cwd=directory, PYTHONDONTWRITEBYTECODE=1)
    assert stderr == ""
    records = map(str.split, stdout.splitlines())
    return {name: (float(result), int(n_hits)) for name, result, n_hits in records}


def test_cache_shared_by_concurrent_processes(tmp_path):
    processes = [start_python(SIMILARITY_SCRIPT, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    stdouts, stderrs = zip(*(process.communicate() for process in processes))
    assert stdouts == (SIMILARITY_OUTPUT, SIMILARITY_OUTPUT)
    assert any(stderr.startswith("Compiling") for stderr in stderrs)
    assert run_python(SIMILARITY_SCRIPT, NUMBA_CACHE_DIR=tmp_path) == (SIMILARITY_OUTPUT, "")


def test_cache_invalidated_by_imported_constant(tmp_path):
    package_directory = tmp_path / "example"
    package_directory.mkdir()
    for name, (import_statement, expression) in KERNEL_DEPENDENCIES.items():
        source = KERNEL_MODULE.format(import_statement=import_statement, expression=expression)
        (package_directory / f"{name}.py").write_text(source)
    assert run_example_kernels(tmp_path, 1.0) == dict.fromkeys(KERNEL_DEPENDENCIES, (1.0, 0))
    assert run_example_kernels(tmp_path, 1.0) == dict.fromkeys(KERNEL_DEPENDENCIES, (1.0, 1))
    assert run_example_kernels(tmp_path, 2.0) == dict.fromkeys(KERNEL_DEPENDENCIES, (2.0, 0))


def test_kernels_run_without_writable_cache():
    stdout, stderr = run_python(READ_ONLY_PREAMBLE + SIMILARITY_SCRIPT)
    assert stdout == SIMILARITY_OUTPUT
    assert stderr.startswith("Compiling")


def test_compile_notice_logged_once_as_warning(tmp_path):
    stdout, stderr = run_python(LOGGING_PREAMBLE + SIMILARITY_SCRIPT, NUMBA_CACHE_DIR=tmp_path)
    assert stdout == "fuzzyfit WARNING\n" + SIMILARITY_OUTPUT
    assert stderr == ""


@pytest.mark.parametrize("script", [SIMILARITY_SCRIPT, FIT_SCRIPT], ids=["similarity", "fit"])
def test_disabled_jit_raises_one_error(script):
    stdout, stderr = run_python(script, NUMBA_DISABLE_JIT=1)
    assert stdout == ""
    assert stderr.count("Traceback") == 1
    last_line = stderr.splitlines()[-1]
    assert last_line.startswith("fuzzyfit.errors.InputError")
    assert "NUMBA_DISABLE_JIT" in last_line


def test_predictions_independent_of_thread_count():
    serial_output, _ = run_python(FIT_SCRIPT, NUMBA_NUM_THREADS=1)
    parallel_output, _ = run_python(FIT_SCRIPT, NUMBA_NUM_THREADS=3)
    assert len(serial_output.split()) == 3
    assert serial_output == parallel_output
