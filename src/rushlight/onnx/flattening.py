"""A model as one graph that owns every weight: functions are inlined, and initializers leave subgraphs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rushlight.core.capacity import MOST_NESTING, MOST_NODES
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, UnsupportedError
from rushlight.onnx.definitions import (
    AttributeReference,
    FunctionDefinition,
    GraphDefinition,
    ModelDefinition,
    NodeDefinition,
    without_trailing_gaps,
)
from rushlight.onnx.descriptions import ValueDefinition

MOST_GRADIENT_ORDER = 8

_Key = tuple[str, str, str]


def flatten(model: ModelDefinition) -> ModelDefinition:
    """Calls become the nodes of their functions. Each subgraph reads its weights from the main graph."""
    if not model.functions and not any(node.subgraphs() or _is_gradient(node) for node in model.graph.nodes):
        return model
    _check_size(model)
    flattener = _Flattener(model)
    nodes = tuple(flattener.nodes(model.graph, {}, "", 0))
    graph = replace(model.graph, nodes=nodes, initializers=model.graph.initializers | flattener.hoisted)
    return replace(model, graph=graph, functions={})


def with_attributes(function: FunctionDefinition, given: Mapping[str, Any]) -> GraphDefinition:
    """The function's body for one call: references are resolved, and its nodes know their opsets."""
    values = function.attributes | dict(given)

    def resolve(value: Any) -> Any:
        if isinstance(value, AttributeReference):
            return values.get(value.name)
        return resolve_graph(value) if isinstance(value, GraphDefinition) else value

    def resolve_node(node: NodeDefinition) -> NodeDefinition:
        resolved = {name: resolve(value) for name, value in node.attributes.items()}
        attributes = {name: value for name, value in resolved.items() if value is not None}
        return replace(node, attributes=attributes, opset=function.opsets.get(node.domain))

    def resolve_graph(graph: GraphDefinition) -> GraphDefinition:
        return replace(graph, nodes=tuple(map(resolve_node, graph.nodes)))

    return resolve_graph(function.body)


def _key(node: NodeDefinition) -> _Key:
    return node.domain, node.operator, node.overload


def _is_gradient(node: NodeDefinition) -> bool:
    return node.full_operator == "ai.onnx.preview.training.Gradient"


def _with_function(gradient: NodeDefinition, graph: GraphDefinition, depth: int = 0) -> NodeDefinition:
    """A Gradient names values of the graph around it. What lies between them becomes its own subgraph."""
    xs, zs, y = (gradient.attributes.get(name, ()) for name in ("xs", "zs", "y"))
    if not (xs and isinstance(xs, tuple) and isinstance(zs, tuple) and isinstance(y, str)):
        raise ModelError("Gradient needs a list of names in xs, and a name in y")
    if depth > MOST_GRADIENT_ORDER:
        raise ModelError(f'the Gradient of "{y}" depends on itself, or is of too high an order')
    variables = [*xs, *zs]
    makers = {name: place for place, node in enumerate(graph.nodes) for name in node.outputs}
    needed, pending = set(), [y]
    while pending:
        name = pending.pop()
        if name not in variables and name in makers and makers[name] not in needed:
            needed.add(makers[name])
            pending.extend(graph.nodes[makers[name]].reads())
    nodes = []
    for node in (graph.nodes[place] for place in sorted(needed)):
        node = _with_function(node, graph, depth + 1) if _is_gradient(node) else node
        nodes.append(replace(node, outputs=tuple("" if name in variables else name for name in node.outputs)))
    *inputs, output = (ValueDefinition(name, "undefined", None, None) for name in (*variables, y))
    function = GraphDefinition(tuple(inputs), (output,), {}, tuple(nodes))
    return replace(gradient, attributes=gradient.attributes | {"function": function})


def _too_deep(model: ModelDefinition) -> UnsupportedError:
    return UnsupportedError(f"{model.name} nests functions and subgraphs more than {MOST_NESTING} deep")


def _too_large(model: ModelDefinition) -> UnsupportedError:
    return UnsupportedError(f"the functions of {model.name} expand to more than {MOST_NODES:,} nodes")


def _check_size(model: ModelDefinition) -> None:
    """Refuse recursion and a huge expansion, without expanding anything."""
    callers: list[_Key] = []

    def added_to(graph: GraphDefinition) -> int:
        nodes = (node for inner in graph.graphs() for node in inner.nodes)
        return sum(size_of(_key(node)) for node in nodes if _key(node) in model.functions)

    @functools.cache
    def size_of(key: _Key) -> int:
        if key in callers:
            chain = " calls ".join(name for _, name, _ in (*callers[callers.index(key) :], key))
            raise ModelError(f"{model.name} has a recursive function, which ONNX does not allow: {chain}")
        if len(callers) == MOST_NESTING:
            raise _too_deep(model)
        callers.append(key)
        body = model.functions[key].body
        size = sum(len(graph.nodes) for graph in body.graphs()) + added_to(body)
        callers.pop()
        return size

    if added_to(model.graph) > MOST_NODES:
        raise _too_large(model)


class _Flattener:
    """Gives every value inside a function or a subgraph a name that nothing else in the model has."""

    def __init__(self, model: ModelDefinition) -> None:
        self.hoisted: dict[str, Array] = {}
        self._model = model
        #: For each name in use, how many others have been made from it.
        self._taken = dict.fromkeys((*model.graph.own_names(), *model.graph.captures()), 0)
        self._weight_names: dict[int, str] = {}
        self._inlined = 0

    def nodes(
        self, graph: GraphDefinition, names: Mapping[str, str], prefix: str, depth: int
    ) -> Iterator[NodeDefinition]:
        if depth > MOST_NESTING:
            raise _too_deep(self._model)
        for node in graph.nodes:
            if _is_gradient(node) and "function" not in node.attributes:
                node = _with_function(node, graph)
            attributes = node.attributes | {
                name: self._subgraph(inner, names, prefix, depth + 1)
                for name, inner in node.subgraphs().items()
            }
            node = replace(
                node,
                name=prefix + (node.name or node.operator),
                inputs=without_trailing_gaps(names.get(name, name) for name in node.inputs),
                outputs=tuple(names.get(name, name) for name in node.outputs),
                attributes=attributes,
            )
            if function := self._model.functions.get(_key(node)):
                yield from self._inline(node, function, depth + 1)
            else:
                yield node

    def _inline(
        self, call: NodeDefinition, function: FunctionDefinition, depth: int
    ) -> Iterator[NodeDefinition]:
        self._check_call(call, function)
        body, prefix = with_attributes(function, call.attributes), f"{call.name}/"
        # Graphs that are passed as attributes multiply in ways that `_check_size` does not count.
        self._inlined += sum(len(graph.nodes) for graph in body.graphs())
        if self._inlined > MOST_NODES:
            raise _too_large(self._model)
        names = {name: self._fresh(prefix + name) for node in body.nodes for name in node.outputs if name}
        names |= {value.name: "" for value in body.inputs}
        names |= {value.name: name for value, name in zip(body.inputs, call.inputs)}
        yield from self.nodes(body, names, prefix, depth)
        # An output may be an input too, or be given twice.
        for value, name in zip(body.outputs, call.outputs):
            if name:
                yield NodeDefinition(call.name, "", "Identity", (names[value.name],), (name,), {}, opset=16)

    def _check_call(self, call: NodeDefinition, function: FunctionDefinition) -> None:
        subject, body = f"function {call.full_operator} of {self._model.name}", function.body
        if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
            raise ModelError(
                f"{subject} has {len(body.inputs)} input(s) and {len(body.outputs)} output(s), "
                f'but node "{call.name}" has {len(call.inputs)} and {len(call.outputs)}'
            )
        if unknown := call.attributes.keys() - function.attributes.keys():
            raise ModelError(f"{subject} does not take the attribute {', '.join(sorted(unknown))}")
        if undefined := body.captures():
            raise ModelError(f'"{undefined[0]}" is read in {subject}, but nothing defines it')

    def _subgraph(
        self, graph: GraphDefinition, outer: Mapping[str, str], prefix: str, depth: int
    ) -> GraphDefinition:
        own = (name for name in graph.own_names() if name not in graph.initializers)
        names = {**outer, **{name: self._fresh(prefix + name) for name in own}}
        for name, array in graph.initializers.items():
            # Every call of a function shares the weights inside it.
            if id(array) not in self._weight_names:
                self._weight_names[id(array)] = self._fresh(prefix + name)
            names[name] = self._weight_names[id(array)]
            self.hoisted[names[name]] = array
        inputs = (value for value in graph.inputs if value.name not in graph.initializers)
        return GraphDefinition(
            tuple(replace(value, name=names[value.name]) for value in inputs),
            tuple(replace(value, name=names.get(value.name, value.name)) for value in graph.outputs),
            {},
            tuple(self.nodes(graph, names, prefix, depth)),
        )

    def _fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name
