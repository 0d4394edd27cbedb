"""Predictions for a new table, from only the parts of a model that can be sent to a worker."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fuzzyfit.analysis.extrapolation import InputRange
from fuzzyfit.data.dataset import add_row_location
from fuzzyfit.errors import emit_warning, suppress_fit_warnings
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.formula import Formula
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.fuzzy.limits import Limits, clip_to_limits
from fuzzyfit.io.table import ReadOptions, Table

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from fuzzyfit.analysis.conformal import Calibration


@dataclass(frozen=True)
class Predictor:
    """The table's rows keep their order. One with a missing input gives NaN."""

    formula: Formula
    estimator: FuzzyRegressor
    options: ReadOptions
    limits: Limits | None = None
    input_range: InputRange | None = None
    calibration: Calibration | None = None
    coverage: float = 0.9

    def read_table(self, data: Any) -> Table:
        return self.formula.read_table(data, self.options, for_prediction=True)

    def predict(self, table: Table) -> FuzzyArray:
        inputs = self._build_inputs(table)
        with add_row_location(table), self._replace_estimator_warning():
            predicted = self.estimator.predict_fuzzy(inputs)
        return clip_to_limits(predicted, self.limits).with_index(table.frame.index)

    def predict_parts(self, table: Table) -> pd.DataFrame:
        return self.predict(table).to_frame()

    def predict_interval(self, table: Table) -> pd.DataFrame:
        inputs = self._build_inputs(table)
        with add_row_location(table), self._replace_estimator_warning():
            low, high = self.compute_interval(inputs)
        return pd.DataFrame({"low": low, "high": high}, index=table.frame.index)

    def compute_interval(self, inputs: DesignMatrix) -> tuple[np.ndarray, np.ndarray]:
        assert self.calibration is not None
        return self.calibration.predict_interval(self.estimator, inputs, self.coverage, self.limits)

    def _build_inputs(self, table: Table) -> DesignMatrix:
        """Build the design matrix, and warn of rows that lie well outside the fitted inputs."""
        inputs = self.formula.build_design_matrix(table)
        if self.input_range is not None:
            extrapolation = self.input_range.find_extrapolation(inputs)
            if message := extrapolation.describe(table.locate_row, self.formula.date_columns):
                emit_warning(message)
        return inputs

    def _replace_estimator_warning(self) -> AbstractContextManager[None]:
        """An estimator's own warning of extrapolation cannot name the rows."""
        return nullcontext() if self.input_range is None else suppress_fit_warnings("extrapolation")

    def append_predictions(self, table: Table, full: bool = False) -> pd.DataFrame:
        """Return the user's columns, then the prediction in the form of the formula's left side.

        With `full`, the columns do not depend on the rows, so all partitions get the same.
        """
        assert table.original is not None
        added = self.formula.build_prediction_frame(self.predict(table), full=full)
        if self.calibration is not None:
            name = self.formula.response_label  # an interval's is "[low, high]"
            prefix = "" if name.startswith("[") else f"{name}_"
            with suppress_fit_warnings():  # the prediction has warned of the same rows
                intervals = self.predict_interval(table)
            for end, values in intervals.items():
                column = f"{prefix}range{100 * self.coverage:.10g}_{end}_predicted"
                added[column] = values.to_numpy()
        added = pd.concat([added, *self._build_cluster_frames(table, added.index, full)], axis=1)
        existing = {str(name).strip() for name in table.original.columns}
        added.columns = [_make_unique(name, existing) for name in added.columns]
        added = added.reset_index(drop=True)
        return pd.concat([table.original.reset_index(drop=True), added], axis=1)

    def _build_cluster_frames(
        self, table: Table, index: pd.Index, full: bool
    ) -> list[pd.DataFrame]:
        """Give each cluster's prediction where X selects none, since their mean fits no row."""
        clusters = self.estimator.get_cluster_model()
        if clusters is None or not clusters.has_ambiguous_clusters:
            return []
        inputs = self.formula.build_design_matrix(table)
        cluster_outputs = zip(
            clusters.predict_clusters(inputs), clusters.predict_memberships(inputs).T
        )
        frames = []
        for number, (predicted, memberships) in enumerate(cluster_outputs, 1):
            clipped = clip_to_limits(FuzzyArray.of(predicted), self.limits)
            frame = self.formula.build_prediction_frame(clipped, full=full).set_axis(index)
            frame["membership_predicted"] = memberships
            frames.append(frame.add_prefix(f"cluster{number}_"))
        return frames


def _make_unique(name: str, existing: set[str]) -> str:
    """The table may already hold an earlier prediction."""
    stem = name.removesuffix("_predicted")
    count = 1
    while name in existing:
        count += 1
        name = f"{stem}_{count}_predicted"
    return name
