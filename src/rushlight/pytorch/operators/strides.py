"""The operators that depend on how PyTorch would lay a tensor out, which the node's examples show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

from rushlight import functions
from rushlight.core import dtypes, sizes
from rushlight.core.sizes import Size
from rushlight.pytorch.registry import operator
from rushlight.tensors.tensor import Tensor


def _dense_order(example: torch.Tensor) -> list[int] | None:
    """Return the axes from the outermost in, if the elements fill a run of memory with no gap or overlap."""
    order = sorted(range(example.ndim), key=lambda axis: -optimization_hint(example.stride(axis), fallback=2))
    expected = 1
    for axis in reversed(order):
        size, stride = example.shape[axis], example.stride(axis)
        if not (statically_known_true(size == 1) or statically_known_true(stride == expected)):
            return None
        expected = expected * size
    return order


def _within_input(node: Node, arguments: dict[str, Any]) -> str | None:
    """Refuse a view of memory that is not the input's own elements, since we do not have that."""
    x, offset = arguments["self"], arguments["storage_offset"]
    if any(statically_known_true(size == 0) for size in arguments["size"]):
        return None
    if _dense_order(x) is None or (offset is not None and not isinstance(x.storage_offset(), int)):
        return "for an input with gaps or overlaps in memory"
    if statically_known_true(x.untyped_storage().nbytes() == x.numel() * x.element_size()):
        return None
    first = 0 if offset is None else offset - x.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(arguments["size"], arguments["stride"]))
    is_inside = statically_known_true(first >= 0) and statically_known_true(last < x.numel())
    return None if is_inside else "for memory outside its input"


def _memory(x: Tensor, example: torch.Tensor) -> Tensor:
    """Return the elements in the order in which PyTorch stores them."""
    return x.permute(_dense_order(example)).reshape(x.numel())


def _from_memory(memory: Tensor, shape: Sequence[Size], order: Sequence[int]) -> Tensor:
    return memory.reshape([shape[axis] for axis in order]).movedim(tuple(range(len(order))), tuple(order))


def _first(offset: Size | None, example: torch.Tensor) -> Size:
    return 0 if offset is None else offset - example.storage_offset()


def _places(x: Tensor, shape: Sequence[Size], strides: Sequence[Size], first: Size) -> Tensor:
    places = x.new_full((), first, dtype=dtypes.int64)
    for size, stride in zip(shape, strides):
        places = places.unsqueeze(-1) + functions.arange(size, device=x.device) * stride
    return places


@operator("aten.as_strided.default", limit=_within_input)
def as_strided(
    x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None, *, node: Node
) -> Tensor:
    if any(sizes.provably_equal(size, 0) for size in shape):
        return x.new_zeros(shape)
    example = node.args[0].meta["val"]
    memory, first = _memory(x, example), _first(offset, example)
    if (order := _dense_order(node.meta["val"])) is not None:
        return _from_memory(memory.narrow(0, first, sizes.product(shape)), shape, order)
    return memory.take(_places(x, shape, strides, first))


@operator("aten.as_strided_scatter.default", limit=_within_input)
def as_strided_scatter(
    x: Tensor,
    source: Tensor,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None,
    *,
    node: Node,
) -> Tensor:
    if any(sizes.provably_equal(size, 0) for size in shape):
        return x.clone()
    example = node.args[0].meta["val"]
    places = _places(x, shape, strides, _first(offset, example))
    memory = _memory(x, example).index_put([places.flatten()], source.to(x.dtype).expand(shape).flatten())
    return _from_memory(memory, x.shape, _dense_order(example) or ())


def _fixed_or_dense(node: Node, arguments: dict[str, Any]) -> str | None:
    is_known = isinstance(node.meta["val"], int) or _dense_order(arguments["self"]) is not None
    return None if is_known else "for an input with gaps or overlaps in memory"


@operator("aten.sym_stride.int", limit=_fixed_or_dense)
def stride(x: Tensor, dim: int, *, node: Node) -> Size:
    if isinstance(node.meta["val"], int):
        return node.meta["val"]
    order = _dense_order(node.args[0].meta["val"]) or []
    return sizes.product(x.shape[axis] for axis in order[order.index(dim % x.ndim) + 1 :])


@operator(
    "aten.sym_storage_offset.default",
    limit=lambda node, arguments: None if isinstance(node.meta["val"], int) else "where it depends on sizes",
)
def storage_offset(x: Tensor, *, node: Node) -> int:
    return node.meta["val"]
