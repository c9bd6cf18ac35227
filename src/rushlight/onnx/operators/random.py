"""Operators that draw random numbers. A node with a `seed` has a stream of its own, which calls advance."""

from __future__ import annotations

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Shape
from rushlight.functions.randomness import random
from rushlight.onnx.element_types import dtype_of
from rushlight.onnx.operators.arguments import scalar, single
from rushlight.onnx.registry import Context, Setting, Sizes, operator
from rushlight.tensors.tensor import Tensor


def _unit(shape: Shape, dtype: DType, context: Context) -> Tensor:
    return random.rand(shape, generator=context.generator, dtype=dtype, device=context.device)


def _uniform(shape: Shape, dtype: DType, low: float, high: float, context: Context) -> Tensor:
    blank = functions.empty(shape, dtype=dtype, device=context.device)
    return random.uniform_(blank, low, high, generator=context.generator)


def _normal(shape: Shape, dtype: DType, mean: float, scale: float, context: Context) -> Tensor:
    return random.normal(mean, scale, shape, generator=context.generator, dtype=dtype, device=context.device)


def _dtype_or_like(number: int | None, x: Tensor) -> DType:
    return x.dtype if number is None else dtype_of(number)


@operator("RandomUniform", since=1)
def random_uniform(
    *,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: tuple[int, ...],
    context: Context,
) -> Tensor:
    return _uniform(shape, dtype_of(dtype), low, high, context)


@operator("RandomUniformLike", since=1)
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    context: Context,
) -> Tensor:
    return _uniform(x.shape, _dtype_or_like(dtype, x), low, high, context)


@operator("RandomNormal", since=1)
def random_normal(
    *,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: tuple[int, ...],
    context: Context,
) -> Tensor:
    return _normal(shape, dtype_of(dtype), mean, scale, context)


@operator("RandomNormalLike", since=1)
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    context: Context,
) -> Tensor:
    return _normal(x.shape, _dtype_or_like(dtype, x), mean, scale, context)


@operator("Bernoulli", since=15)
def bernoulli(p: Tensor, *, dtype: int | None = None, seed: float | None = None, context: Context) -> Tensor:
    """As in the specification's own body, a probability outside 0 to 1 counts as the nearer end."""
    return random.bernoulli(p.clamp(0, 1), generator=context.generator).to(_dtype_or_like(dtype, p))


@operator("Multinomial", since=7)
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, context: Context
) -> Tensor:
    """Each sample is the first class whose running probability passes a uniform draw."""
    if logits.ndim != 2 or logits.shape[1] == 0:
        raise ShapeError(f"Multinomial needs a row of classes for each sample, got shape {logits.shape}")
    running = logits.detach().softmax(1, dtypes.float64).cumsum(1)
    draws = _unit((logits.shape[0], sample_size), dtypes.float64, context) * running[:, -1:]
    return (running[:, None, :-1] <= draws[:, :, None]).sum(2).to(dtype_of(dtype))


def _keep_everything(x: Tensor, mask_dtype: DType, context: Context) -> tuple[Tensor, ...]:
    return (x,) if context.output_count == 1 else (x, functions.ones_like(x, dtype=mask_dtype))


@operator("Dropout", since=7)
def dropout_with_float_mask(x: Tensor, *, ratio: float = 0.5, context: Context) -> tuple[Tensor, ...]:
    return _keep_everything(x, x.dtype, context)


@operator("Dropout", since=10)
def dropout_for_inference(x: Tensor, *, ratio: float = 0.5, context: Context) -> tuple[Tensor, ...]:
    return _keep_everything(x, dtypes.bool, context)


@operator("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Setting | None = None,
    training_mode: Sizes | None = None,
    *,
    seed: int | None = None,
    context: Context,
) -> tuple[Tensor, ...]:
    if training_mode is None or not single("training_mode", training_mode):
        return _keep_everything(x, dtypes.bool, context)
    working = dtypes.float64 if x.dtype is dtypes.float64 else dtypes.float32
    share = 0.5 if ratio is None else scalar("ratio", ratio.detach()).to(working)
    kept = _unit(x.shape, dtypes.float32, context) >= share
    return (x.to(working) * kept / (1 - share)).to(x.dtype), kept
