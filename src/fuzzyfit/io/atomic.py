"""Atomic writes: an output file is either complete or unchanged."""

import os
import shutil
import sys
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from fuzzyfit.errors import InputError

PathLike = str | os.PathLike[str]

_DESCRIPTOR_PREFIXES = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
# On Windows, 0o700 sets an owner-only access list, which a file keeps when it is moved out.
_STAGING_MODE = 0o777 if sys.platform == "win32" else 0o700


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replace the file at `path` with `content`. Text is encoded as UTF-8."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    destination = expand_path(path)
    try:
        _check_destination(destination)
        is_stream = _is_stream(destination)
        if not is_stream:
            destination = Path(os.path.realpath(destination))  # preserves a symbolic link
        parent_directory = Path(tempfile.gettempdir()) if is_stream else destination.parent
        with create_staging_directory(parent_directory) as staging_directory:
            temporary_path = staging_directory / f"output{Path(path).suffix}"
            yield temporary_path
            if is_stream:
                _copy_to_stream(temporary_path, destination)
            else:
                _replace_file(temporary_path, destination)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _make_write_error(path, error) from None


@contextmanager
def create_staging_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files get the access list of `parent_directory`."""
    directory = parent_directory / f".fuzzyfit-{uuid4().hex[:12]}"
    directory.mkdir(_STAGING_MODE)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def check_output_paths(
    outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]
) -> None:
    """Raise if an output is not writable, or is the same file as an input or another output."""
    descriptions = {_get_file_id(path): f"the input {path}" for path in inputs if path is not None}
    for path in outputs:
        if path is None:
            continue
        destination = expand_path(path)
        try:
            _check_destination(destination)
            if _is_stream(destination):
                continue
        except OSError as error:
            raise _make_write_error(path, error) from None
        file_id = _get_file_id(path)
        if file_id in descriptions:
            raise InputError(
                f"{path} would overwrite {descriptions[file_id]}. Choose another name.",
                "output_conflict",
            )
        descriptions[file_id] = f"the other output {path}"


def expand_path(path: PathLike) -> Path:
    """Expand a leading "~" to the home directory."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser rejects "~$book.xlsx")


def _copy_to_stream(temporary_path: Path, destination: Path) -> None:
    with temporary_path.open("rb") as file, destination.open("ab") as stream:
        shutil.copyfileobj(file, stream)


def _replace_file(temporary_path: Path, destination: Path) -> None:
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())  # some file systems report a full disk only now
    with suppress(OSError):  # the file is new, or its file system has no permission bits
        shutil.copymode(destination, temporary_path)
    temporary_path.replace(destination)


def _check_destination(path: Path) -> None:
    if path.is_dir():
        raise OSError("it is a directory")
    if not path.parent.is_dir():
        raise OSError(f"the directory {path.parent} does not exist")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError("it is read-only")


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe or a descriptor, which must not be replaced."""
    is_descriptor = str(path).startswith(_DESCRIPTOR_PREFIXES)
    return is_descriptor or (path.exists() and not path.is_file())


def _get_file_id(path: PathLike) -> Hashable:
    """Return a key that is equal for all paths of one file. "-" is the file on standard input."""
    with suppress(OSError):
        stat_result = os.fstat(0) if path == "-" else expand_path(path).stat()
        if stat_result.st_ino:  # some network file systems report 0 for every file
            return stat_result.st_dev, stat_result.st_ino
    return os.path.normcase(os.path.realpath(expand_path(path)))


def _make_write_error(path: PathLike, error: OSError) -> InputError:
    reason = os.strerror(error.errno) if error.errno else error
    return InputError(f"Cannot write {path}: {reason}.", "unwritable_file")
