"""Ranked values with their standard errors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from fuzzyfit.fuzzy.plotting import (
    GREY,
    LITERAL_TEXT,
    PALETTE,
    label_axes,
    prepare_axes,
    shorten_label,
)


def draw_ranking(
    ax: Axes | None,
    names: Sequence[str],
    values: Sequence[float],
    standard_errors: Sequence[float],
    reference: float,
    label: str,
) -> Axes:
    """Draw each value with a bar of ±2 standard errors, and a dashed line at `reference`."""
    ax = prepare_axes(ax)
    ranks = np.arange(len(names))
    ax.axvline(reference, color=GREY, linewidth=0.9, linestyle="--")
    errors = 2 * np.asarray(standard_errors)
    ax.errorbar(values, ranks, xerr=errors, fmt="o", color=PALETTE[0], markersize=5, linewidth=1.2)
    ax.set_yticks(ranks, [shorten_label(name, 24) for name in names], **LITERAL_TEXT)
    ax.set_ylim(len(names) - 0.5, -0.5)
    label_axes(ax, label, "")
    return ax


def get_ranking_height(entry_count: int) -> float:
    """Return a figure height in inches that fits `entry_count` names."""
    return 0.9 + 0.3 * entry_count
