"""Linking and caching of kernels. Each script runs in a new process, with its own cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fuzzyfit

KERNELS = """
import numpy as np
from fuzzyfit.jit import jit_allocating, jit_inner, jit_kernel, jit_strided

@jit_inner
def square(value):
    return value * value

@jit_kernel
def sum_squares(values):
    total = 0.0
    for index in range(len(values)):
        total += square(values[index])
    return total

sum_strided = jit_strided(0)(sum_squares)

@jit_allocating
def sum_padded(values):
    padded = np.zeros(len(values) + 1)
    for index in range(len(values)):
        padded[index] = values[index]
    return sum_squares(padded)

@jit_kernel
def sum_twice(values):
    return 2 * sum_padded(values)
"""
PRELUDE = "import sys, numpy as np, kernels; values = np.arange(4.0)\n"
INSPECTION = """
print(kernels.sum_twice(values))
(caller,) = kernels.sum_twice.overloads.values()
(callee,) = kernels.sum_squares.overloads.values()
(inner,) = kernels.square.overloads.values()
print(bool(caller.library.get_function(callee.fndesc.mangled_name).is_declaration))
print(inner.library.get_function(inner.fndesc.mangled_name).linkage.name)

import numba
print(numba.njit(lambda size: np.zeros(size).sum() + 1)(3))
"""


def run_script(directory, script):
    package_parent = str(Path(fuzzyfit.__file__).parents[1])
    variables = {"NUMBA_CACHE_DIR": str(directory / "cache"), "PYTHONPATH": package_parent}
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + script],
        cwd=directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kernels")
    (directory / "kernels.py").write_text(KERNELS)
    return directory, run_script(directory, INSPECTION)


def test_compile_emits_each_function_once(first_run):
    _, output = first_run
    assert output[:3] == ["28.0", "True", "available_externally"]


def test_compile_leaves_user_functions_working(first_run):
    _, output = first_run
    assert output[3] == "1.0"


def test_cache_loads_without_compiler_imports(first_run):
    directory, _ = first_run
    script = "print(kernels.sum_twice(values), 'numba.np.linalg' in sys.modules)"
    assert run_script(directory, script) == ["28.0", "False"]


def test_cache_links_recompiled_callee(first_run):
    directory, _ = first_run
    callee_files = list(directory.glob("cache/*/*sum_squares*"))
    assert callee_files
    for path in callee_files:
        path.unlink()
    script = (
        "print(kernels.sum_strided(values[::2]), kernels.sum_twice(values))\n"
        "print(kernels.sum_twice.stats.cache_hits.total())"
    )
    assert run_script(directory, script) == ["4.0", "28.0", "1"]
