"""The weights of a blend: non-negative, of sum 1, and of least held-out distance."""

import numpy as np
lazy from scipy.optimize import minimize

# A pull towards equal weights, in mean distances of single units. It keeps the few units of a
# small table from deciding between similar members, and vanishes in a large one.
EQUAL_WEIGHT_PENALTY = 5.0
MIN_WEIGHT = 0.01  # a member with less is dropped, which makes the model smaller and faster


def select_blend_weights(errors: np.ndarray, weights: np.ndarray, n_units: int) -> np.ndarray:
    """Minimise the weighted mean norm of the blended `errors` (n_members, n_parts, n_samples).

    The errors are in the coordinates of the fuzzy distance. The problem is convex.
    """
    n_members = len(errors)
    equal = np.full(n_members, 1 / n_members)
    probabilities = weights / weights.sum()
    member_errors = np.linalg.norm(errors, axis=1) @ probabilities
    if member_errors.min() <= 1e-6 * member_errors.max():  # one member is exact
        return np.eye(n_members)[member_errors.argmin()]
    errors = errors / member_errors.min()
    flat_errors = errors.reshape(n_members, -1)
    penalty = EQUAL_WEIGHT_PENALTY / n_units

    def compute_objective(blend: np.ndarray) -> tuple[float, np.ndarray]:
        blended = (blend @ flat_errors).reshape(errors.shape[1:])
        distances = np.sqrt((blended**2).sum(axis=0) + 1e-4)  # smooth at 0
        gradient = flat_errors @ (blended * (probabilities / distances)).ravel()
        offsets = blend - equal
        objective = distances @ probabilities + penalty * offsets @ offsets
        return objective, gradient + 2 * penalty * offsets

    result = minimize(
        compute_objective,
        np.eye(n_members)[member_errors.argmin()],
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * n_members,
        constraints={"type": "eq", "fun": lambda blend: blend.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-13, "maxiter": 200},
    )
    blend = np.where(result.x < MIN_WEIGHT, 0.0, result.x)
    return blend / blend.sum()
