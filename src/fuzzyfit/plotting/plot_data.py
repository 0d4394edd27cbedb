"""The rows that a plot shows, and their markers."""

from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D

from fuzzyfit.analysis.diagnostics import sample_row_indices
from fuzzyfit.analysis.fit_metrics import predict_dataset
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.plotting import (
    GREY,
    MARKERS,
    PALETTE,
    TINY_FONT_SCALE,
    get_color,
    get_font_size,
)
from fuzzyfit.plotting.variables import Variables, find_variables
from fuzzyfit.summary.context import FitContext

type LegendEntries = list[tuple[Artist, str]]

MAX_POINTS = 5000
MAX_SPARSE_POINTS = 250  # above this, the bars for widths overlap
_FLAGGED_MARKER = "x"
_INTERLEAVED_PASSES = 8


class RowGroup(NamedTuple):
    """The rows of one cluster, or the flagged rows."""

    name: str
    mask: np.ndarray
    color: str
    marker: str


class PlotData:
    """A fit with the rows to draw: all of a small table, or a seeded sample of a large one."""

    def __init__(
        self,
        estimator: FuzzyRegressor,
        dataset: InMemoryDataset,
        context: FitContext,
        row_indices: np.ndarray | None = None,
    ) -> None:
        if row_indices is None:
            row_indices = sample_row_indices(len(dataset.y), MAX_POINTS)
        self.estimator = estimator
        self.dataset = dataset
        self.context = context
        self.row_indices = row_indices
        self.sample = dataset[row_indices]
        self.inputs = self.sample.inputs
        self.y = self.sample.y
        self.n_clusters = estimator.count_clusters()

    @cached_property
    def row_details(self) -> dict[str, np.ndarray]:
        return self.estimator.row_details(self.inputs, self.y)

    @cached_property
    def fitted(self) -> FuzzyArray:
        return predict_dataset(self.estimator, self.sample)

    @cached_property
    def variables(self) -> Variables:
        return find_variables(self.sample)

    @property
    def response_title(self) -> str:
        """The response's name, with its unit if that is known."""
        formula = self.dataset.formula
        return self.context.response if formula is None else formula.response_title

    @property
    def is_sparse(self) -> bool:
        """Whether there are few enough points to draw their widths."""
        return len(self.row_indices) <= MAX_SPARSE_POINTS

    @cached_property
    def groups(self) -> list[RowGroup]:
        """One group for each cluster, then one for the flagged rows if there are any."""
        labels = self.row_details.get("cluster", np.ones(len(self.row_indices), dtype=int))
        is_flagged = np.asarray(self.row_details.get("outlier", labels == 0), dtype=bool)
        groups = []
        for index in range(self.n_clusters):
            name = f"Cluster {index + 1}" if self.n_clusters > 1 else "Observed"
            mask = (labels == index + 1) & ~is_flagged
            groups.append(RowGroup(name, mask, get_color(index), MARKERS[index % len(MARKERS)]))
        if is_flagged.any():
            color = PALETTE[1] if self.n_clusters == 1 else GREY
            groups.append(RowGroup("Flagged", is_flagged, color, _FLAGGED_MARKER))
        return groups

    def draw_points(self, ax: Axes, x: np.ndarray, y: np.ndarray) -> LegendEntries:
        """Draw a marker for each row, and return a legend entry for each group."""
        # Dense groups are interleaved, or the last one would cover the others.
        n_passes = _INTERLEAVED_PASSES if self.n_clusters > 1 and not self.is_sparse else 1
        for offset, group in product(range(n_passes), self.groups):
            indices = np.flatnonzero(group.mask)[offset::n_passes]
            ax.plot(x[indices], y[indices], group.marker, **self._get_marker_style(group))
        return [
            (Line2D([], [], color=color, marker=marker, markersize=5, linestyle=""), name)
            for name, _, color, marker in self.groups
        ]

    def _get_marker_style(self, group: RowGroup) -> dict[str, Any]:
        size = float(np.clip(11 / len(self.row_indices) ** 0.2, 2, 5.5))
        style = {
            "color": group.color,
            "markersize": size,
            "markeredgecolor": "white",
            "markeredgewidth": 0.5,
            "zorder": 3,
        }
        if not self.is_sparse:
            style |= {"markeredgewidth": 0, "alpha": 0.55, "rasterized": True}
        if group.marker == _FLAGGED_MARKER:
            style |= {"markersize": size + 1.5, "markeredgecolor": group.color}
            style["markeredgewidth"] = 1
        return style

    def annotate_sample_size(self, ax: Axes) -> None:
        """State how many rows are drawn, if they are a sample."""
        if len(self.row_indices) == len(self.dataset):
            return
        ax.text(
            0.99,
            0.015,
            f"{len(self.row_indices):,} of {len(self.dataset):,} rows",
            transform=ax.transAxes,
            horizontalalignment="right",
            verticalalignment="bottom",
            color=GREY,
            size=get_font_size(ax, TINY_FONT_SCALE),
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
            zorder=6,
        )

    def draw_bars(
        self, ax: Axes, positions: np.ndarray, numbers: FuzzyArray, vertical: bool = True
    ) -> None:
        """Draw a thick bar across each number's inner layer, and a thin one across its outer."""
        if not self.is_sparse or numbers.kind.is_crisp:
            return
        draw_lines: Any = ax.vlines if vertical else ax.hlines
        intensity = float(np.clip(40 / len(self.row_indices), 0.4, 1))
        linewidths = (1.8, 0.7) if numbers.kind.layers == 2 else (1.1,)
        for layer, linewidth in enumerate(linewidths):
            low, high = compute_bounds(numbers, outer=layer > 0)
            style = {"linewidth": linewidth * intensity, "alpha": 0.75 * intensity, "zorder": 2}
            for _, mask, color, _ in self.groups:
                draw_lines(positions[mask], low[mask], high[mask], color=color, **style)


def drop_single_entry(entries: LegendEntries) -> LegendEntries:
    """A single group of points needs no legend entry."""
    return entries if len(entries) > 1 else []


def format_input_axis(ax: Axes, dataset: InMemoryDataset, name: str) -> None:
    """Label the ticks of the x axis as dates, if the input `name` holds dates."""
    if dataset.formula is not None and name in dataset.formula.date_columns:
        locator = AutoDateLocator(minticks=3, maxticks=8)  # its unit is also days since 1970
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, usetex=False))


def compute_bounds(numbers: FuzzyArray, outer: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the core plus one spread. Unlike the support, it is finite for Gaussian sides."""
    left, right = numbers.spreads(outer)
    return numbers.center - numbers.core - left, numbers.center + numbers.core + right
