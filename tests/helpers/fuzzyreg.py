"""Refits the cases recorded from R's fuzzyreg 0.6.2, and compares them on fuzzyreg's objective."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

import fuzzyfit as ff
from fuzzyfit.fuzzy.kind import Kind

# fuzzyreg's method name -> fuzzyfit's
FUZZYREG_METHODS = {
    "bfrl": "boscovich",
    "flar": "least-absolute",
    "fls": "diamond",
    "oplr": "hung-yang",
    "plr": "tanaka",
    "plrls": "lee-tanaka",
}
NON_UNIQUE_CASES = {
    "plr_nas",
    "bfrl_dia",
    "bfrl_nas",
    "flar_dia",
    "flar_hun",
    "flar_nas",
    "flar_tan",
}
SUBOPTIMAL_CASES = {"plrls_4"}


@dataclass
class CaseComparison:
    objective: float
    fuzzyreg_objective: float
    max_coefficient_difference: float
    difference_reason: str = ""  # why the coefficients may differ; empty if they must agree

    @property
    def passed(self):
        is_no_worse = self.objective <= self.fuzzyreg_objective * (1 + 1e-8)
        may_differ = bool(self.difference_reason)
        return is_no_worse and (may_differ or self.max_coefficient_difference < 1e-5)


def get_fuzzyreg_method(path):
    return path.stem.split("_")[0]


def load_case(path):
    """Return the case's JSON record, X and y."""
    case = json.loads(path.read_text())
    table = pd.read_csv(path.with_name(case["input"]))
    spreads = [table[case[key]] for key in ("left_spread", "right_spread") if case[key]]
    center = table[case["response"]]
    y = ff.FuzzyArray.from_spreads(center, *spreads) if spreads else ff.FuzzyArray.of(center)
    return case, table[case["predictors"]].to_numpy(float), y


def get_fuzzyreg_coefficients(case):
    parts = np.array([case["coef"][part] for part in ("center", "left", "right")], dtype=float)
    return ff.FuzzyArray(parts, Kind(layers=1))


def compare_case(path):
    case, X, y = load_case(path)
    method = case["method"]
    params = case["params"] or {}
    expected = get_fuzzyreg_coefficients(case)
    reason = ""
    if path.stem in NON_UNIQUE_CASES:
        reason = "the optimum is not unique"
    if path.stem in SUBOPTIMAL_CASES:
        reason = "fuzzyreg's solution is suboptimal"
    if method == "oplr":  # the outlier rules differ, so refit without fuzzyreg's outliers
        inlier_mask = ~detect_excluded_rows(expected, X, y)
        method = "plr"
        X = X[inlier_mask]
        y = y[inlier_mask]
    if method == "flar":
        params = params | {"spread_model": "fuzzy"}
    actual = ff.make_estimator(FUZZYREG_METHODS[method], **params).fit(X, y).coefficients_
    fuzzyreg_objective = case["objective"]
    if method in ("fls", "flar") and (X < 0).any():
        # Evaluate both solutions by fuzzy arithmetic, in which a negative x swaps the spreads.
        reason = "fuzzyreg does not mirror spreads where x is negative"
        projected = ff.FuzzyArray(expected.kind.project(expected.parts.copy()), expected.kind)
        fuzzyreg_objective = compute_objective(method, params, projected, X, y)
    objective = compute_objective(method, params, actual, X, y)
    difference = float(np.abs(actual.parts - expected.parts).max())
    return CaseComparison(objective, fuzzyreg_objective, difference, reason)


def predict_linear(coefficients, X):
    prediction = coefficients[0]
    for term, column in enumerate(X.T, start=1):
        prediction = prediction + coefficients[term] * column
    return prediction


def detect_excluded_rows(coefficients, X, y, h=0):
    """Return a mask of the rows whose cut at level `h` is not inside the predicted cut."""
    lower, upper = y.cut(h)
    predicted_lower, predicted_upper = predict_linear(coefficients, X).cut(h)
    return (lower < predicted_lower - 1e-7) | (upper > predicted_upper + 1e-7)


def compute_objective(method, params, coefficients, X, y):
    """Return the objective of fuzzyreg's `method`, or infinity if `coefficients` are infeasible."""
    h = params.get("h", 0)
    if method in ("plr", "plrls") and detect_excluded_rows(coefficients, X, y, h).any():
        return np.inf
    prediction = predict_linear(coefficients, X)
    center, left, right = y.promote(prediction.kind).parts - prediction.parts
    if method == "plrls":
        total_width = (1 - h) * (prediction.left + prediction.right).sum()
        penalty = params["epsilon"] * (coefficients.parts[1:] ** 2).sum()
        return float(params["k1"] * center @ center + params["k2"] * total_width + penalty)
    losses = {
        "bfrl": np.abs(center),
        "flar": np.abs([center, left, right]),
        "fls": np.square([center, center - left, center + right]),
        "plr": prediction.left,
    }
    return float(losses[method].sum())
