import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fuzzyfit as ff
from fuzzyfit.tabular import aggregate, describe, quantiles


@pytest.fixture(scope="module")
def readings():
    rng = np.random.default_rng(0)
    seconds = rng.integers(800 * 86_400, size=2000)
    frame = pd.DataFrame(
        {
            "station": rng.choice(["north", "south", "east"], 2000),
            "depth": rng.integers(3, size=2000),
            "sample": rng.integers(1500, size=2000),
            "time": np.datetime64("1969-06-01", "s") + seconds,
            "temp": rng.normal(size=2000).round(1),
        }
    )
    frame.loc[::7, "temp"] = np.nan
    return frame


@pytest.mark.parametrize("by", [["station"], ["depth", "station"], ["sample", "station", "depth"]])
def test_aggregate_matches_groupby(by, readings, monkeypatch):
    monkeypatch.setattr(quantiles, "_VALUES_PER_TASK", 300)
    statistics = readings.groupby(by).temp.agg(["min", "median", "max", "count"])
    statistics.columns = ["temp_low", "temp_mode", "temp_high", "temp_count"]
    pd.testing.assert_frame_equal(aggregate(readings, by, ["temp"]), statistics.reset_index())


@settings(deadline=None, derandomize=True, max_examples=200)
@given(
    st.lists(st.floats(-1e9, 1e9) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=60),
    st.lists(st.floats(0, 1), min_size=1, max_size=6).map(sorted),
)
def test_compute_group_quantiles_matches_numpy(values, levels):
    codes = np.zeros(len(values), np.int64)
    result, _ = quantiles.compute_group_quantiles(
        np.array(values), codes, np.bincount(codes), np.array(levels)
    )
    assert_allclose(result[:, 0], np.quantile(values, levels), atol=1e-5)
    assert (np.diff(result[:, 0]) >= 0).all()


@pytest.mark.parametrize(
    ("period", "frequency"),
    {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}.items(),
)
def test_aggregate_period(period, frequency, readings):
    expected = readings.groupby(readings.time.dt.to_period(frequency)).temp.median()
    result = aggregate(readings, columns="temp", time="time", period=period)
    assert result.time.tolist() == expected.index.start_time.tolist()
    assert_allclose(result.temp_mode, expected)


def test_aggregate_period_boundaries():
    time = pd.date_range("2024-01-01", periods=72, freq="h", tz="Asia/Tehran")
    frame = pd.DataFrame({"time": time, "temp": range(72)})
    assert aggregate(frame, columns="temp", time="time").temp_low.tolist() == [0, 24, 48]
    assert len(aggregate(frame, columns="temp", time="time", period="hour")) == 72
    assert frame.time.dt.tz is not None


@pytest.mark.parametrize("levels", [(0.1, 0.9), (0.1, 0.5, 0.9), (0.1, 0.4, 0.6, 0.9)])
@pytest.mark.parametrize("outer", [None, (0, 1)])
def test_aggregate_term_fits(levels, outer, readings):
    frame = readings.rename(columns={"temp": "air temp"})
    result = aggregate(frame, ["station", "depth"], "air temp", quantiles=levels, outer=outer)
    term = result.attrs["terms"]["air temp"]
    assert len(ff.fit(f"{term} ~ depth", result, "least-squares").rows()) == 9
    assert [number.term for number in describe(result).fuzzy_numbers] == [term]


def test_aggregate_text_file():
    content = "plot;year;temp\n007;2020;1,5\n007;2020;2,5\n7;2021;4\n;2021;9\n"
    with pytest.warns(ff.FitWarning, match="missing value in 'plot': row 5"):
        result = aggregate(io.StringIO(content), ["plot", "year"], "temp")
    assert result.to_numpy().tolist() == [["007", 2020, 1.5, 2, 2.5, 2], ["7", 2021, 4, 4, 4, 1]]


@pytest.mark.parametrize(
    ("keywords", "pattern"),
    [
        ({"quantiles": (0.9, 0.1)}, "ascending"),
        ({"quantiles": (5, 50, 95)}, "from 0 to 1"),
        ({"quantiles": 0.5}, "2, 3 or 4"),
        ({"outer": (0.1, 0.9)}, "enclose"),
        ({"period": "day"}, "time="),
        ({"period": "days", "time": "time"}, "Did you mean 'day'"),
        ({"by": []}, "define the groups"),
        ({"by": "temp"}, "cannot both"),
        ({"by": "depth", "columns": "station"}, "must be numeric"),
        ({"columns": []}, "columns="),
    ],
)
def test_aggregate_invalid_parameters(keywords, pattern, readings):
    with pytest.raises(ff.InputError, match=pattern):
        aggregate(readings, **{"by": "station", "columns": "temp"} | keywords)


def test_aggregate_text_with_utc_offset():
    times = pd.date_range("2024-03-30", periods=47, freq="h", tz="Europe/Berlin")
    content = pd.DataFrame({"time": times, "temp": np.arange(47)}).to_csv(index=False)
    table = aggregate(io.StringIO(content), columns="temp", time="time")
    assert table.time.dt.day.tolist() == [30, 31]
    assert table.temp_count.tolist() == [24, 23]
