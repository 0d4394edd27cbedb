"""The files of one browser tab: its uploads, and the downloads that are prepared for it."""

import os
import re
import shutil
import tempfile
from pathlib import Path, PurePosixPath

_UNSAFE_CHARACTERS = re.compile(r'[\0-\x1f\x7f-\x9f\ud800-\udfff<>:"/\\|?*]')
_MAX_STEM_BYTES = 150
_MAX_SUFFIX_LENGTH = 12


class Workspace:
    def __init__(self) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="tab-"))
        self._path_prefix = re.compile(re.escape(f"{self._directory}{os.sep}") + r"\w+[/\\]")

    def create_path(self, file_name: str) -> Path:
        """Return a path in a new directory. It keeps the name, which the library reports."""
        return Path(tempfile.mkdtemp(dir=self._directory)) / sanitize_file_name(file_name)

    def remove_directories(self, text: str) -> str:
        """Shorten each path of this workspace in `text` to its file name."""
        return self._path_prefix.sub("", text)

    def remove(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)


def sanitize_file_name(file_name: str) -> str:
    """Return one path component that is valid on every system, and is not a command option."""
    name = PurePosixPath(_UNSAFE_CHARACTERS.sub("_", file_name).lstrip("-~. ").rstrip(". "))
    stem = name.stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return (stem or "table") + name.suffix[:_MAX_SUFFIX_LENGTH]
