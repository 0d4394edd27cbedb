"""The panels of the results, rendered again as each analysis of a fit finishes."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from fuzzyfit.analysis.diagnostics import PENDING, Diagnostics, catch_refusal
from fuzzyfit.app.rendering import render_content, render_figure, render_macro
from fuzzyfit.app.specification import Specification
from fuzzyfit.errors import Message
from fuzzyfit.model.api import fit
from fuzzyfit.model.model import Model
from fuzzyfit.plotting.plot_data import PlotData
from fuzzyfit.progress import report_progress
from fuzzyfit.report.figure import draw_figure
from fuzzyfit.report.fit_figures import build_fit_figures, specify_prediction_figure
from fuzzyfit.report.fit_report import build_fit_findings, build_fit_sections
from fuzzyfit.report.record import ReportSection, format_subtitle

PANEL_NAMES = ("findings", "overview", "plots", "terms", "outliers", "details")
_MAX_OUTLIER_BUTTONS = 20
# The analysis that each section waits for, by the section's key.
_REQUIRED_ANALYSES = {
    "prediction": "validation",
    "validation": "validation",
    "inputs": "importance",
    "rows_to_check": "outliers",
    "outliers": "outliers",
    "coefficients": "intervals",
}


@dataclass(frozen=True)
class FitResults:
    """`panels` holds the HTML of those of PANEL_NAMES that are ready."""

    model: Model
    diagnostics: Diagnostics
    panels: dict[str, Markup]

    @property
    def subtitle(self) -> str:
        return format_subtitle(self.diagnostics.context, len(self.diagnostics.dataset))


def generate_results(specification: Specification) -> Iterator[FitResults]:
    model = fit(
        specification.formula,
        specification.source.path,
        specification.method,
        **specification.keywords,
    )
    figure_panels: dict[str, Markup] = {}
    for diagnostics in model.iterate_diagnostics():
        text_panels = _render_text_panels(diagnostics)
        yield FitResults(model, diagnostics, text_panels | figure_panels)
        if diagnostics.validation is not PENDING and "overview" not in figure_panels:
            figure_panels["overview"] = _render_overview(diagnostics)
        elif diagnostics.importance is not PENDING and "plots" not in figure_panels:
            figure_panels["plots"] = _render_plots(diagnostics)
        else:
            continue
        yield FitResults(model, diagnostics, text_panels | figure_panels)


def _render_text_panels(diagnostics: Diagnostics) -> dict[str, Markup]:
    findings = _render_sections(build_fit_findings(diagnostics), diagnostics)
    sections = _render_sections(build_fit_sections(diagnostics), diagnostics)
    terms = [sections.pop(key) for key in ("inputs", "coefficients") if key in sections]
    outliers = sections.pop("outliers", findings["rows_to_check"])
    labels = []
    if not isinstance(diagnostics.outliers, Message):
        labels = list(map(str, diagnostics.outliers.flagged.index[:_MAX_OUTLIER_BUTTONS]))
    return {
        "findings": render_macro("results", "findings", sections=findings.values()),
        "terms": render_macro("results", "sections", items=terms),
        "outliers": render_macro("results", "outliers", section=outliers, labels=labels),
        "details": render_macro("results", "sections", items=sections.values()),
    }


def _render_sections(
    sections: list[ReportSection], diagnostics: Diagnostics
) -> dict[str, tuple[str, Markup | None]]:
    """Return each heading and content by key. The content is None while it is pending."""
    messages = _list_messages(diagnostics)
    rendered = {}
    for section in sections:
        analysis = _REQUIRED_ANALYSES.get(section.key)
        is_pending = analysis is not None and getattr(diagnostics, analysis) is PENDING
        content = None if is_pending else render_content(section.content, messages)
        rendered[section.key] = (section.heading, content)
    return rendered


def _list_messages(diagnostics: Diagnostics) -> list[str]:
    """List the notes and refusals that the sections quote."""
    messages: list[str] = [*diagnostics.summary.notes, *diagnostics.context.get_notes()]
    messages += [value for value in vars(diagnostics).values() if isinstance(value, Message)]
    if not isinstance(diagnostics.validation, Message):
        messages += diagnostics.validation.model.notes
    if not isinstance(diagnostics.term_tests, Message):
        messages.append(diagnostics.term_tests.note)
    for result in (diagnostics.outliers, diagnostics.intervals):
        if not isinstance(result, Message):
            messages += result.notes
    return messages


def _render_overview(diagnostics: Diagnostics) -> Markup:
    plot_data = PlotData(diagnostics.estimator, diagnostics.dataset, diagnostics.context)
    figure_spec = specify_prediction_figure(plot_data, diagnostics.validation)
    figure = catch_refusal(draw_figure, *figure_spec)
    return render_content([figure]) if isinstance(figure, Message) else render_figure(figure)


def _render_plots(diagnostics: Diagnostics) -> Markup:
    report_progress("Drawing the plots")
    figures, refusals = build_fit_figures(diagnostics)
    images = []
    for index, figure in enumerate(figures):
        report_progress("Drawing the plots", index, len(figures))
        images.append(render_figure(figure))
    return render_macro("results", "plots", images=images, refusals=refusals)
