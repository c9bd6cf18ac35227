"""Choose the order in memory that each tensor has if it is stored, and insert the copies that takes.

A convolution's result is channels-last, and everything after it follows suit until something needs
another order. Views are never stored: where one must be, it gets a copy.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import is_view, sole_user
from rushlight.compiler.indexing import Order, address_of, flatten, reshape_groups, significant, variable
from rushlight.compiler.packed import (
    block_product,
    filter_gradient,
    packed_product,
    prefer_order,
    product_loops,
    tiled_convolution,
)
from rushlight.core.expressions import Index, Symbol, product, split_linear, symbols_of
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family

# Each view on top of another can double the size of an index expression.
_MOST_STACKED_VIEWS = 8
# Starting a tap costs the microkernel about as much as two steps.
_LEAST_TAP = 4


@dataclass
class Layout:
    orders: dict[Node, Order] = field(default_factory=dict)
    #: Reshapes that no order of their axes describes, such as flattening a channels-last image.
    scrambled: set[Node] = field(default_factory=set)

    def innermost(self, node: Node) -> int | None:
        return next(reversed(significant(self.orders[node], node.shape)), None)

    def has_order(self, node: Node, order: Order) -> bool:
        return significant(self.orders[node], node.shape) == significant(order, node.shape)

    def is_dense(self, node: Node) -> bool:
        """Return whether the node is one row-major run of memory."""
        position = [variable(f"axis{axis}", size)[1] for axis, size in enumerate(node.shape)]
        address, start = (address_of(node, at, self.orders) for at in (position, [0] * node.rank))
        return not address.margins and address.offset - start.offset == flatten(position, node.shape)


def row_stride(offset: Index, margins: tuple[Index, ...], step: Symbol) -> Index | None:
    """The distance between a row's elements, if the microkernel can read the row in place."""
    if step.extent == 1:
        return 1
    parts = split_linear(offset, step)
    if parts is None or any(step in symbols_of(margin) for margin in margins):
        return None
    is_fixed = all(symbol.extent is None for symbol in symbols_of(parts[0]))
    # The row that stands for padding is contiguous.
    return parts[0] if is_fixed and (parts[0] == 1 or not margins) else None


def choose_layout(graph: Graph) -> tuple[Graph, Layout]:
    chooser = _Chooser(graph)
    graph = graph.rewrite(chooser.place, keep_origins=True)
    outputs: dict[Node, None] = {}
    for output in graph.outputs:
        is_own = (
            not is_view(output) and output.primitive.family is not Family.SOURCE and output not in outputs
        )
        is_ready = is_own and chooser.layout.has_order(output, tuple(range(output.rank)))
        outputs[output if is_ready else chooser.copy(output)] = None
    return graph.with_outputs(list(outputs)), chooser.layout


class _Chooser:
    def __init__(self, graph: Graph) -> None:
        self.layout = Layout({node: tuple(range(node.rank)) for node in (*graph.inputs, *graph.weights)})
        self._orders = self.layout.orders
        self._users, self._outputs = graph.users(), set(graph.outputs)
        #: Nodes whose order comes from a contraction, which can store in no other.
        self._firm: set[Node] = set()
        #: How many views lie between a node and memory: back to the last pad, and through pads too.
        self._stacked: dict[Node, int] = {}
        self._chained: dict[Node, int] = {}

    def copy(self, node: Node, order: Order | None = None) -> Node:
        result = building.copy(node, order)
        self._orders[result] = result.attributes["order"]
        return result

    def place(self, original: Node, node: Node) -> Node:
        if node.primitive is prefer_order:
            return self._preferring(node.operands[0], node.attributes["order"])
        if node.primitive is packed_product:
            node = self._with_readable_rows(node)
            if (matrix := node.attributes["schedule"].unpacked) and matrix.step_stride == node.shape[-1]:
                # The task reads it row after row, and a computed matrix may not lie so.
                node = node.with_operands([node.operands[0], self._dense(node.operands[1])])
        if node.primitive is block_product:
            node = node.with_operands([node.operands[0], self._dense(node.operands[1])])
        if node.primitive is primitives.decision_trees:
            x, *tables = node.operands
            node = node.with_operands([x, *(self.copy(t) if is_view(t) else t for t in tables)])
        if node.primitive is tiled_convolution:
            # Bounding the views above its `prefer_order` may have made a copy in another order.
            padded, *weights = node.operands
            node = node.with_operands([self._preferring(padded, tuple(range(padded.rank))), *weights])
        if node.primitive is filter_gradient:
            node = node.with_operands([self._preferring(x, tuple(range(x.rank))) for x in node.operands])
        if is_view(node) or node.primitive is primitives.pad:
            node = self._with_bounded_views(node)
        if node.primitive.family is Family.CONTRACTION:
            self._firm.add(node)
            self._orders[node] = self._contraction_order(original)
        else:
            self._orders[node] = self._inherited_order(node)
        return node

    def _with_bounded_views(self, node: Node) -> Node:
        """The view or pad, over a copy of its operand if that lies under too many views already.

        Views from before a pad count only at the next pad, so that a convolution's windows are not copied.
        """
        source, *others = node.operands
        counts = self._stacked if is_view(node) else self._chained
        if counts.get(source, 0) >= _MOST_STACKED_VIEWS:
            source = self.copy(source, self._orders[source])
            node = node.with_operands([source, *others])
        self._stacked[node] = self._stacked.get(source, 0) + 1 if is_view(node) else 0
        self._chained[node] = self._chained.get(source, 0) + is_view(node)
        return node

    def _preferring(self, node: Node, order: Order) -> Node:
        variables = [variable(f"axis{axis}", size) for axis, size in enumerate(node.shape)]
        address = address_of(node, [index for _, index in variables], self._orders)
        is_contiguous = row_stride(address.offset, address.margins, variables[order[-1]][0]) == 1
        return node if is_contiguous else self.copy(node, order)

    def _dense(self, node: Node) -> Node:
        return node if self.layout.is_dense(node) else self.copy(node)

    def _with_readable_rows(self, node: Node) -> Node:
        """The product over a left side that the microkernel can read, at the least cost in copies."""
        left, panels = node.operands
        engine = node.attributes["schedule"].engine
        is_narrow = engine.dot or engine.narrow_storage
        for reading in [left] if is_narrow else self._readings(left):
            candidate = node.with_operands([reading, panels])
            loops = product_loops(candidate)
            address = address_of(candidate.operands[0], loops.left_position, self._orders)
            stride = row_stride(address.offset, address.margins, loops.step)
            if stride == 1 or (stride is not None and not is_narrow):
                return candidate
        return node.with_operands([self.copy(left), panels])

    def _readings(self, left: Node) -> Iterator[Node]:
        yield left
        yield self._as_taps(left)
        yield self._as_taps(self._padded_ahead(left))

    def _as_taps(self, left: Node) -> Node:
        """Undo a reshape that joined axes into the depth, if the last of them is long enough to be one."""
        if left.primitive is not primitives.reshape:
            return left
        source = left.operands[0]
        for axis in range(source.rank - 1):
            if (
                product(source.shape[axis:]) == left.shape[-1]
                and building.typical(source.shape[-1]) >= _LEAST_TAP
            ):
                return self._placed(building.reshape(source, (*left.shape[:-1], *source.shape[axis:])))
        return left

    def _padded_ahead(self, node: Node) -> Node:
        """The same views, over padding that is really in memory."""
        if is_view(node):
            return self._placed(node.with_operands([self._padded_ahead(node.operands[0])]))
        return self.copy(node, self._orders[node]) if node.primitive is primitives.pad else node

    def _placed(self, view: Node) -> Node:
        if view not in self._orders:
            self._orders[view] = self._inherited_order(view)
        return view

    def _contraction_order(self, node: Node) -> Order:
        """Rows may be stored anywhere, so store them where a transpose that follows wants them."""
        order = node.attributes.get("order", tuple(range(node.rank)))
        user = sole_user(node, self._users, self._outputs)
        if order != tuple(range(node.rank)) or user is None or user.primitive is not primitives.permute:
            return order
        return user.attributes["axes"] if user.attributes["axes"][-1] == node.rank - 1 else order

    def _inherited_order(self, node: Node) -> Order:
        default = tuple(range(node.rank))
        if node.primitive is primitives.copy:
            return node.attributes["order"]
        if len(default) < 2 and self._firm.isdisjoint(node.operands) and not is_view(node):
            return default
        if node.primitive is primitives.scatter:
            sources = [operand for operand in node.operands[:1] if operand in self._firm]
        elif node.primitive.family is Family.ELEMENTWISE:
            sources = [operand for operand in node.operands if operand.shape == node.shape]
        elif node.primitive is primitives.gather:
            sources = [operand for operand in node.operands[:1] if operand.rank == node.rank]
        else:
            sources = list(node.operands)
        # A broadcast has no layout worth following.
        sources = [source for source in sources if source.primitive is not primitives.expand]
        if not sources:
            return default
        source = max(sources, key=self._firm.__contains__)
        if source in self._firm:
            self._firm.add(node)
        order = self._orders[source]
        if node.primitive is primitives.reshape:
            return self._reshaped_order(node)
        if node.primitive is primitives.permute:
            return tuple(node.attributes["axes"].index(axis) for axis in order)
        if node.primitive is primitives.windows:
            return (*range(source.rank, node.rank), *order)
        return order if source.rank == node.rank else default

    def _reshaped_order(self, node: Node) -> Order:
        source = node.operands[0]
        memory = significant(self._orders[source], source.shape)
        runs = []
        for old_axes, new_axes in reshape_groups(source.shape, node.shape):
            start = memory.index(old_axes[0]) if old_axes else 0
            if memory[start : start + len(old_axes)] != old_axes:
                self.layout.scrambled.add(node)
                self._firm.discard(node)
                return tuple(range(node.rank))
            runs.append((start, new_axes))
        # An axis of size 1 goes just outside the next one, as it would in row-major order.
        order = [axis for _, axes in sorted(runs) for axis in axes]
        for axis in reversed(range(node.rank)):
            if node.shape[axis] == 1:
                order.insert(order.index(axis + 1) if axis + 1 < node.rank else len(order), axis)
        return tuple(order)
