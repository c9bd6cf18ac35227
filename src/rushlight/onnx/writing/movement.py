"""The primitives that make elements from nothing, or move them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.core import dtypes, expressions
from rushlight.core.dtypes import Array, DType
from rushlight.core.expressions import Index, Symbol
from rushlight.onnx.writing.extremes import scattered_extreme
from rushlight.onnx.writing.rules import primitive
from rushlight.onnx.writing.shaping import END, Shaper
from rushlight.onnx.writing.values import Value

Sizes = tuple[Index, ...]
Steps = tuple[int, ...]

_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


@primitive("constant")
def _constant(build: Shaper, *, value: Array) -> Value:
    return build.constant(value, dtypes.from_numpy(value.dtype))


@primitive("iota")
def _iota(build: Shaper, *, size: Index) -> Value:
    return build.positions(size)


@primitive("from_sizes")
def _from_sizes(build: Shaper, *, values: Sizes, shape: Steps, dtype: DType) -> Value:
    return build.cast(build.reshape(build.vector(values), shape), dtype)


@primitive("read_size")
def _read_size(build: Shaper, x: Value, *, symbol: Symbol) -> Value:
    build.bind(symbol, build.reshape(x, [1]))
    return x


@primitive("reshape")
def _reshape(build: Shaper, x: Value, *, shape: Sizes) -> Value:
    return build.reshape(x, shape)


@primitive("permute")
def _permute(build: Shaper, x: Value, *, axes: Steps) -> Value:
    return build.permute(x, axes)


@primitive("expand")
def _expand(build: Shaper, x: Value, *, shape: Sizes) -> Value:
    return build.expand(x, shape)


@primitive("slice")
def _slice(build: Shaper, x: Value, *, starts: Sizes, shape: Sizes, steps: Steps) -> Value:
    """A backward range is taken forwards and then reversed: its end might be -1, which Slice misreads."""
    forward: dict[int, tuple[Index, Index, Index]] = {}
    for axis, (start, size, step, whole) in enumerate(zip(starts, shape, steps, x.sizes)):
        first = start if step > 0 else start + (size - 1) * step
        end = first + size * abs(step)
        if (first, size, abs(step)) != (0, whole, 1):
            forward[axis] = first, END if end == whole else end, abs(step)
    backward = [axis for axis, step in enumerate(steps) if step < 0]
    return build.slice(build.slice(x, forward), dict.fromkeys(backward, (-1, -END, -1)))


@primitive("windows")
def _windows(build: Shaper, x: Value, *, window: Steps, strides: Steps, dilations: Steps) -> Value:
    leading, rank = len(x.sizes) - len(window), len(window)
    shape = list(x.sizes)
    for axis, size, stride, dilation in reversed(
        list(zip(range(leading, len(shape)), window, strides, dilations))
    ):
        count = (shape[axis] - (size - 1) * dilation - 1) // stride + 1
        firsts = build("Mul", build.reshape(build.positions(count), [count, 1]), stride)
        x = build("Gather", x, build("Add", firsts, build.constant(np.arange(size) * dilation)), axis=axis)
        shape[axis : axis + 1] = count, size
    x.shape, end = tuple(shape), leading + 2 * rank
    return build.permute(x, [*range(leading), *range(leading, end, 2), *range(leading + 1, end, 2)])


@primitive("diagonal")
def _diagonal(build: Shaper, x: Value) -> Value:
    *batch, size, _ = x.sizes
    return build.slice(build.reshape(x, [*batch, size * size]), {len(batch): (0, END, size + 1)})


@primitive("pad")
def pad(build: Shaper, x: Value, fill: Value | None, *, before: Sizes, after: Sizes) -> Value:
    if all(size == 0 for size in (*before, *after)):
        return x
    return build("Pad", x, build.vector([*before, *after]), fill)


@primitive("concatenate")
def _concatenate(build: Shaper, *parts: Value, axis: int) -> Value:
    return parts[0] if len(parts) == 1 else build("Concat", *parts, axis=axis)


def _broadcast(indices: Sequence[Value]) -> list[Index]:
    shape: list[Index] = [1] * max(len(index.sizes) for index in indices)
    for index in indices:
        for axis, size in enumerate(index.sizes, len(shape) - len(index.sizes)):
            shape[axis] = shape[axis] if size == 1 else size
    return shape


def _coordinates(build: Shaper, indices: Sequence[Value]) -> Value:
    """The indices side by side along a last axis."""
    shape = _broadcast(indices)
    columns = [build.reshape(build.expand(build.cast(x, dtypes.int64), shape), [*shape, 1]) for x in indices]
    return _concatenate(build, *columns, axis=len(shape))


def _swapped(build: Shaper, x: Value, first: int, second: int) -> Value:
    """With the `first` leading axes moved behind the `second` that follow them."""
    both = first + second
    return build.permute(x, [*range(first, both), *range(first), *range(both, len(x.sizes))])


@primitive("gather")
def _gather(build: Shaper, x: Value, *indices: Value, axis: int, **_: Any) -> Value:
    if len(indices) == 1:
        (index,) = indices
        index = index if index.dtype is dtypes.int32 else build.cast(index, dtypes.int64)
        return build("Gather", x, index, axis=axis)
    chosen = _broadcast(indices)
    result = build("GatherND", _swapped(build, x, axis, len(indices)), _coordinates(build, indices))
    result.shape = (*chosen, *x.sizes[:axis], *x.sizes[axis + len(indices) :])
    return _swapped(build, result, len(chosen), axis)


@primitive("scatter")
def _scatter(
    build: Shaper, x: Value, updates: Value, *indices: Value, axis: int, wrap: bool, combine: str | None
) -> Value:
    if combine is not None:
        return _accumulate(build, x, updates, indices, axis, wrap, _REDUCTIONS[combine])
    target, updates = (
        _swapped(build, x, axis, len(indices)),
        _swapped(build, updates, axis, len(_broadcast(indices))),
    )
    result = build("ScatterND", target, _coordinates(build, indices), updates)
    result.shape = target.shape
    return _swapped(build, result, len(indices), axis)


@primitive("update_slice")
def _update_slice(build: Shaper, x: Value, part: Value, *, starts: Sizes, steps: Steps) -> Value:
    """Replace the range of one axis at a time: by Concat, or by ScatterND if the range has gaps."""

    def updated(whole: Value, axis: int) -> Value:
        if axis == len(starts):
            return part
        start, size, step, shape = starts[axis], part.sizes[axis], steps[axis], tuple(whole.sizes)
        if (start, size, step) == (0, shape[axis], 1):
            return updated(whole, axis + 1)
        if step == 1:
            old = build.slice(whole, {axis: (start, start + size, 1)})
        else:
            places = build("Add", build("Mul", build.positions(size), step), build.scalar(start))
            places.shape = (size,)
            old = build("Gather", whole, places, axis=axis)
        old.shape = (*shape[:axis], size, *shape[axis + 1 :])
        new = updated(old, axis + 1)
        if step == 1:
            before = [] if start == 0 else [build.slice(whole, {axis: (0, start, 1)})]
            after = (
                [] if start + size == shape[axis] else [build.slice(whole, {axis: (start + size, END, 1)})]
            )
            result = _concatenate(build, *before, new, *after, axis=axis)
        else:
            result = _scatter(build, whole, new, places, axis=axis, wrap=False, combine=None)
        result.shape = shape
        return result

    return updated(x, 0)


def _accumulate(
    build: Shaper, x: Value, updates: Value, indices: Sequence[Value], axis: int, wrap: bool, reduction: str
) -> Value:
    """By ScatterElements over one flattened axis, which takes repeated indices in turn."""
    if build.opset < (needed := 16 if reduction in ("add", "mul") else 18):
        return build.refuse(f"a scatter with {reduction} needs opset_version={needed} or later", x.dtype)
    head, indexed, tail = x.sizes[:axis], x.sizes[axis : axis + len(indices)], x.sizes[axis + len(indices) :]
    flat = build.cast(indices[0], dtypes.int64)
    for index, size in zip(indices[1:], indexed[1:]):
        # A negative first index still counts from the end of the whole.
        length, index = build.scalar(size), build.cast(index, dtypes.int64)
        index = build("Where", build("Less", index, 0), build("Add", index, length), index) if wrap else index
        flat = build("Add", build("Mul", flat, length), index)
    flat.shape = tuple(_broadcast(indices))
    count = expressions.product(flat.shape)
    places = build.expand(build.reshape(flat, [count, *[1] * len(tail)]), [*head, count, *tail])
    wide = (
        dtypes.int32 if x.dtype is dtypes.bool else dtypes.float32 if x.dtype is dtypes.float16 else x.dtype
    )
    target = build.reshape(build.cast(x, wide), [*head, expressions.product(indexed), *tail])
    updates = build.reshape(build.cast(updates, wide), places.sizes)

    def scatter(reduction: str, target: Value, updates: Value) -> Value:
        return build("ScatterElements", target, places, updates, axis=axis, reduction=reduction)

    if reduction in ("max", "min"):
        result = scattered_extreme(build, scatter, reduction, target, updates)
    else:
        result = scatter(reduction, target, updates)
    result.shape = target.shape
    return build.cast(build.reshape(result, x.sizes), x.dtype)


@primitive("nonzero")
def _nonzero(build: Shaper, x: Value, *, count: Index) -> Value:
    if not x.sizes:
        return build.full([count, 0], 0, dtypes.int64)
    return build("Transpose", build("NonZero", build.cast(x, dtypes.bool), dtype=dtypes.int64), perm=[1, 0])
