"""The log link: rules for the logarithm of the centre, and for widths relative to the centre."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class LogLink:
    """Maps a centre c to log(c + shift), and each width w to w / (c + shift).

    Above `max_log`, the largest fitted logarithm, the inverse continues along its tangent, so that
    extrapolation is linear and cannot overflow.
    """

    shift: float
    max_log: float

    def transform(self, parts: np.ndarray) -> np.ndarray:
        shifted_center = parts[0] + self.shift
        transformed = parts / shifted_center
        transformed[0] = np.log(shifted_center)
        return transformed

    def invert(self, transformed: np.ndarray) -> np.ndarray:
        excess = np.maximum(transformed[0] - self.max_log, 0)
        capped_center = np.exp(np.minimum(transformed[0], self.max_log))
        shifted_center = capped_center * (1 + excess)
        parts = transformed * shifted_center
        parts[0] = shifted_center - self.shift
        return parts
