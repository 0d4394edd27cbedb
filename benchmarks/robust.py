"""Robust regression: speed beside its peers, and accuracy in simulations with a known truth."""

import numpy as np
from common import make_linear_mixture, parse_arguments, print_record, run_r, time_call

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

ROWS = 200
SPREAD_SLOPE = 0.04
# It prints nothing if robustbase is not installed.
LMROB = """if (requireNamespace("robustbase", quietly = TRUE)) {
set.seed(0); cat(system.time(robustbase::lmrob(y ~ X))[["elapsed"]])
}"""


def measure_speed(quick):
    import statsmodels.api as sm

    for rows in [2000] if quick else [10**5, 10**6]:
        X, y, _ = make_linear_mixture(rows, clusters=1)
        y[: rows // 10] += 20
        seconds, fit = time_call(lambda X=X, y=y: ff.RobustRegressor().fit(X, y), 7)
        model = sm.RLM(y, sm.add_constant(X), M=sm.robust.norms.TukeyBiweight())
        peers = {"rlm": time_call(model.fit, 2)[0]}
        if output := run_r(LMROB, X, y):
            peers["lmrob"] = output[0]
        ratio = min(peers.values()) / seconds
        print_record(rows=rows, robust=seconds, passes=fit.n_iter_, **peers, ratio=ratio)


def measure_diamond_speed(quick):
    from sklearn.linear_model import LinearRegression

    X, y, _ = make_linear_mixture(2000 if quick else 10**6, clusters=1, layers=1)
    columns = np.asarray(y, order="C")
    seconds, _ = time_call(lambda: ff.make_estimator("diamond").fit(X, y), 7)
    peer, _ = time_call(lambda: LinearRegression().fit(X, columns))
    print_record(rows=len(X), diamond=seconds, linear_regression=peer, ratio=peer / seconds)


def contaminate(kind, X, noise, spreads, count, rng):
    """Contaminate the first `count` rows in place. `noise` has the centres' true errors."""
    outlier_rows = slice(count)
    inputs = X.shape[1]
    direction = rng.normal(size=inputs)
    direction /= np.linalg.norm(direction)
    offsets = 10 + np.abs(rng.normal(size=count))
    name, *sizes = kind.split()
    size = float(sizes[0]) if sizes else 0.0
    if name == "shifted":
        noise[outlier_rows] = offsets + size - 10
    elif name == "scattered":
        noise[outlier_rows] = rng.choice([-1, 1], count) * rng.uniform(10, 100, count)
    elif name == "far":
        X[outlier_rows] += size * direction
        noise[outlier_rows] = -offsets
    elif name == "far-flat":  # the response stays where it was
        X[outlier_rows, 0] += size
        noise[outlier_rows] -= 3 * size
    elif name == "cluster":
        X[outlier_rows] = size * direction + float(sizes[1]) * rng.normal(size=(count, inputs))
        noise[outlier_rows] = 10 + float(sizes[1]) * (offsets - 10)
    elif name == "spreads-times":
        spreads[:, outlier_rows] *= size
    elif name == "left-spread-plus":
        spreads[0, outlier_rows] += 0.1 * offsets
    elif name == "extreme":
        noise[0] = 1e90
    elif name == "extreme-input":
        X[0, 0] = 1e90
        noise[0] = -3e90


CONTAMINATIONS = [
    "shifted 10",
    "shifted 1000",
    "scattered",
    "far 5",
    "far 10",
    "far 20",
    "far-flat 10",
    "far-flat 100",
    "cluster 0 0.05",
    "cluster 3 0.05",
    "cluster 3 0.3",
    "cluster 6 0.5",
    "cluster 10 0",
    "cluster 10 0.05",
    "spreads-times 3",
    "left-spread-plus",
    "extreme",
    "extreme-input",
]


def run_trial(kind, inputs, fraction, seed, levels=0, fuzzy=True, rows=ROWS):
    """Squared coefficient errors (robust, clean least squares), and the fractions flagged."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, inputs))
    noise = rng.normal(size=rows)
    spreads = 1 + 0.1 * rng.normal(size=(2, rows))
    count = 1 if kind.startswith("extreme") else round(fraction * rows)
    contaminate(kind, X, noise, spreads, count, rng)
    slopes = np.linspace(3, -1, inputs)
    center = 1 + X @ slopes + noise
    if kind == "extreme-input":
        center[0] = 0.0
    if fuzzy:
        spreads = np.maximum(spreads + SPREAD_SLOPE * np.minimum(X[:, 0], 1e3), 0)
    y = ff.FuzzyArray.from_spreads(center, *spreads) if fuzzy else ff.FuzzyArray.of(center)
    truth = np.zeros((len(y.parts), 1 + inputs + levels))
    truth[0, : 1 + inputs] = [1, *slopes]
    truth[1:, :2] = [1, SPREAD_SLOPE]
    if levels:
        level = np.arange(rows) % levels
        effects = np.append(0, 20 * rng.normal(size=levels - 1))
        y = y + effects[level]
        truth[0, -levels:] = effects
        names = tuple(f"x{i}" for i in range(inputs + levels))
        group = tuple(range(inputs, inputs + levels))
        X = DesignMatrix(np.hstack([X, np.eye(levels)[level]]), names, (group,))
    fit = ff.RobustRegressor(random_state=seed).fit(X, y)
    clean = ff.LeastSquaresRegressor(spread_model="free").fit(X[count:], y[count:])
    errors = [((model.coefficients_.parts - truth) ** 2).sum() for model in (fit, clean)]
    return *errors, fit.outliers_[:count].mean() if count else 0, fit.outliers_[count:].mean()


def summarize_trials(trials):
    robust_errors, clean, detection_rates, false_alarm_rates = np.array(trials).T
    return {
        "error_ratio": float(np.sqrt(robust_errors.sum() / clean.sum())),
        "outliers_flagged": detection_rates.mean(),
        "clean_flagged": false_alarm_rates.mean(),
        "failures": int((detection_rates < 0.5).sum()),
    }


def measure_contamination(quick):
    """Each result is the worst of 1, 3 and 5 inputs, 10% and 30% contaminated, crisp and fuzzy."""
    seeds = range(2 if quick else 50)
    for kind in CONTAMINATIONS:
        cells = [
            summarize_trials(
                [run_trial(kind, inputs, fraction, seed, fuzzy=fuzzy) for seed in seeds]
            )
            for inputs in (1, 3, 5)
            for fraction in (0.1, 0.3)
            for fuzzy in ([True] if "spread" in kind else [True, False])
        ]
        worst = {name: max(cell[name] for cell in cells) for name in cells[0]}
        worst["outliers_flagged"] = min(cell["outliers_flagged"] for cell in cells)
        worst["failures"] = f"{sum(cell['failures'] for cell in cells)}/{len(cells) * len(seeds)}"
        print_record(contamination=repr(kind), **worst)


def measure_wide_designs(quick):
    """Categories and many inputs, with 30% of the rows contaminated."""
    seeds = range(2 if quick else 30)
    for rows, inputs, levels in [(200, 2, 4), (200, 2, 12), (1000, 2, 50), (600, 30, 0)]:
        for kind in ["shifted 10", "far-flat 10", "cluster 3 0.05", "spreads-times 3"]:
            trials = [run_trial(kind, inputs, 0.3, seed, levels, rows=rows) for seed in seeds]
            print_record(
                rows=rows,
                inputs=inputs,
                levels=levels,
                contamination=repr(kind),
                **summarize_trials(trials),
            )


WIDTHS = {
    "constant": lambda center, rng: np.ones(len(center)),
    "proportional": lambda center, rng: np.round(0.05 * np.abs(center), 2),
    "two values": lambda center, rng: rng.choice([1.0, 2.0], len(center), p=[0.8, 0.2]),
    "three values": lambda center, rng: rng.choice([1.0, 2, 3], len(center), p=[0.7, 0.2, 0.1]),
    "mostly zero": lambda center, rng: rng.choice([0.0, 1.0], len(center), p=[0.7, 0.3]),
    "exponential": lambda center, rng: rng.exponential(size=len(center)),
    "lognormal": lambda center, rng: rng.lognormal(size=len(center)),
}


def measure_clean_data(quick):
    """Efficiency beside least squares, and false alarms."""
    for rows, inputs in [(200, 1), (200, 3), (200, 5), (30, 2), (12, 2)]:
        for fuzzy in (False, True):
            seeds = range(5 if quick else 500)
            result = summarize_trials(
                [run_trial("none", inputs, 0, seed, 0, fuzzy, rows) for seed in seeds]
            )
            efficiency = result["error_ratio"] ** -2
            flagged = result["clean_flagged"]
            print_record(
                rows=rows, inputs=inputs, fuzzy=fuzzy, efficiency=efficiency, flagged=flagged
            )
    for name, widths in WIDTHS.items():
        flagged = []
        for seed in range(2 if quick else 100):
            X, center, _ = make_linear_mixture(ROWS, inputs=3, clusters=1, seed=seed)
            spreads = widths(center + 30, np.random.default_rng(seed + 1))
            y = ff.FuzzyArray.from_spreads(center + 30, spreads)
            flagged.append(ff.RobustRegressor().fit(X, y).outliers_.mean())
        print_record(spreads=repr(name), flagged=float(np.mean(flagged)))


if __name__ == "__main__":
    parts = {
        "speed": measure_speed,
        "diamond": measure_diamond_speed,
        "contaminated": measure_contamination,
        "wide": measure_wide_designs,
        "clean": measure_clean_data,
    }
    args = parse_arguments(__doc__, *parts)
    for name in args.only:
        parts[name](args.quick)
