"""How the library tells whoever watches a trace what it reads, and does, besides tensor operations."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import CodeType
from typing import Any, TypeVar

from rushlight.tensors.state import state

_Function = TypeVar("_Function", bound=Callable[..., Any])


class TraceObserver:
    """The default observer, which does nothing. `rushlight.jit.observer` has the real one."""

    def doubt(self, reason: str) -> None:
        """Say that the code does something that no program repeats. `reason` follows the word "it"."""

    def depend(self, read: Callable[[], Any], name: str, *, follow: bool = False) -> None:
        """Say that the trace holds only while `read()` stays the same, and with `follow` all inside it."""

    def paused(self) -> AbstractContextManager[Any]:
        """Return a context for long library work that calls no user's code."""
        return nullcontext()

    def without_effects(
        self, trace: Any, functions: tuple[Callable[..., Any], ...]
    ) -> AbstractContextManager[Any]:
        """Return a context for tracing a region, which abandons it if these have effects in Python."""
        return nullcontext()


#: By id, the code of the functions that say themselves what they `depend` on.
UNOBSERVED: dict[int, CodeType] = {}


def unobserved(function: _Function) -> _Function:
    """Mark a function of a layer or an optimiser whose reads are not to be watched."""
    UNOBSERVED[id(function.__code__)] = function.__code__
    return function


def doubt(reason: str) -> None:
    if state.trace is not None:
        state.trace.observer.doubt(reason)


def depend(read: Callable[[], Any], name: str, *, follow: bool = False) -> Any:
    """Return `read()`. A compiled function runs its Python again when that changes."""
    if state.trace is None:
        return read()
    with state.trace.observer.paused():
        state.trace.observer.depend(read, name, follow=follow)
        return read()
