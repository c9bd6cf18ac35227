"""From the samples that a user gives to the arguments of one call for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rushlight.core.devices import CPU
from rushlight.core.errors import InputError
from rushlight.onnx.module import OnnxModule
from rushlight.tensors.tensor import Tensor, wrap


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def calls_for(model: Any, samples: Any) -> list[Call]:
    """`samples` has one item for each call, or is one array or a mapping of arrays that hold them all."""
    shapes = _declared_shapes(model)
    if hasattr(samples, "shape"):
        return [Call((_own(x),), {}) for x in _parts("samples", samples, next(iter(shapes.values()), None))]
    if isinstance(samples, Mapping):
        return [Call((), {name: _own(x) for name, x in each.items()}) for each in _split(samples, shapes)]
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"samples must be a list of inputs, or arrays by name, got {type(samples).__name__}")
    return [
        Call((), {name: _own(x) for name, x in sample.items()})
        if isinstance(sample, Mapping)
        else Call(tuple(map(_own, sample if isinstance(sample, tuple | list) else (sample,))), {})
        for sample in samples
    ]


def _own(value: Any) -> Any:
    """Return an array as a tensor. It is a copy, since a loader may fill the same memory again."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    return wrap(np.array(value), CPU) if hasattr(value, "__array__") else value


def _declared_shapes(model: Any) -> dict[str, Any]:
    if isinstance(model, OnnxModule):
        return {value.name: value.shape for value in (*model._inputs.required, *model._inputs.overridable)}
    examples = model._example_inputs() if hasattr(model, "_example_inputs") else {}
    return {name: tuple(x.shape) for name, x in examples.items() if isinstance(x, Tensor)}


def _split(arrays: Mapping[str, Any], shapes: Mapping[str, Any]) -> list[dict[str, Any]]:
    """An input that has only one value has it in every sample."""
    parts = {name: _parts(f'"{name}"', array, shapes.get(name)) for name, array in arrays.items()}
    counts = {name: len(found) for name, found in parts.items() if len(found) != 1}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f'"{name}" has {count}' for name, count in counts.items())
        raise InputError(f"the inputs have different numbers of samples: {listed}")
    count = next(iter(counts.values()), 1)
    return [{name: found[n % len(found)] for name, found in parts.items()} for n in range(count)]


def _parts(what: str, array: Any, declared: Any) -> list[Any]:
    """Cut along the first axis: into whole inputs if it is a further one, and else into batches."""
    array = array if hasattr(array, "shape") else np.asarray(array)
    if declared is not None and array.ndim == len(declared) + 1:
        return [array[number, ...] for number in range(len(array))]
    if not array.ndim or (declared is not None and array.ndim != len(declared)):
        return [array]
    size = max(declared[0], 1) if declared and isinstance(declared[0], int) else 1
    if len(array) % size:
        raise InputError(f"{what} has {len(array)} rows, and the model takes {size} at a time")
    return [array[start : start + size] for start in range(0, len(array), size)]
