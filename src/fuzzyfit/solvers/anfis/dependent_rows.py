"""Corrections for rows that share errors: replicates, groups and time series.

The marginal likelihood assumes independent rows, and would fit rules to the shared errors. It is
therefore tempered by the design effect, and the ridge is then chosen on held-out units.
"""

from dataclasses import replace

import numpy as np

from fuzzyfit.solvers.anfis.consequents import ConsequentProblem
from fuzzyfit.solvers.anfis.subsample import Subsample

MIN_DESIGN_EFFECT = 1.5  # a smaller estimate is within the sampling error
RIDGE_FACTORS = (1 / 8, 1.0, 8.0, 64.0)


def estimate_design_effect(subsample: Subsample, problem: ConsequentProblem) -> float:
    """Return how many rows carry the evidence of one independent row about a curve.

    This is the cluster-robust variance of a score over its variance under independence, for the
    input where that ratio is largest. The residuals are held out, since rules can absorb the
    shared errors.
    """
    if not subsample.numeric_columns:
        return 1.0
    block = subsample.block
    masks = subsample.make_test_masks()
    products = problem.compute_training_products(block, [~mask for mask in masks], masks)
    predictions = problem.predict_held_out(block, products, masks)
    residuals = subsample.standardizer.metric @ (block.y - predictions)
    distances = np.linalg.norm(residuals, axis=0)
    residuals *= block.w / block.w.mean() / np.hypot(distances, 3 * np.median(distances) + 1e-100)
    ratios = [1.0]
    for z in subsample.z[subsample.numeric_columns].clip(-1, 1):
        features = np.array([z, z * z])
        features -= features.mean(axis=1, keepdims=True)
        scores = (features[:, None] * residuals).reshape(-1, len(z))
        clustered = sum(np.sum(np.bincount(subsample.units, score) ** 2) for score in scores)
        ratios.append(clustered / max(np.vdot(scores, scores), 1e-300))
    return float(max(ratios)) if max(ratios) > MIN_DESIGN_EFFECT else 1.0


def select_held_out_ridges(subsample: Subsample, problem: ConsequentProblem) -> np.ndarray | None:
    """Return the ridges of least held-out distance, or None if the linear model is as good."""
    block = subsample.block
    masks = subsample.make_test_masks()
    products = problem.compute_training_products(block, [~mask for mask in masks], masks)

    def compute_error(factor: float) -> float:
        scaled = replace(problem, ridges=factor * problem.ridges)
        residuals = block.y - scaled.predict_held_out(block, products, masks)
        return np.linalg.norm(subsample.standardizer.metric @ residuals, axis=0) @ block.w

    errors = [compute_error(factor) for factor in RIDGE_FACTORS]
    if compute_error(1e30) <= min(errors):
        return None
    return RIDGE_FACTORS[np.argmin(errors)] * problem.ridges
