"""Reading workbooks and Parquet. The workbooks come from libraries other than the reader's."""

import datetime

import openpyxl
import pandas as pd
import pytest
import xlwt

from fuzzyfit.errors import InputError, Option
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.table import ReadOptions

IRREGULAR_ROWS = [
    [None] * 4,
    [None, "Field trial", None, None],
    [None, "Site", "X ", 2020],
    [None, None, "m", "kg"],
    [None, "A", 1.125, 10],
    [None] * 4,
    [None, 7, "−2,25", 20],
    [None, "A", None, "45"],
]


def write_workbook(path, **sheets):
    if path.suffix == ".xls":
        workbook = xlwt.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.add_sheet(name)
            for row_index, row in enumerate(rows):
                for column_index, cell in enumerate(row):
                    sheet.write(row_index, column_index, cell)
        workbook.save(path)
        return path
    with pd.ExcelWriter(path, engine="odf" if path.suffix == ".ods" else "openpyxl") as writer:
        for name, rows in sheets.items():
            frame = pd.DataFrame(rows, dtype=object)
            frame.to_excel(writer, sheet_name=name, header=False, index=False)
    return path


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_read_workbook_irregular_layout(tmp_path, suffix):
    path = write_workbook(
        tmp_path / f"book{suffix}", about=[["Notes"]], empty=[], data=IRREGULAR_ROWS
    )
    table = read_table(path, ["site", "x", "2020"], text=["site"], keep_original=True)
    assert table.frame.index.tolist() == [5, 7, 8]
    assert table.frame.x.fillna(0).tolist() == [1.125, -2.25, 0]
    assert table.frame["2020"].tolist() == [10, 20, 45]
    assert table.frame.site.tolist() == ["A", "7", "A"]
    assert table.original.loc[7].to_dict() == {"Site": 7, "X ": "−2,25", "2020": 20}


def test_read_workbook_ambiguous_sheet(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", May=[["x"], [1]], June=[["x"], [2]])
    with pytest.raises(InputError, match="'May' and 'June'") as caught:
        read_table(path, ["x"])
    assert Option("sheet") in caught.value.message.parts
    assert caught.value.code == "ambiguous_sheet"
    assert caught.value.values == {"option": "sheet", "choices": ("May", "June")}
    for sheet in ("june", 2, "2"):
        assert read_table(path, ["x"], ReadOptions(sheet=sheet)).frame.x.tolist() == [2]
    with pytest.raises(InputError, match="Did you mean 'June'") as caught:
        read_table(path, ["x"], ReadOptions(sheet="Juni"))
    assert caught.value.code == "unknown_sheet"
    assert caught.value.values == {"option": "sheet", "choices": ("May", "June")}


@pytest.mark.parametrize("cell", ["#DIV/0!", datetime.date(2024, 5, 1)])
def test_read_workbook_error_or_date_in_numeric_column(tmp_path, cell):
    path = write_workbook(tmp_path / "book.xlsx", data=[["x", "y"], [1, 1], ["#N/A", 2], [cell, 3]])
    with pytest.raises(InputError, match=f"row 4: column 'x' has '{cell}"):
        read_table(path, ["x", "y"])


def test_read_workbook_vertically_merged_cell(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["site", "x"], ["A", 1], [None, 2], ["B", 5]]:
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx", ["site"]).frame.site.tolist() == ["A", "A", "B"]


def test_read_workbook_sheet_too_large(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "x"
    workbook.active["XFD1048576"] = "text"
    workbook.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="cell far from the table"):
        read_table(tmp_path / "book.xlsx", ["x"])


def test_read_parquet_column_types(tmp_path):
    frame = pd.DataFrame({"n": pd.array([2**60 + 1, None]), "X": ["1,5", "2"], "y": [3.0, 4.0]})
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", ["y", "x"])
    assert table.frame.to_dict("list") == {"y": [3, 4], "x": [1.5, 2]}
    assert str(table.locate_row(1)) == "t.parquet, index 1"
    assert read_table(tmp_path / "t.parquet", ["n"], keep_original=True).original.n[0] == 2**60 + 1


@pytest.mark.parametrize("names", [["sand", "cec_low", "pH high", "silt"], ["sand"]])
def test_read_workbook_merged_header(tmp_path, names):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Sand", "CEC", None, "pH", None, "Texture", None])
    workbook.active.append([None, "low", "high", "low", "high", "silt", "clay"])
    for row in range(3):
        workbook.active.append([row + 10 * column for column in range(7)])
    for cell_range in ("A1:A2", "B1:C1", "D1:E1", "F1:G1"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", names, keep_original=True)
    assert table.frame.loc[3].tolist() == [0, 10, 40, 50][: len(names)]
    expected_header = ["Sand", "CEC low", "CEC high", "pH low", "pH high", "silt", "clay"]
    assert list(table.original) == expected_header
    assert len(table.frame) == 3
