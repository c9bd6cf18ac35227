"""Running a program over CuPy arrays. Between stages, a tensor stays on whichever side made it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, expressions, gpu
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import DType
from rushlight.core.errors import TerminatedError
from rushlight.core.expressions import Symbol
from rushlight.primitives import control
from rushlight.primitives.evaluation import run_reference
from rushlight.runtime.cancellation import current_cancellation
from rushlight.runtime.executable import bind_sizes
from rushlight.runtime.gpu.function import GpuFunction, LoadedCode, placed
from rushlight.runtime.native import REMEMBERED_SHAPES
from rushlight.runtime.program import HostStage, LoopStage, NativeStage, Program


@dataclass(frozen=True)
class GpuPrepared:
    """The weights as the stages want them, and the graphs that have been captured over those."""

    registers: list[Any]
    #: By the number of the stage.
    functions: dict[int, GpuFunction]
    bodies: dict[int, GpuPrepared]


def _run_on_host(stage: HostStage, registers: list[Any], bindings: dict[Symbol, int]) -> Any:
    operands = [registers[register] for register in stage.inputs]
    is_view = stage.primitive in (primitives.reshape, primitives.permute) and gpu.has_kernels(
        operands[0].dtype
    )
    if is_view or stage.primitive in (control.unbundle, control.bundled_shape):
        # These read no element, so the array need not leave the GPU.
        attributes = expressions.map_sizes(
            stage.attributes, lambda size: expressions.evaluate(size, bindings)
        )
        return stage.primitive.reference(*operands, **attributes)
    check_memory(expressions.evaluate(stage.byte_count, bindings), "a tensor")
    arrays = [gpu.download(operand) for operand in operands]
    result = run_reference(stage.primitive, arrays, stage.attributes, bindings, stage.origin)
    if stage.primitive is primitives.assign and arrays[0] is not operands[0]:
        gpu.copy_into(operands[0], arrays[0])
    return result


def _empty(shape: tuple[int, ...], dtype: DType) -> Any:
    return np.empty(shape, dtype.numpy) if dtype is dtypes.string else gpu.empty(shape, dtype.numpy)


class GpuExecutable:
    """A program for the GPU, with the interface of `Executable`. Any number of threads may run it at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        #: The values of the symbols for inputs of these shapes, or None if the program is not for them.
        self.bind = functools.lru_cache(REMEMBERED_SHAPES)(functools.partial(bind_sizes, program))
        self._loaded: dict[int, LoadedCode] = {}
        self._bodies = {
            number: GpuExecutable(stage.body)
            for number, stage in enumerate(program.stages)
            if isinstance(stage, LoopStage)
        }

    def prepare(self, weights: Sequence[Any], ready: Mapping[int, Any] | None = None) -> GpuPrepared:
        """A weight that is only reshaped or transposed stays where it is. Other work is the host's."""
        program = self.program
        registers: list[Any] = [None] * program.register_count
        registers[len(program.inputs) : len(program.inputs) + len(weights)] = weights
        prepared = GpuPrepared(registers, {}, {})
        with gpu.errors:
            for step in program.preparation:
                is_ready = ready is not None and step.output in ready
                registers[step.output] = ready[step.output] if is_ready else _run_on_host(step, registers, {})  # type: ignore[index]
                for register in step.frees:
                    registers[register] = None
            for number, stage in enumerate(program.stages):
                if isinstance(stage, NativeStage):
                    if number not in self._loaded:
                        self._loaded[number] = LoadedCode(stage.code)
                    for register in stage.prepared:
                        registers[register] = placed(registers[register])
                    arrays = [registers[register] for register in stage.prepared]
                    prepared.functions[number] = GpuFunction(self._loaded[number], len(stage.inputs), arrays)
                elif isinstance(stage, LoopStage):
                    arrays = [registers[register] for register in stage.prepared]
                    prepared.bodies[number] = self._bodies[number].prepare(arrays)
            gpu.cupy().cuda.get_current_stream().synchronize()  # Runs may come on other streams.
        return prepared

    def run(
        self, prepared: GpuPrepared, bindings: dict[Symbol, int], inputs: Sequence[Any], pool: object = None
    ) -> list[Any] | None:
        """The outputs, or None if a guard on a size that depends on data has failed."""
        registers = prepared.registers.copy()
        registers[: len(inputs)] = inputs
        cancellation = current_cancellation()
        with gpu.errors:
            for number, stage in enumerate(self.program.stages):
                # A graph cannot be stopped once it is launched, but a loop can between its steps.
                if cancellation is not None and cancellation.is_requested:
                    raise TerminatedError("the run was terminated before its end")
                operands = [registers[register] for register in stage.inputs]
                if isinstance(stage, NativeStage):
                    sizes = tuple([bindings[symbol] for symbol in stage.code.symbols])
                    for register, result in zip(stage.outputs, prepared.functions[number](sizes, operands)):
                        registers[register] = result
                elif isinstance(stage, LoopStage):
                    registers[stage.output] = bundle = np.empty((), object)
                    bundle[()] = self._bodies[number]._repeat(
                        stage, prepared.bodies[number], bindings, operands
                    )
                elif stage.primitive is primitives.read_size:
                    size = int(gpu.download(operands[0]))
                    bindings = {**bindings, stage.attributes["symbol"]: size}
                    if size < 0 or not all(guard.holds(bindings) for guard in stage.guards):
                        return None
                else:
                    registers[stage.output] = _run_on_host(stage, registers, bindings)
                for register in stage.frees:
                    registers[register] = None
            return [gpu.dense(registers[register]) for register in self.program.outputs]

    def _repeat(
        self, stage: LoopStage, prepared: GpuPrepared, bindings: dict[Symbol, int], operands: Sequence[Any]
    ) -> tuple[Any, ...]:
        """Run as the body of a loop, which updates the states in place. Give those, and then the stacks."""
        states = [_empty(x.shape, dtypes.from_numpy(x.dtype)) for x in operands[: stage.state_count]]
        for state, operand in zip(states, operands):
            gpu.copy_into(state, operand)
        inputs = [*states, *map(gpu.dense, operands[stage.state_count :])]
        steps: list[list[Any]] = []
        for _ in range(expressions.evaluate(stage.count, bindings)):
            if stage.conditional and not gpu.download(states[1]):
                break
            if results := self.run(prepared, bindings, inputs):
                steps.append(results)
        stacks = [
            _empty((len(steps), *(expressions.evaluate(size, bindings) for size in shape)), dtype)
            for shape, dtype in stage.stacked
        ]
        for step, results in enumerate(steps):
            for stack, result in zip(stacks, results):
                gpu.copy_into(stack[step, ...], result)
        return (*states, *stacks)
