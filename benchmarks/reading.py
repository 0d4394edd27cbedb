"""The speed of the reader on CSV files.

    python benchmarks/reading.py [--rows 1000000] [--repeats 7] [--quick]

Clean files are compared with pandas.read_csv(engine="pyarrow"); the target is a ratio of at most
1.5. One-cell intervals and dates are compared with the same values in plain columns; the target is
a ratio of at most 3. The two sides of each comparison alternate.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fuzzyfit.formula import Formula
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.table import Dialect, ReadOptions
from fuzzyfit.io.writing import write_table


def generate_clean_cases(row_count):
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.normal(50, 10, (row_count, 5)), columns=["a", "b", "c", "y", "s"])
    rounded = numbers.round(3)
    yield "full precision", numbers, Dialect()
    yield "three decimals", rounded, Dialect()
    yield "decimal commas", numbers.round(2), Dialect(";", ",")
    soil = random.choice(["clay", "loam", "Löß"], row_count)
    yield "with a category", rounded.assign(soil=soil), Dialect()


def generate_text_cases(row_count):
    """Yield a name, then a formula and a table in text form, then the same in plain columns."""
    random = np.random.default_rng(0)
    x = random.normal(50, 10, row_count).round(3)
    low = random.normal(50, 10, row_count).round(3)
    plain = pd.DataFrame({"x": x, "low": low, "high": (low + random.random(row_count)).round(3)})
    for template in ("[{}, {}]", "{}-{}"):
        cells = pd.DataFrame(
            {"x": x, "y": list(map(template.format, low, plain.high, strict=True))}
        )
        yield template.format(15, 18), ("bounds(y) ~ x", cells), ("bounds(low, high) ~ x", plain)
    days = random.integers(0, 20_000, row_count)
    minutes = random.integers(0, 20_000 * 1440, row_count)
    for date_format, minute_counts in (
        ("%Y-%m-%d", 1440 * days),
        ("%d/%m/%Y", 1440 * days),
        ("%Y-%m-%d %H:%M", minutes),
        ("%d/%m/%Y %H:%M", minutes),
    ):
        texts = pd.to_datetime(minute_counts, unit="m").strftime(date_format)
        dates = pd.DataFrame({"y": x, "day": texts})
        yield date_format, ("y ~ day", dates), ("y ~ day", dates.assign(day=minute_counts / 1440))


def read_arrays(formula, path):
    table = formula.read_table(path, ReadOptions())
    inputs = formula.fit(table).build_design_matrix(table)
    return formula.build_response(table).parts, inputs.values


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def print_comparison(name, function, baseline, repeat_count):
    times = [(measure_seconds(function), measure_seconds(baseline)) for _ in range(repeat_count)]
    seconds, baseline_seconds = np.median(times, axis=0)
    print(f"{name:<18}{seconds:>12.3f}{baseline_seconds:>12.3f}{seconds / baseline_seconds:>8.2f}")


def compare_clean_files(directory, row_count, repeat_count):
    print(f"{'file':<18}{'fuzzyfit s':>12}{'pandas s':>12}{'ratio':>8}")
    path = directory / "table.csv"
    for name, frame, dialect in generate_clean_cases(row_count):
        write_table(frame, path, dialect)
        read = partial(read_table, path, list(frame))
        read_with_pandas = partial(
            pd.read_csv, path, engine="pyarrow", sep=dialect.separator, decimal=dialect.decimal
        )
        np.testing.assert_array_equal(read().frame.to_numpy(), read_with_pandas().to_numpy())
        print_comparison(name, read, read_with_pandas, repeat_count)


def compare_text_cells(directory, row_count, repeat_count):
    print(f"{'cells':<18}{'text s':>12}{'plain s':>12}{'ratio':>8}")
    for name, *variants in generate_text_cases(row_count):
        readers = []
        for index, (formula_text, frame) in enumerate(variants):
            path = directory / f"variant_{index}.csv"
            frame.to_csv(path, index=False)
            readers.append(partial(read_arrays, Formula(formula_text), path))
        for actual, expected in zip(*(read() for read in readers)):
            np.testing.assert_allclose(actual, expected, rtol=1e-12)
        print_comparison(name, *readers, repeat_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    args = parser.parse_args()
    row_count = 10_000 if args.quick else args.rows
    repeat_count = 1 if args.quick else args.repeats
    with tempfile.TemporaryDirectory() as directory:
        compare_clean_files(Path(directory), row_count, repeat_count)
        compare_text_cells(Path(directory), row_count, repeat_count)


if __name__ == "__main__":
    main()
