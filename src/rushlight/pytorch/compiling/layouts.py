"""PyTorch's strided tensors as programs see them: dense arrays whose axes are in the order of memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rushlight.compiler.building import inverse
from rushlight.core.dtypes import Array
from rushlight.pytorch.compiling.symbols import hint_of
from rushlight.pytorch.tensors import from_torch_tensor

Order = tuple[int, ...]


class Layout(NamedTuple):
    """What a program is specific to, of one of its tensors."""

    dtype: torch.dtype
    #: The axes from the outermost to the innermost.
    order: Order
    #: The axes along which one element repeats.
    repeats: tuple[int, ...] = ()


class Placement(NamedTuple):
    """How one tensor lies in memory."""

    layout: Layout
    #: The shape of the dense array, in which an axis that repeats has size 1.
    stored: tuple[int, ...]
    #: A tensor with gaps or overlaps is not, and is copied to this layout first.
    is_dense: bool
    #: From its first element to the end of its last.
    byte_count: int


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """Sort the axes by their strides. Those that have no say in where elements lie keep their places."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


def order_of_fake(fake: torch.Tensor) -> Order:
    return order_of(list(map(hint_of, fake.shape)), list(map(hint_of, fake.stride())))


def dense_strides(shape: Sequence[int], order: Order) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def lie_alike(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Return whether two sets of strides put every element in the same place."""
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, first, second))


@functools.lru_cache(4096)
def placement_of(
    dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...], may_repeat: bool
) -> Placement:
    if 0 in shape:
        return Placement(Layout(dtype, tuple(range(len(shape)))), tuple(shape), True, 0)
    order = order_of(shape, strides)
    repeats = tuple(axis for axis, size in enumerate(shape) if may_repeat and size > 1 and not strides[axis])
    own = [1 if axis in repeats else size for axis, size in enumerate(shape)]
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    is_dense = lie_alike(own, strides, dense_strides(own, order))
    stored = tuple(own[axis] for axis in order)
    return Placement(Layout(dtype, order, repeats), stored, is_dense, span * dtype.itemsize)


def dense_copy(tensor: torch.Tensor, placement: Placement) -> torch.Tensor:
    own = [placement.stored[place] for place in inverse(placement.layout.order)]
    copy = torch.empty_strided(
        own, dense_strides(own, placement.layout.order), dtype=tensor.dtype, device="cpu"
    )
    return copy.copy_(tensor.detach()[tuple(map(slice, own))]).expand(tensor.shape)


def stored_array(tensor: torch.Tensor, placement: Placement) -> Array:
    """Return the row-major array over a tensor's memory, or over a copy if it does not lie so."""
    actual = placement_of(tensor.dtype, tensor.shape, tensor.stride(), bool(placement.layout.repeats))
    if not actual.is_dense or actual.layout != placement.layout:
        tensor = dense_copy(tensor, placement)
    strides = dense_strides(placement.stored, tuple(range(tensor.ndim)))
    return from_torch_tensor(torch.Tensor.as_strided(tensor.detach(), placement.stored, strides))._data


def restrided(tensor: Any, strides: Sequence[int]) -> torch.Tensor:
    """Return the tensor with these strides, or a copy that has them."""
    if lie_alike(tensor.shape, tensor.stride(), strides):
        return tensor.as_strided(tensor.shape, strides)
    own = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, strides)]
    result, part = tensor.new_empty_strided(tensor.shape, strides), tuple(map(slice, own))
    result[part].copy_(tensor[part])
    return result
