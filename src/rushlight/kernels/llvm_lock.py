"""Which threads may be inside LLVM: several that generate code, and none at a fork or at exit."""

from __future__ import annotations

import atexit
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from rushlight.core import forks

#: How many threads may generate code at once. Python cannot write IR fast enough for more.
SEAT_COUNT = 8
_SEATS = [forks.new_lock() for _ in range(SEAT_COUNT)]
# llvmlite holds the last during each call, and has no public name for it. A seated thread may wait for it.
_LOCKS = [*_SEATS, llvm.ffi.lib._lock._lock]


@contextmanager
def seat() -> Iterator[int]:
    """Let this thread call LLVM without llvmlite's lock, and yield a number that no other such thread has."""
    number = next((n for n, lock in enumerate(_SEATS) if lock.acquire(blocking=False)), None)
    if number is None:
        _SEATS[number := 0].acquire()
    try:
        yield number
    finally:
        _SEATS[number].release()


class _AfterExitHandlers:
    """Takes the locks for good, since exit destroys LLVM's tables under any daemon thread that is using them.

    Taking them in the handler itself could hang a later handler that waits for such a thread. `atexit` drops
    its handlers once all have run, and while other threads can still finish their calls.
    """

    _is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        if self._is_exiting:
            for lock in _LOCKS:
                lock.acquire()


def hold_at_forks_and_exit() -> None:
    # A child forked in the middle of a call would find LLVM half changed, and a lock held for ever.
    for lock in _LOCKS:
        forks.wait_at_fork(lock)
    atexit.register(_AfterExitHandlers())
