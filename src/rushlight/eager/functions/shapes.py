"""Rearranging axes: views of the same elements under another shape."""

from __future__ import annotations

import numpy as np

from rushlight import primitives
from rushlight.core import sizes
from rushlight.core.errors import ShapeError
from rushlight.core.sizes import Shape
from rushlight.eager.dispatch import apply
from rushlight.eager.functions.arguments import Axes, PerAxis, Sizes, axes_of, axis_of, sizes_of
from rushlight.eager.state import state
from rushlight.eager.tensor import Tensor


def _completed(shape: Shape, whole: Shape) -> Shape:
    """`shape`, with a -1 replaced so that it holds as many elements as `whole`."""
    free = [axis for axis, size in enumerate(shape) if size == -1]
    if not free:
        return shape
    axis = free[0]
    known = sizes.product((*shape[:axis], *shape[axis + 1 :]))
    # A symbol that cancels needs no guard: the same quotient also serves when it is 0.
    if len(free) > 1 or (sizes.hint_of(known) == 0 and known == 0):
        raise ShapeError(f"the -1 in shape {shape} could be any size, for a tensor of shape {whole}")
    result = (*shape[:axis], sizes.product(whole) // known, *shape[axis + 1 :])
    if sizes.product(result) != sizes.product(whole):
        raise ShapeError(f"shape {shape} does not hold the elements of shape {whole}")
    return result


def reshape(input: Tensor, *sizes: Sizes, shape: Sizes | None = None) -> Tensor:
    """The same elements in row-major order under another shape, of which one size may be -1."""
    return apply(primitives.reshape, input, shape=_completed(sizes_of(sizes, shape), input.shape))


def view(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """`reshape`, but an error where that would have to copy."""
    result = reshape(input, *sizes, shape=size)
    if state.trace is None and input._data.size and not np.may_share_memory(input._data, result._data):
        raise ShapeError(f"this tensor's strides allow no view of shape {result.shape}: use reshape")
    return result


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    shape, first, last = input.shape, axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim)
    if first > last:
        raise ShapeError(f"flatten needs start_dim before end_dim, got {start_dim} and {end_dim}")
    return reshape(input, (*shape[:first], sizes.product(shape[first : last + 1]), *shape[last + 1 :]))


def unflatten(input: Tensor, dim: int, sizes: Sizes) -> Tensor:
    """Split one axis into several, of which one size may be -1."""
    shape, axis = input.shape, axis_of(dim, input.ndim)
    parts = _completed(sizes_of((sizes,)), shape[axis : axis + 1])
    return reshape(input, (*shape[:axis], *parts, *shape[axis + 1 :]))


def squeeze(input: Tensor, dim: Axes = None) -> Tensor:
    """Remove the axes of size 1: all of them, or those among `dim`."""
    axes = () if dim in ((), []) else axes_of(dim, input.ndim)
    kept = [size for axis, size in enumerate(input.shape) if not (axis in axes and sizes.is_one(size))]
    return apply(primitives.reshape, input, shape=tuple(kept))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert an axis of size 1."""
    shape, axis = input.shape, axis_of(dim, input.ndim + 1)
    return apply(primitives.reshape, input, shape=(*shape[:axis], 1, *shape[axis:]))


def permute(input: Tensor, *order: PerAxis, dims: PerAxis | None = None) -> Tensor:
    """Put the axes in this order."""
    rank = input.ndim
    axes = tuple([axis_of(int(dim), rank) for dim in sizes_of(order, dims)])
    if len(axes) != rank or len(set(axes)) != rank:
        raise ShapeError(f"{axes} is not an order of the axes of shape {input.shape}")
    return apply(primitives.permute, input, axes=axes)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two axes."""
    first, second = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    swapped = {first: second, second: first}
    return apply(
        primitives.permute, input, axes=tuple([swapped.get(axis, axis) for axis in range(input.ndim)])
    )


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. A vector or a scalar stays as it is."""
    if input.ndim > 2:
        raise ShapeError(f"t needs at most 2 axes, got shape {input.shape}")
    return transpose(input, 0, -1)


def expand(input: Tensor, *sizes: Sizes, size: Sizes | None = None) -> Tensor:
    """Broadcast to a shape, without copying. A size of -1 keeps that axis as it is."""
    old, new = input.shape, sizes_of(sizes, size)
    added = len(new) - len(old)
    shape = [old[axis - added] if axis >= added >= 0 and to == -1 else to for axis, to in enumerate(new)]
    return apply(primitives.expand, input, shape=tuple(shape))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Broadcast to the shape of `other`, without copying."""
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sizes) -> Tensor:
    """Broadcast to a shape, without copying."""
    return expand(input, size)
