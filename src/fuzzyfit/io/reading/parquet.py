"""Loading Parquet as pandas reads it: with its index and its categorical columns."""

from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fuzzyfit.errors import InputError
from fuzzyfit.io.frames import convert_arrow_table, insert_index_columns
from fuzzyfit.io.reading.headers import locate_columns


def load_parquet(
    content: memoryview, source: str, names: Sequence[str], all_columns: bool
) -> pd.DataFrame:
    """Load a whole file. Raise InputError if it is corrupt."""
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        return read_row_groups(file, range(file.num_row_groups), source, names, all_columns)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(
            f"Cannot read {source} as Parquet ({str(error)[:100]!r}).", "corrupt_file"
        ) from None


def read_row_groups(
    file: pq.ParquetFile,
    groups: range,
    source: str,
    names: Sequence[str],
    all_columns: bool,
    hive_keys: Mapping[str, str | None] | None = None,
) -> pd.DataFrame:
    """Read the columns that match `names`, and the index. Each hive key is a categorical column."""
    stored = file.schema_arrow.names
    keys = {key: value for key, value in (hive_keys or {}).items() if key not in stored}
    header = [*stored, *keys]
    header += [name for name in _get_range_index_names(file.schema_arrow) if name not in header]
    matched = {header[index] for index in locate_columns(header, names, source, []).values()}
    # A table without columns would lose its row count.
    selected = [name for name in stored if name in matched] or stored[:1]
    table = file.read_row_groups(
        groups, None if all_columns else selected, use_pandas_metadata=True
    )
    table.validate(full=True)
    first_row = sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
    frame = convert_arrow_table(table, first_row)
    for key, value in keys.items():
        if all_columns or key in matched:
            frame[key] = pd.Series(value, frame.index, dtype="str").astype("category")
    needs_index = all_columns or not matched.isdisjoint(frame.index.names)
    return insert_index_columns(frame) if needs_index else frame


def _get_range_index_names(schema: pa.Schema) -> list[str]:
    """A RangeIndex is stored in the metadata, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    return [str(index["name"]) for index in indexes if isinstance(index, dict) and index["name"]]
