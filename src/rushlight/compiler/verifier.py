"""Checking that a graph is well formed, so that a faulty pass is found where it runs.

Shape rules are asked at the graph's hints. Every guard holds there, and plain integers add no new one.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, NotRequired

from rushlight import primitives
from rushlight.compiler.analysis import only_compiled
from rushlight.compiler.updates import viewed_through
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.errors import RushlightError
from rushlight.core.expressions import Index, Symbol, map_sizes, substitute, symbols_of
from rushlight.core.graph import TUPLE, Binding, Graph, Node, TensorLayout
from rushlight.primitives import Primitive, control
from rushlight.primitives.primitive import Extents


class InvalidGraphError(Exception):
    """The tracer or a pass has made a graph that is not well formed. No user's mistake causes this."""


class _FaultError(Exception):
    """What is wrong with a node, before the pass is known."""

    def __init__(self, node: Node, problem: str) -> None:
        super().__init__(f"{node!r}{f' at {node.origin}' if node.origin else ''} {problem}")


class _Operand(NamedTuple):
    shape: tuple[Index, ...]
    dtype: DType


class Verifier:
    """Checks a traced graph, and those that are made from it. Passes share nodes, so each is checked once."""

    def __init__(self, traced: Graph) -> None:
        # A side of a branch may have been traced at other sizes, and then says nothing about the hints.
        guards = [guard for node in traced.walk() for region in node.regions for guard in region.guards]
        doubtful = {
            symbol
            for guard in guards
            if not (symbols_of(guard.difference) <= traced.hints.keys() and guard.holds(traced.hints))
            for symbol in symbols_of(guard.difference)
        }
        hints = {symbol: value for symbol, value in traced.hints.items() if symbol not in doubtful}
        self._at_hints = functools.cache(lambda size: substitute(size, hints))
        #: For each node that has been checked, the symbols that it needs to be bound already.
        self._needs: dict[Node, frozenset[Symbol]] = {}
        #: The parts of the last graph. Most passes change nothing in most graphs.
        self._last: object = None

    def verify(self, graph: Graph, after: str = "tracing") -> None:
        """Raise an `InvalidGraphError` that names the pass and the first node at fault, if there is one."""
        parts = [*graph.inputs], [*graph.weights], [*graph.nodes], [*graph.outputs], [*graph.guards]
        if parts == self._last:
            return
        try:
            self._check_scopes(graph, self._check_graph(graph))
        except _FaultError as fault:
            raise InvalidGraphError(f"after {after}, {fault}") from None
        self._last = parts

    def _check_scopes(self, graph: Graph, needs: set[Symbol]) -> None:
        """Check that none of the symbols that the graph `needs` from outside is bound in a region of it."""
        private = {symbol for node in graph.nodes if node.regions for symbol in _inside(node)} & needs
        for node in (*graph.inputs, *graph.nodes) if private else ():
            if leaked := self._needs[node] & private:
                raise _FaultError(node, f"uses {min(leaked)} outside the region that binds it")

    def _check_graph(self, graph: Graph) -> set[Symbol]:
        """Check the order and each node, and return the symbols that must come from outside the graph."""
        defined, unbound = set[Node](), {symbol for node in graph.nodes for symbol in node.bound_symbols}
        own, needs, first_computed = set(unbound), set[Symbol](), len(graph.inputs) + len(graph.weights)
        for place, node in enumerate((*graph.inputs, *graph.weights, *graph.nodes)):
            if node in defined:
                raise _FaultError(node, "is listed twice")
            if (node.primitive is primitives.placeholder) != (place < first_computed):
                raise _FaultError(node, "is out of place: the inputs and weights are the only placeholders")
            if not defined.issuperset(node.operands):
                operand = next(operand for operand in node.operands if operand not in defined)
                when = "comes after it" if operand in graph.nodes else "is not in the graph"
                raise _FaultError(node, f"reads {operand!r}, which {when}")
            if node not in self._needs:
                self._needs[node] = self._check_node(node)
            defined.add(node)
            needs |= self._needs[node]
            if own:
                if early := unbound & self._needs[node]:
                    raise _FaultError(node, f"uses {min(early)} before it is bound")
                if not unbound.issuperset(node.bound_symbols):
                    raise _FaultError(node, "binds a symbol that is bound already")
                unbound.difference_update(node.bound_symbols)
        for node in graph.outputs:
            if node not in defined or node.dtype is TUPLE:
                raise _FaultError(node, "is an output, but is no tensor of the graph")
        return needs.union(*(symbols_of(guard.difference) for guard in graph.guards)) - own

    def _check_node(self, node: Node) -> frozenset[Symbol]:
        """Check what does not depend on the node's place, and return the symbols that it needs."""
        _check_attributes(node)
        if not _is_shape(node.shape):
            raise _FaultError(node, "has a shape that is no tuple of sizes")
        is_pick = node.primitive is control.result
        if any((operand.dtype is TUPLE) != is_pick for operand in node.operands):
            raise _FaultError(node, "picks from a tensor" if is_pick else "reads a tuple without a pick")
        if node.dtype is TUPLE:
            return self._check_tuple(node)
        if is_pick:
            results, position = node.operands[0].results, node.attributes["position"]
            if not 0 <= position < len(results):
                raise _FaultError(node, f"picks result {position} of {len(results)}")
            self._expect(node, "its type", [node.layout], [results[position]])
        elif node.primitive.infer is not only_compiled and node.primitive is not primitives.placeholder:
            self._check_shape_rule(node)
        return frozenset(node.symbols)

    def _check_shape_rule(self, node: Node) -> None:
        operands, layout = list(node.operands), node.layout
        if steps := node.attributes.get("through"):  # A scatter into a view has the type of the whole.
            self._expect(node, "its type", [layout], [operands[0].layout])
            operands[0] = viewed_through(operands[0], steps)
            layout = operands[0].layout
        unknown = False

        def value(size: Index) -> Index:
            nonlocal unknown
            unknown |= not isinstance(size := self._at_hints(size), int)
            return size

        given = [_Operand(map_sizes(operand.shape, value), operand.dtype) for operand in operands]
        asked = _asked_by_shape_rule(node.primitive)
        attributes = {name: map_sizes(each, value) for name, each in node.attributes.items() if name in asked}
        if unknown:
            return
        try:
            shape, dtype = node.primitive.infer(*given, **attributes)
        except (RushlightError, TypeError, IndexError) as error:
            raise _FaultError(node, f"breaks its shape rule: {error}") from None
        self._expect(node, "its type", [layout], [(tuple(shape), dtype)])

    def _check_tuple(self, node: Node) -> frozenset[Symbol]:
        if "results" not in node.attributes:
            raise _FaultError(node, "is a tuple, which its primitive does not give")
        binds, carries = node.attributes["binds"], node.attributes.get("carries", ())
        _check_bindings(node, binds, node.results)
        if node.primitive is control.cond:
            self._check_branch(node)
        elif node.primitive is control.loop:
            self._check_loop(node)
        sizes = (node.attributes.get("count", 0), *(size for shape, _ in node.results for size in shape))
        outer = set[Symbol]().union(*map(symbols_of, sizes)).difference(node.bound_symbols)
        inner = set[Symbol]().union(*map(self._check_graph, node.regions))
        return frozenset(outer | inner.difference(symbol for symbol, _, _ in carries))

    def _check_branch(self, node: Node) -> None:
        flag, operands = _layouts(node.operands[:1]), _layouts(node.operands[1:])
        self._expect(node, "its condition", flag, [((), dtypes.bool)])
        for number, region in enumerate(node.regions):
            self._expect(node, f"the inputs of region {number}", _layouts(region.inputs), operands)
            if not any(inner.primitive is control.untraced for inner in region.nodes):
                outputs, binds = _layouts(region.outputs), node.attributes["binds"]
                self._expect(node, f"the outputs of region {number}", outputs, node.results, binds)

    def _check_loop(self, node: Node) -> None:
        (body,), count, carries = node.regions, node.attributes["state_count"], node.attributes["carries"]
        inputs, outputs = _layouts(body.inputs), _layouts(body.outputs)
        header = [((), dtypes.int64), ((), dtypes.bool)][: 1 + node.attributes["conditional"]]
        _check_bindings(node, carries, inputs[:count])
        self._expect(node, "its first states", inputs[:count][: len(header)], header)
        self._expect(node, "the inputs of its body", inputs, _layouts(node.operands), carries)
        self._expect(node, "the next states", outputs[:count], inputs[:count], carries)
        self._expect(node, "the last states", node.results[:count], inputs[:count], carries)
        rows = [(shape[1:], dtype) for shape, dtype in node.results[count:]]
        self._expect(node, "the rows of its stacks", outputs[count:], rows)

    def _expect(
        self,
        node: Node,
        what: str,
        found: Sequence[TensorLayout],
        expected: Sequence[TensorLayout],
        changing: Iterable[Binding] = (),
    ) -> None:
        """Compare types, apart from the `changing` sizes and those that the hints do not decide."""
        if found == expected:
            return
        skipped = {(position, axis) for _, position, axis in changing}
        differences = (
            self._at_hints(left - right)
            for position, (one, other) in enumerate(zip(found, expected))
            for axis, (left, right) in enumerate(zip(one[0], other[0]))
            if (position, axis) not in skipped
        )
        kinds = [[(len(shape), dtype) for shape, dtype in layouts] for layouts in (found, expected)]
        if kinds[0] != kinds[1] or any(isinstance(each, int) and each for each in differences):
            raise _FaultError(node, f"has {_text(found)} for {what}, and should have {_text(expected)}")


def _layouts(nodes: Iterable[Node]) -> list[TensorLayout]:
    return [node.layout for node in nodes]


def _text(layouts: Iterable[TensorLayout]) -> str:
    return ", ".join(f"{dtype.name}{list(shape)}" for shape, dtype in layouts) or "nothing"


def _inside(node: Node) -> Iterator[Symbol]:
    """Yield the symbols that are bound within the node's regions, at any depth."""
    yield from (symbol for symbol, _, _ in node.attributes.get("carries", ()))
    for inner in (inner for region in node.regions for inner in region.nodes):
        yield from inner.bound_symbols
        yield from _inside(inner)


def _check_bindings(node: Node, bindings: Iterable[Binding], layouts: Sequence[TensorLayout]) -> None:
    for symbol, position, axis in bindings:
        if position >= len(layouts) or axis >= len(layouts[position][0]):
            raise _FaultError(node, f"binds {symbol} to axis {axis} of tensor {position}, which it lacks")


def _check_attributes(node: Node) -> None:
    declared = node.primitive.attributes
    if missing := [name for name in _required(node.primitive) if name not in node.attributes]:
        raise _FaultError(node, f"lacks the attribute {missing[0]!r}")
    for name, value in node.attributes.items():
        if name not in declared:
            raise _FaultError(node, f"has the attribute {name!r}, which its primitive does not declare")
        if not _test_for(declared[name])(value):
            raise _FaultError(node, f"has {name}={value!r}, which is no {declared[name]}")


@functools.cache
def _required(primitive: Primitive) -> Collection[str]:
    return [name for name, kind in primitive.attributes.items() if typing.get_origin(kind) is not NotRequired]


@functools.cache
def _asked_by_shape_rule(primitive: Primitive) -> Collection[str]:
    """Return the attributes that the rule takes. The others are notes that the compiler leaves itself."""
    parameters = inspect.signature(primitive.infer).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [name for name in primitive.attributes if takes_all or name in parameters]


@functools.cache
def _test_for(kind: Any) -> Callable[[Any], bool]:
    """Return a test of whether a value has this type. An `int` is no bool, and no integer of NumPy's."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is int:
        return lambda value: type(value) is int
    if not arguments:
        return lambda value: isinstance(value, kind)
    if origin is Literal:
        return lambda value: value in arguments
    tests = [_test_for(argument) for argument in arguments if argument is not ...]
    if origin in (NotRequired, typing.Union, types.UnionType):
        return lambda value: any(test(value) for test in tests)
    if origin is not tuple:
        raise TypeError(f"an attribute cannot have the type {kind}")
    if ... in arguments:
        return lambda value: isinstance(value, tuple) and all(map(tests[0], value))
    return lambda value: (
        isinstance(value, tuple)
        and len(value) == len(tests)
        and all(test(item) for test, item in zip(tests, value))
    )


_is_shape = _test_for(Extents)
