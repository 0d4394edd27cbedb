"""A linear model that is robust to outliers."""

from typing import Any, cast

import numpy as np

from fuzzyfit.errors import InputError
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.description import Fact
from fuzzyfit.estimators.linear import LinearRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.kernels.threads import map_parallel, single_blas_thread
from fuzzyfit.solvers.linear.design import LinearDesign
from fuzzyfit.solvers.linear.least_squares import fit_least_squares
from fuzzyfit.solvers.linear.prediction import predict_linear
from fuzzyfit.solvers.linear.shrinkage import compute_cross_term_penalties, select_small_table
from fuzzyfit.solvers.noise_scale import CONSTANT_NOISE, compute_noise_factors
from fuzzyfit.solvers.robust.bisquare import compute_bisquare_weights, fit_bisquare
from fuzzyfit.solvers.robust.ranking import (
    compute_ranking_coefficients,
    compute_trapezoid_weights,
    fit_ranking,
)
from fuzzyfit.solvers.sources import ArraySource, BlockSource, make_row_slices
lazy from fuzzyfit.estimators.state.robust import RobustState

TITLES = {
    "bisquare": "Robust fuzzy regression (MM)",
    "kula-apaydin": "Robust fuzzy regression (Kula and Apaydın)",
}


class RobustRegressor(LinearRegressor):
    """Robust linear regression by iteratively reweighted least squares (IRLS).

    Minimises a weighted sum of squared distances, in which large residuals get small weights.

    Parameters
    ----------
    weighting : {"bisquare", "kula-apaydin"}, default="bisquare"
        "bisquare" is an MM-estimator, with a separate robust scale for the centre and for each
        width. The centre's scale follows the noise expected at each row. "kula-apaydin" is the
        published reweighting of a least-squares fit.
    spread_model : {"free", "fuzzy"}, default="free"
        "free" gives each part its own real coefficients, and takes fuzzy inputs. "fuzzy" makes each
        coefficient a valid fuzzy number. "kula-apaydin" always has the paper's fuzzy coefficients.
    distance : str, default="ivf"
        The name of the distance. See `fuzzyfit.distance`.
    symmetric : bool or None, default=None
        Whether the coefficients are constrained to be symmetric. None follows the data.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    random_state : int, Generator, RandomState or None, default=0
        The seed for the initial estimate of the bisquare fit.

    Attributes
    ----------
    coefficients_ : FuzzyArray of shape (n_terms,)
        The coefficients, intercept first. With free spreads, their widths may be negative.
    weights_ : ndarray of shape (n_samples,)
        Each row's robust weight, from 0 to 1. It does not include the sample weight.
    outliers_ : ndarray of bool of shape (n_samples,)
        Whether each row is flagged as an outlier.
    scales_ : ndarray of shape (n_parts,) or (3,)
        The robust scale of each part of the response, over all rows. For "kula-apaydin", the
        paper's a, b and d.
    objective_ : float
        The sum of squared distances, weighted by `weights_` and the sample weights.
    n_iter_ : int
        The number of IRLS iterations.
    converged_ : bool
        Whether IRLS converged.

    Examples
    --------
    >>> import numpy as np
    >>> import fuzzyfit as ff
    >>> X = np.arange(20.0)[:, None]
    >>> centers = 1 + 2 * X[:, 0]
    >>> centers[5] = 100
    >>> model = ff.RobustRegressor().fit(X, ff.FuzzyArray.from_spreads(centers, 0.5))
    >>> model.coefficients_.center.round(3).tolist()
    [1.0, 2.0]
    >>> np.flatnonzero(model.outliers_).tolist()
    [5]
    """

    def __init__(
        self,
        *,
        weighting: str = "bisquare",
        spread_model: str = "free",
        distance: str = "ivf",
        symmetric: bool | None = None,
        fit_intercept: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.weighting = weighting
        self.spread_model = spread_model
        self.distance = distance
        self.symmetric = symmetric
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    @property
    def title(self) -> str:  # type: ignore[override]
        return TITLES["bisquare" if self._is_bisquare else "kula-apaydin"]

    def _get_capabilities(self) -> Capabilities:
        # The published weighting takes medians of all the rows.
        return Capabilities(fuzzy_inputs=False, robust=True, blockwise=self._is_bisquare)

    def get_term_test_refusal(self) -> str:
        return ""

    @property
    def _is_bisquare(self) -> bool:
        return checks.check_choice("weighting", self.weighting, TITLES) == "bisquare"

    @property
    def _is_free(self) -> bool:
        return super()._is_free and self._is_bisquare

    def _uses_level_codes(self) -> bool:
        return self._is_free

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        return predict_linear(self.coefficients_, inputs, "free" if self._is_free else "fuzzy")

    def row_details(self, X: Any, y: Any) -> dict[str, np.ndarray]:
        """Compute the robust weight and the outlier flag of any rows, with the fitted scales.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The inputs.
        y : FuzzyArray or array-like of shape (n_samples,)
            The response.

        Returns
        -------
        dict of str to ndarray of shape (n_samples,)
            The keys are "weight" and "outlier".
        """
        with single_blas_thread():
            weights, is_outlier = self._compute_weights(*self._validate_samples(X, y))
        return {"weight": weights, "outlier": is_outlier}

    def _fit(self, source: BlockSource) -> None:
        is_bisquare = self._is_bisquare
        seed = checks.check_seed(self.random_state)
        design, statistics_at_zero = self._prepare_design(source)
        if is_bisquare:
            fit = fit_bisquare(source, design, seed)
        else:
            fit = fit_ranking(cast(ArraySource, source), design, statistics_at_zero)
        self._set_coefficients(fit.coefficients, fit.objective)
        self.scales_ = fit.scales
        self._noise = fit.noise
        self.n_iter_ = fit.n_iter
        self.converged_ = fit.converged
        if not fit.converged:
            text = f"IRLS did not converge in {fit.n_iter} iterations."
            if not is_bisquare:
                text += " This weighting has no convergence guarantee. Use the method robust."
            self._warn(text, "not_converged")
        if self._is_free:
            self._shrink_cross_terms(source, design)

    def _shrink_cross_terms(self, source: BlockSource, design: LinearDesign) -> None:
        """Refit a small table with fuzzy inputs under the robust weights, with the usual ridge."""
        sample = select_small_table(source)
        if sample is None:
            return
        response = FuzzyArray(sample.y, source.schema.kind)
        weights, _ = self._compute_weights(source.schema.get_inputs(sample), response)
        inliers = ArraySource(sample.with_weights(sample.w * weights), source.schema)
        penalties = compute_cross_term_penalties(design, inliers.block)
        fit = fit_least_squares(inliers, design.with_penalties(penalties))
        self._set_coefficients(fit.coefficients, fit.objective)

    def _set_sample_attributes(self, inputs: DesignMatrix, y: FuzzyArray) -> None:
        self.weights_, self.outliers_ = self._compute_weights(inputs, y)

    def _compute_weights(
        self, inputs: DesignMatrix, y: FuzzyArray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the robust weights and the outlier mask."""
        kind = self.schema_.kind
        is_bisquare = self._is_bisquare
        weights = np.empty(len(y))
        is_outlier = np.empty(len(y), bool)

        def fill_chunk(chunk: slice) -> None:
            predicted = self._predict(inputs[chunk]).parts
            residuals = y[chunk].promote(kind).parts - predicted
            if is_bisquare:
                x = inputs.matrix[chunk]
                factors = compute_noise_factors(self._noise, x, predicted[0], residuals[0])
                result = compute_bisquare_weights(residuals, self.scales_, factors)
            else:
                ranked_residuals = compute_ranking_coefficients(kind) @ residuals
                result = compute_trapezoid_weights(ranked_residuals, self.scales_)
            weights[chunk], is_outlier[chunk] = result

        map_parallel(fill_chunk, make_row_slices(len(y)))
        return weights, is_outlier

    def _get_scale_labels(self) -> dict[str, str]:
        if self._is_bisquare:
            return {f"scale_of_{part}": f"Scale of {part}" for part in self.schema_.kind.parts}
        return {
            "full_weight_up_to": "Full weight up to",
            "no_weight_from": "No weight from",
            "scale_of_residuals": "Scale of residuals",
        }

    def _get_facts(self) -> tuple[Fact, ...]:
        labels = self._get_scale_labels()
        scales = map(Fact, labels, labels.values(), self.scales_.tolist(), strict=True)
        return *super()._get_facts(), *scales, Fact("rounds", "Iterations", self.n_iter_)

    def _export(self) -> dict[str, Any]:
        irls_state = {"scales": self.scales_, "rounds": self.n_iter_, "converged": self.converged_}
        noise = None if self._noise.is_constant else self._noise._asdict()
        return super()._export() | irls_state | {"noise": noise}

    def _restore(self, values: dict[str, Any]) -> None:
        n_columns = len(self.schema_.names)
        n_scales = len(self._get_scale_labels())
        state = self._validate_state(RobustState, values, n_scales=n_scales, n_columns=n_columns)
        if self._is_bisquare and state.scales.min() < 1e-300:
            raise InputError("The model file is invalid: a robust scale is zero.")
        self.coefficients_ = state.coefficients
        self.objective_ = state.objective
        self.scales_ = state.scales
        self._noise = CONSTANT_NOISE if state.noise is None else state.noise.to_model()
        self.n_iter_ = state.rounds
        self.converged_ = state.converged
