"""A figure of a report, and its image formats.

The style is set on each artist. matplotlib's `rcParams` and the warning filters are shared by all
threads, so they are never modified.
"""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

type ImageFormat = Literal["svg", "png", "pdf"]

FIGURE_WIDTH_INCHES = 5.2
DEFAULT_HEIGHT_INCHES = 3.7
PRINT_DPI = 600
_FONT_SIZE = 10
_LINE_WIDTH = 0.7
# In order of preference. The last has a placeholder for every character, and matplotlib does not
# warn of missing glyphs if it is listed explicitly.
_FONT_FAMILIES = (
    "DejaVu Sans",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
    "Arial Unicode MS",
    "Last Resort High-Efficiency",
)
# Without timestamps, equal figures give equal bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
_RANDOM_SVG_ID = re.compile(r'(?:(?<=id=")|(?<=href="#)|(?<=url\(#))\w*?[0-9a-f]{10}\b')


@dataclass(frozen=True, eq=False)
class ReportFigure:
    """A drawn figure. `key` is stable, and `title` and `caption` are only for display."""

    key: str
    title: str
    caption: str
    figure: Figure
    _lock: Lock = field(default_factory=Lock, repr=False)  # savefig modifies the figure's dpi

    def render(self, image_format: ImageFormat, dpi: int = 200) -> bytes:
        """Return an image file's content. In SVG and PDF, `dpi` applies only to dense markers."""
        buffer = io.BytesIO()
        with self._lock:
            self.figure.savefig(
                buffer,
                format=image_format,
                dpi=dpi,
                facecolor="white",
                transparent=False,
                metadata=_METADATA[image_format],
            )
        return buffer.getvalue()


def draw_figure(
    key: str,
    title: str,
    caption: str,
    draw: Callable[[Axes], Any],
    height: float = DEFAULT_HEIGHT_INCHES,
) -> ReportFigure:
    """Call `draw` on the axes of a new figure, which is not registered with pyplot."""
    figure = Figure((FIGURE_WIDTH_INCHES, height), dpi=100, layout="constrained")
    _TextSVGCanvas(figure)
    ax = figure.add_subplot(facecolor="white")
    _set_axes_style(ax)
    draw(ax)
    for text in figure.findobj(Text):
        text.set(usetex=False, fontfamily=_list_font_families())
    if (legend := ax.get_legend()) is not None:
        for text in legend.get_texts():
            text.set_color("black")
    # A fixed layout is the same in every format, and in every call of `render`.
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    return ReportFigure(key, title, caption, figure)


def _set_axes_style(ax: Axes) -> None:
    ax.grid(False)
    ax.spines[:].set(linewidth=_LINE_WIDTH, edgecolor="black")
    ax.tick_params(labelsize=_FONT_SIZE, colors="black")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(ScalarFormatter(usetex=False, useMathText=False))
        axis.label.set(size=_FONT_SIZE, color="black")
        axis.get_offset_text().set(size=_FONT_SIZE, color="black")


@cache
def _list_font_families() -> tuple[str, ...]:
    installed = set(fontManager.get_font_names())
    return tuple(family for family in _FONT_FAMILIES if family in installed)


class _TextSVGRenderer(RendererSVG):
    """Writes text elements, not outlines, so that the browser supplies a font for any script."""

    def draw_text(  # type: ignore[override]
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, **options: Any
    ) -> None:
        # The public equivalent is rcParams["svg.fonttype"], which is global.
        prop = prop.copy()
        prop.set_family([_FONT_FAMILIES[0], "sans-serif"])
        self._draw_text_as_text(  # type: ignore[attr-defined]
            gc, x, y, s, prop, angle, options["ismath"], options.get("mtext")
        )


class _TextSVGCanvas(FigureCanvasSVG):
    def print_svg(self, filename: Any, *, metadata: Any = None, **_: Any) -> None:
        """Write to the binary stream `filename`."""
        figure = self.figure
        raster_dpi = figure.dpi
        figure.dpi = 72  # the unit of SVG is the point; savefig restores the value
        width, height = figure.get_size_inches()
        buffer = io.StringIO()
        vector_renderer = _TextSVGRenderer(
            72 * width, 72 * height, buffer, image_dpi=raster_dpi, metadata=metadata
        )
        renderer: Any = MixedModeRenderer(figure, width, height, raster_dpi, vector_renderer)
        figure.draw(renderer)
        renderer.finalize()
        filename.write(_renumber_ids(buffer.getvalue()).encode())


def _renumber_ids(svg: str) -> str:
    """Replace matplotlib's random element ids with sequential ones."""
    new_ids: dict[str, str] = {}

    def replace_id(match: re.Match[str]) -> str:
        return new_ids.setdefault(match[0], f"element{len(new_ids)}")

    # Only inside tags: the text between them is the user's.
    return re.sub(r"<[^!>][^>]*>", lambda tag: _RANDOM_SVG_ID.sub(replace_id, tag[0]), svg)
