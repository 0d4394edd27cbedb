"""Loading any source as a `RawTable`.

The data files of R, SPSS and Stata are recognised by their suffix, and others by their content.
"""

import gzip
import io
import os
import sys
import zlib
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path, PurePath

import pandas as pd
import pyarrow as pa

from fuzzyfit.errors import InputError, Message, Option, suggest_name
from fuzzyfit.io.atomic import PathLike, expand_path
from fuzzyfit.io.frames import as_frame
from fuzzyfit.io.reading.delimited import load_delimited
from fuzzyfit.io.reading.headers import locate_columns
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest, make_format_error
from fuzzyfit.io.reading.statistical import PROGRAMS, R_WORKSPACE_SUFFIXES, load_statistical_file
from fuzzyfit.io.table import IN_MEMORY, INDEX
lazy from fuzzyfit.io.reading.parquet import load_parquet
lazy from fuzzyfit.io.reading.workbooks import load_workbook

GZIP_SIGNATURE = b"\x1f\x8b"
MAX_DECOMPRESSED_BYTES = 1 << 31
_DECOMPRESSION_CHUNK_BYTES = 1 << 24
_SIGNATURE_SEARCH_BYTES = 1000
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP, OLE2
_UNSUPPORTED_SIGNATURES = (
    GZIP_SIGNATURE,  # inside another gzip file
    b"%PDF",
    b"\x89PNG",
    b"\xff\xd8\xff",  # JPEG
    b"\xfd7zXZ",
    b"7z\xbc\xaf",
)


class TextChunk(io.BytesIO):
    """Some lines of one of the text files that form a table. Only its last ones can be totals."""

    ends_file = False
    code_page: str | None = None  # detected from all of the files
    copied_header_size: int = 0  # the leading bytes that repeat the file's header line


def load_raw_table(data: object, request: ReadRequest) -> RawTable:
    """Load a table in memory, a path or an open file with the loader for its format.

    A `RawTable` is returned as it is, so that a caller can inspect its cells before conversion.
    """
    if isinstance(data, RawTable):
        return data
    data = as_frame(data)
    if isinstance(data, pd.DataFrame):
        return _load_dataframe(data, IN_MEMORY, request, notes=[])
    if not isinstance(data, str | os.PathLike | io.IOBase):
        raise InputError(
            "The data must be a DataFrame or a path, or a polars table, an Arrow table or a dict, "
            f"not {type(data).__name__}.",
            "unsupported_source",
        )
    if isinstance(data, TextChunk):
        request = replace(request, code_page=data.code_page)
        data.seek(0 if request.options.header else data.copied_header_size)
    content, source = _read_source(data)
    suffix = PurePath(source).suffix.lower()
    if suffix not in PROGRAMS:
        return _load_content(decompress(content, source), source, request)
    if suffix not in R_WORKSPACE_SUFFIXES:
        _check_no_sheet(source, request)
    notes: list[Message] = []
    frame = load_statistical_file(bytes(content), suffix, source, request, notes)
    return _load_dataframe(frame, source, request, notes)


def _load_content(content: memoryview, source: str, request: ReadRequest) -> RawTable:
    head = bytes(content[:_SIGNATURE_SEARCH_BYTES])
    if head.startswith(_WORKBOOK_SIGNATURES):
        return load_workbook(bytes(content), source, request)
    _check_no_sheet(source, request)
    if head.startswith(_UNSUPPORTED_SIGNATURES):
        raise make_format_error(source)
    # A text file may start with the signature too, and a truncated Parquet file lacks the last.
    has_parquet_body = content[-4:] == _PARQUET_SIGNATURE or b"\0" in head
    if head.startswith(_PARQUET_SIGNATURE) and has_parquet_body:
        frame = load_parquet(content, source, request.names, request.all_columns)
        return _load_dataframe(frame, source, request, notes=[])
    return load_delimited(content, source, request)


def _check_no_sheet(source: str, request: ReadRequest) -> None:
    if request.options.sheet is not None:
        raise InputError(
            t"{source} is not a workbook, so {Option('sheet')} does not apply.",
            "sheet_not_applicable",
            option="sheet",
            choices=(None,),
        )


def decompress(content: memoryview, source: str) -> memoryview:
    """Return the content of a gzip file, and any other content unchanged."""
    if content[:2] != GZIP_SIGNATURE:
        return content
    decompressed = bytearray()
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while len(decompressed) <= MAX_DECOMPRESSED_BYTES:
                if not (chunk := file.read(_DECOMPRESSION_CHUNK_BYTES)):
                    return memoryview(decompressed)
                decompressed += chunk
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {source} as gzip: {error}.", "corrupt_file") from None
    raise InputError(
        f"{source} expands to more than {MAX_DECOMPRESSED_BYTES:,} bytes. Decompress it first.",
        "file_too_large",
    )


def _read_source(data: PathLike | io.IOBase) -> tuple[memoryview, str]:
    """Return the source's bytes, and its name for messages."""
    if isinstance(data, io.IOBase):
        source = str(getattr(data, "name", "the file"))
        return _read_stream(data, source), source
    if data == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed.", "unreadable_file")
        return memoryview(sys.stdin.buffer.read()), "standard input"
    if "://" in str(data):
        raise InputError(f"{data} is not a local file. Download it first.", "unsupported_source")
    return _read_path(data), expand_path(data).name


def _read_stream(stream: io.IOBase, source: str) -> memoryview:
    try:
        content = stream.read()
        return memoryview(content.encode() if isinstance(content, str) else content)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {source}: {error}.", "unreadable_file") from None


def _read_path(user_path: PathLike) -> memoryview:
    path = expand_path(user_path)
    try:
        if path.is_dir():
            raise InputError(f"{user_path} is a directory. Specify a file in it.", "not_a_file")
        if path.is_char_device() and path != Path("/dev/stdin"):
            raise InputError(f"{user_path} is a device. Specify a file.", "not_a_file")
        if not path.is_file():  # a pipe has no size
            return memoryview(path.read_bytes())
        with path.open("rb") as file:
            # Filling an Arrow buffer is several times as fast as filling a bytes object.
            buffer = memoryview(pa.allocate_buffer(path.stat().st_size)).cast("B")
            byte_count = file.readinto(buffer)
            return buffer[:byte_count]
    except InputError:
        raise
    except FileNotFoundError:
        raise _make_file_not_found_error(user_path) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot read {str(user_path)[:200]!r}: {reason}.", "unreadable_file"
        ) from None


def _make_file_not_found_error(user_path: PathLike) -> InputError:
    path = expand_path(user_path)
    text = f"There is no file {user_path}."
    sibling_names = [sibling.name for sibling in path.parent.glob("*")]
    # Without a close match, suggest_name would list the directory.
    if get_close_matches(path.name.casefold(), [name.casefold() for name in sibling_names]):
        text += " " + suggest_name(path.name, sibling_names)
    return InputError(text, "file_not_found")


def _load_dataframe(
    frame: pd.DataFrame, source: str, request: ReadRequest, notes: list[Message]
) -> RawTable:
    header = [str(name) for name in frame.columns.tolist()]
    for level, name in enumerate(frame.index.names):
        if name in request.names and name not in header:
            frame = frame.assign(**{name: frame.index.get_level_values(level)})
            header.append(name)
    column_indices = locate_columns(header, request.names, source, notes)
    return RawTable(frame, column_indices, source, INDEX, notes=notes)
