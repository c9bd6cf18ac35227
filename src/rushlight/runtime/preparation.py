"""Running a program's work on its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, expressions
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array
from rushlight.primitives.evaluation import run_reference
from rushlight.runtime.memory import aligned_arrays, dense
from rushlight.runtime.program import Preparing, Program


def _layout(program: Program, number: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
    shape, dtype = program.prepared[number]
    return tuple(expressions.evaluate(size, {}) for size in shape), dtype.numpy


def run_preparation(
    program: Program, weights: Iterable[Array], ready: Mapping[int, Array] | None = None
) -> dict[int, Array]:
    """Return the prepared values by their numbers. Those that are `ready` are not made again.

    It loads no code, so any target's program will do. A ready value may be given as its flat bytes.
    """
    values: dict[int, Any] = {n: dense(x) if n in program.prepared else x for n, x in enumerate(weights)}
    for number, array in (ready or {}).items():
        if array.dtype == np.uint8:
            shape, dtype = _layout(program, number)
            array = array.view(dtype).reshape(shape)
        values[number] = array
    made = {
        number: _layout(program, number)
        for number, (_, dtype) in program.prepared.items()
        if number not in values and dtype is not dtypes.string
    }
    # A weight that nobody else holds goes once it is packed, so the two forms need not fit side by side.
    source_bytes = sum(array.nbytes for array in values.values())
    homes = dict(zip(made, aligned_arrays(list(made.values()), reused=source_bytes)))

    def compute(step: Preparing, operands: list[Any]) -> Any:
        if step.output in homes and step.primitive is primitives.concatenate:
            check_memory(homes[step.output].nbytes, "a packed weight")
            return np.concatenate(operands, step.attributes["axis"], out=homes[step.output])
        if step.output in homes and step.primitive is primitives.copy:
            value = operands[0]  # It is about to be copied anyway.
        elif step.primitive is primitives.bitcast:  # Nothing here is written, so a view will do.
            value = operands[0].view(step.attributes["dtype"].numpy)
        else:
            value = run_reference(step.primitive, operands, step.attributes, {}, step.origin)
        if step.output not in homes:
            return value
        check_memory(homes[step.output].nbytes, "a packed weight")
        np.copyto(homes[step.output], value)
        return homes[step.output]

    return complete(program, values, compute)


def complete(
    program: Program, values: dict[int, Any], compute: Callable[[Preparing, list[Any]], Any]
) -> dict[int, Any]:
    """Compute the prepared values that are missing, and return them all. `values` is used up."""
    needed = program.prepared.keys() - values.keys()
    for step in reversed(program.preparation):
        if step.output in needed:
            needed.update(number for number in step.inputs if number not in values)
    for step in program.preparation:
        if step.output in needed:
            values[step.output] = compute(step, [values[number] for number in step.inputs])
        for number in step.frees:
            values.pop(number, None)
    return {number: values[number] for number in program.prepared}
