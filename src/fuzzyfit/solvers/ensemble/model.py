"""The fitted ensemble and its prediction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzyfit.fuzzy.kind import Kind
from fuzzyfit.solvers.anfis.rules import RuleBase
from fuzzyfit.solvers.ensemble.features import FeatureMap
from fuzzyfit.solvers.ensemble.trees import TreeModel
from fuzzyfit.solvers.kernels.threads import map_parallel

ROWS_PER_CHUNK = 8192


class Member(NamedTuple):
    """A member predicts its `base`, which is one of RULE_KEYS, plus its trees if it has any."""

    key: str
    label: str
    base: str
    trees: str = ""


RULE_KEYS = ("linear", "anfis")
MEMBERS = (
    Member("linear", "Linear model", "linear"),
    Member("anfis", "ANFIS", "anfis"),
    Member("anfis_forest", "ANFIS with extra trees on its residuals", "anfis", "forest"),
    Member("forest", "Linear model with extra trees on its residuals", "linear", "forest"),
    Member("boosting", "Linear model with boosted trees on its residuals", "linear", "boosting"),
)


@dataclass(frozen=True)
class EnsembleModel:
    """`weights` and `held_out_distances` follow MEMBERS. Trees of weight 0 are left out."""

    kind: Kind
    rule_bases: dict[str, RuleBase]
    feature_map: FeatureMap
    trees: dict[str, TreeModel]
    weights: np.ndarray
    held_out_distances: np.ndarray | None  # None if there were too few units for folds

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return valid parts (n_parts, n_samples) for complete inputs."""
        parts = np.zeros((len(self.kind.parts), len(x)))

        def predict_chunk(start: int) -> None:
            rows = slice(start, start + ROWS_PER_CHUNK)
            bases = {key: base.predict(x[rows])[0] for key, base in self.rule_bases.items()}
            centers = np.array([bases[key][0] for key in RULE_KEYS])
            features = self.feature_map.transform(x[rows], centers)
            for member, weight in zip(MEMBERS, self.weights):
                if weight:
                    offsets = self.trees[member.key].predict(features) if member.trees else 0.0
                    parts[:, rows] += weight * self.kind.project(bases[member.base] + offsets)

        map_parallel(predict_chunk, range(0, len(x), ROWS_PER_CHUNK))
        return parts
