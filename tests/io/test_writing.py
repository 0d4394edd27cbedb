import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzyfit.errors import InputError
from fuzzyfit.io import writing
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.table import Dialect
from fuzzyfit.io.writing import check_writable_format, format_csv, write_table

SEMICOLON_CSV = 'code;x;Löß\n007;1,50;"a;b"\n008;;=1+1\n'


@pytest.fixture
def predictions(tmp_path):
    (tmp_path / "in.csv").write_bytes(SEMICOLON_CSV.encode("cp1252"))
    table = read_table(tmp_path / "in.csv", ["x"], keep_original=True)
    return table.original.assign(y_predicted=[0.1 + 0.2, np.nan]), table.dialect


def test_write_table_csv_preserves_dialect(predictions, tmp_path, capsys):
    frame, dialect = predictions
    expected = 'code;x;Löß;y_predicted\n007;1,50;"a;b";0,30000000000000004\n008;;=1+1;\n'
    write_table(frame, tmp_path / "out.csv", dialect)
    assert (tmp_path / "out.csv").read_bytes() == expected.encode("utf-8-sig")
    write_table(frame, None, dialect)
    assert capsys.readouterr().out == expected
    write_table(frame, tmp_path / "out.tsv", dialect)
    assert "007\t1,50\ta;b\t" in (tmp_path / "out.tsv").read_text("utf-8")


def test_write_table_xlsx_cell_types(predictions, tmp_path):
    frame, dialect = predictions
    write_table(frame, tmp_path / "out.xlsx", dialect)
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values)[1:] == [
        ("007", 1.5, "a;b", pytest.approx(0.3)),
        ("008", None, "=1+1", None),
    ]
    assert sheet["C3"].data_type == "s"


def test_write_table_parquet_column_types(predictions, tmp_path):
    frame, dialect = predictions
    write_table(frame, tmp_path / "out.parquet", dialect)
    first_row = pd.read_parquet(tmp_path / "out.parquet").iloc[0]
    assert first_row.tolist() == ["007", 1.5, "a;b", 0.1 + 0.2]


def test_write_table_mixed_types_and_duplicate_names(tmp_path):
    timestamp = datetime.datetime(2024, 5, 1, 12)
    frame = pd.DataFrame(
        [[1.5, timestamp, True, np.inf], ["<r>x</r>", None, False, 1.0]], columns=list("aabc")
    )
    for suffix in (".xlsx", ".parquet"):
        write_table(frame, tmp_path / f"out{suffix}")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert rows[1:] == [(1.5, timestamp, True, "inf"), ("<r>x</r>", None, False, 1)]
    assert pd.read_parquet(tmp_path / "out.parquet").a.tolist() == ["1.5", "<r>x</r>"]
    assert format_csv(frame, index=True).splitlines()[1] == "0,1.5,2024-05-01 12:00:00,True,inf"


@given(
    st.lists(st.tuples(st.text(',;"\n\r a\t'), st.floats(allow_nan=False)), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
)
def test_format_csv_round_trip(rows, separator, decimal):
    text = format_csv(pd.DataFrame(rows), Dialect(separator, decimal))
    _, *parsed_rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    assert [(label, float(number.replace(decimal, "."))) for label, number in parsed_rows] == rows


def test_format_csv_large_integer_without_exponent():
    frame = pd.DataFrame({"code": [1700000000123.0, np.nan]})
    assert format_csv(frame) == 'code\n1700000000123\n""\n'


def test_write_table_error_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match=r"\.xlsx"):
        check_writable_format("out.ods")
    with pytest.raises(InputError, match="1,048,575 rows"):
        write_table(pd.DataFrame({"x": np.zeros(writing.MAX_SHEET_ROWS)}), tmp_path / "out.xlsx")
    with pytest.raises(InputError, match="32,767 characters"):
        write_table(pd.DataFrame({"x": ["a" * 40_000]}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_write_table_lossless_type_inference(tmp_path):
    source = io.StringIO("x,well,plot,count,tiny\n1.5,1E3,1.1,7,1e-05\nNA,2E4,1.10,,2.5E3\n")
    table = read_table(source, ["x"], keep_original=True)
    write_table(table.original, tmp_path / "out.parquet", table.dialect)
    result = pq.read_table(tmp_path / "out.parquet")
    assert result.to_pydict() == {
        "x": [1.5, None],
        "well": ["1E3", "2E4"],
        "plot": ["1.1", "1.10"],
        "count": [7, None],
        "tiny": [1e-5, 2500],
    }
    assert result["count"].type == "int64"
