"""Reductions over sliding windows on the last axes, with any padding at each end of each."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Shape, Size
from rushlight.functions.creation.factories import ones, positions
from rushlight.functions.elementwise.arithmetic import abs, add
from rushlight.functions.elementwise.comparison import isnan, where
from rushlight.functions.reducing.reductions import reduce_axes
from rushlight.functions.shaping.shapes import expand, reshape
from rushlight.functions.shaping.slicing import Span, take_spans
from rushlight.functions.spatial.padding import is_unpadded, surround
from rushlight.primitives import Primitive
from rushlight.tensors.dispatch import apply, composition
from rushlight.tensors.promotion import cast, require_floating, widen
from rushlight.tensors.tensor import Tensor

Steps = tuple[int, ...]

# A sum over so few windows is quicker written out than as a reduction.
_MOST_UNROLLED = 9


def reach(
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


def windows(x: Tensor, window: Steps, strides: Steps, dilations: Steps) -> Tensor:
    """A view in which (..., *extents) has become (..., *places, *window)."""
    return apply(primitives.windows, x, window=window, strides=strides, dilations=dilations)


def _over_windows(primitive: Primitive, x: Tensor, window: Steps, strides: Steps, dilations: Steps) -> Tensor:
    patches = windows(x, window, strides, dilations)
    return reduce_axes(primitive, patches, range(x.ndim, patches.ndim), False)


def numbered(x: Tensor, rank: int) -> Tensor:
    """The row-major number of each place along the last `rank` axes, in int32 if they all fit."""
    extents = x.shape[-rank:]
    count = sizes.product(extents)
    return reshape(cast(positions(count, x.device), dtypes.int32 if count < 2**31 else dtypes.int64), extents)


def _nowhere(numbers: Tensor) -> int:
    return dtypes.extremes(numbers.dtype)[1]


def first_matches(members: Tensor, numbers: Tensor, peaks: Tensor, axes: Steps) -> Tensor:
    """Along `axes`, the least number of a member that equals its peak. As in PyTorch, the last NaN's."""
    others = where(isnan(members), -numbers, _nowhere(numbers))
    return abs(reduce_axes(primitives.reduce_min, where(members == peaks, numbers, others), axes, False))


@composition
def places_of_peaks(
    x: Tensor, peaks: Tensor, *, window: Steps, strides: Steps, before: Shape, after: Shape, dilations: Steps
) -> Tensor:
    """The number of the place in `x` that each element of its max pool came from."""
    numbers = numbered(x, len(window))
    members, numbers = (
        windows(surround(source, before, after, fill), window, strides, dilations)
        for source, fill in ((x, dtypes.extremes(x.dtype)[0]), (numbers, _nowhere(numbers)))
    )
    peaks = reshape(peaks, (*peaks.shape, *[1] * len(window)))
    return first_matches(members, numbers, peaks, tuple(range(x.ndim, members.ndim)))


def _covering(pooled: Tensor, extents: Shape, depths: Steps, strides: Steps, before: Shape) -> Tensor:
    """For each place of a pool's input, the `depths` windows that start last at or before it.

    This is a view, in which (..., *places) has become (..., *extents, *depths). Missing windows are zeros.
    """
    leading, counts = pooled.shape[: -len(extents)], pooled.shape[-len(extents) :]
    spaced = reshape(pooled, (*leading, *[size for count in counts for size in (count, 1)]))
    spaced = expand(spaced, (*leading, *[size for pair in zip(counts, strides) for size in pair]))
    lengths = [count * stride for count, stride in zip(counts, strides)]
    margins = tuple((depth - 1) * stride for depth, stride in zip(depths, strides))
    missing = tuple(sizes.maximum(low + size - held, 0) for low, size, held in zip(before, extents, lengths))
    padded = surround(reshape(spaced, (*leading, *lengths)), margins, missing, 0)
    spans = [Span(low, size + margin) for low, size, margin in zip(before, extents, margins)]
    wanted = take_spans(padded, dict(enumerate(spans, len(leading))))
    return windows(wanted, depths, (1,) * len(depths), strides)


@composition
def _max_pool(
    x: Tensor, *, window: Steps, strides: Steps, before: Shape, after: Shape, dilations: Steps
) -> Tensor:
    padded = surround(x, before, after, dtypes.extremes(x.dtype)[0])
    return _over_windows(primitives.reduce_max, padded, window, strides, dilations)


@_max_pool.gradient_from_inputs
def _(grad: Tensor, x: Tensor, **geometry: Any) -> tuple[Tensor]:
    # The result is often overwritten, as by `relu_`, so it is found again. A compiled step shares the two.
    chosen = places_of_peaks(x, _max_pool(x, **geometry), **geometry)
    return (max_pool_gradient(grad, chosen, x, **geometry),)


def max_pool_gradient(grad: Tensor, chosen: Tensor, x: Tensor, **geometry: Any) -> Tensor:
    """Return the wide gradient of a max pool's input `x`, given the places that its peaks came from."""
    # Each place collects from the few windows over it, so nothing is scattered.
    window, strides, dilations = geometry["window"], geometry["strides"], geometry["dilations"]
    before = geometry["before"]
    rank = len(window)
    extents = x.shape[-rank:]
    depths = tuple((size - 1) * step // stride + 1 for size, step, stride in zip(window, dilations, strides))
    numbers = numbered(x, rank)
    pooled = cast(chosen, numbers.dtype), widen(grad)
    chosen, grad = (_covering(each, extents, depths, strides, before) for each in pooled)
    if math.prod(depths) > _MOST_UNROLLED:
        shares = where(chosen == reshape(numbers, (*extents, *[1] * rank)), grad, 0)
        return reduce_axes(primitives.reduce_sum, shares, range(x.ndim, shares.ndim), False)
    layers = [(..., *layer) for layer in itertools.product(*map(range, depths))]
    return functools.reduce(add, (where(chosen[layer] == numbers, grad[layer], 0) for layer in layers))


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
    return _max_pool(
        x,
        window=tuple(window),
        strides=tuple(strides),
        before=tuple(before),
        after=reach(after, window, strides, dilations) if ceil_mode else tuple(after),
        dilations=tuple(dilations),
    )


@composition
def _average_pool(
    x: Tensor,
    *,
    window: Steps,
    strides: Steps,
    before: Shape,
    after: Shape,
    dilations: Steps,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    end = reach(after, window, strides, dilations) if ceil_mode else after
    totals = _over_windows(
        primitives.reduce_sum, surround(widen(x), before, end, 0), window, strides, dilations
    )
    extents = x.shape[-len(window) :]
    if count_include_pad:
        counted = tuple(map(sizes.minimum, after, end))
        extents = tuple(low + size + high for low, size, high in zip(before, extents, counted))
        before, end = (0,) * len(window), tuple(whole - part for whole, part in zip(end, counted))
    if divisor is not None or is_unpadded(*before, *end):
        return cast(totals / (divisor or math.prod(window)), x.dtype)
    present = surround(ones(extents, dtype=totals.dtype, device=x.device), before, end, 0)
    return cast(totals / _over_windows(primitives.reduce_sum, present, window, strides, dilations), x.dtype)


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
    return _average_pool(
        x,
        window=tuple(window),
        strides=tuple(strides),
        before=tuple(before),
        after=tuple(after),
        dilations=tuple(dilations),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor=divisor,
    )
