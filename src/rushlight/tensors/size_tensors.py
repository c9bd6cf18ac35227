"""Working out small tensors while tracing, so that arithmetic on shapes leaves no node in the graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Index, key_of, map_sizes
from rushlight.core.graph import Node
from rushlight.core.guards import SizeEnvironment, UndecidedError
from rushlight.primitives.evaluation import quietly, run_reference

# Tensors up to this many elements are worked out while tracing, since they may be used as sizes.
_SMALL = 64
# A size can double its expression at each step. One longer than this as text is computed as data instead.
_LONGEST_SIZE = 1000
_SIZE_DTYPES = (dtypes.int64, dtypes.int32, dtypes.bool)

#: The primitives whose values a trace knows.
KNOWN = (primitives.constant, primitives.from_sizes)


def constant(value: Array, origin: str | None) -> Node:
    dtype = dtypes.from_numpy(value.dtype)
    return Node(primitives.constant, (), {"value": value}, value.shape, dtype, origin)


class SizeTensors:
    """The elements of one trace's nodes, as sizes."""

    def __init__(
        self,
        environment: SizeEnvironment,
        value_of: Callable[[Node], Array | None],
        from_data: Callable[[Node], Array],
    ) -> None:
        """`value_of` gives a constant's value, and `from_data` the sizes of a node that depends on data."""
        self._environment = environment
        self._value_of = value_of
        self._from_data = from_data
        self._arrays: dict[Node, Array] = {}

    def copy(self, *, with_sizes: bool) -> SizeTensors:
        """Return a copy for a region, where what is worked out may rest on guards that hold only there."""
        copy = SizeTensors(self._environment, self._value_of, self._from_data)
        copy._arrays = dict(self._arrays) if with_sizes else {}
        return copy

    def needs_no_data(self, root: Node) -> bool:
        """Return whether the node's elements follow from constants and sizes alone."""
        seen, pending = set[Node](), [root]
        while pending:
            if (node := pending.pop()) not in seen and self._value_of(node) is None:
                if not self._follows_from_sizes(node):
                    return False
                seen.add(node)
                pending += node.operands
        return True

    def worked_out(self, node: Node) -> Node | None:
        """Return the node as a constant or as sizes, if it is small and that takes no guard."""
        if node.primitive is primitives.constant or node.primitive.has_effect:
            return None
        if not all(operand.primitive in KNOWN for operand in node.operands) or not self._is_small(node):
            return None
        if all(operand.primitive is primitives.constant for operand in node.operands):
            symbolic: list[Index] = []
            map_sizes(node.attributes, symbolic.append)
            if not symbolic:
                values = [operand.attributes["value"] for operand in node.operands]
                return constant(
                    run_reference(node.primitive, values, node.attributes, {}, node.origin), node.origin
                )
        if not self._follows_from_sizes(node):
            return None
        self._environment.may_guard = False
        try:
            elements = tuple(map(sizes.expression_of, self.elements(node).flat))
        except UndecidedError:
            return None
        finally:
            self._environment.may_guard = True
        attributes = {"values": elements, "shape": node.shape, "dtype": node.dtype}
        if all(isinstance(element, int) for element in elements):
            return constant(primitives.from_sizes.reference(**attributes), node.origin)
        return Node(primitives.from_sizes, (), attributes, node.shape, node.dtype, node.origin)

    def elements(self, root: Node) -> Array:
        """Return the node's elements as an object array of sizes."""
        stack, known = [root], self._arrays
        while stack:
            if (node := stack.pop()) in known:
                continue
            if (value := self._value_of(node)) is not None:
                known[node] = value.astype(object)
            elif not self._follows_from_sizes(node) or self._chooses_by_data(node):
                known[node] = self._from_data(node)
            elif missing := [operand for operand in node.operands if operand not in known]:
                stack += [node, *reversed(missing)]
            else:
                known[node] = self._computed(node)
        return known[root]

    def _is_small(self, node: Node) -> bool:
        shape: list[Any] = [self._environment.resolve(size) for size in node.shape]
        return all(isinstance(size, int) for size in shape) and math.prod(shape) <= _SMALL

    def _follows_from_sizes(self, node: Node) -> bool:
        return node.primitive.on_sizes is not None and all(
            part.dtype in _SIZE_DTYPES and self._is_small(part) for part in (node, *node.operands)
        )

    def _chooses_by_data(self, node: Node) -> bool:
        """Return whether it is a `where` whose condition is data. Reading that would guard its value."""
        if node.primitive is not primitives.where:
            return False
        return self._value_of(node.operands[0]) is None and not self._follows_from_sizes(node.operands[0])

    def _computed(self, node: Node) -> Array:
        environment = self._environment
        outer = environment.gives_integers
        # NumPy would take a real `int` for its value.
        environment.gives_integers, environment.holds_objects = False, True
        try:
            attributes = sizes.wrap_all(node.attributes, environment)
            operands = (self._arrays[operand] for operand in node.operands)
            result = quietly(node.primitive.on_sizes, *operands, **attributes).astype(object)
        finally:
            environment.gives_integers, environment.holds_objects = outer, False
        # Sizes do not wrap round, as the tensor's own integers do.
        least, most = dtypes.extremes(node.dtype)
        if all(
            least <= sizes.hint_of(size) <= most and len(key_of(sizes.expression_of(size))) <= _LONGEST_SIZE
            for size in result.flat
        ):
            return result
        if not self._environment.may_guard:
            raise UndecidedError
        return self._from_data(node)
