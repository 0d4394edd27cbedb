"""A formula with a fitted estimator. Its analyses and its exports have their own modules."""

from dataclasses import replace
from typing import Any

from fuzzyfit.analysis.fit_summary import summarize_fit
from fuzzyfit.analysis.term_tests import add_term_tests
from fuzzyfit.data.loading import is_distributed_source
from fuzzyfit.data.options import make_read_options
from fuzzyfit.errors import InputError, Message
from fuzzyfit.estimators.checks import check_number
from fuzzyfit.model.exports import ModelExports
from fuzzyfit.model.predictor import Predictor
from fuzzyfit.model.provenance import Provenance
from fuzzyfit.model.request import FitPlan
from fuzzyfit.summary.result import Summary
lazy from fuzzyfit.analysis.evaluation import EvaluationResult, evaluate
lazy from fuzzyfit.metrics import get_metrics
lazy from fuzzyfit.model.distributed_output import predict_lazily
lazy from fuzzyfit.model.model_file import SavedModel


class Model(ModelExports):
    """What `fit` and `load` return.

    A loaded model has no rows, so its methods that need them take the table as `data=`. Any
    method with a table also takes the reader's options: `id`, `sheet`, `encoding`, `decimal`,
    `separator` and `total_row`.

    Attributes
    ----------
    estimator : FuzzyRegressor
        The fitted scikit-learn estimator.
    formula : Formula
        Its `text` is the formula as it was written.
    method : str
        The name of the method.
    """

    @classmethod
    def from_plan(cls, plan: FitPlan, data: Any, command: str = "") -> Model:
        """Fit the plan's estimator. `command` is what repeats the fit."""
        dataset = plan.open_dataset(data)
        dataset.fit_estimator(plan.estimator)
        assert dataset.formula is not None
        provenance = Provenance(plan.method_name, plan.seed, command)
        return cls(dataset.formula, plan.estimator, provenance, dataset)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Model:
        provenance = Provenance(saved.context.method, saved.seed, "ff.load(model_file)")
        model = cls(saved.formula, saved.estimator, provenance, None)
        model._options = saved.options
        model._is_distributed = saved.is_distributed
        model._input_range = saved.input_range
        model._training_fit = saved.context, saved.metrics
        model._calibration = saved.calibration
        return model

    def __repr__(self) -> str:
        return f"Model({self.formula.text!r}, method={self.method!r})"

    def summary(self, data: Any = None, **read_options: Any) -> Summary:
        """Summarise the equations, and how well they match the fitted rows.

        Parameters
        ----------
        data : DataFrame or path, optional
            The table to compute the errors on, if not the fitted one.

        Returns
        -------
        Summary
        """
        if data is not None or read_options:
            return summarize_fit(
                self.estimator, *self._compute_fit(self._get_dataset(data, read_options))
            )
        summary = summarize_fit(self.estimator, *self._get_training_fit(), self._get_input_range())
        if self._dataset is None:
            return summary
        return add_term_tests(summary, self.estimator, self._dataset)

    def predict(self, table: Any, **read_options: Any) -> Any:
        """Predict the response for each row.

        Parameters
        ----------
        table : DataFrame or path
            It needs only the formula's inputs.

        Returns
        -------
        FuzzyArray of shape (n_samples,)
            NaN where an input is missing. For a Dask DataFrame, a lazy one with the columns of
            `FuzzyArray.to_frame`.
        """
        return self._predict(table, self.make_predictor(read_options))

    def predict_interval(
        self, table: Any, coverage: float = 0.9, *, data: Any = None, **read_options: Any
    ) -> Any:
        """Predict an interval that contains the whole of a new observed number.

        Parameters
        ----------
        table : DataFrame or path
        coverage : float, default=0.9
            The probability that it does.
        data : DataFrame or path, optional
            The fitted table, for a loaded model that was saved without `calibrate`.

        Returns
        -------
        DataFrame of shape (n_samples, 2)
            The columns `low` and `high`.
        """
        return self._predict(table, self.make_predictor(read_options, coverage, data))

    def evaluate(
        self, table: Any, coverage: float = 0.9, *, metric: Any = (), **read_options: Any
    ) -> EvaluationResult:
        """Score the model on new rows, without refitting it.

        Parameters
        ----------
        table : DataFrame or path
            It has the response and the inputs.
        coverage : float, default=0.9
            That of the prediction intervals, whose real coverage is reported.
        metric : str or list of str, optional
            Further measures from `fuzzyfit.metrics`, such as "kim-bishu".
        **read_options
            The reader's options, and `weights` and `exclude` as in `fit`. The new rows have equal
            weights unless `weights` is given.

        Returns
        -------
        EvaluationResult

        Examples
        --------
        >>> import fuzzyfit as ff
        >>> soil = ff.datasets.load_soil()
        >>> model = ff.fit("spreads(cec, cec_inner) ~ sand + om", soil[:18], "least-squares")
        >>> model.evaluate(soil[18:]).mean_distance < 3
        True
        """
        metrics = get_metrics(metric)
        coverage = check_number("coverage", coverage, 0, 1, ends="()")
        keywords = {"weights": None, "groups": None, "time": None} | read_options
        dataset = self._get_dataset(table, keywords)
        try:
            interval: Any = self.make_predictor({}, coverage).compute_interval
            notes: tuple[Message, ...] = ()
        except InputError as error:
            interval = None
            notes = (Message(t"The coverage is undefined. {error.message}", "no_coverage"),)
        result = evaluate(self.estimator, dataset, interval, coverage, metrics, notes)
        return self._with_method_name(result)

    def make_predictor(
        self, read_options: dict[str, Any], coverage: float | None = None, data: Any = None
    ) -> Predictor:
        """Return what predicts for tables. With `coverage`, it adds prediction intervals."""
        predictor = Predictor(
            self.formula,
            self.estimator,
            make_read_options(read_options),
            self._options.limits,
            self._get_input_range(),
        )
        if coverage is None:
            return predictor
        calibration = self._get_calibration(data)
        coverage = calibration.check_coverage(coverage)
        return replace(predictor, calibration=calibration, coverage=coverage)

    def _predict(self, data: Any, predictor: Predictor) -> Any:
        if is_distributed_source(data):
            return predict_lazily(predictor, data)
        table = predictor.read_table(data)
        return (
            predictor.predict_interval(table) if predictor.calibration else predictor.predict(table)
        )
