"""A summary as LaTeX that needs no package, and works alone or inside a paper."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate, groupby
from math import ceil

from fuzzyfit.summary.sections import (
    EquationSection,
    KeyValueSection,
    NoteSection,
    Section,
    SummaryContent,
    TableSection,
    build_sections,
    escape_control_characters,
)

_OPENING = r"""% Compile this file alone, or \input it into a paper.
\ifdefined\section \def\fuzzyfitend{}\else
  \documentclass{article}\textwidth=16cm \oddsidemargin=0cm
  \begin{document}\def\fuzzyfitend{\end{document}}\fi"""
_OTHER_SCRIPTS = r"""% pdfLaTeX has no font for some names, and spells their letters out.
% XeLaTeX and LuaLaTeX print them as they are, in the font of your document.
\ifdefined\Umathchar \providecommand\fuzzyfitname[2]{#1}\else
  \providecommand\fuzzyfitname[2]{#2}\fi"""
_LINES_PER_PAGE = 36
# Widths are counted in digits, for the article class.
_LINE_WIDTH = 74
_COLUMN_PADDING = 2.2
_MIN_WRAPPED_WIDTH = 18
_LONG_WORD = re.compile(r"\S{17,}")
_WORD_SEGMENT = re.compile(r"[^_,:(\[/]{0,11}.")
_BREAK = "\0"  # marks where a long word may break; escaping leaves none in a name

# fmt: off
_SYMBOLS = {
    **{sign: f"\\{sign}" for sign in "%&$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    **{sign: f"${sign}$" for sign in "<>|"},
    "\\": r"\textbackslash{}", "~": r"$\sim$", "^": r"\^{}", '"': r"\texttt{\char34}",
    "ı": r"{\i}", "ß": r"{\ss}", "ø": r"{\o}", "Ø": r"{\O}", "ł": r"{\l}", "Ł": r"{\L}",
    "æ": r"{\ae}", "Æ": r"{\AE}", "œ": r"{\oe}", "Œ": r"{\OE}", "\xa0": "~",
    _BREAK: r"\allowbreak{}",
    "±": r"$\pm$", "×": r"$\times$", "·": r"$\cdot$", "°": r"$^\circ$", "µ": r"$\mu$", "−": "$-$",
    "≤": r"$\le$", "≥": r"$\ge$", "–": "--", "—": "---", "…": r"\dots{}", "⁻": "$^-$", "⁺": "$^+$",
    "‘": "{`}", "’": "'", "“": "``", "”": "''",
    **{sign: f"$^{digit}$" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{sign: f"$_{digit}$" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{
        letter: f"$\\{name}$" for letter, name in zip(
            "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
            re.findall(r"\w+", """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu
            nu xi pi rho sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma
            Phi Psi Omega"""),
        )
    },
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
                    "`'^~=u.\"rHvc"))
# fmt: on


def render_latex(summary: SummaryContent) -> str:
    sections = build_sections(summary, coefficients=True)
    blocks = ["\n".join(_render_section(section)) for section in sections]
    body = "\n\n".join([_render_heading(summary.title, r"\large"), *blocks])
    preamble = [_OPENING, _OTHER_SCRIPTS] if r"\fuzzyfitname" in body else [_OPENING]
    start = r"\begingroup\parindent=0pt \parskip=6pt \tabcolsep=5pt \raggedright"
    return "\n".join([*preamble, start, "", body, "", r"\endgroup\fuzzyfitend", ""])


def escape_latex(text: str, breakable: bool = True) -> str:
    text = unicodedata.normalize("NFC", escape_control_characters(text))
    if breakable:
        text = _LONG_WORD.sub(lambda word: _BREAK.join(_WORD_SEGMENT.findall(word[0])), text)
    segments = []
    for is_printable, run in groupby(text, _is_printable):
        letters = "".join(run)
        if is_printable:
            segments.append("".join(map(_encode_letter, letters)))
        else:
            spelling = r"-\allowbreak ".join(map(_get_letter_name, letters))
            segments.append(rf"\fuzzyfitname{{{letters}}}{{[{spelling}]}}")
    return re.sub(r"(?<![^ (])-(?=[\d ])", "$-$", "".join(segments))


def _is_printable(letter: str) -> bool:
    return bool(_encode_letter(letter))


def _encode_letter(letter: str) -> str:
    """Return how plain pdfLaTeX writes one letter, or "" if it cannot."""
    if letter in _SYMBOLS or letter.isascii():
        return _SYMBOLS.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        base = r"\i" if base == "i" else base
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return ""


def _get_letter_name(letter: str) -> str:
    name = unicodedata.name(letter, f"U+{ord(letter):04X}")
    return re.split("LETTER |DIGIT |IDEOGRAPH-", name)[-1].lower()


def _render_heading(text: str, size: str = "") -> str:
    return rf"\medskip{{{size}\bfseries {escape_latex(text)}\par}}\nopagebreak"


def _render_section(section: Section) -> Iterator[str]:
    match section:
        case KeyValueSection(entries):
            rows = [
                [label, f"{value} ({remark})" if remark else value]
                for label, value, remark in entries
            ]
            yield from _render_tables(["", ""], rows, [False, False])
        case EquationSection(equations, notation):
            yield _render_heading("Equations")
            for equation in equations:
                label = rf"\textit{{{escape_latex(equation.label)}:}} " if equation.label else ""
                texts = (escape_latex(" ".join(tokens)) for tokens in equation.text_lines)
                body = "\\newline\n".join(texts)
                yield rf"\hangindent=2em {label}{body}\par"
            yield escape_latex(notation)
        case TableSection(title, header, cells, is_numeric):
            yield _render_heading(title)
            yield from _render_tables(header, cells, is_numeric)
        case NoteSection(notes):
            yield _render_heading("Notes")
            yield from (rf"{escape_latex(note)}\par" for note in notes)


def _render_tables(
    header: list[str], rows: list[list[str]], is_numeric: list[bool]
) -> Iterator[str]:
    """Split one table into as many as keep within the page's width and height."""
    # A heading of several words takes two lines, which keeps its column narrow.
    split_header = zip(*(name.rpartition(" ")[::2] for name in header))
    header_rows = [list(cells) for cells in split_header if any(cells)]
    widths = [max(map(_estimate_width, cells)) for cells in zip(*header_rows, *rows)]
    for columns in _group_columns(widths, is_numeric):
        wrapped = _find_wrapped_widths({column: widths[column] for column in columns})
        specification = "".join(
            rf"p{{{wrapped[column] / _LINE_WIDTH:.2f}\linewidth}}"
            if column in wrapped
            else ("r" if is_numeric[column] else "l")
            for column in columns
        )
        head = [_render_row(cells, columns, wrapped) for cells in header_rows]
        if head:
            head.append(r"\hline")
        bottoms = accumulate(_estimate_height(row, wrapped) for row in rows)
        pages = groupby(zip(bottoms, rows), lambda pair: (pair[0] - 1) // _LINES_PER_PAGE)
        for _, page in pages:
            yield rf"{{\small\begin{{tabular}}{{{specification}}}\hline"
            yield from head
            yield from (_render_row(row, columns, wrapped) for _, row in page)
            yield r"\hline\end{tabular}\par}"


def _render_row(cells: list[str], columns: list[int], wrapped: dict[int, float]) -> str:
    texts = (escape_latex(cells[column], breakable=column in wrapped) for column in columns)
    return " & ".join(texts) + r" \\"


def _estimate_height(cells: list[str], wrapped: dict[int, float]) -> int:
    # Ragged breaks waste about a third of a wrapped line.
    heights = (1.3 * _estimate_width(cells[column]) / width for column, width in wrapped.items())
    return max([1, *map(ceil, heights)])


def _estimate_width(text: str) -> float:
    """Return at least the printed width, with the letters that pdfLaTeX spells out."""
    return sum(
        (1.7 if letter.isupper() or letter in "mw%&+=<>" else 1)
        if _is_printable(letter)
        else len(_get_letter_name(letter)) + 2
        for letter in text
    )


def _group_columns(widths: list[float], is_numeric: list[bool]) -> list[list[int]]:
    """Group the columns so that each group fits a line, and repeats those that name the rows."""
    min_widths = [min(width, _MIN_WRAPPED_WIDTH) + _COLUMN_PADDING for width in widths]
    key_columns = [0] if len(widths) < 2 or is_numeric[1] else [0, 1]
    groups = [list(key_columns)]
    for column in range(len(key_columns), len(widths)):
        if sum(min_widths[index] for index in [*groups[-1], column]) > _LINE_WIDTH:
            groups.append(list(key_columns))
        groups[-1].append(column)
    return groups


def _find_wrapped_widths(widths: dict[int, float]) -> dict[int, float]:
    """Return the columns that must wrap. They divide what the others leave equally."""
    available = _LINE_WIDTH - _COLUMN_PADDING * len(widths)
    pending = sorted(widths, key=widths.__getitem__)
    while pending and widths[pending[0]] <= available / len(pending):
        available -= widths[pending.pop(0)]
    return {column: available / len(pending) - 0.4 for column in pending}  # 0.4 is for rounding
