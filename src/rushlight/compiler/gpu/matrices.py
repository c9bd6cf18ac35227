"""The operands of cuBLAS: which views it can read in place, and copies of those that it cannot."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import cast

from rushlight.compiler import building
from rushlight.compiler.fusion import Group
from rushlight.compiler.gpu.library import library_product
from rushlight.compiler.indexing import Address, address_of, variable
from rushlight.compiler.lowering import Launch
from rushlight.compiler.passes.layout import Layout
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core.dtypes import DType
from rushlight.core.expressions import (
    Index,
    Symbol,
    is_nonnegative,
    product,
    split_linear,
    substitute,
    symbols_of,
)
from rushlight.core.graph import Graph, Node
from rushlight.kernels.frame import Nest
from rushlight.runtime.gpu.launch_lists import Matrices, ProductLaunch


@dataclass(frozen=True)
class LibraryNest:
    """A product that has no kernel of ours. Its matrices' buffers are numbered as the launch's are."""

    launch: ProductLaunch

    def multiply_adds(self) -> tuple[Index, DType]:
        return product(self.launch.sizes), self.launch.dtype


def _address(stack: Node, layout: Layout) -> tuple[Address, tuple[Symbol, ...]]:
    symbols, position = zip(*(variable(f"axis{axis}", size) for axis, size in enumerate(stack.shape)))
    return address_of(stack, position, layout.orders), symbols


def _in_place(stack: Node, layout: Layout, *, is_dense: bool = False) -> Matrices | None:
    """How cuBLAS finds the matrices in the memory behind them, if it can. The buffer is left as 0."""
    address, symbols = _address(stack, layout)
    offset, strides = address.offset, []
    for symbol in symbols:
        if (parts := split_linear(offset, symbol)) is None or not symbols_of(parts[0]).isdisjoint(symbols):
            return None
        strides.append(parts[0])
        offset = parts[1]
    if address.margins or not is_nonnegative(strides[0]):
        return None
    for lines, along in ((1, 2), (2, 1)):
        length = stack.shape[along]
        # Lines must not overlap, as those of a broadcast or of sliding windows do.
        pitch = length if stack.shape[lines] == 1 else strides[lines]
        if (length == 1 or strides[along] == 1) and (is_dense or is_nonnegative(pitch - length)):
            return Matrices(0, offset, strides[0], pitch, along == 1)
    return None


def _is_read_down_columns(stack: Node, layout: Layout) -> bool:
    address, symbols = _address(stack, layout)
    origin = dict.fromkeys(symbols, 0)
    down, along = (
        abs(
            building.typical(
                substitute(address.offset, origin | {symbol: 1}) - substitute(address.offset, origin)
            )
        )
        for symbol in symbols[1:]
    )
    return 0 < down < along


def with_readable_matrices(graph: Graph, layout: Layout) -> Graph:
    """Copy each operand that cuBLAS cannot read in place, once for all its readers. This adds to `layout`."""
    copies: dict[Hashable, Node] = {}

    def placed(node: Node, order: tuple[int, ...] = (0, 1, 2)) -> Node:
        layout.orders.setdefault(node, order)
        return node

    def readable(stack: Node, turned: bool) -> tuple[Node, bool]:
        if _in_place(stack, layout) is not None:
            return stack, turned
        if _is_read_down_columns(stack, layout):
            stack, turned = placed(building.permute(stack, (0, 2, 1))), not turned
        # A backward pass reaches the same elements through other views.
        key = _address(stack, layout)[0], stack.shape
        return copies.setdefault(key, placed(building.copy(stack))), turned

    def rule(original: Node, node: Node) -> Node:
        if node.primitive is library_product:
            operands, turned = zip(*map(readable, node.operands, node.attributes["turned"]))
            node = replace(node, operands=operands, attributes={**node.attributes, "turned": turned})
        if original in layout.scrambled:
            layout.scrambled.add(node)
        return placed(node, layout.orders[original])

    graph = graph.rewrite(rule)
    # cuBLAS is captured with its addresses, and cannot be told to leave an input alone after an error.
    outputs = [placed(building.copy(x)) if x.primitive is library_product else x for x in graph.outputs]
    return graph.with_outputs(outputs)


def lower_product(group: Group, facts: StageFacts) -> Launch:
    node, builder, matrices = group.anchor, TermBuilder(facts, group), []
    for stack, turned in zip((*node.operands, node), (*node.attributes["turned"], False)):
        found = _in_place(stack, facts.layout, is_dense=stack is node)
        assert found is not None, "what cuBLAS cannot read in place has been copied"
        buffer = builder.buffer(_address(stack, facts.layout)[0].base)
        matrices.append(found._replace(buffer=buffer, is_transposed=found.is_transposed != turned))
    batch, rows, columns = node.shape
    depth = node.operands[0].shape[1 if node.attributes["turned"][0] else 2]
    nest = LibraryNest(ProductLaunch(node.dtype, (batch, rows, depth, columns), tuple(matrices)))
    return Launch(group, cast(Nest, nest), builder.buffers, [], [])
