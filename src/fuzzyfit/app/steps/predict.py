"""Step 4: predictions from the current fit, or from a saved model."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from markupsafe import Markup
from shiny import reactive

from fuzzyfit.app.jobs import Job, create_value
from fuzzyfit.app.page import Page
from fuzzyfit.app.prediction import (
    PredictedCase,
    PredictedTable,
    predict_case,
    predict_table,
    relabel_case,
)
from fuzzyfit.app.rendering import render_macro, render_result
from fuzzyfit.app.source import Source
from fuzzyfit.app.steps.data import DataStep
from fuzzyfit.app.steps.results import ResultsStep
from fuzzyfit.io.writing import write_table
from fuzzyfit.model.api import load
from fuzzyfit.model.model import Model

_COVERAGES = (0.5, 0.8, 0.9, 0.95, 0.99)
_DEFAULT_COVERAGE = 0.9
_CASE_DELAY_SECONDS = 0.25
_TABLE_SUFFIXES = {"xlsx": ".xlsx", "csv": ".csv"}


class PredictStep:
    def __init__(self, page: Page, data: DataStep, results: ResultsStep) -> None:
        self._page = page
        self._data = data
        self._results = results
        self._opening: Job[tuple[Model, Markup]] = page.create_job("Opening the model")
        self._predicting_case: Job[PredictedCase] = page.create_job("Predicting")
        self._predicting_table: Job[PredictedTable] = page.create_job("Predicting the table")
        self._model: reactive.Value[Model | None] = create_value(None)
        self._cells: reactive.Value[dict[str, str]] = create_value({})
        self._coverage = create_value(_DEFAULT_COVERAGE)
        self._source: reactive.Value[Source | None] = create_value(None)
        page.on_upload("model_file", self._open_model)
        page.on_upload("predict_file", lambda path: self._source.set(Source(path)))
        page.on_event("close_model", lambda _: self._opening.clear())
        page.on_event("case", lambda cells: self._cells.set(self._cells() | cells))
        page.on_event("coverage", lambda text: self._coverage.set(float(text)))
        page.on_event("predict_read_option", self._set_read_option)
        page.on_event("download_predictions", self._download_predictions)
        reactive.effect(self._close_model_on_fit)
        reactive.effect(self._select_model)
        reactive.effect(self._update_case)
        reactive.effect(self._update_table)
        page.bind_output("predict_header", self._render_header)
        page.bind_output("case_form", self._render_case_form)
        page.bind_output("case", self._render_case)
        page.bind_output("predictions", self._render_table)

    def _open_model(self, path: Path) -> None:
        self._opening.start(path, partial(_load_model, path))

    def _close_model_on_fit(self) -> None:
        self._results.fit_count()
        self._opening.clear()

    def _select_model(self) -> None:
        if opened := self._opening.state().result:
            self._model.set(opened[0])
        else:
            results = self._results.get_state().result
            self._model.set(None if results is None else results.model)

    def _set_read_option(self, answer: str) -> None:
        if source := self._source():
            self._source.set(source.with_option(*json.loads(answer)))

    def _update_case(self) -> None:
        model = self._model()
        cells = self._cells()
        if model is None or not any(map(cells.get, model.formula.input_columns)):
            self._predicting_case.clear()
        elif not model.formula.has_lags:
            compute = partial(predict_case, model, cells, self._coverage())
            self._predicting_case.start(model, compute, _CASE_DELAY_SECONDS)

    def _update_table(self) -> None:
        model = self._model()
        source = self._source()
        if model is None or source is None:
            self._predicting_table.clear()
        else:
            compute = partial(predict_table, model, source, self._coverage())
            self._predicting_table.start(model, compute)

    def _download_predictions(self, file_format: str) -> None:
        predicted = self._predicting_table.get_state(self._model()).result
        source = self._source()
        if predicted is not None and source is not None:
            file_name = f"{source.path.stem}-predicted{_TABLE_SUFFIXES[file_format]}"
            write = partial(write_table, predicted.frame, dialect=predicted.dialect)
            self._page.start_download((self._model(), source), file_name, write)

    def _render_header(self) -> str:
        model = self._model()
        with reactive.isolate():
            coverage = self._coverage()
        return render_macro(
            "predict",
            "header",
            model=model,
            opening=self._opening.state(),
            prerequisite="" if model else self._results.render_prerequisite(),
            coverages=_COVERAGES,
            coverage=coverage,
        )

    def _render_case_form(self) -> str:
        model = self._model()
        if model is None:
            return ""
        with reactive.isolate():
            cells = self._cells()
            table = None if self._opening.state().result else self._data.table()
        columns = {column.name: column for column in table.description.columns} if table else {}
        return render_macro(
            "predict", "case_form", formula=model.formula, cells=cells, columns=columns
        )

    def _render_case(self) -> str:
        state = self._predicting_case.get_state(self._model())
        state = replace(
            state,
            error=state.error and relabel_case(state.error),
            warnings=tuple(map(relabel_case, state.warnings)),
        )
        return render_macro("predict", "case", state=state)

    def _render_table(self) -> str:
        source = self._source()
        key: Any = (self._model(), source)
        return render_macro(
            "predict",
            "table",
            state=self._predicting_table.get_state(self._model()),
            source=source,
            download_error=self._page.get_download_messages(key)[0],
        )


def _load_model(path: Path) -> tuple[Model, Markup]:
    model = load(path)
    return model, render_result(model.summary())
