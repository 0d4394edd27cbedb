"""Step 1: the table, the reader's options, and aggregation."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from shiny import reactive

from fuzzyfit.app.jobs import Job, create_value
from fuzzyfit.app.page import Page
from fuzzyfit.app.rendering import render_macro
from fuzzyfit.app.source import LoadedTable, Source, load_table
from fuzzyfit.data.options import READ_OPTION_NAMES
from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.io.table import DATE_ORDERS, DECIMAL_MARKS, SEPARATORS, TOTAL_ROW_ACTIONS
from fuzzyfit.tabular.aggregation import PERIODS

_ENCODINGS = ("utf-8", "utf-16", *(f"cp{number}" for number in range(1250, 1258)), "gbk", "cp932")
_READ_CHOICES: dict[str, tuple[Any, ...]] = {
    "header": (True, False),
    "decimal": (None, *DECIMAL_MARKS),
    "separator": (None, *SEPARATORS),
    "encoding": (None, *_ENCODINGS),
    "total_row": (None, *TOTAL_ROW_ACTIONS),
    "date_order": (None, *DATE_ORDERS),
}
_SUMMARIES: dict[str, dict[str, tuple[float, ...]]] = {
    "Minimum, median and maximum": {"quantiles": (0, 0.5, 1)},
    "Minimum and maximum": {"quantiles": (0, 1)},
    "5th percentile, median and 95th percentile": {"quantiles": (0.05, 0.5, 0.95)},
    "Two layers: quartiles, inside the extremes": {"quantiles": (0.25, 0.5, 0.75), "outer": (0, 1)},
}


class DataStep:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._loading: Job[LoadedTable] = page.create_job("Reading the table")
        self._aggregating: Job[LoadedTable] = page.create_job("Aggregating")
        self._sheets: tuple[str, ...] = ()  # kept, so that an empty sheet can be left again
        self._aggregation_fields: dict[str, Any] = {}
        self.table: reactive.Value[LoadedTable | None] = create_value(None)
        page.on_upload("data_file", self._open_upload)
        page.on_event("example", self._open_example)
        page.on_event("read_option", self._set_read_option)
        page.on_event("read_again", lambda _: self._load(self._loading.state().key))
        page.on_event("aggregate", self._aggregate)
        page.on_event("undo_aggregation", self._undo_aggregation)
        reactive.effect(self._receive_table)
        reactive.effect(self._receive_aggregation)
        page.bind_output("table", self._render_table)
        page.bind_output("read_options", self._render_read_options)
        page.bind_output("aggregation_error", self._render_aggregation_error)

    def _open_upload(self, path: Path) -> None:
        self._sheets = ()
        self._load(Source(path))

    def _open_example(self, name: str) -> None:
        options = EXAMPLES[name].options
        read_options = {key: options[key] for key in READ_OPTION_NAMES if key in options}
        self._sheets = ()
        self._load(
            Source(self._page.workspace.create_path(f"{name}-example.csv"), read_options, name)
        )

    def _set_read_option(self, answer: str) -> None:
        table = self.table()
        source = self._loading.state().key if table is None else table.source
        self._load(source.with_option(*json.loads(answer)))

    def _load(self, source: Source) -> None:
        self._aggregating.clear()
        self._loading.start(source, partial(load_table, source))

    def _receive_table(self) -> None:
        table = self._loading.state().result
        if table is not None:
            self._sheets = table.sheets
        self.table.set(table)

    def _aggregate(self, fields: dict[str, Any]) -> None:
        table = self.table()
        if table is None:
            return
        self._aggregation_fields = fields
        keywords = {"columns": list(fields["columns"])} | _SUMMARIES[fields["summary"]]
        if fields["by"]:
            keywords["by"] = list(fields["by"])
        if fields["time"]:
            keywords |= {"time": fields["time"], "period": fields["period"]}
        path = self._page.workspace.create_path(f"{table.source.path.stem}-aggregated.csv")
        source = Source(path, readings=table.source, aggregation=keywords)
        self._aggregating.start(source, partial(load_table, source))

    def _receive_aggregation(self) -> None:
        """The readings stay on the page until their aggregation has succeeded."""
        state = self._aggregating.state()
        if state.status == "done":
            self._loading.state.set(state)

    def _undo_aggregation(self, _: Any) -> None:
        if readings := self._loading.state().key.readings:
            self._load(readings)

    def _render_table(self) -> str:
        state = self._loading.state()
        if state.result is None:
            return render_macro("data", "placeholder", state=state)
        return render_macro(
            "data",
            "table",
            table=state.result,
            warnings=state.warnings,
            example=EXAMPLES.get(state.key.example),
            fields=self._aggregation_fields,
            periods=PERIODS,
            summaries=_SUMMARIES,
        )

    def _render_read_options(self) -> str:
        state = self._loading.state()
        table = self.table()
        if state.key is None:
            return ""
        source = state.key if table is None else table.source
        choices: dict[str, tuple[Any, ...]] = {"sheet": self._sheets} if self._sheets else {}
        choices |= _READ_CHOICES
        choices["id"] = (None, *(table.preview.header if table else ()))
        return render_macro("data", "read_options", choices=choices, options=source.read_options)

    def _render_aggregation_error(self) -> str:
        error = self._aggregating.state().error
        return render_macro("widgets", "error", message=error, answer_event="read_option")
