"""The predicted number along one input, while the others keep their values in real rows.

Where inputs are correlated, most combinations of them never occur, and a prediction there can be
absurd. So only rows whose other inputs suggest a typical value of this one are used, and the input
moves only over the values that it has in those rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fuzzyfit.analysis.importance import InputProjection, list_dependent_columns
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, suggest_name, suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import ResultTable
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS, get_stored_index
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.limits import clip_to_limits
from fuzzyfit.summary.notation import PART_LABELS
from fuzzyfit.summary.sections import to_records

N_GRID_POINTS = 50
MAX_EXAMINED_ROWS = 5_000
MAX_AVERAGED_ROWS = 200
MIN_REFERENCE_ROWS = 10
# How far the other inputs may shift this one's expected value, in its residual deviations.
MAX_EXPECTED_SHIFT = 0.5


@dataclass(frozen=True)
class Effect:
    """`predictions` belong to `grid`. `reference` has the rows that were used, with `values`."""

    name: str
    grid: pd.Index
    predictions: FuzzyArray
    is_categorical: bool
    reference: InMemoryDataset
    values: np.ndarray
    is_restricted: bool  # whether correlated inputs left rows out

    def to_frame(self) -> pd.DataFrame:
        return self.predictions.to_frame().set_axis(self.grid)


@dataclass(frozen=True)
class EffectInput:
    """An input that can move: a column of the table, or else one of the design matrix."""

    name: str
    term_labels: tuple[str, ...]
    design_columns: list[int]
    is_table_column: bool


def list_effect_inputs(formula: Formula, inputs: DesignMatrix) -> dict[str, EffectInput]:
    """A table column moves x, log(x) and x:z together. A fuzzy input moves by its centre."""
    terms = formula.get_terms()
    effect_inputs = {}
    for name in formula.input_columns:
        readers = [term for term in terms if name in term.table_columns]
        if readers and all(term.is_rowwise for term in readers):
            labels = tuple(term.label for term in readers)
            columns = list_dependent_columns(terms, (name,))
            effect_inputs[name] = EffectInput(name, labels, columns, True)
    for term in terms:
        if len(term.columns) == 1 and not set(term.table_columns) <= effect_inputs.keys():
            name = inputs.names[term.columns[0]]
            effect_inputs[name] = EffectInput(name, (term.label,), list(term.columns), False)
    return effect_inputs


def estimate_effect(fitted: FuzzyRegressor, dataset: InMemoryDataset, name: str) -> Effect:
    """`name` is a column of the table, or the label of a term that has only one input."""
    formula = dataset.formula
    assert formula is not None
    dataset = dataset.drop_zero_weight()
    if len(dataset) > MAX_EXAMINED_ROWS:
        rng = np.random.default_rng(0)
        dataset = dataset[np.sort(rng.choice(len(dataset), MAX_EXAMINED_ROWS, replace=False))]
    effect_input = _find_effect_input(dataset, name)
    values = _get_values(dataset, effect_input)
    is_categorical = _is_categorical(dataset, effect_input)
    if is_categorical and len(effect_input.design_columns) > MAX_COLUMNS:
        raise InputError(
            f"{effect_input.name} has too many levels for a table of effects; the limit is "
            f"{MAX_COLUMNS}. Read its coefficients, or predict the levels of interest.",
            "too_many_levels",
        )
    mask = _find_reference_rows(dataset, effect_input, values, is_categorical)
    if is_categorical:
        grid = pd.Index(pd.Series(values).dropna().drop_duplicates().sort_values())
    else:
        grid = pd.Index(_make_grid(values[mask].to_numpy(float)))
    reference = dataset[mask]
    averaged = reference[np.random.default_rng(0).permutation(len(reference))[:MAX_AVERAGED_ROWS]]
    move = _make_mover(averaged, effect_input)
    means = []
    for value in grid:
        with suppress_fit_warnings():
            predicted = clip_to_limits(fitted.predict_fuzzy(move(value)), dataset.options.limits)
        means.append(np.average(predicted.parts, axis=1, weights=averaged.weights))
    predictions = FuzzyArray(np.array(means).T, predicted.kind)
    grid = grid.rename(effect_input.name)
    if effect_input.name in formula.date_columns:
        grid = pd.to_datetime(grid, unit="D")
    return Effect(
        effect_input.name,
        grid,
        predictions,
        is_categorical,
        reference,
        values[mask].to_numpy(),
        not mask.all(),
    )


def build_effect_table(effect: pd.DataFrame) -> ResultTable:
    """Tabulate every level of a category, or eight points of a curve."""
    if effect.index.dtype.kind in "fM" and len(effect) == N_GRID_POINTS:
        effect = effect.iloc[:: (N_GRID_POINTS - 1) // 7]
    name = str(effect.index.name)
    labels = PART_LABELS | {"value": name}
    return ResultTable(
        f"effect_of_{name}", f"Effect of {name}", to_records(effect, "value"), labels
    )


def _find_effect_input(dataset: InMemoryDataset, name: str) -> EffectInput:
    assert dataset.formula is not None
    effect_inputs = list_effect_inputs(dataset.formula, dataset.inputs)
    if name in effect_inputs:
        return effect_inputs[name]
    terms = dataset.formula.get_terms()
    labels = {term.label for term in terms if name == term.label or name in term.table_columns}
    matches = [item for item in effect_inputs.values() if labels & set(item.term_labels)]
    if len(matches) != 1:
        hint = suggest_name(name, effect_inputs) if effect_inputs else ""
        raise InputError(f"The model has no single input {name!r}. {hint}".rstrip())
    return matches[0]


def _get_values(dataset: InMemoryDataset, effect_input: EffectInput) -> pd.Series:
    if effect_input.is_table_column:
        assert dataset.formula is not None
        return dataset.formula.prepare_inputs(dataset.table).frame[effect_input.name]
    return pd.Series(dataset.inputs.matrix.get_column(effect_input.design_columns[0]))


def _is_categorical(dataset: InMemoryDataset, effect_input: EffectInput) -> bool:
    assert dataset.formula is not None
    return effect_input.is_table_column and effect_input.name in dataset.formula.text_columns


def _find_reference_rows(
    dataset: InMemoryDataset, effect_input: EffectInput, values: pd.Series, is_categorical: bool
) -> np.ndarray:
    is_present = values.notna().to_numpy()
    if is_categorical:
        return is_present
    matrix = dataset.inputs.matrix
    others = matrix.select_columns(np.setdiff1d(matrix.narrow_columns, effect_input.design_columns))
    candidates = np.column_stack([values.to_numpy(float), others])
    projection = InputProjection.fit(candidates)
    standardized = projection.standardize(candidates)
    expected = (standardized @ projection.solve([0]))[:, 0]
    # Independent inputs predict a little by chance, so shrink as the adjusted R² does.
    explained = expected.var()
    residual_variance = max(standardized[:, 0].var() - explained, 0.0)
    by_chance = 3 * others.shape[1] / max(len(values) - others.shape[1] - 1, 1) * residual_variance
    if explained <= by_chance + MAX_EXPECTED_SHIFT**2 * residual_variance:
        return is_present
    shifts = np.where(
        is_present, np.abs(expected - np.quantile(expected, 0.5, method="lower")), np.inf
    )
    n_rows = min(MIN_REFERENCE_ROWS, int(is_present.sum()))
    return shifts <= max(
        MAX_EXPECTED_SHIFT * np.sqrt(residual_variance), np.sort(shifts)[n_rows - 1]
    )


def _make_grid(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    if len(distinct) <= N_GRID_POINTS // 2:  # the formula may be undefined between them
        return distinct
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    return np.linspace(low, high, N_GRID_POINTS)


def _make_mover(
    dataset: InMemoryDataset, effect_input: EffectInput
) -> Callable[[object], DesignMatrix]:
    """Return a function from a value of the input to these rows' design matrix."""

    def move_table_column(value: object) -> DesignMatrix:
        assert dataset.formula is not None
        frame = dataset.table.frame.copy(deep=False)
        column = frame[effect_input.name]
        dtype = column.dtype if isinstance(column.dtype, pd.CategoricalDtype) else None
        frame[effect_input.name] = pd.Series(value, frame.index, dtype)
        table = replace(dataset.table, frame=frame)
        return dataset.formula.build_design_matrix(table, unseen="average")

    def move_design_column(value: object) -> DesignMatrix:
        inputs = dataset.inputs
        (column,) = effect_input.design_columns
        index = get_stored_index(inputs.coded, column)
        stored = inputs.stored.copy()
        stored[:, index] = value
        fuzzy = dict(inputs.fuzzy)
        if column in fuzzy:
            parts = np.vstack([stored[:, index], fuzzy[column].parts[1:]])
            fuzzy[column] = FuzzyArray(parts, fuzzy[column].kind)
        return replace(inputs, stored=stored, fuzzy=fuzzy)

    return move_table_column if effect_input.is_table_column else move_design_column
