"""The ensemble's tree models. Libraries choose the splits; every leaf holds all parts at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy import lightgbm
lazy from sklearn import config_context
lazy from sklearn.tree import ExtraTreeRegressor

from fuzzyfit.jit import jit_kernel
from fuzzyfit.solvers.ensemble.trees import Splits, TreeModel, concatenate_splits, find_leaves
from fuzzyfit.solvers.folds import InnerFolds
from fuzzyfit.solvers.kernels.threads import map_parallel

MIN_LEAF_ROWS = 3
# The JSON of one forest takes at most MAX_FOREST_BYTES.
MAX_FOREST_BYTES = 3_000_000
BYTES_PER_SPLIT = 36
BYTES_PER_LEAF_VALUE = 9

TREE_ROW_FRACTION = 0.75
MAX_TREE_ROWS = 8000
FOREST_ROWS = 100_000  # trees times rows: a small table gets more trees
MIN_TREES = 40
MAX_TREES = 100
TREES_PER_FORWARD_FOLD = 10
FEATURE_FRACTION = 0.7

N_ROUNDS = 60
LEARNING_RATE = 0.12
MAX_BOOSTED_LEAVES = 24
MIN_BOOSTED_LEAF_ROWS = 10
LEAF_PENALTY = 5.0  # in rows


@dataclass(frozen=True)
class TreeProblem:
    """What a tree model is fitted to. `metric` maps parts to coordinates of the fuzzy distance."""

    features: np.ndarray  # (n_samples, n_features), from `FeatureMap.transform`
    targets: np.ndarray  # (n_parts, n_samples)
    weights: np.ndarray  # (n_samples,), of mean 1
    metric: np.ndarray
    folds: InnerFolds
    seed: int

    @property
    def is_forward(self) -> bool:
        """Whether the folds train on the past only, so that their models are not final ones."""
        return self.folds.kind in ("time", "panel")

    def compute_coordinates(self) -> np.ndarray:
        """Return (n_samples, n_parts) of unit scale. Rounding makes splits independent of units."""
        coordinates = (self.metric @ self.targets).T
        coordinates -= np.median(coordinates, axis=0)
        coordinates /= np.abs(coordinates).mean() + 1e-300
        return np.ascontiguousarray(np.rint(coordinates * 4093.37) / 4096)


class TreeMember(NamedTuple):
    model: TreeModel
    held_out: np.ndarray  # (n_parts, n_samples), NaN for a row that is never held out


class _Resample(NamedTuple):
    train_mask: np.ndarray
    test_mask: np.ndarray
    is_final: bool  # whether its trees are part of the model


class _ResampleFit(NamedTuple):
    splits: Splits
    leaf_values: np.ndarray  # (n_leaves, n_parts)
    test_predictions: np.ndarray  # (n_test_rows, n_parts)


def fit_forest(problem: TreeProblem) -> TreeMember:
    """Fit extremely randomised trees, each to a random set of whole units."""
    n_parts, n_samples = problem.targets.shape
    n_trees = int(np.clip(FOREST_ROWS // n_samples, MIN_TREES, MAX_TREES))
    resamples = _draw_resamples(problem, n_trees)
    max_leaves = MAX_FOREST_BYTES // (BYTES_PER_SPLIT + BYTES_PER_LEAF_VALUE * n_parts)
    total_rows = sum(resample.train_mask.sum() for resample in resamples if resample.is_final)
    min_leaf_rows = max(MIN_LEAF_ROWS, -int(-total_rows // max_leaves))
    coordinates = problem.compute_coordinates()
    weighted_targets = problem.targets * problem.weights
    # Rounded, so that a tie between equally good splits does not depend on rounding errors.
    split_weights = np.maximum(np.rint(problem.weights * 1021.37), 1)

    def fit_tree(index: int) -> _ResampleFit:
        train, test, _ = resamples[index]
        tree = ExtraTreeRegressor(
            min_samples_leaf=min_leaf_rows,
            max_features=max(round(FEATURE_FRACTION * problem.features.shape[1]), 1),
            random_state=(problem.seed + index) % 2**32,
        )
        with config_context(skip_parameter_validation=True):
            tree.fit(
                problem.features[train], coordinates[train], split_weights[train], check_input=False
            )
        splits = _convert_sklearn_tree(tree)
        leaves = find_leaves(problem.features, splits)[0]
        sums = [np.bincount(leaves[train], part[train]) for part in weighted_targets]
        values = (np.array(sums) / np.bincount(leaves[train], problem.weights[train])).T
        return _ResampleFit(splits, values, values[leaves[test]])

    return _average_fits(resamples, map_parallel(fit_tree, range(len(resamples))))


def _draw_resamples(problem: TreeProblem, n_trees: int) -> list[_Resample]:
    """Hold out the units that a tree does not see, or with time, use the forward folds."""
    folds = problem.folds
    n_samples = len(folds.units)
    units = np.arange(n_samples) if problem.is_forward else folds.units
    n_units = int(units.max()) + 1
    n_drawn = max(int(n_units * min(TREE_ROW_FRACTION, MAX_TREE_ROWS / n_samples)), 1)
    rng = np.random.default_rng(problem.seed)
    masks = [(rng.permutation(n_units) < n_drawn)[units] for _ in range(n_trees)]
    if not problem.is_forward:
        return _require_leaf_rows([_Resample(mask, ~mask, True) for mask in masks])
    resamples = [_Resample(mask, np.zeros_like(mask), True) for mask in masks]
    for train, test in zip(folds.train_masks, folds.test_masks):
        resamples += [
            _Resample(mask & train, test, False) for mask in masks[:TREES_PER_FORWARD_FOLD]
        ]
    return _require_leaf_rows(resamples)


def _require_leaf_rows(resamples: list[_Resample]) -> list[_Resample]:
    """Give all rows to a resample that has too few for one leaf. It then holds out nothing."""
    return [
        resample
        if resample.train_mask.sum() >= MIN_LEAF_ROWS
        else _Resample(np.ones_like(resample.train_mask), np.zeros_like(resample.test_mask), True)
        for resample in resamples
    ]


def _convert_sklearn_tree(estimator: ExtraTreeRegressor) -> Splits:
    """Number the splits and the leaves separately. A child always follows its parent."""
    tree = estimator.tree_
    is_split = tree.children_left >= 0
    indices = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    children = np.column_stack([tree.children_left[is_split], tree.children_right[is_split]])
    thresholds = np.floor(tree.threshold[is_split]).astype(np.int64)
    return Splits(indices[:1], tree.feature[is_split], thresholds, indices[children])


def fit_boosting(problem: TreeProblem) -> TreeMember:
    """Fit boosted trees in each fold. Their average is the model, so no refit is needed.

    LightGBM chooses splits for the location of the numbers. The leaves are then fitted again, for
    all parts, to the fuzzy distance.
    """
    folds = problem.folds
    is_final = not problem.is_forward
    resamples = [
        _Resample(train, test, is_final) for train, test in zip(folds.train_masks, folds.test_masks)
    ]
    if problem.is_forward or not resamples:
        all_rows = np.ones(len(folds.units), dtype=bool)
        resamples.append(_Resample(all_rows, ~all_rows, True))
    resamples = _require_leaf_rows(resamples)
    location = problem.compute_coordinates()[:, 0]
    targets = np.ascontiguousarray(problem.targets.T)
    delta = float(np.median(np.linalg.norm(problem.metric @ problem.targets, axis=0))) + 1e-100

    def fit_fold(index: int) -> _ResampleFit:
        train, test, _ = resamples[index]
        seed = (problem.seed + index) % 2**31
        splits = _grow_boosted_trees(problem.features[train], location[train], seed)
        leaves = find_leaves(problem.features, splits)
        values = np.zeros((splits.n_leaves, targets.shape[1]))
        residuals = targets.copy()
        _fit_boosted_leaves(
            leaves, problem.weights * train, problem.metric / delta, residuals, values
        )
        return _ResampleFit(splits, values, (targets - residuals)[test])

    return _average_fits(resamples, map_parallel(fit_fold, range(len(resamples))))


def _grow_boosted_trees(features: np.ndarray, labels: np.ndarray, seed: int) -> Splits:
    """LightGBM counts a leaf's rows from its Hessian, which is exact only without weights."""
    parameters = {
        "objective": "huber",
        "alpha": float(2 * np.median(np.abs(labels))) + 1e-9,
        "learning_rate": LEARNING_RATE,
        "num_leaves": MAX_BOOSTED_LEAVES,
        "min_data_in_leaf": MIN_BOOSTED_LEAF_ROWS,
        "lambda_l2": LEAF_PENALTY,
        "feature_fraction": FEATURE_FRACTION,
        "boost_from_average": False,
        "use_missing": False,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "seed": seed,
        "verbosity": -1,
    }
    dataset = lightgbm.Dataset(features, labels, params=parameters)
    booster = lightgbm.train(parameters, dataset, N_ROUNDS, keep_training_booster=True)
    return _parse_lightgbm_trees(booster.model_to_string())


def _parse_lightgbm_trees(text: str) -> Splits:
    """Read LightGBM's text format, which numbers splits and leaves as `Splits` does."""
    trees = []
    for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
        fields = dict(line.split("=", 1) for line in section.splitlines() if "=" in line)
        features, thresholds, left, right = (
            np.array(fields[key].split(), dtype=float)
            for key in ("split_feature", "threshold", "left_child", "right_child")
        )
        trees.append(
            Splits(
                roots=np.array([0 if len(features) else ~0]),
                features=features.astype(np.int64),
                thresholds=np.floor(thresholds).astype(np.int64),
                children=np.column_stack([left, right]).astype(np.int64),
            )
        )
    return concatenate_splits(trees)


@jit_kernel
def _fit_boosted_leaves(
    leaves: np.ndarray,
    weights: np.ndarray,
    metric: np.ndarray,
    residuals: np.ndarray,
    values: np.ndarray,
) -> None:
    """Take one shrunken IRLS step of the pseudo-Huber distance per tree, and update `residuals`."""
    n_samples, n_parts = residuals.shape
    totals = np.full(len(values), LEAF_PENALTY / 2)
    for tree in range(len(leaves)):
        for row in range(n_samples):
            squared_distance = 0.0
            for coordinate in range(n_parts):
                difference = 0.0
                for part in range(n_parts):
                    difference += metric[coordinate, part] * residuals[row, part]
                squared_distance += difference * difference
            weight = weights[row] / np.sqrt(1 + squared_distance)
            totals[leaves[tree, row]] += weight
            for part in range(n_parts):
                values[leaves[tree, row], part] += weight * residuals[row, part]
        for row in range(n_samples):
            leaf = leaves[tree, row]
            for part in range(n_parts):
                residuals[row, part] -= LEARNING_RATE * values[leaf, part] / totals[leaf]
    for leaf in range(len(values)):
        for part in range(n_parts):
            values[leaf, part] *= LEARNING_RATE / totals[leaf]


def _average_fits(resamples: Sequence[_Resample], fits: Sequence[_ResampleFit]) -> TreeMember:
    counts = np.sum([resample.test_mask for resample in resamples], axis=0)
    sums = np.zeros((len(counts), fits[0].leaf_values.shape[1]))
    for resample, fit in zip(resamples, fits):
        sums[resample.test_mask] += fit.test_predictions
    final_fits = [fit for resample, fit in zip(resamples, fits) if resample.is_final]
    splits = concatenate_splits([fit.splits for fit in final_fits])
    values = np.concatenate([fit.leaf_values for fit in final_fits]) / len(final_fits)
    held_out = sums.T / np.where(counts > 0, counts, np.nan)
    return TreeMember(TreeModel.from_leaf_values(splits, values), held_out)
