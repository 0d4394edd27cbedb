"""Reading dates as days since 1970-01-01."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzyfit.errors import InputError
from fuzzyfit.io.reading import read_date_columns, read_table
from fuzzyfit.io.table import ReadOptions

EPOCH = datetime.date(1970, 1, 1)
FEBRUARY_5 = (datetime.date(2024, 2, 5) - EPOCH).days


def read_days(cells, **options):
    table = read_table(pd.DataFrame({"d": cells}), ["d"], ReadOptions(**options), allow_dates=["d"])
    assert table.date_columns == {"d"}
    return table.frame.d.to_numpy()


@pytest.mark.parametrize(
    ("cell", "offset"),
    [
        ("2024-02-05", 0),
        ("2024/2/5", 0),
        ("05feb2024", 0),
        ("5-Feb-24", 0),
        ("5. Februar 2024", 0),
        ("Monday, February 5th, 2024", 0),
        ("2024-02", -4),
        ("Feb 2024", -4),
        ("2024Q1", -35),
        ("2024-02-05 06:00:00", 0.25),
        ("2024-02-05T12:00:00+06:00", 0.25),
        ("2024-02-05T00:00:00+06:00", 0),
        ("2/13/2024 6:00 PM", 8.75),
        ("13.02.2024 12:00", 8.5),
        (datetime.date(2024, 2, 5), 0),
        (pd.Timestamp("2024-02-05", tz="Asia/Tehran"), 0),
        (pd.Period("2024-02"), -4),
    ],
)
def test_dates_notation(cell, offset):
    np.testing.assert_array_equal(read_days([cell, None]), [FEBRUARY_5 + offset, np.nan])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.dates(datetime.date(1000, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d%b%Y", "%B %d, %Y"]),
)
def test_dates_round_trip(dates, date_format):
    cells = [date.strftime(date_format) for date in dates]
    expected = [(date - EPOCH).days for date in dates]
    order = "month-first" if date_format.startswith("%m") else "day-first"
    assert read_days(cells, date_order=order).tolist() == expected
    try:
        outcome = read_days(cells).tolist()
    except InputError as error:
        outcome = error.code
    assert outcome in (expected, "ambiguous_date_order")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.from_regex(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}( \d\d:\d\d(\+\d\d)?)?", fullmatch=True))
def test_dates_fuzz(cell):
    try:
        table = read_table(pd.DataFrame({"d": [cell]}), ["d"], dates=["d"])
    except InputError:
        return
    assert np.isfinite(table.frame.d).all()


@pytest.mark.parametrize("cells", [["05/02/2024", "06/02/2024"], ["24-02-05", "24-02-06"]])
def test_dates_ambiguous_order(cells):
    with pytest.raises(InputError, match=r"index 0.*date_order=") as caught:
        read_days(cells)
    assert caught.value.values["choices"] == ("day-first", "month-first")


def test_dates_order_from_other_cell():
    assert read_days(["05/02/2024", "13/02/2024"])[0] == FEBRUARY_5
    assert read_days(["02/05/2024", "02/13/2024"])[0] == FEBRUARY_5


@pytest.mark.parametrize("cell", ["30/02/2024", "02/15/2024", "unknown", "45000"])
def test_dates_invalid_cell_location(cell):
    with pytest.raises(InputError, match=f"index 1.*{cell}"):
        read_days(["13/02/2024", cell, "14/02/2024"])


def test_dates_many_timestamps():
    minutes = np.arange(0, 7 * 70_000, 7)
    cells = pd.Series(pd.to_datetime(minutes, unit="m").strftime("%d/%m/%Y %H:%M"))
    cells[:3] = ["01/01/1970", "", None]
    days = read_days(cells)
    np.testing.assert_array_equal(days[:3], [0, np.nan, np.nan])
    np.testing.assert_allclose(days[3:], minutes[3:] / 1440)


def test_dates_ambiguous_century():
    with pytest.raises(InputError, match="century"):
        read_days(["1-Jan-68", "1-Jan-69"])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_dates_file_formats(tmp_path, suffix):
    frame = pd.DataFrame({"d": [datetime.date(2024, 2, 5), None], "y": [1.5, 2.5]})
    path = tmp_path / f"table.{suffix}"
    getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    table = read_table(path, ["d", "y"], dates=["d"])
    np.testing.assert_array_equal(table.frame.d, [FEBRUARY_5, np.nan])


def test_read_date_columns_unrequested_column():
    text = "y,day,site\n1,05/02/2024,a\n2,06/02/2024,b\n"
    dates = read_date_columns(io.StringIO(text), ["y"])
    assert dates.to_dict() == {"day": {2: FEBRUARY_5, 3: FEBRUARY_5 + 1}}


def test_read_table_serial_number_as_date():
    with pytest.raises(InputError, match="serial number"):
        read_table(pd.DataFrame({"d": [45292, 45293]}), ["d"], dates=["d"])
