"""The Python state that a trace depended on, and that must be the same before its program runs again."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import types
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.eager.code_reads import Access, reads_of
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


def _alike(old: Tensor, new: Any) -> bool:
    return isinstance(new, Tensor) and (old._data.shape, old.dtype) == (new._data.shape, new.dtype)


def _items(container: dict[Any, Any] | list[Any]) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


class Entry(NamedTuple):
    """One place in a watched dict: an attribute of a module, say, or part of an optimiser's state."""

    table: dict[Any, Any]
    key: Any

    def get(self) -> Any:
        return self.table.get(self.key, _MISSING)

    def set(self, value: Any) -> None:
        """`value` may be what `get` gave for an entry that was not there."""
        if value is _MISSING:
            self.table.pop(self.key, None)
        else:
            self.table[self.key] = value


class Watches:
    def __init__(self) -> None:
        #: By id: a dict or a list, a copy of it, and what to call it.
        self._containers: dict[int, tuple[Any, dict[Any, Any], str]] = {}
        self._getters: list[tuple[Callable[[], Any], Any, str]] = []
        #: For each function, the objects that it was followed as a method of, by id.
        self._functions: dict[Any, dict[int, Any]] = {}
        self._accesses: set[tuple[int, Access]] = set()
        self._released: set[tuple[int, Any]] = set()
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
        """Watch what a user's function reads from globals, its closure and `self`, and what it calls."""
        owner = None
        while isinstance(function, functools.partial | types.MethodType):
            self.function(owner := getattr(function, "__self__", None))
            function = function.func if isinstance(function, functools.partial) else function.__func__
        if hasattr(type(function), "_watch"):  # A module, which may be used without being called.
            function._watch(self)
        if isinstance(function, types.FunctionType):
            self._follow_code(function, owner)

    def _follow_code(self, function: types.FunctionType, owner: Any) -> None:
        if id(owner) in self._functions.get(function, ()):
            return
        if isinstance(wrapped := getattr(function, "__wrapped__", None), types.FunctionType):
            self._follow_code(wrapped, owner)
        else:
            self.function(wrapped)
        is_ours = function.__globals__.get("__name__", "").startswith("rushlight.")
        if is_ours or (function not in self._functions and len(self._functions) > _MOST_FUNCTIONS):
            return
        self._functions.setdefault(function, {})[id(owner)] = owner
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        for name, is_global, path in dict.fromkeys(reads_of(code)):
            if is_global:
                self._follow(function.__globals__, (Access(name, is_attribute=False), *path), "")
            elif name in cells:
                cell = Access("cell_contents", is_attribute=True)
                value = self._once(cells[name], cell, functools.partial(_contents_of, cells[name]), name)
                self._follow(value, path, name)
            elif owner is not None and code.co_argcount and name == code.co_varnames[0]:
                self._follow(owner, path, name)

    def _follow(self, value: Any, path: Sequence[Access], name: str) -> None:
        """Watch each step of a path that is plain data. Properties and the like are never run."""
        for access in path:
            self.function(value)
            if (getter := _getter(value, access)) is None:
                return
            name = f"{name}.{access.key}" if name else str(access.key)
            found = getter()
            table = getattr(value, "__dict__", None) if access.is_attribute else value
            is_watched = self.has(table) and _holds(table, access.key)
            if not (is_watched or isinstance(found, types.MethodType | types.ModuleType)):
                self._once(value, access, getter, name)
            if isinstance(value, types.ModuleType) and isinstance(found, types.FunctionType):
                return  # Most likely a library's, whose insides would use up the limit on functions.
            value = found
        self.function(value)

    def _once(self, owner: Any, access: Access, getter: Callable[[], Any], name: str) -> Any:
        if (id(owner), access) in self._accesses:
            return getter()
        self._accesses.add((id(owner), access))
        return self.value(getter, name)

    def assignments(self) -> Iterator[tuple[Entry, Any]]:
        """The entries of dicts that were set since they were watched, each with what it was."""
        for container, before, _ in self._containers.values():
            for key, new in container.items() if isinstance(container, dict) else ():
                if not _same(old := before.get(key, _MISSING), new):
                    yield Entry(container, key), old

    def holders(self) -> Counter[int]:
        """For the id of each watched value, in how many places it was found."""
        return Counter(map(id, (*self._snapshot, *(old for _, old, _ in self._getters))))

    def release(self, entry: Entry) -> None:
        """Let this entry, a tensor, become another of the same shape and dtype."""
        self._released.add((id(entry.table), entry.key))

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
                if not (_alike if (id(container), key) in self._released else _same)(old, new):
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


def _holds(table: Any, key: Any) -> bool:
    return not isinstance(table, dict) or key in table


def _element(sequence: Sequence[Any], index: int) -> Any:
    return sequence[index] if -len(sequence) <= index < len(sequence) else _MISSING


def _getter(owner: Any, access: Access) -> Callable[[], Any] | None:
    key = access.key
    if not access.is_attribute:
        if isinstance(owner, dict) and key in owner:
            return functools.partial(dict.get, owner, key, _MISSING)
        is_indexed = isinstance(owner, list | tuple) and isinstance(key, int)
        return functools.partial(_element, owner, key) if is_indexed else None
    stored = _MISSING if isinstance(owner, Tensor) else inspect.getattr_static(owner, key, _MISSING)
    is_computed = hasattr(type(stored), "__get__") and not isinstance(
        stored, types.FunctionType | types.MemberDescriptorType
    )
    return None if stored is _MISSING or is_computed else functools.partial(getattr, owner, key, _MISSING)
