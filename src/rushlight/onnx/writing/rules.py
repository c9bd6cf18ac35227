"""The tables of translations. A rule is `rule(build, *operands, **attributes)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from rushlight.onnx.writing.values import Value

_Rule = TypeVar("_Rule", bound=Callable[..., "Value | None"])

#: By the name of the primitive.
PRIMITIVES: dict[str, Callable[..., Value]] = {}
#: By the name of the composition. A rule gives None where its operator would not mean the same.
COMPOSITIONS: dict[str, Callable[..., Value | None]] = {}


def primitive(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    return lambda rule: PRIMITIVES.setdefault(name, rule)


def composition(name: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        COMPOSITIONS[name] = rule
        return rule

    return register
