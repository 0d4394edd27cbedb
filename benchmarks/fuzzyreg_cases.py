"""Compare objectives and coefficients with those of R's fuzzyreg, for every case under --data."""

import sys
from dataclasses import asdict
from pathlib import Path

from common import parse_arguments, print_record

import fuzzyfit as ff

TESTS_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS_DIRECTORY))
from helpers.fuzzyreg import (  # noqa: E402
    FUZZYREG_METHODS,
    compare_case,
    detect_excluded_rows,
    get_fuzzyreg_coefficients,
    get_fuzzyreg_method,
    load_case,
)


def print_outliers(path):
    case, X, y = load_case(path)
    outlier_mask = ff.make_estimator("hung-yang").fit(X, y).outliers_
    fuzzyreg_mask = detect_excluded_rows(get_fuzzyreg_coefficients(case), X, y)
    print_record(
        case=path.stem,
        outliers=outlier_mask.nonzero()[0],
        fuzzyreg_outliers=fuzzyreg_mask.nonzero()[0],
    )


def main():
    case_directory = parse_arguments(__doc__).data or TESTS_DIRECTORY / "fuzzyreg"
    json_paths = sorted(case_directory.rglob("*.json"))
    case_paths = [path for path in json_paths if get_fuzzyreg_method(path) in FUZZYREG_METHODS]
    if not case_paths:
        sys.exit(f"There are no fuzzyreg cases under {case_directory}.")
    n_passed = 0
    for path in case_paths:
        comparison = compare_case(path)
        if comparison.passed:
            n_passed += 1
        print_record(case=path.stem, passed=comparison.passed, **asdict(comparison))
        if get_fuzzyreg_method(path) == "oplr":
            print_outliers(path)
    print_record(cases=len(case_paths), passed=n_passed)
    sys.exit(0 if n_passed == len(case_paths) else 1)


if __name__ == "__main__":
    main()
