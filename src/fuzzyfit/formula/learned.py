"""Everything that a formula learns from its training rows, in the order of learning."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from fuzzyfit.formula.cell_kinds import convert_cell_kinds, fit_cell_kinds
from fuzzyfit.formula.expressions import Node, find_cell_columns, find_column_names
from fuzzyfit.formula.imputation import Imputation, fit_imputation
from fuzzyfit.formula.transforms import SumOverBlocks, TransformState, fit_transforms
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.io.table import Table


@dataclass(frozen=True)
class LearnedState:
    transforms: TransformState
    cell_kinds: Mapping[str, Kind]  # by one-cell column
    imputation: Imputation | None
    unit: str = ""  # of the response, from its headers


def prepare_inputs(
    factors: Sequence[Node],
    cell_kinds: Mapping[str, Kind],
    imputation: Imputation | None,
    table: Table,
) -> Table:
    """Return `table` with its inputs in the fitted kinds, and imputed if that applies."""
    table = convert_cell_kinds(table, cell_kinds, find_cell_columns(factors))
    return table if imputation is None else imputation.fill_table(table, factors)


def fit_state(
    response: Node,
    factors: Sequence[Node],
    sum_over_blocks: SumOverBlocks,
    sample: pd.DataFrame | None,
    *,
    impute: bool,
    check_identifiers: bool,
) -> LearnedState:
    cell_kinds = fit_cell_kinds(find_cell_columns([response, *factors]), sum_over_blocks)

    def sum_prepared(imputation: Imputation | None, function: Callable[[Table], Any]) -> Any:
        prepare = partial(prepare_inputs, factors, cell_kinds, imputation)
        return sum_over_blocks(partial(_apply_after, prepare, function))

    imputation = None
    if impute:
        imputation = fit_imputation(factors, cell_kinds, partial(sum_prepared, None))
    columns = find_column_names([response, *factors])
    transforms = fit_transforms(
        factors, columns, partial(sum_prepared, imputation), sample, check_identifiers
    )
    return LearnedState(transforms, cell_kinds, imputation)


def _apply_after(
    prepare: Callable[[Table], Table], function: Callable[[Table], Any], block: Table
) -> Any:
    return function(prepare(block))
