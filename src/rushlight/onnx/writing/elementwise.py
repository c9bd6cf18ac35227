"""The elementwise primitives."""

from __future__ import annotations

import functools
import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.onnx.writing.rules import PRIMITIVES, primitive
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value, element_type

_OPERATORS = {
    **{name: name.title() for name in ("floor", "ceil", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos")},
    **{"negative": "Neg", "absolute": "Abs", "rint": "Round", "add": "Add", "subtract": "Sub"},
    **{"multiply": "Mul", "divide": "Div", "quotient": "Div", "maximum": "Max", "minimum": "Min"},
    **{"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "where": "Where"},
    **{"invert": "BitwiseNot", "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr"},
    "bitwise_xor": "BitwiseXor",
}
_FOR_BOOL = {
    **{"Max": "Or", "Min": "And", "BitwiseNot": "Not"},
    **{"BitwiseAnd": "And", "BitwiseOr": "Or", "BitwiseXor": "Xor"},
}


def _plain(operator: str, build: Shaper, *operands: Value) -> Value:
    return build(
        _FOR_BOOL.get(operator, operator) if operands[0].dtype is dtypes.bool else operator, *operands
    )


PRIMITIVES.update({name: functools.partial(_plain, operator) for name, operator in _OPERATORS.items()})


@primitive("check")  # ONNX has no assertion, and no output reads this.
@primitive("barrier")
@primitive("copy")
def _copy(build: Shaper, x: Value, **_: Any) -> Value:
    return x


@primitive("cast")
def _cast(build: Shaper, x: Value, *, dtype: DType) -> Value:
    return build.cast(x, dtype)


@primitive("bitcast")
@primitive("reinterpret")
def _bitcast(build: Shaper, x: Value, *, dtype: DType) -> Value:
    if x.dtype is dtype or (x.dtype.is_integer and dtype.is_integer and x.dtype.bits == dtype.bits):
        return build.cast(x, dtype)
    if x.dtype.bits != dtype.bits:
        return build.refuse(f"ONNX cannot read the bytes of {x.dtype.name} as {dtype.name}", dtype)
    return build("BitCast", x, dtype=dtype, to=element_type(dtype))


@primitive("trunc")
def _trunc(build: Shaper, x: Value) -> Value:
    return build("Where", build("Less", x, 0), build("Ceil", x), build("Floor", x))


@primitive("expm1")
def _expm1(build: Shaper, x: Value) -> Value:
    if build.opset >= 29:
        return build("Expm1", x)
    # tanh(x / 2) = (e^x - 1) / (e^x + 1), and nothing cancels.
    return build("Mul", build("Tanh", build("Mul", x, 0.5)), build("Add", build("Exp", x), 1))


@primitive("log1p")
def _log1p(build: Shaper, x: Value) -> Value:
    if build.opset >= 29:
        return build("Log1p", x)
    # The quotient makes up for the rounding of the sum.
    total = build("Add", x, 1)
    corrected = build("Mul", build("Log", total), build("Div", x, build("Sub", total, 1)))
    return build("Where", build("Or", build("Equal", total, 1), build("Equal", x, math.inf)), x, corrected)


@primitive("remainder")
def _remainder(build: Shaper, x: Value, y: Value) -> Value:
    if x.dtype.is_floating_point:
        return build("Mod", x, y, fmod=1)
    # ONNX Runtime's `fmod` takes integers through float64.
    return build("Sub", x, build("Mul", build("Div", x, y), y))


@primitive("power")
def _power(build: Shaper, base: Value, exponent: Value) -> Value:
    """Runtimes take an integer Pow through float64, so it is written as repeated squaring."""
    if not base.dtype.is_integer:
        return build("Pow", base, exponent)
    known = exponent.array if exponent.is_constant else None
    steps = base.dtype.bits if known is None else max(int(known.max(initial=0)).bit_length(), 1)
    result, square, rest = build.constant(1, base.dtype), base, exponent
    for _ in range(steps):
        result = build(
            "Where", build("Equal", build("Mod", rest, 2), 0), result, build("Mul", result, square)
        )
        square, rest = build("Mul", square, square), build("Div", rest, 2)
    if not base.dtype.is_signed:
        return result
    # A negative power truncates to 0, unless the base is 1 or -1.
    unit = build("Where", build("Equal", build("Mod", exponent, 2), 0), 1, base)
    reciprocal = build("Where", build("Equal", build("Abs", base), 1), unit, 0)
    return build("Where", build("Less", exponent, 0), reciprocal, result)


def is_negative(build: Shaper, x: Value) -> Value:
    """The sign bit of any float but NaN. The reciprocal tells the zeros apart."""
    return build("Or", build("Less", x, 0), build("Less", build("Reciprocal", x), 0))


@primitive("atan2")
def _atan2(build: Shaper, y: Value, x: Value) -> Value:
    rise, run = build("Abs", y), build("Abs", x)
    # Equal magnitudes may be two zeros or two infinities, which cannot be divided.
    slope = build("Where", build("Equal", rise, run), build("Sign", rise), build("Div", rise, run))
    acute = build("Atan", slope)
    angle = build("Where", is_negative(build, x), build("Sub", math.pi, acute), acute)
    return build("Where", is_negative(build, y), build("Neg", angle), angle)


def _shifted(build: Shaper, x: Value, count: Value, direction: str) -> Value:
    """BitShift takes only unsigned types, and does not say what a count past the width gives."""
    unsigned = dtypes.named(f"uint{x.dtype.bits}")
    count = build.cast(count, unsigned)
    shifted = build.cast(build("BitShift", build.cast(x, unsigned), count, direction=direction), x.dtype)
    return build("Where", build("Less", count, x.dtype.bits), shifted, 0)


@primitive("shift_left")
def _shift_left(build: Shaper, x: Value, count: Value) -> Value:
    return _shifted(build, x, count, "LEFT")


@primitive("shift_right")
def _shift_right(build: Shaper, x: Value, count: Value) -> Value:
    if not x.dtype.is_signed:
        return _shifted(build, x, count, "RIGHT")
    # A negative number is shifted as its complement, -1 - x.
    negative = build("Less", x, 0)
    shifted = _shifted(build, build("Where", negative, build("Sub", -1, x), x), count, "RIGHT")
    return build("Where", negative, build("Sub", -1, shifted), shifted)
