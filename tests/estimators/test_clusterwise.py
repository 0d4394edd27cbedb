import warnings

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, assert_valid, make_linear_data, make_numbers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.signal import lfilter

import fuzzyfit as ff
from fuzzyfit import ClusterwiseRegressor, FuzzyArray
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.solvers.blocks import Block, Schema
from fuzzyfit.solvers.clusterwise import subsampling
from fuzzyfit.solvers.cmeans import run_kmeans
from fuzzyfit.solvers.sources import ArraySource

SOIL = ff.datasets.load_soil()
SOIL_X = SOIL[["sand", "om"]]
SOIL_Y = FuzzyArray.from_spreads(SOIL.cec, SOIL.cec_inner, outer=SOIL.cec_outer)
PAPER_INIT = [
    FuzzyArray.from_spreads(center, [1, 0, 0], outer=[2, 0, 0])
    for center in [(20.5, -0.18, 2.6), (19, -0.22, 3), (24.5, -0.18, 1.2)]
]
TRUE_COEFFICIENTS = [[1, 2], [30, -1]]


def make_two_clusters(n_samples=200, seed=0, noise=0.5, piecewise=False):
    """Draw y from 2x + 1 or 30 - x: at random or, with `piecewise`, by whether x > 5."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n_samples)
    in_second = x > 5 if piecewise else rng.random(n_samples) < 0.5
    y = np.where(in_second, 30 - x, 2 * x + 1) + noise * rng.normal(size=n_samples)
    return x[:, None], y


def get_center_coefficients(model):
    return np.array([coefficients.center for coefficients in model.coefficients_])


def assert_has_cluster(model, expected, atol):
    errors = np.abs(get_center_coefficients(model) - expected).max(axis=1)
    assert errors.min() < atol


def test_clipping_solver_reproduces_published_model():
    model = ff.make_estimator("clusterwise-published", init=PAPER_INIT).fit(SOIL_X, SOIL_Y)
    expected = [
        [(20.5550, 1.0271, 2.0555), (-0.1751, 0, 0), (2.6331, 0.1303, 0.2633)],
        [(18.7833, 0.9475, 1.8783), (-0.2181, 0, 0), (2.9420, 0.1501, 0.2942)],
        [(24.6282, 1.2314, 2.4628), (-0.1831, 0, 0), (1.1974, 0.0600, 0.1197)],
    ]
    actual = [np.c_[coef.center, coef.left, coef.outer_left] for coef in model.coefficients_]
    assert_allclose(actual, expected, atol=0.002)
    assert_allclose(model.memberships_[2], [0.9887, 0.0042, 0.0071], atol=0.002)
    X_new = [[25, 1.5]]
    assert_allclose(model.predict_memberships(X_new), [[0.7884, 0.015, 0.1966]], atol=0.002)
    assert_allclose(model.predict(X_new).parts[[0, 1, 3], 0], [20.4295, 1.2413, 2.4862], atol=0.002)
    assert model.objective_ == pytest.approx(4.26, abs=0.005)


def test_exact_solver_improves_on_published_objective():
    model = ClusterwiseRegressor(init=PAPER_INIT, spread_model="fuzzy").fit(SOIL_X, SOIL_Y)
    assert model.objective_ == pytest.approx(3.46, abs=0.005)


@pytest.mark.parametrize(
    ("n_clusters", "best_objective", "min_successes"),
    [(1, 58.56111, 20), (2, 13.05932, 20), (3, 2.80606, 20), (4, 0.48871, 19)],
)
def test_search_reaches_best_known_objective(n_clusters, best_objective, min_successes):
    n_successes = 0
    for seed in range(20):
        model = ff.make_estimator(
            "clusterwise-fuzzy", n_clusters=n_clusters, gate="shares", random_state=seed
        )
        model.fit(SOIL_X, SOIL_Y)
        n_successes += abs(model.objective_ - best_objective) < 1e-5
    assert n_successes >= min_successes


@pytest.mark.parametrize("n_samples", [120, 40_000])
@pytest.mark.parametrize(("kind", "fuzzifier"), list(zip(KINDS, [2, 1.5, 2, 3, 2, 1.2, 2])))
def test_fit_is_fixed_point_of_both_updates(kind, fuzzifier, n_samples):
    X, center = make_two_clusters(n_samples)
    X = X - 3
    rng = np.random.default_rng(1)
    y = make_numbers(kind, center, rng)
    sample_weight = rng.uniform(0.5, 2, n_samples)
    model = ClusterwiseRegressor(2, fuzzifier=fuzzifier, gate="shares", spread_model="fuzzy")
    model.fit(X, y, sample_weight)
    predictions = model.predict_clusters(X)
    squared_distances = np.array([ff.distance(y, predicted) ** 2 for predicted in predictions]).T
    unnormalized = squared_distances ** (-1 / (fuzzifier - 1))
    expected_memberships = unnormalized / unnormalized.sum(axis=1, keepdims=True)
    assert_allclose(model.memberships_, expected_memberships, atol=1e-9)
    cluster_weights = model.memberships_**fuzzifier * sample_weight[:, None]
    assert model.objective_ == pytest.approx((cluster_weights * squared_distances).sum(), rel=1e-9)
    for actual, weights in zip(model.coefficients_, cluster_weights.T):
        expected = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(X, y, weights).coefficients_
        assert_allclose(actual.parts, expected.parts, atol=1e-4)
    assert model.converged_


@given(st.integers(0, 10**6))
def test_objective_monotonic_in_max_iter(seed):
    X, y = make_linear_data("two-layer", rows=40, seed=seed)
    objectives = []
    with warnings.catch_warnings(action="ignore"):
        for max_iter in range(1, 25, 2):
            model = ClusterwiseRegressor(
                3, init="random", gate="shares", refine=False, max_iter=max_iter
            )
            objectives.append(model.fit(X, y).objective_)
    assert (np.diff(objectives) <= 1e-12 * objectives[0]).all()


def test_cluster_order_invariant_to_seed_and_row_order():
    X, y = make_two_clusters()
    coefficients = []
    for seed in range(8):
        order = np.random.default_rng(seed).permutation(len(X))
        model = ClusterwiseRegressor(2, random_state=seed).fit(X[order], y[order])
        coefficients.append(get_center_coefficients(model))
    assert_allclose(coefficients, [coefficients[0]] * 8, atol=1e-5)
    assert_allclose(coefficients[0], TRUE_COEFFICIENTS, atol=0.3)


def test_cluster_order_follows_init():
    X, y = make_two_clusters()
    model = ClusterwiseRegressor(2).fit(X, y)
    expected = get_center_coefficients(model)[::-1]
    for init in (model.coefficients_[::-1], model.memberships_[:, ::-1]):
        reversed_model = ClusterwiseRegressor(init=init).fit(X, y)
        assert_allclose(get_center_coefficients(reversed_model), expected, atol=1e-5)


def test_fit_noise_free_data():
    model = ClusterwiseRegressor().fit(*make_two_clusters(noise=0))
    assert_allclose(get_center_coefficients(model), TRUE_COEFFICIENTS, atol=1e-9)
    assert_allclose(np.sort(model.memberships_), [[0, 1]] * 200, atol=1e-9)


def test_memberships_fuzzifier_near_one():
    model = ClusterwiseRegressor(3, fuzzifier=1.001).fit(SOIL_X, SOIL_Y)
    assert (model.memberships_.max(axis=1) > 0.99).all()
    assert_valid(model.predict(SOIL_X))


@pytest.mark.parametrize("x", [np.arange(20.0), np.repeat([1.0, 2], 10)])
def test_fit_warns_on_coincident_clusters(x):
    with pytest.warns(ff.FitWarning, match="coincide"):
        model = ClusterwiseRegressor(3).fit(x[:, None], FuzzyArray.from_spreads(2 * x + 1, 1))
    assert model.n_clusters_ == 3
    assert_allclose(model.memberships_.sum(axis=1), 1)
    assert_allclose(model.predict([[1.5]]).parts.ravel(), [4, 1, 1])


def test_fit_underdetermined_cluster():
    X = np.random.default_rng(0).uniform(0, 10, (20, 2))
    y = 1 + X @ [2, -1]
    y[18:] += 100
    model = ClusterwiseRegressor(2).fit(X, y)
    assert model.objective_ < 1e-12
    assert_has_cluster(model, [1, 2, -1], atol=1e-7)


def test_gate_learns_piecewise_regions():
    model = ClusterwiseRegressor().fit(*make_two_clusters(piecewise=True))
    assert model.n_clusters_ == 2
    assert model.gate_ == "trained"
    assert model.separated_ is True
    assert_allclose(model.predict([[2], [7]]), [5, 23], atol=0.5)
    cluster_predictions = np.transpose(model.predict_clusters([[5]]))
    expected = (cluster_predictions * model.predict_memberships([[5]])).sum()
    assert model.predict([[5]])[0] == pytest.approx(expected)


def test_gate_defaults_to_mixing_proportions():
    X, y = make_two_clusters(1000)
    model = ClusterwiseRegressor().fit(X, y)
    assert_allclose(model.predict_memberships([[1]])[0], model.memberships_.mean(axis=0))
    assert model.score(X, y) > ff.LeastSquaresRegressor().fit(X, y).score(X, y) - 0.01


def test_interpolating_gate_ties_negative_sums_and_extrapolation():
    X, y = make_two_clusters()
    model = ClusterwiseRegressor(2, gate="interpolate").fit(X.round() - 5, y)
    memberships = model.predict_memberships([[-50], [-2], [0.5], [900]])
    assert ((memberships >= 0) & (memberships <= 1)).all()
    assert_allclose(memberships.sum(axis=1), 1)
    is_tied = X.round()[:, 0] == 3
    assert_allclose(memberships[1], model.memberships_[is_tied].mean(axis=0))


@pytest.mark.parametrize("n_clusters", [1, 2, 3, 4])
def test_auto_selects_true_n_clusters(n_clusters):
    rng = np.random.default_rng(n_clusters)
    X = rng.uniform(0, 10, (400, 3))
    labels = rng.integers(n_clusters, size=400)
    slopes = rng.normal(size=(n_clusters, 3))
    center = 20 * labels + (X * slopes[labels]).sum(axis=1) + rng.normal(size=400)
    model = ClusterwiseRegressor().fit(X, make_numbers("triangular", center, rng))
    assert model.n_clusters_ == n_clusters
    tables = {table.key: table for table in model.describe().tables}
    records = tables["choice_of_the_number_of_clusters"].records
    assert [record["clusters"] for record in records if record["chosen"]] == [n_clusters]


def test_auto_selects_one_cluster_under_non_gaussian_noise():
    selected_counts = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 10, (100, 2))
        gaussian = rng.normal(size=100)
        heavy_tailed = rng.standard_t(3, 100)
        skewed = rng.exponential(size=100)
        heteroscedastic = gaussian * X[:, 0]
        contaminated = gaussian.copy()
        contaminated[:2] += 25
        for noise in (heavy_tailed, skewed, heteroscedastic, contaminated):
            model = ClusterwiseRegressor().fit(X, X @ [1, -2] + noise)
            selected_counts.append(model.n_clusters_)
    assert selected_counts.count(1) >= 18


def test_auto_small_sample():
    assert ClusterwiseRegressor().fit(SOIL_X, SOIL_Y).n_clusters_ <= 3


@pytest.mark.parametrize("levels", [np.arange(-9.0, 9), np.array([0, 1.5, 5, 7, 10])])
def test_auto_selects_one_cluster_for_discrete_response(levels):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 10, (300, 2))
        latent = len(levels) // 2 - 0.5 + 0.1 * X[:, 0] + rng.normal(size=300)
        level_indices = np.rint(latent).astype(int).clip(0, len(levels) - 1)
        y = FuzzyArray.from_spreads(levels[level_indices], 1)
        assert ClusterwiseRegressor().fit(X, y).n_clusters_ == 1


@pytest.mark.parametrize("n_clusters", [2, 3])
def test_auto_binary_inputs(n_clusters):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.integers(2, size=(400, 2))
        labels = rng.integers(n_clusters, size=400)
        y = np.round(X @ [2, 3] + 10 * labels + rng.normal(size=400), 1)
        assert ClusterwiseRegressor().fit(X, y).n_clusters_ == n_clusters


def test_auto_recovers_clusters_despite_outlier():
    X, y = make_two_clusters()
    y[0] = 5000
    model = ClusterwiseRegressor().fit(X, y)
    assert model.n_clusters_ == 3
    assert "small_cluster" in [note.code for note in model.describe().notes]
    for expected in TRUE_COEFFICIENTS:
        assert_has_cluster(model, expected, atol=0.3)


def test_subsample_includes_extreme_response():
    X, y = make_two_clusters(100_000)
    y[0] = 1e5
    true_init = [FuzzyArray.from_spreads(center, 0) for center in [*TRUE_COEFFICIENTS, [1e5, 0]]]
    for params in [{}, {"n_clusters": 3}, {"init": true_init, "gate": "shares"}]:
        model = ClusterwiseRegressor(**params).fit(X, y)
        # The bound is the noise variance, which requires an exact fit to the extreme row.
        assert model.objective_ < 0.5**2 * len(y)


@pytest.mark.parametrize("n_samples", [subsampling.MIN_SIZE_FOR_EXTREMES, 3000])
def test_extreme_responses_never_held_out(n_samples):
    X, y = make_two_clusters(n_samples)
    y[:3] = [1e4, 2e4, -3e4]
    schema = Schema(names=("x",), levels=(), fuzzy=(), kind=Kind())
    source = ArraySource(Block(X, y[None], np.ones(n_samples)), schema)
    subsample = subsampling.draw_subsample(source, seed=0)
    subsample = subsampling.add_extreme_responses(subsample, source, seed=0)
    is_extreme = np.abs(subsample.y[0]) > 1000
    is_held_out = np.any(subsampling.select_inner_folds(subsample, schema).test_masks, axis=0)
    assert is_extreme.sum() == 3
    assert not is_held_out[is_extreme].any()


@pytest.mark.parametrize("breakpoints", [(3.3, 6.7), (2, 5, 8.5)])
def test_search_finds_sawtooth_segments(breakpoints):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (400, 2))
    segments = np.digitize(X[:, 1], breakpoints)
    y = X[:, 0] + 15 * (X[:, 1] - np.append(0, breakpoints)[segments]) + rng.normal(size=400)
    true_memberships = np.eye(len(breakpoints) + 1)[segments]
    oracle = ClusterwiseRegressor(init=true_memberships, gate="shares").fit(X, y)
    model = ClusterwiseRegressor(gate="shares").fit(X, y)
    assert model.objective_ <= oracle.objective_ * (1 + 1e-6)


def test_describe_unseparated_predictive_clusters():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (600, 2))
    model = ClusterwiseRegressor().fit(X, X[:, 0] ** 2 + X[:, 0] * X[:, 1] + rng.normal(size=600))
    assert model.n_clusters_ > 1
    facts = {fact.key: fact.value for fact in model.describe().facts}
    assert "only help prediction" in facts["clusters_are"]


@pytest.mark.parametrize(
    ("params", "shift"),
    [
        ({"loss": "absolute"}, 50),
        ({"noise": "auto"}, 50),
        ({"noise": "auto"}, 1e4),
        ({"noise": "auto"}, 1e15),
    ],
)
def test_robust_fit_shifted_outliers(params, shift):
    for seed in range(5):
        X, y = make_two_clusters(300, seed)
        y[:30] += 0.5 * shift
        model = ClusterwiseRegressor(2, **params).fit(X, y)
        assert_allclose(get_center_coefficients(model), TRUE_COEFFICIENTS, atol=0.45)
    if shift > 50:
        assert model.row_details(X, y)["outlier"][:30].all()


def test_absolute_loss_single_cluster_matches_direct_minimization():
    X, y = make_linear_data("crisp")
    model = ClusterwiseRegressor(1, loss="absolute").fit(X, y)

    def compute_absolute_loss(coef):
        return np.abs(y.center - coef[0] - X @ coef[1:]).sum()

    initial_coef = ff.LeastSquaresRegressor().fit(X, y).coefficients_.center
    reference = minimize(compute_absolute_loss, initial_coef, method="Powell")
    assert model.objective_ == pytest.approx(ff.distance(y, model.predict(X)).sum(), rel=1e-9)
    assert model.objective_ <= reference.fun * (1 + 1e-5)


def test_noise_cluster_large_distance_has_no_effect():
    X, y = make_two_clusters()
    with_noise = ClusterwiseRegressor(2, noise=1e8).fit(X, y)
    expected = get_center_coefficients(ClusterwiseRegressor(2, refine=False).fit(X, y))
    assert_allclose(get_center_coefficients(with_noise), expected, atol=1e-5)


def test_two_stage_solver_weights_by_cmeans_memberships():
    X, y = make_two_clusters(piecewise=True)
    model = ff.make_estimator("yang-ko-two-stage").fit(X, y)
    assert ((model.memberships_[:, 1] > 0.5) == (X[:, 0] > 5)).mean() > 0.97
    for actual, weights in zip(get_center_coefficients(model), model.memberships_.T**2):
        assert_allclose(actual, np.polyfit(X[:, 0], y, 1, w=weights**0.5)[::-1])


@pytest.mark.parametrize("spread_model", ["free", "fuzzy"])
def test_fit_fuzzy_inputs(spread_model):
    rng = np.random.default_rng(0)
    x = make_numbers("two-layer", rng.uniform(1, 9, 120), rng)
    in_second = np.arange(120) >= 60
    intercepts = FuzzyArray.from_spreads(np.where(in_second, 30, 1), 0.5, outer=1)
    y = x * np.where(in_second, -1, 2) + intercepts
    model = ClusterwiseRegressor(2, spread_model=spread_model).fit(x, y)
    assert_allclose(get_center_coefficients(model)[:, :2], TRUE_COEFFICIENTS, atol=1e-8)
    assert_allclose(model.reconstruct(x, y).parts, y.parts, atol=1e-7)
    first, second = model.predict_clusters(x)
    memberships = model.predict_memberships(x)
    expected = first * memberships[:, 0] + second * memberships[:, 1]
    assert_allclose(model.predict(x).parts, expected.parts)


@pytest.mark.parametrize("piecewise", [True, False])
def test_refinement_removes_bias(piecewise):
    X, y = make_two_clusters(20_000, noise=1, piecewise=piecewise)
    model = ClusterwiseRegressor().fit(X, y)
    assert model.refined_
    # The fuzzy objective misses the second cluster by 0.36 and 0.06 in the piecewise design.
    errors = np.abs(get_center_coefficients(model) - TRUE_COEFFICIENTS)
    assert (errors < [0.15, 0.02]).all()


def test_refinement_matches_least_squares_on_known_labels():
    X, y = make_two_clusters(piecewise=True)
    in_second = X[:, 0] > 5
    expected = [np.polyfit(X[mask, 0], y[mask], 1)[::-1] for mask in (~in_second, in_second)]
    assert_allclose(get_center_coefficients(ClusterwiseRegressor().fit(X, y)), expected, atol=0.01)


def test_refinement_ignores_outliers():
    X, y = make_two_clusters(2000)
    y[:40] += 12
    model = ClusterwiseRegressor(2).fit(X, y)
    assert model.refined_
    assert_allclose(get_center_coefficients(model), TRUE_COEFFICIENTS, atol=0.1)


def test_refinement_ignores_widths_unrelated_to_clusters():
    X, center = make_two_clusters(3000, noise=1)
    spreads = np.random.default_rng(1).choice([0.5, 1.0], 3000)
    model = ClusterwiseRegressor(2).fit(X, FuzzyArray.from_spreads(center, spreads))
    for predicted in model.predict_clusters([[5]]):
        assert_allclose(predicted.left, 0.75, atol=0.03)


@pytest.mark.parametrize("piecewise", [True, False])
def test_warm_start_reproduces_refined_fit(piecewise):
    X, y = make_two_clusters(400, noise=1, piecewise=piecewise)
    model = ClusterwiseRegressor().fit(X, y)
    refit = model.make_warm_start().fit(X, y)
    assert_allclose(get_center_coefficients(refit), get_center_coefficients(model), atol=1e-4)


@pytest.mark.parametrize(
    "curve",
    [
        lambda x: (x - 5) ** 2,
        lambda x: np.exp(x / 2.5),
        lambda x: 8 * np.log(x + 0.05),
        lambda x: 20 / (1 + np.exp(10 - 2 * x)),
    ],
)
def test_smooth_curve_not_separated(curve):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (300, 2))
    model = ClusterwiseRegressor().fit(X, curve(X[:, 0]) + X[:, 1] + 0.5 * rng.normal(size=300))
    assert model.n_clusters_ > 1
    assert model.separated_ is False


@pytest.mark.parametrize(("steepness", "expected"), [(0, True), (0.4, True), (100, False)])
def test_has_ambiguous_clusters_by_gate_strength(steepness, expected):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    in_second = rng.logistic(size=600) < steepness * (x - 5)
    y = x + 15 * in_second + rng.normal(size=600)
    model = ClusterwiseRegressor(gate="trained").fit(x[:, None], y)
    assert model.has_ambiguous_clusters is expected
    restored = ClusterwiseRegressor().restore_state(model.export_state())
    assert restored.has_ambiguous_clusters is expected


def test_one_cluster_equals_least_squares():
    rng = np.random.default_rng(0)
    x = make_numbers("triangular", rng.uniform(1, 9, 30), rng)
    y = make_numbers("triangular", 2 * x.center + rng.normal(size=30), rng)
    expected = ff.LeastSquaresRegressor().fit(x, y).predict(x)
    assert_allclose(ClusterwiseRegressor().fit(x, y).predict(x).parts, expected.parts)


def test_auto_selects_one_cluster_for_dependent_rows():
    selected_counts = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        sites = rng.uniform(0, 10, (20, 2))
        site_means = sites.sum(axis=1) + 2 * rng.normal(size=20)
        y = site_means.repeat(10) + 0.5 * rng.normal(size=200)
        selected_counts.append(ClusterwiseRegressor().fit(sites.repeat(10, axis=0), y).n_clusters_)
        time = np.arange(200.0)
        y = 0.1 * time + lfilter([1], [1, -0.9], rng.normal(size=200))
        selected_counts.append(ClusterwiseRegressor().fit(time[:, None], y).n_clusters_)
    assert selected_counts.count(1) >= 9


@pytest.mark.parametrize("option", ["groups", "time"])
def test_auto_finds_clusters_within_units(option):
    X, y = make_two_clusters(300)
    table = pd.DataFrame({"x": X[:, 0], "y": y, "unit": np.arange(300) // 10})
    assert ff.fit("y ~ x", table, **{option: "unit"}).estimator.n_clusters_ == 2


@pytest.mark.parametrize(
    ("x_range", "end_spreads"), [((0, 10), (5, 1)), ((1990, 2020), (1, 5)), ((-5, 5), (1, 5))]
)
def test_free_widths_need_one_cluster(x_range, end_spreads):
    rng = np.random.default_rng(0)
    x = rng.uniform(*x_range, 200)
    y = FuzzyArray.from_spreads(x + rng.normal(size=200), np.interp(x, x_range, end_spreads))
    model = ClusterwiseRegressor().fit(x[:, None], y)
    assert model.n_clusters_ == 1
    assert_allclose(model.predict(np.transpose([x_range])).left, end_spreads)


@pytest.mark.parametrize("is_curve", [True, False])
def test_predict_invariant_to_input_shift(is_curve):
    X, center = make_two_clusters(piecewise=True)
    if is_curve:
        center = center % 1 + (X[:, 0] - 5) ** 2
    y = FuzzyArray.from_spreads(center, 2 - 0.1 * X[:, 0])
    expected = ClusterwiseRegressor().fit(X, y).predict(X)
    actual = ClusterwiseRegressor().fit(X + 2000, y).predict(X + 2000)
    assert_allclose(actual.parts, expected.parts, atol=1e-4)


@pytest.mark.parametrize("n_true_clusters", [1, 2])
@pytest.mark.parametrize("response", ["y", "spreads(y, s)"])
def test_absolute_loss_invariant_to_level_names(response, n_true_clusters):
    rng = np.random.default_rng(0)
    levels = np.arange(120) % 4
    table = pd.DataFrame({"x": rng.uniform(0, 10, 120), "s": 1.0 + levels})
    offsets = 20 * rng.integers(n_true_clusters, size=120)
    table["y"] = table.x + 3 * levels + offsets + rng.normal(size=120)
    predictions = []
    for names in ("abcd", "zkdm"):
        renamed = table.assign(soil=np.array(list(names))[levels])
        model = ff.fit(f"{response} ~ x + soil", renamed, method="clusterwise-absolute")
        predictions.append(model.predict(renamed).parts)
    assert_allclose(*predictions, atol=1e-6)


@pytest.mark.parametrize(
    ("min_cluster_size", "expected"), [(1, [1, 11, 30]), (2, [1, 15.75]), (8, [])]
)
def test_run_kmeans_drops_small_clusters(min_cluster_size, expected):
    points = np.array([0.0, 1, 2, 10, 11, 12, 30])[:, None]
    centers = run_kmeans(points, points[[0, 3, 6]], 3, min_cluster_size)
    assert_allclose(centers.ravel(), expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_clusters": 9}, "needs at least 27 rows"),
        ({"n_clusters": 10**9}, "from 1 to 50"),
        ({"fuzzifier": 1}, "above 1"),
        ({"fuzzifier": 0.8}, "above 1"),
        ({"gate": "interpolated"}, "Did you mean 'interpolate'"),
        ({"init": PAPER_INIT, "n_clusters": 2}, "init has 3 clusters"),
        ({"init": np.ones((5, 2))}, "5 rows"),
        ({"noise": -1}, "above 0"),
        ({"refine": True, "loss": "absolute"}, "refine=True requires"),
        ({"spread_model": "fre"}, "Did you mean 'free'"),
    ],
)
def test_invalid_parameters(params, message):
    with pytest.raises(ff.InputError, match=message):
        ClusterwiseRegressor(**params).fit(SOIL_X, SOIL_Y)
