"""Reading delimited text and DataFrames."""

import io
import pickle
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from fuzzyfit.errors import InputError, Location, Option
from fuzzyfit.io.reading import delimited, read_all_columns, read_table
from fuzzyfit.io.table import SEPARATORS, ReadOptions

COMMA_CSV = "site,x,y\nA,1.5,10\nB,-2.25,20\nC,3.5,45\n"
EXPECTED_VALUES = {"x": [1.5, -2.25, 3.5], "y": [10, 20, 45]}
SEMICOLON_CSV = COMMA_CSV.replace(",", ";").replace(".", ",")


@pytest.fixture(params=["csv", "arrow"])
def read_content(request, tmp_path, monkeypatch):
    """Return a function that writes `content` to a file and reads it with each parser."""
    if request.param == "arrow":
        monkeypatch.setattr(delimited, "ARROW_THRESHOLD_BYTES", 0)

    def read_content(
        content, columns=("x", "y"), text=(), numeric=(), keep_original=False, **options
    ):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = ReadOptions(**options)
        return read_table(
            path, columns, options, text=text, numeric=numeric, keep_original=keep_original
        )

    return read_content


def get_parts(message, part_type):
    return [part for part in message.parts if isinstance(part, part_type)]


@contextmanager
def raises_for_option(code, option, match=None):
    """Expect an error with `code` that names `option` and offers choices for it."""
    with pytest.raises(InputError, match=match) as caught:
        yield caught
    error = caught.value
    assert error.code == code
    assert error.values["option"] == option
    assert error.values["choices"]
    assert {part.name for part in get_parts(error.message, Option)} == {option}


def make_csv(*cells):
    """Return semicolon-separated text whose column x contains `cells`."""
    return "x;y\n" + "".join(f"{cell};{7 * row**2}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "content",
    [
        COMMA_CSV,
        SEMICOLON_CSV,
        SEMICOLON_CSV.replace(";", "\t"),
        COMMA_CSV.replace(",", "|"),
        COMMA_CSV.replace(",", "   "),
        COMMA_CSV.replace(",", " , "),
        COMMA_CSV.replace("\n", "\r\n"),
        COMMA_CSV.replace("\n", "\r"),
        COMMA_CSV.replace("\n", ",\n"),
        COMMA_CSV.replace("x,y", " X,Y "),
        COMMA_CSV.replace("x,y", "x (m),y [kg]"),
        COMMA_CSV.replace("-", "−"),
        COMMA_CSV.replace("A", '"A, ""one""\nand more"'),
        COMMA_CSV.replace("A", "A\0"),
        COMMA_CSV.translate(str.maketrans("0123456789.", "۰۱۲۳۴۵۶۷۸۹٫")),
        COMMA_CSV.replace("1.5", "１．５"),
        COMMA_CSV.rstrip(),
        COMMA_CSV + ",,\n\n",
        COMMA_CSV + "Source: our lab, 2020\n",
        COMMA_CSV + "\nMeasured,,\n* twice,,\n",
        COMMA_CSV + "-----\n",
        "sep=;\n" + SEMICOLON_CSV,
        'site, x, y\n"A, a", "1.5", 10\nB, -2.25, 20\nC, 3.5, 45\n',
        'x,y\n"1,5",10\n"-2,25",20\n"3,5",45\n',
        *(
            SEMICOLON_CSV.encode(encoding)
            for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")
        ),
    ],
)
def test_read_table_dialect_variants(read_content, content):
    table = read_content(content)
    assert table.frame.to_dict("list") == EXPECTED_VALUES
    assert table.frame.index.tolist() == [2, 3, 4]


def test_read_table_skipped_rows(read_content):
    table = read_content(
        "Plot 7, 2020\n\n;x;;y\n;mg/kg;;%\n;1,5;;10\n;;;\n\n;-2,25;;20\n;3,5;;45\n\nby us\n"
    )
    assert table.frame.to_dict("list") == EXPECTED_VALUES
    assert table.frame.index.tolist() == [5, 8, 9]
    assert str(table.locate_row(1)) == "t.csv, row 8"
    expected_notes = [
        ("title_skipped", 3, "Plot"),
        ("footer_skipped", 11, "by us"),
        ("unit_row_skipped", 4, "mg/kg"),
    ]
    for note, (code, row_number, text) in zip(table.notes, expected_notes, strict=True):
        assert note.code == code
        assert get_parts(note, Location) == [Location(row_number)]
        assert text in note
    assert table.dialect.separator == ";"
    assert table.dialect.decimal == ","


@pytest.mark.parametrize(
    ("encoding", "header_name", "name", "label"),
    [
        ("cp1252", "Größe", "Größe", "Löß"),
        ("cp1252", "x", "x", "été"),
        ("cp1252", "x", "x", "mäßig"),
        ("cp1254", "AĞIRLIK", "ağırlık", "Iğdır"),
        ("cp1254", "x", "x", "çok şiddetli"),
        ("cp1256", "ماده آلي", "ماده آلی", "متوسط"),
        ("cp1256", "x", "x", "خوب"),
        ("cp1251", "песок", "песок", "глина"),
        ("utf-8", "x", "x", "😀±×"),
        ("utf-8", "µg/m³", "µg/m³", "Δt"),
    ],
)
def test_read_table_code_pages(read_content, encoding, header_name, name, label):
    table = read_content(f"{header_name};g\n1,5;{label}\n2;{label}\n".encode(encoding), [name, "g"])
    assert table.frame.to_dict("list") == {name: [1.5, 2], "g": [label, label]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_read_table_late_non_ascii_character(read_content, encoding):
    table = read_content(("x,g\n" + "1.5,clay\n" * 30_000 + "2,Löß\n").encode(encoding), ["x", "g"])
    assert table.frame.g.iloc[-1] == "Löß"


def test_read_table_mixed_encodings(read_content):
    with raises_for_option("encoding_mismatch", "encoding"):
        read_content(b"x,g\n" + "1.5,Löß\n".encode() * 30_000 + b"2,L\xf6\xdf\n", ["x", "g"])


def test_read_table_encoding_option(read_content):
    assert read_content("g\nŁódź\n".encode("cp1250"), ["g"], encoding="cp1250").frame.g[2] == "Łódź"
    for encoding, code in [
        ("utf-8", "encoding_mismatch"),
        ("klingon", "unknown_encoding"),
        ("hex", "unknown_encoding"),
    ]:
        with raises_for_option(code, "encoding"):
            read_content(b"g\n\xa3\n", ["g"], encoding=encoding)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,500"], [1.234, 0.5]),
        (["1,234", "2,500.5"], [1234, 2500.5]),
        (["1.234", "2.500,5"], [1234, 2500.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["1,5E-3", "+2"], [0.0015, 2]),
        (["1700000000123", "NA", "#N/A", ""], [1700000000123, np.nan, np.nan, np.nan]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_read_table_number_formats(read_content, cells, expected):
    np.testing.assert_array_equal(read_content(make_csv(*cells)).frame.x, expected)


def test_read_table_ambiguous_decimal(read_content):
    for content in (make_csv("1,234", "2,500"), 'x,y\n"1,234",0.5\n"2,500",1.5\n'):
        with raises_for_option("ambiguous_decimal", "decimal", match="row 2: '1,234'"):
            read_content(content)
        assert read_content(content, decimal=".").frame.x.tolist() == [1234, 2500]
    assert read_content(make_csv("1,234", "2,500"), decimal=",").frame.x.tolist() == [1.234, 2.5]
    assert read_content("x;y;z\n1,234;1;0,5\n2,500;2;1\n").frame.x.tolist() == [1.234, 2.5]
    assert read_content("x,y\n1.234,1\n2.500,2\n").frame.x.tolist() == [1.234, 2.5]
    with raises_for_option("ambiguous_decimal", "decimal"):
        read_content("x;y\n1.234;0,5\n2.500;1\n")
    assert read_content("x\n1,5\n2,25\n", ["x"]).frame.x.tolist() == [1.5, 2.25]


@pytest.mark.parametrize(
    "invalid_cell", ["n.d.", "<0.5", "#DIV/0!", "-", "0x1F", "inf", "1e999", "oops"]
)
@pytest.mark.parametrize("row_index", [0, 1, 2])
def test_read_table_invalid_number_location(read_content, invalid_cell, row_index):
    cells = ["1.5", "2.5", "3.5"]
    cells[row_index] = invalid_cell
    with pytest.raises(InputError, match=f"t.csv, row {row_index + 2}: column 'x'"):
        read_content(make_csv(*cells))


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        (bytes(range(256)) * 4, "t.csv"),
        (b"%PDF-1.4", "not a table"),
        ("x,y,x\n1,2,3\n", "column 1.*column 3"),
        ("x,yy\n1,2\n", "no column 'y'.*Did you mean 'yy'"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3: the header has 2 cells, but this row has 3"),
        ("x,y\n1,2\n3\n", "row 3: the header has 2"),
        ('x,y,z\n1,2,"a\n3,4,b\n5,6,c\n', "row 2.*quote"),
        ('x,y,z\n1,2,"\n3,4,"\n5,6,c\n', "row 2.*quote"),
        ("x,y\nn.d.,n.d.\n1,2\n", "row 2.*'n.d.'"),
        (make_csv("1,5", "2.5", "3.5"), "row 2.*decimal mark"),
        (make_csv("35 kg", "40 kg"), "not a plain number"),
        (make_csv("<0.5", "<0.1"), "not a plain number"),
        (make_csv("2024-01-31", "2024-02-01"), "dates or times"),
        (make_csv("31.01.2024", "1.2.2024"), "dates or times"),
        (make_csv("clay", "Clay", "clay"), "row 3.*'Clay' here and 'clay' elsewhere"),
    ],
)
def test_read_table_invalid_content(read_content, content, pattern):
    with pytest.raises(InputError, match=pattern):
        read_content(content)


def test_read_table_case_sensitive_names(read_content):
    assert read_content("d,D\n1,2\n", ["D", "d"]).frame.to_dict("list") == {"D": [2], "d": [1]}
    with pytest.raises(InputError, match="no column 'D'"):
        read_content("d,z\n1,2\n", ["D", "d"])
    with pytest.raises(InputError, match=r"matches 'ph'.*and 'PH'"):
        read_content("ph,PH\n1,2\n", ["pH"])


def test_read_table_categorical_columns(read_content):
    labels = read_content(make_csv(" None", "Na", "NA", "AA", "Aa")).frame.x
    assert labels.isna().tolist() == [False, False, True, False, False]
    assert labels.dropna().tolist() == ["None", "Na", "AA", "Aa"]
    codes = read_content(make_csv("10", "2.0", "007"), text=["x"]).frame.x
    assert codes.cat.categories.tolist() == ["2", "007", "10"]
    with pytest.raises(InputError, match=r"labels\(x\).*C\(x\)"):
        read_content(make_csv("good", "bad"), numeric=["x"])


def test_read_table_keeps_rows_with_missing_values(read_content):
    table = read_content("site,x,y\nA,,\nB,1,2\n,,\nC,NA,3\nupper north field,,\n")
    assert table.frame.index.tolist() == [2, 3, 5, 6]
    assert table.frame.x.isna().tolist() == [True, False, True, True]
    assert read_content("n,x,y\n1,2,3\n\n2,,\n").frame.index.tolist() == [2, 4]
    single_column = read_content('x\n1\n""\n\n4\n\n', ["x"], keep_original=True)
    assert single_column.frame.x.isna().tolist() == [False, True, True, False]


CSV_WITHOUT_TOTAL = "site,x,y\nA,1.5,10\nB,2.25,20\nC,3.5,45\nD,7,12\nE,4.5,31\n"


@pytest.mark.parametrize(
    "total_rows",
    ["Toplam,18.75,118", "Total:,17,99", ",18.75,118", ",3.75,23.6", "Mean,3.8,24\nSD,2.1,14"],
)
def test_read_table_total_row(read_content, total_rows):
    with raises_for_option("ambiguous_total_row", "total_row", match="row 7: "):
        read_content(CSV_WITHOUT_TOTAL + total_rows)
    assert read_content(CSV_WITHOUT_TOTAL + total_rows, total_row="drop").frame.index.tolist() == [
        2,
        3,
        4,
        5,
        6,
    ]
    assert 7 in read_content(CSV_WITHOUT_TOTAL + total_rows, total_row="keep").frame.index
    assert 7 in read_content(CSV_WITHOUT_TOTAL + total_rows, keep_original=True).frame.index


def test_read_table_no_false_positive_total(read_content):
    rng = np.random.default_rng(0)
    tables = [
        [[k, 2 * k] for k in range(start, start + 3 + extra_rows)]
        for start in (0, 1)
        for extra_rows in (0, 1, 2)
    ]
    tables += [rng.integers(1, 6, (row_count, 2)).tolist() for row_count in (3, 5, 8, 30) * 10]
    tables += [[[5, 5]] * 8, [[-1, 2], [1, 6], [-1, 3], [1, 5], [0, 4]]]
    for rows in tables:
        assert len(read_content("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows)).frame) == len(
            rows
        )
    assert len(read_content("g,x,y\npoor,1,1\ngood,3,3\npoor,2,2\naverage,2,7\n").frame) == 4


def test_read_table_id_column(read_content):
    table = read_content(COMMA_CSV, id="site")
    assert table.row_naming == "site"
    assert str(table.locate_row(1)) == "t.csv, site B"
    assert read_content(COMMA_CSV, id="y").frame.index.tolist() == [10, 20, 45]
    assert read_content("n,x,y\n007,1,2\n7,3,4\n", id="n").frame.index.tolist() == ["007", "7"]
    for cell, pattern in (("A", "row 3.*duplicate value 'A'"), ("", "row 3.*missing value")):
        with pytest.raises(InputError, match=pattern):
            read_content(COMMA_CSV.replace("B", cell), id="site")


def test_read_table_keep_original(read_content):
    table = read_content("code;x;y;\n007;1,50;NA;\n a ;2;3;\n", keep_original=True)
    assert table.original.to_dict("list") == {
        "code": ["007", " a "],
        "x": ["1,50", "2"],
        "y": ["NA", "3"],
    }
    assert len(read_content(COMMA_CSV, [], keep_original=True).frame) == 3


def test_read_table_large_file(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=20_000), "g": rng.choice(["a", "ö"], 20_000)})
    path = tmp_path / "long.csv"
    frame.to_csv(path, sep=";", decimal=",", index=False)
    table = read_table(path, ["x", "g"])
    assert table.frame.to_dict("list") == frame.to_dict("list")
    path.write_bytes(path.read_bytes() + b"\nn.d.;a\n1;a\n")
    with pytest.raises(InputError, match="row 20003: column 'x'"):
        read_table(path, ["x", "g"])


def test_read_table_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SEMICOLON_CSV.encode("utf-16"))))
    table = read_table("-", ["x", "y"])
    assert table.frame.to_dict("list") == EXPECTED_VALUES
    assert table.source == "standard input"


def test_read_table_file_object():
    for file in (
        io.BytesIO(SEMICOLON_CSV.encode()),
        io.StringIO(COMMA_CSV.replace("\n", "," * 16_000 + "\n")),
    ):
        assert read_table(file, ["x", "y"]).frame.to_dict("list") == EXPECTED_VALUES


def test_read_table_invalid_source(tmp_path):
    (tmp_path / "soil.csv").touch()
    for data, pattern in [
        (tmp_path, "is a directory"),
        (tmp_path / "soill.csv", "no file.*Did you mean 'soil.csv'"),
        ("https://example.invalid/a.csv", "not a local file"),
        (np.zeros(3), "DataFrame or a path"),
    ]:
        with pytest.raises(InputError, match=pattern):
            read_table(data, ["x"])


def test_read_table_dataframe_zero_copy():
    frame = pd.DataFrame({"X ": [1.0, 2.0, 3.0], "y": [1, 2, 3]}, index=[7, 7, 9])
    table = read_table(frame, ["x", "y"])
    assert np.shares_memory(table.frame.x.to_numpy(), frame["X "].to_numpy())
    assert str(table.locate_row(2)) == "index 9"
    assert read_table(table, ["y"]).frame.to_dict("list") == {"y": [1, 2, 3]}


def test_read_table_dataframe_conversion():
    frame = pd.DataFrame(
        {
            "mixed": ["1,5", 2.125, None],
            "nullable": pd.array([1, None, 3], dtype="Int32"),
            "region": pd.Categorical(["NA", "EU", "NA"], ["NA", "EU"]),
            "day": pd.date_range("2024-01-01", periods=3),
            "huge": [1, np.inf, 2],
        }
    )
    original = frame.copy()
    result = read_table(frame, ["mixed", "nullable", "region", "day"], text=["day"]).frame
    np.testing.assert_array_equal(
        result[["mixed", "nullable"]].T, [[1.5, 2.125, np.nan], [1, np.nan, 3]]
    )
    assert result.region.cat.categories.tolist() == ["NA", "EU"]
    assert result.day[0] == "2024-01-01"
    pd.testing.assert_frame_equal(frame, original)
    for name, pattern in (("day", "dates or times"), ("huge", "index 1.*infinite")):
        with pytest.raises(InputError, match=pattern):
            read_table(frame, [name])


@pytest.mark.parametrize("first_name", ["word", ""])
def test_read_all_columns_scale_file(tmp_path, first_name):
    path = tmp_path / "scale.csv"
    path.write_text(f"Our scale, 2020\n\n{first_name};low;high\nNone;0;0,5\ngood;0,5;1\n")
    assert read_all_columns(path).frame.to_numpy().tolist() == [["None", 0, 0.5], ["good", 0.5, 1]]
    path.write_text("bad,0,1\ngood,1,2\n")
    with pytest.raises(InputError, match="needs a header"):
        read_all_columns(path)


def test_read_table_csv_does_not_import_calamine(tmp_path):
    (tmp_path / "t.csv").write_text(COMMA_CSV)
    script = (
        "import sys; from fuzzyfit.io.reading import read_table; read_table('t.csv', ['x']);"
        "assert not {'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_read_table_missing_column_reports_encoding(read_content):
    content = "půda;y\n1;2\n".encode("cp1250")
    with pytest.raises(InputError, match="no column 'půda'") as caught:
        read_content(content, ["půda"])
    assert Option("encoding") in caught.value.message.parts
    assert [note.code for note in caught.value.values["notes"]] == ["encoding_detected"]
    assert read_content(content, ["půda"], encoding="cp1250").frame["půda"].tolist() == [1]


def test_read_table_split_header(read_content):
    with pytest.raises(InputError, match="split across row 1 and row 2"):
        read_content("x,CEC,\n,low,high\n1,2,3\n", ["low", "high", "x"])


@pytest.mark.parametrize(
    ("cells", "hint"),
    [
        (["۴۱/۸", "۲۳/۵", "۱۲/۰"], "decimal point or comma"),
        (["41/8", "-3/25", "12/0"], "decimal point or comma"),
        (["16.5 ± 0.8", "9 ± 1.2", "12±1"], "Write spreads"),
    ],
)
def test_read_table_unsupported_number_format(read_content, cells, hint):
    with pytest.raises(InputError, match=f"row 2: .*{hint}"):
        read_content(make_csv(*cells))
    assert len(read_content(make_csv(*cells), text=["x"]).frame.x.cat.categories) == 3


@pytest.mark.parametrize(
    ("cells", "kwargs"),
    [
        (["a", "b\ud800"], {}),
        ([1, "b\ud800"], {}),
        (["a", "b\ud800"], {"options": ReadOptions(id="x")}),
        ([1.5, 10**400], {}),
        ([1, 10**5000], {"text": ["x"]}),
    ],
    ids=["categorical", "numeric", "id", "float_overflow", "digit_limit"],
)
def test_read_table_unsupported_cell_location(cells, kwargs):
    with pytest.raises(InputError, match="index 1: column 'x' has"):
        read_table(pd.DataFrame({"x": cells}, dtype=object), ["x"], **kwargs)


@pytest.mark.parametrize(
    ("content", "code", "row_number"),
    [
        ("x,y\n1,2\n\n3,4,5\n6,7\n", "ragged_row", 4),
        ('x,y,z\n1,2,"a\n3,4,b\n5,6,c\n', "unclosed_quote", 2),
        (make_csv("1.5", "n.d.", "3.5"), "invalid_number", 3),
        (make_csv("1,5", "2.5", "3.5"), "decimal_mismatch", 2),
        (CSV_WITHOUT_TOTAL + "Total,18.75,118", "ambiguous_total_row", 7),
    ],
)
def test_row_error_location_survives_pickling(read_content, content, code, row_number):
    with pytest.raises(InputError) as caught:
        read_content(content)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.code == code
    (location,) = get_parts(error.message, Location)
    assert location == Location(row_number, source="t.csv")
    assert type(location.label) is int


@pytest.mark.parametrize(
    ("content", "option", "choice"),
    [
        (make_csv("1,234", "2,500"), "decimal", ","),
        (CSV_WITHOUT_TOTAL + "Total,18.75,118", "total_row", "drop"),
        (COMMA_CSV.replace(",", ":"), "separator", ":"),
    ],
)
def test_error_choices_resolve_error(read_content, content, option, choice):
    with pytest.raises(InputError) as caught:
        read_content(content)
    assert caught.value.values["option"] == option
    assert choice in caught.value.values["choices"]
    assert list(read_content(content, **{option: choice}).frame) == ["x", "y"]


@pytest.mark.parametrize(
    ("option", "choices"),
    [("decimal", (".", ",")), ("total_row", ("keep", "drop")), ("separator", SEPARATORS)],
)
def test_read_options_invalid_value(option, choices):
    with raises_for_option("invalid_read_option", option, match="not 'other'") as caught:
        ReadOptions(**{option: "other"})
    assert caught.value.values["choices"] == choices


def test_read_table_missing_file_without_close_match(tmp_path):
    (tmp_path / "unrelated.txt").touch()
    with pytest.raises(InputError) as caught:
        read_table(tmp_path / "soil.csv", ["x"])
    assert caught.value.code == "file_not_found"
    assert "unrelated" not in str(caught.value)


def test_read_all_columns_only_blank_cells():
    with pytest.raises(InputError) as caught:
        read_all_columns(io.StringIO("\n,\n"))
    assert caught.value.code == "missing_header"
