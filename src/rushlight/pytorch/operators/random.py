"""Random numbers, from our generator. `interpreter.is_random` tells which nodes draw them."""

from __future__ import annotations

from typing import Any

from rushlight import functions
from rushlight.core import dtypes
from rushlight.functions.networks.dropouts import draw, drop
from rushlight.functions.randomness import random, sampling
from rushlight.pytorch.registry import Deferred, operator, same_as_aten
from rushlight.tensors.promotion import fractional, widen
from rushlight.tensors.tensor import Tensor

same_as_aten(sampling, "multinomial")
same_as_aten(random, "rand rand_like randn randn_like randperm")
same_as_aten(random, "bernoulli", "default p")
same_as_aten(random, "randint", "default low")
same_as_aten(random, "randint_like", "default low_dtype")
same_as_aten(random, "normal", "Tensor_Tensor Tensor_float float_Tensor float_float")


@operator("aten.bernoulli.Tensor")
def bernoulli(x: Tensor, p: Tensor, *, generator: None = None) -> Tensor:
    return x.new_zeros(x.shape).bernoulli_(p)


@operator("aten.uniform.default")
def uniform(x: Tensor, low: float, high: float, **options: Any) -> Tensor:
    return x.new_zeros(x.shape).uniform_(low, high)


@operator("aten.normal_functional.default")
def normal(x: Tensor, mean: float, deviation: float, **options: Any) -> Tensor:
    return x.new_zeros(x.shape).normal_(mean, deviation)


@operator("aten.exponential.default")
def exponential(x: Tensor, rate: float, **options: Any) -> Tensor:
    return x.new_zeros(x.shape).exponential_(rate)


@operator("aten.native_dropout.default")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Deferred]:
    if train is False:
        return x.clone(), lambda: functions.ones_like(x, dtype=dtypes.bool)
    draws = draw(x.shape, x.device)
    return drop(x, draws, p=p), lambda: draws >= p


@operator("aten.native_dropout_backward.default")
def dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    grad = fractional(grad)
    wide = widen(grad)
    return (wide * (mask.to(wide.dtype) * scale)).to(grad.dtype)
