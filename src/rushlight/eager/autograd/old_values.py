"""Copy-on-write for what a function saved for its gradient.

PyTorch composes some functions of several operations, which save their own intermediate results. So its
programs may overwrite the arguments before `backward`. Ours save the arguments instead, and copy one only
when such a write comes.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import ParamSpec

from rushlight.core import gpu
from rushlight.eager.autograd.nodes import Node, save
from rushlight.eager.state import state
from rushlight.eager.tensor import Tensor, Version, wrap

_Parameters = ParamSpec("_Parameters")


def keeps_old_values(function: Callable[_Parameters, Tensor]) -> Callable[_Parameters, Tensor]:
    """Let a function's arguments and result be written in place without spoiling its gradient."""

    @functools.wraps(function)
    def keeping(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Tensor:
        # Nothing overwrites a traced value, or one inside a composition.
        if not state.grad_enabled or state.trace is not None or state.inlining:
            return function(*args, **kwargs)
        start = Node(()).number
        result = function(*args, **kwargs)
        _register(result._node, start)
        return result

    return keeping


def _register(last: object, start: int) -> None:
    """Note each node made since `start` with the memory that it saved."""
    pending, seen = [last], set()
    while pending:
        node = pending.pop()
        if isinstance(node, Node) and node.number > start and node not in seen:
            seen.add(node)
            pending += node.edges
            for version in (saved[3] for saved in node.saved if saved and saved[3]):
                if version.keepers is None:
                    version.keepers = weakref.WeakSet()
                version.keepers.add(node)


def copy_for_keepers(version: Version) -> None:
    """Before a write to this memory, give the registered nodes copies of what they saved of it."""
    keepers, version.keepers = version.keepers, None
    for node in keepers or ():
        node.saved = [
            save(wrap(gpu.copied(saved[0]), saved[2], saved[1]))
            if saved and saved[3] is version and saved[4] == version.count
            else saved
            for saved in node.saved
        ]
