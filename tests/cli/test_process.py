"""What only a real process shows: its imports, streams and locale."""

import os
from pathlib import Path

import pytest

import fuzzyfit as ff

FORMULA = "spreads(cec, cec_inner) ~ sand + om"


def block_imports(*modules):
    return f"sys.modules.update(dict.fromkeys({modules}))"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--help", "validate"),
        ("fit --help", "--clusters"),
        ("methods", "tanaka"),
        ("--version", ff.__version__),
    ],
)
def test_help_imports_no_numpy(run_process, arguments, expected):
    assert (
        expected.encode() in run_process(*arguments.split(), before=block_imports("numpy")).stdout
    )


def test_fit_ascii_locale_and_lazy_imports(run_process):
    ff.datasets.load_soil().rename(columns={"sand": "شن", "om": "ışık"}).to_csv("soil.csv")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_process(
        *("fit", "soil.csv", "cec ~ شن + ışık"),
        before=block_imports("matplotlib", "jinja2", "dask", "fuzzyfit.analysis.cross_validation"),
        env=os.environ | ascii_only,
    )
    assert result.returncode == 0, result.stderr
    assert "شن" in result.stdout.decode()


def test_closed_pipe(run_process):
    reader, writer = os.pipe()
    os.close(reader)
    result = run_process("methods", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk(run_process):
    with Path("/dev/full").open("wb") as full:
        result = run_process("methods", stdout=full)
    assert (result.returncode, result.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in result.stderr


def test_missing_dask_extra(run_process):
    result = run_process("fit", ".", FORMULA, before=block_imports("dask", "distributed"))
    assert result.returncode == 2
    assert b'pip install ".[dask]"' in result.stderr


def test_fit_directory_on_local_cluster(run_process):
    pytest.importorskip("distributed")
    soil = ff.datasets.load_soil()
    Path("parts").mkdir()
    soil[:10].to_csv("parts/a.csv")
    soil[10:].to_parquet("parts/b.parquet")
    arguments = "fit", "parts", FORMULA, "--method", "diamond", "--save", "model.json"
    result = run_process(*arguments, env=os.environ | {"NUMBA_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr
    expected = ff.fit(FORMULA, soil, "diamond").predict(soil)
    assert ff.distance(ff.load("model.json").predict(soil), expected).max() < 1e-9


def test_truncated_unbuffered_output(run_process):
    pytest.importorskip("resource")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    ff.fit(FORMULA, "soil.csv", "diamond").save("model.json")
    settings = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    with Path("out.csv").open("wb") as out:
        arguments = "predict", "model.json", "soil.csv"
        result = run_process(*arguments, before=limit, stdout=out, env=os.environ | settings)
    assert result.returncode == 2
    assert b"too large" in result.stderr
