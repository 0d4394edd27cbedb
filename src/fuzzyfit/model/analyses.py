"""The methods of `Model` that analyse it, most of them by refitting."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from fuzzyfit.analysis.fit_summary import build_row_frame
from fuzzyfit.analysis.term_tests import run_term_tests
from fuzzyfit.data.loading import check_blockwise
from fuzzyfit.model.base import ModelBase
lazy from fuzzyfit.analysis.bootstrap import BootstrapResult, run_bootstrap
lazy from fuzzyfit.analysis.cross_validation import validate
lazy from fuzzyfit.analysis.diagnostics import Diagnostics, iterate_diagnostics
lazy from fuzzyfit.analysis.effects import estimate_effect
lazy from fuzzyfit.analysis.importance import estimate_importance
lazy from fuzzyfit.analysis.outliers import OutlierResult, detect_outliers
lazy from fuzzyfit.analysis.validation_result import ValidationResult


class ModelAnalyses(ModelBase):
    def rows(self, data: Any = None, **read_options: Any) -> pd.DataFrame:
        """Tabulate the fit of each row.

        Parameters
        ----------
        data : DataFrame or path, optional

        Returns
        -------
        DataFrame
            By row label: observed, fitted, residual, distance, similarity and more.
        """
        dataset = self._get_rows("A table of rows", data, read_options)
        return build_row_frame(self.estimator, dataset)

    def cross_validate(
        self,
        cv: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        protocol: str = "predict",
        outliers: bool = False,
        random_state: Any = ...,
        n_jobs: int | None = None,
        data: Any = None,
        **read_options: Any,
    ) -> ValidationResult:
        """Predict each row from a fit, formula included, that never saw it.

        Parameters
        ----------
        cv, protocol, n_jobs
            As in `fuzzyfit.cross_validate`.
        groups, time : str or array-like of shape (n_samples,), optional
            As in `fit`. By default, those of the fit.
        outliers : bool, default=False
            List the outliers in the summary too.
        random_state : int, optional
            By default, the seed of the fit.
        data : DataFrame or path, optional

        Returns
        -------
        ValidationResult
        """
        dataset = self._get_training_data(data, read_options).with_groups(groups).with_time(time)
        if outliers:
            dataset = dataset.require_in_memory("The search for outliers")
        if dataset.is_distributed:
            check_blockwise(self.method, self.estimator)
        options = {"cv": cv, "random_state": self._get_seed(random_state), "n_jobs": n_jobs}
        result = validate(self.estimator, dataset, protocol=protocol, **options)
        if outliers:
            rows = dataset.require_in_memory("The search for outliers")
            flagged = detect_outliers(self.estimator, rows, validation=result, **options)
            result = replace(result, appendix=flagged.summarize_findings())
        return self._with_method_name(result)

    def outliers(self, data: Any = None, **options: Any) -> pd.DataFrame:
        """List the rows that the others do not explain. The parameters are `find_outliers`'s.

        Returns
        -------
        DataFrame
            The flagged rows, worst first.
        """
        return self.find_outliers(data, **options).to_frame()

    def find_outliers(
        self,
        data: Any = None,
        *,
        threshold: float = 3.0,
        cv: Any = None,
        groups: Any = None,
        time: Any = None,
        random_state: Any = ...,
        n_jobs: int | None = None,
        **read_options: Any,
    ) -> OutlierResult:
        """Flag the rows whose held-out distance is too large.

        Parameters
        ----------
        threshold : float, default=3.0
            The limit, in robust standard deviations.
        data, cv, groups, time, random_state, n_jobs
            As in `cross_validate`.

        Returns
        -------
        OutlierResult
        """
        dataset = self._get_training_data(data, read_options).with_groups(groups).with_time(time)
        result = detect_outliers(
            self.estimator,
            dataset.require_in_memory("The search for outliers"),
            threshold=threshold,
            cv=cv,
            random_state=self._get_seed(random_state),
            n_jobs=n_jobs,
        )
        return self._with_method_name(result)

    def bootstrap(
        self,
        n_resamples: int | None = None,
        *,
        level: float = 0.95,
        random_state: Any = ...,
        n_jobs: int | None = None,
        data: Any = None,
        **read_options: Any,
    ) -> BootstrapResult:
        """Compute a confidence interval for every coefficient.

        Parameters
        ----------
        n_resamples : int, optional
            By default 1,000, or fewer for a large table.
        level : float, default=0.95
            The confidence level.
        random_state, n_jobs, data
            As in `cross_validate`.

        Returns
        -------
        BootstrapResult
        """
        dataset = self._get_training_rows("The bootstrap", data, read_options)
        seed = self._get_seed(random_state)
        result = run_bootstrap(self.estimator, dataset, n_resamples, level, seed, n_jobs)
        return self._with_method_name(result)

    def test_terms(self, data: Any = None, **read_options: Any) -> pd.DataFrame:
        """Test whether each term of the formula has an effect, beside the others.

        The test honours weights, groups and time, and does not assume normal or equal noise. A
        method for which it would mislead, such as the lasso, refuses and gives the reason.

        Parameters
        ----------
        data : DataFrame or path, optional
            The fitted table, for a loaded model.

        Returns
        -------
        DataFrame
            By term: `df`, `p_value`, and `p_value_center` and `p_value_widths` for the centre and
            the widths alone. A p-value is NaN where there is nothing to test.

        Examples
        --------
        >>> import fuzzyfit as ff
        >>> model = ff.fit("cec ~ sand + om", ff.datasets.load_soil(), method="least-squares")
        >>> bool(model.test_terms().loc["om", "p_value"] < 0.05)
        True
        """
        dataset = self._get_training_rows("Testing terms", data, read_options)
        return run_term_tests(self.estimator, dataset).frame

    def compute_importance(
        self,
        cv: Any = None,
        *,
        random_state: Any = ...,
        n_jobs: int | None = None,
        data: Any = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Compute how much the held-out distance rises without each term's information.

        Parameters
        ----------
        cv, random_state, n_jobs, data
            As in `cross_validate`. By default there are at most 10 folds.

        Returns
        -------
        DataFrame
            By term, the most important first: `importance`, in the units of the response, and its
            `standard_error`.
        """
        dataset = self._get_training_rows("Importance", data, read_options)
        seed = self._get_seed(random_state)
        return estimate_importance(self.estimator, dataset, cv, seed, n_jobs)

    def compute_effect(self, x: str, *, data: Any = None, **read_options: Any) -> pd.DataFrame:
        """Compute the predicted number along one input, averaged over real values of the others.

        Parameters
        ----------
        x : str
            A column that the formula uses. It may be a category, or part of a fuzzy input.
        data : DataFrame or path, optional

        Returns
        -------
        DataFrame
            Indexed by the input's values, with the columns of `FuzzyArray.to_frame`. Where inputs
            are correlated, it spans only the values that occur with typical other inputs.
        """
        dataset = self._get_rows("An effect", data, read_options)
        return estimate_effect(self.estimator, dataset, x).to_frame()

    def iterate_diagnostics(self) -> Iterator[Diagnostics]:
        """Run the analyses of a report, and yield the results so far after each one."""
        dataset = self._get_training_rows("A report", None, {})
        context = replace(dataset.get_context(), method=self.method)
        return iterate_diagnostics(self.estimator, dataset, context, self._provenance.seed)
