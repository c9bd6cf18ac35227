"""A plan's prelude: the work on its inputs' strings, done before its program starts.

The driver could ask the host for each of those operations, but that costs more than tokenising a sentence.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.core import expressions, guards
from rushlight.core.capacity import check_memory
from rushlight.core.dtypes import Array, DType
from rushlight.core.errors import RushlightError
from rushlight.core.expressions import Index, Symbol
from rushlight.core.guards import Guard
from rushlight.primitives import control
from rushlight.primitives.evaluation import sizes_of
from rushlight.runtime.driver import REMEMBERED_SHAPES
from rushlight.runtime.program import HostOperation
from rushlight.runtime.timeline import current_timeline


class Task(NamedTuple):
    """One operation. Values are numbered: the inputs, the constants, and then each task's results."""

    operation: HostOperation
    operands: tuple[int, ...]
    #: Whether its attributes have sizes that an earlier task finds.
    awaits_sizes: bool
    #: What must hold of the sizes that it finds.
    guards: tuple[Guard, ...]


class Prelude(NamedTuple):
    #: The inputs' shapes, and what must hold of their sizes.
    patterns: tuple[tuple[Index, ...], ...]
    guards: tuple[Guard, ...]
    constants: tuple[Array, ...]
    tasks: tuple[Task, ...]
    #: The values that the program takes as its last inputs.
    outputs: tuple[tuple[int, DType], ...]

    def bind(self, shapes: Sequence[Sequence[int]]) -> dict[Symbol, int] | None:
        return guards.bind(self.patterns, shapes, self.guards, {})


def _bound_function(operation: HostOperation, sizes: dict[Symbol, int]) -> Any:
    """Return the operation as a function from arrays to a sequence of them."""
    if operation.primitive is control.host_call:
        return operation.attributes["function"]
    attributes = expressions.map_sizes(operation.attributes, lambda size: expressions.evaluate(size, sizes))
    reference, dtype = operation.primitive.reference, operation.results[0][1].numpy
    return lambda *arrays: (np.asarray(reference(*arrays, **attributes), dtype),)


class LoadedPrelude:
    def __init__(self, prelude: Prelude) -> None:
        self._prelude = prelude
        self._needs_found_sizes = any(task.awaits_sizes or task.guards for task in prelude.tasks)
        self._bind = functools.lru_cache(REMEMBERED_SHAPES)(self._functions_for)

    def _functions_for(self, *shapes: Sequence[int]) -> tuple[dict[Symbol, int], list[Any]] | None:
        """Return the sizes for inputs of these shapes, and the function of each task that needs no others."""
        if (sizes := self._prelude.bind(shapes)) is None:
            return None
        tasks = self._prelude.tasks
        for shape, dtype in (layout for task in tasks for layout in task.operation.results):
            if isinstance(count := expressions.substitute(expressions.product(shape), sizes), int):
                check_memory(count * dtype.itemsize, "a tensor")
        return sizes, [None if x.awaits_sizes else _bound_function(x.operation, sizes) for x in tasks]

    def extend(self, inputs: list[Array]) -> bool:
        """Append the results to the inputs. Return False if the sizes are not those that it was made for."""
        if (bound := self._bind(*[array.shape for array in inputs])) is None:
            return False
        prelude, timeline = self._prelude, current_timeline()
        sizes, values = bound[0].copy(), [*inputs, *prelude.constants]
        for task, function in zip(prelude.tasks, bound[1]):
            function = function or _bound_function(task.operation, sizes)
            try:
                if timeline is None:
                    results = function(*map(values.__getitem__, task.operands))
                else:
                    with timeline.host_span(task.operation):
                        results = function(*map(values.__getitem__, task.operands))
            except RushlightError as error:
                error.locate(task.operation.origin)
                raise
            values += results
            if self._needs_found_sizes:
                sizes |= sizes_of(task.operation.attributes.get("binds", ()), results)
                if not all(guard.holds(sizes) for guard in task.guards):
                    return False
        for number, dtype in prelude.outputs:
            inputs.append(np.asarray(values[number], dtype.numpy))
        return True
