"""`from_torch`: a PyTorch model as one of our modules."""

from __future__ import annotations

import functools
import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn, Self

import torch
from torch.export import ExportedProgram

from rushlight.core import sizes
from rushlight.core.devices import Device
from rushlight.core.dtypes import DType
from rushlight.core.errors import ArgumentError, TracingError, UnsupportedError
from rushlight.functions.creation.factories import as_tensor
from rushlight.jit.compiled import original
from rushlight.nn.module import Module
from rushlight.pytorch.exported.exporter import Modes
from rushlight.pytorch.exported.members import Members, add_members, child
from rushlight.pytorch.exported.program import Program
from rushlight.pytorch.exported.pt2_files import read_pt2
from rushlight.pytorch.exported.slots import filled, is_array, with_leaves
from rushlight.pytorch.exported.sources import Source, Weight, read_module, read_program
from rushlight.tensors.observing import depend
from rushlight.tensors.state import state
from rushlight.tensors.tensor import Tensor

_TORCHSCRIPT = "from_torch cannot trace TorchScript: give it the Python module that the script was made from"


def convert(model: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> TorchModule:
    """Return the module for a `torch.nn.Module`, an ExportedProgram or a .pt2 file."""
    if state.trace is not None:
        raise TracingError("a model cannot be converted from inside a function that is being traced")
    args = args if isinstance(args, tuple) else (args,)
    model = original(model)
    if isinstance(model, torch.jit.ScriptModule):
        raise UnsupportedError(_TORCHSCRIPT)
    if isinstance(model, torch.nn.Module):
        model = model._modules.get("_orig_mod", model)  # What `torch.compile` was given.
        return TorchModule(*read_module(model, args, kwargs or {}, dynamic_shapes))
    if not isinstance(model, ExportedProgram | str | os.PathLike) and not hasattr(model, "readinto"):
        raise TypeError(
            f"from_torch takes a PyTorch module, an ExportedProgram or a file, got {type(model).__name__}"
        )
    if dynamic_shapes is not None:
        raise ArgumentError(
            "the program's sizes were settled when it was exported: give dynamic_shapes to torch.export"
        )
    parts = (model, model.example_inputs, []) if isinstance(model, ExportedProgram) else read_pt2(model)
    module = TorchModule(*read_program(*parts))
    if args or kwargs:
        module._checked_values(module._bind_inputs(args, kwargs or {}))
    return module


class TorchModule(Module):
    """Runs an exported graph through the tensor API, so it does all that any other module does."""

    # `forward` reports the submodules itself.
    _watched_attributes = ("_parameters", "_buffers", "_hooks", "training")

    def __init__(self, source: Source, weights: Sequence[Weight]) -> None:
        super().__init__()
        self._source = source
        #: By the submodules' modes, and by which dynamic sizes are 1.
        self._programs: dict[Any, Program] = {(tuple(source.modes.values()), ()): source.program}
        add_members(self, source.modes, weights)
        self._members = Members(self, source.modes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_members"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._members = Members(self, self._source.modes)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_modules", ()):
            self._watch_submodules()
        return super().__getattr__(name)

    def __getitem__(self, key: int | str) -> Any:
        self._watch_submodules()
        return child(self, key)

    def _watch_submodules(self) -> None:
        depend(
            functools.partial(operator.getitem, vars(self), "_modules"), "a model's submodules", follow=True
        )

    # Calling

    def _bind_inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = self._source.signature.bind(args, kwargs)
        return {name: x if isinstance(x, Tensor) else with_leaves(x, _as_ours) for name, x in bound.items()}

    def _checked_values(self, bound: Mapping[str, Any]) -> list[Any]:
        values = self._source.signature.values(bound)
        self._source.program.assumptions.check(values, bound)
        return values

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        names, weights, modes, replaced = depend(self._members.current, "the model's members", follow=True)
        if replaced:
            raise UnsupportedError(
                f"the submodule {replaced} was replaced, which the graph cannot follow: replace it in "
                "PyTorch, before converting the model"
            )
        # None of the user's code runs here, and watching PyTorch's would only be slow.
        with nullcontext() if state.trace is None else state.trace.observer.paused():
            bound = self._bind_inputs(args, kwargs)
            values = self._checked_values(bound)
            program = self._program_for(dict(zip(self._source.modes, (self.training, *modes))), values)
            if program is not self._source.program:
                program.assumptions.check(values, bound)
            return filled(program.results, program.run(dict(zip(names, weights)), values))

    def _program_for(self, modes: Modes, values: Sequence[Any]) -> Program:
        source, trace = self._source, state.trace
        if source.exporter is None:
            if source.shows_mode and modes != source.modes:
                self._refuse_mode()
            return source.program
        # PyTorch takes a dynamic size never to be 1, where `squeeze` or a branch may do something else.
        # A file has one program for all sizes, so it must take PyTorch's word.
        dynamic = [] if trace is not None and trace.is_for_file else source.program.assumptions.dynamic
        ones = tuple((number, axis) for number, axis, _ in dynamic if values[number].shape[axis] == 1)
        if (key := (tuple(modes.values()), ones)) not in self._programs:
            shapes = [list(map(sizes.hint_of, value.shape)) for value in values] if ones else None
            state.trace = None
            try:
                self._programs[key] = source.exporter.export_again(modes, shapes)
            finally:
                state.trace = trace
        return self._programs[key]

    # What `compile`, export and `build` ask

    def _declared_sizes(self, bound: Mapping[str, Any]) -> list[tuple[Any, dict[int, str]]]:
        """Return each input with the names of its axes that vary."""
        pairs = zip(self._source.signature.values(bound), self._source.size_names)
        return [(x, axes) for x, axes in pairs if isinstance(x, Tensor) and x.ndim > max(axes, default=0)]

    def _size_limits(self) -> dict[str, int]:
        """Return the upper bounds that the export gives to sizes."""
        assumptions = self._source.program.assumptions
        return {
            self._source.size_names[number][axis]: int(assumptions.ranges[size].upper)
            for number, axis, size in assumptions.dynamic
            if axis is not None and size in assumptions.ranges and assumptions.ranges[size].upper.is_Integer
        }

    def _example_inputs(self) -> dict[str, Any]:
        return filled(dict(self._source.signature.templates), self._source.examples)

    # Modes and conversions

    def train(self, mode: bool = True) -> Self:
        """Set the mode. The first call in a new one exports the model again."""
        source = self._source
        if source.exporter is None and isinstance(mode, bool):
            if source.shows_mode and mode != source.modes[""]:
                self._refuse_mode()
            if not source.shows_mode and (mode or source.program.is_random):
                warnings.warn(
                    f"train({mode}) cannot change an exported graph, and this one does not show its mode: "
                    "it goes on computing what was exported. Gradients work in either mode.",
                    stacklevel=2,
                )
        is_asked = source.exporter is not None and isinstance(mode, bool)
        modes = source.exporter.modes_after_train(mode) if source.exporter and is_asked else source.modes
        super().train(mode)
        for path, module in self.named_modules(remove_duplicate=False):
            if source.shows_mode and path in modes:
                module.training = modes[path]
        return self

    def _refuse_mode(self) -> NoReturn:
        raise UnsupportedError(
            f"the graph was exported in {'training' if self._source.modes[''] else 'eval'} mode, and cannot "
            "leave it: export it in the other mode, or give from_torch a module that can be copied. "
            "Gradients work in either mode."
        )

    def _prepare_conversion(self, device: Device | None, dtype: DType | None) -> None:
        floats = (x for x in (*self.parameters(), *self.buffers()) if x.dtype.is_floating_point)
        if dtype and any(weight.dtype is not dtype for weight in floats):
            raise UnsupportedError(
                f"an exported graph fixes its dtypes, so it cannot become {dtype.name}: convert the model in "
                "PyTorch first, or give compile a precision"
            )

    def extra_repr(self) -> str:
        return f"{self._source.name}({', '.join(self._source.signature.templates)})"


def _as_ours(value: Any) -> Any:
    return as_tensor(value) if is_array(value) else value
