import io
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import fuzzyfit as ff
from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.estimators.interval_baselines import IntervalBaselineRegressor
from fuzzyfit.fuzzy.limits import check_limits
from fuzzyfit.io.table import ReadOptions
from fuzzyfit.report.calculator import render_calculator, write_calculator
from fuzzyfit.report.calculator.workbook import FIRST_CASE_ROW, HEADER_ROW
from fuzzyfit.summary.notation import PART_LABELS

pytestmark = pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")

LEVELS = ["=1+1", "clay", "c*", 'a"b', "01x"]
SCALE = {"bad": (0, 0, 3), "fair": (1, 4, 6), "good": (5, 9, 10)}
TRIANGLE = "spreads(y, left, right)"
FUZZY_INPUTS = "spreads(x, left) + bounds(z_low, z_high) + labels(grade)"
N_FITTED_CASES = 6
N_CASES = 12


class Case(NamedTuple):
    formula: str
    method: object
    settings: dict | None = None


CASES = {
    "crisp": Case("y ~ x + z - 1", "least-squares"),
    "intercept": Case(f"{TRIANGLE} ~ 1", "least-squares"),
    "fuzzy": Case(f"{TRIANGLE} ~ x + z + soil", "least-squares", {"spread_model": "fuzzy"}),
    "free": Case(
        "spreads(y, left, outer=outer) ~ x + z * soil", "least-squares", {"spread_model": "free"}
    ),
    "terms": Case(
        f"{TRIANGLE} ~ log(w) + scale(z) + poly(x, 3) + x:z + C(count) + I(-z ** 2 / 3 - w)"
        " + count:w"
        " + I(x > 2) + sqrt(abs(z)) + log1p(w) + log2(w + 3) + exp2(center(z)) + sin(x)"
        " + poly(w, 2, raw=True):C(z > 0)",
        "least-squares",
    ),
    "limits": Case("bounds(low, y, y_core, high) ~ x + z", "least-squares", {"limits": (-5, 22)}),
    "fuzzy_inputs": Case(
        f"{TRIANGLE} ~ {FUZZY_INPUTS}", "least-squares", {"spread_model": "fuzzy", "scale": SCALE}
    ),
    "width_columns": Case(
        f"{TRIANGLE} ~ {FUZZY_INPUTS}", "least-squares", {"spread_model": "free", "scale": SCALE}
    ),
    "tanaka": Case("bounds(low, high) ~ x + z", "tanaka"),
    "minmax": Case(
        "bounds(low, high) ~ bounds(z_low, z_high) + x", IntervalBaselineRegressor(model="minmax")
    ),
    "crm": Case(
        "bounds(low, high) ~ bounds(z_low, z_high) + x", IntervalBaselineRegressor(model="crm")
    ),
    "dates": Case(
        "y ~ day + C(month(day)) + year(day) + sin(2 * pi * dayofyear(day) / 365)", "least-squares"
    ),
    "one_cell": Case(f"{TRIANGLE} ~ bounds(cell) + x", "least-squares"),
    "lasso": Case(f"{TRIANGLE} ~ x + z + w + soil", "lasso"),
    "linked": Case(f"{TRIANGLE} ~ x + z", "coppi"),
    "log_widths": Case(f"{TRIANGLE} ~ x + z", "ferraro", {"offset": 0.123456789}),
    "trained_gate": Case(
        f"{TRIANGLE} ~ x + z + soil", "clusterwise", {"n_clusters": 2, "gate": "trained"}
    ),
    "constant_gate": Case(
        f"{TRIANGLE} ~ x + z", "clusterwise", {"n_clusters": 2, "gate": "shares"}
    ),
    "interpolating_gate": Case(f"{TRIANGLE} ~ x + z", "clusterwise-published", {"n_clusters": 2}),
    "cluster_fuzzy_inputs": Case(
        f"{TRIANGLE} ~ spreads(x, left, right) + z",
        "clusterwise-fuzzy",
        {"n_clusters": 2, "gate": "trained"},
    ),
    "anfis": Case(f"{TRIANGLE} ~ x + z + soil", "anfis"),
}


def make_table(row_count, seed, extent=1):
    rng = np.random.default_rng(seed)
    x = 5 + extent * rng.uniform(-5, 5, row_count)
    z = extent * rng.uniform(-2, 2, row_count)
    y = np.where(x > 5, 20 - x, 1 + x) - 2 * z + 0.3 * rng.normal(size=row_count)
    left = 0.1 * np.abs(x) + rng.uniform(0.1, 0.3, row_count)
    right = rng.uniform(0.5, 1, row_count)
    columns = {"x": x, "z": z, "y": y, "left": left, "right": right, "outer": left + right}
    columns |= {"low": y - left, "y_core": y + right, "high": y + 2 * right}
    columns |= {"z_low": z - right, "z_high": z + right, "w": rng.uniform(1, 4, row_count)}
    columns["day"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        rng.integers(0, 730, row_count), "D"
    )
    columns["cell"] = [f"[{low:.17f}, {high:.17f}]" for low, high in zip(z - right, z + right)]
    columns |= {"cell: center": z, "cell: core": right}
    for name, levels in ("soil", LEVELS), ("grade", list(SCALE)), ("count", [1, 2, 5]):
        columns[name] = rng.choice(levels, row_count)
    return pd.DataFrame(columns)


def render_model(model, table, limits=None):
    formula = model.formula
    inputs = formula.build_design_matrix(formula.read_table(table, ReadOptions()))
    input_range = InputRange.from_inputs(inputs)
    return render_calculator(formula, model.estimator, input_range, check_limits(limits))


def fill_workbook(content, cases, path):
    """Type `cases` into the input cells, as a user would."""
    workbook = openpyxl.load_workbook(io.BytesIO(content))
    sheet = workbook.worksheets[0]
    for header in sheet[HEADER_ROW]:
        if not sheet.cell(FIRST_CASE_ROW, header.column).protection.locked:
            for row, value in enumerate(cases[header.value].tolist(), FIRST_CASE_ROW):
                cell = sheet.cell(row, header.column, value)
                if isinstance(value, str):
                    cell.data_type = "s"
    workbook.save(path)
    return path


def read_results(path):
    sheet = openpyxl.load_workbook(path, data_only=True, read_only=True).worksheets[0]
    header, _, *rows = sheet.iter_rows(min_row=HEADER_ROW, values_only=True)
    frame = pd.DataFrame(rows, columns=header)
    return frame.loc[:, ~frame.columns.duplicated(keep="last")]


@pytest.fixture(scope="module")
def recalculated(convert_with_libreoffice, tmp_path_factory):
    """By name, the predictions and LibreOffice's results. Each calculator is of a loaded model."""
    directory = tmp_path_factory.mktemp("calculators")
    table = make_table(200, seed=0)
    cases = pd.concat([table[:N_FITTED_CASES], make_table(N_CASES - N_FITTED_CASES, 1, extent=3)])
    predictions = {}
    paths = []
    for name, (formula, method, settings) in CASES.items():
        settings = settings or {}
        model = ff.fit(formula, table, method, **settings)
        model.save(directory / "model.json")
        content = render_model(ff.load(directory / "model.json"), table, settings.get("limits"))
        predictions[name] = model.predict(cases)
        paths.append(fill_workbook(content, cases, directory / f"{name}.xlsx"))
    model = ff.fit("y ~ log(w) + soil + spreads(x, left)", table, "least-squares")
    invalid = pd.concat([table[:1]] * 7, ignore_index=True).astype(object)
    changes = [("w", None), ("w", "2,5"), ("soil", "CLAY"), ("left", -1), ("w", -1), ("x", 10.5)]
    for index, (column, value) in enumerate(changes):
        invalid.loc[index, column] = value
    paths.append(fill_workbook(render_model(model, table), invalid, directory / "invalid.xlsx"))
    results = {path.stem: read_results(path) for path in convert_with_libreoffice(paths, "xlsx")}
    return predictions, results


@pytest.mark.parametrize("name", CASES)
def test_calculator_matches_predict(recalculated, name):
    predictions, results = recalculated
    expected = predictions[name]
    actual = results[name][:N_CASES].rename(columns={"prediction": "centre"})
    for part in expected.kind.parts:
        values = actual[PART_LABELS[part]].astype(float)
        np.testing.assert_allclose(values, expected.part(part), rtol=0, atol=1e-9)
    if not expected.kind.is_crisp:
        ends = actual[["low", "high"]].astype(float).T
        np.testing.assert_allclose(ends, expected.cut(0), rtol=0, atol=1e-9)
    assert (actual["check"][:N_FITTED_CASES] == "OK").all()
    if name != "intercept":  # without inputs, every row is complete
        assert not results[name][N_CASES:].astype(object).fillna("").to_numpy().any()


def test_calculator_invalid_inputs(recalculated):
    results = recalculated[1]["invalid"]
    assert results["check"][:7].tolist() == [
        *["An input is missing or is not a number"] * 2,
        *["Unknown category or invalid fuzzy number"] * 2,
        "A term is undefined for these inputs",
        "x: outside the fitted range",
        "OK",
    ]
    has_prediction = [isinstance(value, float) and value == value for value in results.iloc[:7, 4]]
    assert has_prediction == [False] * 5 + [True] * 2


def test_calculator_special_names_stay_text():
    table = make_table(60, seed=0).rename(columns={"x": "=A1", "soil": "{=B2}"})
    model = ff.fit("y ~ `=A1` + `{=B2}`", table, "least-squares")
    workbook = openpyxl.load_workbook(io.BytesIO(render_model(model, table)))
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    assert {"=A1", "{=B2}", *LEVELS} <= {cell.value for cell in cells if cell.data_type == "s"}
    assert all(cell.row >= FIRST_CASE_ROW for cell in cells if cell.data_type == "f")
    validations = workbook.worksheets[0].data_validations.dataValidation
    assert [item.formula1 for item in validations if item.type == "list"] == ["Lists!$B$2:$B$6"]


class ShiftedRegressor(ff.LeastSquaresRegressor):
    def predict(self, X):
        return super().predict(X) + 1e-6


@pytest.mark.parametrize("method", [KNeighborsRegressor(), ShiftedRegressor()])
def test_calculator_unsupported_model(method, tmp_path):
    model = ff.fit(f"{TRIANGLE} ~ x", make_table(30, seed=0), method)
    with pytest.raises(ff.InputError, match="cannot be written as a calculator") as error:
        write_calculator(tmp_path / "a.xlsx", model.formula, model.estimator)
    assert error.value.code == "no_calculator"
    assert not any(tmp_path.iterdir())


def test_calculator_invalid_suffix(tmp_path):
    model = ff.fit("y ~ x", make_table(30, seed=0), "least-squares")
    with pytest.raises(ff.InputError, match=r"must end in \.xlsx"):
        write_calculator(tmp_path / "a.csv", model.formula, model.estimator)
