"""Malformed, oversized and corrupted formulas raise InputError, and no other exception."""

import copy
import json
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzyfit.errors import InputError
from fuzzyfit.formula import Formula
from fuzzyfit.io.table import Table

pytestmark = pytest.mark.filterwarnings("error")

SCALE = {"p": (0, 1, 2), "q": (1, 2, 3, 4)}
TABLE = Table(
    pd.DataFrame(
        {
            "y": [1.0, 2, 3, 4, 5, 6],
            "a": [0.5, 1, 2, 7, 3, np.nan],
            "b": [-1, 0, 1e200, 2, 2, 1],
            "g": pd.Categorical(["p", "q", "p", None, "q", "q"]),
        }
    )
)


def make_sum(term_count):
    return "+".join(f"x{index}" for index in range(term_count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "is a string"),
        ("y = x", "needs a ~"),
        ("~ x", "needs a column at its start"),
        ("y ~", "is incomplete"),
        ("y ~ log(x", r"needs '\)'"),
        ("y ~ x ~ z", "has '~'"),
        ("y ~ a | b", r"has '\|'"),
        ("y ~ organic matter", "has 'matter'.*back quotes"),
        ("y ~ depth (cm)", "back quotes"),
        ("y ~ 2x", "back quotes"),
        ("y ~ 0", "no inputs and no intercept"),
        ("y ~ 2", "not a term"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ x + x^2", r"Write I\(x\^2\)"),
        ("y ~ x + x*x", r"Write I\(x\*x\)"),
        ("y ~ 1/x", r"Write I\(1/x\)"),
        ("y ~ a - b", "removes b"),
        ("y ~ I(0 < x < 1)", "one comparison"),
        ("y ~ spread(x, s)", "Did you mean 'spreads'"),
        ("y ~ a:spreads(x, s)", "cannot be part of an interaction"),
        ("y ~ log(poly(x, 2))", "needs numbers"),
        ("y ~ poly(x, 2, degree=3)", "not valid"),
        ("spreads(y, a, b, c) ~ x", r"Write spreads\(center, spread\)"),
        ("spreads(y, s, outer=a, outer=b) ~ x", "twice"),
        ("spreads(y, s, reference='gauss') ~ x", "Did you mean 'gaussian'"),
        ("bounds(a, b, outer=c) ~ x", r"outer=\(low, high\)"),
        ("2 * spreads(y, s) ~ x", "needs numbers"),
        ("scale(y) ~ x", "cannot be used in the response"),
        ("3 ~ x", "uses no column"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ {x.sum()}", "no function"),
        ("y ~ np.load('file')", "no function"),
        ("y ~ I([x for x in y])", r"has '\['"),
        ("y ~ I(x * 1e999)", "too large"),
        ("y ~ poly(x, 11)", "from 1 to 10"),
        ("y ~ (a + b) ** 99999999", "from 1 to 10"),
        ("y ~ a:b:c:d:e:f:g:h:i:j:k", "at most 10 factors"),
        ("y ~ a*b*c*d*e*f*g*h*i*j", "more than 500 terms"),
        pytest.param("y ~ " + "x" * 20_000, "limit is 20,000", id="length"),
        pytest.param("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested", id="brackets"),
        pytest.param("y ~ I(" + "-" * 5000 + "x)", "nested", id="signs"),
        pytest.param("y ~ I(" + "x*" * 5000 + "x)", "nested", id="products"),
        pytest.param("y ~ I(" + "x^" * 5000 + "x)", "nested", id="powers"),
        pytest.param(f"y ~ {make_sum(501)}", "more than 500 terms", id="terms"),
        pytest.param(f"y ~ ({make_sum(400)}) ** 10", "pairs of terms", id="expansion"),
        pytest.param("y ~ 1" + f"+({make_sum(8)})**9" * 400, "pairs of terms", id="repeats"),
        ("y ~ poly(a, 10):poly(b, 10):poly(c, 10)", "1,000 input columns"),
    ],
)
def test_formula_invalid_text(text, message):
    with pytest.raises(InputError, match=message):
        Formula(text)


def test_formula_size_within_limits():
    assert len(Formula(f"y ~ {make_sum(500)}").input_columns) == 500
    assert len(Formula(f"y ~ ({make_sum(30)}) ** 2").input_columns) == 30
    nested = Formula("y ~ " + "center(" * 48 + "y" + ")" * 48).fit(TABLE)
    assert np.allclose(nested.build_design_matrix(TABLE).values[:, 0], TABLE.frame.y - 3.5)


def test_fit_too_many_levels():
    index = np.arange(5001)
    columns = {"y": index, "id": index.astype(str), "a": index % 30, "b": index // 30 % 30}
    data = Table(pd.DataFrame(columns))
    with pytest.raises(InputError, match="id is categorical with at least 5,001 levels"):
        Formula("y ~ id").fit(data)
    with pytest.raises(InputError, match="900 input columns"):
        Formula("y ~ C(a):C(b)").fit(data)


def check_fitted_formula(formula):
    """Call each method that a model calls on a fitted formula, and check the results."""
    matrix = formula.build_design_matrix(TABLE, unseen="average")
    assert np.isfinite(matrix.values[formula.find_complete_rows(TABLE, response=False)]).all()
    assert len(set(matrix.names)) == matrix.shape[1]
    response = formula.build_response(TABLE)
    assert np.isfinite(response.parts[:, formula.find_complete_rows(TABLE)]).all()
    assert formula.build_prediction_frame(response).columns.is_unique


def generate_expression(rng, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice([*"yyyaaaabg120", "`a`", "Q('y')", "1e308", ".5", "labels(g)", "C(g)"])
    template = rng.choice(
        [
            *("{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} / {}", "{}:{}", "({})**2", "-{}"),
            *("I({} ^ {})", "{{{} > {}}}", "log({})", "exp({})", "C({})", "scale({})"),
            *("center({})", "poly({}, 2)", "poly({}, 3, raw=True)", "spreads({}, {})", "({}, {})"),
            *("bounds({}, {})", "spreads({}, 1, outer={})", "bounds(0, {}, 9, outer=({}, 9))"),
        ]
    )
    return template.format(generate_expression(rng, depth - 1), generate_expression(rng, depth - 1))


def fuzz_formulas(seed, trial_count):
    """Return the number of random formulas that are valid."""
    rng = random.Random(seed)
    valid_count = 0
    for _ in range(trial_count):
        text = f"{generate_expression(rng, rng.randrange(3))} ~ {generate_expression(rng, 3)}"
        if rng.random() < 0.3:
            index = rng.randrange(len(text))
            insertion = rng.choice([*"()`'\"~,=.{}\0\n\\٣²−\ud800", "", "**"])
            text = text[:index] + insertion + text[index + rng.randrange(3) :]
        try:
            formula = Formula(text, SCALE if "labels" in text else None).fit(TABLE)
        except InputError:
            continue
        restored = Formula.from_state(json.loads(json.dumps(formula.to_state(), allow_nan=False)))
        with suppress(InputError):
            check_fitted_formula(restored)
            valid_count += 1
    return valid_count


def test_formula_random_expressions():
    assert fuzz_formulas(0, 2000) > 100


@given(st.text(), st.text())
def test_formula_arbitrary_text(lhs, rhs):
    with suppress(InputError):
        assert Formula(f"{lhs}~{rhs}").columns


def iterate_entries(value):
    """Yield (container, key) for every entry of nested lists and dicts."""
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from iterate_entries(value[key])


def fuzz_states(seed, trial_count):
    """Return the number of randomly corrupted states that are rejected."""
    text = "labels(g) ~ poly(a, 2) + scale(y) + g + C(y)"
    state = Formula(text, SCALE).fit(TABLE).to_state()
    rng = random.Random(seed)
    rejected_count = 0
    numbers = [0, 1, -1, 2, 10**400, 1e308, 5e-324, np.nan]
    replacements = [None, True, *numbers, "", "p", "y ~ a", [], {}, [[]]]
    for _ in range(trial_count):
        corrupted = copy.deepcopy(state)
        container, key = rng.choice(list(iterate_entries(corrupted)))
        if rng.random() < 0.25:
            del container[key]
        else:
            container[key] = rng.choice(replacements)
        try:
            check_fitted_formula(Formula.from_state(corrupted))
        except InputError:
            rejected_count += 1
    return rejected_count


def test_from_state_corrupted():
    assert fuzz_states(0, 1000) > 700
    for state in (None, [], "y ~ x", {1: 2}):
        with pytest.raises(InputError, match="model file is invalid"):
            Formula.from_state(state)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("scale", "words"), ["p"], "one number per label"),
        (("scale", "labels"), ["p", "q"], "extra inputs"),
        (("scale", "layers"), 2, "wrong shape"),
        (("scale", "parts", 0, 0), True, "valid number"),
        (("scale", "parts", 2, 0), -1.0, "not valid fuzzy numbers"),
        (("learned", "levels"), {}, "levels that do not match"),
        (("learned", "levels", "z"), ["p"], "levels that do not match"),
        (("learned", "levels", "C(y)"), ["1", "1"], "duplicate levels"),
        (("learned", "constants"), {}, "constants that do not match"),
        (("learned", "constants", "poly(a, 2)", "a"), [1.0], "invalid constants"),
        (("learned", "constants", "poly(a, 2)", "b"), [1.0], "invalid constants"),
        (("learned", "constants", "poly(a, 2)", "rows"), 2, "invalid constants"),
    ],
)
def test_from_state_inconsistent_field(path, value, message):
    state = Formula("labels(g) ~ poly(a, 2) + C(y)", SCALE).fit(TABLE).to_state()
    container = state
    for key in path[:-1]:
        container = container[key]
    container[path[-1]] = value
    with pytest.raises(InputError, match=message) as error:
        Formula.from_state(state)
    assert error.value.code == "invalid_model_file"
