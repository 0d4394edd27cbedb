"""Cluster-wise regression: one linear model per cluster, and fuzzy memberships for each row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from fuzzyfit.errors import InputError
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities, ClusterModel, FuzzyRegressor
from fuzzyfit.estimators.cluster_record import ClusterRecord
from fuzzyfit.estimators.description import Description
from fuzzyfit.estimators.linear import LinearDesignRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.construction import as_float_array
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.clusterwise.fit import ClusterOptions, fit_clusters
from fuzzyfit.solvers.clusterwise.gating import ConstantGate
from fuzzyfit.solvers.clusterwise.initialization import fit_from_memberships
from fuzzyfit.solvers.clusterwise.level_order import fit_with_sorted_levels
from fuzzyfit.solvers.clusterwise.memberships import CHUNK_SIZE, MembershipModel, assign_labels
from fuzzyfit.solvers.clusterwise.optimization import TINY
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.clusterwise.subsampling import draw_subsample
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.solvers.linear.design import build_linear_design
from fuzzyfit.solvers.linear.prediction import predict_blended, predict_linear
from fuzzyfit.solvers.linear.width_columns import get_width_columns
from fuzzyfit.solvers.sources import ArraySource, BlockSource
lazy from fuzzyfit.estimators.state.clusterwise import ClusterState
lazy from fuzzyfit.estimators.symbolic import express_gate, express_mixture
lazy from fuzzyfit.fuzzy.symbolic import SymbolicInputs, SymbolicNumber

MAX_CLUSTERS = 50
ORIGIN_SUBSAMPLE_SIZE = 101


class ClusterwiseRegressor(LinearDesignRegressor):
    """Minimises the sum, over clusters and rows, of membership^fuzzifier * distance².

    A row's memberships depend on its response, so prediction needs a gate: a model of the
    memberships from X alone.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of clusters. "auto" selects it by inner cross-validation, and may select 1.
    fuzzifier : float, default=2.0
        The exponent of the memberships, above 1. Near 1, each row belongs to one cluster.
    solver : {"exact", "clip", "two-stage"}, default="exact"
        "clip" is the paper's solver, which sets negative spreads to 0. "two-stage" runs fuzzy
        c-means, then fits each cluster.
    gate : {"auto", "trained", "shares", "interpolate"}, default="auto"
        "trained" is a softmax of radial basis features. "shares" predicts the mixing proportions
        and ignores X. "auto" selects one of these two by inner cross-validation. "interpolate" is
        the paper's gate, which stores the input sum and the memberships of every row.
    init : {"search", "random"}, list of FuzzyArray or array-like, default="search"
        "search" runs a multistart search, and "random" one random start. A list like
        `coefficients_`, or memberships of shape (n_samples, n_clusters), is the only start, and
        sets the order of the clusters.
    loss : {"squared", "absolute"}, default="squared"
        "absolute" uses the distance in place of its square.
    noise : float, "auto" or None, default=None
        The distance from every row to a noise cluster. "auto" estimates it.
    refine : bool or "auto", default="auto"
        Whether to refine the coefficients by maximum likelihood, which removes the bias of the
        fuzzy objective. "auto" refines separated clusters of the free model under squared loss.
    spread_model : {"free", "fuzzy"}, default="free"
        "free" gives each width its own real coefficients. "fuzzy" is the papers' model, whose
        coefficients are fuzzy numbers. solver="clip" always fits that model.
    distance : str, default="ivf"
        The name of the distance; see `fuzzyfit.distance`.
    symmetric : bool or None, default=None
        Force (True) or free (False) symmetric coefficients. None follows the data.
    fit_intercept : bool, default=True
        Whether each cluster has an intercept.
    tol : float or None, default=None
        The relative decrease of the objective at which to stop. None uses 1e-13 to 1e-6, by the
        number of rows. For "clip", it is the largest change in a membership, and None uses 1e-4.
    max_iter : int, default=1000
        The maximum number of iterations on all rows.
    random_state : int, Generator, RandomState or None, default=0
        The seed of the search and of the inner folds.

    Attributes
    ----------
    coefficients_ : list of FuzzyArray of shape (n_terms,)
        Each cluster's coefficients, by increasing mean fitted centre. In the free model their
        widths may be negative.
    memberships_ : ndarray of shape (n_samples, n_clusters)
        The training rows' memberships. A row's noise membership is 1 minus their sum.
    n_clusters_ : int
        The number of clusters.
    separated_ : bool or None
        Whether the clusters are separated groups. None if that was not tested.
    gate_ : {"trained", "shares", "interpolate"}
        The gate in use.
    refined_ : bool
        Whether the coefficients were refined by maximum likelihood.
    objective_ : float
        The fuzzy objective at the coefficients.
    n_iter_ : int
        The number of iterations on all rows.
    converged_ : bool
        Whether the fit reached `tol` within `max_iter` iterations.

    Examples
    --------
    >>> import numpy as np
    >>> import fuzzyfit as ff
    >>> x = np.arange(20.0)
    >>> y = ff.FuzzyArray.from_spreads(np.where(x % 2 == 0, 1 + 2 * x, 90 - x), 0.5)
    >>> model = ff.ClusterwiseRegressor(n_clusters=2).fit(x[:, None], y)
    >>> [coefficients.center.round(6).tolist() for coefficients in model.coefficients_]
    [[1.0, 2.0], [90.0, -1.0]]
    """

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        fuzzifier: float = 2.0,
        solver: str = "exact",
        gate: str = "auto",
        init: Any = "search",
        loss: str = "squared",
        noise: float | str | None = None,
        refine: bool | str = "auto",
        spread_model: str = "free",
        distance: str = "ivf",
        symmetric: bool | None = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.fuzzifier = fuzzifier
        self.solver = solver
        self.gate = gate
        self.init = init
        self.loss = loss
        self.noise = noise
        self.refine = refine
        self.spread_model = spread_model
        self.distance = distance
        self.symmetric = symmetric
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def predict_clusters(self, X: Any) -> list[Any]:
        """Predict with each cluster's own model, for data where X does not determine the cluster.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)

        Returns
        -------
        list of FuzzyArray of shape (n_samples,)
            One prediction per cluster, of the type that `predict` returns.
        """
        self._get_schema()  # raises NotFittedError
        predictions = []
        for coefficients in self.coefficients_:
            predicted = self._apply_to_complete_rows(X, partial(self._predict_linear, coefficients))
            predictions.append(self._match_response_type(predicted))
        return predictions

    def predict_memberships(self, X: Any) -> np.ndarray:
        """Predict the memberships from X alone, with the gate.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            Each row sums to 1, or is NaN if X has a missing value in it.
        """
        inputs, _ = self._validate_inputs(X)
        gate = self._record.gate
        memberships = np.empty((self.n_clusters_, len(inputs)))
        with single_blas_thread(), np.errstate(invalid="ignore"):
            for start in range(0, len(inputs), CHUNK_SIZE):
                row_slice = slice(start, start + CHUNK_SIZE)
                memberships[:, row_slice] = gate.predict_memberships(inputs.matrix[row_slice])
        memberships[:, np.isnan(inputs.stored).any(axis=1)] = np.nan
        return memberships.T

    def compute_memberships(self, X: Any, y: Any) -> np.ndarray:
        """Compute the memberships of rows whose response is known.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
        y : FuzzyArray or array-like of shape (n_samples,)

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            A row's noise membership is 1 minus their sum.
        """
        return self._compute_memberships(*self._validate_samples(X, y)).T

    def reconstruct(self, X: Any, y: Any) -> Any:
        """Average the clusters' fits by the memberships that `y` gives. This is not prediction.

        Parameters
        ----------
        X : array-like, DataFrame or FuzzyArray of shape (n_samples, n_features)
        y : FuzzyArray or array-like of shape (n_samples,)

        Returns
        -------
        FuzzyArray of shape (n_samples,)
            The fitted values, of the type that `predict` returns.
        """
        inputs, response = self._validate_samples(X, y)
        memberships = self._compute_memberships(inputs, response) + TINY
        memberships /= memberships.sum(axis=0)
        with single_blas_thread():
            fitted = self._predict_blended(inputs, lambda row_slice: memberships[:, row_slice])
        return self._match_response_type(fitted)

    def reconstruct_fuzzy(self, X: Any, y: FuzzyArray) -> FuzzyArray:
        return FuzzyArray.of(self.reconstruct(X, y))

    def row_details(self, X: Any, y: Any) -> dict[str, np.ndarray]:
        memberships = self._compute_memberships(*self._validate_samples(X, y))
        labels = assign_labels(memberships)
        is_noise = labels == self.n_clusters_
        details = {"cluster": np.where(is_noise, 0, labels + 1)}
        for number, cluster_memberships in enumerate(memberships, 1):
            details[f"membership_{number}"] = cluster_memberships
        if self.noise is not None:
            details["weight"] = memberships.sum(axis=0)
            details["outlier"] = is_noise
        return details

    def describe(self) -> Description:
        role = "cluster" if self.n_clusters_ > 1 else ""
        equations = tuple(
            self._make_equation(coefficients, role=role, number=number)
            for number, coefficients in enumerate(self.coefficients_, 1)
        )
        return self._record.describe(equations, self.distance, self.notes_)

    @property
    def selects_cluster_count(self) -> bool:
        """Whether `n_clusters` is "auto"."""
        return isinstance(self.n_clusters, str) and self.n_clusters == "auto"

    @property
    def has_ambiguous_clusters(self) -> bool:
        """Whether the clusters are separated, but X cannot tell which one a row is in."""
        self._get_schema()  # raises NotFittedError
        return self._record.ambiguous

    def get_cluster_model(self) -> ClusterModel:
        return self

    def get_term_test_refusal(self) -> str:
        if self.n_clusters_ > 1:
            return (
                "The response chose the clusters, so a p-value for a term would be too small. "
                "Use importance, or fit least-squares."
            )
        if self.noise is not None:
            return "The response chose the outliers, so a p-value would be too small. Fit robust."
        return ""

    def make_ungated(self, n_clusters: int) -> FuzzyRegressor:
        """Return an unfitted copy with `n_clusters` clusters, whose gate ignores X."""
        return clone(self).set_params(n_clusters=n_clusters, gate="shares")

    def get_warm_start_params(self) -> dict[str, Any]:
        init = "search" if self.solver == "two-stage" else self.coefficients_
        return {
            "n_clusters": self.n_clusters_,
            "init": init,
            "gate": "shares",
            "refine": self.refined_,
        }

    def get_saved_params(self) -> dict[str, Any]:
        params = super().get_saved_params()
        if self._starts_from_memberships:  # a model file must not disclose individual rows
            del params["init"]
        return params

    @property
    def _starts_from_memberships(self) -> bool:
        return not (isinstance(self.init, str) or _is_coefficient_list(self.init))

    @property
    def _is_free(self) -> bool:
        # Clipping is defined only for fuzzy coefficients.
        return super()._is_free and self.solver != "clip"

    def _uses_level_codes(self) -> bool:
        return self._is_free and self.solver == "exact" and self.gate != "interpolate"

    def _get_capabilities(self) -> Capabilities:
        is_rowwise = self.solver == "clip" or self.gate == "interpolate"
        return Capabilities(blockwise=not (is_rowwise or self._starts_from_memberships))

    def _fit(self, source: BlockSource) -> None:
        n_clusters = self._check_n_clusters()
        self._check_row_count(source, n_clusters or 1)
        solver = checks.check_choice("solver", self.solver, ("exact", "clip", "two-stage"))
        gate = checks.check_choice("gate", self.gate, ("auto", "trained", "shares", "interpolate"))
        tol = None if self.tol is None else checks.check_number("tol", self.tol, 0, 1)
        max_iter = checks.check_count("max_iter", self.max_iter, 1, 10**6)
        problem = self._build_problem(source)
        init = self._resolve_init(problem)
        refine = self._check_refine(problem)
        options = ClusterOptions(n_clusters, init, solver, gate, tol, max_iter, refine)
        if problem.is_absolute and source.schema.levels and isinstance(init, str):
            fit = fit_with_sorted_levels(problem, options, self._get_design_options())
        else:
            fit = fit_clusters(problem, options)
        coefficients = [
            self._make_coefficients(problem.design.to_coefficients(theta))
            for theta in fit.solution.thetas
        ]
        self._set_record(ClusterRecord.from_fit(fit, coefficients, source.profile.weight))
        self._solver_memberships = fit.memberships
        for first, second in fit.coincident_pairs:
            self._warn(
                f"Clusters {first + 1} and {second + 1} coincide. The data support fewer clusters.",
                "coinciding_clusters",
            )
        if not self.converged_:
            self._warn(
                f"The fit did not converge in {max_iter} iterations. Increase max_iter.",
                "not_converged",
            )

    def _check_n_clusters(self) -> int | None:
        """Return the number of clusters that `n_clusters` or `init` sets, or None to select it."""
        n_clusters = None
        if not self.selects_cluster_count:
            n_clusters = checks.check_count(
                "n_clusters", self.n_clusters, 1, MAX_CLUSTERS, alternative='"auto"'
            )
        if isinstance(self.init, str):
            return n_clusters
        if _is_coefficient_list(self.init):
            n_init_clusters = len(self.init)
        elif as_float_array(self.init, "init").ndim == 2:
            n_init_clusters = np.shape(self.init)[1]
        else:
            raise InputError(
                "init must be a list of FuzzyArrays, or memberships (n_samples, n_clusters)."
            )
        if n_clusters not in (None, n_init_clusters):
            raise InputError(
                f"init has {n_init_clusters} clusters, but n_clusters is {n_clusters}."
            )
        name = "The number of clusters in init"
        return checks.check_count(name, n_init_clusters, 1, MAX_CLUSTERS)

    def _check_refine(self, problem: ClusterProblem) -> bool | None:
        """Return whether to refine by maximum likelihood, or None to refine separated clusters."""
        refine = checks.check_choice("refine", self.refine, ("auto", True, False))
        is_least_squares = self.solver == "exact" and not problem.is_robust
        if refine == "auto":
            return None if is_least_squares and self._is_free else False
        if refine and not is_least_squares:
            raise InputError('refine=True requires solver="exact", loss="squared" and noise=None.')
        return bool(refine)

    def _check_noise_distance(self) -> float | None:
        """Return infinity for no noise cluster, and None to estimate the distance."""
        if self.noise is None:
            return np.inf
        if self.noise == "auto":
            return None
        return checks.check_number('noise, unless None or "auto",', self.noise, 0, 1e100, ends="(]")

    def _build_problem(self, source: BlockSource) -> ClusterProblem:
        fuzzifier = checks.check_number("fuzzifier", self.fuzzifier, 1, 100, ends="(]")
        is_absolute = checks.check_choice("loss", self.loss, ("squared", "absolute")) == "absolute"
        noise_distance = self._check_noise_distance()
        has_explicit_init = not isinstance(self.init, str)
        if self.solver == "two-stage" and (is_absolute or self.noise or has_explicit_init):
            raise InputError('solver="two-stage" takes no loss, noise or init. Use solver="exact".')
        seed = checks.check_seed(self.random_state)
        subsample = None
        origin = None
        if not has_explicit_init or self.gate != "shares":
            # Runs that stop early depend on the origin, so it must not depend on the row order.
            subsample = draw_subsample(source, seed)
            sorted_inputs = np.sort(subsample.stored[:ORIGIN_SUBSAMPLE_SIZE], axis=0)
            medians = sorted_inputs[len(sorted_inputs) // 2]
            origin = subsample.matrix.expand_statistic(medians, np.zeros(len(subsample.coded)))
        design, statistics = self._prepare_design(source, origin)
        return ClusterProblem(
            source, design, statistics, fuzzifier, is_absolute, noise_distance, seed, subsample
        )

    def _resolve_init(self, problem: ClusterProblem) -> np.ndarray | str:
        """Return "search", "random", or the initial thetas (n_clusters, n_params)."""
        if isinstance(self.init, str):
            return checks.check_choice("init", self.init, ("search", "random"))
        if _is_coefficient_list(self.init):
            return np.array([self._convert_to_theta(problem, cluster) for cluster in self.init])
        memberships = as_float_array(self.init, "init")
        source = problem.source
        if not isinstance(source, ArraySource) or len(memberships) != len(source.kept):
            raise InputError(
                f"init has memberships for {len(memberships)} rows, but needs them for all of X."
            )
        if not ((memberships >= 0) & (memberships <= 1 + 1e-9)).all():
            raise InputError("The memberships in init must be from 0 to 1.")
        return fit_from_memberships(problem, source.block, memberships[source.kept].T)

    def _convert_to_theta(self, problem: ClusterProblem, coefficients: FuzzyArray) -> np.ndarray:
        n_terms = len(self.terms_)
        n_widths = len(get_width_columns(self.schema_))
        if coefficients.shape == (n_terms - n_widths,):  # the widths of fuzzy inputs start at 0
            padded_parts = np.pad(coefficients.parts, [(0, 0), (0, n_widths)])
            coefficients = FuzzyArray(padded_parts, coefficients.kind)
        if coefficients.shape != (n_terms,) or np.isnan(coefficients.parts).any():
            raise InputError(
                f"Each cluster in init needs {n_terms} coefficients, without missing values."
            )
        parts = [coefficients.part(name) for name in self.schema_.kind.parts]
        return problem.design.to_theta(np.array(parts))

    def _set_record(self, record: ClusterRecord) -> None:
        self._record = record
        self.coefficients_ = record.coefficients
        self.objective_ = record.objective
        self.n_clusters_ = record.n_clusters
        self.n_iter_ = record.n_iter
        self.converged_ = record.converged
        self.separated_ = record.separated
        self.refined_ = record.refined
        self.gate_ = record.gate_name

    def _set_sample_attributes(self, inputs: DesignMatrix, y: FuzzyArray) -> None:
        memberships = self._solver_memberships
        self._solver_memberships = None
        # The solver's memberships omit the rows of weight 0.
        if memberships is None or memberships.shape[1] < len(inputs):
            memberships = self._compute_memberships(inputs, y)
        self.memberships_ = memberships.T

    def _compute_memberships(self, inputs: DesignMatrix, y: FuzzyArray) -> np.ndarray:
        """Return the memberships given the response `y`, as (n_clusters, n_samples)."""
        record = self._record
        schema = Schema.from_inputs(inputs, y.kind.join(self.schema_.kind))
        if self.n_clusters_ == 1 and self.noise is None:
            return np.ones((1, len(inputs)))
        if record.cmeans is not None and schema.kind != self.schema_.kind:
            raise InputError(f"This model was fitted to {self.schema_.kind} numbers, not {y.kind}.")
        block = schema.make_block(inputs, y)
        design_options: dict[str, Any] = self._get_design_options() | {"symmetric": False}
        design = build_linear_design(schema, ArraySource(block, schema).profile, **design_options)
        thetas = [
            design.to_theta(coefficients.promote(schema.kind).parts)
            for coefficients in self.coefficients_
        ]
        model = MembershipModel(design.kernel_design, np.array(thetas), record.loss, record.cmeans)
        return model.compute_memberships(block)

    def _predict(self, inputs: DesignMatrix) -> FuzzyArray:
        gate = self._record.gate
        if isinstance(gate, ConstantGate) and not inputs.fuzzy:
            parts = [coefficients.parts for coefficients in self.coefficients_]
            mean_parts = np.tensordot(gate.proportions, parts, axes=1)
            return self._predict_linear(FuzzyArray(mean_parts, self.schema_.kind), inputs)

        def predict_slice_memberships(row_slice: slice) -> np.ndarray:
            return gate.predict_memberships(inputs.matrix[row_slice])

        return self._predict_blended(inputs, predict_slice_memberships)

    def _predict_linear(self, coefficients: FuzzyArray, inputs: DesignMatrix) -> FuzzyArray:
        return predict_linear(coefficients, inputs, "free" if self._is_free else "fuzzy")

    def _predict_blended(
        self, inputs: DesignMatrix, compute_weights: Callable[[slice], np.ndarray]
    ) -> FuzzyArray:
        spread_model = "free" if self._is_free else "fuzzy"
        return predict_blended(self.coefficients_, inputs, compute_weights, spread_model)

    def _express(self, inputs: SymbolicInputs) -> SymbolicNumber:
        memberships = express_gate(self._record.gate, inputs.columns)
        return express_mixture(self.describe().equations, memberships, inputs)

    def _export(self) -> dict[str, Any]:
        return self._record.export_state()

    def _restore(self, values: dict[str, Any]) -> None:
        n_coordinates = len(self.schema_.names) + len(self.schema_.kind.parts)
        state = self._validate_state(ClusterState, values, n_coordinates=n_coordinates)
        self._set_record(ClusterRecord.from_state(state))


def _is_coefficient_list(init: Any) -> bool:
    return isinstance(init, list | tuple) and all(isinstance(item, FuzzyArray) for item in init)
