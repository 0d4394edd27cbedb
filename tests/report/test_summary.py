import io
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import fuzzyfit as ff
from fuzzyfit.analysis.bootstrap import run_bootstrap
from fuzzyfit.analysis.comparison import compare_estimators
from fuzzyfit.analysis.cross_validation import validate
from fuzzyfit.analysis.fit_metrics import compute_fit_metrics
from fuzzyfit.analysis.fit_summary import summarize_fit
from fuzzyfit.analysis.outliers import detect_outliers
from fuzzyfit.estimators.description import Equation, Fact, ResultTable
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.summary.context import format_row_labels
from fuzzyfit.summary.renderers import escape_markdown
from fuzzyfit.summary.result import RENDERERS, Summary
from fuzzyfit.summary.rounding import Magnitudes

SOIL = "spreads(cec, cec_inner, outer=cec_outer) ~ sand + om"
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def summarize(estimator, dataset, context):
    return summarize_fit(estimator, context, compute_fit_metrics(estimator, dataset))


def get_facts(summary):
    return {fact.key: fact for fact in summary.facts}


def get_tables(summary):
    return {table.key: table.records for table in summary.tables}


def render_equation(coefficients, kind, **fields):
    equation = Equation(("Intercept", "sand"), np.array(coefficients, dtype=float), kind, **fields)
    return str(Summary("Title", equations=(equation,), response="cec"))


class ParsedHTML(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def compile_latex(source, directory):
    """Return the log of pdflatex, which must succeed."""
    (directory / "a.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "a"]
    run = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
    assert (directory / "a.pdf").stat().st_size > 1000
    return run.stdout


@pytest.mark.parametrize(
    ("coefficients", "kind", "expected"),
    [
        ([[-2, -0.5]], Kind(), "cec = -2 - 0.5 sand"),
        ([[1234567.8, 2e-7]], Kind(), "cec = 1234568 + 2e-07 sand"),
        ([[2, 1], [0.5, 0]], Kind(core=True), "cec = (2 ± 0.5) + (1 ± 0) sand"),
        ([[2, -1], [3, 0], [4, 0]], Kind(layers=1), "cec = (2; 3, 4) + (-1; 0, 0) sand"),
        (
            [[20.56, 1], [1.03, 0], [1.03, 0], [2.06, 1], [2.06, 1]],
            Kind(layers=2),
            "cec = (20.56; 1.03; 2.06) + (1; 0; 1) sand",
        ),
    ],
)
def test_equation_text(coefficients, kind, expected):
    assert f"  {expected}\n" in render_equation(coefficients, kind) + "\n"


def test_equation_notation_note():
    assert "(centre; spread)" in render_equation([[1, 1], [2, 2], [2, 2]], Kind(layers=1))
    assert "(centre; left spread, right spread)" in render_equation(
        [[1, 1], [2, 2], [2, 3]], Kind(layers=1)
    )


def test_equation_rule_with_symmetric_spreads():
    text = render_equation(
        [[1, 2], [3, -4], [3, -4]],
        Kind(layers=1),
        role="rule",
        number=1,
        condition=(("sand", "low"), ("om", "high")),
        per_part=True,
    )
    assert "IF sand is low AND om is high THEN cec = 1 + 2 sand\n" in text
    assert text.count("spread = 3 - 4 sand") == 1
    assert "left" not in text


def test_exports_full_precision(fit_formula):
    estimator, dataset, context = fit_formula(
        SOIL, ff.datasets.load_soil(), "clusterwise", n_clusters=2
    )
    summary = summarize(estimator, dataset, context)
    expected = np.concatenate(
        [linear_model.center for linear_model in estimator.coefficients_]
    ).tolist()
    content = json.loads(summary.to_json())
    assert [t["center"] for e in content["equations"] for t in e["coefficients"]] == expected
    assert content["facts"]["objective"] == estimator.objective_
    frame = pd.read_csv(io.StringIO(summary.to_csv()), converters={"center": float})
    assert frame["center"].tolist() == summary.to_frame()["center"].tolist() == expected
    assert frame["cluster"].tolist() == [1, 1, 1, 2, 2, 2]


def test_json_non_finite_values():
    facts = Fact("a", "A", np.inf), Fact("b", "B", np.int64(3))
    summary = Summary("T", facts, tables=(ResultTable("t", "T", [{"x": np.nan}]),))
    content = json.loads(summary.to_json(), parse_constant=pytest.fail)
    assert content["facts"] == {"a": None, "b": 3}
    assert content["tables"] == {"t": [{"x": None}]}


def test_summary_dropped_rows(fit_formula):
    estimator, dataset, context = fit_formula(SOIL, ff.datasets.load_soil())
    context = replace(context, missing=pd.Index(range(5, 35)), n_missing=30, excluded=[2])
    summary = summarize(estimator, dataset, context)
    assert get_facts(summary)["rows_with_gaps"].value == 30
    assert any("rows 5, 6, 7" in note and "24 and 10 more" in note for note in summary.notes)
    assert json.loads(summary.to_json())["left_out"] == {"gaps": [*range(5, 35)], "excluded": [2]}
    assert "mean_distance" not in {fact.key for fact in context.get_facts()}
    assert [format_row_labels([4]), format_row_labels([4, 9]), format_row_labels([], 3)] == [
        "row 4",
        "rows 4 and 9",
        "3 rows",
    ]


def test_render_unknown_format():
    with pytest.raises(ff.InputError, match="markdown"):
        Summary("T").render("markdwn")


def test_render_text_lazy_imports():
    code = (
        "import sys, fuzzyfit.analysis.comparison as module;"
        "str(module.Summary('T', (module.Fact('a', 'A', 1),)));"
        "sys.exit('matplotlib' in sys.modules or 'jinja2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_render_special_names(special_fit, special_names):
    summary = summarize(*special_fit)
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    pages = ParsedHTML(summary._repr_html_()), ParsedHTML(parser.render(summary.to_markdown()))
    for page in pages:
        assert not page.tags & {"script", "img", "em", "a"}
    for text in str(summary), *(page.text for page in pages):
        for name in special_names:
            assert text.count(name) >= 2  # as an input and as a flagged row
    terms = json.loads(summary.to_json())["equations"][0]["coefficients"]
    assert tuple(item["term"] for item in terms[1:]) == special_names
    assert "\n'=1+1," in summary.to_csv()


def test_render_control_characters():
    term = Equation(("\x1b[2J",), np.ones((1, 1)), Kind())
    summary = Summary("T", (Fact("data", "Data", "a\x1b[31m\u202e\nb\udc80"),), (term,))
    assert r"a\x1b[31m\u202e b\udc80" in str(summary)
    for format in RENDERERS:
        assert not {"\x1b", "\u202e", "\udc80"} & set(summary.render(format))


@settings(max_examples=200)
@given(st.text("ab1 _*`[]()<>&|$~#\\!-+.:/=", min_size=1, max_size=12).map(str.strip))
def test_escape_markdown_round_trip(text):
    page = ParsedHTML(MarkdownIt("commonmark").render(f"- {escape_markdown(text)}"))
    assert page.tags == {"ul", "li"}
    assert page.text.strip() == text


@needs_latex
@pytest.mark.parametrize(
    "wrapper", ["{}", r"\documentclass{{article}}\begin{{document}}a {} b\end{{document}}"]
)
def test_latex_standalone_and_included(special_fit, wrapper, tmp_path):
    source = summarize(*special_fit).to_latex()
    compile_latex(wrapper.format(source), tmp_path)
    assert r"50\%\_a\&b" in source
    assert r"Ya\u{g}{\i}\c{s}" in source
    assert r"\fuzzyfitname{ماده}" in source


@needs_latex
def test_latex_unicode_and_long_table(tmp_path):
    letters = "".join(map(chr, [*range(0x500), *range(0x600, 0x700), *range(0x2000, 0x2100)]))
    names = [letters[i : i + 8] for i in range(0, len(letters), 8)]
    names += ["^^5cinput x", r"\input{x}", "[1]", "*", "水😀"]
    table = [{"name": name, "value": -1.5} for name in names]
    output = compile_latex(
        Summary("T", tables=(ResultTable("all", "All", table),)).to_latex(), tmp_path
    )
    assert "Overfull \\vbox" not in output


def test_result_pickle_and_repr(fit_formula):
    estimator, dataset, context = fit_formula(SOIL, ff.datasets.load_soil())
    validation = validate(estimator, dataset)
    result = replace(validation, context=context)
    for item in result, pickle.loads(pickle.dumps(result)):
        assert (item.mean_distance, item.context) == (validation.mean_distance, context)
        assert item.to_frame().equals(validation.to_frame())
        assert f"{validation.mean_distance:.5g}" in repr(item)
    assert "<table" in result._repr_html_()
    assert pd.read_csv(io.StringIO(result.to_csv())).iloc[:, 0].tolist() == [*range(1, 25)]
    assert not hasattr(result, "nothing")


def test_validation_summary_reconstruction_remark(fit_formula):
    estimator, dataset, _ = fit_formula(SOIL, ff.datasets.load_soil(), "clusterwise", n_clusters=2)
    summary = validate(estimator, dataset, cv=3, protocol="reconstruct").summary()
    assert "not prediction accuracy" in get_facts(summary)["mean_distance"].remark


def test_analysis_results_all_formats(special_fit, special_names, tmp_path):
    _, dataset, context = special_fit
    linear_model = ff.LeastSquaresRegressor().fit(dataset.inputs, dataset.y)
    methods = {"=1+1": linear_model, "<script>": ff.ClusterwiseRegressor(40)}
    outliers = detect_outliers(linear_model, dataset).summarize_findings()
    summaries = [
        replace(validate(linear_model, dataset), appendix=outliers, context=context).summary(),
        replace(run_bootstrap(linear_model, dataset, 50), context=context).summary(),
        compare_estimators(methods, dataset).summary(),
    ]
    assert {row["row"] for row in get_tables(summaries[0])["outliers"]} >= set(special_names)
    assert "needs at least" in get_tables(summaries[2])["methods_that_could_not_run"][0]["reason"]
    for summary in summaries:
        assert "<script>" in str(summary)
        assert "script" not in ParsedHTML(summary._repr_html_()).tags
        assert "\n=1+1" not in summary.to_csv() and "\n'=1+1" in summary.to_csv()
        assert json.loads(summary.to_json(), parse_constant=pytest.fail)["tables"]
        if shutil.which("pdflatex"):
            compile_latex(summary.to_latex(), tmp_path)


@needs_latex
@pytest.mark.parametrize("name", ["x", "Organic_Matter_Of_The_Topsoil_" * 4, "ماده_آلی", "W" * 60])
def test_latex_wide_table(name, tmp_path):
    numbers = {f"outer_spread_{k}": -1.2345e-7 * (k + 1) for k in range(11)}
    records = [{"cluster": 1, "term": name, **numbers, "why": "word " * 30} for _ in range(50)]
    facts = (Fact("formula", "Formula", "bounds(" + ",".join([name] * 9) + ")"),)
    tables = (ResultTable("wide", "Wide", records),)
    source = Summary("Title", facts=facts, tables=tables, notes=(name,)).to_latex()
    assert source.count("1.358e-06") == 50
    assert "Overfull" not in compile_latex(source, tmp_path)


def test_json_keys_independent_of_labels(special_fit):
    def reword_table(table):
        return replace(table, title="Reworded", labels=dict.fromkeys(table.records[0], "reworded"))

    summary = summarize(*special_fit)
    reworded = replace(
        summary,
        facts=tuple(fact._replace(label="Reworded") for fact in summary.facts),
        tables=tuple(map(reword_table, summary.tables)),
    )
    assert summary.tables
    assert str(reworded) != str(summary)
    assert reworded.to_json() == summary.to_json()


def test_equation_rounding_errors_print_as_zero():
    coefficients = np.array([[2e-16, 2.0, -3e-17, 4e-18], [0.5, 1e-17, 0, 0], [0.5, -2e-17, 0, 0]])
    equation = Equation(
        ("Intercept", "x", "z", "time"), coefficients, Kind(layers=1), per_part=True
    )
    facts = (Fact("mean_distance", "Mean distance", 3e-15), Fact("p_value", "p", 2e-16))
    magnitudes = Magnitudes(20.0, {"x": 10.0, "z": 5.0, "time": 1.7e18})
    summary = Summary("T", facts, (equation,), magnitudes=magnitudes)
    assert "y = 0 + 2 x + 0 z + 4e-18 time\n    spread = 0.5" in str(summary)
    assert "Mean distance  0\n" in str(summary)
    assert "2e-16" in str(summary)  # a p-value is not in the response's units
    assert "e-17" not in summary.to_markdown() + summary.to_latex() + summary._repr_html_()
    content = json.loads(summary.to_json())
    assert content["facts"]["mean_distance"] == 3e-15
    assert content["equations"][0]["coefficients"][0]["center"] == 2e-16
    assert "2e-16" in summary.to_csv()


def test_equation_small_slope_of_unknown_magnitude():
    assert "cec = 1 + 4e-18 sand" in render_equation([[1, 4e-18]], Kind())


def test_rules_print_shared_terms_once():
    def make_rule(number, label):
        coefficients = np.array([[number, 2 * number, 7, 0], [number, 0, 0.5, 0]], dtype=float)
        terms = ("Intercept", "x", "z", "unused")
        return Equation(terms, coefficients, Kind(core=True), "rule", number, (("x", label),), True)

    summary = Summary("T", equations=(make_rule(1, "low"), make_rule(2, "high")))
    text = str(summary)
    assert text.count("7 z") == text.count("shared half-width = 0.5 z") == 1
    assert "IF x is high THEN y = 2 + 4 x + shared\n" in text
    assert "unused" not in text
    assert all("7 z" in rule["text"] for rule in json.loads(summary.to_json())["equations"])


def test_equation_hides_zero_terms():
    assert "cec = 0\n" in render_equation([[0, 0]], Kind(), hides_zero_terms=True) + "\n"


def test_equation_center_transform():
    assert "log(cec) = 1 + 2 sand" in render_equation([[1, 2]], Kind(), center_transform="log({})")


def test_render_small_p_value():
    records = [{"p_value": 2.42e-121, "size": 3e-9}, {"p_value": 0.0123, "size": 1.0}]
    summary = Summary("Tests", tables=(ResultTable("tests", "Tests", records),))
    assert summary.render().split()[-4:] == ["<0.0001", "3e-09", "0.0123", "1"]
    assert json.loads(summary.to_json())["tables"]["tests"] == records
