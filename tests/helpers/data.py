"""Made-up data of every kind, shared by the tests."""

import numpy as np

import fuzzyfit as ff

KINDS = ["crisp", "interval", "symmetric", "triangular", "trapezoidal", "two-layer", "full"]


def make_numbers(kind, center, rng, reference="linear"):
    """Numbers of this kind round `center`, with random widths."""
    core, left, right, more_left, more_right = rng.uniform(0.2, 1.5, (5, len(center)))
    low, high = center - core - left, center + core + right
    spreads, bounds = ff.FuzzyArray.from_spreads, ff.FuzzyArray.from_bounds
    trapezoid = low, center - core, center + core, high
    outer = (left + more_left, right + more_right)
    return {
        "crisp": lambda: ff.FuzzyArray.of(center),
        "interval": lambda: bounds(center - core, center + core),
        "symmetric": lambda: spreads(center, left, outer=outer[0], reference=reference),
        "triangular": lambda: spreads(center, left, right, reference=reference),
        "trapezoidal": lambda: bounds(*trapezoid, reference=reference),
        "two-layer": lambda: spreads(center, left, right, outer=outer, reference=reference),
        "full": lambda: bounds(
            *trapezoid, outer=(low - more_left, high + more_right), reference=reference
        ),
    }[kind]()


def make_linear_data(kind="triangular", rows=60, inputs=2, seed=0, noise=0.5):
    """X of both signs, and numbers round one plane."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 7, (rows, inputs))
    center = 1 + X @ np.linspace(2, -1, inputs) + noise * rng.normal(size=rows)
    return X, make_numbers(kind, center, rng)


def assert_valid(predicted):
    assert np.isfinite(predicted.parts).all()
    assert (predicted.parts[1:] >= 0).all()
    assert (predicted.outer_left >= predicted.left).all()
    assert (predicted.outer_right >= predicted.right).all()
