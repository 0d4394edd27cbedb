"""Rows that the rest of the table does not explain.

Leave-one-out misses outliers that lie together, since they mask each other. So all suspects are
found first, and none of them takes part in any fit that scores a row.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, ndtr

from fuzzyfit.analysis.cross_validation import validate_folds
from fuzzyfit.analysis.outlier_detection import OutlierDetector, select_reference_model
from fuzzyfit.analysis.splitting import make_folds
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.errors import InputError, Message, suppress_fit_warnings
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.description import Fact, ResultTable
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.solvers.kernels.threads import single_blas_thread
from fuzzyfit.summary.context import FitContext, format_count
from fuzzyfit.summary.result import Result, Summary
from fuzzyfit.summary.sections import to_records

MAX_LISTED_OUTLIERS = 50
SIGNIFICANCE_LEVEL = 0.05  # of the test that more rows are flagged than by chance
# The index of `OutlierResult.effect`.
ALL_ROWS = "all rows"
WITHOUT_FLAGGED = "without flagged rows"


@dataclass(frozen=True, eq=False, repr=False)
class OutlierResult(Result):
    """The flagged rows, and what omitting them would change. It prints and exports.

    Attributes
    ----------
    flagged : DataFrame
        By row label, worst first: distance, limit, similarity, the observed and expected centres
        and widths, and the nearest cluster if there are clusters.
    effect : DataFrame
        rows, mean_distance, mean_similarity and r2, for a validation of "all rows" and, if any is
        flagged, for one "without flagged rows".
    rule : str
        How rows were flagged.
    positions : ndarray of shape (n_flagged,)
        The indices of the flagged rows among the fitted ones.
    notes : tuple of str
    n_expected : float
        How many of the examined rows normal noise alone would put over the limit.
    exceeds_chance : bool
        Whether significantly more rows than that are flagged (binomial test, 5% level).
    """

    flagged: pd.DataFrame
    effect: pd.DataFrame
    rule: Message
    protocol: str
    scheme: str
    positions: np.ndarray
    notes: tuple[Message, ...]
    has_widths: bool
    context: FitContext
    threshold: float

    @property
    def n_examined(self) -> int:
        return int(self.effect["rows"].iloc[0])

    @property
    def n_expected(self) -> float:
        return self.n_examined * float(2 * ndtr(-self.threshold))

    @property
    def exceeds_chance(self) -> bool:
        p_value = bdtrc(len(self.flagged) - 1, self.n_examined, self.n_expected / self.n_examined)
        return bool(p_value < SIGNIFICANCE_LEVEL)

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of `flagged`."""
        return self.flagged.copy()

    def summary(self) -> Summary:
        findings = self.summarize_findings()
        return replace(
            findings,
            facts=self.context.get_facts() + findings.facts,
            notes=findings.notes + self.context.get_notes(lists_rows=bool(findings.tables)),
            main_table=self.to_frame,
            dropped_rows=self.context.get_dropped_rows(),
        )

    def summarize_findings(self) -> Summary:
        """Return the summary without its description of the data, to append to another."""
        n_flagged = len(self.flagged)
        is_cut = n_flagged > MAX_LISTED_OUTLIERS
        remark = f"the worst {MAX_LISTED_OUTLIERS} are listed" if is_cut else None
        facts = (
            Fact("outliers", "Outliers", n_flagged, remark),
            Fact(
                "outliers_expected_by_chance",
                "Expected by chance",
                round(self.n_expected, 2),
                "if the noise is normal",
            ),
        )
        return Summary(
            "Outliers", facts, tables=self.build_tables(), notes=(self.rule, *self.notes)
        )

    def build_tables(self) -> tuple[ResultTable, ...]:
        """Return the worst flagged rows, then the effect of omitting all; or nothing if none."""
        if self.flagged.empty:
            return ()
        undefined = [] if self.has_widths else ["similarity", "mean_similarity"]
        flagged = self.flagged.head(MAX_LISTED_OUTLIERS).drop(columns=undefined, errors="ignore")
        effect = self.effect.drop(columns=undefined, errors="ignore")
        key = "effect_of_the_outliers_held_out"
        title = "Effect of the outliers (held-out)"
        if self.protocol == "reconstruct":
            key = "effect_of_the_outliers_reconstruction_not_prediction"
            title = "Effect of the outliers (reconstruction, not prediction)"
        records = to_records(effect.rename(columns={"r2": "fuzzy_r2"}), "validation_of")
        return (
            ResultTable("outliers", "Outliers", to_records(flagged, "row")),
            ResultTable(key, title, records, {"fuzzy_r2": "fuzzy R²"}),
        )


def detect_outliers(
    fitted: FuzzyRegressor,
    dataset: InMemoryDataset,
    *,
    threshold: float = 3.0,
    validation: ValidationResult | None = None,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> OutlierResult:
    """Flag the rows whose held-out distance is over `threshold` robust standard deviations.

    `validation` may be the result of `validate` for the same `cv` and `random_state`, which saves
    a method without clusters from running it again.
    """
    threshold = checks.check_number("threshold", threshold, 1, 20)
    context = dataset.get_context()
    folds = make_folds(dataset, cv, random_state, every_row=True)
    if not np.array_equal(np.bincount(folds.test_indices), np.ones(len(dataset))):
        raise InputError("To look for outliers, cv must hold out each row exactly once.")
    with suppress_fit_warnings(), single_blas_thread():
        reference = select_reference_model(fitted, dataset, threshold)
        detector = OutlierDetector(reference, dataset, threshold)
        suspects = detector.find_suspects()
    protocol = "reconstruct" if reference.count_clusters() > 1 else "predict"
    notes = _describe_cluster_change(reference.count_clusters(), fitted.count_clusters())

    clean_start = reference
    if reference.get_cluster_model() is not None:
        dataset = dataset.without_formula()  # a warm start is for exactly these columns
        reference = reference.make_warm_start()
        clean_start = detector.last_fit.make_warm_start()  # no suspect has influenced it
        validation = None
    if dataset.dependence.time is not None:
        validation = None  # its forward folds omit the earliest rows
    if validation is None or validation.protocol != protocol:
        validation = validate_folds(reference, dataset, folds, protocol, n_jobs)
    baseline = validation

    def validate_without(mask: np.ndarray) -> ValidationResult:
        """The masked rows are predicted, but neither fitted nor averaged."""
        if not mask.any():
            return baseline
        return validate_folds(clean_start, dataset.with_zero_weight(mask), folds, protocol, n_jobs)

    try:
        scored = validate_without(suspects)
    except InputError:
        suspects = np.zeros_like(suspects)
        scored = baseline
        text = "There are too few rows to set suspects aside, so outliers may mask each other."
        notes += (Message(text, "possible_masking"),)
    limits = detector.compute_limits(scored.predictions, scored.distances, suspects, held_out=True)
    has_weight = dataset.block.w > 0
    outlier_mask = (scored.distances > limits) & has_weight

    effect = {ALL_ROWS: _get_means(baseline, has_weight)}
    if outlier_mask.any():
        try:
            is_same = np.array_equal(outlier_mask, suspects)
            cleaned = scored if is_same else validate_without(outlier_mask)
            effect[WITHOUT_FLAGGED] = _get_means(cleaned, has_weight & ~outlier_mask)
        except InputError:
            text = "Too few rows are left to validate without the flagged ones."
            notes += (Message(text, "no_outlier_effect"),)
    order = np.argsort(-scored.distances[outlier_mask], kind="stable")
    positions = np.flatnonzero(outlier_mask)[order]
    columns = {
        "distance": scored.distances,
        "limit": limits,
        "similarity": scored.similarities,
        "observed": dataset.y.center,
        "expected": scored.predictions.center,
    }
    if not dataset.y.kind.is_crisp:  # a row may be flagged for its width alone
        for name, numbers in {"observed": dataset.y, "expected": scored.predictions}.items():
            columns[f"{name}_width"] = _compute_widths(numbers)
    if protocol == "reconstruct":
        columns["cluster"] = detector.cluster_labels + 1
    flagged = {name: values[positions] for name, values in columns.items()}
    return OutlierResult(
        pd.DataFrame(flagged, index=dataset.labels[positions]),
        pd.DataFrame.from_dict(effect, orient="index"),
        _describe_rule(threshold, folds.scheme, protocol),
        protocol,
        folds.scheme,
        positions,
        notes,
        baseline.has_widths,
        context,
        threshold,
    )


def _describe_cluster_change(n_clusters: int, n_fitted_clusters: int) -> tuple[Message, ...]:
    if n_clusters == n_fitted_clusters:
        return ()
    text = (
        f"Without the suspect rows the data support {format_count(n_clusters, 'cluster')}, not "
        f"{n_fitted_clusters}. Rows were scored by that model."
    )
    return (Message(text, "cluster_count_changed"),)


def _get_means(validation: ValidationResult, row_mask: np.ndarray) -> dict[str, float]:
    return {
        "rows": int(row_mask.sum()),
        "mean_distance": validation.mean_distance,
        "mean_similarity": validation.mean_similarity,
        "r2": validation.r2,
    }


def _compute_widths(numbers: FuzzyArray) -> np.ndarray:
    """Return the width of the core plus the inner spreads, which is finite for any shape."""
    return 2 * numbers.part("core") + numbers.part("left") + numbers.part("right")


def _describe_rule(threshold: float, scheme: str, protocol: str) -> Message:
    text = (
        f"A row is flagged if its held-out distance ({scheme}) is over {threshold:g} robust "
        "standard deviations of the noise expected at that row, widened for few rows and for high "
        "leverage. Suspects are omitted from every fit, so they cannot mask each other."
    )
    if protocol == "reconstruct":
        text += " Each row is reconstructed from the clusters nearest to it, not predicted."
    return Message(text, "outlier_rule")
