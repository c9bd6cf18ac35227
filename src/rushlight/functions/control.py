"""Loops that stay loops when traced, and operations that run as NumPy code between compiled stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import ShapeError, UnsupportedError
from rushlight.core.graph import Graph, Node
from rushlight.core.sizes import Size
from rushlight.functions.shaping.joining import stack
from rushlight.primitives import control
from rushlight.primitives.evaluation import quietly
from rushlight.tensors.dispatch import read_sizes
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor, Traced, literal, placed, wrap
from rushlight.tensors.tracing import Trace

#: `body(step, states)` gives the next states, and values to be stacked. `step` is a 0-d int64 tensor.
Body = Callable[[Tensor, list[Any]], tuple[Sequence[Any], Sequence[Tensor]]]
#: A result's shape and dtype. None stands for a size that depends on data.
ResultType = tuple[Sequence["Size | None"], DType]

#: The count of a loop that only its condition ends.
ENDLESS = 1 << 62
_MOST_UNROLLED_STEPS = 2000
# A trial that fails traces its body twice. One that fails inside this many others ends them all.
_MOST_NESTED_TRIALS = 4


class _TrialsEndedError(Exception):
    """The outermost loop that is on trial is to be traced step by step."""


def call_on_host(
    name: str,
    function: Callable[..., Sequence[Array]],
    tensors: Sequence[Tensor],
    types: Sequence[ResultType],
) -> list[Tensor]:
    """Apply a pure function of NumPy arrays. It has no gradient, and `explain` lists it by this name."""
    device = next((tensor._device for tensor in tensors if tensor._device is not CPU), CPU)
    if state.trace is None:
        bundle = quietly(
            control.host_call.reference, *(x._values() for x in tensors), name=name, function=function
        )
        return [placed(np.array(array, dtype.numpy), device) for array, (_, dtype) in zip(bundle[()], types)]
    traced = state.trace.record(control.host_call, tensors, {"name": name, "function": function}, device)
    return [_unbundled(state.trace, traced, position, *kind) for position, kind in enumerate(types)]


def _unbundled(
    trace: Trace, bundle: Tensor, position: int, shape: Sequence[Size | None], dtype: DType
) -> Tensor:
    known = list(shape)
    for axis in (axis for axis, size in enumerate(shape) if size is None):
        found = trace.record(control.bundled_shape, [bundle], {"position": position, "rank": len(shape)}, CPU)
        (known[axis],) = read_sizes(found[axis])
    attributes = {"position": position, "shape": tuple(known), "dtype": dtype}
    return trace.record(control.unbundle, [bundle], attributes, bundle._device)


def is_true(condition: Tensor) -> bool:
    """The value of a tensor of one element. Under tracing, each answer gets a program of its own."""
    (value,) = read_sizes(condition != 0 if condition.dtype is not dtypes.bool else condition)
    return bool(value)


def repeat(
    body: Body,
    states: Sequence[Any],
    count: Size,
    device: Device,
    *,
    conditional: bool = False,
    users_code: Sequence[Callable[..., Any]] = (),
) -> tuple[list[Any], list[Tensor] | None]:
    """Run `body` `count` times, or if `conditional` only while the first state, a 0-d bool, is true.

    Gives the last states, and the stacks, which may be None if no step was taken. Under tracing the body
    is traced once if it can be: if the states are tensors that keep their types, no size in it depends on
    them, no gradient flows through it, it writes to no tensor from outside, and the functions of the
    `users_code` in it have no effects. Otherwise the steps are traced one by one.
    """
    if (trace := state.trace) is not None and all(isinstance(value, Tensor) for value in states):
        first_step = literal(np.zeros((), np.int64), device)
        trace.loops_on_trial += 1
        try:
            if results := _traced_once(trace, body, [first_step, *states], count, conditional, users_code):
                return results
        except control.DependsOnStepError:
            pass
        except _TrialsEndedError:
            if trace.loops_on_trial > 1:
                raise
        finally:
            trace.loops_on_trial -= 1
        if trace.loops_on_trial >= _MOST_NESTED_TRIALS:
            raise _TrialsEndedError
    states = list(states)
    steps: list[Sequence[Tensor]] = []
    while len(steps) < count and (not conditional or is_true(states[0])):
        if state.trace is not None and len(steps) == _MOST_UNROLLED_STEPS:
            raise UnsupportedError(
                f"a loop that changes shapes, has effects or needs gradients is compiled step by step, "
                f"and this one takes more than {_MOST_UNROLLED_STEPS} steps"
            )
        following, outputs = body(literal(np.array(len(steps), np.int64), device), states)
        states = list(following)
        steps.append(outputs)
    return states, [stack(list(parts)) for parts in zip(*steps)] if steps else None


def _traced_once(
    trace: Trace,
    body: Body,
    initial: list[Tensor],
    count: Size,
    conditional: bool,
    users_code: Sequence[Callable[..., Any]],
) -> tuple[list[Any], list[Tensor]] | None:
    trace.values_of(initial)
    starts = list(map(trace.node_of, initial))
    with trace.loop_body(initial) as ((step, *states), nodes):
        carried = list(map(trace.node_of, (step, *states)))
        with trace.once_for_all_steps(tuple(users_code)) if users_code else nullcontext():
            following, outputs = body(step, states)
        if not all(isinstance(value, Tensor) for value in following):
            return None
        results = [trace.node_of(tensor) for tensor in (step + 1, *following, *outputs)]
    if state.grad_enabled and any(tensor._requires_grad for tensor in (*initial, *following, *outputs)):
        return None
    for old, new in zip(initial[1:], following, strict=True):
        if old.dtype is not new.dtype or not sizes.same_shape(old.shape, new.shape):
            return None

    key = "loop", tuple(carried), tuple(results), tuple(x for x in nodes if x.primitive.has_effect)
    graph, captured = trace.shared(key, lambda: _body_graph(carried, nodes, results))
    operands = [wrap(Traced(trace, node), CPU, node.dtype) for node in (*starts, *captured)]
    count = sizes.maximum(count, 0)
    attributes = {"body": graph, "count": count, "state_count": len(starts), "conditional": conditional}
    bundle = trace.record(control.loop, operands, attributes, step._device)
    taken, *finals = (_unbundled(trace, bundle, place, x.shape, x.dtype) for place, x in enumerate(initial))
    if conditional and outputs:
        (count,) = read_sizes(taken)
    stacks = enumerate(outputs, len(starts))
    return finals, [_unbundled(trace, bundle, place, (count, *x.shape), x.dtype) for place, x in stacks]


def _body_graph(carried: list[Node], nodes: list[Node], results: list[Node]) -> tuple[Graph, list[Node]]:
    """The checks and what depends on the states, as a graph. The rest is done once, before the loop."""
    inside = {node: Node(primitives.placeholder, (), {}, node.shape, node.dtype) for node in carried}
    captured: dict[Node, Node] = {}

    def within(node: Node) -> Node:
        if node in inside or node.primitive is primitives.constant:
            return inside.get(node, node)
        return captured.setdefault(node, Node(primitives.placeholder, (), {}, node.shape, node.dtype))

    for node in nodes:
        if node.primitive is primitives.check or any(operand in inside for operand in node.operands):
            inside[node] = node.with_operands(map(within, node.operands))
    outputs = [within(node) for node in results]
    checks = [inside[node] for node in nodes if node.primitive is primitives.check]
    states = [inside[node] for node in carried]
    graph = Graph([*states, *captured.values()], [], [], []).with_outputs([*checks, *outputs])
    # Tracing an inner loop leaves the nodes of its body behind. What only they read must not be captured.
    read = {*outputs, *(operand for node in graph.nodes for operand in node.operands)}
    used = {node: placeholder for node, placeholder in captured.items() if placeholder in read}
    return Graph([*states, *used.values()], [], graph.nodes, outputs), list(used)


def cond(
    pred: Tensor | bool,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """`true_fn(*operands)` if `pred`, else `false_fn(*operands)`, in a form that `compile` can trace.

    Each branch is compiled when it is first taken.
    """
    return (true_fn if (is_true(_one_flag(pred)) if isinstance(pred, Tensor) else pred) else false_fn)(
        *operands
    )


def while_loop(
    cond_fn: Callable[..., Tensor], body_fn: Callable[..., Sequence[Tensor]], carried_inputs: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """While `cond_fn(*values)`, replace the values with `body_fn(*values)`. `compile` keeps it a loop."""

    def body(_: Tensor, states: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        values = body_fn(*states[1:])
        if not isinstance(values, tuple | list) or len(values) != len(carried_inputs):
            raise TypeError(
                f"body_fn must return a tuple of {len(carried_inputs)} tensor(s), like its arguments"
            )
        return [_one_flag(cond_fn(*values)), *values], []

    first = _one_flag(cond_fn(*carried_inputs))
    states = [first, *carried_inputs]
    finals, _ = repeat(body, states, ENDLESS, first._device, conditional=True, users_code=(cond_fn, body_fn))
    return tuple(finals[1:])


def _one_flag(condition: Tensor | bool) -> Tensor:
    if not isinstance(condition, Tensor):
        return literal(np.array(bool(condition)), CPU)
    if condition.numel() != 1:
        raise ShapeError(f"a condition must have one element, got shape {tuple(condition.shape)}")
    return condition.reshape(()) != 0
