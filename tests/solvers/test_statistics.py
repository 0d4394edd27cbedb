import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fuzzyfit.solvers.linear.statistics import Loss, compute_memberships


@given(st.floats(1.05, 6), st.integers(0, 10**6))
def test_memberships_match_closed_form(fuzzifier, seed):
    squared_distances = np.exp(np.random.default_rng(seed).normal(size=(3, 40)))
    noise_cost = 2.0
    exponent = -1 / (fuzzifier - 1)
    unnormalized = squared_distances**exponent
    expected = unnormalized / (unnormalized.sum(axis=0) + noise_cost**exponent)
    memberships = compute_memberships(squared_distances, Loss(fuzzifier, noise_cost))
    np.testing.assert_allclose(memberships, expected, rtol=1e-10)


def test_memberships_equal_at_zero_distance():
    memberships = compute_memberships(np.array([[0.0], [4], [0]]), Loss())
    np.testing.assert_array_equal(memberships, [[0.5], [0], [0.5]])
