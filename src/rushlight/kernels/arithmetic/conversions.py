"""Conversions between dtypes, and how the 16-bit floats are held.

In a register, float16 and bfloat16 are float32 values that the narrow type can represent.
"""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.dtypes import DType, bfloat16, float16, float32, float64, int32, int64, uint16, uint64
from rushlight.kernels.language import Kernel, Value

#: The bits of the fraction of each 16-bit float.
_FRACTION_BITS = {float16: 10, bfloat16: 7}
_SIGN = -(1 << 31)
_INFINITY = 0x7F800000
#: The difference between the exponent biases of float32 and float16, in float32's exponent field.
_REBIAS = (127 - 15) << 23


def register_dtype(dtype: DType) -> DType:
    return float32 if dtype in _FRACTION_BITS else dtype


def memory_dtype(dtype: DType) -> DType:
    return uint16 if dtype in _FRACTION_BITS else dtype


def from_memory(k: Kernel, value: Value, dtype: DType, keeps_nan_bits: bool = True) -> Value:
    """The register value for what was loaded. `to_memory` gives the same bits back, even for a NaN."""
    if dtype not in _FRACTION_BITS:
        return value
    if dtype is bfloat16:
        return (value.to(int32) << 16).bits_as(float32)
    wide = _widen_float16(k, value)
    if not keeps_nan_bits:
        return wide
    moved = value.to(dtypes.int16).to(int32) << 13
    # The instruction would make a signalling NaN quiet, which a copy or a bitcast must not.
    return k.select((moved & 0x0F800000).equals(0x0F800000), (moved | _INFINITY).bits_as(float32), wide)


def to_memory(k: Kernel, value: Value, dtype: DType) -> Value:
    """What to store for a register value."""
    if dtype not in _FRACTION_BITS:
        return value
    bits = value.bits_as(int32)
    if dtype is bfloat16:
        return (bits >> 16).to(uint16)
    fraction = (1 << _FRACTION_BITS[dtype]) - 1
    payload = k.maximum((bits >> (23 - _FRACTION_BITS[dtype])) & fraction, 1)
    nan = ((bits >> 16) & ~fraction | payload).to(uint16)
    return k.select(value.is_nan(), nan, _narrow_float16(k, value))


def round_to(k: Kernel, value: Value, dtype: DType) -> Value:
    """The register value of the float `dtype` that is nearest to a float32 or a float64."""
    if dtype not in _FRACTION_BITS:
        return value.to(dtype)
    single = _to_odd_float32(value) if value.dtype is float64 else value
    if dtype is float16:
        return _widen_float16(k, _narrow_float16(k, single))
    rounded = (_round_off(single.bits_as(int32), 16) & -0x10000).bits_as(float32)
    return k.select(single.is_nan(), float("nan"), rounded)


def cast(k: Kernel, value: Value, source: DType, dtype: DType) -> Value:
    if source is dtype:
        return value
    if source.is_floating_point and dtype.is_integer:
        return _float_to_integer(k, value, dtype)
    if dtype not in _FRACTION_BITS:
        return value.to(dtype)
    if source.is_floating_point:
        return round_to(k, value, dtype)
    # float32 holds every integer that fits 16 bits, and so every one that is finite in float16.
    fits = source.bits <= 16 or dtype is float16
    return round_to(k, value.to(float32) if fits else _to_odd_float64(k, value), dtype)


def bitcast(k: Kernel, value: Value, source: DType, dtype: DType) -> Value:
    return from_memory(k, to_memory(k, value, source).bits_as(memory_dtype(dtype)), dtype)


def _float_to_integer(k: Kernel, x: Value, dtype: DType) -> Value:
    """Saturate at 64 bits, then wrap. NaN gives 0."""
    result = k.variable(k.constant(0, dtype, x.lanes))
    # Before AVX-512, the only vector conversion of x86 is to int32.
    for beyond_int32 in k.branches((~(abs(x) < 2.0**31)).any()):
        if not beyond_int32:
            result.value = x.to(int32).to(dtype)
            continue
        with k.loop(x.lanes) as lane:
            element = x.lane(lane)
            whole = element.saturate_to(int64).to(dtype)
            if dtype is uint64:
                whole = k.select(element > 0.0, element.saturate_to(uint64), whole)
            result.value = result.value.with_lane(lane, whole)
    return result.value


def _round_off(bits: Value, count: int) -> Value:
    """Add what makes dropping the lowest `count` bits round to nearest, with ties to even."""
    return bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)


def _to_odd_float64(k: Kernel, whole: Value) -> Value:
    """An integer as a float64, with the bits that do not fit gathered into one that does."""
    if whole.dtype.bits == 64:
        gathered = (whole | (whole & 0x7FF) + 0x7FF) >> 11 << 11
        whole = k.select(abs(whole) < 1 << 53, whole, gathered)
    return whole.to(float64)


def _to_odd_float32(x: Value) -> Value:
    """Truncate a float64, and set the last bit if any was lost. Rounding that again is as rounding once."""
    nearest = x.to(float32)
    back = nearest.to(float64)
    truncated = nearest.bits_as(int32) - (abs(back) > abs(x)).to(int32)
    return (truncated | back.differs(x).to(int32)).bits_as(float32)


def _converts_float16(k: Kernel) -> bool:
    """F16C and FMA are both part of x86-64-v3. Without it, LLVM calls helpers that the process lacks."""
    return k.target.fused_multiply_add


def _widen_float16(k: Kernel, half: Value) -> Value:
    if _converts_float16(k):
        return half.bits_as(float16).to(float32)
    bits = half.to(int32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + k.select(magnitude >= 0x7C00, k.constant(2 * _REBIAS, int32), _REBIAS)
    subnormal = (magnitude.to(float32) * 2.0**-24).bits_as(int32)
    return (k.select(magnitude < 0x400, subnormal, normal) | (bits << 16) & _SIGN).bits_as(float32)


def _narrow_float16(k: Kernel, x: Value) -> Value:
    if _converts_float16(k):
        return x.to(float16).bits_as(uint16)
    magnitude = k.minimum(abs(x), 2.0**16)
    normal = _round_off(magnitude.bits_as(int32) - _REBIAS, 13) >> 13
    # The last place of 0.5 is worth 2^-24, the least float16, so the addition does the rounding.
    subnormal = (magnitude + 0.5).bits_as(int32) & 0x7FF
    bits = k.select(x.is_nan(), 0x7E00, k.select(magnitude < 2.0**-14, subnormal, normal))
    return (bits | (x.bits_as(int32) >> 16) & 0x8000).to(uint16)
