"""A record of when each launch and host operation ran. It is kept only while someone asks for one."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rushlight.core.expressions import Symbol
from rushlight.core.graph import TensorLayout
from rushlight.kernels.context import Slot, Status
from rushlight.runtime import steps
from rushlight.runtime.program import Code, HostOperation, Program, StageCode


class StageRun(NamedTuple):
    """One pass over a stage's launches. Times are nanoseconds on `time.perf_counter_ns`."""

    program: Code
    code: StageCode
    sizes: tuple[int, ...]
    start: int
    #: Two readings around a call that launches nothing, and then one after each launch.
    readings: list[int]
    #: The counters of the loops that it is in, from the outermost.
    loops: tuple[Symbol, ...]
    #: The weights that it reads, by their buffers.
    weights: dict[int, TensorLayout]


class HostRun(NamedTuple):
    operation: HostOperation
    start: int
    stop: int


@dataclass
class Timeline:
    stages: list[StageRun] = field(default_factory=list)
    host_runs: list[HostRun] = field(default_factory=list)
    #: Without this the driver never pauses, and only `driving` is kept.
    has_stages: bool = True
    #: The nanoseconds from each driver's first call to its last return.
    driving: int = 0
    _loops: dict[Code, dict[int, tuple[Symbol, ...]]] = field(default_factory=dict)

    def begin(self, program: Program, context: Any) -> None:
        """Have the driver pause before each stage."""
        context[Slot.PAUSE] = self.has_stages
        if self.has_stages and program.code not in self._loops:
            self._loops[program.code] = dict(_loops_around(program.steps, ()))
        self.driving -= time.perf_counter_ns()

    def end(self) -> None:
        self.driving += time.perf_counter_ns()

    def run_stage(
        self,
        run: Callable[[Any], None],
        context: Any,
        program: Program,
        stage: steps.Stage,
        sizes: Mapping[Symbol, int],
    ) -> None:
        """Time a paused stage's launches one by one. The driver's next call goes on after the stage."""
        code, clock, readings = program.code.stages[stage.number], time.perf_counter_ns, []
        status, pause, paused = int(Slot.STATUS), int(Slot.PAUSE), int(Status.PAUSED)
        first, start = code.first_launch + 1, clock()
        # The first empty call warms up the second, which shows what a call costs.
        for context[pause] in [first, *range(first, first + len(code.descriptions) + 1)]:
            run(context)
            readings.append(clock())
            if context[status] != paused:
                return
        context[pause] += 1
        values, loops = tuple(sizes[x] for x in code.symbols), self._loops[program.code][stage.number]
        layouts = code.inputs[len(stage.inputs) :]
        weights = {program.buffers.buffer_of[x]: layout for x, layout in zip(stage.weights, layouts)}
        self.stages.append(StageRun(program.code, code, values, start, readings, loops, weights))

    @contextmanager
    def host_span(self, operation: HostOperation) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self.host_runs.append(HostRun(operation, start, time.perf_counter_ns()))


def _loops_around(block: Iterable[steps.Step], loops: tuple[Symbol, ...]) -> Iterator[tuple[int, Any]]:
    for step in block:
        match step:
            case steps.Stage():
                yield step.number, loops
            case steps.Once():
                yield step.stage.number, loops
            case steps.Branch():
                yield from _loops_around((*step.then, *step.otherwise), loops)
            case steps.Loop():
                yield from _loops_around(step.body, (*loops, step.counter))


_timeline: ContextVar[Timeline | None] = ContextVar("timeline", default=None)
current_timeline = _timeline.get


@contextmanager
def recording(*, has_stages: bool = True) -> Iterator[Timeline]:
    """Record the programs that this thread runs."""
    token = _timeline.set(timeline := Timeline(has_stages=has_stages))
    try:
        yield timeline
    finally:
        _timeline.reset(token)
