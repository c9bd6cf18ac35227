"""Raise a product by weights that are decoded first, as `(codes - zero) * scale`, to a quantised product."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view, static_nodes
from rushlight.compiler.codes import are_small_codes, is_filled_with
from rushlight.compiler.indexing import Position, variable, viewed
from rushlight.compiler.integer_products import can_be_integer
from rushlight.compiler.narrow_products import BLOCK_SIZES, depth_of, quantised_product, summed_axes
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, symbols_of
from rushlight.core.graph import Graph, Node
from rushlight.primitives.quantised import Coded

# Exporters and operators put only a few steps between the codes and their use.
_MOST_STEPS = 12


def raise_quantised(graph: Graph) -> Graph:
    if not any(map(are_small_codes, (*graph.weights, *graph.nodes))):
        return graph
    static = static_nodes(graph)

    def rule(original: Node, node: Node) -> Node:
        is_candidate = can_be_integer(original, static) and node.dtype in (dtypes.int32, dtypes.float32)
        return (is_candidate and _raised(node)) or node

    return graph.rewrite(rule, keep_origins=True)


def _raised(node: Node) -> Node | None:
    (x, weight), (left_axes, right_axes) = node.operands, summed_axes(node)
    if (weights := _find_codes(weight)) is None:
        return None
    codes = _find_codes(x)
    if codes and (left := _factored(codes, left_axes)) and (right := _factored(weights, right_axes)):
        return quantised_product(node, left, right)
    if node.primitive is not primitives.matmul or node.dtype is not dtypes.float32:
        return None
    depth, columns = depth_of(node), node.shape[-1]
    for size in (size for size in BLOCK_SIZES if depth % size == 0):
        by_block = weights.map_parts(
            functools.partial(building.reshape, shape=(depth // size, size, columns))
        )
        if blocked := _factored(by_block, [1]):
            rows = blocked.map_parts(functools.partial(_as_rows, count=depth // size, columns=columns))
            return quantised_product(node, Coded(x), rows, block_size=size)
    return None


def _as_rows(part: Node, count: int, columns: Index) -> Node:
    return building.reshape(building.expand(part, (count, 1, columns)), (count, columns))


def _factored(coded: Coded, axes: Sequence[int]) -> Coded | None:
    """Return it with parts of size 1 along these axes, if they are the same along them."""
    is_same = all(_is_same_along(part, axes) for part in coded.parts)
    return coded.map_parts(lambda part: _first_along(part, axes)) if is_same else None


def _find_codes(node: Node, steps: int = _MOST_STEPS) -> Coded | None:
    """Return the codes that the node decodes. The zero point and the scale have the node's whole shape."""
    if not steps:
        return None
    if is_view(node):

        def viewing(part: Node) -> Node:
            return replace(node, operands=(part,), dtype=part.dtype)

        inner = _find_codes(node.operands[0], steps - 1)
        return inner and replace(inner, codes=viewing(inner.codes)).map_parts(viewing)
    if are_small_codes(node):
        mask = building.scalar_value(node.operands[1]) if node.primitive is primitives.bitwise_and else None
        return Coded(node, levels=(0, mask) if mask and mask > 0 else None)
    if node.dtype not in (dtypes.int32, dtypes.float32):
        return None
    if node.primitive is primitives.cast:
        is_exact = node.operands[0].dtype.is_integer
        return _find_codes(node.operands[0], steps - 1) if is_exact else None
    if node.primitive is primitives.subtract and node.operands[0].shape == node.shape:
        inner = _find_codes(node.operands[0], steps - 1)
        if inner and not inner.zero and not inner.scale:
            zero = node.operands[1]
            return (
                inner if is_filled_with(zero, 0) else replace(inner, zero=building.expand(zero, node.shape))
            )
    if node.primitive is primitives.multiply and node.dtype is dtypes.float32:
        levels, scale = sorted(node.operands, key=lambda operand: operand.shape != node.shape)
        inner = _find_codes(levels, steps - 1) if levels.shape == node.shape else None
        if inner and not inner.scale:
            return replace(inner, scale=building.expand(scale, node.shape))
    return None


def _varies(node: Node, position: Position, symbols: set[Symbol]) -> bool:
    while is_view(node) or node.primitive is primitives.cast:
        position, node = viewed(node, position) if is_view(node) else position, node.operands[0]
    return any(not symbols.isdisjoint(symbols_of(index)) for index in position)


def _is_same_along(node: Node, axes: Sequence[int]) -> bool:
    variables = [variable(f"axis{axis}", size) for axis, size in enumerate(node.shape)]
    return not _varies(node, tuple(index for _, index in variables), {variables[axis][0] for axis in axes})


def _first_along(node: Node, axes: Sequence[int]) -> Node:
    """Return a smaller tensor that broadcasts to one that is the same along these axes."""
    shape: list[Index] = [
        1 if axis in axes or _is_same_along(node, [axis]) else size for axis, size in enumerate(node.shape)
    ]
    if node.primitive is primitives.expand:
        source = node.operands[0]
        if [*[1] * (node.rank - source.rank), *source.shape] == shape:
            return building.reshape(source, shape)
    starts, steps = (0,) * node.rank, (1,) * node.rank
    return building.derive(primitives.slice, [node], shape, starts=starts, shape=tuple(shape), steps=steps)
