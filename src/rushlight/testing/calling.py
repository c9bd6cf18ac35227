"""Calling the operation under test, so that one call leaves no trace on the next."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from rushlight.core.devices import CPU, Device
from rushlight.core.dtypes import Array
from rushlight.functions.randomness.generator import get_rng_state, set_rng_state
from rushlight.nn.module import Module
from rushlight.tensors import tensor
from rushlight.tensors.tensor import Tensor

Operation: TypeAlias = Callable[..., Any]
Inputs: TypeAlias = Sequence[Tensor | Array | None]


def array_of(value: Any) -> Array:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def arrays_of(inputs: Inputs) -> list[Array | None]:
    """Copies with the same order of axes in memory. None stands for an optional input that is left out."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"inputs is a list of arrays or tensors, not {type(inputs).__name__}")
    return [None if value is None else array_of(value).copy("K") for value in inputs]


def tensors_of(inputs: Inputs, device: Device = CPU) -> list[Tensor | None]:
    return [None if array is None else tensor.placed(array, device) for array in arrays_of(inputs)]


def placed(op: Operation, device: Device) -> Operation:
    """A module's weights must be where its inputs are, and a call may change its buffers."""
    return copy.deepcopy(op).to(device) if isinstance(op, Module) else op


def outputs_of(result: Any) -> list[Any]:
    """The leaves of nested tuples, lists and mappings."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in outputs_of(item)]
    return [] if result is None else [result]


@contextmanager
def repeatable() -> Iterator[None]:
    """Put the default generator back, so that the next call draws the same numbers."""
    before = get_rng_state()
    try:
        yield
    finally:
        set_rng_state(before)
