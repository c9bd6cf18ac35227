"""The gradient of a convolution's filters, by Winograd's method.

It is the transpose of the forward kernel in the weights. At each point, the transformed inputs times
the transformed gradients are summed over the tiles, which is a matmul. Only those sums are transformed back.

A task sums a fixed part of the tiles, for a block of channels by a block of filters. So no sum depends on the
number of threads.

The transforms mix the taps, so two checks send work to a direct sum. A tile goes there if some tap would get
much of its rounding and little of its products, or if it holds only integers. A channel is summed again, for
a vector of filters, if a result is too small to tell from its rounding. That keeps zeros and signs.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import DType, float32, int32, int64
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.convolutions.toom_cook import Transform, along_each_axis, point_count
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value, Variable
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import ProductBlock, multiply
from rushlight.kernels.terms import Store, extent_of

# The channels, and the filters, of a task. Each block of one transforms the other again.
_MOST_IN_BLOCK = 128
# The tiles that are multiplied at once: the depth of each product.
_TILES_AT_ONCE = 32
# Enough tasks for many threads, unless clearing and transforming their sums would then take much of the time.
_TASKS = 16
_LEAST_TILES_IN_PART = 128
# A tile's rounding is relative to the energy of all its inputs times that of all its gradients. The pairs
# that are really multiplied must have this share of it, a part for each tap. An even image gives a quarter.
_LEAST_SHARE = 1 / 256
# Beside the magnitudes of the terms that it is transformed back from, a smaller result may be all rounding.
_LEAST_RESULT = 2.0**-18
_LINE = ALIGNMENT // float32.itemsize


def block_of(count: int, lanes: int) -> int:
    """Return how many of these channels or filters a task takes: whole vectors, in equal blocks."""
    return max(size for size in range(lanes, _MOST_IN_BLOCK + 1, lanes) if count % size == 0)


def part_count(tiles: int, channels: int, filters: int, lanes: int) -> int:
    """Return into how many parts the tiles are cut. It is a power of two, as the threads often are."""
    blocks = math.prod(count // block_of(count, lanes) for count in (channels, filters))
    return 1 << max(min(_TASKS // blocks, tiles // _LEAST_TILES_IN_PART), 1).bit_length() - 1


@dataclass(frozen=True)
class _Side:
    """The inputs or the gradients, as a task holds them."""

    tiles: Tiles
    #: A tile's positions along each axis, and their addresses.
    spans: tuple[int, ...]
    table: Pointer
    #: The task's channels or filters.
    first: Value
    count: int
    #: The transformed tiles: (points, panels, tiles, width). A spare row keeps the points in different sets.
    memory: Pointer
    width: int
    point_stride: int


@dataclass(frozen=True)
class _Task:
    inputs: _Side
    gradients: _Side
    #: The first tile, and the one after the last.
    first: Value
    stop: Value
    #: (points, panels, channels, width), with `point_stride` from point to point.
    sums: Pointer
    point_stride: int
    #: (channels, vectors of filters, taps, lanes). A channel and a vector of filters make a pair.
    results: Pointer


@dataclass(frozen=True)
class FilterGradientNest:
    engine: TileEngine
    inputs: Tiles
    gradients: Tiles
    transforms: tuple[Transform, ...]
    #: The epilogue, at these and at the tiles' column.
    part: Symbol
    tap: Symbol
    channel: Symbol
    stores: tuple[Store, ...]

    @property
    def _points(self) -> int:
        return point_count(self.transforms)

    @property
    def _taps(self) -> int:
        return math.prod(part.window for part in self.transforms)

    @property
    def _blocks(self) -> list[int]:
        """The blocks of channels and of filters."""
        return [x.channels // block_of(x.channels, self.engine.lanes) for x in (self.inputs, self.gradients)]

    def multiply_adds(self) -> tuple[Index, DType]:
        return self.inputs.count * self._points * self.inputs.channels * self.gradients.channels, float32

    def task_count(self, frame: Frame) -> Value:
        return frame.index(extent_of(self.part) * math.prod(self._blocks))

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, (channel_blocks, filter_blocks) = frame.k, self._blocks
        part = frame.known[self.part] = task // (channel_blocks * filter_blocks)
        sizes, outputs = zip(*((each.size, each.outputs) for each in self.transforms))
        inputs = self._side(frame, self.inputs, sizes, task // filter_blocks % channel_blocks, None)
        gradients = self._side(frame, self.gradients, outputs, task % filter_blocks, self.engine.width)
        stride = -(-gradients.count // gradients.width) * inputs.count * gradients.width + _LINE
        first, stop = frame.share(frame.index(self.inputs.count), part, frame.index(extent_of(self.part)))
        sums = frame.zeros(float32, self._points * stride)
        results = frame.zeros(float32, inputs.count * gradients.count * self._taps)
        work = _Task(inputs, gradients, first, stop, sums, stride, results)
        self._sum_tiles(frame, work)
        doubtful, count = self._transform_back(frame, work)
        with k.when(count > 0), self._each_tile(frame, work), k.loop(count) as number:
            self._add_directly(k, work, doubtful[number])
        self._finish(frame, work)

    @contextmanager
    def _each_tile(self, frame: Frame, work: _Task) -> Iterator[Value]:
        """Loop over the task's tiles, with both tables filled."""
        zeros = frame.zeros(float32, max(self.inputs.channels, self.gradients.channels))
        with frame.k.loop(work.stop, start=work.first) as number, frame.scope():
            tile = self.inputs.locate(frame, number)
            for side in work.inputs, work.gradients:
                side.tiles.fill_table(frame, tile, side.spans, side.table, zeros)
            yield number
            with frame.k.when((number % _TILES_AT_ONCE).equals(0)):
                frame.stop_if_cancelled()

    def _sum_tiles(self, frame: Frame, work: _Task) -> None:
        """Add each tile to the points' sums if it passes, and else to the results."""
        k, inputs, gradients = frame.k, work.inputs, work.gradients
        rows = frame.scratch(int64, inputs.count)
        with k.loop(inputs.count) as row:
            rows.set_pointer(row, inputs.memory + row)
        filled, earlier = k.variable(0), k.variable(k.constant(0, float32))
        with self._each_tile(frame, work) as number:
            for passes in k.branches(self._passes(k, work, earlier)):
                if passes:
                    self._transform(k, inputs, filled.value, "inputs")
                    self._transform(k, gradients, filled.value, "gradients")
                    filled.value += 1
                else:
                    with k.loop(inputs.count * gradients.count // self.engine.lanes) as pair:
                        self._add_directly(k, work, pair)
            is_last = (number + 1).equals(work.stop) & (filled.value > 0)
            with k.when(filled.value.equals(_TILES_AT_ONCE) | is_last):
                self._multiply(k, work, rows, filled.value)
                filled.value = k.index(0)

    def _side(
        self, frame: Frame, tiles: Tiles, spans: Sequence[int], block: Value, width: int | None
    ) -> _Side:
        count = block_of(tiles.channels, self.engine.lanes)
        width = width or (-(-count // _LINE) | 1) * _LINE  # So that a column spreads over the cache's sets.
        stride = (-(-count // width) * _TILES_AT_ONCE + 1) * width
        table, memory = tiles.new_table(frame, spans), frame.scratch(float32, self._points * stride)
        return _Side(tiles, tuple(spans), table, block * count, count, memory, width, stride)

    def _windows(self) -> list[list[int]]:
        """Return, for each of a tile's outputs, the positions of the inputs that it reads."""
        sizes, windows, outputs = zip(*((x.size, x.window, x.outputs) for x in self.transforms))
        positions = np.arange(math.prod(sizes)).reshape(sizes)
        views = np.lib.stride_tricks.sliding_window_view(positions, windows)
        return views.reshape(math.prod(outputs), -1).tolist()

    def _passes(self, k: Kernel, work: _Task, earlier: Variable) -> Value:
        """Return whether the tile's large inputs meet its large gradients at every tap.

        At a border some taps read only padding. So `earlier` has what the last even tile gave every tap, and
        rounding that is small beside that passes too.
        """
        of_inputs, of_gradients = (self._energies(k, side) for side in (work.inputs, work.gradients))
        by_tap = [k.constant(0, float32, self.engine.lanes)] * self._taps
        for energy, window in zip(of_gradients, self._windows()):
            whole = energy.folded(operator.add)
            by_tap = [k.multiply_add(of_inputs[x], whole, met) for x, met in zip(window, by_tap)]
        met = functools.reduce(k.minimum, (x.folded(operator.add) for x in by_tap))
        totals = _total(of_inputs), _total(of_gradients)
        needed = totals[0].folded(operator.add) * totals[1].folded(operator.add) * (_LEAST_SHARE / self._taps)
        has_fractions = operator.or_(*(k.intrinsic("roundeven", x).differs(x) for x in totals)).any()
        passes = (met + earlier.value >= needed) & (needed < math.inf) & (has_fractions | needed.equals(0))
        earlier.value = k.select(passes & (met > needed), met, earlier.value)
        return passes

    def _energies(self, k: Kernel, side: _Side) -> list[Value]:
        """Return, for each position, a vector whose lanes add up to its sum of squares."""
        lanes, count, energies = self.engine.lanes, math.prod(side.spans), []
        for start in range(0, count, side.spans[-1]):
            line = [
                side.table.pointer_at(start + place, float32) + side.first for place in range(side.spans[-1])
            ]
            sums = [k.variable(k.constant(0, float32, lanes)) for _ in line]
            with k.loop(side.count, step=lanes) as channel:
                for position, total in zip(line, sums):
                    x = (position + channel).load(lanes)
                    total.value = k.multiply_add(x, x, total.value)
            energies += [total.value for total in sums]
        return energies

    def _add_directly(self, k: Kernel, work: _Task, pair: Value) -> None:
        """Add the current tile's products to one pair's results."""
        inputs, gradients, lanes, windows = work.inputs, work.gradients, self.engine.lanes, self._windows()
        corners, vectors = [window[0] for window in windows], gradients.count // lanes
        name = f"window_corners_{'_'.join(map(str, corners))}"
        k.module.integer_table(name, corners)
        channel, column = inputs.first + pair // vectors, gradients.first + pair % vectors * lanes
        sums = [k.variable(k.constant(0, float32, lanes)) for _ in range(self._taps)]
        with k.loop(len(windows)) as output:
            grad = (gradients.table.pointer_at(output, float32) + column).load(lanes)
            window = inputs.table + k.address_of(name, int32)[output].to(int64)
            for offset, total in zip(windows[0], sums):
                total.value = k.multiply_add(grad, window.pointer_at(offset, float32)[channel], total.value)
        for tap, total in enumerate(sums):
            result = work.results + (pair * self._taps + tap) * lanes
            result.store(result.load(lanes) + total.value)

    def _transform(self, k: Kernel, side: _Side, slot: Value, kind: str) -> None:
        shape = "_".join(f"{part.size}x{part.window}" for part in self.transforms)
        name, lanes = f"transform_{kind}_{shape}_to_{side.width}_{side.point_stride}", self.engine.lanes
        if name not in k.module.definitions:
            functions: list[Callable[[Sequence[Value]], list[Value]]] = [
                part.of_inputs if kind == "inputs" else part.of_gradients for part in self.transforms
            ]
            with (
                k.module.function(name, [POINTER, POINTER, int64, int64]) as (
                    inner,
                    (rows, row, first, count),
                ),
                inner.loop(count, step=lanes) as channel,
            ):
                values = [
                    (rows.pointer_at(position, float32) + (first + channel)).load(lanes)
                    for position in range(math.prod(side.spans))
                ]
                place = row.to(float32) + (
                    channel + channel // side.width * (side.width * (_TILES_AT_ONCE - 1))
                )
                for point, value in enumerate(along_each_axis(values, side.spans, functions)):
                    (place + point * side.point_stride).store(value)
        k.call(name, side.table, side.memory + slot * side.width, side.first, side.count)

    def _multiply(self, k: Kernel, work: _Task, rows: Pointer, depth: Value) -> None:
        """Add the products of so many transformed tiles to the sums."""
        inputs, gradients = work.inputs, work.gradients
        width, panels = gradients.width, -(-gradients.count // gradients.width)
        with k.loop(self._points) as point, k.loop(panels) as number:
            panel = gradients.memory + (point * gradients.point_stride + number * (_TILES_AT_ONCE * width))
            block = ProductBlock(
                table=rows,
                panel=panel,
                sums=work.sums + (point * work.point_stride + number * (inputs.count * width)),
                ahead=panel + _TILES_AT_ONCE * width,
                ahead_bytes=width * float32.itemsize,
                table_step=0,
                rows=inputs.count,
                taps=1,
                first=point * (inputs.point_stride // inputs.width),
                depth=depth,
                stride=inputs.width,
                sums_stride=width,
                resume=1,
            )
            multiply(k, self.engine, block)

    def _transform_back(self, frame: Frame, work: _Task) -> tuple[Pointer, Value]:
        """Add the sums to the results. Clear the pairs that are in doubt, and return their list and count."""
        k, lanes, width, spans = frame.k, self.engine.lanes, work.gradients.width, work.inputs.spans
        vectors = work.gradients.count // lanes
        doubtful, count = frame.scratch(int64, work.inputs.count * vectors), k.variable(0)
        with k.loop(work.inputs.count) as channel, k.loop(vectors) as vector:
            pair, column = channel * vectors + vector, vector * lanes
            start = work.sums + ((column // width * work.inputs.count + channel) * width + column % width)
            points = [(start + point * work.point_stride).load(lanes) for point in range(self._points)]
            values = along_each_axis(points, spans, [part.to_taps for part in self.transforms])
            magnitudes = along_each_axis(
                list(map(abs, points)), spans, [part.to_tap_magnitudes for part in self.transforms]
            )
            results, doubts = work.results + pair * (self._taps * lanes), []
            for tap, (value, magnitude) in enumerate(zip(values, magnitudes)):
                total = (results + tap * lanes).load(lanes) + value
                (results + tap * lanes).store(total)
                doubts.append(abs(total) < magnitude * _LEAST_RESULT)
            with k.when(functools.reduce(operator.or_, doubts).any()):
                with k.loop(self._taps) as number:
                    (results + number * lanes).store(k.constant(0, float32, lanes))
                doubtful[count.value] = pair
                count.value += 1
        return doubtful, count.value

    def _finish(self, frame: Frame, work: _Task) -> None:
        """Run the epilogue on the results."""
        evaluator, lanes, inputs, gradients = Evaluator(frame), self.engine.lanes, work.inputs, work.gradients
        blocks = gradients.first // lanes, (gradients.first + gradients.count) // lanes
        with frame.loop(self.channel, inputs.first, inputs.first + inputs.count) as channel:
            for block in evaluator.vector_blocks(self.inputs.column, lanes, *blocks):
                place = (channel - inputs.first) * gradients.count + block * lanes - gradients.first
                with frame.loop(self.tap) as tap:
                    result = work.results + (place * self._taps + tap * lanes)
                    frame.known[self.inputs.product] = result.load(lanes)
                    evaluator.store(*self.stores)


def _total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])
