"""Predictions for one typed case and for an uploaded table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from markupsafe import Markup

from fuzzyfit.app.figures import draw_case
from fuzzyfit.app.rendering import TablePreview, build_preview, render_figure, render_result
from fuzzyfit.app.source import Source
from fuzzyfit.errors import InputError, Location, Message, emit_warning, suppress_fit_warnings
from fuzzyfit.io.table import Dialect
from fuzzyfit.model.model import Model
from fuzzyfit.model.predictor import Predictor
from fuzzyfit.summary.context import format_row_labels, join_words, to_builtin
from fuzzyfit.summary.notation import format_cell

_CASE_DIGITS = 5


class PredictedCase(NamedTuple):
    parts: dict[str, str]
    interval_label: str
    interval: list[str]  # empty if the model has no prediction intervals
    figure: Markup


@dataclass(frozen=True)
class PredictedTable:
    """`scores` is empty unless the table has the response too."""

    frame: pd.DataFrame
    dialect: Dialect
    preview: TablePreview
    notes: tuple[Message, ...]
    scores: Markup


def predict_case(model: Model, cells: Mapping[str, str], coverage: float) -> PredictedCase:
    predictor = _make_predictor(model, {}, coverage)
    formula = model.formula
    row = {name: cells.get(name, "").strip() or None for name in formula.input_columns}
    table = predictor.read_table(pd.DataFrame(row, index=[1], dtype=object))
    if missing := formula.count_missing_values(table, response=False):
        raise InputError(f"Enter a value for {join_words(list(missing))}.", "incomplete_case")
    number = predictor.predict(table)
    interval = None
    if predictor.calibration is not None:
        interval = tuple(predictor.predict_interval(table).iloc[0])
    parts = {
        str(name).removesuffix("_predicted"): format_cell(to_builtin(value), _CASE_DIGITS)
        for name, value in formula.build_prediction_frame(number).iloc[0].items()
    }
    label = f"{coverage:.0%} prediction interval"
    figure = draw_case(number, interval, label, formula.response_title)
    ends = [format_cell(end, _CASE_DIGITS) for end in interval or ()]
    return PredictedCase(parts, label, ends, render_figure(figure, has_caption=False))


def relabel_case(message: Message) -> Message:
    """The typed case is not a row of any table."""
    return message.replace_parts(Location, lambda location: "This case")


def predict_table(model: Model, source: Source, coverage: float) -> PredictedTable:
    predictor = _make_predictor(model, source.read_options, coverage)
    table = predictor.read_table(source.path)
    frame = predictor.append_predictions(table)
    notes = table.notes
    missing = table.frame.index[~model.formula.find_complete_rows(table, response=False)]
    if len(missing):
        text = f"There is no prediction where an input is missing: {format_row_labels(missing)}."
        notes += (Message(text, "missing_inputs"),)
    assert table.original is not None
    # The predictions come first on the page, where a wide table would hide them.
    original_count = table.original.shape[1]
    order = [*range(original_count, frame.shape[1]), *range(original_count)]
    preview = build_preview(frame.iloc[:, order].set_axis(table.frame.index))
    scores = Markup()
    if set(model.formula.columns) <= {str(name).strip() for name in table.original.columns}:
        scores = _score_table(model, source, coverage)
    return PredictedTable(frame, table.dialect, preview, notes, scores)


def _score_table(model: Model, source: Source, coverage: float) -> Markup:
    try:
        with suppress_fit_warnings():  # the prediction has warned of the same rows
            return render_result(model.evaluate(source.path, coverage, **source.read_options))
    except InputError as error:
        emit_warning(Message(t"The predictions could not be scored. {error.message}"))
        return Markup()


def _make_predictor(model: Model, read_options: dict[str, object], coverage: float) -> Predictor:
    """A model that cannot give prediction intervals still predicts."""
    try:
        return model.make_predictor(read_options, coverage)
    except InputError as error:
        text = t"There is no prediction interval. {error.message}"
        if error.code == "not_calibrated":
            text = t"This model was saved without prediction intervals. Fit it again to get them."
        emit_warning(Message(text, "no_interval"))
        return model.make_predictor(read_options)
