"""Running one slice of a product's depth over a task's panels, in the way that suits its number of rows.

One row is bound by memory, so it reads several panels at once, as they are stored. More rows go through
the microkernel, after a narrow panel has been widened into the first-level cache. Each sum takes its
terms in the same order either way.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from rushlight.core import dtypes
from rushlight.core.expressions import Index
from rushlight.kernels.frame import Frame
from rushlight.kernels.language import POINTER, Module, Value
from rushlight.kernels.products.microkernel import BLOCK_PARAMETERS, Block, Microkernel, store_sums
from rushlight.kernels.products.panels import Blocks, Plain, Storage


@dataclass(frozen=True)
class PanelLoop:
    tile: Microkernel
    storage: Storage
    #: Of the whole product.
    rows: Index

    @property
    def streams(self) -> int:
        """One core reads four streams a fifth faster than one. Blocks need registers for their scales."""
        return 2 if isinstance(self.storage, Blocks) else 4

    def emit(
        self,
        frame: Frame,
        block: Block,
        panels: tuple[Value, Value],
        panel_count: Value,
        panel_steps: Value,
        most_steps: int,
    ) -> None:
        """`block` points at the batch's first panel, and its `resume` says how many steps are done."""
        k = frame.k
        panel_bytes, passed = (self._bytes(k.index(steps)) for steps in (panel_steps, block.resume))
        first = replace(block, panel=block.panel + (panels[0] * panel_bytes + passed))
        count = panels[1] - panels[0]
        for is_one_row in frame.cases(1 - self.rows):
            if is_one_row:
                k.call(self._define_one_row(k.module), *first.arguments(), count, panel_bytes)
                continue
            # After the last panel, fetch the next slice, or else the task that this worker is likely to take.
            reached = self._bytes(k.index(block.resume) + k.index(block.taps) * block.depth)
            next_task = k.select(panels[1] < panel_count, panels[1], 0) * panel_bytes
            last = k.select(reached < panel_bytes, panels[0] * panel_bytes + reached, next_task)
            step_bytes = self._bytes(k.index(most_steps)) // most_steps
            with k.loop(count) as number:
                panel = first.panel + number * panel_bytes
                here = replace(
                    block,
                    panel=panel,
                    sums=block.sums + number * self.tile.width,
                    ahead=k.select_pointer(number + 1 < count, panel + panel_bytes, block.panel + last),
                    ahead_bytes=step_bytes,
                )
                if not isinstance(self.storage, Plain):
                    here = replace(
                        here, panel=frame.scratch(self.tile.step_dtype, most_steps * self.tile.width)
                    )
                    k.call(self._define_widening(k.module), panel, here.panel, block.taps, block.depth)
                self.tile.call(k, here)

    def _bytes(self, steps: Value) -> Value:
        return self.storage.column_bytes(steps) * self.tile.width

    def _define_widening(self, module: Module) -> str:
        tile, name = self.tile, f"read_{self.storage}_{self.tile.vectors}"
        if name in module.definitions:
            return name
        with module.function(name, [POINTER, POINTER, dtypes.int64, dtypes.int64]) as (k, arguments):
            panel, wide, taps, depth = arguments
            with k.loop(taps) as tap:
                stored = [panel + self._bytes(tap * depth)]
                for step, vectors in self.storage.steps(k, stored, depth, tile.vectors, tile.lanes):
                    start = wide.to(tile.step_dtype) + (tap * depth + step) * tile.width
                    for number, vector in enumerate(vectors):
                        (start + number * tile.lanes).store(vector)
        return name

    def _define_one_row(self, module: Module) -> str:
        tile, name = self.tile, f"one_row_{self.tile.name}_{self.storage}"
        if name in module.definitions:
            return name
        with module.function(name, [*BLOCK_PARAMETERS, dtypes.int64, dtypes.int64]) as (k, arguments):
            block, (count, panel_bytes) = Block(*arguments[:-2]), arguments[-2:]
            depth, stride = k.index(block.depth), tile.stride or block.stride
            with k.loop(count, step=self.streams) as first:
                # A stream that has no panel of its own repeats the last one.
                numbers = [k.minimum(first + stream, count - 1) for stream in range(self.streams)]
                places = [
                    block.sums.to(tile.dtype) + (number * tile.width + vector * tile.lanes)
                    for number in numbers
                    for vector in range(tile.vectors)
                ]
                sums = [k.variable(k.constant(0, tile.dtype, tile.lanes)) for _ in places]
                with k.loop(block.taps) as tap:
                    row = block.table.pointer_at(tap * block.table_step, tile.step_dtype)
                    passed = self._bytes(tap * depth)
                    panels = [block.panel + (number * panel_bytes + passed) for number in numbers]
                    for step, vectors in self.storage.steps(k, panels, depth, tile.vectors, tile.lanes):
                        element = row[(step + block.first) * stride].broadcast(tile.lanes)
                        for total, vector in zip(sums, vectors):
                            tile.add_product(total, element, vector)
                store_sums(k, list(zip(sums, places)), block.resume)
        return name
