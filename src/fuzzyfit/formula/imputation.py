"""Imputation of missing inputs. It never reads the response, so prediction can repeat it.

A number is its conditional mean given the row's other numeric inputs, under a multivariate normal
model that EM fits from sums over row blocks. A category is a level of its own, or the commonest.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, Message
from fuzzyfit.formula.conditional_mean import NormalModel, fit_normal_model
from fuzzyfit.formula.evaluator import get_column, is_numeric_column
from fuzzyfit.formula.expressions import Node, find_column_names
from fuzzyfit.formula.linguistic_scale import format_cell
from fuzzyfit.formula.transforms import SumOverBlocks, make_mixed_type_error
from fuzzyfit.fuzzy.kind import CRISP, Kind
from fuzzyfit.io.reading.cells import get_part_column
from fuzzyfit.io.reading.numbers import is_number
from fuzzyfit.io.table import Table

MISSING_LEVEL = "(missing)"
_MIN_ROWS_FOR_MISSING_LEVEL = 10  # with fewer, its coefficient would be mostly noise


@dataclass(frozen=True)
class Imputation:
    """What `missing="impute"` has learned."""

    normal_model: NormalModel
    fill_levels: Mapping[str, str]  # by categorical column
    missing_counts: Mapping[str, int]  # in the training rows, by column that has any

    def fill_table(self, table: Table, factors: Sequence[Node]) -> Table:
        """Return `table` without missing inputs. Values that are present do not change."""
        frame = table.frame
        columns: dict[str, object] = {}
        for name, level in self.fill_levels.items():
            if get_column(frame, name).hasnans:
                columns[name] = _fill_level(frame[name], level)
        names = self.normal_model.columns
        if any(get_column(frame, name).hasnans for name in names):
            observed = frame[list(names)].to_numpy(float, na_value=np.nan)
            values = self.normal_model.fill_values(observed)
            for chain in _list_ordered_columns(factors):
                indices = [names.index(name) for name in chain if name in names]
                values[:, indices] = _restore_order(values[:, indices], observed[:, indices])
            columns |= dict(zip(names, values.T))
        return replace(table, frame=frame.assign(**columns)) if columns else table

    def describe_training_values(self) -> Message | None:
        if not self.missing_counts:
            return None
        items = []
        for name, count in self.missing_counts.items():
            method = f"as the level {self.fill_levels[name]!r}" if name in self.fill_levels else ""
            items.append(f"{count:,} in {name} {method}".rstrip())
        text = f"Imputed missing inputs: {', '.join(items)}."
        if self.missing_counts.keys() - self.fill_levels.keys():
            text += " Numbers are predicted from the row's other numeric inputs."
        return Message(text, "imputed_values", counts=dict(self.missing_counts))


def _fill_level(column: pd.Series, level: str) -> np.ndarray | pd.Categorical:
    if is_numeric_column(column) and is_number(level):  # as in x + C(x)
        return column.to_numpy(float, na_value=float(level))
    categorical = pd.Categorical(column.astype(object) if column.isna().all() else column)
    if level not in categorical.categories:
        categorical = categorical.add_categories([level])
    return categorical.fillna(level)


def _list_ordered_columns(factors: Sequence[Node]) -> list[list[str]]:
    """List the sequences of columns that must ascend for each fuzzy input to be valid."""
    chains = []
    for factor in factors:
        if factor.op not in ("bounds", "spreads"):
            continue
        if factor.is_one_cell:
            name = factor.args[0].value
            for side in ("left", "right"):
                chains.append([get_part_column(name, side), get_part_column(name, f"outer_{side}")])
            continue
        inner = factor.args[: factor.value.inner_count]
        outer = factor.args[factor.value.inner_count :]
        if factor.op == "bounds":
            chains.append(_get_chain_columns([*outer[:1], *inner, *outer[1:]]))
        elif outer:
            chains.append(_get_chain_columns([inner[1], outer[0]]))
            chains.append(_get_chain_columns([inner[-1], outer[-1]]))
    return chains


def _get_chain_columns(nodes: Sequence[Node]) -> list[str]:
    # In bounds(log(low), log(high)), the columns have the order of the arguments.
    has_one_function = len({node.op for node in nodes}) == 1
    if has_one_function and all(len(find_column_names([node])) == 1 for node in nodes):
        return list(find_column_names(nodes))
    return list(find_column_names(node for node in nodes if node.op == "column"))


def _restore_order(values: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Move the imputed `values` so that each row ascends."""
    upper_limits = np.fmin.accumulate(observed[:, ::-1], axis=1)[:, ::-1]
    ascending = np.maximum.accumulate(np.fmin(values, upper_limits), axis=1)
    return np.where(np.isnan(observed), ascending, observed)


@dataclass(frozen=True)
class _ColumnSummary:
    """Additive over row blocks. A column is in neither mapping while it has no value."""

    missing_counts: Counter[str]
    level_counts: dict[str, Counter[str]]
    ranges: dict[str, tuple[float, float]]

    def __add__(self, other: _ColumnSummary) -> _ColumnSummary:
        level_counts = self.level_counts | other.level_counts
        for name in self.level_counts.keys() & other.level_counts.keys():
            level_counts[name] = self.level_counts[name] + other.level_counts[name]
        ranges = self.ranges | other.ranges
        for name in self.ranges.keys() & other.ranges.keys():
            ends = self.ranges[name] + other.ranges[name]
            ranges[name] = (min(ends), max(ends))
        return _ColumnSummary(self.missing_counts + other.missing_counts, level_counts, ranges)

    def __radd__(self, zero: int) -> _ColumnSummary:
        return self


def list_imputed_columns(factors: Sequence[Node], cell_kinds: Mapping[str, Kind]) -> list[str]:
    return [
        get_part_column(name, part)
        for name in find_column_names(factors)
        for part in cell_kinds.get(name, CRISP).parts
    ]


def fit_imputation(
    factors: Sequence[Node], cell_kinds: Mapping[str, Kind], sum_over_blocks: SumOverBlocks
) -> Imputation:
    names = list_imputed_columns(factors, cell_kinds)
    coded_factors = [node for node in factors if node.op in ("C", "labels")]
    coded_columns = {node.args[0].value for node in coded_factors if node.args[0].op == "column"}
    summary = sum_over_blocks(partial(_summarize_block, names, coded_columns))
    for name in names:
        if name in summary.level_counts and name in summary.ranges:
            raise make_mixed_type_error(Node("column", value=name, text=name))
        if name not in summary.level_counts and name not in summary.ranges:
            raise InputError(f"Column {name!r} has no value to impute from.", "empty_column")
    # A scale has no such label, and a numeric column no such value.
    restricted_columns = find_column_names(
        node for node in factors if node.op not in ("column", "C")
    )
    fill_levels = {}
    for name, counts in summary.level_counts.items():
        is_numeric = name in coded_columns and Node("column", value=name) in factors
        can_add_level = not (is_numeric or name in restricted_columns)
        if can_add_level and summary.missing_counts[name] >= _MIN_ROWS_FOR_MISSING_LEVEL:
            fill_levels[name] = MISSING_LEVEL
        else:
            fill_levels[name] = max(sorted(counts), key=counts.__getitem__)
    ranges = {name: summary.ranges[name] for name in names if name in summary.ranges}
    missing_counts = {
        name: summary.missing_counts[name]
        for name in find_column_names(factors)
        if summary.missing_counts[name]
    }
    return Imputation(fit_normal_model(ranges, sum_over_blocks), fill_levels, missing_counts)


def _summarize_block(
    names: Sequence[str], coded_columns: Collection[str], block: Table
) -> _ColumnSummary:
    summary = _ColumnSummary(Counter(), {}, {})
    for name in names:
        column = get_column(block.frame, name)
        present = column.dropna()
        summary.missing_counts[name] = len(column) - len(present)
        if len(present) == 0:
            continue
        if is_numeric_column(column) and name not in coded_columns:
            summary.ranges[name] = (float(present.min()), float(present.max()))
        else:
            counts = present.value_counts().items()
            summary.level_counts[name] = Counter({format_cell(cell): n for cell, n in counts if n})
    return summary
