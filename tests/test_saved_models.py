"""A model file from any release opens whole in this one."""

import json

import numpy as np
import pytest
from refresh import NEW_ROWS, SAVED

import fuzzyfit as ff

FILES = sorted(SAVED.parent.glob("*/*.json"))


def test_every_method_has_saved_model():
    assert {path.stem for path in SAVED.glob("*.json")} >= set(ff.list_methods()), (
        "run tests/refresh.py"
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.filterwarnings("ignore::fuzzyfit.FitWarning")
def test_saved_model_predictions(path):
    model = ff.load(path)
    expected = json.loads(path.with_suffix(".expected").read_text())
    np.testing.assert_allclose(model.predict(NEW_ROWS).parts, expected["numbers"], atol=1e-10)
    if "ranges" in expected:
        np.testing.assert_allclose(model.predict_interval(NEW_ROWS), expected["ranges"])
    assert path.stem in str(model.summary())
