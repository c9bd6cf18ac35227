"""Pausing Python's collector of cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from rushlight.core.forks import at_fork

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause it for work that makes many objects and few cycles, such as a compilation.

    It would go through all that is alive again and again, and find nothing.
    """
    global _is_paused
    if not gc.isenabled():  # Of many threads, only one that will enable it again may disable it.
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        gc.enable()
        _is_paused = False


def _end_pause() -> None:
    """Enable it in a forked child, which lacks the thread that would."""
    global _is_paused
    if _is_paused:
        gc.enable()
        _is_paused = False


at_fork(after_in_child=_end_pause)
