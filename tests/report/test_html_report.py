import base64
import html
import re
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.neighbors import KNeighborsRegressor

import fuzzyfit as ff
from fuzzyfit.analysis.bootstrap import run_bootstrap
from fuzzyfit.analysis.comparison import compare_estimators
from fuzzyfit.analysis.cross_validation import validate
from fuzzyfit.analysis.diagnostics import estimate_intervals, run_diagnostics
from fuzzyfit.plotting.plot_data import PlotData
from fuzzyfit.report.comparison_report import build_comparison_report
from fuzzyfit.report.figure import draw_figure
from fuzzyfit.report.fit_figures import specify_fit_figure
from fuzzyfit.report.fit_report import build_fit_report
from fuzzyfit.report.html_page import render_html_report

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def render_fit_page(estimator, dataset, context, command, seed, intervals=None):
    diagnostics = run_diagnostics(estimator, dataset, context, seed, intervals)
    return render_html_report(build_fit_report(diagnostics, command, seed))


def extract_text(page):
    body = page[page.index("<body>") :]
    return " ".join(html.unescape(re.sub(r"</?bdi>|(<[^>]*>)", r" ", body)).split())


@pytest.fixture(scope="module")
def cluster_fit(fit_formula, make_piecewise_table):
    frame = make_piecewise_table(80_000)
    frame.loc[54_321, "y"] += 60
    return fit_formula("spreads(y, s) ~ x + z", frame, "clusterwise", n_clusters=2)


@pytest.fixture(scope="module")
def pages(cluster_fit, special_fit):
    estimator, dataset, context = special_fit
    least_squares = ff.LeastSquaresRegressor()
    methods = {
        "$\\nosuch$ <script>": least_squares,
        "robust": estimator,
        "a" * 90: ff.ClusterwiseRegressor(40),
    }
    intervals = run_bootstrap(estimator, dataset, 10)
    comparison = replace(compare_estimators(methods, dataset), context=context)
    return {
        "large": render_fit_page(*cluster_fit, "fuzzyfit fit big.csv", 7),
        "special": render_fit_page(
            *special_fit, "</pre><script>alert(1)</script>" + "x" * 200, 0, intervals
        ),
        "comparison": render_html_report(build_comparison_report(comparison, "<script>", 0)),
    }


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


@pytest.mark.parametrize("name", ["large", "special", "comparison"])
def test_html_report_in_browser(browser, pages, name, special_names, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(pages[name], encoding="utf-8")
    tab = browser.new_page()
    messages = []
    requests = []
    for event in "console", "pageerror", "dialog":
        tab.on(event, lambda message: messages.append(str(message)))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(path.as_uri())
    for width in 390, 1280:
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert messages == []
    assert requests == [path.as_uri()]
    assert tab.locator("script").count() == 0
    sizes = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(sizes) == tab.locator("figure").count() and min(sizes) > 0
    if name == "special":
        text = tab.inner_text("body")
        assert all(item in text for item in special_names)
    tab.close()


def test_svg_special_names_are_text(pages):
    images = re.findall(r"base64,([^\"]+)", pages["special"])
    texts = [ElementTree.fromstring(base64.b64decode(item)).itertext() for item in images]
    assert r"Observed $\nosuch$ </title><img src=x>" in {text for item in texts for text in item}


def test_html_report_large_table(pages):
    text = extract_text(pages["large"])
    assert len(pages["large"].encode()) < 5_000_000
    assert "on a random 5,000 of the 80,000 rows" in text
    assert "so the model predicts better" in text
    assert "They are separated groups" in text
    assert "Check rows 54321," in text
    assert f"fuzzyfit fit big.csv Made with fuzzyfit {ff.__version__}, with the seed 7" in text
    headings = re.findall("<h2>(.*)</h2>", pages["large"])
    assert headings[:3] == ["Findings", "Plots", "Coefficients"]


def test_estimate_intervals_rescales_subsample(cluster_fit):
    estimator, dataset, _ = cluster_fit
    frame = estimate_intervals(estimator, dataset, 0).to_frame()
    slope = frame.query("cluster == 1 and term == 'z' and part == 'center'").iloc[0]
    assert slope["estimate"] == estimator.coefficients_[0].center[2]
    assert slope["low"] < slope["estimate"] < slope["high"]
    expected_width = 2 * 1.96 * 0.3 / np.sqrt(40_000)
    assert slope["high"] - slope["low"] == pytest.approx(expected_width, rel=0.25)


def test_html_report_independent_of_rcparams(fit_formula):
    estimator, dataset, context = fit_formula(
        "spreads(cec, cec_inner) ~ om", ff.datasets.load_soil()
    )
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        page = render_fit_page(estimator, dataset, context, "", 0)
        assert matplotlib.rcParams["font.size"] == 30
    assert page == render_fit_page(estimator, dataset, context, "", 0)
    assert not pyplot.get_fignums()
    assert f"mean distance of {validate(estimator, dataset).mean_distance:.3g}," in extract_text(
        page
    )
    assert "95% intervals" in page


def test_findings_model_worse_than_baseline(fit_formula):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    frame = pd.DataFrame({"x": x, "y": x + rng.normal(size=200), "s": 0.5})
    text = extract_text(render_fit_page(*fit_formula("spreads(y, s) ~ x", frame, "tanaka"), "", 0))
    assert "so the model predicts worse" in text
    refusal = ff.make_estimator("tanaka").get_capabilities().bootstrap_refusal
    assert refusal
    assert f"There are no intervals. {refusal}" in text


def test_html_report_refused_analyses(fit_formula):
    text = extract_text(
        render_fit_page(*fit_formula("y ~ x", pd.DataFrame({"x": [1, 2], "y": [3, 5]})), "", 0)
    )
    assert "y = 1 + 2 x" in text
    assert "The model could not be validated" in text
    assert "needs at least 4 rows" in text


def test_comparison_report_best_and_refused(pages):
    text = extract_text(pages["comparison"])
    assert "robust predicted" in text
    assert "1 method could not take these data" in text


def test_html_report_modifies_no_global_state(fit_formula, monkeypatch):
    soil = ff.datasets.load_soil().rename(columns={"om": "水"})
    diagnostics = run_diagnostics(*fit_formula("cec ~ 水", soil), 0)

    def render_page(_):
        return render_html_report(build_fit_report(diagnostics, "", 0))

    with warnings.catch_warnings(action="error"):
        expected = render_page(None)
    monkeypatch.setattr(matplotlib.RcParams, "_set", lambda *_: pytest.fail("rcParams changed"))
    filters = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(render_page, range(2))) == [expected, expected]
    assert warnings.filters == filters


class MeanRegressor(ff.FuzzyRegressor):
    def fit(self, X, y):
        self.mean_ = ff.FuzzyArray(y.parts.mean(axis=1, keepdims=True), y.kind)
        return self

    def predict(self, X):
        return self.mean_[np.zeros(len(X), dtype=int)]


@pytest.mark.parametrize("method", [MeanRegressor(), KNeighborsRegressor(3)])
def test_html_report_estimator_without_equations(method):
    model = ff.fit("spreads(cec, cec_inner) ~ sand + om", ff.datasets.load_soil(), method)
    page = model.report()
    headings = re.findall("<h2>(.*)</h2>", page)
    assert {"Plots", "Validation", "Outliers"} <= set(headings)
    assert not {"Coefficients", "Plots that could not be drawn"} & set(headings)


def test_fit_report_selects_plots_by_importance(fit_formula):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcde"))
    frame["soil"] = rng.choice(["clay", "loam", "sand"], 200)
    offsets = frame["soil"].map({"clay": 6, "loam": 0, "sand": 3})
    frame["y"] = 5 * frame["e"] + offsets + frame["d"] + 0.3 * rng.normal(size=200)
    diagnostics = run_diagnostics(*fit_formula("y ~ a + b + c + d + e + soil", frame), 0)
    report = build_fit_report(diagnostics, "", 0)
    keys = [figure.key for figure in report.figures]
    assert keys[:4] == ["importance", "effect-e", "effect-soil", "effect-d"]
    assert {"residuals", "quantiles"} <= set(keys)
    (ax,) = report.figures[2].figure.axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["clay", "sand", "loam"]
    np.testing.assert_allclose(np.diff(ax.lines[0].get_xdata()), -3, atol=0.2)
    text = extract_text(render_html_report(report))
    assert "increases without e, soil" in text
    assert "Term tests" in text


def test_fit_figure_points_stay_within_data(fit_formula):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100)
    z = x + 0.1 * rng.normal(size=100)
    frame = pd.DataFrame({"x": x, "z": z, "y": 50 + 100 * (x - z)})
    plot_data = PlotData(*fit_formula("y ~ x + z", frame))
    (ax,) = draw_figure(*specify_fit_figure(plot_data, "x")).figure.axes
    (points,) = (line for line in ax.lines if line.get_marker() == "o")
    np.testing.assert_array_equal(points.get_ydata(), frame["y"])
    assert ax.get_ylabel() == "y"
