"""The report on one fitted model. Its findings, figures and sections can be built separately."""

from dataclasses import replace

from fuzzyfit.analysis.diagnostics import Diagnostics
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.report import findings, tables
from fuzzyfit.report.fit_figures import build_fit_figures
from fuzzyfit.report.record import (
    Content,
    Report,
    ReportSection,
    drop_empty_sections,
    format_subtitle,
)
from fuzzyfit.summary.result import Summary
from fuzzyfit.summary.sections import build_equation_section, build_sections

_MAX_TERMS_IN_FINDINGS = 60


def build_fit_report(diagnostics: Diagnostics, command: str, seed: int) -> Report:
    """`command` and `seed` reproduce the report."""
    context = diagnostics.context
    figures, refusals = build_fit_figures(diagnostics)
    missing_plots = ReportSection("missing_plots", "Plots that could not be drawn", [*refusals])
    return Report(
        title=f"{diagnostics.summary.title}: {context.response}",
        formula=context.formula,
        subtitle=format_subtitle(context, len(diagnostics.dataset)),
        findings=build_fit_findings(diagnostics),
        figures=figures,
        sections=drop_empty_sections([missing_plots, *build_fit_sections(diagnostics)]),
        command=command,
        seed=seed,
    )


def build_fit_findings(diagnostics: Diagnostics) -> list[ReportSection]:
    estimator = diagnostics.estimator
    context = diagnostics.context
    row_count = len(diagnostics.dataset)
    cluster_model = estimator.get_cluster_model()
    selects_count = cluster_model is not None and cluster_model.selects_cluster_count
    prediction = findings.describe_prediction(
        diagnostics.validation, context, row_count, selects_count
    )
    inputs = findings.describe_inputs(diagnostics.importance, diagnostics.term_tests)
    outliers = findings.describe_outliers(diagnostics.outliers, context, row_count)
    sections = [
        ReportSection("model", "The model", describe_model(estimator, diagnostics.summary)),
        ReportSection("prediction", "Prediction", [*prediction]),
        ReportSection("inputs", "Inputs", [*inputs]),
        ReportSection("clusters", "Clusters", [*findings.describe_clusters(estimator)]),
        ReportSection("rows_to_check", "Rows to check", [*outliers]),
        ReportSection("data", "The data", [*findings.describe_data(context)]),
    ]
    return drop_empty_sections(sections)


def build_fit_sections(diagnostics: Diagnostics) -> list[ReportSection]:
    summary = diagnostics.summary
    equations: Content = []
    if _count_leading_equations(summary) < len(summary.equations):
        equations.append(build_equation_section(summary))
    coefficients = tables.tabulate_coefficients(summary, diagnostics.intervals)
    inputs = tables.tabulate_inputs(diagnostics.importance, diagnostics.term_tests)
    validation = tables.tabulate_validation(diagnostics.validation)
    outliers = tables.tabulate_outliers(diagnostics.outliers, len(diagnostics.dataset))
    details = build_sections(replace(summary, equations=()))
    sections = [
        ReportSection("equations", "All equations", equations),
        ReportSection("coefficients", "Coefficients", coefficients),
        ReportSection("inputs", "Inputs", inputs),
        ReportSection("validation", "Validation", validation),
        ReportSection("outliers", "Outliers", outliers),
        ReportSection("details", "Details of the fit", [*details]),
    ]
    return drop_empty_sections(sections)


def describe_model(estimator: FuzzyRegressor, summary: Summary) -> Content:
    """Return the leading equations, and the estimator's notes."""
    content: Content = []
    count = _count_leading_equations(summary)
    if count:
        leading = replace(summary, equations=summary.equations[:count])
        content.append(build_equation_section(leading))
    if count < len(summary.equations):
        content.append(f"There are {len(summary.equations)} in all, under “All equations” below.")
    return [*content, *estimator.get_method_notes(), *estimator.notes_]


def _count_leading_equations(summary: Summary) -> int:
    """Count the equations that fit among the findings, on the first screen."""
    term_counts = [
        len(equation.terms) * (len(equation.part_labels) if equation.per_part else 1)
        for equation in summary.equations
    ]
    if sum(term_counts) <= _MAX_TERMS_IN_FINDINGS:
        return len(term_counts)
    return max(_MAX_TERMS_IN_FINDINGS // 2 // term_counts[0], 1)
