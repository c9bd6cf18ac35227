"""Operators that slide a window over (batch, channels, *extents): convolution and pools."""

from __future__ import annotations

from typing import Any

from rushlight.core import sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.core.sizes import Shape
from rushlight.eager import functions
from rushlight.eager.tensor import Tensor
from rushlight.onnx.operators.arguments import choose, need_rank
from rushlight.onnx.registry import operator

_Integers = tuple[int, ...]

# For each `auto_pad` that keeps the size, whether the odd element of padding goes before the data.
_AUTO_PADS = {"NOTSET": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}


def _geometry(
    x: Tensor, window: Shape, auto_pad: str, pads: _Integers, strides: _Integers, dilations: _Integers
) -> dict[str, Any]:
    """The strides, dilations and padding of each axis, as the tensor functions take them."""
    rank = len(window)
    if rank < 1 or x.ndim != rank + 2:
        raise ShapeError(f"a window of shape {window} does not slide over an input of shape {x.shape}")
    pads, strides, dilations = pads or (0,) * 2 * rank, strides or (1,) * rank, dilations or (1,) * rank
    if (len(pads), len(strides), len(dilations)) != (2 * rank, rank, rank) or min(strides + dilations) < 1:
        raise ModelError(f"pads {pads}, strides {strides} and dilations {dilations} do not fit {rank} axes")
    if auto_pad != "NOTSET" and any(pads):
        raise ModelError(f"pads {pads} cannot be given together with auto_pad {auto_pad}")
    before: Shape = pads[:rank]
    after: Shape = pads[rank:]
    if (odd_before := choose("auto_pad", auto_pad, _AUTO_PADS)) is not None:
        # There are ceil(extent / stride) windows, and the last starts on a multiple of the stride.
        totals = [
            sizes.maximum((extent - 1) // stride * stride + (size - 1) * dilation + 1 - extent, 0)
            for extent, size, stride, dilation in zip(x.shape[2:], window, strides, dilations)
        ]
        before = tuple((total + odd_before) // 2 for total in totals)
        after = tuple((total + 1 - odd_before) // 2 for total in totals)
    return {"strides": strides, "before": before, "after": after, "dilations": dilations}


@operator("Conv", since=1)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Integers = (),
    group: int = 1,
    kernel_shape: _Integers = (),
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    window = weight.shape[2:]
    if kernel_shape and kernel_shape != window:
        raise ShapeError(f"kernel_shape {kernel_shape} is not that of a weight of shape {weight.shape}")
    geometry = _geometry(x, window, auto_pad, pads, strides, dilations)
    return functions.convolve(x, weight, bias, groups=group, **geometry)


@operator("MaxPool", since=1)
def max_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Integers = (),
    kernel_shape: _Integers,
    pads: _Integers = (),
    storage_order: int = 0,
    strides: _Integers = (),
) -> Tensor:
    """`storage_order` bears only on the second output, the indices, which is refused."""
    geometry = _geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    return functions.max_pool(x, window=kernel_shape, ceil_mode=_rounds_up(ceil_mode, auto_pad), **geometry)


@operator("AveragePool", since=7)
def average_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: _Integers = (),
    kernel_shape: _Integers,
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    return functions.average_pool(
        x,
        window=kernel_shape,
        ceil_mode=_rounds_up(ceil_mode, auto_pad),
        count_include_pad=bool(count_include_pad),
        **_geometry(x, kernel_shape, auto_pad, pads, strides, dilations),
    )


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    """With `auto_pad`, the specification's two formulas for the number of windows are equal."""
    return bool(ceil_mode) and auto_pad == "NOTSET"


@operator("GlobalAveragePool", since=1)
def global_average_pool(x: Tensor) -> Tensor:
    need_rank("GlobalAveragePool", x, 3)
    return functions.mean(x, tuple(range(2, x.ndim)), keepdim=True)


@operator("GlobalMaxPool", since=1)
def global_max_pool(x: Tensor) -> Tensor:
    need_rank("GlobalMaxPool", x, 3)
    return functions.amax(x, tuple(range(2, x.ndim)), keepdim=True)
