"""Comparisons, logic and bits."""

from __future__ import annotations

import math

from rushlight import functions
from rushlight.core import dtypes
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.arithmetic import binary, unary
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

binary("Equal", functions.eq, since=7)
binary("Less", functions.lt, since=7)
binary("LessOrEqual", functions.le, since=12)
binary("Greater", functions.gt, since=7)
binary("GreaterOrEqual", functions.ge, since=12)
unary("IsNaN", functions.isnan, since=9)

unary("Not", functions.logical_not, since=1)
binary("And", functions.logical_and, since=7)
binary("Or", functions.logical_or, since=7)
binary("Xor", functions.logical_xor, since=7)

unary("BitwiseNot", functions.bitwise_not, since=18)
binary("BitwiseAnd", functions.bitwise_and, since=18)
binary("BitwiseOr", functions.bitwise_or, since=18)
binary("BitwiseXor", functions.bitwise_xor, since=18)


@operator("BitShift", since=11)
def bit_shift(x: Tensor, counts: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": functions.bitwise_left_shift, "RIGHT": functions.bitwise_right_shift}
    return choose("direction", direction, shifts)(x, counts)


@operator("IsInf", since=10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = x.float() if x.dtype.storage_only else x
    if detect_negative and detect_positive:
        return functions.isinf(x)
    if detect_negative or detect_positive:
        return x == (math.inf if detect_positive else -math.inf)
    return functions.zeros_like(x, dtype=dtypes.bool)


@operator("Where", since=9)
def where(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return functions.where(condition, chosen, other)
