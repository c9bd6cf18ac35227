"""Adjoints of the linear primitives, composed of primitives. Gradient rules are made from these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight import primitives
from rushlight.core import sizes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Shape, Size
from rushlight.primitives.primitive import Value, replace_axis


def select(condition: Value, chosen: Any, other: Any) -> Value:
    """`where`, of which one side may be a number."""
    if isinstance(chosen, int | float):
        chosen = other._scalar(chosen)
    elif isinstance(other, int | float):
        other = chosen._scalar(other)
    return primitives.where(condition, chosen, other)


def filled(like: Value, shape: Sequence[Size], value: float = 0) -> Value:
    return primitives.expand(like._scalar(value), shape=tuple(shape))


def reshaped(x: Value, *shape: Size) -> Value:
    return x if sizes.same_shape(x.shape, shape) else primitives.reshape(x, shape=shape)


def permuted(x: Value, *axes: int) -> Value:
    return primitives.permute(x, axes=axes)


def unpermuted(x: Value, axes: Sequence[int]) -> Value:
    return permuted(x, *sorted(range(len(axes)), key=axes.__getitem__))


def cropped(x: Value, starts: Shape, shape: Sequence[Size]) -> Value:
    if sizes.same_shape(x.shape, shape):
        return x
    return primitives.slice(x, starts=starts, shape=tuple(shape), steps=(1,) * len(shape))


def padded(x: Value, before: Shape, after: Shape) -> Value:
    if all(sizes.provably_equal(size, 0) for size in (*before, *after)):
        return x
    return primitives.pad(x, x._scalar(0), before=before, after=after)


def on_axis(rank: int, axis: int, size: Size) -> Shape:
    """`size` at one axis and 0 at the others."""
    return replace_axis((0,) * rank, axis, size)


def flipped(x: Value, axes: Sequence[int]) -> Value:
    shape = tuple(x.shape)
    starts = tuple(size - 1 if axis in axes else 0 for axis, size in enumerate(shape))
    steps = tuple(-1 if axis in axes else 1 for axis in range(len(shape)))
    return primitives.slice(x, starts=starts, shape=shape, steps=steps)


def placed(x: Value, starts: Shape, shape: Sequence[Size]) -> Value:
    """Zeros of this shape with `x` at `starts`. What would reach past the end is dropped."""
    before = tuple(map(sizes.minimum, starts, shape))
    kept = [sizes.minimum(size, whole - low) for size, whole, low in zip(x.shape, shape, before)]
    after = tuple(whole - low - size for whole, low, size in zip(shape, before, kept))
    return padded(cropped(x, (0,) * len(kept), kept), before, after)


def spaced(x: Value, axis: int, step: int) -> Value:
    """Follow each element along the axis with `step - 1` zeros."""
    if step == 1:
        return x
    shape, rank = tuple(x.shape), len(x.shape) + 1
    column = reshaped(x, *shape[: axis + 1], 1, *shape[axis + 1 :])
    rows = padded(column, (0,) * rank, on_axis(rank, axis + 1, step - 1))
    return reshaped(rows, *replace_axis(shape, axis, shape[axis] * step))


def summed_to(x: Value, shape: Sequence[Size]) -> Value:
    """The adjoint of broadcasting from this shape."""
    added = len(x.shape) - len(shape)
    axes = tuple(
        axis
        for axis, size in enumerate(x.shape)
        if (axis < added or sizes.provably_equal(shape[axis - added], 1))
        and not sizes.provably_equal(size, 1)
    )
    return reshaped(primitives.reduce_sum(x, axes=axes) if axes else x, *shape)


def unsliced(x: Value, shape: Sequence[Size], starts: Shape, steps: tuple[int, ...]) -> Value:
    """The adjoint of `slice`: each element back at its place in this shape, among zeros."""
    firsts = list(starts)
    for axis, step in enumerate(steps):
        length = x.shape[axis]
        if type(length) is int and length <= 1:
            firsts[axis] = firsts[axis] * length
            continue
        if step < 0:
            x, firsts[axis] = flipped(x, (axis,)), sizes.maximum(starts[axis] + (length - 1) * step, 0)
        x = spaced(x, axis, abs(step))
    return placed(x, tuple(firsts), shape)


def overlap_added(x: Value, extents: Shape, strides: tuple[int, ...], dilations: tuple[int, ...]) -> Value:
    """The adjoint of `windows`: (..., *places, *window) becomes (..., *extents)."""
    leading = len(x.shape) - 2 * len(extents)
    for done, (extent, stride, dilation) in enumerate(zip(extents, strides, dilations)):
        # Bring this axis's window next to its places.
        axis, window_axis = leading + done, leading + len(extents)
        order = [other for other in range(len(x.shape)) if other != window_axis]
        x = permuted(x, *order[: axis + 1], window_axis, *order[axis + 1 :])
        x = _overlap_added_along(x, axis, extent, stride, dilation)
    return x


def _overlap_added_along(x: Value, axis: int, extent: Size, stride: int, dilation: int) -> Value:
    """Cut the windows into pieces one stride long. Like pieces of all the windows then tile the axis."""
    head, (places, window), tail = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    rank, span = len(x.shape), (int(window) - 1) * dilation + 1
    x = spaced(x, axis + 1, dilation)
    total = None
    for start in range(0, span, stride):
        piece = cropped(x, on_axis(rank, axis + 1, start), (*head, places, min(stride, span - start), *tail))
        piece = placed(piece, (0,) * rank, (*head, places, stride, *tail))
        tiles = reshaped(piece, *head, places * stride, *tail)
        part = placed(tiles, on_axis(rank - 1, axis, start), (*head, extent, *tail))
        total = part if total is None else total + part
    return total


def transposed_convolution(
    x: Value,
    weight: Value,
    *,
    strides: tuple[int, ...],
    before: Shape,
    after: Shape,
    output_padding: Shape,
    dilations: tuple[int, ...],
    groups: int,
) -> Value:
    """The adjoint of `convolution` in its input: (batch, filters, *places) becomes (batch, channels, ...).

    `weight` is that convolution's, (filters, channels / groups, *window). `before` and `after` are cut from
    the result, and `output_padding` is added to its end.

    The output at `m * stride + r` is the sum over `j` of `x[m - j] * weight[j * stride + r]`. So each
    phase `r` is a convolution of stride 1, and one convolution computes them all with no inserted zeros.
    """
    rank = len(strides)

    def shapes() -> str:
        return f"input {tuple(x.shape)} and weight {tuple(weight.shape)}"

    if not len(x.shape) == len(weight.shape) == rank + 2:
        raise ShapeError(f"a transposed convolution over {rank} axes needs rank {rank + 2}, got {shapes()}")
    if groups < 1 or x.shape[1] != weight.shape[0] or weight.shape[0] % groups != 0:
        raise ShapeError(
            f"the channels of {shapes()} do not fit a transposed convolution in {groups} group(s)"
        )
    if any(step < 1 for step in (*weight.shape[2:], *strides, *dilations)):
        raise ShapeError(
            f"the window of {shapes()}, strides {strides} and dilations {dilations} must be positive"
        )
    spans = [(int(size) - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations)]
    extents = [
        (places - 1) * stride + span - low - high + extra
        for places, stride, span, low, high, extra in zip(
            x.shape[2:], strides, spans, before, after, output_padding
        )
    ]
    if any(size < 0 for size in (*before, *after, *output_padding, *extents)):
        raise ShapeError(f"padding {before} and {after} does not fit a transposed convolution of {shapes()}")

    if (
        sizes.same_shape(weight.shape[:2], (groups, 1))
        and groups > 1
        and any(stride > 1 for stride in strides)
    ):
        return _spread_depthwise(x, weight, strides, before, dilations, spans, extents)

    # Only an axis of stride 1 can leave its dilation to the convolution.
    for axis, (stride, dilation) in enumerate(zip(strides, dilations), 2):
        weight = spaced(weight, axis, dilation if stride > 1 else 1)
    dilations = tuple(dilation if stride == 1 else 1 for stride, dilation in zip(strides, dilations))
    phases = list(map(min, strides, spans))
    taps = [
        ((span - 1) // dilation) // stride + 1 for span, stride, dilation in zip(spans, strides, dilations)
    ]
    lows, highs, starts = [], [], []
    for axis, stride in enumerate(strides):
        reach, extra = (taps[axis] - 1) * dilations[axis], output_padding[axis]
        # A symbolic remainder of a division by the stride gives way to its bound, to keep the padding fixed.
        extra = extra if type(extra) is int or extra >= stride else stride - 1
        lows.append(sizes.maximum(reach - before[axis] // stride, 0))
        highs.append(sizes.maximum((spans[axis] - after[axis] + extra - 1) // stride, 0))
        starts.append(before[axis] - (reach - lows[-1]) * stride)
    phased = primitives.convolution(
        x,
        _phase_filters(weight, taps, phases, groups),
        strides=(1,) * rank,
        before=tuple(lows),
        after=tuple(highs),
        dilations=dilations,
        groups=groups,
    )
    whole = _interleaved(phased, weight.shape[1] * groups, phases, strides, groups)
    return cropped(whole, (0, 0, *starts), (*whole.shape[:2], *extents))


def _spread_depthwise(
    x: Value,
    weight: Value,
    strides: tuple[int, ...],
    before: Shape,
    dilations: tuple[int, ...],
    spans: list[int],
    extents: list[Size],
) -> Value:
    """Insert the zeros after all. With several phases for each channel, it would be depthwise no longer."""
    for axis, stride in enumerate(strides, 2):
        x = spaced(x, axis, stride)
    lows = tuple(sizes.maximum(span - 1 - cut, 0) for span, cut in zip(spans, before))
    starts = [cut + low + 1 - span for span, cut, low in zip(spans, before, lows)]
    highs = tuple(
        sizes.maximum(extent + cut - size, 0) for extent, cut, size in zip(extents, before, x.shape[2:])
    )
    whole = primitives.convolution(
        x,
        flipped(weight, range(2, len(weight.shape))),
        strides=(1,) * len(strides),
        before=lows,
        after=highs,
        dilations=dilations,
        groups=weight.shape[0],
    )
    return cropped(whole, (0, 0, *starts), (*whole.shape[:2], *extents))


def _pairs(firsts: Sequence[Any], seconds: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(firsts, seconds) for item in pair]


def _phase_filters(weight: Value, taps: list[int], phases: list[int], groups: int) -> Value:
    """(filters, channels / groups, *window) as (phases * channels, filters / groups, *taps), by group."""
    rank, (filters, channels) = len(taps), weight.shape[:2]
    window = [count * phase for count, phase in zip(taps, phases)]
    weight = placed(weight, (0,) * (rank + 2), (filters, channels, *window))
    weight = reshaped(weight, groups, filters // groups, channels, *_pairs(taps, phases))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    weight = permuted(flipped(weight, tap_axes), 0, *phase_axes, 2, 1, *tap_axes)
    return reshaped(weight, groups * math.prod(phases) * channels, filters // groups, *taps)


def _interleaved(x: Value, channels: Size, phases: list[int], strides: tuple[int, ...], groups: int) -> Value:
    """(batch, groups * phases * channels / groups, *places) as (batch, channels, *(places * strides))."""
    if all(stride == 1 for stride in strides):
        return x
    rank, batch, places = len(strides), x.shape[0], x.shape[2:]
    x = reshaped(x, batch, groups, *phases, channels // groups, *places)
    x = permuted(x, 0, 1, 2 + rank, *_pairs(range(3 + rank, 3 + 2 * rank), range(2, 2 + rank)))
    # A window shorter than the stride never reaches the last phases.
    x = placed(x, (0,) * (3 + 2 * rank), (batch, groups, channels // groups, *_pairs(places, strides)))
    return reshaped(x, batch, channels, *(count * stride for count, stride in zip(places, strides)))
