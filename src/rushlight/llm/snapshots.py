"""All that a module's results depend on, gathered so that any change to it is seen."""

from __future__ import annotations

import dataclasses
import enum
import types
from typing import Any

import numpy as np

from rushlight.core.devices import Device
from rushlight.core.dtypes import Array, DType
from rushlight.nn.module import Module
from rushlight.runtime.packed_weights import names_by_content
from rushlight.tensors.tensor import Tensor

_PLAIN = frozenset([type(None), bool, int, float, str, bytes])
_NAMED, _COLLECTIONS = (DType, Device, enum.Enum, np.generic), (tuple, list, set, frozenset)
_UNREAD = frozenset(["_hooks", "_transient_buffers", "_compiled"])


def _is_ours(code: Any) -> bool:
    """A function goes by its globals, since a wrapper may have copied another's `__module__`."""
    module = (
        code.__globals__.get("__name__")
        if type(code) is types.FunctionType
        else getattr(code, "__module__", "")
    )
    return str(module).partition(".")[0] == "rushlight"


def _digest(array: Array) -> str:
    return names_by_content([array])[0]


class Snapshot:
    """The structure of a model's network, which decides its program, and the state of its tensors."""

    def __init__(self, model: Any) -> None:
        #: Plain values: the classes and settings of all modules, and the tensors' shapes and dtypes.
        self.structure: list[Any] = []
        self.tensors: list[Tensor] = []
        #: Whether a hook or other code of the user's takes part, so that the Python has to run in each step.
        self.has_users_code = any(model._hooks.values())
        #: Whether `structure` means the same in another process. It does not if it names an object by its id.
        self.is_portable = True
        self._stamp: list[object] = []
        # These keep all that is known by its id alive.
        self._numbers: dict[int, int] = {}
        self._objects: list[Any] = []
        self._add(model.network)

    def matches(self, other: Snapshot, *, in_values: bool) -> bool:
        """Return whether both have the same structure and, if `in_values`, the same weights too."""
        is_alike = (self.structure, self.has_users_code) == (other.structure, other.has_users_code)
        return is_alike and (not in_values or self._stamp == other._stamp)

    def _add(self, value: Any) -> None:
        if type(value) is dict and not value:  # As most of a module's tables are.
            self.structure.append(())
        elif isinstance(value, _NAMED):
            self.structure.append(repr(value))
        elif isinstance(value, _COLLECTIONS):
            self._add_all(type(value), value)
        elif isinstance(value, dict):
            self._add_all(dict, [part for item in value.items() for part in item])
        elif (number := self._numbers.get(id(value))) is not None:
            self.structure.append(("again", number))
        else:
            self._numbers[id(value)] = len(self._numbers)
            self._objects.append(value)
            self._add_object(value)

    def _add_all(self, kind: type, parts: Any) -> None:
        self.structure.append((kind.__module__, kind.__qualname__, len(parts)))
        for part in parts:
            if type(part) in _PLAIN:
                self.structure.append(part)
            else:
                self._add(part)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self._add_tensor(value)
        elif isinstance(value, Module):
            is_replaced = "forward" in vars(value) or not _is_ours(type(value).forward)
            self.has_users_code |= is_replaced or not _is_ours(type(value)) or any(value._hooks.values())
            members = [part for item in vars(value).items() if item[0] not in _UNREAD for part in item]
            self._add_all(type(value), members)
        elif isinstance(value, np.ndarray):
            self.structure.append((value.dtype.str, value.shape, _digest(value)))
        elif not _is_ours(value):
            self.has_users_code = True
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            self._add_all(type(value), [getattr(value, field.name) for field in dataclasses.fields(value)])
        elif isinstance(value, types.FunctionType) and "<" not in value.__qualname__:
            self.structure.append((value.__module__, value.__qualname__))
        else:
            self.is_portable = False
            self.structure.append(("object", id(value)))

    def _add_tensor(self, tensor: Tensor) -> None:
        array, version = tensor._data, tensor._version
        # A trace writes a literal into its graph, and takes views by the strides.
        content = _digest(array) if tensor._literal else array.strides
        self.structure.append((tensor.dtype.name, array.shape, str(tensor._device), content))
        self.tensors.append(tensor)
        self._objects += array, version
        self._stamp += id(array), id(version), version.count, version.loans
        if version.open_loans and version.is_shared() and array.flags.writeable:
            self._stamp.append(_digest(array))  # NumPy can write to it without moving any counter.
