"""The groups of options that commands share, and their conversion to Python values."""

import os
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from fuzzyfit.errors import InputError

MAX_EXCLUDED_ROWS = 1_000_000
_KEYWORDS = {"true": True, "false": False, "none": None}


class Format(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


def _decode_argument(text: str | None) -> str | None:
    """Under an ASCII locale, Python passes on UTF-8 arguments as undecoded bytes."""
    if text and any("\udc80" <= letter <= "\udcff" for letter in text):
        return os.fsencode(text).decode(errors="replace")
    return text


def _make_text_option(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, callback=_decode_argument)


DataPath = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A text, spreadsheet, Parquet, R, SPSS or Stata file; - for standard input; or a "
        "directory or quoted pattern of files, which runs on Dask.",
    ),
]
FormulaText = Annotated[
    str,
    Argument(
        metavar="FORMULA",
        help='Such as "spreads(cec, error) ~ sand + om" or "bounds(low, high) ~ depth".',
        callback=_decode_argument,
    ),
]
ModelPath = Annotated[str, Argument(metavar="MODEL.json", help="A file from `fit --save`.")]
MethodName = Annotated[str, Option("--method", metavar="NAME", help="See `fuzzyfit methods`.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="Fixes every random choice.")]
Folds = Annotated[
    str | None,
    Option("--folds", metavar="N|loo", help="By default, leave one out up to 100 rows, then 5."),
]
MetricNames = Annotated[
    list[str] | None,
    Option("--metric", metavar="A,B,...", help="Such as kim-bishu. The first one ranks."),
]
ReportPath = Annotated[
    str | None, Option("--report", metavar="FILE", help="Write a report: .html or .docx.")
]
FigureDirectory = Annotated[
    str | None, Option("--figures", metavar="DIRECTORY", help="Write each figure as PDF and PNG.")
]
OutputPath = Annotated[
    str | None,
    Option("--output", metavar="FILE", help="CSV, xlsx or Parquet, not standard output."),
]
TotalRow = Annotated[
    str | None,
    Option("--total-row", metavar="keep|drop", help="What to do with rows of totals."),
]
OutputFormat = Annotated[Format, Option("--format", help="The form of the result.")]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, not a local one."),
]


@dataclass(frozen=True)
class ReadArguments:
    """The fields of `ReadOptions` that every command takes."""

    id: Annotated[str | None, _make_text_option("--id", "COLUMN", "Name rows by this column.")] = (
        None
    )
    sheet: Annotated[
        str | None, _make_text_option("--sheet", "NAME|N", "The sheet of a workbook.")
    ] = None
    encoding: Annotated[
        str | None, Option("--encoding", metavar="NAME", help="Such as utf-8 or cp1254.")
    ] = None
    decimal: Annotated[str | None, Option("--decimal", metavar=".|,", help="The decimal mark.")] = (
        None
    )
    separator: Annotated[
        str | None, Option("--separator", metavar="MARK", help="Between cells: , ; | or tab.")
    ] = None
    date_order: Annotated[
        str | None,
        Option("--date-order", metavar="day-first|month-first", help="For dates like 01/02/2024."),
    ] = None
    header: Annotated[
        bool, Option("--header/--no-header", help="Without one, columns are A, B, C, ...")
    ] = True


@dataclass(frozen=True)
class RowArguments:
    """Which rows count, and for how much."""

    weights: Annotated[
        str | None,
        _make_text_option("--weights", "COLUMN", "A weight counts as that many copies of its row."),
    ] = None
    exclude: Annotated[
        str | None,
        _make_text_option("--exclude", "ROWS", "Rows to omit, such as 10,17 or 3-6, or their ids."),
    ] = None
    total_row: TotalRow = None

    def parse_excluded_rows(self, has_ids: bool) -> list[Any] | None:
        """With --id the rows are ids, which may contain a dash themselves."""
        if self.exclude is None:
            return None
        if has_ids:
            return [token.strip() for token in self.exclude.split(",") if token.strip()]
        rows: list[int] = []
        for token in re.sub(r"\s*-\s*", "-", self.exclude).replace(",", " ").split():
            match = re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", token)
            span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
            if not 0 < len(span) <= MAX_EXCLUDED_ROWS - len(rows):
                raise InputError(
                    f"--exclude takes row numbers such as 10,17 or 3-6, not {token!r}. To name "
                    "rows by a column, add --id COLUMN."
                )
            rows += span
        return rows


@dataclass(frozen=True)
class DataArguments(RowArguments):
    """What describes the rows of a fit."""

    groups: Annotated[
        str | None,
        _make_text_option("--groups", "COLUMN", "Rows with the same value here are related."),
    ] = None
    time: Annotated[
        str | None, _make_text_option("--time", "COLUMN", "The date or time of each row.")
    ] = None
    limits: Annotated[
        str | None,
        Option("--limits", metavar="LOW,HIGH", help="Bounds for predictions: 0,100 or 0,none."),
    ] = None
    missing: Annotated[
        str | None, Option("--missing", metavar="drop|impute", help="For rows that lack an input.")
    ] = None
    scale: Annotated[
        str | None,
        Option("--scale", metavar="FILE", help="The number for each word of labels(...)."),
    ] = None
    name: Annotated[str | None, _make_text_option("--name", "TEXT", "The response's name.")] = None
    unit: Annotated[str | None, _make_text_option("--unit", "TEXT", "The response's unit.")] = None

    def parse_limits(self) -> Any:
        """An empty end is open, as in "0,"."""
        if self.limits is None:
            return None
        ends = re.split(r"\s*[,:;]\s*|\s+", self.limits.strip("[]() "))
        return tuple(_parse_scalar(end or "none") for end in ends)


@dataclass(frozen=True)
class EstimatorArguments:
    clusters: Annotated[
        str | None, Option("--clusters", metavar="N|auto", help="The number of clusters.")
    ] = None
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A parameter of the estimator. Repeatable."),
    ] = None
    seed: Seed = 0

    def parse_settings(self) -> dict[str, Any]:
        """Return the estimator's parameters, and the seed as `random_state`."""
        settings: dict[str, Any] = {"random_state": self.seed}
        for pair in self.settings or ():
            key, equals, text = pair.partition("=")
            if not equals or not key.strip():
                raise InputError(f"--set takes KEY=VALUE, such as --set h=0.5, not {pair!r}.")
            settings[key.strip().replace("-", "_")] = parse_value(text)
        if self.clusters is not None:
            n_clusters = parse_value(self.clusters.lower())
            if settings.setdefault("n_clusters", n_clusters) != n_clusters:
                raise InputError("--clusters and --set n_clusters disagree. Give one of them.")
        return settings


@dataclass(frozen=True)
class AggregateArguments:
    columns: Annotated[
        list[str] | None,
        Option("--columns", "--column", metavar="A,B,...", help="The readings to reduce."),
    ] = None
    by: Annotated[
        list[str] | None, Option("--by", metavar="A,B,...", help="The columns that form a group.")
    ] = None
    time: Annotated[
        str | None, _make_text_option("--time", "COLUMN", "The date of each reading.")
    ] = None
    period: Annotated[
        str | None,
        Option("--period", metavar="NAME", help="hour, day, week, month, quarter or year."),
    ] = None
    quantiles: Annotated[
        str, Option("--quantiles", metavar="LEVELS", help="2, 3 or 4 levels from 0 to 1.")
    ] = "0,0.5,1"
    outer: Annotated[
        str | None, Option("--outer", metavar="LOW,HIGH", help="The levels of an outer layer.")
    ] = None


@dataclass(frozen=True)
class FitOutputs:
    rows: Annotated[
        str | None, Option("--rows", metavar="FILE", help="Write the fit of each row.")
    ] = None
    bootstrap: Annotated[
        int | None, Option("--bootstrap", metavar="N", help="Add intervals from N resamples.")
    ] = None
    save: Annotated[str | None, Option("--save", metavar="MODEL.json", help="Save the model.")] = (
        None
    )
    calibrate: Annotated[
        bool, Option("--calibrate", help="Save what `predict --coverage` needs too.")
    ] = False
    importance: Annotated[
        bool, Option("--importance", help="Rank the terms by how much they help prediction.")
    ] = False
    effect: Annotated[
        list[str] | None,
        Option(
            "--effect", metavar="COLUMN", help="Show the prediction along an input. Repeatable."
        ),
    ] = None
    report: ReportPath = None
    figures: FigureDirectory = None
    calculator: Annotated[
        str | None,
        Option("--calculator", metavar="FILE.xlsx", help="Write a workbook that predicts."),
    ] = None


@dataclass(frozen=True)
class FitArguments:
    """What `fit`, `validate` and `compare` share."""

    data: DataPath
    formula: FormulaText
    estimator: EstimatorArguments
    selection: DataArguments
    reading: ReadArguments
    format: OutputFormat = Format.text


def parse_value(text: str) -> Any:
    """Parse a number, true, false, none, or a list such as 2,3,2. Anything else stays text."""
    text = text.strip().strip("'\"")
    if "," in text or text.startswith(("[", "(")):
        return [_parse_scalar(item) for item in text.strip("[]()").split(",") if item.strip()]
    return _parse_scalar(text)


def _parse_scalar(text: str) -> Any:
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return _KEYWORDS.get(text.strip().lower(), text.strip())


def split_names(texts: list[str] | None) -> list[str]:
    """Split the values of a repeatable option at commas and spaces."""
    return [name for text in texts or () for name in text.replace(",", " ").split()]


def split_columns(texts: list[str] | None) -> list[str]:
    """Split at commas alone, since a column's name may contain spaces."""
    names = (name.strip() for text in texts or () for name in text.split(","))
    return [_decode_argument(name) or "" for name in names if name]


def parse_folds(text: str | None) -> int | str | None:
    if text is None:
        return None
    folds = parse_value(text.lower())
    if folds != "loo" and not (type(folds) is int and folds >= 2):
        raise InputError(f"--folds takes loo or a whole number from 2, not {text!r}.")
    return folds
