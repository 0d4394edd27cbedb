"""The ensemble's own models: a linear model and ANFIS, with their held-out predictions."""

from dataclasses import dataclass

import numpy as np

from fuzzyfit.solvers.anfis.likelihood_fit import SearchOptions, fit_by_likelihood
from fuzzyfit.solvers.anfis.rules import RuleBase
from fuzzyfit.solvers.anfis.subsample import Subsample
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.folds import InnerFolds
from fuzzyfit.solvers.sources import BlockSource


@dataclass(frozen=True)
class RuleMember:
    """A rule base, and its predictions (n_parts, n_samples) for the rows of the sample."""

    rule_base: RuleBase
    fitted: np.ndarray
    held_out: np.ndarray  # NaN for a row that no fold holds out


def fit_rule_member(
    source: BlockSource,
    subsample: Subsample,
    sample: Block,
    folds: InnerFolds,
    options: SearchOptions,
) -> RuleMember:
    """Fit to all rows. Each fold refits the consequents, and keeps the rules and penalties."""
    rule_base, problem = fit_by_likelihood(source, subsample, options)
    log_scale = problem.log_scale
    block = sample if log_scale is None else log_scale.transform_block(sample)
    products = problem.compute_training_products(block, folds.train_masks, folds.test_masks)
    held_out = problem.predict_held_out(block, products, folds.test_masks)
    if log_scale is not None:
        held_out = log_scale.link.invert(held_out)
    return RuleMember(rule_base, rule_base.predict(sample.x)[0], held_out)
