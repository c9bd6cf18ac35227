"""Changes of dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight import functions, primitives
from rushlight.core import dtypes
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import DTypeError, InputError
from rushlight.core.limits import finfo
from rushlight.functions import control
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.registry import operator
from rushlight.tensors.dispatch import apply
from rushlight.tensors.tensor import Tensor

_UNSIGNED_ZERO = (dtypes.float8_e4m3fnuz, dtypes.float8_e5m2fnuz)
# Halfway from 448, the greatest float8_e4m3fn, to the next step. The tie goes down.
_LAST_TO_ROUND_TO_448 = 464
# What is added to a float64's significand so that it carries into the exponent when it should round up.
_CARRIES = {"up": 2**52 - 1, "nearest": 2**51, "down": 0}


@dataclass(frozen=True)
class Rounding:
    """What a cast to a float of 8 bits does with a value that the type does not hold."""

    saturate: bool = True
    #: Whether infinity saturates in the "fnuz" types too, as it does from opset 24. Before, it is NaN.
    infinity_saturates: bool = True
    #: For float8_e8m0fnu alone.
    mode: str = "up"


def convert(x: Tensor, dtype: DType, rounding: Rounding) -> Tensor:
    if x.dtype is dtypes.string and dtype is not dtypes.string:
        x = _parsed(x, dtype)
    if dtype is dtypes.string:
        return x if x.dtype is dtype else _printed(x)
    if x.dtype.is_floating_point and dtype.is_integer and dtype.storage_only:
        # The specification leaves a float out of range open. ml_dtypes, whose types these are, makes it 0.
        (lowest, highest), wide = dtypes.extremes(dtype), x.to(dtypes.float64)
        return functions.where((wide > lowest - 1) & (wide < highest + 1), wide, 0.0).to(dtype)
    if not (dtype.is_floating_point and dtype.bits == 8):
        return x.to(dtype)
    if dtype is dtypes.float8_e8m0fnu:
        return _to_power_of_two(x.to(dtypes.float64), rounding)
    wide = x if x.dtype is dtypes.float64 else x.to(dtypes.float32)
    if rounding.saturate:
        if dtype in _UNSIGNED_ZERO and not rounding.infinity_saturates:
            wide = functions.where(functions.isinf(wide), math.nan, wide)
        wide = functions.clamp(wide, finfo(dtype).min, finfo(dtype).max)
    elif dtype is dtypes.float8_e4m3fn:  # The one type in which `to` saturates, as PyTorch's does.
        signed_nan = functions.copysign(functions.full_like(wide, math.nan), wide)
        wide = functions.where(functions.abs(wide) > _LAST_TO_ROUND_TO_448, signed_nan, wide)
    return wide.to(dtype)


def _to_power_of_two(x: Tensor, rounding: Rounding) -> Tensor:
    """The specification leaves negative values open. We take their magnitude."""
    magnitude = functions.abs(x.detach())
    bounded = functions.clamp(magnitude, 2.0**-127, 2.0**127)
    bits = apply(primitives.bitcast, bounded, dtype=dtypes.int64)
    biased = ((bits + choose("round_mode", rounding.mode, _CARRIES)) >> 52) - 1023 + 127
    codes = functions.where(bounded == (bounded if rounding.saturate else magnitude), biased, 255)
    return apply(primitives.bitcast, codes.to(dtypes.uint8), dtype=dtypes.float8_e8m0fnu)


def _parsed(x: Tensor, target: DType) -> Tensor:
    """The numbers that strings spell, in a dtype of 64 bits. Integers do not pass through a float."""
    dtype = dtypes.uint64 if target.is_integer else dtypes.float64

    def number(text: str) -> float:
        try:
            if not target.is_integer:
                return float(text)
            return (int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))) % 2**64
        except (ValueError, OverflowError):
            raise InputError(f"the string {text!r} cannot be cast to {target.name}") from None

    def parse(texts: Array) -> list[Array]:
        return [np.array([number(text) for text in texts.flat], dtype.numpy).reshape(texts.shape)]

    return control.call_on_host("Cast from string", parse, [x], [(x.shape, dtype)])[0]


def _printed(x: Tensor) -> Tensor:
    return control.call_on_host("Cast to string", _print, [x], [(x.shape, dtypes.string)])[0]


def _print(values: Array) -> list[Array]:
    """Floats get the fewest digits that give them back, with no exponent."""

    def text(value: Any) -> str:
        if not dtype.is_floating_point:
            return str(int(value))
        if math.isfinite(value):
            return np.format_float_positional(value, trim="-")
        return "NaN" if math.isnan(value) else "INF" if value > 0 else "-INF"

    dtype = dtypes.from_numpy(values.dtype)
    if dtype.is_floating_point and dtype.bits < 32:
        values = values.astype(np.float32)
    return [np.array([text(value) for value in values.flat], object).reshape(values.shape)]


def _cast_operators(cast_since: int, like_since: int, *, infinity_saturates: bool) -> None:
    @operator("Cast", since=cast_since)
    def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
        return convert(x, dtype_of(to), Rounding(bool(saturate), infinity_saturates, round_mode))

    @operator("CastLike", since=like_since)
    def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
        return convert(x, target.dtype, Rounding(bool(saturate), infinity_saturates, round_mode))


_cast_operators(6, 15, infinity_saturates=False)
_cast_operators(24, 24, infinity_saturates=True)


@operator("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if dtype.bits != x.dtype.bits or dtypes.string in (dtype, x.dtype):
        raise DTypeError(f"BitCast needs numbers of one width, got {x.dtype.name} and {dtype.name}")
    source = x.to(dtypes.uint8) if x.dtype is dtypes.bool else x
    return apply(primitives.bitcast, source, dtype=dtypes.uint8 if dtype is dtypes.bool else dtype).to(dtype)
