"""The terms that all rules share: a slope for each level where needed, and their penalties."""

from dataclasses import replace

import numpy as np

from fuzzyfit.solvers.anfis.basis import RuleBasis, compute_cross_products
from fuzzyfit.solvers.anfis.consequents import ConsequentProblem
from fuzzyfit.solvers.anfis.subsample import Standardizer, Subsample

MAX_LEVEL_SLOPES = 300
MIN_LEVEL_SLOPE_SCORE = 2.5  # in standard deviations of the score statistic
MIN_ROWS_PER_LEVEL = 4
# Penalties are in rows. A few fixed-point steps from a plausible start move a penalty as far as
# the data demand. The exact maximum of the likelihood is erratic in a small sample.
N_PENALTY_ITER = 3
INITIAL_PENALTY = 0.25
CROSS_PENALTY = 4.0  # initially, for an input's width on the centre, and its centre on a width
LEVEL_SLOPE_PENALTY = 5.0
MAX_LEVEL_PENALTY = 20.0  # so that a rare level outside the subsample keeps most of its effect


def penalize_shared_terms(
    subsample: Subsample, problem: ConsequentProblem, residuals: np.ndarray, n_samples: float
) -> ConsequentProblem:
    """Add the level slopes that `residuals` call for, and choose the shared terms' penalties.

    `n_samples` is the effective sample size before any robust weights.
    """
    level_slopes = _select_level_slopes(subsample, residuals)
    standardizer = replace(
        subsample.with_reference_levels().standardizer, level_slopes=level_slopes
    )
    subsample = replace(subsample, standardizer=standardizer)
    penalties = _select_penalties(subsample, problem.basis, problem.ridges, max(n_samples - 1, 1))
    return replace(problem, standardizer=standardizer, shared_penalties=penalties)


def _select_level_slopes(subsample: Subsample, residuals: np.ndarray) -> np.ndarray:
    """Return (level column, numeric column) pairs, for whole categories, by a score test."""
    weights = subsample.block.w / subsample.block.w.mean()
    candidates = []
    for category in subsample.categories:
        if len(subsample) < MIN_ROWS_PER_LEVEL * len(category):
            continue
        codes = subsample.z[list(category)].argmax(axis=0)
        for column in subsample.numeric_columns:
            statistic = _compute_slope_statistic(codes, subsample.z[column], residuals, weights)
            df = len(category) - 1
            score = (statistic / subsample.design_effect - df) / (2 * df) ** 0.5
            if score > MIN_LEVEL_SLOPE_SCORE:
                candidates.append((-score, column, category))
    pairs: list[tuple[int, int]] = []
    for _, column, category in sorted(candidates):
        if len(pairs) + len(category) <= MAX_LEVEL_SLOPES:
            pairs += [(level, column) for level in category]
    return np.array(sorted(pairs, key=lambda pair: pair[::-1]), dtype=int).reshape(-1, 2)


def _compute_slope_statistic(
    codes: np.ndarray, z: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> float:
    """Return the chi-squared statistic for a separate slope in each level of `codes`."""
    level_means = np.bincount(codes, weights * z) / np.maximum(np.bincount(codes, weights), 1e-300)
    deviations = z - level_means[codes]
    deviations[np.abs(deviations) < 1e-9] = 0.0
    scores = residuals * (weights * deviations)
    squared_sums = np.sum([np.bincount(codes, part) ** 2 for part in scores], axis=0)
    variances = np.bincount(codes, (scores**2).sum(axis=0))
    return float((squared_sums / np.maximum(variances, 1e-300)).sum())


def _select_penalties(
    subsample: Subsample, basis: RuleBasis, ridges: np.ndarray, df: float
) -> np.ndarray:
    """Return the penalties (2, n_linear_features) in the centre's equation and in the widths'.

    Each group of terms has one penalty, from MacKay's updates of the marginal likelihood.
    """
    standardizer = subsample.standardizer
    cross_products = compute_cross_products(subsample.block, standardizer, basis)
    reduced = _eliminate_rule_features(cross_products, standardizer, basis, ridges)
    n_linear = standardizer.n_linear_features
    groups, initial, limits = _group_shared_terms(subsample)
    sums_of_squares = reduced.diagonal()[n_linear:]
    penalties = initial.copy()
    for index, parts in enumerate([slice(0, 1), slice(1, None)]):
        rhs = reduced[:n_linear, n_linear:][:, parts]
        total = sums_of_squares[parts].sum()
        for _ in range(N_PENALTY_ITER if total > 0 else 0):
            updated = _update_penalties(
                reduced[:n_linear, :n_linear], rhs, total, df, penalties[index], groups
            )
            penalties[index] = np.minimum(updated, limits)
    return penalties


def _eliminate_rule_features(
    cross_products: np.ndarray, standardizer: Standardizer, basis: RuleBasis, ridges: np.ndarray
) -> np.ndarray:
    """Return the cross-products of the shared terms and the response, given the rules."""
    if not basis.n_features:
        return cross_products
    start = standardizer.n_linear_features
    rules = slice(start, start + basis.n_features)
    others = np.delete(np.arange(len(cross_products)), rules)
    gram = cross_products[rules, rules].copy()
    gram.flat[:: len(gram) + 1] += ridges.repeat(basis.n_rules) + 1e-13 * gram.diagonal()
    mixed = cross_products[rules, others]
    return cross_products[np.ix_(others, others)] - mixed.T @ np.linalg.solve(gram, mixed)


def _group_shared_terms(subsample: Subsample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each term's group, its initial penalties (2, n_terms), and its maximum penalty."""
    standardizer = subsample.standardizer
    category_indices = {
        column: index for index, category in enumerate(subsample.categories) for column in category
    }
    keys: list[tuple[int, ...]] = [(0,)]
    rows = [(0.0, 0.0, 0.0)]  # the intercept
    has_width_inputs = subsample.n_center_inputs < len(subsample.z)
    for column in standardizer.active_columns.tolist():
        if column in category_indices:
            keys.append((1, category_indices[column]))
            rows.append((INITIAL_PENALTY, INITIAL_PENALTY, MAX_LEVEL_PENALTY))
        elif column >= subsample.n_center_inputs:
            keys.append((2,))
            rows.append((CROSS_PENALTY, INITIAL_PENALTY, np.inf))
        else:
            keys.append((3,))
            width_penalty = CROSS_PENALTY if has_width_inputs else INITIAL_PENALTY
            rows.append((INITIAL_PENALTY, width_penalty, np.inf))
    for level, column in standardizer.level_slopes.tolist():
        keys.append((4, category_indices[level], column))
        rows.append((LEVEL_SLOPE_PENALTY, LEVEL_SLOPE_PENALTY, np.inf))
    codes = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    table = np.array(rows).T
    return np.array([codes[key] for key in keys]), table[:2], table[2]


def _update_penalties(
    gram: np.ndarray,
    rhs: np.ndarray,
    total: float,
    df: float,
    penalties: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """Set each group's penalty to its degrees of freedom over its squared coefficients."""
    diagonal = penalties + 1e-12 * np.abs(gram.diagonal())
    scaling = (np.abs(gram.diagonal()) + diagonal + 1e-300) ** -0.5
    scalings = np.outer(scaling, scaling)
    inverse = scalings * np.linalg.inv((gram + np.diag(diagonal)) * scalings)
    coef = inverse @ rhs
    noise = max(total - np.vdot(coef, rhs), 1e-12 * total) / df
    group_df = np.bincount(groups, 1 - diagonal * inverse.diagonal())
    group_squares = np.bincount(groups, (coef**2).sum(axis=1)) / noise
    return ((np.maximum(group_df, 0) + 1e-9) / (group_squares + 1e-15))[groups]
