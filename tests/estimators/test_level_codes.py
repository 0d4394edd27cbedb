"""A category that is stored as codes must give the results of its indicator columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fuzzyfit as ff
from fuzzyfit.formula import Formula
from fuzzyfit.io.table import Table
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.dependence import detect_source_pattern
from fuzzyfit.solvers.sources import ArraySource

pytestmark = pytest.mark.filterwarnings("ignore::fuzzyfit.errors.FitWarning")

RESPONSE = "spreads(y, left, right) ~ "
TERMS = [
    "x + site + z",
    "site",
    "0 + site",
    "0 + x + site",
    "region + site + x",  # the sites are nested in the regions
    "site + region + altitude + x",  # the altitude is constant within a site
    "batch + site + x",
    "x * site",
    "spreads(x, x_error) + site + z",
]


def make_table(n_rows=600, n_levels=15, seed=0):
    rng = np.random.default_rng(seed)
    site = rng.permutation(n_rows) % n_levels
    x = rng.normal(size=n_rows)
    z = rng.uniform(100, 110, n_rows)
    return pd.DataFrame(
        {
            "site": np.char.add("s", site.astype(str)),
            "region": np.char.add("r", (site % 3).astype(str)),
            "batch": rng.choice(["a", "b"], n_rows),
            "altitude": 10.0 * (site % 7),
            "x": x,
            "x_error": rng.uniform(0.1, 0.3, n_rows),
            "z": z,
            "y": 2 * x - z / 2 + site % 5 + rng.normal(0, 0.3, n_rows),
            "left": 1 + site % 2 + rng.uniform(0, 0.2, n_rows),
            "right": 2 + rng.uniform(0, 0.2, n_rows),
        }
    )


def build_arrays(terms, frame):
    """Return the coded inputs, the same as indicator columns, and the response."""
    formula = Formula(RESPONSE + terms).fit(Table(frame))
    coded = formula.build_design_matrix(Table(frame))
    assert coded.coded
    return coded, coded.with_values(coded.values), formula.build_response(Table(frame))


def make_source(inputs, y):
    schema = Schema.from_inputs(inputs, y.kind)
    return ArraySource(schema.make_block(inputs, y), schema)


def test_design_matrix_indicators_for_users():
    frame = make_table()
    coded, _, _ = build_arrays("x + site + z", frame)
    expected = pd.concat([frame.x, pd.get_dummies(frame.site), frame.z], axis=1).to_numpy(float)
    assert coded.stored.shape == (600, 3)
    assert coded.shape == expected.shape
    np.testing.assert_array_equal(np.asarray(coded), expected)
    np.testing.assert_array_equal(coded[5:9].values, expected[5:9])
    np.testing.assert_array_equal(coded.matrix.select_columns([16, 3, 0]), expected[:, [16, 3, 0]])


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("estimator_type", [ff.LeastSquaresRegressor, ff.RobustRegressor])
def test_linear_fit_equals_indicator_fit(estimator_type, terms):
    frame = make_table()
    frame.loc[::25, "y"] += 30
    coded, dense, y = build_arrays(terms, frame)
    weights = np.random.default_rng(1).integers(0, 4, len(y)) * (frame.site != "s4")
    estimator = estimator_type(fit_intercept=not terms.startswith("0"))
    actual = estimator.fit_copy(coded, y, weights.to_numpy(float))
    expected = estimator.fit_copy(dense, y, weights.to_numpy(float))
    np.testing.assert_allclose(actual.coefficients_.parts, expected.coefficients_.parts, atol=1e-6)
    np.testing.assert_allclose(actual.predict(coded).parts, actual.predict(dense).parts, atol=1e-9)
    assert actual.notes_ == expected.notes_


def test_robust_fit_rare_and_noisy_levels():
    frame = make_table(n_rows=6000)
    frame.loc[:9, "site"] = "rare"
    is_noisy = frame.site == "s3"
    frame.loc[is_noisy, "y"] += np.random.default_rng(2).normal(0, 3, is_noisy.sum())
    coded, dense, y = build_arrays("x + site + z", frame)
    actual = ff.RobustRegressor().fit(coded, y)
    expected = ff.RobustRegressor().fit(dense, y)
    np.testing.assert_allclose(actual.weights_, expected.weights_, atol=1e-6)
    assert actual.outliers_[is_noisy].mean() < 0.05


@pytest.mark.parametrize(
    "params",
    [{}, {"loss": "absolute"}, {"spread_model": "fuzzy"}, {"gate": "trained"}, {"noise": "auto"}],
)
def test_cluster_fit_equals_indicator_fit(params):
    frame = make_table()
    frame["y"] += np.where(frame.x > 0, 20, 0)
    coded, dense, y = build_arrays("x + site + z", frame)
    estimator = ff.ClusterwiseRegressor(2, refine=False, **params)
    actual = estimator.fit_copy(coded, y, None)
    expected = estimator.fit_copy(dense, y, None)
    assert actual.objective_ == pytest.approx(expected.objective_, rel=1e-4)
    np.testing.assert_allclose(actual.predict(coded).parts, actual.predict(dense).parts, atol=1e-9)
    errors = np.abs(actual.predict(coded).center - expected.predict(dense).center)
    assert np.median(errors) < 1e-2


def test_cluster_refinement_recovers_level_effects():
    frame = make_table(n_rows=3000)
    frame["y"] += np.where(frame.batch == "a", 3, 0)
    coded, _, y = build_arrays("x + site + z", frame)
    fitted = ff.ClusterwiseRegressor(2, refine=True).fit(coded, y)
    # With equal slopes, each level may assign its two groups to either cluster.
    low, high = np.sort(
        [prediction.center for prediction in fitted.predict_clusters(coded)], axis=0
    )
    expected = 2 * frame.x - frame.z / 2 + frame.site.str[1:].astype(int) % 5
    assert np.abs(low - expected).max() < 0.15
    assert np.abs(high - expected - 3).max() < 0.15


def test_sample_equals_indicator_sample():
    coded, dense, y = build_arrays("x + site + z", make_table())
    actual = make_source(coded, y).sample(50, seed=3)
    np.testing.assert_array_equal(actual.x, make_source(dense, y).sample(50, seed=3).x)


@pytest.mark.parametrize("cell_scale", [0.0, 1.0])
def test_replicate_detection_equals_indicator_detection(cell_scale):
    cells = make_table(n_rows=150)
    rng = np.random.default_rng(4)
    cells["y"] = cells.x + cells.altitude + rng.normal(0, cell_scale, len(cells))
    frame = pd.concat([cells] * 3, ignore_index=True)
    frame["y"] += rng.normal(0, 0.2, len(frame))
    coded, dense, y = build_arrays("x + site", frame)
    pattern, _ = detect_source_pattern(make_source(coded, y))
    assert pattern == detect_source_pattern(make_source(dense, y))[0]
    assert pattern.kind == ("replicates" if cell_scale else "independent")


def test_prediction_unseen_level_is_mean_over_levels():
    frame = make_table()
    model = ff.fit(RESPONSE + "x + site", frame, method="least-squares")
    rows = pd.DataFrame({"x": 0.5, "site": ["new", *frame.site.unique()]})
    inputs = model.formula.build_design_matrix(Table(rows), unseen="average")
    centers = model.estimator.predict(inputs).center
    assert centers[0] == pytest.approx(centers[1:].mean())
    np.testing.assert_allclose(inputs.values[0, 1:], 1 / 15)


def test_prediction_missing_level_is_nan():
    model = ff.fit(RESPONSE + "x + site", make_table(), method="least-squares")
    predicted = model.predict(pd.DataFrame({"x": [1.0, 1.0], "site": ["s1", None]}))
    assert np.isnan(predicted.center).tolist() == [False, True]


def test_kernels_code_out_of_range_is_unseen():
    coded, _, y = build_arrays("site", make_table())
    fitted = ff.LeastSquaresRegressor().fit(coded, y)
    centers = fitted.predict(replace(coded[:3], stored=np.array([[15.0], [-7.0], [1e9]]))).center
    assert np.ptp(centers) == 0


@pytest.fixture(scope="module")
def wide_table():
    return make_table(n_rows=7200, n_levels=600)


@pytest.fixture(scope="module")
def wide_model(wide_table):
    return ff.fit(RESPONSE + "x + site + z", wide_table, method="least-squares")


def test_least_squares_5000_levels_equals_within_estimator(tmp_path):
    frame = make_table(n_rows=20_000, n_levels=5000)
    model = ff.fit(RESPONSE + "x + site + z", frame, method="least-squares")
    within = frame[["x", "z", "y"]] - frame.groupby("site")[["x", "z", "y"]].transform("mean")
    slopes = np.linalg.lstsq(within[["x", "z"]], within.y)[0]
    expected = frame.y - within.y + within[["x", "z"]] @ slopes
    model.save(tmp_path / "model.json")
    predicted = ff.load(tmp_path / "model.json").predict(frame)
    np.testing.assert_allclose(predicted.center, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["robust", "clusterwise"])
def test_fit_many_levels_recovers_mean(method, wide_table, tmp_path):
    model = ff.fit(RESPONSE + "x + site + z", wide_table, method=method)
    model.save(tmp_path / "model.json")
    errors = ff.load(tmp_path / "model.json").predict(wide_table).center - wide_table.y
    assert errors.std() < 0.31


def test_fit_many_levels_refused_by_indicator_method(wide_table):
    with pytest.raises(ff.InputError, match="least-squares") as error:
        ff.fit(RESPONSE + "x + site", wide_table, method="least-absolute")
    assert error.value.code == "too_many_levels"


def test_term_tests_many_levels_refused(wide_model):
    with pytest.raises(ff.InputError, match="600 levels"):
        wide_model.test_terms()


def test_importance_many_levels(wide_model):
    importance = wide_model.compute_importance()["importance"]
    assert (importance[["x", "site", "z"]] > 0.3).all()


def test_prediction_interval_many_levels_coverage(wide_model):
    new_rows = make_table(n_rows=3000, n_levels=600, seed=1)
    assert wide_model.evaluate(new_rows).coverage == pytest.approx(0.9, abs=0.04)


def test_bootstrap_many_levels_slope_interval(wide_model):
    intervals = wide_model.bootstrap(100).to_frame().query("term == 'x' and part == 'center'")
    expected_width = 2 * 1.96 * 0.3 / np.sqrt(7200 - 600)
    assert (intervals.high - intervals.low).item() == pytest.approx(expected_width, rel=0.35)


def test_leave_one_out_equals_refits():
    frame = make_table(n_rows=61)
    frame.loc[0, "site"] = "single"
    model = ff.fit(RESPONSE + "x + site", frame, method="least-squares")
    predicted = model.cross_validate(cv="loo").predictions.center
    for row in (7, 30):
        refit = ff.fit(RESPONSE + "x + site", frame.drop(row), method="least-squares")
        assert predicted[row] == pytest.approx(refit.predict(frame.loc[[row]]).center[0])
