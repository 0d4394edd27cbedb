"""Memberships and hard labels of rows whose response is known."""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.cmeans import compute_cmeans_memberships
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.linear.design import KernelDesign
from fuzzyfit.solvers.linear.statistics import Loss, compute_squared_distances, update_memberships
from fuzzyfit.solvers.sources import make_row_slices

CHUNK_SIZE = 4096  # rows whose distances fit in the CPU cache


@dataclass(frozen=True)
class CMeansModel:
    """Fuzzy c-means in the joint space of the inputs and the response's parts."""

    mean: np.ndarray  # (n_columns,)
    # (n_columns, n_columns): standardises each input, and scales `metric @ y` to total variance 1.
    transform: np.ndarray
    centers: np.ndarray  # (n_clusters, n_columns), in the transformed space

    def compute_memberships(self, block: Block, fuzzifier: float) -> np.ndarray:
        n_inputs = len(self.mean) - len(block.y)
        points = (stack_inputs_and_response(block, n_inputs) - self.mean) @ self.transform
        return compute_cmeans_memberships(points, self.centers, fuzzifier)


@dataclass(frozen=True)
class MembershipTotals:
    objective: float
    cluster_weights: np.ndarray  # (n_clusters,) sums of weighted memberships
    label_counts: np.ndarray  # (n_clusters + 1,) rows with each label; the last is noise

    def __add__(self, other: MembershipTotals) -> MembershipTotals:
        return MembershipTotals(
            self.objective + other.objective,
            self.cluster_weights + other.cluster_weights,
            self.label_counts + other.label_counts,
        )


@dataclass(frozen=True)
class MembershipModel:
    """Memberships from the distances to each cluster's fit, or from `cmeans` if it is set."""

    kernel_design: KernelDesign
    thetas: np.ndarray
    loss: Loss
    cmeans: CMeansModel | None = None

    def compute_memberships(self, block: Block) -> np.ndarray:
        """Return (n_clusters, n_samples). A row's noise membership is 1 minus its column sum."""
        memberships = np.empty((len(self.thetas), len(block)))

        def fill_slice(row_slice: slice) -> None:
            for start in range(row_slice.start, row_slice.stop, CHUNK_SIZE):
                chunk_slice = slice(start, min(start + CHUNK_SIZE, row_slice.stop))
                memberships[:, chunk_slice] = self.evaluate_chunk(block[chunk_slice])[0]

        map_parallel(fill_slice, make_row_slices(len(block)))
        return memberships

    def evaluate_chunk(self, chunk: Block) -> tuple[np.ndarray, float]:
        """Return the memberships (n_clusters, n_samples) and the objective of `chunk`."""
        squared_distances = compute_squared_distances(chunk, self.kernel_design, self.thetas)
        if self.cmeans is not None:
            memberships = self.cmeans.compute_memberships(chunk, self.loss.fuzzifier)
            row_costs = (memberships**self.loss.fuzzifier * squared_distances).sum(axis=0)
            return memberships, float(row_costs @ chunk.w)
        memberships = np.empty_like(squared_distances)
        workspace = np.empty((4, len(chunk)))
        workspace[0] = chunk.w
        # Report the unsmoothed objective. Smoothing stays positive, which selects absolute loss.
        loss = self.loss._replace(smoothing=self.loss.smoothing * 1e-30)
        objective = update_memberships(squared_distances, memberships, workspace, loss, len(chunk))
        return memberships, objective


def compute_membership_totals(
    block: Block, model: MembershipModel, out: np.ndarray | None
) -> MembershipTotals:
    """Return the totals of `block`, and write its memberships to `out` unless that is None."""
    n_clusters = len(model.thetas)
    totals = MembershipTotals(0.0, np.zeros(n_clusters), np.zeros(n_clusters + 1, dtype=int))
    for start in range(0, len(block), CHUNK_SIZE):
        chunk_slice = slice(start, start + CHUNK_SIZE)
        chunk = block[chunk_slice]
        memberships, objective = model.evaluate_chunk(chunk)
        if out is not None:
            out[:, chunk_slice] = memberships
        cluster_weights = memberships @ np.ascontiguousarray(chunk.w)
        label_counts = np.bincount(assign_labels(memberships), minlength=n_clusters + 1)
        totals += MembershipTotals(objective, cluster_weights, label_counts)
    return totals


def assign_labels(memberships: np.ndarray) -> np.ndarray:
    """Return each row's cluster index, or `n_clusters` if its noise membership is over 0.5."""
    n_clusters, n_samples = memberships.shape
    max_memberships = memberships[0].copy()
    labels = np.zeros(n_samples, dtype=np.intp)
    for cluster in range(1, n_clusters):
        labels[memberships[cluster] > max_memberships] = cluster
        np.maximum(max_memberships, memberships[cluster], out=max_memberships)
    labels[memberships.sum(axis=0) < 0.5] = n_clusters
    return labels


def stack_inputs_and_response(block: Block, n_inputs: int) -> np.ndarray:
    """Return the inputs' centres and the response's parts, as (n_samples, n_inputs + n_parts)."""
    return np.hstack([block.x[:, :n_inputs], block.y.T])
