"""What each command does. `command` is the command line as it was typed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from fuzzyfit.cli import console
from fuzzyfit.cli.arguments import (
    AggregateArguments,
    FitArguments,
    FitOutputs,
    ReadArguments,
    RowArguments,
    parse_value,
    split_columns,
)
from fuzzyfit.data.loading import check_blockwise, is_distributed_source
from fuzzyfit.errors import InputError
from fuzzyfit.estimators.checks import check_choice, check_count
from fuzzyfit.estimators.description import ResultTable
from fuzzyfit.estimators.registry import DEFAULT_METHOD
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.io.atomic import check_output_paths, expand_path
from fuzzyfit.io.table import Dialect, ReadOptions
from fuzzyfit.io.writing import check_writable_format, write_table
from fuzzyfit.model import api
from fuzzyfit.model.model import Model
from fuzzyfit.model.predictor import Predictor
from fuzzyfit.model.request import FitPlan, Request
from fuzzyfit.report.calculator import check_calculator_path
from fuzzyfit.report.output import check_figure_directory, check_report_path
from fuzzyfit.summary.context import format_count, format_row_labels
from fuzzyfit.summary.result import Result
lazy from fuzzyfit.analysis.bootstrap import MAX_RESAMPLES, MIN_RESAMPLES, check_bootstrap_support
lazy from fuzzyfit.analysis.cross_validation import validate
lazy from fuzzyfit.analysis.effects import build_effect_table
lazy from fuzzyfit.analysis.importance import build_importance_table
lazy from fuzzyfit.data.dask.cluster import connect_cluster
lazy from fuzzyfit.data.dask.files import FilePartitions, find_files
lazy from fuzzyfit.datasets import EXAMPLES
lazy from fuzzyfit.model.comparison import run_comparison
lazy from fuzzyfit.model.distributed_output import PredictionWriter
lazy from fuzzyfit.tabular import describe
lazy from fuzzyfit.tabular.aggregation import aggregate_table

PAPER_START = ((20.5, -0.18, 2.6), (19, -0.22, 3), (24.5, -0.18, 1.2))


class FitJob:
    """Arguments as the library takes them, checked as far as possible before the data are read."""

    def __init__(self, arguments: FitArguments, scheduler: str | None = None) -> None:
        self.arguments = arguments
        self.scheduler = scheduler
        self.uses_dask = _uses_dask(arguments.data, scheduler)
        selection = arguments.selection
        keywords = asdict(arguments.reading) | asdict(selection)
        keywords["exclude"] = selection.parse_excluded_rows(arguments.reading.id is not None)
        keywords["limits"] = selection.parse_limits()
        settings = arguments.estimator.parse_settings()
        seed = _check_seed(settings.pop("random_state"))
        self.request = replace(Request.from_keywords(**keywords), settings=settings, seed=seed)

    def plan_fit(self, method: str) -> FitPlan:
        plan = self.request.plan_fit(self.arguments.formula, method)
        if self.uses_dask:
            check_blockwise(plan.method_name, plan.estimator)
        return plan

    def open_data(self) -> Any:
        return FilePartitions(self.arguments.data) if self.uses_dask else self.arguments.data

    def connect(self) -> AbstractContextManager[None]:
        return connect_cluster(self.scheduler) if self.uses_dask else nullcontext()

    def check_outputs(self, *paths: str | None, directory: str | None) -> None:
        if "-" in (*paths, directory):
            raise InputError("Standard output carries the summary. Give a file's name, not -.")
        input_paths: list[Any] = [self.arguments.data, self.arguments.selection.scale]
        if self.uses_dask:
            input_paths += find_files(self.arguments.data)
        is_new_directory = directory is not None and not expand_path(directory).exists()
        check_output_paths([*paths, directory if is_new_directory else None], input_paths)


def run_demo(
    example_name: str | None, paper: bool, report: str | None, format: str, seed: int, command: str
) -> None:
    name = check_choice("EXAMPLE", (example_name or "soil").lower(), EXAMPLES)
    example = EXAMPLES[name]
    _check_documents(report)
    method, settings = _choose_demo_method(name, paper)
    request = Request.from_keywords(**example.options, **settings, random_state=_check_seed(seed))
    model = Model.from_plan(request.plan_fit(example.formula, method), example.load(), command)
    console.print_note(f"{example.title}: {example.credit}.")
    _write_file(report, model.report)
    _print_result(model.summary(), format)


def _choose_demo_method(example_name: str, paper: bool) -> tuple[str, dict[str, Any]]:
    if example_name != "soil":
        if paper:
            raise InputError("--paper replicates the paper's example, which is soil.")
        return DEFAULT_METHOD, {}
    if not paper:
        return "clusterwise-fuzzy", {"n_clusters": 3}
    start = [
        FuzzyArray.from_spreads(centers, [1, 0, 0], outer=[2, 0, 0]) for centers in PAPER_START
    ]
    return "clusterwise-published", {"init": start}


def run_describe(data: str, reading: ReadArguments, total_row: str | None, format: str) -> None:
    _print_result(describe(data, **asdict(reading), total_row=total_row), format)


def run_aggregate(
    data: str,
    aggregation: AggregateArguments,
    reading: ReadArguments,
    total_row: str | None,
    output: str | None,
) -> None:
    output = _check_table_output(output, [data])
    frame, table = aggregate_table(
        data,
        split_columns(aggregation.by),
        split_columns(aggregation.columns),
        aggregation.time,
        aggregation.period,
        parse_value(aggregation.quantiles),
        None if aggregation.outer is None else parse_value(aggregation.outer),
        ReadOptions(**asdict(reading), total_row=total_row),
    )
    for note in table.notes:
        console.print_note(note)
    _write_table(frame, output, table.dialect)
    for name, term in frame.attrs["terms"].items():
        console.print_note(f"In a formula, {name} is {term}")


def _check_table_output(output: str | None, input_paths: list[str]) -> str | None:
    """Return the path to write, or None for standard output."""
    output = None if output == "-" else output
    check_writable_format(output)
    check_output_paths([output], input_paths)
    return output


def _write_table(frame: Any, output: str | None, dialect: Dialect) -> None:
    if output is None:
        with console.write_results():
            write_table(frame, None, dialect)
    _write_file(output, lambda path: write_table(frame, path, dialect))


def run_fit(
    arguments: FitArguments, method: str, outputs: FitOutputs, scheduler: str | None, command: str
) -> None:
    job = FitJob(arguments, scheduler=scheduler)
    _check_fit_outputs(job, outputs)
    plan = job.plan_fit(method)
    if outputs.bootstrap is not None:
        check_bootstrap_support(plan.estimator)
    data = job.open_data()
    with job.connect():
        model = Model.from_plan(plan, data, command)
        summary = model.summary()
        intervals = None
        if outputs.bootstrap is not None:
            intervals = model.bootstrap(outputs.bootstrap)
            summary = intervals.extend_summary(summary)
        summary = replace(summary, tables=(*_build_input_tables(model, outputs), *summary.tables))
        _write_file(outputs.calculator, model.export_calculator)  # first: it may refuse the model
        _write_file(outputs.save, partial(model.save, calibrate=outputs.calibrate))
    _write_file(outputs.rows, model.save_rows)
    _write_file(outputs.report, partial(model.report, bootstrap=intervals))
    _write_file(outputs.figures, model.save_figures)
    _print_result(summary, arguments.format)


def _build_input_tables(model: Model, outputs: FitOutputs) -> Iterator[ResultTable]:
    if outputs.importance:
        yield build_importance_table(model.compute_importance())
    for name in outputs.effect or ():
        yield build_effect_table(model.compute_effect(name))


def _check_fit_outputs(job: FitJob, outputs: FitOutputs) -> None:
    if outputs.calibrate and outputs.save is None:
        raise InputError("--calibrate adds to the saved model, so it needs --save MODEL.json.")
    if job.arguments.format == "csv" and (outputs.importance or outputs.effect):
        raise InputError(
            "--format csv holds only the coefficients. For --importance or --effect, choose "
            "another format, such as json."
        )
    check_writable_format(outputs.rows)
    files = (outputs.rows, outputs.save, outputs.report, outputs.calculator)
    job.check_outputs(*files, directory=outputs.figures)
    _check_documents(outputs.report, outputs.figures, outputs.calculator)
    for name, value in asdict(outputs).items():
        if job.uses_dask and name not in ("save", "calculator") and value not in (None, False):
            raise InputError(f"--{name} needs the rows in memory, so it takes one file only.")
    if outputs.bootstrap is not None:
        check_count("--bootstrap", outputs.bootstrap, MIN_RESAMPLES, MAX_RESAMPLES)


def run_predict(
    model_path: str,
    data: str,
    reading: ReadArguments,
    coverage: float | None,
    output: str | None,
    scheduler: str | None,
) -> None:
    output = None if output == "-" else output
    predictor = api.load(model_path).make_predictor(asdict(reading), coverage)
    if not _uses_dask(data, scheduler):
        _predict_in_memory(predictor, data, _check_table_output(output, [model_path, data]))
        return
    writer = PredictionWriter(predictor, data, output, [model_path])
    with connect_cluster(scheduler), console.write_results():
        writer.write()
    for note in writer.notes.get_messages():
        console.print_note(note)
    if output is not None:
        console.print_note(f"Wrote {output}.")
    if writer.n_missing:
        _print_missing_rows(format_count(writer.n_missing, "row"))


def _predict_in_memory(predictor: Predictor, data: str, output: str | None) -> None:
    table = predictor.read_table(data)
    frame = predictor.append_predictions(table)
    for note in table.notes:
        console.print_note(note)
    _write_table(frame, output, table.dialect)
    missing = table.frame.index[~predictor.formula.find_complete_rows(table, response=False)]
    if len(missing):
        _print_missing_rows(f"{format_row_labels(missing)} (by {table.row_naming})")


def _print_missing_rows(rows: str) -> None:
    console.print_note(f"There is no prediction where an input is missing: {rows}.")


def run_evaluate(
    model_path: str,
    data: str,
    coverage: float,
    metrics: list[str],
    selection: RowArguments,
    reading: ReadArguments,
    format: str,
    scheduler: str | None,
) -> None:
    model = api.load(model_path)
    exclude = selection.parse_excluded_rows(has_ids=reading.id is not None)
    options = asdict(reading) | asdict(selection) | {"exclude": exclude}
    uses_dask = _uses_dask(data, scheduler)
    table = FilePartitions(data) if uses_dask else data
    with connect_cluster(scheduler) if uses_dask else nullcontext():
        result = model.evaluate(table, coverage, metric=metrics, **options)
    _print_result(result, format)


def run_validate(
    arguments: FitArguments,
    method: str,
    cv: int | str | None,
    protocol: str,
    scheduler: str | None,
) -> None:
    job = FitJob(arguments, scheduler)
    plan = job.plan_fit(method)
    check_choice("--protocol", protocol, ("predict", "reconstruct"))
    data = job.open_data()
    if job.uses_dask:  # no outliers are sought here, so the fit to all rows is not needed
        with job.connect():
            dataset = plan.open_dataset(data)
            result = validate(
                plan.estimator, dataset, cv=cv, protocol=protocol, random_state=plan.seed
            )
        result = replace(result, context=replace(result.context, method=plan.method_name))
    else:
        model = Model.from_plan(plan, data)
        result = model.cross_validate(cv, protocol=protocol, outliers=True)
    _print_result(result, arguments.format)


def run_compare(
    arguments: FitArguments,
    more_formulas: list[str],
    method_names: list[str],
    metrics: list[str],
    cv: int | str | None,
    report: str | None,
    figures: str | None,
    command: str,
) -> None:
    job = FitJob(arguments)
    job.check_outputs(report, directory=figures)
    _check_documents(report, figures)
    methods = "all" if method_names == ["all"] else method_names or None
    formulas = [arguments.formula, *more_formulas]
    result = run_comparison(
        job.request, formulas, arguments.data, methods, command, metric=metrics, cv=cv
    )
    _write_file(report, result.report)
    _write_file(figures, result.save_figures)
    _print_result(result, arguments.format)


def _check_documents(
    report: str | None, figures: str | None = None, calculator: str | None = None
) -> None:
    if report is not None:
        check_report_path(report)
    if figures is not None:
        check_figure_directory(figures)
    if calculator is not None:
        check_calculator_path(calculator)


def _check_seed(seed: Any) -> int:
    return check_count("--seed", seed, 0, 2**32 - 1)


def _uses_dask(data: str, scheduler: str | None) -> bool:
    return is_distributed_source(data) or scheduler is not None


def _write_file(path: str | None, write: Callable[[str], Any]) -> None:
    if path is not None:
        write(path)
        console.print_note(f"Wrote {path}.")


def _print_result(result: Result, format: str) -> None:
    summary = result.summary().reword_options(console.format_option)
    console.print_result(summary.render(format))
    if format == "csv":  # it has no field for the notes, such as which rows were dropped
        for note in summary.notes:
            console.print_note(note)
