"""Matmuls as products by panels.

Packing is spelled with ordinary views and a copy. So constant weights are packed once, with the
other work on weights, and any other operand by an elementwise kernel that fuses what came before.
A large input that few rows are multiplied by is left for the product to pack as it goes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view
from rushlight.compiler.indexing import address_of, variable
from rushlight.compiler.packed import (
    packed_product,
)
from rushlight.core import dtypes
from rushlight.core.expressions import Index, ceil_divide, product, split_linear
from rushlight.core.graph import Graph, Hints, Node
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.panels import Blocks, Interleaved
from rushlight.kernels.products.schedule import Unpacked, choose_engine, choose_schedule
from rushlight.kernels.target import Target

# The layout pass copies what lies under many views.
_MOST_VIEWS = 7
_HALVES = (dtypes.float16, dtypes.bfloat16)


class Stage(NamedTuple):
    hints: Hints
    #: The inputs that only one product would pack, and in each run. Others share a copy, or a loop keeps it.
    used_once: set[Node]


def inputs_used_once(graph: Graph) -> set[Node]:
    rights = [
        x.operands[1] for x in graph.nodes if x.primitive in (primitives.matmul, primitives.convolution)
    ]
    inputs = set(graph.inputs)
    bases = {right: base for right in rights if (base := _views_of(right)[1]) in inputs}
    return inputs - {bases[right] for right, count in Counter(rights).items() if count > 1 and right in bases}


def _views_of(node: Node) -> tuple[list[Node], Node]:
    """Return the views that a node is made by, the last first, and what lies under them and any widening."""
    views = []
    while is_view(node) or (
        node.primitive is primitives.cast
        and node.dtype is dtypes.float32
        and node.operands[0].dtype in _HALVES
    ):
        views += [node] if is_view(node) else []
        node = node.operands[0]
    return views, node


def panels_of(right: Node, engine: TileEngine) -> Node:
    """Pack (*batch, depth, columns) as the engine reads it: (*batch, panels, steps, width * group)."""
    width, group = engine.width, engine.group
    *batch, depth, columns = right.shape
    count, rank = ceil_divide(columns, width), len(batch)
    padded = building.pad_with_zeros(right, [0], [count * width - columns])
    if isinstance(engine.storage, Interleaved):
        runs = engine.vectors // 2, 2, engine.lanes // Interleaved.run, Interleaved.run
        strips = building.reshape(padded, (*batch, depth, count, *runs))
        order: tuple[int, ...] = 1, 0, 2, 4, 3, 5
    else:
        strips, order = building.reshape(padded, (*batch, depth // group, group, count, width)), (2, 0, 3, 1)
    strips = building.permute(strips, (*range(rank), *(rank + axis for axis in order)))
    return building.copy(building.reshape(strips, (*batch, count, depth // group, width * group)))


def packed_rows(
    node: Node,
    left: Node,
    right: Node,
    shape: Sequence[Index],
    order: Sequence[int],
    target: Target,
    stage: Stage,
) -> Node:
    """`right` is (*batch, taps * depth, columns)."""
    *batch, depth, columns = right.shape
    engine = choose_engine(
        target, node.dtype, columns, node.attributes.get("dot"), node.attributes.get("storage")
    )
    rows = building.expected(product(shape[len(batch) : -1]), stage.hints)
    # As an attribute, the schedule is in the cache's key, which hints therefore need not be.
    is_plain = node.dtype is dtypes.float32 and not engine.dot and not engine.narrow_storage
    stored, unpacked = _in_input(right, stage.used_once) if is_plain else (right, None)
    may_saturate = node.attributes.get("may_saturate", False)
    schedule = choose_schedule(
        target, engine, rows, depth // engine.group, columns, unpacked, may_saturate=may_saturate
    )
    attributes = {"batch_rank": len(batch), "schedule": schedule, "order": tuple(order)}
    right = stored if schedule.unpacked else panels_of(right, engine)
    return Node(packed_product, (left, right), attributes, tuple(shape), node.dtype, node.origin)


def _in_input(right: Node, inputs: Collection[Node]) -> tuple[Node, Unpacked | None]:
    """Return a matrix as a view of an input, in the input's dtype, and how it lies, if a task can pack it."""
    views, base = _views_of(right)
    if base not in inputs or product(right.shape[:-2]) != 1 or len(views) > _MOST_VIEWS:
        return right, None
    stored = base
    for view in reversed(views):
        stored = replace(view, operands=(stored,), dtype=base.dtype)
    (step, step_at), (column, column_at) = (
        variable("step", right.shape[-2]),
        variable("column", right.shape[-1]),
    )
    position = (*[0] * (right.rank - 2), step_at, column_at)
    offset = address_of(stored, position, {base: tuple(range(base.rank))}).offset
    strides = [parts and parts[0] for parts in (split_linear(offset, step), split_linear(offset, column))]
    if not all(isinstance(stride, int) and stride > 0 for stride in strides) or 1 not in strides:
        return right, None
    return stored, Unpacked(base.dtype, *strides)  # type: ignore[arg-type]


def over_rows(node: Node, target: Target, stage: Stage) -> Node | None:
    """Return `left.T @ right`, as a weight's gradient is, if it pays to read `right` where it lies."""
    right, turned = node.operands[1], [x.primitive is primitives.permute for x in node.operands]
    if node.rank != 2 or node.dtype is not dtypes.float32 or turned != [True, False] or right.symbols:
        return None
    depth, columns = map(building.typical, right.shape)
    engine, rows = choose_engine(target, node.dtype, columns), building.expected(node.shape[0], stage.hints)
    schedule = choose_schedule(target, engine, rows, depth, columns, Unpacked(node.dtype, columns, 1))
    attributes = {"batch_rank": 0, "schedule": schedule, "order": (0, 1)}
    result = Node(packed_product, node.operands, attributes, node.shape, node.dtype, node.origin)
    return result if schedule.unpacked else None


def by_picked_matrix(packed: Node, stack: Node, index: Index) -> Node:
    """Pack a whole stack of weights ahead, and have the product read one matrix's panels in place."""
    (left, own), panels = packed.operands, panels_of(stack, packed.attributes["schedule"].engine)
    return packed.with_operands([left, building.reshape(building.narrow(panels, 0, index, 1), own.shape)])


def sum_of_products(node: Node) -> Node:
    left, right = node.operands
    left = building.reshape(left, (*left.shape, 1))
    right = building.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    products = building.elementwise(primitives.multiply, left, right)
    shape = (*products.shape[:-2], 1, products.shape[-1])
    if products.shape != shape:
        products = building.derive(primitives.reduce_sum, [products], shape, axes=(products.rank - 2,))
    products.origin = node.origin
    return building.reshape(products, node.shape)


def packed_matmul(node: Node, target: Target, stage: Stage) -> Node:
    left, right = node.operands
    left = building.expand(left, (*node.shape[:-1], left.shape[-1]))
    if isinstance(blocks := node.attributes.get("storage"), Blocks):
        left = building.reshape(left, (*left.shape[:-1], left.shape[-1] // blocks.size, blocks.size))
    # The last batch axes, as far as the right side is the same along them, are just more rows.
    batch = [*[1] * (node.rank - right.rank), *right.shape[:-2]]
    while batch and batch[-1] == 1:
        batch.pop()
    return packed_rows(
        node,
        left,
        building.reshape(right, (*batch, *right.shape[-2:])),
        node.shape,
        range(node.rank),
        target,
        stage,
    )
