"""The stored state of a ridge or lasso fit."""

from typing import Annotated

from pydantic import Field

from fuzzyfit.estimators.state.linear import LinearState
from fuzzyfit.serialization import Count, Name, NonNegative, Record


class PathStep(Record):
    alpha: NonNegative
    n_terms: Count
    held_out_distance: NonNegative | None


class PenalizedState(LinearState):
    alpha: NonNegative
    selected_terms: list[Name]
    path: Annotated[list[PathStep], Field(min_length=1, max_length=1000)]
