"""Turning the recording of gradients off."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rushlight.eager.state import state


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients in this thread: use as `with no_grad():` or as the decorator `@no_grad()`."""
    outer, state.grad_enabled = state.grad_enabled, False
    try:
        yield
    finally:
        state.grad_enabled = outer


def is_grad_enabled() -> bool:
    """Whether this thread is outside every `no_grad`."""
    return state.grad_enabled
