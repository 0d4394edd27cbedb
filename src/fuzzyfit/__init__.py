"""Regression for measurements that are not exact numbers."""

from fuzzyfit.version import __version__ as __version__
lazy import fuzzyfit.datasets as datasets
lazy import fuzzyfit.metrics as metrics

# Names load on first use, so that `fuzzyfit --help` does not pay for NumPy and scikit-learn.
lazy from fuzzyfit.analysis.cross_validation import cross_validate
lazy from fuzzyfit.errors import FitWarning, InputError
lazy from fuzzyfit.estimators import (
    ANFISRegressor,
    ClusterwiseRegressor,
    EnsembleRegressor,
    IntervalBaselineRegressor,
    LeastAbsoluteRegressor,
    LeastSquaresRegressor,
    LinkedSpreadRegressor,
    PenalizedRegressor,
    PossibilisticRegressor,
    RobustRegressor,
)
lazy from fuzzyfit.estimators.adapters import PartwiseRegressor
lazy from fuzzyfit.estimators.base import FuzzyRegressor
lazy from fuzzyfit.estimators.description import Description, Equation
lazy from fuzzyfit.estimators.registry import list_methods, make_estimator, register_method
lazy from fuzzyfit.fuzzy.array import FuzzyArray
lazy from fuzzyfit.fuzzy.distances import distance
lazy from fuzzyfit.fuzzy.overlap import similarity
lazy from fuzzyfit.model.api import compare, fit, load
lazy from fuzzyfit.model.model import Model
lazy from fuzzyfit.progress import track_progress
lazy from fuzzyfit.tabular import aggregate, describe

__all__ = [
    "ANFISRegressor",
    "ClusterwiseRegressor",
    "Description",
    "EnsembleRegressor",
    "Equation",
    "FitWarning",
    "FuzzyArray",
    "FuzzyRegressor",
    "InputError",
    "IntervalBaselineRegressor",
    "LeastAbsoluteRegressor",
    "LeastSquaresRegressor",
    "LinkedSpreadRegressor",
    "Model",
    "PartwiseRegressor",
    "PenalizedRegressor",
    "PossibilisticRegressor",
    "RobustRegressor",
    "aggregate",
    "compare",
    "cross_validate",
    "datasets",
    "describe",
    "distance",
    "fit",
    "list_methods",
    "load",
    "make_estimator",
    "metrics",
    "register_method",
    "similarity",
    "track_progress",
]
