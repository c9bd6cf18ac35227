"""Branches and loops, as If and Loop.

A result that cannot be written, such as a generator's state, is left out of the operator. That is an error
only if an output needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight.core import dtypes, expressions
from rushlight.core.graph import Binding, Graph, Node
from rushlight.onnx.writing.assumptions import Assumptions
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Subgraph, Value
from rushlight.primitives import control

#: From a region and a value for each of its inputs to its outputs.
Translate = Callable[[Graph, Sequence[Value]], list[Value]]


def branch(
    build: Shaper, node: Node, operands: Sequence[Value], translate: Translate, assumptions: Assumptions
) -> list[Value]:
    flag, *captured = operands

    def side(region: Graph, when: bool) -> Subgraph:
        def outputs() -> list[Value]:
            failure = next((x for x in region.nodes if x.primitive is control.untraced), None)
            if failure is None:
                return translate(region, list(map(build.inside, captured, region.inputs)))
            is_taken = flag if when else build("Not", flag)
            return assumptions.unreachable(_blanks(build, node), is_taken, failure.attributes["reason"])

        return build.subgraph([], outputs)

    sides = list(map(side, node.regions, (True, False)))
    results = [_refused(pair) for pair in zip(*(each.outputs for each in sides))]
    if kept := [place for place, result in enumerate(results) if result is None]:
        attributes = {"then_branch": sides[0].with_only(kept), "else_branch": sides[1].with_only(kept)}
        made = iter(build.results("If", [flag], [node.results[place][1] for place in kept], attributes))
        results = [result or next(made) for result in results]
    values = list(filter(None, results))
    _bind(build, node.attributes["binds"], values)
    for value, (shape, _) in zip(values, node.results):
        value.shape = shape
    return values


def _blanks(build: Shaper, node: Node) -> list[Value]:
    """Return values with the types of the node's results, for a side that fails before it gives any."""
    ones = dict.fromkeys(node.bound_symbols, 1)
    return [
        build.full([expressions.substitute(size, ones) for size in shape], 0, dtype)
        for shape, dtype in node.results
    ]


def loop(build: Shaper, node: Node, operands: Sequence[Value], translate: Translate) -> list[Value]:
    (body,), attributes = node.regions, node.attributes
    state_count, conditional = attributes["state_count"], attributes["conditional"]
    starts, captured = operands[:state_count], operands[state_count:]

    def step(_: Value, going: Value, *states: Value) -> list[Value]:
        _bind(build, attributes["carries"], states)
        outputs = translate(body, [*states, *map(build.inside, captured, body.inputs[state_count:])])
        return [outputs[1] if conditional else going, *outputs]

    # A state that one step cannot write cannot be read by the next.
    refusals = [start.refusal for start in starts]
    while True:
        states = [Value(x.dtype, x.shape, refusal=refusal) for x, refusal in zip(body.inputs, refusals)]
        graph = build.subgraph([Value(dtypes.int64, ()), Value(dtypes.bool, ()), *states], step)
        refusals = [state.refusal or following.refusal for state, following in zip(states, graph.outputs[1:])]
        if refusals == [state.refusal for state in states]:
            break

    results = [
        _refused([*states[place : place + 1], output]) for place, output in enumerate(graph.outputs[1:])
    ]
    kept = [place for place, result in enumerate(results) if result is None]
    carried = [place for place in kept if place < state_count]
    graph = graph.with_only([0, *(place + 1 for place in kept)])
    graph.inputs = [*graph.inputs[:2], *(states[place] for place in carried)]
    going = starts[1] if conditional else build.constant(True, dtypes.bool)
    inputs = [build.scalar(attributes["count"]), going, *(starts[place] for place in carried)]
    made = iter(build.results("Loop", inputs, [body.outputs[n].dtype for n in kept], {"body": graph}))
    values = [result or next(made) for result in results]

    for value, (shape, _) in zip(values[:state_count], node.results):
        value.shape = shape
    _bind(build, attributes["binds"], values)
    if attributes["symbol"] is not None:
        build.bind(attributes["symbol"], build.reshape(values[0], [1]))
    # A loop that takes no step cannot know the shape of what it would have stacked.
    return [build.reshape(value, shape) for value, (shape, _) in zip(values, node.results)]


def _refused(sources: Sequence[Value]) -> Value | None:
    """Return a refusal for a result that comes from these values, if one of them cannot be written."""
    return next((Value(x.dtype, refusal=x.refusal) for x in sources if x.refusal), None)


def _bind(build: Shaper, bindings: Sequence[Binding], values: Sequence[Value]) -> None:
    for symbol, position, axis in bindings:
        build.bind(symbol, build.length_of(values[position], axis))
