"""The stored state of an ANFIS fit."""

from dataclasses import asdict
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from fuzzyfit.estimators.state import PerInput
from fuzzyfit.serialization import Record, Shape, require
from fuzzyfit.solvers.anfis.basis import MAX_RULES, MAX_SETS
from fuzzyfit.solvers.anfis.link import LogLink
from fuzzyfit.solvers.anfis.rules import InputScaler, Premises, RuleBase

MAX_SET_PARAMETER = 1e30  # in standardised units, so that (centre / width)² cannot overflow
EXTRAPOLATION_FACTOR = 1e6  # predictions must be finite for inputs of this many times the range


class StoredLogLink(Record):
    shift: Annotated[float, Field(ge=0, le=1e200)]
    max_log: Annotated[float, Field(le=500)]


class RuleBaseState(Record):
    """`n_rule_inputs`, `n_sets` and `n_rules` follow from the first array that has them."""

    ranges: Annotated[np.ndarray, Shape((2, "n_inputs"))]
    origin: PerInput
    unit: Annotated[np.ndarray, Shape(("n_inputs",), min_value=5e-324)]
    rule_inputs: Annotated[np.ndarray, Shape(("n_rule_inputs",), min_value=0, integer=True)]
    set_counts: Annotated[np.ndarray, Shape(("n_rule_inputs",), min_value=1, integer=True)]
    centers: Annotated[np.ndarray, Shape(("n_sets",), -MAX_SET_PARAMETER, MAX_SET_PARAMETER)]
    widths: Annotated[np.ndarray, Shape(("n_sets",), min_value=1 / MAX_SET_PARAMETER)]
    rules: Annotated[np.ndarray, Shape(("n_rules", "n_rule_inputs"), integer=True)]
    line: Annotated[np.ndarray, Shape(("n_parts", lambda n: 1 + n["n_inputs"]))]
    deviations: Annotated[
        np.ndarray, Shape(("n_parts", lambda n: 1 + n["n_rule_inputs"], "n_rules"))
    ]
    level_slopes: Annotated[np.ndarray, Shape(("n_level_slopes", 2), min_value=0, integer=True)] = (
        Field(default_factory=lambda: np.empty((0, 2), dtype=int))
    )
    level_slope_coefficients: Annotated[np.ndarray, Shape(("n_parts", "n_level_slopes"))] = Field(
        default_factory=lambda: np.empty(0)
    )
    log_link: StoredLogLink | None = None

    @model_validator(mode="after")
    def check_indices(self, info: ValidationInfo) -> Self:
        limits = info.context or {}
        columns = self.rule_inputs
        require((columns < limits["n_inputs"]).all(), "has a rule input out of range")
        require(len(set(columns)) == len(columns), "repeats a rule input")
        require((self.set_counts <= MAX_SETS).all(), "has too many sets")
        require(self.set_counts.sum() == len(self.centers), "has the wrong number of sets")
        require(1 <= len(self.rules) <= MAX_RULES, "has the wrong number of rules")
        stops = np.cumsum(self.set_counts)
        is_own_set = (self.rules >= stops - self.set_counts) & (self.rules < stops)
        require(is_own_set.all(), "has a rule whose set belongs to another input")
        require((self.level_slopes < limits["n_inputs"]).all(), "has a level slope out of range")
        n_coefficients = len(self.line) * len(self.level_slopes)
        require(self.level_slope_coefficients.size == n_coefficients, "lacks level slopes")
        return self

    @model_validator(mode="after")
    def check_finite_predictions(self) -> Self:
        rule_base = self.to_rule_base()
        with np.errstate(all="ignore"):
            magnitudes = np.abs([*self.ranges, self.origin, self.unit]).max(axis=0)
            max_z = 2 * EXTRAPOLATION_FACTOR * np.maximum(magnitudes, 1) / self.unit
            terms = np.append(1, max_z)
            rule_terms = np.append(1, max_z[self.rule_inputs])
            bounds = np.abs(self.line) @ terms + np.abs(self.deviations).sum(axis=2) @ rule_terms
            bounds += np.abs(rule_base.level_slope_coef) @ max_z[self.level_slopes].prod(axis=1)
            if rule_base.link is not None:
                bounds = rule_base.link.invert(bounds[:, None])
            is_finite = np.isfinite(bounds).all() & np.isfinite(rule_base.compute_consequents())
        require(is_finite.all(), "has coefficients so large that predictions would overflow")
        return self

    def to_rule_base(self) -> RuleBase:
        return RuleBase(
            scaler=InputScaler(self.origin, self.unit),
            premises=Premises(
                self.rule_inputs, self.set_counts, self.centers, self.widths, self.rules
            ),
            shared_coef=self.line,
            deviations=self.deviations,
            level_slopes=self.level_slopes,
            level_slope_coef=self.level_slope_coefficients.reshape(len(self.line), -1),
            link=None if self.log_link is None else LogLink(**dict(self.log_link)),
        )


def dump_rule_base(rule_base: RuleBase, ranges: np.ndarray) -> dict[str, Any]:
    premises = rule_base.premises
    return {
        "ranges": ranges,
        "origin": rule_base.scaler.origin,
        "unit": rule_base.scaler.scale,
        "rule_inputs": premises.columns,
        "set_counts": premises.set_counts,
        "centers": premises.centers,
        "widths": premises.widths,
        "rules": premises.set_indices,
        "line": rule_base.shared_coef,
        "deviations": rule_base.deviations,
        "level_slopes": rule_base.level_slopes,
        "level_slope_coefficients": rule_base.level_slope_coef,
        "log_link": None if rule_base.link is None else asdict(rule_base.link),
    }
