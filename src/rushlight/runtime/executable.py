"""Running a program: binding its sizes, checking its guards, and calling its stages."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, expressions, guards
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.core.expressions import Symbol
from rushlight.primitives.control import bundled
from rushlight.primitives.evaluation import run_reference
from rushlight.runtime.loops import run_loop
from rushlight.runtime.memory import aligned_arrays
from rushlight.runtime.native import REMEMBERED_SHAPES, NativeFunction, dense
from rushlight.runtime.program import HostStage, LoopStage, NativeStage, Program
from rushlight.runtime.threads import Pool
from rushlight.runtime.timeline import current_timeline, timed

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Prepared:
    """The weights as the stages want them: folded, packed and aligned."""

    registers: list[Any]
    #: By the number of the stage.
    contexts: dict[int, bytes]
    bodies: dict[int, Prepared]


def bind_sizes(program: Program, shapes: Shapes) -> dict[Symbol, int] | None:
    return guards.bind((pattern for pattern, _ in program.inputs), shapes, program.guards, {})


def without_preparation(program: Program) -> Program:
    """The program for weights that are restored. It holds none of the constants that they were made from."""
    stages = (
        replace(stage, body=without_preparation(stage.body)) if isinstance(stage, LoopStage) else stage
        for stage in program.stages
    )
    return replace(program, preparation=(), stages=tuple(stages))


def _run_on_host(stage: HostStage, registers: list[Any], bindings: dict[Symbol, int]) -> Array:
    operands = [registers[register] for register in stage.inputs]
    return run_reference(stage.primitive, operands, stage.attributes, bindings, stage.origin)


def run_preparation(
    program: Program, weights: Iterable[Array], ready: Mapping[int, Array] | None = None
) -> list[Any]:
    """Return the registers, with the prepared ones filled. Those that are `ready` are not made again.

    It loads no code, so any target's program will do.
    """
    registers: list[Any] = [None] * program.register_count
    for register, weight in enumerate(weights, len(program.inputs)):
        registers[register] = dense(weight) if register in program.prepared else weight
    for register, array in (ready or {}).items():
        registers[register] = array
    needed = {register for register in program.prepared if registers[register] is None}
    for stage in reversed(program.preparation):
        if stage.output in needed:
            needed.update(register for register in stage.inputs if registers[register] is None)
    made = {
        register: (tuple(expressions.evaluate(size, {}) for size in shape), dtype.numpy)
        for register, (shape, dtype) in program.prepared.items()
        if registers[register] is None and dtype is not dtypes.string
    }
    # A weight that nobody else holds goes once it is packed, so the two forms need not fit side by side.
    source_bytes = sum(array.nbytes for array in registers if array is not None)
    homes = dict(zip(made, aligned_arrays(list(made.values()), reused=source_bytes)))
    for stage in program.preparation:
        if stage.output not in needed:
            pass
        elif stage.output in homes and stage.primitive is primitives.copy:
            registers[stage.output] = registers[stage.inputs[0]]  # It is about to be copied anyway.
        else:
            registers[stage.output] = _run_on_host(stage, registers, {})
        if stage.output in homes:
            check_memory(homes[stage.output].nbytes, "a packed weight")
            np.copyto(homes[stage.output], registers[stage.output])
            registers[stage.output] = homes[stage.output]
        for register in stage.frees:
            registers[register] = None
    return registers


class Executable:
    """A loaded program. Any number of threads may run it at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        #: The values of the symbols for inputs of these shapes, or None if the program is not for them.
        self.bind = functools.lru_cache(REMEMBERED_SHAPES)(functools.partial(bind_sizes, program))
        self._functions = {
            number: NativeFunction(stage.code, len(stage.inputs), len(stage.prepared))
            for number, stage in enumerate(program.stages)
            if isinstance(stage, NativeStage)
        }
        self._bodies = {
            number: Executable(stage.body)
            for number, stage in enumerate(program.stages)
            if isinstance(stage, LoopStage)
        }

    def prepare(self, weights: Iterable[Array], ready: Mapping[int, Array] | None = None) -> Prepared:
        program, registers = self.program, run_preparation(self.program, weights, ready)
        bodies = {
            number: self._bodies[number].prepare([registers[register] for register in stage.prepared])
            for number, stage in enumerate(program.stages)
            if isinstance(stage, LoopStage)
        }
        return self._with_contexts(registers, bodies)

    def contents(self, prepared: Prepared) -> Iterator[Array]:
        """All that runs read of the prepared weights. Each is flat bytes, or an array of objects."""
        for register in self._weights_read():
            array = prepared.registers[register]
            yield array if array.dtype == object else array.reshape(-1).view(np.uint8)
        for number, body in self._bodies.items():
            yield from body.contents(prepared.bodies[number])

    def restore(self, contents: Iterator[Array]) -> Prepared:
        """The reverse of `contents`. It copies nothing."""
        registers: list[Any] = [None] * self.program.register_count
        # Generated code needs only an address, and some dtypes are slow to import.
        typed = {register for stage in self.program.stages for register in stage.inputs}
        for register, array in zip(self._weights_read(), contents):
            if register in typed and array.dtype != object:
                shape, dtype = self.program.prepared[register]
                array = array.view(dtype.numpy).reshape([expressions.evaluate(size, {}) for size in shape])
            registers[register] = array
        return self._with_contexts(
            registers, {number: body.restore(contents) for number, body in self._bodies.items()}
        )

    def _weights_read(self) -> list[int]:
        """A loop's own weights are not among these registers: its body has prepared what it needs of them."""
        stages = self.program.stages
        read = {register for stage in stages for register in stage.inputs}
        read.update(*(stage.prepared for stage in stages if isinstance(stage, NativeStage)))
        return [register for register in self.program.prepared if register in read]

    def _with_contexts(self, registers: list[Any], bodies: dict[int, Prepared]) -> Prepared:
        contexts = {
            number: self._functions[number].blank_context(
                [registers[register] for register in stage.prepared]
            )
            for number, stage in enumerate(self.program.stages)
            if isinstance(stage, NativeStage)
        }
        return Prepared(registers, contexts, bodies)

    def run(
        self, prepared: Prepared, bindings: dict[Symbol, int], inputs: Sequence[Array], pool: Pool
    ) -> list[Array] | None:
        """The outputs, or None if a guard on a size that depends on data has failed."""
        registers = prepared.registers.copy()
        registers[: len(inputs)] = inputs
        for number, stage in enumerate(self.program.stages):
            if isinstance(stage, NativeStage):
                sizes = tuple([bindings[symbol] for symbol in stage.code.symbols])
                operands = [registers[register] for register in stage.inputs]
                results = self._functions[number](prepared.contexts[number], sizes, operands, pool)
                for register, result in zip(stage.outputs, results):
                    registers[register] = result
            elif isinstance(stage, LoopStage):
                steps = functools.partial(
                    self._bodies[number]._steps, prepared.bodies[number], bindings, pool
                )
                operands = [registers[register] for register in stage.inputs]
                registers[stage.output] = bundled(timed(run_loop, stage, operands, bindings, steps))
            elif stage.primitive is primitives.read_size:
                size = int(registers[stage.inputs[0]])
                bindings = {**bindings, stage.attributes["symbol"]: size}
                if size < 0 or not all(guard.holds(bindings) for guard in stage.guards):
                    return None
            else:
                check_memory(expressions.evaluate(stage.byte_count, bindings), "a tensor")
                registers[stage.output] = timed(_run_on_host, stage, registers, bindings)
            for register in stage.frees:
                registers[register] = None
        return [registers[register] for register in self.program.outputs]

    def _steps(
        self,
        prepared: Prepared,
        bindings: dict[Symbol, int],
        pool: Pool,
        inputs: Sequence[Array],
        stacks: Sequence[Array],
        count: int,
        condition: Array | None,
    ) -> int:
        """Run as the body of a loop: in one native call, if the body is all generated code."""
        stage, *others = self.program.stages
        if isinstance(stage, NativeStage) and not others and current_timeline() is None:
            sizes = tuple(bindings[symbol] for symbol in stage.code.symbols)
            operands = [inputs[register] for register in stage.inputs]
            outputs = [stacks[self.program.outputs.index(register)] for register in stage.outputs]
            return self._functions[0].repeat(
                prepared.contexts[0], sizes, operands, outputs, count, condition, pool
            )
        for step in range(count):
            if condition is not None and not condition:
                return step
            for stack, result in zip(stacks, self.run(prepared, bindings, inputs, pool) or ()):
                stack[step] = result
        return count
