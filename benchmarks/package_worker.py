"""A process that runs one package's job, on ONNX Runtime or under `rushlight exec`."""

import functools
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.package_jobs import JOBS

#: The greatest difference in an array, over its greatest magnitude. Piper's sound comes nearest, at 5e-4.
TOLERANCE = 2e-3


class Answer(NamedTuple):
    result: Any
    seconds: float
    #: The part of that inside sessions.
    session_seconds: float
    #: Since the process began. ONNX Runtime has none.
    compilations: int


class Worker:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        #: The package of the sessions' class, and the length of the job's stream.
        self.runtime, self.input_count = self._receive()

    def _receive(self) -> Any:
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise RuntimeError(f"{self._process.args} ended with status {self._process.wait()}") from None

    def answers(self, numbers: Iterable[int]) -> list[Answer]:
        self._process.stdin.write(pickle.dumps(list(numbers)))
        self._process.stdin.flush()
        return [Answer(*fields) for fields in self._receive()]


@contextmanager
def started(package: str, *, on_rushlight: bool) -> Iterator[Worker]:
    prefix = ["-m", "rushlight", "exec", "--as", "onnxruntime"] if on_rushlight else []
    command = [sys.executable, *prefix, "-m", "benchmarks.package_worker", package]
    with subprocess.Popen(
        command, cwd=Path(__file__).parent.parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        yield Worker(process)


def assert_agreement(ours: Any, theirs: Any) -> None:
    """Check that text and integers are equal, and that floats are within `TOLERANCE`."""
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_agreement(*pair)
    elif np.asarray(theirs).dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, 0, TOLERANCE * np.abs(theirs).max(), strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


class _Meter:
    """Times every session's runs."""

    def __init__(self, session_class: type) -> None:
        self.seconds, self._sessions = 0.0, set()
        for name in ("run", "run_with_iobinding"):
            setattr(session_class, name, self._timed(getattr(session_class, name)))

    def _timed(self, method: Any) -> Any:
        @functools.wraps(method)
        def timed(session: Any, *arguments: Any, **keywords: Any) -> Any:
            self._sessions.add(session)
            start = time.perf_counter()
            results = method(session, *arguments, **keywords)
            self.seconds += time.perf_counter() - start
            return results

        return timed

    @property
    def compilations(self) -> int:
        return sum(session.stats.compilations for session in self._sessions if hasattr(session, "stats"))


def _serve(package: str) -> None:
    from onnxruntime import InferenceSession

    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Packages print.

    def send(message: Any) -> None:
        pipe.write(pickle.dumps(message))
        pipe.flush()

    job, meter = JOBS[package](), _Meter(InferenceSession)

    def answer(number: int) -> tuple:
        meter.seconds, start = 0.0, time.perf_counter()
        result = job.run(job.inputs[number])
        return result, time.perf_counter() - start, meter.seconds, meter.compilations

    send((InferenceSession.__module__.partition(".")[0], len(job.inputs)))
    while sys.stdin.buffer.peek(1):
        send([answer(number) for number in pickle.load(sys.stdin.buffer)])


if __name__ == "__main__":
    _serve(sys.argv[1])
