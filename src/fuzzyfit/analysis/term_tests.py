"""Tests of whether each term of a linear model has an effect.

The statistic is the sum of squares that a term explains in the residuals of the model without it.
Its null distribution is that of a wild bootstrap, which flips the signs of whole independent
units. That distribution's first three moments have closed forms, so nothing is resampled.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import betaincc, gammaincc
lazy from scipy.sparse import csr_array

from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import ResultTable
from fuzzyfit.formula.terms import TermInfo
from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS, check_expanded_width
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.summary.result import Summary
from fuzzyfit.summary.sections import to_records

MIN_UNITS = 6  # with fewer, no pattern of signs has a probability under 5%
MAX_DESIGN_CELLS = 200_000_000
MAX_SUMMARY_COST = 1e8  # rows times columns²: about a quarter of a second
CENTER_PROPORTION = 0.8  # of the overall test's level; the widths get the rest
OUTLIER_SCALES = 4.0
RANK_TOLERANCE = 1e-7
ROUNDING_TOLERANCE = 1e-11


@dataclass(frozen=True)
class TermTests:
    """`frame` is what `Model.test_terms` returns."""

    frame: pd.DataFrame
    note: Message

    def to_table(self) -> ResultTable:
        labels = {"p_value": "p", "p_value_center": "p, centre", "p_value_widths": "p, widths"}
        frame = self.frame
        if frame["p_value_widths"].isna().all():
            frame = frame[["df", "p_value"]]
        return ResultTable("term_tests", "Term tests", to_records(frame, "term"), labels)


def check_term_test_support(estimator: FuzzyRegressor) -> None:
    if refusal := estimator.get_term_test_refusal():
        raise InputError(refusal, "term_tests_refused")


def add_term_tests(summary: Summary, fitted: FuzzyRegressor, dataset: Dataset) -> Summary:
    """Append the tests to the summary of a linear fit, where they are valid and quick."""
    if fitted.get_term_test_refusal() or dataset.is_distributed:
        return summary
    rows = dataset.require_in_memory("Testing terms")
    if not rows.inputs.names:
        return summary
    if len(rows.inputs.names) > MAX_COLUMNS:
        return summary
    if len(rows) * (len(rows.inputs.names) + 10) ** 2 > MAX_SUMMARY_COST:
        text = "To save time, the terms were not tested. The report and test_terms() test them."
        return replace(summary, notes=(Message(text, "term_tests_skipped"), *summary.notes))
    try:
        tests = run_term_tests(fitted, rows)
    except InputError as error:
        return replace(summary, notes=(error.message, *summary.notes))
    tables = (tests.to_table(), *summary.tables)
    return replace(summary, tables=tables, notes=(tests.note, *summary.notes))


def run_term_tests(fitted: FuzzyRegressor, dataset: InMemoryDataset) -> TermTests:
    """Test each term beside all the others that do not contain it (type II)."""
    check_term_test_support(fitted)
    if dataset.formula is None or not dataset.inputs.names:
        raise InputError("The model has no terms to test.", "term_tests_refused")
    terms = dataset.formula.get_terms()
    dataset = dataset.drop_zero_weight()
    n_rows, n_columns = dataset.inputs.shape
    check_expanded_width(n_columns, len(dataset.inputs.coded), "Testing terms")
    if n_rows * n_columns > MAX_DESIGN_CELLS:
        raise InputError(
            f"Term tests take at most {MAX_DESIGN_CELLS:,} cells of inputs. Fit a sample."
        )
    units = dataset.dependence.units
    text = (
        "Each p-value tests one term beside the others, by a wild bootstrap of independent units. "
        "It does not assume normal or equal noise."
    )
    if fitted.get_capabilities().robust and (outliers := _find_outliers(fitted, dataset)).any():
        dataset = dataset[~outliers]
        units = units[~outliers]
        text += f" Like the fit, it gives no weight to gross outliers ({outliers.sum():,})."
    units = np.unique(units, return_inverse=True)[1]
    if units.max() + 1 < MIN_UNITS:
        raise InputError(
            f"Term tests need at least {MIN_UNITS} independent units, such as rows, groups or "
            f"periods, but there are {units.max() + 1}.",
            "term_tests_refused",
        )
    with single_blas_thread():
        tester = _TermTester(dataset, terms, units, fitted.fit_intercept)
        records = [tester.test_term(term) for term in terms]
    columns = ["df", "p_value", "p_value_center", "p_value_widths"]
    frame = pd.DataFrame(records, pd.Index([term.label for term in terms], name="term"), columns)
    return TermTests(frame, Message(text, "term_tests"))


def _find_outliers(fitted: FuzzyRegressor, dataset: InMemoryDataset) -> np.ndarray:
    details = fitted.row_details(dataset.inputs, dataset.y)
    if "outlier" in details:
        return details["outlier"]
    predicted = fitted.predict_fuzzy(dataset.inputs).promote(dataset.y.kind)
    errors = np.abs(dataset.y.parts - predicted.parts)
    # The fit interpolates as many rows as it has coefficients, so their errors say nothing.
    n_exact = dataset.schema.count_coefficients(fitted.fit_intercept)
    scales = np.quantile(errors, min(0.5 + n_exact / len(dataset) / 2, 1), axis=1) / 0.6745
    is_informative = scales > ROUNDING_TOLERANCE * np.abs(dataset.y.parts).max()
    return (errors > OUTLIER_SCALES * scales[:, None])[is_informative].any(axis=0)


class _TermTester:
    """Works in the coordinates of one orthonormal basis of the weighted design."""

    def __init__(
        self,
        dataset: InMemoryDataset,
        terms: tuple[TermInfo, ...],
        units: np.ndarray,
        intercept: bool,
    ) -> None:
        self._terms = terms
        root_weights = np.sqrt(dataset.block.w)[:, None]
        design, self._column_owners = _build_design(dataset, intercept)
        design *= root_weights
        design /= np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        self._basis, self._coordinates = np.linalg.qr(design)
        response = dataset.y.parts.T * root_weights
        self._magnitudes = np.linalg.norm(response, axis=0)
        self._projections = self._basis.T @ response
        self._response = response
        self._sum_by_unit = None
        if units.max() + 1 < len(units):
            self._sum_by_unit = csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
        self._find_span = cache(self._find_span)  # type: ignore[method-assign]

    def test_term(self, term: TermInfo) -> tuple[int, float, float, float]:
        containing = [other for other in self._terms if term.factors < other.factors]
        omitted = frozenset(column for other in containing for column in other.columns)
        null_span = self._find_span(omitted | set(term.columns))
        term_span = self._find_span(omitted)
        term_span = _orthonormalize(term_span - null_span @ (null_span.T @ term_span))
        if not term_span.shape[1]:
            return 0, np.nan, np.nan, np.nan
        null_basis = self._basis @ null_span
        residuals = self._response - null_basis @ (null_span.T @ self._projections)
        is_noise = np.linalg.norm(residuals, axis=0) <= ROUNDING_TOLERANCE * self._magnitudes.max()
        residuals[:, is_noise] = 0
        directions = self._basis @ term_span
        inflation = self._compute_inflation(directions, null_basis)
        center, widths = (
            self._compute_p_value(directions, parts, inflation)
            for parts in (residuals[:, :1], residuals[:, 1:])
        )
        return term_span.shape[1], _combine_p_values(center, widths), center, widths

    def _find_span(self, omitted: frozenset[int]) -> np.ndarray:
        return _orthonormalize(self._coordinates[:, ~np.isin(self._column_owners, list(omitted))])

    def _sum_units(self, values: np.ndarray) -> np.ndarray:
        return values if self._sum_by_unit is None else self._sum_by_unit @ values

    def _compute_inflation(self, directions: np.ndarray, null_basis: np.ndarray) -> np.ndarray:
        """Return each unit's factor for the variance that the null fit absorbs, as in HC2."""
        if self._sum_by_unit is None:
            leverages = np.einsum("ij,ij->i", null_basis, null_basis)
        else:
            absorbed = sum(
                np.square(self._sum_units(null_basis * direction[:, None])).sum(axis=1)
                for direction in directions.T
            )
            total = self._sum_units(np.square(directions).sum(axis=1))
            leverages = absorbed / np.maximum(total, 1e-300)
        return 1 / np.sqrt(np.maximum(1 - leverages, 0.01))

    def _compute_p_value(
        self, directions: np.ndarray, residuals: np.ndarray, inflation: np.ndarray
    ) -> float:
        scales = np.linalg.norm(residuals, axis=0)
        whitened = _orthonormalize(residuals[:, scales > 0] / scales[scales > 0])
        if not whitened.shape[1]:
            return np.nan
        scores = self._sum_units(
            np.einsum("ij,ik->ijk", directions, whitened).reshape(len(whitened), -1)
        )
        statistic = float(np.square(scores.sum(axis=0)).sum())
        return compute_sign_flip_p_value(statistic, scores * inflation[:, None])


def _build_design(dataset: InMemoryDataset, intercept: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns, widths of fuzzy inputs included, and the input that each comes from."""
    inputs = dataset.inputs
    design = inputs.to_numpy(widths=True)
    owners = list(range(inputs.shape[1]))
    for column in sorted(inputs.fuzzy):
        owners += [column] * (len(inputs.fuzzy[column].parts) - 1)
    if not intercept:
        return np.array(design, order="F"), np.array(owners)
    centered = design - design.mean(axis=0)
    centered[:, np.ptp(design, axis=0) <= ROUNDING_TOLERANCE * np.abs(design).max(axis=0)] = 0
    return np.column_stack([np.ones(len(design)), centered]), np.array([-1, *owners])


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    """Return a basis of the span of columns whose norms are at most about 1."""
    if not columns.size:
        return columns[:, :0]
    basis, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, singular_values > RANK_TOLERANCE]


def _combine_p_values(center: float, widths: float) -> float:
    """Return the weighted Šidák combination, or the one that is defined."""
    if np.isnan(center) or np.isnan(widths):
        return float(np.fmin(center, widths))
    with np.errstate(divide="ignore"):
        log_complements = np.log1p([-center, -widths]) / [CENTER_PROPORTION, 1 - CENTER_PROPORTION]
    return float(-np.expm1(log_complements.max()))


def compute_sign_flip_p_value(statistic: float, scores: np.ndarray) -> float:
    """Return the probability that |sum of ±scores|² reaches `statistic`, under random signs.

    The distribution is taken as the scaled beta with the same first three moments, or as the gamma
    with the same two if no beta is skewed enough.
    """
    norms = np.einsum("ij,ij->i", scores, scores)
    mean = norms.sum()
    scores = scores / np.sqrt(mean)
    norms /= mean
    gram = scores.T @ scores
    variance = 2 * (np.square(gram).sum() - norms @ norms)
    if variance < 1e-10:  # every pattern of signs gives the same value
        return 1.0
    mixed = np.einsum("ij,ij->i", scores @ gram, scores) @ norms
    third_cumulant = 8 * (np.sum(gram @ gram * gram) - 3 * mixed + 2 * np.sum(norms**3))
    skew_ratio = third_cumulant / variance**2  # 2 for a gamma distribution
    ratio = statistic / mean
    # No result is rarer than the two patterns with all signs equal.
    floor = 2.0 ** (1 - min(int(np.count_nonzero(norms)), 1000))
    if skew_ratio < 2 - 1e-9:
        shape = 2 * (skew_ratio * variance + 1 - variance) / (variance * (2 - skew_ratio))
        upper = 1 + variance * (shape + 1)
        if shape > 0:
            tail = betaincc(shape / upper, shape - shape / upper, min(ratio / upper, 1))
            return float(max(tail, floor))
    return float(max(gammaincc(1 / variance, ratio / variance), floor))
