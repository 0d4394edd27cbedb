"""missing="impute"."""

import json

import numpy as np
import pandas as pd
import pytest

from fuzzyfit.errors import InputError
from fuzzyfit.formula import Formula
from fuzzyfit.io.table import ReadOptions

OPTIONS = ReadOptions()
TEXT = "y ~ bounds(lo, mid, hi) + log(z) + soil"


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    mid = random.uniform(5, 50, 300)
    frame = pd.DataFrame(
        {
            "y": random.normal(size=300),
            "lo": mid * random.uniform(0.7, 1, 300),
            "mid": mid,
            "hi": mid * random.uniform(1, 1.3, 300),
            "z": mid * random.uniform(0.1, 2, 300),
            "soil": random.choice(["clay", "loam"], 300),
        }
    )
    missing_mask = random.random(frame.shape) < 0.2
    missing_mask[:, 0] = False
    return frame.mask(missing_mask)


def fit_formula(text, frame):
    formula = Formula(text, missing="impute")
    table = formula.read_table(frame, OPTIONS)
    return formula.fit(table), table


def test_impute_recovers_conditional_mean():
    random = np.random.default_rng(1)
    a = random.normal(size=4000)
    b = 10 + 3 * a + random.normal(size=4000)
    missing_mask = a > 0.5  # missing at random, where the mean of b would be biased
    frame = pd.DataFrame({"y": 0.0, "a": a, "b": np.where(missing_mask, np.nan, b)})
    formula, table = fit_formula("y ~ a + b", frame)
    imputed = formula.build_design_matrix(table).values[:, 1]
    expected = np.minimum(10 + 3 * a, frame.b.max())
    np.testing.assert_allclose(imputed[missing_mask], expected[missing_mask], atol=0.15)


def test_impute_keeps_present_values_and_order(frame):
    formula, table = fit_formula(TEXT, frame)
    assert formula.find_complete_rows(table).all()
    filled = formula.prepare_inputs(table).frame
    for name in ("lo", "mid", "hi", "z"):
        present = frame[name].dropna()
        np.testing.assert_array_equal(filled[name][present.index], present)
    assert ((filled.lo <= filled.mid) & (filled.mid <= filled.hi)).all()
    inputs = formula.build_design_matrix(table)
    assert np.isfinite(inputs.to_numpy(widths=True)).all()
    assert "soil[(missing)]" in inputs.names
    assert formula.describe_imputation().values["counts"] == dict(frame.iloc[:, 1:].isna().sum())


def test_impute_independent_of_response_and_other_rows(frame):
    formula, table = fit_formula(TEXT, frame)
    expected = formula.build_design_matrix(table).values
    other, _ = fit_formula(TEXT, frame.assign(y=frame.mid.fillna(0)))
    loaded = Formula.from_state(json.loads(json.dumps(other.to_state())))
    for index in range(12):
        row = loaded.read_table(frame.iloc[[index]], OPTIONS, for_prediction=True)
        np.testing.assert_allclose(loaded.build_design_matrix(row).values[0], expected[index])


def test_impute_blocks_match_single_table(frame):
    expected, table = fit_formula(TEXT, frame)
    formula = Formula(TEXT, missing="impute")
    blocks = [formula.read_table(block, OPTIONS) for block in (frame[:1], frame[1:90], frame[90:])]
    fitted = formula.fit_blocks(lambda function: sum(map(function, blocks)))
    np.testing.assert_allclose(
        fitted.build_design_matrix(table).values, expected.build_design_matrix(table).values
    )


def test_impute_after_complete_training_table():
    cells = ["1-2", "2-5", "3-4"]
    frame = pd.DataFrame({"y": [1, 2, 3], "x": cells, "g": ["a", "b", "b"], "k": 1.0})
    formula, _ = fit_formula("y ~ bounds(x) + g + k", frame)
    assert formula.describe_imputation() is None
    row = pd.DataFrame({"x": [None], "g": [None], "k": [np.nan]})
    inputs = formula.build_design_matrix(formula.read_table(row, OPTIONS, for_prediction=True))
    np.testing.assert_allclose(inputs.to_numpy(widths=True), [[8.5 / 3, 0, 1, 1, 2.5 / 3]])


def test_impute_empty_column(frame):
    with pytest.raises(InputError, match="'z' has no value"):
        fit_formula(TEXT, frame.assign(z=np.nan))


@pytest.mark.parametrize(
    ("key", "value"),
    [("columns", ["a"] * 4), ("mean", [0.0]), ("covariance", [[0.0] * 4] * 4), ("levels", {})],
)
def test_impute_invalid_state(frame, key, value):
    state = fit_formula(TEXT, frame)[0].to_state()
    state["learned"]["imputation"][key] = value
    with pytest.raises(InputError, match="model file is invalid"):
        Formula.from_state(state)
