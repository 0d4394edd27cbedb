"""The published fit: a grid partition, least-squares consequents and a fixed-step centre search."""

from math import isqrt, log, prod, sqrt

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.solvers.anfis.basis import (
    MAX_FEATURES,
    RuleBasis,
    SetCounts,
    build_basis,
    compute_cross_products,
    enumerate_grid_cells,
    solve_consequents,
)
from fuzzyfit.solvers.anfis.marginal_likelihood import MarginalLikelihood
from fuzzyfit.solvers.anfis.rules import RuleBase
from fuzzyfit.solvers.anfis.selection import MAX_SEARCH_FEATURES
from fuzzyfit.solvers.anfis.subsample import Subsample
from fuzzyfit.solvers.cmeans import fit_cmeans
from fuzzyfit.solvers.sources import BlockSource

MAX_CLUSTERS = 5
CMEANS_ROWS = 1000
RELATIVE_WIDTH = 0.5 / sqrt(log(2))  # adjacent sets cross at membership 0.5
STEP_SIZE = 0.1  # relative to the spacing between centres
MAX_EPOCHS = 4  # so that adjacent centres never meet
RSS_TOL = 1e-6  # of the residual sum of squares, relative to the total sum of squares
RIDGE_PER_ROW = 1e-10  # makes the solution unique when the design is rank-deficient


def fit_by_steps(
    source: BlockSource,
    subsample: Subsample,
    set_counts: SetCounts | None,
    max_rules: int,
    seed: int,
) -> RuleBase:
    """Return the rules. `set_counts=None` selects the sets by the Xie-Beni validity index."""
    if set_counts is None:
        set_counts = _select_set_counts(subsample, max_rules, seed)
    else:
        _check_grid_size(set_counts, max_rules, subsample)
    standardizer = subsample.standardizer
    profile = source.profile
    n_inputs = len(subsample.z)
    bounds = standardizer.scaler.transform(np.array([profile.low, profile.high])[:, :n_inputs])
    centers = [
        np.linspace(bounds[column, 0], bounds[column, 1], n_sets)
        for column, n_sets in set_counts.items()
    ]
    cells = enumerate_grid_cells(set_counts)
    basis = build_basis(standardizer, set_counts, centers, cells, RELATIVE_WIDTH)
    if basis.n_features:
        basis = _optimize_centers(subsample, basis)
    ridges = np.full(basis.n_terms, RIDGE_PER_ROW * profile.weight / standardizer.weight_scale)
    cross_products = source.map_reduce(compute_cross_products, standardizer, basis)
    return solve_consequents(cross_products, standardizer, basis, ridges)


def _compute_xie_beni(values: np.ndarray, weights: np.ndarray, n_clusters: int, seed: int) -> float:
    """Return the c-means variance of one input, over the minimum squared centre separation."""
    clustering = fit_cmeans(values[:, None], weights, n_clusters, seed=seed)
    separation = np.diff(np.sort(clustering.centers[:, 0])).min()
    return clustering.objective / weights.sum() / separation**2 if separation > 0 else np.inf


def _select_set_counts(subsample: Subsample, max_rules: int, seed: int) -> SetCounts:
    """Minimise each input's Xie-Beni index, then remove sets until the grid is within limits."""
    weights = subsample.block.w[:CMEANS_ROWS]
    scores = {}  # scores[column][n_sets - 1]
    for column in subsample.numeric_columns:
        values = subsample.z[column, :CMEANS_ROWS]
        max_sets = min(MAX_CLUSTERS, isqrt(len(subsample)), max(subsample.n_unique[column] - 1, 2))
        column_scores = [1e9]  # the index is undefined for one cluster
        for n_sets in range(2, max_sets + 1):
            column_scores.append(_compute_xie_beni(values, weights, n_sets, seed))
        scores[column] = np.round(column_scores, 8)  # rounding error must not break ties
    set_counts = {column: int(scores[column].argmin()) + 1 for column in scores}

    def get_removal_priority(column: int) -> tuple[int, float]:
        n_sets = set_counts[column]
        return n_sets, scores[column][n_sets - 1]

    max_features = min(MAX_SEARCH_FEATURES, len(subsample) // 2)  # two rows per coefficient
    max_rules = min(max_rules, max_features // (len(set_counts) + 1))
    while prod(set_counts.values()) > max(max_rules, 1):
        set_counts[max(set_counts, key=get_removal_priority)] -= 1
    return set_counts


def _check_grid_size(set_counts: SetCounts, max_rules: int, subsample: Subsample) -> None:
    n_rules = prod(set_counts.values())
    n_terms = len(set_counts) + 1
    max_rules = min(max_rules, MAX_FEATURES // n_terms)
    if n_rules > max_rules:
        formatted_count = f"{n_rules:,}" if n_rules < 10**9 else "over a billion"
        raise InputError(
            f"n_sets makes a grid of {formatted_count} rules, and the limit here is {max_rules}. "
            "Use fewer sets, or the method anfis, which takes its rules from clusters."
        )
    n_coefficients = n_rules * n_terms
    if subsample.is_complete and n_rules > 1 and len(subsample) < n_coefficients:
        raise InputError(
            f"{n_rules} rules of {n_terms} coefficients need at least {n_coefficients} distinct "
            f"rows, but there are {len(subsample)}. Use fewer sets, or the method anfis."
        )


def _optimize_centers(subsample: Subsample, basis: RuleBasis) -> RuleBasis:
    """Run a coordinate search: move each centre one step up or down if that lowers the RSS."""
    likelihood = MarginalLikelihood(subsample)
    if likelihood.is_linear_fit_exact:
        return basis
    block = subsample.block
    mean = np.average(block.y, axis=1, weights=block.w)[:, None]
    centered_response = subsample.standardizer.metric @ (block.y - mean) * likelihood.sqrt_weights
    target_rss = RSS_TOL * np.sum(centered_response**2)
    ridge = RIDGE_PER_ROW * len(subsample)
    widths = basis.premises.widths
    step_lengths = STEP_SIZE / RELATIVE_WIDTH * widths
    movable_sets = np.flatnonzero(basis.premises.set_counts[basis.premises.input_indices] > 1)

    best_rss = likelihood.compute_rss(basis, ridge)
    for _ in range(MAX_EPOCHS):
        previous_rss = best_rss
        for set_index in movable_sets:
            if best_rss < target_rss:
                return basis
            centers = basis.premises.centers
            step = np.zeros(len(centers))
            step[set_index] = step_lengths[set_index]
            for candidate_centers in (centers + step, centers - step):
                candidate = basis.with_sets(candidate_centers, widths)
                rss = likelihood.compute_rss(candidate, ridge)
                if rss < best_rss * (1 - 1e-6):
                    basis = candidate
                    best_rss = rss
        if best_rss == previous_rss:
            break
    return basis
