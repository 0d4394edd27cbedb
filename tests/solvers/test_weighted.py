import numpy as np
import pytest

from fuzzyfit.solvers.weighted import compute_weighted_median


@pytest.mark.parametrize("n_samples", [100_000, 100_001])
@pytest.mark.parametrize("pattern", ["random", "sorted", "tied", "periodic", "dominant weight"])
def test_weighted_median_large_array_matches_numpy(pattern, n_samples):
    rng = np.random.default_rng(0)
    values = rng.normal(size=n_samples)
    counts = rng.integers(1, 4, n_samples)
    if pattern == "sorted":
        values.sort()
    elif pattern == "tied":
        values = np.sign(values)
    elif pattern == "periodic":  # the strided subsample then contains only outliers
        values[::25] += 100
    elif pattern == "dominant weight":
        counts[1] = 10**6
    assert compute_weighted_median(values, np.ones(n_samples)) == np.median(values)
    assert compute_weighted_median(values, counts.astype(float)) == np.median(values.repeat(counts))
