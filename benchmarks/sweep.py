"""The scaling of every method and feature, through arrays, formulas and the command line.

Each row of the output has a job's seconds by row count, its peak memory at the largest size, and
its worst cost ratio for ten times the rows. A job is skipped at a size where it would exceed
--timeout. --quick runs one shape at two sizes, and does not measure memory.
"""

import contextlib
import io
import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from common import create_parser, make_linear_mixture, measure_peak_memory, time_call

import fuzzyfit as ff
from fuzzyfit.cli import main as run_cli
from fuzzyfit.estimators.registry import METHODS
from fuzzyfit.formula import Formula
from fuzzyfit.io.table import ReadOptions

SHAPES = {"2 inputs": (2, 0), "30 inputs": (30, 0), "50 levels": (2, 50)}
ROW_COUNTS = [30, 3000, 300_000, 3_000_000]
QUICK_ROW_COUNTS = [1000, 10_000]
REFERENCE_ROW_COUNT = 10_000
MAX_COST_RATIO = 12
ROWS_PER_GROUP = 10
MISSING_FRACTION = 0.1
RESPONSE = "spreads(center, left, right)"
MAIN_METHODS = ("least-squares", "clusterwise", "robust", "anfis", "ensemble")
LABEL_WIDTH = 44


@dataclass(frozen=True)
class Workload:
    """One table in every form. `frame` also has the columns group, date, width and incomplete."""

    shape: str
    X: object
    y: ff.FuzzyArray
    frame: pd.DataFrame
    formula: str
    path: Path

    def fit_formula(self, method, formula=None, **options):
        return ff.fit(formula or self.formula, self.frame, method, **options)

    def replace_input(self, term):
        """Return the formula with `term` for its first input."""
        return self.formula.replace("~ x0", f"~ {term}")

    def run_command(self, name, *options):
        run_command(name, self.path, self.formula, *options)

    def get_output_path(self, name):
        return self.path.with_name(name)


def make_workload(row_count, shape, directory):
    input_count, level_count = SHAPES[shape]
    rng = np.random.default_rng(1)
    X, y, _ = make_linear_mixture(row_count, input_count, layers=1)
    terms = [f"x{index}" for index in range(input_count)]
    frame = pd.DataFrame(X, columns=terms).join(y.to_frame())
    frame["group"] = np.arange(row_count) // ROWS_PER_GROUP
    frame["date"] = pd.date_range("2000-01-01", periods=row_count, freq="h")
    frame["width"] = rng.uniform(0.1, 1, row_count)
    frame["incomplete"] = frame.x0.mask(rng.random(row_count) < MISSING_FRACTION)
    if level_count:
        codes = rng.permutation(row_count) % level_count
        frame["site"] = pd.Categorical.from_codes(codes, [f"s{i}" for i in range(level_count)])
        frame["center"] += codes % 7
        terms.append("site")
    formula = Formula(f"{RESPONSE} ~ {' + '.join(terms)}")
    table = formula.read_table(frame, ReadOptions())
    if level_count:  # a plain array cannot mark the columns of a category
        X = formula.fit(table).build_design_matrix(table)
    path = directory / f"{row_count}.parquet"
    frame.to_parquet(path)
    return Workload(shape, X, formula.build_response(table), frame, formula.text, path)


def run_command(*arguments):
    """Run the command line in this process. startup.py measures the start of a new one."""
    stream = io.TextIOWrapper(io.BytesIO())
    try:
        with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
            run_cli(list(map(str, arguments)))
    except SystemExit as exit_request:
        if exit_request.code:
            stream.seek(0)
            raise ff.InputError(stream.read().strip()) from None


# A job takes a workload, does any set-up, and returns the function to time.


def make_job(function):
    """Return a job that times `function(workload)`."""
    return lambda workload: partial(function, workload)


def make_model_job(method, function, **options):
    """Return a job that fits and saves a model, and times `function(model, workload)`."""

    def prepare(workload):
        model = workload.fit_formula(method, **options)
        model.save(workload.get_output_path("model.json"))
        return partial(function, model, workload)

    return prepare


def fit_arrays(method, workload, **settings):
    is_crisp = METHODS[method].takes == "a crisp response"
    y = workload.y.center if is_crisp else workload.y
    return ff.make_estimator(method, **settings).fit(workload.X, y)


def make_interval_job(method):
    def prepare(workload):
        y = ff.FuzzyArray.from_bounds(*workload.y.cut(0))
        return partial(ff.make_estimator(method).fit, workload.X, y)

    return prepare


def build_method_jobs():
    jobs = {f"fit {method}": make_job(partial(fit_arrays, method)) for method in METHODS}
    for method in ("center", "minmax", "crm", "ccrm"):
        jobs[f"fit {method}"] = make_interval_job(method)
    variants = [
        ("least-squares", {"spread_model": "fuzzy"}),
        ("clusterwise", {"n_clusters": 8}),
        ("clusterwise", {"fuzzifier": 1.5}),
    ]
    for method, settings in variants:
        label = ", ".join(f"{name}={value}" for name, value in settings.items())
        jobs[f"fit {method}, {label}"] = make_job(partial(fit_arrays, method, **settings))
    return jobs


def run_model_command(name, model, workload, *options):
    run_command(name, workload.get_output_path("model.json"), workload.path, *options)


def make_prediction_job(method, function):
    """Return a job like `make_model_job`'s, whose model is the same at every size."""

    def prepare(workload):
        model = fit_reference_model(method, workload.shape)
        model.save(workload.get_output_path("model.json"))
        return partial(function, model, workload)

    return prepare


@cache
def fit_reference_model(method, shape):
    with tempfile.TemporaryDirectory() as directory:
        return make_workload(REFERENCE_ROW_COUNT, shape, Path(directory)).fit_formula(method)


def build_interface_jobs():
    predictions = {
        "arrays": lambda model, workload: model.estimator.predict(workload.X),
        "formula": lambda model, workload: model.predict(workload.frame),
        "command": lambda model, workload: run_model_command(
            "predict", model, workload, "--output", workload.get_output_path("output.parquet")
        ),
    }
    jobs = {}
    for method in MAIN_METHODS:
        jobs[f"{method}: fit formula"] = make_job(partial(Workload.fit_formula, method=method))
        jobs[f"{method}: fit command"] = make_job(
            lambda workload, method=method: workload.run_command("fit", "--method", method)
        )
        for interface, function in predictions.items():
            jobs[f"{method}: predict {interface}"] = make_prediction_job(method, function)
    return jobs


def build_formula_jobs():
    variants = {
        "fuzzy input": ("spreads(x0, width)", {}),
        "impute": ("incomplete", {"missing": "impute"}),
        "lag": ("x0 + lag(center, 1)", {"time": "date"}),
        "lag in groups": ("x0 + lag(center, 1)", {"time": "date", "groups": "group"}),
        "groups": ("x0", {"groups": "group"}),
        "time": ("x0", {"time": "date"}),
    }

    def fit_variant(method, term, options, workload):
        return workload.fit_formula(method, workload.replace_input(term), **options)

    return {
        f"{method}: fit, {label}": make_job(partial(fit_variant, method, *variant))
        for method in ("least-squares", "clusterwise")
        for label, variant in variants.items()
    }


def save_and_load(model, workload):
    path = workload.get_output_path("model.json")
    model.save(path)
    return ff.load(path)


def prepare_evaluation(method, workload):
    evaluate = partial(workload.fit_formula(method).evaluate, workload.frame)
    evaluate()  # the first call also calibrates, which the job "intervals" measures
    return evaluate


def build_analysis_jobs():
    # `data=` bypasses the results that a model caches.
    resampling = {
        "validate": lambda model, workload: model.cross_validate(),
        "bootstrap": lambda model, workload: model.bootstrap(),
        "intervals": lambda model, workload: model.predict_interval(
            workload.frame, data=workload.frame
        ),
    }
    analyses = resampling | {
        "summary": lambda model, workload: str(model.summary(workload.frame)),
        "outliers": lambda model, workload: model.outliers(),
        "importance": lambda model, workload: model.compute_importance(),
        "effect": lambda model, workload: model.compute_effect("x0"),
        "calculator": lambda model, workload: model.export_calculator(
            workload.get_output_path("calculator.xlsx")
        ),
        "save and load": save_and_load,
    }
    jobs = {}
    for method in ("least-squares", "clusterwise"):
        jobs[f"{method}: evaluate"] = partial(prepare_evaluation, method)
        for label, function in analyses.items():
            jobs[f"{method}: {label}"] = make_model_job(method, function)
    resampling["term tests"] = lambda model, workload: model.test_terms()
    jobs["least-squares: term tests"] = make_model_job("least-squares", resampling["term tests"])
    for option, column in (("groups", "group"), ("time", "date")):
        for label, function in resampling.items():
            job = make_model_job("least-squares", function, **{option: column})
            jobs[f"least-squares: {label}, {option}"] = job
    return jobs | {
        "validate arrays": make_job(
            lambda workload: ff.cross_validate(ff.LeastSquaresRegressor(), workload.X, workload.y)
        ),
        "validate command": make_job(lambda workload: workload.run_command("validate")),
        "evaluate command": make_model_job("least-squares", partial(run_model_command, "evaluate")),
        "compare": make_job(lambda workload: ff.compare(workload.formula, workload.frame)),
    }


def write_report(method, file_name, workload):
    workload.fit_formula(method).report(workload.get_output_path(file_name))


def build_report_jobs():
    reports = [
        ("least-squares", "report.html"),
        ("least-squares", "report.docx"),
        ("clusterwise", "report.html"),
    ]
    return {
        f"{method}: {file_name}": make_job(partial(write_report, method, file_name))
        for method, file_name in reports
    }


def build_table_jobs():
    functions = {
        "distance": lambda workload: ff.distance(workload.y, workload.y[::-1]),
        "similarity": lambda workload: ff.similarity(workload.y, workload.y[::-1]),
        "describe": lambda workload: str(ff.describe(workload.frame)),
        "describe command": lambda workload: run_command("describe", workload.path),
        "aggregate groups": lambda workload: ff.aggregate(workload.frame, "group", "x0"),
        "aggregate days": lambda workload: ff.aggregate(
            workload.frame, columns="x0", time="date", period="day"
        ),
        "aggregate command": lambda workload: run_command(
            "aggregate", workload.path, "--by", "group", "--columns", "x0"
        ),
    }
    return {label: make_job(function) for label, function in functions.items()}


JOB_BUILDERS = {
    "methods": build_method_jobs,
    "interfaces": build_interface_jobs,
    "formulas": build_formula_jobs,
    "analyses": build_analysis_jobs,
    "reports": build_report_jobs,
    "tables": build_table_jobs,
}


def extrapolate_seconds(seconds, row_count):
    """Extend the last two measurements linearly. Small tables show only fixed costs."""
    if len(seconds) < 2 or max(seconds) <= 3000:
        return 0.0
    (small, small_seconds), (large, large_seconds) = list(seconds.items())[-2:]
    slope = (large_seconds - small_seconds) / (large - small)
    return large_seconds + slope * (row_count - large)


def compute_cost_ratio(seconds):
    """Return the largest factor by which ten times the rows multiply the cost."""
    ratios = [
        (seconds[large] / seconds[small]) ** (1 / np.log10(large / small))
        for small, large in pairwise(seconds)
    ]
    return max(ratios, default=np.nan)


def time_job(function, is_first_size, args):
    """A first call may compile or import, so it is repeated unless it is both slow and warm."""
    clock = time.process_time if args.cpu_time else time.perf_counter
    seconds, _ = time_call(function, 1, clock)
    max_repeated_seconds = 0.1 if args.quick else args.timeout
    if is_first_size or seconds < max_repeated_seconds:
        repeat_count = 2 if seconds < max_repeated_seconds / 10 else 1
        seconds = min(seconds, time_call(function, repeat_count, clock)[0])
    return seconds


def run_job(label, job, workloads, args):
    """Print the job's row of the output, and return its cost ratio."""
    seconds = {}
    refusal = ""
    for row_count, workload in workloads.items():
        if extrapolate_seconds(seconds, row_count) > args.timeout:
            break
        try:
            function = job(workload)
            seconds[row_count] = time_job(function, not seconds, args)
            largest_function = function
        except ff.InputError as error:
            refusal = f"  refused {row_count} rows: {str(error)[:80]}"
    megabytes = np.nan
    if seconds and not args.quick and seconds[max(seconds)] < args.timeout / 4:
        megabytes = measure_peak_memory(largest_function) / 1e6
    cells = "".join(f"{seconds.get(row_count, np.nan):>11.4f}" for row_count in workloads)
    ratio = compute_cost_ratio(seconds)
    measurements = f"{cells}{megabytes:>9.0f}{ratio:>8.1f}".replace("nan", "  -")
    print(f"{label:<{LABEL_WIDTH}}{measurements}{refusal}", flush=True)
    return ratio


def run_shape(shape, directory, args):
    row_counts = args.rows or (QUICK_ROW_COUNTS if args.quick else ROW_COUNTS)
    workloads = {
        row_count: make_workload(row_count, shape, directory)
        for row_count in row_counts
        if row_count > sum(SHAPES[shape])
    }
    header = "".join(f"{row_count:>11}" for row_count in workloads)
    print(f"\n{shape:<{LABEL_WIDTH}}{header}{'MB':>9}{'ratio':>8}")
    failures = []
    for part in args.only:
        for label, job in JOB_BUILDERS[part]().items():
            is_selected = any(pattern in label for pattern in args.jobs)
            if is_selected and run_job(label, job, workloads, args) > MAX_COST_RATIO:
                failures.append(label)
    print(f"Ratio above {MAX_COST_RATIO}: {'; '.join(failures) or 'none'}")


def main():
    parser = create_parser(__doc__, *JOB_BUILDERS)
    parser.add_argument("--rows", nargs="+", type=int, help="the row counts, in ascending order")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--jobs", nargs="+", default=[""], help="substrings of the jobs to run")
    parser.add_argument("--timeout", type=float, default=60, help="in seconds, for one call")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ff.FitWarning)
    default_shapes = ["2 inputs"] if args.quick else SHAPES
    with tempfile.TemporaryDirectory() as directory:
        for shape in args.shapes or default_shapes:
            run_shape(shape, Path(directory), args)


if __name__ == "__main__":
    main()
