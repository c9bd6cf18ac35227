"""Where `compile`, export and `build` meet a PyTorch model. Whoever has one has imported PyTorch."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from rushlight.core import loading


def from_torch(
    model: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Any:
    """Return an `nn.Module` for a `torch.nn.Module`, an ExportedProgram or a .pt2 file.

    It has copies of the parameters and buffers, under the same names. A `torch.nn.Module` is exported on the
    example `args` and `kwargs`. Their sizes are fixed but for those in `dynamic_shapes`, which is as for
    `compile` or for `torch.export.export`.
    """
    return loading.pytorch("module").convert(model, args, kwargs, dynamic_shapes)


def is_torch_module(value: Any) -> bool:
    return _is_instance(value, "torch.nn", "Module")


def is_exported_program(value: Any) -> bool:
    """Return whether this is an ExportedProgram, or the path of a file of one."""
    is_path = isinstance(value, str | os.PathLike) and os.fsdecode(value).lower().endswith(".pt2")
    return is_path or _is_instance(value, "torch.export", "ExportedProgram")


def _is_instance(value: Any, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    # A program may have put Rushlight itself in `sys.modules` under those names.
    return kind is not None and kind.__module__.startswith("torch.") and isinstance(value, kind)


def ready_to_trace(
    model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> tuple[Any, tuple[Any, ...], Mapping[str, Any] | None, Any]:
    """Return these, with a PyTorch model converted. With no arguments, a converted one has its own."""
    if is_torch_module(model):
        model, args, kwargs, dynamic_shapes = from_torch(model, args, kwargs, dynamic_shapes), (), None, None
    elif is_exported_program(model):
        model = from_torch(model)
    if not args and not kwargs and hasattr(model, "_example_inputs"):
        kwargs = model._example_inputs()
    return model, args, kwargs, dynamic_shapes
