"""`aggregate` beside pandas' groupby, for the minimum, the median and the maximum.

    python benchmarks/aggregate.py [--quick]

The target is a ratio of at most 1 on 10,000,000 readings.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd

from fuzzyfit.tabular import aggregate

REPEAT_COUNT = 3


def make_readings(row_count):
    rng = np.random.default_rng(0)
    station = rng.integers(100, size=row_count)
    seconds = rng.integers(365 * 86_400, size=row_count)
    return pd.DataFrame(
        {
            "station": station,
            "name": pd.Index([f"station {number}" for number in range(100)]).take(station),
            "day": seconds // 86_400,
            "sample": rng.integers(row_count // 10, size=row_count),
            "time": np.datetime64("2025-01-01", "s") + seconds,
            "temp": rng.normal(10, 8, row_count).round(2),
        }
    )


def aggregate_with_pandas(readings, by, time=None):
    keys = [*by, readings[time].dt.floor("D")] if time else by
    return readings.groupby(keys)["temp"].agg(["min", "median", "max"])


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    readings = make_readings(20_000 if parser.parse_args().quick else 10_000_000)
    cases = {
        "100 groups": {"by": ["station"]},
        "two integer keys": {"by": ["station", "day"]},
        "text key and period": {"by": ["name"], "time": "time"},
        "10 readings a group": {"by": ["sample"]},
    }
    print(f"{'groups':<22}{'fuzzyfit s':>12}{'pandas s':>12}{'ratio':>8}")
    for name, keywords in cases.items():
        run_fuzzyfit = partial(aggregate, readings, columns="temp", **keywords)
        peer = partial(aggregate_with_pandas, readings, **keywords)
        ends = run_fuzzyfit()[["temp_low", "temp_mode", "temp_high"]]
        np.testing.assert_allclose(ends, peer(), atol=1e-12)
        times = [
            (measure_seconds(run_fuzzyfit), measure_seconds(peer)) for _ in range(REPEAT_COUNT)
        ]
        our_seconds, peer_seconds = np.median(times, axis=0)
        ratio = our_seconds / peer_seconds
        print(f"{name:<22}{our_seconds:>12.3f}{peer_seconds:>12.3f}{ratio:>8.2f}")


if __name__ == "__main__":
    main()
