"""Recognising tensors that are computed from small integer codes, as `(codes - zero) * scale`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view
from rushlight.compiler.indexing import Position, variable, viewed
from rushlight.core import dtypes
from rushlight.core.blocks import float_blocks
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Index, Symbol, symbols_of
from rushlight.core.graph import Node

# Exporters and operators put only a few steps between the codes and their use.
_MOST_STEPS = 12


@dataclass(frozen=True)
class Coded:
    """All three parts have the shape of the tensor that they make."""

    codes: Node
    least: int
    greatest: int
    zero: Node | None = None
    scale: Node | None = None

    def map(self, function: Callable[[Node], Node]) -> Coded:
        zero, scale = (part and function(part) for part in (self.zero, self.scale))
        return replace(self, codes=function(self.codes), zero=zero, scale=scale)


def find_codes(node: Node, steps: int = _MOST_STEPS) -> Coded | None:
    if not steps:
        return None
    if is_view(node):
        inner = find_codes(node.operands[0], steps - 1)
        return inner and inner.map(lambda part: replace(node, operands=(part,), dtype=part.dtype))
    if node.dtype.is_integer and node.dtype.bits <= 8:
        least, greatest = dtypes.extremes(node.dtype)
        mask = building.scalar_value(node.operands[1]) if node.primitive is primitives.bitwise_and else None
        return Coded(node, 0, mask) if mask and mask > 0 else Coded(node, int(least), int(greatest))
    if node.dtype not in (dtypes.int32, dtypes.float32):
        return None
    if node.primitive is primitives.cast:
        is_exact = node.operands[0].dtype.is_integer
        return find_codes(node.operands[0], steps - 1) if is_exact else None
    if node.primitive is primitives.subtract and node.operands[0].shape == node.shape:
        inner = find_codes(node.operands[0], steps - 1)
        if inner and not inner.zero and not inner.scale:
            zero = node.operands[1]
            return (
                inner if is_filled_with(zero, 0) else replace(inner, zero=building.expand(zero, node.shape))
            )
    if node.primitive is primitives.multiply and node.dtype is dtypes.float32:
        levels, scale = sorted(node.operands, key=lambda operand: operand.shape != node.shape)
        inner = find_codes(levels, steps - 1) if levels.shape == node.shape else None
        if inner and not inner.scale:
            return replace(inner, scale=building.expand(scale, node.shape))
    return None


def _source(node: Node) -> Node:
    """What lies under views, and under casts that keep every code."""
    while is_view(node) or (
        node.primitive is primitives.cast
        and node.dtype in (dtypes.int32, dtypes.float32)
        and node.operands[0].dtype.is_integer
    ):
        node = node.operands[0]
    return node


def _known_values(node: Node) -> Array | None:
    source = _source(node)
    return source.attributes["value"] if source.primitive is primitives.constant else None


def is_filled_with(node: Node, number: int) -> bool:
    values = _known_values(node)
    return values is not None and all(np.all(block == number) for _, block in float_blocks(values))


def known_range(coded: Coded) -> tuple[int, int]:
    """The least and the greatest code that a constant has, or that any other tensor can have."""
    values = _known_values(coded.codes)
    return (coded.least, coded.greatest) if values is None else (int(values.min()), int(values.max()))


def is_zero_within(coded: Coded, least: int, greatest: int) -> bool:
    """Whether every zero point is sure to be a whole number from `least` to `greatest`."""
    if coded.zero is None:
        return least <= 0 <= greatest
    dtype, values = _source(coded.zero).dtype, _known_values(coded.zero)
    if values is not None:
        return all(np.isin(block, range(least, greatest + 1)).all() for _, block in float_blocks(values))
    return dtype.is_integer and all(least <= int(end) <= greatest for end in dtypes.extremes(dtype))


def _varies(node: Node, position: Position, symbols: set[Symbol]) -> bool:
    while is_view(node) or node.primitive is primitives.cast:
        position, node = viewed(node, position) if is_view(node) else position, node.operands[0]
    return any(not symbols.isdisjoint(symbols_of(index)) for index in position)


def is_same_along(node: Node, axes: Sequence[int]) -> bool:
    variables = [variable(f"axis{axis}", size) for axis, size in enumerate(node.shape)]
    return not _varies(node, tuple(index for _, index in variables), {variables[axis][0] for axis in axes})


def first_along(node: Node, axes: Sequence[int]) -> Node:
    """For a tensor that is the same along these axes: a smaller one that broadcasts to it."""
    shape: list[Index] = [
        1 if axis in axes or is_same_along(node, [axis]) else size for axis, size in enumerate(node.shape)
    ]
    if node.primitive is primitives.expand:
        source = node.operands[0]
        if [*[1] * (node.rank - source.rank), *source.shape] == shape:
            return building.reshape(source, shape)
    starts, steps = (0,) * node.rank, (1,) * node.rank
    return building.derive(primitives.slice, [node], shape, starts=starts, shape=tuple(shape), steps=steps)
