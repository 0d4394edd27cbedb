"""Step 2: the formula, the options and the method, with a preview of the data.

The formula is the only state of the response and the inputs. static/formula.js keeps their
controls consistent with it.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from markupsafe import Markup
from shiny import reactive

from fuzzyfit.app.figures import MAX_PREVIEW_POINTS, draw_preview, list_preview_inputs
from fuzzyfit.app.jobs import Job, create_value
from fuzzyfit.app.page import Page
from fuzzyfit.app.rendering import render_figure, render_macro
from fuzzyfit.app.source import LoadedTable
from fuzzyfit.app.specification import (
    SCALE_ENDS,
    Fields,
    Specification,
    build_specification,
    list_scale_words,
)
from fuzzyfit.app.steps.data import DataStep
from fuzzyfit.app.wording import list_option_names
from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators.registry import DEFAULT_METHOD, METHODS, list_methods
from fuzzyfit.model.request import Request

_PURPOSES = {
    "clusterwise": "Find subgroups, if there are any",
    "least-squares": "One linear equation",
    "robust": "Resist wrong rows",
    "anfis": "Curved relations, as rules",
    "lasso": "Select among many inputs",
    "ensemble": "Predict as well as possible",
    "tanaka": "A band that holds all rows",
}
_PREVIEW_DELAY_SECONDS = 0.25  # typing restarts the job before it reads anything
# The output that shows an error, by the option that the error is about, or else by its code.
_ERROR_OUTPUTS = {
    "no_response": "response_error",
    "limits": "response_error",
    "scale": "response_error",
    "groups": "rows_error",
    "time": "rows_error",
    "missing": "rows_error",
    "weights": "rows_error",
}


@dataclass(frozen=True)
class _Preview:
    figure: Markup
    input_names: list[str]
    input_name: str
    row_count: int
    missing_count: int


class ModelStep:
    """`specification` is None while there is no table, or the controls are incomplete."""

    def __init__(self, page: Page, data: DataStep) -> None:
        self._data = data
        self._fields: reactive.Value[Fields] = create_value({})
        self._scale_fields: reactive.Value[Fields] = create_value({})
        self._preview_input = create_value("")
        self._previewing: Job[_Preview] = page.create_job("Drawing the preview")
        self._shown_preview: _Preview | None = None
        self._previous_table: LoadedTable | None = None
        self._table: reactive.Value[LoadedTable | None] = create_value(None)
        self._form_version = 0
        self._parsed = reactive.calc(self._parse_fields)
        self.specification = reactive.calc(self._get_specification)
        self.excluded: reactive.Value[tuple[str, ...]] = create_value(())
        self.fit_error: reactive.Value[Message | None] = create_value(None)
        page.on_event("model", self._receive_fields)
        page.on_event("scale", lambda fields: self._scale_fields.set(self._scale_fields() | fields))
        page.on_event("preview_input", self._preview_input.set)
        page.on_event("exclude", self.exclude_row)
        page.on_event("restore", self.restore_row)
        reactive.effect(reactive.event(data.table, ignore_none=False)(self._receive_table))
        reactive.effect(self._update_preview)
        page.bind_output("model_form", self._render_form)
        page.bind_output("scale_editor", self._render_scale_editor)
        page.bind_output("preview", self._render_preview)
        page.bind_output("excluded_rows", partial(self.render_excluded_rows, "restore"))
        for output_id in ("formula_error", "response_error", "rows_error"):
            page.bind_output(output_id, partial(self._render_error, output_id))

    def exclude_row(self, label: str) -> None:
        if label.strip():
            self.excluded.set(tuple(dict.fromkeys([*self.excluded(), label.strip()])))

    def restore_row(self, label: str) -> None:
        self.excluded.set(tuple(item for item in self.excluded() if item != label))

    def render_excluded_rows(self, event_name: str) -> str:
        return render_macro("model", "excluded_rows", labels=self.excluded(), event=event_name)

    def _receive_table(self) -> None:
        """The choices survive a change of the reader's options, if the columns do."""
        table = self._data.table()
        previous = self._previous_table
        if table is not None:
            self._previous_table = table
            if previous is None or _identify_columns(previous) != _identify_columns(table):
                self._form_version += 1
                self._fields.set(_get_default_fields(table))
            if previous is None or _identify_rows(previous) != _identify_rows(table):
                self.excluded.set(())
        self._table.set(table)

    def _receive_fields(self, fields: Fields) -> None:
        if fields["version"] == str(self._form_version):  # else from the previous table's form
            self._fields.set(fields)

    def _parse_fields(self) -> Specification | Message | None:
        table = self._table()
        if table is None:
            return None
        try:
            return build_specification(table, self._fields(), self._scale_fields(), self.excluded())
        except InputError as error:
            return error.message

    def _get_specification(self) -> Specification | None:
        parsed = self._parsed()
        return parsed if isinstance(parsed, Specification) else None

    def _get_preview_key(self) -> tuple[Specification, str] | None:
        specification = self.specification()
        return None if specification is None else (specification, self._preview_input())

    def _update_preview(self) -> None:
        key = self._get_preview_key()
        with reactive.isolate():
            if key is None:
                self._shown_preview = None
                self._previewing.clear()
            elif key != self._previewing.state().key:
                self._previewing.start(key, partial(_build_preview, *key), _PREVIEW_DELAY_SECONDS)

    def _render_form(self) -> str:
        table = self._table()
        if table is None:
            return render_macro("widgets", "prerequisite", text="Open a table first.", tab="data")
        with reactive.isolate():
            fields = self._fields()
        names = list_methods()
        return render_macro(
            "model",
            "form",
            table=table,
            fields=fields,
            version=self._form_version,
            purposes={name: text for name, text in _PURPOSES.items() if name in names},
            methods={name: METHODS.get(name) for name in names},
        )

    def _render_scale_editor(self) -> str:
        table = self._table()
        words: list[str] = []
        if table is not None:
            with suppress(InputError):  # it is shown below the formula
                words = list_scale_words(table, self._fields()["formula"])
        with reactive.isolate():
            fields = self._scale_fields()
        return render_macro("model", "scale_editor", words=words, ends=SCALE_ENDS, fields=fields)

    def _render_preview(self) -> str:
        state = self._previewing.get_state(self._get_preview_key())
        if state.status != "running":  # until then the previous plot stays, faded
            self._shown_preview = state.result
        return render_macro(
            "model",
            "preview",
            state=state,
            result=self._shown_preview,
            max_points=MAX_PREVIEW_POINTS,
        )

    def _render_error(self, output_id: str) -> str:
        parsed = self._parsed()
        error = self._previewing.get_state(self._get_preview_key()).error or self.fit_error()
        if isinstance(parsed, Message):
            error = parsed
        if error is None:
            return ""
        option_name = next(iter(list_option_names(error)), "")
        if _ERROR_OUTPUTS.get(option_name or error.code, "formula_error") != output_id:
            return ""
        return render_macro(
            "widgets", "error", message=error, answer_event="read_option", can_exclude=True
        )


def _identify_columns(table: LoadedTable) -> Any:
    return table.source.path, table.preview.header


def _identify_rows(table: LoadedTable) -> Any:
    options = table.source.read_options
    return table.source.path, options.get("sheet"), options.get("id")


def _get_default_fields(table: LoadedTable) -> Fields:
    suggestions = table.description.fuzzy_numbers
    response = suggestions[0].term if suggestions else ""
    fields = {"formula": f"{response} ~ 1", "method": DEFAULT_METHOD}
    if example := EXAMPLES.get(table.source.example or ""):
        options = dict(example.options)
        for name, end in zip(("minimum", "maximum"), options.pop("limits", ())):
            options[name] = "" if end is None else str(end)
        fields |= options | {"formula": example.formula}
    return fields


def _build_preview(specification: Specification, input_name: str) -> _Preview:
    request = Request.from_keywords(**specification.keywords)
    plan = request.plan_fit(specification.formula, specification.method)
    dataset = plan.open_dataset(specification.source.path).require_in_memory("A preview")
    inputs = list_preview_inputs(dataset)
    name = input_name if input_name in inputs else next(iter(inputs))
    figure = render_figure(draw_preview(dataset, name, inputs[name]), has_caption=False)
    return _Preview(figure, list(inputs), name, len(dataset), len(dataset.dropped.missing))
