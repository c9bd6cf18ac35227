"""Keeps a runtime in a process of its own, so that it shares no threads, heap or libraries with another."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from rushlight.compiler.observation import Observer, observing
from rushlight.core.errors import RushlightError
from rushlight.measurement.errors import MeasurementError
from rushlight.measurement.runtimes import PEERS, Runtime
from rushlight.measurement.timing import wait_until_idle

Result = TypeVar("Result")


class Worker:
    """The parent's end. Between calls the child is asleep."""

    def __init__(
        self, name: str, open_runtime: Callable[[], Runtime], show_step: Callable[[str], None]
    ) -> None:
        self._name = name
        self._show_step = show_step
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, name, open_runtime), daemon=True)
        self._process.start()
        far_end.close()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(runtime, *arguments)`, computed in the child."""
        try:
            self._connection.send((function, arguments))
            kind, content = self._connection.recv()
            while kind == "step":
                self._show_step(content)
                kind, content = self._connection.recv()
        except (EOFError, ConnectionError) as error:
            self._process.join()
            raise MeasurementError(
                f"the process for {self._name} ended with status {self._process.exitcode}"
            ) from error
        if kind == "error":
            raise content
        return content

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()


class _StepRelay(Observer):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def step(self, description: str) -> None:
        self._connection.send(("step", description))


def _serve(connection: Connection, name: str, open_runtime: Callable[[], Runtime]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process.
    runtime = None
    # The connection breaks when the parent dies.
    with contextlib.suppress(EOFError, ConnectionError), observing(_StepRelay(connection)):
        while True:
            function, arguments = connection.recv()
            try:
                runtime = runtime or open_runtime()
                reply = ("result", function(runtime, *arguments))
            except Exception as error:
                if name in PEERS:  # A peer's exceptions share no base class, and may not pickle.
                    reply = ("error", MeasurementError(f"{name} cannot run the model: {error}"))
                elif isinstance(error, RushlightError | OSError | MemoryError):
                    reply = ("error", error)
                else:
                    raise
            wait_until_idle()
            connection.send(reply)
