"""Products by a matrix that is read where it lies, such as a weight that may change between calls.

Packing it ahead would be a pass over memory during which nothing is multiplied. So a task packs one slice of
one panel at a time, into the first-level cache, and fetches the next while it multiplies. The slices are
those of any product, so the sums have the same bits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from rushlight.core import dtypes
from rushlight.core.allocation import ALIGNMENT
from rushlight.kernels.arithmetic import conversions
from rushlight.kernels.arithmetic.shuffles import transposed
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value
from rushlight.kernels.products import microkernel
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import ProductBlock, Runs
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.products.schedule import SLICE_GRAIN, Unpacked
from rushlight.kernels.terms import extent_of


@dataclass(frozen=True)
class UnpackedProductNest(ProductNest):
    def _multiply_slice(
        self, frame: Frame, block: ProductBlock, panels: tuple[Value, Value], panel_bytes: Value
    ) -> None:
        k, engine, matrix = frame.k, self.engine, self.schedule.unpacked
        assert matrix is not None
        depth, columns = frame.index(self.depth * extent_of(self.tap)), frame.index(extent_of(self.column))
        passed, steps = k.index(block.resume), k.index(block.taps) * block.depth
        # The squares that are transposed may stick out at either end.
        room = frame.scratch(engine.dtype, (self.schedule.slice_steps + 2 * SLICE_GRAIN) * engine.width)
        packed, source = room + SLICE_GRAIN * engine.width, block.panel.to(_stored(matrix))

        def corner(panel: Value, step: Value) -> Pointer:
            return source + (panel * (engine.width * matrix.column_stride) + step * matrix.step_stride)

        # After the last panel, fetch the next slice, or else the task that this worker is likely to take.
        has_more = passed + steps < depth
        next_task = k.select(panels[1] < frame.index(self._panels), panels[1], 0)
        last = corner(k.select(has_more, panels[0], next_task), k.select(has_more, passed + steps, 0))
        runs = self._runs(matrix)
        step_bytes = (
            engine.width * matrix.dtype.itemsize if matrix.step_stride == 1 else runs.lines * ALIGNMENT
        )
        with k.loop(panels[1], start=panels[0]) as panel:
            left = columns - panel * engine.width, depth - passed
            _pack(k, engine, matrix, corner(panel, passed), packed, steps, *left)
            here = replace(
                block,
                panel=packed,
                sums=block.sums + (panel - panels[0]) * engine.width,
                ahead=k.select_pointer(panel + 1 < panels[1], corner(panel + 1, passed), last),
                ahead_bytes=step_bytes,
            )
            microkernel.multiply(k, engine, here, runs)

    def _runs(self, matrix: Unpacked) -> Runs:
        """Describe the memory of one slice of a panel."""
        itemsize, steps = matrix.dtype.itemsize, self.schedule.slice_steps
        if matrix.step_stride != 1:
            return Runs(-(-self.engine.width * itemsize // ALIGNMENT), matrix.step_stride * itemsize)
        if isinstance(self.depth, int) and isinstance(taps := extent_of(self.tap), int):
            whole_taps = min(steps // self.depth, taps) * self.depth
            steps = whole_taps or self._slice_depth  # type: ignore[assignment]
        return Runs(-(-steps * itemsize // ALIGNMENT), matrix.column_stride * itemsize)


def _stored(matrix: Unpacked) -> dtypes.DType:
    return dtypes.uint16 if matrix.dtype.itemsize == 2 else matrix.dtype


def _pack(
    k: Kernel, engine: TileEngine, matrix: Unpacked, source: Pointer, packed: Pointer, *sizes: Value
) -> None:
    """Pack some steps of a panel. `sizes` are their number, and the columns and steps left in the matrix."""
    is_transposed = matrix.step_stride == 1
    name = f"pack_{'columns' if is_transposed else 'steps'}_{matrix.dtype.name}_{engine.vectors}"
    if name not in k.module.definitions:
        with k.module.function(name, [POINTER, POINTER, *[dtypes.int64] * 4]) as (inner, (start, end, *rest)):
            write = _transpose_columns if is_transposed else _copy_steps
            write(inner, engine, matrix, start.to(_stored(matrix)), end.to(engine.dtype), *rest)
    k.call(name, source, packed, max(matrix.column_stride, matrix.step_stride), *sizes)


def _load(k: Kernel, matrix: Unpacked, place: Pointer, lanes: int) -> Value:
    return conversions.from_memory(k, place.load(lanes), matrix.dtype, keeps_nan_bits=False)


def _transpose_columns(
    k: Kernel, engine: TileEngine, matrix: Unpacked, source: Pointer, packed: Pointer, *sizes: Value
) -> None:
    """Columns past the last repeat it, and a square that would pass the last step moves back."""
    (stride, steps, columns, depth), side = sizes, min(engine.lanes, SLICE_GRAIN)
    with k.loop(engine.width, step=side) as first:
        starts = [source + k.minimum(first + column, columns - 1) * stride for column in range(side)]
        with k.loop(steps, step=side) as wanted:
            step = k.minimum(wanted, depth - side)
            corner = packed + (step * engine.width + first)
            square = transposed([_load(k, matrix, start + step, side) for start in starts])
            for row, vector in enumerate(square):
                (corner + row * engine.width).store(vector)


def _copy_steps(
    k: Kernel, engine: TileEngine, matrix: Unpacked, source: Pointer, packed: Pointer, *sizes: Value
) -> None:
    """Vectors past the last repeat it."""
    (stride, steps, columns, _), lanes = sizes, engine.lanes
    starts = [source + k.minimum(columns - lanes, vector * lanes) for vector in range(engine.vectors)]
    with k.loop(steps) as step:
        for vector, start in enumerate(starts):
            (packed + (step * engine.width + vector * lanes)).store(
                _load(k, matrix, start + step * stride, lanes)
            )
