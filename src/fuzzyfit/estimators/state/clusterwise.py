"""The stored state of a cluster-wise fit."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fuzzyfit.estimators.state import FuzzyCoefficients, PerInput
from fuzzyfit.serialization import (
    Count,
    NonNegative,
    Record,
    Shape,
    require,
)

MAX_STORED_CLUSTERS = 50
MAX_STORED_PROTOTYPES = 1000
TINY = 1e-300


Proportions = Annotated[np.ndarray, Shape(("n_clusters",), min_value=0)]


class LossState(Record):
    fuzzifier: Annotated[float, Field(gt=1)]
    noise: Annotated[float, Field(ge=TINY)] | None
    smoothing: NonNegative


class ConstantGateState(Record):
    name: Literal["shares"]
    shares: Proportions


class InterpolatingGateState(Record):
    name: Literal["interpolate"]
    keys: Annotated[np.ndarray, Shape(("n_keys",))]
    values: Annotated[np.ndarray, Shape(("n_clusters", "n_keys"), min_value=0)]

    @model_validator(mode="after")
    def check_keys(self) -> Self:
        require(len(self.keys) and (np.diff(self.keys) > 0).all(), "has keys that do not increase")
        return self


class RBFFeatureState(Record):
    mean: PerInput
    scale: Annotated[np.ndarray, Shape(("n_inputs",), min_value=TINY)]
    prototypes: Annotated[np.ndarray, Shape(("n_prototypes", "n_inputs"))]
    width: Annotated[float, Field(ge=1e-3)]

    @model_validator(mode="after")
    def check_size(self) -> Self:
        require(len(self.prototypes) <= MAX_STORED_PROTOTYPES, "has too many prototypes")
        return self


class SoftmaxGateState(Record):
    name: Literal["trained"]
    bumps: RBFFeatureState
    weights: Annotated[
        np.ndarray, Shape(("n_clusters", lambda n: 1 + n["n_inputs"] + n["n_prototypes"]))
    ]


class CMeansState(Record):
    origin: Annotated[np.ndarray, Shape(("n_coordinates",))]
    transform: Annotated[np.ndarray, Shape(("n_coordinates", "n_coordinates"))]
    centers: Annotated[np.ndarray, Shape(("n_clusters", "n_coordinates"))]


class CandidateState(Record):
    clusters: Annotated[Count, Field(ge=1)]
    separation: float | None
    gain: float | None
    gain_errors: float | None


class ClusterState(Record):
    coefficients: Annotated[
        list[FuzzyCoefficients], Field(min_length=1, max_length=MAX_STORED_CLUSTERS)
    ]
    objective: float
    steps: Count
    converged: bool
    loss: LossState
    shares: Proportions
    counts: Annotated[
        np.ndarray, Shape((lambda n: n["n_clusters"] + 1,), min_value=0, integer=True)
    ]
    gate: Annotated[
        ConstantGateState | InterpolatingGateState | SoftmaxGateState, Field(discriminator="name")
    ]
    blobs: CMeansState | None
    separated: bool | None
    candidates: Annotated[list[CandidateState], Field(max_length=MAX_STORED_CLUSTERS)]
    refined: bool = False
    ambiguous: bool | None = None  # if absent, it follows from `separated` and the gate

    @model_validator(mode="after")
    def check_cluster_count(self) -> Self:
        require(len(self.coefficients) == len(self.shares), "has the wrong number of clusters")
        return self
