"""The default method on simulated designs that break its assumptions. None has separated groups.

For each design: how often it reports groups, its validated error over the error on fresh rows, the
coverage of 90% intervals, the share of rows flagged as outliers, and how often least squares finds
an effect of an irrelevant input at the 5% level.
"""

import warnings

import numpy as np
import pandas as pd
from common import parse_arguments, print_record

import fuzzyfit as ff

FORMULA = "spreads(y, s) ~ a + b + null"


def draw_noise(rng, table):
    return rng.normal(size=len(table))


# Each design changes the columns of a table with uniform inputs, and returns the response.
DESIGNS = {
    "counts": lambda rng, t: rng.poisson(np.exp(2 * t.a)),
    "binary": lambda rng, t: rng.uniform(size=len(t)) < t.a,
    "censored at zero": lambda rng, t: np.maximum(4 * t.a - 2 + draw_noise(rng, t), 0),
    "rounded to a scale": lambda rng, t: np.clip(np.round(1 + 4 * t.a + draw_noise(rng, t)), 1, 5),
    "interaction": lambda rng, t: 20 * (t.a - 0.5) * (t.b - 0.5) + draw_noise(rng, t) / 2,
    "periodic": lambda rng, t: 3 * np.sin(12 * t.a) + draw_noise(rng, t),
    "multiplicative": lambda rng, t: np.exp(3 * t.a + t.b + 0.4 * draw_noise(rng, t)),
    "no relation": draw_noise,
    "uniform noise": lambda rng, t: t.a + rng.uniform(-2, 2, len(t)),
    "skewed inputs": lambda rng, t: np.exp(4 * t.a) + draw_noise(rng, t),
    "collinear inputs": lambda rng, t: 3 * t.a + draw_noise(rng, t),
    "timestamp input": lambda rng, t: 1e-9 * (3 * t.a + draw_noise(rng, t)),
    "survey weights": lambda rng, t: 3 * t.a + draw_noise(rng, t),
    "rare levels": lambda rng, t: 3 * t.a + draw_noise(rng, t),
    "missing inputs": lambda rng, t: 3 * t.a + 3 * t.b + draw_noise(rng, t),
    "sorted by response": lambda rng, t: 3 * t.a + draw_noise(rng, t),
}


def make_table(design, rng, n_rows):
    table = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["a", "b", "null"])
    table["y"] = np.asarray(DESIGNS[design](rng, table), float)
    unit = 1e-9 if design == "timestamp input" else 1
    table["s"] = unit * rng.uniform(0.5, 1, n_rows)
    match design:
        case "skewed inputs":
            table["a"] = np.exp(4 * table.a)
            table["null"] = rng.lognormal(sigma=1.5, size=n_rows)
        case "collinear inputs":
            table["null"] = table.a + 0.02 * table.null
        case "timestamp input":
            table["a"] = 1.7e9 + 1e5 * table.a
        case "survey weights":
            table["w"] = 1000 * rng.lognormal(sigma=0.7, size=n_rows)
        case "rare levels":
            table["b"] = np.minimum(rng.geometric(0.4, n_rows), 6).astype(str)
        case "missing inputs":
            table["b"] = table.b.mask(rng.uniform(size=n_rows) < table.a / 2)
        case "sorted by response":
            table = table.sort_values("y", ignore_index=True)
    return table


def measure_table(design, seed, n_rows):
    rng = np.random.default_rng(seed)
    table = make_table(design, rng, n_rows)
    fresh = make_table(design, rng, 1000)
    formula = FORMULA
    options = {"weights": "w"} if "w" in table else {}
    if design == "missing inputs":
        options["missing"] = "impute"
    if design == "rare levels":
        formula = FORMULA.replace("b", "C(b)")
        fresh = fresh[fresh.b.isin(table.b)]
    model = ff.fit(formula, table, **options)
    evaluation = model.evaluate(fresh)
    tests = ff.fit(formula, table, "least-squares", **options).test_terms()
    return {
        "groups": model.estimator.n_clusters_ > 1 and bool(model.estimator.separated_),
        "error_ratio": model.cross_validate(5).mean_distance / evaluation.mean_distance,
        "coverage": evaluation.coverage,
        "flagged": len(model.outliers(cv=5)) / n_rows,
        "false_effect": tests.loc["null", "p_value"] < 0.05,
    }


if __name__ == "__main__":
    arguments = parse_arguments(
        __doc__, *DESIGNS, tables={"type": int, "default": 20}, rows={"type": int, "default": 200}
    )
    warnings.simplefilter("ignore", ff.FitWarning)
    for design in arguments.only:
        records = [measure_table(design, seed, arguments.rows) for seed in range(arguments.tables)]
        print_record(design=design, **pd.DataFrame(records).astype(float).mean())
