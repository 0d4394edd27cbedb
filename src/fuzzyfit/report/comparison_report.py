"""The report on a comparison of methods."""

from functools import partial

from fuzzyfit.analysis.comparison import ComparisonResult
from fuzzyfit.metrics import mean_distance
from fuzzyfit.plotting.rankings import draw_ranking, get_ranking_height
from fuzzyfit.report.figure import ReportFigure, draw_figure
from fuzzyfit.report.findings import describe_data, describe_ranking
from fuzzyfit.report.record import Report, ReportSection, drop_empty_sections, format_subtitle
from fuzzyfit.summary.sections import KeyValueSection, build_sections


def build_comparison_report(comparison: ComparisonResult, command: str, seed: int) -> Report:
    """`command` and `seed` reproduce the report."""
    context = comparison.context
    summary = comparison.summary()
    findings = [
        ReportSection("best_method", "Best method", [*describe_ranking(comparison)]),
        ReportSection("data", "The data", [*describe_data(context)]),
    ]
    # The subtitle and the findings already state the facts.
    results = [item for item in build_sections(summary) if not isinstance(item, KeyValueSection)]
    return Report(
        title=f"{summary.title}: {context.response}",
        formula=context.formula,
        subtitle=format_subtitle(context, context.n_rows or 0),
        findings=drop_empty_sections(findings),
        figures=build_comparison_figures(comparison),
        sections=[ReportSection("results", "Results", [*results])],
        command=command,
        seed=seed,
    )


def build_comparison_figures(comparison: ComparisonResult) -> list[ReportFigure]:
    scores = [score for score in comparison.scores if not score.reason]
    if not scores:
        return []
    metric = comparison.metrics[0]
    direction = "Larger" if metric.greater_is_better else "Smaller"
    caption = (
        f"{direction} is better. A bar spans two standard errors of the difference from the best "
        "method on each side, so a method whose bar reaches the dashed line may be as good."
    )
    context = comparison.context
    response = context.response
    if context.response_unit and metric is mean_distance:  # some other metrics have no unit
        response += f" ({context.response_unit})"
    draw = partial(
        draw_ranking,
        names=[score.method for score in scores],
        values=[score.value for score in scores],
        standard_errors=[score.standard_error for score in scores],
        reference=scores[0].value,
        label=f"{response}: {metric.label}",
    )
    height = get_ranking_height(len(scores))
    return [draw_figure("ranking", "Error on held-out rows", caption, draw, height)]
