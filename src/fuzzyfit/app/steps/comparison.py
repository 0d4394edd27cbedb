"""Part of step 3: methods side by side, on the same folds."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from markupsafe import Markup
from shiny import reactive

from fuzzyfit.app.jobs import Job
from fuzzyfit.app.page import Page
from fuzzyfit.app.rendering import render_content, render_figure, render_macro
from fuzzyfit.app.specification import Specification
from fuzzyfit.app.steps.model import ModelStep
from fuzzyfit.estimators.registry import COMPARED_BY_DEFAULT, METHODS, list_methods
from fuzzyfit.model.api import compare
from fuzzyfit.report.comparison_report import build_comparison_figures
from fuzzyfit.report.findings import describe_ranking
from fuzzyfit.summary.sections import KeyValueSection, build_sections


@dataclass(frozen=True)
class _Comparison:
    findings: Markup
    tables: Markup
    figures: list[Markup]
    ranked_methods: list[str]


class ComparisonStep:
    def __init__(self, page: Page, model: ModelStep) -> None:
        self._model = model
        self._comparing: Job[_Comparison] = page.create_job("Comparing methods")
        page.on_event("compare", self._compare)
        reactive.effect(self._cancel_stale_comparison)
        page.bind_output("comparison_form", self._render_form)
        page.bind_output("comparison", self._render_comparison)

    def _get_key(self) -> Specification | None:
        specification = self._model.specification()
        return None if specification is None else specification.without_method()

    def _compare(self, fields: dict[str, Any]) -> None:
        if key := self._get_key():
            self._comparing.start(key, partial(_run_comparison, key, list(fields["methods"])))

    def _cancel_stale_comparison(self) -> None:
        if self._comparing.state().key != self._get_key():
            self._comparing.cancel()

    def _render_form(self) -> str:
        methods = {name: METHODS.get(name) for name in list_methods()}
        return render_macro("results", "comparison_form", methods=methods, main=COMPARED_BY_DEFAULT)

    def _render_comparison(self) -> str:
        state = self._comparing.get_state(self._get_key())
        return render_macro("results", "comparison", state=state)


def _run_comparison(specification: Specification, methods: list[str]) -> _Comparison:
    path = specification.source.path
    result = compare(specification.formula, path, methods, **specification.keywords)
    summary = result.summary()
    sections = [item for item in build_sections(summary) if not isinstance(item, KeyValueSection)]
    return _Comparison(
        findings=render_content([*describe_ranking(result)]),
        tables=render_content([*sections], summary.notes),
        figures=[render_figure(figure) for figure in build_comparison_figures(result)],
        ranked_methods=[score.method for score in result.scores if not score.reason],
    )
