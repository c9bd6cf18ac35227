"""Normalisation layers. Narrow floats are computed in float32 and rounded once."""

from __future__ import annotations

import numpy as np

from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.core.sizes import Shape
from rushlight.eager.dispatch import composition
from rushlight.eager.functions.arguments import Sizes, sizes_of
from rushlight.eager.functions.arithmetic import rsqrt
from rushlight.eager.functions.reductions import mean
from rushlight.eager.functions.shapes import reshape
from rushlight.eager.promotion import cast, require_floating, widen, working_dtype
from rushlight.eager.tensor import Tensor


def _check_parameters(name: str, x: Tensor, shape: Shape, *parameters: Tensor | None) -> None:
    require_floating(name, x)
    for parameter in parameters:
        if parameter is not None and parameter.shape != shape:
            raise ShapeError(f"{name} needs parameters of shape {shape}, got {parameter.shape}")


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes, *parameters: Tensor | None) -> tuple[int, ...]:
    shape = sizes_of((normalized_shape,))
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name} over {shape} needs an input that ends in those sizes, got {x.shape}")
    _check_parameters(name, x, shape, *parameters)
    return tuple(range(x.ndim - len(shape), x.ndim))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = x * cast(weight, x.dtype)
    return x if bias is None else x + cast(bias, x.dtype)


def _unit_power(x: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    return x * rsqrt(mean(x * x, axes, True) + eps)


@composition
def _layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, axes: tuple[int, ...], eps: float
) -> Tensor:
    wide = widen(x)
    return cast(_affine(_unit_power(wide - mean(wide, axes, True), axes, eps), weight, bias), x.dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Bring the last axes to mean 0 and variance 1, then scale and shift."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    return _layer_norm(input, weight, bias, axes=axes, eps=eps)


@composition
def _rms_norm(x: Tensor, weight: Tensor | None, *, axes: tuple[int, ...], eps: float) -> Tensor:
    return cast(_affine(_unit_power(widen(x), axes, eps), weight, None), x.dtype)


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Bring the last axes to a mean square of 1, then scale. `eps` defaults to the machine epsilon."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight)
    if eps is None:
        eps = float(np.finfo(working_dtype(input.dtype).numpy).eps)
    return _rms_norm(input, weight, axes=axes, eps=eps)


@composition
def _batch_norm(
    x: Tensor, centre: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> Tensor:
    # Neither factor reads `x`, so both are worked out once, and can fold into a convolution before it.
    wide = widen(x)
    scale = _affine(rsqrt(cast(variance, wide.dtype) + eps), weight, None)
    shift = _affine(-cast(centre, wide.dtype), scale, bias)
    per_channel = (x.shape[1], *[1] * (x.ndim - 2))
    return cast(wide * reshape(scale, per_channel) + reshape(shift, per_channel), x.dtype)


def batch_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel (axis 1) by the given statistics, then scale and shift. For inference."""
    if training:
        raise UnsupportedError("batch_norm supports only training=False")
    if input.ndim < 2:
        raise ShapeError(f"batch_norm needs a batch axis and a channel axis, got shape {input.shape}")
    _check_parameters("batch_norm", input, input.shape[1:2], running_mean, running_var, weight, bias)
    return _batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
