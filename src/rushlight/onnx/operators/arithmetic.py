"""Arithmetic and mathematical functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.errors import ShapeError
from rushlight.functions import control
from rushlight.onnx.operators.arguments import scalar
from rushlight.onnx.registry import operator
from rushlight.tensors.autograd.function import Function, once_differentiable
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor


def unary(name: str, function: Callable[[Tensor], Tensor], *, since: int) -> None:
    """Register an operator that is a tensor function under another name."""
    operator(name, since=since)(lambda x: function(x))


def binary(name: str, function: Callable[[Tensor, Tensor], Tensor], *, since: int) -> None:
    operator(name, since=since)(lambda a, b: function(a, b))


def _variadic(name: str, function: Callable[[Tensor, Tensor], Tensor], *, since: int) -> None:
    operator(name, since=since)(lambda first, *rest: functools.reduce(function, rest, first))


unary("Abs", functions.abs, since=6)
unary("Neg", functions.neg, since=6)
unary("Reciprocal", functions.reciprocal, since=6)
unary("Sqrt", functions.sqrt, since=6)
unary("Floor", functions.floor, since=6)
unary("Ceil", functions.ceil, since=6)
unary("Round", functions.round, since=11)
unary("Exp", functions.exp, since=6)
unary("Expm1", functions.expm1, since=29)
unary("Log", functions.log, since=6)
unary("Log1p", functions.log1p, since=29)
unary("Sin", functions.sin, since=7)
unary("Cos", functions.cos, since=7)
unary("Tan", functions.tan, since=7)
unary("Asin", functions.asin, since=7)
unary("Acos", functions.acos, since=7)
unary("Atan", functions.atan, since=7)
unary("Sinh", functions.sinh, since=9)
unary("Cosh", functions.cosh, since=9)
unary("Tanh", functions.tanh, since=6)
unary("Asinh", functions.asinh, since=9)
unary("Acosh", functions.acosh, since=9)
unary("Atanh", functions.atanh, since=9)

binary("Add", functions.add, since=7)
binary("Sub", functions.sub, since=7)
binary("Mul", functions.mul, since=7)

_variadic("Sum", functions.add, since=6)
_variadic("Max", functions.maximum, since=6)
_variadic("Min", functions.minimum, since=6)


@operator("Erf", since=9)
def erf(x: Tensor) -> Tensor:
    return functions.erf(x).to(x.dtype)


@operator("Sign", since=9)
def sign(x: Tensor) -> Tensor:
    """NaN stays NaN, where PyTorch gives 0."""
    return functions.where(x != x, x, functions.sign(x)) if x.dtype.is_floating_point else functions.sign(x)


@operator("Mean", since=6)
def mean(first: Tensor, *rest: Tensor) -> Tensor:
    return functools.reduce(functions.add, rest, first) / (1 + len(rest))


@operator("Div", since=7)
def div(a: Tensor, b: Tensor) -> Tensor:
    """Integers divide exactly, rounding towards zero."""
    return functions.div(a, b, rounding_mode="trunc" if a.dtype.is_integer else None)


@operator("Mod", since=10)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod:
        return functions.fmod(a, b)
    rest = functions.remainder(a, b)
    # Even a zero has the sign of the divisor, where PyTorch leaves it that of the dividend.
    return functions.copysign(rest, b) if a.dtype.is_floating_point else rest


@operator("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """The function body would round both attributes for an integer input."""
    wide = x.to(dtypes.float64) if x.dtype.is_integer else x
    inner = functions.where(wide > lambd, wide - bias, 0.0)
    return functions.where(wide < -lambd, wide + bias, inner).to(x.dtype)


@operator("Pow", since=7)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The two dtypes may differ. The result has that of the base."""
    if exponent.dtype is base.dtype:
        return functions.pow(base, exponent)
    if base.dtype.is_integer:
        working = dtypes.int64 if exponent.dtype.is_integer else dtypes.float64
    else:
        working = base.dtype if base.dtype.bits >= 32 else dtypes.float32
    return functions.pow(base.to(working), exponent.to(working)).to(base.dtype)


@operator("Clip", since=6)
def clip_by_attributes(
    x: Tensor, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Tensor:
    """The bounds may lie past the range of float16, as their defaults do."""
    return functions.clamp(widen(x), min, max).to(x.dtype)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """If the bounds cross, the upper one wins."""
    if low is not None:
        x = functions.maximum(x, scalar("min", low))
    return x if high is None else functions.minimum(x, scalar("max", high))


@operator("Det", since=11)
def determinant(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"Det needs square matrices, got shape {x.shape}")
    return _Determinant.apply(x.to(dtypes.float64)).to(x.dtype)


class _Determinant(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        types = [(x.shape[:-2], x.dtype)]
        return control.call_on_host("Det", lambda array: [np.asarray(np.linalg.det(array))], [x], types)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        (cofactors,) = control.call_on_host("Det's gradient", _cofactors, [x], [(x.shape, x.dtype)])
        return grad[..., None, None] * cofactors


def _cofactors(matrices: Array) -> list[Array]:
    """From singular values rather than the inverse, so that singular matrices have them too."""
    is_finite = np.isfinite(matrices).all((-2, -1), keepdims=True)
    left, values, right = np.linalg.svd(np.where(is_finite, matrices, 0))
    others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    sign = np.linalg.det(left @ right)[..., None, None]
    return [np.where(is_finite, sign * (left * others[..., None, :]) @ right, np.nan)]
