"""The kernel for a chain of kernels, which go through an image together, a band of lines at a time.

Each link reads only the rows that the link before has just stored, so the tensors between them are never
whole: each is a few lines in the worker's scratch memory, which stay in the cache. A link's code is its
own kernel's, over a buffer whose address is moved so that the band's rows fall into that memory.

A depthwise link needs lines above and below its own, so it starts a new segment, and the segment before it
runs a little ahead and stores into a ring of lines. Only a task's first band computes any line twice.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from rushlight.core.dtypes import DType, float32, uint8
from rushlight.core.expressions import Index, ceil_divide, maximum, minimum
from rushlight.kernels.frame import THREADS, Frame, Multiplying, tasks_wanted
from rushlight.kernels.language import Pointer, Value, Variable
from rushlight.kernels.products.nest import LEAST_MULTIPLICATIONS

# A task has this many lines for each that it shares with its neighbour, unless a thread would be idle.
_LINES_FOR_OVERLAP = 16


class Banded(Protocol):
    """A nest that can compute any run of its rows: the positions of its result, less the last axis."""

    def emit_rows(self, frame: Frame, first: Value, stop: Value) -> None:
        """Write the code for at least one row."""


@dataclass(frozen=True)
class Link:
    nest: Banded
    #: The chain's number for each of the nest's buffers, or else PASSED_IN or PASSED_ON.
    buffers: tuple[int, ...]
    #: The bytes of one row of what it passes on.
    row_bytes: Index


PASSED_IN, PASSED_ON = -1, -2


@dataclass(frozen=True)
class Reach:
    """Line `y` of a segment reads `span` lines of the segment before, from `y * stride - padding`."""

    stride: int = 1
    span: int = 1
    padding: Index = 0

    def lines_read(self, lines: Index) -> Index:
        return (lines - 1) * self.stride + self.span


@dataclass(frozen=True)
class Segment:
    """Links that all compute the same rows."""

    links: tuple[Link, ...]
    reach: Reach
    #: Of one image, whose last line may be short.
    rows: Index
    lines: Index
    line_rows: Index
    #: The most lines that it computes at a time. Its ring has as many.
    band: Index = 1


@dataclass(frozen=True)
class ChainNest:
    images: Index
    segments: tuple[Segment, ...]

    def multiply_adds(self) -> tuple[Index, DType]:
        nests = (link.nest for segment in self.segments for link in segment.links)
        counts = [nest.multiply_adds() for nest in nests if isinstance(nest, Multiplying)]
        narrowest = min((dtype for _, dtype in counts), key=lambda dtype: dtype.itemsize, default=float32)
        return sum(count for count, _ in counts), narrowest

    def _parts(self, frame: Frame) -> Value:
        """Return how many tasks share one image."""
        images, lines = maximum(self.images, 1), self.segments[-1].lines
        wanted = ceil_divide(tasks_wanted(self.multiply_adds()[0], LEAST_MULTIPLICATIONS), images)
        overlap = sum(max(segment.reach.span - segment.reach.stride, 0) for segment in self.segments)
        most = maximum(lines // (overlap * _LINES_FOR_OVERLAP), 1) if overlap else lines
        k, parts, threads = frame.k, frame.index(minimum(wanted, most)), frame.known[THREADS]
        is_uneven = (frame.index(wanted) > 1) & (parts * frame.index(images) % threads).differs(0)
        parts = k.select(is_uneven, (parts + threads - 1) // threads * threads, parts)
        return k.minimum(parts, frame.index(lines))

    def task_count(self, frame: Frame) -> Value:
        return frame.index(self.images) * self._parts(frame)

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, parts, last = frame.k, self._parts(frame), self.segments[-1]
        first, stop = frame.share(frame.index(last.lines), task % parts, parts)
        rings = [frame.scratch(uint8, x.band * x.line_rows * x.links[-1].row_bytes) for x in self.segments]
        done = [k.variable(line) for line in self._lines_before(frame, first, at_end=False)]
        bands = (stop - first - 1) // frame.index(last.band) + 1
        with k.loop(bands) as band:
            needed = self._lines_before(frame, first + (stop - first) * (band + 1) // bands, at_end=True)
            for number, segment in enumerate(self.segments):
                writer = _SegmentWriter(frame, segment, task // parts, rings[number - 1], rings[number])
                writer.advance(done[number], needed[number])

    def _lines_before(self, frame: Frame, line: Value, *, at_end: bool) -> list[Value]:
        """Return, for each segment, where the lines start or stop that a run of the last one's needs."""
        k, lines = frame.k, [line]
        for before, after in reversed(list(zip(self.segments, self.segments[1:]))):
            reach = after.reach
            edge = lines[0] * reach.stride + frame.index(at_end * (reach.span - reach.stride) - reach.padding)
            lines.insert(0, k.minimum(k.maximum(edge, 0), frame.index(before.lines)))
        return lines


@dataclass(frozen=True)
class _SegmentWriter:
    frame: Frame
    segment: Segment
    image: Value
    #: The ring of the segment before, and its own.
    source: Pointer
    ring: Pointer

    def advance(self, done: Variable, needed: Value) -> None:
        """Compute the lines up to `needed`, in runs that do not pass the ring's end."""
        frame, k, segment = self.frame, self.frame.k, self.segment
        band, has_ring = frame.index(segment.band), PASSED_ON in segment.links[-1].buffers
        with k.forever(), frame.scope():
            first = done.value
            k.leave_if(first >= needed)
            slot = first % band if has_ring else k.index(0)
            done.value = stop = k.minimum(needed, first + band - slot)
            with k.when(frame.index(segment.rows) > 0):
                self._emit_lines(first, stop, slot)

    def _emit_lines(self, first_line: Value, stop_line: Value, slot: Value) -> None:
        frame, segment, passed = self.frame, self.segment, self.source
        rows, line_rows = frame.index(segment.rows), frame.index(segment.line_rows)
        first = self.image * rows + first_line * line_rows
        stop = self.image * rows + frame.k.minimum(stop_line * line_rows, rows)
        for link in segment.links:
            if link is segment.links[-1]:
                start = self.ring + slot * line_rows * frame.index(link.row_bytes)
            else:
                start = frame.scratch(uint8, segment.band * segment.line_rows * link.row_bytes)
            inner = {PASSED_IN: passed, PASSED_ON: start + -first * frame.index(link.row_bytes)}
            with frame.with_buffers([inner.get(x) or frame.buffer(x, uint8) for x in link.buffers]):
                link.nest.emit_rows(frame, first, stop)
            passed = inner[PASSED_ON]
