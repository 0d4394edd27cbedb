"""The partitions of a Dask DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd

from fuzzyfit.data.dask.files import SUFFIXES
from fuzzyfit.data.dask.partitions import (
    MessageLocator,
    PartitionFunction,
    Partitions,
    prefix_message,
    raise_failure,
)
from fuzzyfit.io.reading.headers import locate_columns
from fuzzyfit.io.table import IN_MEMORY

# Tuning would merge files into larger partitions, whose errors could name no one file.
_DISABLE_TUNING = {"optimization.tune.active": False}


class FramePartitions(Partitions):
    def __init__(self, frame: Any) -> None:
        self.frame = frame.copy()
        self._n_tasks = 0

    def make_tasks(self, function: Callable[[Any], Any], columns: Sequence[str]) -> list[Any]:
        projection = self._select_columns(columns)
        meta = pd.Series(dtype=object)
        with dask.config.set(_DISABLE_TUNING):
            tasks = projection.map_partitions(
                PartitionFunction(function), meta=meta, enforce_metadata=False
            ).to_delayed()
        self._n_tasks = len(tasks)
        return tasks

    def map_lazily(self, function: Callable[[Any], Any], columns: Sequence[str], meta: Any) -> Any:
        # Dask aligns by position only frames that it can trace to one source. It matches any
        # others by their labels, which repeat in a frame of several files.
        meta = meta.set_axis(dd.utils.make_meta(self.frame).index)
        task_function = partial(_raise_in_partition, PartitionFunction(function), meta)
        return self._select_columns(columns).map_partitions(
            task_function, meta=meta, enforce_metadata=False
        )

    def _select_columns(self, columns: Sequence[str]) -> Any:
        header = [str(name) for name in self.frame.columns]
        names = [name for name in columns if name in header or name != self.frame.index.name]
        column_indices = dict.fromkeys(locate_columns(header, names, IN_MEMORY, []).values()) or [0]
        return self.frame[[self.frame.columns[index] for index in column_indices]]

    def get_locator(self, partition_index: int) -> MessageLocator:
        file = self._files[partition_index] if len(self._files) == self._n_tasks else None
        return partial(prefix_message, file or f"Partition {partition_index}")

    @cached_property
    def _files(self) -> list[str | None]:
        """Each partition's one file. Dask's only record of that is in the tasks' arguments."""
        with dask.config.set(_DISABLE_TUNING):
            frame = self.frame.optimize(fuse=False)
            graph = dict(frame.dask)
        partition_files = []
        for key in frame.__dask_keys__():
            keys = [key]
            files: set[str] = set()
            while len(keys) == 1 and not files:
                task = graph.get(keys[0])
                files = set(_find_paths(task))
                keys = list(getattr(task, "dependencies", ()))
            partition_files.append(files.pop() if len(files) == 1 else None)
        return partition_files


def _raise_in_partition(
    function: PartitionFunction, empty: pd.DataFrame, data: pd.DataFrame, partition_info: Any = None
) -> pd.DataFrame:
    # The user's computation may merge files into one partition, so this cannot name the file.
    locator = partial(prefix_message, f"Partition {partition_info['number']}")
    return raise_failure(locator, empty, function(data, partition_info))


def _find_paths(task: Any) -> Iterator[str]:
    path = task if isinstance(task, str) else getattr(task, "path", None)
    if isinstance(path, str):
        if path.lower().endswith(SUFFIXES):
            yield path
    elif isinstance(task, dict | list | tuple):
        for item in task.values() if isinstance(task, dict) else task:
            yield from _find_paths(item)
    elif type(task).__module__.startswith("dask"):
        for name in ("args", "value", "fragment"):
            yield from _find_paths(getattr(task, name, ()))
