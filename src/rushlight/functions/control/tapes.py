"""A region's history, kept as data so that a backward pass can run it again inside a region of its own.

The gradient of a region cannot come from its graph, which has lost `detach` and the compositions' own
rules, nor from its Python, which may have changed. It comes from the nodes that autograd recorded in it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rushlight.core import expressions, graph, sizes
from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Symbol
from rushlight.core.sizes import Shape, Size
from rushlight.functions.control.regions import contents
from rushlight.primitives import Reads
from rushlight.primitives.adjoints import reshaped
from rushlight.tensors import views
from rushlight.tensors.autograd.forms import NodeForm, SavedForm, has_form
from rushlight.tensors.autograd.nodes import Edge, Node, OperationNode, OutputNode, Saved, edge_of
from rushlight.tensors.scopes import AbandonRegion, Scope
from rushlight.tensors.tensor import Tensor, Traced, literal, wrap
from rushlight.tensors.tracing import Trace
from rushlight.tensors.versions import Version

#: The edge of an input whose gradient is wanted, in a backward pass that leaves no history.
_WANTED = Node(())


@dataclass
class Edges:
    """The edges through which gradients leave a region. The two sides of a branch share them."""

    #: By id. The region's own stand-ins come first.
    numbers: dict[int, int] = field(default_factory=dict)
    #: For each of the others, the edge and the type of the tensor there.
    exits: list[tuple[Edge, Shape, DType, Device]] = field(default_factory=list)

    def number_of(self, edge: Edge, shape: Shape, dtype: DType, device: Device) -> int:
        if id(edge) not in self.numbers:
            self.numbers[id(edge)] = len(self.numbers)
            self.exits.append((edge, shape, dtype, device))
        return self.numbers[id(edge)]

    def exit_tensors(self) -> list[Tensor]:
        """Return tensors with the exits' histories and types. Nothing reads their values."""
        tensors = []
        for edge, shape, dtype, device in self.exits:
            tensor = zeros(shape, dtype, device)
            tensor._node, tensor._requires_grad, tensor._base = edge, True, None
            tensors.append(tensor)
        return tensors


def zeros(shape: Sequence[Size], dtype: DType, device: Device) -> Tensor:
    return literal(np.zeros((), dtype.numpy), device, dtype).expand(tuple(shape))


class Tape:
    """Make this before the scope ends, and `close` it afterwards."""

    def __init__(self, trace: Trace, outputs: Sequence[Tensor], inputs: Edges) -> None:
        assert trace.scope is not None
        first, made = trace.scope.first_history, trace.scope.made
        ends = [edge_of(views.current(output)) for output in outputs]
        found: set[Node] = set()
        pending = list(ends)
        while pending:
            if isinstance(node := pending.pop(), Node) and node.number > first and node not in found:
                found.add(node)
                pending += node.edges
        numbers = {id(node): number for number, node in enumerate(sorted(found, key=lambda x: x.number))}

        def number_of(edge: Edge, shape: Shape, dtype: DType, device: Device) -> int | None:
            if edge is None or id(edge) in numbers:
                return numbers.get(id(edge))
            if isinstance(edge, Tensor) and edge._version in made and id(edge) not in inputs.numbers:
                raise AbandonRegion  # A leaf that is new each time.
            return ~inputs.number_of(edge, shape, dtype, device)

        self._forms = [_form(trace, node, number_of) for node in sorted(found, key=lambda x: x.number)]
        self._ends = [number_of(end, x._sizes(), x.dtype, x._device) for end, x in zip(ends, outputs)]
        self.outputs = [(trace.node_of(output), output._device) for output in outputs]
        #: The values that the backward pass reads.
        self.saved = [x.source[0] for form in self._forms for x in form.saved if type(x) is SavedForm]

    def close(self, scope: Scope, others: Sequence[graph.Node] = ()) -> None:
        """Keep the nodes that compute the saved values, the outputs and these others."""
        self.nodes, self.captured = contents(
            scope, [*self.saved, *(node for node, _ in self.outputs), *others]
        )
        if any(node.bound_symbols or node.attributes.get("carries") for node in graph.walk(self.nodes)):
            raise AbandonRegion  # The backward pass would have to find those sizes again.

    def reached(self, outputs: Iterable[int]) -> set[int]:
        """Return the numbers of the inputs that these outputs have gradients for."""
        found = {self._ends[output] for output in outputs}
        for number in reversed(range(len(self._forms))):
            if number in found:
                found.update(self._forms[number].edges)
        return {~number for number in found if number is not None and number < 0}

    def needs(
        self, values: Iterable[graph.Node], given: Collection[graph.Node] = ()
    ) -> dict[graph.Node, None]:
        """Return these values and all that they are computed from, back to those that are `given`."""
        needed = dict.fromkeys(values)
        for node in reversed(self.nodes):
            if node in needed and node not in given:
                needed |= dict.fromkeys(node.operands)
        return needed


def _form(trace: Trace, node: Any, number_of: Callable[..., int | None]) -> NodeForm:
    if not has_form(node) or node.is_released:
        raise AbandonRegion
    # The other kinds have edges only to nodes inside, but for a write's value.
    types = node.saved if type(node) is OperationNode else [None, getattr(node, "_value", None)]
    edges = [
        number_of(edge, *((getattr(kind[0], "shape", kind[0]), kind[1], kind[2]) if kind else (None,) * 3))
        for edge, kind in zip(node.edges, types)
    ]

    def source_of(saved: Saved) -> tuple[graph.Node, Device]:
        if type(saved[0]) is not Traced:
            raise AbandonRegion
        return trace.node_of(wrap(saved[0], saved[2])), saved[2]

    return NodeForm.of(node, edges, source_of)


class Playback:
    """A tape's nodes made again in the present trace, over new values."""

    def __init__(
        self,
        trace: Trace,
        tape: Tape,
        known: Mapping[graph.Node, Tensor],
        inputs: Sequence[Tensor],
        symbols: Mapping[Symbol, Size],
    ) -> None:
        """`known` has the values that are not to be computed, and `inputs` the histories of the inputs."""
        self._trace, self._tape = trace, tape
        self._replacements = {
            symbol: now
            for symbol, size in symbols.items()
            if (now := sizes.expression_of(size)) != symbol.expression
        }
        self._values = {node: trace.node_of(tensor) for node, tensor in known.items()}
        self._compute(tape.saved)
        self._inputs = [_WANTED if (edge := edge_of(views.current(x))) is None else edge for x in inputs]
        self._nodes: list[Node] = []
        for form in tape._forms:
            self._nodes.append(self._node(form))

    def _compute(self, wanted: Sequence[graph.Node]) -> None:
        needed = self._tape.needs(wanted, self._values)
        for node in self._tape.nodes:
            if node in needed and node not in self._values:
                attributes, shape = self._sized((node.attributes, node.shape))
                operands = tuple(self._values[operand] for operand in node.operands)
                copy = graph.Node(node.primitive, operands, attributes, shape, node.dtype, node.origin)
                self._values[node] = self._trace.add(copy)

    def _sized(self, value: Any) -> Any:
        """Return attributes or a shape in the present trace's symbols."""
        if not self._replacements:
            return value
        return expressions.map_sizes(value, lambda size: expressions.substitute(size, self._replacements))

    def _wrapped(self, value: Any) -> Any:
        return sizes.wrap_all(self._sized(value), self._trace.environment)

    def _edge(self, number: int | None) -> Edge:
        return None if number is None else self._nodes[number] if number >= 0 else self._inputs[~number]

    def _node(self, form: NodeForm) -> Node:
        def find(source: tuple[graph.Node, Device]) -> Saved:
            value, device = source
            return Traced(self._trace, self._values[value]), value.dtype, device, Version(), 0

        node = form.new_node(self._wrapped)
        Node.__init__(node, list(map(self._edge, form.edges)))
        node.saved = form.saved_values(self._wrapped, find)
        return node

    def values(self, nodes: Sequence[graph.Node], device: Device) -> list[Tensor]:
        """Return further values of the region, with no history."""
        self._compute(nodes)
        return [wrap(Traced(self._trace, self._values[node]), device) for node in nodes]

    def shaped(self, grads: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Return the gradients of a branch's results in the shapes that this side gives those."""
        return {
            n: reshaped(grad, *self._wrapped(self._tape.outputs[n][0].shape)) for n, grad in grads.items()
        }

    def outputs(self) -> list[Tensor]:
        """Return the region's outputs, with their history."""
        tensors = [self.values([node], device)[0] for node, device in self._tape.outputs]
        for tensor, end in zip(tensors, self._tape._ends):
            if end is not None:
                tensor._set_history(self._edge(end))
        return tensors

    def pull_back(self, grads: Mapping[int, Tensor], wanted: Collection[int]) -> dict[int, Tensor]:
        """Return the gradients of the `wanted` inputs, by their numbers, from those of some outputs."""
        forms, totals = self._tape._forms, dict[int | None, Any]()
        useful = {~number for number in wanted}
        for number, form in enumerate(forms):
            if not useful.isdisjoint(form.edges):
                useful.add(number)

        def send(number: int | None, grad: Any) -> None:
            if number in useful and grad is not None:
                totals[number] = totals[number] + grad if number in totals else grad

        for output, grad in grads.items():
            send(self._tape._ends[output], grad)
        for number in reversed(range(len(forms))):
            if number in totals:
                edges = forms[number].edges
                gradients = self._nodes[number].backward(totals.pop(number), [x in useful for x in edges])
                for edge, gradient in zip(edges, gradients):
                    send(edge, gradient)
        return {~number: total for number, total in totals.items() if number is not None}


@dataclass(frozen=True, eq=False)
class _Operation:
    """What autograd asks of a branch or a loop, as it would of a primitive."""

    name: str
    gradient: Callable[..., Any]
    reads: Reads = Reads.OPERANDS


def attach_history(
    trace: Trace,
    name: str,
    gradient: Callable[..., Any],
    operands: Sequence[Tensor],
    results: Mapping[int, Tensor],
    **attributes: Any,
) -> None:
    """Make one node the history of these results. `gradient` gets their gradients by the same numbers."""
    symbols = tuple(
        (symbol, sizes.wrap(symbol.expression, trace.environment)) for symbol in trace.environment.hints
    )
    node = OperationNode(
        _Operation(name, gradient), object.__new__(Tensor), operands, {"symbols": symbols, **attributes}
    )
    node.keeps_old_values = True  # It computes again from values that eager code would not have saved.
    for place, result in results.items():
        result._set_history(OutputNode(node, place))


def saved_value(trace: Trace, node: graph.Node, device: Device) -> Tensor:
    """Return a tensor with no history for autograd to save. An outer memory is saved with no copy."""
    tensor = wrap(Traced(trace, node), device)
    for memory in trace.captures.memories:
        if memory.placeholder is node and not memory.writes:
            tensor._version, tensor._seen = memory.version, memory.version.updates
            tensor._data, tensor._device = memory.array, memory.tensor._device
    return tensor
