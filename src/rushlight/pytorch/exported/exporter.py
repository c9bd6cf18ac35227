"""Exporting a `torch.nn.Module`: once for its examples, and again for each other mode that it is put in."""

from __future__ import annotations

import contextlib
import copy
import enum
import inspect
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import Dim

from rushlight.core.errors import ArgumentError, DeviceError, InputError, UnsupportedError
from rushlight.pytorch.exported import gradients
from rushlight.pytorch.exported.dynamic_sizes import Axes, dynamic_axes
from rushlight.pytorch.exported.program import Program
from rushlight.pytorch.exported.slots import Signature, Slot, filled, is_array, leaves, with_leaves
from rushlight.pytorch.tensors import to_torch_tensor
from rushlight.tensors.tensor import Tensor

#: By each submodule's name, whether it is training.
Modes = Mapping[str, bool]

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
#: What can be written into a graph, since nothing in it changes.
_CONSTANTS = (
    *_PLAIN,
    *(np.generic, range, slice, enum.Enum, torch.dtype, torch.device),
    *(type, types.FunctionType, types.BuiltinFunctionType),
)


class Exporter:
    """Holds a copy of the module without its weights, which later changes to the original do not reach."""

    def __init__(
        self, model: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamic_shapes: Any
    ) -> None:
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if torch.nn.parameter.is_lazy(tensor):
                raise ArgumentError(
                    f"{name} has no shape yet: call the lazy module once before converting it"
                )
            if not tensor.is_cpu:
                raise DeviceError(f"from_torch needs a model on the CPU, and {name} is on {tensor.device}")
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # A ShapesCollection, or AdditionalInputs.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, dict(kwargs))
        examples: list[torch.Tensor] = []

        def slot(value: Any) -> Any:
            if is_array(value):
                examples.append(_example(value))
            return Slot(len(examples) - 1) if is_array(value) else value

        self._call = with_leaves((args, dict(kwargs)), slot)
        self.signature, arguments = _signature(model, *self._call)
        for name, template in self.signature.templates.items():
            _check_leaves(template, name)
        self.axes = dynamic_axes(arguments, dynamic_shapes, [example.ndim for example in examples])
        self.examples = list(map(_widened, examples, self.axes))
        self.program = self._export(model, self.examples, self.axes)
        self._modes_after_train: dict[bool, Modes] = {}
        #: Whether it is an ExportedProgram's `module()`, whose `training` means nothing.
        self.is_exported = isinstance(model, torch.fx.GraphModule) and "train" in vars(model)
        self._model: torch.nn.Module | None = None
        if not self.is_exported:
            with contextlib.suppress(Exception):  # It may hold anything, such as a lock.
                self._model = _without_weights(model)

    @property
    def can_export_again(self) -> bool:
        return self._model is not None

    def __deepcopy__(self, memo: dict[int, Any]) -> Exporter:
        return self

    def modes_after_train(self, mode: bool) -> Modes:
        """Return the modes that the model's own `train` gives, which may keep some parts in eval mode."""
        if mode in self._modes_after_train:
            return self._modes_after_train[mode]
        model = _without_weights(self._model)
        before = _settings(model)
        model.train(mode)
        if changed := _changed(before, _settings(model)):
            raise UnsupportedError(
                f"the model's own train({mode}) also changes {changed}: "
                "call it in PyTorch, and convert the model again"
            )
        return self._modes_after_train.setdefault(mode, modes_of(model))

    def export_again(self, modes: Modes, shapes: Sequence[Sequence[int]] | None = None) -> Program:
        """Export in other modes. With `shapes`, the program is for those of them that are 1."""
        model = _without_weights(self._model)
        for name, module in model.named_modules(remove_duplicate=False):
            module.training = modes[name]
        if shapes is None:
            return self._export(model, self.examples, self.axes)
        examples = [example.new_zeros(shape) for example, shape in zip(self.examples, shapes)]
        axes = [{axis: Dim.AUTO for axis in own if shape[axis] > 1} for own, shape in zip(self.axes, shapes)]
        return self._export(model, examples, axes)

    def _traced(
        self, model: torch.nn.Module, values: Sequence[torch.Tensor], found: dict[str, Any]
    ) -> list[Any]:
        """Call the model, note its results' template in `found`, and tell of effects that a graph loses."""
        arguments, settings = filled(self._call, values), _settings(model)
        before = list(leaves(arguments, ""))
        found["template"], results = _flattened(model(*arguments[0], **arguments[1]))
        if [(x, id(y)) for x, y in leaves(arguments, "")] != [(x, id(y)) for x, y in before]:
            raise UnsupportedError(
                "the model changes a container among its arguments, and a graph cannot: return the new value"
            )
        if changed := _changed(settings, _settings(model)):
            warnings.warn(
                f"the model sets its attribute {changed}, which a graph does not repeat: each call will act "
                "as the first did. Keep state in a buffer.",
                stacklevel=1,
            )
        return results

    def _export(
        self, model: torch.nn.Module, examples: Sequence[torch.Tensor], axes: Sequence[Axes]
    ) -> Program:
        found: dict[str, Any] = {}

        def call(model: torch.nn.Module, values: Sequence[torch.Tensor]) -> list[Any]:
            results, found["obstacles"] = gradients.with_obstacles(lambda: self._traced(model, values, found))
            return results

        sizes = tuple(
            {axis: Dim.DYNAMIC if isinstance(x, str) else x for axis, x in own.items()} for own in axes
        )
        try:
            with torch.inference_mode(False), torch.enable_grad():
                exported = torch.export.export(
                    _Flat(model, call),
                    tuple(example.clone() for example in examples),
                    dynamic_shapes=(sizes,) if any(sizes) else None,
                )
        except Exception as error:
            if not isinstance(error, UnsupportedError):
                inputs = ", ".join(
                    f"flat_args[{x}] is {path}" for x, path in enumerate(self.signature.paths())
                )
                error.add_note(
                    "from_torch needs a model that torch.export can trace. "
                    f"Above, {inputs or 'it has no input'}. "
                    'torch.compile(model, backend="rushlight") takes any model.'
                )
            raise
        return Program(
            exported, self.signature, found["template"], prefix="model.", obstacles=found["obstacles"]
        )


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives only tensors, so that PyTorch need not know the classes that hold them."""

    def __init__(self, model: torch.nn.Module, call: Any) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, *flat_args: torch.Tensor) -> Any:
        return self._call(self.model, flat_args)


def modes_of(model: Any) -> Modes:
    return {name: module.training for name, module in model.named_modules(remove_duplicate=False)}


def _settings(model: torch.nn.Module) -> dict[str, str]:
    return {
        f"{path}.{name}".lstrip("."): repr(value)
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, _PLAIN) and name != "training"
    }


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    return next((name for name in {**before, **after} if before.get(name) != after.get(name)), None)


def _without_weights(model: Any) -> torch.nn.Module:
    """Return a copy whose parameters and buffers are never written, and so take no real memory."""
    memo = {id(buffer): torch.empty_like(buffer) for buffer in model.buffers()}
    for parameter in model.parameters():
        memo[id(parameter)] = torch.nn.Parameter(torch.empty_like(parameter), parameter.requires_grad)
    return copy.deepcopy(model, memo)


def _example(value: Any) -> torch.Tensor:
    if isinstance(value, np.ndarray):
        value = Tensor(value=value)
    tensor = to_torch_tensor(value.detach().cpu().clone()) if isinstance(value, Tensor) else value.detach()
    with torch.inference_mode(False):
        return tensor.clone(memory_format=torch.contiguous_format)


def _widened(example: torch.Tensor, axes: Axes) -> torch.Tensor:
    """Repeat an example along the dynamic axes of size 1, which PyTorch would take for fixed."""
    for axis, size in axes.items():
        if example.shape[axis] == 1 and getattr(size, "max", None) != 1:
            example = torch.cat([example, example], axis)
    return example


def _signature(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Signature, dict[str, Any]]:
    """Return the signature, and the arguments as `dynamic_shapes` goes by them."""
    declared = inspect.signature(model.forward)
    try:
        arguments = dict(declared.bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise InputError(
            f"from_torch needs example arguments that the model's forward takes: {error}"
        ) from None
    order: list[str] = []
    for name, parameter in declared.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            order += [f"{name}_{place}" for place in range(len(arguments.get(name, ())))]
        elif parameter.kind is parameter.VAR_KEYWORD:
            arguments |= arguments.pop(name, {})
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            order.append(name)
    defaults = {name: x.default for name, x in declared.parameters.items() if x.default is not x.empty}
    return Signature(dict(zip(order, args)) | kwargs, tuple(order), defaults), arguments


def _flattened(results: Any) -> tuple[Any, list[Any]]:
    """Return a template of the results, and the values for its slots."""
    slots: dict[int, tuple[Slot, Any]] = {}

    def slot(value: Any) -> Any:
        if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
            return slots.setdefault(id(value), (Slot(len(slots)), value))[0]
        return value

    template = with_leaves(results, slot)
    _check_leaves(template, "the result")
    return template, [value for _, value in slots.values()]


def _check_leaves(template: Any, name: str) -> None:
    for path, leaf in leaves(template, name):
        if not isinstance(leaf, (Slot, *_CONSTANTS)):
            advice = ' Give the model kwargs={"use_cache": False}.' if "Cache" in type(leaf).__name__ else ""
            raise UnsupportedError(
                f"{path} is a {type(leaf).__name__}. A graph takes and gives only tensors and plain values, "
                f"in tuples, lists, dicts and dataclasses.{advice}"
            )
