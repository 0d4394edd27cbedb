"""Rows that are not independent: detection, reported errors, cluster counts and coverage.

Every part is a seeded simulation with a known truth. A design returns a table to fit and new rows
from the same process: other sites, or the next quarter of a time series. The true slope of x is 2.
"""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from common import parse_arguments, print_record
from scipy.signal import lfilter

import fuzzyfit as ff
from fuzzyfit.data.loading import open_dataset
from fuzzyfit.data.options import DataOptions
from fuzzyfit.formula import Formula

SLOPE = 2.0
N_NEW_ROWS = 2000


def make_table(errors, rng, **inputs):
    center = 1 + SLOPE * inputs["x"] - inputs.get("z", 0) + errors
    return pd.DataFrame({**inputs, "y": center, "s": rng.uniform(0.5, 1, len(center))})


def simulate_sites(rng, n_sites=20, size=10, site_sd=2.0, unequal=False, varying_x=False):
    def draw(sizes):
        site = np.repeat(np.arange(len(sizes)), sizes)
        x, z = rng.uniform(0, 10, (2, len(sizes)))[:, site]
        if varying_x:
            x = x + rng.normal(size=len(site))
        errors = rng.normal(0, site_sd, len(sizes))[site] + rng.normal(0, 0.5, len(site))
        return make_table(errors, rng, x=x, z=z, site=site)

    sizes = rng.geometric(1 / size, n_sites) if unequal else np.full(n_sites, size)
    return draw(sizes), draw(np.ones(N_NEW_ROWS, dtype=int))


def simulate_copies(rng):
    table, new_rows = simulate_sites(rng, n_sites=60, size=1, site_sd=1.0)
    return table.loc[table.index.repeat(rng.integers(1, 6, 60))], new_rows


def simulate_doses(rng, n_doses=5, curvature=0.0, decimals=10):
    def draw(n_replicates):
        x = np.repeat(np.linspace(0, 10, n_doses), n_replicates)
        errors = rng.normal(size=len(x)) + curvature * np.sqrt(x + 1)
        return make_table(errors, rng, x=x).round({"y": decimals})

    return draw(20), draw(N_NEW_ROWS // n_doses)


def simulate_ratings(rng, n_rows=2000, n_answers=3):
    def draw(size):
        if n_answers == 3:
            inputs = {"x": rng.integers(0, 2, size)}
            latent = 1.6 + 0.9 * inputs["x"]
        else:
            inputs = {"x": rng.integers(1, 6, size), "z": rng.integers(1, 6, size)}
            latent = 0.5 * inputs["x"] + 0.4 * inputs["z"]
        answers = np.clip(np.round(latent + rng.normal(size=size)), 1, n_answers)
        return pd.DataFrame({**inputs, "y": answers, "s": 0.5})

    return draw(n_rows), draw(N_NEW_ROWS)


def draw_autoregression(rng, shape, correlation):
    """The innovations have a standard deviation of 1, and the start is stationary."""
    innovations = rng.normal(size=shape)
    innovations[..., 0] /= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations)


def simulate_series(rng, n_rows=200, correlation=0.9, kept_fraction=1.0, noise_sd=0.0):
    n_days = int(1.25 * n_rows / kept_fraction)
    errors = draw_autoregression(rng, n_days, correlation) + rng.normal(0, noise_sd, n_days)
    days = np.sort(rng.choice(n_days, int(1.25 * n_rows), replace=False))
    table = make_table(errors[days], rng, x=days / 50, day=days)
    return table[:n_rows].sample(frac=1, random_state=rng), table[n_rows:]


def simulate_panel(rng, n_sites=12, n_days=40):
    def draw(days):
        errors = draw_autoregression(rng, (n_sites, len(days)), 0.7)
        errors += rng.normal(0, 1.5, (n_sites, 1))
        x = rng.normal(0, 2, (n_sites, 1)) + draw_autoregression(rng, errors.shape, 0.7)
        site, day = np.meshgrid(np.arange(n_sites), days, indexing="ij")
        return make_table(errors.ravel(), rng, x=x.ravel(), site=site.ravel(), day=day.ravel())

    return draw(np.arange(n_days)), draw(n_days + np.arange(10))


def simulate_curve(rng, function, n_rows=200, noise_sd=1.0, n_replicates=1):
    def draw(x):
        errors = function(x) - SLOPE * x + rng.normal(0, noise_sd, len(x))
        return make_table(errors, rng, x=x)

    grid = np.repeat(np.linspace(0, 10, n_rows // n_replicates), n_replicates)
    return draw(grid), draw(rng.choice(grid, N_NEW_ROWS))


def compute_jump(x):
    return np.where(x < 5, 2 * x + 1, 30 - x)


def compute_wave(x):
    return 5 * np.sin(2 * x)


# Each design has a simulation, and the options that the user gives.
PLANES = {
    "replicates": (simulate_sites, {}),
    "unequal replicates": (partial(simulate_sites, unequal=True), {}),
    "triplicates": (partial(simulate_sites, n_sites=50, size=3, site_sd=1.0), {}),
    "weak site effects": (partial(simulate_sites, site_sd=0.25), {}),
    "independent replicates": (partial(simulate_sites, site_sd=0.0), {}),
    "copies": (simulate_copies, {}),
    "5 doses": (simulate_doses, {}),
    "time series": (simulate_series, {}),
    "short memory": (partial(simulate_series, correlation=0.5), {}),
    "noisy series": (partial(simulate_series, noise_sd=1.0), {}),
    "irregular dates": (partial(simulate_series, kept_fraction=0.4), {}),
    "given groups": (partial(simulate_sites, varying_x=True), {"groups": "site"}),
    "8 groups": (partial(simulate_sites, n_sites=8, varying_x=True), {"groups": "site"}),
    "panel": (simulate_panel, {"groups": "site", "time": "day"}),
}
OTHER_SHAPES = {
    "3 answers": (simulate_ratings, {}),
    "5 answers": (partial(simulate_ratings, n_answers=5), {}),
    "5 answers, 150 rows": (partial(simulate_ratings, n_rows=150, n_answers=5), {}),
    "12 curved doses": (partial(simulate_doses, n_doses=12, curvature=8, decimals=1), {}),
    "line": (partial(simulate_curve, function=np.negative), {}),
    "parabola": (partial(simulate_curve, function=np.square), {}),
    "precise exponential": (partial(simulate_curve, function=np.exp2, noise_sd=0.01), {}),
    "wave": (partial(simulate_curve, function=compute_wave, noise_sd=0.3), {}),
    "logarithm": (partial(simulate_curve, function=lambda x: 9 * np.log(x + 0.05)), {}),
    "bend": (partial(simulate_curve, function=lambda x: abs(x - 4), noise_sd=0.03), {}),
    "jump": (partial(simulate_curve, function=compute_jump), {}),
    "replicated jump": (partial(simulate_curve, function=compute_jump, n_replicates=10), {}),
}


def generate_tables(simulate, n_tables):
    for seed in range(n_tables):
        table, new_rows = simulate(np.random.default_rng(seed))
        formula = "spreads(y, s) ~ x + z" if "z" in table else "spreads(y, s) ~ x"
        yield formula, table.reset_index(drop=True), new_rows


def measure_detection(designs, n_tables, method):
    for name, (simulate, options) in designs.items():
        kinds = Counter(
            open_dataset(table, Formula(formula), DataOptions(**options)).dependence.kind
            for formula, table, _ in generate_tables(simulate, n_tables)
        )
        print_record(design=name, **kinds)


def measure_errors(designs, n_tables, method):
    for name, (simulate, options) in designs.items():
        records = []
        for formula, table, new_rows in generate_tables(simulate, n_tables):
            model = ff.fit(formula, table, method, **options)
            observed = ff.FuzzyArray.from_spreads(new_rows.y, new_rows.s)
            interval = model.predict_interval(new_rows, coverage=0.9)
            is_above_low = interval["low"].to_numpy() <= new_rows.y - new_rows.s + 1e-9
            is_below_high = interval["high"].to_numpy() >= new_rows.y + new_rows.s - 1e-9
            record = {
                "reported": model.cross_validate().mean_distance,
                "real": ff.distance(observed, model.predict(new_rows)).mean(),
                "coverage_90": np.mean(is_above_low & is_below_high),
                "one_cluster": model.estimator.count_clusters() == 1,
            }
            records.append(record)
        means = pd.DataFrame(records).mean()
        print_record(design=name, ratio=means["reported"] / means["real"], **means)


def measure_clusters(designs, n_tables, method):
    for name, (simulate, options) in designs.items():
        counts = [
            ff.fit(formula, table, "clusterwise", **options).estimator.count_clusters()
            for formula, table, _ in generate_tables(simulate, n_tables)
        ]
        print_record(design=name, one_cluster=np.mean(np.equal(counts, 1)))


def measure_coefficients(designs, n_tables, method):
    for name, (simulate, options) in designs.items():
        if name not in PLANES:
            continue
        slopes = []
        for formula, table, _ in generate_tables(simulate, n_tables):
            frame = ff.fit(formula, table, method, **options).bootstrap(200).to_frame()
            slopes.append(frame[(frame.term == "x") & (frame.part == "center")])
        ends = pd.concat(slopes)
        coverage = np.mean((ends.low <= SLOPE) & (ends.high >= SLOPE))
        width = np.median(ends.high - ends.low) / (2 * 1.96 * ends.estimate.std())
        print_record(design=name, coverage_95=coverage, width_over_ideal=width)


PARTS = {
    "detection": measure_detection,
    "errors": measure_errors,
    "clusters": measure_clusters,
    "coefficients": measure_coefficients,
}

if __name__ == "__main__":
    all_designs = PLANES | OTHER_SHAPES
    args = parse_arguments(
        __doc__,
        *PARTS,
        designs={"nargs": "+", "choices": all_designs, "default": list(all_designs)},
        tables={"type": int, "default": 100},
        method={"default": "least-squares"},
    )
    warnings.simplefilter("ignore", ff.FitWarning)
    selected = {name: all_designs[name] for name in args.designs}
    for part in args.only:
        print(part)
        PARTS[part](selected, 2 if args.quick else args.tables, args.method)
