"""Fuzz tests: a generated or corrupt file must give a valid table or an InputError."""

import csv
import io
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzyfit.errors import InputError
from fuzzyfit.io.reading import delimited, read_all_columns, read_table
from fuzzyfit.io.table import ReadOptions

TOKENS = [
    *',;\t|"\n\n\r -.#\0',
    "x",
    "y",
    "1",
    "2.5",
    "1,234",
    "1e999",
    "NA",
    "Total",
    "۱",
    "ş",
    "a: b",
]
FRAME = pd.DataFrame({"x": [1.5, 2.5, None], "y": ["a", "b", "a"]})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "table"


def check_all_read_modes(path, content):
    path.write_bytes(content)
    with suppress(InputError):
        read_all_columns(path)
    for columns, options, keep_original in [
        (["x", "y"], ReadOptions(), False),
        (["x"], ReadOptions(id="y", total_row="drop"), True),
        (["x"], ReadOptions(), True),
    ]:
        with suppress(InputError):
            table = read_table(path, columns, options, keep_original=keep_original)
            assert list(table.frame) == columns
            assert len(table.frame) > 0
            assert table.frame.index.is_unique
            assert not np.isinf(table.frame.select_dtypes("number").to_numpy(float)).any()


@settings(max_examples=100)
@given(
    st.sampled_from(["", "x,y\n", "x;y\n1;2\n", "x\n"]),
    st.lists(st.sampled_from(TOKENS), max_size=30),
    st.sampled_from(["utf-8", "utf-16", "cp1254"]),
    st.sampled_from([0, delimited.ARROW_THRESHOLD_BYTES]),
)
def test_read_table_generated_text(path, prefix, tokens, encoding, arrow_threshold):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "ARROW_THRESHOLD_BYTES", arrow_threshold)
        text = prefix + "".join(tokens)
        check_all_read_modes(path, text.encode(encoding, errors="replace"))


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for index in rng.integers(len(content), size=rng.integers(1, 4)):
        content[index] = rng.choice([rng.integers(256), rng.integers(48, 58)])
    length = rng.choice([len(content), rng.integers(len(content))], p=[0.9, 0.1])
    return bytes(content[:length])


def corrupt_sheet_xml(archive, rng):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(("sheet1.xml", "content.xml")):
                content = corrupt_bytes(content, rng)
            target.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("engine", ["xlsxwriter", "odf", "parquet"])
def test_read_table_corrupt_file(path, engine):
    buffer = io.BytesIO()
    if engine == "parquet":
        FRAME.to_parquet(buffer)
    else:
        FRAME.to_excel(buffer, engine=engine)
    rng = np.random.default_rng(0)
    for _ in range(20):
        check_all_read_modes(path, corrupt_bytes(buffer.getvalue(), rng))
        if engine != "parquet":
            check_all_read_modes(path, corrupt_sheet_xml(buffer.getvalue(), rng))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_read_table_float_round_trip(path, values, separator, decimal, quoting):
    frame = pd.DataFrame({"x": [0.5, *values], "y": "a"})
    frame.to_csv(path, sep=separator, decimal=decimal, quoting=quoting, index=False)
    table = read_table(path, ["x", "y"], ReadOptions(total_row="keep"))
    assert table.frame.x.tolist() == [0.5, *values]
