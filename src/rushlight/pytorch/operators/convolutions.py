"""Convolutions, transposed or not, over any number of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.functions import convolve
from rushlight.functions.arguments.normal_forms import per_axis
from rushlight.functions.spatial.transposed_convolutions import convolve_transposed
from rushlight.pytorch.operators.gradients import pull_back
from rushlight.pytorch.registry import Deferred, operator
from rushlight.tensors.tensor import Tensor


@operator("aten.convolution.default")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    amounts = per_axis("padding", padding, rank)
    geometry: dict[str, Any] = {
        "strides": per_axis("stride", stride, rank),
        "before": amounts,
        "after": amounts,
        "dilations": per_axis("dilation", dilation, rank),
        "groups": int(groups),
    }
    if not transposed:
        return convolve(x, weight, bias, **geometry)
    extras = per_axis("output_padding", output_padding, rank)
    return convolve_transposed(x, weight, bias, output_padding=extras, **geometry)


@operator("aten.convolution_backward.default")
def convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Sequence[int] | None, *settings: Any
) -> tuple[Deferred | None, ...]:
    *geometry, mask = settings
    gradients: list[Deferred] = [
        lambda: pull_back(lambda x: convolution(x, weight, None, *geometry), grad, x)[0],
        lambda: pull_back(lambda weight: convolution(x, weight, None, *geometry), grad, weight)[0],
        lambda: grad.sum((0, *range(2, grad.ndim))),
    ]
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(gradients, mask))
