from pathlib import Path

import numpy as np
import pytest
from helpers.fuzzyreg import (
    FUZZYREG_METHODS,
    compare_case,
    detect_excluded_rows,
    get_fuzzyreg_coefficients,
    get_fuzzyreg_method,
    load_case,
)

import fuzzyfit as ff

CASE_DIRECTORY = Path(__file__).parents[1] / "fuzzyreg"
CASE_PATHS = sorted(CASE_DIRECTORY.glob("*.json"))


def test_cases_cover_all_methods():
    assert {get_fuzzyreg_method(path) for path in CASE_PATHS} == set(FUZZYREG_METHODS)


@pytest.mark.parametrize("path", CASE_PATHS, ids=lambda path: path.stem)
def test_fit_matches_fuzzyreg(path):
    comparison = compare_case(path)
    assert comparison.passed, comparison


def test_lee_tanaka_improves_suboptimal_case():
    case, X, y = load_case(CASE_DIRECTORY / "plrls_4.json")
    objective = ff.make_estimator("lee-tanaka").fit(X, y).objective_
    assert objective == pytest.approx(case["optimal_objective"], rel=1e-7)
    assert objective < 0.999 * case["objective"]


@pytest.mark.parametrize("case_name", ["oplr_1", "oplr_accepted_1", "oplr_accepted_2"])
def test_outlier_scores_match_fuzzyreg_outlier(case_name):
    case, X, y = load_case(CASE_DIRECTORY / f"{case_name}.json")
    outlier_mask = detect_excluded_rows(get_fuzzyreg_coefficients(case), X, y)
    scores = ff.make_estimator("hung-yang").fit(X, y).outlier_scores_
    assert np.flatnonzero(outlier_mask).tolist() == [scores.argmax()]
