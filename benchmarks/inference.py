"""Term tests: how often a null term is rejected, their power beside the F test, and their cost."""

import numpy as np
import pandas as pd
from common import parse_arguments, print_record, time_call
from scipy import stats

import fuzzyfit as ff

FORMULA = "spreads(y, s) ~ a + b + null"
NOISE = {
    "normal": lambda rng, table: rng.normal(size=len(table)),
    "growing": lambda rng, table: rng.normal(size=len(table)) * (0.2 + 3 * table.null),
    "skewed": lambda rng, table: rng.lognormal(size=len(table)),
    "heavy-tailed": lambda rng, table: rng.standard_t(2, size=len(table)),
}


def make_table(seed, n_rows, noise="normal", slope=0.0, n_groups=None):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["a", "b", "null"])
    table["kind"] = rng.permutation(np.arange(n_rows) % 4).astype(str)
    table["y"] = 2 * table.a + slope * table.null + NOISE[noise](rng, table)
    table["s"] = 1 + table.a + rng.uniform(size=n_rows)
    if n_groups:
        table["site"] = rng.integers(n_groups, size=n_rows)
        table["null"] = rng.uniform(size=n_groups)[table.site] + 0.1 * table.null
        table["y"] += 2 * rng.normal(size=n_groups)[table.site]
    return table


def measure_size(n_tables, method):
    designs = [(n_rows, noise, None) for n_rows in (30, 200) for noise in NOISE]
    for n_rows, noise, n_groups in [*designs, (400, "normal", 40)]:
        options = {"groups": "site"} if n_groups else {}
        p_values = []
        for seed in range(n_tables):
            table = make_table(seed, n_rows, noise, n_groups=n_groups)
            tests = ff.fit(f"{FORMULA} + C(kind)", table, method, **options).test_terms()
            p_values.append([*tests.loc["null"].iloc[1:], tests["p_value"].iloc[-1]])
        rates = (np.array(p_values) < 0.05).mean(axis=0)
        names = "overall", "center", "widths", "category"
        print_record(rows=n_rows, noise=noise, groups=n_groups, **dict(zip(names, rates)))


def measure_power(n_tables, method):
    for n_rows in 30, 200:
        for effect_size in 2.2, 3.1:  # about 50% and 80% power
            p_values = []
            for seed in range(n_tables):
                table = make_table(seed, n_rows, slope=effect_size * np.sqrt(12 / n_rows))
                tests = ff.fit(FORMULA, table, method).test_terms().loc["null"]
                p_values.append([compute_f_test(table), tests["p_value_center"], tests["p_value"]])
            exact, center, overall = (np.array(p_values) < 0.05).mean(axis=0)
            print_record(
                rows=n_rows,
                f_test=exact,
                center_ratio=center / exact,
                overall_ratio=overall / exact,
            )


def compute_f_test(table):
    design = np.column_stack([np.ones(len(table)), table[["a", "b", "null"]]])
    full, reduced = (np.linalg.lstsq(x, table.y)[1][0] for x in (design, design[:, :-1]))
    dof = len(table) - 4
    return stats.f.sf((reduced - full) / full * dof, 1, dof)


def measure_speed(n_tables, method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(2000, 13))).add_prefix("x")
    formula = "spreads(x10, x11, x12) ~ " + " + ".join(table.columns[:10])
    model = ff.fit(formula, table, method)
    seconds, _ = time_call(model.test_terms)
    print_record(seconds=seconds, over_bootstrap=seconds / time_call(model.bootstrap)[0])


if __name__ == "__main__":
    parts = {"size": measure_size, "power": measure_power, "speed": measure_speed}
    args = parse_arguments(__doc__, *parts, method={"default": "least-squares"})
    for name in args.only:
        parts[name](100 if args.quick else 1000, args.method)
