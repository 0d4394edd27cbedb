"""Plots against one input: the fitted bands, and the fuzzy sets of a rule model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from fuzzyfit.errors import InputError, Option, suggest_name, suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.limits import clip_to_limits
from fuzzyfit.fuzzy.plotting import GREY, add_legend, get_color, label_axes, prepare_axes
from fuzzyfit.plotting.plot_data import LegendEntries, PlotData, compute_bounds, format_input_axis

_GRID_SIZE = 200
_MAX_RANKED_VARIABLES = 50
_LINE_STYLES = ("-", "--", "-.", ":")


def draw_fit(plot_data: PlotData, name: str | None, ax: Axes | None, adjust: bool = True) -> Axes:
    """Draw the observed numbers, and each cluster's fitted curve with its band.

    Any other variables are fixed at the cluster's medians or modes. With `adjust`, each observation
    moves by the fitted effect of that change, so its distance from the curve is its residual.
    """
    name = _resolve_variable(plot_data, name)
    variables = plot_data.variables
    x = variables.numeric[name]
    adjust = adjust and variables.count > 1
    observed = plot_data.y + compute_adjustments(plot_data, name) if adjust else plot_data.y
    ax = prepare_axes(ax)
    for cluster, (_, mask, color, _) in enumerate(plot_data.groups[: plot_data.n_clusters]):
        if mask.any():
            grid = np.linspace(x[mask].min(), x[mask].max(), _GRID_SIZE)
            fitted = _predict_cluster(plot_data, cluster, variables.build_inputs(name, grid, mask))
            draw_band(ax, grid, fitted, color, below_points=plot_data.is_sparse)
    plot_data.draw_bars(ax, x, observed)
    for column, numbers in plot_data.inputs.fuzzy.items():
        if plot_data.inputs.names[column] == name:
            plot_data.draw_bars(ax, observed.center, numbers, vertical=False)
    entries = plot_data.draw_points(ax, x, observed.center)
    plot_data.annotate_sample_size(ax)
    response = plot_data.response_title
    label_axes(ax, name, f"{response}, adjusted" if adjust else response)
    format_input_axis(ax, plot_data.dataset, name)
    add_legend(ax, [*entries, (_make_fitted_handle(plot_data), "Fitted")])
    return ax


def _resolve_variable(plot_data: PlotData, name: str | None) -> str:
    """Validate `name`. None selects the variable with the largest effect."""
    numeric = plot_data.variables.numeric
    if name is None:
        if not numeric:
            raise InputError(t"No numeric input varies. Use {Option('kind', 'predicted')}.")
        return rank_variables(plot_data)[0]
    if name not in numeric:
        hint = suggest_name(name, numeric) if numeric else ""
        raise InputError(f"The model has no numeric input {name!r} that varies. {hint}".strip())
    return name


def compute_adjustments(plot_data: PlotData, name: str) -> np.ndarray:
    """Compute the change in each fitted centre when all variables but `name` are fixed."""
    variables = plot_data.variables
    x = variables.numeric[name]
    adjustments = np.zeros(len(x))
    for cluster, group in enumerate(plot_data.groups[: plot_data.n_clusters]):
        if variables.count == 1 or not group.mask.any():
            continue
        # With one cluster, flagged rows are adjusted too.
        row_mask = group.mask if plot_data.n_clusters > 1 else np.ones_like(group.mask)
        fixed_inputs = variables.build_inputs(name, x[row_mask], group.mask)
        adjusted = _predict_cluster(plot_data, cluster, fixed_inputs)
        original = _predict_cluster(plot_data, cluster, plot_data.inputs[row_mask])
        adjustments[row_mask] = adjusted.center - original.center
    return adjustments


def can_adjust_within_data(plot_data: PlotData, name: str) -> bool:
    """Return whether every adjusted centre lies within the range of the observed centres."""
    centers = plot_data.y.center
    adjusted = centers + compute_adjustments(plot_data, name)
    return bool(centers.min() <= adjusted.min() and adjusted.max() <= centers.max())


def rank_variables(plot_data: PlotData) -> list[str]:
    """Sort the numeric variables by their effect on the fitted centres, largest first."""
    variables = plot_data.variables
    all_rows = np.ones(len(plot_data.row_indices), dtype=bool)

    def compute_effect_size(name: str) -> float:
        grid = np.quantile(variables.numeric[name], np.linspace(0.05, 0.95, 10), method="nearest")
        inputs = variables.build_inputs(name, grid, all_rows)
        clusters = range(plot_data.n_clusters)
        return sum(_predict_cluster(plot_data, index, inputs).center.std() for index in clusters)

    names = list(variables.numeric)[:_MAX_RANKED_VARIABLES]
    return sorted(names, key=compute_effect_size, reverse=True)


def _predict_cluster(plot_data: PlotData, cluster: int, inputs: DesignMatrix) -> FuzzyArray:
    cluster_model = plot_data.estimator.get_cluster_model()
    with suppress_fit_warnings():  # the inputs are synthetic, not the user's
        if cluster_model is not None and plot_data.n_clusters > 1:
            predicted = FuzzyArray.of(cluster_model.predict_clusters(inputs)[cluster])
        else:
            predicted = plot_data.estimator.predict_fuzzy(inputs)
    return clip_to_limits(predicted, plot_data.dataset.options.limits)


def draw_band(
    ax: Axes, x: np.ndarray, numbers: FuzzyArray, color: str, below_points: bool = True
) -> None:
    """Draw the centres as a curve, and each layer as a band."""
    if not numbers.kind.is_crisp:
        for layer in range(max(numbers.kind.layers, 1)):
            low, high = compute_bounds(numbers, outer=layer > 0)
            ax.fill_between(x, low, high, color=color, alpha=0.1 if layer else 0.16, linewidth=0)
    outline = withStroke(linewidth=2.8, foreground="white", alpha=0.8)
    zorder = 2.5 if below_points else 4
    ax.plot(x, numbers.center, color=color, linewidth=1.5, zorder=zorder, path_effects=[outline])


def _make_fitted_handle(plot_data: PlotData) -> Any:
    color = get_color(0) if plot_data.n_clusters == 1 else GREY
    line = Line2D([], [], color=color)
    if plot_data.fitted.kind.is_crisp:
        return line
    return Patch(color=color, alpha=0.2, linewidth=0), line


def draw_sets(estimator: FuzzyRegressor, name: str | None, ax: Axes | None) -> Axes:
    """Draw the fuzzy sets of one input. None selects the input with the most sets."""
    rule_model = estimator.get_rule_model()
    if rule_model is None:
        raise InputError("Only a model with rules has sets. Fit it with the method anfis.")
    sets_by_input = {input_name: sets for input_name, sets in rule_model.sets_.items() if sets}
    if not sets_by_input:
        raise InputError("The model has one rule for all rows, so it has no sets to plot.")
    if name is None:
        name = max(sets_by_input, key=lambda input_name: len(sets_by_input[input_name]))
    if name not in sets_by_input:
        hint = suggest_name(name, sets_by_input)
        raise InputError(f"The rules have no sets for {name!r}. {hint}")
    sets = sets_by_input[name]
    ax = prepare_axes(ax)
    x_min = min(center - width for _, center, width in sets)
    x_max = max(center + width for _, center, width in sets)
    grid = np.linspace(x_min, x_max, 2 * _GRID_SIZE)
    entries: LegendEntries = []
    for index, (label, center, width) in enumerate(sets):
        memberships = np.exp(-(((grid - center) / width) ** 2))
        color = get_color(index)
        linestyle = _LINE_STYLES[index % len(_LINE_STYLES)]
        (curve,) = ax.plot(grid, memberships, color=color, linestyle=linestyle)
        ax.fill_between(grid, memberships, color=color, alpha=0.07, linewidth=0)
        entries.append((curve, label))
    ax.set(xlim=(x_min, x_max), ylim=(0, 1.05))
    label_axes(ax, name, "Membership")
    add_legend(ax, entries)
    return ax
