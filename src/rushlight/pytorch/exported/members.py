"""The submodules of a converted model, which hold its weights and modes under their names."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from rushlight.core.errors import UnsupportedError
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.pytorch.exported.exporter import Modes
from rushlight.pytorch.exported.program import copied
from rushlight.pytorch.exported.sources import Weight
from rushlight.tensors.tensor import Tensor

_is_training = operator.attrgetter("training")


class Submodule(Module):
    """Holds the weights and the mode of one of the model's submodules. The graph computes for them all."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "a converted model is one graph, so its submodules cannot be called or hooked: "
            "do that in PyTorch, before converting it"
        )

    forward = register_forward_hook = register_forward_pre_hook = _refuse
    register_full_backward_hook = register_full_backward_pre_hook = _refuse

    def __getitem__(self, key: int | str) -> Any:
        return child(self, key)


def child(module: Module, key: int | str) -> Any:
    """Return a child, as a Sequential, a ModuleList or a ModuleDict would."""
    if isinstance(key, str) or str(key) in module._modules:
        return module._modules[str(key)]
    return list(module._modules.values())[key]


def add_members(root: Module, modes: Modes, weights: Sequence[Weight]) -> None:
    """Give a module its submodules, and copies of the weights."""
    # The tables are filled directly, since a member may have the name of one of our methods.
    modules: dict[str, Module] = {}
    for path, is_training in modes.items():
        modules[path] = Submodule() if path else root
        modules[path].training = is_training
        if path:
            parent, _, name = path.rpartition(".")
            modules[parent]._modules[name] = modules[path]
    copies: dict[Any, Any] = {}
    for full_name, theirs, is_parameter, is_persistent in weights:
        path, _, name = full_name.rpartition(".")
        # A file has a separate tensor for each name of a tied weight.
        place = theirs.data_ptr() if theirs.numel() else id(theirs)
        if (key := (place, theirs.shape, theirs.stride(), theirs.dtype, is_parameter)) not in copies:
            copies[key] = Parameter(copied(theirs), theirs.requires_grad) if is_parameter else copied(theirs)
        (modules[path]._parameters if is_parameter else modules[path]._buffers)[name] = copies[key]
        if not is_persistent:
            modules[path]._transient_buffers.add(name)


class Members:
    """Reads the weights and modes below a module at each call, in a few loops that run in C.

    For `compile` to watch every table of hundreds of submodules would take a tenth of a small network's time.
    """

    def __init__(self, root: Module, paths: Iterable[str]) -> None:
        self._root = root._parameters, root._buffers, root._modules  # The module itself would make a cycle.
        self._paths = [path for path in paths if path]
        self._state = self._read()

    def current(self) -> tuple[Any, ...]:
        """Return the weights' names, the weights, the submodules' modes, and any submodule that was replaced.

        It is the same object for as long as nothing changes.
        """
        tables, members, modules, modes, summary = self._state
        now = [*itertools.chain.from_iterable(tables)]
        is_same = len(now) == len(members) and all(map(operator.is_, now, members))
        if is_same and tuple(map(_is_training, modules)) == modes and not summary[3]:
            return summary
        self._state = state = self._read()
        return state[-1]

    def _read(self) -> tuple[Any, ...]:
        found: dict[str, Module] = {}
        weights: dict[str, Tensor] = {}
        tables: list[Any] = []
        for prefix, (parameters, buffers, children) in _walk("", self._root):
            found |= {prefix + name: module for name, module in children.items()}
            weights |= {prefix + name: x for name, x in (*parameters.items(), *buffers.items())}
            tables += [table.values() for table in (parameters, buffers, children) if table]
        replaced = next((path for path in self._paths if type(found.get(path)) is not Submodule), "")
        modules = [] if replaced else [found[path] for path in self._paths]
        modes = tuple(map(_is_training, modules))
        summary = tuple(weights), tuple(weights.values()), modes, replaced
        return tables, [*itertools.chain.from_iterable(tables)], modules, modes, summary


def _walk(prefix: str, tables: Any) -> Iterator[tuple[str, Any]]:
    yield prefix, tables
    for name, module in tables[2].items():
        if type(module) is Submodule:
            yield from _walk(f"{prefix}{name}.", (module._parameters, module._buffers, module._modules))
