"""The choice of figures for the report on a fit, with their titles and captions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from fuzzyfit.analysis.diagnostics import BaselineComparison, Diagnostics, catch_refusal
from fuzzyfit.analysis.effects import Effect
from fuzzyfit.errors import Message
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.plotting import curves, effects, residuals, row_plots
from fuzzyfit.plotting.plot_data import PlotData
from fuzzyfit.plotting.rankings import get_ranking_height
from fuzzyfit.report.figure import DEFAULT_HEIGHT_INCHES, ReportFigure, draw_figure

MAX_INPUT_PLOTS = 4


class FigureSpec(NamedTuple):
    """The arguments of `draw_figure`."""

    key: str
    title: str
    caption: str
    draw: Callable[[Axes], Any]
    height: float = DEFAULT_HEIGHT_INCHES


def build_fit_figures(diagnostics: Diagnostics) -> tuple[list[ReportFigure], list[str]]:
    """Return the figures, and the reason for each one that could not be drawn."""
    plot_data = PlotData(diagnostics.estimator, diagnostics.dataset, diagnostics.context)
    specs = [
        *specify_importance_figures(diagnostics.importance, plot_data.response_title),
        *specify_input_figures(plot_data, diagnostics.effects),
        specify_prediction_figure(plot_data, diagnostics.validation),
        *specify_residual_figures(plot_data),
        *specify_membership_figures(plot_data),
        *specify_set_figures(diagnostics.estimator),
        specify_distance_figure(plot_data),
    ]
    figures = []
    refusals = []
    for spec in specs:
        result = catch_refusal(draw_figure, *spec)
        if isinstance(result, Message):
            refusals.append(f"{spec.title}: {result}")
        else:
            figures.append(result)
    return figures, refusals


def specify_importance_figures(
    importance: pd.DataFrame | Message, response: str
) -> Iterator[FigureSpec]:
    if isinstance(importance, Message) or len(importance) < 2:
        return
    caption = (
        "The increase in held-out distance without each term's information. Bars span two "
        "standard errors on each side."
    )
    draw = partial(effects.draw_importance, importance, response)
    height = get_ranking_height(min(len(importance), effects.MAX_RANKED_TERMS))
    yield FigureSpec("importance", "Importance", caption, draw, height)


def specify_input_figures(plot_data: PlotData, results: Sequence[Effect]) -> Iterator[FigureSpec]:
    """`results` are in order of importance. A single numeric input needs only its fit plot."""
    variables = plot_data.variables
    if variables.count == 1 and variables.numeric:
        yield specify_fit_figure(plot_data, next(iter(variables.numeric)))
        return
    for effect in results:
        yield specify_effect_figure(effect, plot_data.response_title)
    if results and plot_data.n_clusters == 1:
        return
    # An effect averages over the clusters, so their own curves need a further plot.
    names = [effect.name for effect in results if effect.name in variables.numeric]
    for name in (names or list(variables.numeric))[: 1 if results else MAX_INPUT_PLOTS]:
        yield specify_fit_figure(plot_data, name)


def specify_effect_figure(effect: Effect, response: str) -> FigureSpec:
    sentences = ["The mean prediction, while the other inputs keep their observed values."]
    if effect.is_restricted:
        sentences.append("It uses only rows in which the inputs correlated with it are typical.")
    if not effect.predictions.kind.is_crisp:
        sentences.append("Shading shows the predicted widths, not a confidence interval.")
    height = DEFAULT_HEIGHT_INCHES
    if effect.is_categorical:
        height = max(height, get_ranking_height(min(len(effect.grid), effects.MAX_LEVELS)))
    else:
        sentences.append("Ticks mark observed values.")
    draw = partial(effects.draw_effect, effect, response)
    title = f"The effect of {effect.name}"
    return FigureSpec(f"effect-{effect.name}", title, " ".join(sentences), draw, height)


def specify_fit_figure(plot_data: PlotData, name: str) -> FigureSpec:
    """The points are adjusted for the other inputs only if that keeps them within the data."""
    adjust = catch_refusal(curves.can_adjust_within_data, plot_data, name) is True
    title = f"{plot_data.context.response} against {name}"
    draw = partial(curves.draw_fit, plot_data, name, adjust=adjust)
    return FigureSpec(f"fit-{name}", title, _write_fit_caption(plot_data, adjust), draw)


def _write_fit_caption(plot_data: PlotData, is_adjusted: bool) -> str:
    kind = plot_data.fitted.kind
    if kind.is_crisp:
        sentences = ["Points are observed values, and lines are the fit."]
    else:
        has_bars = plot_data.is_sparse and not plot_data.y.kind.is_crisp
        bars = ", with bars for their widths" if has_bars else ""
        layers = ", the outer layer fainter" if kind.layers == 2 else ""
        sentences = [
            f"Points are observed centres{bars}.",
            f"Bands are the fitted widths{layers}; they are not confidence intervals.",
        ]
    if plot_data.variables.count > 1:
        scope = " in each cluster" if plot_data.n_clusters > 1 else ""
        sentences.append(f"The fit is drawn at the medians of the other inputs{scope}.")
        if is_adjusted:
            sentences.append("The points are adjusted to match.")
    return " ".join(sentences)


def specify_prediction_figure(
    plot_data: PlotData, comparison: BaselineComparison | Message
) -> FigureSpec:
    if isinstance(comparison, Message):
        caption = "These rows were used in the fit, so new rows will agree less well."
        draw = partial(row_plots.draw_predicted, plot_data)
        return FigureSpec("predicted", "Observed against fitted", caption, draw)
    # Validation in time order does not hold out the earliest rows.
    held_out_rows = comparison.dataset[comparison.model.positions]
    validated = PlotData(plot_data.estimator, held_out_rows, plot_data.context)
    caption = "Each row was predicted from its inputs alone, by a fit to other rows."
    predictions = comparison.model.predictions[validated.row_indices]
    draw = partial(row_plots.draw_predicted, validated, held_out=predictions)
    return FigureSpec("predicted", "Observed against predicted", caption, draw)


def specify_residual_figures(plot_data: PlotData) -> Iterator[FigureSpec]:
    caption = (
        "A residual is an observed centre minus its fitted centre. A trend suggests a missing "
        "term, and a funnel shape unequal variance."
    )
    draw = partial(residuals.draw_residuals, plot_data)
    yield FigureSpec("residuals", "Residuals against fitted values", caption, draw)
    caption = "Normal residuals follow the line. Heavy tails and outliers leave it at its ends."
    draw = partial(residuals.draw_quantiles, plot_data)
    yield FigureSpec("quantiles", "Normal quantile plot", caption, draw)


def specify_membership_figures(plot_data: PlotData) -> Iterator[FigureSpec]:
    if plot_data.n_clusters > 1:
        caption = "The degree to which each row belongs to each cluster, given its own response."
        draw = partial(row_plots.draw_memberships, plot_data)
        yield FigureSpec("memberships", "Memberships", caption, draw)


def specify_set_figures(estimator: FuzzyRegressor) -> Iterator[FigureSpec]:
    rule_model = estimator.get_rule_model()
    if rule_model is None:
        return
    names = [name for name, sets in rule_model.sets_.items() if len(sets) > 1]
    caption = "The membership functions of the labels in the rules."
    for name in names[:MAX_INPUT_PLOTS]:
        draw = partial(curves.draw_sets, estimator, name)
        yield FigureSpec(f"sets-{name}", f"The sets of {name}", caption, draw)


def specify_distance_figure(plot_data: PlotData) -> FigureSpec:
    caption = "The distance of each row from its fitted number."
    if plot_data.n_clusters > 1:
        caption = "The distance of each row from its nearest clusters. This is not prediction."
    draw = partial(row_plots.draw_distances, plot_data)
    return FigureSpec("distances", "Distances by row", caption, draw)
