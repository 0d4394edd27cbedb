"""From formulas, methods and a table to the candidates of a comparison."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from fuzzyfit.analysis.comparison import ComparisonResult, compare_estimators
from fuzzyfit.data.dataset import InMemoryDataset
from fuzzyfit.data.loading import is_distributed_source
from fuzzyfit.data.options import READ_OPTION_NAMES
from fuzzyfit.errors import InputError, suggest_name
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.estimators.registry import COMPARED_BY_DEFAULT, list_methods, resolve_method
from fuzzyfit.formula import Formula
from fuzzyfit.formula.parser import parse_formula
from fuzzyfit.io.atomic import PathLike
from fuzzyfit.metrics import get_metrics
from fuzzyfit.model.provenance import Provenance
from fuzzyfit.model.request import Request, check_response_limits
from fuzzyfit.report.output import deliver_report, write_figures
lazy from fuzzyfit.report.comparison_report import build_comparison_figures, build_comparison_report


def run_comparison(
    request: Request,
    formula_texts: Any,
    data: Any,
    methods: Any,
    command: str,
    *,
    metric: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
) -> ComparisonResult:
    """`compare`, once its keywords are sorted."""
    metrics = get_metrics(metric or "distance")
    formulas = _parse_formulas(request, _label_formulas(formula_texts))
    estimators = {
        label: _resolve_estimators(request, methods, formula) for label, formula in formulas.items()
    }
    datasets = _read_common_rows(request, list(formulas.values()), data)
    candidates = {}
    candidate_datasets = {}
    for (formula_label, named_estimators), dataset in zip(estimators.items(), datasets):
        for name, estimator in named_estimators.items():
            if len(formulas) > 1:
                name = f"{name}: {formula_label}" if len(named_estimators) > 1 else formula_label
            candidates[name] = estimator
            candidate_datasets[name] = dataset
    result = compare_estimators(
        candidates,
        candidate_datasets,
        cv,
        metrics=metrics,
        random_state=request.seed,
        n_jobs=n_jobs,
    )
    context = result.context
    if len(formulas) > 1:
        context = replace(context, formula="", method=", ".join(named_estimators))
    provenance = Provenance("", request.seed, command)
    return replace(result, context=context, writer=_Writer(provenance, datasets[0].list_paths()))


@dataclass(frozen=True)
class _Writer:
    provenance: Provenance
    input_paths: list[Any]

    def write_report(self, result: ComparisonResult, path: PathLike | None) -> str | None:
        command, seed = self.provenance.command, self.provenance.seed
        build_report = partial(build_comparison_report, result, command, seed)
        return deliver_report(build_report, path, self.input_paths)

    def write_figures(self, result: ComparisonResult, directory: PathLike) -> list[Path]:
        return write_figures(build_comparison_figures(result), directory)


def _label_formulas(texts: Any) -> dict[str, Any]:
    if isinstance(texts, Mapping) and texts:
        return {str(label): text for label, text in texts.items()}
    texts = texts if isinstance(texts, list | tuple) else [texts]
    if not texts:
        raise InputError("There are no formulas to compare.")
    return {str(text): text for text in texts}


def _parse_formulas(request: Request, texts: dict[str, Any]) -> dict[str, Formula]:
    """A scale goes only to the formulas that use it. If none does, `Formula` refuses it."""
    uses_scale = {label: _has_labels(text) for label, text in texts.items()}
    if not any(uses_scale.values()):
        return {label: request.parse_formula(text) for label, text in texts.items()}
    without_scale = replace(request, formula_options=request.formula_options | {"scale": None})
    return {
        label: (request if uses_scale[label] else without_scale).parse_formula(text)
        for label, text in texts.items()
    }


def _has_labels(text: Any) -> bool:
    return any(node.op == "labels" for side in parse_formula(text) for node in side.walk())


def _read_common_rows(
    request: Request, formulas: list[Formula], data: Any
) -> list[InMemoryDataset]:
    """Return a dataset for each formula, on the rows that all of them can use."""
    if is_distributed_source(data):
        raise InputError("Comparison does not run on Dask. Validate each method, or give one file.")
    if len(formulas) > 1 and isinstance(data, str) and data == "-":
        raise InputError("Several formulas cannot share standard input. Give a file.")
    options = request.get_options(formulas[0])
    datasets = [InMemoryDataset.read(data, formula, options) for formula in formulas]
    check_response_limits(datasets[0])
    if len(datasets) > 1:
        datasets = _select_common_rows(datasets)
    for formula, dataset in zip(formulas[1:], datasets[1:]):
        if dataset.y != datasets[0].y:
            raise InputError(
                f"The formulas must have the same response, or their errors cannot be compared, "
                f"but {formula.text!r} differs from {formulas[0].text!r}."
            )
    return [d.with_formula(formula.fit(d.table)) for formula, d in zip(formulas, datasets)]


def _select_common_rows(datasets: list[InMemoryDataset]) -> list[InMemoryDataset]:
    positions = [np.arange(len(d)) if d.row_indices is None else d.row_indices for d in datasets]
    common = reduce(np.intersect1d, positions)
    if not len(common):
        raise InputError("No row has all the columns that these formulas use.")
    counts = reduce(or_, (Counter(dataset.missing_counts) for dataset in datasets))
    missing_counts = dict(counts.most_common())
    selected = []
    for dataset, row_indices in zip(datasets, positions):
        is_common = np.isin(row_indices, common)
        missing = [*dataset.dropped.missing, *dataset.labels[~is_common]]
        dropped = dataset.dropped._replace(missing=missing)
        selected.append(
            replace(
                dataset[is_common],
                row_indices=common,
                dropped=dropped,
                missing_counts=missing_counts,
            )
        )
    return selected


def _resolve_estimators(
    request: Request, methods: Any, formula: Formula
) -> dict[str, FuzzyRegressor]:
    """Return a configured estimator under each method's label."""
    estimators: dict[str, FuzzyRegressor] = {}
    known_settings: set[str] = set()
    for label, method in _label_methods(methods):
        settings = {}
        if isinstance(method, str):
            params = resolve_method(method)[1].get_params()
            known_settings |= params.keys()
            settings = {key: value for key, value in request.settings.items() if key in params}
        name, estimator = request.make_estimator(method, formula, settings)
        label = label or name
        if label in estimators and not isinstance(method, str):  # a repr may omit parameters
            label = f"{label} ({len(estimators) + 1})"
        estimators[label] = estimator
    if unknown := sorted(request.settings.keys() - known_settings):
        hint = suggest_name(unknown[0], [*sorted(known_settings), *READ_OPTION_NAMES])
        raise InputError(f"None of these methods has a setting {unknown[0]!r}. {hint}")
    return estimators


def _label_methods(methods: Any) -> Iterable[tuple[str | None, Any]]:
    if isinstance(methods, Mapping):
        return [(str(label), method) for label, method in methods.items()]
    if methods is None:
        methods = COMPARED_BY_DEFAULT
    elif isinstance(methods, str):
        methods = list_methods() if methods == "all" else [methods]
    elif not isinstance(methods, Iterable):
        methods = [methods]
    return [(None, method) for method in methods]
