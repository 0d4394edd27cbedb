"""Everything here runs on one real cluster of worker processes, on the loopback address."""

import io
import json
import socket
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fuzzyfit as ff
from fuzzyfit.cli import main

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

from fuzzyfit.analysis.distributed_splitting import HashFoldSplitter  # noqa: E402
from fuzzyfit.data.dask import files  # noqa: E402
from fuzzyfit.data.dask.cluster import start_local_cluster  # noqa: E402
from fuzzyfit.model.distributed_output import PredictionWriter  # noqa: E402

FORMULA = "spreads(y, s) ~ scale(x) + z + kind"
PLAIN = "spreads(y, s) ~ x + z"
LINEAR = "least-squares"


@pytest.fixture(scope="module")
def client():
    with start_local_cluster(2) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def table():
    """Two linear models, sorted by model and category, with missing values and repeated rows."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 9, (2, 3000))
    upper = np.arange(3000) >= 1500
    y = np.where(upper, 30 - x, 2 * x) + z + 0.5 * rng.normal(size=3000)
    kind = np.repeat(["clay", "loam", "sand"], 1000)
    frame = pd.DataFrame({"x": x, "z": z, "kind": kind, "y": y, "s": 0.2 + 0.1 * x})
    frame["w"], frame["site"] = rng.integers(0, 3, 3000), np.arange(3000) % 40
    frame.loc[[5, 2000], "x"] = np.nan
    return pd.concat([frame, frame[100:200]], ignore_index=True)


def write_parts(table, directory, suffix, edges=(0, 900, 900, 2100, None)):
    for number, (start, stop) in enumerate(pairwise(edges)):
        part, path = table[start:stop], directory / f"part{number}{suffix}"
        part.to_csv(path, index=False) if suffix == ".csv" else part.to_parquet(
            path, row_group_size=300
        )
    return directory


def get_facts(model):
    return json.loads(model.summary().to_json())["facts"]


def get_coefficients(model):
    return model.estimator.coefficients_.parts


def test_cluster_listens_on_loopback(client):
    psutil = pytest.importorskip("psutil")
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


@pytest.mark.parametrize("source", ["frame", "uneven", ".parquet", ".csv", "read_parquet"])
def test_fit_least_squares_matches_memory(source, client, table, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PARTITION_BYTES", 40_000)
    monkeypatch.setattr(files, "PARTITION_ROWS", 600)
    data = {
        "frame": lambda: dd.from_pandas(table, npartitions=1),
        "uneven": lambda: dd.from_pandas(table, npartitions=18).query(
            "index < 500 or index > 1200"
        ),
        "read_parquet": lambda: dd.read_parquet(write_parts(table, tmp_path, ".parquet")),
    }.get(source, lambda: write_parts(table, tmp_path, source))()
    rows = data.compute() if source == "uneven" else table
    large, small = (ff.fit(FORMULA, each, LINEAR, weights="w") for each in (data, rows))
    assert_allclose(get_coefficients(large), get_coefficients(small), rtol=1e-6, atol=1e-9)
    for key in ("rows", "rows_with_gaps", "mean_distance", "mean_similarity", "fuzzy_r2"):
        assert get_facts(large)[key] == pytest.approx(get_facts(small)[key])


@pytest.mark.parametrize("method", ["clusterwise", "robust", "anfis"])
def test_fit_other_methods_match_memory(method, client, table, tmp_path):
    large = ff.fit(PLAIN, dd.from_pandas(table, npartitions=3), method)
    small = ff.fit(PLAIN, table, method)
    if method == "clusterwise":
        assert large.estimator.n_clusters_ == 2
        assert large.estimator.objective_ == pytest.approx(small.estimator.objective_, rel=1e-4)
    large.save(tmp_path / "model.json")
    new = table.dropna()
    assert_allclose(
        ff.load(tmp_path / "model.json").predict(new).parts, small.predict(new).parts, atol=0.01
    )


def test_fit_unsupported_method(table):
    for method in ("tanaka", "clusterwise-published"):
        with pytest.raises(ff.InputError, match=f"{method} needs all the rows"):
            ff.fit(PLAIN, dd.from_pandas(table, npartitions=2), method)


def test_predict_lazy_keeps_rows(client, table):
    model = ff.fit(FORMULA, table, LINEAR)
    frame = dd.from_pandas(table, npartitions=4)
    lazy = model.predict(frame.query("index < 700 or index > 1600"))
    kept = table.query("index < 700 or index > 1600")
    pd.testing.assert_frame_equal(
        lazy.compute(), model.predict(kept).to_frame().set_axis(kept.index), check_index_type=False
    )
    failing = model.predict(frame.assign(kind="peat"))
    with pytest.raises(ff.InputError, match="'peat'"):
        failing.compute()


def test_cross_validate_matches_memory(client, table):
    large = ff.fit(FORMULA, dd.from_pandas(table, npartitions=4), LINEAR)
    small, partitions = ff.fit(FORMULA, table, LINEAR), large._dataset.partitions
    fit_passes = partitions.n_passes
    result = large.cross_validate(4)
    assert partitions.n_passes - fit_passes <= fit_passes + 3
    folds = HashFoldSplitter(small.formula.columns, 4, 0).assign_folds(small._dataset)
    assert list(folds[99:199]) == list(folds[-100:])  # the repeats
    kept = small._dataset.row_indices
    pairs = [(kept[folds != k], kept[folds == k]) for k in range(4)]
    expected = small.cross_validate(pairs)
    for figure in ("mean_distance", "mean_similarity", "r2"):
        assert getattr(result, figure) == pytest.approx(getattr(expected, figure), rel=1e-6)
    assert all(result.to_frame()["rows"] > 650)
    by_site = large.cross_validate(2, groups="site").to_frame()["rows"]
    assert by_site.sum() == len(small.rows())


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_fit_error_location(suffix, client, table, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PARTITION_BYTES", 40_000)
    monkeypatch.setattr(files, "PARTITION_ROWS", 600)
    invalid = table.copy()
    invalid.loc[1900, "s"] = -1
    write_parts(invalid, tmp_path, suffix)
    location = "row 1002" if suffix == ".csv" else "index 1900"
    with pytest.raises(ff.InputError, match=f"part2{suffix}. {location}"):
        ff.fit(PLAIN, tmp_path, LINEAR)
    read = dd.read_csv if suffix == ".csv" else dd.read_parquet
    (tmp_path / f"part1{suffix}").unlink()
    with pytest.raises(ff.InputError, match=f"part2{suffix}: index"):
        ff.fit(PLAIN, read(str(tmp_path / f"*{suffix}")), LINEAR)
    table.drop(columns="z").to_parquet(tmp_path / "other.parquet")
    with pytest.raises(ff.InputError, match=r"no column 'z' in .*other\.parquet"):
        ff.fit(PLAIN, tmp_path, LINEAR)


def test_fit_hive_key(client, table, tmp_path):
    table.to_parquet(tmp_path / "t", partition_cols=["kind"])
    large, small = (ff.fit(FORMULA, each, LINEAR) for each in (tmp_path / "t", table))
    assert_allclose(get_coefficients(large), get_coefficients(small), rtol=1e-6, atol=1e-9)


def test_cli_with_scheduler(client, table, tmp_path, capsys):
    def run(*arguments, scheduler=client.scheduler.address):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments), "--scheduler", scheduler])
        return ended.value.code, *capsys.readouterr()

    (directory := tmp_path / "in").mkdir()
    model = tmp_path / "model.json"
    assert (
        run(
            "fit",
            write_parts(table, directory, ".csv"),
            FORMULA,
            "--method",
            LINEAR,
            "--save",
            model,
        )[0]
        == 0
    )
    expected = ff.fit(FORMULA, table, LINEAR).predict(table).center
    _, out, err = run("predict", model, directory / "*.csv")
    assert_allclose(pd.read_csv(io.StringIO(out)).y_predicted, expected)
    assert "2 rows" in err
    assert run("predict", model, directory, "--output", tmp_path / "out.parquet")[0] == 0
    assert_allclose(pd.read_parquet(tmp_path / "out.parquet").y_predicted, expected)
    assert "overwrite" in run("predict", model, directory, "--output", directory / "part0.csv")[2]
    assert "Mean distance" in run("validate", directory, PLAIN, "--method", LINEAR, "--folds", 2)[1]

    with (
        socket.socket() as unanswered,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        status, _, err = run("fit", directory, PLAIN, scheduler=address)
    assert (status, err.count("\n")) == (2, 1)
    assert "Cannot reach" in err


def test_fit_after_worker_failure(client, table, tmp_path):
    marker = tmp_path / "died"

    def fragile(part, partition_info=None):
        import os

        import distributed

        if partition_info["number"] == 3 and len(list(tmp_path.glob("pass*"))) == 1:
            (tmp_path / "pass2").touch()
            marker.write_text(distributed.get_worker().address)
            os._exit(1)  # this worker of the test's own cluster, in the second pass
        if partition_info["number"] == 3 and not marker.exists():
            (tmp_path / "pass1").touch()
        return part

    frame = dd.from_pandas(table, npartitions=6)
    expected = ff.fit(PLAIN, frame, n_clusters=2)
    result = ff.fit(PLAIN, frame.map_partitions(fragile, meta=frame._meta), n_clusters=2)
    assert marker.read_text() not in client.scheduler_info()["workers"]
    assert result.estimator.coefficients_ == expected.estimator.coefficients_


@pytest.fixture
def turkish(tmp_path):
    """Files whose columns look of different types, and of which only one ends in a total."""
    (directory := tmp_path / "in").mkdir()
    first = "id;il;x;y\n007;Muş;1;2,1\n008;Iğdır;2;3,9\n009;Muş;7;14,5\n"
    second = "id;il;x;y\n100;Muş;1,5;3,2\n101;Iğdır;2,5;4,9\n102;Muş;4;8,1\nToplam;;8;16,2\n"
    for name, text in (("a.csv", first), ("b.csv", second)):
        (directory / name).write_bytes(text.encode("cp1254"))
    return directory


def test_fit_drops_only_detected_totals(client, turkish):
    model = ff.fit("y ~ x", turkish, LINEAR, total_row="drop")
    assert get_facts(model)["rows"] == 6
    assert sum("b.csv: Dropped row 5 as a total" in note for note in model.summary().notes) == 1


def test_prediction_writer_text_files(client, turkish, tmp_path):
    predictor = ff.fit("y ~ x", turkish / "a.csv", LINEAR).make_predictor({})
    (turkish / "b.csv").write_bytes("id;il;x;y\n100;Muş;1,5;3\n".encode("cp1254"))
    for name in ("out.csv", "out.parquet"):
        PredictionWriter(predictor, str(turkish), str(tmp_path / name), []).write()
    text = (tmp_path / "out.csv").read_text("utf-8")
    assert text.startswith("\ufeffid;il;x;y;y_predicted\n007;Muş;")
    assert text.count("\ufeff") == 1
    assert pd.read_parquet(tmp_path / "out.parquet").id.tolist() == ["007", "008", "009", "100"]
    with pytest.raises(ff.InputError, match="part of the table"):
        PredictionWriter(predictor, str(turkish), str(turkish / "out.csv"), [])
