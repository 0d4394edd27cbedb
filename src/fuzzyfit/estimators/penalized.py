"""One linear model with a ridge or lasso penalty."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.errors import InputError
from fuzzyfit.estimators import checks
from fuzzyfit.estimators.base import Capabilities
from fuzzyfit.estimators.description import Description, Fact, ResultTable
from fuzzyfit.estimators.linear import LinearRegressor
from fuzzyfit.fuzzy.distances import DISTANCES, get_distance_matrix
from fuzzyfit.solvers.blocks import Schema
from fuzzyfit.solvers.linear.width_columns import get_width_columns
from fuzzyfit.solvers.penalized import fit_penalized
from fuzzyfit.solvers.sources import BlockSource
lazy from fuzzyfit.estimators.state.penalized import PenalizedState

TITLES = {"lasso": "Fuzzy lasso", "ridge": "Fuzzy ridge regression"}
MIN_SELECTION_ROWS = 5
MAX_LISTED_STEPS = 8


class PenalizedRegressor(LinearRegressor):
    """Minimises the squared distances plus a penalty on the standardised coefficients.

    Each part of the response has its own real coefficients. A formula term is penalised as a
    whole: the lasso keeps or drops all its columns, for all parts together.

    Parameters
    ----------
    penalty : {"lasso", "ridge"}, default="lasso"
    alpha : float or "auto", default="auto"
        The strength of the penalty, as in scikit-learn's `Lasso` and `Ridge` on standardised
        inputs. "auto" minimises the squared distance on five inner folds.
    distance : str, default="ivf"
        The name of the distance; see `fuzzyfit.distance`.
    fit_intercept : bool, default=True
        Whether the model has an intercept, which is never penalised.
    random_state : int, default=0
        The seed of the inner folds.

    Attributes
    ----------
    coefficients_ : FuzzyArray of shape (n_terms,)
        The coefficients in the inputs' own units, intercept first. Widths may be negative.
    alpha_ : float
        The penalty that was used.
    selected_terms_ : tuple of str
        The terms with a coefficient that is not zero.
    path_ : DataFrame
        For each `alpha` that was tried, `n_terms` and the root mean square `held_out_distance`.
    objective_ : float
        The weighted sum of squared distances, without the penalty.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> soil = ff.datasets.load_soil()
    >>> model = ff.fit("spreads(cec, cec_inner) ~ sand + om", soil, method="lasso", alpha=0.1)
    >>> model.estimator.selected_terms_
    ('sand', 'om')
    """

    spread_model = "free"

    def __init__(
        self,
        penalty: str = "lasso",
        *,
        alpha: float | str = "auto",
        distance: str = "ivf",
        fit_intercept: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.distance = distance
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    @property
    def path_(self) -> pd.DataFrame:
        self._get_schema()
        return pd.DataFrame(self._path).astype({"held_out_distance": float})

    def describe(self) -> Description:
        equation = self._make_equation(self.coefficients_)
        facts = (*self._get_facts(), Fact("alpha", "Penalty (alpha)", self.alpha_))
        if self.penalty == "lasso":
            selected = ", ".join(self.selected_terms_) or "none"
            facts += (Fact("selected_terms", "Selected terms", selected),)
            equation = replace(equation, hides_zero_terms=True)
        tables = (self._build_path_table(),) if len(self._path) > 1 else ()
        return Description(TITLES[self.penalty], (equation,), facts, tables, self.notes_)

    def get_term_test_refusal(self) -> str:
        cause = "selected the terms" if self.penalty == "lasso" else "shrank the coefficients"
        return (
            f"The penalty {cause} on these same rows, so p-values would mislead. Use importance, "
            "or test the terms by least-squares on other rows."
        )

    def _get_capabilities(self) -> Capabilities:
        refusal = (
            "A penalty biases the coefficients towards 0, so bootstrap intervals would not cover "
            "the true values. Use least-squares."
        )
        return Capabilities(blockwise=True, bootstrap_refusal=refusal)

    def _build_path_table(self) -> ResultTable:
        alphas = [step["alpha"] for step in self._path]
        spaced = np.linspace(0, len(alphas) - 1, MAX_LISTED_STEPS).round().astype(int)
        chosen = int(np.abs(np.subtract(alphas, self.alpha_)).argmin())
        records = [
            self._path[i] | {"chosen": i == chosen} for i in sorted({*spaced.tolist(), chosen})
        ]
        labels = {"n_terms": "terms", "held_out_distance": "held-out distance (RMS)"}
        return ResultTable("path", "Path of the penalty", records, labels)

    def _get_alpha(self) -> float | None:
        if isinstance(self.alpha, str) and self.alpha == "auto":
            return None
        return checks.check_number('alpha, unless "auto",', self.alpha, 0, checks.MAX_MAGNITUDE)

    def _check_row_count(self, source: BlockSource, n_models: int) -> None:
        alpha = self._get_alpha()
        if alpha == 0:
            super()._check_row_count(source, n_models)
        elif alpha is None and source.profile.count < MIN_SELECTION_ROWS:
            raise InputError(
                f"Choosing alpha needs at least {MIN_SELECTION_ROWS} rows, but n_samples = "
                f"{source.profile.count}.",
                "too_few_rows",
            )

    def _fit(self, source: BlockSource) -> None:
        is_lasso = checks.check_choice("penalty", self.penalty, TITLES) == "lasso"
        distance = checks.check_choice("distance", self.distance, DISTANCES)
        groups = _group_columns(source.schema)
        is_constant = source.profile.low == source.profile.high
        if self.fit_intercept:
            self._warn_dropped_columns(source, np.flatnonzero(is_constant[: self.n_features_in_]))
        fit = fit_penalized(
            source,
            list(groups.values()),
            get_distance_matrix(source.schema.kind, distance),
            is_lasso,
            self._get_alpha(),
            bool(self.fit_intercept),
            checks.check_seed(self.random_state),
        )
        self._set_coefficients(fit.coefficients[:, 0 if self.fit_intercept else 1 :], fit.objective)
        self.alpha_ = fit.alpha
        is_used = fit.coefficients[:, 1:].any(axis=0)
        self.selected_terms_ = tuple(
            term for term, columns in groups.items() if is_used[columns].any()
        )
        steps = zip(fit.path.alphas.tolist(), fit.path.n_terms.tolist(), fit.path.errors.tolist())
        self._path = [
            {
                "alpha": alpha,
                "n_terms": n_terms,
                "held_out_distance": error**0.5 if error >= 0 else None,
            }
            for alpha, n_terms, error in steps
        ]

    def _export(self) -> dict[str, Any]:
        selection = {"alpha": self.alpha_, "selected_terms": self.selected_terms_}
        return super()._export() | selection | {"path": self._path}

    def _restore(self, values: dict[str, Any]) -> None:
        checks.check_choice("penalty", self.penalty, TITLES)
        state = self._validate_state(PenalizedState, values)
        self.coefficients_ = state.coefficients
        self.objective_ = state.objective
        self.alpha_ = state.alpha
        self.selected_terms_ = tuple(state.selected_terms)
        self._path = [dict(step) for step in state.path]


def _group_columns(schema: Schema) -> dict[str, list[int]]:
    """Return the columns of each term. Without a formula, a term is an input with its widths."""
    if schema.terms is not None:
        return {term: list(columns) for term, columns in schema.terms.items()}
    widths = get_width_columns(schema)
    n_inputs = len(schema.names) - len(widths)
    groups = {name: [column] for column, name in enumerate(schema.names[:n_inputs])}
    for column, width in enumerate(widths, n_inputs):
        groups[schema.names[width.input]].append(column)
    return groups
