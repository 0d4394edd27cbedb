"""The consequents of fixed rules: the fit to all rows, and predictions for held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.solvers.anfis.basis import (
    PseudoHuber,
    RuleBasis,
    compute_cross_products,
    solve_consequents,
)
from fuzzyfit.solvers.anfis.link_selection import LogScale
from fuzzyfit.solvers.anfis.rules import RuleBase
from fuzzyfit.solvers.anfis.subsample import Standardizer, Subsample
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.sources import BlockSource

SUBSAMPLE_IRLS_ITER = 5
FULL_DATA_IRLS_ITER = 2
N_INTERPOLATION_POINTS = 256
MAX_OVERSHOOT = 0.5  # of an interpolated prediction, relative to the response's range
MAX_RIDGE_INCREASES = 24
RIDGE_GROWTH = 3.0


@dataclass(frozen=True)
class ConsequentProblem:
    """A penalised regression on fixed rules. `previous_fit` gives the IRLS weights of `loss`.

    The rows that its methods take are on the scale of the fit, which is `log_scale` if that is set.
    """

    standardizer: Standardizer
    basis: RuleBasis
    ridges: np.ndarray
    shared_penalties: np.ndarray | None = None
    loss: PseudoHuber | None = None
    previous_fit: RuleBase | None = None
    log_scale: LogScale | None = None

    def compute_cross_products(self, block: Block) -> np.ndarray:
        return compute_cross_products(
            block, self.standardizer, self.basis, self.loss, self.previous_fit
        )

    def solve(self, cross_products: np.ndarray) -> RuleBase:
        fit = solve_consequents(
            cross_products, self.standardizer, self.basis, self.ridges, self.shared_penalties
        )
        return fit if self.log_scale is None else replace(fit, link=self.log_scale.link)

    def compute_training_products(
        self, block: Block, train_masks: Sequence[np.ndarray], test_masks: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the cross-products of each fold's training rows."""
        is_partition = all((train != test).all() for train, test in zip(train_masks, test_masks))
        if not (is_partition and np.any(test_masks, axis=0).all()):
            return [self.compute_cross_products(block[mask]) for mask in train_masks]
        fold_products = [self.compute_cross_products(block[mask]) for mask in test_masks]
        total = np.sum(fold_products, axis=0)
        return [total - products for products in fold_products]

    def predict_held_out(
        self,
        block: Block,
        training_products: Sequence[np.ndarray],
        test_masks: Sequence[np.ndarray],
    ) -> np.ndarray:
        """Return parts on the scale of the fit. A row that is in no test mask gets NaN."""
        predictions = np.full(block.y.shape, np.nan)
        for cross_products, mask in zip(training_products, test_masks):
            fit = replace(self.solve(cross_products), link=None)
            predictions[:, mask] = fit.predict(block.x[mask])[0]
        return predictions


def fit_consequents(
    source: BlockSource, subsample: Subsample, problem: ConsequentProblem
) -> tuple[RuleBase, ConsequentProblem]:
    """Fit on all rows, then increase the ridges while interpolated predictions overshoot.

    The returned problem has the final ridges and IRLS weights.
    """
    if problem.loss:
        for _ in range(SUBSAMPLE_IRLS_ITER):
            fit = problem.solve(problem.compute_cross_products(subsample.block))
            problem = replace(problem, previous_fit=fit)
    needs_second_pass = problem.loss and not subsample.is_complete
    for _ in range(FULL_DATA_IRLS_ITER if needs_second_pass else 1):
        cross_products = source.map_reduce(problem.compute_cross_products)
        fit = problem.solve(cross_products)
        problem = replace(problem, previous_fit=fit)
    for _ in range(MAX_RIDGE_INCREASES):
        if not problem.basis.n_features or _is_interpolation_bounded(fit, subsample):
            break
        problem = replace(problem, ridges=RIDGE_GROWTH * problem.ridges)
        fit = problem.solve(cross_products)
    return fit, problem


def _is_interpolation_bounded(fit: RuleBase, subsample: Subsample) -> bool:
    """Return whether the centres predicted between pairs of rows are within MAX_OVERSHOOT.

    The likelihood does not constrain regions without data, where steep consequents can diverge.
    """
    n_samples = len(subsample)
    indices = np.arange(N_INTERPOLATION_POINTS)
    starts = subsample.z[:, indices % n_samples]
    ends = subsample.z[:, (indices + 1 + indices // n_samples) % n_samples]
    fractions = indices * 0.618034 % 1  # the golden-ratio low-discrepancy sequence
    interpolated = fit.predict_standardized(starts + (ends - starts) * fractions)[0]
    reference = np.append(subsample.block.y[0], fit.predict_standardized(starts)[0])
    margin = MAX_OVERSHOOT * np.ptp(reference) + 1e-9 * np.abs(reference).max()
    lower = reference.min() - margin
    upper = reference.max() + margin
    return bool(lower <= interpolated.min() and interpolated.max() <= upper)
