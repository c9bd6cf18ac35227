"""Reading elements at indices that are tensors, and Python's `tensor[key]`."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import DTypeError, IndexRangeError, ShapeError, UnsupportedError
from rushlight.core.sizes import Size
from rushlight.eager.dispatch import apply, composition, read_sizes
from rushlight.eager.functions.arguments import axis_of
from rushlight.eager.functions.comparison import where
from rushlight.eager.functions.factories import positions, tensor
from rushlight.eager.functions.shapes import permute, reshape
from rushlight.eager.functions.slicing import Span, span_at, span_of, take_spans, unbind
from rushlight.eager.promotion import cast
from rushlight.eager.tensor import Tensor


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`: the axes of `indices` replace `axis`. A negative index counts from the end."""
    return apply(primitives.gather, x, indices, axis=sizes.normalise_axis(axis, x.ndim), wrap=True)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The positions along an axis that the vector `index` lists."""
    if index.ndim > 1:
        raise IndexRangeError(f"index_select needs a vector of indices, got shape {index.shape}")
    axis, vector = axis_of(dim, input.ndim), reshape(index, index.numel())
    if not input.ndim:
        return reshape(index_select(reshape(input, 1), 0, vector), ())
    return apply(primitives.gather, input, vector, axis=axis, wrap=False)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, the element of `input` at its place, but at its value along `dim`."""
    axis = axis_of(dim, input.ndim)
    if not input.ndim or not index.ndim:
        picked = gather(reshape(input, input.shape or 1), axis, reshape(index, index.shape or 1))
        return reshape(picked, index.shape)
    if index.ndim != input.ndim or any(
        other != axis and wanted > held for other, (wanted, held) in enumerate(zip(index.shape, input.shape))
    ):
        raise ShapeError(f"an index of shape {index.shape} does not fit in {input.shape} beside axis {axis}")
    indices = [
        index if other == axis else positions(size, input.device, trailing=index.ndim - 1 - other)
        for other, size in enumerate(index.shape)
    ]
    return apply(primitives.gather, input, *indices, axis=0, wrap=False)


def embedding(input: Tensor, weight: Tensor) -> Tensor:
    """The rows of the matrix `weight` at the indices `input`."""
    if weight.ndim != 2:
        raise ShapeError(f"embedding needs a matrix of weights, got shape {weight.shape}")
    return apply(primitives.gather, weight, input, axis=0, wrap=False)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a vector for each axis."""
    mask = cast(input if input.ndim or not as_tuple else reshape(input, 1), dtypes.bool)
    (count,) = read_sizes(mask.sum())
    rows = apply(primitives.nonzero, mask, count=count)
    return unbind(rows, 1) if as_tuple else rows


def _diagonals(x: Tensor) -> Tensor:
    """For each element of the last two axes, how far above the main diagonal it lies."""
    if x.ndim < 2:
        raise ShapeError(f"a triangle needs at least 2 axes, got shape {x.shape}")
    return positions(x.shape[-1], x.device) - positions(x.shape[-2], x.device, trailing=1)


@composition
def _triangle(x: Tensor, *, diagonal: Size, upper: bool) -> Tensor:
    kept = _diagonals(x) >= diagonal if upper else _diagonals(x) <= diagonal
    return where(kept, x, cast(0, x.dtype))


def tril(input: Tensor, diagonal: Size = 0) -> Tensor:
    """Zero the elements of each matrix that lie above a diagonal."""
    return _triangle(input, diagonal=diagonal, upper=False)


def triu(input: Tensor, diagonal: Size = 0) -> Tensor:
    """Zero the elements of each matrix that lie below a diagonal."""
    return _triangle(input, diagonal=diagonal, upper=True)


def _index_item(item: Any, x: Tensor) -> Any:
    """One item of a key as None, an ellipsis, a slice, a size or a tensor."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        empty = isinstance(item, list | tuple | range) and not item
        item = tensor(item, dtype=dtypes.int64 if empty else None, device=x.device)
    if not isinstance(item, Tensor):
        if not sizes.is_size(item):
            raise IndexError(f"a tensor cannot be indexed with {type(item).__name__}")
        return sizes.as_size(item)
    if item.dtype is dtypes.uint8:
        raise UnsupportedError("a uint8 index is ambiguous: convert it to bool for a mask, or to int64")
    if not (item.dtype.is_integer or item.dtype is dtypes.bool):
        raise DTypeError(f"indices must be integers or bool, got {item.dtype.name}")
    return item


def _axes_read(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is dtypes.bool:
        return item.ndim
    return int(item is not None and item is not ...)


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`. Integers and slices give a view; lists, masks and tensors of indices give a copy."""
    items = [_index_item(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    old = x.shape
    skipped = len(old) - sum(map(_axes_read, items))
    if skipped < 0:
        raise IndexRangeError(f"too many indices for a tensor of shape {old}")
    spans: dict[int, Span] = {}
    indices: dict[int, Tensor] = {}  # By axis of `shape`, which is the view that they then read.
    shape: list[Size] = []
    axis = 0
    for item in items:
        read = _axes_read(item)
        if item is None:
            shape.append(1)
        elif item is ...:
            read, skipped = skipped, 0
            shape += old[axis : axis + read]
        elif isinstance(item, slice):
            spans[axis] = span_of(old[axis], item.start, item.stop, item.step)
            if item.step is not None and item.step < 0:
                raise ValueError("a slice's step must be greater than zero: use flip to reverse an axis")
            shape.append(spans[axis].length)
        elif isinstance(item, Tensor):
            covered = old[axis : axis + read]
            is_mask = item.dtype is dtypes.bool
            if is_mask and item.shape != covered:
                raise IndexRangeError(f"a mask of shape {item.shape} does not match {old} at axis {axis}")
            indices.update(enumerate(nonzero(item, as_tuple=True) if is_mask else [item], len(shape)))
            shape += covered or [1]
        else:
            spans[axis] = span_at(old[axis], item)
        axis += read
    shape += old[axis:]
    result = take_spans(x, spans) if spans else x
    if not spans or not sizes.same_shape(result.shape, shape):
        result = apply(primitives.reshape, result, shape=tuple(shape))
    return _read_indices(result, indices)


def _read_indices(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """The axes of the broadcast indices replace the indexed axes if those are adjacent, else come first."""
    for axis, index in indices.items():
        if not index.ndim:  # It acts as an integer does, and has no say in where the others go.
            rest = {other - (other > axis): kept for other, kept in indices.items() if other != axis}
            return _read_indices(take_along(x, index, axis), rest)
    if not indices:
        return x
    first = min(indices)
    if max(indices) - first >= len(indices):
        x, first = permute(x, [*indices, *(axis for axis in range(x.ndim) if axis not in indices)]), 0
    return apply(primitives.gather, x, *indices.values(), axis=first, wrap=True)
