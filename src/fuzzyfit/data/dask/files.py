"""A directory or pattern of Parquet or CSV files, cut into partitions that a worker can hold."""

import codecs
import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from fuzzyfit.data.dask.partitions import (
    MessageLocator,
    PartitionFunction,
    Partitions,
    prefix_message,
)
from fuzzyfit.errors import InputError, Location, Message
from fuzzyfit.io.atomic import expand_path
from fuzzyfit.io.reading.delimited import detect_encoding
from fuzzyfit.io.reading.headers import HEADER_SEARCH_ROWS, find_header
from fuzzyfit.io.reading.parquet import read_row_groups
from fuzzyfit.io.reading.sources import GZIP_SIGNATURE, TextChunk, decompress
from fuzzyfit.io.reading.statistical import PROGRAMS

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
SUFFIXES = (*_PARQUET_SUFFIXES, ".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz")
PARTITION_ROWS = 500_000
PARTITION_BYTES = 32 << 20
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".gz", *PROGRAMS)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_ENCODING_SAMPLE_BYTES = 1 << 14  # from each partition


def find_files(pattern: Any) -> list[Path]:
    """List the tables under a directory, or those that match a pattern, in Dask's order."""
    paths = set(_iter_visible_files(expand_path(pattern)))
    tables = sorted(filter(_is_table, paths), key=_get_sort_key)
    if not tables:
        raise InputError(f"There are no Parquet or CSV files in {pattern}.")
    unsupported = (
        path for path in paths - set(tables) if path.suffix.lower() in _UNSUPPORTED_SUFFIXES
    )
    if other := min(unsupported, default=None):
        raise InputError(
            f"{other} cannot be read with other files: only Parquet and CSV can. To leave "
            f'it out, give a pattern such as "{tables[0].parent / "*"}{tables[0].suffix}".'
        )
    return tables


def _get_sort_key(path: Path) -> list[Any]:
    """Dask reads part.2 before part.10 if they are Parquet, and text files alphabetically."""
    return natural_sort_key(str(path)) if _is_parquet(path) else [str(path)]


def _iter_visible_files(pattern: Path) -> Iterator[Path]:
    """Skip writers' bookkeeping, such as _temporary/ and .part.crc, unless `pattern` names it."""
    if pattern.exists():
        root = pattern
        matches = [pattern]
    else:
        root = Path(*takewhile(lambda name: not glob.has_magic(name), pattern.parts))
        matches = list(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    named = [name for name in pattern.parts if _is_hidden(name)]
    for match in matches:
        for path in match.rglob("*") if match.is_dir() else [match]:
            hidden = filter(_is_hidden, path.relative_to(root).parts)
            if path.is_file() and all(any(map(Path(name).match, named)) for name in hidden):
                yield path


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _is_table(path: Path) -> bool:
    is_note = path.stem.lower() in ("readme", "license", "licence")
    return not is_note and (path.name.lower().endswith(SUFFIXES) or _is_parquet(path))


def _is_parquet(path: Path) -> bool:
    with _convert_read_errors(path), path.open("rb") as file:
        return path.suffix.lower() in _PARQUET_SUFFIXES or file.read(4) == b"PAR1"


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error)[:100]
        raise InputError(f"Cannot read {path}: {reason.rstrip('.')}.") from None


@dataclass(frozen=True)
class ParquetPartition:
    """Some row groups of a file. Directories named like state=UT give it columns too."""

    path: Path
    groups: range

    def load(self, columns: Sequence[str], all_columns: bool) -> pd.DataFrame:
        hive_keys = {}
        for name in self.path.parent.parts:
            key, equals, value = name.partition("=")
            if equals:
                hive_keys[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
        with _convert_read_errors(self.path), pq.ParquetFile(self.path) as file:
            return read_row_groups(
                file, self.groups, str(self.path), columns, all_columns, hive_keys
            )

    def locate_message(self, message: Message) -> Message:
        return message if str(self.path) in message else prefix_message(self.path, message)


@dataclass(frozen=True)
class TextPartition:
    """The lines that start within a range of bytes, under the file's header."""

    path: Path
    start: int
    stop: int
    code_page: str | None = None  # of all the partitions that are not Unicode

    def load(self, columns: Sequence[str], all_columns: bool) -> TextChunk:
        with _convert_read_errors(self.path), self.path.open("rb") as file:
            header = self._read_header(file, columns)
            body = file.read(max(self.stop - file.tell(), 0))
            if body and not body.endswith(b"\n"):
                body += file.readline()
            chunk = TextChunk(header + body)
            chunk.name = str(self.path)
            chunk.ends_file = not file.read(1)
            chunk.code_page = self.code_page
            chunk.copied_header_size = len(header.rstrip(b"\r\n"))
        return chunk

    def sample_code_page_text(self) -> bytes:
        """Return some lines that are not ASCII, or nothing if this partition is Unicode."""
        content = bytes(decompress(self.load((), False).getbuffer(), str(self.path)))
        if content.isascii() or _is_utf16(content):
            return b""
        with suppress(UnicodeDecodeError):
            content.decode()
            return b""
        text_lines = (line for line in content.splitlines(keepends=True) if not line.isascii())
        return b"".join(text_lines)[:_ENCODING_SAMPLE_BYTES]

    def _read_header(self, file: Any, columns: Sequence[str]) -> bytes:
        """Return the header for a later partition, and seek to its first line."""
        if not self.start:
            return b""
        text_lines = [file.readline() for _ in range(HEADER_SEARCH_ROWS)]
        texts = [text_line.decode(errors="replace").strip() for text_line in text_lines]
        rows = [[cell.strip('"') for cell in re.split("[,;\t|]", text)] for text in texts]
        file.seek(self.start - 1)
        file.readline()
        return text_lines[find_header(rows, columns).row]

    def locate_message(self, message: Message) -> Message:
        """Name the file, and count rows from its top, not from the top of this range."""
        if self.start:
            with self.path.open("rb") as file:
                offsets = range(0, self.start, 1 << 24)
                sizes = [min(1 << 24, self.start - 1 - offset) for offset in offsets]
                n_skipped = sum(file.read(size).count(b"\n") for size in sizes)
            message = message.replace_parts(Location, partial(_shift_row, n_skipped))
        return message if self.path.name in message else prefix_message(self.path, message)


def _shift_row(offset: int, location: Location) -> Location:
    return replace(location, label=location.label + offset) if location.is_row_number else location


def _is_utf16(content: bytes) -> bool:
    return content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content[:1000]


def _split_file(path: Path) -> Sequence[ParquetPartition | TextPartition]:
    with _convert_read_errors(path):
        return list(_split_parquet(path) if _is_parquet(path) else _split_text(path))


def _split_text(path: Path) -> Iterator[TextPartition]:
    with path.open("rb") as file:
        head = file.read(1 << 16)
    size = max(path.stat().st_size, 1)
    is_splittable = b"\n" in head and not (_is_utf16(head) or head.startswith(GZIP_SIGNATURE))
    count = -(-size // PARTITION_BYTES) if is_splittable else 1
    for index in range(count):
        yield TextPartition(path, size * index // count, size * (index + 1) // count)


def _split_parquet(path: Path) -> Iterator[ParquetPartition]:
    footer = pq.read_metadata(path)
    start = 0
    n_rows = 0
    for group in range(footer.num_row_groups):
        n_rows += footer.row_group(group).num_rows
        if n_rows >= PARTITION_ROWS or group == footer.num_row_groups - 1:
            yield ParquetPartition(path, range(start, group + 1))
            start = group + 1
            n_rows = 0


class FilePartitions(Partitions):
    """The partitions of some files, which every worker must be able to open under the same path."""

    def __init__(self, pattern: Any, all_columns: bool = False) -> None:
        self.source = str(pattern)
        self.all_columns = all_columns
        self.partitions = [
            partition for path in find_files(pattern) for partition in _split_file(path.absolute())
        ]
        if not self.partitions:
            raise InputError(f"There are no rows of data in {pattern}.")

    def make_tasks(self, function: Callable[[Any], Any], columns: Sequence[str]) -> list[Any]:
        task_function = PartitionFunction(
            partial(_apply_to_partition, function, columns, self.all_columns)
        )
        return _make_partition_tasks(task_function, self._decodable_partitions)

    @cached_property
    def _decodable_partitions(self) -> list[ParquetPartition | TextPartition]:
        """The partitions with one code page: a few letters in each would suggest different ones."""
        if sum(isinstance(partition, TextPartition) for partition in self.partitions) < 2:
            return self.partitions
        tasks = _make_partition_tasks(PartitionFunction(_sample_partition), self.partitions)
        samples = self.compute(tasks)
        code_page = detect_encoding(memoryview(b"\n".join(filter(None, samples))))
        return [
            replace(partition, code_page=code_page)
            if sample and isinstance(partition, TextPartition)
            else partition
            for partition, sample in zip(self.partitions, samples)
        ]

    def get_locator(self, partition_index: int) -> MessageLocator:
        return self.partitions[partition_index].locate_message


def _make_partition_tasks(function: PartitionFunction, partitions: Sequence[Any]) -> list[Any]:
    # With Dask's delayed_pure setting, tasks without keys of their own would be taken for one.
    return [
        dask.delayed(partial(function, partition, {"number": index}), pure=False)(
            dask_key_name=f"read-{function.token}-{index}"
        )
        for index, partition in enumerate(partitions)
    ]


def _sample_partition(partition: ParquetPartition | TextPartition) -> bytes:
    return partition.sample_code_page_text() if isinstance(partition, TextPartition) else b""


def _apply_to_partition(
    function: Any, columns: Sequence[str], all_columns: bool, partition: Any
) -> Any:
    return function(partition.load(columns, all_columns))
