"""Transposed convolutions. The weight is (input channels, output channels / groups, *window)."""

from __future__ import annotations

from typing import Any

from rushlight.core.errors import ShapeError
from rushlight.functions.arguments.normal_forms import PerAxis, Sizes, per_axis, sizes_of
from rushlight.functions.shaping.shapes import squeeze, unsqueeze
from rushlight.functions.spatial.convolutions import with_bias
from rushlight.primitives import adjoints
from rushlight.primitives.primitive import common_dtype
from rushlight.tensors.autocasting import autocasts, to_narrow
from rushlight.tensors.autograd.old_values import keeps_old_values
from rushlight.tensors.dispatch import composition
from rushlight.tensors.promotion import cast, widen
from rushlight.tensors.tensor import Tensor


@composition
def _transposed_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, **geometry: Any) -> Tensor:
    dtype = common_dtype("a transposed convolution", x, weight, *([] if bias is None else [bias]))
    result = with_bias(adjoints.transposed_convolution(widen(x), widen(weight), **geometry), bias)
    return cast(result, dtype).contiguous()


def convolve_transposed(x: Tensor, weight: Tensor, bias: Tensor | None, **geometry: Any) -> Tensor:
    """The form for any number of axes, with the keywords of `adjoints.transposed_convolution`."""
    return _transposed_convolution(x, weight, bias, **geometry)


@keeps_old_values
def _conv_transpose(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: Sizes,
    groups: int,
    dilation: PerAxis,
) -> Tensor:
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    amounts, extras = per_axis("padding", padding, rank), sizes_of((output_padding,))
    extras = extras * rank if len(extras) == 1 else extras
    if len(extras) != rank or any(extra >= max(steps) for extra, *steps in zip(extras, strides, dilations)):
        raise ShapeError(
            f"output_padding {output_padding} must be below the stride {strides} or the dilation {dilations}"
        )
    is_batched = x.ndim != rank + 1
    result = _transposed_convolution(
        x if is_batched else unsqueeze(x, 0),
        weight,
        bias,
        strides=strides,
        before=amounts,
        after=amounts,
        output_padding=extras,
        dilations=dilations,
        groups=groups,
    )
    return result if is_batched else squeeze(result, 0)


@autocasts(cpu=to_narrow, cuda=to_narrow)
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv1d`. `padding` is cut from both ends, and `output_padding` added to the last."""
    return _conv_transpose(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@autocasts(cpu=to_narrow, cuda=to_narrow)
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv2d`. `padding` is cut from both ends, and `output_padding` added to the last."""
    return _conv_transpose(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@autocasts(cpu=to_narrow, cuda=to_narrow)
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv3d`. `padding` is cut from both ends, and `output_padding` added to the last."""
    return _conv_transpose(3, input, weight, bias, stride, padding, output_padding, groups, dilation)
