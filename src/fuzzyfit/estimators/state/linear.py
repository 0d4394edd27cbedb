"""The stored state of the estimators with one linear model."""

from fuzzyfit.estimators.state import FuzzyCoefficients, PartCoefficients
from fuzzyfit.serialization import (
    Record,
)


class LinearState(Record):
    coefficients: FuzzyCoefficients
    objective: float


class LinkedState(Record):
    coefficients: PartCoefficients
    objective: float
