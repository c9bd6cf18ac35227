"""From a compiled program to a library's tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rushlight import primitives
from rushlight.compiler.analysis import is_host_work
from rushlight.core import dtypes, expressions
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import UnsupportedError
from rushlight.core.expressions import Index, Symbol
from rushlight.core.guards import Guard
from rushlight.deploy import plans
from rushlight.deploy.bounds import Bounds
from rushlight.deploy.formulas import Formulas
from rushlight.deploy.memory import Memory
from rushlight.deploy.plans import NONE, Plan, Port, SymbolRow
from rushlight.deploy.tracing import TracedModel
from rushlight.functions.randomness.generator import default_generator
from rushlight.kernels.context import HEADER_SLOTS
from rushlight.kernels.target import Target
from rushlight.primitives import control
from rushlight.runtime.executable import run_preparation
from rushlight.runtime.program import HostStage, LoopStage, NativeStage, Program

#: As in rushlight.h.
MAX_RANK = 16
DTYPES = frozenset(
    {dtypes.bool, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64}
    | {dtype for dtype in dtypes.BY_NAME.values() if dtype.is_integer and dtype.bits >= 8}
)


class _Held(NamedTuple):
    """A tensor, and the buffer that holds it."""

    buffer: int
    shape: tuple[Index, ...]


def make_plan(name: str, target: Target, model: TracedModel, program: Program, bounds: Bounds) -> Plan:
    if lines := dict.fromkeys(_host_operators(program)):
        raise UnsupportedError(
            f"a library has no Python, which these operations need:{''.join(lines)}\n"
            "End the model before them, and do the rest in the program that calls the library. "
            "`onnx.utils.extract_model` cuts an ONNX file at the values that you name"
        )
    planner = _Planner(Plan(name, target), bounds)
    planner.add_model(model, program)
    return planner.plan


def _host_operators(program: Program) -> Iterator[str]:
    for stage in program.stages:
        if isinstance(stage, LoopStage):
            yield from _host_operators(stage.body)
        elif not isinstance(stage, HostStage) or stage.primitive is primitives.nonzero:
            continue
        elif is_host_work(stage.primitive):
            yield f"\n  {stage.attributes.get('name', stage.primitive.name)}{_place(stage.origin)}"


def _place(origin: str | None) -> str:
    return f", in {origin}" if origin else ""


def _bytes(shape: Sequence[Index], dtype: DType) -> Index:
    return expressions.product(shape) * dtype.itemsize


class _Registers(dict[int, _Held]):
    """Those of one program. A prepared weight enters the file when a step first reads it."""

    def __init__(
        self, program: Program, weights: Iterable[Array], inputs: Iterable[_Held], memory: Memory
    ) -> None:
        super().__init__(enumerate(inputs))
        self.arrays = run_preparation(program, weights)
        self._memory = memory

    def __missing__(self, register: int) -> _Held:
        array = self.arrays[register]
        self[register] = _Held(self._memory.store(array), array.shape)
        return self[register]


class _Planner:
    def __init__(self, plan: Plan, bounds: Bounds) -> None:
        self.plan, self._bounds = plan, bounds
        self._formulas = Formulas(bounds.names)
        self._formula = self._formulas.of
        self._memory = Memory(plan, self._formulas)
        self._renamed = {symbol: Symbol(name).expression for symbol, name in bounds.names.items()}
        self._unread = dict.fromkeys(bounds.names)
        #: All that an offset depends on, and where.
        self._shapes: list[tuple[tuple[Index, ...], str | None]] = []
        self._working_bytes: list[Index] = []

    def add_model(self, model: TracedModel, program: Program) -> None:
        plan, recording, memory = self.plan, model.recording, self._memory
        arguments = program.inputs[: len(model.input_names)]
        inputs = [
            _Held(memory.add("input", _bytes(*layout), n), layout[0]) for n, layout in enumerate(arguments)
        ]
        for symbol in {
            symbol for held in inputs for size in held.shape for symbol in expressions.symbols_of(size)
        }:
            del self._unread[symbol]
        self._add_guards(program.guards, None)
        # The caller's inputs are constant, whatever the model does to them.
        inputs = [self._copied(held) if n in recording.written else held for n, held in enumerate(inputs)]
        for place, tensor in enumerate(recording.state, len(inputs)):
            is_generator = tensor is default_generator._state
            array = np.zeros_like(tensor._data) if is_generator else tensor._data
            is_state = is_generator or place in recording.written or place in model.carried
            inputs.append(_Held(memory.store(array, is_state=is_state), array.shape))
            plan.generator = inputs[-1].buffer if is_generator else plan.generator

        registers = _Registers(program, (tensor._data for tensor in recording.weights), inputs, memory)
        results = {register: n for n, register in enumerate(program.outputs[: len(model.output_names)])}
        self._add_stages(program, registers, results)
        for place, output in model.carried.items():
            self._add_copy(registers[program.outputs[output]].buffer, inputs[place].buffer)

        self._bounds.require(self._shapes, [*self._working_bytes, *memory.sizes])
        memory.share_blocks()
        plan.inputs += (
            self._port("input", name, *layout) for name, layout in zip(model.input_names, arguments)
        )
        for name, register, node in zip(model.output_names, results, recording.graph.outputs):
            plan.outputs.append(self._port("output", name, registers[register].shape, node.dtype))
        for symbol, name in self._bounds.names.items():
            bound = self._bounds.formulas.get(symbol)
            plan.symbols.append(SymbolRow(name, NONE if bound is None else self._formula(bound)))
        plan.formulas += self._formulas.rows

    def _port(self, role: str, name: str, shape: tuple[Index, ...], dtype: DType) -> Port:
        if dtype not in DTYPES or len(shape) > MAX_RANK:
            raise UnsupportedError(
                f'{role} "{name}" is {dtype.name} of rank {len(shape)}, and a library has only '
                f"bools, integers of 8 bits or more and floats of 16 or more, up to rank {MAX_RANK}"
            )
        self._bounds.require([(shape, f'{role} "{name}"')])
        lone = {symbol.expression: name for symbol, name in self._bounds.names.items()}
        return Port(
            name,
            dtype,
            tuple(map(self._formula, shape)),
            tuple(int(max(self._bounds.reach(size)[1], 0)) for size in shape),
            tuple(None if isinstance(x, int) else lone.get(x) or str(self._as_named(x)) for x in shape),
        )

    def _as_named(self, size: Index) -> Index:
        return expressions.substitute(size, self._renamed)

    def _text(self, text: str) -> int:
        self.plan.texts.append(text)
        return len(self.plan.texts) - 1

    def _add(self, step: plans.Step, *buffers: int) -> None:
        self.plan.steps.append(step)
        self._memory.use(*buffers)

    def _add_guards(self, guards: Iterable[Guard], origin: str | None) -> None:
        for guard in (guard for guard in guards if not self._bounds.prove(guard)):
            signs = guard.relation == "!=", guard.relation != "!=", guard.relation != "=="
            text = f"{replace(guard, difference=self._as_named(guard.difference))}{_place(origin)}"
            self._add(plans.CheckGuard(self._formula(guard.difference), *signs, self._text(text)))

    def _add_copy(self, source: int, destination: int) -> None:
        self._add(plans.Copy(source, destination, self.plan.buffers[source].bytes), source, destination)

    def _copied(self, held: _Held) -> _Held:
        copy = self._memory.add("temporary", self._memory.sizes[held.buffer])
        self._add_copy(held.buffer, copy)
        return _Held(copy, held.shape)

    def _add_stages(self, program: Program, registers: _Registers, results: Mapping[int, int]) -> None:
        """`results` are the registers that are the caller's outputs, with their numbers."""
        bundles: dict[int, dict[int, int]] = {}
        for stage in program.stages:
            if isinstance(stage, NativeStage):
                self._add_call(stage, registers, results)
            elif isinstance(stage, LoopStage):
                bundles[stage.output] = self._add_loop(stage, program, registers)
            elif stage.primitive is control.unbundle:
                buffer = bundles[stage.inputs[0]][stage.attributes["position"]]
                registers[stage.output] = _Held(buffer, stage.attributes["shape"])
            elif stage.primitive is primitives.nonzero:
                registers[stage.output] = self._add_nonzero(
                    registers[stage.inputs[0]], stage.attributes["count"]
                )
            else:
                assert stage.primitive is primitives.read_size
                source, symbol = registers[stage.inputs[0]].buffer, stage.attributes["symbol"]
                number, origin = self._formulas.symbols[symbol], self._bounds.origins[symbol]
                self._add(plans.ReadSize(source, number, self._text(_place(origin))), source)
                self._add_guards(stage.guards, origin)
                del self._unread[symbol]

    def _add_call(self, stage: NativeStage, registers: _Registers, results: Mapping[int, int]) -> None:
        plan, code = self.plan, stage.code
        for register, layout in zip(stage.outputs, code.outputs):
            number = results.get(register, NONE)
            buffer = self._memory.add("temporary" if number == NONE else "output", _bytes(*layout), number)
            registers[register] = _Held(buffer, layout[0])
        buffers = tuple(
            registers[register].buffer for register in (*stage.inputs, *stage.prepared, *stage.outputs)
        )
        if code.object_code not in plan.objects:
            plan.objects.append(code.object_code)
        first_checks = []
        for checks in code.checks:
            first_checks.append(len(plan.texts))
            plan.texts += (check.message + _place(check.origin) for check in checks)
        block_bytes = sum(code.block_bytes)
        self._shapes += code.shapes
        self._working_bytes += [block_bytes, code.scratch_bytes]
        slots = HEADER_SLOTS + len(code.symbols) + len(buffers) + len(code.block_bytes)
        plan.slot_count = max(plan.slot_count, slots)
        call = plans.Call(
            plan.objects.index(code.object_code),
            len(code.descriptions),
            self._formula(block_bytes),
            self._formula(code.scratch_bytes),
            tuple(self._formulas.symbols[symbol] for symbol in code.symbols),
            buffers,
            tuple(first_checks),
        )
        self._add(call, *buffers)

    def _add_nonzero(self, mask: _Held, count: Index) -> _Held:
        shape = count, len(mask.shape)
        rows = self._memory.add("temporary", _bytes(shape, dtypes.int64))
        sizes = tuple(map(self._formula, mask.shape))
        self._add(plans.NonZero(mask.buffer, rows, self._formula(count), sizes), mask.buffer, rows)
        return _Held(rows, shape)

    def _add_loop(self, stage: LoopStage, program: Program, registers: _Registers) -> dict[int, int]:
        """The buffers of its results, by their positions in the bundle."""
        operands = [registers[register] for register in stage.inputs]
        states = [self._copied(held) for held in operands[: stage.state_count]]
        weights = (registers.arrays[register] for register in stage.prepared)
        inner = _Registers(stage.body, weights, [*states, *operands[len(states) :]], self._memory)
        buffers, start = {position: held.buffer for position, held in enumerate(states)}, len(self.plan.steps)
        with self._memory.looping():
            self._memory.use(*buffers.values())
            self._add_stages(stage.body, inner, {})
            for reader in program.stages:
                if not isinstance(reader, HostStage) or reader.inputs != (stage.output,):
                    continue
                if (position := reader.attributes["position"]) not in buffers:
                    row = inner[stage.body.outputs[position - len(states)]].buffer
                    buffers[position] = self._add_stack(row, reader.attributes["shape"][0], reader.origin)
        condition = states[1].buffer if stage.conditional else NONE
        self.plan.steps.insert(
            start, plans.Loop(self._formula(stage.count), condition, len(self.plan.steps) - start)
        )
        return buffers

    def _add_stack(self, row: int, rows: Index, origin: str | None) -> int:
        """If a condition ends the loop, its rows are counted only afterwards, so their bound stands in."""
        self._shapes.append(((rows,), origin))
        for symbol in reversed(self._unread):
            rows = expressions.substitute(rows, {symbol: self._bounds.formulas.get(symbol, 0)})
        stack = self._memory.add("temporary", rows * self._memory.sizes[row])
        place = self._text(_place(origin))
        self._add(
            plans.Stack(row, stack, self.plan.buffers[row].bytes, self._formula(rows), place), row, stack
        )
        return stack
