"""The contract, as someone outside the project uses it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import fuzzyfit as ff
from fuzzyfit.estimators import registry

PLUGIN_DIRECTORY = Path(__file__).parents[1] / "plugin_package"
FORMULA = "spreads(cec, cec_inner) ~ sand + om"


class TanakaDelegate:
    def fit(self, X, y):
        self.inner_ = ff.make_estimator("tanaka").fit(X, y)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


class FuzzyDelegate(TanakaDelegate, ff.FuzzyRegressor):
    pass


class PlainDelegate(TanakaDelegate, BaseEstimator):
    pass


@pytest.fixture
def soil():
    return ff.datasets.load_soil()


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN_DIRECTORY)
    monkeypatch.setattr(registry, "_registered_factories", {})
    registry._find_entry_points.cache_clear()
    yield
    registry._find_entry_points.cache_clear()


@pytest.mark.parametrize("wrapper", [FuzzyDelegate, PlainDelegate])
def test_delegating_wrapper_scores_as_its_estimator(soil, wrapper):
    result = ff.compare(FORMULA, soil, {"wrapper": wrapper(), "tanaka": "tanaka"}, cv=4)
    distances = result.to_frame()["mean_distance"]
    assert distances["wrapper"] == distances["tanaka"]
    assert "partwise" not in [note.code for note in result.notes]
    y = ff.FuzzyArray.from_spreads(soil.cec, soil.cec_inner)
    from_arrays = ff.cross_validate(wrapper(), soil[["sand", "om"]], y, cv=4)
    assert from_arrays.mean_distance == pytest.approx(distances["tanaka"])


def test_subclass_receives_fuzzy_response_and_inputs(soil):
    class Recorder(ff.FuzzyRegressor):
        def fit(self, X, y):
            self.arguments_ = X, y
            return self

    model = ff.fit("spreads(cec, cec_inner) ~ sand + spreads(om, 0.1)", soil, Recorder())
    X, y = model.estimator.arguments_
    np.testing.assert_array_equal(np.asarray(X), soil[["sand", "om"]])
    np.testing.assert_array_equal(X.fuzzy[1].left, 0.1)
    np.testing.assert_array_equal(y.left, soil.cec_inner)


def test_minimal_subclass_gets_every_analysis(soil, tmp_path):
    class Delegate(ff.FuzzyRegressor):
        def fit(self, X, y):
            self.inner_ = ff.LeastSquaresRegressor().fit(X, y)

        def predict(self, X):
            return self.inner_.predict(X)

    soil.loc[7, "cec"] *= 10
    model = ff.fit(FORMULA, soil, Delegate())
    builtin = ff.fit(FORMULA, soil, "least-squares")
    assert model.cross_validate().mean_distance == pytest.approx(
        builtin.cross_validate().mean_distance
    )
    assert list(model.outliers().index) == list(builtin.outliers().index)
    pd.testing.assert_frame_equal(model.predict_interval(soil), builtin.predict_interval(soil))
    assert np.isnan(model.predict(soil.assign(om=soil.om.mask(soil.index == 2))).center[1])
    assert "Delegate" in model.report()
    for format in ("text", "json", "csv", "markdown", "latex"):
        assert model.summary().render(format).endswith("\n")
    with pytest.raises(ff.InputError, match="no coefficients"):
        model.bootstrap()
    with pytest.raises(ff.InputError, match="export_state"):
        model.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ff.InputError, match="does not take sample weights"):
        ff.fit(FORMULA, soil, Delegate(), weights="om")


def test_partwise_regressor_gets_input_widths():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 2, (40, 2)), columns=["x", "dx"])
    table = table.assign(y=3 * table.x, dy=2 * table.dx)
    regressor = LinearRegression()
    model = ff.fit("spreads(y, dy) ~ spreads(x, dx)", table, regressor)
    np.testing.assert_allclose(model.predict(table).left, table.dy)
    assert not hasattr(regressor, "coef_")
    comparison = ff.compare("spreads(y, dy) ~ x", table, [regressor])
    for result in model.summary(), model.cross_validate(3), comparison:
        assert "partwise" in [note.code for note in result.notes]


def test_formula_without_intercept_reaches_wrapped_regressor(soil):
    model = ff.fit("cec ~ 0 + om", soil, LinearRegression())
    assert model.predict(pd.DataFrame({"om": [0.0]})).center[0] == 0
    with pytest.raises(ff.InputError, match="no fit_intercept"):
        ff.fit("cec ~ 0 + om", soil, KNeighborsRegressor())


@pytest.mark.parametrize(
    "estimator",
    [
        BaggingRegressor(ff.LeastSquaresRegressor(), 3, bootstrap=False),
        VotingRegressor([("a", ff.LeastSquaresRegressor()), ("b", ff.LeastSquaresRegressor())]),
        TransformedTargetRegressor(ff.LeastSquaresRegressor()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_crisp_meta_estimator_is_fitted_partwise(soil, estimator):
    X = soil[["sand", "om"]]
    y = ff.FuzzyArray.from_spreads(soil.cec, soil.cec_inner)
    expected = ff.cross_validate(LinearRegression(), X, y, cv=3).mean_distance
    assert ff.cross_validate(estimator, X, y, cv=3).mean_distance == pytest.approx(expected)


def test_subclass_of_builtin_keeps_its_overrides(soil):
    class Shifted(ff.LeastSquaresRegressor):
        def predict(self, X):
            return super().predict(X) + 100

    assert ff.fit(FORMULA, soil, Shifted()).cross_validate().mean_distance > 90


def test_invalid_prediction_is_refused(soil):
    class Truncating(FuzzyDelegate):
        def predict(self, X):
            return super().predict(X)[1:]

    with pytest.raises(ff.InputError, match=r"Truncating.predict returned shape \(23,\)"):
        ff.fit(FORMULA, soil, Truncating()).predict(soil)


def test_register_method(soil, plugin):
    ff.register_method("Mine", FuzzyDelegate)
    assert ff.fit(FORMULA, soil, "mine").predict(soil) == ff.fit(FORMULA, soil, "tanaka").predict(
        soil
    )
    with pytest.raises(ff.InputError, match="built-in"):
        ff.register_method("tanaka", FuzzyDelegate)
    with pytest.raises(ff.InputError, match="Cannot load the method 'broken'"):
        ff.make_estimator("broken")


def test_entry_point_estimator_round_trip(soil, plugin, tmp_path):
    model = ff.fit(FORMULA, soil, "nearest", n_neighbors=2)
    path = tmp_path / "model.json"
    model.save(path, calibrate=True)
    loaded = ff.load(path)
    assert loaded.estimator.n_neighbors == 2
    assert loaded.predict(soil) == model.predict(soil)
    pd.testing.assert_frame_equal(loaded.predict_interval(soil), model.predict_interval(soil))
    assert ff.compare(FORMULA, soil, ["nearest", "tanaka"]).best == "nearest"


@pytest.mark.parametrize("name", ["Mine", "this.d", "this:d"])
def test_model_file_never_imports(soil, tmp_path, name):
    path = tmp_path / "model.json"
    ff.fit(FORMULA, soil, "least-squares").save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"estimator": name}))
    with pytest.raises(ff.InputError, match="Unknown estimator"):
        ff.load(path)
    assert "this" not in sys.modules


def test_entry_point_estimator_on_command_line(soil, tmp_path):
    soil.to_csv(tmp_path / "soil.csv")
    search_path = os.pathsep.join([str(PLUGIN_DIRECTORY), *sys.path])

    def run_command(*arguments):
        return subprocess.check_output(
            [sys.executable, "-m", "fuzzyfit", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": search_path},
            text=True,
        )

    assert "nearest" in run_command("methods")
    outputs = "--save", "model.json", "--report", "report.html"
    assert "NearestRegressor" in run_command(
        "fit", "soil.csv", FORMULA, "--method", "nearest", *outputs
    )
    assert "cec_predicted" in run_command("predict", "model.json", "soil.csv")
    assert "nearest" in (tmp_path / "report.html").read_text()
