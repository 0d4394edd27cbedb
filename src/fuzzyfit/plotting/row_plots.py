"""Plots with a marker for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fuzzyfit.analysis.fit_metrics import reconstruct_dataset
from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.fuzzy.plotting import (
    GREY,
    LITERAL_TEXT,
    TINY_FONT_SCALE,
    add_legend,
    get_color,
    get_font_size,
    label_axes,
    prepare_axes,
    shorten_label,
)
from fuzzyfit.io.table import INDEX, SPREADSHEET_ROW
from fuzzyfit.plotting.plot_data import LegendEntries, PlotData, drop_single_entry
from fuzzyfit.summary.context import POSITION

_MAX_TICK_LABELS = 40
_MAX_ROWS_WITH_BARS = 60
_N_ANNOTATED_ROWS = 5
_AXIS_WIDTH_CHARACTERS = 64
_THINNING_GRID_SHAPE = 400, 250  # its cells are smaller than the markers
_ROW_AXIS_LABELS = {INDEX: "Row", POSITION: "Row", SPREADSHEET_ROW: "Spreadsheet row"}


def draw_predicted(
    plot_data: PlotData, ax: Axes | None, held_out: FuzzyArray | None = None
) -> Axes:
    """Draw observed against fitted numbers, or against `held_out` predictions of the same rows."""
    ax = prepare_axes(ax)
    observed = plot_data.y
    predicted = plot_data.fitted if held_out is None else held_out
    if len(observed) <= _MAX_ROWS_WITH_BARS:
        plot_data.draw_bars(ax, predicted.center, observed)
        plot_data.draw_bars(ax, observed.center, predicted, vertical=False)
    entries = plot_data.draw_points(ax, predicted.center, observed.center)
    plot_data.annotate_sample_size(ax)
    ends = [*ax.get_xlim(), *ax.get_ylim()]
    limits = min(ends), max(ends)
    (diagonal,) = ax.plot(limits, limits, color=GREY, linewidth=0.9, linestyle="--")
    ax.set(xlim=limits, ylim=limits)
    response = plot_data.response_title
    prefix = "Fitted" if held_out is None else "Held-out prediction of"
    label_axes(ax, f"{prefix} {response}", f"Observed {response}")
    add_legend(ax, [*drop_single_entry(entries), (diagonal, "1:1 line")])
    return ax


def draw_memberships(plot_data: PlotData, ax: Axes | None) -> Axes:
    """Draw stacked memberships, with rows sorted by cluster and then by maximum membership."""
    keys = [key for key in plot_data.row_details if key.startswith("membership_")]
    if not keys:
        raise InputError(
            "Only a cluster model has memberships. Fit it with the method clusterwise."
        )
    ax = prepare_axes(ax)
    memberships = np.array([plot_data.row_details[key] for key in keys])
    order = np.lexsort([-memberships.max(axis=0), memberships.argmax(axis=0)])
    memberships = memberships[:, order]
    row_count = len(order)
    has_tick_labels = row_count <= _MAX_TICK_LABELS
    x = np.arange(row_count) if has_tick_labels else np.linspace(0, 100, row_count)
    entries: LegendEntries = []
    for index, (heights, tops) in enumerate(zip(memberships, memberships.cumsum(axis=0))):
        style: dict[str, Any] = {"color": get_color(index), "linewidth": 0}
        if has_tick_labels:
            ax.bar(x, heights, 0.85, tops - heights, **style)
        else:
            ax.fill_between(x, tops - heights, tops, step="mid", rasterized=True, **style)
        entries.append((Patch(**style), f"Cluster {index + 1}"))
    if has_tick_labels:
        _set_row_ticks(ax, x, plot_data.sample.labels[order])
    ax.set(xlim=(-0.6, row_count - 0.4) if has_tick_labels else (0, 100), ylim=(0, 1))
    x_label = _get_row_axis_label(plot_data) if has_tick_labels else "Per cent of rows"
    label_axes(ax, f"{x_label}, by cluster", "Membership")
    add_legend(ax, entries)
    return ax


def draw_distances(plot_data: PlotData, ax: Axes | None) -> Axes:
    """Draw every row's distance from the fit, or from its nearest clusters."""
    dataset = plot_data.dataset
    distances = distance(dataset.y, reconstruct_dataset(plot_data.estimator, dataset))
    labels = dataset.labels
    is_numbered = labels.dtype.kind in "iu" and labels.is_monotonic_increasing and labels.is_unique
    has_tick_labels = len(dataset) <= _MAX_TICK_LABELS
    x = labels.to_numpy() if is_numbered and not has_tick_labels else np.arange(len(dataset)) + 1
    ax = prepare_axes(ax)
    entries = _draw_stems(plot_data, ax, x, distances)
    mean_distance = np.average(distances, weights=dataset.weights)
    mean_line = ax.axhline(mean_distance, color="black", linewidth=0.8, linestyle="--", zorder=4)
    ax.set_ylim(0, 1.1 * distances.max() or 1)
    if has_tick_labels:
        _set_row_ticks(ax, x, labels)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        largest = np.argpartition(-distances, range(_N_ANNOTATED_ROWS))[:_N_ANNOTATED_ROWS]
        _annotate_rows(ax, x[largest], distances[largest], labels[largest])
    x_label = "Position in the table"
    if has_tick_labels or is_numbered:
        x_label = _get_row_axis_label(plot_data)
    reference = "clusters" if plot_data.n_clusters > 1 else "fit"
    label_axes(ax, x_label, f"Distance from the {reference}")
    add_legend(ax, [*drop_single_entry(entries), (mean_line, "Mean")])
    return ax


def _draw_stems(plot_data: PlotData, ax: Axes, x: np.ndarray, y: np.ndarray) -> LegendEntries:
    """`x` and `y` have an entry for every row of the dataset, not only for the sample."""
    if len(plot_data.row_indices) < len(x):
        row_indices = _thin_points(x, y)
        plot_data = PlotData(plot_data.estimator, plot_data.dataset, plot_data.context, row_indices)
    x = x[plot_data.row_indices]
    y = y[plot_data.row_indices]
    if plot_data.is_sparse:
        for _, mask, color, _ in plot_data.groups:
            ax.vlines(x[mask], 0, y[mask], color=color, linewidth=0.8, alpha=0.6)
    return plot_data.draw_points(ax, x, y)


def _thin_points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the index of one point in each grid cell. A sample would omit isolated points."""
    cell_indices = tuple(
        ((values - values.min()) / (np.ptp(values) or 1) * (cell_count - 1)).astype(np.intp)
        for values, cell_count in zip((x, y), _THINNING_GRID_SHAPE)
    )
    grid = np.full(_THINNING_GRID_SHAPE, -1)
    grid[cell_indices] = np.arange(len(x))
    return np.sort(grid[grid >= 0])


def _get_row_axis_label(plot_data: PlotData) -> str:
    row_naming = plot_data.dataset.table.row_naming
    return _ROW_AXIS_LABELS.get(row_naming, row_naming)


def _set_row_ticks(ax: Axes, positions: np.ndarray, labels: Sequence[Any]) -> None:
    texts = [shorten_label(label, 14) for label in labels]
    total_width = len(texts) * (max(map(len, texts)) + 0.5)
    rotation = 90 if total_width > _AXIS_WIDTH_CHARACTERS else 0
    size = get_font_size(ax, TINY_FONT_SCALE)
    ax.set_xticks(positions, texts, rotation=rotation, size=size, **LITERAL_TEXT)


def _annotate_rows(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[Any]) -> None:
    """Label points in order of decreasing `y`. Skip a label that would overlap an earlier one."""
    x_min, x_max = ax.get_xlim()
    relative_x = (x - x_min) / (x_max - x_min)
    relative_y = y / ax.get_ylim()[1]
    for index, label in enumerate(labels):
        overlaps_x = np.abs(relative_x[:index] - relative_x[index]) < 0.15
        overlaps_y = relative_y[:index] - relative_y[index] < 0.05
        if (overlaps_x & overlaps_y).any():
            continue
        point = x[index], y[index]
        ax.plot(*point, "o", color="black", fillstyle="none", markersize=6, markeredgewidth=0.6)
        is_near_right_edge = relative_x[index] > 0.8
        ax.annotate(
            shorten_label(label, 14),
            point,
            (-4 if is_near_right_edge else 4, 3),
            textcoords="offset points",
            horizontalalignment="right" if is_near_right_edge else "left",
            color=ax.xaxis.label.get_color(),
            size=get_font_size(ax, TINY_FONT_SCALE),
            **LITERAL_TEXT,
        )
