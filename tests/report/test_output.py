import shutil
import subprocess

import docx
import pytest
from matplotlib.image import imread

import fuzzyfit as ff
from fuzzyfit.analysis.bootstrap import run_bootstrap
from fuzzyfit.analysis.diagnostics import run_diagnostics
from fuzzyfit.io import atomic
from fuzzyfit.report.comparison_report import build_comparison_report
from fuzzyfit.report.fit_report import build_fit_report
from fuzzyfit.report.html_page import render_html_report
from fuzzyfit.report.output import (
    check_figure_directory,
    check_report_path,
    write_figures,
    write_report,
)
from fuzzyfit.summary.sections import TableSection


@pytest.fixture(scope="module")
def report(special_fit):
    estimator, dataset, _ = special_fit
    diagnostics = run_diagnostics(*special_fit, 0, run_bootstrap(estimator, dataset, 10))
    return build_fit_report(diagnostics, "fuzzyfit fit \x1b[31m\n  --seed 0", 0)


@pytest.fixture(scope="module")
def comparison_report():
    formula = "spreads(cec, cec_inner) ~ sand + om"
    comparison = ff.compare(formula, ff.datasets.load_soil(), ["diamond", "least-squares"])
    return build_comparison_report(comparison, "", 0)


@pytest.fixture(scope="module")
def word_paths(report, comparison_report, tmp_path_factory):
    directory = tmp_path_factory.mktemp("word")
    write_report(report, directory / "fit.DOCX")
    write_report(comparison_report, directory / "comparison.docx")
    return [directory / "fit.DOCX", directory / "comparison.docx"]


def test_word_report_structure(report, word_paths, special_names):
    document = docx.Document(word_paths[0])

    def get_texts(style):
        return [item.text for item in document.paragraphs if item.style.name == style]

    assert get_texts("Title") == [report.title]
    assert get_texts("Heading 1")[:3] == ["Findings", "Plots", "Coefficients"]
    assert len(document.inline_shapes) == len(report.figures)
    assert len(get_texts("Caption")) == len(report.figures) + len(document.tables)
    assert all(table.rows[0]._tr.xpath("w:trPr/w:tblHeader") for table in document.tables)
    tables = [
        [[cell.text for cell in row.cells] for row in table.rows] for table in document.tables
    ]
    for section in report.sections:
        for item in section.content:
            assert not isinstance(item, TableSection) or [item.header, *item.cells] in tables
    assert set(special_names) <= {row[0] for row in tables[0]}
    assert r"fuzzyfit fit \x1b[31m" in get_texts("Code")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_word_report_converts_to_pdf(word_paths, convert_with_libreoffice):
    fit_text, comparison_text = (
        subprocess.check_output(["pdftotext", path, "-"], text=True)
        for path in convert_with_libreoffice(word_paths, "pdf")
    )
    assert "Table 1. Estimates, with 95% intervals" in fit_text
    assert "<script>" in fit_text
    assert "Figure 1. Error on held-out rows" in comparison_text


def test_write_report_html(comparison_report, tmp_path):
    write_report(comparison_report, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == render_html_report(
        comparison_report
    )


@pytest.mark.parametrize("name", ["report.pdf", "report.doc", "report.xlsx"])
def test_check_report_path_unknown_suffix(name, tmp_path):
    with pytest.raises(ff.InputError, match=r"\.html or \.docx") as error:
        check_report_path(tmp_path / name)
    assert error.value.code == "unknown_report_format"
    assert not any(tmp_path.iterdir())


def test_write_figures_pdf_and_png(comparison_report, tmp_path):
    (figure,) = comparison_report.figures
    figure = type(figure)("fit-../mg/kg", "", "", figure.figure)
    pdf_path, png_path = write_figures([figure], tmp_path / "figures")
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == [
        "01-fit-mg-kg.pdf",
        "01-fit-mg-kg.png",
    ]
    assert pdf_path.read_bytes().startswith(b"%PDF")
    assert imread(png_path).shape[1] == 5.2 * 600


def test_write_figures_failure_leaves_no_files(comparison_report, tmp_path, monkeypatch):
    def fail_to_sync(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", fail_to_sync)
    with pytest.raises(ff.InputError, match="No space left"):
        write_figures(comparison_report.figures, tmp_path / "figures")
    assert not any(tmp_path.iterdir())


def test_check_figure_directory_invalid(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ff.InputError, match="not a directory"):
        check_figure_directory(tmp_path / "file")
    with pytest.raises(ff.InputError, match="does not exist"):
        check_figure_directory(tmp_path / "missing" / "figures")
