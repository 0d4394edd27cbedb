"""The state of a `Model`: its parts, its rows, and the results that are computed once."""

from dataclasses import replace
from typing import Any

from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.analysis.fit_metrics import FitMetrics, compute_fit_metrics
from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.data.loading import open_dataset
from fuzzyfit.data.options import DataOptions, make_read_options
from fuzzyfit.errors import InputError, Option
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.checks import check_seed
from fuzzyfit.formula import Formula
from fuzzyfit.model.provenance import Provenance
from fuzzyfit.summary.context import FitContext
lazy from fuzzyfit.analysis.conformal import Calibration, calibrate
lazy from fuzzyfit.analysis.diagnostics import Diagnostics


class ModelBase:
    """What the groups of `Model`'s methods share."""

    def __init__(
        self,
        formula: Formula,
        estimator: FuzzyRegressor,
        provenance: Provenance,
        dataset: Dataset | None,
    ) -> None:
        self.formula = formula
        self.estimator = estimator
        self.method = provenance.method
        self._provenance = provenance
        self._dataset = dataset
        self._options = DataOptions() if dataset is None else dataset.options
        self._is_distributed = dataset is not None and dataset.is_distributed
        self._input_range: InputRange | None = None
        self._training_fit: tuple[FitContext, FitMetrics] | None = None
        self._calibration: Calibration | None = None
        self._diagnostics: Diagnostics | None = None

    def _compute_fit(self, dataset: Dataset) -> tuple[FitContext, FitMetrics]:
        metrics = compute_fit_metrics(self.estimator, dataset)
        return replace(dataset.get_context(), method=self.method), metrics

    def _get_training_fit(self) -> tuple[FitContext, FitMetrics]:
        if self._training_fit is None:
            self._training_fit = self._compute_fit(self._get_dataset(None, {}))
        return self._training_fit

    def _with_method_name(self, result: Any) -> Any:
        return replace(result, context=replace(result.context, method=self.method))

    def _get_seed(self, random_state: Any) -> int:
        return self._provenance.seed if random_state is ... else check_seed(random_state)

    def _get_dataset(self, data: Any, keywords: dict[str, Any]) -> Dataset:
        remaining = dict(keywords)
        inherited = {
            "weights": self._options.weights_column,
            "exclude": None,
            "groups": self._options.groups_column,
            "time": self._options.time_column,
        }
        description = {name: remaining.pop(name, value) for name, value in inherited.items()}
        reading = make_read_options(remaining)
        if data is not None:
            options = DataOptions(reading, **description, limits=self._options.limits)
            return open_dataset(data, self.formula, options, fit_formula=False)
        if self._dataset is None:
            raise InputError(t"A loaded model has no rows. Pass the table as {Option('data')}.")
        if keywords:
            raise InputError(f"{min(keywords)}= applies only to a table that is given as data=.")
        return self._dataset

    def _get_rows(self, task: str, data: Any, keywords: dict[str, Any]) -> InMemoryDataset:
        return self._get_dataset(data, keywords).require_in_memory(task)

    def _get_training_data(self, data: Any, keywords: dict[str, Any]) -> Dataset:
        """Return the rows to refit on. Refits on other rows would describe another model."""
        dataset = self._get_dataset(data, keywords)
        if data is None or self._is_distributed:  # a sample must stand in for a table on Dask
            return dataset
        expected = self._get_training_fit()[1]
        actual = compute_fit_metrics(self.estimator, dataset)
        if not actual.matches(expected):
            raise InputError(
                "This is not the table that the model was fitted to. To score the model on new "
                "rows, use evaluate. If it is the same table, give the weights and the excluded "
                "rows of the fit again.",
                "not_training_data",
            )
        # Groups or times that were given as arrays are in no column of `data`.
        for name in {"groups", "time"} - keywords.keys():
            is_array = not isinstance(getattr(self._options, name), str | None)
            if is_array and self._dataset is not None:
                return self._dataset
        return dataset

    def _get_training_rows(self, task: str, data: Any, keywords: dict[str, Any]) -> InMemoryDataset:
        return self._get_training_data(data, keywords).require_in_memory(task)

    def _get_input_range(self) -> InputRange | None:
        if self._input_range is None and self._dataset is not None:
            self._input_range = self._dataset.map_reduce(_compute_input_range)
        return self._input_range

    def _get_calibration(self, data: Any) -> Calibration:
        if data is not None:
            return calibrate(self.estimator, self._get_training_rows("Calibration", data, {}))
        if self._calibration is None:
            if self._dataset is None:
                raise InputError(
                    t"This model was saved without what prediction intervals need. Fit it again, "
                    t"and save it with {Option('calibrate', True)}.",
                    "not_calibrated",
                )
            self._calibration = calibrate(self.estimator, self._get_rows("Calibration", None, {}))
        return self._calibration


def _compute_input_range(dataset: InMemoryDataset) -> InputRange:
    return InputRange.from_inputs(dataset.inputs)
