"""Nested arguments and results as templates, with a slot for each value that the graph takes or gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rushlight.core.errors import InputError
from rushlight.tensors import structures
from rushlight.tensors.tensor import Tensor


class Slot:
    """Stands for the graph's input or result of this number."""

    def __init__(self, number: int) -> None:
        self.number = number


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor | torch.Tensor | np.ndarray)


def with_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of the containers, with `convert` applied to tensors and to all that is not plain."""
    tensors: list[Tensor] = []
    structure = structures.flatten(value, tensors)
    return structures.unflatten(structure, map(convert, tensors), convert)


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield whatever is not a container, with its path."""
    if not structures.is_container(value):
        yield path, value
    for key, part in structures.parts_of(value):
        yield from leaves(part, f"{path}[{key!r}]")


def match(template: Any, given: Any, path: str) -> Iterator[tuple[int, Any]]:
    """Yield each slot's number with its value. All else must be as it is in the template."""
    if isinstance(template, Slot):
        yield template.number, given
    elif structures.is_container(template):
        expected, parts = dict(structures.parts_of(template)), dict(structures.parts_of(given))
        if not structures.is_container(given) or expected.keys() != parts.keys():
            found = f"one of {list(parts)}" if structures.is_container(given) else f"a {type(given).__name__}"
            raise InputError(f"{path} was exported as a container of {list(expected)}, got {found}")
        for key, part in expected.items():
            yield from match(part, parts[key], f"{path}[{key!r}]")
    else:
        check_constant(template, given, path)


def check_constant(expected: Any, given: Any, path: str) -> None:
    if not is_same(expected, given):
        found = "a tensor" if is_array(given) else repr(given)
        raise InputError(
            f"the graph has {path}={expected!r} written into it, got {found}: convert the model again "
            "with that value, or make it a tensor"
        )


def is_same(expected: Any, given: Any) -> bool:
    """Return whether a constant is the one that was exported. An int and a float promote differently."""
    if is_array(given) or is_array(expected):
        return expected is given
    if any(isinstance(expected, kind) != isinstance(given, kind) for kind in (bool, int, float)):
        return False
    return bool(expected is given or expected == given or (expected != expected and given != given))


@dataclass(frozen=True)
class Signature:
    """How a call's arguments get their names."""

    #: Each exported argument, with slots in it.
    templates: Mapping[str, Any]
    #: The names of those that may go by position.
    order: tuple[str, ...]
    defaults: Mapping[str, Any]

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the exported arguments by name. Any other may only be given its default."""
        if len(args) > len(self.order):
            raise InputError(f"the model takes {len(self.order)} argument(s) by position, got {len(args)}")
        given = dict(zip(self.order, args))
        if twice := given.keys() & kwargs.keys():
            raise InputError(f"the argument {min(twice)} is given both by position and by name")
        given |= kwargs
        for name in given.keys() - self.templates.keys():
            if name not in self.defaults or not is_same(self.defaults[name], given[name]):
                raise InputError(
                    f"the model was exported with the arguments {list(self.templates)}, and not with "
                    f"{name}: convert it again with that among the examples"
                )
        for name in self.templates.keys() - given.keys():
            if name not in self.defaults or not is_same(self.templates[name], self.defaults[name]):
                raise InputError(f"the model was exported with the argument {name}, so each call needs it")
            given[name] = self.defaults[name]
        return {name: given[name] for name in self.templates}

    def values(self, bound: Mapping[str, Any]) -> list[Any]:
        """Return the value of each slot, in order."""
        found = dict(pair for name, part in self.templates.items() for pair in match(part, bound[name], name))
        return [found[number] for number in range(len(found))]

    def paths(self) -> list[str]:
        """Return where each slot lies among the arguments."""
        found = {
            leaf.number: path
            for name, template in self.templates.items()
            for path, leaf in leaves(template, name)
            if isinstance(leaf, Slot)
        }
        return [found[number] for number in sorted(found)]


def filled(template: Any, values: Any) -> Any:
    """Return the template with these values in its slots. No code of its classes runs."""
    return with_leaves(template, lambda leaf: values[leaf.number] if isinstance(leaf, Slot) else leaf)
