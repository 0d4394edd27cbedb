"""From what the user passed as data to a `Dataset` of the right implementation."""

import glob
import os
from typing import Any

from fuzzyfit.data.dataset import Dataset, InMemoryDataset
from fuzzyfit.data.options import DataOptions
from fuzzyfit.errors import InputError
from fuzzyfit.estimators.base import FuzzyRegressor
from fuzzyfit.formula import Formula
lazy from fuzzyfit.data.dask.dataset import DaskDataset


def is_distributed_source(data: Any) -> bool:
    """Return whether `data` is for Dask: its DataFrame, a directory or a glob pattern."""
    if not isinstance(data, str | os.PathLike):
        return type(data).__module__.startswith(("dask.dataframe", "fuzzyfit.data.dask"))
    path = os.path.expanduser(data)  # noqa: PTH111  (Path.expanduser rejects "~$book.xlsx")
    if os.path.lexists(path) or "://" in path:
        return os.path.isdir(path)  # noqa: PTH112  (Path("") is the current directory)
    return "*" in path or (glob.has_magic(path) and bool(glob.glob(path)))  # noqa: PTH207


def open_dataset(
    data: Any, formula: Formula, options: DataOptions, fit_formula: bool = True
) -> Dataset:
    if is_distributed_source(data):
        distributed = DaskDataset(data, formula, options)
        return distributed.fit_formula() if fit_formula else distributed
    dataset = InMemoryDataset.read(data, formula, options)
    return dataset.with_formula(formula.fit(dataset.table)) if fit_formula else dataset


def check_blockwise(method_name: str, estimator: FuzzyRegressor) -> None:
    if not estimator.get_capabilities().blockwise:
        raise InputError(
            f"{method_name} needs all the rows in memory, so it cannot run on Dask. Use "
            "least-squares, clusterwise, robust, anfis or ensemble with their defaults, or give a "
            "single table.",
            "not_blockwise",
        )
