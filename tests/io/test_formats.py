"""Tables of other libraries and programs, and the ids that they carry."""

import datetime
import gzip
import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import fuzzyfit as ff
from fuzzyfit.errors import InputError
from fuzzyfit.io.frames import as_frame
from fuzzyfit.io.reading import read_table, sources
from fuzzyfit.io.table import Dialect, ReadOptions
from fuzzyfit.io.writing import format_csv, write_table

DATA_DIRECTORY = Path(__file__).parent / "data"
COLUMNS = {"x": [1.5, None, 3.0], "count": [1, 2, None], "soil": ["clay", None, "sand"]}


@pytest.mark.parametrize(
    "convert",
    [dict, pl.DataFrame, pa.table, pa.record_batch, lambda columns: pa.table(columns).to_pylist()],
)
def test_read_table_in_memory_kinds(convert):
    frame = read_table(convert(COLUMNS), list(COLUMNS)).frame
    pd.testing.assert_frame_equal(frame, read_table(pd.DataFrame(COLUMNS), list(COLUMNS)).frame)


def test_as_frame_single_row():
    row = {"x": 1.5, "soil": "clay"}
    assert as_frame(row).to_dict("index") == {0: row}
    assert as_frame(pd.Series(row, name=7)).to_dict("index") == {7: row}
    assert as_frame(pd.Series([1, 2], name="x")).to_dict("list") == {"x": [1, 2]}


def test_as_frame_other_values():
    for value in ("a.csv", None, np.zeros((2, 2)), [[1, 2]], pa.array([1])):
        assert as_frame(value) is value
    with pytest.raises(InputError, match="not a table"):
        as_frame({"x": [1, 2], "y": [1]})


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(1, 4, name="sample"),
        pd.RangeIndex(5, 8),
        pd.Index([9, 3, 5]),
        pd.Index(["c", "a", "b"], name="sample"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["sample", "depth"]),
    ],
)
def test_read_table_parquet_index(index, tmp_path):
    path = tmp_path / "a.parquet"
    pd.DataFrame(COLUMNS, index).to_parquet(path)
    labels = read_table(path, ["x"]).frame.index
    assert (labels.tolist(), labels.names) == (index.tolist(), index.names)
    if "sample" in index.names:
        original = read_table(path, ["x"], keep_original=True).original
        assert original["sample"].tolist() == index.get_level_values(0).tolist()
        assert len(read_table(path, ["sample"]).frame) == 3


def test_read_table_parquet_integer_categorical(tmp_path):
    pd.DataFrame({"plot": pd.Categorical([10, 2, None, 10])}).to_parquet(tmp_path / "a.parquet")
    column = read_table(tmp_path / "a.parquet", ["plot"]).frame["plot"]
    assert column.cat.categories.tolist() == ["2", "10"]
    assert column.cat.codes.tolist() == [1, 0, -1, 1]


def test_read_table_rds():
    table = read_table(
        DATA_DIRECTORY / "plots.rds", ["x", "count", "soil", "rating"], keep_original=True
    )
    assert table.frame.index.tolist() == table.original["index"].tolist() == ["a", "b", "c"]
    assert_array_equal(table.frame[["x", "count"]], [[1.5, 1], [np.nan, 2], [3, np.nan]])
    assert table.frame.soil.cat.categories.tolist() == ["Löß", "clay"]
    assert table.frame.soil.cat.codes.tolist() == [0, -1, 1]
    assert table.frame.rating.tolist() == ["high", "low", "high"]
    assert table.original.day.dropna().tolist() == [
        datetime.date(2024, 2, 29),
        datetime.date(1850, 1, 2),
    ]
    assert table.original.time["a"] == pd.Timestamp("2024-02-29 23:30", tz="Europe/Berlin")


def test_read_table_rda_selects_data_frame():
    path = DATA_DIRECTORY / "workspace.rda"
    assert read_table(path, ["x", "z"]).frame.x.to_dict() == {1: 7, 2: 8}
    assert len(read_table(path, ["x"], ReadOptions(sheet="plots")).frame) == 3
    with pytest.raises(InputError) as error:
        read_table(path, ["x"])
    assert error.value.values["choices"] == ("plots", "sites")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_read_table_value_labels(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    day = datetime.date(2024, 2, 29)
    frame = pd.DataFrame({"rating": [2, 1, np.nan], "score": [1, 3, 5], "day": [day] * 3})
    labels = {"rating": {1: "poor", 2: "good"}, "score": {1: "worst", 5: "best"}}
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_value_labels=labels)
    table = read_table(path, ["rating", "score"], keep_original=True)
    assert table.frame.rating.cat.categories.tolist() == ["poor", "good"]
    assert table.frame.rating.cat.codes.tolist() == [1, 0, -1]
    assert table.frame.score.to_dict() == {1: 1, 2: 3, 3: 5}
    assert [note.code for note in table.notes] == ["partial_value_labels"]
    assert table.original.day.tolist() == [day] * 3


@pytest.mark.parametrize("name", ["a.rds", "a.rda", "a.sav", "a.dta", "a.csv.gz"])
def test_read_table_truncated_file(name, tmp_path):
    (tmp_path / name).write_bytes((DATA_DIRECTORY / "plots.rds").read_bytes()[:60])
    with pytest.raises(InputError) as error:
        read_table(tmp_path / name, ["x"])
    assert error.value.code == "corrupt_file"


def test_read_table_gzip(monkeypatch):
    content = gzip.compress(b"x;y\n1,5;2\n3;4\n")
    assert read_table(io.BytesIO(content), ["x"]).frame.x.to_dict() == {2: 1.5, 3: 3}
    monkeypatch.setattr(sources, "MAX_DECOMPRESSED_BYTES", 5)
    with pytest.raises(InputError, match="expands to more"):
        read_table(io.BytesIO(content), ["x"])


def test_write_table_xlsx_long_decimals_and_early_dates(tmp_path):
    frame = pd.DataFrame(
        {
            "account": [Decimal("1234567890123456789"), Decimal("12.50")],
            "day": [datetime.date(1850, 1, 2), datetime.date(1950, 1, 2)],
        }
    )
    write_table(frame, tmp_path / "a.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)[1:] == [
        ("1234567890123456789", "1850-01-02"),
        (12.5, datetime.datetime(1950, 1, 2)),
    ]


def test_format_csv_escapes_formulas():
    frame = pd.DataFrame({"@y": [-1.5] * 4}, pd.Index(["=1+0", "-2", "+A1", "a=b"], name="id"))
    assert format_csv(frame, index=True) == "id,'@y\n'=1+0,-1.5\n-2,-1.5\n'+A1,-1.5\na=b,-1.5\n"
    assert "'" not in format_csv(frame, Dialect(untyped=True), index=True)


def test_polars_lazy_frame():
    polars = pytest.importorskip("polars")
    table = polars.LazyFrame({"x": [1.0, 2, 3, 4], "y": [3.0, 5, 7, 9]})
    model = ff.fit("y ~ x", table, "least-squares")
    assert model.predict(table).center == pytest.approx([3, 5, 7, 9])


def test_read_table_r_integer64():
    # saveRDS of a data frame whose column has the class and the bits of bit64's integer64.
    frame = read_table(DATA_DIRECTORY / "integer64.rds", ["count"]).frame
    assert_array_equal(frame["count"], [5_000_000_000, -3, np.nan])
