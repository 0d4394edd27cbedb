"""The default fit: premises by marginal likelihood on a subsample, consequents on all rows."""

from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.solvers.anfis.basis import PseudoHuber, SetCounts, build_grid_basis
from fuzzyfit.solvers.anfis.consequents import (
    SUBSAMPLE_IRLS_ITER,
    ConsequentProblem,
    fit_consequents,
)
from fuzzyfit.solvers.anfis.dependent_rows import estimate_design_effect, select_held_out_ridges
from fuzzyfit.solvers.anfis.link_selection import LogScaleSource, select_log_scale
from fuzzyfit.solvers.anfis.marginal_likelihood import (
    Evaluation,
    MarginalLikelihood,
    evaluate_parameters,
    optimize_parameters,
    try_double_widths,
)
from fuzzyfit.solvers.anfis.rules import RuleBase
from fuzzyfit.solvers.anfis.selection import build_requested_rules, select_rules
from fuzzyfit.solvers.anfis.shared_terms import penalize_shared_terms
from fuzzyfit.solvers.anfis.subsample import Subsample
from fuzzyfit.solvers.sources import BlockSource

DELTA_GRID = np.array([2.0, 1.0, 0.5])  # of the pseudo-Huber loss, in median distances
# A robust loss must cut the estimator's variance to this ratio, or lower in a small sample.
MAX_VARIANCE_RATIO = 0.9
MAX_RESELECTIONS = 2
MIN_STANDARD_ERRORS = 2.0  # of the gain of rules over the linear model
CONVERGENCE_RATIO = 0.8  # iteration continues while the median distance shrinks by this factor
OUTLIER_THRESHOLD = 20.0  # in units of delta


@dataclass(frozen=True)
class SearchOptions:
    set_counts: SetCounts | None = None  # None selects the sets
    max_rules: int = 64
    seed: int = 0
    allows_log_scale: bool = True


def fit_by_likelihood(
    source: BlockSource, subsample: Subsample, options: SearchOptions
) -> tuple[RuleBase, ConsequentProblem]:
    """Return the rules, and the regression that gave their consequents."""
    likelihood = MarginalLikelihood(subsample.cap_weights())
    if likelihood.is_linear_fit_exact:
        return fit_consequents(source, subsample, _make_linear_problem(subsample))
    n_rows = source.profile.weight / subsample.block.w.mean()
    log_scale = select_log_scale(source, likelihood.subsample) if options.allows_log_scale else None
    if log_scale is not None:
        source = LogScaleSource(source, log_scale)
        subsample = subsample.with_block(log_scale.transform_block(subsample.block))
        likelihood = MarginalLikelihood(subsample.cap_weights())
    if likelihood.is_linear_fit_exact:
        problem = _make_linear_problem(subsample)
    else:
        problem = _select_problem(likelihood, options, n_rows)
    return fit_consequents(source, subsample, replace(problem, log_scale=log_scale))


def _make_linear_problem(subsample: Subsample) -> ConsequentProblem:
    basis = build_grid_basis(subsample, {})
    return ConsequentProblem(subsample.standardizer, basis, np.ones(basis.n_terms))


def _select_problem(
    likelihood: MarginalLikelihood, options: SearchOptions, n_rows: float
) -> ConsequentProblem:
    """Choose the rules, loss, shared terms and penalties. The whole source has `n_rows` rows."""
    likelihood, initial = _search_rules(likelihood, options)
    subsample = likelihood.subsample
    linear_problem = _make_linear_problem(subsample)
    best = evaluate_parameters(likelihood, linear_problem.basis, linear_problem.ridges)
    is_automatic = options.set_counts is None
    if initial.basis.n_features:
        optimized = optimize_parameters(likelihood, try_double_widths(likelihood, initial))
        if not is_automatic or _is_clearly_better(optimized, best, subsample):
            best = optimized
    loss = _select_robust_loss(best.loo_distances, subsample.block.w)
    problem = ConsequentProblem(subsample.standardizer, best.basis, best.ridges, loss=loss)
    weighted = subsample.with_weights(likelihood.sqrt_weights**2)
    if subsample.design_effect > 1 and best.basis.n_features:
        ridges = select_held_out_ridges(weighted, problem)
        if ridges is not None:
            problem = replace(problem, ridges=ridges)
        elif is_automatic:
            problem = replace(linear_problem, loss=loss)
    if subsample.standardizer.intercept:
        residuals = best.residuals / likelihood.sqrt_weights
        problem = penalize_shared_terms(weighted, problem, residuals, subsample.total_weight)
    # Further rows of the same units raise the design effect, and add less evidence than they seem.
    full_effect = 1 + (subsample.design_effect - 1) * max(n_rows / len(subsample), 1)
    standardizer = problem.standardizer.temper(full_effect / subsample.design_effect)
    return replace(problem, standardizer=standardizer)


def _is_clearly_better(rules: Evaluation, linear_model: Evaluation, subsample: Subsample) -> bool:
    """The rules were tuned on the same rows, so their leave-one-out error is optimistic."""
    gains = (linear_model.loo_distances - rules.loo_distances) * subsample.block.w
    return bool(gains.mean() > MIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def _search_rules(
    likelihood: MarginalLikelihood, options: SearchOptions
) -> tuple[MarginalLikelihood, Evaluation]:
    """Select rules, and select again if the errors prove to be dependent or heavy-tailed."""
    subsample = likelihood.subsample
    initial = _initialize_rules(likelihood, options)
    if 3 <= subsample.n_units < len(subsample):
        problem = ConsequentProblem(subsample.standardizer, initial.basis, initial.ridges)
        design_effect = estimate_design_effect(subsample, problem)
        if design_effect > 1:
            subsample = subsample.temper(design_effect)
            likelihood = MarginalLikelihood(subsample)
            initial = _initialize_rules(likelihood, options)
    for _ in range(MAX_RESELECTIONS):  # outliers may have masked a nonlinearity
        robust_likelihood = _downweight_outliers(subsample, initial)
        if robust_likelihood is None:
            break
        likelihood = robust_likelihood
        previous = initial
        initial = _initialize_rules(likelihood, options)
        if _has_converged(previous, initial):
            break
    return likelihood, initial


def _initialize_rules(likelihood: MarginalLikelihood, options: SearchOptions) -> Evaluation:
    if options.set_counts is None:
        candidate = select_rules(likelihood, options.max_rules, options.seed)
    else:
        candidate = build_requested_rules(
            likelihood, options.set_counts, options.max_rules, options.seed
        )
    return evaluate_parameters(likelihood, candidate.basis, candidate.ridges)


def _has_converged(previous: Evaluation, current: Evaluation) -> bool:
    previous_median = np.median(previous.loo_distances)
    return bool(np.median(current.loo_distances) > CONVERGENCE_RATIO * previous_median)


def _downweight_outliers(subsample: Subsample, current: Evaluation) -> MarginalLikelihood | None:
    """Return the likelihood with IRLS weights, or None if the errors have light tails."""
    likelihood = None
    for _ in range(SUBSAMPLE_IRLS_ITER):
        distances = current.loo_distances
        loss = _select_robust_loss(distances, subsample.block.w)
        if loss is None:
            break
        # Without this divisor, one extreme outlier would inflate the estimated noise variance.
        excess = np.maximum(distances / (OUTLIER_THRESHOLD * loss.delta), 1)
        likelihood = MarginalLikelihood(subsample, loss.compute_weights(distances) / excess)
        previous = current
        current = evaluate_parameters(likelihood, current.basis, current.ridges)
        if _has_converged(previous, current):
            break
    return likelihood


def _select_robust_loss(distances: np.ndarray, weights: np.ndarray) -> PseudoHuber | None:
    """Return the loss of minimum asymptotic variance, or None if least squares is about as good.

    The loss is normalised so that its mean weight is 1.
    """
    deltas = DELTA_GRID * np.median(distances)
    if deltas[0] <= 1e-9 * distances.max():
        return None
    probabilities = weights / weights.sum()
    irls_weights = np.array([PseudoHuber(delta).compute_weights(distances) for delta in deltas])
    # The sandwich formula E[ψ²] / E[ψ′]².
    mean_squared_scores = (irls_weights * distances) ** 2 @ probabilities
    variances = mean_squared_scores / (irls_weights**3 @ probabilities) ** 2
    best = variances.argmin()
    least_squares_variance = distances**2 @ probabilities
    max_ratio = min(MAX_VARIANCE_RATIO, 1 / (1 + 2 / len(weights) ** 0.5))
    if variances[best] > max_ratio * least_squares_variance:
        return None
    return PseudoHuber(deltas[best], 1 / (irls_weights[best] @ probabilities))
