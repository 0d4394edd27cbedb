import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzyfit.fuzzy.kind import CRISP
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.sampling import find_duplicate_groups
from fuzzyfit.solvers.sources import ArraySource

SCHEMA = Schema(("a", "b"), (), (), CRISP)


def make_source(values, sample_weight=None):
    """Return a source with two input columns and the response in the third."""
    if sample_weight is None:
        sample_weight = np.ones(len(values))
    return ArraySource(Block(values[:, :2], values[:, 2:].T, sample_weight), SCHEMA)


@pytest.mark.parametrize("n_rows", [50, 70_000])
def test_sample_invariant_to_order_scale_and_duplication(n_rows):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_rows, 3))
    counts = rng.integers(1, 4, n_rows)
    expected = make_source(values, counts.astype(float)).sample(500, 0)
    scales = np.array([1000, 0.37, 3])
    repeated = rng.permutation(np.repeat(values, counts, axis=0)) * scales
    sample = make_source(repeated).sample(500, 0)
    assert len(sample) == min(n_rows, 500)
    np.testing.assert_allclose(sample.x / scales[:2], expected.x)
    np.testing.assert_array_equal(sample.w, expected.w)


def test_sample_prefix_uniform_on_sorted_rows():
    values = np.repeat(np.arange(100_000.0)[:, None], 3, axis=1)
    sample = make_source(values).sample(4000, 1)
    bin_counts, _ = np.histogram(sample.x[:2000, 0], bins=4, range=(0, 100_000))
    assert (np.abs(bin_counts - 500) < 70).all()


@given(st.integers(0, 10**6))
def test_duplicate_groups_match_row_equality(seed):
    values = np.random.default_rng(seed).integers(-1, 2, (60, 3)).astype(float)
    source = make_source(values)
    labels = find_duplicate_groups(source.block)
    expected = (values[:, None] == values).all(axis=2)
    np.testing.assert_array_equal(labels[:, None] == labels, expected)
    assert len(source.sample(100, 0)) == labels.max() + 1
