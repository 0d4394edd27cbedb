"""Detecting what a column of raw cells holds."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from fuzzyfit.io.reading.cells import detect_cell_form
from fuzzyfit.io.reading.dates import are_dates, has_date_dtype
from fuzzyfit.io.reading.numbers import NUMERIC_NA_VALUES, is_number, is_percentage

NUMERIC_KINDS = "iufb"  # values of dtype.kind
_SAMPLE_ROWS = 50
_MAX_QUANTITY_LENGTH = 100
_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|IRR|TRY|TL|RUB|BRL|CAD|AUD|SEK|NOK|DKK|PLN|Rs|kr"
# The Persian locale writes 0.5 as 0/5.
_UNSUPPORTED_DECIMAL_PATTERN = re.compile(r"[-+−]?\d+[/،·]\d+$")
_QUANTITY_PATTERN = re.compile(
    rf"[-+−<>≤≥~=%( ]*(([A-Z]{{0,2}}¤|({_CURRENCY_CODES})\.?)[-+− ]*)?\d[\d.,' ]*(?P<unit>\D*\d?)$"
)


def classify_column(column: pd.Series) -> str:
    """Return "number", "date", "bounds", "spreads" or "category", from a sample of the cells."""
    if has_date_dtype(column):
        return "date"
    if column.dtype.kind in NUMERIC_KINDS + "m":
        return "number"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    texts = sample_texts(column)
    number_count = sum(is_number(text) or is_percentage(text) for text in texts)
    if number_count == len(texts):
        return "number"
    if are_dates(texts):
        return "date"
    return detect_cell_form(texts) or ("number" if 2 * number_count > len(texts) else "category")


def sample_texts(column: pd.Series) -> list[str]:
    """Return the text of the first cells that are not missing values."""
    texts = _get_present_texts(column.iloc[:_SAMPLE_ROWS])
    if 2 * len(texts) < _SAMPLE_ROWS < len(column):
        cells = column.dropna()
        if isinstance(cells.dtype, pd.StringDtype):
            cells = cells[~cells.isin(NUMERIC_NA_VALUES)]
        texts = _get_present_texts(cells.iloc[:_SAMPLE_ROWS])
    return texts


def _get_present_texts(cells: pd.Series) -> list[str]:
    texts = (str(cell).strip() for cell in cells.dropna().tolist())
    return [text for text in texts if text not in NUMERIC_NA_VALUES]


def suggest_number_format(levels: Sequence[str]) -> str | None:
    """Return a hint for the user if `levels` are numbers in an unsupported format."""
    if 2 * sum(bool(_UNSUPPORTED_DECIMAL_PATTERN.match(level)) for level in levels) > len(levels):
        return "Write its cells with a decimal point or comma"
    if _are_quantities(levels):
        return "Remove the unit or sign from its cells"
    return None


def _are_quantities(levels: Sequence[str]) -> bool:
    """Return whether all are numbers with one unit, such as "€40", or limits, such as "<0.5"."""
    units = set()
    for level in levels:
        characters = (
            "¤" if unicodedata.category(character) == "Sc" else character
            for character in level[:_MAX_QUANTITY_LENGTH]
        )
        match = _QUANTITY_PATTERN.match("".join(characters))
        if match is None:
            return False
        units.add(match["unit"].strip(" )"))
    return len(units) == 1
