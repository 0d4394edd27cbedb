"""Vectorisable `exp` and `ln`. A call to libm would prevent a whole loop from vectorising."""

from math import factorial, log

import numpy as np

from fuzzyfit.jit import jit_inner

_LN2 = log(2)
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_MIN_EXP_ARGUMENT = -700.0
# Series coefficients for Horner's method, highest degree first.
_EXP_COEFFICIENTS = tuple(1 / factorial(degree) for degree in range(12, -1, -1))
_LOG_COEFFICIENTS = tuple(2 / degree for degree in range(19, 0, -2))


@jit_inner
def exp(value: float) -> float:
    """Return e**value with a relative error of 1e-13 for `value` up to 700, and 0 below -700."""
    clipped = value if value > _MIN_EXP_ARGUMENT else _MIN_EXP_ARGUMENT
    exponent = np.floor(clipped / _LN2 + 0.5)
    remainder = clipped - exponent * _LN2
    polynomial = 0.0
    for coefficient in _EXP_COEFFICIENTS:
        polynomial = polynomial * remainder + coefficient
    scale = np.int64((np.int32(exponent) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64)
    return polynomial * scale if value > _MIN_EXP_ARGUMENT else 0.0


@jit_inner
def ln(value: float) -> float:
    """Return the natural logarithm of a positive `value`, and about -709 for 0."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    polynomial = 0.0
    for coefficient in _LOG_COEFFICIENTS:
        polynomial = polynomial * (ratio * ratio) + coefficient
    return ratio * polynomial + np.int32(exponent) * _LN2
