import numpy as np
import pandas as pd
import pytest

import fuzzyfit as ff


@pytest.fixture
def soil():
    return ff.datasets.load_soil()


@pytest.fixture
def survey():
    """Sixty triangles around a plane, with a category, a weight and a site for each."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 9, (2, 60))
    kind = rng.choice(["clay", "loam", "sand"], 60)
    y = 2 + 1.5 * x - z + 3 * (kind == "sand") + 0.3 * rng.normal(size=60)
    columns = {"x": x, "z": z, "kind": kind, "y": y, "s": 0.2 + 0.1 * x + rng.uniform(0, 0.1, 60)}
    return pd.DataFrame(columns).assign(w=rng.integers(1, 4, 60), site=np.arange(60) // 10)
