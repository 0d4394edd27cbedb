"""An adaptive neuro-fuzzy inference system: fuzzy rules with linear consequents."""

from typing import Any, NamedTuple

import numpy as np

from fuzzyfit.errors import InputError, Message, emit_warning
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities, RuleModel
from fuzzyfit.estimators.builtin import BuiltinRegressor
from fuzzyfit.estimators.description import Cell, Description, Equation, Fact, ResultTable
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.anfis.basis import MAX_RULES, MAX_SETS, SetCounts
from fuzzyfit.solvers.anfis.likelihood_fit import SearchOptions, fit_by_likelihood
from fuzzyfit.solvers.anfis.link import LogLink
from fuzzyfit.solvers.anfis.step_fit import fit_by_steps
from fuzzyfit.solvers.anfis.subsample import Subsample, draw_subsample
from fuzzyfit.solvers.sources import BlockSource
lazy from fuzzyfit.estimators.state.anfis import RuleBaseState, dump_rule_base
lazy from fuzzyfit.estimators.symbolic import express_rules
lazy from fuzzyfit.fuzzy.symbolic import SymbolicInputs, SymbolicNumber, Vector, apply, store

TITLES = {"likelihood": "ANFIS", "step": "ANFIS, trained by steps"}
LINKS = ("auto", "identity")
SET_LABELS = {
    2: ("low", "high"),
    3: ("low", "medium", "high"),
    4: ("very low", "low", "high", "very high"),
    5: ("very low", "low", "medium", "high", "very high"),
    6: ("very low", "low", "fairly low", "fairly high", "high", "very high"),
    7: ("very low", "low", "fairly low", "medium", "fairly high", "high", "very high"),
}


class _LabeledSet(NamedTuple):
    """A Gaussian membership function in its input's original units."""

    set_index: int
    input_name: str
    label: str
    center: float
    width: float


class ANFISRegressor(BuiltinRegressor):
    """An adaptive neuro-fuzzy inference system (ANFIS) with first-order Takagi-Sugeno rules.

    Each rule, such as "IF sand is low AND om is high", has a linear model. The prediction is their
    average, weighted by the rules' firing strengths.

    Parameters
    ----------
    training : {"likelihood", "step"}, default="likelihood"
        "likelihood" penalises each rule's deviation from a shared linear model, and selects the
        rules, sets and penalty by marginal likelihood. "step" is the published algorithm.
    n_sets : "auto", int or list of int, default="auto"
        The number of fuzzy sets of every numeric input, or one number for each column of X.
    max_rules : int, default=64
        The maximum number of rules, up to 256.
    link : {"auto", "identity"}, default="auto"
        With "auto", the rules of `training="likelihood"` give log(centre + shift), and the widths
        divided by (centre + shift), if that clearly lowers the held-out distance.
    fit_intercept : bool, default=True
        Whether the linear models have intercepts.
    random_state : int, Generator, RandomState or None, default=0
        The seed for the subsample and the clustering.

    Attributes
    ----------
    rules_ : tuple of Equation
        The condition and the coefficients of each rule.
    sets_ : dict of str to list of (str, float, float)
        For each input in a condition, the (label, centre, width) of its sets, in increasing order.
        The membership is exp(-((x - centre) / width)²).
    log_shift_ : float or None
        The shift if the rules are on the log scale, and otherwise None.
    ranges_ : ndarray of shape (2, n_features)
        The minimum and the maximum of each input in the training data.

    Examples
    --------
    >>> import numpy as np
    >>> import fuzzyfit as ff
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> y = ff.FuzzyArray.from_spreads(np.sin(X[:, 0]), 0.5)
    >>> model = ff.ANFISRegressor(n_sets=3).fit(X, y)
    >>> [rule.condition for rule in model.rules_]
    [(('x0', 'low'),), (('x0', 'medium'),), (('x0', 'high'),)]
    >>> model.predict([[1.5]]).center.round(1).tolist()
    [1.0]
    """

    def __init__(
        self,
        *,
        training: str = "likelihood",
        n_sets: Any = "auto",
        max_rules: int = 64,
        link: str = "auto",
        fit_intercept: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.training = training
        self.n_sets = n_sets
        self.max_rules = max_rules
        self.link = link
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def get_rule_model(self) -> RuleModel:
        return self

    def _get_capabilities(self) -> Capabilities:
        refusal = (
            "ANFIS has no fixed coefficients to give intervals for: its rules change with each "
            "resample. Use prediction intervals, or a linear method."
        )
        return Capabilities(blockwise=self.training == "likelihood", bootstrap_refusal=refusal)

    def _uses_width_columns(self) -> bool:
        return True

    @property
    def log_shift_(self) -> float | None:
        self._get_schema()
        link = self.rule_base_.link
        return None if link is None else link.shift

    @property
    def rules_(self) -> tuple[Equation, ...]:
        kind = self._get_schema().kind
        premises = self.rule_base_.premises
        clauses = {
            fuzzy_set.set_index: (fuzzy_set.input_name, fuzzy_set.label)
            for fuzzy_set in self._label_sets()
        }
        first_term = 0 if self.fit_intercept else 1
        consequents = self.rule_base_.compute_consequents()[:, :, first_term:]
        set_indices = premises.set_indices[:, np.argsort(premises.columns)].tolist()
        names = self.schema_.names
        level_slopes = self.rule_base_.level_slopes.tolist()
        terms = (*self.terms_, *(f"{names[level]}:{names[x]}" for level, x in level_slopes))
        options: dict[str, Any] = {"per_part": True} | _describe_link(self.rule_base_.link)
        rules = []
        for number, (consequent, rule_sets) in enumerate(zip(consequents, set_indices), 1):
            condition = tuple(clauses[index] for index in rule_sets if index in clauses)
            rules.append(Equation(terms, consequent, kind, "rule", number, condition, **options))
        return tuple(rules)

    @property
    def sets_(self) -> dict[str, list[tuple[str, float, float]]]:
        sets: dict[str, list[tuple[str, float, float]]] = {}
        for _, input_name, label, center, width in self._label_sets():
            sets.setdefault(input_name, []).append((label, center, width))
        return sets

    def describe(self) -> Description:
        rules = self.rules_
        notes = self.notes_
        records: list[dict[str, Cell]] = [
            {"input": input_name, "set": label, "centre": center, "width": width}
            for _, input_name, label, center, width in self._label_sets()
        ]
        if len(rules) == 1:
            notes += (Message("The fit has one rule: one linear model for all rows.", "one_rule"),)
        tables = (ResultTable("fuzzy_sets", "Fuzzy sets", records),) if records else ()
        facts = (Fact("rules", "Rules", len(rules)),)
        return Description(TITLES[self.training], rules, facts, tables, notes)

    def _label_sets(self) -> list[_LabeledSet]:
        """Return the sets that appear in conditions, sorted by input and then by centre."""
        input_names = self._get_schema().names
        premises = self.rule_base_.premises
        scaler = self.rule_base_.scaler
        sets = []
        for column in np.sort(premises.columns[premises.set_counts > 1]):
            indices = np.flatnonzero(premises.columns[premises.input_indices] == column)
            indices = indices[np.argsort(premises.centers[indices])]
            n_sets = len(indices)
            labels = SET_LABELS.get(n_sets) or [f"level {rank + 1}" for rank in range(n_sets)]
            for index, label in zip(indices.tolist(), labels):
                center = scaler.origin[column] + scaler.scale[column] * premises.centers[index]
                width = scaler.scale[column] * premises.widths[index]
                sets.append(
                    _LabeledSet(index, input_names[column], label, float(center), float(width))
                )
        return sets

    def _fit(self, source: BlockSource) -> None:
        checks.check_choice("training", self.training, TITLES)
        checks.check_choice("link", self.link, LINKS)
        max_rules = checks.check_count("max_rules", self.max_rules, 1, MAX_RULES)
        seed = checks.check_seed(self.random_state)
        subsample = draw_subsample(source, bool(self.fit_intercept), seed)
        set_counts = self._resolve_set_counts(subsample)
        n_inputs = len(source.schema.names)
        self.ranges_ = np.array([source.profile.low[:n_inputs], source.profile.high[:n_inputs]])
        self._warn_dropped_columns(source, subsample.dropped_columns)
        if self.training == "step":
            self.rule_base_ = fit_by_steps(source, subsample, set_counts, max_rules, seed)
            return
        options = SearchOptions(set_counts, max_rules, seed, allows_log_scale=self.link == "auto")
        self.rule_base_, problem = fit_by_likelihood(source, subsample, options)
        if problem.loss is not None:
            text = "The errors have heavy tails, so rows with large residuals have less weight."
            self._add_note(text, "reweighted")
        if problem.log_scale is not None:
            text = (
                "The rules are on the log scale, which predicted held-out rows better: effects "
                "multiply, and widths are relative to the centre."
            )
            self._add_note(text, "log_scale")

    def _resolve_set_counts(self, subsample: Subsample) -> SetCounts | None:
        """Validate `n_sets`, and limit it to each input's number of unique values."""
        requested = self.n_sets
        n_inputs = self.n_features_in_
        if isinstance(requested, str) and requested == "auto":
            return None
        if not isinstance(requested, list | tuple) and np.ndim(requested) != 1:
            requested = [requested] * n_inputs
        if len(requested) != n_inputs:
            raise InputError(
                f"n_sets lists {len(requested)} numbers, but X has {n_inputs} columns."
            )
        counts = [
            checks.check_count("n_sets", count, 1, MAX_SETS, alternative="'auto'")
            for count in requested
        ]
        return {
            column: min(counts[column], int(subsample.n_unique[column]))
            for column in subsample.numeric_columns
            if column < n_inputs
        }

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        parts, bounds = self.rule_base_.predict(inputs.values)
        self._warn_extrapolation(*bounds)
        return FuzzyArray(self.schema_.kind.project(parts), self.schema_.kind)

    def _warn_extrapolation(self, min_z: np.ndarray, max_z: np.ndarray) -> None:
        """Warn if an input is outside its training range by more than that range's length."""
        low, high = self.rule_base_.scaler.transform(self.ranges_).T
        is_outside = (min_z < 2 * low - high) | (max_z > 2 * high - low)
        is_extrapolated = is_outside & (high > low)
        if is_extrapolated.any():
            column = is_extrapolated.argmax()
            text = (
                f"{self.schema_.names[column]} has values far outside its training range, "
                f"{self.ranges_[0, column]:g} to {self.ranges_[1, column]:g}. Predictions there "
                "are extrapolations of the outermost rules."
            )
            emit_warning(Message(text, "extrapolation"))

    def _express(self, inputs: SymbolicInputs) -> SymbolicNumber:
        rules = self.rules_
        columns = inputs.columns
        level_slopes = self.rule_base_.level_slopes.tolist()
        if level_slopes:
            names = (*columns.names, *rules[0].terms[-len(level_slopes) :])
            products = [columns[level] * columns[x] for level, x in level_slopes]
            inputs = SymbolicInputs(Vector(names, [*columns, *products]), {})
        number = express_rules(self.rule_base_, rules, inputs)
        link = self.rule_base_.link
        return number if link is None else _express_inverse_link(link, number)

    def _export(self) -> dict[str, Any]:
        return dump_rule_base(self.rule_base_, self.ranges_)

    def _restore(self, values: dict[str, Any]) -> None:
        checks.check_choice("training", self.training, TITLES)
        state = self._validate_state(RuleBaseState, values)
        self.ranges_ = state.ranges
        self.rule_base_ = state.to_rule_base()


def _express_inverse_link(link: LogLink, number: SymbolicNumber) -> SymbolicNumber:
    """Express `LogLink.invert`."""
    log_center, *relative_widths = number.store("Log scale").parts
    excess = (log_center - link.max_log).clip(0, np.inf)
    capped_center = apply("exp", log_center.clip(-np.inf, link.max_log))
    shifted_center = store("Shifted centre", capped_center * (excess + 1))
    widths = [width * shifted_center for width in relative_widths]
    return SymbolicNumber([shifted_center - link.shift, *widths], number.kind)


def _describe_link(link: LogLink | None) -> dict[str, Any]:
    """Return the fields of `Equation` that say what the consequents give."""
    if link is None:
        return {}
    if not link.shift:
        return {"center_transform": "log({})", "width_transform": "{} / centre"}
    shift = f"{link.shift:.5g}"
    return {
        "center_transform": f"log({{}} + {shift})",
        "width_transform": f"{{}} / (centre + {shift})",
    }
