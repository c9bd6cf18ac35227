"""The Python state that a trace depended on, and that must be the same before its program runs again."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

from rushlight.eager.tensor import Tensor

_MISSING = object()
_SCALARS = (bool, int, float, complex, str, type(None))
_MOST_FUNCTIONS = 64


def _same(old: Any, new: Any) -> bool:
    """Scalars, and tuples of them, compare by value. Everything else must be the very same object."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return isinstance(old, _SCALARS) and repr(old) == repr(new)


def _items(container: dict[Any, Any] | list[Any]) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


class Watches:
    def __init__(self) -> None:
        #: By id: a dict or a list, a copy of it, and what to call it.
        self._containers: dict[int, tuple[Any, dict[Any, Any], str]] = {}
        self._getters: list[tuple[Callable[[], Any], Any, str]] = []
        self._functions: set[Any] = set()
        self._contents: list[Collection[Any]] = []
        self._snapshot: list[Any] = []

    def container(self, container: dict[Any, Any] | list[Any], name: str) -> None:
        """Watch every entry of a dict or a list."""
        if id(container) not in self._containers:
            self._containers[id(container)] = container, _items(container), name
            self._contents.append(container.values() if isinstance(container, dict) else container)
            self._snapshot.extend(self._contents[-1])

    def has(self, container: object) -> bool:
        return id(container) in self._containers

    def value(self, getter: Callable[[], Any], name: str) -> Any:
        self._getters.append((getter, getter(), name))
        return self._getters[-1][1]

    def function(self, function: Any) -> None:
        """Watch the globals and closure variables that a function of the user's reads, and those it calls."""
        while isinstance(function, functools.partial | types.MethodType):
            self.function(getattr(function, "__self__", None))
            function = function.func if isinstance(function, functools.partial) else function.__func__
        if hasattr(type(function), "_watch"):  # A module, which may be used without being called.
            function._watch(self)
        if not isinstance(function, types.FunctionType) or function in self._functions:
            return
        self.function(getattr(function, "__wrapped__", None))
        if (
            function.__globals__.get("__name__", "").startswith("rushlight.")
            or len(self._functions) > _MOST_FUNCTIONS
        ):
            return
        self._functions.add(function)
        for name in dict.fromkeys(_globals_read(function.__code__)):
            if name in function.__globals__:
                self.function(self.value(functools.partial(function.__globals__.get, name, _MISSING), name))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self.function(self.value(functools.partial(_contents_of, cell), name))

    def change(self) -> str | None:
        """What has changed since it was watched, if anything."""
        for getter, old, name in self._getters:
            if (new := getter()) is not old and not _same(old, new):
                return _describe(name, old, new)
        # In the usual case every entry is the object that it was, which one pass in C shows.
        current = list(itertools.chain.from_iterable(self._contents))
        if len(current) == len(self._snapshot) and all(map(operator.is_, current, self._snapshot)):
            return None
        for container, before, name in self._containers.values():
            after = _items(container)
            for key in before | after:
                old, new = before.get(key, _MISSING), after.get(key, _MISSING)
                if not _same(old, new):
                    return _describe(
                        f"{name}.{key}" if isinstance(key, str) else f"an entry of {name}", old, new
                    )
        self._snapshot = current
        return None


def _describe(name: str, old: Any, new: Any) -> str:
    if isinstance(old, _SCALARS) and isinstance(new, _SCALARS):
        return f"{name} changed from {old!r} to {new!r}"
    return f"{name} is another {'tensor' if isinstance(new, Tensor) else 'object'}"


def _contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return _MISSING


def _globals_read(code: types.CodeType) -> Iterator[str]:
    yield from (
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    )
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_read(constant)
