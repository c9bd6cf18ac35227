"""Programs and their parts as JSON. Records, functions and primitives go by name, and only our own."""

from __future__ import annotations

import base64
import dataclasses
import functools
import importlib
import json
import sys
import types
from typing import Any

import numpy as np

from rushlight import primitives
from rushlight.core import dtypes, expressions, loading
from rushlight.core.dtypes import Array, DType
from rushlight.core.expressions import Expression, Operation, Symbol
from rushlight.core.graph import SecretOrigin
from rushlight.primitives import Primitive, control

_PACKAGE = "rushlight."


class NotDataError(Exception):
    """A value holds something that cannot be written, such as a closure."""


def dumps(value: object) -> bytes:
    return json.dumps(_encode(value), separators=(",", ":")).encode()


def loads(content: bytes | str) -> Any:
    return _decode(json.loads(content))


@functools.cache
def _primitives() -> dict[str, Primitive]:
    found = (*vars(primitives).values(), *vars(control).values())
    return {value.name: value for value in found if isinstance(value, Primitive)}


def _name_of(thing: Any) -> str:
    module, name = thing.__module__, thing.__name__
    if not module.startswith(_PACKAGE) or getattr(sys.modules[module], name, None) is not thing:
        raise NotDataError(f"{thing!r} cannot be found by its name")
    return f"{module.removeprefix(_PACKAGE)}:{name}"


@functools.cache
def _named(text: str) -> Any:
    module, _, name = text.partition(":")
    with loading.one_at_a_time:
        return getattr(importlib.import_module(_PACKAGE + module), name)


def _encode(value: Any) -> Any:
    """A tuple is a JSON array. All else that JSON lacks is an object whose one key says what it is."""
    if value is None or type(value) in (bool, int, float, str, SecretOrigin):
        return value
    if type(value) is tuple:
        return list(map(_encode, value))
    kind, parts = _take_apart(value)
    return {kind: _encode(tuple(parts))}


def _take_apart(value: Any) -> tuple[str, Any]:
    match value:
        case tuple() if hasattr(value, "_fields"):
            return "record", (_name_of(type(value)), *value)
        case list():
            return "list", value
        case dict():
            return "dict", value.items()
        case bytes():
            return "bytes", [base64.b64encode(value).decode()]
        case DType():
            return "dtype", [value.name]
        case Symbol():
            return "symbol", (value.name, value.extent)
        case Operation():
            return "operation", (value.kind, value.left, value.right)
        case Expression():
            return "terms", value.terms.items()
        case Primitive() if _primitives().get(value.name) is value:
            return "primitive", [value.name]
        case np.generic():
            return "scalar", [np.asarray(value)]
        case np.ndarray() if value.dtype == object:
            return "objects", (value.shape, *value.flat)
        case np.ndarray() if value.dtype.name in dtypes.BY_NAME and value.dtype.isnative:
            return "array", (dtypes.from_numpy(value.dtype), value.shape, value.tobytes())
        case types.FunctionType():
            return "function", [_name_of(value)]
        case functools.partial():
            return "partial", (value.func, value.args, value.keywords)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Primitive):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value) if field.init)
        return "record", (_name_of(type(value)), *fields)
    raise NotDataError(f"{type(value).__name__} cannot be written as data")


def _objects(shape: tuple[int, ...], *elements: Any) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


_BUILDERS: dict[str, Any] = {
    "record": lambda name, *fields: _named(name)(*fields),
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(items),
    "bytes": base64.b64decode,
    "dtype": dtypes.named,
    "symbol": Symbol,
    "operation": Operation,
    "terms": lambda *terms: expressions.from_terms(dict(terms)),
    "primitive": lambda name: _primitives()[name],
    "scalar": lambda array: array[()],
    "objects": _objects,
    "array": lambda dtype, shape, content: np.frombuffer(content, dtype.numpy).reshape(shape).copy(),
    "function": _named,
    "partial": lambda function, args, keywords: functools.partial(function, *args, **keywords),
}


def _decode(value: Any) -> Any:
    if type(value) is list:
        return tuple(map(_decode, value))
    if type(value) is dict:
        ((kind, parts),) = value.items()
        return _BUILDERS[kind](*map(_decode, parts))
    return value
