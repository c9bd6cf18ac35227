"""Running a program over CuPy arrays. Between stages, a tensor stays on whichever side made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import expressions, gpu
from rushlight.core.errors import TerminatedError
from rushlight.core.expressions import Symbol
from rushlight.kernels.context import HEADER_SLOTS, Slot, Status
from rushlight.primitives.evaluation import run_reference
from rushlight.runtime import steps
from rushlight.runtime.cancellation import current_cancellation
from rushlight.runtime.driver import Driver, binder
from rushlight.runtime.gpu.function import GpuFunction, LoadedCode, placed
from rushlight.runtime.gpu.requests import EndLoop, EndStep, Fetch
from rushlight.runtime.preparation import complete
from rushlight.runtime.program import Preparing, Program


@dataclass(frozen=True)
class GpuPrepared:
    """The weights as the stages want them, and the graphs that have been captured over those."""

    arrays: Sequence[Any]
    #: By the number of the stage.
    functions: dict[int, GpuFunction]


def _prepare(step: Preparing, operands: list[Any]) -> Any:
    """Compute one value. A weight that is only reshaped or transposed stays where it is."""
    if step.primitive in (primitives.reshape, primitives.permute) and gpu.has_kernels(operands[0].dtype):
        return step.primitive.reference(*operands, **step.attributes)
    arrays = [x if isinstance(x, tuple) else gpu.download(x) for x in operands]
    return run_reference(step.primitive, arrays, step.attributes, {}, step.origin)


def _stages(program: Program) -> Iterator[tuple[steps.Stage, list[int]]]:
    """Yield each stage, with the places of its weights among the packed ones."""
    for step in steps.walk(program.steps):
        if isinstance(step, steps.Stage):
            yield (
                step,
                [program.buffers.buffer_of[register] - len(program.inputs) for register in step.weights],
            )


class GpuExecutable:
    """A program for the GPU, with the interface of `Executable`. Any number of threads may run it at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.bind = binder(program)
        self._driver = Driver(program.code)
        self._loaded: dict[int, LoadedCode] = {}

    @staticmethod
    def pack(program: Program, weights: Iterable[Any], ready: Mapping[int, Any]) -> dict[int, Any]:
        """Do as `run_preparation` does, and move to the GPU what its kernels read."""
        numbers = list(program.prepared)
        with gpu.errors:
            values = complete(program, {**dict(enumerate(weights)), **ready}, _prepare)
            for number in (numbers[place] for _, places in _stages(program) for place in places):
                values[number] = placed(values[number])
        return values

    def prepare(self, arrays: Sequence[Any]) -> GpuPrepared:
        functions = {}
        with gpu.errors:
            for stage, places in _stages(self.program):
                if stage.number not in self._loaded:
                    self._loaded[stage.number] = LoadedCode(self.program.code.stages[stage.number])
                # A weight is still on the host if the program that packed it reads it there.
                own = [placed(arrays[place]) for place in places]
                functions[stage.number] = GpuFunction(self._loaded[stage.number], len(stage.inputs), own)
            gpu.cupy().cuda.get_current_stream().synchronize()  # Runs may come on other streams.
        return GpuPrepared(arrays, functions)

    def run(
        self, prepared: GpuPrepared, bindings: dict[Symbol, int], inputs: Sequence[Any], pool: object = None
    ) -> list[Any] | None:
        """Return the outputs, or None if a guard that only the driver can check has failed."""
        driver, cancellation = self._driver, current_cancellation()
        context, given = driver.context_type(), [bindings[symbol] for symbol in driver.given_symbols]
        context[HEADER_SLOTS : HEADER_SLOTS + len(given)] = [*given]
        call = _Call(self.program, driver, prepared, context, inputs)
        with gpu.errors:
            driver.run(context)
            while context[Slot.STATUS] == Status.NEEDS_HOST:
                # A graph cannot be stopped once it is launched, but a loop can between its steps.
                if cancellation is not None and cancellation.is_requested:
                    raise TerminatedError("the run was terminated before its end")
                call.serve(self.program.code.stops[context[Slot.CHECK]], driver.sizes(context, bindings))
                driver.run(context)
            if context[Slot.STATUS] == Status.GUARD_FAILED:
                return None
            return [gpu.dense(call[register]) for register, _ in self.program.outputs]


class _Call:
    """One run's tensors. Each buffer holds an array, which goes when the buffer is next written."""

    def __init__(
        self, program: Program, driver: Driver, prepared: GpuPrepared, context: Any, inputs: Sequence[Any]
    ) -> None:
        self._program, self._driver, self._functions, self._context = (
            program,
            driver,
            prepared.functions,
            context,
        )
        self._buffer_of = program.buffers.buffer_of
        self._arrays = dict(enumerate([*inputs, *prepared.arrays]))
        self._rows: dict[int, list[Any]] = defaultdict(list)

    def __getitem__(self, register: int) -> Any:
        return self._arrays[self._buffer_of[register]]

    def _set(self, registers: Sequence[int | None], arrays: Sequence[Any]) -> None:
        self._arrays.update((self._buffer_of[n], x) for n, x in zip(registers, arrays) if n is not None)

    def serve(self, request: object, sizes: dict[Symbol, int]) -> None:
        match request:
            case steps.Stage():
                own = tuple([sizes[symbol] for symbol in self._program.code.stages[request.number].symbols])
                operands = [self[register] for register in request.inputs]
                self._set(request.outputs, self._functions[request.number](own, operands))
            case steps.HostStep():
                self._compute(request, sizes)
            case Fetch():
                self._context[Slot.VALUE] = int(gpu.download(self[request.register]))
            case EndStep():
                for stack in request.stacks:
                    self._rows[stack.row].append(self[stack.row])
                self._set([state for state, _ in request.swaps], [self[x] for _, x in request.swaps])
            case EndLoop():
                self._set(
                    [x.whole for x in request.stacks], [self._stacked(x, sizes) for x in request.stacks]
                )

    def _compute(self, step: steps.HostStep, sizes: dict[Symbol, int]) -> None:
        operation, operands = self._program.operations[step.number], [self[x] for x in step.inputs]
        arrays = list(map(gpu.download, operands))
        results = self._driver.compute(operation, arrays, self._context, sizes)
        if operation.primitive is primitives.assign and arrays[0] is not operands[0]:
            gpu.copy_into(operands[0], arrays[0])
        self._set(step.outputs, [np.array(result) for result in results])  # A loop may update it in place.

    def _stacked(self, stack: steps.Stack, sizes: dict[Symbol, int]) -> Any:
        (shape, dtype), rows = stack.row_layout, self._rows.pop(stack.row, [])
        whole = gpu.empty((len(rows), *(expressions.evaluate(size, sizes) for size in shape)), dtype.numpy)
        for number, row in enumerate(rows):
            gpu.copy_into(whole[number, ...], row)
        return whole
