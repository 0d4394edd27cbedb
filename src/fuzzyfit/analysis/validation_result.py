"""The result of a cross-validation, the same from arrays, formulas and Dask."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fuzzyfit.analysis.fit_metrics import CONSTANT_RESPONSE, NO_WIDTHS
from fuzzyfit.errors import Message
from fuzzyfit.estimators.description import Fact
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.summary.context import FitContext, to_builtin
from fuzzyfit.summary.result import Result, Summary


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValidationResult(Result):
    """The errors on held-out rows. It prints and exports as its summary.

    The arrays follow the table's order. On Dask they are None, since no single row is gathered.

    Attributes
    ----------
    mean_distance, mean_similarity, r2 : float
        Weighted over the held-out rows.
    predictions, observed : FuzzyArray of shape (n_samples,)
    distances, similarities : ndarray of shape (n_samples,)
    folds : ndarray of shape (n_samples,)
        Each row's fold, from 1.
    positions : ndarray of shape (n_samples,)
        Which row each entry is. Forward folds omit the first rows, and a splitter may repeat some.
    labels : pandas.Index
        The label of each entry's row.
    protocol : {"predict", "reconstruct"}
    scheme : str
        How the folds were made.
    notes : tuple of str
    """

    mean_distance: float
    mean_similarity: float
    r2: float
    scheme: str
    has_widths: bool
    protocol: str = "predict"
    notes: tuple[Message, ...] = ()
    context: FitContext = field(default_factory=FitContext)
    predictions: FuzzyArray = None  # type: ignore[assignment]
    observed: FuzzyArray = None  # type: ignore[assignment]
    distances: np.ndarray = None  # type: ignore[assignment]
    similarities: np.ndarray = None  # type: ignore[assignment]
    folds: np.ndarray = None  # type: ignore[assignment]
    positions: np.ndarray = None  # type: ignore[assignment]
    labels: pd.Index = None
    fold_metrics: pd.DataFrame | None = None  # only on Dask
    appendix: Summary | None = None  # the outliers, if they were requested

    def to_frame(self) -> pd.DataFrame:
        """Return each row's fold, observed and predicted parts, distance and similarity.

        Returns
        -------
        DataFrame
            On Dask, it has the means of each fold instead.
        """
        if self.fold_metrics is not None:
            return self.fold_metrics.copy()
        columns = {"fold": self.folds}
        for prefix, numbers in (("observed", self.observed), ("predicted", self.predictions)):
            columns |= {f"{prefix}_{name}": numbers.part(name) for name in numbers.kind.parts}
        columns |= {"distance": self.distances, "similarity": self.similarities}
        return pd.DataFrame(columns, index=self.labels)

    def summary(self) -> Summary:
        title = "Cross-validation"
        remark = "on held-out rows, from the inputs alone"
        if self.protocol == "reconstruct":
            title = "Cross-validated reconstruction"
            remark = "uses each held-out row's own response; not prediction accuracy"
        similarity = self.mean_similarity if self.has_widths else None
        r2 = to_builtin(self.r2)
        facts = (
            *self.context.get_facts(),
            Fact("folds", "Folds", self.scheme),
            Fact("protocol", "Protocol", self.protocol),
            Fact("mean_distance", "Mean distance", self.mean_distance, remark),
            Fact(
                "mean_similarity",
                "Mean similarity",
                similarity,
                remark if self.has_widths else NO_WIDTHS,
            ),
            Fact("fuzzy_r2", "Fuzzy R²", r2, CONSTANT_RESPONSE if r2 is None else remark),
        )
        appendix = self.appendix or Summary("")
        context_notes = self.context.get_notes(lists_rows=bool(appendix.tables))
        if any(note.code == "duplicate_rows" for note in self.notes):
            context_notes = tuple(note for note in context_notes if note.code != "duplicate_rows")
        return Summary(
            title,
            facts + appendix.facts,
            tables=appendix.tables,
            notes=self.notes + appendix.notes + context_notes,
            main_table=self.to_frame,
            dropped_rows=self.context.get_dropped_rows(),
        )
