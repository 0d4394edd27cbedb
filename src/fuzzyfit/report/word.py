"""A report as a Word document, with real tables, numbered captions and heading styles."""

import io
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Cm, Pt, RGBColor

from fuzzyfit.report.figure import PRINT_DPI, ReportFigure
from fuzzyfit.report.record import Content, Report
from fuzzyfit.summary.sections import (
    EquationSection,
    KeyValueSection,
    NoteSection,
    TableSection,
    escape_control_characters,
)
from fuzzyfit.version import __version__

_PAGE_WIDTH_CM = 21.0  # A4
_PAGE_HEIGHT_CM = 29.7
_MARGIN_CM = 2.2
_TEXT_WIDTH_CM = _PAGE_WIDTH_CM - 2 * _MARGIN_CM
_FIGURE_WIDTH_CM = 13.0
_CHARACTER_WIDTH_CM = 0.17  # in a table
_BOLD_WIDTH_FACTOR = 1.3
_CELL_PADDING_CM = 0.45
_MAX_UNSPLIT_TABLE_ROWS = 15
_MAX_PROPERTY_LENGTH = 255
_ACCENT_COLOR = RGBColor(0x00, 0x4A, 0x75)
_NOTE_COLOR = RGBColor(0x50, 0x5B, 0x66)
_TABLE_STYLE = "Results"
# Horizontal rules at the top, below the header and at the bottom, as in journals.
_TABLE_STYLE_XML = f"""
<w:style {nsdecls("w")} w:type="table" w:customStyle="1" w:styleId="{_TABLE_STYLE}">
  <w:name w:val="{_TABLE_STYLE}"/>
  <w:basedOn w:val="TableNormal"/>
  <w:tblPr><w:tblBorders>
    <w:top w:val="single" w:sz="8" w:color="000000"/>
    <w:bottom w:val="single" w:sz="8" w:color="000000"/>
  </w:tblBorders></w:tblPr>
  <w:tblStylePr w:type="firstRow"><w:tcPr><w:tcBorders>
    <w:bottom w:val="single" w:sz="4" w:color="000000"/>
  </w:tcBorders></w:tcPr></w:tblStylePr>
</w:style>"""


def render_word_report(report: Report) -> bytes:
    """Return the content of a .docx file."""
    writer = _WordWriter()
    writer.add_title(report)
    writer.add_paragraph("Findings", "Heading 1")
    for finding in report.findings:
        writer.add_paragraph(finding.heading, "Heading 2")
        writer.add_content(finding.content)
    if report.figures:
        writer.add_paragraph("Plots", "Heading 1")
    for figure in report.figures:
        writer.add_figure(figure)
    for section in report.sections:
        writer.add_paragraph(section.heading, "Heading 1")
        writer.add_content(section.content)
    writer.add_paragraph("Reproducing this report", "Heading 1")
    for text_line in report.command.splitlines():
        writer.add_paragraph(text_line, "Code")
    seed = "" if report.seed is None else f", with the seed {report.seed}"
    writer.add_paragraph(f"Made with fuzzyfit {__version__}{seed}.")
    buffer = io.BytesIO()
    writer.document.save(buffer)
    return buffer.getvalue()


class _WordWriter:
    def __init__(self) -> None:
        self.document: Any = docx.Document()
        self._caption_counts = {"Figure": 0, "Table": 0}
        _define_styles(self.document.styles)
        _set_up_page(self.document.sections[0])

    def add_title(self, report: Report) -> None:
        properties = self.document.core_properties
        properties.title = escape_control_characters(report.title)[:_MAX_PROPERTY_LENGTH]
        properties.author = ""
        properties.comments = f"Made with fuzzyfit {__version__}"
        self.add_paragraph(report.title, "Title")
        if report.formula:
            self.add_paragraph(report.formula, "Code")
        self.add_paragraph(report.subtitle, "Note")

    def add_paragraph(self, text: str, style: str = "Normal") -> Any:
        return self.document.add_paragraph(escape_control_characters(text), style)

    def add_content(self, content: Content) -> None:
        for item in content:
            match item:
                case str():
                    self.add_paragraph(item)
                case EquationSection():
                    self._add_equations(item)
                case TableSection(title, header, cells, is_numeric):
                    self._add_caption("Table", title).paragraph_format.keep_with_next = True
                    self._add_table([header, *cells], is_numeric)
                case KeyValueSection(entries):
                    self._add_caption("Table", "Summary").paragraph_format.keep_with_next = True
                    rows = [["Item", "Value", "Remark"], *map(list, entries)]
                    self._add_table(rows, [False] * 3)
                case NoteSection(notes):
                    for note in notes:
                        self.add_paragraph(note, "Note")

    def add_figure(self, figure: ReportFigure) -> None:
        paragraph = self.document.add_paragraph(style="Figure")
        image = io.BytesIO(figure.render("png", PRINT_DPI // 2))
        picture = paragraph.add_run().add_picture(image, width=Cm(_FIGURE_WIDTH_CM))
        picture._inline.docPr.set("descr", escape_control_characters(figure.title))  # alt text
        self._add_caption("Figure", f"{figure.title}. {figure.caption}")

    def _add_equations(self, section: EquationSection) -> None:
        for equation in section.equations:
            if equation.label:
                self.add_paragraph(equation.label, "Heading 3")
            for tokens in equation.text_lines:
                # No-break spaces keep each coefficient with its sign and its term.
                text = " ".join(token.replace(" ", "\xa0") for token in tokens)
                self.add_paragraph(text, "Equation")
        if section.notation:
            self.add_paragraph(section.notation, "Note")

    def _add_caption(self, label: str, text: str) -> Any:
        """The number is a field, so that Word can renumber and cross-reference it."""
        self._caption_counts[label] += 1
        paragraph = self.add_paragraph(f"{label} ", "Caption")
        _add_field(paragraph, rf"SEQ {label} \* ARABIC", str(self._caption_counts[label]))
        paragraph.add_run(f". {escape_control_characters(text)}")
        return paragraph

    def _add_table(self, rows: list[list[str]], is_numeric: list[bool]) -> None:
        """The first of `rows` is the header."""
        styles = self.document.styles
        table = self.document.add_table(0, len(is_numeric), _TABLE_STYLE)
        table.autofit = False
        for column, width in zip(table.columns, _compute_column_widths(rows)):
            column.width = Cm(width)
        # Assigning a style by name searches all styles, which is slow for thousands of cells.
        style_ids = [styles["Table Heading"].style_id, styles["Table Text"].style_id]
        for index, texts in enumerate(rows):
            row = table.add_row()
            row_properties = row._tr.get_or_add_trPr()
            row_properties.append(OxmlElement("w:cantSplit"))
            if index == 0:
                row_properties.append(OxmlElement("w:tblHeader"))  # repeats on every page
            keeps_with_next = index == 0 or index + 1 < len(rows) <= _MAX_UNSPLIT_TABLE_ROWS
            for cell, text, aligns_right in zip(row.cells, texts, is_numeric):
                paragraph = cell.paragraphs[0]
                paragraph._p.style = style_ids[min(index, 1)]
                paragraph.add_run(escape_control_characters(text))
                if aligns_right:
                    paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
                if keeps_with_next:
                    paragraph.paragraph_format.keep_with_next = True
        self.add_paragraph("", "Table Text")  # a table has no spacing of its own


def _compute_column_widths(rows: list[list[str]]) -> list[float]:
    """Return widths in cm. If the table is wider than the page, its widest columns wrap."""
    widths = []
    for heading, *cells in zip(*rows):
        heading_length = _BOLD_WIDTH_FACTOR * max(map(len, heading.split()), default=0)
        length = max([heading_length, *map(len, cells)])
        widths.append(_CELL_PADDING_CM + _CHARACTER_WIDTH_CM * (length + 1))
    remaining_width = _TEXT_WIDTH_CM
    for rank, index in enumerate(sorted(range(len(widths)), key=widths.__getitem__)):
        widths[index] = min(widths[index], remaining_width / (len(widths) - rank))
        remaining_width -= widths[index]
    return widths


def _add_field(paragraph: Any, instruction: str, current_text: str) -> None:
    field = OxmlElement("w:fldSimple", {qn("w:instr"): instruction})
    field.append(paragraph.add_run(current_text)._r)
    paragraph._p.append(field)


def _set_up_page(section: Any) -> None:
    section.page_width = Cm(_PAGE_WIDTH_CM)
    section.page_height = Cm(_PAGE_HEIGHT_CM)
    section.left_margin = section.right_margin = Cm(_MARGIN_CM)
    section.top_margin = section.bottom_margin = Cm(_MARGIN_CM)
    footer = section.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    _add_field(footer, "PAGE", "1")


def _define_styles(styles: Any) -> None:
    def define_style(name: str, size: float, before: float, after: float) -> Any:
        """Sizes and spacings are in points."""
        if name not in styles:
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
        style = styles[name]
        style.font.size = Pt(size)
        style.paragraph_format.space_before = Pt(before)
        style.paragraph_format.space_after = Pt(after)
        return style

    normal = define_style("Normal", 10.5, 0, 6)
    normal.font.name = "Calibri"
    normal.paragraph_format.line_spacing = 1.05
    define_style("Title", 20, 0, 8).font.color.rgb = _ACCENT_COLOR
    define_style("Heading 1", 14, 16, 4).font.color.rgb = _ACCENT_COLOR
    define_style("Heading 2", 11.5, 10, 2).font.color.rgb = _ACCENT_COLOR
    define_style("Heading 3", 10.5, 6, 2).font.color.rgb = _NOTE_COLOR
    define_style("Note", 9, 0, 4).font.color.rgb = _NOTE_COLOR
    define_style("Code", 9, 0, 4).font.name = "Courier New"
    define_style("Table Text", 9, 1, 1)
    define_style("Table Heading", 9, 2, 2).font.bold = True
    figure_format = define_style("Figure", 10.5, 12, 0).paragraph_format
    figure_format.keep_with_next = True
    figure_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    caption = define_style("Caption", 9, 8, 6)
    caption.font.bold = False
    caption.font.color.rgb = RGBColor(0, 0, 0)
    equation_format = define_style("Equation", 10, 0, 3).paragraph_format
    equation_format.left_indent = Cm(1.2)
    equation_format.first_line_indent = Cm(-0.7)
    styles.element.append(parse_xml(_TABLE_STYLE_XML))
