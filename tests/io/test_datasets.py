import numpy as np
import pytest

import fuzzyfit as ff
from fuzzyfit.datasets import EXAMPLES, load_soil


def test_load_soil_matches_docstring():
    soil = load_soil()
    assert soil.index.name == "sample"
    assert soil.index.tolist() == list(range(1, 25))
    assert list(soil) == ["sand", "om", "cec", "cec_inner", "cec_outer"]
    np.testing.assert_allclose(soil.cec_inner, 0.05 * soil.cec, atol=0.0051)
    np.testing.assert_allclose(soil.cec_outer, 0.1 * soil.cec, atol=0.0051)
    assert "reconstruction" in load_soil.__doc__


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_example_has_documented_shape_and_predictive_formula(example):
    table = example.load()
    assert f"of shape {table.shape}" in example.load.__doc__
    model = ff.fit(example.formula, table, "least-squares", **example.options)
    assert model.cross_validate().r2 > 0.3
