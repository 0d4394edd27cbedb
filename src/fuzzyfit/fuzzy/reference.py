"""Reference functions: the shapes of a fuzzy number's left and right sides."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np

from fuzzyfit.errors import InputError, suggest_name

QUADRATURE_NODE_COUNT = 512


@dataclass(frozen=True)
class Reference:
    """A decreasing function from [0, inf) to [0, 1].

    Attributes
    ----------
    function : callable
        The membership at a distance x from the core, measured in spreads.
    inverse : callable
        The distance at which the membership equals a level h.
    area : float
        The integral of `function`, which equals that of `inverse`.
    """

    function: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    area: float


REFERENCES = {
    "linear": Reference(lambda x: np.maximum(1 - x, 0), lambda h: 1 - h, 1 / 2),
    "parabolic": Reference(lambda x: np.maximum(1 - x * x, 0), lambda h: np.sqrt(1 - h), 2 / 3),
    "gaussian": Reference(lambda x: np.exp(-x * x), lambda h: np.sqrt(-np.log(h)), sqrt(pi) / 2),
    "exponential": Reference(lambda x: np.exp(-x), lambda h: -np.log(h), 1.0),
}


def check_reference_pair(reference: object) -> tuple[str, str]:
    """Validate one name or a pair of names, and return the (left, right) names."""
    names = reference if isinstance(reference, tuple | list) else (reference, reference)
    if len(names) != 2:
        raise InputError(f"reference must be one name or a (left, right) pair, not {reference!r}.")
    for name in names:
        if not isinstance(name, str) or name not in REFERENCES:
            raise InputError(f"Unknown reference {name!r}. {suggest_name(name, REFERENCES)}")
    return names[0], names[1]


def compute_level_quadrature(
    node_count: int = QUADRATURE_NODE_COUNT,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of a quadrature rule over membership levels in (0, 1).

    It is the midpoint rule after a smootherstep substitution. The nodes are dense near 0 and 1,
    where the inverse of a nonlinear reference function is steep.
    """
    t = (np.arange(node_count) + 0.5) / node_count
    levels = t**3 * (10 - 15 * t + 6 * t * t)
    weights = (t * (1 - t)) ** 2
    return levels, weights / weights.sum()
