"""The table of ATen's operators. An operator is a typed function of our tensors, with ATen's arguments.

Positional arguments all arrive by position, with the schema's defaults filled in. Keywords keep ATen's names.

- `layout`, `memory_format` and the like never arrive: the compiler chooses how tensors lie in memory.
- `device` is that of the graph's inputs.
- A keyword named `node` receives the FX node, whose example values hold PyTorch's strides.
- Several results are a tuple. One that is seldom read may be a function, which is called only if it is.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import torch

from rushlight.core import forks
from rushlight.tensors.tensor import Tensor

#: A result that is computed only if the graph reads it.
Deferred: TypeAlias = Callable[[], Tensor]
#: Given a node, and its arguments by name with PyTorch's example tensors, say what cannot be done, or None.
Limit: TypeAlias = Callable[[torch.fx.Node, dict[str, Any]], str | None]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """The meaning of one overload."""

    function: Callable[..., Any]
    limit: Limit | None = None

    @forks.cached_property
    def takes_node(self) -> bool:
        return "node" in inspect.signature(self.function).parameters


#: By the overload's full name, such as "aten.add.Tensor".
OPERATORS: dict[str, Operator] = {}
#: Decompositions of our own, which replace PyTorch's.
REWRITES: dict[Any, Callable[..., Any]] = {}

# Beyond Core ATen's own decompositions, these also lead to the table.
_FURTHER_DECOMPOSED = (
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_batch_norm_with_update_functional",
    "as_strided_copy",
    "batch_norm_backward",
    "dist",
    "narrow_copy",
    "permute_copy",
    "unbind_copy",
    "view_copy",
)


def operator(*names: str, limit: Limit | None = None) -> Callable[[_Function], _Function]:
    """Register a function as the meaning of these overloads."""

    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, limit)))
        return function

    return register


def same_as_aten(module: ModuleType, names: str, overloads: str = "default") -> None:
    """Register functions that have ATen's names and arguments already. Spaces separate the lists' items."""
    for name in names.split():
        operator(*(f"aten.{name}.{overload}" for overload in overloads.split()))(getattr(module, name))


def only_floats(node: torch.fx.Node, arguments: dict[str, Any]) -> str | None:
    """Refuse the integer form of an operator that averages, which PyTorch rounds in ways of its own."""
    return None if node.meta["val"].is_floating_point() else "for integers"


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Return the decompositions that lead from all of ATen to the table, and leave the table's own whole."""
    importlib.import_module("rushlight.pytorch.operators")
    further = torch._decomp.get_decompositions(
        [getattr(torch.ops.aten, name) for name in _FURTHER_DECOMPOSED]
    )
    every = {**further, **torch.export.default_decompositions().materialize()}
    return {target: rule for target, rule in every.items() if str(target) not in OPERATORS} | REWRITES
