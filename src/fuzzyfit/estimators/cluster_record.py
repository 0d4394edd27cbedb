"""The fitted state of a cluster-wise model, its description, and its form in a model file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzyfit.errors import Message
from fuzzyfit.estimators.description import Cell, Description, Equation, Fact, ResultTable
from fuzzyfit.estimators.linear import describe_objective
from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.solvers.clusterwise.evaluation import MIN_GROUP_PROPORTION
from fuzzyfit.solvers.clusterwise.fit import ClusterFit
from fuzzyfit.solvers.clusterwise.gating import (
    ConstantGate,
    Gate,
    InterpolatingGate,
    RBFFeatures,
    SoftmaxGate,
)
from fuzzyfit.solvers.clusterwise.memberships import CMeansModel
from fuzzyfit.solvers.clusterwise.selection import ClusterCountScore
from fuzzyfit.solvers.linear.statistics import Loss
lazy from fuzzyfit.estimators.state.clusterwise import CandidateState, ClusterState, CMeansState

GATE_NAMES = {ConstantGate: "shares", InterpolatingGate: "interpolate", SoftmaxGate: "trained"}
GATE_DESCRIPTIONS = {
    "shares": "the clusters' overall shares, whatever the inputs",
    "interpolate": "the paper's interpolation on the sum of the inputs",
    "trained": "trained on the inputs",
}


@dataclass(frozen=True)
class ClusterRecord:
    coefficients: list[FuzzyArray]
    objective: float
    n_iter: int
    converged: bool
    loss: Loss
    mean_memberships: np.ndarray  # (n_clusters,); with a noise cluster they sum to under 1
    label_counts: np.ndarray  # (n_clusters + 1,) rows with each label; the last is noise
    gate: Gate
    cmeans: CMeansModel | None
    separated: bool | None
    refined: bool
    ambiguous: bool
    count_scores: list[ClusterCountScore]

    @classmethod
    def from_fit(
        cls, fit: ClusterFit, coefficients: list[FuzzyArray], total_weight: float
    ) -> ClusterRecord:
        return cls(
            coefficients=coefficients,
            objective=float(fit.totals.objective),
            n_iter=fit.solution.n_iter,
            converged=bool(fit.solution.converged),
            loss=fit.solution.loss,
            mean_memberships=fit.totals.cluster_weights / total_weight,
            label_counts=fit.totals.label_counts,
            gate=fit.gate,
            cmeans=fit.cmeans,
            separated=fit.separated,
            refined=fit.refined,
            ambiguous=fit.ambiguous,
            count_scores=fit.count_scores,
        )

    @classmethod
    def from_state(cls, state: ClusterState) -> ClusterRecord:
        noise = np.inf if state.loss.noise is None else state.loss.noise
        ambiguous = state.ambiguous
        if ambiguous is None:
            ambiguous = bool(state.separated) and state.gate.name == "shares"
        return cls(
            coefficients=state.coefficients,  # type: ignore[arg-type]
            objective=state.objective,
            n_iter=state.steps,
            converged=state.converged,
            loss=Loss(state.loss.fuzzifier, noise, state.loss.smoothing),
            mean_memberships=state.shares,
            label_counts=state.counts,
            gate=_restore_gate(state.gate),
            cmeans=None if state.blobs is None else _restore_cmeans(state.blobs),
            separated=state.separated,
            refined=state.refined,
            ambiguous=ambiguous,
            count_scores=[_restore_count_score(candidate) for candidate in state.candidates],
        )

    def export_state(self) -> dict[str, Any]:
        """Return the state under the model file's keys, which are the fields of `ClusterState`."""
        return {
            "coefficients": self.coefficients,
            "objective": self.objective,
            "steps": self.n_iter,
            "converged": self.converged,
            "loss": {
                "fuzzifier": self.loss.fuzzifier,
                "noise": self.loss.noise if self.has_noise_cluster else None,
                "smoothing": self.loss.smoothing,
            },
            "shares": self.mean_memberships,
            "counts": self.label_counts,
            "gate": {"name": self.gate_name} | _export_gate(self.gate),
            "blobs": None if self.cmeans is None else _export_cmeans(self.cmeans),
            "separated": self.separated,
            "refined": self.refined,
            "ambiguous": self.ambiguous,
            "candidates": [_export_count_score(score) for score in self.count_scores],
        }

    @property
    def n_clusters(self) -> int:
        return len(self.coefficients)

    @property
    def has_noise_cluster(self) -> bool:
        return self.loss.noise < np.inf

    @property
    def gate_name(self) -> str:
        return GATE_NAMES[type(self.gate)]

    def describe(
        self, equations: tuple[Equation, ...], distance: str, notes: tuple[Message, ...]
    ) -> Description:
        return Description(
            "Cluster-wise regression",
            equations,
            self._build_facts(distance),
            self._build_tables(),
            notes + self._build_notes(),
        )

    def _build_facts(self, distance: str) -> tuple[Fact, ...]:
        facts = [Fact("clusters", "Clusters", self.n_clusters)]
        if self.n_clusters > 1 and self.separated is not None:
            facts.append(Fact("clusters_are", "Clusters are", self._describe_separation()))
        facts += describe_objective(self.objective, distance)
        if self.n_clusters > 1:
            facts.append(Fact("fuzzifier", "Fuzzifier", self.loss.fuzzifier))
            facts.append(Fact("gate", "Gate", GATE_DESCRIPTIONS[self.gate_name]))
        if self.has_noise_cluster:
            is_absolute = self.loss.smoothing > 0
            noise_distance = self.loss.noise if is_absolute else self.loss.noise**0.5
            facts.append(Fact("noise_distance", "Noise distance", noise_distance))
        return tuple(facts)

    def _describe_separation(self) -> str:
        if self.separated:
            return "separated groups"
        if isinstance(self.gate, ConstantGate):
            return "not separated, and no help to prediction"
        return "not separated groups; they only help prediction"

    def _build_tables(self) -> tuple[ResultTable, ...]:
        tables = []
        if self.n_clusters > 1 or self.has_noise_cluster:
            tables.append(self._build_size_table())
        if len(self.count_scores) > 1:
            tables.append(self._build_selection_table())
        return tuple(tables)

    def _build_size_table(self) -> ResultTable:
        clusters: list[Cell] = list(range(1, self.n_clusters + 1))
        mean_memberships = self.mean_memberships.tolist()
        if self.has_noise_cluster:
            clusters.append("noise")
            mean_memberships.append(max(1 - float(self.mean_memberships.sum()), 0.0))
        records: list[dict[str, Cell]] = [
            {"cluster": cluster, "rows": int(count), "mean_membership": membership}
            for cluster, count, membership in zip(clusters, self.label_counts, mean_memberships)
        ]
        return ResultTable("cluster_sizes", "Cluster sizes", records)

    def _build_selection_table(self) -> ResultTable:
        records: list[dict[str, Cell]] = [
            {
                "clusters": score.n_clusters,
                "separation_se": score.separation,
                "gain_over_one_line": None if score.gain is None else 100 * score.gain,
                "gain_se": score.gain_z_score,
                "chosen": score.n_clusters == self.n_clusters,
            }
            for score in self.count_scores
        ]
        labels = {
            "separation_se": "separation (SE)",
            "gain_over_one_line": "gain over one cluster (%)",
            "gain_se": "gain (SE)",
        }
        title = "Choice of the number of clusters"
        return ResultTable("choice_of_the_number_of_clusters", title, records, labels)

    def _build_notes(self) -> tuple[Message, ...]:
        notes = []
        if len(self.count_scores) == 1:
            text = "There are too few distinct rows to look for more than one cluster."
            notes.append(Message(text, "too_few_rows_for_clusters"))
        elif self.count_scores:
            text = (
                "The number of clusters is the largest whose held-out rows are separated by over "
                "2 standard errors (SE), and fit better than fewer or one smooth curve. Otherwise, "
                "clusters must reduce the held-out squared distance of one linear model by over "
                "2%, and reduce it or a robust fit's distance by 2 SE (3 under 200 rows)."
            )
            notes.append(Message(text, "cluster_count_rule"))
        min_group_membership = MIN_GROUP_PROPORTION * self.mean_memberships.sum()
        if self.separated and self.mean_memberships.min() < min_group_membership:
            text = (
                f"A cluster with under {MIN_GROUP_PROPORTION:.0%} of the rows is not counted as a "
                "group. It may only hold outliers."
            )
            notes.append(Message(text, "small_cluster"))
        if self.refined:
            text = (
                "The coefficients were refined by maximum likelihood, which removes the bias of "
                "the fuzzy objective."
            )
            notes.append(Message(text, "refined_clusters"))
        if self.ambiguous:
            text = (
                "The inputs do not predict a new row's cluster, so a prediction is a weighted mean "
                "that may lie between the clusters. Each cluster's equation gives its own "
                "prediction."
            )
            notes.append(Message(text, "uninformative_gate"))
        return tuple(notes)


def _export_gate(gate: Gate) -> dict[str, Any]:
    if isinstance(gate, ConstantGate):
        return {"shares": gate.proportions}
    if isinstance(gate, InterpolatingGate):
        return {"keys": gate.knots, "values": gate.knot_memberships}
    rbf_state = {
        "mean": gate.rbf.mean,
        "scale": gate.rbf.scale,
        "prototypes": gate.rbf.centers,
        "width": gate.rbf.bandwidth,
    }
    return {"bumps": rbf_state, "weights": gate.coef}


def _restore_gate(state: Any) -> Gate:
    if state.name == "shares":
        return ConstantGate(proportions=state.shares)
    if state.name == "interpolate":
        return InterpolatingGate(knots=state.keys, knot_memberships=state.values)
    rbf = RBFFeatures(
        mean=state.bumps.mean,
        scale=state.bumps.scale,
        centers=state.bumps.prototypes,
        bandwidth=state.bumps.width,
    )
    return SoftmaxGate(rbf, coef=state.weights)


def _export_cmeans(cmeans: CMeansModel) -> dict[str, Any]:
    return {"origin": cmeans.mean, "transform": cmeans.transform, "centers": cmeans.centers}


def _restore_cmeans(state: CMeansState) -> CMeansModel:
    return CMeansModel(mean=state.origin, transform=state.transform, centers=state.centers)


def _export_count_score(score: ClusterCountScore) -> dict[str, Any]:
    return {
        "clusters": score.n_clusters,
        "separation": score.separation,
        "gain": score.gain,
        "gain_errors": score.gain_z_score,
    }


def _restore_count_score(state: CandidateState) -> ClusterCountScore:
    return ClusterCountScore(
        n_clusters=state.clusters,
        separation=state.separation,
        gain=state.gain,
        gain_z_score=state.gain_errors,
    )
