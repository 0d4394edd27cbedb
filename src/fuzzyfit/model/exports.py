"""The methods of `Model` that produce plots and files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.io.atomic import PathLike, check_output_paths
from fuzzyfit.io.writing import write_table
from fuzzyfit.model.analyses import ModelAnalyses
from fuzzyfit.report.calculator import check_calculator_path, write_calculator
from fuzzyfit.report.output import check_figure_directory, deliver_report, write_figures
from fuzzyfit.summary.context import FitContext
lazy from fuzzyfit.analysis.bootstrap import BootstrapResult
lazy from fuzzyfit.analysis.diagnostics import Diagnostics, run_diagnostics
lazy from fuzzyfit.model.model_file import SavedModel, write_model
lazy from fuzzyfit.plotting import plot_model
lazy from fuzzyfit.report.fit_figures import build_fit_figures
lazy from fuzzyfit.report.fit_report import build_fit_report
lazy from fuzzyfit.report.record import Report


class ModelExports(ModelAnalyses):
    def plot(
        self,
        kind: str = "auto",
        *,
        x: str | None = None,
        ax: Any = None,
        data: Any = None,
        **read_options: Any,
    ) -> Any:
        """Draw the model.

        Parameters
        ----------
        kind : str, default="auto"
            Or "fit", "effect", "importance", "predicted", "residuals", "quantiles", "memberships",
            "distances" or "sets".
        x : str, optional
            The input of "fit", "effect" or "sets".
        ax : matplotlib.axes.Axes, optional
        data : DataFrame or path, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        if kind == "sets":  # the only plot without rows
            return plot_model(self.estimator, None, FitContext(), kind, x, ax)
        get_rows = self._get_training_rows if kind == "importance" else self._get_rows
        dataset = get_rows("A plot", data, read_options)
        context = dataset.get_context(with_dependence=False)
        return plot_model(self.estimator, dataset, context, kind, x, ax, self._provenance.seed)

    def report(
        self,
        path: PathLike | None = None,
        *,
        bootstrap: BootstrapResult | None = None,
        data: Any = None,
        **read_options: Any,
    ) -> str | None:
        """Write the findings, equations, validation and figures as one document.

        Parameters
        ----------
        path : str or path-like, optional
            An .html or .docx file.
        bootstrap : BootstrapResult, optional
            An earlier result to use again.
        data : DataFrame or path, optional

        Returns
        -------
        str or None
            The HTML page, if there is no `path`.
        """
        dataset = self._get_training_rows("A report", data, read_options)

        def build_report() -> Report:
            diagnostics = self._get_diagnostics(dataset, bootstrap)
            return build_fit_report(diagnostics, self._provenance.command, self._provenance.seed)

        return deliver_report(build_report, path, dataset.list_paths())

    def save_figures(
        self, directory: PathLike, *, data: Any = None, **read_options: Any
    ) -> list[Path]:
        """Write each figure of the report as PDF and PNG, at print quality.

        Parameters
        ----------
        directory : str or path-like
            It is created if it does not exist.
        data : DataFrame or path, optional

        Returns
        -------
        list of Path
            The files that were written.
        """
        check_figure_directory(directory)
        dataset = self._get_training_rows("A figure", data, read_options)
        # The figures do not show the bootstrap, so the diagnostics of any earlier report serve.
        is_cached = self._diagnostics is not None and dataset is self._dataset
        diagnostics = self._diagnostics if is_cached else self._get_diagnostics(dataset, None)
        assert diagnostics is not None
        return write_figures(build_fit_figures(diagnostics)[0], directory)

    def export_calculator(self, path: PathLike) -> None:
        """Write a workbook whose formulas give the prediction for the inputs typed into it.

        It covers linear, cluster-wise and ANFIS models. Other models raise an `InputError`.

        Parameters
        ----------
        path : str or path-like
            An .xlsx file.
        """
        check_calculator_path(path, [] if self._dataset is None else self._dataset.list_paths())
        input_range = self._get_input_range()
        write_calculator(path, self.formula, self.estimator, input_range, self._options.limits)

    def save_rows(self, path: PathLike) -> None:
        """Write `rows()` to a file.

        Parameters
        ----------
        path : str or path-like
            CSV, in the data's own dialect; or xlsx or Parquet.
        """
        dataset = self._get_rows("A table of rows", None, {})
        check_output_paths([path], dataset.list_paths())
        table = dataset.table
        frame = self.rows()
        if frame.index.nlevels == 1:
            frame = frame.rename_axis(table.frame.index.name or table.row_naming)
        write_table(frame, path, replace(table.dialect, untyped=False), index=True)

    def save(self, path: PathLike, calibrate: bool = False, *, data: Any = None) -> None:
        """Write the model as JSON, without its rows.

        Parameters
        ----------
        path : str or path-like
        calibrate : bool, default=False
            Add what `predict_interval` needs.
        data : DataFrame or path, optional
            The fitted table, to calibrate a loaded model.
        """
        input_paths = [] if self._dataset is None else self._dataset.list_paths()
        if isinstance(data, str | os.PathLike):
            input_paths.append(data)
        check_output_paths([path], input_paths)
        was_saved_calibrated = self._dataset is None and self._calibration is not None
        calibration = self._get_calibration(data) if calibrate or was_saved_calibrated else None
        context, metrics = self._get_training_fit()
        saved = SavedModel(
            self.formula,
            self.estimator,
            self._provenance.seed,
            context,
            metrics,
            calibration,
            self._options,
            self._is_distributed,
            self._get_input_range(),
        )
        write_model(path, saved)

    def _get_diagnostics(
        self, dataset: InMemoryDataset, bootstrap: BootstrapResult | None
    ) -> Diagnostics:
        context = replace(dataset.get_context(), method=self.method)
        seed = self._provenance.seed
        diagnostics = run_diagnostics(self.estimator, dataset, context, seed, bootstrap)
        if dataset is self._dataset:
            self._diagnostics = diagnostics
        return diagnostics
