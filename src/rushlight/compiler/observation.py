"""Watching the compiler at work: progress, and dumps of what it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Observer:
    #: When true, nothing is taken from the disk cache, so that there is everything to show.
    wants_artifacts = False
    artifact_count = 0

    def step(self, description: str) -> None:
        """A step of compiling begins."""

    def artifact(self, file_name: str, text: str) -> None:
        """A pass's graph or a kernel's code. The name is the compiler's own."""


_NOBODY = Observer()
_observer: ContextVar[Observer] = ContextVar("observer", default=_NOBODY)
current_observer = _observer.get


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class Dump:
    """Numbers an observer's artifacts in the order in which they are made."""

    def __init__(self) -> None:
        self._observer = current_observer()
        self.is_wanted = self._observer.wants_artifacts

    def __call__(self, name: str, text: Callable[[], str]) -> None:
        if self.is_wanted:
            self._observer.artifact(f"{self._observer.artifact_count:03}_{name}", text())
            self._observer.artifact_count += 1
