"""Sharing a stream of random numbers between threads. A stream is two int64: a seed and a counter."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rushlight.core import forks
from rushlight.core.dtypes import Array

#: Held while any stream's counter is moved. That is brief, so one lock serves them all.
advancing = forks.new_lock()

#: The stream of the default generator. It is here so that a session can draw from it without any tensors.
DEFAULT_STREAM = np.array([int.from_bytes(os.urandom(8), signed=True), 0], np.int64)

# 2**64 over the golden ratio, as an int64. However many of these jumps are made, they land far apart.
_JUMP = 0x9E3779B97F4A7C15 - 2**64


@contextmanager
def borrowed(stream: Array) -> Iterator[Array]:
    """A copy for one run of a program to draw from, which may not know ahead how much it will draw.

    The stream meanwhile jumps far away, so that other threads neither wait nor draw the same numbers.
    If none has, it goes on from where the run ended.
    """
    with advancing:
        own = stream.copy()
        stream[1:] += _JUMP
        left = stream.tolist()
    try:
        yield own
    finally:
        with advancing:
            if stream.tolist() == left:
                stream[:] = own
