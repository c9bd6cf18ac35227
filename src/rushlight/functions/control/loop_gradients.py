"""The gradient of a loop: another loop, which takes the steps in reverse.

The forward loop stacks each step's states and products. The backward loop computes the rest again from those.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import sizes
from rushlight.core.devices import Device
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Node
from rushlight.core.sizes import Size
from rushlight.functions.control.loop_tracing import LoopTracer
from rushlight.functions.control.tapes import Playback, Tape, attach_history, saved_value, zeros
from rushlight.functions.shaping.slicing import flip
from rushlight.tensors import views
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor, Traced, literal, wrap
from rushlight.tensors.tracing import Trace

_Repeat = Callable[..., tuple[list[Any], Any]]


def attach_loop_history(
    trace: Trace, tracer: LoopTracer, finals: Sequence[Tensor], stacks: Sequence[Tensor], repeat: _Repeat
) -> None:
    """Give the results of a loop that has just been recorded their history."""
    loop, attempt, tape = tracer.loop, tracer.attempt, tracer.tape
    assert tape is not None
    count = len(loop.states)
    first_memories = [saved_value(trace, node, loop.device) for node in tracer.starts[1 + count :]]
    captured = [saved_value(trace, node, loop.device) for node in tape.captured]
    groups = (
        [*tracer.initial[1 : 1 + count], *first_memories],
        loop.scanned,
        tracer.inputs.exit_tensors(),
        captured,
        tracer.kept_stacks,
    )
    gradient = _Gradient(
        tape,
        attempt.carried,
        attempt.following,
        tracer.kept,
        count,
        [*map(len, groups)],
        loop.reverse,
        loop.device,
        repeat,
    )
    results = {n: x for n, x in enumerate([*finals, *stacks]) if n in attempt.tracked - attempt.unchanged}
    attach_history(
        trace, "loop", gradient, [x for group in groups for x in group], results, steps=tracer.steps
    )


@dataclass(frozen=True, eq=False)
class _Gradient:
    tape: Tape
    #: The stand-ins for the step, the states and the carried memories, and their next values.
    carried: list[Node]
    following: list[Node]
    kept: list[Node]
    state_count: int
    #: How many operands are first states, scanned tensors, exits, captured values and kept stacks.
    group_sizes: list[int]
    reverse: bool
    device: Device
    repeat: _Repeat

    def __call__(
        self,
        grads: Mapping[int, Tensor],
        _: None,
        *operands: Tensor,
        symbols: Sequence[tuple[Symbol, Size]],
        steps: Size,
    ) -> list[Tensor | None]:
        if steps == 0:
            return [grads.get(place) if place < self.state_count else None for place in range(len(operands))]
        given = iter(operands)
        groups = [[next(given) for _ in range(size)] for size in self.group_sizes]
        gradients = _BackwardLoop(self, groups, dict(symbols), steps).run(grads)
        memory_count = self.group_sizes[0] - self.state_count
        places = [
            *range(self.state_count),
            *[-1] * memory_count,
            *range(self.state_count, len(operands) - memory_count),
        ]
        return [gradients.get(place) for place in places]


class _BackwardLoop:
    """The tape's inputs are the states, rows and exits. Its outputs are the next states and the stacks."""

    def __init__(
        self, rule: _Gradient, groups: Sequence[list[Tensor]], symbols: dict[Symbol, Size], steps: Size
    ) -> None:
        assert state.trace is not None
        self._trace, self._rule, self._symbols, self._steps = state.trace, rule, symbols, steps
        self._first, self._scanned, self._exits, captured, stacks = groups
        self._inputs = [*self._first[: rule.state_count], *self._scanned, *self._exits]
        self._known = dict(zip(rule.tape.captured, captured))
        pairs = zip(rule.carried[1:], rule.following[1:], self._first)
        self._known |= {old: first for old, new, first in pairs if old is new}
        self._stacks = dict(zip(rule.kept, stacks))
        #: For a second derivative, the rows of the scanned tensors in the order of the steps.
        self._rows: list[Tensor] = []
        if state.grad_enabled:
            self._rows = [flip(x, (0,)) if rule.reverse else x for x in self._scanned]
            self._stacks = self._states_with_history()

    def _states_with_history(self) -> dict[Node, Tensor]:
        """Run the forward loop again, and stack every state. The kept ones have no history."""
        rule, count = self._rule, len(self._first)

        def body(step: Tensor, values: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            known = self._known | dict(zip(rule.carried, [step, *values[:count]]))
            inputs = [*values[: rule.state_count], *values[count:], *self._exits]
            playback = Playback(self._trace, rule.tape, known, inputs, self._symbols)
            memories = playback.values(rule.following[1 + rule.state_count :], rule.device)
            return [*playback.outputs()[: rule.state_count], *memories], values[:count]

        _, stacks = rule.repeat(body, self._first, self._steps, rule.device, scanned=self._rows)
        return dict(zip(rule.carried[1:], stacks))

    def run(self, grads: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Return the gradient of each input that has one, by its number on the tape."""
        rule, count = self._rule, self._rule.state_count
        stacked = [place for place in grads if place >= count]
        live, reached = {place for place in grads if place < count}, set[int]()
        #: For each input, the fewest steps after which the results depend on it.
        distances: dict[int, int] = {}
        while (found := rule.tape.reached([*live, *stacked])) != reached:
            distances |= dict.fromkeys(found - reached, max(distances.values(), default=0) + 1)
            reached = found
            live |= {number for number in reached if number < count}
        first_exit = count + len(self._scanned)
        tracked = (n for n in reached if n >= count and self._inputs[n]._requires_grad)
        wanted = sorted(n for n in tracked if distances[n] == 1 or self._steps >= distances[n])
        states, rows, exits = (
            sorted(live),
            [n for n in wanted if n < first_exit],
            [n for n in wanted if n >= first_exit],
        )
        #: For each exit whose gradient in a step is a product, the views that were taken of that.
        products: dict[int, list[views.Step]] = {}
        #: The inputs that get a gradient in some step. A branch in the body may pass others by.
        touched: set[int] = set()
        outside = self._trace.scope
        # Zeros in place of a last state's gradient would give NaN where that state's derivative is infinite,
        # as when a solver has converged. So the last step is taken apart, with no gradient for such a state.
        is_last_apart = not (stacked or self._scanned or grads.keys() >= live)
        step_count = self._steps - 1 if is_last_apart else self._steps

        def body(step: Tensor, values: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
            given = iter(values)
            seeds, totals = {n: next(given) for n in states}, {n: next(given) for n in exits}
            seeds |= {place: next(given) for place in stacked}
            known = self._known | {node: next(given) for node in self._stacks}
            known[rule.carried[0]] = -step + (step_count - 1)
            inputs = self._inputs
            if state.grad_enabled:
                inputs = [*(known[node] for node in rule.carried[1 : 1 + count]), *given, *self._exits]
            found = Playback(self._trace, rule.tape, known, inputs, self._symbols).pull_back(
                seeds, [*states, *wanted]
            )
            touched.update(found)
            factors = []
            products.clear()
            # Steps that are traced one by one may take different branches, whose factors would not stack.
            is_every_step = self._trace.scope is not outside
            for number in (number for number in exits if number in found):
                if not is_every_step or (product := _as_product(self._trace, found[number])) is None:
                    totals[number] = totals[number] + found[number]
                else:
                    factors += product[0]
                    products[number] = product[1]
            following = [found[n] if n in found else self._zeros(n) for n in states]
            by_row = [found[n] if n in found else self._zeros(n, first_axis=1) for n in rows]
            return [*following, *totals.values()], [*by_row, *factors]

        first = [*(grads[n] if n in grads else self._zeros(n) for n in states), *map(self._zeros, exits)]
        scanned = [*(grads[place] for place in stacked), *self._stacks.values(), *self._rows]
        if is_last_apart:
            last = [*map(grads.get, states), *first[len(states) :], *(x[step_count] for x in scanned)]
            first, _ = body(literal(np.array(-1, np.int64), rule.device), last)
            scanned = [x[:step_count] for x in scanned]
        finals, stacks = rule.repeat(body, first, step_count, rule.device, scanned=scanned, reverse=True)
        stacks = stacks or []
        gradients = {n: x for n, x in zip([*states, *exits], finals) if n in touched}
        gradients |= {n: flip(x, (0,)) if rule.reverse else x for n, x in zip(rows, stacks) if n in touched}
        factors = iter(stacks[len(rows) :])
        for number, steps in products.items():
            total = views.replay(_summed_products(next(factors), next(factors)), steps)
            gradients[number] = gradients[number] + total if is_last_apart else total
        return gradients

    def _zeros(self, number: int, first_axis: int = 0) -> Tensor:
        like = self._inputs[number]
        return zeros(like.shape[first_axis:], like.dtype, like._device)


def _as_product(trace: Trace, gradient: Tensor) -> tuple[list[Tensor], list[views.Step]] | None:
    """Return the factors of a weight's gradient and the views after them, if they are smaller than it is.

    The sum of such products over the steps is one product of their stacks, which is far quicker.
    """
    node, steps = trace.node_of(gradient), []
    while node.primitive in (primitives.reshape, primitives.permute, primitives.copy):
        if node.primitive is not primitives.copy:
            steps.append((node.primitive, sizes.wrap_all(node.attributes, trace.environment)))
        node = node.operands[0]
    if (
        state.grad_enabled
        or node.primitive is not primitives.matmul
        or any(x.rank != 2 for x in node.operands)
    ):
        return None
    if trace.environment.hint(sum(x.count for x in node.operands) - 4 * node.count) > 0:
        return None
    left, right = (wrap(Traced(trace, operand), gradient._device) for operand in node.operands)
    return [left.transpose(0, 1), right], steps[::-1]


def _summed_products(lefts: Tensor, rights: Tensor) -> Tensor:
    """Return the sum over the first axis of each transposed left times its right."""
    return primitives.matmul(lefts.flatten(0, 1).transpose(0, 1), rights.flatten(0, 1))
