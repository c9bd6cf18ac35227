"""Taking the tensors out of nested arguments and results, and putting others back."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import operator
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import numpy as np

from rushlight.core.keys import Exact, Identity, WeakIdentity
from rushlight.core.sizes import SymbolicSize
from rushlight.tensors.tensor import Tensor

#: Everything about a value but its tensors. It is hashable, and equal for values that are alike.
Structure = tuple[Any, ...]

_TENSOR: Structure = (Tensor,)
_PLAIN = frozenset([int, bool, str, bytes, type(None)])


class _Again(int):
    """Stands for the container that has this number, where it appears a second time."""


def _find_base(kind: Any) -> Any:
    """Return the built-in type that holds the items of a container, or `object` for a record of fields."""
    if hasattr(kind, "_watched_attributes"):  # A module that is also a dataclass.
        return None
    for base in (tuple, list, OrderedDict, defaultdict, dict, types.SimpleNamespace):
        if issubclass(kind, base):
            return base
    return object if dataclasses.is_dataclass(kind) or issubclass(kind, argparse.Namespace) else None


_base_of: Callable[[Any], Any] = functools.lru_cache(1024)(_find_base)


def _fields(value: Any) -> dict[str, Any]:
    fields = getattr(value, "__dict__", {})
    if dataclasses.is_dataclass(value) and hasattr(type(value), "__slots__"):
        return {
            x.name: getattr(value, x.name) for x in dataclasses.fields(value) if hasattr(value, x.name)
        } | fields
    return fields


def flatten(
    value: Any, tensors: list[Tensor], containers: dict[int, Any] | None = None, whole: Container[int] = ()
) -> Structure:
    """Append the tensors inside containers, dataclasses and namespaces to `tensors`, and describe the rest.

    Any other object stands for itself, as do those whose ids are in `whole`. `containers` is given the
    mutable ones that were opened, by id.
    """
    kind: Any = type(value)
    if isinstance(value, Tensor):
        tensors.append(value)
        return _TENSOR
    if kind in _PLAIN:
        return kind, value
    containers = {} if containers is None else containers
    if kind is tuple:
        return tuple, None, tuple([flatten(item, tensors, containers, whole) for item in value]), None
    base = _base_of(kind)
    if base is None or (id(value) in whole and base is not tuple):
        if isinstance(value, SymbolicSize) and not value.environment.is_open:
            return int, int(value)
        is_value = isinstance(value, float | complex | np.generic | range)
        return kind, Exact(value) if is_value else Identity(value)
    if base is not tuple:
        if id(value) in containers:
            return kind, _Again(list(containers).index(id(value)))
        containers[id(value)] = value
    keys = None
    items: Any = ()
    if issubclass(base, dict):
        keys = tuple([flatten(key, tensors, containers, whole) for key in base.keys(value)])
        items = base.values(value)
    elif base is tuple or base is list:
        items = base.__iter__(value)
    children = tuple([flatten(item, tensors, containers, whole) for item in items])
    fields = {} if kind is dict or kind is list else _fields(value)
    if base is defaultdict:
        fields = {**fields, "default_factory": value.default_factory}
    described = tuple([(name, flatten(x, tensors, containers, whole)) for name, x in fields.items()])
    return kind, keys, children, described


def unflatten(
    structure: Structure,
    tensors: Iterator[Any],
    convert: Callable[[Any], Any] | None = None,
    built: list[Any] | None = None,
) -> Any:
    """Build the value again, without running any code of its classes. `convert` replaces other objects."""
    if structure is _TENSOR:
        return next(tensors)
    built = [] if built is None else built
    if len(structure) == 2:
        leaf = structure[1]
        if isinstance(leaf, Identity):
            return leaf.value if convert is None else convert(leaf.value)
        return built[leaf] if type(leaf) is _Again else leaf
    kind, keys, children, fields = structure
    base: Any = _base_of(kind)
    if base is tuple:
        items = [unflatten(child, tensors, convert, built) for child in children]
        value = _new_tuple(kind, items)
    else:
        built.append(value := base.__new__(kind))
        names = [unflatten(key, tensors, convert, built) for key in keys or ()]
        items = [unflatten(child, tensors, convert, built) for child in children]
        if base is list:
            list.extend(value, items)
        for name, item in zip(names, items):
            base.__setitem__(value, name, item)
    for name, field in fields or ():
        object.__setattr__(value, name, unflatten(field, tensors, convert, built))
    return value


def _new_tuple(kind: Any, items: list[Any]) -> Any:
    try:
        return tuple.__new__(kind, items)
    except TypeError:  # The class is written in C.
        # PyTorch's `Size` takes only integers, so it becomes a plain tuple.
        return kind(items) if hasattr(kind, "n_fields") else tuple(items)


def is_container(value: Any) -> bool:
    """Return whether `flatten` looks inside this."""
    return _base_of(type(value)) is not None


def parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the key, the name or the place of each thing in a container, with the thing."""
    if is_container(value):
        if isinstance(value, dict):
            yield from value.items()
        elif isinstance(value, tuple | list):
            yield from zip(getattr(value, "_fields", range(len(value))), value)
        yield from _fields(value).items()


def objects_in(structure: Structure) -> Iterator[Any]:
    """Yield the classes of the containers, and the objects that stand for themselves."""
    if len(structure) == 2 and type(structure[1]) is Identity:
        yield structure[1].value
    elif len(structure) == 4:
        kind, keys, children, fields = structure
        yield kind
        for part in (*(keys or ()), *children, *(field for _, field in fields or ())):
            yield from objects_in(part)


def weakened(structure: Any, references: Mapping[int, Callable[[], Any]]) -> Structure:
    """Return an equal structure that holds the objects with these ids only through their references."""
    if type(structure) is Identity and id(structure.value) in references:
        return WeakIdentity(references[id(structure.value)])  # type: ignore[return-value]
    if type(structure) is not tuple:
        return structure
    return tuple([weakened(part, references) for part in structure])


def with_plain_sizes(value: Any, depth: int = 2, seen: set[int] | None = None) -> Any:
    """Return the value with an `int` for each size of a trace that is over. Mutable parts change in place.

    It looks into containers, and `depth` deep into the attributes of other objects.
    """
    if isinstance(value, SymbolicSize):
        return int(value)
    kind, seen = type(value), set() if seen is None else seen
    if kind in _PLAIN or isinstance(value, Tensor | type | types.ModuleType) or id(value) in seen:
        return value
    base = _base_of(kind)
    if base is tuple:
        items = [with_plain_sizes(item, depth, seen) for item in value]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
    seen.add(id(value))
    places = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list | deque)
        else ()
    )
    for place, item in list(places):
        if (plain := with_plain_sizes(item, depth, seen)) is not item:
            (base or deque).__setitem__(value, place, plain)
    is_record = base is not None or (depth > 0 and not hasattr(kind, "_watched_attributes"))
    for name, item in list(_fields(value).items()) if is_record else ():
        if (plain := with_plain_sizes(item, depth - (base is None), seen)) is not item:
            object.__setattr__(value, name, plain)
    return value
