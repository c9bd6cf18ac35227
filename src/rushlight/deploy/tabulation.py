"""From a compiled program to a library's tables and weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from rushlight.compiler.buffers import bytes_of
from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.errors import UnsupportedError
from rushlight.core.expressions import Symbol
from rushlight.core.graph import TensorLayout
from rushlight.deploy import messages
from rushlight.deploy.bounds import Bounds
from rushlight.deploy.formulas import Formulas
from rushlight.deploy.tables import NONE, BufferRow, LibraryTables, Port, SymbolRow
from rushlight.deploy.tracing import TracedModel
from rushlight.deploy.weights import WeightsFile
from rushlight.functions.randomness.generator import default_generator
from rushlight.kernels.context import Slot
from rushlight.kernels.frame import THREADS
from rushlight.kernels.target import Target
from rushlight.runtime import steps
from rushlight.runtime.preparation import run_preparation
from rushlight.runtime.program import Program

#: As in rushlight.h.
MAX_RANK = 16
DTYPES = frozenset(
    {dtypes.bool, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64}
    | {dtype for dtype in dtypes.BY_NAME.values() if dtype.is_integer and dtype.bits >= 8}
)


def tabulate(
    name: str, target: Target, model: TracedModel, program: Program, bounds: Bounds
) -> tuple[LibraryTables, WeightsFile]:
    _refuse_host_work(program)
    _require_bounds(model, program, bounds)
    code, formulas, weights = program.code, Formulas([THREADS, *bounds.names]), WeightsFile()
    arguments = zip(model.input_names, program.inputs)
    results = zip(model.output_names, (layout for _, layout in program.outputs))
    inputs = [_port("input", *pair, bounds, formulas) for pair in arguments]
    outputs = [_port("output", *pair, bounds, formulas) for pair in results]
    buffers = list(_buffers(model, program, formulas, weights))
    stage_bytes = formulas.largest([0, *code.arena.sizes], ALIGNMENT)

    # A symbol that the driver never reads gets a slot after the driver's own, for the messages.
    slots: dict[Symbol, int] = {THREADS: Slot.THREADS.value, **code.context.symbol_slots()}
    unread = [symbol for symbol in formulas.symbols if symbol not in slots]
    slots |= zip(unread, itertools.count(code.slot_count))
    symbols = [
        SymbolRow(formulas.of(bounds.formulas[x]) if x in bounds.formulas else NONE, slots[x])
        for x in formulas.symbols
    ]
    launches = [checks for stage in code.stages for checks in stage.checks]
    states = enumerate(model.recording.state, len(inputs))
    tables = LibraryTables(
        name=name,
        target=target,
        object_code=code.object_code,
        inputs=inputs,
        outputs=outputs,
        formulas=list(formulas.rows),
        symbols=symbols,
        buffers=buffers,
        first_block=program.buffers.first_block,
        first_address=code.context.first_address,
        first_capacity=code.context.first_capacity,
        slot_count=code.slot_count + len(unread),
        stage_bytes=stage_bytes,
        generator=next((place for place, tensor in states if tensor is default_generator._state), NONE),
        weights_size=weights.size,
        stops=messages.stop_messages(program, bounds, slots),
        checks=[x.message + messages.place_text(x.origin) for checks in launches for x in checks],
        first_checks=list(itertools.accumulate(map(len, launches), initial=0)),
        assumptions=messages.assumptions(program, bounds),
        labels=dict(sorted(model.labels.items())),
    )
    return tables, weights


def _refuse_host_work(program: Program) -> None:
    if lines := dict.fromkeys(f"\n  {x.name}{messages.place_text(x.origin)}" for x in program.operations):
        raise UnsupportedError(
            f"a library has no Python, which these operations need:{''.join(lines)}\n"
            "End the model before them, and do the rest in the program that calls the library. "
            "`onnx.utils.extract_model` cuts an ONNX file at the values that you name"
        )


def _require_bounds(model: TracedModel, program: Program, bounds: Bounds) -> None:
    """Refuse a program unless the bounds limit all its memory and offsets."""
    stages, loops = program.code.stages, (x for x in steps.walk(program.steps) if isinstance(x, steps.Loop))
    shapes = [
        *((shape, f'input "{name}"') for name, (shape, _) in zip(model.input_names, program.inputs)),
        *((shape, f'output "{name}"') for name, (_, (shape, _)) in zip(model.output_names, program.outputs)),
        *((loop.stacked_shape(stack), loop.origin) for loop in loops for stack in loop.stacks),
        *(pair for stage in stages for pair in stage.shapes),
    ]
    working_bytes = (size for stage in stages for size in (sum(stage.part_bytes), stage.scratch_bytes))
    bounds.require(shapes, [*working_bytes, *(x for block in program.buffers.blocks for x in block.sizes)])


def _port(role: str, name: str, layout: TensorLayout, bounds: Bounds, formulas: Formulas) -> Port:
    shape, dtype = layout
    if dtype not in DTYPES or len(shape) > MAX_RANK:
        raise UnsupportedError(
            f'{role} "{name}" is {dtype.name} of rank {len(shape)}, and a library has only '
            f"bools, integers of 8 bits or more and floats of 16 or more, up to rank {MAX_RANK}"
        )
    lone = {symbol.expression: name for symbol, name in bounds.names.items()}
    return Port(
        name,
        dtype,
        tuple(map(formulas.of, shape)),
        tuple(int(max(bounds.reach(size)[1], 0)) for size in shape),
        tuple(None if isinstance(x, int) else lone.get(x) or str(bounds.as_named(x)) for x in shape),
    )


def _buffers(
    model: TracedModel, program: Program, formulas: Formulas, weights: WeightsFile
) -> Iterator[BufferRow]:
    """Yield the buffers that the host binds, in the order of `BufferPlan`, and store those of the file."""
    recording, plan = model.recording, program.buffers
    for number, layout in enumerate(program.inputs[: len(model.input_names)]):
        yield BufferRow("input", formulas.of(bytes_of(layout)), number)
    for tensor in recording.state:
        array = np.zeros_like(tensor._data) if tensor is default_generator._state else tensor._data
        yield BufferRow("state", formulas.of(array.nbytes), weights.store(array))
    for array in run_preparation(program, (tensor._data for tensor in recording.weights)).values():
        yield BufferRow("weight", formulas.of(array.nbytes), weights.store(array))
    # An output shares its block with nothing, so the caller's tensor serves as that block.
    outputs = {
        plan.buffer_of[register]: BufferRow("output", formulas.of(bytes_of(layout)), number)
        for number, (register, layout) in enumerate(program.outputs)
    }
    yield from map(outputs.__getitem__, range(plan.first_output, plan.first_block))
    for buffer, block in enumerate(plan.blocks, plan.first_block):
        yield outputs.get(buffer) or BufferRow("block", formulas.largest([0, *block.sizes], ALIGNMENT))
