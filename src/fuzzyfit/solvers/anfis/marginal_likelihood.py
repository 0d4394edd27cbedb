"""The marginal likelihood of a rule basis on a subsample, and its optimisation.

The shared linear model is projected out. The deviations have a Gaussian prior, which is the ridge
penalty. The objective is the negative log marginal likelihood relative to that of the linear model
alone, so it is negative where rules improve the fit. "loo" stands for leave-one-out.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.linalg import lapack
lazy from scipy.optimize import minimize

from fuzzyfit.solvers.anfis.basis import RuleBasis
from fuzzyfit.solvers.anfis.rules import Premises
from fuzzyfit.solvers.anfis.subsample import Subsample

RIDGE_GRID = np.logspace(-8, 1, 28)  # per row of the subsample
# A lower bound on the residual sum of squares (RSS), relative to the linear model's. Without it,
# rounding error would decide the search on noise-free data.
MIN_RELATIVE_RSS = 1e-5
EXACT_FIT_TOL = 1e-22  # the linear model's RSS relative to the response's sum of squares

MAX_ITER = 25
ROWS_PER_ITER = 12  # further steps only overfit a small sample
# Early stopping: the loo error must fall by the fraction LOO_TOL in N_ITER_NO_CHANGE iterations.
N_ITER_NO_CHANGE = 2
LOO_TOL = 1e-3
# Prior standard deviations of the changes that the optimiser makes.
CENTER_PRIOR_STD = 0.3  # of a centre, in spacings between centres
INPUT_WIDTH_PRIOR_STD = 0.5  # of the log widths of all of an input's sets together
SET_WIDTH_PRIOR_STD = 0.2  # of the log width of one set
RIDGE_PRIOR_STD = 1.5  # of the log ridge of one term, and of all terms together
MAX_PRIOR_STDS = 3.0  # each change is bounded smoothly at this many standard deviations


@dataclass(frozen=True)
class Candidate:
    """A basis with its best ridge from RIDGE_GRID."""

    basis: RuleBasis
    ridges: np.ndarray  # (n_terms,)
    objective: float
    residuals: np.ndarray  # (n_parts, n_samples), weighted


@dataclass(frozen=True)
class ObjectiveGradient:
    objective: float
    center_gradient: np.ndarray
    log_width_gradient: np.ndarray
    log_ridge_gradient: np.ndarray
    loo_distances: np.ndarray  # (n_samples,)
    residuals: np.ndarray  # (n_parts, n_samples), weighted


@dataclass(frozen=True)
class Evaluation:
    """A basis and ridges, with their leave-one-out error."""

    basis: RuleBasis
    ridges: np.ndarray  # (n_terms,)
    loo_distances: np.ndarray  # (n_samples,)
    loo_error: float  # the weighted sum of `loo_distances`
    residuals: np.ndarray  # (n_parts, n_samples), weighted


class MarginalLikelihood:
    """`robust_weights` multiply the sample weights. Not thread-safe: it reuses a workspace."""

    def __init__(self, subsample: Subsample, robust_weights: np.ndarray | float = 1.0) -> None:
        standardizer = subsample.standardizer
        block = subsample.block
        self.subsample = subsample
        self.sqrt_weights = np.sqrt(block.w / standardizer.weight_scale * robust_weights)
        linear_features = standardizer.build_linear_features(subsample.z) * self.sqrt_weights
        linear_basis = _orthonormalize_features(linear_features)
        response = standardizer.metric @ (block.y - standardizer.response_offset)
        response = response * self.sqrt_weights
        self._linear_basis = linear_basis
        self._linear_residuals = response - response @ linear_basis.T @ linear_basis
        self._linear_rss = float(np.vdot(self._linear_residuals, self._linear_residuals))
        self._linear_leverages = np.einsum("ij,ij->j", linear_basis, linear_basis)
        self._df_resid = subsample.total_weight - len(linear_basis)
        self._workspace = np.empty((3, 0, len(subsample)))
        uncentered_response = standardizer.metric @ block.y * self.sqrt_weights
        exact_rss = EXACT_FIT_TOL * np.vdot(uncentered_response, uncentered_response)
        self.is_linear_fit_exact = self._df_resid < 0.5 or self._linear_rss <= exact_rss

    def evaluate_linear_model(self, basis: RuleBasis, ridges: np.ndarray) -> Evaluation:
        distances = self._compute_loo_distances(self._linear_residuals, self._linear_leverages)
        error = float(distances @ self.subsample.block.w)
        return Evaluation(basis, ridges, distances, error, self._linear_residuals)

    def select_ridge(self, basis: RuleBasis) -> Candidate:
        """Minimise the objective over RIDGE_GRID, from one eigendecomposition."""
        if not basis.n_features:
            return Candidate(basis, np.ones(basis.n_terms), 0.0, self._linear_residuals)
        monomials = basis.premises.compute_monomials(self.subsample.z)
        _, features = self._compute_features(basis, monomials)
        # Projecting the Gram matrix costs less than projecting the features.
        loadings = features @ self._linear_basis.T
        eigenvalues, eigenvectors = np.linalg.eigh(features @ features.T - loadings @ loadings.T)
        rotated_rhs = self._linear_residuals @ features.T @ eigenvectors
        ridges = RIDGE_GRID * len(self.subsample)
        shifted_eigenvalues = np.maximum(eigenvalues, 0) + ridges[:, None]
        explained = (1 / shifted_eigenvalues) @ (rotated_rhs**2).sum(axis=0)
        penalized_rss = np.maximum(self._linear_rss - explained, 0)
        penalized_rss += MIN_RELATIVE_RSS * self._linear_rss
        log_determinants = np.log(shifted_eigenvalues / ridges[:, None]).sum(axis=1)
        objectives = self._compute_objective(penalized_rss, log_determinants)
        best = objectives.argmin()
        coef = (rotated_rhs / shifted_eigenvalues[best]) @ eigenvectors.T
        residuals = self._linear_residuals - coef @ features + coef @ loadings @ self._linear_basis
        return Candidate(basis, np.full(basis.n_terms, ridges[best]), objectives[best], residuals)

    def compute_rss(self, basis: RuleBasis, ridge: float) -> float:
        """Return the residual sum of squares of the ridge regression."""
        monomials = basis.premises.compute_monomials(self.subsample.z)
        _, features = self._compute_features(basis, monomials)
        projected = self._project_features(features)
        gram = _compute_penalized_gram(projected, ridge)
        coef = np.linalg.solve(gram, projected @ self._linear_residuals.T).T
        residuals = self._linear_residuals - coef @ projected
        return float(np.vdot(residuals, residuals))

    def compute_gradient(
        self, basis: RuleBasis, ridges: np.ndarray, monomials: np.ndarray
    ) -> ObjectiveGradient:
        """`monomials` come from `Premises.compute_monomials`, and do not depend on the sets."""
        strengths, features = self._compute_features(basis, monomials)
        projected = self._project_features(features)
        penalties = ridges.repeat(basis.n_rules)
        cholesky, _ = lapack.dpotrf(_compute_penalized_gram(projected, penalties), lower=True)
        cholesky_inverse, _ = lapack.dtrtri(cholesky, lower=True)
        gram_inverse = cholesky_inverse.T @ cholesky_inverse
        pseudoinverse = self._workspace[2, : basis.n_features]
        np.matmul(gram_inverse, projected, out=pseudoinverse)
        coef = self._linear_residuals @ pseudoinverse.T
        residuals = self._linear_residuals - coef @ projected
        penalty_terms = penalties * (coef**2).sum(axis=0)
        penalized_rss = np.vdot(residuals, residuals) + penalty_terms.sum()
        penalized_rss += MIN_RELATIVE_RSS * self._linear_rss
        log_determinant = np.log(cholesky.diagonal() ** 2 / penalties).sum()
        leverages = self._linear_leverages + np.einsum("ij,ij->j", pseudoinverse, projected)

        noise_precision = self._df_resid / penalized_rss
        penalty_gradient = noise_precision * penalty_terms + penalties * gram_inverse.diagonal() - 1
        # This overwrites `pseudoinverse` and `projected`, to avoid two large allocations.
        feature_gradient = pseudoinverse
        feature_gradient -= np.dot(noise_precision * coef.T, residuals, out=projected)
        shape = (basis.n_terms, basis.n_rules, -1)
        log_strength_gradient = np.einsum(
            "trn,trn->rn", feature_gradient.reshape(shape), features.reshape(shape)
        )
        strengths *= log_strength_gradient.sum(axis=0)  # the softmax's normalisation term
        log_strength_gradient -= strengths
        center_gradient, log_width_gradient = _backpropagate_to_sets(
            basis.premises, log_strength_gradient, monomials
        )
        return ObjectiveGradient(
            objective=self._compute_objective(penalized_rss, log_determinant),
            center_gradient=center_gradient,
            log_width_gradient=log_width_gradient,
            log_ridge_gradient=penalty_gradient.reshape(basis.n_terms, -1).sum(axis=1) / 2,
            loo_distances=self._compute_loo_distances(residuals, leverages),
            residuals=residuals,
        )

    def _compute_objective(self, penalized_rss: Any, log_determinant: Any) -> Any:
        return (self._df_resid * np.log(penalized_rss / self._linear_rss) + log_determinant) / 2

    def _compute_features(
        self, basis: RuleBasis, monomials: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the firing strengths and the weighted features."""
        if self._workspace.shape[1] < basis.n_features:
            del self._workspace  # so that the old and the new one never coexist
            self._workspace = np.empty((3, basis.n_features + 24, len(self.subsample)))
        features = self._workspace[0, : basis.n_features]
        strengths = basis.premises.compute_firing_strengths(monomials)
        basis.fill_features(self.subsample.z, strengths * self.sqrt_weights, features)
        return strengths, features

    def _project_features(self, features: np.ndarray) -> np.ndarray:
        """Project onto the orthogonal complement of the linear model's features."""
        projected = self._workspace[1, : len(features)]
        np.dot(features @ self._linear_basis.T, self._linear_basis, out=projected)
        return np.subtract(features, projected, out=projected)

    def _compute_loo_distances(self, residuals: np.ndarray, leverages: np.ndarray) -> np.ndarray:
        distances = np.sqrt(np.einsum("ij,ij->j", residuals, residuals))
        return distances / (np.maximum(1 - leverages, 1e-4) * self.sqrt_weights)


def _orthonormalize_features(features: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis (rank, n_samples) of the span of `features`."""
    norms = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-300)
    vectors, singular_values, _ = np.linalg.svd((features / norms).T, full_matrices=False)
    return np.ascontiguousarray(vectors.T[singular_values > 1e-9])


def _compute_penalized_gram(features: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    gram = features @ features.T
    # The relative jitter keeps the matrix positive definite when an input is extreme.
    gram.flat[:: len(gram) + 1] += penalties + 1e-13 * gram.diagonal()
    return gram


def _backpropagate_to_sets(
    premises: Premises, log_strength_gradient: np.ndarray, monomials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients with respect to the sets' centres and log widths.

    A log firing strength is quadratic in each input, so three moments determine both.
    """
    n_rule_inputs = len(premises.columns)
    moments = log_strength_gradient @ monomials.T
    zeroth_moment, first_moment, second_moment = np.split(moments, [1, 1 + n_rule_inputs], axis=1)
    centers = premises.centers[premises.set_indices]
    first_central_moment = first_moment - centers * zeroth_moment
    second_central_moment = second_moment - centers * (first_moment + first_central_moment)
    factors = 2 / premises.widths**2
    set_indices = premises.set_indices.ravel()
    center_gradient = factors * np.bincount(set_indices, first_central_moment.ravel())
    log_width_gradient = factors * np.bincount(set_indices, second_central_moment.ravel())
    return center_gradient, log_width_gradient


def evaluate_parameters(
    likelihood: MarginalLikelihood, basis: RuleBasis, ridges: np.ndarray
) -> Evaluation:
    """Compute the leave-one-out error of `basis` and `ridges`, without optimising them."""
    if not basis.n_features:
        return likelihood.evaluate_linear_model(basis, ridges)
    monomials = basis.premises.compute_monomials(likelihood.subsample.z)
    result = likelihood.compute_gradient(basis, ridges, monomials)
    return _make_evaluation(likelihood, basis, ridges, result)


def try_double_widths(likelihood: MarginalLikelihood, initial: Evaluation) -> Evaluation:
    """Double all widths if that lowers the loo error. A local search misses this optimum."""
    premises = initial.basis.premises
    wide_basis = initial.basis.with_sets(premises.centers, 2 * premises.widths)
    ridges = likelihood.select_ridge(wide_basis).ridges
    doubled = evaluate_parameters(likelihood, wide_basis, ridges)
    return min(initial, doubled, key=attrgetter("loo_error"))


def optimize_parameters(likelihood: MarginalLikelihood, initial: Evaluation) -> Evaluation:
    """Run L-BFGS on the centres, widths and ridges. Return the point of minimum loo error."""
    premises = initial.basis.premises
    input_indices = premises.input_indices
    monomials = premises.compute_monomials(likelihood.subsample.z)
    center_stds = CENTER_PRIOR_STD * 2 / premises.set_counts[input_indices]
    min_ridge = RIDGE_GRID[0] * len(likelihood.subsample)
    n_sets = len(input_indices)
    group_sizes = [n_sets, n_sets, len(premises.columns), len(initial.ridges), 1]
    split_indices = np.cumsum(group_sizes[:-1])
    evaluations: list[Evaluation] = []
    best_errors: list[float] = []

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective plus a standard normal prior on `parameters`, and the gradient."""
        saturation = np.tanh(parameters / MAX_PRIOR_STDS)
        center_steps, set_width_steps, input_width_steps, term_ridge_steps, common_ridge_step = (
            np.split(MAX_PRIOR_STDS * saturation, split_indices)
        )
        centers = premises.centers + center_stds * center_steps
        log_width_steps = SET_WIDTH_PRIOR_STD * set_width_steps
        log_width_steps += INPUT_WIDTH_PRIOR_STD * input_width_steps[input_indices]
        basis = initial.basis.with_sets(centers, premises.widths * np.exp(log_width_steps))
        log_ridge_steps = RIDGE_PRIOR_STD * (term_ridge_steps + common_ridge_step)
        excess_ridges = initial.ridges * np.exp(log_ridge_steps)
        ridges = min_ridge + excess_ridges

        result = likelihood.compute_gradient(basis, ridges, monomials)
        evaluations.append(_make_evaluation(likelihood, basis, ridges, result))
        ridge_gradient = RIDGE_PRIOR_STD * result.log_ridge_gradient * excess_ridges / ridges
        step_gradient = np.concatenate(
            [
                center_stds * result.center_gradient,
                SET_WIDTH_PRIOR_STD * result.log_width_gradient,
                INPUT_WIDTH_PRIOR_STD * np.bincount(input_indices, result.log_width_gradient),
                ridge_gradient,
                [ridge_gradient.sum()],
            ]
        )
        objective = result.objective + parameters @ parameters / 2
        return objective, step_gradient * (1 - saturation**2) + parameters

    def check_early_stopping(intermediate_result: Any) -> None:
        best_errors.append(min(evaluation.loo_error for evaluation in evaluations))
        if len(best_errors) <= N_ITER_NO_CHANGE:
            return
        if best_errors[-1] > (1 - LOO_TOL) * best_errors[-1 - N_ITER_NO_CHANGE]:
            raise StopIteration

    max_iter = min(MAX_ITER, 1 + len(likelihood.subsample) // ROWS_PER_ITER)
    minimize(
        compute_objective,
        np.zeros(sum(group_sizes)),
        jac=True,
        method="L-BFGS-B",
        callback=check_early_stopping,
        options={"maxiter": max_iter, "maxfun": 2 * MAX_ITER, "ftol": 1e-6},
    )
    return min(evaluations, key=attrgetter("loo_error"))


def _make_evaluation(
    likelihood: MarginalLikelihood, basis: RuleBasis, ridges: np.ndarray, result: ObjectiveGradient
) -> Evaluation:
    loo_error = float(result.loo_distances @ likelihood.subsample.block.w)
    return Evaluation(basis, ridges, result.loo_distances, loo_error, result.residuals)
