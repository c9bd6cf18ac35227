"""Where a run's time goes, and how near each launch comes to the machine's limits."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rushlight.core import dtypes, expressions
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index
from rushlight.core.graph import TensorLayout
from rushlight.measurement.machine import Machine
from rushlight.runtime.program import Code, StageCode, Work
from rushlight.runtime.timeline import StageRun, Timeline, recording

_NANOSECOND = 1e-9
# The limits are measured after each share of the runs, and the best counts.
_ROUNDS = 3
# A busy machine only ever makes a limit look lower. One that a launch has beaten is measured again.
_MOST_FURTHER_MEASUREMENTS = 6


@dataclass(frozen=True)
class Demand:
    """Some work, and the least time in which this machine could do each side of it."""

    multiply_adds: int = 0
    operations: int = 0
    bytes: int = 0
    arithmetic_seconds: float = 0
    memory_seconds: float = 0
    #: How many of the launches skip what a mask hides. With any, the rest are upper bounds.
    skipping: int = 0
    #: What it took to time the launches one by one. It is also how far off their time may be.
    timing_seconds: float = 0

    def __add__(self, other: Demand) -> Demand:
        return Demand(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))

    @property
    def least_seconds(self) -> float:
        return max(self.arithmetic_seconds, self.memory_seconds)

    @property
    def bound(self) -> str:
        return "arithmetic" if self.arithmetic_seconds >= self.memory_seconds else "bandwidth"

    def share_of_limit(self, seconds: float) -> float | None:
        """Return how near the limit this time is, or None if the work cannot all have been done in it."""
        longest = seconds + self.timing_seconds
        return self.least_seconds / longest if 0 < self.least_seconds <= longest else None


@dataclass(frozen=True)
class Event:
    """One launch, host operation or loop. Times are seconds from the start of the run."""

    kind: Literal["kernel", "host", "loop"]
    name: str
    description: str
    origins: tuple[str, ...]
    start: float
    seconds: float
    demand: Demand = Demand()


@dataclass
class Row:
    """The launches of one kernel, or the uses of one host operation, in one run."""

    name: str
    description: str
    launches: int = 0
    seconds: float = 0
    demand: Demand = Demand()
    origins: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    runs: int
    #: Slowest first. Each time is a median over the runs.
    rows: list[Row]
    #: Python's checks of the inputs, and its making of the results.
    other_seconds: float
    #: The fastest run, and its length with the cost of recording it.
    events: list[Event]
    run_seconds: float
    multiply_adds_per_second: dict[str, float]
    #: By the size of the working set.
    bytes_per_second: dict[int, float]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows) + self.other_seconds


@dataclass(frozen=True)
class _Need:
    """A launch's work at known sizes, with the working set that each kind of its bytes is part of."""

    multiply_adds: int
    dtype: DType
    operations: int
    traffic: tuple[tuple[int, int], ...]
    may_skip: bool


class _Limits:
    """The best that the machine has been seen to do."""

    def __init__(self) -> None:
        self.rates: dict[DType, float] = {}
        self.bandwidths: dict[int, float] = {}

    def measure(self, machine: Machine, needs: Sequence[_Need]) -> None:
        for dtype in dict.fromkeys([dtypes.float32, *(need.dtype for need in needs)]):
            self.rates[dtype] = max(self.rates.get(dtype, 0), machine.multiply_adds_per_second(dtype))
        for working in {working for need in needs for count, working in need.traffic if count}:
            self.bandwidths[working] = max(self.bandwidths.get(working, 0), machine.bytes_per_second(working))

    def demand(self, need: _Need, timing_seconds: float) -> Demand:
        """Take the longest of the times, not their sum: other units and other caches work meanwhile."""
        return Demand(
            need.multiply_adds,
            need.operations,
            sum(count for count, _ in need.traffic),
            # A multiply-add is two operations.
            max(
                need.multiply_adds / self.rates[need.dtype],
                need.operations / (2 * self.rates[dtypes.float32]),
            ),
            max(count and count / self.bandwidths[working] for count, working in need.traffic),
            need.may_skip,
            timing_seconds,
        )


def _working_set(size: int) -> int:
    """Rounded down to a power of four, so that few need measuring and none is thought too slow."""
    return 1 << (max(size, 1 << 14).bit_length() - 1 & ~1)


class _Stages:
    """What is known of the generated stages that have run."""

    def __init__(self) -> None:
        self._work = functools.cache(StageCode.work)
        self._marks: dict[Code, str] = {}

    def names(self, call: StageRun) -> list[str]:
        """Name each launch's kernel. Every program counts its kernels from 0, so later ones are marked."""
        mark = self._marks.setdefault(call.program, f".{len(self._marks) + 1}" if self._marks else "")
        return [text.partition(":")[0] + mark for text in call.code.descriptions]

    def needs(self, timeline: Timeline) -> list[list[_Need]]:
        """For each call, those of its launches."""
        distinct = {(call.code, call.sizes): call for call in timeline.stages}
        # Between two reads of a weight come all the others, or in a loop those of its body.
        weight_bytes, counted = Counter[int](), set[tuple[Code, int, int]]()
        for call in distinct.values():
            read = sum(_evaluate(call, work.weight_bytes) for work in self._work(call.code))
            for depth in range(len(call.loops) + 1):
                # A weight that many launches share takes room in a cache only once.
                new = {(call.program, x, depth): layout for x, layout in call.weights.items()}
                held = sum(_bytes_of(call, layout) for key, layout in new.items() if key not in counted)
                weight_bytes[depth] += min(read, held)
                counted.update(new)
        needs = {
            key: [_need(call, work, weight_bytes[len(call.loops)]) for work in self._work(call.code)]
            for key, call in distinct.items()
        }
        return [needs[call.code, call.sizes] for call in timeline.stages]

    def events(self, run: _Run, limits: _Limits) -> Iterator[Event]:
        timeline, origin = run.timeline, run.start
        for call, needs in zip(timeline.stages, self.needs(timeline)):
            launches = zip(self.names(call), call.code.descriptions, self._work(call.code), needs)
            for (name, text, work, need), start, seconds in zip(
                launches, call.readings[1:], _durations(call)
            ):
                description = text.partition(": ")[2].partition(" at ")[0]
                times = (start - origin) * _NANOSECOND, seconds
                demand = limits.demand(need, (call.readings[1] - call.readings[0]) * _NANOSECOND)
                yield Event("kernel", name, description, work.origins, *times, demand)
        for start, stop in _loop_spans(timeline.stages, 0):
            yield Event("loop", "loop", "", (), (start - origin) * _NANOSECOND, (stop - start) * _NANOSECOND)
        for span in timeline.host_runs:
            times = (span.start - origin) * _NANOSECOND, (span.stop - span.start) * _NANOSECOND
            origins = (span.operation.origin,) if span.operation.origin else ()
            yield Event("host", f"host {span.operation.name}", "outside generated code", origins, *times)


def _loop_spans(calls: Iterable[StageRun], depth: int) -> Iterator[tuple[int, int]]:
    """Yield when each loop at this depth or deeper began and ended."""
    for (_, loop), group in itertools.groupby(
        calls, lambda call: (call.program, call.loops[depth : depth + 1])
    ):
        if loop:
            inside = list(group)
            yield inside[0].start, inside[-1].readings[-1]
            yield from _loop_spans(inside, depth + 1)


def _need(call: StageRun, work: Work, all_weight_bytes: int) -> _Need:
    own = _evaluate(call, work.read_bytes + work.written_bytes)
    traffic = (_evaluate(call, work.weight_bytes), all_weight_bytes), (own, _working_set(own))
    multiply_adds, operations = _evaluate(call, work.multiply_adds), _evaluate(call, work.operations)
    return _Need(multiply_adds, work.operand_dtype, operations, traffic, work.may_skip)


def _bytes_of(call: StageRun, layout: TensorLayout) -> int:
    return _evaluate(call, expressions.product(layout[0])) * layout[1].itemsize


def _evaluate(call: StageRun, index: Index) -> int:
    return expressions.evaluate(index, dict(zip(call.code.symbols, call.sizes)))


def _durations(call: StageRun) -> list[float]:
    """Of each launch, less what it costs to call it alone."""
    overhead, *steps = (stop - start for start, stop in zip(call.readings, call.readings[1:]))
    return [max(step - overhead, 0) * _NANOSECOND for step in steps]


@dataclass(frozen=True)
class _Run:
    timeline: Timeline
    start: int
    nanoseconds: int


def _record(action: Callable[[], object], *, has_stages: bool = True) -> _Run:
    with recording(has_stages=has_stages) as timeline:
        start = time.perf_counter_ns()
        action()
        return _Run(timeline, start, time.perf_counter_ns() - start)


def _times(run: _Run, stages: _Stages) -> dict[str, float]:
    """Return the seconds of each row, by its name."""
    times: dict[str, float] = defaultdict(float)
    for call in run.timeline.stages:
        for name, seconds in zip(stages.names(call), _durations(call)):
            times[name] += seconds
    for span in run.timeline.host_runs:
        times[f"host {span.operation.name}"] += (span.stop - span.start) * _NANOSECOND
    return times


def _python_seconds(action: Callable[[], object], seconds: float) -> float:
    """Return the time outside the driver, in runs that never pause. Pausing also cools Python's caches."""
    samples, deadline = list[int](), time.perf_counter() + seconds
    while len(samples) < _ROUNDS or time.perf_counter() < deadline:
        run = _record(action, has_stages=False)
        samples.append(run.nanoseconds - run.timeline.driving)
    return statistics.median(samples) * _NANOSECOND


def _rows(events: Iterable[Event], seconds_of: Callable[[str], float]) -> list[Row]:
    rows: dict[str, Row] = {}
    for event in events:
        if event.kind != "loop":
            if event.name not in rows:
                rows[event.name] = Row(event.name, event.description, seconds=seconds_of(event.name))
            rows[event.name].launches += 1
            rows[event.name].demand += event.demand
            rows[event.name].origins |= dict.fromkeys(event.origins)
    return sorted(rows.values(), key=lambda row: -row.seconds)


def _beats_limit(demand: Demand, seconds: float) -> bool:
    return not demand.skipping and demand.least_seconds > seconds + demand.timing_seconds


def profile(action: Callable[[], object], seconds: float) -> Profile:
    """Repeat an action that runs compiled code, for about this long."""
    action()
    stages, machine, limits = _Stages(), Machine(), _Limits()
    samples: list[dict[str, float]] = []
    fastest: _Run | None = None
    for _ in range(_ROUNDS):
        action()  # Refills the caches.
        deadline, earlier = time.perf_counter() + seconds / _ROUNDS, len(samples)
        while len(samples) == earlier or time.perf_counter() < deadline:
            run = _record(action)
            samples.append(_times(run, stages))
            fastest = run if fastest is None or run.nanoseconds < fastest.nanoseconds else fastest
        assert fastest is not None
        limits.measure(machine, [need for needs in stages.needs(fastest.timeline) for need in needs])
    assert fastest is not None

    def median(name: str) -> float:
        return statistics.median(sample.get(name, 0) for sample in samples)

    for further in range(_MOST_FURTHER_MEASUREMENTS + 1):
        if further:
            limits.measure(machine, [need for needs in stages.needs(fastest.timeline) for need in needs])
        events = sorted(stages.events(fastest, limits), key=lambda event: event.start)
        timed: list[Event | Row] = [*events, *_rows(events, median)]
        if not any(_beats_limit(each.demand, each.seconds) for each in timed):
            break
    return Profile(
        len(samples),
        _rows(events, median),
        _python_seconds(action, seconds / _ROUNDS),
        events,
        fastest.nanoseconds * _NANOSECOND,
        {dtype.name: rate for dtype, rate in limits.rates.items()},
        dict(sorted(limits.bandwidths.items())),
    )
