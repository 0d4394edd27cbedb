"""Plots of a fitted model, selected by name."""

from matplotlib.axes import Axes

from fuzzyfit.analysis.effects import estimate_effect
from fuzzyfit.analysis.importance import estimate_importance
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, Option, suggest_name
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.plotting.curves import draw_fit, draw_sets
from fuzzyfit.plotting.effects import draw_effect, draw_importance
from fuzzyfit.plotting.plot_data import PlotData
from fuzzyfit.plotting.residuals import draw_quantiles, draw_residuals
from fuzzyfit.plotting.row_plots import draw_distances, draw_memberships, draw_predicted
from fuzzyfit.summary.context import FitContext

_ROW_PLOTS = {
    "predicted": draw_predicted,
    "residuals": draw_residuals,
    "quantiles": draw_quantiles,
    "memberships": draw_memberships,
    "distances": draw_distances,
}
KINDS = ("auto", "fit", "effect", "importance", *_ROW_PLOTS, "sets")


def plot_model(
    estimator: FuzzyRegressor,
    dataset: InMemoryDataset | None,
    context: FitContext,
    kind: str = "auto",
    x: str | None = None,
    ax: Axes | None = None,
    seed: int = 0,
) -> Axes:
    """Draw one plot. `x` names an input, where one applies. Only "sets" needs no `dataset`."""
    if kind not in KINDS:
        raise InputError(f"Unknown kind of plot {kind!r}. {suggest_name(kind, KINDS)}")
    if kind == "sets":
        return draw_sets(estimator, x, ax)
    if dataset is None:
        raise InputError(t"This plot shows rows, and the model has none. Pass {Option('data')}.")
    plot_data = PlotData(estimator, dataset.drop_zero_weight(), context)
    if kind == "auto":
        kind = _select_default_kind(plot_data) if x is None else "fit"
    if kind == "fit":
        return draw_fit(plot_data, x, ax)
    if kind == "importance":
        importance = estimate_importance(estimator, dataset, None, seed, None)
        return draw_importance(importance, plot_data.response_title, ax)
    if kind == "effect":
        if x is None:
            raise InputError(t"An effect needs an input. Pass its name as {Option('x')}.")
        return draw_effect(estimate_effect(estimator, dataset, x), plot_data.response_title, ax)
    return _ROW_PLOTS[kind](plot_data, ax)


def _select_default_kind(plot_data: PlotData) -> str:
    variables = plot_data.variables
    if variables.numeric and (variables.count == 1 or plot_data.n_clusters > 1):
        return "fit"
    return "predicted"
