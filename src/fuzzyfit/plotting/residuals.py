"""Diagnostic plots of the residuals of the centres."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from fuzzyfit.fuzzy.plotting import GREY, add_legend, label_axes, prepare_axes
from fuzzyfit.plotting.plot_data import PlotData, drop_single_entry

_MIN_ROWS_PER_BIN = 15
_MAX_BINS = 12


def draw_residuals(plot_data: PlotData, ax: Axes | None) -> Axes:
    """Draw residuals against fitted centres, with their median in bins of equal size."""
    fitted = plot_data.fitted.center
    residuals = _compute_residuals(plot_data)
    ax = prepare_axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.9, linestyle="--")
    entries = drop_single_entry(plot_data.draw_points(ax, fitted, residuals))
    plot_data.annotate_sample_size(ax)
    n_bins = min(len(fitted) // _MIN_ROWS_PER_BIN, _MAX_BINS)
    if n_bins >= 3 and np.ptp(fitted):
        bins = np.array_split(np.argsort(fitted), n_bins)
        x = [np.median(fitted[indices]) for indices in bins]
        y = [np.median(residuals[indices]) for indices in bins]
        (trend,) = ax.plot(x, y, color="black", linewidth=1.2, zorder=4)
        entries.append((trend, "Median"))
    response = plot_data.response_title
    label_axes(ax, f"Fitted {response}", f"Residual of {response}")
    add_legend(ax, entries)
    return ax


def draw_quantiles(plot_data: PlotData, ax: Axes | None) -> Axes:
    """Draw a normal quantile plot of the residuals, with a line through their quartiles."""
    residuals = _compute_residuals(plot_data)
    ranks = np.argsort(np.argsort(residuals, kind="stable")) + 1
    normal_quantiles = ndtri((ranks - 0.375) / (len(ranks) + 0.25))  # Blom's plotting positions
    ax = prepare_axes(ax)
    entries = drop_single_entry(plot_data.draw_points(ax, normal_quantiles, residuals))
    plot_data.annotate_sample_size(ax)
    lower, upper = np.quantile(residuals, [0.25, 0.75])
    x = np.array([normal_quantiles.min(), normal_quantiles.max()])
    y = (lower + upper) / 2 + x * (upper - lower) / (2 * ndtri(0.75))
    (reference,) = ax.plot(x, y, color=GREY, linewidth=0.9, linestyle="--")
    label_axes(ax, "Standard normal quantile", f"Residual of {plot_data.response_title}")
    add_legend(ax, [*entries, (reference, "Normal distribution")])
    return ax


def _compute_residuals(plot_data: PlotData) -> np.ndarray:
    return plot_data.y.center - plot_data.fitted.center
