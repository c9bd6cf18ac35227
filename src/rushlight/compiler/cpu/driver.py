"""The driver's steps on the CPU, where it lays out memory and launches kernels itself."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.compiler.buffers import bytes_of
from rushlight.compiler.driver import DriverWriter
from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index
from rushlight.kernels.context import Slot, Status
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import Module, Pointer, Value
from rushlight.kernels.launching import LAUNCHER
from rushlight.runtime import steps
from rushlight.runtime.program import BufferPlan, ContextLayout, PlacedShapes, StageCode

# LLVM's time grows with the square of a run of stores.
_MOST_UNROLLED_PARTS = 32


class CpuDriverWriter(DriverWriter):
    def __init__(
        self,
        module: Module,
        layout: ContextLayout,
        buffers: BufferPlan,
        stages: Sequence[StageCode],
        checked: PlacedShapes,
    ) -> None:
        """`checked` has the shapes that the host has checked before the call."""
        super().__init__(module, layout)
        self._buffers, self._stages, self._checked = buffers, stages, {shape for shape, _ in checked}

    def _address_slot(self, register: int) -> int:
        return self.layout.first_address + self._buffers.buffer_of[register]

    def _reserve(self, register: int, size: Index, kept: Index = 0) -> None:
        """Ask for more memory if the register is in a block that is too small."""
        if (block := self._buffers.block_of(register)) is None:
            return
        frame = self.frame([size, kept])
        with self.k.when((needed := frame.index(size)) > self.context[self.layout.first_capacity + block]):
            self.context[Slot.VALUE] = needed
            self.context[Slot.BOUND] = frame.index(kept)
            self.stop(Status.NEEDS_BLOCK, block)

    def write_stage(self, stage: steps.Stage) -> None:
        k, context, code = self.k, self.context, self._stages[stage.number]
        self.check_shapes(tuple(pair for pair in code.shapes if pair[0] not in self._checked))
        self.retry_from_here()
        for register, layout in zip(stage.outputs, code.outputs):
            self._reserve(register, bytes_of(layout))
        self._lay_out_arena(stage.number)
        context[Slot.LAUNCH] = code.first_launch
        self.retry_from_here()
        k.call(LAUNCHER, context, code.first_launch + len(code.descriptions))
        with k.when(context[Slot.STATUS].equals(Status.PAUSED)):
            self.stop(Status.PAUSED, self.stop_number(stage))
        with k.when(context[Slot.STATUS].differs(Status.OK)):
            k.finish()

    def _lay_out_arena(self, number: int) -> None:
        """The arena holds the stage's parts, and then each worker's scratch memory."""
        code, context = self._stages[number], self.context
        frame = self.frame([*code.part_bytes, code.scratch_bytes])
        arena, used = context.pointer_at(Slot.ARENA), self.k.index(0)
        if len(code.part_bytes) > _MOST_UNROLLED_PARTS:
            used = self._lay_out_in_loop(frame, arena, number)
        else:
            for slot, size in enumerate(code.part_bytes, self.layout.first_part):
                context.set_pointer(slot, arena + used)
                used += frame.index(size)
        context.set_pointer(Slot.SCRATCH, arena + used)
        context[Slot.SCRATCH_STRIDE] = stride = frame.index(code.scratch_bytes)
        used += stride * context[Slot.THREADS]
        with self.k.when(used > context[Slot.ARENA_BYTES]):
            context[Slot.VALUE] = used
            self.stop(Status.NEEDS_ARENA, 0)

    def _lay_out_in_loop(self, frame: Frame, arena: Pointer, number: int) -> Value:
        """Give each part its address, and return their bytes. Each size waits in its last part's slot."""
        k, sizes = self.k, self._stages[number].part_bytes
        slots, last_parts = self.context + self.layout.first_part, {x: part for part, x in enumerate(sizes)}
        for size, part in last_parts.items():
            slots[part] = frame.index(size)
        self.module.integer_table(table := f"last_parts_{number}", [last_parts[size] for size in sizes])
        used = k.variable(0)
        with k.loop(len(sizes)) as position:
            count = slots[k.address_of(table, dtypes.int32)[position].to(dtypes.int64)]
            slots.set_pointer(position, arena + used.value)
            used.value += count
        return used.value

    def scalar(self, register: int, dtype: DType) -> Value:
        return self.context.pointer_at(self._address_slot(register), dtype)[0]

    def _reserve_stacks(self, loop: steps.Loop, kept_rows: Index) -> None:
        if loop.stacks:
            self.check_shapes(tuple((loop.stacked_shape(stack), loop.origin) for stack in loop.stacks))
            self.retry_from_here()
        for stack in loop.stacks:
            whole = loop.stacked_shape(stack), stack.row_layout[1]
            self._reserve(stack.whole, bytes_of(whole), kept_rows * bytes_of(stack.row_layout))

    def begin_loop(self, loop: steps.Loop) -> None:
        if loop.condition is None:
            self._reserve_stacks(loop, 0)

    def begin_step(self, loop: steps.Loop) -> None:
        done = loop.counter.expression - 1
        if loop.condition is not None:
            self._reserve_stacks(loop, done)
        for stack in loop.stacks:
            offset = done * bytes_of(stack.row_layout)
            row = self.context.pointer_at(self._address_slot(stack.whole)) + self.frame([offset]).index(
                offset
            )
            self.context.set_pointer(self._address_slot(stack.row), row)

    def end_step(self, loop: steps.Loop) -> None:
        context = self.context.to(dtypes.int64)
        for pair in loop.swaps:
            blocks = [self._buffers.buffer_of[register] - self._buffers.first_block for register in pair]
            capacities = [self.layout.first_capacity + block for block in blocks]
            for first, second in (map(self._address_slot, pair), capacities):
                context[first], context[second] = context[second], context[first]

    def end_loop(self, loop: steps.Loop) -> None:
        """The rows were written where they belong."""
