"""Giving each register a buffer. Tensors between stages whose lifetimes do not overlap share a block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from rushlight.compiler.arena import largest
from rushlight.compiler.assembly import Assembly
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, minimum, product, symbols_of
from rushlight.core.graph import TensorLayout
from rushlight.runtime import steps
from rushlight.runtime.program import Block, BufferPlan

# Memory that only a branch or a loop may need is supplied ahead up to this size. Asking takes microseconds.
_MOST_SPECULATIVE_BYTES = 1 << 20


def bytes_of(layout: TensorLayout) -> Index:
    """Return the size of a tensor's buffer. Strings stay with Python, so theirs only marks their place."""
    shape, dtype = layout
    return 8 if dtype is dtypes.string else product(shape) * dtype.itemsize


def block_for(needs: Iterable[tuple[Index, bool]], bound: Collection[Symbol]) -> Block:
    """Describe a block from the sizes that it holds, each with whether every run needs it."""
    needs = list(dict.fromkeys(needs))
    known = [
        size if is_certain else minimum(size, _MOST_SPECULATIVE_BYTES)
        for size, is_certain in needs
        if symbols_of(size).isdisjoint(bound)
    ]
    return Block(tuple(dict.fromkeys(size for size, _ in needs)), largest(known or [0]))


def plan_buffers(assembly: Assembly, weights: Mapping[int, int]) -> BufferPlan:
    """Give each register a buffer. `weights` has each prepared register's place among the weights."""
    uses = _Uses(assembly)
    buffer_of = {register: register for register in range(len(assembly.inputs))}
    buffer_of |= {register: len(assembly.inputs) + place for register, place in weights.items()}
    first_output = count = len(assembly.inputs) + len(set(weights.values()))
    for register, layout in assembly.outputs:
        sizes = {size for size, _ in uses.needs[register]} | {bytes_of(layout)}
        is_known = all(symbols_of(size).isdisjoint(assembly.bound) for size in layout[0])
        if is_known and len(sizes) == 1 and layout[1] is not dtypes.string:
            buffer_of[register], count = count, count + 1

    # An output's block is given away, and the states that grow trade theirs, so those share with no other.
    alone = {*(register for register, _ in assembly.outputs), *uses.partners}
    tenants: list[list[tuple[Index, bool]]] = []
    busy_until: dict[int, int] = {}
    for register in dict.fromkeys([*uses.first, *alone]):
        if register in buffer_of or register in uses.rows:
            continue
        needs = uses.needs[register] + uses.needs[uses.partners.get(register, -1)]
        free = [] if register in alone else [n for n, end in busy_until.items() if end < uses.first[register]]
        block = min(free, key=lambda n: needs[0] not in tenants[n] if needs else 0, default=len(tenants))
        if not free:
            tenants.append([])
        if register not in alone:
            busy_until[block] = uses.last[register]
        tenants[block] += needs
        buffer_of[register] = count + block
    buffer_of |= {row: number for number, row in enumerate(uses.rows, count + len(tenants))}
    return BufferPlan(
        tuple(buffer_of[register] for register in range(assembly.register_count)),
        first_output,
        count,
        tuple(block_for(needs, assembly.bound) for needs in tenants),
        count + len(tenants) + len(uses.rows),
    )


class _Uses:
    """When each register is first and last used, with both sides of a branch laid end to end."""

    def __init__(self, assembly: Assembly) -> None:
        self.first: dict[int, int] = {}
        self.last: dict[int, int] = {}
        #: The bytes that each write needs, and whether every run makes it.
        self.needs: dict[int, list[tuple[Index, bool]]] = defaultdict(list)
        self.rows: dict[int, None] = {}
        self.partners: dict[int, int] = {}
        self._assembly, self._time = assembly, 0
        self._visit(assembly.steps, is_certain=True)

    def _use(self, registers: Iterable[int | None]) -> None:
        for register in registers:
            if register is not None:
                self.first.setdefault(register, self._time)
                self.last[register] = self._time

    def _write(
        self, registers: Iterable[int | None], layouts: Iterable[TensorLayout], is_certain: bool
    ) -> None:
        for register, layout in zip(registers, layouts):
            if register is not None:
                self._use([register])
                self.needs[register].append((bytes_of(layout), is_certain))

    def _visit(self, block: Iterable[steps.Step], is_certain: bool) -> None:
        for step in block:
            self._time += 1
            match step:
                case steps.Stage():
                    self._use(step.inputs)
                    outputs = self._assembly.stages[step.number].outputs
                    self._write(step.outputs, (node.layout for node in outputs), is_certain)
                case steps.HostStep():
                    self._use(step.inputs)
                    self._write(step.outputs, self._assembly.operations[step.number].results, is_certain)
                case steps.ReadSize():
                    self._use([step.source])
                case steps.Once():
                    self._visit([step.stage], is_certain)
                case steps.Branch():
                    self._use([step.condition])
                    self._visit((*step.then, *step.otherwise), is_certain=False)
                case steps.Loop():
                    self._visit_loop(step, is_certain)

    def _visit_loop(self, loop: steps.Loop, is_certain: bool) -> None:
        start = self._time
        self._use([loop.condition, *(register for pair in loop.swaps for register in pair)])
        for stack in loop.stacks:
            self.rows[stack.row] = None
            self._write([stack.whole], [(loop.stacked_shape(stack), stack.row_layout[1])], is_certain)
        for state, following in loop.swaps:
            self.partners |= {state: following, following: state}
        self._use(x for step in loop.body if isinstance(step, steps.Once) for x in step.stage.outputs)
        self._visit(loop.body, is_certain=False)
        # The next step may need whatever this one took from before the loop.
        self._use([x for x, first in self.first.items() if first <= start <= self.last[x]])
