import copy
import json
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import fuzzyfit as ff
from fuzzyfit.model import model_file

FORMULA = "spreads(y, s, outer=2 * s) ~ scale(x) + z + kind"
CASES = {
    "diamond": {},
    "clusterwise": {"n_clusters": 2, "gate": "trained"},
    "clusterwise-published": {"n_clusters": 2},
    "robust": {},
    "anfis": {},
    "least-absolute": {},
    "hung-yang": {},
    "ferraro": {},
    "least-squares": {"limits": (-50, None), "groups": "site", "missing": "impute"},
    "lasso": {},
}
INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    0.5,
    10**400,
    1e308,
    -1e308,
    float("nan"),
    "",
    "x",
    "auto",
    [],
    {},
]
INVALID_VALUES += [
    [[]],
    [1],
    [[1.0, 2.0]],
    ["a"],
    {"number": "inf"},
    "__import__('os').abort()",
    "\ud800",
]


def save_and_load(model, path, **options):
    model.save(path, **options)
    return ff.load(path)


def list_paths(value, path=()):
    """Yield the path of everything in parsed JSON, with only the ends of each list."""
    yield path
    keys = value if isinstance(value, dict) else ()
    for key in sorted({0, len(value) - 1}) if isinstance(value, list) and value else keys:
        yield from list_paths(value[key], (*path, key))


def generate_corruptions(values, count, seed=0):
    """Yield copies with one entry replaced, removed or repeated."""
    rng = random.Random(seed)
    paths = list(list_paths(values))[1:]
    for _ in range(count):
        *parent_keys, key = rng.choice(paths)
        corrupted = copy.deepcopy(values)
        parent = corrupted
        for step in parent_keys:
            parent = parent[step]
        change = rng.randrange(8)
        if change == 0:
            del parent[key]
        elif change == 1 and isinstance(parent, list):
            parent.append(parent[key])
        else:
            parent[key] = rng.choice(INVALID_VALUES)
        yield (*parent_keys, key), corrupted


def use_model_file(path, table):
    with warnings.catch_warnings(action="ignore"):
        model = ff.load(path)
        for format in ("text", "json"):
            model.summary().render(format)
        assert len(model.predict(table)) == len(table)
        model.predict_interval(table, 0.5)


@pytest.mark.parametrize("method", CASES)
def test_round_trip_and_corrupted_files(method, survey, tmp_path):
    path = tmp_path / "model.json"
    model = ff.fit(FORMULA, survey, method, **CASES[method])
    loaded = save_and_load(
        model, path, calibrate=method in ("diamond", "clusterwise", "least-squares")
    )
    assert loaded.predict(survey) == model.predict(survey)
    assert loaded.estimator.get_params() == model.estimator.get_params()
    assert loaded.summary().facts == model.summary().facts
    assert loaded.summary().to_frame().equals(model.summary().to_frame())

    n_refused = 0
    for _, values in generate_corruptions(json.loads(path.read_text()), 80):
        path.write_text(json.dumps(values))
        try:
            use_model_file(path, survey[:3])
        except ff.InputError:
            n_refused += 1
    assert n_refused > 40


def test_file_has_no_row_data(survey, tmp_path):
    table = pd.concat([survey] * 20, ignore_index=True).assign(
        name=lambda t: "secret" + t.index.astype(str)
    )
    table.loc[3, "y"] = 12345.678
    table.loc[8, "x"] = np.nan
    options = {"id": "name", "exclude": ["secret5"], "random_state": np.random.default_rng(0)}
    start = np.random.default_rng(0).dirichlet([1, 1], len(table) - 2)
    for method, settings in ("robust", {}), ("clusterwise", {"n_clusters": 2, "init": start}):
        model = ff.fit(FORMULA, table, method, weights=table.w, **options, **settings)
        loaded = save_and_load(model, tmp_path / "model.json")
        text = (tmp_path / "model.json").read_text()
        assert "secret" not in text
        assert len(text) < 8000
        assert loaded.predict(survey) == model.predict(survey)


@pytest.mark.parametrize("method", ["parvathi", "lee-tanaka"])
def test_band_richer_than_response(method, survey, tmp_path):
    model = ff.fit("y ~ x", survey, method)
    assert save_and_load(model, tmp_path / "model.json").predict(survey) == model.predict(survey)


def test_initial_coefficients_saved(survey, tmp_path):
    start = [ff.FuzzyArray.from_spreads([level, 1.0], [1.0, 0.0]) for level in (-3.0, 3.0)]
    model = ff.fit("spreads(y, s) ~ x", survey, n_clusters=2, init=start)
    assert save_and_load(model, tmp_path / "model.json").estimator.init == start


def test_loaded_model_data_argument(survey, tmp_path):
    model = ff.fit(FORMULA, survey, "diamond", weights="w")
    loaded = save_and_load(model, tmp_path / "model.json")
    for call in loaded.rows, loaded.cross_validate, loaded.outliers, loaded.bootstrap, loaded.plot:
        with pytest.raises(ff.InputError, match="data="):
            call()
    with pytest.raises(ff.InputError, match="calibrate"):
        loaded.predict_interval(survey)
    assert loaded.rows(data=survey).equals(model.rows())
    assert loaded.cross_validate(3, data=survey).r2 == model.cross_validate(3).r2
    assert loaded.predict_interval(survey, data=survey).equals(model.predict_interval(survey))


def test_calibrated_file_round_trip(survey, tmp_path):
    model = ff.fit(FORMULA, survey, "diamond")
    loaded = save_and_load(model, tmp_path / "first.json", calibrate=True)
    assert loaded.predict_interval(survey, 0.8).equals(model.predict_interval(survey, 0.8))
    loaded.save(tmp_path / "second.json")
    assert (tmp_path / "second.json").read_bytes() == (tmp_path / "first.json").read_bytes()


def test_method_name_is_only_a_label(survey, tmp_path):
    model = ff.fit(FORMULA, survey, "diamond")
    model.save(path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"method": "renamed"}))
    assert ff.load(path).estimator.distance == "diamond"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not JSON"),
        (b"\x80\x04\x95pickle", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[1]", "not a fuzzyfit model"),
        (b'{"format": true}', "not a fuzzyfit model"),
        (b'{"format": 3}', "newer version.*Upgrade"),
        (b'{"format": 1, "fuzzyfit": "99.0"}', "invalid.*newer version"),
        (b" " * 200_001, "the limit"),
    ],
    ids=range(8),
)
def test_invalid_files(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 200_000)
    (path := tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ff.InputError, match=message):
        ff.load(path)


def test_formula_is_never_executed(survey, tmp_path):
    ff.fit("y ~ x", survey, "diamond").save(path := tmp_path / "model.json")
    values = json.loads(path.read_text())
    values["formula"]["text"] = f"y ~ open({str(tmp_path / 'ran')!r}, 'w')"
    path.write_text(json.dumps(values))
    with pytest.raises(ff.InputError):
        ff.load(path)
    assert not (tmp_path / "ran").exists()


def test_load_zero_total_weight(soil, tmp_path):
    path = tmp_path / "model.json"
    ff.fit("cec ~ om", soil, "least-squares").save(path)
    values = json.loads(path.read_text(encoding="utf-8"))
    values["fit"]["predicted"]["weight"] = 0
    path.write_text(json.dumps(values), encoding="utf-8")
    with pytest.raises(ff.InputError, match="no weight"):
        ff.load(path)


def test_save_loaded_model_keeps_excluded_count(soil, tmp_path):
    path = tmp_path / "model.json"
    ff.fit("cec ~ om", soil, "least-squares", exclude=soil.index[:2]).save(path)
    ff.load(path).save(path)
    assert "Excluded on request: 2 rows." in ff.load(path).summary().notes
