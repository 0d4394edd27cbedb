import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuzzyfit as ff
from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.errors import Location
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_inputs(values):
    values = np.asarray(values, dtype=float)
    return DesignMatrix(values, tuple("abcdefgh"[: values.shape[1]]))


@pytest.mark.parametrize("distribution", ["uniform", "normal", "exponential", "lognormal"])
@pytest.mark.parametrize(("n_samples", "max_rate"), [(25, 0.01), (300, 0.0006)])
def test_find_extrapolation_false_positive_rate(distribution, n_samples, max_rate):
    draw = getattr(np.random.default_rng(0), distribution)
    new_inputs = make_inputs(draw(size=(20_000, 1)))
    ranges = (InputRange.from_inputs(make_inputs(draw(size=(n_samples, 1)))) for _ in range(100))
    rates = [each.find_extrapolation(new_inputs).row_mask.mean() for each in ranges]
    assert np.mean(rates) < max_rate


def test_find_extrapolation_names_rows_and_columns():
    values = np.random.default_rng(0).uniform(0, 10, (100, 3))
    input_range = InputRange.from_inputs(make_inputs(values))
    new_inputs = make_inputs([[5, 5, 5], [15, 5, 5], [11, -1, 5], [5, 5, -5], [np.nan, 5, 5]])
    extrapolation = input_range.find_extrapolation(new_inputs)
    assert extrapolation.row_mask.tolist() == [False, True, False, True, False]
    message = extrapolation.describe(lambda index: Location(index + 2, source="new.csv"))
    assert message.code == "extrapolation"
    assert message.values == {"count": 2, "rows": [3, 5], "columns": ["a", "c"]}
    assert Location(3, source="new.csv") in message.parts
    assert input_range.find_extrapolation(make_inputs(values)).describe() is None


def test_find_extrapolation_constant_column():
    input_range = InputRange.from_inputs(make_inputs(np.full((30, 1), 0.3)))
    extrapolation = input_range.find_extrapolation(make_inputs([[0.1 + 0.2], [0.31]]))
    assert extrapolation.row_mask.tolist() == [False, True]


@given(st.integers(0, 1000), st.integers(0, 600))
def test_input_range_additive(seed, split):
    inputs = make_inputs(np.random.default_rng(seed).lognormal(size=(600, 3)))
    total = InputRange.from_inputs(inputs[:split]) + InputRange.from_inputs(inputs[split:])
    assert total.count == 600
    np.testing.assert_array_equal(total.low, inputs.values.min(axis=0))
    np.testing.assert_array_equal(total.high, inputs.values.max(axis=0))
    np.testing.assert_allclose(total.mean, inputs.values.mean(axis=0))


@pytest.mark.parametrize("n_inputs", [0, 2])
def test_input_range_state_round_trip(n_inputs):
    inputs = make_inputs(np.random.default_rng(0).normal(size=(20, n_inputs)))
    state = json.loads(json.dumps(InputRange.from_inputs(inputs).to_state()))
    restored = InputRange.from_state(state, n_inputs)
    assert restored.to_state() == state
    assert restored.find_extrapolation(inputs).describe() is None
    with pytest.raises(ff.InputError, match=r"input_range\.low"):
        InputRange.from_state(state, 3)
