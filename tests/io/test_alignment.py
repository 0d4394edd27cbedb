"""For every kind of table, a prediction that is joined to its table lands on its own row."""

import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fuzzyfit as ff

INDEX_KINDS = ("range", "shuffled", "text", "dates", "multiple")


@pytest.fixture(scope="module")
def model():
    return ff.fit("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]}, "least-squares")


@st.composite
def tables(draw):
    """y is an exact function of x, whose values are distinct or missing."""
    order = np.array(draw(st.permutations(range(draw(st.integers(2, 12))))))
    missing_mask = np.array([False] + [draw(st.booleans()) for _ in order[1:]])
    x = np.where(missing_mask, np.nan, order / 4)
    index = {
        "range": pd.RangeIndex(5, 5 + len(order), name="sample"),
        "shuffled": pd.Index(order),
        "text": pd.Index([f"s{number}" for number in order], name="sample"),
        "dates": pd.DatetimeIndex(order.astype("datetime64[D]"), name="day"),
        "multiple": pd.MultiIndex.from_arrays([order % 2, order], names=["site", "sample"]),
    }[draw(st.sampled_from(INDEX_KINDS))]
    return pd.DataFrame({"number": order + 0.5, "x": x, "y": 2 * x + 1}, index)


def convert_table(frame, kind, directory):
    """Return the source, and the labels that its user knows the rows by."""
    plain = frame.reset_index(drop=True)
    path = directory / f"table.{kind}"
    match kind:
        case "pandas":
            return frame, frame.index
        case "arrow":
            return pa.Table.from_pandas(frame), frame.index
        case "polars":
            return pl.from_pandas(plain), plain.index
        case "dict":
            return plain.to_dict("list"), plain.index
        case "csv":
            return io.StringIO(plain.to_csv(index=False)), plain.index + 2
        case "gz":
            return io.BytesIO(gzip.compress(plain.to_csv().encode())), plain.index + 2
        case "parquet":
            frame.to_parquet(path)
            return path, frame.index
        case "xlsx" | "ods":
            plain.to_excel(path, index=False)
            return path, plain.index + 2
        case "rds":
            rdata.write_rds(path, plain.set_axis(plain.index + 1))
        case _:
            getattr(pyreadstat, f"write_{kind}")(plain, path)
    return path, plain.index + 1


@pytest.mark.parametrize(
    "kind",
    [
        "pandas",
        "arrow",
        "polars",
        "dict",
        "csv",
        "gz",
        "parquet",
        "xlsx",
        "ods",
        "rds",
        "sav",
        "dta",
    ],
)
@settings(deadline=None, derandomize=True, max_examples=12)
@given(frame=tables())
def test_predict_joins_to_own_row(kind, frame, model):
    with tempfile.TemporaryDirectory() as directory:
        source, labels = convert_table(frame, kind, Path(directory))
        predicted = model.predict(source).to_frame()
    joined = frame.set_axis(labels).join(predicted)
    assert_allclose(joined.center, frame.y, atol=1e-6)


@settings(deadline=None, derandomize=True, max_examples=12)
@given(frame=tables())
def test_predict_single_row(frame, model):
    row = frame.iloc[0]
    assert model.predict(row).to_frame().center.to_dict() == {row.name: pytest.approx(row.y)}
    assert_allclose(model.predict(row.to_dict()).center, [row.y])


@settings(deadline=None, derandomize=True, max_examples=8)
@given(frame=tables(), partition_count=st.integers(1, 4))
def test_predict_dask_repeated_index(frame, partition_count, model):
    dd = pytest.importorskip("dask.dataframe")
    frame = frame.set_axis(np.arange(len(frame)) % 3)
    lazy_frame = dd.from_pandas(frame, npartitions=partition_count, sort=False)
    joined = lazy_frame.assign(center=model.predict(lazy_frame)["center"]).compute()
    assert_allclose(joined.center, frame.y, atol=1e-6)
