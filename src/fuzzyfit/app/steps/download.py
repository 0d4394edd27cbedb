"""Step 5: the files to hand over, and the code that repeats the analysis."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fuzzyfit.app.page import Page
from fuzzyfit.app.panels import FitResults
from fuzzyfit.app.rendering import render_macro
from fuzzyfit.app.reproduction import SCALE_FILE_NAME, format_command, format_python, write_scale
from fuzzyfit.app.specification import Specification
from fuzzyfit.app.steps.results import ResultsStep
from fuzzyfit.errors import InputError, Message, emit_warning
from fuzzyfit.report.fit_figures import build_fit_figures
from fuzzyfit.report.fit_report import build_fit_report
from fuzzyfit.report.output import render_figure_files, write_report


def _write_report(specification: Specification, results: FitResults, path: Path) -> None:
    report = build_fit_report(results.diagnostics, format_python(specification), seed=0)
    write_report(report, path)


def _write_figures(specification: Specification, results: FitResults, path: Path) -> None:
    figures, _ = build_fit_figures(results.diagnostics)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in render_figure_files(figures).items():
            archive.writestr(name, content)


def _write_calculator(specification: Specification, results: FitResults, path: Path) -> None:
    results.model.export_calculator(path)


def _write_rows(specification: Specification, results: FitResults, path: Path) -> None:
    results.model.save_rows(path)


def _write_model(specification: Specification, results: FitResults, path: Path) -> None:
    try:
        results.model.save(path, calibrate=True)
    except InputError as error:
        results.model.save(path)
        emit_warning(Message(t"It was saved without prediction intervals. {error.message}"))


class _Download(NamedTuple):
    title: str
    description: str
    suffix: str
    write: Callable[[Specification, FitResults, Path], None]
    needs_analyses: bool = False


_DOWNLOADS = {
    "word": _Download(
        "Word report", "Tables and figures to edit.", "report.docx", _write_report, True
    ),
    "html": _Download(
        "Web page report", "One file for any browser.", "report.html", _write_report, True
    ),
    "figures": _Download(
        "Figures", "PDF and PNG at print quality.", "figures.zip", _write_figures, True
    ),
    "calculator": _Download(
        "Excel calculator", "Type inputs, read predictions.", "calculator.xlsx", _write_calculator
    ),
    "rows": _Download("Fitted rows", "Observed and fitted values.", "rows.xlsx", _write_rows),
    "model": _Download("Model", "To open later, without the data.", "model.json", _write_model),
}


class DownloadStep:
    def __init__(self, page: Page, results: ResultsStep) -> None:
        self._page = page
        self._results = results
        page.on_event("download", self._download_result)
        page.on_event("download_input", self._download_input)
        page.bind_output("downloads", self._render_downloads)

    def _download_result(self, name: str) -> None:
        state = self._results.get_state()
        download = _DOWNLOADS[name]
        if state.result is None or (download.needs_analyses and state.status != "done"):
            return
        file_name = f"{state.key.source.path.stem}-{download.suffix}"
        write = partial(download.write, state.key, state.result)
        self._page.start_download((name, state.key), file_name, write)

    def _download_input(self, file_name: str) -> None:
        specification = self._results.get_state().key
        if specification and (write := _list_input_files(specification).get(file_name)):
            self._page.start_download(("input", specification), file_name, write)

    def _render_downloads(self) -> str:
        state = self._results.get_state()
        if state.result is None:
            return self._results.render_prerequisite()
        names = (*_DOWNLOADS, "input")
        return render_macro(
            "download",
            "downloads",
            items=_DOWNLOADS,
            messages={name: self._page.get_download_messages((name, state.key)) for name in names},
            status=state.status,
            python=format_python(state.key),
            command=format_command(state.key),
            input_files=list(_list_input_files(state.key)),
        )


def _list_input_files(specification: Specification) -> dict[str, Callable[[Path], object]]:
    """Return the writer of each file that the app made for the fit, by the file's name."""
    writers: dict[str, Callable[[Path], object]] = {}
    source = specification.source
    while source.readings is not None:
        writers[source.path.name] = source.path.copy
        source = source.readings
    if source.example is not None:
        writers[source.path.name] = source.path.copy
    if "scale" in specification.options:
        writers[SCALE_FILE_NAME] = partial(write_scale, specification)
    return writers
