"""Design matrices in which one variable varies, and the others are fixed at medians or modes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.io.table import Table


@dataclass(frozen=True)
class Variables:
    """`build_inputs(name, values, row_mask)` takes its medians and modes from the masked rows."""

    count: int
    numeric: dict[str, np.ndarray]  # each row's values of the numeric variables that vary
    build_inputs: Callable[[str, np.ndarray, np.ndarray], DesignMatrix]


def find_variables(dataset: InMemoryDataset) -> Variables:
    """Return the table's columns, so that x, log(x) and x:z vary together.

    A fuzzy input comes from several columns of the table, which cannot vary independently. With
    one, or without a formula, the variables are the columns of the design matrix.
    """
    inputs = dataset.inputs
    formula = dataset.formula
    if formula is None or inputs.fuzzy:
        indicator_columns = {column for columns in inputs.levels for column in columns}
        columns = {
            name: inputs.matrix.get_column(index)
            for index, name in enumerate(inputs.names)
            if index not in indicator_columns
        }
        build_inputs = partial(_build_from_design_matrix, inputs)
        return Variables(len(inputs.names), _drop_constant(columns), build_inputs)
    frame = formula.prepare_inputs(dataset.table).frame
    columns = {
        name: frame[name].to_numpy(float)
        for name in formula.input_columns
        if name not in formula.text_columns and pd.api.types.is_numeric_dtype(frame[name])
    }
    build_inputs = partial(_build_from_table, dataset)
    return Variables(len(formula.input_columns), _drop_constant(columns), build_inputs)


def _drop_constant(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values for name, values in columns.items() if np.ptp(values)}


def _build_from_table(
    dataset: InMemoryDataset, name: str, values: np.ndarray, row_mask: np.ndarray
) -> DesignMatrix:
    formula = dataset.formula
    assert formula is not None
    frame = formula.prepare_inputs(dataset.table).frame
    columns = {}
    for column_name in formula.input_columns:
        cells = frame[column_name][row_mask]
        if column_name in formula.text_columns or isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells[cells == cells.mode().iloc[0]]
        # The lower median is an observed value, so the formula may also use it as a category.
        median_index = cells.argsort().iloc[(len(cells) - 1) // 2]
        columns[column_name] = cells.array[np.full(len(values), median_index)]
    table = Table(pd.DataFrame(columns | {name: values}))
    return formula.build_design_matrix(table, unseen="average")


def _build_from_design_matrix(
    inputs: DesignMatrix, name: str, values: np.ndarray, row_mask: np.ndarray
) -> DesignMatrix:
    selected = inputs[row_mask].values
    matrix = np.tile(np.median(selected, axis=0), (len(values), 1))
    for columns in map(list, inputs.levels):  # the medians of indicators could all be 0
        matrix[:, columns] = selected[:, columns].mean(axis=0)
    matrix[:, inputs.names.index(name)] = values
    fuzzy = {}
    for column, numbers in inputs.fuzzy.items():
        median_parts = np.median(numbers.parts[:, row_mask], axis=1, keepdims=True)
        parts = np.tile(median_parts, len(values))
        parts[0] = matrix[:, column]
        fuzzy[column] = FuzzyArray(parts, numbers.kind)
    return inputs.with_values(matrix, fuzzy=fuzzy)
