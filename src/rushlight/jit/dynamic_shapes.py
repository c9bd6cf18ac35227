"""Reading a call's arguments and `dynamic_shapes`, in one way for compiling, exporting and building."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rushlight.core import sizes
from rushlight.core.errors import InputError
from rushlight.tensors import structures
from rushlight.tensors.tensor import Tensor, wrap

AxisNames = Mapping[int, str | None] | Sequence[str | None] | None
DynamicShapes = Mapping[str, AxisNames] | Sequence[AxisNames] | None


def read_call(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: DynamicShapes
) -> tuple[Any, list[Tensor], list[dict[int, str]]]:
    """Return the structure of `(args, kwargs)`, the tensors in it, and their `declared_sizes`."""
    if bind_inputs := getattr(function, "_bind_inputs", None):
        args, kwargs = (), bind_inputs(args, kwargs)
    tensors: list[Tensor] = []
    structure = structures.flatten((args, kwargs), tensors)
    return structure, tensors, declared_sizes(function, dynamic_shapes, structure, tensors)


def declared_sizes(
    function: Callable[..., Any], dynamic_shapes: DynamicShapes, structure: Any, tensors: Sequence[Tensor]
) -> list[dict[int, str]]:
    """Return each tensor's axes that `dynamic_shapes` names, or else that a loaded model's file does."""
    names: list[dict[int, str]] = [{} for _ in tensors]
    if dynamic_shapes is None and not hasattr(function, "_declared_sizes"):
        return names
    # Stand-ins, since one tensor may be passed twice.
    marks = [wrap(tensor._data, tensor._device, tensor.dtype) for tensor in tensors]
    numbers = {id(mark): number for number, mark in enumerate(marks)}
    for argument, axes in _by_argument(
        function, dynamic_shapes, *structures.unflatten(structure, iter(marks))
    ):
        inside: list[Tensor] = []
        structures.flatten(argument, inside)
        for tensor in inside:
            for axis, name in axes.items() if isinstance(axes, Mapping) else enumerate(axes or ()):
                if name is not None:
                    names[numbers[id(tensor)]][sizes.normalise_axis(axis, tensor.ndim)] = str(name)
    return names


def _by_argument(
    function: Callable[..., Any], declared: DynamicShapes, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[Any, AxisNames]]:
    if declared is None:
        if callable(own := getattr(function, "_declared_sizes", {})):
            return own(kwargs)
        return [(kwargs[name], axes) for name, axes in own.items() if name in kwargs]
    named = dict(kwargs)
    if hasattr(function, "_bind_inputs"):
        args = tuple(kwargs.values())
    else:
        bound = inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs)
        named |= bound.arguments
        args = (*bound.args, *bound.kwargs.values())
    if isinstance(declared, Mapping):
        if unknown := [name for name in declared if name not in named]:
            raise InputError(f"dynamic_shapes names {unknown}, but the arguments given are {list(named)}")
        return [(named[name], axes) for name, axes in declared.items()]
    if len(declared) > len(args):
        raise InputError(f"dynamic_shapes has {len(declared)} entries, but there are {len(args)} arguments")
    return list(zip(args, declared))
