"""Operators that pick elements out, or write them in, by position."""

from __future__ import annotations

import numpy as np

from rushlight import functions, primitives
from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import Array
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import normalise_axis
from rushlight.functions import control
from rushlight.onnx.operators.arguments import choose, distinct_axes, need_rank, scalar
from rushlight.onnx.registry import Sizes, operator
from rushlight.tensors.dispatch import apply
from rushlight.tensors.promotion import widen
from rushlight.tensors.tensor import Tensor, literal

_GREATEST_INTEGERS = (2**31 - 1, 2**63 - 1)
_COMBINATIONS = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@operator("Slice", since=11)
def slice_by_inputs(
    data: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    chosen = distinct_axes(range(len(starts)) if axes is None else axes, data.ndim)
    steps = (1,) * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(chosen) == len(steps) or any(step == 0 for step in steps):
        raise ShapeError(
            f"Slice needs a start, an end and a step other than 0 for each of the axes {chosen}, "
            f"got {starts}, {ends} and {steps}"
        )
    for axis, start, end, step in zip(chosen, starts, ends, map(int, steps)):
        if step < 0 and start < 0:
            # Unlike Python, ONNX moves a start that lies before the first element onto it.
            start = sizes.maximum(start + data.shape[axis], 0)
        data = functions.slice_axis(data, axis, start, end, step)
    return data


@operator("Slice", since=10)
def slice_to_either_end(
    data: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    """In this opset the greatest integer stands for the end of an axis, whichever way the step goes."""
    if steps is not None and len(steps) == len(ends):
        is_open = (
            type(end) is int and end in _GREATEST_INTEGERS and step < 0 for end, step in zip(ends, steps)
        )
        ends = tuple(-_GREATEST_INTEGERS[1] if is_last else end for end, is_last in zip(ends, is_open))
    return slice_by_inputs(data, starts, ends, axes, steps)


@operator("Slice", since=1)
def slice_by_attributes(
    data: Tensor, *, starts: tuple[int, ...], ends: tuple[int, ...], axes: tuple[int, ...] | None = None
) -> Tensor:
    return slice_by_inputs(data, starts, ends, axes)


@operator("Gather", since=1)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return functions.take_along(data, indices, normalise_axis(axis, data.ndim))


def _positions(like: Tensor, axis: int) -> Tensor:
    """0, 1, ... along one axis, shaped to broadcast with `like`."""
    size = like.shape[axis]
    return functions.arange(size, device=like.device).reshape((size, *[1] * (like.ndim - axis - 1)))


def _element_indices(data: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """An index for every axis: `indices` on one, and the element's own position on the others."""
    if indices.ndim != data.ndim:
        raise ShapeError(f"data and indices must have one rank, got shapes {data.shape} and {indices.shape}")
    axis = normalise_axis(axis, data.ndim)
    return [indices if other == axis else _positions(indices, other) for other in range(data.ndim)]


def _tuple_indices(data: Tensor, indices: Tensor, batch_dims: int) -> list[Tensor]:
    """An index for each leading axis: positions on the batch axes, then the last axis of `indices`."""
    if not (
        0 <= batch_dims < indices.ndim
        and 1 <= indices.shape[-1] <= data.ndim - batch_dims
        and indices.shape[:batch_dims] == data.shape[:batch_dims]
    ):
        raise ShapeError(
            f"indices of shape {indices.shape} do not address shape {data.shape} with {batch_dims} batch axes"
        )
    parts = functions.unbind(indices, -1)
    return [*(_positions(parts[0], axis) for axis in range(batch_dims)), *parts]


@operator("GatherElements", since=11)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return apply(primitives.gather, data, *_element_indices(data, indices, axis), axis=0, wrap=True)


@operator("GatherND", since=11)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return apply(primitives.gather, data, *_tuple_indices(data, indices, batch_dims), axis=0, wrap=True)


def _scatter(data: Tensor, indices: list[Tensor], updates: Tensor, reduction: str) -> Tensor:
    combine = choose("reduction", reduction or "none", _COMBINATIONS)

    def scatter(x: Tensor, values: Tensor) -> Tensor:
        return apply(primitives.scatter, x, values, *indices, axis=0, wrap=True, combine=combine)

    if reduction != "mean":
        return scatter(data, updates)
    # The element that was there counts too. A wide sum keeps narrow types from overflowing.
    integers = data.dtype.is_integer
    wide = (dtypes.int64 if data.dtype.is_signed else dtypes.uint64) if integers else dtypes.float64
    totals = scatter(data.to(wide), updates.to(wide))
    counts = scatter(functions.ones_like(totals), functions.ones_like(updates, dtype=wide))
    return functions.div(totals, counts, rounding_mode="floor" if integers else None).to(data.dtype)


@operator("Scatter", since=9)
@operator("ScatterElements", since=11)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(data, _element_indices(data, indices, axis), updates, reduction)


@operator("ScatterND", since=11)
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(data, _tuple_indices(data, indices, 0), updates, reduction)


@operator("ReverseSequence", since=10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    need_rank("ReverseSequence", x, 2)
    if {batch_axis, time_axis} != {0, 1} or lengths.shape != (x.shape[batch_axis],):
        raise ShapeError(
            f"ReverseSequence needs the axes 0 and 1 and a length for each sequence, got batch_axis "
            f"{batch_axis}, time_axis {time_axis}, and shapes {x.shape} and {lengths.shape}"
        )
    indices = [functions.arange(x.shape[axis], device=x.device).unsqueeze(1 - axis) for axis in (0, 1)]
    times, ends = indices[time_axis], lengths.unsqueeze(time_axis)
    indices[time_axis] = functions.where(times < ends, ends - 1 - times, times)
    return apply(primitives.gather, x, *indices, axis=0, wrap=False)


@operator("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """The condition may be shorter than the axis. As in ONNX Runtime, it may also be longer, or no vector."""
    x, axis = (x.flatten(), 0) if axis is None else (x, normalise_axis(axis, x.ndim))
    condition = condition.flatten().narrow(0, 0, sizes.minimum(condition.numel(), x.shape[axis]))
    return functions.take_along(x, functions.nonzero(condition).squeeze(1), axis)


@operator("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """The distinct slices, where each first occurs, which one each slice is, and the count of each."""
    x, axis = (x.flatten(), 0) if axis is None else (x, normalise_axis(axis, x.ndim))

    def group(rows: Array) -> list[Array]:
        # Ranks stand in for the values, since NumPy cannot compare rows of strings.
        ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
        _, firsts, groups, counts = np.unique(ranks, True, True, True, axis=0)
        order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
        return [firsts[order], np.argsort(order)[groups.ravel()], counts[groups.ravel()]]

    length, slices = x.shape[axis], x.movedim(axis, 0)
    rows = slices.reshape((length, sizes.product(slices.shape[1:])))
    each = ((length,), dtypes.int64)
    firsts, groups, counts = control.call_on_host(
        "Unique", group, [widen(rows)], [((None,), dtypes.int64), each, each]
    )
    return functions.take_along(x, firsts, axis), firsts, groups, functions.take_along(counts, firsts, 0)


@operator("NonZero", since=9)
def nonzero(x: Tensor) -> Tensor:
    """One row for each axis, where PyTorch gives one for each element."""
    return functions.nonzero(x != _zero_like(x) if x.dtype is dtypes.string else x).permute((1, 0))


def _zero_like(x: Tensor) -> Tensor:
    return literal(np.array("" if x.dtype is dtypes.string else 0, x.dtype.numpy), x.device)


@operator("Trilu", since=14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    """`k` stays a tensor, so one that depends on data does not end a stage."""
    need_rank("Trilu", x, 2)
    diagonals = _positions(x, x.ndim - 1) - _positions(x, x.ndim - 2)
    edge = 0 if k is None else scalar("k", k)
    return functions.where(diagonals >= edge if upper else diagonals <= edge, x, _zero_like(x))
