"""This process's place in an MPI job, from its first use until it exits.

MPI waits for ever, or mixes up data, when ranks make different calls. So before any data moves, every
rank announces the call that it is in, and a rank that exits announces that. All ranks read the same
announcements, and so either all go on or all raise the same error.
"""

from __future__ import annotations

import atexit
import faulthandler
import hashlib
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from types import TracebackType
from typing import Any

import numpy as np

from rushlight.core.dtypes import Array
from rushlight.core.errors import RushlightError
from rushlight.runtime import threads
from rushlight.runtime.cores import paid_cores
from rushlight.tensors.state import state

_EXIT = "exit"
_STANDARD_ERROR = 2
_ANNOUNCEMENT_BYTES = 160
# Ranks in step meet within the spin. One that waits for longer leaves its core to the others.
_SPIN_SECONDS = 1e-3
_LONGEST_SLEEP_SECONDS = 0.01
#: MPI's counts are C ints, and Open MPI 4 has no wider ones. So larger arrays go in pieces.
MOST_MESSAGE_BYTES = 1 << 28


class DistError(RushlightError, RuntimeError):
    """Ranks that disagree, a rank that is gone, or a process group that is not there."""


def digest(value: object) -> str:
    """A short text that is the same on two ranks if the value's `repr` is."""
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()


class World:
    """All the ranks. MPI can start only once in a process, so this outlives any process group."""

    def __init__(self, joining_seconds: float) -> None:
        self.mpi = _wait_for_every_rank_to_join(joining_seconds)
        # A communicator of our own, so that the user's messages never meet ours.
        self.communicator: Any = self.mpi.COMM_WORLD.Dup()
        self.rank: int = self.communicator.rank
        self.size: int = self.communicator.size
        self.timeout_seconds = math.inf
        self._process = os.getpid()
        #: Why no more calls can be made.
        self._broken: str | None = None
        #: An announcement that has not been answered. MPI may still write to its buffers.
        self._unanswered: Any = None
        if self.size > 1:
            self._report_exception, sys.excepthook = sys.excepthook, self._on_uncaught_exception
            atexit.register(self._on_exit)
            self._share_cores()

    def agree(self, call: str) -> None:
        """Wait for every rank, and raise unless all are in this same call."""
        if state.trace is not None:
            state.trace.cut("waits for other ranks")
        if os.getpid() != self._process:
            raise DistError(f"{call} was called in a child of rank {self.rank}, which is not a rank itself")
        if self._broken or self._unanswered:
            raise DistError(f"{call} cannot go on: {self._broken or 'an earlier call did not finish'}")
        calls = self._announce(call, self.timeout_seconds)
        if _EXIT in calls:
            self._broken = f"rank {calls.index(_EXIT)} has exited"
            raise DistError(f"{call} cannot go on: {self._broken}")
        for rank, other in enumerate(calls):
            if other != calls[0]:
                raise DistError(f"the ranks disagree: rank 0 is in {calls[0]}, and rank {rank} in {other}")

    def broadcast(self, data: Array, source: int) -> None:
        """Replace a flat array by that of the rank `source`."""
        for piece in _pieces(data):
            self.communicator.Bcast(data[piece], root=source)

    def combine(self, data: Array, operation: str) -> None:
        """Replace a flat array by the combination of every rank's. `operation` is MPI's name, such as SUM."""
        for piece in _pieces(data):
            self.communicator.Allreduce(self.mpi.IN_PLACE, data[piece], getattr(self.mpi, operation))

    def gather(self, data: Array) -> Array:
        """Return each rank's flat array as a row."""
        rows = np.empty((self.size, data.size), data.dtype)
        for piece in _pieces(data, copies=self.size):
            received = np.ascontiguousarray(rows[:, piece])  # No copy, if there is only one piece.
            self.communicator.Allgather(data[piece], received)
            rows[:, piece] = received
        return rows

    def _announce(self, call: str, timeout_seconds: float) -> list[str]:
        if len(call) > _ANNOUNCEMENT_BYTES:
            call = f"{call[: _ANNOUNCEMENT_BYTES // 2]}... ({digest(call)})"
        own = np.array([call], f"S{_ANNOUNCEMENT_BYTES}")
        calls = np.empty(self.size, own.dtype)
        self._unanswered = self.communicator.Iallgather(own.view(np.uint8), calls.view(np.uint8)), own, calls
        start = time.monotonic()
        while not self._unanswered[0].Test():
            waited = time.monotonic() - start
            if waited > timeout_seconds:
                raise DistError(f"rank {self.rank} waited {timeout_seconds:g} s for the others in {call}")
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 100, _LONGEST_SLEEP_SECONDS))
        self._unanswered = None
        return [text.decode() for text in calls]

    def _share_cores(self) -> None:
        """Each core counts for an equal part to each rank of this machine that may run on it."""
        machine = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED)
        own = threads.usable_cores()
        neighbours = machine.allgather(own)
        machine.Free()
        share = math.fsum(1 / sum(core in cores for cores in neighbours) for core in own)
        if (paid := paid_cores()) is not None:
            share = min(share, paid / len(neighbours))
        threads.set_default_count(max(1, math.floor(round(share, 6))))

    def _on_uncaught_exception(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            self._report_exception(kind, error, traceback)
        finally:
            if os.getpid() == self._process:
                self._end_job()

    def _on_exit(self) -> None:
        """Python does not tell an exit handler the status, so the others decide: do they still need us?"""
        if os.getpid() != self._process or self._broken or self.mpi.Is_finalized():
            return
        if self._unanswered:
            self._end_job()
        _flush()
        self._announce(_EXIT, math.inf)

    def _end_job(self) -> None:
        _flush()
        # The launcher ends a job that loses a rank. Unlike MPI_Abort, this lets it pass on our last words.
        os._exit(1)


def _pieces(data: Array, copies: int = 1) -> Iterator[slice]:
    """Divide a flat array so that this many copies of a piece fit in one message."""
    step = max(MOST_MESSAGE_BYTES // (data.itemsize * copies), 1)
    return (slice(start, start + step) for start in range(0, data.size, step))


def _wait_for_every_rank_to_join(seconds: float) -> Any:
    """Import MPI, or exit with a traceback when the time is up.

    The launcher does not notice a rank that exits before it joins. The others then wait inside this
    import, where only a watchdog that needs no GIL can reach them.
    """
    faulthandler.dump_traceback_later(seconds, exit=True, file=_STANDARD_ERROR)
    try:
        from mpi4py import MPI
    finally:
        faulthandler.cancel_dump_traceback_later()
    return MPI


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):  # It may be closed.
            stream.flush()
