"""Fits a `NoiseModel` to residuals that include outliers, by forward selection of its terms.

Only inliers enter the estimate, and the inliers are redefined as it changes. So the scale grows
where residuals fill the whole range up to the cutoff, but not towards a separate group of outliers.
"""

from dataclasses import dataclass, replace
from math import log

import numpy as np

from fuzzyfit.fuzzy.coded_matrix import CodedMatrix
from fuzzyfit.jit import jit_inner, jit_kernel
from fuzzyfit.solvers.noise_scale import (
    CONSTANT_NOISE,
    MAX_TERMS,
    N_KNOTS,
    PREDICTION,
    RESIDUAL_SIGN,
    NoiseModel,
)

INLIER_CUTOFF = 3.3  # standard deviations
MIN_ROWS = 20
MIN_LEVEL_ROWS = 5  # a level of a category needs this many for a scale of its own
KNOT_THRESHOLDS = (200, 600)  # a term has 3 knots, and one more from each of these sample sizes
SCREENING_THRESHOLD = 6.6  # chi-squared with one degree of freedom, at p = 0.01
MIN_DEVIANCE_DECREASE = 4.0  # beyond the penalties for the knots and for the number of candidates
MAX_REJECTIONS = 2
PRIOR_ROWS = 1.0  # at each knot, with the term's geometric mean as their scale
MAX_ITER = 30
TOL = 0.02  # on the relative change of a factor


@dataclass(frozen=True)
class _Term:
    """Each row lies in `segments[row]`, at `fractions[row]` of the way to the next knot."""

    variable: int
    knots: np.ndarray
    segments: np.ndarray
    fractions: np.ndarray
    factors: np.ndarray  # of length N_KNOTS
    is_level: bool = False


@dataclass(frozen=True)
class _Estimate:
    terms: tuple[_Term, ...]
    knot_weights: np.ndarray  # (n_terms, N_KNOTS): the weight of the inliers at each knot
    variances: np.ndarray  # of each row
    is_inlier: np.ndarray


def fit_noise_model(
    x: CodedMatrix,
    predictions: np.ndarray,
    scaled_residuals: np.ndarray,
    weights: np.ndarray,
    variables: np.ndarray | None = None,
) -> NoiseModel:
    """Fit the factors of residuals that are already divided by a robust base scale.

    `x` is (n_samples, n_columns), and `weights` count independent rows. The model is constant
    unless there is significant evidence against that. Given `variables`, no terms are selected.
    """
    if weights.sum() < MIN_ROWS - 1e-6 or (variables is not None and len(variables) == 0):
        return CONSTANT_NOISE
    problem = _NoiseProblem(x, predictions, scaled_residuals, weights)
    estimate = problem.select_terms() if variables is None else problem.fit_variables(variables)
    return _build_model(estimate) if estimate.terms else CONSTANT_NOISE


class _NoiseProblem:
    def __init__(
        self, x: CodedMatrix, predictions: np.ndarray, residuals: np.ndarray, weights: np.ndarray
    ) -> None:
        self.x = x
        self.values = np.vstack([x.uncoded.T, predictions, residuals > 0])
        self.n_variables = x.shape[1] - PREDICTION
        self.squares = np.minimum(np.abs(residuals), 1e50) ** 2
        self.weights = np.array(weights, dtype=float)
        self.n_knots = 3 + int(np.searchsorted(KNOT_THRESHOLDS, weights.sum() - 0.5))
        is_inlier = self.squares <= INLIER_CUTOFF**2
        self.constant = _Estimate((), np.empty((0, N_KNOTS)), np.ones(len(weights)), is_inlier)

    def select_terms(self) -> _Estimate:
        """Add the variable with the highest score statistic, while the deviance confirms it."""
        estimate = self.constant
        if not self.weights @ estimate.is_inlier > 0:
            return estimate
        basis = _build_score_basis(self.values, self.weights * estimate.is_inlier)
        is_candidate = np.ones(self.n_variables, dtype=bool)
        scores = self._compute_scores(basis, estimate)
        n_rejections = 0
        while len(estimate.terms) < MAX_TERMS and n_rejections < MAX_REJECTIONS:
            index = int((scores * is_candidate).argmax())
            if scores[index] * is_candidate[index] < SCREENING_THRESHOLD:
                break
            is_candidate[index] = False
            n_columns = self.n_variables + PREDICTION
            term = self._build_term(index if index < n_columns else index - len(scores), estimate)
            if term is None:
                continue
            extended = self._fit_terms((*estimate.terms, term))
            if self._is_significant(estimate, extended):
                estimate = extended
                scores = self._compute_scores(basis, estimate)
            else:
                n_rejections += 1
        return estimate

    def fit_variables(self, variables: np.ndarray) -> _Estimate:
        estimate = self.constant
        for _ in range(2):  # the second estimate has knots that span the readmitted rows
            candidates = (self._build_term(int(variable), estimate) for variable in variables)
            terms = tuple(term for term in candidates if term is not None)
            if not terms:
                break
            previous = estimate
            estimate = self._fit_terms(terms)
            if not (estimate.is_inlier & ~previous.is_inlier).any():
                break
        return estimate

    def _compute_scores(self, basis: np.ndarray, estimate: _Estimate) -> np.ndarray:
        """Return Koenker's statistic for each variable: the larger for inliers and all rows."""
        winsorized = np.minimum(self.squares / estimate.variances, INLIER_CUTOFF**2)
        scores = self._compute_score_statistics(
            basis, winsorized, self.weights * estimate.is_inlier
        )
        if not estimate.is_inlier.all():
            all_row_scores = self._compute_score_statistics(basis, winsorized, self.weights)
            all_row_scores[RESIDUAL_SIGN] = 0  # outliers on one side are not skewed noise
            scores = np.maximum(scores, all_row_scores)
        scores[PREDICTION] *= 0.99  # with one input the two are equal, up to rounding error
        return scores

    def _compute_score_statistics(
        self, basis: np.ndarray, target: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return n times the squared correlation of `target` with each variable's best function."""
        total = max(weights.sum(), 1e-300)
        target = target - weights @ target / total
        target_variance = weights @ target**2 / total

        def compute_statistics(products: np.ndarray, sums_of_squares: np.ndarray) -> np.ndarray:
            denominators = (np.maximum(sums_of_squares, 0) + 1e-6) * (target_variance + 1e-6)
            return products**2 / denominators

        sums_of_squares = np.square(basis) @ weights - (basis @ weights) ** 2 / total
        scores = compute_statistics(basis @ (weights * target), sums_of_squares).max(axis=0)
        if not self.x.coded:
            return scores
        level_weights = self.x.sum_by_level(weights)
        level_scores = compute_statistics(
            self.x.sum_by_level(weights * target), level_weights - level_weights**2 / total
        )
        return np.insert(scores, self.x.coded.start, level_scores)

    def _build_term(self, variable: int, estimate: _Estimate) -> _Term | None:
        """Put knots at quantiles of the inliers. Return None if the variable hardly varies."""
        values = self.values[variable] if variable < 0 else self.x.get_column(variable)
        knots = np.array([values.min(), values.max()])
        is_high = values == knots[1]
        is_binary = bool((is_high | (values == knots[0])).all())
        if is_binary:
            if min(self.weights @ is_high, self.weights @ ~is_high) < MIN_LEVEL_ROWS - 1e-6:
                return None
        else:
            knots = _compute_knots(values, self.weights * estimate.is_inlier, self.n_knots)
            if len(knots) < 2:
                return None
        positions = np.interp(values, knots, np.arange(len(knots)))
        segments = np.minimum(positions.astype(np.int64), len(knots) - 2)
        is_level = is_binary and variable != RESIDUAL_SIGN
        return _Term(variable, knots, segments, positions - segments, np.ones(N_KNOTS), is_level)

    def _fit_terms(self, terms: tuple[_Term, ...]) -> _Estimate:
        factors = np.array([term.factors for term in terms])
        knot_weights = np.empty_like(factors)
        variances = np.empty(len(self.weights))
        _update_factors(
            np.array([term.segments for term in terms]),
            np.array([term.fractions for term in terms]),
            np.array([term.is_level for term in terms]),
            self.squares,
            self.weights,
            factors,
            knot_weights,
            variances,
        )
        terms = tuple(replace(term, factors=row) for term, row in zip(terms, factors))
        is_inlier = self.squares <= INLIER_CUTOFF**2 * variances
        return _Estimate(terms, knot_weights, variances, is_inlier)

    def _is_significant(self, previous: _Estimate, extended: _Estimate) -> bool:
        """Compare Gaussian deviances, on the rows that are inliers of either estimate."""
        weights = self.weights * (previous.is_inlier | extended.is_inlier)
        deviances = []
        for estimate in (previous, extended):
            mean_square = weights @ (self.squares / estimate.variances) / weights.sum()
            # The common scale is profiled out, so that a better base scale earns no term.
            log_mean = log(max(mean_square, 1e-300))
            deviances.append(weights @ np.log(estimate.variances) + weights.sum() * log_mean)
        penalty = 2 * (len(extended.terms[-1].knots) - 1) + 2 * log(self.n_variables)
        return bool(deviances[0] - deviances[1] > MIN_DEVIANCE_DECREASE + penalty)


def _build_model(estimate: _Estimate) -> NoiseModel:
    """Pad each term to N_KNOTS, and inflate its factors for their estimation error."""
    knots = np.empty((len(estimate.terms), N_KNOTS))
    factors = np.empty_like(knots)
    for index, term in enumerate(estimate.terms):
        padded = np.minimum(np.arange(N_KNOTS), len(term.knots) - 1)
        # Student's t quantile over the normal one, to first order.
        dof = estimate.knot_weights[index, padded] + PRIOR_ROWS
        inflation = 1 + (INLIER_CUTOFF**2 + 1) / (4 * np.maximum(dof, 4))
        knots[index] = term.knots[padded]
        factors[index] = term.factors[padded] * inflation
    variables = np.array([term.variable for term in estimate.terms], dtype=np.int64)
    return NoiseModel(variables, knots, factors)


def _compute_knots(values: np.ndarray, weights: np.ndarray, n_knots: int) -> np.ndarray:
    """Return the distinct quantiles at evenly spaced levels, from the minimum to the maximum."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    levels = np.clip(np.arange(n_knots) / (n_knots - 1) - 1e-9, 1e-9, None)
    knots = values[order[np.searchsorted(cumulative, levels * cumulative[-1])]]
    is_distinct = knots[1:] - knots[:-1] > 1e-13 * np.abs(knots).max()
    return knots[np.append(True, is_distinct)]


def _build_score_basis(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each standardised variable and its absolute value: (2, n_variables, n_samples)."""
    weights = weights / weights.sum()
    centered = values - (values @ weights)[:, None]
    deviations = np.abs(centered) @ weights
    is_varying = deviations > 1e-13 * (np.abs(values) @ weights)
    # A level with no inlier has no deviation among the inliers, and keeps its own units.
    centered /= np.where(is_varying, deviations, 1 + np.abs(values) @ weights)[:, None]
    standardized = np.clip(centered, -3, 3, out=centered)
    return np.stack([standardized, np.abs(standardized)])


@jit_kernel
def _update_factors(
    segments: np.ndarray,
    fractions: np.ndarray,
    is_level: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    factors: np.ndarray,
    knot_weights: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Backfit `factors` until the inliers near each knot have a mean square of 1."""
    n_terms, n_samples = segments.shape
    term_values = np.empty((n_terms, n_samples))
    sums = np.empty((3, N_KNOTS))
    variances.fill(1.0)
    term_values.fill(1.0)
    for term in range(n_terms):
        _apply_term(segments[term], fractions[term], factors[term], term_values[term], variances)
    for _ in range(MAX_ITER):
        max_change = 0.0
        for term in range(n_terms):
            _sum_by_knot(segments[term], fractions[term], squares, weights, variances, sums)
            max_change = max(max_change, _rescale_knots(sums, is_level[term], factors[term]))
            _apply_term(
                segments[term], fractions[term], factors[term], term_values[term], variances
            )
            for knot in range(N_KNOTS):
                knot_weights[term, knot] = sums[1, knot]
        if max_change < TOL:
            break


@jit_inner
def _apply_term(
    segments: np.ndarray,
    fractions: np.ndarray,
    factors: np.ndarray,
    term_values: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Replace one term's values, and their contribution to `variances`."""
    for row in range(len(segments)):
        start = factors[segments[row]]
        value = start + fractions[row] * (factors[segments[row] + 1] - start)
        ratio = value / term_values[row]
        variances[row] *= ratio * ratio
        term_values[row] = value


@jit_inner
def _sum_by_knot(
    segments: np.ndarray,
    fractions: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    variances: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write each knot's total weight, its inliers' weight, and their sum of squares to `sums`."""
    sums[:] = 0.0
    for row in range(len(segments)):
        square = squares[row] / variances[row]
        upper_weight = weights[row] * fractions[row]
        lower_weight = weights[row] - upper_weight
        knot = segments[row]
        sums[0, knot] += lower_weight
        sums[0, knot + 1] += upper_weight
        if square <= INLIER_CUTOFF**2:
            sums[1, knot] += lower_weight
            sums[1, knot + 1] += upper_weight
            sums[2, knot] += lower_weight * square
            sums[2, knot + 1] += upper_weight * square


@jit_inner
def _rescale_knots(sums: np.ndarray, is_level: bool, factors: np.ndarray) -> float:
    """Apply one multiplicative update, and return the largest relative change."""
    log_total = 0.0
    inlier_weight = 1e-300
    for knot in range(N_KNOTS):
        log_total += sums[1, knot] * np.log(factors[knot])
        inlier_weight += sums[1, knot]
    prior = PRIOR_ROWS * np.exp(2 * log_total / inlier_weight)
    max_change = 0.0
    for knot in range(N_KNOTS):
        if sums[0, knot] > 0:
            sum_of_squares = sums[2, knot] + prior / factors[knot] ** 2
            ratio = np.sqrt(sum_of_squares / (sums[1, knot] + PRIOR_ROWS))
            if is_level and sums[1, knot] < 0.499 * sums[0, knot]:
                ratio = 3.0  # most rows of a level cannot be outliers
            factors[knot] *= ratio
            max_change = max(max_change, abs(ratio - 1))
    return max_change
