"""Tracing a loop's body until its states are as general as it needs.

The first attempt takes every state to be as it is at the start. What the body then does shows which sizes
change, which states come to need gradients, and which outer memory is written and so must be carried too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, sizes
from rushlight.core.devices import Device
from rushlight.core.errors import RushlightError
from rushlight.core.expressions import symbols_of
from rushlight.core.graph import Binding, Node, TensorLayout
from rushlight.core.guards import Guard
from rushlight.core.sizes import Size
from rushlight.functions.control import regions
from rushlight.functions.control.tapes import Edges, Tape
from rushlight.primitives import Family, control
from rushlight.primitives.evaluation import FailedGuardError
from rushlight.tensors.scopes import AbandonRegion, Scope
from rushlight.tensors.state import recording, state
from rushlight.tensors.strides import layout_of
from rushlight.tensors.tensor import Tensor, Traced, literal, wrap
from rushlight.tensors.tracing import Trace
from rushlight.tensors.versions import Version

#: `body(step, values)` gives the next states, and values to be stacked. `step` is a 0-d int64 tensor.
Body = Callable[[Tensor, list[Any]], tuple[Sequence[Any], Sequence[Tensor]]]

_MOST_ATTEMPTS = 8
# The first steps often have sizes of 0 and 1, at which a trace is no general one.
_LATEST_EXAMPLE_STEP = 3


@dataclass(frozen=True)
class Repetition:
    """The arguments of `repeat`."""

    body: Body
    states: list[Any]
    count: Size
    device: Device
    conditional: bool
    scanned: Sequence[Tensor]
    reverse: bool
    users_code: Sequence[Callable[..., Any]]


@dataclass
class _Attempt:
    """One tracing of the body. Its states are the step, the loop's own, and the outer memory it writes."""

    scope: Scope
    carried: list[Node]
    carries: list[Binding]
    following: list[Node]
    stacked: list[Node]
    devices: list[Device]
    #: By their places among the loop's own states and then its stacks: those that have a history.
    tracked: set[int]
    #: And the states that come back as they were, or that were written in place.
    unchanged: set[int]
    written: set[int]


class LoopTracer:
    def __init__(self, trace: Trace, loop: Repetition) -> None:
        self._trace, self.loop = trace, loop
        trace.values_of([*loop.states, *loop.scanned])
        self._first_step = literal(np.zeros((), np.int64), loop.device)
        #: The position and the axis of each size that changes from step to step.
        self._growing: set[tuple[int, int]] = set()
        self._tracked = {n for n, x in enumerate(loop.states) if x._requires_grad and state.grad_enabled}
        #: The states that the body gives back as it got them. For those it gets the caller's own tensors,
        #: which it may write in place, and the loop carries only a dummy.
        self._passed: set[int] = set()
        self._homes: dict[Any, Tensor] = {}
        self.tape: Tape | None = None

    @property
    def initial(self) -> list[Tensor]:
        states = (self._first_step if n in self._passed else x for n, x in enumerate(self.loop.states))
        return [self._first_step, *states, *self._homes.values()]

    def record(self) -> tuple[list[Tensor], list[Tensor]]:
        """Add the loop to the trace, and return its last states and its stacks."""
        examples: list[Node] = []
        example_step = 0
        for _ in range(_MOST_ATTEMPTS):
            starts = [self._trace.node_of(tensor) for tensor in self.initial]
            try:
                attempt = self.attempt = self._attempt(starts, examples or starts)
            except Exception:
                break  # Taking the steps one by one raises it again, if any step is taken.
            growing, others = len(self._growing), (len(self._passed), len(self._homes))
            if self._generalise(attempt):
                if others != (len(self._passed), len(self._homes)):
                    self._growing, examples, example_step = set(), [], 0
                advances = len(self._growing) > growing
            else:
                try:
                    return self._finish(attempt, starts)
                except FailedGuardError:
                    advances = True
                except RushlightError:
                    break
            if advances:
                if (example_step := example_step + 1) > _LATEST_EXAMPLE_STEP:
                    break
                examples = attempt.following
            regions.allow_retry(self._trace)
        raise AbandonRegion

    def _attempt(self, starts: Sequence[Node], examples: Sequence[Node]) -> _Attempt:
        trace, loop, count = self._trace, self.loop, len(self.loop.states)
        with trace.region(lambda: sizes.hint_of(loop.count) > 0) as scope:
            carried, carries = self._stand_ins(starts, examples, scope.depth)
            step, *tensors = (wrap(Traced(trace, x), y._device) for x, y in zip(carried, self.initial))
            own = tensors[:count]
            # In the first step each is the caller's tensor.
            scope.made.difference_update(tensor._version for tensor in own)
            for home, tensor in zip(self._homes.values(), tensors[count:]):
                trace.store(home, tensor)
            with recording(False):
                index = -step + (loop.count - 1) if loop.reverse else step
                rows = [primitives.gather(x, index, axis=0, wrap=False) for x in loop.scanned]
            for tensor in (own[place] for place in self._tracked - self._passed):
                tensor._requires_grad = True
            for row, whole in zip(rows, loop.scanned):
                row._requires_grad = whole._requires_grad and state.grad_enabled
            scope.first_tensor, scope.written_at = len(trace.tensors), {}
            given = [loop.states[n] if n in self._passed else tensor for n, tensor in enumerate(own)]
            with regions.watching(trace, loop.users_code):
                following, outputs = loop.body(step, [*given, *rows])
            unchanged = {n for n, (old, new) in enumerate(zip(given, following, strict=True)) if old is new}
            if not all(isinstance(x, Tensor) for x in following) or not unchanged >= self._passed:
                raise AbandonRegion
            results = [*(own[n] if n in unchanged else x for n, x in enumerate(following)), *outputs]
            trace.values_of(results)
            nodes = [trace.node_of(x) for x in (step + 1, *results[:count], *self._homes.values())]
            tracked = {n for n, x in enumerate(results) if x._requires_grad and state.grad_enabled}
            self.inputs = Edges({id(tensor): number for number, tensor in enumerate([*own, *rows])})
            self.tape = Tape(trace, results, self.inputs) if tracked else None
            stacked = [trace.node_of(output) for output in outputs]
            # A state is carried row-major. Other strides could turn a view that is written into a copy.
            own_states = (x for n in set(range(count)) - unchanged for x in (loop.states[n], following[n]))
            if scope.writes_own_memory and not all(layout_of(x).flags.c_contiguous for x in own_states):
                raise AbandonRegion
        for n in set(range(count)) - unchanged:
            # A state is carried as a value, so a view of what the body writes would miss that write.
            shared = {loop.states[n]._version, following[n]._version} & scope.written_at.keys() - scope.made
            if any(_is_read_late(carried[1 + n], scope, version, nodes + stacked) for version in shared):
                raise AbandonRegion
        written = {n for n, tensor in enumerate(own) if scope.writes.pop(tensor._version, None)}
        devices = [x._device for x in (step, *results[:count], *self._homes.values(), *outputs)]
        return _Attempt(scope, carried, carries, nodes, stacked, devices, tracked, unchanged, written)

    def _stand_ins(
        self, starts: Sequence[Node], examples: Sequence[Node], depth: int
    ) -> tuple[list[Node], list[Binding]]:
        trace, carried, carries = self._trace, [], []
        for position, (start, example) in enumerate(zip(starts, examples)):
            shape = list(start.shape)
            for axis in (axis for axis in range(start.rank) if (position, axis) in self._growing):
                carries.append((trace.new_size(trace.environment.hint(example.shape[axis])), position, axis))
                shape[axis] = carries[-1][0].expression
            attributes = {"position": position, "depth": depth}
            carried.append(
                trace.add(Node(control.carried, (example,), attributes, tuple(shape), start.dtype))
            )
        return carried, carries

    def _generalise(self, attempt: _Attempt) -> bool:
        """Take in what the body has shown, and return whether it must be traced again."""
        loop, resolve = self.loop, attempt.scope.environment.resolve
        learnt = len(self._growing), len(self._tracked), len(self._passed), len(self._homes)
        passed = attempt.unchanged - ({0} if loop.conditional else set())
        if not attempt.written <= passed:
            raise AbandonRegion
        for position, (old, new, first) in enumerate(zip(attempt.carried, attempt.following, self.initial)):
            has_moved = old.rank and first._device is not attempt.devices[position]
            if has_moved or (old.rank, old.dtype) != (new.rank, new.dtype):
                raise AbandonRegion
            changed = (
                axis for axis in range(old.rank) if resolve(old.shape[axis]) != resolve(new.shape[axis])
            )
            self._growing.update((position, axis) for axis in changed)
        self._tracked |= {place for place in attempt.tracked if place < len(loop.states)}
        self._passed |= passed
        self._homes |= {home: write.whole for home, write in attempt.scope.writes.items()}
        return learnt != (len(self._growing), len(self._tracked), len(self._passed), len(self._homes))

    def _finish(self, attempt: _Attempt, starts: Sequence[Node]) -> tuple[list[Tensor], list[Tensor]]:
        trace, loop, scope = self._trace, self.loop, attempt.scope
        inner = {symbol for symbol, _, _ in attempt.carries}
        inner.update(symbol for node in scope.effects for symbol in node.bound_symbols)
        if any(
            x.dtype is dtypes.string or any(inner & symbols_of(size) for size in x.shape)
            for x in attempt.stacked
        ):
            raise AbandonRegion
        if self.tape is not None:
            self.tape.close(scope, attempt.following)
            if inner or not (loop.conditional or loop.count > 0):  # With no step there is no gradient at all.
                raise AbandonRegion
        in_rows = {symbol for node in attempt.stacked for size in node.shape for symbol in symbols_of(size)}

        def stays_inside(guard: Guard) -> bool:
            symbols = symbols_of(guard.difference)
            # A file cannot be traced again for a call that takes no step, and so needs no such guard.
            is_local = trace.is_for_file and self.tape is None and guard.relation != "=="
            return not inner.isdisjoint(symbols) or (is_local and in_rows.isdisjoint(symbols))

        regions.lift_guards(trace, scope, keeps=stays_inside)

        self.kept = self._kept(attempt)
        stacked = [*attempt.stacked, *self.kept]
        nodes, captured = regions.contents(scope, [*attempt.following, *stacked])
        body = regions.closed(
            trace, scope, [*attempt.carried, *captured], nodes, [*attempt.following, *stacked]
        )
        counts_steps = loop.conditional and bool(stacked or self.tape)
        symbol = trace.new_size() if counts_steps else None
        binds = [
            (trace.new_size(trace.environment.hints[x]), position, axis)
            for x, position, axis in attempt.carries
        ]
        count = sizes.maximum(loop.count, 0)
        steps = sizes.expression_of(count) if symbol is None else symbol.expression
        last = {(position, axis): symbol.expression for symbol, position, axis in binds}
        results: list[TensorLayout] = [
            (tuple(last.get((position, axis), size) for axis, size in enumerate(start.shape)), start.dtype)
            for position, start in enumerate(starts)
        ]
        attributes = {
            "regions": (body,),
            "count": count,
            "state_count": len(starts),
            "conditional": loop.conditional,
            "carries": tuple(attempt.carries),
            "symbol": symbol,
            "results": (*results, *(((steps, *node.shape), node.dtype) for node in stacked)),
            "binds": tuple(binds),
        }
        devices = [*attempt.devices, *[loop.device] * len(self.kept)]
        made = regions.record_tuple(
            trace,
            control.loop,
            [*starts, *captured],
            attributes,
            devices,
            is_uncertain=regions.may_fail_guards(trace, [body], inner),
        )

        own, first_kept = 1 + len(loop.states), len(starts) + len(attempt.stacked)
        self.starts, self.kept_stacks = starts, made[first_kept:]
        self.steps = sizes.wrap(steps, trace.environment, opaque=symbol is not None)
        with trace.uninterrupted():
            for home, value in zip(self._homes.values(), made[own:]):
                trace.store(home, value)
        finals = [loop.states[n] if n in attempt.unchanged else x for n, x in enumerate(made[1:own])]
        return finals, made[len(starts) : first_kept]

    def _kept(self, attempt: _Attempt) -> list[Node]:
        """Return the values of each step that the backward pass keeps: products, and the states it reads."""
        if (tape := self.tape) is None:
            return []
        products = {node for node in tape.nodes if node.primitive.family is Family.CONTRACTION}
        needed = tape.needs(tape.saved, products)
        changing = [old for old, new in zip(attempt.carried[1:], attempt.following[1:]) if old is not new]
        return [
            node
            for node in (*changing, *tape.nodes)
            if node in needed and (node in products or node in changing)
        ]


def _is_read_late(stand_in: Node, scope: Scope, version: Version, outputs: Sequence[Node]) -> bool:
    """Return whether a state, or a view of it, may be read after the body's first write to this memory."""
    views = {stand_in}
    for place, node in enumerate(scope.nodes):
        if not views.isdisjoint(node.operands):
            if node.primitive.family is Family.VIEW:
                views.add(node)
            elif place >= scope.written_at[version] or node.regions:
                return True
    return not views.isdisjoint(outputs)
