"""What the operators of the com.microsoft domain share."""

from __future__ import annotations

import functools

from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.core.sizes import Size
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

microsoft = functools.partial(operator, since=1, domain="com.microsoft")


def refuse(name: str, **arguments: Tensor | int | None) -> None:
    """Refuse any of these inputs that is given, and any of these flags that is set."""
    for argument, value in arguments.items():
        if isinstance(value, Tensor) or value:
            raise UnsupportedError(f"{name} with {argument} is not supported")


def need_axes(name: str, x: Tensor, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise ShapeError(f"{name} must have {' or '.join(map(str, ranks))} axes, got shape {x.shape}")


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    if bias.shape != x.shape[-1:]:
        raise ShapeError(f"a bias of shape {bias.shape} does not fit the last axis of shape {x.shape}")
    return x + bias


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """(batch, length, heads * features) as (batch, heads, length, features)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads != 0:
        raise ShapeError(f"shape {x.shape} is not (batch, length, a multiple of {heads} heads)")
    batch, length, width = x.shape
    return x.reshape((batch, length, heads, width // heads)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, features = x.shape
    return x.transpose(1, 2).reshape((batch, length, heads * features))
