"""Winograd's convolution: fewer multiplications for windows of stride 1.

A task transforms a block of tiles, multiplies each of their points by that point's weights with the
microkernel, and transforms the sums back, all within its own memory. A long window is cut into chunks,
which add to the depth.

A transform mixes the inputs of a whole tile, so its rounding reaches outputs that never read them. Each tile
is therefore screened first (`screening.py`), and one that fails is summed directly, from the plain weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rushlight.core.dtypes import DType, float32, int64
from rushlight.core.expressions import Index, ceil_divide
from rushlight.kernels.convolutions.screening import Screen
from rushlight.kernels.convolutions.tiles import Tile, TiledAxis
from rushlight.kernels.convolutions.toom_cook import Transform, along_each_axis, point_count
from rushlight.kernels.convolutions.transformed import TransformedNest
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Kernel, Module, Pointer, Value
from rushlight.kernels.products.microkernel import ProductBlock, multiply
from rushlight.kernels.terms import extent_of

# The tiles of a task. Few keep its own memory in the caches, but weights from beyond them need more.
_FEW_TILES = 16
_MANY_TILES = 24
# Transforming back magnifies the sums' rounding, so they are taken in short slices, which round less.
_MOST_STEPS = 64
# A direct sum takes slices as long as the general kernel's.
_MOST_DIRECT_STEPS = 384


def _chunk_counts(axes: Sequence[TiledAxis], transforms: Sequence[Transform]) -> list[int]:
    return [-(-axis.window // part.window) for axis, part in zip(axes, transforms)]


def screen_for(
    axes: Sequence[TiledAxis], transforms: Sequence[Transform], channels: int, lanes: int
) -> Screen:
    chunks = _chunk_counts(axes, transforms)
    spans = tuple(part.size + (count - 1) * part.window for part, count in zip(transforms, chunks))
    window, outputs = zip(*((axis.window, axis.outputs) for axis in axes))
    return Screen(window, outputs, spans, channels, lanes)


@dataclass(frozen=True)
class _Sorted:
    """A task's tiles, as the two products that compute them. Both are for the first panel of all."""

    #: A row for each tile that passed. Its `first` is the distance between points.
    transformed: ProductBlock
    #: A row for each output of each tile that failed.
    direct: ProductBlock
    #: Each tile's number among those that passed, or the complement of its number among the others.
    places: Pointer
    #: Each tile's batch and corner, which take divisions to find.
    locations: Pointer


@dataclass(frozen=True)
class WinogradNest(TransformedNest):
    transforms: tuple[Transform, ...]
    #: (points, panels, chunks * channels, width), and the plain (panels, taps * channels, width).
    transformed_buffer: int
    plain_buffer: int
    #: What `filter_profile` made of the weights.
    profile_buffer: int
    #: Equal windows that are at most this far apart give equal results.
    tie_reach: int

    @property
    def _points(self) -> int:
        return point_count(self.transforms)

    @property
    def _chunks(self) -> list[int]:
        return _chunk_counts(self.tiles.axes, self.transforms)

    @property
    def _screen(self) -> Screen:
        return screen_for(self.tiles.axes, self.transforms, self.tiles.channels, self.engine.lanes)

    @property
    def _spans(self) -> tuple[int, ...]:
        return self._screen.spans

    @property
    def _steps(self) -> int:
        return math.prod(self._chunks) * self.tiles.channels

    def multiply_adds(self) -> tuple[Index, DType]:
        return self.tiles.count * self._points * self._steps * extent_of(self.tiles.column), float32

    def _most_tiles(self, frame: Frame) -> int:
        weights = self._points * self._steps * extent_of(self.tiles.column) * float32.itemsize
        are_cached = isinstance(weights, int) and weights <= frame.k.target.second_cache_bytes // 2
        return -(-(_FEW_TILES if are_cached else _MANY_TILES) // self.engine.rows) * self.engine.rows

    def emit_task(self, frame: Frame, task: Value) -> None:
        k, tiles, width = frame.k, self.tiles, self.engine.width
        (first, stop), panels = self._share(frame, task)
        work, line = self._sort_tiles(frame, first, stop), self._group * width
        results, rank = frame.scratch(float32, tiles.outputs * line), 1 + len(tiles.axes)
        with k.loop(panels[1], start=panels[0], step=self._group) as panel:
            count = k.minimum(panels[1] - panel, self._group)
            following = k.select(panel + count < panels[1], panel + count, panels[0])
            with k.when(k.index(work.transformed.rows) > 0):
                self._multiply(frame, work.transformed, panel, count, following)
            with k.when(k.index(work.direct.rows) > 0):
                self._convolve_directly(frame, work.direct, panel, count)
            with k.loop(stop - first) as number:
                place = work.places[number]
                with k.when(place >= 0):
                    sums = work.transformed.sums + place * work.transformed.sums_stride
                    k.call(self._define_outputs(k.module), sums, results, count)
                ready = k.select_pointer(
                    place >= 0, results, work.direct.sums + ~place * (tiles.outputs * line)
                )
                batch, *corner = (work.locations[number * rank + axis] for axis in range(rank))
                tile, columns = Tile(batch, tuple(corner)), (panel * width, (panel + count) * width)
                tiles.finish(frame, tile, ready, line, columns, self.engine.epilogue_lanes)

    def _sort_tiles(self, frame: Frame, first: Value, stop: Value) -> _Sorted:
        """Screen each tile. Transform its inputs if it passes, and else list its windows."""
        k, tiles = frame.k, self.tiles
        table, zeros = tiles.new_table(frame, self._spans), frame.zeros(float32, tiles.channels)
        transformed, direct = self._transformed_block(frame), self._direct_block(frame)
        inputs = frame.scratch(float32, self._points * self._point_stride(frame))
        places, passed = frame.scratch(int64, self._most_tiles(frame)), k.variable(0)
        profile, rank = frame.buffer(self.profile_buffer, float32), 1 + len(tiles.axes)
        locations = frame.scratch(int64, self._most_tiles(frame) * rank)
        with k.loop(stop - first) as number:
            tile = tiles.locate(frame, first + number)
            for axis, position in enumerate([tile.batch, *tile.corner]):
                locations[number * rank + axis] = position
            tiles.fill_table(frame, tile, self._spans, table, zeros)
            for passes in k.branches(self._screen.passes(frame, tiles, tile, table, profile, self.tie_reach)):
                if passes:
                    places[number], row = passed.value, inputs + passed.value * self._steps
                    transformed.table.set_pointer(passed.value, row)
                    self._transform_inputs(frame, table, row)
                    passed.value += 1
                else:
                    failed = number - passed.value
                    places[number] = ~failed
                    self._list_windows(frame, table, direct, failed * tiles.outputs)
        direct_rows = (stop - first - passed.value) * tiles.outputs
        return _Sorted(
            replace(transformed, rows=passed.value), replace(direct, rows=direct_rows), places, locations
        )

    def _transform_inputs(self, frame: Frame, table: Pointer, row: Pointer) -> None:
        k, channels = frame.k, self.tiles.channels
        transform, stride = self._define_inputs(k.module), self._point_stride(frame)
        for chunk, corner in enumerate(itertools.product(*map(range, self._chunks))):
            start = self._entry([index * part.window for index, part in zip(corner, self.transforms)])
            k.call(transform, table + start, row + chunk * channels, stride, channels)

    def _list_windows(self, frame: Frame, table: Pointer, direct: ProductBlock, first_row: Value) -> None:
        k, tap, entry = frame.k, frame.k.index(0), frame.k.index(0)
        with ExitStack() as loops:
            for axis, span in zip(self.tiles.axes, self._spans):
                step = loops.enter_context(k.loop(axis.window))
                tap, entry = tap * axis.window + step, entry * span + step
            rows = direct.table + (tap * direct.table_step + first_row)
            for row, output in enumerate(np.ndindex(*self._screen.outputs)):
                rows.set_pointer(row, table.pointer_at(entry + self._entry(output)))

    def _transformed_block(self, frame: Frame) -> ProductBlock:
        most, width = self._most_tiles(frame), self.engine.width
        weights, tile_sums = (
            frame.buffer(self.transformed_buffer, float32),
            self._group * self._points * width,
        )
        return ProductBlock(
            table=frame.scratch(int64, most),
            panel=weights,
            sums=frame.scratch(float32, most * tile_sums),
            ahead=weights,
            ahead_bytes=width * float32.itemsize,
            table_step=0,
            rows=0,
            taps=1,
            first=self._point_stride(frame),
            depth=self._steps,
            stride=1,
            sums_stride=tile_sums,
            resume=0,
        )

    def _direct_block(self, frame: Frame) -> ProductBlock:
        rows, taps = self._most_tiles(frame) * self.tiles.outputs, math.prod(self._screen.window)
        weights, width = frame.buffer(self.plain_buffer, float32), self.engine.width
        return ProductBlock(
            table=frame.scratch(int64, taps * rows),
            panel=weights,
            sums=frame.scratch(float32, rows * self._group * width),
            ahead=weights,
            ahead_bytes=width * float32.itemsize,
            table_step=rows,
            rows=0,
            taps=taps,
            first=0,
            depth=self.tiles.channels,
            stride=1,
            sums_stride=self._group * width,
            resume=0,
        )

    def _entry(self, position: Sequence[int]) -> int:
        return int(np.ravel_multi_index(tuple(position), self._spans))

    # The loops around the microkernel take their sizes as arguments, so that all convolutions share them.

    def _multiply(
        self, frame: Frame, block: ProductBlock, first_panel: Value, count: Value, next_panel: Value
    ) -> None:
        """`block` is for the first panel of all, and its `first` is the distance between points."""

        def write(k: Kernel, *arguments: Any) -> None:
            *fields, first_panel, count, next_panel, panels, points, steps = arguments
            block, width = replace(ProductBlock(*fields), stride=1), self.engine.width
            depth = k.index(block.depth)
            with k.loop(points) as point, k.loop(count) as number:
                here = point * panels + first_panel + number
                next_point = k.select(point + 1 < points, (point + 1) * panels + first_panel, next_panel)
                ahead = k.select(number + 1 < count, here + 1, next_point)
                with k.loop(depth, step=steps) as step:
                    part = replace(
                        block,
                        panel=block.panel + (here * depth + step) * width,
                        ahead=block.panel + (ahead * depth + step) * width,
                        sums=block.sums + (number * points + point) * width,
                        first=point * block.first + step,
                        depth=k.minimum(steps, depth - step),
                        resume=step,
                    )
                    multiply(k, self.engine, part)

        steps = frame.index(ceil_divide(self._steps, ceil_divide(self._steps, _MOST_STEPS)))
        sizes = first_panel, count, next_panel, frame.index(self._panels), self._points, steps
        frame.k.call_shared(f"products_of_points_{self.engine.name}", write, *block.arguments(), *sizes)

    def _convolve_directly(self, frame: Frame, block: ProductBlock, first_panel: Value, count: Value) -> None:
        """A slice of the depth is a part of one tap, or several whole taps."""

        def write(k: Kernel, *arguments: Any) -> None:
            *fields, first_panel, count, most_taps, steps = arguments
            block, width = replace(ProductBlock(*fields), stride=1), self.engine.width
            taps, channels = k.index(block.taps), k.index(block.depth)
            with (
                k.loop(count) as number,
                k.loop(taps, step=most_taps) as tap,
                k.loop(channels, step=steps) as step,
            ):
                here_taps, depth = k.minimum(most_taps, taps - tap), k.minimum(steps, channels - step)
                panel = block.panel + (((first_panel + number) * taps + tap) * channels + step) * width
                part = replace(
                    block,
                    table=block.table + tap * block.table_step,
                    panel=panel,
                    ahead=panel + here_taps * depth * width,
                    sums=block.sums + number * width,
                    taps=here_taps,
                    first=step,
                    depth=depth,
                    resume=tap + step,
                )
                multiply(k, self.engine, part)

        channels = self.tiles.channels
        steps = frame.index(ceil_divide(channels, ceil_divide(channels, _MOST_DIRECT_STEPS)))
        sizes = first_panel, count, max(_MOST_DIRECT_STEPS // channels, 1), steps
        frame.k.call_shared(f"direct_products_{self.engine.name}", write, *block.arguments(), *sizes)

    def _define_inputs(self, module: Module) -> str:
        """`(table, row, point_stride, channels)`: transform one chunk of one tile."""
        name = "transform_inputs_" + "_".join(
            f"{part.size}x{span}" for part, span in zip(self.transforms, self._spans)
        )
        if name in module.definitions:
            return name
        lanes, sizes = self.engine.lanes, [part.size for part in self.transforms]
        with (
            module.function(name, [POINTER, POINTER, int64, int64]) as (k, (table, row, stride, channels)),
            k.loop(channels, step=lanes) as position,
        ):
            channel = k.minimum(position, channels - lanes)  # The last vector overlaps the one before.
            values = [
                (table.pointer_at(self._entry(place), float32) + channel).load(lanes)
                for place in np.ndindex(*sizes)
            ]
            place = row.to(float32) + channel
            for value in along_each_axis(values, sizes, [part.of_inputs for part in self.transforms]):
                place.store(value)
                place += stride
        return name

    def _define_outputs(self, module: Module) -> str:
        """`(sums, results, panels)`: transform one tile's sums back."""
        engine = self.engine
        name = f"transform_sums_{engine.vectors}_" + "_".join(
            f"{part.size}x{part.window}" for part in self.transforms
        )
        if name in module.definitions:
            return name
        sizes, functions = (
            [part.size for part in self.transforms],
            [part.of_products for part in self.transforms],
        )
        with (
            module.function(name, [POINTER, POINTER, int64]) as (k, (sums, results, panels)),
            k.loop(panels) as panel,
            k.loop(engine.width, step=engine.lanes) as column,
        ):
            start = sums.to(float32) + (panel * (self._points * engine.width) + column)
            points = [(start + point * engine.width).load(engine.lanes) for point in range(self._points)]
            for output, value in enumerate(along_each_axis(points, sizes, functions)):
                (results.to(float32) + ((output * self._group + panel) * engine.width + column)).store(value)
        return name
