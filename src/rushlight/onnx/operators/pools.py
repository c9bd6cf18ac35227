"""Pools over (batch, channels, *extents), and the operators that spread windows out again."""

from __future__ import annotations

import math
from typing import Any

from rushlight import functions, primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ModelError, ShapeError
from rushlight.functions.creation.factories import positions
from rushlight.functions.spatial.sliding import places_of_peaks, reach
from rushlight.onnx.operators.arguments import need_rank
from rushlight.onnx.operators.convolutions import EXPLICIT_PADS, window_geometry
from rushlight.onnx.registry import Context, Sizes, operator
from rushlight.primitives import adjoints
from rushlight.primitives.views import window_counts
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor

_Integers = tuple[int, ...]


def _pool_geometry(
    x: Tensor, window: _Integers, auto_pad: str, pads: _Integers, strides: _Integers, dilations: _Integers
) -> tuple[dict[str, Any], list[int]]:
    """Return the arguments of a pool, and the axes along which it has no place.

    As in ONNX Runtime, `auto_pad` overrides `pads`, and the count of places rounds towards zero. So a window
    that overhangs the padded input by less than a stride is cut to fit. Up to two strides, it has no place.
    """
    geometry = window_geometry(
        x, window, auto_pad, pads if auto_pad in EXPLICIT_PADS else (), strides, dilations
    )
    fitted, empty_axes = list(window), []
    for axis, (size, stride, dilation) in enumerate(zip(window, geometry["strides"], geometry["dilations"])):
        padded = geometry["before"][axis] + x.shape[2 + axis] + geometry["after"][axis]
        overhang = (size - 1) * dilation + 1 - padded
        if overhang > 0 and padded > 0 and overhang < 2 * stride:
            fitted[axis] = (int(padded) - 1) // dilation + 1
            geometry["strides"] = (*geometry["strides"][:axis], int(padded), *geometry["strides"][axis + 1 :])
            empty_axes += [2 + axis] if overhang >= stride else []
    return {"window": tuple(fitted), **geometry}, empty_axes


def _emptied(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.narrow(axis, 0, 0)
    return x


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
    context: Context,
) -> tuple[Tensor, ...]:
    """The indices count through the whole input. `storage_order` turns round only its spatial axes."""
    geometry, empty_axes = _pool_geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    if _rounds_up(ceil_mode, auto_pad):
        geometry["after"] = reach(*(geometry[name] for name in ("after", "window", "strides", "dilations")))
    peaks = functions.max_pool(x, ceil_mode=False, **geometry)
    if context.output_count == 1:
        return (_emptied(peaks, empty_axes),)
    places = places_of_peaks(x.detach(), peaks.detach(), **geometry).to(dtypes.int64)
    batch, channels, *extents = x.shape
    if storage_order:
        remaining, places = places, functions.zeros_like(places)
        for extent in reversed(extents):
            remaining, places = remaining // extent, places * extent + remaining % extent
    planes = positions(batch * channels, x.device).reshape((batch, channels, *[1] * len(extents)))
    return _emptied(peaks, empty_axes), _emptied(planes * sizes.product(extents) + places, empty_axes)


@operator("AveragePool", since=19)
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
    geometry, empty_axes = _pool_geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    rounds_up = _rounds_up(ceil_mode, auto_pad)
    return _emptied(
        functions.average_pool(x, ceil_mode=rounds_up, count_include_pad=bool(count_include_pad), **geometry),
        empty_axes,
    )


@operator("AveragePool", since=7)
def average_pool_without_dilations(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    kernel_shape: _Integers,
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    """In these opsets, ONNX Runtime counts the overhang of a window as padding, unless it rounds up."""
    geometry, empty_axes = _pool_geometry(x, kernel_shape, auto_pad, pads, strides, ())
    counts_overhang = count_include_pad and not ceil_mode and geometry["window"] != kernel_shape
    means = functions.average_pool(
        x,
        ceil_mode=_rounds_up(ceil_mode, auto_pad),
        count_include_pad=bool(count_include_pad),
        divisor=math.prod(kernel_shape) if counts_overhang else None,
        **geometry,
    )
    return _emptied(means, empty_axes)


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    """With `auto_pad`, the specification's two formulas for the number of windows are equal."""
    return bool(ceil_mode) and auto_pad in EXPLICIT_PADS


@operator("GlobalAveragePool", since=1)
def global_average_pool(x: Tensor) -> Tensor:
    need_rank("GlobalAveragePool", x, 3)
    return functions.mean(x, tuple(range(2, x.ndim)), keepdim=True)


@operator("GlobalMaxPool", since=1)
def global_max_pool(x: Tensor) -> Tensor:
    need_rank("GlobalMaxPool", x, 3)
    return functions.amax(x, tuple(range(2, x.ndim)), keepdim=True)


def _powers(x: Tensor, p: float) -> Tensor:
    if p <= 0:
        raise ModelError(f"p must be above 0, got {p}")
    return functions.abs(widen(x)) ** p


@operator("LpPool", since=2)
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Integers = (),
    kernel_shape: _Integers,
    p: int = 2,
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    geometry, empty_axes = _pool_geometry(x, kernel_shape, auto_pad, pads, strides, dilations)
    totals = functions.average_pool(
        _powers(x, p),
        ceil_mode=_rounds_up(ceil_mode, auto_pad),
        count_include_pad=True,
        divisor=1,
        **geometry,
    )
    return _emptied(totals ** (1 / p), empty_axes).to(x.dtype)


@operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    need_rank("GlobalLpPool", x, 3)
    return (_powers(x, p).sum(tuple(range(2, x.ndim)), keepdim=True) ** (1 / p)).to(x.dtype)


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: _Integers,
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    """The indices count through the whole result, as MaxPool's do through its input."""
    geometry = window_geometry(x, kernel_shape, "NOTSET", pads, strides, ())
    extents = [
        (places - 1) * stride + size - low - high
        for places, size, stride, low, high in zip(
            x.shape[2:], kernel_shape, geometry["strides"], geometry["before"], geometry["after"]
        )
    ]
    shape = (*x.shape[:2], *extents) if output_shape is None else output_shape
    if indices.shape != x.shape or len(shape) != x.ndim:
        raise ShapeError(f"values {x.shape} and indices {indices.shape} cannot be unpooled to shape {shape}")
    blank = x.new_zeros(sizes.product(shape))
    return apply(primitives.scatter, blank, x, indices, axis=0, wrap=False, combine=None).reshape(shape)


@operator("Col2Im", since=18)
def columns_to_image(
    x: Tensor,
    image_shape: Sizes,
    block_shape: Sizes,
    *,
    dilations: _Integers = (),
    pads: _Integers = (),
    strides: _Integers = (),
) -> Tensor:
    window, rank = tuple(map(int, block_shape)), len(block_shape)
    if x.ndim != 3 or min(window, default=0) < 1:
        raise ShapeError(f"Col2Im needs 3 axes and a block of positive sizes, got {x.shape} and {window}")
    geometry = window_geometry(x.new_zeros((1, 1, *image_shape)), window, "NOTSET", pads, strides, dilations)
    before, steps = geometry["before"], (geometry["strides"], geometry["dilations"])
    padded = tuple(low + size + high for low, size, high in zip(before, image_shape, geometry["after"]))
    places, taps = window_counts(padded, window, *steps), math.prod(window)
    if x.shape[1] % taps != 0 or x.shape[2] != sizes.product(places):
        raise ShapeError(f"shape {x.shape} does not hold blocks of {window} at {places} places")
    leading = x.shape[0], x.shape[1] // taps
    blocks = (
        widen(x).reshape((*leading, taps, x.shape[2])).transpose(2, 3).reshape((*leading, *places, *window))
    )
    image = adjoints.overlap_added(blocks, padded, *steps)
    for axis in range(rank):
        image = image.narrow(2 + axis, before[axis], image_shape[axis])
    return image.to(x.dtype)
