"""The two figures that only the app shows: the data before a fit, and one predicted case."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fuzzyfit.analysis.diagnostics import sample_row_indices
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.plotting import (
    GREY,
    LITERAL_TEXT,
    PALETTE,
    add_legend,
    label_axes,
    prepare_axes,
    shorten_label,
)
from fuzzyfit.plotting.plot_data import MAX_SPARSE_POINTS, compute_bounds, format_input_axis
from fuzzyfit.plotting.variables import find_variables
from fuzzyfit.report.figure import ReportFigure, draw_figure

MAX_PREVIEW_POINTS = 800
_MAX_LEVEL_LABELS = 12
_AXIS_WIDTH_CHARACTERS = 45
_HEIGHT_INCHES = 2.6


def list_preview_inputs(dataset: InMemoryDataset) -> dict[str, pd.Series]:
    """Return the values of each input that the response can be drawn against."""
    assert dataset.formula is not None
    inputs = {name: pd.Series(values) for name, values in find_variables(dataset).numeric.items()}
    for name in dataset.formula.input_columns:
        if isinstance(dataset.table.frame[name].dtype, pd.CategoricalDtype):
            inputs[name] = dataset.table.frame[name]
    return inputs or {"row order": pd.Series(np.arange(1, len(dataset) + 1))}


def draw_preview(dataset: InMemoryDataset, name: str, values: pd.Series) -> ReportFigure:
    assert dataset.formula is not None
    response = dataset.formula.response_title
    row_indices = sample_row_indices(len(dataset), MAX_PREVIEW_POINTS)
    numbers = dataset.y[row_indices]
    is_sparse = len(row_indices) <= MAX_SPARSE_POINTS

    def draw(ax: Axes) -> None:
        prepare_axes(ax)
        x = _compute_positions(ax, values.iloc[row_indices])
        alpha = 0.6 if is_sparse else 0.25
        for is_outer in (True, False):
            bounds = compute_bounds(numbers, outer=is_outer)
            ax.vlines(x, *bounds, color=PALETTE[0], linewidth=0.5 if is_outer else 1, alpha=alpha)
        ax.plot(x, numbers.center, "o", color=PALETTE[0], markersize=3.5 if is_sparse else 1.8)
        label_axes(ax, name, shorten_label(response, 28))
        format_input_axis(ax, dataset, name)

    return draw_figure("preview", f"{response} against {name}", "", draw, _HEIGHT_INCHES)


def _compute_positions(ax: Axes, values: pd.Series) -> np.ndarray:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return values.to_numpy(float)
    levels = values.cat.categories
    labels = [shorten_label(level, 10) for level in levels]
    if len(levels) > _MAX_LEVEL_LABELS:
        labels = []
    ax.set_xticks(range(len(labels)), labels, **LITERAL_TEXT)
    if len(labels) * max(map(len, labels), default=0) > _AXIS_WIDTH_CHARACTERS:
        ax.tick_params(axis="x", labelrotation=45)
    codes = values.cat.codes.to_numpy()
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    return np.where(codes < 0, np.nan, codes + jitter)


def draw_case(
    number: FuzzyArray, interval: tuple[float, float] | None, interval_label: str, response: str
) -> ReportFigure:
    def draw(ax: Axes) -> None:
        number.plot(ax)
        entries = [(ax.lines[0], "Predicted number")]
        if number.kind.layers == 2:
            entries.append((ax.lines[1], "Outer layer"))
        if interval is not None:
            band = ax.axvspan(*interval, color=GREY, alpha=0.12, linewidth=0, zorder=0)
            entries.append((band, interval_label))  # type: ignore[arg-type]
        add_legend(ax, entries)
        label_axes(ax, response, "Membership")

    return draw_figure("case", f"Predicted {response}", "", draw, _HEIGHT_INCHES)
