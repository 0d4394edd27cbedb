import subprocess
import sys
from typing import NamedTuple

import pytest

import fuzzyfit as ff
from fuzzyfit.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The working directory, which holds soil.csv."""
    monkeypatch.chdir(tmp_path)
    ff.datasets.load_soil().to_csv("soil.csv")
    return tmp_path


@pytest.fixture
def run_command(capsys):
    def run_main(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*map(str, arguments)])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_main


@pytest.fixture
def run_process():
    """Return a function that runs the code `before`, then the command, in a subprocess."""

    def start_process(*arguments, before="", **options):
        script = f"import sys\n{before}\nfrom fuzzyfit.cli import main\nmain()"
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.run([sys.executable, "-c", script, *arguments], **streams | options)

    return start_process
