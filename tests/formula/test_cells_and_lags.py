"""One-cell numbers, dates, lags and names in formulas."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from fuzzyfit.errors import InputError
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.io.table import ReadOptions
from fuzzyfit.model.migrations import migrate

OPTIONS = ReadOptions()


def fit_formula(text, frame, **options):
    """Return the fitted formula after a round trip through JSON, and its table."""
    formula = Formula(text, **options)
    table = formula.read_table(frame, OPTIONS)
    state = json.loads(json.dumps(formula.fit(table).to_state()))
    return Formula.from_state(state), table


def build_inputs(formula, frame):
    return formula.build_design_matrix(formula.read_table(frame, OPTIONS, for_prediction=True))


@pytest.fixture
def panel():
    days = pd.date_range("2023-12-29", periods=6)
    frame = pd.DataFrame({"day": days.repeat(2), "site": ["a", "b"] * 6, "lo": np.arange(12.0)})
    frame["hi"] = 2 * frame.lo + 1
    frame["cell"] = [f"{low}-{high}" for low, high in zip(frame.lo, frame.hi)]
    return frame.sample(frac=1, random_state=0)


def test_one_cell_matches_plain_columns(panel):
    formula, table = fit_formula("bounds(cell) ~ bounds(other)", panel.assign(other=panel.cell))
    expected = FuzzyArray.from_bounds(panel.lo, panel.hi)
    assert formula.build_response(table) == expected
    assert formula.build_design_matrix(table).fuzzy[0] == expected
    assert list(formula.build_prediction_frame(expected)) == [
        "cell_low_predicted",
        "cell_high_predicted",
    ]


def test_one_cell_input_keeps_fitted_kind():
    frame = pd.DataFrame({"y": [1, 2], "x": ["1 ± 1", "2 ± 1"]})
    formula, _ = fit_formula("y ~ spreads(x)", frame)
    assert build_inputs(formula, pd.DataFrame({"x": [3.0]})).fuzzy[0].kind.name == "triangular"
    with pytest.raises(InputError, match=r"index 1.*more general"):
        build_inputs(formula, pd.DataFrame({"x": ["3", "(3; 1; 2)"]}))


def test_one_cell_kind_joined_over_blocks():
    formula = Formula("bounds(y) ~ 1")
    blocks = [formula.read_table(pd.DataFrame({"y": [cell]}), OPTIONS) for cell in ("1", "1-2")]
    fitted = formula.fit_blocks(lambda function: sum(map(function, blocks)))
    assert fitted.build_response(blocks[0]).kind.name == "interval"


def test_date_functions_match_pandas(panel):
    text = "lo ~ day + year(day) + month(day) + sin(2 * pi * dayofyear(day) / 365)"
    formula, _ = fit_formula(text, panel)
    dates = panel.day.dt
    expected = [
        (panel.day - pd.Timestamp(0)).dt.days,
        dates.year,
        dates.month,
        np.sin(2 * np.pi * dates.day_of_year / 365),
    ]
    inputs = build_inputs(formula, panel.assign(day=dates.strftime("%d %b %Y")))
    np.testing.assert_allclose(inputs.values, np.column_stack(expected))


def test_date_input_type_fixed_by_fit(panel):
    formula, _ = fit_formula("lo ~ day + hi", panel)
    with pytest.raises(InputError, match="not a date"):
        build_inputs(formula, panel.assign(day=2024))
    with pytest.raises(InputError, match="must contain numbers"):
        build_inputs(formula, panel.assign(hi=panel.day))


def test_pi_column_name(panel):
    frame = panel.assign(pi=panel.hi)
    formula, _ = fit_formula("lo ~ pi + log(pi) + I(`pi` * np.pi)", frame)
    np.testing.assert_allclose(build_inputs(formula, frame).values[:, 2], np.pi * frame.pi)
    with pytest.raises(InputError, match="back quotes"):
        fit_formula("lo ~ I(pi * hi)", frame)


@pytest.mark.parametrize("term", ["bounds(lo, hi)", "bounds(cell)"])
def test_lag_matches_pandas_shift(panel, term):
    text = f"lo ~ lag({term}, 2) + lag(lo + hi) + lag(site)"
    formula, table = fit_formula(text, panel, time="day", groups="site")
    grouped = panel.sort_values("day").groupby("site")[["lo", "hi"]]
    lagged = grouped.shift(2).loc[panel.index]
    complete_mask = lagged.lo.notna().to_numpy()
    np.testing.assert_array_equal(formula.find_complete_rows(table), complete_mask)
    inputs = build_inputs(formula, panel)
    assert inputs.fuzzy[0] == FuzzyArray.from_bounds(lagged.lo, lagged.hi)
    expected = grouped.shift(1).loc[panel.index].sum(axis=1)[complete_mask]
    np.testing.assert_array_equal(inputs.values[complete_mask, 1], expected)
    assert [term.columns for term in formula.get_terms()] == [(0,), (1,), (2, 3)]


def test_lag_computed_before_rows_are_dropped():
    frame = pd.DataFrame({"t": [1, 2, 3, 4], "x": [10, 20, 30, 40], "y": [1, np.nan, 3, 4]})
    formula, table = fit_formula("y ~ lag(x)", frame, time="t")
    assert formula.build_design_matrix(table).values[2:, 0].tolist() == [20, 30]
    assert formula.count_missing_values(table) == {"y": 1, "lag(x, 1)": 1}


def test_lag_invalid_use(panel):
    with pytest.raises(InputError, match="time="):
        Formula("lo ~ lag(lo)")
    with pytest.raises(InputError, match=r"the same as in.*groups="):
        fit_formula("lo ~ lag(lo)", panel, time="day")
    with pytest.raises(InputError, match="integer from 1"):
        Formula("lo ~ lag(lo, -1)", time="day")
    with pytest.raises(InputError, match="Dask"):
        Formula("lo ~ lag(lo)", time="day").fit_blocks(None)


def test_fit_identifier_column():
    frame = pd.DataFrame({"y": range(20), "x": [f"about {index}" for index in range(20)]})
    with pytest.raises(InputError, match=r"'about 0'.*C\(x\)"):
        fit_formula("y ~ x", frame)
    assert build_inputs(fit_formula("y ~ C(x)", frame)[0], frame).shape == (20, 20)


def test_fit_blocks_inconsistent_spelling():
    formula = Formula("y ~ x")
    frames = [pd.DataFrame({"y": [1], "x": [level]}) for level in ("clay", "Clay")]
    blocks = [formula.read_table(frame, OPTIONS) for frame in frames]
    with pytest.raises(InputError, match="one spelling"):
        formula.fit_blocks(lambda function: sum(map(function, blocks)))


@pytest.mark.parametrize(
    "doses",
    [
        np.float32([0.1, 0.3, 2]),
        [*map(Decimal, ["0.10", "0.30", "2.00"])],
        ["0.10", "0.30", "2.00"],
    ],
)
def test_numeric_levels_independent_of_storage(doses):
    formula, _ = fit_formula("y ~ C(dose)", pd.DataFrame({"y": [1, 2, 3], "dose": doses}))
    inputs = build_inputs(formula, pd.DataFrame({"dose": [0.1, 0.3, 2.0]}))
    np.testing.assert_array_equal(inputs.values, np.eye(3))


def test_open_bracket_response():
    frame = pd.DataFrame({"lo": [0, 25, 50] * 4, "hi": [25, 50, np.nan] * 4})
    with pytest.raises(InputError, match=r"index 2.*open-ended"):
        fit_formula("bounds(lo, hi) ~ 1", frame)
    frame["hi"] = [25, np.nan, 75, *[25, 50, 75] * 3]
    formula, table = fit_formula("bounds(lo, hi) ~ 1", frame)
    assert formula.find_complete_rows(table).sum() == 11


@pytest.mark.parametrize(
    ("name", "advice"), [("min", "aggregate"), ("bs", "poly"), ("diff", "lag")]
)
def test_unknown_function_advice(name, advice):
    with pytest.raises(InputError, match=advice):
        Formula(f"y ~ {name}(x)")


@pytest.mark.parametrize(
    ("response", "title"),
    [
        ("bounds(M1_inf0, M1_inf1, M1_sup1, M1_sup0)", "M1"),
        ("bounds(soil_cec_l, soil_cec_r, soil_cec_h)", "soil_cec"),
        ("bounds(`Min CEC (cmol/kg)`, `Max CEC (cmol/kg)`)", "CEC (cmol/kg)"),
        ("bounds(log(LB_price), log(UB_price))", "log(price)"),
        ("bounds(low, high)", "[low, high]"),
        ("spreads(cec, error)", "cec"),
    ],
)
def test_response_title_default(response, title):
    assert Formula(f"{response} ~ 1").response_title == title


def test_response_title_from_header_or_options():
    frame = pd.DataFrame({"CEC (cmol/kg)": [1.0, 2.0]})
    assert fit_formula("CEC ~ 1", frame)[0].response_title == "CEC (cmol/kg)"
    assert fit_formula("CEC ~ 1", frame, name="K", unit="ppm")[0].response_title == "K (ppm)"


def test_implied_limits():
    scale = {"poor": (0, 1, 4), "good": (6, 9, 10)}
    assert Formula("labels(y) ~ x", scale).get_implied_limits() == (0, 10)
    assert Formula("y ~ labels(x)", scale).get_implied_limits() is None


def test_pi_column_name_in_sine(panel):
    with pytest.raises(InputError, match="back quotes"):
        fit_formula("lo ~ sin(pi * hi)", panel.assign(pi=panel.hi))


def test_pi_column_in_format_1_state():
    learned = {"levels": {}, "constants": {}}
    values = {"format": 1, "formula": {"text": "y ~ I(pi * x)", "scale": None, "learned": learned}}
    formula = Formula.from_state(Formula.from_state(migrate(values)["formula"]).to_state())
    frame = pd.DataFrame({"pi": [2.0, 3.0], "x": [5.0, 7.0]})
    np.testing.assert_array_equal(build_inputs(formula, frame).values[:, 0], [10, 21])
