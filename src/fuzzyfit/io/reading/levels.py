"""Converting raw cells to categorical levels that do not depend on the file format."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from fuzzyfit.io.reading.headers import normalize_name
from fuzzyfit.io.reading.numbers import NA_VALUES


def build_categorical(column: pd.Series, decimal: str | None) -> pd.Categorical:
    """Build a categorical of normalised levels. An existing one keeps its order of levels."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical:
        codes = column.cat.codes.to_numpy()
        unique_cells = column.cat.categories
    else:
        hashable_column = column.map(_make_hashable) if column.dtype == object else column
        codes, unique_cells = pd.factorize(hashable_column)
    if unique_cells.dtype.kind == "f":  # the float32 0.1 is 0.10000000149 as a float64
        unique_cells = unique_cells.to_numpy().astype(str).astype(float)
    labels = [_normalize_level(cell, decimal) for cell in unique_cells.tolist()]
    na_values = ("",) if is_categorical else NA_VALUES
    levels = [label for label in dict.fromkeys(labels) if label not in na_values]
    if not is_categorical:
        levels.sort(key=_get_natural_sort_key)
    categories = pd.Index(levels, dtype=str)
    code_mapping = np.append(categories.get_indexer(labels), -1)  # code -1 stays missing
    return pd.Categorical.from_codes(code_mapping[codes], categories)


def find_spelling_variants(levels: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield pairs such as Clay and clay. Short codes such as Aa and AA are distinct."""
    levels_by_key: dict[str, str] = {}
    for level in levels:
        key = normalize_name(level).rstrip(".")
        if len(key) > 2 and levels_by_key.setdefault(key, level) != level:
            yield level, levels_by_key[key]


def _make_hashable(cell: Any) -> Any:
    return str(cell) if isinstance(cell, list | dict | set | np.ndarray) else cell


def _normalize_level(cell: object, decimal: str | None) -> str:
    """Return the same string for a value whichever file format stored it."""
    if isinstance(cell, Decimal) and cell.is_finite():
        cell = int(cell) if cell == cell.to_integral_value() else float(cell)
    level = " ".join(str(cell).split())
    level = unicodedata.normalize("NFC", level).strip("\0\u200b\u200e\u200f")
    if level in ("TRUE", "FALSE", "true", "false"):
        return level.title()
    if not level[-1:].isdigit():
        return level
    if decimal == "," and re.fullmatch(r"-?\d+,\d+", level):
        level = level.replace(",", ".")
    # Strip ".0" from an integer, and midnight from a date.
    return re.sub(r"^(-?\d+)\.0$|^([\d-]{10}) 00:00:00$", r"\1\2", level)


def _get_natural_sort_key(level: str) -> tuple[float, str]:
    """Sort numbers by value, before all other levels."""
    value = float(level) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level) else np.inf
    return value, level
