"""The rules as basis functions: their construction, and ridge regression for their consequents."""

from dataclasses import dataclass, replace

import numpy as np

from fuzzyfit.solvers.anfis.rules import Premises, RuleBase, iterate_chunks
from fuzzyfit.solvers.anfis.subsample import Standardizer, Subsample
from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.cmeans import run_kmeans, sample_kmeans_plusplus

MAX_SETS = 25
MAX_RULES = 256
MAX_FEATURES = 1024  # n_rules × n_terms
MIN_CLUSTER_SIZE = 5
KMEANS_ROWS = 2000
KMEANS_ITERATIONS = 6
CLUSTER_SET_WIDTH = 1.5  # most of an input's standardised range, which is [-1, 1]

type SetCounts = dict[int, int]  # maps the column of each rule input to its number of sets


@dataclass(frozen=True)
class RuleBasis:
    """Each feature is a rule's firing strength times 1, or times (z - origin) / scale."""

    premises: Premises
    origins: np.ndarray  # (n_rule_inputs, n_rules)
    scales: np.ndarray  # (n_rule_inputs,)
    intercept: bool

    @property
    def n_terms(self) -> int:
        """The number of coefficients in one rule's deviation."""
        return self.intercept + len(self.scales)

    @property
    def n_rules(self) -> int:
        return self.premises.n_rules

    @property
    def n_features(self) -> int:
        """0 for a single rule, which is the shared linear model itself."""
        return self.n_terms * self.n_rules if self.n_rules > 1 else 0

    def with_sets(self, centers: np.ndarray, widths: np.ndarray) -> RuleBasis:
        return replace(self, premises=replace(self.premises, centers=centers, widths=widths))

    def fill_features(self, z: np.ndarray, strengths: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the features, grouped by term, into `out` of shape (n_features, n_samples)."""
        features = out.reshape(self.n_terms, self.n_rules, -1)
        if self.intercept:
            features[0] = strengths
        slope_features = features[int(self.intercept) :]
        scales = self.scales[:, None]
        inputs = z[self.premises.columns] / scales
        np.subtract(inputs[:, None], (self.origins / scales)[:, :, None], out=slope_features)
        slope_features *= strengths
        return out

    def convert_to_deviations(self, coef: np.ndarray) -> np.ndarray:
        """Convert `coef` of shape (n_parts, n_features) to `RuleBase.deviations`."""
        n_parts = len(coef)
        deviations = np.zeros((n_parts, 1 + len(self.scales), self.n_rules))
        if self.n_features:
            deviations[:, 1 - self.intercept :] = coef.reshape(n_parts, self.n_terms, self.n_rules)
            deviations[:, 1:] /= self.scales[:, None]
            deviations[:, 0] -= (deviations[:, 1:] * self.origins).sum(axis=1)
        return deviations


@dataclass(frozen=True)
class PseudoHuber:
    """The IRLS weights of the pseudo-Huber loss."""

    delta: float  # the distance at which the loss changes from quadratic to linear
    normalization: float = 1.0  # a factor on all weights

    def compute_weights(self, distances: np.ndarray) -> np.ndarray:
        return self.normalization / np.sqrt(1 + (distances / self.delta) ** 2)


def build_grid_basis(subsample: Subsample, set_counts: SetCounts) -> RuleBasis:
    """Return the grid partition. Empty `set_counts` give the shared linear model alone."""
    centers = _initialize_centers(subsample, set_counts)
    cells = enumerate_grid_cells(set_counts)
    return build_basis(subsample.standardizer, set_counts, centers, cells, relative_width=1.0)


def build_cluster_basis(
    subsample: Subsample, set_counts: SetCounts, max_rules: int, seed: int
) -> RuleBasis:
    """Return a scatter partition: a rule for each grid cell that contains a k-means centroid."""
    grid_centers = _initialize_centers(subsample, set_counts)
    points = subsample.z[list(set_counts), :KMEANS_ROWS].T.clip(-1.5, 1.5)
    is_partitioned = np.array(list(set_counts.values())) > 1
    centroids = _run_kmeans(points * is_partitioned, max_rules, seed)
    # The perturbation breaks the tie for a centroid midway between two sets.
    perturbed_centroids = centroids * (1 + 1e-7) + 1e-9
    nearest_sets = [
        np.abs(coordinates[:, None] - set_centers).argmin(axis=1)
        for coordinates, set_centers in zip(perturbed_centroids.T, grid_centers)
    ]
    grid_cells = np.unique(np.column_stack(nearest_sets), axis=0)
    centers = []
    cell_columns = []
    for set_centers, set_indices in zip(grid_centers, grid_cells.T):
        used_sets, renumbered_indices = np.unique(set_indices, return_inverse=True)
        centers.append(set_centers[used_sets])
        cell_columns.append(renumbered_indices)
    cells = np.column_stack(cell_columns)
    return build_basis(subsample.standardizer, set_counts, centers, cells, relative_width=None)


def enumerate_grid_cells(set_counts: SetCounts) -> np.ndarray:
    """Return every combination of sets, as (n_rules, n_rule_inputs)."""
    shape = tuple(set_counts.values())
    if not shape:
        return np.zeros((1, 0), int)
    return np.indices(shape).reshape(len(shape), -1).T


def build_basis(
    standardizer: Standardizer,
    set_counts: SetCounts,
    centers: list[np.ndarray],
    cells: np.ndarray,
    relative_width: float | None,
) -> RuleBasis:
    """Return the basis with a rule for each of `cells`, which number each input's sets from 0.

    A set's width is `relative_width` times the spacing of `centers`, or with None,
    CLUSTER_SET_WIDTH.
    """
    columns = np.array(list(set_counts), dtype=int)
    n_sets = np.array([len(set_centers) for set_centers in centers], dtype=int)
    if relative_width is None:
        widths = np.full(len(centers), CLUSTER_SET_WIDTH)
    else:
        spacings = np.array([_compute_spacing(set_centers) for set_centers in centers])
        widths = relative_width * spacings
    flat_centers = np.concatenate([[], *centers])
    first_set_indices = n_sets.cumsum() - n_sets
    set_indices = cells + first_set_indices
    premises = Premises(columns, n_sets, flat_centers, widths.repeat(n_sets), set_indices)
    if standardizer.intercept:
        return RuleBasis(premises, flat_centers[set_indices].T, widths, intercept=True)
    origin = standardizer.linear_origin[columns]
    origins = np.tile(origin[:, None], premises.n_rules)
    return RuleBasis(premises, origins, 1 + np.abs(origin), intercept=False)


def _compute_spacing(set_centers: np.ndarray) -> float:
    """Return the mean distance between adjacent centres, or for one set, the input's range."""
    if len(set_centers) == 1:
        return 2.0
    return (set_centers[-1] - set_centers[0]) / (len(set_centers) - 1)


def _initialize_centers(subsample: Subsample, set_counts: SetCounts) -> list[np.ndarray]:
    """Average a uniform grid with the quantiles, so that sets are closer where rows are dense."""
    last_rank = len(subsample) - 1
    centers = []
    for column, n_sets in set_counts.items():
        probabilities = (np.arange(n_sets) + 0.5) / n_sets
        ranks = np.rint((probabilities - 0.5) * last_rank + last_rank / 2).astype(int)
        quantiles = subsample.sorted_z[column, ranks].clip(-1, 1)
        uniform_grid = 2 * probabilities - 1
        is_binary = subsample.n_unique[column] == 2
        centers.append(uniform_grid if is_binary else (uniform_grid + quantiles) / 2)
    return centers


def _run_kmeans(points: np.ndarray, max_clusters: int, seed: int) -> np.ndarray:
    """Return k-means centroids. In high dimensions, those of fuzzy c-means would coincide."""
    n_points = len(points)
    n_clusters = max(min(max_clusters, n_points // MIN_CLUSTER_SIZE), 1)
    rng = np.random.default_rng(seed)
    centroids = sample_kmeans_plusplus(points, np.ones(n_points), n_clusters, rng)
    return run_kmeans(points, centroids, KMEANS_ITERATIONS, min(MIN_CLUSTER_SIZE, n_points))


def compute_cross_products(
    block: Block,
    standardizer: Standardizer,
    basis: RuleBasis,
    loss: PseudoHuber | None = None,
    previous_fit: RuleBase | None = None,
) -> np.ndarray:
    """Return the weighted Gram matrix of [linear features; rule features; response].

    With both `loss` and `previous_fit`, the weights include the IRLS weights of that fit.
    """
    n_linear = standardizer.n_linear_features
    n_features = n_linear + basis.n_features
    n_variables = n_features + len(block.y)
    cross_products = np.zeros((n_variables, n_variables))
    for chunk in iterate_chunks(slice(0, len(block)), n_variables):
        z = standardizer.scaler.transform(block.x[chunk])
        y = block.y[:, chunk]
        weights = block.w[chunk] / standardizer.weight_scale
        if loss and previous_fit:
            residuals = y - previous_fit.predict_standardized(z)
            distances = np.linalg.norm(standardizer.metric @ residuals, axis=0)
            weights *= loss.compute_weights(distances)
        sqrt_weights = np.sqrt(weights)
        tile = np.empty((n_variables, len(weights)))
        np.multiply(standardizer.build_linear_features(z), sqrt_weights, out=tile[:n_linear])
        np.multiply(y - standardizer.response_offset, sqrt_weights, out=tile[n_features:])
        if basis.n_features:
            monomials = basis.premises.compute_monomials(z)
            strengths = basis.premises.compute_firing_strengths(monomials)
            strengths *= sqrt_weights
            basis.fill_features(z, strengths, tile[n_linear:n_features])
        cross_products += tile @ tile.T
    return cross_products


def solve_consequents(
    cross_products: np.ndarray,
    standardizer: Standardizer,
    basis: RuleBasis,
    ridges: np.ndarray,
    shared_penalties: np.ndarray | None = None,
) -> RuleBase:
    """Solve the ridge regression. `ridges` (n_terms,) penalise the rules' deviations.

    `shared_penalties` (2, n_linear_features) apply to the centre's equation and to the widths'.
    """
    n_linear = standardizer.n_linear_features
    n_features = n_linear + basis.n_features
    gram = cross_products[:n_features, :n_features]
    rhs = cross_products[:n_features, n_features:]
    # The jitter keeps `gram` non-singular when a subsample lacks a level of a category.
    jitter = 1e-14 * gram.diagonal()[:n_linear] + 1e-300
    penalties = np.append(jitter, ridges.repeat(basis.n_rules)[: basis.n_features])
    if shared_penalties is None:
        coef = _solve_penalized(gram, penalties, rhs)
    else:
        center_extra, width_extra = np.pad(shared_penalties, [(0, 0), (0, basis.n_features)])
        coef = _solve_penalized(gram, penalties + center_extra, rhs[:, :1])
        if rhs.shape[1] > 1:
            coef = np.vstack([coef, _solve_penalized(gram, penalties + width_extra, rhs[:, 1:])])

    first_slope = n_linear - len(standardizer.level_slopes)
    origin = standardizer.linear_origin
    shared_coef = np.zeros((len(coef), 1 + len(origin)))
    shared_coef[:, 1 + standardizer.active_columns] = coef[:, standardizer.intercept : first_slope]
    if standardizer.intercept:
        shared_coef[:, 0] = coef[:, 0] + standardizer.response_offset[:, 0]
    else:
        shared_coef[:, 0] = -shared_coef[:, 1:] @ origin
    deviations = basis.convert_to_deviations(coef[:, n_linear:])
    return RuleBase(
        scaler=standardizer.scaler,
        premises=basis.premises,
        shared_coef=shared_coef,
        deviations=deviations,
        level_slopes=standardizer.level_slopes,
        level_slope_coef=coef[:, first_slope:n_linear],
    )


def _solve_penalized(gram: np.ndarray, penalties: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Return the coefficients, with a row for each column of `rhs`."""
    gram = gram.copy()
    gram.flat[:: len(gram) + 1] = np.maximum(gram.diagonal(), 0) + np.abs(penalties)
    scaling = gram.diagonal()[:, None] ** -0.5
    return (scaling * np.linalg.solve(gram * scaling * scaling.T, scaling * rhs)).T
