"""Membership functions on matplotlib axes, and the style that all plots share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
lazy from matplotlib import pyplot

from fuzzyfit.errors import InputError

if TYPE_CHECKING:
    from fuzzyfit.fuzzy.array import FuzzyArray

# The Okabe-Ito palette, which is colour-blind safe. Markers are a redundant encoding.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#6B6B6B"
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # $x$ in a name is not TeX
SMALL_FONT_SCALE = 0.833
TINY_FONT_SCALE = 0.694
_MAX_CURVES = 500
_MAX_LEGEND_ENTRIES = 12
_LEGEND_WIDTH_CHARACTERS = 66
_LEGEND_HANDLE_CHARACTERS = 4
_ZERO_WIDTH_NON_JOINER = "\u200c"  # not printable, but Persian spelling needs it


class _CurveStyle(NamedTuple):
    inner_linewidth: float
    outer_linewidth: float
    fill_alpha: float


_SPARSE_STYLE = _CurveStyle(inner_linewidth=1.6, outer_linewidth=1, fill_alpha=0.12)
_DENSE_STYLE = _CurveStyle(inner_linewidth=0.8, outer_linewidth=0.5, fill_alpha=0.03)


def plot_membership_functions(
    numbers: FuzzyArray, ax: Axes | None = None, labels: Sequence[str] | None = None
) -> Axes:
    """Implement `FuzzyArray.plot`."""
    _check_plottable(numbers)
    names = _check_labels(labels, len(numbers))
    ax = prepare_axes(ax)
    fits_legend = len(numbers) <= _MAX_LEGEND_ENTRIES
    legend_entries = []
    for row_index in np.flatnonzero(~np.isnan(numbers.center)):
        if fits_legend:
            curve = _draw_number(ax, numbers[row_index], get_color(row_index), _SPARSE_STYLE)
        else:
            curve = _draw_number(ax, numbers[row_index], get_color(0), _DENSE_STYLE)
        if names and fits_legend:
            legend_entries.append((curve, names[row_index]))
        elif names:
            text = shorten_label(names[row_index])
            center = numbers.center[row_index]
            ax.text(center, 1.01, text, rotation=90, ha="center", size=7, **LITERAL_TEXT)
    if numbers.kind.layers == 2:
        handle = Line2D([], [], color=GREY, linewidth=1, linestyle="--")
        legend_entries.append((handle, "outer layer"))
    ax.set_ylim(0, 1.05)
    label_axes(ax, "Value", "Membership")
    add_legend(ax, legend_entries)
    return ax


def _check_plottable(numbers: FuzzyArray) -> None:
    if numbers.ndim != 1:
        raise InputError("Plot one column at a time, as in numbers[:, 0].plot().")
    if len(numbers) > _MAX_CURVES:
        raise InputError(
            f"One plot can show {_MAX_CURVES} numbers, and there are {len(numbers):,}. "
            "Select some rows, as in numbers[:20].plot()."
        )


def _check_labels(labels: Sequence[str] | None, expected_count: int) -> list[str]:
    """Return `labels` as a list, which is empty for None."""
    if labels is None:
        return []
    names = [labels] if isinstance(labels, str) else list(labels)
    if len(names) != expected_count:
        raise InputError(f"There are {expected_count} numbers, but {len(names)} labels.")
    return names


def _draw_number(ax: Axes, number: FuzzyArray, color: str, style: _CurveStyle) -> Line2D:
    """Draw every layer of one number, and return the curve of the inner layer."""
    x, y = _compute_outline(number, outer=False)
    (curve,) = ax.plot(x, y, color=color, linewidth=style.inner_linewidth)
    ax.fill(x, y, color=color, alpha=style.fill_alpha, linewidth=0)
    if number.kind.layers == 2:
        x, y = _compute_outline(number, outer=True)
        ax.plot(x, y, color=color, linewidth=style.outer_linewidth, linestyle="--")
    return curve


def _compute_outline(number: FuzzyArray, outer: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the (x, y) vertices of a membership function, from left to right.

    Sampling by level keeps a side with zero spread vertical, which a grid of x values would not.
    """
    if number.kind.reference == ("linear", "linear"):
        levels = np.array([0.0, 1.0])
    else:
        levels = np.sin(np.linspace(0.06, np.pi / 2, 80)) ** 2
    low, high = number.cut(levels, outer=outer)
    memberships = np.concatenate([[0], levels[1:]])
    x = np.concatenate([low, high[::-1]])
    y = np.concatenate([memberships, memberships[::-1]])
    return x, y


def prepare_axes(ax: Axes | None) -> Axes:
    """Style `ax`, or if it is None the axes of a new pyplot figure, which a notebook displays."""
    if ax is None:
        _, ax = pyplot.subplots(figsize=(6, 4.2), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def get_color(index: Any) -> str:
    """Return the palette colour at `index`, cycling through the palette."""
    return PALETTE[index % len(PALETTE)]


def get_font_size(ax: Axes, scale: float) -> float:
    """Return a size relative to the axis labels. Sizes such as "small" depend on `rcParams`."""
    return scale * float(ax.xaxis.label.get_fontsize())


def label_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(shorten_label(x, 60), **LITERAL_TEXT)
    ax.set_ylabel(shorten_label(y, 44), **LITERAL_TEXT)


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """Add a legend of (handle, label) `entries` above the axes, where it covers no data."""
    if not entries:
        return
    names = [shorten_label(name, 28) for _, name in entries]
    column_width = max(map(len, names)) + _LEGEND_HANDLE_CHARACTERS
    legend = ax.legend(
        [handle for handle, _ in entries],
        ["?"] * len(entries),  # matplotlib would drop a name that starts with an underscore
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=max(_LEGEND_WIDTH_CHARACTERS // column_width, 1),
        frameon=False,
        fontsize=get_font_size(ax, SMALL_FONT_SCALE),
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.5,
        handletextpad=0.5,
    )
    for text, name in zip(legend.get_texts(), names):
        text.set(text=name, **LITERAL_TEXT)


def shorten_label(name: object, limit: int = 20) -> str:
    """Replace non-printable characters with spaces, and truncate to `limit` characters."""
    text = "".join(
        character if character.isprintable() or character == _ZERO_WIDTH_NON_JOINER else " "
        for character in str(name)
    )
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
