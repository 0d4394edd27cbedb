import io

import numpy as np
import pandas as pd
import pytest
from helpers.data import KINDS, make_linear_data, make_numbers
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import fuzzyfit as ff
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.fuzzy.plotting import PALETTE
from fuzzyfit.plotting import plot_model
from fuzzyfit.summary.context import FitContext


def make_axes():
    return Figure().add_subplot()


def get_points(ax):
    """The rows' (x, y), in order of x."""
    points = np.concatenate([line.get_xydata() for line in ax.lines if line.get_zorder() == 3])
    return points[np.argsort(points[:, 0])]


def get_curves(ax):
    return [
        line for line in ax.lines if line.get_linestyle() == "-" and line.get_marker() == "None"
    ]


def render_axes(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return ax


@pytest.mark.parametrize("reference", ["linear", "gaussian"])
@pytest.mark.parametrize("kind", KINDS)
def test_membership_plot_matches_membership(kind, reference):
    number = make_numbers(kind, np.array([4.0]), np.random.default_rng(0), reference)
    ax = make_axes()
    assert number.plot(ax) is ax
    assert len(ax.lines) == max(number.kind.layers, 1)
    for outer, curve in enumerate(ax.lines):
        x, height = curve.get_data()
        x = x + 1e-12 * np.sign(4 - x)  # just inside a vertical side
        np.testing.assert_allclose(number.membership(x, outer=outer)[1:-1], height[1:-1], atol=1e-8)


def test_membership_plot_special_labels(special_names):
    names = [*special_names, r"$\nosuch$"]
    ax = render_axes(ff.FuzzyArray.from_spreads(np.arange(9), 1).plot(labels=names))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    pyplot.close(ax.figure)
    with pytest.raises(ff.InputError, match="2 numbers, but 9 labels"):
        ff.FuzzyArray.of([1, 2]).plot(make_axes(), names)
    with pytest.raises(ff.InputError, match="Select some"):
        ff.FuzzyArray.of(np.arange(10_000)).plot(make_axes())


def test_fit_plot_band_negative_inputs():
    x = np.linspace(-5, 5, 21)
    y = ff.FuzzyArray.from_spreads(2.0, 0.1, 0.9) * x + ff.FuzzyArray.from_spreads(1.0, 0.5)
    dataset = InMemoryDataset.from_arrays(x[:, None], y)
    estimator = ff.LeastSquaresRegressor(spread_model="fuzzy").fit(dataset.inputs, y)
    ax = plot_model(estimator, dataset, FitContext(), ax=make_axes())
    np.testing.assert_allclose(get_points(ax), np.column_stack([x, y.center]))
    band = ax.collections[0].get_paths()[0].vertices
    for position, ends in (-5, (-14, -8)), (5, (10, 16)):
        edge = band[band[:, 0] == position, 1]
        assert (edge.min(), edge.max()) == pytest.approx(ends)


def test_fit_plot_terms_of_one_variable(fit_formula):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 41)
    z = rng.normal(size=41)
    soil = np.array(["a", "b", "b"])[np.arange(41) % 3]
    y = x**2 + x * z + 3 * x * (soil == "b")
    frame = pd.DataFrame({"x": x, "z": z, "soil": soil, "y": y})
    ax = plot_model(*fit_formula("y ~ poly(x, 2) + x:z + x:soil", frame), "fit", "x", make_axes())
    for grid, height in get_curves(ax)[0].get_data(), get_points(ax).T:
        np.testing.assert_allclose(height, grid**2 + grid * (np.median(z) + 3), atol=1e-8)
    assert ax.get_ylabel() == "y, adjusted"


def test_fit_plot_curve_per_cluster(fit_formula, make_piecewise_table):
    model = fit_formula(
        "spreads(y, s) ~ x + z", make_piecewise_table(200), "clusterwise", n_clusters=2
    )
    ax = plot_model(*model, x="x", ax=make_axes())
    assert [line.get_color() for line in get_curves(ax)] == list(PALETTE[:2])
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in get_curves(ax)]
    assert slopes == pytest.approx([1, -1], abs=0.1)


def test_memberships_plot_bar_heights(fit_formula, make_piecewise_table):
    model = fit_formula("y ~ x + z", make_piecewise_table(30), "clusterwise", n_clusters=2)
    ax = plot_model(*model, "memberships", ax=make_axes())
    heights = np.array([[bar.get_height() for bar in bars] for bars in ax.containers]).T
    order = [int(label.get_text()) for label in ax.get_xticklabels()]
    np.testing.assert_allclose(heights, model[0].memberships_[order])


def test_distances_plot_keeps_isolated_row(fit_formula, make_piecewise_table):
    frame = make_piecewise_table(80_000)
    frame.loc[54_321, "y"] += 500
    model = fit_formula("spreads(y, s) ~ x + z", frame)
    assert len(get_points(plot_model(*model, ax=make_axes()))) == 5000
    ax = plot_model(*model, "distances", ax=make_axes())
    assert len(get_points(ax)) < 10_000
    assert get_points(ax)[get_points(ax)[:, 1].argmax(), 0] == 54_321
    assert ax.texts[0].get_text() == "54321"


def test_sets_plot_original_units(fit_formula, make_piecewise_table):
    estimator, _, context = fit_formula("y ~ x + z", make_piecewise_table(300), "anfis")
    ax = plot_model(estimator, None, context, "sets", "x", make_axes())
    assert len(ax.lines) == len(estimator.sets_["x"]) > 1
    for curve, (_, center, _) in zip(ax.lines, estimator.sets_["x"]):
        assert curve.get_xdata()[curve.get_ydata().argmax()] == pytest.approx(center, abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_plot_model_all_response_kinds(kind):
    X, y = make_linear_data(kind)
    estimator = ff.LeastSquaresRegressor().fit(X, y)
    dataset = InMemoryDataset.from_arrays(X, y)
    for plot_kind in "fit", "predicted", "distances":
        assert (
            len(get_points(plot_model(estimator, dataset, FitContext(), plot_kind, ax=make_axes())))
            == 60
        )


def test_plot_model_special_names(special_fit, special_names):
    for name in special_names:
        assert render_axes(plot_model(*special_fit, "fit", name, make_axes())).get_xlabel() == name
    assert (
        r"$\nosuch$"
        in render_axes(plot_model(*special_fit, "predicted", ax=make_axes())).get_ylabel()
    )
    estimator, dataset, context = special_fit
    ax = render_axes(plot_model(estimator, dataset[:20], context, "distances", ax=make_axes()))
    assert tuple(label.get_text() for label in ax.get_xticklabels()[:8]) == special_names


@pytest.mark.parametrize(
    ("kind", "x", "message"),
    [
        ("predictd", None, "Did you mean 'predicted'"),
        ("fit", "xx", "Did you mean 'x'"),
        ("memberships", None, "Only a cluster model"),
        ("sets", None, "Only a model with rules"),
    ],
)
def test_plot_model_invalid_request(fit_formula, make_piecewise_table, kind, x, message):
    with pytest.raises(ff.InputError, match=message):
        plot_model(*fit_formula("y ~ x + z", make_piecewise_table(30)), kind, x)
    assert not pyplot.get_fignums()


def test_residual_plots_match_scipy(fit_formula, make_piecewise_table):
    frame = make_piecewise_table(60)
    model = fit_formula("y ~ x + z", frame)
    design = np.column_stack([np.ones(60), frame["x"], frame["z"]])
    fitted = design @ np.linalg.lstsq(design, frame["y"])[0]
    residuals = frame["y"].to_numpy() - fitted
    points = get_points(plot_model(*model, "residuals", ax=make_axes()))
    np.testing.assert_allclose(points, np.column_stack([fitted, residuals])[np.argsort(fitted)])
    points = get_points(plot_model(*model, "quantiles", ax=make_axes()))
    probabilities = stats.mstats.plotting_positions(np.sort(residuals), 3 / 8, 3 / 8)
    np.testing.assert_allclose(points.T, [stats.norm.ppf(probabilities), np.sort(residuals)])


def test_fit_plot_units_dates_and_imputation(make_piecewise_table):
    frame = make_piecewise_table(60).rename(columns={"y": "y (mg/kg)"})
    frame["day"] = pd.date_range("2020-01-01", periods=60, freq="MS")
    frame.loc[3, "z"] = np.nan
    model = ff.fit("`y (mg/kg)` ~ day + z", frame, "least-squares", missing="impute")
    ax = render_axes(model.plot("fit", x="day", ax=make_axes()))
    assert "2022" in [label.get_text() for label in ax.get_xticklabels()]
    assert ax.get_ylabel() == "y (mg/kg), adjusted"
    assert np.isfinite(get_points(model.plot("fit", x="z", ax=make_axes()))).all()
