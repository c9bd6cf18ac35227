"""Making nodes inside a pass, where sizes are already known to fit and no guard can be added."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, expressions
from rushlight.core.dtypes import Array, DType
from rushlight.core.expressions import Index
from rushlight.core.graph import MERGED_WITH, Hints, Node
from rushlight.primitives import Primitive

_TYPICAL_SIZE = 64


def derive(
    primitive: Primitive, operands: Sequence[Node], shape: Sequence[Index], /, **attributes: Any
) -> Node:
    """Return a node with the dtype and the origin of its first operand."""
    return Node(primitive, tuple(operands), attributes, tuple(shape), operands[0].dtype, operands[0].origin)


def merged_origin(nodes: Sequence[Node]) -> str | None:
    """Return the origin of a node that does the work of all these."""
    return MERGED_WITH.join(dict.fromkeys(node.origin for node in nodes if node.origin)) or None


def assignment(destination: Node, value: Node) -> Node:
    """Return the node that stores a value into an input of the graph."""
    return derive(primitives.assign, [destination, value], destination.shape)


def constant(value: Array) -> Node:
    return Node(primitives.constant, (), {"value": value}, value.shape, dtypes.from_numpy(value.dtype))


def scalar(number: Any, dtype: DType) -> Node:
    return Node(primitives.constant, (), {"value": np.array(number, dtype.numpy)}, (), dtype)


def scalar_value(node: Node) -> Any:
    """Return the Python number if the node is a constant of one element, and else None."""
    if node.primitive is primitives.constant and node.count == 1:
        return node.attributes["value"].item()
    return None


def broadcast_shapes(*shapes: tuple[Index, ...]) -> tuple[Index, ...]:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def elementwise(primitive: Primitive, *operands: Node) -> Node:
    return derive(primitive, operands, broadcast_shapes(*(operand.shape for operand in operands)))


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else Node(primitives.cast, (x,), {"dtype": dtype}, x.shape, dtype, x.origin)


def bitcast(x: Node, dtype: DType) -> Node:
    return Node(primitives.bitcast, (x,), {"dtype": dtype}, x.shape, dtype, x.origin)


def reduce(primitive: Primitive, x: Node, axes: Sequence[int]) -> Node:
    """Reduce these axes, and keep them with size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return x if shape == x.shape else derive(primitive, [x], shape, axes=tuple(axes))


def copy(x: Node, order: Sequence[int] | None = None) -> Node:
    return derive(primitives.copy, [x], x.shape, order=tuple(range(x.rank) if order is None else order))


def reshape(x: Node, shape: Sequence[Index]) -> Node:
    if x.primitive is primitives.reshape:
        x = x.operands[0]
    return x if x.shape == tuple(shape) else derive(primitives.reshape, [x], shape, shape=tuple(shape))


def permute(x: Node, axes: Sequence[int]) -> Node:
    if x.primitive is primitives.permute:
        x, axes = x.operands[0], [x.attributes["axes"][axis] for axis in axes]
    if list(axes) == list(range(x.rank)):
        return x
    return derive(primitives.permute, [x], [x.shape[axis] for axis in axes], axes=tuple(axes))


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def expand(x: Node, shape: Sequence[Index]) -> Node:
    if x.primitive is primitives.expand:
        x = x.operands[0]
    return x if x.shape == tuple(shape) else derive(primitives.expand, [x], shape, shape=tuple(shape))


def narrow(x: Node, axis: int, start: Index, size: Index) -> Node:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    starts = tuple(start if other == axis else 0 for other in range(x.rank))
    return derive(primitives.slice, [x], shape, starts=starts, shape=shape, steps=(1,) * x.rank)


def pad_with_zeros(x: Node, before: Sequence[Index], after: Sequence[Index], zero: int = 0) -> Node:
    """Pad the last axes. Among codes, `zero` is the zero point."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    before, after = ((0,) * (x.rank - len(amounts)) + tuple(amounts) for amounts in (before, after))
    shape = [low + size + high for low, size, high in zip(before, x.shape, after)]
    return derive(primitives.pad, [x, scalar(zero, x.dtype)], shape, before=before, after=after)


def pad_axis(x: Node, axis: int, after: Index) -> Node:
    return pad_with_zeros(x, [0] * x.rank, [after if other == axis else 0 for other in range(x.rank)])


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return derive(primitives.concatenate, parts, shape, axis=axis)


def typical(size: Index) -> int:
    """Return a value to weigh a choice by, which is the same whichever sizes came first.

    Use it for any choice that can change a result's bits or a weight's packing. Fusion is one: it decides
    which products and sums are rounded once.
    """
    return size if isinstance(size, int) else _typical(size)


@functools.lru_cache(maxsize=1 << 12)
def _typical(size: Index) -> int:
    return expected(size, {})


def expected(size: Index, hints: Hints) -> int:
    """Return a value to weigh a choice by, for one that can change nothing but speed.

    A hint only ever raises a size. A first call is often tiny, and its program must serve large ones too.
    """
    values = {symbol: max(hints.get(symbol, 0), _TYPICAL_SIZE) for symbol in expressions.symbols_of(size)}
    return expressions.evaluate(size, values)
