import errno
import os
import stat
import sys

import pytest

from fuzzyfit.errors import InputError
from fuzzyfit.io.atomic import check_output_paths, replace_atomically, write_atomically

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes and pipes")


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(OSError(errno.ENOSPC, "full"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_replace_atomically_failure_preserves_file(tmp_path, error, expected_type):
    path = tmp_path / "model.json"
    write_atomically(path, "old ş")
    with pytest.raises(expected_type), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise error
    assert path.read_bytes() == "old ş".encode()
    assert list(tmp_path.iterdir()) == [path]


@requires_posix
def test_write_atomically_preserves_mode_and_symlink(tmp_path):
    reference_path = tmp_path / "reference"
    output_path = tmp_path / "output"
    link = tmp_path / "link"
    reference_path.touch()
    write_atomically(output_path, b"one")
    assert output_path.stat().st_mode == reference_path.stat().st_mode
    output_path.chmod(0o640)
    link.symlink_to(output_path)
    write_atomically(link, b"two")
    assert link.is_symlink()
    assert output_path.read_bytes() == b"two"
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o640


@requires_posix
def test_write_atomically_named_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, "text")
    assert os.read(descriptor, 10) == b"text"
    os.close(descriptor)


@requires_posix
def test_check_output_paths_input_alias(tmp_path):
    input_path = tmp_path / "data.csv"
    input_path.touch()
    (tmp_path / "symlink").symlink_to(input_path)
    (tmp_path / "hardlink").hardlink_to(input_path)
    for output in (str(input_path), tmp_path / "symlink", tmp_path / "hardlink"):
        with pytest.raises(InputError, match="would overwrite the input"):
            check_output_paths([None, output], [None, "-", input_path])


def test_check_output_paths_invalid_destination(tmp_path):
    check_output_paths([tmp_path / "a", tmp_path / "b"], [tmp_path / "c"])
    for outputs, pattern in [
        ([tmp_path / "a", f"{tmp_path}/./a"], "other output"),
        ([tmp_path / "missing" / "a"], "does not exist"),
        ([tmp_path], "is a directory"),
    ]:
        with pytest.raises(InputError, match=pattern):
            check_output_paths(outputs, [])


def test_check_output_paths_zero_inode(tmp_path, monkeypatch):
    def stat_without_inode(path, **keywords):
        mode, _, *fields = os.stat(path, **keywords)  # noqa: PTH116
        return os.stat_result((mode, 0, *fields))

    for name in ("input", "output"):
        (tmp_path / name).touch()
    monkeypatch.setattr(type(tmp_path), "stat", stat_without_inode)
    check_output_paths([tmp_path / "output"], [tmp_path / "input"])
    with pytest.raises(InputError, match="would overwrite the input"):
        check_output_paths([tmp_path / "input"], [tmp_path / "input"])
