"""Several files that form one table. These tests run on Dask's threads, without a client."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fuzzyfit as ff

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
pytest.importorskip("distributed")

from fuzzyfit.data.dask import files  # noqa: E402
from fuzzyfit.model.distributed_output import PredictionWriter  # noqa: E402

LINEAR = "least-squares"


@pytest.fixture
def table():
    """y is an exact function of x, so a prediction on another row is detected."""
    x = np.random.default_rng(0).permutation(120).astype(float)
    return pd.DataFrame({"x": x, "y": 2 * x + 1, "plot": np.arange(120) % 3, "unused": "a" * 50})


def write_parts(table, directory, suffix, count=4):
    for number, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        part = table.iloc[rows]
        write_file = part.to_csv if suffix == ".csv" else part.to_parquet
        write_file(directory / f"part.{number}{suffix}", index=False)


def open_frame(directory, suffix):
    read_files = dd.read_csv if suffix == ".csv" else dd.read_parquet
    return read_files(str(directory / f"*{suffix}"))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("query", ["x >= 0", "x > 30"])
def test_predict_aligns_with_frame(suffix, query, table, tmp_path):
    write_parts(table, tmp_path, suffix)
    model = ff.fit("y ~ x", table, LINEAR)
    for frame in (open_frame(tmp_path, suffix), open_frame(tmp_path, suffix).query(query)):
        center = model.predict(frame)["center"]
        joined = frame.assign(p=center).compute()
        assert len(joined) == len(frame)
        assert_allclose(joined.p, joined.y, atol=1e-6)
        residuals = (frame.y - center).compute()
        assert_allclose(residuals, np.zeros(len(frame)), atol=1e-6)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_fit_delayed_pure(suffix, table, tmp_path):
    table["y"] += np.arange(120)
    write_parts(table, tmp_path, suffix)
    expected = ff.fit("y ~ x", table, LINEAR).predict(table).center
    with dask.config.set(delayed_pure=True):
        for data in (tmp_path, open_frame(tmp_path, suffix)):
            model = ff.fit("y ~ x", data, LINEAR)
            assert_allclose(model.predict(table).center, expected)
            assert_allclose(model.predict(data).compute().center, expected)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_predict_file_order_matches_dask(suffix, table, tmp_path):
    write_parts(table, tmp_path, suffix, count=12)
    predicted = ff.fit("y ~ x", table, LINEAR).predict(tmp_path).compute()
    assert_allclose(predicted.center, open_frame(tmp_path, suffix).y.compute(), atol=1e-6)


def test_find_files_skips_temporary_directory(tmp_path):
    root = tmp_path / "_survey"
    for name in ("a/1.csv", "_temporary/1.csv", "a/_temporary/0/1.csv", "a/_copy.csv"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x\n1\n")
    for pattern in ("", "*", "**/*.csv", "*/*.csv"):
        assert files.find_files(root / pattern) == [root / "a/1.csv"]
    assert files.find_files(root / "a/_c*.csv") == [root / "a/_copy.csv"]


def test_fit_numeric_hive_key_is_categorical(table, tmp_path):
    table["y"] += np.array([0, 10, 0])[table["plot"]]
    table.to_parquet(tmp_path / "t", partition_cols=["plot"])
    model = ff.fit("y ~ x + plot", tmp_path / "t", LINEAR)
    assert_allclose(model.predict(table).center, table.y, atol=1e-4)


def test_prediction_writer_null_hive_key(table, tmp_path):
    table["soil"] = np.array(["clay", "sand", None])[table["plot"]]
    table.to_parquet(tmp_path / "t", partition_cols=["soil"], index=False)
    model = ff.fit("y ~ x + soil", tmp_path / "t", LINEAR)
    PredictionWriter(
        model.make_predictor({}), str(tmp_path / "t"), str(tmp_path / "out"), []
    ).write()
    result = pd.read_parquet(tmp_path / "out")
    assert result.soil.isna().sum() == 40
    assert_allclose(result.y_predicted, result.y.where(result.soil.notna()), atol=1e-4)


def test_fit_files_share_code_page(tmp_path):
    texts = {
        "a.csv": "city,x,y\nKöln,1,2\nKöln,2,4\nMünchen,3,7\nDüsseldorf Süd,4,9\n",
        "b.csv": "city,x,y\nKöln,5,10\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode("cp1252"))
    (tmp_path / "c.csv").write_bytes("city,x,y\nKöln,6,12\n".encode())
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress("city,x,y\nKöln,7,14\n".encode("cp1252")))
    terms = ff.fit("y ~ x + city", tmp_path, LINEAR).summary().to_frame().term
    levels = {term for term in terms if term.startswith("city")}
    assert levels == {"city[Köln]", "city[München]", "city[Düsseldorf Süd]"}


def test_fit_inconsistent_spelling_across_files(tmp_path):
    for name, level in (("a.csv", "clay"), ("b.csv", "Clay")):
        (tmp_path / name).write_text("soil,y\n" + f"{level},1\nsand,2\n" * 4)
    with pytest.raises(ff.InputError) as error:
        ff.fit("y ~ soil", tmp_path, LINEAR)
    assert error.value.code == "inconsistent_spelling"


def test_predict_partitions_without_header(table, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PARTITION_BYTES", 400)
    table[["x", "y"]].to_csv(tmp_path / "a.csv", index=False, header=False)
    model = ff.fit("B ~ A", tmp_path, LINEAR, header=False)
    assert_allclose(model.predict(tmp_path, header=False).compute().center, table.y, atol=1e-6)
