"""Preparing a table before a fit: describing its columns, and aggregating raw readings."""

from fuzzyfit.tabular.aggregation import aggregate
from fuzzyfit.tabular.description import TableDescription, describe

__all__ = ["TableDescription", "aggregate", "describe"]
