"""Transcendental functions of float32 values, for any number of lanes.

They use no tables, and only `sin` and `cos` branch. NaN, infinities, signed zeros, overflow and
gradual underflow come out as in C. Errors are in units in the last place (ulp) of the true result,
and a bound in brackets is for targets without fused multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core.dtypes import float32, float64, int32, int64, uint32
from rushlight.kernels.language import Kernel, Operand, Value

# From tools/fit_polynomials.py, lowest power first.
# fmt: off
_EXP = (0.99999946, 0.49999145, 0.16668174, 0.041898537, 0.008262642)
_EXPM1 = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
_ERF_DENOMINATOR = (1.875, 0.9379513, 0.21245268, 0.027790336, 0.0021556697, 7.255712e-05)
_ERF_NUMERATOR = (1.6469609, 0.11864141, 0.04539093, -2.4778637e-05, -2.7345732e-06, -1.4195013e-05)
_LOG = (
    -0.4999999, 0.33333328, -0.25001413, 0.20001839, -0.1661263, 0.14185175, -0.13218412, 0.12877733,
    -0.07648133,
)
_SIN = (-0.16666659400096376, 0.008333060122330455, -0.00019809110263764696, 2.6046812616898523e-06)
_POWER_LOG2 = (
    2.885390081790073, 0.9617966733533468, 0.5770835828637593, 0.4116728454174294, 0.3407277267177879,
)
_POWER_EXP2 = (
    0.6931471808368234, 0.24022651070951764, 0.05550410081409378, 0.009618037498217536, 0.0013334109744159758,
    0.00015466949042167914, 1.5163410521303776e-05,
)
# fmt: on

#: Adding one of these rounds to a whole number, which is then in the low bits of the sum.
ROUNDER_32 = 1.5 * 2**23
_ROUNDER_64 = 1.5 * 2**52

# Constants in two parts. The first is so short that its products with whole numbers are exact.
_LN2_HIGH = math.floor(math.log(2) * 2**15) / 2**15
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = math.floor(math.pi * 2**30) / 2**30
_PI_LOW = math.pi - _PI_HIGH + 1.2246467991473532e-16  # The last term is what math.pi lacks.
_GREATEST_REDUCED_ANGLE = 2.0**20

#: What `scaled_exp` multiplies by, so that all of float32's subnormal results become normal numbers.
EXP_SCALE_BITS = 48
#: From here down, `scaled_exp` is exactly 0.
LEAST_EXPONENT = -121.25

_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(k: Kernel, x: Value, coefficients: Sequence[float]) -> Value:
    total = k.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = k.multiply_add(total, x, coefficient)
    return total


def _clamp(k: Kernel, x: Value, least: float, greatest: float) -> Value:
    """A NaN passes through."""
    return k.minimum(greatest, k.maximum(least, x))


def _reduce_by_ln2(k: Kernel, x: Value, bias: int) -> tuple[Value, Value]:
    """Write x as n ln(2) + r. Give r, and the int32 with n + bias in float32's exponent field."""
    shifted = k.multiply_add(x, 1 / math.log(2), ROUNDER_32 + bias)
    n = shifted - (ROUNDER_32 + bias)
    return k.multiply_add(n, -_LN2_LOW, k.multiply_add(n, -_LN2_HIGH, x)), shifted.bits_as(int32) << 23


def exp(k: Kernel, x: Value) -> Value:
    """Within 2 (2.2) ulp. Below -105.1, as in a masked softmax, it reaches 0 with no subnormal step."""
    r, exponent = _reduce_by_ln2(k, _clamp(k, x, -105.3, 89.0), bias=2 * 127)
    # n runs from -152 to 128, which takes two factors. At -152 the second has no bits set, so it is 0.
    first = k.select(x.bits_as(int32) < 0, k.constant(2.0**-25, float32), 2.0)
    second = (exponent - first.bits_as(int32)).bits_as(float32)
    return _polynomial(k, r, (1.0, *_EXP)) * first * second


def scaled_exp(k: Kernel, x: Value) -> Value:
    """Return exp(x) 2^EXP_SCALE_BITS for x <= 0, as in a softmax. Within 2.2 + |x| / 20 ulp down to -120."""
    x = k.maximum(LEAST_EXPONENT, x)
    rounder = ROUNDER_32 + 127 + EXP_SCALE_BITS
    shifted = k.multiply_add(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    if k.target.fused_multiply_add:
        r = k.multiply_add(n, -math.log(2), x)
    else:
        r = x - n * _LN2_HIGH - n * _LN2_LOW
    return _polynomial(k, r, (1.0, *_EXP)) * (shifted.bits_as(int32) << 23).bits_as(float32)


def _expm1_near_zero(k: Kernel, r: Value) -> Value:
    return k.multiply_add(r * r, _polynomial(k, r, _EXPM1), r)


def expm1(k: Kernel, x: Value) -> Value:
    """Within 2 ulp."""
    # Half of the result comes first, because 2^n overflows before the result does.
    r, exponent = _reduce_by_ln2(k, _clamp(k, x, -20.0, 89.0), bias=126)
    scale = exponent.bits_as(float32)
    half = k.multiply_add(scale, _expm1_near_zero(k, r), scale - 0.5)
    return k.select(abs(x) < 2.0**-25, x, half + half)


def tanh(k: Kernel, x: Value) -> Value:
    """Within 3 ulp, never more than 1 in magnitude, and exactly that from 9.1 on."""
    r, exponent = _reduce_by_ln2(k, k.minimum(10.0, abs(x)) * 2.0, bias=127)
    scale = exponent.bits_as(float32)
    grown = k.multiply_add(scale, _expm1_near_zero(k, r), scale - 1.0)
    sign = x.bits_as(uint32) & 1 << 31
    return ((grown / (grown + 2.0)).bits_as(uint32) | sign).bits_as(float32)


def erf(k: Kernel, x: Value) -> Value:
    """Within 3 (3.8) ulp, never more than 1 in magnitude, and exactly that from 3.9 on."""
    # Past the end of the fit, the ratio stays as it is, so the result grows into the clamp.
    square = k.minimum(x * x, 3.85**2)
    ratio = _polynomial(k, square, _ERF_NUMERATOR) / _polynomial(k, square, _ERF_DENOMINATOR)
    # x / 4 is exact, and is most of the result as that nears 1, so the ratio's roundings count for little.
    return _clamp(k, k.multiply_add(x, ratio, x * 0.25), -1.0, 1.0)


def _split(k: Kernel, x: Value) -> tuple[Value, Value]:
    """Write a positive, finite x as m 2^n, with m between sqrt(1/2) and sqrt(2). Give m and the int32 n."""
    subnormal = x < 2.0**-126
    bits = k.select(subnormal, x * 2.0**23, x).bits_as(int32)
    n = (bits - _SQRT_HALF_BITS) >> 23
    return (bits - (n << 23)).bits_as(float32), n - k.select(subnormal, k.constant(23, int32), 0)


def _with_ends_of_log(k: Kernel, x: Value, logarithm: Value) -> Value:
    """Put right a logarithm, to any base, where x is not positive and finite."""
    end = k.select(x.equals(0.0), -math.inf, k.select(x < 0.0, math.nan, x))
    return k.select((x > 0.0) & (x < math.inf), logarithm, end.to(logarithm.dtype))


def _log_plus(k: Kernel, x: Value, correction: Operand) -> Value:
    """log(x) + correction, for a correction so small that it must be added first."""
    m, exponent = _split(k, x)
    f, n = m - 1.0, exponent.to(float32)
    small = k.multiply_add(f * f, _polynomial(k, f, _LOG), k.multiply_add(n, _LN2_LOW, correction))
    return _with_ends_of_log(k, x, k.multiply_add(n, _LN2_HIGH, f + small))


def log(k: Kernel, x: Value) -> Value:
    """Within 1 ulp."""
    return _log_plus(k, x, -0.0)


def log1p(k: Kernel, x: Value) -> Value:
    """Within 1 ulp."""
    rounded = x + 1.0
    lost = x - (rounded - 1.0)
    return k.select(abs(x) < 2.0**-24, x, _log_plus(k, rounded, lost / rounded))


def _sine(k: Kernel, x: Value, half_turns: float, library_function: str) -> Value:
    """sin(x + half_turns pi). It works in float64, as the reduction can cancel more bits than x has."""
    wide = x.to(float64)
    shifted = k.multiply_add(wide, 1 / math.pi, half_turns) + _ROUNDER_64
    n = shifted - _ROUNDER_64 - half_turns
    r = k.multiply_add(n, -_PI_LOW, k.multiply_add(n, -_PI_HIGH, wide))
    sine = r * _polynomial(k, r * r, (1.0, *_SIN))
    # Each half turn changes the sign.
    result = k.variable((sine.bits_as(int64) ^ shifted.bits_as(int64) << 63).bits_as(float64).to(float32))
    large = abs(x) > _GREATEST_REDUCED_ANGLE
    with k.when(large.any()):
        # The other lanes keep their results, so that none depends on its neighbours.
        result.value = k.select(large, k.each_lane(library_function, wide).to(float32), result.value)
    return result.value


def sin(k: Kernel, x: Value) -> Value:
    """Within 0.7 ulp. Beyond 2^20, it calls the C library."""
    return _sine(k, x, 0.0, "sin")


def cos(k: Kernel, x: Value) -> Value:
    """Within 0.7 ulp. Beyond 2^20, it calls the C library."""
    return _sine(k, x, 0.5, "cos")


def _power_of_magnitude(k: Kernel, magnitude: Value, exponent: Value) -> Value:
    """2^(exponent log2(magnitude)), in float64, whose range holds every step."""
    m, n = (part.to(float64) for part in _split(k, magnitude))
    s = (m - 1.0) / (m + 1.0)
    logarithm = _with_ends_of_log(k, magnitude, k.multiply_add(s, _polynomial(k, s * s, _POWER_LOG2), n))
    product = _clamp(k, exponent.to(float64) * logarithm, -200.0, 200.0)
    shifted = product + (_ROUNDER_64 + 1023)
    r = product - (shifted - (_ROUNDER_64 + 1023))
    scale = (shifted.bits_as(int64) << 52).bits_as(float64)
    return (_polynomial(k, r, (1.0, *_POWER_EXP2)) * scale).to(float32)


def power(k: Kernel, base: Value, exponent: Value) -> Value:
    """Within 0.51 ulp, so a result that float32 can hold, such as 3^2, is exact."""

    def is_whole(x: Value) -> Value:
        return k.intrinsic("trunc", x).equals(x)

    magnitude = abs(base)
    # These two are 1 even where the product with the logarithm is NaN.
    is_one = exponent.equals(0.0) | magnitude.equals(1.0)
    result = k.select(is_one, 1.0, _power_of_magnitude(k, magnitude, exponent))
    whole = is_whole(exponent)
    odd = whole & ~is_whole(exponent * 0.5)
    result = k.select(odd & (base.bits_as(int32) < 0), -result, result)
    return k.select((base < 0.0) & (base > -math.inf) & ~whole, math.nan, result)
