import io
import json

import pandas as pd
import pytest

import fuzzyfit as ff
from fuzzyfit.tabular import describe

SURVEY = """Survey of May

day;soil;clay (%);cec;om;note
;;%;cmol/kg;%;
2024-05-01;loam;12,5;[15; 18];1,5;
2024-05-03;sand;NA;[4; 6];n.d.;
2024-05-03;sand;NA;[4; 6];n.d.;
2024-05-02;loam;30;[20; 21];2;
2024-05-02;loam;31;[20; 22];3;
2024-05-02;sand;32;[20; 23];3;
""".replace("[", '"[').replace("]", ']"')


def test_describe_text_file():
    description = describe(io.StringIO(SURVEY))
    assert (description.n_rows, description.n_repeated_rows) == (6, 1)
    assert [
        (column.type, column.n_missing, column.minimum, column.maximum, column.term)
        for column in description.columns
    ] == [
        ("date", 0, "2024-05-01", "2024-05-03", "day"),
        ("category", 0, None, None, "soil"),
        ("number", 2, 12.5, 32, "`clay (%)`"),
        ("bounds", 0, 4, 23, "bounds(cec)"),
        ("number", 0, None, None, None),
        ("empty", 6, None, None, None),
    ]
    assert "row 6: column 'om' has 'n.d.'" in description.columns[4].problem
    content = json.loads(description.to_json())
    assert content["tables"]["fuzzy_numbers"][0]["term"] == "bounds(cec)"
    for output_format in ("text", "csv", "markdown", "latex"):
        assert "bounds(cec)" in description.render(output_format)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"cec_l": 1, "cec_r": 2, "cec_h": 3}, ["bounds(cec_l, cec_r, cec_h)"]),
        ({"Sepal.min": 1, "Sepal.max": 2}, ["bounds(Sepal.min, Sepal.max)"]),
        (
            {"LB_a": 1, "UB_a": 2, "LB_b": 1, "UB_b": 2},
            ["bounds(LB_a, UB_a)", "bounds(LB_b, UB_b)"],
        ),
        ({"high": 2, "low": 1}, ["bounds(low, high)"]),
        ({"minDL": 1, "pointDL": 2, "maxDL": 3}, ["bounds(minDL, pointDL, maxDL)"]),
        ({"TMIN": 1, "TMAX": 2}, ["bounds(TMIN, TMAX)"]),
        ({"t": 2, "t_low": 1, "t_high": 3}, ["bounds(t_low, t, t_high)"]),
        ({"t": 9, "t_low": 1, "t_high": 3}, ["bounds(t_low, t_high)"]),
        ({"y_c": 9, "y_l": 1, "y_r": 2}, ["spreads(y_c, y_l, y_r)"]),
        ({"y": 9, "y_inner": 1, "y_outer": 2}, ["spreads(y, y_inner, outer=y_outer)"]),
        (
            {"M_inf0": 1, "M_inf1": 2, "M_sup1": 3, "M_sup0": 4},
            ["bounds(M_inf0, M_inf1, M_sup1, M_sup0)"],
        ),
        ({"t_low": 3, "t_high": 1}, []),
        ({"a_min": 1, "b_max": 2}, []),
    ],
)
def test_describe_fuzzy_numbers(row, expected):
    assert [number.term for number in describe(row).fuzzy_numbers] == expected


def test_describe_counts_invalid_rows():
    (number,) = describe({"low": [1] * 9 + [5], "high": [2] * 10}).fuzzy_numbers
    assert number.n_invalid == 1


def test_describe_drops_total():
    description = describe(io.StringIO("site,x\na,1\nb,2\na,4\nTotal,7\n"))
    assert description.columns[1].maximum == 4
    assert [note.code for note in description.notes] == ["total_row_dropped"]


def test_describe_unusable_columns():
    frame = pd.DataFrame([[1, 2, [3]], [1, 2, [3]]], columns=["x", "x", "list"])
    description = describe(frame)
    assert [column.term for column in description.columns[:2]] == [None, None]
    assert description.n_repeated_rows == 1


def test_describe_without_header():
    with pytest.raises(ff.InputError, match="no header"):
        describe(io.StringIO("1.5,2\n3,4\n"))
    assert describe(io.StringIO("1.5,2\n3,4\n"), header=False).to_frame().index.tolist() == [
        "A",
        "B",
    ]
    assert describe(io.StringIO("site,2020,2021\na,3,4\n")).n_rows == 1
