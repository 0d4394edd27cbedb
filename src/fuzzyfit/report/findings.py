"""The results of the analyses, as paragraphs. A `Message` argument is an analysis's refusal."""

from math import isnan

import pandas as pd

from fuzzyfit.analysis.comparison import ComparisonResult
from fuzzyfit.analysis.diagnostics import N_FARTHEST_ROWS, BaselineComparison
from fuzzyfit.analysis.outliers import OutlierResult
from fuzzyfit.analysis.term_tests import TermTests
from fuzzyfit.analysis.validation_result import ValidationResult
from fuzzyfit.errors import Message
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.summary.context import FitContext, format_count, format_row_labels, join_words
from fuzzyfit.summary.notation import format_number
from fuzzyfit.summary.rounding import round_to_zero

_MAX_LISTED_ROWS = 10
_MAX_LISTED_TERMS = 8
_SIGNIFICANCE_LEVEL = 0.05
_NEGLIGIBLE_DIFFERENCE = 0.005  # relative to the baseline's mean distance


def describe_prediction(
    comparison: BaselineComparison | Message,
    context: FitContext,
    row_count: int,
    selects_cluster_count: bool = False,
) -> list[str]:
    if isinstance(comparison, Message):
        return [f"The model could not be validated. {comparison}"]
    validation = comparison.model
    scheme = validation.scheme
    if len(comparison.dataset) < row_count:
        scheme += f", on a random {len(comparison.dataset):,} of the {row_count:,} rows"
    accuracy = (
        f"On held-out rows ({scheme}), the predictions differ from {context.response} by a mean "
        f"distance of {format_number(round_mean_distance(validation), 3)}, in its own units. "
        f"{_describe_r2(validation.r2)}"
    )
    if comparison.baseline is None:
        return [f"{accuracy} The model is itself the least-squares linear model."]
    verdict = _describe_difference(validation, comparison.baseline, comparison.standard_error)
    if selects_cluster_count:
        verdict += " Each fold chose its own number of clusters."
    return [accuracy, verdict]


def round_mean_distance(validation: ValidationResult) -> float:
    """Return the mean distance, or 0 if it is only rounding error."""
    return round_to_zero(validation.mean_distance, float(abs(validation.observed.parts).max()))


def _describe_difference(
    validation: ValidationResult, baseline: ValidationResult, standard_error: float
) -> str:
    improvement = baseline.mean_distance - validation.mean_distance
    difference = abs(improvement)
    opening = (
        "A least-squares linear model has a mean distance of "
        f"{format_number(round_mean_distance(baseline), 3)} on the same folds"
    )
    rounding_error = 1e-10 * float(abs(validation.observed.center).max())
    if difference <= _NEGLIGIBLE_DIFFERENCE * baseline.mean_distance + rounding_error:
        return f"{opening}, so the two predict equally well."
    amount = "far"
    if difference < baseline.mean_distance:
        amount = f"{difference / baseline.mean_distance:.0%}"
    change = f"error is {amount} {'smaller' if improvement > 0 else 'larger'}"
    statistics = (
        f"a difference of {format_number(difference, 2)}, with a standard error of "
        f"{format_number(standard_error, 2)}"
    )
    if difference > 2 * standard_error:
        verdict = "better" if improvement > 0 else "worse"
        return f"{opening}, so the model predicts {verdict}: its {change} ({statistics})."
    return f"{opening}. The model's {change}, but that may be chance ({statistics})."


def _describe_r2(r2: float) -> str:
    if isnan(r2):
        return "The fuzzy R² is undefined, since all the observed numbers are equal."
    if r2 <= 0:
        return f"The model predicts no better than the mean of all rows (fuzzy R² {r2:.2f})."
    percentage = "over 99" if r2 >= 0.995 else f"{100 * r2:.0f}"
    return f"The model explains {percentage}% of the variation (fuzzy R² {r2:.3f})."


def describe_inputs(
    importance: pd.DataFrame | Message, term_tests: TermTests | Message
) -> list[str]:
    sentences = []
    if not isinstance(importance, Message) and len(importance) > 1:
        ranked = importance.sort_values("importance", ascending=False, kind="stable")
        important = ranked.index[ranked["importance"] > 2 * ranked["standard_error"]]
        if len(important):
            sentences.append(
                f"Held-out error clearly increases without {_format_terms(important)}"
                + ("." if len(important) == 1 else ", in order of importance.")
            )
        else:
            sentences.append("Given the others, no single term clearly reduces the held-out error.")
    if not isinstance(term_tests, Message) and len(
        p_values := term_tests.frame["p_value"].dropna()
    ):
        significant = p_values.index[p_values < _SIGNIFICANCE_LEVEL]
        terms = _format_terms(significant) if len(significant) else "no term"
        sentences.append(f"Significant at the {_SIGNIFICANCE_LEVEL:.0%} level: {terms}.")
    return [" ".join(sentences)] if sentences else []


def _format_terms(terms: pd.Index) -> str:
    names = list(terms[:_MAX_LISTED_TERMS])
    if len(terms) > len(names):
        names.append(f"{len(terms) - len(names)} more")
    return join_words(names)


def describe_clusters(estimator: FuzzyRegressor) -> list[str]:
    cluster_model = estimator.get_cluster_model()
    if cluster_model is None:
        return ["This method does not look for clusters. The method clusterwise does."]
    description = estimator.describe()
    tables = {table.key: table.records for table in description.tables}
    n_clusters = cluster_model.n_clusters_
    is_selected = cluster_model.selects_cluster_count
    if n_clusters == 1:
        return [_describe_single_cluster(is_selected, "choice_of_the_number_of_clusters" in tables)]
    origin = "were chosen on held-out rows" if is_selected else "were requested"
    sentence = f"{n_clusters} clusters {origin}"
    if sizes := [f"{record['rows']:,}" for record in tables.get("cluster_sizes", [])[:n_clusters]]:
        sentence += f", and they contain {join_words(sizes)} rows"
    verdict = {fact.key: fact.value for fact in description.facts}.get("clusters_are")
    separation = f"They are {verdict}." if verdict else "Their separation was not tested."
    gate_notes = [note for note in description.notes if note.code == "uninformative_gate"]
    return [f"{sentence}. {separation}", *gate_notes]


def _describe_single_cluster(is_selected: bool, has_candidates: bool) -> str:
    if not is_selected:
        return "One cluster was requested, so no other number was tried."
    if not has_candidates:
        return "There are too few distinct rows to look for clusters, so the model is linear."
    return (
        "The data do not support clusters. No partition of the rows was clearly separated or "
        "predicted clearly better, so the model is linear."
    )


def describe_outliers(
    outliers: OutlierResult | Message, context: FitContext, row_count: int
) -> list[str]:
    if isinstance(outliers, Message):
        return [f"The rows could not be screened for outliers. {outliers}"]
    if outliers.flagged.empty:
        sentences = ["No row lies unusually far from what the other rows predict."]
    else:
        sentences = [*_describe_flagged_rows(outliers, row_count), context.describe_row_naming()]
    if outliers.n_examined < row_count:
        sentences.append(
            f"To save time, {outliers.n_examined:,} of the {row_count:,} rows were examined: the "
            f"{N_FARTHEST_ROWS} farthest from the fit and a random sample."
        )
    return [" ".join(sentences)]


def _describe_flagged_rows(outliers: OutlierResult, row_count: int) -> list[str]:
    labels = outliers.flagged.index
    listing = format_row_labels(labels, limit=_MAX_LISTED_ROWS)
    is_prediction = outliers.protocol == "predict"
    reference = "what the other rows predict" if is_prediction else "every cluster"
    if len(labels) == 1:
        sentences = [f"Check {listing}. It lies unusually far from {reference}."]
    else:
        sentences = [f"Check {listing}, worst first. They lie unusually far from {reference}."]
    # A subsample includes the farthest rows, so no rate applies to it.
    if outliers.n_examined == row_count and outliers.n_expected >= 1:
        expected = f"{outliers.n_expected:,.0f}"
        if outliers.exceeds_chance:
            sentences.append(f"That is more than the {expected} expected from normal noise.")
        else:
            sentences.append(f"About {expected} would do so by chance.")
    is_comparable = outliers.n_examined == row_count and is_prediction and not outliers.notes
    if is_comparable and len(outliers.effect) == 2:
        before, after = (format_number(value, 3) for value in outliers.effect["mean_distance"])
        pronoun = "it" if len(labels) == 1 else "them"
        sentences.append(f"Without {pronoun}, the mean distance goes from {before} to {after}.")
    return sentences


def describe_data(context: FitContext) -> list[str]:
    """Describe the reader's notes and the dropped rows, if there are any."""
    notes = context.get_notes()
    return [" ".join(notes)] if notes else []


def describe_ranking(comparison: ComparisonResult) -> list[str]:
    scores = [score for score in comparison.scores if not score.reason]
    if not scores:
        return ["No method could take these data. The reasons are below."]
    best, *others = scores
    paragraphs = [
        f"On held-out rows ({comparison.scheme}), {best.method} predicted "
        f"{comparison.context.response} best ({comparison.metrics[0].label} "
        f"{format_number(best.value, 3)})."
    ]
    worse = [score.method for score in others if score.p_value < _SIGNIFICANCE_LEVEL]
    if tied := [score.method for score in others if score.method not in worse]:
        paragraphs.append(f"Not significantly worse, so perhaps as good: {join_words(tied)}.")
    if worse:
        paragraphs.append(
            f"Worse at the {_SIGNIFICANCE_LEVEL:.0%} level, after Holm's correction: "
            f"{join_words(worse)}."
        )
    if n_refused := len(comparison.scores) - len(scores):
        paragraphs.append(
            f"{format_count(n_refused, 'method')} could not take these data; see below."
        )
    return paragraphs
