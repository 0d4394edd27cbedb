"""Reading fuzzy numbers that are typed in one cell, and percentages."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzyfit.errors import InputError
from fuzzyfit.estimators.description import INTERCEPT, Equation
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.reading.cells import get_cell_numbers
from fuzzyfit.io.reading.column_types import classify_column
from fuzzyfit.io.table import ReadOptions
from fuzzyfit.summary.notation import format_equations

from_bounds = FuzzyArray.from_bounds
from_spreads = FuzzyArray.from_spreads
property_settings = settings(max_examples=100, derandomize=True, deadline=None)


def read_cells(cells, form, **options):
    frame = pd.DataFrame({"v": cells})
    table = read_table(frame, ["v"], ReadOptions(**options), cells={"v": form})
    return get_cell_numbers(table.frame, "v")


@pytest.mark.parametrize(
    ("cell", "points"),
    [
        ("[15, 18]", (15, 18)),
        ("[15,18]", (15, 18)),
        ("(15, 18]", (15, 18)),
        (" 15-18 ", (15, 18)),
        ("15 - 18", (15, 18)),
        ("-3 – -1", (-3, -1)),
        ("−3–−1", (-3, -1)),
        ("-3--1", (-3, -1)),
        ("-3-1", (-3, 1)),
        ("15 to 18", (15, 18)),
        ("15..18", (15, 18)),
        ("15%-18%", (15, 18)),
        ("1e-3-2E+2", (0.001, 200)),
        ("[-3 -1.]", (-3, -1)),
        (".5-.75", (0.5, 0.75)),
        ("(1, 2, 3)", (1, 2, 3)),
        ("(1; 2; 4; 8)", (1, 2, 4, 8)),
        ("1,5-2,5", (1.5, 2.5)),
        ("[1,5; 2,5]", (1.5, 2.5)),
        ("[1,5, 2,5]", (1.5, 2.5)),
        ("1,000.5-2,000.5", (1000.5, 2000.5)),
        ("۱۵-۱۸", (15, 18)),
        ("(2 ± 1)", (1, 3)),
        ((1.5, 2), (1.5, 2)),
        (pd.Interval(1, 2), (1, 2)),
    ],
)
def test_bounds_notation(cell, points):
    assert read_cells([cell], "bounds") == from_bounds(*points)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("16.5 ± 0.8", from_spreads(16.5, 0.8)),
        ("-16.5+/-0.8", from_spreads(-16.5, 0.8)),
        ("16.5 (0.8)", from_spreads(16.5, 0.8)),
        ("16,5 (0,8)", from_spreads(16.5, 0.8)),
        ("16.5% ± 0.8%", from_spreads(16.5, 0.8)),
        ("(16.5, 0.8, 1.6)", from_spreads(16.5, 0.8, 1.6)),
        ("(16.5; 0.8, 1.6)", from_spreads(16.5, 0.8, 1.6)),
        ("(16.5; 0.8; 1.6)", from_spreads(16.5, 0.8, outer=1.6)),
        ("(16,5; 0,8; 1,6)", from_spreads(16.5, 0.8, outer=1.6)),
    ],
)
def test_spreads_notation(cell, expected):
    assert read_cells([cell], "spreads") == expected


@pytest.mark.parametrize(
    ("cell", "form", "pattern"),
    [
        ("18-15", "bounds", "low .18.0. is above high"),
        ("75+", "bounds", "open-ended"),
        ("[75, inf)", "bounds", "open-ended"),
        ("-3 -1", "bounds", "cannot read"),
        ("2024-01-05", "bounds", "cannot read"),
        ("1-1e999", "bounds", "not finite"),
        ("16.5 ± 0.8", "bounds", r"write spreads\(v\)"),
        ("15-18", "spreads", r"write bounds\(v\)"),
        ("16 ± 5%", "spreads", "cannot read"),
        ("16 (-1)", "spreads", "negative"),
        ("(16; 2; 1)", "spreads", "wider"),
    ],
)
def test_cells_invalid_cell_location(cell, form, pattern):
    with pytest.raises(InputError, match=f"index 1.*{pattern}"):
        read_cells(["1", cell, "NA"], form)


def test_cells_mixed_kinds_and_missing_values():
    numbers = read_cells(["1-3", "", "5", "(1, 2, 4)", None, "NA", "(nan ± nan)"], "bounds")
    assert numbers[[0, 2, 3]] == from_bounds([1, 5, 1], [1, 5, 2], [3, 5, 2], [3, 5, 4])
    assert np.isnan(numbers.parts[:, [1, 4, 5, 6]]).all()


def test_cells_ambiguous_thousands_separator():
    cells = ["10,000-20,000"]
    with pytest.raises(InputError) as caught:
        read_cells(cells, "bounds")
    assert caught.value.values["option"] == "decimal"
    assert read_cells(cells, "bounds", decimal=".") == from_bounds(10_000, 20_000)
    assert read_cells(cells, "bounds", decimal=",") == from_bounds(10, 20)


def test_cells_large_file_is_exact():
    low = np.random.default_rng(0).normal(size=70_000)
    lines = [f'{index},"[{value!r}, {value + 1!r}]"' for index, value in enumerate(low.tolist())]
    stream = io.StringIO("\n".join(["x,v", *lines]))
    table = read_table(stream, ["x", "v"], cells={"v": "bounds"})
    assert get_cell_numbers(table.frame, "v") == from_bounds(low, low + 1)


@st.composite
def draw_number(draw):
    kind = Kind(draw(st.booleans()), draw(st.integers(0, 2)))
    widths = st.lists(st.floats(0, 1e15), min_size=5, max_size=5)
    parts = np.array([draw(st.floats(-1e15, 1e15)), *draw(widths)])[: len(kind.parts), None]
    if draw(st.booleans()):
        parts = np.maximum(parts, parts[kind.mirror])
    return FuzzyArray(kind.project(parts), kind)


@property_settings
@given(draw_number())
def test_cells_printed_number_round_trip(number):
    repr_text = repr(number).removeprefix("FuzzyArray([").partition("]")[0]
    equation = Equation(terms=(INTERCEPT,), coefficients=number.parts, kind=number.kind)
    summary_text = format_equations([equation], "y")[0].text_lines[0][1]
    for text in (repr_text, summary_text):
        result = read_cells([text], "spreads")
        assert result.kind == number.kind
        np.testing.assert_allclose(result.parts, number.parts, rtol=1e-3, atol=1e-320)


@property_settings
@given(
    st.lists(st.text("0123456789.,;-–+±()[]e% to۱\0", max_size=14), min_size=1, max_size=3),
    st.sampled_from(["bounds", "spreads"]),
)
def test_cells_fuzz(cells, form):
    classify_column(pd.Series(cells))
    try:
        numbers = read_cells(cells, form)
    except InputError:
        return
    assert not np.isinf(numbers.parts).any()
    assert not (numbers.parts[1:] < 0).any()


@pytest.mark.parametrize(
    ("cells", "pattern"),
    [
        (["[39.0, 41.0]", "[18.8, 20.8]"], r"Write bounds\(v\)"),
        (["15-18", "19-25"], r"Write bounds\(v\)"),
        (["38 to 42", "1 to 2"], r"Write bounds\(v\)"),
        (["16.5 (0.8)", "3 (1)"], r"Write spreads\(v\)"),
        (["(16.5; 0.8; 1.6)", "(3; 1; 2)"], r"Write spreads\(v\)"),
        (["EUR 40.00", "EUR 7.50"], "not a plain number"),
        (["₹400", "₹1,200"], "not a plain number"),
        (["Feb-24", "Mar-24"], "incomplete dates"),
        (["40.0%", "n.d.", "7.3%"], "index 1.*'n.d.'"),
        (["40%", "0.4", "7%"], "index 1.*in percent"),
    ],
)
def test_read_table_numbers_as_text(cells, pattern):
    with pytest.raises(InputError, match=pattern):
        read_table(pd.DataFrame({"v": cells}), ["v"])


@pytest.mark.parametrize("cells", [["40.5%", "", "-7%"], ["40,5 %", "NA", "%-7"]])
def test_read_table_percentages(cells):
    table = read_table(pd.DataFrame({"v": cells}), ["v"])
    np.testing.assert_array_equal(table.frame.v, [40.5, np.nan, -7])
    assert [note.code for note in table.notes] == ["percent_column"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2"], "number"),
        (["4%", "5%"], "number"),
        (["05feb2024", "06feb2024"], "date"),
        (["1-2", "3-4"], "bounds"),
        (["1 ± 2", "3 ± 1"], "spreads"),
        (["S1", "S2"], "category"),
    ],
)
def test_classify_column(cells, expected):
    assert classify_column(pd.Series(cells)) == expected
