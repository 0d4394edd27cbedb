import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fuzzyfit as ff
from fuzzyfit.progress import report_progress

FORMULA = "spreads(cec, cec_inner, outer=cec_outer) ~ sand + om"
FIT = ("fit", "soil.csv", FORMULA, "--method", "least-squares")


def parse_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_demo_objective(run_command):
    status, out, _ = run_command("demo")
    assert status == 0
    assert "2.8061" in out


def test_demo_paper_coefficients(run_command):
    printed = [20.5550, -0.1751, 2.6331, 18.7833, -0.2181, 2.9420, 24.6282, -0.1831, 1.1974]
    assert_allclose(
        parse_csv(run_command("demo", "--paper", "--format", "csv").out).center, printed, atol=0.002
    )


def test_fit_options_match_python(run_command):
    options = "--set", "distance=diamond", "--set", "symmetric=true", "--exclude", "11, 3-4"
    result = parse_csv(run_command(*FIT, *options, "--format", "csv", "--rows", "rows.csv").out)
    soil = ff.datasets.load_soil().drop([10, 2, 3])
    expected = ff.fit(FORMULA, soil, "least-squares", distance="diamond", symmetric=True)
    assert_allclose(result.iloc[:, 1:].T, expected.estimator.coefficients_.parts, atol=1e-12)
    assert list(pd.read_csv("rows.csv")["spreadsheet row"]) == list(soil.index + 1)
    by_id = run_command(
        *FIT, *options[:4], "--id", "sample", "--exclude", "10,2,3", "--format", "csv"
    )
    assert parse_csv(by_id.out).equals(result)


def test_predict_preserves_columns_and_dialect(run_command):
    run_command(*FIT, "--save", "model.json", "--calibrate")
    Path("new.csv").write_text("code;om;sand\n007;1,5;25\n=1+1;;30\n")
    status, out, err = run_command("predict", "model.json", "new.csv", "--coverage", 0.8)
    assert status == 0
    assert [line.split(";")[:3] for line in out.splitlines()[1:]] == [
        ["007", "1,5", "25"],
        ["=1+1", "", "30"],
    ]
    result = parse_csv(out, sep=";", decimal=",")
    new = pd.DataFrame({"sand": [25], "om": [1.5]})
    model = ff.fit(FORMULA, "soil.csv", "least-squares")
    assert_allclose(result.cec_predicted, [model.predict(new).center[0], np.nan])
    assert_allclose(result.cec_range80_low_predicted[0], model.predict_interval(new, 0.8).low[0])
    assert "row 3" in err
    assert run_command("predict", "model.json", "new.csv", "--output", "out.xlsx").out == ""
    assert_allclose(
        pd.read_excel("out.xlsx", engine="openpyxl").cec_predicted, result.cec_predicted
    )


def test_predict_preserves_earlier_prediction(run_command):
    run_command(*FIT, "--save", "model.json")
    run_command("predict", "model.json", "soil.csv", "--output", "once.csv")
    twice = parse_csv(run_command("predict", "model.json", "once.csv").out)
    assert twice.cec_predicted.equals(twice.cec_2_predicted)


def test_fit_linguistic_scale(run_command):
    Path("scale.csv").write_text("word,low,mode,high\npoor,0,1,2\ngood,3,4,5\n")
    Path("answers.csv").write_text("x,answer\n1,poor\n2,poor\n8,good\n9,good\n")
    run_command(
        "fit",
        "answers.csv",
        "labels(answer) ~ x",
        "--method",
        "diamond",
        "--scale",
        "scale.csv",
        "--save",
        "m.json",
    )
    result = parse_csv(run_command("predict", "m.json", "answers.csv").out)
    assert result.answer_predicted.equals(result.answer)


def test_validate_groups_from_stdin(run_command, monkeypatch):
    soil = ff.datasets.load_soil().assign(site=np.arange(24) % 4)
    soil.loc[7, "cec"] += 40
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(soil.to_csv().encode())))
    options = "--groups", "site", "--id", "sample", "--method", "diamond", "--format", "json"
    result = json.loads(run_command("validate", "-", FORMULA, *options).out)
    expected = ff.fit(FORMULA, soil, "diamond").cross_validate(groups="site").mean_distance
    assert result["facts"]["mean_distance"] == pytest.approx(expected)
    assert result["tables"]["outliers"][0]["row"] == 7


def test_compare_report_command(run_command):
    arguments = "compare", "soil.csv", FORMULA, "--methods", "diamond,lee-tanaka", "--folds", 3
    result = parse_csv(
        run_command(*arguments, "--format", "csv", "--report", "r.html").out, index_col=0
    )
    assert list(result.mean_distance.isna()) == [False, True]
    assert "--methods diamond,lee-tanaka --folds 3" in Path("r.html").read_text(encoding="utf-8")


def test_fit_bootstrap(run_command):
    result = parse_csv(run_command(*FIT, "--bootstrap", 50, "--format", "csv").out)
    assert (result.low <= result.estimate)[result.part == "center"].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fit", "soil.csv", "cec ~ snad"), "Did you mean 'sand'"),
        (("fit", "soyl.csv", FORMULA), "Did you mean 'soil.csv'"),
        (("fit", "soil.csv", "cec ~ `\x1b[2J[red]`"), r"\x1b[2J[red]"),
        ((*FIT, "--clusters", 2), "no setting 'n_clusters'"),
        ((*FIT[:3], "--clusters", "many"), "'many'"),
        ((*FIT, "--set", "distance"), "KEY=VALUE"),
        ((*FIT, "--exclude", "1"), "has no row 1"),
        ((*FIT, "--exclude", "9-3"), "row numbers"),
        ((*FIT, "--seed", -1), "--seed"),
        ((*FIT, "--calibrate"), "--save"),
        ((*FIT, "--bootstrap", 0), "--bootstrap"),
        ((*FIT, "--save", "./soil.csv"), "overwrite the input"),
        ((*FIT, "--save", "a", "--report", "a"), "overwrite the other output"),
        ((*FIT, "--save", "a", "--rows", "no/rows.csv"), "does not exist"),
        ((*FIT, "--save", "a", "--rows", "rows.doc"), "Use .csv"),
        ((*FIT, "--limits", "5"), "such as --limits 0,100"),
        ((*FIT, "--limits", "0,10"), "row 2: the response is 16.5"),
        ((*FIT, "--missing", "guess"), "missing"),
        ((*FIT, "--report", "report.pdf"), ".docx"),
        (("compare", "soil.csv", FORMULA, "--metric", "jacard"), "Did you mean 'jaccard'"),
        (("validate", *FIT[1:], "--folds", 1), "--folds"),
        (("predict", "soil.csv", "soil.csv"), "not a fuzzyfit model"),
        (("compare", "soil.csv", FORMULA, "--set", "cv=3"), "has a setting"),
        (("fit", "*.parquet", FORMULA), "no Parquet or CSV files"),
        (("fit", ".", FORMULA, "--method", "tanaka"), "tanaka needs all the rows"),
    ],
)
def test_invalid_arguments(run_command, working_directory, arguments, message):
    status, out, err = run_command(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert "\x1b" not in err
    assert [path.name for path in working_directory.iterdir()] == ["soil.csv"]


def test_warning_on_stderr(run_command):
    _, out, err = run_command(
        "fit", "soil.csv", "cec ~ sand + I(2 * sand)", "--method", "diamond", "--format", "json"
    )
    assert json.loads(out)
    assert err.startswith("Warning: ")
    assert err.count("\n") == 1


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_and_interrupt(run_command, monkeypatch, terminal):
    def raise_interrupt(*_):
        report_progress("Working")
        raise KeyboardInterrupt

    Path("model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_interrupt)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    status, _, err = run_command(*FIT, "--save", "model.json")
    assert (status, "Working" in err, err.endswith("Interrupted.\n")) == (130, terminal, True)
    assert Path("model.json").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["model.json", "soil.csv"]


def test_terminal_escapes_control_characters(run_command, monkeypatch):
    run_command(*FIT, "--save", "model.json")
    Path("new.csv").write_text("note,om,sand\n\x1b[2J,1,25\n")
    assert "\x1b[2J" in run_command("predict", "model.json", "new.csv").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert r"\x1b[2J" in run_command("predict", "model.json", "new.csv").out


def test_scale_file_read_options(run_command, working_directory):
    (working_directory / "scale.csv").write_bytes(
        "w;a;b\nzły;1,000;2,500\ndość;3,000;4,500\n".encode("cp1250")
    )
    (working_directory / "data.csv").write_bytes("x;w\n0;zły\n1;dość\n1;dość\n".encode("cp1250"))
    options = "--scale scale.csv --encoding cp1250 --decimal , --method diamond --save m.json"
    assert run_command("fit", "data.csv", "labels(w) ~ x", *options.split()).status == 0
    predicted = ff.load("m.json").predict("data.csv", encoding="cp1250")
    assert predicted.center == pytest.approx([1.75, 3.75, 3.75])


def test_evaluate_matches_python(run_command):
    run_command(*FIT, "--exclude", "20-25", "--save", "model.json", "--calibrate")
    new = ff.datasets.load_soil().tail(6)
    new.to_csv("new.csv")
    options = "--metric", "jaccard", "--format", "json"
    facts = json.loads(run_command("evaluate", "model.json", "new.csv", *options).out)["facts"]
    expected = ff.load("model.json").evaluate(new, metric="jaccard")
    assert facts["mean_distance"] == expected.mean_distance
    assert facts["coverage"] == expected.coverage
    assert facts["jaccard_score"] == expected.metrics["jaccard_score"]


def test_fit_importance_and_effect(run_command):
    options = "--importance", "--effect", "om", "--format", "json"
    tables = json.loads(run_command(*FIT, *options).out)["tables"]
    model = ff.fit(FORMULA, "soil.csv", "least-squares")
    for key, expected in (
        ("importance", model.compute_importance()),
        ("term_tests", model.test_terms()),
    ):
        assert_allclose(pd.DataFrame(tables[key]).set_index("term"), expected)
    assert_allclose(pd.DataFrame(tables["effect_of_om"]).center, model.compute_effect("om").center)


def test_compare_several_formulas(run_command):
    formulas = "cec ~ sand", "cec ~ sand + om"
    options = "--methods", "diamond", "--metric", "hausdorff", "--format", "csv"
    result = parse_csv(run_command("compare", "soil.csv", *formulas, *options).out, index_col=0)
    assert list(result.index) == [formulas[1], formulas[0]]
    assert result.columns[0] == "hausdorff_distance"


def test_predict_gives_each_cluster_when_ambiguous(run_command):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = x + 20 * rng.integers(2, size=200) + rng.normal(size=200)
    pd.DataFrame({"x": x, "y": y}).to_csv("parallel.csv", index=False)
    run_command("fit", "parallel.csv", "y ~ x", "--save", "model.json")
    result = parse_csv(run_command("predict", "model.json", "parallel.csv").out)
    assert_allclose(result.cluster1_y_predicted, x, atol=0.6)
    assert_allclose(result.cluster2_y_predicted, x + 20, atol=0.6)


def test_aggregate_then_describe(run_command):
    Path("readings.csv").write_text("site,temp\na,1\na,2\na,6\nb,5\nb,7\n")
    options = "--by", "site", "--columns", "temp", "--output", "daily.csv"
    term = "bounds(temp_low, temp_mode, temp_high)"
    assert term in run_command("aggregate", "readings.csv", *options).err
    daily = pd.read_csv("daily.csv")[["temp_low", "temp_mode", "temp_high"]]
    assert_allclose(daily, [[1, 2, 6], [5, 6, 7]])
    assert term in run_command("describe", "daily.csv").out


def test_no_header_flag(run_command):
    Path("plain.csv").write_text("1,3\n2,5\n3,7\n4,9\n")
    arguments = "fit", "plain.csv", "B ~ A", "--method", "diamond", "--format", "csv"
    assert "--no-header" in run_command(*arguments).err
    assert_allclose(parse_csv(run_command(*arguments, "--no-header").out).center, [1, 2])
