"""Finds the suspect rows, and computes how far a clean row may lie from a fit."""

from functools import reduce
from operator import add

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from fuzzyfit.analysis.effective_size import estimate_design_effect
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.distances import distance
from fuzzyfit.solvers.linear.gram import TermMatrix
from fuzzyfit.solvers.linear.refits import compute_inverse_root
from fuzzyfit.solvers.noise_scale import compute_noise_factors, compute_tie_scale
from fuzzyfit.solvers.noise_selection import fit_noise_model
from fuzzyfit.solvers.weighted import cap_weights, compute_weighted_median

HALF_NORMAL_MEDIAN = 0.6745
TRIM_PROPORTION = 0.25
MIN_ROWS_FOR_CLUSTER_SCALE = 30  # a smaller cluster's own median may only widen its limit
MIN_CLUSTER_PROPORTION = 0.04
MIN_CLUSTER_ROWS = 7
MIN_RELATIVE_SCALE = 1e-10  # a smaller scale is rounding error
MAX_ITERATIONS = 4
MAX_CHUNK_CELLS = 1 << 18
MAX_NOISE_ROWS = 20_000  # the noise model is fitted to a subsample of this size
MAX_NOISE_CELLS = 1 << 21


def select_reference_model(
    fitted: FuzzyRegressor, dataset: InMemoryDataset, threshold: float
) -> FuzzyRegressor:
    """Return the fit to score rows against, which is usually `fitted` itself.

    An automatic count of clusters may owe one to the outliers, so it is chosen again without the
    rows of its tiny clusters, or else without the suspects of a simpler fit, if those are as few.
    """
    clusters = fitted.get_cluster_model()
    if clusters is None or clusters.n_clusters_ == 1:
        return fitted
    if not clusters.selects_cluster_count or clusters.separated_ is None:
        return fitted
    n_terms = dataset.schema.count_coefficients(fitted.fit_intercept)
    max_suspects = max(MIN_CLUSTER_PROPORTION * len(dataset), 2 * n_terms, MIN_CLUSTER_ROWS)
    labels = fitted.row_details(dataset.inputs, dataset.y)["cluster"]
    suspects = np.bincount(labels)[labels] <= max_suspects
    if not (clusters.separated_ and suspects.any()):
        simpler = clusters.make_ungated(clusters.n_clusters_ - 1 if clusters.separated_ else 1)
        suspects = OutlierDetector(dataset.fit_copy(simpler), dataset, threshold).find_suspects()
        if not 0 < suspects.sum() <= max_suspects:
            return fitted
    refitted = dataset.with_zero_weight(suspects).fit_copy(fitted)
    keeps_clusters = clusters.separated_ and refitted.count_clusters() >= clusters.n_clusters_
    return fitted if keeps_clusters else refitted


class OutlierDetector:
    """Iterative detection of outliers, for a fit and its rows.

    `cluster_labels` has each row's nearest cluster, from 0. `last_fit` identified the suspects.
    """

    def __init__(self, fitted: FuzzyRegressor, dataset: InMemoryDataset, threshold: float) -> None:
        self._fitted = fitted
        self._dataset = dataset
        self._weights = dataset.block.w
        self.last_fit = fitted
        self.cluster_labels = np.zeros(len(dataset), dtype=np.intp)
        clusters = fitted.get_cluster_model()
        if clusters is not None and clusters.n_clusters_ > 1:
            memberships = clusters.compute_memberships(dataset.inputs, dataset.y)
            self.cluster_labels = memberships.argmax(axis=1)
        self._weighted_rows = np.flatnonzero(self._weights > 0)
        labels = self.cluster_labels[self._weighted_rows]
        self._cluster_rows = [self._weighted_rows[labels == k] for k in np.unique(labels)]
        self._n_terms = dataset.schema.count_coefficients(fitted.fit_intercept)
        self._threshold = threshold
        self._units = dataset.dependence.units[self._weighted_rows]
        x = dataset.inputs.matrix
        self._strata = [
            x.codes if group[0] in x.coded else np.abs(x.select_columns(group)).argmax(axis=1)
            for group in dataset.inputs.levels
        ]
        if len(self._cluster_rows) > 1:
            self._strata.append(self.cluster_labels)
        step = len(dataset) // 1000 + 1
        self._input_medians = np.median(x[::step].uncoded, axis=0)
        magnitudes = np.abs(dataset.y.parts[:, ::step]).sum(axis=0)
        self._min_scale = MIN_RELATIVE_SCALE * np.median(magnitudes)
        if clusters is not None and clusters.separated_ is False:
            # Such clusters cut one cloud of rows into slices, each much tighter than the noise.
            errors = distance(dataset.y, fitted.predict_fuzzy(dataset.inputs))
            self._min_scale += self._get_median(errors, self._weighted_rows) / HALF_NORMAL_MEDIAN

    def find_suspects(self) -> np.ndarray:
        """Return a mask of the rows that are far from a fit to the clean ones.

        The first fit omits the highest leverages, which could pull it through themselves, and the
        next two omit the largest distances. Then every row within the threshold is readmitted.
        """
        no_rows = np.zeros(len(self._dataset), dtype=bool)
        try:
            omitted = self._trim(self._compute_leverages(no_rows, self._cluster_rows))
            for _ in range(2):
                omitted = self._trim(distance(self._dataset.y, self._refit(omitted)))
        except InputError:
            omitted = no_rows
        for _ in range(MAX_ITERATIONS):
            try:
                predictions = self._refit(omitted)
            except InputError:
                return no_rows
            distances = distance(self._dataset.y, predictions)
            limits = self.compute_limits(predictions, distances, omitted, held_out=False)
            exceeds_limit = distances > limits
            previous = omitted
            omitted = exceeds_limit & self._find_omittable(distances)
            if np.array_equal(previous, omitted):
                break
        return omitted

    def compute_limits(
        self, predictions: FuzzyArray, distances: np.ndarray, omitted: np.ndarray, held_out: bool
    ) -> np.ndarray:
        """Compute how far each row may lie from a fit without the `omitted` rows.

        With `held_out`, no row was in the fit that gave its own distance.
        """
        # Among all rows, since a row's cluster follows from the response that is being scored.
        leverages = self._compute_leverages(omitted, [self._weighted_rows])
        complement = np.maximum(1 - leverages, 1e-12)
        fitted_variance = 1 / complement if held_out else np.maximum(complement, 0.05)
        is_unfitted = omitted | (self._weights == 0)
        inflation = np.sqrt(np.where(is_unfitted, 1 + leverages, fitted_variance))
        scores = distances / inflation
        medians = np.full(len(scores), self._get_median(scores, self._weighted_rows))
        for rows in self._cluster_rows if len(self._cluster_rows) > 1 else ():
            if len(rows) >= MIN_ROWS_FOR_CLUSTER_SCALE:
                medians[rows] = self._get_median(scores, rows)
            elif len(rows) >= 2 * self._n_terms:
                medians[rows] = max(self._get_median(scores, rows), medians[rows[0]])
        tie_scale = compute_tie_scale(self._dataset.y.center, scores, self._weights)
        min_scale = max(self._min_scale, tie_scale)
        scales = np.maximum(medians / HALF_NORMAL_MEDIAN, min_scale)
        if not scales.all():  # most responses are exactly zero, and so are their residuals
            scales = np.maximum(scales, MIN_RELATIVE_SCALE * scores.max() or 1.0)
        residuals = np.copysign(scores / scales, self._dataset.y.center - predictions.center)
        design_effect = estimate_design_effect(residuals[self._weighted_rows], self._units)
        scales *= self._compute_noise_factors(predictions.center, residuals, design_effect)
        # Student's t in place of the normal, since few units estimate the scale only roughly.
        dof = max((len(self._weighted_rows) - self._n_terms) / design_effect, 1)
        return -stdtrit(dof, ndtr(-self._threshold)) * np.maximum(scales, min_scale) * inflation

    def _compute_noise_factors(
        self, centers: np.ndarray, residuals: np.ndarray, design_effect: float
    ) -> np.ndarray:
        """Compute each row's noise scale relative to that which standardised its residual."""
        x = self._dataset.block.matrix
        rows = self._weighted_rows
        max_rows = min(MAX_NOISE_ROWS, MAX_NOISE_CELLS // (x.stored.shape[1] + 1))
        if len(rows) > max_rows:
            rows = np.random.default_rng(0).choice(rows, max_rows, replace=False)
        weights = cap_weights(self._weights[rows], 4 * self._n_terms)
        weights *= min(len(self._weighted_rows) / design_effect / len(rows), 1)
        model = fit_noise_model(x[rows], centers[rows], residuals[rows], weights)
        return compute_noise_factors(model, x, centers, residuals)

    def _get_median(self, scores: np.ndarray, row_indices: np.ndarray) -> float:
        return compute_weighted_median(scores[row_indices], self._weights[row_indices])

    def _refit(self, omitted: np.ndarray) -> FuzzyArray:
        """Fit without the `omitted` rows, and return the fitted value of every row."""
        dataset = self._dataset
        self.last_fit = self._fitted
        if omitted.any():
            warm_start = self._fitted.make_warm_start()
            self.last_fit = dataset.with_zero_weight(omitted).fit_copy(warm_start)
        return self.last_fit.reconstruct_fuzzy(dataset.inputs, dataset.y)

    def _trim(self, scores: np.ndarray) -> np.ndarray:
        """Mask the highest quarter of each cluster, or fewer rows if its fit needs them."""
        mask = np.zeros(len(scores), dtype=bool)
        for rows in self._cluster_rows:
            count = min(int(TRIM_PROPORTION * len(rows)), len(rows) - 2 * self._n_terms)
            if count > 0:
                mask[rows] = scores[rows] > np.partition(scores[rows], -count - 1)[-count - 1]
        return mask & self._find_omittable(scores)

    def _find_omittable(self, scores: np.ndarray) -> np.ndarray:
        """Mask the rows that may be omitted. Each cluster and category keeps its better half."""
        mask = self._weights > 0
        series = pd.Series(np.where(mask, scores, np.nan), copy=False)
        for strata in self._strata:
            mask &= scores > series.groupby(strata).transform("median").to_numpy()
        return mask

    def _compute_leverages(self, omitted: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
        """Compute each row's leverage among the rows of its group that are not omitted."""
        leverages = np.zeros(len(omitted))
        for rows in groups:
            n_cells = len(rows) * (len(self._input_medians) + 1)
            chunks = np.array_split(rows, n_cells // MAX_CHUNK_CELLS + 1)
            grams = (
                self._build_terms(chunk).compute_gram(1.0 - omitted[chunk]) for chunk in chunks
            )
            gram = reduce(add, grams)
            whitening = compute_inverse_root(gram.schur_complement, gram.dense.diagonal())
            for chunk in chunks:
                terms = self._build_terms(chunk)
                leverages[chunk] = gram.compute_leverages(whitening, terms.dense, terms.codes)
        return leverages

    def _build_terms(self, row_indices: np.ndarray) -> TermMatrix:
        x = self._dataset.inputs.matrix[row_indices]
        dense = np.vstack([np.ones(len(x)), (x.uncoded - self._input_medians).T])
        return TermMatrix(dense, x.codes, x.n_levels)
