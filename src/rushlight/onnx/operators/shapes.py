"""Operators that read a tensor's shape, or arrange its elements in another."""

from __future__ import annotations

import itertools
from typing import Any

from rushlight import functions
from rushlight.core import sizes
from rushlight.core.capacity import check_parts
from rushlight.core.errors import IndexRangeError, ModelError, ShapeError
from rushlight.core.sizes import Size, broadcast_shapes, normalise_axis, provably_equal
from rushlight.onnx.operators.arguments import choose, distinct_axes
from rushlight.onnx.registry import Context, Sizes, operator
from rushlight.tensors import dispatch
from rushlight.tensors.tensor import Tensor


@operator("Identity", since=1)
def identity(x: Any) -> Any:
    """It takes sequences and optionals too."""
    return x


@operator("Shape", since=1)
def shape_of(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    chosen = data.shape[start:end]
    return functions.tensor_of_sizes(chosen, (len(chosen),), data.device)


@operator("Size", since=1)
def size_of(data: Tensor) -> Tensor:
    return functions.tensor_of_sizes((data.numel(),), (), data.device)


@operator("Reshape", since=5)
def reshape(data: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    """-1 stands for what is left. Unless `allowzero`, 0 stands for the size that `data` has there."""
    old_shape = data.shape

    def meant(axis: int, size: Size) -> Size:
        if axis >= len(old_shape):
            if type(size) is int and size == 0:
                raise ShapeError(
                    f"the 0 at axis {axis} of {shape} copies a size that shape {old_shape} lacks"
                )
            return size
        # A size that is the old one anyway means the same when it is 0, so it needs no guard.
        return size if provably_equal(size, old_shape[axis]) or size != 0 else old_shape[axis]

    if not allowzero:
        return data.reshape(tuple(itertools.starmap(meant, enumerate(shape))))
    if any(sizes.hint_of(size) == 0 and size == 0 for size in shape) and -1 in shape:
        # The specification forbids this, but PyTorch writes it for any batch. As in ONNX Runtime, -1 is then
        # what the sizes other than 0 leave.
        whole, known = (sizes.product(n for n in each if n > 0) for each in (old_shape, shape))
        if whole % known == 0:
            place = shape.index(-1)
            shape = (*shape[:place], whole // known, *shape[place + 1 :])
    return data.reshape(shape)


@operator("Flatten", since=1)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if not -x.ndim <= axis <= x.ndim:
        raise IndexRangeError(f"axis {axis} is out of range: it must lie in [{-x.ndim}, {x.ndim}]")
    return x.reshape((sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@operator("Squeeze", since=13)
def squeeze(data: Tensor, axes: Sizes | None = None) -> Tensor:
    shape = data.shape
    if not axes:
        return data.reshape(tuple(size for size in shape if not sizes.is_one(size)))
    dropped = sorted({normalise_axis(int(axis), len(shape)) for axis in axes})
    if not all(sizes.is_one(shape[axis]) for axis in dropped):
        raise ShapeError(f"axes {dropped} of shape {shape} must have size 1 to be squeezed")
    return data.reshape(tuple(size for axis, size in enumerate(shape) if axis not in dropped))


@operator("Squeeze", since=1)
def squeeze_by_attribute(data: Tensor, *, axes: tuple[int, ...] = ()) -> Tensor:
    return squeeze(data, axes)


@operator("Unsqueeze", since=13)
def unsqueeze(data: Tensor, axes: Sizes) -> Tensor:
    """The axes are those of the result."""
    shape = list(data.shape)
    for axis in sorted(distinct_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return data.reshape(tuple(shape))


@operator("Unsqueeze", since=1)
def unsqueeze_by_attribute(data: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return unsqueeze(data, axes)


@operator("Transpose", since=1)
def transpose(data: Tensor, *, perm: tuple[int, ...] | None = None) -> Tensor:
    return data.permute(tuple(reversed(range(data.ndim))) if perm is None else perm)


@operator("Expand", since=8)
def expand(data: Tensor, shape: Sizes) -> Tensor:
    """Broadcast both ways: a 1 in `shape` keeps the size of `data`. So does -1, as in Caffe2's files."""
    if any(size < -1 for size in shape):
        raise ShapeError(f"Expand needs sizes of at least 0, or -1 to keep one, got {shape}")
    shape = broadcast_shapes(data.shape, [1 if size < 0 else size for size in shape])
    dispatch.check_fits(shape, data.dtype, data.device)
    return data.expand(shape)


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    if len(repeats) != x.ndim:
        raise ShapeError(f"Tile needs a count for each axis of shape {x.shape}, got {repeats}")
    return x.repeat(repeats)


@operator("Concat", since=4)
def concat(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    """As in ONNX Runtime, an operand without elements is left out if its shape does not fit the others'."""
    parts = [first, *rest]
    filled = next((part for part in parts if all(map(sizes.hint_of, part.shape))), first)
    along = normalise_axis(axis, filled.ndim)

    def is_stray(part: Tensor) -> bool:
        pairs = (pair for place, pair in enumerate(zip(part.shape, filled.shape)) if place != along)
        # Hints come first, so that operands that fit add no guard.
        is_unlike = part.ndim != filled.ndim or any(
            sizes.hint_of(a) != sizes.hint_of(b) and a != b for a, b in pairs
        )
        return is_unlike and part.numel() == 0

    return functions.cat([part for part in parts if not is_stray(part)], along)


@operator("Split", since=13)
def split_by_input(
    x: Tensor,
    lengths: Sizes | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    context: Context,
) -> tuple[Tensor, ...]:
    """With no lengths the parts are equal, except that given `num_outputs` the last may be shorter."""
    lengths, num_outputs = lengths or None, None if num_outputs == -1 else num_outputs
    axis, count = normalise_axis(axis, x.ndim), num_outputs or context.output_count
    total = x.shape[axis]
    check_parts("a split", count)
    if count < 1:
        raise ModelError(f"Split needs at least one output, got {count}")
    if lengths is not None and num_outputs is not None:
        raise ModelError("Split takes either lengths or num_outputs, not both")
    if lengths is None and num_outputs is None:
        lengths = (total // count,) * count
    elif lengths is None:
        longest = (total + count - 1) // count
        lengths = (*[longest] * (count - 1), total - longest * (count - 1))
    if len(lengths) < count or any(length < 0 for length in lengths) or sum(lengths) != total:
        raise ShapeError(
            f"axis {axis} of shape {x.shape} does not split into {count} parts of sizes {lengths}"
        )
    return tuple(functions.split(x, list(lengths), axis))


@operator("Split", since=2)
def split_by_attribute(
    x: Tensor, *, axis: int = 0, context: Context, split: tuple[int, ...] | None = None
) -> tuple[Tensor, ...]:
    return split_by_input(x, split, axis=axis, context=context)


# How (batch, channels * block * block, height, width) is read, in each mode, and the order that then
# gives (batch, channels, height, block, width, block).
_BLOCK_ORDERS = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}


def _image_shape(x: Tensor, blocksize: int) -> sizes.Shape:
    if x.ndim != 4 or blocksize < 1:
        raise ShapeError(f"blocks need an input of rank 4 and a positive size, got {x.shape} and {blocksize}")
    return x.shape


@operator("DepthToSpace", since=1)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = _image_shape(x, blocksize)
    order, channels = choose("mode", mode, _BLOCK_ORDERS), depth // blocksize**2
    spread = batch, channels, height, blocksize, width, blocksize
    blocks = x.reshape(tuple(spread[order.index(axis)] for axis in range(6)))
    return blocks.permute(order).reshape((batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth", since=1)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    order, rows, columns = choose("mode", mode, _BLOCK_ORDERS), height // blocksize, width // blocksize
    spread = x.reshape((batch, channels, rows, blocksize, columns, blocksize))
    blocks = spread.permute(tuple(map(order.index, range(6))))
    return blocks.reshape((batch, channels * blocksize**2, rows, columns))
