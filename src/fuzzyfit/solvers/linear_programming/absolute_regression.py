"""Linear models with fuzzy coefficients, fitted by least absolute deviations."""

from dataclasses import replace

import numpy as np

from fuzzyfit.solvers.linear_programming.equations import ScaledData
from fuzzyfit.solvers.linear_programming.least_absolute import solve_least_absolute
from fuzzyfit.solvers.weighted import compute_weighted_median


def fit_least_absolute(
    data: ScaledData, functionals: np.ndarray, functional_weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the optimal theta and the objective.

    The objective is the sum of `functional_weight * sample_weight * abs(functional @ residual)`
    over the samples and the rows of `functionals` (n_functionals, n_parts).
    """
    theta = np.zeros(data.n_variables)
    objective = 0.0
    incidence = (functionals @ data.effect_tensor).any(axis=2)
    for component in _find_connected_components(incidence):
        variable_mask = incidence[:, component].any(axis=1)
        system = data.build_system(functionals[component], variable_mask)
        weights = (functional_weights[component, None] * data.weights).ravel()
        if variable_mask.any():
            theta[variable_mask], component_objective = solve_least_absolute(system, weights)
        else:
            component_objective = float(weights @ np.abs(system.target))
        objective += component_objective
    return theta, objective


def fit_median_spreads(data: ScaledData, symmetric: bool) -> tuple[np.ndarray, float]:
    """Return the coefficients of Choi and Buckley's model, and the objective of its centres.

    The centres are a median regression. The intercept's widths are the median distances from it
    to the observed endpoints.
    """
    kind = data.design.schema.kind
    y = data.y
    theta, objective = fit_least_absolute(data, data.center_functional, np.ones(1))
    coefficients = data.to_coefficients(theta)
    center_residuals = y[0] - theta @ data.effect_tensor[:, 0] @ data.features
    core_residuals = 0.0
    if kind.core:
        coefficients[1, 0] = compute_weighted_median(y[1], data.weights)
        core_residuals = y[1] - coefficients[1, 0]
    for left, right in kind.sides:
        required_spreads = {
            left: y[left] + core_residuals - center_residuals,
            right: y[right] + core_residuals + center_residuals,
        }
        side_groups = [[left, right]] if symmetric else [[left], [right]]
        for sides in side_groups:
            pooled_spreads = np.concatenate([required_spreads[side] for side in sides])
            median = compute_weighted_median(pooled_spreads, np.tile(data.weights, len(sides)))
            coefficients[sides, 0] = max(median, y[sides].min())
    return coefficients, objective


def fit_mean_spreads(data: ScaledData, symmetric: bool) -> tuple[np.ndarray, float]:
    """Return the coefficients of Boscovich's model, and the objective of its centres.

    The centres are a median regression constrained to pass through the means. The intercept's
    widths are the mean widths.
    """
    normalized_weights = data.weights / data.weights.sum()
    y_mean = data.y @ normalized_weights
    mean_effects = data.effect_tensor[:, 0] @ (data.features @ normalized_weights)
    centered_tensor = data.effect_tensor.copy()
    centered_tensor[:, 0, 0] -= mean_effects
    centered_tensor[0] = 0.0
    centered_data = replace(data, effect_tensor=centered_tensor, y=data.y - y_mean[:, None])
    theta, objective = fit_least_absolute(centered_data, data.center_functional, np.ones(1))
    theta[0] = y_mean[0] - theta @ mean_effects
    coefficients = data.to_coefficients(theta)
    if symmetric:
        y_mean = (y_mean + y_mean[data.design.schema.kind.mirror]) / 2
    coefficients[1:, 0] = y_mean[1:]
    return coefficients, objective


def _find_connected_components(incidence: np.ndarray) -> np.ndarray:
    """Return one mask of functionals for each independent subproblem.

    `incidence` (n_variables, n_functionals) is true where a functional depends on a variable.
    """
    n_functionals = incidence.shape[1]
    adjacency = (incidence.T @ incidence) | np.eye(n_functionals, dtype=bool)
    reachability = np.linalg.matrix_power(adjacency, n_functionals)
    is_first_member = reachability.argmax(axis=1) == np.arange(n_functionals)
    return reachability[is_first_member]
