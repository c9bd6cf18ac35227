"""Pools: reductions over sliding windows on the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.core.sizes import Shape, Size
from rushlight.eager.dispatch import apply, composition
from rushlight.eager.functions.arguments import PerAxis, per_axis
from rushlight.eager.functions.comparison import minimum, where
from rushlight.eager.functions.factories import clone, ones, positions
from rushlight.eager.functions.padding import is_unpadded, surround
from rushlight.eager.functions.reductions import mean, reduce_axes
from rushlight.eager.functions.shapes import reshape, unflatten
from rushlight.eager.promotion import cast, require_floating, widen
from rushlight.eager.tensor import Tensor
from rushlight.primitives import Primitive


def _reach(
    after: Sequence[Size], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Shape:
    """The padding at the end that rounds the number of windows up, yet starts none inside itself."""
    return tuple(
        sizes.minimum(amount + stride - 1, (size - 1) * dilation)
        for amount, size, stride, dilation in zip(after, window, strides, dilations)
    )


def _check_geometry(x: Tensor, window: Sequence[int], *others: Sequence[Size]) -> None:
    if not 0 < len(window) <= x.ndim or any(len(other) != len(window) for other in others):
        raise ShapeError(
            f"a window of {window} on shape {x.shape} needs a stride, padding and a dilation for each axis"
        )


def _over_windows(
    primitive: Primitive, x: Tensor, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    patches = apply(
        primitives.windows, x, window=tuple(window), strides=tuple(strides), dilations=tuple(dilations)
    )
    return reduce_axes(primitive, patches, range(x.ndim, patches.ndim), False)


@composition
def max_pool(
    x: Tensor,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    dilations: Sequence[int],
    ceil_mode: bool,
) -> Tensor:
    """The greatest element of each window over the last axes. Padding never wins."""
    _check_geometry(x, window, strides, before, after, dilations)
    reach = _reach(after, window, strides, dilations) if ceil_mode else tuple(after)
    padded = surround(x, tuple(before), reach, dtypes.extremes(x.dtype)[0])
    return _over_windows(primitives.reduce_max, padded, window, strides, dilations)


@composition
def average_pool(
    x: Tensor,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    dilations: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    """The mean of each window over the last axes. What `ceil_mode` adds to the padding never counts."""
    require_floating("an average pool", x)
    _check_geometry(x, window, strides, before, after, dilations)
    before, reach = tuple(before), _reach(after, window, strides, dilations) if ceil_mode else tuple(after)
    totals = _over_windows(
        primitives.reduce_sum, surround(widen(x), before, reach, 0), window, strides, dilations
    )
    extents = x.shape[-len(window) :]
    if count_include_pad:
        counted = tuple(map(sizes.minimum, after, reach))
        extents = tuple(low + size + high for low, size, high in zip(before, extents, counted))
        before, reach = (0,) * len(window), tuple(whole - part for whole, part in zip(reach, counted))
    if divisor is not None or is_unpadded(*before, *reach):
        return cast(totals / (divisor or math.prod(window)), x.dtype)
    present = surround(ones(extents, dtype=totals.dtype, device=x.device), before, reach, 0)
    return cast(totals / _over_windows(primitives.reduce_sum, present, window, strides, dilations), x.dtype)


def _check_rank(x: Tensor, rank: int) -> None:
    if x.ndim - rank not in (1, 2):
        raise ShapeError(
            f"a pool over {rank} axes needs {rank + 1} or {rank + 2} in all, got shape {x.shape}"
        )


def _geometry(
    rank: int, x: Tensor, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, dilation: PerAxis
) -> dict[str, Any]:
    _check_rank(x, rank)
    window, amounts = per_axis("kernel_size", kernel_size, rank), per_axis("padding", padding, rank)
    if not all(0 <= amount <= size // 2 for amount, size in zip(amounts, window)):
        raise ShapeError(f"padding {amounts} must lie between 0 and half of the window {window}")
    return {
        "window": window,
        "strides": window if stride is None or stride in ((), []) else per_axis("stride", stride, rank),
        "before": amounts,
        "after": amounts,
        "dilations": per_axis("dilation", dilation, rank),
    }


def _max_pool(x: Tensor, geometry: dict[str, Any], ceil_mode: bool, return_indices: bool) -> Tensor:
    if return_indices:
        raise UnsupportedError("max pools support only return_indices=False")
    return max_pool(x, **geometry, ceil_mode=ceil_mode)


def _avg_pool(
    x: Tensor, geometry: dict[str, Any], ceil_mode: bool, count_include_pad: bool, divisor: int | None
) -> Tensor:
    if divisor == 0:
        raise ShapeError("divisor_override cannot be zero")
    return average_pool(
        x, **geometry, ceil_mode=ceil_mode, count_include_pad=count_include_pad, divisor=divisor
    )


def _average_bins(x: Tensor, axis: int, bins: Size) -> Tensor:
    """Bin `i` of an axis of size `n` spans from floor(i * n / bins) to ceil((i + 1) * n / bins)."""
    size = x.shape[axis]
    if sizes.provably_equal(size % bins, 0):
        return mean(unflatten(x, axis, (bins, size // bins)), axis + 1)
    trailing = x.ndim - 1 - axis
    scaled = positions(bins, x.device, trailing=1) * size
    starts, stops = scaled // bins, (scaled + (size + bins - 1)) // bins
    places = starts + positions((size + bins - 1) // bins + 1, x.device)
    members = apply(primitives.gather, x, minimum(places, size - 1), axis=axis, wrap=False)
    inside = reshape(places < stops, (*places.shape, *[1] * trailing))
    return where(inside, members, 0).sum(axis + 1) / reshape(stops - starts, (bins, *[1] * trailing))


def _adaptive_avg_pool(rank: int, x: Tensor, output_size: Size | Sequence[Size | None]) -> Tensor:
    require_floating("an average pool", x)
    _check_rank(x, rank)
    wanted = list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank
    if len(wanted) != rank or any(bins is not None and bins < 1 for bins in wanted):
        raise ShapeError(f"output_size must be one positive size or {rank} of them, got {output_size}")
    if all(bins is not None and sizes.provably_equal(bins, 1) for bins in wanted):
        return mean(x, range(-rank, 0), True)
    result = widen(x)
    for axis, bins in enumerate(wanted, x.ndim - rank):
        if bins is not None:
            result = _average_bins(result, axis, bins)
    return clone(x) if result is x else cast(result, x.dtype)


def max_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The greatest element of each window of ([batch,] channels, length)."""
    geometry = _geometry(1, input, kernel_size, stride, padding, dilation)
    return _max_pool(input, geometry, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The greatest element of each window of ([batch,] channels, height, width)."""
    geometry = _geometry(2, input, kernel_size, stride, padding, dilation)
    return _max_pool(input, geometry, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The greatest element of each window of ([batch,] channels, depth, height, width)."""
    geometry = _geometry(3, input, kernel_size, stride, padding, dilation)
    return _max_pool(input, geometry, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of ([batch,] channels, length)."""
    geometry = _geometry(1, input, kernel_size, stride, padding, 1)
    return _avg_pool(input, geometry, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, height, width)."""
    geometry = _geometry(2, input, kernel_size, stride, padding, 1)
    return _avg_pool(input, geometry, ceil_mode, count_include_pad, divisor_override)


def avg_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, depth, height, width)."""
    geometry = _geometry(3, input, kernel_size, stride, padding, 1)
    return _avg_pool(input, geometry, ceil_mode, count_include_pad, divisor_override)


def adaptive_avg_pool1d(input: Tensor, output_size: Size | Sequence[Size | None]) -> Tensor:
    """Average ([batch,] channels, length) over windows chosen to give `output_size`."""
    return _adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: Size | Sequence[Size | None]) -> Tensor:
    """Average ([batch,] channels, height, width) over windows chosen to give `output_size`."""
    return _adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: Size | Sequence[Size | None]) -> Tensor:
    """Average ([batch,] channels, depth, height, width) over windows chosen to give `output_size`."""
    return _adaptive_avg_pool(3, input, output_size)
