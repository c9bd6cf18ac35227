"""Work that another thread does while this one goes on."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def in_background(work: Callable[[], _Result], *, when: bool) -> Callable[[], _Result]:
    """Start the work `when` that pays, and return a function that gives its result."""
    results: list[_Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    def wait() -> _Result:
        thread.join()
        if errors:
            raise errors.pop()
        return results.pop()

    if when:
        thread = threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True)
        with contextlib.suppress(RuntimeError):  # No thread may start, as while the interpreter exits.
            thread.start()
            return wait
    return work
