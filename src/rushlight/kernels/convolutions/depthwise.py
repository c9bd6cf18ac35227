"""The kernel for a convolution with one channel in each group.

The lanes run across the channels. A tile is a few outputs along the last axis, whose sums stay in registers
while each line of the window passes over them, so an input is loaded once for all the taps that read it.
The input may be uint8 codes. Their sums with whole weights are exact in float32.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from rushlight.core.dtypes import DType, float32, int64
from rushlight.core.expressions import Index, ceil_divide, maximum, minimum, product
from rushlight.kernels.convolutions.tiles import Tiles
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import POINTER, Module, Value
from rushlight.kernels.loops.elementwise import LEAST_OPERATIONS, lanes_for
from rushlight.kernels.terms import extent_of

# The channels of one task. Their weights and a tile's sums stay in the first-level cache.
_MOST_CHANNELS = 192
# Tasks cut the channels at multiples of this, which the widest epilogue divides.
_CHANNEL_GRAIN = 32


@dataclass(frozen=True)
class DepthwiseNest:
    tiles: Tiles
    #: (*window, channels)
    weight_buffer: int

    @property
    def _span(self) -> int:
        last = self.tiles.axes[-1]
        return (last.outputs - 1) * last.stride + last.window

    @property
    def _lines(self) -> list[int]:
        return [axis.window for axis in self.tiles.axes[:-1]]

    def multiply_adds(self) -> tuple[Index, DType]:
        tiles = self.tiles
        results = product(map(extent_of, (tiles.batch, *tiles.places, tiles.column)))
        return results * math.prod(axis.window for axis in tiles.axes), float32

    def _parts(self) -> tuple[Index, Index]:
        wanted = tasks_wanted(self.multiply_adds()[0], 2 * LEAST_OPERATIONS)
        grains = ceil_divide(self.tiles.channels, _CHANNEL_GRAIN)
        tile_parts = minimum(wanted, self.tiles.count)
        least = ceil_divide(self.tiles.channels, _MOST_CHANNELS)
        return tile_parts, minimum(maximum(wanted // maximum(tile_parts, 1), least), grains)

    def task_count(self, frame: Frame) -> Value:
        return frame.index(product(self._parts()))

    def emit_task(self, frame: Frame, task: Value) -> None:
        tile_parts, channel_parts = map(frame.index, self._parts())
        first, stop = frame.share(frame.index(self.tiles.count), task // channel_parts, tile_parts)
        self._emit_tiles(frame, first, stop, task % channel_parts, channel_parts)

    def emit_rows(self, frame: Frame, first: Value, stop: Value) -> None:
        """The rows must be whole lines."""
        tiles, parts = self.tiles, frame.index(ceil_divide(self.tiles.channels, _MOST_CHANNELS))
        line_rows, line_tiles = product(map(extent_of, tiles.places[1:])), product(tiles.counts[1:])
        numbers = [row // frame.index(line_rows) * frame.index(line_tiles) for row in (first, stop)]
        with frame.k.loop(parts) as part, frame.scope():
            self._emit_tiles(frame, numbers[0], numbers[1], part, parts)

    def _emit_tiles(self, frame: Frame, first: Value, stop: Value, part: Value, parts: Value) -> None:
        """Compute some tiles, for one of so many parts of the channels."""
        k, tiles, lanes = frame.k, self.tiles, frame.k.target.lanes(float32)
        grains = frame.share(frame.index(ceil_divide(tiles.channels, _CHANNEL_GRAIN)), part, parts)
        channels = grains[0] * _CHANNEL_GRAIN, k.minimum(grains[1] * _CHANNEL_GRAIN, tiles.channels)
        # The last vector overlaps the one before, and so may begin before the task's first channel.
        stride = _MOST_CHANNELS + _CHANNEL_GRAIN
        sums = frame.scratch(tiles.product.dtype, tiles.outputs * stride) + _CHANNEL_GRAIN
        table = tiles.new_table(frame, [*self._lines, self._span])
        zeros = frame.zeros(tiles.dtype, tiles.channels, tiles.zero)
        weights = frame.buffer(self.weight_buffer, float32)
        Evaluator(frame).hoist_stores(tiles.stores)
        with k.loop(stop, start=first) as number:
            tile = tiles.locate(frame, number)
            tiles.fill_table(frame, tile, [*self._lines, self._span], table, zeros)
            k.call(
                self._define(k.module, stride, lanes),
                table,
                weights,
                sums + -channels[0],
                *channels,
                tiles.channels,
            )
            tiles.finish(frame, tile, sums, stride, channels, lanes_for(k.target, tiles.channels, []))

    def _define(self, module: Module, stride: int, lanes: int) -> str:
        last, lines = self.tiles.axes[-1], math.prod(self._lines)
        dtype, result = self.tiles.dtype, self.tiles.product.dtype
        name = f"depthwise_{lines}x{last.window}_stride_{last.stride}_for_{last.outputs}"
        name += f"_{dtype.name}_to_{result.name}"
        if name in module.definitions:
            return name
        with module.function(name, [POINTER] * 3 + [int64] * 3) as (k, arguments):
            table, weights, sums, first, stop, channels = arguments
            with k.loop(stop, start=first, step=lanes) as position:
                channel = k.minimum(position, channels - lanes)
                totals = [k.variable(k.constant(0, float32, lanes)) for _ in range(last.outputs)]
                with k.loop(lines) as line:
                    start = weights.to(float32) + (line * last.window * channels + channel)
                    entries = table.to(int64) + line * self._span
                    taps = [(start + channels * tap).load(lanes) for tap in range(last.window)]
                    for place in range(self._span):
                        uses = [(total, place - output * last.stride) for output, total in enumerate(totals)]
                        element = (entries.pointer_at(place, dtype) + channel).load(lanes).to(float32)
                        for total, tap in uses:
                            if 0 <= tap < last.window:
                                total.value = k.multiply_add(element, taps[tap], total.value)
                for output, total in enumerate(totals):
                    (sums.to(result) + (channel + output * stride)).store(total.value.to(result))
        return name
