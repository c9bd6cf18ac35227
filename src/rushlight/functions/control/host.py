"""Operations that no composition can express, which run as NumPy code between a program's stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from rushlight.core import sizes
from rushlight.core.devices import CPU
from rushlight.core.dtypes import Array, DType
from rushlight.core.graph import Binding
from rushlight.core.sizes import Size
from rushlight.functions.control.regions import record_tuple
from rushlight.primitives import control
from rushlight.primitives.evaluation import QUIET
from rushlight.tensors.scopes import AbandonRegion
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor, placed

#: A result's shape and dtype. None stands for a size that depends on data.
ResultType = tuple[Sequence["Size | None"], DType]


def call_on_host(
    name: str,
    function: Callable[..., Sequence[Array]],
    tensors: Sequence[Tensor],
    types: Sequence[ResultType],
) -> list[Tensor]:
    """Apply a pure function of NumPy arrays. It has no gradient, and `explain` lists it by this name."""
    trace, device = (
        state.trace,
        next((tensor._device for tensor in tensors if tensor._device is not CPU), CPU),
    )
    finds_sizes = any(size is None for shape, _ in types for size in shape)
    if trace is None or (finds_sizes and not trace.has_examples):
        if trace is not None and trace.scope is not None:
            raise AbandonRegion
        arrays = QUIET.copy().run(function, *[tensor._values() for tensor in tensors])
        return [placed(np.array(array, dtype.numpy), device) for array, (_, dtype) in zip(arrays, types)]
    binds: list[Binding] = [
        (trace.new_size(), position, axis)
        for position, (shape, _) in enumerate(types)
        for axis, size in enumerate(shape)
        if size is None
    ]
    found = iter([symbol.expression for symbol, _, _ in binds])
    results = tuple(
        (tuple(next(found) if size is None else sizes.expression_of(size) for size in shape), dtype)
        for shape, dtype in types
    )
    operands = [value.node for value in trace.values_of(tensors)]
    attributes = {"name": name, "function": function, "results": results, "binds": tuple(binds)}
    made = record_tuple(trace, control.host_call, operands, attributes, [device] * len(types))
    trace.end_operation()
    return made
