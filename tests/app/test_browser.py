"""The app in Chromium, as a user operates it."""

import io
import json
import re
import shlex
import signal
import time
import zipfile

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import fuzzyfit as ff
from fuzzyfit.app.guard import MAX_UPLOAD_BYTES
from fuzzyfit.cli import main
from fuzzyfit.summary.sections import build_equation_section

expect = pytest.importorskip("playwright.sync_api").expect

RESPONSE = "bounds(cec_low, cec_mode, cec_high)"
FORMULA = f"{RESPONSE} ~ clay + soil"


def upload_text(page, text, name="table.csv", input_id="data_file"):
    file = {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
    page.set_input_files(f"#{input_id}", file)


def open_model_step(page, frame, name="table.csv"):
    upload_text(page, frame.to_csv(index=False), name)
    page.click("#choose-model")


def tick_input(page, term):
    page.locator("#inputs").get_by_role("checkbox", name=term, exact=True).check()


def fit_model(page, formula=None, method="least-squares"):
    if formula is not None:
        page.fill("#formula", formula)
    page.check(f"[name=method][value={method}]")
    page.click("#fit")
    page.wait_for_selector("#findings .equation")


def assert_equations_equal(page, model):
    equations = build_equation_section(model.summary()).equations
    expected = [" ".join(tokens) for equation in equations for tokens in equation.text_lines]
    expect(page.locator("#findings .equation p")).to_have_text(expected)


def download_file(page, selector, directory):
    with page.expect_download() as started:
        page.click(selector)
    path = directory / started.value.suggested_filename
    started.value.save_as(path)
    return path


def copy_code(page, name):
    page.click(f"#copy-{name}")
    expect(page.locator(f"#copy-{name}")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def assert_code_reproduces(page, expected, directory, capsys):
    """Run the copied Python and the copied commands in `directory`."""
    page.click("#tab-download")
    namespace = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        exec(copy_code(page, "python"), namespace)
        *preparations, fit_command = copy_code(page, "command").splitlines()
        for command in preparations:
            run_command(command)
        capsys.readouterr()
        run_command(f"{fit_command} --format csv")
    coefficients = expected.summary().to_frame()
    pd.testing.assert_frame_equal(namespace["model"].summary().to_frame(), coefficients)
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(printed, coefficients, check_dtype=False, rtol=1e-10)


def run_command(command):
    with pytest.raises(SystemExit) as exit_info:
        main(shlex.split(command)[1:])
    assert exit_info.value.code == 0


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_workbook_to_downloads_matches_library(page, samples, tmp_path, capsys):
    path = tmp_path / "field work.xlsx"
    with pd.ExcelWriter(path) as writer:
        samples.head(30).to_excel(writer, sheet_name="pilot", index=False)
        samples.to_excel(writer, sheet_name="survey", index=False)
    page.set_input_files("#data_file", path)
    page.locator("#table").get_by_role("button", name="survey").click()
    expect(page.locator("#table-size")).to_contain_text("120 rows")
    page.click("#choose-model")
    tick_input(page, "clay")
    tick_input(page, "soil")
    page.fill("[name=minimum]", "-1")
    page.fill("[name=unit]", "cmol/kg")
    expect(page.locator("#formula")).to_have_value(FORMULA)
    fit_model(page)
    options = {"method": "least-squares", "sheet": "survey", "limits": (-1, None)}
    assert_equations_equal(page, ff.fit(FORMULA, path, **options))

    page.click("#tab-outliers")
    page.get_by_role("button", name="Exclude row 9 and refit").click()
    expected = ff.fit(FORMULA, path, exclude=[9], **options)
    assert_equations_equal(page, expected)

    page.click("#tab-download")
    saved = ff.load(download_file(page, "#download-model", tmp_path))
    assert saved.predict(samples) == expected.predict(samples)
    rows = pd.read_excel(download_file(page, "#download-rows", tmp_path), engine="calamine")
    np.testing.assert_allclose(rows["distance"], expected.rows()["distance"])
    html = download_file(page, "#download-html", tmp_path).read_text(encoding="utf-8")
    coefficient = re.search(r"\S+ clay", page.locator("#findings .equation").text_content())[0]
    assert coefficient in html
    assert "fuzzyfit-" not in html  # the temporary directory
    document = docx.Document(download_file(page, "#download-word", tmp_path))
    assert coefficient in " ".join(
        word for item in document.paragraphs for word in item.text.split()
    )
    figures = zipfile.ZipFile(download_file(page, "#download-figures", tmp_path))
    assert {name.rpartition(".")[2] for name in figures.namelist()} == {"pdf", "png"}
    calculator = openpyxl.load_workbook(download_file(page, "#download-calculator", tmp_path))
    assert any(cell.data_type == "f" for row in calculator.worksheets[0] for cell in row)
    assert_code_reproduces(page, expected, tmp_path, capsys)


def test_saved_model_predicts_without_data(page, samples, tmp_path):
    model = ff.fit(FORMULA, samples, "least-squares")
    model.save(tmp_path / "model.json", calibrate=True)
    page.click("#tab-predict")
    upload_text(page, "{}", "other.json", "model_file")
    error = page.locator("#predict_header .error")
    expect(error).to_have_text("other.json is not a fuzzyfit model.")
    page.set_input_files("#model_file", tmp_path / "model.json")
    page.fill("#case_form [name=clay]", "20,5")
    expect(page.locator("#case")).to_contain_text("Enter a value for soil")
    page.select_option("#case_form [name=soil]", "loam")
    page.wait_for_selector("#case img")
    case = pd.DataFrame({"clay": [20.5], "soil": ["loam"]})
    number = model.predict(case)
    low, high = number.cut(0)
    expected = [*low, *number.center, *high, *model.predict_interval(case).iloc[0]]
    shown = " ".join(page.locator("#case dd").all_inner_texts()).replace(" to ", " ").split()
    np.testing.assert_allclose(list(map(float, shown)), expected, rtol=1e-4)
    page.fill("#case_form [name=clay]", "900")
    expect(page.locator("#case .notice")).to_contain_text("Extrapolation")
    page.fill("#case_form [name=clay]", "much")
    expect(page.locator("#case .error")).to_contain_text("much")

    page.click("#tab-table")
    page.select_option("#coverage", "0.8")
    upload_text(page, samples.to_csv(index=False), input_id="predict_file")
    predicted = pd.read_excel(download_file(page, "#predictions-xlsx", tmp_path), engine="calamine")
    np.testing.assert_allclose(predicted["cec_mode_predicted"], model.predict(samples).center)
    np.testing.assert_allclose(predicted.iloc[:, -2:], model.predict_interval(samples, 0.8))
    expect(page.locator("#scores")).to_contain_text("Mean distance")


def test_example_fits_by_keyboard(page):
    def press_on(element_id, key="Enter"):
        page.wait_for_selector(f"#{element_id}")
        for _ in range(80):
            if page.evaluate("document.activeElement.id") == element_id:
                return page.keyboard.press(key)
            page.keyboard.press("Tab")
        pytest.fail(f"The Tab key does not reach {element_id}.")

    press_on("example-soil")
    press_on("choose-model")
    page.wait_for_selector("#preview img")
    assert page.evaluate("document.documentElement.scrollHeight") <= 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    press_on("formula")
    example = ff.datasets.EXAMPLES["soil"]
    assert_equations_equal(page, ff.fit(example.formula, example.load()))
    expect(page.locator("#tab-results")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#case_form")).to_be_visible()


def test_controls_follow_formula(page, samples):
    frame = samples.assign(**{"cec error": 1.0, "range": "1-2", "plot": np.arange(120) % 4})
    open_model_step(page, frame)
    formula = page.locator("#formula")
    formula.fill("spreads(cec_mode,`cec error`) ~ poly(clay, 2) + soil")
    expect(page.locator("[name=form][value=error]")).to_be_checked()
    expect(page.locator("[data-term=soil]")).to_be_checked()
    tick_input(page, "plot")
    tick_input(page, "plot as a category")
    page.uncheck("[data-term=soil]")
    page.get_by_text("One cell", exact=True).click()
    expect(formula).to_have_value("bounds(range) ~ poly(clay, 2) + C(plot)")
    page.get_by_text("Low and high").click()
    page.click("#fuzzy-input summary")
    page.select_option("[data-part=low]", "plot")
    page.select_option("[data-part=high]", "clay")
    page.click("#add-fuzzy-input")
    expected = "bounds(cec_low, cec_high) ~ poly(clay, 2) + C(plot) + bounds(plot, clay)"
    expect(formula).to_have_value(expected)


def test_words_use_typed_scale(page, samples, tmp_path, capsys):
    frame = samples[["clay"]].assign(grade=np.where(samples["cec_mode"] > 16, "good", "poor"))
    frame.loc[0, "grade"] = frame.loc[0, "grade"].upper()
    frame.to_csv(tmp_path / "table.csv", index=False)
    open_model_step(page, frame)
    page.get_by_text("Words", exact=True).click()
    tick_input(page, "clay")
    expect(page.locator("#response_error")).to_contain_text("a low, a typical and a high value")
    scale = {"good": (4, 7.5, 10), "poor": (0, 2, 5)}
    for word, values in scale.items():
        for end, value in zip(("low", "typical", "high"), values):
            page.get_by_label(f"{word}: {end}").fill(str(value))
    fit_model(page)
    expected = ff.fit("labels(grade) ~ clay", frame, "least-squares", scale=scale)
    assert_equations_equal(page, expected)
    page.click("#tab-download")
    download_file(page, "[value='scale.csv']", tmp_path)
    assert_code_reproduces(page, expected, tmp_path, capsys)


def test_aggregation_matches_library(page, tmp_path, capsys):
    rng = np.random.default_rng(0)
    depth = np.repeat(np.arange(12), 6)
    readings = pd.DataFrame({"depth": depth, "temp": rng.normal(20 - depth).round(2)})
    readings.to_csv(tmp_path / "table.csv", index=False)
    page.set_input_files("#data_file", tmp_path / "table.csv")
    page.click("#tab-aggregate")
    page.check("[name=columns][value=temp]")
    page.click("#aggregate")
    expect(page.locator("#aggregation_error")).to_contain_text("Use “Group by” or “Time”")
    page.check("[name=by][value=depth]")
    page.click("#aggregate")
    expect(page.locator("#table-size")).to_contain_text("12 rows")
    page.click("#choose-model")
    tick_input(page, "depth")
    fit_model(page)
    table = readings.groupby("depth")["temp"].agg(["min", "median", "max"]).reset_index()
    table.columns = ["depth", "temp_low", "temp_mode", "temp_high"]
    expected = ff.fit("bounds(temp_low, temp_mode, temp_high) ~ depth", table, "least-squares")
    assert_equations_equal(page, expected)
    assert_code_reproduces(page, expected, tmp_path, capsys)


def test_reader_question_keeps_choices(page, samples):
    total = samples.sum(numeric_only=True).round(2).to_frame().T.assign(soil="Total")
    open_model_step(page, pd.concat([samples, total]))
    page.fill("#formula", FORMULA)
    page.fill("[name=unit]", "cmol/kg")
    error = page.locator("#formula_error")
    expect(error).to_contain_text("Rows of totals")
    assert not re.search("total_row|--total", error.inner_text())
    error.get_by_role("button", name="drop").click()
    page.wait_for_selector("#preview img")
    expect(page.locator("[name=unit]")).to_have_value("cmol/kg")
    fit_model(page)
    assert_equations_equal(page, ff.fit(FORMULA, samples, "least-squares"))


def test_invalid_input_shows_error_beside_cause(page, samples, tmp_path):
    upload_text(page, "%PDF-1.7", "paper.pdf")
    expect(page.locator("#table .error")).to_contain_text("paper.pdf")
    oversized = tmp_path / "oversized.csv"
    with oversized.open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)  # sparse
    page.set_input_files("#data_file", oversized)
    expect(page.locator("#panel-data .upload-error")).to_contain_text("over the upload limit")

    samples.loc[3, "cec_low"] = 99
    open_model_step(page, samples)
    error = page.locator("#formula_error")
    page.fill("#formula", f"{RESPONSE} ~ cly")
    expect(error).to_contain_text("Did you mean 'clay'?")
    page.fill("#formula", FORMULA)
    expect(error).to_contain_text("row 5")
    error.get_by_role("button", name="Exclude this row").click()
    page.fill("[name=maximum]", "10")
    expect(page.locator("#response_error")).to_contain_text("outside the limits")
    page.fill("[name=maximum]", "")
    page.click("#published-methods summary")
    page.check("[name=method][value=lee-tanaka]")
    page.wait_for_selector("#preview .heading:not([data-outdated])")
    page.click("#fit")
    expect(error).to_contain_text("crisp")
    expect(error).to_be_visible()
    expect(page.locator("#formula")).to_have_value(FORMULA)
    fit_model(page)
    assert_equations_equal(page, ff.fit(FORMULA, samples.drop(3), "least-squares"))


def test_cancel_stops_fit(page, server, samples):
    open_model_step(page, samples)
    page.click("#published-methods summary")
    page.check("[name=method][value=blocking]")
    page.wait_for_selector("#preview .heading:not([data-outdated])")
    page.click("#fit")
    expect(page.locator("#status")).to_have_text("Blocking: 25% done")
    assert not server.cancellation_marker.exists()
    page.click("#cancel")
    expect(page.locator("#results_header")).to_contain_text("cancelled")
    wait_until(server.cancellation_marker.exists)
    page.click("#tab-model")
    fit_model(page, FORMULA)


def test_change_hides_results(page, samples):
    open_model_step(page, samples)
    fit_model(page, FORMULA)
    page.click("#tab-compare")
    for name in ("clusterwise", "anfis", "least-absolute", "ensemble"):
        page.uncheck(f"[name=methods][value={name}]")
    page.click("#compare")
    ranking = ff.compare(FORMULA, samples, ["least-squares", "robust"]).to_frame()
    rows = page.locator("#comparison tbody tr")
    expect(rows.locator("td:nth-child(1)")).to_have_text(list(ranking.index))
    shown = list(map(float, rows.locator("td:nth-child(2)").all_inner_texts()))
    np.testing.assert_allclose(shown, ranking["mean_distance"], rtol=1e-3)
    page.click("[data-method=robust]")
    assert_equations_equal(page, ff.fit(FORMULA, samples, "robust"))

    def assert_no_results():
        expect(page.locator("#results_header")).to_contain_text("has changed")
        expect(page.locator(".equation, #comparison table, #download-model")).to_have_count(0)
        expect(page.locator("#case_form input")).to_have_count(0)

    page.click("#tab-model")
    page.uncheck("[data-term=soil]")
    assert_no_results()
    page.check("[data-term=soil]")
    expect(page.locator("#findings .equation")).to_have_count(1)
    upload_text(page, samples.head(50).to_csv(index=False))  # the same name and columns
    assert_no_results()


def test_tabs_are_separate_and_remove_uploads(open_page, server, samples):
    first = open_page(server.url)
    second = open_page(server.url)
    open_model_step(first, samples.head(40), "shared-name.csv")
    open_model_step(second, samples.tail(40), "shared-name.csv")
    fit_model(first, FORMULA)
    expect(second.locator("#results_header")).to_contain_text("no results yet")
    fit_model(second, FORMULA)
    assert_equations_equal(first, ff.fit(FORMULA, samples.head(40), "least-squares"))
    assert_equations_equal(second, ff.fit(FORMULA, samples.tail(40), "least-squares"))
    first.close()
    wait_until(lambda: len(list(server.temporary_directory.rglob("shared-name.csv"))) == 1)


def test_user_text_stays_text(page, samples):
    markup = "<img src=x onerror=alert(1)>{{7*7}}\"'</pre>"
    frame = samples.rename(columns={"clay": markup, "soil": "event"})
    frame["event"] = frame["event"].replace("loam", "<script>alert(2)</script>")
    open_model_step(page, frame, "<b>.csv")
    tick_input(page, markup)
    tick_input(page, "event")
    page.fill("[name=name]", "<u>$x^$</u>")
    fit_model(page)
    page.wait_for_selector("[data-status=done]")
    expect(page.locator("#findings .equation")).to_contain_text(markup)
    expect(page.locator("#results_header h2")).to_contain_text("<u>$x^$</u>")
    page.click("#tab-predict")
    page.locator("#case_form input").fill("20")
    page.select_option("#case_form select", "<script>alert(2)</script>")
    page.wait_for_selector("#case img")
    assert page.locator("main :is(script, u, [onerror])").count() == 0
    assert repr(markup)[1:-1] in page.locator("#python").text_content()


def test_stop_removes_uploads(open_page, own_server, samples):
    page = open_page(own_server.url)
    open_model_step(page, samples)
    assert list(own_server.temporary_directory.rglob("table.csv"))
    own_server.process.send_signal(signal.SIGHUP)  # as when the terminal is closed
    assert own_server.process.wait() == 0
    assert not list(own_server.temporary_directory.iterdir())
    expect(page.locator("#disconnected")).to_be_visible()


def test_page_cannot_name_path(page, samples, tmp_path):
    path = tmp_path / "private.csv"
    samples.to_csv(path, index=False)
    upload = [{"name": "private.csv", "size": 1, "type": "text/csv", "datapath": str(path)}]
    page.evaluate(f"Shiny.setInputValue('data_file', {json.dumps(upload)})")
    expect(page.locator("#disconnected")).to_be_visible()
    expect(page.locator("#table .welcome")).to_have_count(1)
    assert path.exists()
