"""The commands and their options. Help and the list of methods need no NumPy."""

import atexit
import gc
import inspect
import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Annotated, Any

import typer
from typer import Option

from fuzzyfit.cli import arguments as args
from fuzzyfit.cli import console
from fuzzyfit.cli.preload import preload_libraries
from fuzzyfit.estimators.registry import DEFAULT_METHOD, METHODS, list_methods
from fuzzyfit.version import __version__
lazy import fuzzyfit.cli.actions as actions
lazy from fuzzyfit.app import run_app

command_group = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main(arguments: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        # The libraries' objects live as long as the process. Searching them for garbage while
        # they load, and again at exit, would take a quarter of a small fit's time.
        # The threshold also exceeds what the first run's compilation allocates.
        gc.set_threshold(3_000_000)
        atexit.register(gc.freeze)
    # Quoted so that a report can show a command that runs again.
    command_line = shlex.join(["fuzzyfit", *argv]).encode(errors="surrogateescape")
    with console.open_session():
        command_group(argv, prog_name="fuzzyfit", obj=command_line.decode(errors="replace"))


def register_command(function: Callable[..., None]) -> Callable[..., None]:
    """Add a command. A parameter whose type is a dataclass stands for that class's fields."""

    def run_command(**values: Any) -> None:
        # Typer would otherwise handle a closed pipe and Ctrl-C first, and say nothing of them.
        with console.handle_failures():
            if function is not methods:
                preload_libraries()
            _call_with_groups(function, values)

    run_command.__signature__ = inspect.Signature(list(_flatten_parameters(function)))  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in _flatten_parameters(function)}
    command_group.command(function.__name__, help=function.__doc__)(run_command)
    return function


def _flatten_parameters(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _flatten_parameters(parameter.annotation)  # type: ignore[arg-type]
        else:
            yield parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


def _call_with_groups(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    keywords = {}
    for name, parameter in inspect.signature(function).parameters.items():
        group: Any = parameter.annotation
        keywords[name] = _call_with_groups(group, values) if is_dataclass(group) else values[name]  # type: ignore[arg-type]
    return function(**keywords)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        console.print_result(f"fuzzyfit {__version__}")
        raise typer.Exit


@command_group.callback()
def _handle_global_options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Regression for measurements that are not exact numbers. Start with `fuzzyfit app`."""


@register_command
def demo(
    context: typer.Context,
    example: Annotated[
        str | None,
        typer.Argument(metavar="[EXAMPLE]", help="snow, topsoil, weather or soil."),
    ] = None,
    paper: Annotated[
        bool, Option("--paper", help="Run the published procedure from its own start.")
    ] = False,
    report: args.ReportPath = None,
    format: args.OutputFormat = args.Format.text,
    seed: args.Seed = 0,
) -> None:
    """Fit an example table. By default, three clusters in 24 soil samples."""
    actions.run_demo(example, paper, report, format, seed, context.obj)


@register_command
def app(
    port: Annotated[
        int | None,
        Option("--port", metavar="N", min=1, max=65535, help="By default, any free port."),
    ] = None,
    browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open the page, or only print its address.")
    ] = True,
) -> None:
    """Do the whole analysis in the browser, without code."""
    run_app(port, browser)


@register_command
def describe(
    data: args.DataPath,
    *,
    total_row: args.TotalRow = None,
    reading: args.ReadArguments,
    format: args.OutputFormat = args.Format.text,
) -> None:
    """List a table's columns, and those that look like one fuzzy number."""
    actions.run_describe(data, reading, total_row, format)


@register_command
def aggregate(
    data: args.DataPath,
    *,
    aggregation: args.AggregateArguments,
    output: args.OutputPath = None,
    total_row: args.TotalRow = None,
    reading: args.ReadArguments,
) -> None:
    """Reduce raw readings to one fuzzy number for each group or period."""
    actions.run_aggregate(data, aggregation, reading, total_row, output)


@register_command
def fit(
    context: typer.Context,
    *,
    method: args.MethodName = DEFAULT_METHOD,
    outputs: args.FitOutputs,
    arguments: args.FitArguments,
    scheduler: args.Scheduler = None,
) -> None:
    """Fit a model to a table, and print its summary."""
    actions.run_fit(arguments, method, outputs, scheduler, context.obj)


@register_command
def predict(
    model: args.ModelPath,
    data: args.DataPath,
    *,
    coverage: Annotated[
        float | None,
        Option("--coverage", metavar="P", help="Add a prediction interval with this coverage."),
    ] = None,
    output: args.OutputPath = None,
    reading: args.ReadArguments,
    scheduler: args.Scheduler = None,
) -> None:
    """Add a saved model's predictions to a table."""
    actions.run_predict(model, data, reading, coverage, output, scheduler)


@register_command
def evaluate(
    model: args.ModelPath,
    data: args.DataPath,
    *,
    coverage: Annotated[
        float, Option("--coverage", metavar="P", help="Of the prediction intervals to check.")
    ] = 0.9,
    metric: args.MetricNames = None,
    selection: args.RowArguments,
    reading: args.ReadArguments,
    format: args.OutputFormat = args.Format.text,
    scheduler: args.Scheduler = None,
) -> None:
    """Score a saved model on new rows."""
    metrics = args.split_names(metric)
    actions.run_evaluate(model, data, coverage, metrics, selection, reading, format, scheduler)


@register_command
def validate(
    *,
    method: args.MethodName = DEFAULT_METHOD,
    folds: args.Folds = None,
    protocol: Annotated[
        str,
        Option(
            "--protocol",
            metavar="predict|reconstruct",
            help="reconstruct is the paper's, which looks at each held-out response.",
        ),
    ] = "predict",
    arguments: args.FitArguments,
    scheduler: args.Scheduler = None,
) -> None:
    """Measure predictions on unseen rows, and list the outliers."""
    actions.run_validate(arguments, method, args.parse_folds(folds), protocol, scheduler)


@register_command
def compare(
    context: typer.Context,
    *,
    methods: Annotated[
        list[str] | None,
        Option("--methods", "--method", metavar="A,B,...", help="The methods to rank, or all."),
    ] = None,
    folds: args.Folds = None,
    metric: args.MetricNames = None,
    report: args.ReportPath = None,
    figures: args.FigureDirectory = None,
    arguments: args.FitArguments,
    more_formulas: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FORMULA]...", help="Further formulas with the same response."),
    ] = None,
) -> None:
    """Rank methods and formulas by how well they predict, on the same folds."""
    names = args.split_names(methods)
    actions.run_compare(
        arguments,
        more_formulas or [],
        names,
        args.split_names(metric),
        args.parse_folds(folds),
        report,
        figures,
        context.obj,
    )


@register_command
def methods() -> None:
    """List the methods."""
    names = list_methods()
    indent = max(map(len, names)) + 2
    width = min(max(shutil.get_terminal_size().columns, 60), 100)
    with console.write_results():
        for name in names:
            method = METHODS.get(name)
            text = f"{method.use} Takes {method.takes}." if method else "From another package."
            text_lines = textwrap.wrap(text, max(width - indent, 20))
            print(name.ljust(indent) + ("\n" + " " * indent).join(text_lines))
