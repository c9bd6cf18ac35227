"""Modules: functions of tensors that own their weights."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from rushlight.core import devices
from rushlight.core.devices import Device
from rushlight.eager.tensor import Tensor


class Parameter(Tensor):
    """A tensor that a module counts among its weights. It shares the memory of `data`."""

    def __init__(self, data: Tensor) -> None:
        if not isinstance(data, Tensor):
            raise TypeError(f"a Parameter is made from a Tensor, not from {type(data).__name__}")
        self._data = data._data
        self._device = data._device
        self._version = data._version
        self.dtype = data.dtype

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Module:
    """Base of all networks. Parameters and modules assigned as attributes belong to it."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    #: The buffers that `state_dict` leaves out.
    _transient_buffers: set[str]

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={}, _transient_buffers=set())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained, such as a running mean."""
        self._register("_buffers", name, tensor)
        (self._transient_buffers.discard if persistent else self._transient_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

    def _register(self, table: str, name: str, member: object) -> None:
        if table not in vars(self):
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() is called")
        if not name or "." in name:
            raise KeyError(f"a member's name must not be empty or contain a dot, got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        self._store(table, name, member)

    def _store(self, table: str, name: str, member: object) -> None:
        if member is not None and not isinstance(member, _TABLES[table]):
            raise TypeError(
                f"{name!r} must be a {_TABLES[table].__name__} or None, not {type(member).__name__}"
            )
        vars(self)[table][name] = member

    def _table_of(self, name: str) -> str | None:
        return next((table for table in _TABLES if name in vars(self).get(table, ())), None)

    def __getattr__(self, name: str) -> Any:
        if table := self._table_of(name):
            return vars(self)[table][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        held = None if name in vars(self) else self._table_of(name)
        wanted = {Parameter: "_parameters", Module: "_modules"}
        table = next((table for kind, table in wanted.items() if isinstance(value, kind)), held)
        if table is None:
            super().__setattr__(name, value)
        elif table == held or held == "_parameters":
            self._store(held, name, value)
        else:
            if held or name in vars(self):
                delattr(self, name)
            self._register(table, name, value)

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del vars(self)[table][name]
            self._transient_buffers.discard(name)
        else:
            super().__delattr__(name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct((name, child) for name, child in self._modules.items() if child is not None)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all under it, each once."""
        return _distinct(self._walk(prefix))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _walk(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._walk(_join(prefix, name))

    def _named_members(
        self, table: Callable[[Module], Mapping[str, Any]], prefix: str, recurse: bool
    ) -> Iterator[tuple[str, Any]]:
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            for name, member in table(module).items():
                if member is not None:
                    yield _join(path, name), member

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under its first name."""
        return _distinct(self._named_members(lambda module: module._parameters, prefix, recurse))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _distinct(self._named_members(lambda module: module._buffers, prefix, recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def state_dict(self) -> OrderedDict[str, Tensor]:
        """The parameters and persistent buffers themselves, not copies. A shared one has all its names."""
        return OrderedDict(self._named_members(Module._own_state, "", recurse=True))

    def _own_state(self) -> dict[str, Tensor | None]:
        kept = {name: buffer for name, buffer in self._buffers.items() if name not in self._transient_buffers}
        return {**self._parameters, **kept}

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: str | Device) -> Self:
        """Move the parameters and buffers. The parameters stay the same objects."""
        target = devices.resolve(device)
        for module in self.modules():
            module._move(target)
        return self

    def _move(self, device: Device) -> None:
        for parameter in self.parameters(recurse=False):
            moved = parameter.to(device)
            parameter._data, parameter._device = moved._data, moved._device
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = buffer.to(device)


_TABLES: dict[str, type] = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(members: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
