"""The stored state of an ensemble: plain arrays, which no tree library ever parses."""

from dataclasses import asdict
from typing import Annotated, Any, Self

import numpy as np
from pydantic import ValidationInfo, model_validator

from fuzzyfit.estimators.state.anfis import RuleBaseState, dump_rule_base
from fuzzyfit.serialization import Record, Shape, require, validate_record
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.ensemble.features import MAX_FEATURE, FeatureMap
from fuzzyfit.solvers.ensemble.imputation import Imputer
from fuzzyfit.solvers.ensemble.model import MEMBERS, RULE_KEYS, EnsembleModel
from fuzzyfit.solvers.ensemble.trees import MAX_LEAF_VALUE, Splits, TreeModel

MAX_VALUE = 1e200  # no sum of such values overflows
MAX_TREES = 10_000


def _bounded(*dimensions: Any, min_value: float = -MAX_VALUE) -> Shape:
    return Shape(dimensions, min_value, MAX_VALUE)


class TreesState(Record):
    roots: Annotated[np.ndarray, Shape(("n_trees",), integer=True)]
    features: Annotated[np.ndarray, Shape(("n_splits",), min_value=0, integer=True)]
    thresholds: Annotated[np.ndarray, Shape(("n_splits",), -MAX_FEATURE - 1, MAX_FEATURE, True)]
    children: Annotated[np.ndarray, Shape((2, "n_splits"), integer=True)]
    leaf_values: Annotated[
        np.ndarray,
        Shape(
            ("n_parts", lambda n: n["n_splits"] + n["n_trees"]),
            -MAX_LEAF_VALUE,
            MAX_LEAF_VALUE,
            integer=True,
        ),
    ]
    scale: Annotated[np.ndarray, _bounded("n_parts", min_value=0)]

    @model_validator(mode="after")
    def check_nodes(self, info: ValidationInfo) -> Self:
        """Check all that the kernel relies on: each path ends, and each index is in bounds."""
        n_splits = len(self.features)
        require(1 <= len(self.roots) <= MAX_TREES, "has the wrong number of trees")
        require((self.features < (info.context or {})["n_features"]).all(), "has an unknown input")
        nodes = np.sort(np.append(self.roots, self.children))
        all_nodes = np.arange(-n_splits - len(self.roots), n_splits)
        require(np.array_equal(nodes, all_nodes), "does not use each split and leaf exactly once")
        is_later = (self.children < 0) | (self.children > np.arange(n_splits))
        require(is_later.all(), "has a split that leads back to an earlier one")
        return self

    def to_model(self) -> TreeModel:
        splits = Splits(self.roots, self.features, self.thresholds, self.children.T.copy())
        return TreeModel(splits, self.leaf_values.T.copy(), self.scale)


class ImputerState(Record):
    fill_values: Annotated[np.ndarray, _bounded("n_inputs")]
    regressed_columns: Annotated[np.ndarray, Shape(("n_regressed",), min_value=0, integer=True)]
    coef: Annotated[np.ndarray, _bounded("n_regressed", "n_regressed")]
    indicator_columns: Annotated[np.ndarray, Shape(("n_indicators",), min_value=0, integer=True)]

    @model_validator(mode="after")
    def check_columns(self) -> Self:
        for columns in (self.regressed_columns, self.indicator_columns):
            require((columns < len(self.fill_values)).all(), "has a column out of range")
            require(len(set(columns)) == len(columns), "repeats a column")
        return self


class EnsembleState(Record):
    """The rule bases and the trees are validated separately, each with its own named lengths."""

    imputer: ImputerState
    tree_columns: Annotated[np.ndarray, Shape(("n_columns",), min_value=0, integer=True)]
    tree_origin: Annotated[np.ndarray, _bounded(lambda n: n["n_columns"] + len(RULE_KEYS))]
    tree_scale: Annotated[
        np.ndarray, _bounded(lambda n: n["n_columns"] + len(RULE_KEYS), min_value=5e-324)
    ]
    weights: Annotated[np.ndarray, Shape((len(MEMBERS),), 0, 1)]
    held_out_distances: Annotated[np.ndarray, _bounded(len(MEMBERS), min_value=0)] | None
    rule_bases: dict[str, dict[str, Any]]
    trees: dict[str, dict[str, Any]]

    @property
    def n_completed_inputs(self) -> int:
        return len(self.imputer.fill_values) + len(self.imputer.indicator_columns)

    @model_validator(mode="after")
    def check_members(self) -> Self:
        require(abs(self.weights.sum() - 1) < 1e-9, "has weights whose sum is not 1")
        require((self.tree_columns < self.n_completed_inputs).all(), "has a column out of range")
        require(set(self.rule_bases) == set(RULE_KEYS), "has the wrong rule bases")
        used = {member.key for member, w in zip(MEMBERS, self.weights) if member.trees and w}
        require(set(self.trees) == used, "has trees that do not match its weights")
        return self


def dump_ensemble(model: EnsembleModel, imputer: Imputer, ranges: np.ndarray) -> dict[str, Any]:
    return {
        "imputer": asdict(imputer),
        "tree_columns": model.feature_map.columns,
        "tree_origin": model.feature_map.origin,
        "tree_scale": model.feature_map.scale,
        "weights": model.weights,
        "held_out_distances": model.held_out_distances,
        "rule_bases": {key: dump_rule_base(base, ranges) for key, base in model.rule_bases.items()},
        "trees": {key: _dump_trees(trees) for key, trees in model.trees.items()},
    }


def _dump_trees(trees: TreeModel) -> dict[str, Any]:
    """Transpose the tall arrays, since JSON is shorter and faster with a few long lists."""
    return trees.splits._asdict() | {
        "children": trees.splits.children.T,
        "leaf_values": trees.leaf_values.T,
        "scale": trees.scale,
    }


def restore_ensemble(
    values: dict[str, Any], schema: Schema
) -> tuple[EnsembleModel, Imputer, np.ndarray]:
    """Validate `values`, and return the arguments of `dump_ensemble`."""
    n_parts = len(schema.kind.parts)
    state = validate_record(
        EnsembleState, values, "state", n_inputs=len(schema.names), n_parts=n_parts
    )
    lengths = {"n_parts": n_parts, "n_inputs": state.n_completed_inputs}
    rule_states = {
        key: validate_record(RuleBaseState, stored, f"state.rule_bases.{key}", **lengths)
        for key, stored in state.rule_bases.items()
    }
    lengths["n_features"] = len(state.tree_origin)
    trees = {
        key: validate_record(TreesState, stored, f"state.trees.{key}", **lengths).to_model()
        for key, stored in state.trees.items()
    }
    model = EnsembleModel(
        kind=schema.kind,
        rule_bases={key: stored.to_rule_base() for key, stored in rule_states.items()},
        feature_map=FeatureMap(state.tree_columns, state.tree_origin, state.tree_scale),
        trees=trees,
        weights=state.weights,
        held_out_distances=state.held_out_distances,
    )
    return model, Imputer(**dict(state.imputer)), rule_states["linear"].ranges
