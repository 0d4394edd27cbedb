"""Design matrices, responses and predictions, compared with formulaic and plain NumPy."""

import json
import pickle
from itertools import pairwise

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fuzzyfit.errors import InputError
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.table import SPREADSHEET_ROW, Table

SCALE = {"poor": (0, 0, 4), "fair": (2, 5, 8), "very good": (6, 10, 10)}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 3, (60, 5)), columns=[*"abcys"])
    return frame.assign(
        soil=pd.Categorical(rng.choice(["sand", "clay", "loam"], 60)),
        site=rng.choice(["n", "s"], 60),
        depth=rng.choice([5, 10, 100], 60),
        answer=rng.choice(list(SCALE), 60),
    )


def make_table(**columns):
    frame = pd.DataFrame(columns)
    return Table(frame.set_axis(frame.index + 2), "soil.csv", SPREADSHEET_ROW)


def build_matrix(rhs, data, scale=None):
    formula = Formula(f"{data.frame.columns[0]} ~ {rhs}", scale)
    return formula.fit(data).build_design_matrix(data)


RIGHT_HAND_SIDES = [
    "a + b",
    "0 + a",
    "a + b - 1",
    "-1 + a",
    "a * b * c - a:b",
    "a:b + c + b:a",
    "(a + b + c) ** 2",
    "(a + b) ^ 2 - a",
    "(a + b):(c + s)",
    "a / b + (a + b) / c",
    "I(a ** 2 / b - -c * 2) + {a / -b * c} + I(-a ** 2) + I(2 ** -a ** 2) + I(a - b - c)",
    "log(a) + log10(a) + log2(a) + exp(a) + np.sqrt(a) + np.abs(a - 2) + np.sin(a) + np.cos(a)",
    "poly(a, 4) + poly(b, degree=3, raw=True) + poly(c)",
    "scale(a) + center(b) + standardize(c) + scale(s, ddof=0)",
    "poly(scale(log(a)), 2) + I(center(a) * center(b))",
    "soil",
    "soil * a + site:soil + C(depth):b",
    "soil:poly(a, 2) + poly(b, 2):site",
    'Q("a") + `b` + I(1 * (a > 2))',
]


@pytest.mark.parametrize("rhs", RIGHT_HAND_SIDES)
def test_design_matrix_matches_formulaic(frame, rhs):
    spec = formulaic.model_matrix(rhs, frame[:40], ensure_full_rank=False).model_spec
    expected = spec.get_model_matrix(frame[40:])
    formula = Formula(f"y ~ {rhs}").fit(Table(frame[:40]))
    matrix = formula.build_design_matrix(Table(frame[40:]))
    assert formula.intercept == ("Intercept" in expected)
    assert_allclose(matrix.values, expected.drop(columns="Intercept", errors="ignore"), atol=1e-11)
    assert matrix.values.flags.f_contiguous


@given(
    st.permutations("abc"), st.sampled_from([slice(None), slice(2, 4), slice(0, 5, 2), slice(0)])
)
def test_design_matrix_any_memory_layout(names, row_slice):
    values = np.arange(20.0).reshape(5, 4)
    formula = Formula(f"y ~ {'+'.join(names)}").fit(Table(pd.DataFrame(values, columns=[*"yabc"])))
    for order in "CF":
        frame = pd.DataFrame(np.array(values, order=order), columns=[*"yabc"], copy=False)[
            row_slice
        ]
        assert_array_equal(formula.build_design_matrix(Table(frame)).values, frame[names])


def test_design_matrix_adjacent_columns_zero_copy():
    frame = pd.DataFrame({name: np.arange(5.0) for name in "yab"})
    values = build_matrix("a + b", read_table(frame, list(frame))).values
    assert np.shares_memory(values, frame.b.to_numpy())
    assert not values.flags.writeable


def test_design_matrix_names_and_levels(frame):
    matrix = build_matrix("site:b + soil + C(depth) + log(`a`) + poly(b, 2)", Table(frame))
    assert matrix.names == (
        *("soil[clay]", "soil[loam]", "soil[sand]", "depth[5]", "depth[10]", "depth[100]"),
        *("log(a)", "poly(b, 2)[1]", "poly(b, 2)[2]", "site[n]:b", "site[s]:b"),
    )
    assert matrix.levels == ((0, 1, 2), (3, 4, 5), (9, 10))


def test_design_matrix_intercept_only_booleans_and_exp10():
    data = make_table(y=[1.0, 2.0], x=[1, 3], wet=[True, False], n=pd.array([4, 5], dtype="Int64"))
    assert build_matrix("1", data).shape == (2, 0)
    matrix = build_matrix("exp10(x) + wet + n + I(x ^ -1)", data)
    assert_allclose(matrix.values, [[10, 1, 4, 1], [1000, 0, 5, 1 / 3]])


@pytest.mark.parametrize(
    "name", ["yield", "class", "Sepal.Length", "µg", "ﬁeld", "m²", "کربن\u200cآلی", "वर्षा", "log"]
)
def test_parser_unquoted_names(name):
    data = make_table(**{"y": [1.0, 2.0], name: [3.0, 4.0]})
    matrix = build_matrix(f"{name} + I(2 * {name})", data)
    assert matrix.names[0] == name
    assert_array_equal(matrix.values, [[3, 6], [4, 8]])


def test_parser_quoted_names():
    formula = Formula("""spreads(`a ~ b`, Q("it`s")) ~ log(`clay (%)`) + `0`""")
    assert formula.columns == ("a ~ b", "it`s", "clay (%)", "0")


def test_column_types_before_and_after_fit(frame):
    formula = Formula("y ~ a + soil + C(depth) + log(b) + labels(answer)", SCALE)
    assert formula.numeric_columns == ("b",)
    assert formula.text_columns == ("depth", "answer")
    fitted = formula.fit(Table(frame))
    assert fitted.numeric_columns == ("y", "a", "b")
    assert fitted.text_columns == ("soil", "depth", "answer")
    assert formula.numeric_columns == ("b",)
    assert fitted.is_stateful
    assert not Formula("y ~ a + poly(b, 2, raw=True)").fit(Table(frame)).is_stateful


@pytest.mark.parametrize(
    ("rhs", "expected"),
    [
        ("center(a)", True),
        ("scale(a)", True),
        ("poly(a, 2)", True),
        ("poly(a, 2, raw=True) + soil", False),
    ],
)
def test_has_learned_constants_after_fit(frame, rhs, expected):
    formula = Formula(f"y ~ {rhs}")
    assert not formula.has_learned_constants
    assert formula.fit(Table(frame)).has_learned_constants is expected


def test_formula_missing_values():
    data = make_table(
        y=[1, 2, np.nan, 4, 5], x=[1, 3, 50, np.nan, -1], g=["a", "b", "c", "d", None]
    )
    formula = Formula("y ~ center(x) + g + I(log(x) > 0) + spreads(x, x)").fit(data)
    assert formula.find_complete_rows(data).tolist() == [True, True, False, False, False]
    complete_inputs = formula.find_complete_rows(data, response=False)
    assert complete_inputs.tolist() == [True, True, True, False, False]
    matrix = formula.build_design_matrix(data, unseen="average")
    assert_allclose(matrix.values[:3], [[-1, 1, 0, 0, 1], [1, 0, 1, 1, 3], [48, 0.5, 0.5, 1, 50]])
    assert np.isnan(matrix.values[3:]).all()
    assert np.isnan(matrix.fuzzy[4].parts[:, 3:]).all()
    assert_array_equal(formula.build_response(data).center, [1, 2, np.nan, 4, 5])


def test_design_matrix_unseen_level():
    formula = Formula("y ~ g:x").fit(make_table(y=[1, 2], g=["a", "b"], x=[1, 2]))
    new_data = make_table(x=[3, 4], g=["b", "peat"])
    with pytest.raises(InputError, match=r"soil.csv, row 3: g is 'peat'.*Known levels: a, b\."):
        formula.build_design_matrix(new_data)
    assert formula.find_unseen_levels(new_data).tolist() == [False, True]
    assert_array_equal(
        formula.build_design_matrix(new_data, unseen="average").values, [[0, 3], [2, 2]]
    )


@pytest.mark.parametrize("cells", [[2, 1], [2.0, 1.0], ["2", "1"]])
def test_design_matrix_numeric_level_any_dtype(cells):
    formula = Formula("y ~ C(g)").fit(make_table(y=[1, 2], g=[1, 2]))
    assert_array_equal(formula.build_design_matrix(make_table(g=cells)).values, [[0, 1], [1, 0]])


def test_fit_discards_previous_state(frame):
    formula = Formula("y ~ scale(a) + soil")
    subset = Table(frame[frame.soil != "clay"])
    assert formula.fit(Table(frame)).fit(subset).to_state() == formula.fit(subset).to_state()
    assert "soil[clay]" not in formula.fit(subset).build_design_matrix(subset).names


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


def fit_in_blocks(text, frame, split_indices, sample=None):
    """Return the fitted formula and the number of passes. Tasks and results are pickled."""
    boundaries = [0, *sorted(split_indices), len(frame)]
    blocks = [Table(frame[start:stop]) for start, stop in pairwise(boundaries)]
    pass_count = 0

    def sum_over_blocks(function):
        nonlocal pass_count
        pass_count += 1
        task = copy_by_pickling(function)
        return sum(copy_by_pickling(task(block)) for block in blocks)

    formula = Formula(text).fit_blocks(sum_over_blocks, sample)
    return formula, pass_count


@given(
    split_indices=st.lists(st.integers(0, 60), max_size=12),
    sort_column=st.sampled_from(["a", "soil"]),
)
def test_fit_blocks_matches_fit(frame, split_indices, sort_column):
    text = "y ~ poly(a, 8) + poly(depth, 2) + scale(I(center(b) ** 2)) + soil + c"
    full_table = Table(frame)
    formula, _ = fit_in_blocks(text, frame.sort_values(sort_column), split_indices)
    matrix = formula.build_design_matrix(full_table)
    expected = Formula(text).fit(full_table).build_design_matrix(full_table)
    assert matrix.names == expected.names
    assert_allclose(matrix.values, expected.values, atol=1e-9)


@pytest.mark.parametrize(
    ("rhs", "expected_pass_count"),
    [("a + log(b)", 0), ("soil + poly(a, 3) + scale(b)", 1), ("scale(center(a) ** 2)", 2)],
)
def test_fit_blocks_pass_count(frame, rhs, expected_pass_count):
    _, pass_count = fit_in_blocks(f"y ~ {rhs}", frame, [30], frame[:0])
    assert pass_count == expected_pass_count


def test_fit_blocks_timestamp_precision():
    steps = np.arange(200.0)
    frame = pd.DataFrame({"y": steps, "t": 1.7e12 + 1000 * steps})
    formula, _ = fit_in_blocks("y ~ poly(t, 5) + scale(t)", frame, [1, 3, 90])
    values = formula.build_design_matrix(Table(frame)).values
    assert_allclose(values[:, :5].T @ values[:, :5], np.eye(5), atol=1e-7)
    assert_allclose(values[:, 5], (steps - steps.mean()) / steps.std(ddof=1), atol=1e-7)


def test_fit_blocks_inconsistent_dtypes():
    blocks = [make_table(y=[1], x=[1.0]), make_table(y=[1], x=["n.d."])]
    with pytest.raises(InputError, match="numbers in one partition"):
        Formula("y ~ x").fit_blocks(lambda function: sum(map(function, blocks)))


def test_scale_constant_column():
    assert not build_matrix("scale(x)", make_table(y=[1, 2, 3], x=[0.1] * 3)).values.any()


def test_build_response_all_forms(frame):
    y = frame.y
    s = frame.s
    data = Table(frame)
    spreads = FuzzyArray.from_spreads
    bounds = FuzzyArray.from_bounds
    for lhs, label, expected in [
        ("y", "y", FuzzyArray.of(y)),
        ("log(y)", "log(y)", FuzzyArray.of(np.log(y))),
        ("spreads(y, 0.05 * y, outer=0.1 * y)", "y", spreads(y, 0.05 * y, outer=0.1 * y)),
        ("spreads(log(y), s, 1, outer=(4, 2))", "log(y)", spreads(np.log(y), s, 1, outer=(4, 2))),
        ("spreads(y, s, reference='gaussian')", "y", spreads(y, s, reference="gaussian")),
        ("bounds(y, y + s)", "[y, y + s]", bounds(y, y + s)),
        ("bounds(0, y, 3, outer=(-s, 4))", "y", bounds(0, y, 3, outer=(-s, 4))),
        ("bounds(0.1 + 0.2, 0.3, y, 5)", "[0.3, y]", bounds(0.3, 0.3, y, 5)),
    ]:
        formula = Formula(f"{lhs} ~ a")
        response = formula.build_response(data)
        assert formula.response_label == label
        assert response.kind == expected.kind
        assert_allclose(response.parts, expected.parts, atol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "bounds(low, high) ~ y",
            r"^soil.csv, row 3: low \(21.3\) is above high \(19.0\) in bounds\(low, high\). Are",
        ),
        ("spreads(y, x) ~ y", r"row 2: x \(-1.0\) is negative in spreads"),
        ("log(x) ~ y", r"row 2: log\(x\) is not finite where x is -1. A log.* 2 rows"),
        ("y ~ I(1 / (1 / x))", "row 3: 1 / x is not finite where x is 0. It divides"),
        ("y ~ exp(1000 * y)", "row 2.*too large"),
        ("y ~ big:I(2 * big)", "row 2.*too large"),
        ("y ~ poly(big, 2, raw=True)", "row 2.*too large"),
        ("y ~ scale(big)", "too large or too small"),
        ("bounds(-1e108 * big, 1e108 * big) ~ y", "row 2.*too large"),
        ("y ~ poly(x, 2)", "needs 3 distinct values of x, but there are only 2"),
        ("grade ~ x", r"row 2: grade holds 'good'.*labels\(grade\)"),
        ("y ~ log(mixed)", r"row 3: mixed holds 'n.d.', which is not a number\.$"),
        ("y ~ hihg", "no column 'hihg'. Did you mean 'high'"),
    ],
)
def test_formula_invalid_values(text, message):
    data = make_table(
        y=[1, 2], x=[-1, 0], low=[1, 21.3], high=[2, 19], big=[1e200, 1],
        grade=["good", "bad"], mixed=["1", "n.d."],
    )  # fmt: skip
    with pytest.raises(InputError, match=message):
        formula = Formula(text).fit(data)
        formula.build_response(data)
        formula.build_design_matrix(data)


def test_design_matrix_fuzzy_inputs(frame):
    matrix = build_matrix("b + spreads(b, s) + bounds(0, c) + labels(answer)", Table(frame), SCALE)
    assert matrix.names == ("b", "b_2", "[0, c]", "answer")
    assert matrix.fuzzy.keys() == {1, 2, 3}
    assert matrix.fuzzy[1] == FuzzyArray.from_spreads(frame.b, frame.s)
    modes = frame.answer.map(lambda label: SCALE[label][1])
    assert_array_equal(matrix.values, np.c_[frame.b, frame.b, frame.c / 2, modes])


def test_linguistic_scale_all_source_types(tmp_path):
    by_index = pd.DataFrame.from_dict(SCALE, orient="index", columns=["low", "mode", "high"])
    spreads = pd.DataFrame(
        {"Right": [4, 3, 0], "Centre": [0, 5, 10], "left": [0, 3, 4]}, list(SCALE)
    )
    numbers = {label: FuzzyArray.from_bounds(*points) for label, points in SCALE.items()}
    by_index.to_csv(tmp_path / "scale.csv", index_label="label", sep=";")
    data = make_table(answer=["Very  Good", " POOR", None, "verygood"])
    expected = [[10, 0, np.nan, 10], [4, 0, np.nan, 4], [0, 4, np.nan, 0]]
    for scale in (
        SCALE,
        numbers,
        by_index,
        by_index.reset_index(),
        spreads,
        tmp_path / "scale.csv",
    ):
        assert_array_equal(
            Formula("labels(answer) ~ 1", scale).build_response(data).parts, expected
        )


def test_linguistic_scale_turkish_and_numeric_labels():
    formula = Formula("labels(w) ~ 1", {"iyi": (1, 2), "zayıf": (0, 1), 3: (2, 3, 4)})
    response = formula.build_response(make_table(w=["İYİ", "IYI", "ZAYIF"]))
    assert response.center.tolist() == [1.5, 1.5, 0.5]
    assert formula.build_response(make_table(w=[3.0])).center.tolist() == [3]
    codes = pd.DataFrame({"code": [1, 2], "low": [0, 4], "high": [2, 6]})
    zero_based = pd.DataFrame({"low": [-2, 0, 4], "mode": [-1, 1, 5], "high": [0, 2, 6]})
    vertices = zero_based.set_axis(["left", "center", "right"], axis=1)
    for scale in (codes, codes.set_index("code"), codes[::-1], zero_based, vertices):
        response = Formula("labels(w) ~ 1", scale).build_response(make_table(w=[2, 1]))
        assert response.center.tolist() == [5, 1]
    with pytest.raises(InputError, match=r"row 3: w holds 'iyii'.*Did you mean 'iyi'"):
        formula.build_response(make_table(w=["iyi", "iyii"]))


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (None, "needs a scale"),
        ([1, 2], "must be a dict"),
        ({}, "from 1 to"),
        ({"a": (3, 2, 1)}, r"'a': low \(3.0\) is above mode"),
        ({"a": (1, 2, 3, 4, 5)}, "'a': Bounds are 2 points"),
        ({"a": (1, np.nan)}, "missing value for 'a'"),
        ({"a": "high"}, "not a number"),
        ({"a": (1, 2), "A ": (2, 3)}, "duplicate labels"),
        (pd.DataFrame({"label": ["a"], "low": [1]}), "a column of labels"),
        (pd.DataFrame({"label": ["a"], "low": [2], "high": [1]}), "'a': low"),
    ],
)
def test_linguistic_scale_invalid_source(scale, message):
    with pytest.raises(InputError, match=message):
        Formula("labels(w) ~ x", scale)


SYMMETRIC = FuzzyArray.from_spreads(5, 1)
SKEWED = FuzzyArray.from_spreads(5, 1, 2)
TWO_LAYER_TRAPEZOID = FuzzyArray.from_bounds(1, 2, 4, 7, outer=(0, 9))


@pytest.mark.parametrize(
    ("lhs", "predicted", "expected"),
    [
        ("y", FuzzyArray.of(5), {"y": 5}),
        ("log(y)", SKEWED, {"log(y)_low": 4, "log(y)": 5, "log(y)_high": 7}),
        ("spreads(y, s)", SYMMETRIC, {"y": 5, "s": 1}),
        ("spreads(y, s)", SKEWED, {"y": 5, "y_left": 1, "y_right": 2}),
        ("spreads(y, s, s)", SKEWED, {"y": 5, "y_left": 1, "y_right": 2}),
        ("spreads(y, l, r)", SYMMETRIC, {"y": 5, "l": 1, "r": 1}),
        ("spreads(y, 0.1 * y, outer=o)", SYMMETRIC, {"y": 5, "y_spread": 1, "o": 1}),
        (
            "spreads(y, l, r)",
            TWO_LAYER_TRAPEZOID,
            {"y": 3, "y_core": 1, "l": 1, "r": 3, "y_outer_left": 2, "y_outer_right": 5},
        ),
        ("bounds(a, b)", FuzzyArray.from_bounds(1, 2), {"a": 1, "b": 2}),
        (
            "bounds(a, b, outer=(c, d))",
            FuzzyArray.from_bounds(1, 2, outer=(0, 3)),
            {"a": 1, "b": 2, "c": 0, "d": 3},
        ),
        ("bounds(a, b)", SKEWED, {"a": 4, "[a, b]_mode": 5, "b": 7}),
        ("bounds(0, m, log(b))", SKEWED, {"m_low": 4, "m": 5, "log(b)": 7}),
        (
            "bounds(a, b, c, d, outer=(e, f))",
            TWO_LAYER_TRAPEZOID,
            dict(zip("abcdef", (1, 2, 4, 7, 0, 9))),
        ),
    ],
)
def test_prediction_frame_columns(lhs, predicted, expected):
    predictions = Formula(f"{lhs} ~ x").build_prediction_frame(predicted)
    expected_items = [(f"{name}_predicted", value) for name, value in expected.items()]
    assert list(predictions.iloc[0].items()) == expected_items


def test_prediction_frame_full_columns_fixed():
    formula = Formula("spreads(y, s) ~ x")
    empty_frame = formula.build_prediction_frame(SYMMETRIC[:0], full=True)
    skewed_frame = formula.build_prediction_frame(SKEWED, full=True)
    assert list(empty_frame) == list(skewed_frame)


def test_prediction_frame_nearest_label():
    predicted = FuzzyArray.from_spreads([1, 5.5, np.nan, 30], 2)
    predictions = Formula("labels(w) ~ x", SCALE).build_prediction_frame(predicted)
    assert list(predictions) == [f"w{part}_predicted" for part in ("", "_low", "_mode", "_high")]
    assert predictions.w_predicted.fillna("").tolist() == ["poor", "fair", "", "very good"]


def test_formula_state_and_pickle_round_trip(frame):
    text = "labels(answer) ~ poly(scale( a ), 3) + scale(a) + soil:b + C(depth) + center(c)"
    data = Table(frame)
    formula = Formula(text, SCALE).fit(data)
    stored = json.dumps(formula.to_state(), allow_nan=False)
    for restored in (Formula.from_state(json.loads(stored)), copy_by_pickling(formula)):
        assert_array_equal(
            restored.build_design_matrix(data).values, formula.build_design_matrix(data).values
        )
        assert restored.build_response(data) == formula.build_response(data)
        assert restored.to_state() == formula.to_state()
    assert Formula.from_state(Formula("y ~ x").to_state()).columns == ("y", "x")


def test_column_types_reused_for_prediction(tmp_path):
    def read_csv_text(formula, columns, text):
        (tmp_path / "data.csv").write_text(text)
        types = {"text": formula.text_columns, "numeric": formula.numeric_columns}
        return read_table(tmp_path / "data.csv", columns, **types)

    formula = Formula("y ~ C(plot) + x")
    fitted = formula.fit(read_csv_text(formula, formula.columns, "y;plot;x\n1;1;0,5\n2;2b;1,5\n"))
    new_data = read_csv_text(fitted, fitted.input_columns, "x,plot\n2.5,1.0\n")
    assert_array_equal(fitted.build_design_matrix(new_data).values, [[1, 0, 2.5]])
