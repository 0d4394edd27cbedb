"""A function of every partition of a table, as one Dask task each, and the sum of the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched
from operator import add
from typing import Any, NamedTuple
from uuid import uuid4

import dask
lazy import dask.dataframe as dd

from fuzzyfit.errors import InputError, Message
from fuzzyfit.io.table import IN_MEMORY, EmptyTableError, Table
from fuzzyfit.progress import report_progress

FAN_IN = 16
MAX_FILE_NOTES = 12
type MessageLocator = Callable[[Message], Message]


class Failure(NamedTuple):
    """An InputError as a result, so that the first partition's is the one that is reported."""

    partition_index: int | None
    message: Message


@dataclass(frozen=True)
class FileNotes:
    """The reader's notes, gathered over any number of files."""

    messages: tuple[Message, ...] = ()
    n_omitted: int = 0

    @classmethod
    def from_table(cls, table: Table) -> FileNotes:
        return cls(tuple(Message(t"{table.source}: {note}", note.code) for note in table.notes))

    def __add__(self, other: FileNotes) -> FileNotes:
        distinct = tuple(dict.fromkeys(self.messages + other.messages))
        n_omitted = self.n_omitted + other.n_omitted + len(distinct[MAX_FILE_NOTES:])
        return FileNotes(distinct[:MAX_FILE_NOTES], n_omitted)

    def get_messages(self) -> tuple[Message, ...]:
        if not self.n_omitted:
            return self.messages
        text = f"Further notes on reading the files, not shown: {self.n_omitted:,}."
        return *self.messages, Message(text, "omitted_notes")


class PartitionFunction:
    """A function of a partition's data. Dask neither inspects this nor reuses its results."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self.token = uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, data: Any, partition_info: Any = None) -> Any:
        try:
            return self.function(data)
        except EmptyTableError:
            return None
        except InputError as error:
            return Failure(partition_info["number"], error.message)


class Partitions(ABC):
    """A partitioned table. Each pass reads it again, so nothing stays in the workers' memory."""

    source = IN_MEMORY
    n_passes = 0

    def map_reduce(self, function: Callable[[Any], Any], columns: Sequence[str]) -> Any:
        """Apply `function` to each partition, and add the results in a fixed order.

        It gets what `read_table` takes, with at least these columns. None adds nothing.
        """
        self.n_passes += 1
        report_progress(f"Pass {self.n_passes} over the table")
        tasks = self.make_tasks(function, columns)
        while len(tasks) > 1:
            batches = batched(tasks, FAN_IN, strict=False)
            tasks = [dask.delayed(_add_results)(*batch) for batch in batches]
        return self.compute(tasks)[0]

    def compute(self, tasks: Sequence[Any]) -> tuple[Any, ...]:
        """Run some of `make_tasks` on the current client."""
        results = dask.compute(*tasks)
        for result in results:
            if isinstance(result, Failure):
                if result.partition_index is None:
                    raise InputError(result.message)
                raise InputError(self.get_locator(result.partition_index)(result.message))
        return results

    def map_lazily(self, function: Callable[[Any], Any], columns: Sequence[str], meta: Any) -> Any:
        """Return a Dask DataFrame of `function` of each partition. `meta` is an empty result."""
        # The user computes these tasks, so they raise their own errors.
        tasks = [
            dask.delayed(partial(raise_failure, self.get_locator(index), meta))(task)
            for index, task in enumerate(self.make_tasks(function, columns))
        ]
        return dd.from_delayed(tasks, meta, verify_meta=False)

    @abstractmethod
    def make_tasks(self, function: Callable[[Any], Any], columns: Sequence[str]) -> list[Any]:
        """Make one delayed call for each partition, which also reads it."""

    @abstractmethod
    def get_locator(self, partition_index: int) -> MessageLocator:
        """Return a function that adds this partition's file to a message."""


def prefix_message(prefix: Any, message: Message) -> Message:
    return Message(t"{prefix}: {message}", message.code, **message.values)


def raise_failure(locator: MessageLocator, empty: Any, result: Any) -> Any:
    if isinstance(result, Failure):
        raise InputError(locator(result.message))
    return empty if result is None else result


def _add_results(*results: Any) -> Any:
    if failures := [result for result in results if isinstance(result, Failure)]:
        return failures[0]
    values = [result for result in results if result is not None]
    try:
        return reduce(add, values) if values else None
    except InputError as error:
        return Failure(None, error.message)
