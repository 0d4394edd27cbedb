"""Formulas: from text and a table to the design matrix and the response of a regression.

`parser` builds a tree of `expressions`, and `terms` expands its right-hand side. `learned` fits
the `cell_kinds`, the `imputation` and the `transforms`, which `state` stores. `lags` adds lagged
columns to a table, and `evaluator` computes a node's values on it.
"""

from fuzzyfit.formula.formula import Formula
from fuzzyfit.formula.linguistic_scale import LinguisticScale
from fuzzyfit.formula.terms import TermInfo

__all__ = ["Formula", "LinguisticScale", "TermInfo"]
