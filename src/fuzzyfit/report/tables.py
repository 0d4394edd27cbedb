"""The results of the analyses, as tables. A `Message` argument is an analysis's refusal."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.analysis.bootstrap import BootstrapResult
from fuzzyfit.analysis.diagnostics import BaselineComparison
from fuzzyfit.analysis.importance import build_importance_table
from fuzzyfit.analysis.outliers import MAX_LISTED_OUTLIERS, OutlierResult
from fuzzyfit.analysis.term_tests import TermTests
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.errors import Message
from fuzzyfit.estimators.description import Cell, ResultTable
from fuzzyfit.report.findings import round_mean_distance
from fuzzyfit.report.record import Content
from fuzzyfit.summary.notation import PART_LABELS, SYMMETRIC_PART_LABELS, format_cell, format_number
from fuzzyfit.summary.result import Summary
from fuzzyfit.summary.rounding import compute_tolerances
from fuzzyfit.summary.sections import NoteSection, build_table_section, round_equations, to_records

type Records = list[dict[str, Cell]]

_MAX_COEFFICIENT_ROWS = 2000
_MIRRORED_PARTS = {"right": "left", "outer_right": "outer_left"}


def tabulate_coefficients(summary: Summary, intervals: BootstrapResult | Message) -> Content:
    if not summary.equations:
        return []
    if isinstance(intervals, Message):
        title = "Estimates"
        estimates = round_equations(summary).to_frame()
        records = to_records(estimates.drop(columns="condition", errors="ignore"))
        notes = [f"There are no intervals. {intervals}"]
    else:
        title = f"Estimates, with {100 * intervals.level:g}% intervals"
        records = _format_intervals(_round_intervals(intervals.intervals, summary))
        notes = [f"From {intervals.n_resamples:,} bootstrap resamples.", *intervals.notes]
    if len(records) > _MAX_COEFFICIENT_ROWS:
        notes.append(f"The first {_MAX_COEFFICIENT_ROWS:,} of {len(records):,} rows are shown.")
    table = _build_coefficient_table(title, records[:_MAX_COEFFICIENT_ROWS])
    return [build_table_section(table), NoteSection(tuple(notes))]


def _round_intervals(frame: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """Set values that are only rounding error to 0. The rows follow the equations' terms."""
    tolerances = np.concatenate(
        [
            compute_tolerances(equation, summary.magnitudes).T.ravel()
            for equation in summary.equations
        ]
    )
    if len(tolerances) != len(frame):
        return frame
    columns = ("estimate", "low", "high")
    return frame.assign(
        **{name: frame[name].mask(frame[name].abs() < tolerances, 0.0) for name in columns}
    )


def _format_intervals(frame: pd.DataFrame) -> Records:
    """Return one record for each term, with one column for each part."""
    key_columns = [name for name in ("cluster", "term") if name in frame]
    records: dict[tuple, dict[str, Cell]] = {}
    for interval in frame.to_dict("records"):
        keys = {name: interval[name] for name in key_columns}
        record = records.setdefault(tuple(keys.values()), keys)
        record[interval["part"]] = _format_interval(interval)
    return list(records.values())


def _format_interval(interval: dict[str, Any]) -> str:
    low = interval["low"]
    high = interval["high"]
    # A narrow interval needs more digits, or its ends would print alike.
    magnitude = abs(interval["estimate"])
    digits = 3 + sum(0 < high - low < magnitude / 10**power for power in range(1, 5))
    estimate = format_number(interval["estimate"], max(digits, 4))
    if pd.isna(low):
        return estimate
    return f"{estimate} ({format_number(low, digits)} to {format_number(high, digits)})"


def _build_coefficient_table(title: str, records: Records) -> ResultTable:
    """If the left and right spreads are always equal, one column represents both."""
    is_symmetric = all(
        format_cell(record.get(left)) == format_cell(record.get(right))
        for record in records
        for right, left in _MIRRORED_PARTS.items()
    )
    if not is_symmetric:
        return ResultTable("coefficients", title, records, PART_LABELS)
    records = [
        {column: value for column, value in record.items() if column not in _MIRRORED_PARTS}
        for record in records
    ]
    return ResultTable("coefficients", title, records, SYMMETRIC_PART_LABELS)


def tabulate_inputs(importance: pd.DataFrame | Message, term_tests: TermTests | Message) -> Content:
    content: Content = []
    if isinstance(term_tests, Message):
        content.append(NoteSection((f"There are no term tests. {term_tests}",)))
    elif len(term_tests.frame):
        content += [build_table_section(term_tests.to_table()), NoteSection((term_tests.note,))]
    if isinstance(importance, Message):
        content.append(NoteSection((f"Importance could not be computed. {importance}",)))
    elif len(importance):
        content.append(build_table_section(build_importance_table(importance)))
    return content


def tabulate_validation(comparison: BaselineComparison | Message) -> Content:
    if isinstance(comparison, Message):
        return []
    records = [_build_validation_record("this model", comparison.model)]
    notes: tuple[str, ...] = comparison.model.notes
    if comparison.baseline is not None:
        records.append(_build_validation_record("linear model", comparison.baseline))
        notes = ("The linear model is fitted by least squares to the same inputs.", *notes)
    title = f"On held-out rows ({comparison.model.scheme})"
    table = ResultTable("validation", title, records, {"fuzzy_r2": "fuzzy R²"})
    return [build_table_section(table), NoteSection(notes)]


def _build_validation_record(name: str, validation: ValidationResult) -> dict[str, Cell]:
    record: dict[str, Cell] = {
        "model": name,
        "mean_distance": round_mean_distance(validation),
        "fuzzy_r2": validation.r2,
    }
    if validation.has_widths:
        record["mean_similarity"] = validation.mean_similarity
    return record


def tabulate_outliers(outliers: OutlierResult | Message, row_count: int) -> Content:
    if isinstance(outliers, Message):
        return []
    if outliers.flagged.empty:
        return [outliers.rule, "No row was flagged.", *outliers.notes]
    flagged, effect = outliers.build_tables()
    title = "Flagged rows, worst first"
    if len(outliers.flagged) > MAX_LISTED_OUTLIERS:
        title = f"The worst {MAX_LISTED_OUTLIERS} of {len(outliers.flagged):,}"
    content: Content = [outliers.rule, build_table_section(replace(flagged, title=title))]
    # A subsample that includes all the farthest rows would overstate their effect.
    if outliers.n_examined == row_count:
        content.append(build_table_section(effect))
    return [*content, *outliers.notes]
