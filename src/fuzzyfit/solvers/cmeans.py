"""Weighted fuzzy c-means, k-means and k-means++ initialisation."""

from dataclasses import dataclass

import numpy as np

N_INIT = 4
MAX_ITER = 200
TOL = 1e-9


@dataclass(frozen=True)
class CMeansResult:
    """`objective` is the sum of weight * membership^fuzzifier * squared distance."""

    centers: np.ndarray  # (n_clusters, n_features)
    objective: float


def fit_cmeans(
    points: np.ndarray, weights: np.ndarray, clusters: int, fuzzifier: float = 2.0, seed: int = 0
) -> CMeansResult:
    """Return the best of N_INIT runs on `points` (n_samples, n_features).

    Centres may coincide if there are fewer distinct points than `clusters`.
    """
    mean = np.average(points, axis=0, weights=weights)
    centered = points - mean
    rng = np.random.default_rng(seed)
    best = None
    for _ in range(N_INIT):
        initial_centers = sample_kmeans_plusplus(centered, weights, clusters, rng)
        result = _run_cmeans(centered, weights, initial_centers, fuzzifier)
        # The margin stops rounding error from deciding between runs that reach the same optimum.
        if best is None or result.objective < best.objective * (1 - 1e-6):
            best = result
    assert best is not None
    return CMeansResult(best.centers + mean, best.objective)


def compute_cmeans_memberships(
    points: np.ndarray, centers: np.ndarray, fuzzifier: float
) -> np.ndarray:
    """Return (n_clusters, n_samples). A point on several centres has equal memberships in them."""
    return _compute_memberships(compute_center_distances(points, centers), fuzzifier)


def compute_center_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances, as (n_clusters, n_samples)."""
    squared_distances = np.empty((len(centers), len(points)))
    for cluster, center in enumerate(centers):
        differences = points - center
        np.einsum("ij,ij->i", differences, differences, out=squared_distances[cluster])
    return squared_distances


def sample_kmeans_plusplus(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw `count` points, each by its weighted squared distance from those already drawn."""
    indices = []
    nearest_squared = np.full(len(points), np.inf)
    sampling_weights = weights
    for uniform in rng.random(count):
        cumulative = np.cumsum(sampling_weights)
        index = min(int(np.searchsorted(cumulative, uniform * cumulative[-1])), len(points) - 1)
        indices.append(index)
        squared_distances = compute_center_distances(points, points[[index]])[0]
        nearest_squared = np.minimum(nearest_squared, squared_distances)
        sampling_weights = weights * nearest_squared
    return points[indices]


def run_kmeans(
    points: np.ndarray, centers: np.ndarray, n_iter: int, min_cluster_size: int
) -> np.ndarray:
    """Return the centres after `n_iter` Lloyd iterations on standardised `points`.

    Each iteration drops the clusters with under `min_cluster_size` points, so none may remain.
    """
    for _ in range(n_iter):
        cluster_indices = np.arange(len(centers))
        # The small offset gives exact ties, as in gridded data, to the first centre in any units.
        squared_norms = (centers**2).sum(axis=1) + 1e-9 * cluster_indices
        labels = (squared_norms - points @ (2 * centers.T)).argmin(axis=1)
        indicators = (labels == cluster_indices[:, None]).astype(float)
        cluster_sizes = indicators.sum(axis=1)
        means = indicators @ points / np.maximum(cluster_sizes, 1)[:, None]
        centers = means[cluster_sizes >= min_cluster_size]
        if len(centers) == 0:
            break
    return centers


def _compute_memberships(squared_distances: np.ndarray, fuzzifier: float) -> np.ndarray:
    squared_distances = np.maximum(squared_distances, 1e-290)
    # The ratios are at most 1, so their power cannot overflow for a fuzzifier near 1.
    ratios = squared_distances.min(axis=0) / squared_distances
    memberships = ratios ** (1 / (fuzzifier - 1))
    return memberships / memberships.sum(axis=0)


def _run_cmeans(
    points: np.ndarray, weights: np.ndarray, centers: np.ndarray, fuzzifier: float
) -> CMeansResult:
    objective = np.inf
    for iteration in range(MAX_ITER + 1):
        squared_distances = compute_center_distances(points, centers)
        cluster_weights = _compute_memberships(squared_distances, fuzzifier) ** fuzzifier * weights
        previous_objective = objective
        objective = float(np.vdot(cluster_weights, squared_distances))
        if previous_objective - objective <= TOL * objective or iteration == MAX_ITER:
            break
        totals = cluster_weights.sum(axis=1, keepdims=True)
        centers = np.divide(cluster_weights @ points, totals, out=centers.copy(), where=totals > 0)
    return CMeansResult(centers, objective)
