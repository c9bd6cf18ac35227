"""Ordering elements along an axis, and searching those that are in order. NaN counts as the greatest."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.errors import DTypeError, ShapeError
from rushlight.core.sizes import Size
from rushlight.eager.dispatch import apply
from rushlight.eager.functions.arguments import axis_of
from rushlight.eager.functions.comparison import minimum, where
from rushlight.eager.functions.factories import zeros, zeros_like
from rushlight.eager.functions.indexing import gather
from rushlight.eager.functions.joining import cat
from rushlight.eager.functions.keywords import with_axis, with_out
from rushlight.eager.functions.reductions import ValuesAndIndices, picked
from rushlight.eager.functions.shapes import flatten, reshape
from rushlight.eager.functions.slicing import narrow
from rushlight.eager.promotion import TensorOrScalar, cast, promote
from rushlight.eager.tensor import Tensor

__all__ = ["argsort", "bucketize", "kthvalue", "msort", "searchsorted", "sort", "topk"]

# A search takes one step for each bit of the length, and no axis in memory is longer than this allows.
_MOST_BITS = 40


@with_axis
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort an axis. Equal elements keep their order, whatever `stable` says."""
    if input.dtype.is_complex:
        raise DTypeError("complex numbers have no order")
    axis = axis_of(dim, input.ndim)
    if not input.ndim:
        return zeros_like(input, dtype=dtypes.int64)
    return apply(primitives.argsort, input, axis=axis, descending=bool(descending))


@with_out
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> ValuesAndIndices:
    """The elements in order along an axis, and where each came from. The sort is always stable."""
    indices = argsort(input, dim, descending)
    return ValuesAndIndices(gather(input, dim, indices), indices)


@with_out
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first axis."""
    return sort(input, 0).values


def _ranked(x: Tensor, dim: int, first: Size, count: Size, *, descending: bool) -> Tensor:
    """The indices of `count` elements in sorted order, from rank `first`."""
    length = x.size(dim) if x.ndim else 1
    if first < 0 or count < 0 or first + count > length:
        raise ShapeError(f"k={first + count} is out of range for an axis of size {length}")
    order = argsort(x, dim, descending)
    return narrow(order, dim, first, count).contiguous() if x.ndim else order


@with_out
def topk(
    input: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """The `k` greatest or least elements along an axis, and where they are. They always come in order."""
    indices = _ranked(input, dim, 0, sizes.as_size(k), descending=largest)
    return ValuesAndIndices(gather(input, dim, indices), indices)


@with_out
def kthvalue(input: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`th least element along an axis, counting from 1, and where it is."""
    return picked(input, dim, _ranked(input, dim, sizes.as_size(k) - 1, 1, descending=False), keepdim)


def count_leading(sequence: Tensor, values: Tensor, precedes: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """How many elements at the front of each row precede each value: a binary search of all at once."""
    length = sequence.shape[-1]
    # One more element gives a probe past the end something to read.
    spare = zeros((*sequence.shape[:-1], 1), dtype=sequence.dtype, device=sequence.device)
    padded, count = cat([sequence.detach(), spare], -1), zeros_like(values, dtype=dtypes.int64)
    for bit in reversed(range(length.bit_length() if type(length) is int else _MOST_BITS)):
        probe = minimum(count + (2**bit - 1), length)
        count = where((probe < length) & precedes(gather(padded, -1, probe), values), probe + 1, count)
    return count


@with_out
def searchsorted(
    sorted_sequence: Tensor,
    input: TensorOrScalar,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the sorted last axis: before its equals, or with `right` after them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"side must be 'left' or 'right' and agree with right={right}, got {side!r}")
    sequence, values = promote(sorted_sequence, input)
    values = values if values.ndim else values.to(sequence.device)
    if sequence.ndim != 1 and not (
        values.ndim and sequence.ndim and sequence.shape[:-1] == values.shape[:-1]
    ):
        raise ShapeError(
            f"searchsorted needs one sequence, or one for each row of values, got {sequence.shape} "
            f"and {values.shape}"
        )
    if sorter is not None:
        if sorter.shape != sequence.shape:
            raise ShapeError(f"sorter must have shape {sequence.shape}, got {sorter.shape}")
        sequence = gather(sequence, -1, sorter)
    after = right or side == "right"
    places = count_leading(
        sequence,
        flatten(values) if sequence.ndim == 1 else values,
        lambda element, value: ~(element > value if after else element >= value),
    )
    return cast(reshape(places, values.shape), dtypes.int32 if out_int32 else dtypes.int64)


@with_out
def bucketize(
    input: TensorOrScalar, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket of each value, given a vector of increasing boundaries."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize needs a vector of boundaries, got shape {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
