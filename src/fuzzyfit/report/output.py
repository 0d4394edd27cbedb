"""Writing a report and its figures. Each path can be checked before any analysis runs."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from fuzzyfit.errors import InputError
from fuzzyfit.io.atomic import (
    PathLike,
    check_output_paths,
    expand_path,
    replace_atomically,
    write_atomically,
)
lazy from fuzzyfit.report.figure import PRINT_DPI, ImageFormat, ReportFigure
lazy from fuzzyfit.report.html_page import render_html_report
lazy from fuzzyfit.report.record import Report
lazy from fuzzyfit.report.word import render_word_report

_WORD_SUFFIX = ".docx"
_HTML_SUFFIXES = (".html", ".htm", "")  # a device such as /dev/stdout has no suffix
_MAX_FILE_STEM_LENGTH = 50


def check_report_path(path: PathLike, input_paths: Iterable[PathLike | None] = ()) -> None:
    """Raise an InputError unless `path` names a report format, and is writable and not an input."""
    check_output_paths([path], input_paths)
    suffix = Path(path).suffix.lower()
    if suffix not in (*_HTML_SUFFIXES, _WORD_SUFFIX):
        raise InputError(
            f"Cannot write a report as {suffix}: the name {path} must end in .html or .docx.",
            "unknown_report_format",
            suffix=suffix,
        )


def write_report(report: Report, path: PathLike) -> None:
    """Write `report` in the format that the suffix of `path` names."""
    check_report_path(path)
    if Path(path).suffix.lower() == _WORD_SUFFIX:
        write_atomically(path, render_word_report(report))
    else:
        write_atomically(path, render_html_report(report))


def deliver_report(
    build_report: Callable[[], Report],
    path: PathLike | None,
    input_paths: Iterable[PathLike | None],
) -> str | None:
    """Write a report to `path`, which is checked before it is built, or else return its HTML."""
    if path is None:
        return render_html_report(build_report())
    check_report_path(path, input_paths)
    write_report(build_report(), path)
    return None


def check_figure_directory(directory: PathLike) -> None:
    """Raise an InputError unless `directory` exists, or its parent does."""
    path = expand_path(directory)
    if path.is_dir():
        return
    if path.exists():
        raise InputError(
            f"Cannot write figures to {directory}: it is not a directory.", "unwritable_file"
        )
    check_output_paths([directory], [])


def render_figure_files(figures: Sequence[ReportFigure]) -> dict[str, bytes]:
    """Return a PDF and a PNG file for each figure, by file name, numbered as in the report."""
    image_formats: tuple[ImageFormat, ...] = ("pdf", "png")
    contents = {}
    for number, figure in enumerate(figures, 1):
        # A key may contain a column's name, and so a path separator.
        stem = re.sub(r"\W+", "-", figure.key)[:_MAX_FILE_STEM_LENGTH].strip("-")
        for image_format in image_formats:
            contents[f"{number:02}-{stem}.{image_format}"] = figure.render(image_format, PRINT_DPI)
    return contents


def write_figures(figures: Sequence[ReportFigure], directory: PathLike) -> list[Path]:
    """Write the files of `render_figure_files`, and return their paths.

    No file is replaced until all are written. `directory` is created if it does not exist.
    """
    check_figure_directory(directory)
    output_directory = expand_path(directory)
    contents = {
        output_directory / name: data for name, data in render_figure_files(figures).items()
    }
    is_new = not output_directory.exists()
    try:
        output_directory.mkdir(exist_ok=True)
    except OSError as error:
        text = f"Cannot create {directory}: {error.strerror}."
        raise InputError(text, "unwritable_file") from None
    try:
        with ExitStack() as stack:
            for path, data in contents.items():
                stack.enter_context(replace_atomically(path)).write_bytes(data)
    except BaseException:
        if is_new:
            with suppress(OSError):
                output_directory.rmdir()
        raise
    return list(contents)
