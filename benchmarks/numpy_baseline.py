"""The published cluster-wise algorithm in well-vectorised NumPy: the peer for fuzzy responses.

It is written for non-negative inputs, where the paper's equations (1) to (5) are one
weighted least-squares fit of every column of the response.
"""

import numpy as np


def run_published_algorithm(X, y, start, tol=1e-4, max_iter=1000):
    """`y` has two layers and `start` is (clusters, terms, 5). Return H and the iteration count."""
    design = np.vstack([np.ones(len(X)), X.T])
    functionals = np.eye(5) * [1, -0.5, 0.5, -0.5, 0.5]
    functionals[:, 0] = 1
    functionals /= np.sqrt(5)
    observed = functionals @ y.parts
    augmented = np.vstack([design, y.parts]).T
    coefficients = start
    previous_memberships = np.inf
    n_terms = len(design)
    n_iter = 0
    while n_iter < max_iter:
        residuals = (functionals @ coefficients.transpose(0, 2, 1)) @ design
        residuals -= observed
        inverse_distances = 1 / (np.einsum("cpn,cpn->cn", residuals, residuals) + 1e-290)
        total = inverse_distances.sum(axis=0)
        memberships = inverse_distances / total
        if np.abs(memberships - previous_memberships).max() <= tol:
            break
        previous_memberships = memberships
        n_iter += 1
        normal_equations = np.array([(design * weights) @ augmented for weights in memberships**2])
        coefficients = np.linalg.solve(
            normal_equations[:, :, :n_terms], normal_equations[:, :, n_terms:]
        )
        coefficients[:, :, 1:] = coefficients[:, :, 1:].clip(min=0)
        coefficients[:, :, 3:] = np.maximum(coefficients[:, :, 3:], coefficients[:, :, 1:3])
    return float((1 / total).sum()), n_iter
