"""The table on the page. It is always a file, so that a copied command reads the same rows."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fuzzyfit.app.rendering import TablePreview, build_preview
from fuzzyfit.data.options import make_read_options
from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.errors import InputError
from fuzzyfit.io.reading import read_table
from fuzzyfit.io.reading.raw_table import RawTable, ReadRequest
from fuzzyfit.io.reading.sources import load_raw_table
from fuzzyfit.io.table import INDEX
from fuzzyfit.io.writing import write_table
from fuzzyfit.tabular import TableDescription, aggregate, describe

MAX_SCALE_WORDS = 30


@dataclass(frozen=True)
class Source:
    """A file with the reader's options. It is an upload, an example, or an aggregated source."""

    path: Path
    read_options: dict[str, Any] = field(default_factory=dict)
    example: str | None = None
    readings: Source | None = None
    aggregation: dict[str, Any] = field(default_factory=dict)  # keywords of `aggregate`

    def with_option(self, name: str, value: Any) -> Source:
        options = {key: item for key, item in self.read_options.items() if key != name}
        if name == "sheet":  # the other answers were about the previous sheet
            options = {}
        if value is not None and value is not True:
            options[name] = value
        return replace(self, read_options=options)


@dataclass(frozen=True)
class LoadedTable:
    """`levels` holds the distinct values of each column that has few enough for a scale."""

    source: Source
    description: TableDescription
    preview: TablePreview
    levels: dict[str, list[str]]
    sheets: tuple[str, ...]


def load_table(source: Source) -> LoadedTable:
    if not source.path.exists():
        _write_source(source)
    options = make_read_options(source.read_options)
    raw = load_raw_table(source.path, ReadRequest((), (), options, all_columns=True))
    description = describe(raw, **source.read_options)  # it removes the rows that are not data
    sheets = ()
    for note in description.notes:
        if note.code == "sheet_selected":
            # Without the option, a fit could select another sheet than the one shown.
            read_options = source.read_options | {"sheet": note.values["sheet"]}
            source = replace(source, read_options=read_options)
            sheets = note.values["choices"]
    levels = _read_levels(raw, description)
    return LoadedTable(source, description, build_preview(raw.cells), levels, sheets)


def _write_source(source: Source) -> None:
    if source.readings is not None:
        readings = source.readings
        frame = aggregate(readings.path, **source.aggregation, **readings.read_options)
    else:
        frame = EXAMPLES[str(source.example)].load()
    write_table(frame, source.path)


def _read_levels(raw: RawTable, description: TableDescription) -> dict[str, list[str]]:
    levels = {}
    for index, column in enumerate(description.columns):
        if column.type in ("category", "number", "text") and column.n_distinct <= MAX_SCALE_WORDS:
            name = column.name
            distinct_cells = raw.cells.iloc[:, [index]].drop_duplicates()
            selection = RawTable(distinct_cells, {name: 0}, raw.source, INDEX)
            with suppress(InputError):
                table = read_table(selection, [name], text=[name])
                levels[name] = list(table.frame[name].cat.categories)
    return levels
