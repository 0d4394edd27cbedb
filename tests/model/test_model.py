import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fuzzyfit as ff

FORMULA = "spreads(y, s) ~ x + z"
METHOD = "least-squares"


def get_coefficients(model):
    return model.estimator.coefficients_.parts


def test_formula_matches_lstsq(survey):
    design = np.column_stack([np.ones(60), survey.x, survey.z])
    expected = np.linalg.lstsq(design, survey.y)[0]
    assert_allclose(get_coefficients(ff.fit("y ~ x + z", survey, METHOD))[0], expected)


def test_no_intercept(survey):
    model = ff.fit("y ~ 0 + x", survey, METHOD)
    assert_allclose(get_coefficients(model), [[survey.x @ survey.y / (survey.x @ survey.x)]])


def test_file_matches_frame(survey, tmp_path):
    survey.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    from_file = ff.fit(FORMULA, tmp_path / "t.csv", METHOD)
    assert_allclose(get_coefficients(from_file), get_coefficients(ff.fit(FORMULA, survey, METHOD)))
    assert list(from_file.rows().index[:2]) == [2, 3]


def test_missing_and_excluded_rows(survey):
    survey.loc[4, "x"] = survey.loc[9, "s"] = np.nan
    survey.loc[20, "s"] = -1  # it would be an error, were the row not excluded
    model = ff.fit(FORMULA, survey, METHOD, exclude=[20, "30"])
    assert_allclose(
        get_coefficients(model),
        get_coefficients(ff.fit(FORMULA, survey.drop([4, 9, 20, 30]), METHOD)),
    )
    assert "rows 4 and 9" in str(model.summary())
    assert "rows 20 and 30" in str(model.summary())
    assert len(model.rows()) == 56


def test_weights_equal_repeats(survey):
    survey.loc[3, "w"] = 0
    expected = get_coefficients(ff.fit(FORMULA, survey.loc[survey.index.repeat(survey.w)], METHOD))
    for weights in ("w", survey.w.to_numpy(), survey.w[::-1]):
        model = ff.fit(FORMULA, survey, METHOD, weights=weights)
        assert_allclose(get_coefficients(model), expected, atol=1e-10)
    assert "weight of 0: row 3" in str(model.summary())


def test_predict_missing_rows_and_column_names(survey):
    model = ff.fit("spreads(y, s) ~ x + kind", survey, METHOD)
    new = pd.DataFrame({"kind": ["sand", None, "clay"], "x": [1.0, 2.0, 3.0]})
    predicted = model.predict(new)
    assert list(np.isnan(predicted.center)) == [False, True, False]
    assert predicted[[0, 2]] == model.predict(new.dropna()[["x", "kind"]])
    with pytest.raises(ff.InputError, match="'peat'"):
        model.predict(new.assign(kind="peat"))


def test_frame_mutation_after_fit(survey):
    weights = survey.w.to_numpy(float, copy=True)
    expected = ff.fit(FORMULA, survey.copy(), METHOD, weights=weights.copy())
    model = ff.fit(FORMULA, survey, METHOD, weights=weights)
    survey.loc[:, "x"] = 0.0
    survey.iloc[0, 3] = 1e6
    survey["site"] = weights[:] = 1
    assert str(model.summary()) == str(expected.summary())
    assert str(model.cross_validate(groups="site")) == str(expected.cross_validate(groups="site"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"method": "least-square"}, "Did you mean 'least-squares'"),
        ({}, {"distanse": "diamond"}, "Did you mean 'distance'"),
        ({}, {"exclude": [60]}, "Cannot exclude 60"),
        ({}, {"exclude": np.arange(60) < 3}, "not a mask"),
        ({}, {"weights": [1, 2]}, "each of the 60 rows"),
        ({"w": -1}, {"weights": "w"}, "index 107: the weight is -1"),
        ({"x": 1e200}, {}, "index 107: x is 1e"),
        ({"s": -2}, {}, "index 107"),
    ],
)
def test_invalid_options_and_rows(survey, change, options, message):
    # So that positions among the fitted rows are not those of the table.
    survey.loc[2, "x"] = np.nan
    for column, value in change.items():
        survey.loc[7, column] = value
    if change:
        survey.index += 100
    with pytest.raises(ff.InputError, match=message):
        ff.fit(FORMULA, survey, **{"method": METHOD} | options)


def test_empty_column(survey):
    with pytest.raises(ff.InputError, match="'z' of the table is empty"):
        ff.fit(FORMULA, survey.assign(z=np.nan), METHOD)


def test_groups_from_column_or_labels(survey, tmp_path):
    survey.loc[5, "x"] = np.nan
    survey.to_csv(path := tmp_path / "t.csv", index=False)
    model = ff.fit(FORMULA, survey, METHOD)
    from_file = ff.fit(FORMULA, path, METHOD)
    held_out = model.cross_validate(groups="site")
    first_site = ff.fit(FORMULA, survey[survey.site > 0], METHOD).predict(survey[:5])
    assert_allclose(held_out.predictions.parts[:, :5], first_site.parts)
    for other in model.cross_validate(groups=survey.site), from_file.cross_validate(groups="site"):
        assert other.mean_distance == pytest.approx(held_out.mean_distance)
    survey[1:].to_csv(path, index=False)
    with pytest.raises(ff.InputError, match="has changed"):
        from_file.cross_validate(groups="site")


def test_analyses_use_row_labels(survey):
    survey["name"] = [f"s{i}" for i in range(60)]
    survey.loc[12, "y"] += 30
    model = ff.fit("spreads(y, s) ~ x + z + kind", survey, METHOD, id="name")
    assert model.outliers().index[0] == "s12"
    intervals = model.bootstrap(50).to_frame()
    assert list(intervals.columns) == ["term", "part", "estimate", "low", "high"]
    intervals_90 = model.predict_interval(survey, 0.9)
    assert (
        (intervals_90.low <= survey.y - survey.s) & (survey.y + survey.s <= intervals_90.high)
    ).mean() >= 0.85


def test_random_state_sets_folds(survey):
    def get_folds(seed):
        return list(ff.fit(FORMULA, survey, METHOD, random_state=seed).cross_validate(3).folds)

    assert get_folds(1) == get_folds(1) != get_folds(2)


def test_pickle(survey):
    model = ff.fit(FORMULA, survey, METHOD)
    assert pickle.loads(pickle.dumps(model)).predict(survey) == model.predict(survey)


def test_output_never_overwrites_data(survey, tmp_path):
    survey.to_csv(path := tmp_path / "t.csv", index=False)
    model = ff.fit(FORMULA, path, METHOD)
    for write in model.save, model.report:
        with pytest.raises(ff.InputError, match="overwrite"):
            write(path)


def test_compare_matches_cross_validate(survey):
    methods = ["least-squares", "diamond", "lee-tanaka"]
    frame = ff.compare(FORMULA, survey, methods, cv=3, symmetric=True).to_frame()
    alone = ff.fit(FORMULA, survey, "diamond", symmetric=True).cross_validate(3)
    assert frame.loc["diamond", "mean_distance"] == pytest.approx(alone.mean_distance)
    assert frame.loc["lee-tanaka", "reason"]
    with pytest.raises(ff.InputError, match="None of these methods has a setting 'n_clusters'"):
        ff.compare(FORMULA, survey, methods, n_clusters=2)


def test_prediction_keeps_index(survey):
    shuffled = survey.sample(frac=1, random_state=0)
    model = ff.fit(FORMULA, survey, METHOD)
    joined = shuffled.join(model.predict(shuffled).to_frame()).sort_index()
    assert_allclose(joined["center"], model.predict(survey).center)


def test_many_dropped_rows_name_their_columns(survey):
    survey.loc[:14, "z"] = np.nan
    assert "z (15)" in str(ff.fit(FORMULA, survey, METHOD).summary())
    assert len(ff.fit(FORMULA, survey, METHOD, missing="impute").rows()) == 60


def test_progress_callback_cancels(survey):
    def cancel(progress):
        raise InterruptedError(progress.task)

    model = ff.fit(FORMULA, survey, "robust")
    with pytest.raises(InterruptedError, match="Validation"), ff.track_progress(cancel):
        model.cross_validate()


def test_plot_importance_and_effect(survey):
    model = ff.fit(FORMULA, survey, METHOD)
    labels = [label.get_text() for label in model.plot("importance").get_yticklabels()]
    assert sorted(labels) == ["x", "z"]
    curves = [line.get_ydata() for line in model.plot("effect", x="x").lines]
    expected = model.compute_effect("x")["center"].to_numpy()
    assert any(np.array_equal(curve, expected) for curve in curves)
    with pytest.raises(ff.InputError, match="x="):
        model.plot("effect")


def test_summary_exact_zeros(survey):
    survey["y"] = 0.1 + 0.7 * survey.x
    survey["s"] = 0.3
    text = str(ff.fit(FORMULA, survey, METHOD).summary())
    assert "y = 0.1 + 0.7 x" in text
    assert "e-1" not in text.partition("Term tests")[0]


def test_cross_validate_data_keeps_array_groups(survey):
    model = ff.fit("spreads(y, s) ~ x + z", survey, "least-squares", groups=survey.site.to_numpy())
    assert model.cross_validate(data=survey).mean_distance == model.cross_validate().mean_distance


def test_date_input_in_messages(survey, tmp_path):
    table = survey.assign(day=pd.date_range("2024-01-01", periods=60))
    ff.fit("y ~ x + day", table, "least-squares").save(tmp_path / "model.json")
    model = ff.load(tmp_path / "model.json")
    assert "date_unit" in [note.code for note in model.summary().notes]
    with pytest.warns(ff.FitWarning, match="from 2024-01-01 to 2024-02-29"):
        model.predict({"x": 5, "day": "2030-01-01"})


def test_output_cannot_overwrite_scale(survey, tmp_path):
    path = tmp_path / "scale.csv"
    path.write_text("label,low,mode,high\npoor,0,0,5\ngood,5,10,10\n")
    survey["rating"] = np.where(survey.y > survey.y.median(), "good", "poor")
    model = ff.fit("labels(rating) ~ x", survey, METHOD, scale=path)
    with pytest.raises(ff.InputError, match="overwrite"):
        model.save_rows(path)
