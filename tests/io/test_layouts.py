"""Subtotals, row names, missing headers, and cells whose stored value is not the shown one."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from odf import opendocument, text
from odf import table as odf_table

from fuzzyfit.errors import FitWarning, InputError
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.table import ReadOptions

SUBTOTALS_PATH = Path(__file__).parent / "data" / "subtotals.csv"
NO_HEADER = ReadOptions(header=False)


def read_text(content, columns, options=None, **keywords):
    return read_table(io.StringIO(content), columns, options or ReadOptions(), **keywords)


def get_error(data, columns, **keywords):
    with pytest.raises(InputError) as error:
        read_table(io.StringIO(data) if isinstance(data, str) else data, columns, **keywords)
    return error.value


@pytest.mark.parametrize("has_grand_total", [True, False])
@pytest.mark.parametrize("label", [None, "Subtotal", "Total"])
def test_read_table_subtotals(label, has_grand_total):
    frame = pd.read_csv(SUBTOTALS_PATH).iloc[: None if has_grand_total else -1]
    total_mask = frame.site.str.contains("Total")
    if label:
        frame.loc[total_mask, "site"] = label
    content = frame.to_csv(index=False)
    error = get_error(content, ["x", "c"])
    assert error.code == "ambiguous_total_row"
    assert "row 10" in str(error)
    table = read_text(content, ["x", "c"], ReadOptions(total_row="drop"))
    assert table.frame.x.tolist() == frame.x[~total_mask].tolist()
    assert len(read_text(content, ["x"], ReadOptions(total_row="keep")).frame) == len(frame)


@pytest.mark.parametrize("seed", range(20))
def test_read_table_ratings_are_not_subtotals(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(1, 6, (30, 2)), columns=["x", "y"])
    frame["rating"] = [*rng.choice(["poor", "average", "good"], 29), "good"]
    assert len(read_text(frame.to_csv(index=False), ["x", "y"]).frame) == 30


@pytest.mark.parametrize(
    "content",
    [
        '"x" "y"\n"1" 1.5 3\n"2" 2.5 5\n',
        '"x","y"\n"north",1.5,3\n"south",2.5,5\n',
        "x\ty\n1\t1.5\t3\n2\t2.5\t5\n",
    ],
)
def test_read_table_row_names(content):
    table = read_text(content, ["x", "y"])
    assert table.frame.to_dict("list") == {"x": [1.5, 2.5], "y": [3, 5]}
    assert [note.code for note in table.notes] == ["row_names"]


def test_read_table_decimal_comma_is_not_row_name():
    assert get_error("x,y\n1,2,5\n2,3,5\n", ["x", "y"]).code == "ragged_row"


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("row_count", [3, 9000])
def test_read_table_without_header(separator, row_count):
    content = "".join(f"clay{separator}{row}.5{separator}2\n" for row in range(row_count))
    error = get_error(content, ["x", "y"])
    assert (error.code, error.values["option"]) == ("missing_header", "header")
    frame = read_text(content, ["A", "B"], NO_HEADER).frame
    assert frame.B.to_dict() == {row + 1: row + 0.5 for row in range(row_count)}


def test_read_table_workbook_without_header(tmp_path):
    pd.DataFrame([[1, 2], [3, 4]]).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    assert get_error(tmp_path / "a.xlsx", ["A", "B"]).code == "missing_header"
    assert read_table(tmp_path / "a.xlsx", ["B"], NO_HEADER).frame.B.to_dict() == {1: 2, 2: 4}


def test_read_table_dash_in_first_row():
    error = get_error("name,x\nPlot one,-\nPlot two,2\nPlot three,3\n", ["x"], keep_original=True)
    assert error.code == "invalid_number"
    assert "row 2" in str(error)
    for units in ("cm,-", ",-", "-,-"):
        assert read_text(f"depth,x\n{units}\n10,2\n20,3\n", ["x"]).frame.x.tolist() == [2, 3]


@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
def test_read_table_uncalculated_formula(engine, tmp_path):
    path = tmp_path / "a.xlsx"
    pd.DataFrame({"x": [1, 2], "s": [0.5, "=0.1*A3"]}).to_excel(path, index=False, engine=engine)
    error = get_error(path, ["x", "s"])
    assert error.code == "uncalculated_formula"
    assert "B3" in str(error)
    assert read_table(path, ["x"], keep_original=True).original.s.tolist() == [0.5, "=0.1*A3"]


def test_read_table_calculated_zero(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "s")
        sheet.write_formula("A2", "=1-1", value=0)
        sheet.write_formula("A3", "=1+1", value=2)
    assert read_table(tmp_path / "a.xlsx", ["s"]).frame.s.tolist() == [0, 2]


def test_read_table_zero_padding(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["zip", "code", "x"])
        sheet.write_column("A2", [123, 123456], workbook.add_format({"num_format": "00000"}))
        sheet.write_column("B2", [7, 1234], workbook.add_format({"num_format": r"00\-00"}))
        sheet.write_column("C2", [1, 2], workbook.add_format({"num_format": "00"}))
    table = read_table(tmp_path / "a.xlsx", ["x"], keep_original=True)
    assert table.original.zip.tolist() == ["00123", "123456"]
    assert table.original.code.tolist() == ["00-07", "12-34"]
    assert table.frame.x.tolist() == [1, 2]


def test_read_table_ods_error_stored_as_float(tmp_path):
    sheet = odf_table.Table(name="data")
    for shown, value in [("x", None), ("1", 1), ("#DIV/0!", 0), ("3", 3)]:
        stored = (
            {"valuetype": "string"} if value is None else {"valuetype": "float", "value": value}
        )
        cell = odf_table.TableCell(**stored)
        cell.addElement(text.P(text=shown))
        row = odf_table.TableRow()
        row.addElement(odf_table.TableCell(numbercolumnsrepeated=2))
        row.addElement(cell)
        sheet.addElement(row)
    document = opendocument.OpenDocumentSpreadsheet()
    document.spreadsheet.addElement(sheet)
    document.save(tmp_path / "a.ods")
    assert "row 3: column 'x' has '#DIV/0!'" in str(get_error(tmp_path / "a.ods", ["x"]))


def test_read_table_cell_merged_over_rows_and_columns(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["x", "low", "high"], [1, 5], [2], [3, 6, 7], ["Source: our own plots"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:C3")
    workbook.active.merge_cells("A5:C6")
    workbook.save(tmp_path / "a.xlsx")
    frame = read_table(tmp_path / "a.xlsx", ["x", "low", "high"]).frame
    assert frame.to_numpy().tolist() == [[1, 5, 5], [2, 5, 5], [3, 6, 7]]


@pytest.mark.parametrize("row_count", [1, 3])
def test_read_table_dash_for_prediction(row_count):
    text_lines = ["name,x", "Plot one,-", "Plot two,2", "Plot three,3"][: row_count + 1]
    with pytest.warns(FitWarning, match="row 2"):
        table = read_text("\n".join(text_lines), ["x"], numeric=["x"], keep_original=True)
    np.testing.assert_array_equal(table.frame.x, [np.nan, 2, 3][:row_count])
    assert table.original.x.tolist() == ["-", "2", "3"][:row_count]
