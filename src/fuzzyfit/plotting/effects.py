"""Plots of how much each term matters, and of the effect of one input."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num

from fuzzyfit.analysis.diagnostics import sample_row_indices
from fuzzyfit.analysis.effects import Effect
from fuzzyfit.fuzzy.plotting import (
    GREY,
    LITERAL_TEXT,
    PALETTE,
    label_axes,
    prepare_axes,
    shorten_label,
)
from fuzzyfit.plotting.curves import draw_band
from fuzzyfit.plotting.plot_data import compute_bounds, format_input_axis
from fuzzyfit.plotting.rankings import draw_ranking

MAX_RANKED_TERMS = 20
MAX_LEVELS = 24
_MAX_RUG_TICKS = 300


def draw_importance(importance: pd.DataFrame, response: str, ax: Axes | None) -> Axes:
    """Draw the largest values of a frame with `importance` and `standard_error`, by term."""
    largest = importance.nlargest(MAX_RANKED_TERMS, "importance")
    label = f"Increase in mean distance from {response}"
    ax = draw_ranking(ax, largest.index, largest["importance"], largest["standard_error"], 0, label)
    if len(largest) < len(importance):
        ax.set_ylabel(f"{len(largest)} of {len(importance):,} terms")
    return ax


def draw_effect(effect: Effect, response: str, ax: Axes | None) -> Axes:
    """Draw the predicted number along a numeric input, or for each level of a category."""
    ax = prepare_axes(ax)
    if effect.is_categorical:
        _draw_levels(ax, effect, f"Predicted {response}")
        return ax
    is_date = isinstance(effect.grid, pd.DatetimeIndex)
    grid = date2num(effect.grid) if is_date else effect.grid.to_numpy(float)
    draw_band(ax, grid, effect.predictions, PALETTE[0])
    _draw_rug(ax, effect.values[(effect.values >= grid[0]) & (effect.values <= grid[-1])])
    label_axes(ax, effect.name, f"Predicted {response}")
    format_input_axis(ax, effect.reference, effect.name)
    return ax


def _draw_rug(ax: Axes, values: np.ndarray) -> None:
    values = values[sample_row_indices(len(values), _MAX_RUG_TICKS)]
    style: dict[str, Any] = {"color": GREY, "markersize": 10, "markeredgewidth": 0.6, "alpha": 0.6}
    ax.plot(values, np.zeros(len(values)), "|", transform=ax.get_xaxis_transform(), **style)
    ax.margins(y=0.08)


def _draw_levels(ax: Axes, effect: Effect, x_label: str) -> None:
    """Draw the predicted number of each level, largest first. Of many, only the extremes."""
    name = effect.name
    levels = effect.grid
    predicted = effect.predictions
    order = np.argsort(-predicted.center, kind="stable")
    if len(order) > MAX_LEVELS:
        order = np.concatenate([order[: MAX_LEVELS // 2], order[-MAX_LEVELS // 2 :]])
        name = f"{shorten_label(name)}: {MAX_LEVELS} of {len(levels)} levels"
    numbers = predicted[order]
    ranks = np.arange(len(order))
    if not numbers.kind.is_crisp:
        for layer in range(max(numbers.kind.layers, 1)):
            low, high = compute_bounds(numbers, outer=layer > 0)
            alpha = 0.12 if layer else 0.22
            ax.barh(ranks, high - low, 0.5, low, color=PALETTE[0], alpha=alpha, linewidth=0)
    ax.use_sticky_edges = False
    ax.plot(numbers.center, ranks, "o", color=PALETTE[0], markersize=5)
    ax.set_yticks(ranks, [shorten_label(levels[index], 24) for index in order], **LITERAL_TEXT)
    ax.set_ylim(len(order) - 0.5, -0.5)
    label_axes(ax, x_label, name)
