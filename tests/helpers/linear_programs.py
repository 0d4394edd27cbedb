"""Reference solutions: each linear program in full, solved by one `linprog` call."""

import numpy as np
from helpers.data import make_numbers
from scipy import sparse
from scipy.optimize import linprog

import fuzzyfit as ff
from fuzzyfit.fuzzy.design_matrix import DesignMatrix

# The example data set of Tanaka's papers.
TANAKA_X = np.arange(1.0, 6)[:, None]
TANAKA_CENTER = np.array([8, 6.4, 9.5, 13.5, 13])
TANAKA_SPREAD = np.array([1.8, 2.2, 2.6, 2.6, 2.4])
TANAKA_Y = ff.FuzzyArray.from_spreads(TANAKA_CENTER, TANAKA_SPREAD)
TANAKA_Y_TWO_LAYER = ff.FuzzyArray.from_spreads(
    TANAKA_CENTER, TANAKA_SPREAD, outer=1.5 * TANAKA_SPREAD
)


def fit_method(method, X, y, weights=None, **params):
    return ff.make_estimator(method, **params).fit(X, y, weights)


def make_noise_free_data():
    """Return X, y and the fuzzy coefficients that generate y exactly."""
    rng = np.random.default_rng(3)
    X = rng.uniform(-4, 6, (40, 2))
    coefficients = make_numbers("full", np.array([1, 2, -3.0]), rng)
    y = coefficients[0] + coefficients[1] * X[:, 0] + coefficients[2] * X[:, 1]
    return X, y, coefficients


def build_design_tensor(X, kind, symmetric):
    """Return the design (n_parts, n_samples, n_variables) and the bounds of the variables."""
    X = np.column_stack([np.ones(len(X)), X])
    identity = np.eye(len(kind.parts))
    width_directions = [identity[1]] if kind.core else []
    for layer in range(kind.layers):
        left = sum(identity[part] for part, _ in kind.sides[layer:])
        right = sum(identity[part] for _, part in kind.sides[layer:])
        width_directions += [left + right] if symmetric else [left, right]
    blocks = [np.multiply.outer(identity[0], X)]
    for direction in width_directions:
        positive_effect = np.multiply.outer(direction, X.clip(0))
        negative_effect = np.multiply.outer(direction[kind.mirror], (-X).clip(0))
        blocks.append(positive_effect + negative_effect)
    n_terms = X.shape[1]
    bounds = [(None, None)] * n_terms + [(0, None)] * (n_terms * len(width_directions))
    return np.concatenate(blocks, axis=2), bounds


def solve_full_least_absolute(X, y, functionals, functional_weights, weights, symmetric=False):
    """Return the minimum weighted sum of absolute residuals."""
    design_tensor, bounds = build_design_tensor(X, y.kind, symmetric)
    A = np.tensordot(functionals, design_tensor, 1).reshape(-1, len(bounds))
    cost = np.outer(functional_weights, weights).ravel()
    identity = sparse.eye(len(A))
    result = linprog(
        np.concatenate([np.zeros(len(bounds)), cost, cost]),
        A_eq=sparse.hstack([A, identity, -identity]),
        b_eq=(functionals @ y.parts).ravel(),
        bounds=bounds + [(0, None)] * (2 * len(A)),
    )
    assert result.status == 0
    return result.fun


def compute_cut_endpoints(parts, kind, levels):
    """Return the negated lower and the upper endpoints of the core and cuts, for linear sides."""
    center = parts[0]
    core = parts[1] if kind.core else 0
    endpoints = [core - center, core + center] if kind.core else []
    for (left, right), level in zip(kind.sides, levels):
        endpoints.append(core - center + (1 - level) * parts[left])
        endpoints.append(core + center + (1 - level) * parts[right])
    return np.concatenate(endpoints)


def build_inclusion_program(X, y, weights, levels=(0, 0), symmetric=False):
    """Return the keyword arguments of `linprog` for possibilistic regression."""
    design_tensor, bounds = build_design_tensor(X, y.kind, symmetric)
    endpoint_weights = np.tile(weights, 2 * (y.kind.core + y.kind.layers))
    return {
        "c": endpoint_weights @ compute_cut_endpoints(design_tensor, y.kind, (0, 0)) / 2,
        "A_ub": -compute_cut_endpoints(design_tensor, y.kind, levels),
        "b_ub": -compute_cut_endpoints(y.parts, y.kind, levels),
        "bounds": bounds,
    }


def solve_full_inclusion(*args, **kwargs):
    """Return the minimum sum of half-widths. The arguments are `build_inclusion_program`'s."""
    result = linprog(**build_inclusion_program(*args, **kwargs), method="highs-ipm")
    assert result.status == 0
    return result.fun


def append_indicator_columns(X, codes, level_order):
    """Return a design matrix of `X` and one indicator column for each level in `level_order`."""
    values = np.column_stack([X, codes[:, None] == np.asarray(level_order)])
    names = tuple(f"x{index}" for index in range(values.shape[1]))
    indicator_columns = tuple(range(X.shape[1], len(names)))
    return DesignMatrix(values, names, (indicator_columns,))


def assert_tie_break_invariant(seed, method, kind):
    """Check that a fit to tied data ignores row order, units, level order and row duplication."""
    n_samples = 24
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 4, (n_samples, 2)).astype(float)
    codes = np.arange(n_samples) % 3
    y = make_numbers(kind, X[:, 0] + rng.integers(0, 4, n_samples), rng)
    y = ff.FuzzyArray(y.parts.round(), y.kind)
    weights = rng.integers(1, 4, n_samples)
    original = append_indicator_columns(X, codes, [0, 1, 2])
    transformed = append_indicator_columns(X * 10 ** rng.uniform(-9, 9, 2), codes, [2, 0, 1])
    row_indices = rng.permutation(np.repeat(np.arange(n_samples), weights))
    y_scale = 10 ** rng.uniform(-9, 9)

    expected = fit_method(method, original, y, weights).predict(original)
    model = fit_method(method, transformed[row_indices], y[row_indices] * y_scale)
    actual = model.predict(transformed)
    np.testing.assert_allclose(actual.parts / y_scale, expected.parts, atol=1e-7)
