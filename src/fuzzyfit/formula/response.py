"""The left-hand side of a formula: its validation, and predictions in the same form."""

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError
from fuzzyfit.formula.expressions import (
    ELEMENTWISE_FUNCTIONS,
    FUZZY_FUNCTIONS,
    Node,
    check_numeric,
    deduplicate_names,
    find_column_names,
    find_transforms,
)
from fuzzyfit.formula.linguistic_scale import LinguisticScale
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.io.reading.cells import OPEN_BRACKET_HINT
from fuzzyfit.io.table import Table

_WIDTH_RELATIVE_TOLERANCE = 1e-9
_MIN_UNREPEATED_OPEN_ROWS = 3

# The role of each argument, by function name and argument count.
_INNER_ROLES = {
    ("spreads", 2): ("center", "spread"),
    ("spreads", 3): ("center", "left", "right"),
    ("bounds", 2): ("low", "high"),
    ("bounds", 3): ("low", "mode", "high"),
    ("bounds", 4): ("low", "core_low", "core_high", "high"),
}
_OUTER_ROLES = {
    ("spreads", 0): (),
    ("spreads", 1): ("outer_spread",),
    ("spreads", 2): ("outer_left", "outer_right"),
    ("bounds", 0): (),
    ("bounds", 2): ("outer_low", "outer_high"),
}


def check_response(response: Node) -> None:
    """Raise unless `response` is numeric or fuzzy, reads a column, and is stateless."""
    if response.op not in FUZZY_FUNCTIONS:
        check_numeric(response, "the response")
    if not find_column_names([response]):
        raise InputError(f"The response, {response.text}, uses no column.")
    if transforms := find_transforms([response]):
        raise InputError(
            f"{transforms[0].text} cannot be used in the response, whose units would then depend "
            "on the training data. Write the constants explicitly, as in (y - 20) / 5."
        )


def check_open_brackets(response: Node, table: Table) -> None:
    """Raise if the rows without an upper or lower bound are the top or bottom bracket.

    Such rows are not missing at random, so dropping them would bias the fit.
    """
    if response.op != "bounds" or response.value.inner_count != 2:
        return
    names = find_column_names(response.args[:2])
    if len(names) != 2 or table.complete_columns.issuperset(names):
        return
    low, high = (table.frame[name].to_numpy(float) for name in names)
    for name, known_end, open_end in ((names[1], low, high), (names[0], -high, -low)):
        open_mask = _find_open_brackets(known_end, open_end)
        if open_mask.any():
            raise InputError(
                t"{table.locate_row(int(open_mask.argmax()))}: {name!r} is missing in "
                t"{open_mask.sum():,} rows that lie beyond all the complete ones, so these are "
                t"open-ended brackets. {OPEN_BRACKET_HINT}",
                "open_bracket",
                column=name,
            )


def _find_open_brackets(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a mask of the rows without `high` whose `low` is above all complete intervals."""
    complete_mask = ~(np.isnan(low) | np.isnan(high))
    if not complete_mask.any():
        return complete_mask
    open_mask = np.isnan(high) & (low >= high[complete_mask].max())
    # Among intervals that are not shared brackets, the highest can lack an end by chance.
    has_brackets = 2 * len(np.unique(low[complete_mask])) <= complete_mask.sum()
    if has_brackets or open_mask.sum() >= _MIN_UNREPEATED_OPEN_ROWS:
        return open_mask
    return np.zeros_like(open_mask)


def tabulate_predictions(
    response: Node, scale: LinguisticScale | None, predicted: FuzzyArray, full: bool
) -> pd.DataFrame:
    """Implement `Formula.build_prediction_frame`."""
    arguments = _get_arguments_by_role(response, predicted.kind)
    if response.op == "spreads":
        columns_by_role = _compute_spread_columns(predicted, arguments, full)
    else:
        columns_by_role = _compute_bound_columns(predicted, arguments, full)
    names = [_get_column_name(role, arguments, response.short_name) for role in columns_by_role]
    columns = list(columns_by_role.values())
    if scale is not None and response.op == "labels":
        names.insert(0, response.short_name)
        columns.insert(0, scale.find_nearest_labels(predicted))
    headers = [f"{name}_predicted" for name in deduplicate_names(names)]
    return pd.DataFrame(dict(zip(headers, columns)))


def _get_arguments_by_role(response: Node, kind: Kind) -> dict[str, Node]:
    if response.op == "labels" or (response.op == "bounds" and response.is_one_cell):
        return {}
    if response.is_one_cell:
        roles = ("center", "spread", "outer_spread")[: 1 + max(kind.layers, 1)]
        return dict.fromkeys(roles, response.args[0])
    if response.op not in FUZZY_FUNCTIONS:
        return {"mode": response}
    inner_count = response.value.inner_count
    outer_count = len(response.args) - inner_count
    roles = _INNER_ROLES[response.op, inner_count] + _OUTER_ROLES[response.op, outer_count]
    return dict(zip(roles, response.args))


def _get_column_name(role: str, arguments: dict[str, Node], response_name: str) -> str:
    """Use the argument's own name if it is a column or a function call that has only this role."""
    if role in arguments:
        if role in ("center", "mode"):
            return response_name
        argument = arguments[role]
        is_unique = list(arguments.values()).count(argument) == 1
        if is_unique and argument.op in ("column", *ELEMENTWISE_FUNCTIONS):
            return argument.display_name
    return f"{response_name}_{role}"


def _compute_spread_columns(
    numbers: FuzzyArray, arguments: dict[str, Node], full: bool
) -> dict[str, np.ndarray]:
    columns = {"center": numbers.center}
    if numbers.kind.core:
        columns["core"] = numbers.core
    spreads_by_prefix = {"": numbers.spreads()}
    if numbers.kind.layers == 2 or "outer_spread" in arguments or "outer_left" in arguments:
        spreads_by_prefix["outer_"] = numbers.spreads(outer=True)
    for prefix, (left, right) in spreads_by_prefix.items():
        if f"{prefix}spread" in arguments and not full and _are_widths_close(left, right):
            columns[f"{prefix}spread"] = left
        else:
            columns[f"{prefix}left"] = left
            columns[f"{prefix}right"] = right
    return columns


def _compute_bound_columns(
    numbers: FuzzyArray, arguments: dict[str, Node], full: bool
) -> dict[str, np.ndarray]:
    kind = numbers.kind
    if kind.is_crisp and "low" not in arguments:
        return {"mode": numbers.center}
    core_low = numbers.center - numbers.core
    core_high = numbers.center + numbers.core
    low = core_low - numbers.left
    high = core_high + numbers.right
    has_spreads = kind.layers > 0
    is_interval = "low" in arguments and "mode" not in arguments and "core_low" not in arguments
    if has_spreads and is_interval and not full:
        # An interval with an outer layer is stored with inner spreads, which stay zero.
        has_spreads = not _are_widths_close(high - low, core_high - core_low)
    include_core = "core_low" in arguments or (has_spreads and kind.core)
    include_mode = "mode" in arguments or (has_spreads and not kind.core)
    columns = {"low": low}
    if include_core:
        columns["core_low"] = core_low
    if include_mode:
        columns["mode"] = numbers.center
    if include_core:
        columns["core_high"] = core_high
    columns["high"] = high
    if kind.layers == 2 or "outer_low" in arguments:
        columns["outer_low"] = core_low - numbers.outer_left
        columns["outer_high"] = core_high + numbers.outer_right
    return columns


def _are_widths_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays of widths differ only by rounding error. NaN is ignored."""
    tolerance = _WIDTH_RELATIVE_TOLERANCE * np.fmax.reduce(first, initial=0)
    return not (np.abs(first - second) > tolerance).any()
