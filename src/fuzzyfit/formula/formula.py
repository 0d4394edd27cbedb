"""The formula as a transformer that can be refitted in each fold and stored as JSON."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError, Message, Option
from fuzzyfit.formula.cell_kinds import convert_cell_kinds, find_cell_forms
from fuzzyfit.formula.evaluator import UNSEEN_CODE, Evaluator, find_missing_rows
from fuzzyfit.formula.expressions import (
    DATE_FUNCTIONS,
    FUZZY_FUNCTIONS,
    Node,
    find_column_names,
    find_source_columns,
    has_ambiguous_pi,
)
from fuzzyfit.formula.lags import add_lag_columns
from fuzzyfit.formula.learned import LearnedState, fit_state, prepare_inputs
from fuzzyfit.formula.linguistic_scale import LinguisticScale
from fuzzyfit.formula.naming import derive_response_name, derive_response_unit
from fuzzyfit.formula.parser import parse_formula
from fuzzyfit.formula.response import check_open_brackets, check_response, tabulate_predictions
from fuzzyfit.formula.terms import (
    ColumnLayout,
    TermInfo,
    build_layout,
    check_column_count,
    evaluate_terms,
    expand_terms,
)
from fuzzyfit.formula.transforms import SumOverBlocks
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.reading.cells import get_cell_kind
from fuzzyfit.io.table import ReadOptions, Table
lazy from fuzzyfit.formula.state import dump_formula, validate_formula
lazy from fuzzyfit.formula.symbolic import SymbolicFormula, express_terms

MISSING_ACTIONS = ("drop", "impute")


class Formula:
    """A parsed and validated formula. It is immutable: `fit` returns a copy.

    Parameters
    ----------
    text : str
        The formula, such as "spreads(cec, error) ~ sand + soil".
    scale : dict, DataFrame or path, optional
        The fuzzy number of each label. Required if, and only if, `text` uses labels(...).
    reading : ReadOptions, optional
        The encoding and the decimal mark of `scale`, if it is a path.
    groups, time : str, optional
        The columns that lag(...) follows: `time` orders the rows of each group.
    missing : {"drop", "impute"}, default "drop"
        Whether a row with a missing input is incomplete, or has that input imputed.
    name, unit : str, optional
        The display name and the unit of the response. By default they come from its headers.
    pi_is_column : bool, default False
        Whether a bare `pi` always names a column, as in the model files of format 1.

    Attributes
    ----------
    text : str
    scale : LinguisticScale or None
    intercept : bool
        Whether the model has an intercept. The design matrix never has a column for it.
    response_label : str
        The name of the response's centre, from which predicted columns are named.
    response_name : str
        The display name of the response, such as "M1" for bounds(M1_low, M1_high).
    response_columns, input_columns : tuple of str
        The columns of `Table.frame` that each side reads. A lag is a column, such as "lag(x, 1)".
    columns : tuple of str
        The columns that the user's table must have.
    has_lags : bool
    """

    _layout: ColumnLayout  # set by a fit

    def __init__(
        self,
        text: str,
        scale: Any = None,
        reading: ReadOptions | None = None,
        *,
        groups: str | None = None,
        time: str | None = None,
        missing: str = "drop",
        name: str | None = None,
        unit: str | None = None,
        pi_is_column: bool = False,
    ) -> None:
        if missing not in MISSING_ACTIONS:
            raise InputError(
                t"The value of {Option('missing')} must be 'drop' or 'impute', not {missing!r}.",
                "invalid_missing_action",
                option="missing",
                choices=MISSING_ACTIONS,
            )
        self.groups = groups
        self.time = time
        self.missing = missing
        self._response, rhs = parse_formula(text, pi_is_column)
        self._pi_is_column = pi_is_column
        check_response(self._response)
        self._terms, self.intercept = expand_terms(rhs)
        check_column_count(self._terms, {})
        self._factors = tuple(dict.fromkeys(factor for term in self._terms for factor in term))
        self._variables = (self._response, *self._factors)
        self._learned: LearnedState | None = None
        self._name_override = _check_text_option("name", name)
        self._unit_override = _check_text_option("unit", unit)
        self._cell_forms = find_cell_forms(self._variables)
        self.text = text
        self.response_label = self._response.short_name
        self.response_name = name or derive_response_name(self._response)
        self.response_columns = find_column_names([self._response])
        self.input_columns = find_column_names(self._factors)
        self.has_lags = any(node.lag for root in self._variables for node in root.walk())
        if self.has_lags:
            self._check_series_columns()
        self.columns = self._list_source_columns(self._variables)
        self.scale = self._load_scale(scale, reading)

    def _check_series_columns(self) -> None:
        if not isinstance(self.time, str):
            raise InputError(
                t"lag() needs the order of the rows. Pass {Option('time')} with the name of the "
                t"column of dates or times, and {Option('groups')} if there are several series.",
                "lag_without_time",
                option="time",
            )
        if not isinstance(self.groups, str | None):
            raise InputError(t"With lag(), {Option('groups')} must be the name of a column.")

    def _list_source_columns(self, roots: Sequence[Node]) -> tuple[str, ...]:
        names = list(find_source_columns(roots))
        if any(node.lag for root in roots for node in root.walk()):
            names += [name for name in (self.time, self.groups) if name is not None]
        return tuple(dict.fromkeys(names))

    def _load_scale(self, source: Any, read_options: ReadOptions | None) -> LinguisticScale | None:
        label_calls = [node for node in self._variables if node.op == "labels"]
        if source is None:
            if label_calls:
                raise InputError(
                    t"{label_calls[0].text} needs a scale that maps each label to a fuzzy number. "
                    t"Pass {Option('scale')}."
                )
            return None
        if not label_calls:
            raise InputError(
                t"{Option('scale')} is given, but the formula has no labels(...) to use it."
            )
        return LinguisticScale.from_source(source, read_options)

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    @property
    def response_unit(self) -> str:
        """The unit of the response, or ""."""
        if self._unit_override is not None:
            return self._unit_override
        learned_unit = "" if self._learned is None else self._learned.unit
        return learned_unit or derive_response_unit(self._response, {})

    @property
    def response_title(self) -> str:
        """The name with the unit, such as "CEC (cmol/kg)", for an axis or a heading."""
        unit = self.response_unit
        return f"{self.response_name} ({unit})" if unit else self.response_name

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        """The columns known to be numeric. Before a fit, the type of a bare name is unknown."""
        return find_column_names(self._list_numeric_variables())

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns known to hold labels or categorical levels, and never used as numbers."""
        return find_column_names(self._list_text_variables())

    @property
    def date_columns(self) -> frozenset[str]:
        """The table columns known to hold dates."""
        nodes = (node for root in self._variables for node in root.walk())
        names = frozenset(find_source_columns(node for node in nodes if node.op in DATE_FUNCTIONS))
        return names if self._learned is None else names | self._learned.transforms.date_columns

    def _list_numeric_variables(self) -> list[Node]:
        nodes = [node for node in self._variables if not self._is_text_variable(node)]
        return [node for node in nodes if self._learned is not None or node.op != "column"]

    def _list_text_variables(self) -> list[Node]:
        # Before a fit, x may still be numeric in "x + C(x)".
        excluded = find_source_columns(
            node for node in self._variables if not self._is_text_variable(node)
        )
        candidates = filter(self._is_text_variable, self._variables)
        return [node for node in candidates if find_source_columns([node])[0] not in excluded]

    def _is_text_variable(self, node: Node) -> bool:
        if node.op in ("C", "labels"):
            return node.args[0].op == "column"
        return self._learned is not None and node in self._learned.transforms.levels

    @property
    def is_stateful(self) -> bool:
        """Whether a fit on other rows could give a different design matrix."""
        return bool(self._get_learned().transforms.levels) or self.has_learned_constants

    @property
    def has_learned_constants(self) -> bool:
        """Whether a transform or an imputed value depends on the training rows."""
        if self._learned is None:
            return False
        return bool(self._learned.transforms.constants or self.get_imputed_counts())

    def _get_learned(self) -> LearnedState:
        if self._learned is None:
            raise InputError("The formula has not been fitted.")
        return self._learned

    def get_terms(self) -> tuple[TermInfo, ...]:
        """Describe each term, with its columns in the design matrix and in the table."""
        self._get_learned()  # raises if the formula is not fitted
        return self._layout.terms

    def get_input_levels(self) -> dict[str, tuple[str, ...]]:
        """Return the values that each categorical input column may take, by its name."""
        levels = self._get_learned().transforms.levels
        input_levels = {}
        for factor in self._factors:
            if factor.op == "labels" and self.scale is not None:
                input_levels[factor.args[0].display_name] = tuple(self.scale.labels)
            elif factor in levels and self._is_text_variable(factor):
                input_levels[find_column_names([factor])[0]] = levels[factor]
        return input_levels

    def get_implied_limits(self) -> tuple[float, float] | None:
        """Return the support of the response's scale of words, or None if it has no finite end."""
        if self.scale is None or self._response.op != "labels":
            return None
        low, high = self.scale.numbers.cut(0, outer=True)
        limits = (float(low.min()), float(high.max()))
        return limits if np.isfinite(limits).any() else None

    def _list_required_columns(self, response: bool) -> list[str]:
        names = list(self.response_columns) if response else []
        if self.missing == "drop":
            names += self.input_columns
        return list(dict.fromkeys(names))

    def find_complete_rows(self, table: Table, response: bool = True) -> np.ndarray:
        """Return a mask of the rows with no missing value, other than inputs that are imputed.

        `response=False` checks only inputs.
        """
        return ~find_missing_rows(table, self._list_required_columns(response))

    def count_missing_values(self, table: Table, response: bool = True) -> dict[str, int]:
        """Count the values that make rows incomplete, by column, from the most to the fewest."""
        names = self._list_required_columns(response)
        counts = {name: int(find_missing_rows(table, [name]).sum()) for name in names}
        ranked_names = sorted(names, key=lambda name: -counts[name])
        return {name: counts[name] for name in ranked_names if counts[name]}

    def get_imputed_counts(self) -> dict[str, int]:
        """Return the number of training values that were imputed, by column."""
        imputation = self._get_learned().imputation
        return {} if imputation is None else dict(imputation.missing_counts)

    def describe_imputation(self) -> Message | None:
        """Return a note on the imputed training values, or None if there were none."""
        imputation = self._get_learned().imputation
        return None if imputation is None else imputation.describe_training_values()

    def fit(self, table: Table) -> Formula:
        """Return a copy with the levels, constants and imputation learned from `table`."""
        learned = self._fit_state(lambda function: function(table), table.frame, table.date_columns)
        headers = {
            note.values["column"]: note.values["header_name"]
            for note in table.notes
            if isinstance(note, Message) and note.code == "column_matched"
        }
        unit = derive_response_unit(self._response, headers)
        return self._copy_with_state(replace(learned, unit=unit))

    def fit_blocks(
        self, sum_over_blocks: SumOverBlocks, sample: pd.DataFrame | None = None
    ) -> Formula:
        """As `fit`, for a table in blocks.

        `sum_over_blocks(function)` sums `function(block)` over the blocks. `sample` is a frame
        with the table's column types, and may be empty. With it, numeric columns need no pass.
        Give no `sample` if a column holds dates.
        """
        self.check_blockwise()
        return self._copy_with_state(self._fit_state(sum_over_blocks, sample))

    def check_blockwise(self) -> None:
        """Raise if a row's inputs depend on other rows, which another partition may hold."""
        if self.has_lags:
            raise InputError(
                "lag() needs each series in memory, so it cannot run on Dask. Use a single table, "
                "or add the lagged columns to the files.",
                "not_blockwise",
            )

    def _fit_state(
        self,
        sum_over_blocks: SumOverBlocks,
        sample: pd.DataFrame | None,
        known_dates: frozenset[str] = frozenset(),
    ) -> LearnedState:
        learned = fit_state(
            self._response,
            self._factors,
            sum_over_blocks,
            sample,
            impute=self.missing == "impute",
            check_identifiers=self._learned is None,  # a fold has fewer rows per level
        )
        date_columns = (learned.transforms.date_columns | known_dates) & set(self.columns)
        return replace(learned, transforms=replace(learned.transforms, date_columns=date_columns))

    def _copy_with_state(self, learned: LearnedState) -> Formula:
        check_column_count(self._terms, learned.transforms.levels)
        fitted = copy(self)
        fitted._learned = learned
        fitted._layout = build_layout(self._terms, learned.transforms.levels)
        return fitted

    def read_table(
        self,
        data: Any,
        options: ReadOptions,
        *,
        for_prediction: bool = False,
        numeric: Sequence[str] = (),
        categorical: Sequence[str] = (),
        time: str | None = None,
    ) -> Table:
        """Read the columns that this formula uses, and the further ones that are named.

        For prediction, the response is not read, and every column is also kept as it was typed.
        The column `time` is read as numbers, or as dates in days since 1970-01-01.
        """
        roots = self._factors if for_prediction else self._variables
        lags = {node.value: node.lag for root in roots for node in root.walk() if node.lag}
        times = [name for name in (time, self.time if lags else None) if name is not None]
        own_columns = find_source_columns(roots)
        names = list(
            dict.fromkeys([*self._list_source_columns(roots), *numeric, *categorical, *times])
        )
        further_text = [name for name in names if name not in own_columns]
        table = read_table(
            data,
            names,
            options,
            text=[*find_source_columns(self._list_text_variables()), *further_text],
            numeric=[*find_source_columns(self._list_numeric_variables()), *numeric, *times],
            dates=self.date_columns,
            allow_dates=self._list_date_candidates(times),
            cells={name: form for name, form in self._cell_forms.items() if name in own_columns},
            constants=["pi"] if any(map(has_ambiguous_pi, roots)) else [],
            keep_original=for_prediction,
        )
        if lags:
            assert self.time is not None
            table = add_lag_columns(table, lags, self.time, self.groups)
        if not for_prediction:
            check_open_brackets(self._response, table)
        return table

    def _list_date_candidates(self, times: Iterable[str]) -> set[str]:
        """List the columns that may hold dates. After a fit, an input keeps its type."""
        inputs = set(find_source_columns(self._factors))
        if self._learned is not None:
            return set(times) - (inputs - set(self.text_columns))
        return (inputs - set(find_source_columns([self._response]))) | set(times)

    def prepare_inputs(self, table: Table) -> Table:
        """Return `table` as the terms read it: with missing inputs imputed, if that applies."""
        learned = self._get_learned()
        table = self._add_empty_lag_columns(table)
        return prepare_inputs(self._factors, learned.cell_kinds, learned.imputation, table)

    def _add_empty_lag_columns(self, table: Table) -> Table:
        """A table without rows, from which a schema is inferred, needs only `columns`."""
        if len(table.frame) or not self.has_lags:
            return table
        return replace(table, frame=table.frame.reindex(columns=find_column_names(self._variables)))

    def build_design_matrix(
        self, table: Table, *, unseen: Literal["error", "average"] = "error"
    ) -> DesignMatrix:
        """Return the design matrix, with NaN throughout each row that has a missing input.

        With unseen="average", a level that is not in the training data gets equal weight on every
        known level.
        """
        if unseen not in ("error", "average"):
            raise InputError(f'unseen must be "error" or "average", not {unseen!r}.')
        levels = self._get_learned().transforms.levels
        evaluator = self._create_input_evaluator(table)
        allow_unseen = unseen == "average"
        inputs = evaluate_terms(
            self._terms, levels, self._layout, self.scale, evaluator, allow_unseen
        )
        return replace(inputs, terms={term.label: term.columns for term in self.get_terms()})

    def express_inputs(self) -> SymbolicFormula:
        """Return the arithmetic of `build_design_matrix`, for the calculator."""
        learned = self._get_learned()
        return express_terms(
            self._terms, learned.transforms, self.scale, learned.cell_kinds, self.date_columns
        )

    def find_unseen_levels(self, table: Table) -> np.ndarray:
        """Return a mask of the complete rows with a level that is not in the training data."""
        evaluator = self._create_input_evaluator(table)
        unseen_mask = np.zeros(len(table.frame), dtype=bool)
        for factor, levels in self._get_learned().transforms.levels.items():
            codes = evaluator.encode_levels(factor, levels, allow_unseen=True)
            unseen_mask |= codes == UNSEEN_CODE
        return unseen_mask

    def _create_input_evaluator(self, table: Table) -> Evaluator:
        table = self.prepare_inputs(table)
        missing_mask = find_missing_rows(table, self.input_columns)
        return Evaluator(table, missing_mask, self._get_learned().transforms.constants)

    def build_response(self, table: Table) -> FuzzyArray:
        """Evaluate the left-hand side, with NaN where it has a missing value. It needs no fit."""
        table = self._add_empty_lag_columns(table)
        if self._learned is not None and self._response.is_one_cell:
            (name,) = self.response_columns
            kind = self._learned.cell_kinds[name].join(get_cell_kind(table.frame, name))
            table = convert_cell_kinds(table, {name: kind}, [name])
        evaluator = Evaluator(table, find_missing_rows(table, self.response_columns), {})
        if self._response.op in FUZZY_FUNCTIONS:
            return evaluator.evaluate_fuzzy(self._response, self.scale)
        return FuzzyArray.of(evaluator.evaluate_with_nan(self._response))

    def build_prediction_frame(self, predicted: FuzzyArray, *, full: bool = False) -> pd.DataFrame:
        """Return `predicted` in the form of the left-hand side, in columns named *_predicted.

        A symmetric spread in the formula is one column, unless the predicted sides differ. With
        `full` the columns depend only on the kind, so that they are the same for every block.
        """
        return tabulate_predictions(self._response, self.scale, FuzzyArray.of(predicted), full)

    def to_state(self) -> dict[str, Any]:
        """Return the formula as JSON values."""
        return dump_formula(
            self.text,
            self.scale,
            self._learned,
            groups=self.groups if self.has_lags else None,
            time=self.time if self.has_lags else None,
            missing=self.missing,
            name=self._name_override,
            unit=self._unit_override,
            pi_is_column=self._pi_is_column,
        )

    @classmethod
    def from_state(cls, state: Any) -> Formula:
        """Invert `to_state`. An invalid `state` raises InputError."""
        stored = validate_formula(state)
        formula = cls(
            stored.text,
            stored.load_scale(),
            groups=stored.groups,
            time=stored.time,
            missing=stored.missing,
            name=stored.name,
            unit=stored.unit,
            pi_is_column=stored.pi_is_column,
        )
        learned = stored.load_learned_state(formula._response, formula._factors)
        return formula if learned is None else formula._copy_with_state(learned)


def _check_text_option(option_name: str, value: str | None) -> str | None:
    if not isinstance(value, str | None):
        raise InputError(t"{Option(option_name)} must be a string, not {type(value).__name__}.")
    return value
