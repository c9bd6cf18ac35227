"""Cutting a graph into a prelude, which works on its inputs' strings, and the rest."""

from __future__ import annotations

from dataclasses import replace

from rushlight import primitives
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, symbols_of
from rushlight.core.graph import TUPLE, Graph, Node
from rushlight.core.guards import Guard
from rushlight.onnx.labels import touches_strings
from rushlight.onnx.running.preludes import Prelude, Task
from rushlight.primitives import control
from rushlight.primitives.sources import new_placeholder
from rushlight.runtime.program import HostOperation


def split_prelude(graph: Graph) -> tuple[Prelude | None, Graph]:
    """Return the prelude, and a graph that takes its results as further inputs. There may be none."""
    early = _text_nodes(graph)
    if not early:
        return None, graph
    late = [node for node in graph.nodes if node not in early]
    read = (*(operand for node in late for operand in node.operands), *graph.outputs)
    handed = {node: new_placeholder(node.layout) for node in read if node in early}
    rest = replace(graph, inputs=[*graph.inputs, *handed.values()], nodes=late).substitute(handed)

    # The program learns its sizes from the shapes of its inputs, so those must show all that it needs.
    sizes = [size for node in handed for size in node.shape if not isinstance(size, int)]
    shown = {symbol for size in sizes for symbol in symbols_of(size) if size == symbol.expression}
    hidden = {symbol for node in early for symbol in node.bound_symbols} - shown
    prelude = _prelude(graph, early, list(handed))
    checked = {guard for task in prelude.tasks for guard in task.guards}
    rest = replace(rest, guards=[guard for guard in graph.guards if guard not in checked])
    needed = (*(x.symbols for x in rest.walk()), *(symbols_of(guard.difference) for guard in rest.guards))
    if not {symbol.expression for symbol in shown}.issuperset(sizes) or not all(
        map(hidden.isdisjoint, needed)
    ):
        return None, graph
    return prelude, rest


def _text_nodes(graph: Graph) -> dict[Node, None]:
    """Return the nodes that take or give strings, and need only the inputs, constants and each other."""
    if all(node.dtype is not dtypes.string for node in graph.inputs):
        return {}
    found: dict[Node, None] = {}
    ready, known = set(graph.inputs), _input_symbols(graph)
    for node in graph.nodes:
        operands = [operand for operand in node.operands if operand.primitive is not primitives.constant]
        is_text = touches_strings(node) or node.primitive is control.result
        is_ready = ready.issuperset(operands) and known.union(node.bound_symbols).issuperset(node.symbols)
        if is_text and operands and is_ready and not (node.regions or node.primitive.has_effect):
            found[node] = None
            ready.add(node)
            known.update(node.bound_symbols)
    return found


def _declared_shapes(graph: Graph) -> tuple[tuple[Index, ...], ...]:
    return tuple(node.attributes.get("declared", node).shape for node in graph.inputs)


def _input_symbols(graph: Graph) -> set[Symbol]:
    return {symbol for shape in _declared_shapes(graph) for size in shape for symbol in symbols_of(size)}


def _changes_nothing(node: Node) -> bool:
    is_same_shape = node.primitive is primitives.reshape and node.shape == node.operands[0].shape
    return is_same_shape or node.primitive is primitives.composition


def _prelude(graph: Graph, early: dict[Node, None], outputs: list[Node]) -> Prelude:
    operands = (operand for node in early for operand in node.operands)
    constants = dict.fromkeys(x for x in operands if x.primitive is primitives.constant)
    numbers = {node: number for number, node in enumerate((*graph.inputs, *constants))}
    count, given, waiting = len(numbers), _input_symbols(graph), list(graph.guards)
    known = set(given)

    def ready_guards() -> tuple[Guard, ...]:
        ready = tuple(guard for guard in waiting if known.issuperset(symbols_of(guard.difference)))
        waiting[:] = [guard for guard in waiting if guard not in ready]
        return ready

    first_guards, tasks = ready_guards(), []
    for node in early:
        if node.primitive is control.result:
            numbers[node] = numbers[node.operands[0]] + node.attributes["position"]
            continue
        if _changes_nothing(node):
            numbers[node] = numbers[node.operands[0]]
            continue
        numbers[node], count = count, count + len(node.results)
        known.update(node.bound_symbols)
        layouts = tuple(operand.layout for operand in node.operands)
        operation = HostOperation(node.primitive, node.attributes, layouts, node.results, node.origin)
        awaits_sizes = node.dtype is not TUPLE and not given.issuperset(node.symbols)
        tasks.append(
            Task(operation, tuple(map(numbers.__getitem__, node.operands)), awaits_sizes, ready_guards())
        )
    values = tuple(node.attributes["value"] for node in constants)
    return Prelude(
        _declared_shapes(graph),
        first_guards,
        values,
        tuple(tasks),
        tuple((numbers[x], x.dtype) for x in outputs),
    )
