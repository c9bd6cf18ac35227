"""Pausing Python's collector of cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause it for work that makes many objects and few cycles, such as a compilation.

    It would go through all that is alive again and again, and find nothing.
    """
    was_enabled = gc.isenabled()
    if was_enabled:  # Of many threads, only one that will enable it again may disable it.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
