"""Tracing for a file, which cannot run the Python again: finding what it would freeze."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.jit.arguments import Arguments
from rushlight.jit.observer import LineObserver, definition_line
from rushlight.tensors.state import state


@contextmanager
def observed(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[LineObserver]:
    """Yield an observer for the block's call of the model. Afterwards, undo the call's changes to Python."""
    trace = state.trace
    assert trace is not None
    observer = trace.observer = LineObserver(definition_line(model))
    observer.begin(model, Arguments(args, kwargs))
    try:
        yield observer
    finally:
        observer.snapshot.outside.undo()


def warn_of_doubts(observer: LineObserver, file: str) -> None:
    if observer.doubts:
        message = f"{file} keeps what this call of the model's Python gave, but another call might differ: "
        warnings.warn(f"{message}{observer.doubts[0]}", UserWarning, stacklevel=2)
