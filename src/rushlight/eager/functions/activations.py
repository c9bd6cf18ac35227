"""Activation functions. Narrow floats are computed in float32 and rounded once."""

from __future__ import annotations

import math

from rushlight import primitives
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import DTypeError
from rushlight.eager.dispatch import apply, composition
from rushlight.eager.functions.arguments import axes_of
from rushlight.eager.functions.arithmetic import erf, exp, expm1, log, log1p, reciprocal, tanh
from rushlight.eager.functions.comparison import clamp, maximum, where
from rushlight.eager.promotion import cast, floating, require_floating, widen
from rushlight.eager.tensor import Tensor


def _widened(name: str, x: Tensor) -> Tensor:
    require_floating(name, x)
    return widen(x)


@composition
def _relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def relu(input: Tensor) -> Tensor:
    """`max(input, 0)`."""
    if input.dtype is dtypes.bool:
        raise DTypeError("relu is not defined for bool")
    return _relu(input)


@composition
def _leaky_relu(x: Tensor, *, negative_slope: float) -> Tensor:
    require_floating("leaky_relu", x)
    return where(x > 0, x, x * negative_slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _leaky_relu(input, negative_slope=negative_slope)


@composition
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    wide = _widened("elu", x)
    return cast(where(wide > 0, wide, expm1(wide) * alpha), x.dtype)


def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _elu(input, alpha=alpha)


@composition
def _gelu(x: Tensor, *, approximate: str) -> Tensor:
    wide = _widened("gelu", x)
    if approximate == "tanh":
        curve = tanh((wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = erf(wide * math.sqrt(0.5))
    return cast(wide * 0.5 * (curve + 1), x.dtype)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it, exactly or by the `"tanh"` approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    return _gelu(input, approximate=approximate)


@composition
def _sigmoid(x: Tensor) -> Tensor:
    return cast(reciprocal(exp(-widen(x)) + 1), x.dtype)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return _sigmoid(cast(input, floating(input.dtype)))


def silu(input: Tensor) -> Tensor:
    """`input * sigmoid(input)`."""
    wide = _widened("silu", input)
    return cast(wide * sigmoid(wide), input.dtype)


@composition
def _hardsigmoid(x: Tensor) -> Tensor:
    return cast(clamp(_widened("hardsigmoid", x) + 3, 0, 6) / 6, x.dtype)


def hardsigmoid(input: Tensor) -> Tensor:
    """`clamp(input + 3, 0, 6) / 6`."""
    return _hardsigmoid(input)


@composition
def _hardswish(x: Tensor) -> Tensor:
    wide = _widened("hardswish", x)
    return cast(wide * hardsigmoid(wide), x.dtype)


def hardswish(input: Tensor) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _hardswish(input)


@composition
def _softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    wide = _widened("softplus", x)
    scaled = wide * beta
    return cast(where(scaled > threshold, wide, log1p(exp(scaled)) / beta), x.dtype)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` passes `threshold`."""
    return _softplus(input, beta=beta, threshold=threshold)


def _below_peak(name: str, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    wide = _widened(name, x)
    return wide - apply(primitives.reduce_max, wide, axes=axes)


@composition
def _softmax(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    weights = exp(_below_peak("softmax", x, axes))
    return cast(weights * reciprocal(apply(primitives.reduce_sum, weights, axes=axes)), x.dtype)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along an axis."""
    return _softmax(cast(input, dtype or input.dtype), axes=axes_of((dim,), input.ndim))


@composition
def _log_softmax(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    shifted = _below_peak("log_softmax", x, axes)
    return cast(shifted - log(apply(primitives.reduce_sum, exp(shifted), axes=axes)), x.dtype)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, accurate where that would underflow."""
    return _log_softmax(cast(input, dtype or input.dtype), axes=axes_of((dim,), input.ndim))
