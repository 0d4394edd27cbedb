"""The kinds of one-cell columns. A fit fixes them, so that every block of rows has the same."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fuzzyfit.errors import InputError, RowError
from fuzzyfit.formula.expressions import Node, find_source_columns
from fuzzyfit.formula.transforms import SumOverBlocks
from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.io.reading.cells import get_cell_kind, get_cell_numbers, split_into_columns
from fuzzyfit.io.table import Table


@dataclass(frozen=True)
class _BlockKinds:
    kinds: dict[str, Kind]

    def __add__(self, other: _BlockKinds) -> _BlockKinds:
        return _BlockKinds(
            {name: kind.join(other.kinds[name]) for name, kind in self.kinds.items()}
        )

    def __radd__(self, zero: int) -> _BlockKinds:
        return self


def find_cell_forms(variables: Sequence[Node]) -> dict[str, str]:
    """Map each one-cell table column to "bounds" or "spreads". It can have no other use."""
    forms = {find_source_columns([node])[0]: node.op for node in variables if node.is_one_cell}
    for node in variables:
        for name in find_source_columns([node]):
            if name in forms and not (node.is_one_cell and node.op == forms[name]):
                raise InputError(
                    f"Column {name!r} holds fuzzy numbers for {forms[name]}(), so it cannot also "
                    f"be used in {node.text}."
                )
    return forms


def fit_cell_kinds(names: Sequence[str], sum_over_blocks: SumOverBlocks) -> dict[str, Kind]:
    return sum_over_blocks(partial(_get_block_kinds, names)).kinds if names else {}


def _get_block_kinds(names: Sequence[str], block: Table) -> _BlockKinds:
    return _BlockKinds({name: get_cell_kind(block.frame, name) for name in names})


def convert_cell_kinds(table: Table, kinds: Mapping[str, Kind], names: Collection[str]) -> Table:
    """Store the one-cell columns among `names` as `kinds`. Raise if a number would change."""
    frame = table.frame
    for name, kind in kinds.items():
        if name not in names or get_cell_kind(frame, name) == kind:
            continue
        numbers = get_cell_numbers(frame, name)
        converted = numbers.promote(kind)
        common_kind = kind.join(numbers.kind)
        difference = converted.promote(common_kind).parts - numbers.promote(common_kind).parts
        changed_mask = (np.abs(difference) > 0).any(axis=0)
        if changed_mask.any():
            row_index = int(changed_mask.argmax())
            problem = f"{name} has a more general form than in the training data ({kind})"
            raise RowError(row_index, problem, location=table.locate_row(row_index))
        frame = frame.drop(columns=list(split_into_columns(name, numbers)))
        frame = frame.assign(**split_into_columns(name, converted))
    return table if frame is table.frame else replace(table, frame=frame)
