import numpy as np
import pytest

import fuzzyfit as ff
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.formula import Formula
from fuzzyfit.io.table import Table


class RefittingRegressor(ff.LeastSquaresRegressor):
    """Least squares without the shortcuts, which no subclass gets."""


@pytest.fixture(scope="session")
def plain_line():
    return RefittingRegressor


@pytest.fixture(scope="session")
def from_formula():
    def make_dataset(text, frame, weights=None):
        table = Table(frame)
        return InMemoryDataset(table, Formula(text).fit(table), weights)

    return make_dataset


@pytest.fixture(scope="session")
def two_lines():
    def make_table(rows=120, seed=0, split=5.0):
        """2x + 1 left of `split` and 40 - x right of it, with noise of deviation 0.5."""
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, rows)
        center = np.where(x < split, 2 * x + 1, 40 - x) + rng.normal(0, 0.5, rows)
        return x[:, None], ff.FuzzyArray.from_spreads(center, rng.uniform(0.5, 1, rows))

    return make_table
