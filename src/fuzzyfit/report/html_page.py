"""A report as one HTML file, with inline styles and images and no script."""

import base64
from importlib.resources import files

from jinja2 import Environment
from markupsafe import Markup

from fuzzyfit.report.figure import ReportFigure
from fuzzyfit.report.record import Content, Report
from fuzzyfit.summary.html import escape_html, render_html_section
from fuzzyfit.summary.sections import escape_control_characters
from fuzzyfit.version import __version__


def render_html_report(report: Report) -> str:
    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["escape_controls"] = escape_control_characters
    environment.filters["escape_text"] = lambda text: Markup(escape_html(text))
    environment.filters["render_content"] = lambda content: Markup(render_html_content(content))
    environment.filters["encode_data_uri"] = encode_data_uri
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report, version=__version__)


def render_html_content(content: Content) -> str:
    """Render the content of one section as an HTML fragment."""
    return "\n".join(
        f"<p>{escape_html(item)}</p>" if isinstance(item, str) else render_html_section(item)
        for item in content
    )


def encode_data_uri(figure: ReportFigure) -> str:
    """Return the `src` of an image element that shows `figure`."""
    encoded = base64.b64encode(figure.render("svg")).decode()
    return f"data:image/svg+xml;base64,{encoded}"
