"""Operators that run subgraphs: branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import functions
from rushlight.core import dtypes
from rushlight.core.devices import Device
from rushlight.core.errors import DTypeError, ModelError, RushlightError, ShapeError
from rushlight.core.sizes import Size, normalise_axis
from rushlight.functions import control
from rushlight.onnx.descriptions import ValueDefinition
from rushlight.onnx.operators.arguments import scalar, single
from rushlight.onnx.operators.collected_sequences import StackedSequence, is_only_appended_to
from rushlight.onnx.registry import Context, Sizes, Subgraph, operator
from rushlight.tensors.tensor import Tensor

_Advance = Callable[[Tensor, list[Any]], tuple[list[Any], list[Tensor]]]


def _flag(condition: Tensor) -> Tensor:
    if condition.dtype is not dtypes.bool:
        raise DTypeError(f"a condition must be bool, got {condition.dtype.name}")
    return scalar("a condition", condition)


@operator("If", since=1)
def branch(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple(control.branch(_flag(cond), lambda: then_branch.run([]), lambda: else_branch.run([])))


@operator("Loop", since=1)
def loop(
    trip_count: Sizes | None = None,
    cond: Tensor | None = None,
    *initial: Any,
    body: Subgraph,
    context: Context,
) -> tuple[Any, ...]:
    """The body takes the step, the condition and the states. It gives the last two, and values to stack."""
    inputs, outputs, carried = body.definition.inputs, body.definition.outputs, 1 + len(initial)
    if len(inputs) != 1 + carried or len(outputs) < carried:
        raise ModelError(
            f"with {len(initial)} state(s), the body of a Loop needs {1 + carried} inputs and at least "
            f"{carried} outputs, and has {len(inputs)} and {len(outputs)}"
        )
    if trip_count is None and cond is None:
        raise ModelError("a Loop with neither a trip count nor a condition never ends")

    def advance(step: Tensor, states: list[Any]) -> tuple[list[Any], list[Tensor]]:
        # Some exporters declare these two scalars as vectors of one element.
        pairs = zip((step, states[0]), inputs)
        header = [value.reshape(1) if declared.shape == (1,) else value for value, declared in pairs]
        results = body.run([*header, *states[1:]])
        return [_flag(results[0]), *results[1:carried]], results[carried:]

    device = context.device
    count = control.ENDLESS if trip_count is None else single("the trip count", trip_count)
    first = [functions.ones((), dtype=dtypes.bool, device=device) if cond is None else _flag(cond), *initial]
    collected = [
        1 + n
        for n in context.joined_outputs
        if n < len(initial) and isinstance(initial[n], list) and is_only_appended_to(body.definition, n)
    ]
    results = _collecting(advance, first, collected, count, device, cond is not None) if collected else None
    finals, stacks = results or control.repeat(advance, first, count, device, conditional=cond is not None)
    if stacks is None:
        start = functions.zeros((), dtype=dtypes.int64, device=device)
        stacks = _empty_stacks(lambda: advance(start, first)[1], outputs[carried:], device)
    return (*finals[1:], *stacks)


def _collecting(
    advance: _Advance,
    first: list[Any],
    collected: Sequence[int],
    count: Size,
    device: Device,
    conditional: bool,
) -> tuple[list[Any], list[Tensor]] | None:
    """Record a loop that stacks what it appends to the `collected` states. Return None if it cannot be."""
    others = [place for place in range(len(first)) if place not in collected]

    def body(step: Tensor, states: list[Any]) -> tuple[list[Any], list[Tensor]]:
        given = dict(zip(others, states))
        following, outputs = advance(step, [given.get(place, []) for place in range(len(first))])
        return [following[n] for n in others], [*(functions.stack(following[n]) for n in collected), *outputs]

    results = control.record_loop(body, [first[n] for n in others], count, device, conditional=conditional)
    if results is None:
        return None
    finals, stacks = dict(zip(others, results[0])), results[1]
    finals |= {n: StackedSequence(first[n], stack.flatten(0, 1)) for n, stack in zip(collected, stacks)}
    return [finals[place] for place in range(len(first))], stacks[len(collected) :]


def _empty_stacks(
    first_step: Callable[[], Sequence[Tensor]], declared: Sequence[ValueDefinition], device: Device
) -> list[Tensor]:
    """What no steps at all stack up to. Trying one gives the types, unless it fails: then the file must."""
    if not declared:
        return []
    try:
        types: list[tuple[Any, Any]] = [(value.shape, value.dtype) for value in first_step()]
    except RushlightError:
        if any(value.dtype is None for value in declared):
            raise
        types = [([n if isinstance(n, int) else 0 for n in x.shape or ()], x.dtype) for x in declared]
    return [functions.zeros((0, *shape), dtype=dtype, device=device) for shape, dtype in types]


def _common_length(what: str, tensors: Sequence[Tensor], axis: int = 0) -> Size:
    if any(x.ndim <= axis for x in tensors) or any(x.shape[axis] != tensors[0].shape[axis] for x in tensors):
        raise ShapeError(f"the inputs of Scan must have one {what}, got {[tuple(x.shape) for x in tensors]}")
    return tensors[0].shape[axis]


def _scan_rows(
    step: Callable[[list[Tensor]], list[Tensor]],
    states: Sequence[Tensor],
    scanned: Sequence[Tensor],
    declared: Sequence[ValueDefinition],
) -> tuple[list[Tensor], list[Tensor]]:
    """`step` takes the states and a row of each of `scanned`, and gives the states and values to stack."""
    count, device, length = len(states), scanned[0].device, _common_length("length", scanned)

    def advance(_: Tensor, values: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = step(values)
        return results[:count], results[count:]

    finals, stacks = control.repeat(advance, states, length, device, scanned=scanned)
    if stacks is None:
        blanks = [x.new_zeros(x.shape[1:]) for x in scanned]
        stacks = _empty_stacks(lambda: step([*states, *blanks])[count:], declared, device)
    return finals, stacks


def _state_count(operands: Sequence[Tensor], scanned: int, body: Subgraph) -> int:
    if not 1 <= scanned <= len(operands):
        raise ModelError(f"num_scan_inputs must be from 1 to {len(operands)}, got {scanned}")
    count = len(operands) - scanned
    if len(body.definition.outputs) < count:
        raise ModelError(f"the body of Scan gives {len(body.definition.outputs)} of its {count} states")
    return count


def _one_each(name: str, values: tuple[int, ...] | None, count: int) -> tuple[int, ...]:
    if values is not None and len(values) != count:
        raise ModelError(f"{name} must have {count} value(s), got {values}")
    return values or (0,) * count


def _reversals(name: str, directions: tuple[int, ...] | None, count: int) -> tuple[int, ...]:
    if not {0, 1}.issuperset(directions or ()):
        raise ModelError(f"{name} must be 0 for forwards or 1 for backwards, got {directions}")
    return _one_each(name, directions, count)


@operator("Scan", since=9)
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] | None = None,
    scan_input_directions: tuple[int, ...] | None = None,
    scan_output_axes: tuple[int, ...] | None = None,
    scan_output_directions: tuple[int, ...] | None = None,
) -> tuple[Tensor, ...]:
    count = _state_count(operands, num_scan_inputs, body)
    declared = body.definition.outputs[count:]
    axes = _one_each("scan_input_axes", scan_input_axes, num_scan_inputs)
    backwards = _reversals("scan_input_directions", scan_input_directions, num_scan_inputs)
    moved = [x.movedim(normalise_axis(axis, x.ndim), 0) for x, axis in zip(operands[count:], axes)]
    scanned = [x.flip(0) if flipped else x for x, flipped in zip(moved, backwards)]
    finals, stacks = _scan_rows(body.run, operands[:count], scanned, declared)
    axes = _one_each("scan_output_axes", scan_output_axes, len(declared))
    backwards = _reversals("scan_output_directions", scan_output_directions, len(declared))
    stacks = [x.flip(0) if flipped else x for x, flipped in zip(stacks, backwards)]
    return (*finals, *(x.movedim(0, axis) for x, axis in zip(stacks, axes)))


@operator("Scan", since=8)
def scan_batch(
    sequence_lens: Tensor | None = None,
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: tuple[int, ...] | None = None,
) -> tuple[Tensor, ...]:
    """Axis 0 is a batch, and each of its rows is scanned for its own length. Outputs are 0 beyond that."""
    count = _state_count(operands, num_scan_inputs, body)
    backwards = _reversals("directions", directions, num_scan_inputs)
    longest, device = _common_length("length", operands[count:], axis=1), operands[0].device
    if sequence_lens is None:
        sequence_lens = functions.tensor_of_sizes((longest,), (), device).expand(operands[count].shape[0])
    steps = functions.arange(longest, device=device)

    def step(values: list[Tensor]) -> list[Tensor]:
        *given, is_live = values
        results = body.run(given)
        idle = [*given[:count], *map(functions.zeros_like, results[count:])]
        return [functions.where(is_live, new, old) for new, old in zip(results, idle)]

    def one_sequence(values: list[Tensor]) -> list[Tensor]:
        *given, length = values
        # Idle steps read the last live row again, since the padding may be unfit for the body.
        last = functions.clamp(length - 1, min=0)
        orders = functions.minimum(steps, last), functions.clamp(last - steps, min=0)
        scanned = [functions.index_select(x, 0, orders[way]) for x, way in zip(given[count:], backwards)]
        declared = body.definition.outputs[count:]
        finals, stacks = _scan_rows(step, given[:count], [*scanned, steps < length], declared)
        return [*finals, *stacks]

    _common_length("batch size", [*operands, sequence_lens])
    return tuple(_scan_rows(one_sequence, [], [*operands, sequence_lens], body.definition.outputs)[1])
