"""FuzzyArray with NumPy, pandas and scikit-learn."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import r2_score

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.distances import compute_fuzzy_r2, distance


@pytest.fixture
def numbers():
    return FuzzyArray.from_bounds([0, 2, 10], [1, 4, 13], [5, 6, 19])


def test_mean_averages_end_points(numbers):
    assert np.mean(numbers) == FuzzyArray.from_bounds(4, 6, 10)
    assert numbers.mean(weights=[1, 1, 0]) == FuzzyArray.from_bounds(1, 2.5, 5.5)
    assert FuzzyArray.concatenate([numbers, FuzzyArray.of(np.nan)]).mean() == numbers.mean()


def test_mean_along_axis():
    numbers = FuzzyArray.from_spreads([[1, 3], [5, 7]], 1)
    assert numbers.mean(axis=0) == FuzzyArray.from_spreads([3, 5], 1)


def test_asarray_gives_centers(numbers):
    assert (numbers.center - np.asarray(FuzzyArray.of([1, 4, 12]))).tolist() == [0, 0, 1]
    predicted = FuzzyArray.from_spreads([2, 4, 12], 1)
    assert r2_score(numbers, predicted) == r2_score([1, 4, 13], [2, 4, 12])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_distance_extreme_scale(numbers, scale):
    scaled = (numbers * scale, numbers[::-1] * scale)
    np.testing.assert_allclose(distance(*scaled) / scale, distance(numbers, numbers[::-1]))
    assert compute_fuzzy_r2(*scaled) == pytest.approx(compute_fuzzy_r2(numbers, numbers[::-1]))


def test_subtract_column_vector(numbers):
    with pytest.raises(InputError, match="every row with every other"):
        numbers - np.zeros((3, 1))


@pytest.mark.parametrize("key", [1, slice(1, 2), [1], np.array([False, True, False]), ([1], ...)])
def test_index_follows_selection(numbers, key):
    labelled = pickle.loads(pickle.dumps(numbers.with_index(["a", "b", "c"])))
    assert (2 * labelled + 1)[key].to_frame().index.tolist() == ["b"]


def test_single_column_operand_is_refused(numbers):
    column = np.ones((3, 1))
    with pytest.raises(InputError, match="ravel"):
        numbers * column
    with pytest.raises(InputError, match="ravel"):
        numbers.mean(weights=column)
