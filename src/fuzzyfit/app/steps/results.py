"""Step 3: the fit and its analyses."""

from collections.abc import Callable
from functools import partial
from typing import Any

from shiny import reactive

from fuzzyfit.app.jobs import Job, JobState, create_value
from fuzzyfit.app.page import Page
from fuzzyfit.app.panels import PANEL_NAMES, FitResults, generate_results
from fuzzyfit.app.rendering import render_macro
from fuzzyfit.app.steps.model import ModelStep


class ResultsStep:
    def __init__(self, page: Page, model: ModelStep) -> None:
        self._page = page
        self._model = model
        self._fitting: Job[FitResults] = page.create_job("Fitting and checking the model")
        self._requested_tab = create_value("")
        self.fit_count = create_value(0)
        page.on_event("fit", self._fit)
        page.on_event("exclude_and_fit", partial(self._change_rows, model.exclude_row))
        page.on_event("restore_and_fit", partial(self._change_rows, model.restore_row))
        page.on_event("exclude_typed_row", self._exclude_typed_row)
        reactive.effect(self._cancel_stale_fit)
        reactive.effect(self._report_failure)
        reactive.effect(self._show_requested_tab)
        page.bind_output("results_header", self._render_header)
        page.bind_output("restore_rows", partial(model.render_excluded_rows, "restore_and_fit"))
        for name in PANEL_NAMES:
            page.bind_output(name, partial(self._render_panel, name))

    def get_state(self) -> JobState[FitResults]:
        """Return the state of the fit, which is idle if the controls have changed since."""
        return self._fitting.get_state(self._model.specification())

    def render_prerequisite(self) -> str:
        """Explain why there is no current result."""
        is_stale = self._fitting.state().key not in (None, self._model.specification())
        return render_macro(
            "results",
            "prerequisite",
            status="stale" if is_stale else self.get_state().status,
            can_fit=self._model.specification() is not None,
        )

    def _fit(self, _: Any = None) -> None:
        specification = self._model.specification()
        if specification is None:
            self._requested_tab.set("model")
            return
        self._fitting.stream(specification, partial(generate_results, specification))
        self.fit_count.set(self.fit_count() + 1)
        self._requested_tab.set("results")

    def _change_rows(self, change: Callable[[str], None], label: str) -> None:
        change(label)
        self._fit()

    def _exclude_typed_row(self, fields: dict[str, str]) -> None:
        if fields["label"].strip():
            self._change_rows(self._model.exclude_row, fields["label"])

    def _cancel_stale_fit(self) -> None:
        if self._fitting.state().key != self._model.specification():
            self._fitting.cancel()

    def _report_failure(self) -> None:
        """A fit that fails is corrected in the controls, so its error is shown there."""
        state = self.get_state()
        error = state.error if state.result is None else None
        self._model.fit_error.set(error)
        if error is not None:
            self._requested_tab.set("model")

    async def _show_requested_tab(self) -> None:
        if tab_id := self._requested_tab():
            self._requested_tab.set("")
            await self._page.show_tab(tab_id)

    def _render_header(self) -> str:
        state = self.get_state()
        if state.result is None:
            return self.render_prerequisite()
        shown_notes = state.result.diagnostics.estimator.notes_
        warnings = [warning for warning in state.warnings if warning not in shown_notes]
        return render_macro("results", "header", state=state, warnings=warnings)

    def _render_panel(self, name: str) -> str:
        results = self.get_state().result
        if results is None:
            return ""
        return results.panels.get(name) or render_macro("results", "pending")
