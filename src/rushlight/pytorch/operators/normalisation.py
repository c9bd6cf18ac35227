"""Layer, group, batch and RMS normalisation. Each backward operator reads the statistics that were saved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node

from rushlight import functions
from rushlight.core.sizes import Size
from rushlight.functions.networks import normalisation
from rushlight.pytorch.dtypes import DTYPES
from rushlight.pytorch.operators.gradients import wanted
from rushlight.pytorch.registry import Deferred, operator, same_as_aten
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

Gradients = tuple[Tensor | None, ...]

same_as_aten(normalisation, "rms_norm")


def _statistics(node: Node, *formulas: Callable[[], Tensor]) -> list[Deferred]:
    """Return the second and third results, whose dtypes depend on which of PyTorch's kernels would run."""

    def statistic(formula: Callable[[], Tensor], example: Any) -> Deferred:
        return lambda: formula().detach().to(DTYPES[example.dtype])

    return [statistic(formula, example) for formula, example in zip(formulas, node.meta["val"][1:])]


def _row_statistics(
    node: Node, x: Tensor, axes: tuple[int, ...], eps: float, keepdim: bool
) -> list[Deferred]:
    """Return the mean and the reciprocal deviation, in the norm's own spelling so that they are shared."""

    def scale() -> Tensor:
        centred = widen(x) - widen(x).mean(axes, True)
        return ((centred * centred).mean(axes, keepdim) + eps).rsqrt()

    return _statistics(node, lambda: widen(x).mean(axes, keepdim), scale)


@operator("aten.native_layer_norm.default")
def layer_norm(
    x: Tensor, shape: Sequence[Size], weight: Tensor | None, bias: Tensor | None, eps: float, *, node: Node
) -> tuple[Tensor | Deferred, ...]:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return normalisation.layer_norm(x, shape, weight, bias, eps), *_row_statistics(node, x, axes, eps, True)


@operator("aten.native_layer_norm_backward.default")
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[Size],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Sequence[bool],
) -> Gradients:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return wanted(
        normalisation.layer_norm_gradients(grad, x, widen(mean), widen(rstd), weight, bias, axes), mask
    )


def _grouped(x: Tensor, groups: int) -> Tensor:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


@operator("aten.native_group_norm.default")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    places: Size,
    groups: int,
    eps: float,
    *,
    node: Node,
) -> tuple[Tensor | Deferred, ...]:
    statistics = _row_statistics(node, _grouped(widen(x), groups), tuple(range(2, x.ndim + 1)), eps, False)
    return normalisation.group_norm(x, groups, weight, bias, eps), *statistics


@operator("aten.native_group_norm_backward.default")
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    batch: Size,
    channels: Size,
    places: Size,
    groups: int,
    mask: Sequence[bool],
) -> Gradients:
    rows, slopes = (_grouped(widen(each), groups) for each in (x, grad))
    centre, scale = (widen(each).reshape(batch, groups, *[1] * (x.ndim - 1)) for each in (mean, rstd))
    weighted = (
        slopes if weight is None else slopes * widen(weight).reshape(*rows.shape[1:3], *[1] * (x.ndim - 2))
    )
    axes, others = tuple(range(2, rows.ndim)), (0, *range(3, rows.ndim))
    slope: Any = normalisation.layer_norm_gradients(weighted, rows, centre, scale, None, None, axes)[0]
    dtype = x.dtype if weight is None else weight.dtype
    totals = [
        each.sum(others).reshape(channels).to(dtype) for each in (slopes * ((rows - centre) * scale), slopes)
    ]
    return wanted([slope.reshape(x.shape).to(x.dtype), *totals], mask)


@operator("aten._native_batch_norm_legit_functional.default")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    *,
    node: Node,
) -> tuple[Tensor | Deferred | None, ...]:
    """Return the result, the batch's mean and reciprocal deviation, and the new running statistics."""
    mean, variance = (None if each is None else each.detach().clone() for each in (running_mean, running_var))
    if not training:
        return (
            *batch_norm_no_training(x, weight, bias, mean, variance, momentum, eps, node=node),
            mean,
            variance,
        )
    result, centre, spread = normalisation.normalise_batch(x, mean, variance, weight, bias, momentum, eps)
    return (
        result,
        *_statistics(node, centre.flatten, lambda: (spread.flatten() + eps).rsqrt()),
        mean,
        variance,
    )


@operator("aten._native_batch_norm_legit.no_stats")
def batch_norm_no_statistics(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    *,
    node: Node,
) -> tuple[Tensor | Deferred | None, ...]:
    return batch_norm(x, weight, bias, None, None, training, momentum, eps, node=node)[:3]


@operator("aten._native_batch_norm_legit_no_training.default")
def batch_norm_no_training(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    *,
    node: Node,
) -> tuple[Tensor | Deferred, ...]:
    result = normalisation.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    return result, *_statistics(node, lambda: x.new_zeros(0), lambda: x.new_zeros(0))


@operator("aten.native_batch_norm_backward.default")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    rstd: Tensor,
    training: bool,
    eps: float,
    mask: Sequence[bool],
) -> Gradients:
    if not training:
        mean, rstd = running_mean, functions.rsqrt(widen(running_var) + eps)
    centre, scale = (widen(each).reshape(1, x.shape[1], *[1] * (x.ndim - 2)) for each in (mean, rstd))
    slope, *totals = normalisation.batch_norm_gradients(grad, x, centre, scale, weight)
    if not training:  # The statistics are constants.
        slope = widen(grad) * (scale if weight is None else scale * weight.reshape(scale.shape))
    dtype = x.dtype if weight is None else weight.dtype
    return wanted([slope.to(x.dtype), *(total.flatten().to(dtype) for total in totals)], mask)
