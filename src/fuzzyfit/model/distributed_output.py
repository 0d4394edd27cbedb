"""Predictions for a table on Dask: as a lazy DataFrame, or written partition by partition."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import pandas as pd

from fuzzyfit.data.dask.dataset import open_partitions
from fuzzyfit.data.dask.files import FilePartitions
from fuzzyfit.data.dask.partitions import FileNotes
from fuzzyfit.data.dataset import make_empty_table
from fuzzyfit.errors import InputError
from fuzzyfit.io.atomic import (
    check_output_paths,
    create_staging_directory,
    expand_path,
    replace_atomically,
)
from fuzzyfit.io.writing import format_csv, write_table
from fuzzyfit.model.predictor import Predictor

MAX_PARTITIONS_IN_CLIENT = 4
BYTE_ORDER_MARK = "\ufeff"  # tells Excel that a file is UTF-8


def predict_lazily(predictor: Predictor, data: Any) -> Any:
    """Return a Dask DataFrame of the numbers' parts, or of intervals if there is a calibration."""
    predictor.formula.check_blockwise()
    predict = predictor.predict_interval if predictor.calibration else predictor.predict_parts
    meta = predict(make_empty_table(predictor.formula))
    function = partial(_read_and_predict, predictor, predict)
    return open_partitions(data).map_lazily(function, predictor.formula.input_columns, meta)


def _read_and_predict(predictor: Predictor, predict: Any, data: Any) -> pd.DataFrame:
    return predict(predictor.read_table(data))


class _PartitionOutput(NamedTuple):
    n_missing: int
    notes: FileNotes
    body: str  # CSV rows, or the path of a Parquet file
    header: str = ""


def _predict_partition(
    predictor: Predictor, directory: Path | None, suffix: str, data: Any
) -> _PartitionOutput:
    table = predictor.read_table(data)
    frame = predictor.append_predictions(table, full=True)
    n_missing = int((~predictor.formula.find_complete_rows(table, response=False)).sum())
    notes = FileNotes.from_table(table)
    if directory is not None:
        path = directory / f"{uuid4().hex}.parquet"  # a task may be run twice
        # Text stays text: types inferred from each partition's own cells would differ.
        write_table(frame, path)
        return _PartitionOutput(n_missing, notes, str(path))
    dialect = replace(table.dialect, separator="\t") if suffix == ".tsv" else table.dialect
    header = format_csv(frame.iloc[:0], dialect)
    body = format_csv(frame, dialect)[len(header) :]
    if dialect.encoding == "utf-8-sig":
        header = BYTE_ORDER_MARK + header
    return _PartitionOutput(n_missing, notes, body, header)


class PredictionWriter:
    """Writes the files' own columns with their predictions. `n_missing` rows have none.

    A CSV file or standard output gets all the partitions in order. Any other name becomes a new
    directory with a Parquet file for each partition.
    """

    def __init__(
        self, predictor: Predictor, data: str, path: str | None, input_paths: Sequence[str]
    ) -> None:
        predictor.formula.check_blockwise()
        self.predictor = predictor
        self.files = FilePartitions(data, all_columns=True)
        self.path = None if path is None else expand_path(path)
        self.n_missing = 0
        self.notes = FileNotes()
        self.suffix = self.path.suffix.lower() if self.path else ".csv"
        if self.suffix not in ("", ".parquet", ".csv", ".tsv", ".txt"):
            raise InputError(f"Cannot write a large table as {path}. Use .csv, .tsv or .parquet.")
        self.is_directory = self.suffix in ("", ".parquet")
        if self.path and self.is_directory and self.path.exists():
            if not self.path.is_dir() or any(self.path.iterdir()):
                raise InputError(
                    f"{path} already exists. Name a new directory for the predictions."
                )
        else:
            data_paths = (partition.path for partition in self.files.partitions)
            check_output_paths([path], [*input_paths, *data_paths])
        if self.path and self.path.resolve().is_relative_to(expand_path(data).resolve()):
            raise InputError(f"{path} would become part of the table {data}. Write it elsewhere.")

    def write(self) -> None:
        if self.path is None:
            sys.stdout.writelines(self._generate_text())
        elif self.is_directory:
            self._write_directory(self.path.absolute())
        else:
            with (
                replace_atomically(self.path) as temporary_path,
                temporary_path.open("w", encoding="utf-8", newline="") as file,
            ):
                file.writelines(self._generate_text())

    def _compute_outputs(
        self, directory: Path | None, batch_size: int
    ) -> Iterator[tuple[int, _PartitionOutput]]:
        function = partial(_predict_partition, self.predictor, directory, self.suffix)
        tasks = self.files.make_tasks(function, self.predictor.formula.input_columns)
        for start in range(0, len(tasks), batch_size):
            outputs = self.files.compute(tasks[start : start + batch_size])
            for index, output in enumerate(outputs, start):
                if output is not None:
                    self.n_missing += output.n_missing
                    self.notes += output.notes
                    yield index, output

    def _generate_text(self) -> Iterator[str]:
        header = None
        for index, output in self._compute_outputs(None, MAX_PARTITIONS_IN_CLIENT):
            if header is None:
                header = output.header.removeprefix(BYTE_ORDER_MARK)
                yield output.header if self.path else header
            elif output.header.removeprefix(BYTE_ORDER_MARK) != header:
                raise InputError(
                    f"{self.files.partitions[index].path} has other columns or separators than "
                    "the files before it, so they cannot make one CSV. Write to a directory."
                )
            yield output.body

    def _write_directory(self, target: Path) -> None:
        with create_staging_directory(target.parent) as scratch:
            staging = scratch / "staging"
            staging.mkdir()
            for index, output in self._compute_outputs(scratch, len(self.files.partitions)):
                Path(output.body).rename(staging / f"part-{index:06}.parquet")
            if target.is_dir():
                target.rmdir()
            staging.rename(target)
