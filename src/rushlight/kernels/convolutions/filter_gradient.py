"""The gradient of a convolution's filters, by Winograd's method.

It is the transpose of the forward kernel in the weights. At each point, the transformed inputs times
the transformed gradients are summed over the tiles, which is a matmul. Only those sums are transformed back.

A task sums a fixed part of the tiles, for a block of channels by a block of filters. So no sum depends on the
number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import DType, float32, int32, int64
from rushlight.core.expressions import Index, Symbol
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.convolutions.toom_cook import Transform, along_each_axis, point_count
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value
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
# that are really multiplied must have this share of it. In an even image they have a quarter.
_LEAST_SHARE = 1 / 256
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
        point_size = -(-gradients.count // gradients.width) * inputs.count * gradients.width
        sums = frame.zeros(float32, self._points * (point_size + _LINE))
        zeros = frame.zeros(float32, max(self.inputs.channels, self.gradients.channels))
        rows = frame.scratch(int64, inputs.count)
        with k.loop(inputs.count) as row:
            rows.set_pointer(row, inputs.memory + row)
        first, stop = frame.share(frame.index(self.inputs.count), part, frame.index(extent_of(self.part)))
        filled = k.variable(0)
        with k.loop(stop, start=first) as number, frame.scope():
            tile = self.inputs.locate(frame, number)
            for side in inputs, gradients:
                side.tiles.fill_table(frame, tile, side.spans, side.table, zeros)
            # A tile that fails is taken once for each output, with all else hidden, so nothing is mixed.
            turns = k.select(self._passes(k, inputs, gradients), k.index(1), math.prod(outputs))
            with k.loop(turns) as turn:
                tables = self._tables_for(frame, (inputs, gradients), turns > 1, turn, zeros)
                self._transform(k, inputs, tables[0], filled.value, "inputs")
                self._transform(k, gradients, tables[1], filled.value, "gradients")
                filled.value += 1
                is_last = (number + 1).equals(stop) & (turn + 1).equals(turns)
                with k.when(filled.value.equals(_TILES_AT_ONCE) | is_last):
                    self._multiply(k, inputs, gradients, rows, sums, point_size + _LINE, filled.value)
                    filled.value = k.index(0)
                    frame.stop_if_cancelled()
        self._finish(frame, inputs, gradients, sums, point_size + _LINE)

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

    def _passes(self, k: Kernel, inputs: _Side, gradients: _Side) -> Value:
        """Return whether the tile's large inputs meet its large gradients. A masked outlier does not."""
        of_inputs, of_gradients = (self._energies(k, side) for side in (inputs, gradients))
        met = k.constant(0, float32, self.engine.lanes)
        for energy, window in zip(of_gradients, self._windows()):
            met = k.multiply_add(_total([of_inputs[x] for x in window]), energy.folded(Value.__add__), met)
        met, *totals = (x.folded(Value.__add__) for x in (met, _total(of_inputs), _total(of_gradients)))
        return (met >= totals[0] * totals[1] * _LEAST_SHARE) & (met < math.inf)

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

    def _tables_for(
        self, frame: Frame, sides: Sequence[_Side], hides: Value, output: Value, zeros: Pointer
    ) -> list[Pointer]:
        """Return both tables. If it `hides`, they have zeros for all but one output and its window."""
        k, windows, tables = frame.k, self._windows(), []
        corners = [window[0] for window in windows]
        name = f"window_corners_{'_'.join(map(str, corners))}"
        k.module.integer_table(name, corners)
        kept = (k.address_of(name, int32)[output].to(int64), windows[0]), (output, [0])
        for side, (corner, offsets) in zip(sides, kept):
            own = frame.scratch(int64, math.prod(side.spans))
            with k.when(hides):
                with k.loop(math.prod(side.spans)) as position:
                    own.set_pointer(position, zeros)
                for offset in offsets:
                    own.set_pointer(corner + offset, side.table.pointer_at(corner + offset))
            tables.append(k.select_pointer(hides, own, side.table))
        return tables

    def _transform(self, k: Kernel, side: _Side, table: Pointer, slot: Value, kind: str) -> None:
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
        k.call(name, table, side.memory + slot * side.width, side.first, side.count)

    def _multiply(
        self,
        k: Kernel,
        inputs: _Side,
        gradients: _Side,
        rows: Pointer,
        sums: Pointer,
        stride: int,
        depth: Value,
    ) -> None:
        """Add to the sums, which are (points, panels, channels, width), with `stride` from point to point."""
        width, panels = gradients.width, -(-gradients.count // gradients.width)
        with k.loop(self._points) as point, k.loop(panels) as number:
            panel = gradients.memory + (point * gradients.point_stride + number * (_TILES_AT_ONCE * width))
            block = ProductBlock(
                table=rows,
                panel=panel,
                sums=sums + (point * stride + number * (inputs.count * width)),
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

    def _finish(self, frame: Frame, inputs: _Side, gradients: _Side, sums: Pointer, stride: int) -> None:
        """Transform the sums back, and run the epilogue."""
        evaluator, lanes, width = Evaluator(frame), self.engine.lanes, gradients.width
        taps = frame.scratch(float32, extent_of(self.tap) * lanes)
        blocks = gradients.first // lanes, (gradients.first + gradients.count) // lanes
        with frame.loop(self.channel, inputs.first, inputs.first + inputs.count) as channel:
            for block in evaluator.vector_blocks(self.inputs.column, lanes, *blocks):
                column = block * lanes - gradients.first
                start = sums + (
                    (column // width * inputs.count + channel - inputs.first) * width + column % width
                )
                points = [(start + point * stride).load(lanes) for point in range(self._points)]
                functions = [part.to_taps for part in self.transforms]
                for tap, value in enumerate(along_each_axis(points, inputs.spans, functions)):
                    (taps + tap * lanes).store(value)
                with frame.loop(self.tap) as number:
                    frame.known[self.inputs.product] = (taps + number * lanes).load(lanes)
                    evaluator.store(*self.stores)


def _total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])
