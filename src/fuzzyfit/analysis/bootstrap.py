"""Confidence intervals for coefficients, from refits to units drawn with replacement."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.optimize import linear_sum_assignment

from fuzzyfit.analysis.parallel import run_refits
from fuzzyfit.analysis.resampling import Resampler
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.data.dependence import Dependence
from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import ClusterModel, FuzzyRegressor
from fuzzyfit.estimators.description import Equation, Fact, ResultTable
from fuzzyfit.solvers.dependence import assign_time_blocks
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.solvers.linear.refits import RefitProblem, fit_reweighted, prepare_refits
from fuzzyfit.solvers.sampling import encode_by_first_occurrence
from fuzzyfit.summary.context import FitContext
from fuzzyfit.summary.result import Result, Summary
from fuzzyfit.summary.sections import to_records

MIN_RESAMPLES = 10
MAX_RESAMPLES = 100_000
MIN_UNITS_PER_TERM = 5
# From weights (n_resamples, n_samples) to the flat coefficients of each resample that has a fit.
type Refitter = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResult(Result):
    """Confidence intervals for the coefficients. It prints and exports as its summary.

    Attributes
    ----------
    intervals : DataFrame
        What `to_frame` returns.
    level : float
        The confidence level.
    n_resamples : int
        The resamples that could be fitted.
    notes : tuple of str
    """

    intervals: pd.DataFrame
    level: float
    n_resamples: int
    notes: tuple[Message, ...]
    context: FitContext

    def to_frame(self) -> pd.DataFrame:
        """Return the columns term, part, estimate, low and high, after any cluster (from 1)."""
        return self.intervals.copy()

    def summary(self) -> Summary:
        summary = Summary(
            "Bootstrap intervals",
            self.context.get_facts(),
            notes=self.context.get_notes(),
            dropped_rows=self.context.get_dropped_rows(),
        )
        return self.extend_summary(summary)

    def extend_summary(self, summary: Summary) -> Summary:
        """Add the intervals to a fit's summary, as its main table."""
        facts = (
            Fact("interval_level", "Interval level", self.level),
            Fact("resamples", "Resamples", self.n_resamples),
        )
        table = ResultTable("intervals", "Intervals", to_records(self.intervals))
        return replace(
            summary,
            facts=summary.facts + facts,
            tables=(*summary.tables, table),
            notes=self.notes + summary.notes,
            main_table=self.to_frame,
        )


def get_default_resample_count(n_samples: int) -> int:
    """Return 1,000 up to 20,000 rows, falling to 200 from 100,000 rows on."""
    return int(np.clip(20_000_000 // n_samples, 200, 1000))


def check_bootstrap_support(estimator: FuzzyRegressor) -> None:
    if refusal := estimator.get_capabilities().bootstrap_refusal:
        raise InputError(refusal, "bootstrap_refused")


def run_bootstrap(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    n_resamples: int | None = None,
    level: float = 0.95,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """Compute percentile intervals for every part of every coefficient of a fit to `dataset`."""
    check_bootstrap_support(fitted)
    equations = fitted.describe().equations
    if not equations:
        raise InputError("This model has no coefficients to give intervals for.")
    context = dataset.get_context()
    dependence = dataset.dependence
    dataset = dataset.without_formula().drop_zero_weight()
    if n_resamples is None:
        n_resamples = get_default_resample_count(len(dataset))
    n_resamples = checks.check_count("n_resamples", n_resamples, MIN_RESAMPLES, MAX_RESAMPLES)
    level = checks.check_number("level", level, 0, 1, ends="()")
    seed = checks.check_seed(random_state)
    n_clusters = fitted.count_clusters()
    n_coefficients = dataset.schema.count_coefficients(fitted.fit_intercept) * n_clusters
    resamplers = _make_resamplers(dataset, dependence, n_coefficients)
    refit = _make_refitter(fitted, dataset)

    frame = _build_estimate_frame(equations, n_clusters)
    draws = [
        _draw_coefficients(refit, resampler, n_resamples, seed, n_jobs) for resampler in resamplers
    ]
    frame["low"], frame["high"] = _compute_intervals(frame, resamplers, draws, level)
    unit_counts = resamplers[0].count_rare_units()
    single_unit_terms = [name for name, count in unit_counts.items() if count == 1]
    frame.loc[frame["term"].isin(single_unit_terms), ["low", "high"]] = np.nan
    n_fitted = min(map(len, draws))
    noun = "row" if dependence.kind in ("independent", "copies") else "independent unit"
    notes = _build_notes(n_resamples - n_fitted, n_clusters, unit_counts, noun)
    return BootstrapResult(frame, level, n_fitted, notes, context)


def _make_resamplers(
    dataset: InMemoryDataset, dependence: Dependence, n_coefficients: int
) -> list[Resampler]:
    """A panel has two: its errors may be shared by a group, or by a period of time."""
    partitions = [dependence.units]
    if dependence.kind == "panel":
        assert dependence.time is not None
        partitions.append(assign_time_blocks(dependence.block, dependence.time))
        partitions = [units for units in partitions if units.any()] or partitions
    is_grouped = dependence.kind not in ("independent", "copies")
    has_weight = dependence.block.w > 0
    return [
        Resampler(
            dataset,
            encode_by_first_occurrence(units[has_weight]),
            n_coefficients,
            is_grouped,
            dependence.has_counts,
        )
        for units in partitions
    ]


def _compute_intervals(
    frame: pd.DataFrame, resamplers: list[Resampler], draws: list[np.ndarray], level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of intervals that contain those of every resampler."""
    estimates = frame["estimate"].to_numpy()
    ends = np.array(
        [
            resampler.compute_interval(coefficients, estimates, level)
            for resampler, coefficients in zip(resamplers, draws)
        ]
    )
    low = ends[:, 0].min(axis=0)
    # A draw of exactly 0, and none below, shows a width that is constrained.
    is_constrained = np.concatenate(draws).min(axis=0) == 0
    return np.where(is_constrained, low.clip(min=0), low), ends[:, 1].max(axis=0)


def _build_notes(
    n_failed: int, n_clusters: int, unit_counts: dict[str, int], noun: str
) -> tuple[Message, ...]:
    notes = []
    if n_failed:
        text = f"{n_failed:,} resamples had too few distinct {noun}s to be fitted."
        notes.append(Message(text, "failed_resamples"))
    if n_clusters > 1:
        text = f"The intervals take it as given that there are {n_clusters} clusters."
        notes.append(Message(text, "fixed_cluster_count"))
    if terms := [name for name, count in unit_counts.items() if count < MIN_UNITS_PER_TERM]:
        names = ", ".join(terms if len(terms) <= 10 else [*terms[:10], "..."])
        text = (
            f"Fewer than {MIN_UNITS_PER_TERM} {noun}s determine {names}. An interval that rests "
            f"on so few is too narrow, and one {noun} gives none."
        )
        notes.append(Message(text, "rare_terms"))
    return tuple(notes)


def _draw_coefficients(
    refit: Refitter, resampler: Resampler, n_resamples: int, seed: int, n_jobs: int | None
) -> np.ndarray:
    def refit_batch(start: int) -> list[np.ndarray]:
        size = min(resampler.batch_size, n_resamples - start)
        return refit(resampler.draw_weights(size, np.random.default_rng([seed, start])))

    starts = range(0, n_resamples, resampler.batch_size)
    batches = run_refits(refit_batch, starts, n_jobs, "Bootstrap")
    draws = [draw for batch in batches for draw in batch]
    if 2 * len(draws) < n_resamples:
        raise InputError(
            f"Only {len(draws)} of {n_resamples} resamples could be fitted: {resampler.n_units} "
            "independent rows or groups are too few for a bootstrap of this model."
        )
    return np.array(draws)


def _make_refitter(fitted: FuzzyRegressor, dataset: InMemoryDataset) -> Refitter:
    options = fitted.get_capabilities().least_squares_options
    with single_blas_thread():
        problem = prepare_refits(dataset.block, dataset.schema, options) if options else None
        if problem is None:
            return _make_warm_refitter(fitted, dataset)
    return partial(_refit_least_squares, problem)


def _refit_least_squares(problem: RefitProblem, weights: np.ndarray) -> list[np.ndarray]:
    design = problem.fit.design
    if len(problem.block) < 4 * design.rank + 50:
        weights = weights[np.count_nonzero(weights, axis=1) >= design.rank]
    if not len(weights):
        return []
    coefficients = fit_reweighted(problem.fit, problem.block, weights).transpose(1, 0, 2)
    if not design.is_free:
        coefficients = problem.source.schema.kind.project(coefficients)
    return list(coefficients.transpose(1, 2, 0).reshape(len(weights), -1))


def _make_warm_refitter(fitted: FuzzyRegressor, dataset: InMemoryDataset) -> Refitter:
    warm_start = fitted.make_warm_start()
    expected = _get_coefficients(fitted)
    clusters = fitted.get_cluster_model()
    match_clusters: Callable[[list[np.ndarray]], list[np.ndarray]] = list
    if clusters is not None and clusters.n_clusters_ > 1:
        match_clusters = _make_cluster_matcher(
            clusters, np.array(expected), dataset, fitted.fit_intercept
        )
    # An estimator without weights gets a row as often as it was drawn.
    repeats_rows = not fitted.get_capabilities().sample_weight

    def refit(weights: np.ndarray) -> list[np.ndarray]:
        draws = []
        for sample_weight in weights:
            indices = np.flatnonzero(sample_weight)
            if repeats_rows:
                indices = np.repeat(indices, sample_weight[indices].astype(int))
            resampled_weight = None if repeats_rows else sample_weight[indices]
            try:
                refitted = warm_start.fit_copy(
                    dataset.inputs[indices], dataset.y[indices], resampled_weight
                )
            except InputError:
                continue
            coefficients = _get_coefficients(refitted)
            if list(map(np.shape, coefficients)) == list(map(np.shape, expected)):
                draws.append(np.concatenate([c.T.ravel() for c in match_clusters(coefficients)]))
        return draws

    return refit


def _get_coefficients(fitted: FuzzyRegressor) -> list[np.ndarray]:
    return [equation.coefficients for equation in fitted.describe().equations]


def _make_cluster_matcher(
    clusters: ClusterModel, reference: np.ndarray, dataset: InMemoryDataset, intercept: bool
) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """Return a function that puts a resample's clusters in the order of the `reference` ones."""
    subsample = dataset[:: len(dataset) // 1000 + 1]
    memberships = clusters.compute_memberships(subsample.inputs, subsample.y).T
    x = subsample.inputs.matrix
    inputs = slice(int(intercept), int(intercept) + x.shape[1])  # any input widths follow

    def predict(coefficients: np.ndarray) -> np.ndarray:
        by_term = np.reshape(coefficients, (-1, coefficients.shape[2])).T
        predictions = x @ by_term[inputs] + by_term[: inputs.start].sum(axis=0)
        return predictions.T.reshape(*coefficients.shape[:2], len(x))

    expected = predict(reference)

    def match_clusters(coefficients: list[np.ndarray]) -> list[np.ndarray]:
        differences = predict(np.array(coefficients)) - expected[:, None]
        # The distance from a cluster is measured where that cluster's rows are.
        costs = np.matvec(np.square(differences).sum(axis=2), memberships)
        return [coefficients[index] for index in linear_sum_assignment(costs)[1]]

    return match_clusters


def _build_estimate_frame(equations: tuple[Equation, ...], n_clusters: int) -> pd.DataFrame:
    records = [
        (number, term, part, estimate)
        for number, equation in enumerate(equations, 1)
        for term, column in zip(equation.terms, equation.coefficients.T)
        for part, estimate in zip(equation.part_labels, column)
    ]
    frame = pd.DataFrame(records, columns=["cluster", "term", "part", "estimate"])
    return frame if n_clusters > 1 else frame.drop(columns="cluster")
