from pathlib import Path

import docx
import openpyxl
import pytest

FORMULA = "spreads(cec, cec_inner) ~ sand + om"
FIT = ("fit", "soil.csv", FORMULA, "--method", "least-squares")


def test_fit_writes_documents(run_command):
    outputs = "--report", "report.docx", "--figures", "figures", "--calculator", "calculator.xlsx"
    assert run_command(*FIT, *outputs).status == 0
    document = docx.Document("report.docx")
    assert document.tables
    for suffix in ("pdf", "png"):
        assert len([*Path("figures").glob(f"*.{suffix}")]) == len(document.inline_shapes) > 3
    workbook = openpyxl.load_workbook("calculator.xlsx")
    assert any(cell.data_type == "f" for sheet in workbook for row in sheet for cell in row)


def test_compare_writes_documents(run_command):
    options = "--methods", "least-squares,robust", "--report", "r.docx", "--figures", "figures"
    assert run_command("compare", "soil.csv", FORMULA, *options).status == 0
    assert len([*Path("figures").glob("*.pdf")]) == len(docx.Document("r.docx").inline_shapes) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--calculator", "calculator.csv"), ".xlsx"),
        (("--figures", "soil.csv"), "not a directory"),
        (("--importance", "--format", "csv"), "only the coefficients"),
        (("--figures", "results", "--rows", "results"), "other output"),
        (("--method", "ensemble", "--calculator", "calculator.xlsx"), "calculator"),
    ],
)
def test_refused_document_writes_nothing(run_command, options, expected):
    files = set(Path().iterdir())
    status, _, err = run_command(*FIT, "--save", "model.json", *options)
    assert status == 2
    assert expected in err
    assert set(Path().iterdir()) == files
