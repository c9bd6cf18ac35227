"""Rewrite matmuls and convolutions for cuBLAS.

A convolution is the product of its windows, which an elementwise kernel gathers unless they are a
matrix already. Bias and activations join whichever kernel reads the product.
"""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import sole_user, static_in_stage
from rushlight.compiler.gpu.library import library_product
from rushlight.compiler.gpu.split_reductions import split_reductions
from rushlight.compiler.packed import prefer_order
from rushlight.compiler.packing.convolutions import depthwise, windows_of
from rushlight.compiler.packing.matmuls import sum_of_products
from rushlight.core import dtypes
from rushlight.core.expressions import Index, product
from rushlight.core.graph import Graph, Node

# With fewer channels than this, gathering windows gains less from channels-last than the copy costs.
_FEW_CHANNELS = 16


def pack_for_gpu(graph: Graph) -> Graph:
    static, users, outputs = static_in_stage(graph), graph.users(), set(graph.outputs)

    def rule(original: Node, node: Node) -> Node:
        if node.primitive is primitives.matmul and original not in static:
            return _matmul(node, sole_user(original, users, outputs))
        if node.primitive is primitives.convolution and original not in static:
            return _convolution(node)
        return node

    return split_reductions(graph.rewrite(rule))


def _matrices(x: Node, shape: Sequence[Index]) -> tuple[Node, bool]:
    """`x` as a stack of this shape, or of its transposes if that is what lies under it.

    So a transposed weight is read where it is, and not prepared as a copy.
    """
    swapped = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    is_turned = x.primitive is primitives.permute and x.attributes["axes"] == swapped
    if is_turned and x.shape[-2:] == tuple(shape[1:]):
        return building.reshape(x.operands[0], (shape[0], shape[2], shape[1])), True
    return building.reshape(x, shape), False


def _product(node: Node, left: Node, right: Node, sizes: Sequence[Index], order: Sequence[int]) -> Node:
    """`sizes` are those of the batch, the rows, the depth and the columns."""
    batch, rows, depth, columns = sizes
    shape = (batch, rows, columns)
    if not node.dtype.is_floating_point:  # cuBLAS has no integers but int8.
        factors = (
            building.reshape(left, (batch, rows, depth)),
            building.reshape(right, (batch, depth, columns)),
        )
        return sum_of_products(Node(primitives.matmul, factors, {}, shape, node.dtype, node.origin))
    left, is_left_turned = _matrices(left, (batch, rows, depth))
    right, is_right_turned = _matrices(right, (batch, depth, columns))
    attributes = {"turned": (is_left_turned, is_right_turned), "order": tuple(order)}
    return Node(library_product, (left, right), attributes, shape, node.dtype, node.origin)


def _order(node: Node, batch_rank: int, user: Node | None) -> tuple[int, ...]:
    """The batch goes inside the rows if a transpose is about to put it there, as after attention."""
    if user is not None and user.primitive is primitives.permute:
        axes = [axis for axis in range(node.rank) if node.shape[axis] != 1]
        batch = [axis for axis in axes if axis < batch_rank]
        rows = [axis for axis in axes if batch_rank <= axis < node.rank - 1]
        wanted = [axis for axis in user.attributes["axes"] if axis in axes]
        if wanted == [*rows, *batch, node.rank - 1]:
            return 1, 0, 2
    return 0, 1, 2


def _matmul(node: Node, user: Node | None) -> Node:
    left, right = node.operands
    # The last batch axes, as far as the right side is the same along them, are just more rows.
    own = [*[1] * (node.rank - right.rank), *right.shape[:-2]]
    while own and own[-1] == 1:
        own.pop()
    batch, rows, depth = node.shape[: len(own)], node.shape[len(own) : -1], left.shape[-1]
    left = building.expand(left, (*node.shape[:-1], depth))
    if tuple(own) != batch:
        right = building.expand(
            building.reshape(right, (*own, *right.shape[-2:])), (*batch, *right.shape[-2:])
        )
    sizes = product(batch), product(rows), depth, node.shape[-1]
    return building.reshape(_product(node, left, right, sizes, _order(node, len(own), user)), node.shape)


def _convolution(node: Node) -> Node:
    (x, weight), attributes, rank = node.operands, node.attributes, node.rank - 2
    groups, (batch, filters, *places), (_, channels, *window) = attributes["groups"], node.shape, weight.shape
    if building.typical(x.shape[1]) >= _FEW_CHANNELS:
        x = building.derive(prefer_order, [x], x.shape, order=(0, *range(2, rank + 2), 1))
    padded = building.pad_with_zeros(x, attributes["before"], attributes["after"])
    windows = windows_of(node, padded)
    if channels == 1 and filters == groups > 1:
        wide = dtypes.float32 if node.dtype.is_floating_point and node.dtype.bits < 32 else node.dtype
        result = Node(node.primitive, (), attributes, node.shape, wide, node.origin)
        return building.cast(
            depthwise(result, building.cast(windows, wide), building.cast(weight, wide)), node.dtype
        )

    grouped = building.reshape(windows, (batch, groups, channels, *places, *window))
    left = building.permute(grouped, (1, 0, *range(3, 2 * rank + 3), 2))
    by_group = building.reshape(weight, (groups, filters // groups, channels, *window))
    right = building.permute(by_group, (0, *range(3, rank + 3), 2, 1))
    sizes = groups, batch * product(places), product(window) * channels, filters // groups
    # With the groups inside the rows, the result is channels-last.
    result = _product(node, left, right, sizes, (1, 0, 2))
    result = building.reshape(result, (groups, batch, *places, filters // groups))
    return building.reshape(building.permute(result, (1, 0, rank + 2, *range(2, rank + 2))), node.shape)
