"""Rewrite matmuls and convolutions for the microkernel.

Packing is spelled with ordinary views and a copy. So constant weights are packed once, with the
other work on weights, and any other operand by an elementwise kernel that fuses what came before.
A large input that few rows are multiplied by is left for the product to pack as it goes.
A convolution is the product of its windows, which are never stored.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import compared_nodes, exact_nodes, is_view, static_in_stage
from rushlight.compiler.indexing import address_of, variable
from rushlight.compiler.packed import (
    filter_limits,
    narrow_convolution,
    narrow_matmul,
    packed_product,
    prefer_order,
    profile_filters,
    tiled_convolution,
)
from rushlight.compiler.stacks import picked_from_stack
from rushlight.compiler.tiling import depthwise_tiles, winograd_tiles
from rushlight.core import dtypes
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Index, ceil_divide, product, split_linear
from rushlight.core.graph import Graph, Hints, Node
from rushlight.kernels.convolutions import integer_winograd
from rushlight.kernels.convolutions.screening import Limits, Screen
from rushlight.kernels.convolutions.toom_cook import Transform, joint_weight_matrix
from rushlight.kernels.convolutions.winograd import screen_for
from rushlight.kernels.language.dots import WORDS
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.panels import Blocks, Interleaved
from rushlight.kernels.products.schedule import Unpacked, choose_engine, choose_schedule
from rushlight.kernels.target import Target

# With fewer channels than this, a tap is too little work: each line of the window becomes one.
_FEW_CHANNELS = 16
_IMAGE_CHANNELS = 4
# The layout pass copies what lies under many views.
_MOST_VIEWS = 7
_HALVES = (dtypes.float16, dtypes.bfloat16)


class _Stage(NamedTuple):
    hints: Hints
    #: The inputs that only one product would pack, and in each run. Others share a copy, or a loop keeps it.
    used_once: set[Node]


def _inputs_used_once(graph: Graph) -> set[Node]:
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


def pack(graph: Graph, target: Target, is_in_loop: bool) -> Graph:
    static, exact = static_in_stage(graph), exact_nodes(graph) | compared_nodes(graph)
    stage = _Stage(graph.hints, set() if is_in_loop else _inputs_used_once(graph))

    def rule(original: Node, node: Node) -> Node:
        is_matmul = node.primitive in (primitives.matmul, narrow_matmul)
        if (
            is_matmul
            and node.operands[1].rank == 2
            and (picked := picked_from_stack(node.operands[1], static))
        ):
            return _by_picked_matrix(_matmul(node, target, stage), *picked)
        if node.primitive is primitives.matmul and original not in static:
            # Packing what changes with each call takes longer than multiplying it by one vector.
            is_by_vector = (
                1 in (product(node.shape[:-1]), node.shape[-1]) and original.operands[1] not in static
            )
            if is_by_vector:
                return sum_of_products(node)
            is_by_activations = original.operands[1] not in static and not is_in_loop
            return (is_by_activations and _over_rows(node, target, stage)) or _matmul(node, target, stage)
        if node.primitive is narrow_matmul:
            return _matmul(node, target, stage)
        if node.primitive in (primitives.convolution, narrow_convolution) and original not in static:
            may_transform = original.operands[1] in static and original not in exact
            return tiled(node, target, may_transform=may_transform) or _convolution(node, target, stage)
        return node

    return graph.rewrite(rule, keep_origins=True)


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


def _product(
    node: Node,
    left: Node,
    right: Node,
    shape: Sequence[Index],
    order: Sequence[int],
    target: Target,
    stage: _Stage,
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


def _over_rows(node: Node, target: Target, stage: _Stage) -> Node | None:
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


def _by_picked_matrix(packed: Node, stack: Node, index: Index) -> Node:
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


def _matmul(node: Node, target: Target, stage: _Stage) -> Node:
    left, right = node.operands
    left = building.expand(left, (*node.shape[:-1], left.shape[-1]))
    if isinstance(blocks := node.attributes.get("storage"), Blocks):
        left = building.reshape(left, (*left.shape[:-1], left.shape[-1] // blocks.size, blocks.size))
    # The last batch axes, as far as the right side is the same along them, are just more rows.
    batch = [*[1] * (node.rank - right.rank), *right.shape[:-2]]
    while batch and batch[-1] == 1:
        batch.pop()
    return _product(
        node,
        left,
        building.reshape(right, (*batch, *right.shape[-2:])),
        node.shape,
        range(node.rank),
        target,
        stage,
    )


def tiled(
    node: Node, target: Target, *, may_transform: bool, filters_change: bool = False, tie_reach: int = 0
) -> Node | None:
    """Return the convolution by a tiled kernel, if one pays."""
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank
    if "axes" not in attributes and (attributes.get("dot") or attributes.get("storage")):
        return None
    by_tap = building.permute(weight, (*range(2, rank), 1, 0))
    is_depthwise = weight.shape[:2] == (attributes["groups"], 1) and attributes["groups"] > 1
    method: dict[str, object]
    if "axes" in attributes:
        engine = choose_engine(target, node.dtype, node.shape[1], WORDS)
        matrix = integer_winograd.weight_matrix(attributes["axes"])
        # NumPy is quicker in floats, which hold these numbers exactly.
        by_point = _by_point(matrix, building.cast(by_tap, dtypes.float32), weight.shape[1])
        weights = [panels_of(building.cast(by_point, WORDS.right), engine)]
        method = {"axes": attributes["axes"], "engine": engine}
    elif is_depthwise and (axes := depthwise_tiles(node, target)):
        weights, method = [building.copy(by_tap)], {"axes": axes}
    elif may_transform and attributes["groups"] == 1 and (plan := winograd_tiles(node, target)):
        engine = choose_engine(target, node.dtype, node.shape[1])
        matrices = (
            _transformed(by_tap, plan[1]),
            building.reshape(by_tap, (product(by_tap.shape[:-1]), node.shape[1])),
        )
        weights = [panels_of(matrix, engine) for matrix in matrices]
        screen = screen_for(*plan, building.typical(x.shape[1]), engine.lanes)
        weights.append(
            _changing_profile(weights[1], screen)
            if filters_change
            else building.derive(profile_filters, [weight], [screen.profile_size], screen=screen)
        )
        method = {"axes": plan[0], "transforms": plan[1], "tie_reach": tie_reach, "engine": engine}
    else:
        return None
    channels_last = (0, *range(2, rank), 1)
    x = building.derive(prefer_order, [x], x.shape, order=channels_last)
    padded = building.permute(_padded(node, x), channels_last)
    shape = tuple(node.shape[axis] for axis in channels_last)
    result = Node(tiled_convolution, (padded, *weights), method, shape, node.dtype, node.origin)
    return building.permute(result, building.inverse(channels_last))


def _changing_profile(panels: Node, screen: Screen) -> Node:
    """Return a profile with the strictest limits of any filter, measured at each call."""
    count = len(Limits._fields)
    limits = building.derive(filter_limits, [panels], (count, panels.shape[0] * panels.shape[2]))
    strictest = building.reshape(building.reduce(primitives.reduce_max, limits, [1]), [count])
    return building.copy(building.concatenate([strictest, building.constant(screen.even_weights())], 0))


def _transformed(by_tap: Node, transforms: Sequence[Transform]) -> Node:
    """(*window, channels, filters) as (points, chunks * channels, filters)."""
    rank, (*window, channels, filters) = len(transforms), by_tap.shape
    chunks = [ceil_divide(size, part.window) for size, part in zip(window, transforms)]
    for axis, (count, part) in enumerate(zip(chunks, transforms)):
        by_tap = building.pad_axis(by_tap, axis, count * part.window - window[axis])
    split = [size for count, part in zip(chunks, transforms) for size in (count, part.window)]
    taps_first = (*range(1, 2 * rank, 2), *range(0, 2 * rank, 2), 2 * rank, 2 * rank + 1)
    by_tap = building.permute(building.reshape(by_tap, (*split, channels, filters)), taps_first)
    return _by_point(joint_weight_matrix(transforms), by_tap, product(chunks) * channels)


def _by_point(matrix: Array, by_tap: Node, depth: Index) -> Node:
    """Multiply a matrix of (points, taps) by (*taps, *depth, filters), for (points, depth, filters)."""
    (points, taps), filters = matrix.shape, by_tap.shape[-1]
    operands = [
        building.constant(matrix.astype(by_tap.dtype.numpy)),
        building.reshape(by_tap, (taps, depth * filters)),
    ]
    by_point = building.derive(primitives.matmul, operands, (points, depth * filters))
    return building.reshape(by_point, (points, depth, filters))


def _convolution(node: Node, target: Target, stage: _Stage) -> Node:
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank - 2
    groups, (batch, filters, *places), (_, channels, *window) = attributes["groups"], node.shape, weight.shape
    channels_last = (0, *range(2, rank + 2), 1)
    joins_lines = (
        groups == 1 and building.typical(channels) < _FEW_CHANNELS and attributes["dilations"][-1] == 1
    )
    if (
        joins_lines
        and attributes.get("dot")
        and x.dtype.is_integer
        and building.typical(channels) <= _IMAGE_CHANNELS
    ):
        return _convolution_of_words(node, target, stage)
    if joins_lines:
        padded = building.copy(_padded(node, x), channels_last)
    else:
        x = building.derive(prefer_order, [x], x.shape, order=channels_last)
        padded = _padded(node, x)
    windows = windows_of(node, padded)
    if channels == 1 and filters == groups > 1:
        return depthwise(node, windows, weight)

    grouped = building.reshape(windows, (batch, groups, channels, *places, *window))
    left = building.permute(grouped, (1, 0, *range(3, 2 * rank + 3), 2))
    if joins_lines:
        left = building.reshape(left, (*left.shape[:-2], window[-1] * channels))
    by_group = building.reshape(weight, (groups, filters // groups, channels, *window))
    right = building.permute(by_group, (0, *range(3, rank + 3), 2, 1))
    right = building.reshape(right, (groups, product(window) * channels, filters // groups))
    shape, order = (groups, batch, *places, filters // groups), (*range(1, rank + 2), 0, rank + 2)
    result = _product(node, left, right, shape, order, target, stage)
    return building.reshape(building.permute(result, (1, 0, rank + 2, *range(2, rank + 2))), node.shape)


def _padded(convolution: Node, x: Node) -> Node:
    attributes = convolution.attributes
    return building.pad_with_zeros(x, attributes["before"], attributes["after"], attributes.get("zero", 0))


def _convolution_of_words(node: Node, target: Target, stage: _Stage) -> Node:
    """Convolve an image whose narrow channels are first joined into the words that a `Dot` multiplies.

    That takes whole vectors along a line, where interleaving the channels would move one element at a time.
    """
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank - 2
    group, bits, (filters, channels, *window) = attributes["dot"].group, x.dtype.bits, weight.shape
    unsigned = dtypes.named(f"uint{bits}")

    def word(first: int) -> Node:
        parts = (
            building.bitcast(building.narrow(x, 1, first + place, 1), unsigned) for place in range(group)
        )
        return functools.reduce(
            functools.partial(building.elementwise, primitives.bitwise_or),
            (
                building.elementwise(
                    primitives.shift_left,
                    building.cast(part, dtypes.uint32),
                    building.scalar(place * bits, dtypes.uint32),
                )
                for place, part in enumerate(parts)
            ),
        )

    planes = [word(first) for first in range(0, building.typical(channels), group)]
    words = building.copy(building.concatenate(planes, axis=1) if len(planes) > 1 else planes[0])
    zero = sum(attributes.get("zero", 0) % (1 << bits) << place * bits for place in range(group))
    padded = building.copy(building.pad_with_zeros(words, attributes["before"], attributes["after"], zero))
    left = building.permute(
        windows_of(node, padded), (0, *range(2, rank + 2), 1, *range(rank + 2, 2 * rank + 2))
    )
    by_word = building.reshape(weight, (filters, len(planes), group, *window))
    right = building.permute(by_word, (1, *range(3, rank + 3), 2, 0))
    right = building.reshape(right, (channels * product(window), filters))
    result = _product(
        node, left, right, (node.shape[0], *node.shape[2:], filters), range(node.rank), target, stage
    )
    return building.permute(result, (0, rank + 1, *range(1, rank + 1)))


def windows_of(convolution: Node, padded: Node) -> Node:
    """(batch, channels, *places, *window)"""
    window, attributes = convolution.operands[1].shape[2:], convolution.attributes
    shape = (*padded.shape[:2], *convolution.shape[2:], *window)
    steps = {"strides": attributes["strides"], "dilations": attributes["dilations"]}
    return building.derive(primitives.windows, [padded], shape, window=window, **steps)


def depthwise(node: Node, windows: Node, weight: Node) -> Node:
    """One that the tiled kernel does not take is a weighted pool, across the channels."""
    rank = node.rank - 2
    weight = building.reshape(weight, (1, node.shape[1], *[1] * rank, *weight.shape[2:]))
    weight = building.copy(weight, (0, *range(2, weight.rank), 1))
    weighted = Node(primitives.multiply, (windows, weight), {}, windows.shape, node.dtype, node.origin)
    axes = tuple(range(node.rank, windows.rank))
    if all(size == 1 for size in windows.shape[node.rank :]):
        return building.reshape(weighted, node.shape)
    return building.reshape(
        building.derive(primitives.reduce_sum, [weighted], (*node.shape, *[1] * rank), axes=axes), node.shape
    )
