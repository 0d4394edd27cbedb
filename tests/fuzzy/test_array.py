"""FuzzyArray, distance and similarity."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_numbers
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import fuzzyfit as ff
from fuzzyfit import FuzzyArray

REFERENCES = ["linear", "parabolic", "gaussian", "exponential"]
seeds = st.integers(0, 10**6)
kinds = st.sampled_from(KINDS)


def make_random_numbers(kind, seed, reference="linear", row_count=6):
    rng = np.random.default_rng(seed)
    return make_numbers(kind, rng.normal(size=row_count), rng, reference)


def test_from_bounds_matches_from_spreads():
    assert FuzzyArray.from_bounds([15], [16.5], [18]) == FuzzyArray.from_spreads([16.5], 1.5)
    y = FuzzyArray.from_bounds([1], [2], [4], [7], outer=([0], [9]))
    assert y.to_frame().iloc[0].to_dict() == {
        "center": 3,
        "core": 1,
        "left": 1,
        "right": 3,
        "outer_left": 2,
        "outer_right": 5,
    }
    np.testing.assert_array_equal(y.cut(0.5), [[1.5], [5.5]])
    np.testing.assert_array_equal(y.cut(0, outer=True), [[0], [9]])
    np.testing.assert_array_equal(y.membership([0, 1.5, 2, 4, 5.5, 8]), [0, 0.5, 1, 1, 0.5, 0])
    np.testing.assert_allclose(y.non_membership([-1, 1, 3, 8]), [1, 0.5, 0, 0.8])


def test_part_defaults_when_not_stored():
    interval = FuzzyArray.from_bounds([1], [3])
    triangle = FuzzyArray.from_spreads([2], [1], [4])
    assert interval.kind.parts == ("center", "core")
    assert (interval.left[0], interval.outer_right[0], triangle.core[0]) == (0, 0, 0)
    assert (triangle.outer_left[0], triangle.outer_right[0]) == (1, 4)


@pytest.mark.parametrize(
    ("reference", "level"),
    [("linear", 0.5), ("parabolic", 0.75), ("gaussian", np.exp(-0.25)), ("exponential", 0.60653)],
)
def test_cut_inverts_membership(reference, level):
    y = FuzzyArray.from_spreads([10], 2, 4, reference=reference)
    np.testing.assert_allclose(y.membership([9, 12]), level, rtol=1e-5)
    np.testing.assert_allclose(y.cut(level), [[9], [12]], rtol=1e-5)


@given(kinds, kinds, seeds, st.floats(-5, 5))
def test_arithmetic_matches_interval_arithmetic(kind_a, kind_b, seed, factor):
    a = make_random_numbers(kind_a, seed)
    b = make_random_numbers(kind_b, seed + 1)
    for level, outer in [(0, True), (0.3, False), (1, False)]:
        cut_a = np.array(a.cut(level, outer=outer))
        cut_b = np.array(b.cut(level, outer=outer))
        for result, expected in [
            (a + b, cut_a + cut_b),
            (a - b, cut_a - cut_b[::-1]),
            (np.full(6, factor) * a, np.sort(factor * cut_a, axis=0)),
            (2 - a, 2 - cut_a[::-1]),
        ]:
            assert_valid(result)
            np.testing.assert_allclose(result.cut(level, outer=outer), expected, atol=1e-12)


def test_negation_swaps_reference_functions():
    y = FuzzyArray.from_spreads([1, 2], 1, 2, reference=("linear", "gaussian"))
    np.testing.assert_allclose((-y).membership(-2.5), y.membership(2.5))
    with pytest.raises(ff.InputError, match="both signs"):
        y * [1, -1]


def test_fuzzy_array_immutable_copy():
    center = np.array([1.0, 2, 3])
    y = FuzzyArray.from_spreads(center, 1)
    center[0] = 9
    assert y[0] == FuzzyArray.from_spreads(1, 1)
    assert y[[2, 1], ...] == y[:0:-1] == y[np.array([False, True, True])][::-1]
    for numbers in (y, pickle.loads(pickle.dumps(y))):
        with pytest.raises(ValueError, match="read-only"):
            numbers.center[0] = 5


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (
            lambda: FuzzyArray.from_bounds([1, 21.3], [2, 19.0]),
            r"row 1.*low \(21.3\) is above high \(19.0\)",
        ),
        (lambda: FuzzyArray.from_spreads([1, 2], [1, -0.5]), r"row 1.*spread \(-0.5\) is negative"),
        (lambda: FuzzyArray.from_spreads([1], 2, outer=1), r"spread \(2.0\) is wider than outer"),
        (
            lambda: FuzzyArray.from_bounds(1, 2, 3, outer=(1.5, 4)),
            r"outer low \(1.5\) is above low",
        ),
        (lambda: FuzzyArray.from_spreads([1, np.inf], 1), "not finite"),
        (lambda: FuzzyArray.from_spreads([1, 2], [1, 2, 3]), "one shape"),
        (lambda: FuzzyArray.from_spreads([1, 10**400], 1), "row 1.*not a number"),
        (lambda: FuzzyArray.from_bounds([1]), "2 points"),
        (lambda: FuzzyArray.from_spreads(1, 1, reference="gauss"), "Did you mean 'gaussian'"),
        (
            lambda: FuzzyArray.from_spreads(pd.Series(["1", "n.d."], index=[7, 8], name="cec"), 1),
            "index 8: cec holds 'n.d.'",
        ),
    ],
)
def test_constructors_invalid_input(construct, message):
    with pytest.raises(ff.InputError, match=message):
        construct()


def test_constructors_rounding_error_and_missing_value():
    assert FuzzyArray.from_bounds(0.1 + 0.2, 0.3, 1).left[0] == 0
    y = FuzzyArray.from_spreads([1, 2], [1, np.nan])
    assert np.isnan([y.center[1], y.core[1], ff.distance(y, y)[1], ff.similarity(y, y)[1]]).all()


def test_distance_published_example():
    y = FuzzyArray.from_spreads([3, 7, 12], [1, 2, 1], [1, 1, 2], outer=([2, 3, 2], [2, 2, 3]))
    np.testing.assert_allclose(ff.distance(y, y[[1, 2, 0]]), [3.8079, 5.4037, 9.2033], atol=5e-5)
    assert ff.distance(y[0], y[1], "weighted-cuts")[0] == pytest.approx(3.8406, abs=5e-5)
    np.testing.assert_allclose(ff.distance([1, 5], [4, 3]), [3, 2])


@given(kinds, seeds, st.sampled_from(REFERENCES))
def test_distance_metric_axioms(kind, seed, reference):
    a, b, c = (make_random_numbers(kind, seed + offset, reference) for offset in range(3))
    assert not ff.distance(a, a).any()
    np.testing.assert_allclose(ff.distance(a, b), ff.distance(b, a))
    assert (ff.distance(a, c) <= ff.distance(a, b) + ff.distance(b, c) + 1e-12).all()


@given(st.sampled_from(KINDS[1:]), kinds, seeds, st.sampled_from(REFERENCES))
def test_similarity_matches_numerical_integration(kind_a, kind_b, seed, reference):
    a = make_random_numbers(kind_a, seed, reference, row_count=1)
    b = make_random_numbers(kind_b, seed + 1, row_count=1)
    expected = []
    for outer in (False, True):
        breakpoints = np.ravel([y.cut(level, outer=outer) for y in (a, b) for level in (1e-12, 1)])

        def compute_area(combine, outer=outer, breakpoints=breakpoints):
            def integrand(x):
                return combine(a.membership(x, outer=outer)[0], b.membership(x, outer=outer)[0])

            return quad(integrand, -90, 90, points=breakpoints, limit=200, epsabs=1e-6)[0]

        expected.append(2 * compute_area(min) / compute_area(np.add))
    tolerance = 1e-5 if reference == "linear" else 3e-3
    assert ff.similarity(a, b)[0] == pytest.approx(np.mean(expected), abs=tolerance)


def test_similarity_narrow_and_crisp_numbers():
    narrow = FuzzyArray.from_spreads([0, 1000, 1000], [1e-9, 1e-9, 0])
    np.testing.assert_array_equal(ff.similarity(narrow, narrow[[1, 1, 2]]), [0, 1, 1])
    np.testing.assert_array_equal(ff.similarity([1, 2], [1, 3]), [1, 0])
