"""Fits the ensemble's members, and blends them by their held-out predictions."""

from dataclasses import replace

import numpy as np

from fuzzyfit.fuzzy.distances import get_distance_matrix
from fuzzyfit.solvers.anfis.likelihood_fit import SearchOptions
from fuzzyfit.solvers.anfis.subsample import draw_subsample, make_selection_folds
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.ensemble.blending import select_blend_weights
from fuzzyfit.solvers.ensemble.features import fit_feature_map
from fuzzyfit.solvers.ensemble.model import MEMBERS, RULE_KEYS, EnsembleModel, Member
from fuzzyfit.solvers.ensemble.rule_members import RuleMember, fit_rule_member
from fuzzyfit.solvers.ensemble.tree_members import (
    TreeMember,
    TreeProblem,
    fit_boosting,
    fit_forest,
)
from fuzzyfit.solvers.folds import InnerFolds
from fuzzyfit.solvers.sources import BlockSource

MAX_SAMPLE_SIZE = 50_000
N_FOLDS = 5
MIN_TREE_ROWS = 10
FOREST_DELTA = 2.5  # of the forests' pseudo-Huber weights, in median distances


def fit_ensemble(source: BlockSource, sample: Block, seed: int) -> EnsembleModel:
    """Fit the rule members to all of `source`, and the trees and the weights to `sample`."""
    kind = source.schema.kind
    folds = make_selection_folds(sample, source.schema, N_FOLDS)
    subsample = draw_subsample(source, True, seed)
    linear_options = SearchOptions(max_rules=1, seed=seed, allows_log_scale=False)
    bases = {
        key: fit_rule_member(source, subsample, sample, folds, options)
        for key, options in zip(RULE_KEYS, (linear_options, SearchOptions(seed=seed)))
    }
    centers = np.array([bases[key].fitted[0] for key in RULE_KEYS])
    model = EnsembleModel(
        kind=kind,
        rule_bases={key: base.rule_base for key, base in bases.items()},
        feature_map=fit_feature_map(sample, subsample, source.schema.levels, centers),
        trees={},
        weights=np.eye(len(MEMBERS))[0],
        held_out_distances=None,
    )
    if len(sample) < MIN_TREE_ROWS or not folds.test_masks:
        return model

    metric = get_distance_matrix(kind)
    features = model.feature_map.transform(sample.x, centers)
    problem = TreeProblem(features, sample.y, sample.w, metric, folds, seed)
    trees = {}
    errors = []
    for member in MEMBERS:
        held_out = bases[member.base].held_out
        if member.trees:
            trees[member.key], offsets = _fit_trees(member, problem, bases)
            held_out = held_out + offsets
        errors.append(metric @ (kind.project(held_out.copy()) - sample.y))
    return _blend_members(replace(model, trees=trees), np.array(errors), sample, folds)


def _fit_trees(member: Member, problem: TreeProblem, bases: dict[str, RuleMember]) -> TreeMember:
    """Fit a member's trees to what its base leaves. `problem` has the response as its targets."""
    weights = problem.weights
    features = problem.features
    if member.trees == "forest":
        residuals = problem.targets - bases["anfis"].fitted
        distances = np.linalg.norm(problem.metric @ residuals, axis=0)
        weights = weights / np.hypot(1, distances / (FOREST_DELTA * np.median(distances) + 1e-100))
    if member.base != "anfis":  # without ANFIS's centre, its errors differ more from ANFIS's
        features = np.ascontiguousarray(features[:, :-1])
    targets = problem.targets - bases[member.base].fitted
    problem = replace(problem, features=features, targets=targets, weights=weights / weights.mean())
    return fit_forest(problem) if member.trees == "forest" else fit_boosting(problem)


def _blend_members(
    model: EnsembleModel, errors: np.ndarray, sample: Block, folds: InnerFolds
) -> EnsembleModel:
    is_held_out = np.isfinite(errors).all(axis=(0, 1))
    if not is_held_out.any():
        return replace(model, trees={})
    errors = errors[:, :, is_held_out]
    row_weights = sample.w[is_held_out]
    weights = select_blend_weights(errors, row_weights, len(np.unique(folds.units[is_held_out])))
    used_keys = [member.key for member, weight in zip(MEMBERS, weights) if weight]
    return replace(
        model,
        trees={key: trees for key, trees in model.trees.items() if key in used_keys},
        weights=weights,
        held_out_distances=np.average(np.linalg.norm(errors, axis=1), axis=1, weights=row_weights),
    )
