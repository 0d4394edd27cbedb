"""What `fit` and `compare` are asked for, parsed and checked before any data are read."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.data.loading import check_blockwise, is_distributed_source, open_dataset
from fuzzyfit.data.options import DataOptions, pop_read_options
from fuzzyfit.errors import InputError, Option
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.checks import check_seed
from fuzzyfit.estimators.registry import apply_settings, resolve_method
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.limits import check_limits


@dataclass(frozen=True)
class Request:
    """`settings` are parameters of the estimator, and `formula_options` those of `Formula`."""

    options: DataOptions = field(default_factory=DataOptions)
    formula_options: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Request:
        """Sort the keywords of `fit`. Each that has no other meaning is a setting."""
        seed = check_seed(keywords.pop("random_state", 0))
        limits = check_limits(keywords.pop("limits", None))
        rows = {name: keywords.pop(name, None) for name in ("weights", "exclude", "groups", "time")}
        scale = keywords.get("scale")
        options = DataOptions(pop_read_options(keywords), **rows, limits=limits, scale=scale)
        values = {name: keywords.pop(name, None) for name in ("scale", "missing", "name", "unit")}
        formula_options = {name: value for name, value in values.items() if value is not None}
        return cls(options, formula_options, keywords, seed)

    def parse_formula(self, text: str, impute: bool = False) -> Formula:
        """`impute` is the default for missing inputs."""
        defaults: dict[str, Any] = {"missing": "impute" if impute else "drop"}
        return Formula(
            text,
            reading=self.options.reading,
            groups=self.options.groups_column,
            time=self.options.time_column,
            **defaults | self.formula_options,
        )

    def make_estimator(
        self, method: Any, formula: Formula, settings: dict[str, Any]
    ) -> tuple[str, FuzzyRegressor]:
        """Return the method's display name, and its estimator with the seed and the intercept."""
        name, estimator = resolve_method(method)
        apply_settings(estimator, settings, name)
        return name, self._configure_estimator(estimator, method, formula)

    def _configure_estimator(
        self, estimator: FuzzyRegressor, method: Any, formula: Formula
    ) -> FuzzyRegressor:
        is_named = isinstance(method, str)
        return estimator.configure(self.seed, formula.intercept, replace_seed=is_named)

    def get_options(self, formula: Formula) -> DataOptions:
        """Return the data options, with the limits that a scale of words implies."""
        return replace(self.options, limits=self.options.limits or formula.get_implied_limits())

    def plan_fit(self, formula_text: str, method: Any) -> FitPlan:
        name, estimator = resolve_method(method)
        formula = self.parse_formula(formula_text, estimator.get_capabilities().missing_inputs)
        apply_settings(estimator, self.settings, name)
        estimator = self._configure_estimator(estimator, method, formula)
        return FitPlan(formula, name, estimator, self.get_options(formula), self.seed)


@dataclass(frozen=True)
class FitPlan:
    """An unfitted formula and estimator."""

    formula: Formula
    method_name: str
    estimator: FuzzyRegressor
    options: DataOptions
    seed: int

    def open_dataset(self, data: Any) -> Dataset:
        if is_distributed_source(data):
            check_blockwise(self.method_name, self.estimator)
        dataset = open_dataset(data, self.formula, self.options)
        check_response_limits(dataset)
        return dataset


def check_response_limits(dataset: Dataset) -> None:
    """Refuse limits that the data contradict. A spread may reach beyond them, but not a centre."""
    if dataset.options.limits is not None:
        dataset.map_reduce(_check_partition_limits)


def _check_partition_limits(dataset: InMemoryDataset) -> None:
    assert dataset.options.limits is not None
    low, high = dataset.options.limits
    centers = dataset.y.center
    tolerance = 1e-12 * np.abs(centers)
    is_beyond = (centers < low - tolerance) | (centers > high + tolerance)
    if is_beyond.any():
        row = int(is_beyond.argmax())
        raise InputError(
            t"{dataset.table.locate_row(row)}: the response is {centers[row]:g}, outside the "
            t"limits {low:g} to {high:g}. Correct the row, or change {Option('limits')}.",
            "response_beyond_limits",
            option="limits",
        )
