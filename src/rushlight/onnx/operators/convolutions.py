"""Convolutions over (batch, channels, *extents), and their transposes."""

from __future__ import annotations

from typing import Any

from rushlight import functions
from rushlight.core import sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.core.sizes import Shape
from rushlight.functions.spatial.transposed_convolutions import convolve_transposed
from rushlight.onnx.operators.arguments import choose
from rushlight.onnx.operators.padding import pad
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

_Integers = tuple[int, ...]

# For each `auto_pad` that keeps the size, whether the odd element of padding goes before the data.
_AUTO_PADS = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}
#: The values of `auto_pad` that leave the padding to `pads`.
EXPLICIT_PADS = ("NOTSET", "")


def window_geometry(
    x: Tensor, window: Shape, auto_pad: str, pads: _Integers, strides: _Integers, dilations: _Integers
) -> dict[str, Any]:
    """The strides, dilations and padding of each axis, as the tensor functions take them."""
    rank = len(window)
    if rank < 1 or x.ndim != rank + 2:
        raise ShapeError(f"a window of shape {window} does not slide over an input of shape {x.shape}")
    pads, strides, dilations = pads or (0,) * 2 * rank, strides or (1,) * rank, dilations or (1,) * rank
    if (len(pads), len(strides), len(dilations)) != (2 * rank, rank, rank) or min(strides + dilations) < 1:
        raise ModelError(f"pads {pads}, strides {strides} and dilations {dilations} do not fit {rank} axes")
    if auto_pad not in EXPLICIT_PADS and any(pads):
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


def window_of(weight: Tensor, kernel_shape: _Integers) -> _Integers:
    window = tuple(map(int, weight.shape[2:]))
    if kernel_shape and kernel_shape != window:
        raise ShapeError(f"kernel_shape {kernel_shape} is not that of a weight of shape {weight.shape}")
    return window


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
    geometry = window_geometry(x, window_of(weight, kernel_shape), auto_pad, pads, strides, dilations)
    if min(pads, default=0) < 0:  # As in ONNX Runtime, a negative amount crops.
        rank = len(pads) // 2
        x = pad(x, tuple(min(amount, 0) for amount in pads), None, tuple(range(2, 2 + rank)))
        amounts = tuple(max(amount, 0) for amount in pads)
        geometry |= {"before": amounts[:rank], "after": amounts[rank:]}
    return functions.convolve(x, weight, bias, groups=group, **geometry)


@operator("ConvTranspose", since=1)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Integers = (),
    group: int = 1,
    kernel_shape: _Integers = (),
    output_padding: _Integers = (),
    output_shape: _Integers = (),
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    window = window_of(weight, kernel_shape)
    geometry, rank = window_geometry(x, window, auto_pad, pads, strides, dilations), len(window)
    extras: Shape = output_padding or (0,) * rank
    if len(extras) != rank or len(output_shape) not in (0, rank, rank + 2):
        raise ModelError(f"output_padding {extras} and output_shape {output_shape} do not fit {rank} axes")
    if output_shape or _AUTO_PADS[auto_pad] is not None:
        strides, extents = geometry["strides"], x.shape[2:]
        wanted = output_shape[-rank:] or [extent * stride for extent, stride in zip(extents, strides)]
        totals = [
            (extent - 1) * stride + extra + (size - 1) * dilation + 1 - target
            for extent, stride, extra, size, dilation, target in zip(
                extents, strides, extras, window, geometry["dilations"], wanted
            )
        ]
        # A result that is too short has nothing cut, and grows at its end.
        cuts = [sizes.maximum(total, 0) for total in totals]
        extras = tuple(extra + cut - total for extra, cut, total in zip(extras, cuts, totals))
        geometry["before"] = tuple((cut + (auto_pad != "SAME_UPPER")) // 2 for cut in cuts)
        geometry["after"] = tuple(cut - low for cut, low in zip(cuts, geometry["before"]))
    return convolve_transposed(x, weight, bias, output_padding=extras, groups=group, **geometry)
