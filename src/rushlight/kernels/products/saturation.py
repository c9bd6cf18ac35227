"""Making x86's saturating product of bytes exact, for weights of any size.

The instruction adds two products in 16 bits. That can saturate only where the two inputs sum to over 256,
which after a ReLU is rare. So the product runs as if it never did, and what was lost is added afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.core.dtypes import int16, int32, int64
from rushlight.kernels.language import POINTER, Kernel, Module, Value
from rushlight.kernels.language.dots import SMALL_BYTES, SMALL_PAIR
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import PARAMETERS, ProductBlock
from rushlight.primitives.blocks import EACH_BYTE, EVEN_BYTES

#: With inputs that sum to no more than this, two products by any int8 fit a signed word.
_SAFE_SUM = 2**15 // SMALL_PAIR


def restore(k: Kernel, engine: TileEngine, block: ProductBlock, panels: Value, panel_bytes: Value) -> None:
    """Add to the sums what saturation took, once the block has been multiplied by consecutive panels.

    Each tap must have a vector's worth of steps up to the block's last, though some may precede its first.
    """
    name = f"restore_{engine.vectors}"
    if name not in k.module.definitions:
        _define_restore(k.module, name, engine)
    k.call(name, *block.arguments(), panels, panel_bytes)


def _sums_of_pairs(steps: Value) -> Value:
    return SMALL_BYTES.pairs(steps, steps.kernel.constant(EACH_BYTE, int32, steps.lanes))


def _define_restore(module: Module, name: str, engine: TileEngine) -> None:
    lanes, restore_step = engine.lanes, _define_step(module, f"{name}_step", engine)
    with module.function(name, [*PARAMETERS, int64, int64]) as (k, arguments):
        block, (panels, panel_bytes) = ProductBlock(*arguments[:-2]), arguments[-2:]
        depth = k.index(block.depth)

        def vectors_of(row: Value) -> Iterator[tuple[Value, Value, Value]]:
            """Yield a tap, a step in it, and the sums of the pairs from there on."""
            with k.loop(block.taps) as tap, k.loop(depth, step=lanes) as first:
                # The last vector overlaps the one before.
                vector = (block.row_at(engine, tap, row) + k.minimum(first, depth - lanes)).load(lanes)
                yield tap, first, _sums_of_pairs(vector)

        with k.loop(block.rows) as row:
            peaks = k.variable(k.constant(0, int16, 2 * lanes))
            for _, _, pairs in vectors_of(row):
                peaks.value = k.maximum(peaks.value, pairs)
            with k.when((peaks.value > _SAFE_SUM).any()):
                for tap, first, pairs in vectors_of(row):
                    with (
                        k.when((pairs > _SAFE_SUM).any()),
                        k.loop(k.minimum(first + lanes, depth), start=first) as step,
                    ):
                        word, sums = (
                            block.row_at(engine, tap, row)[step],
                            block.sums.to(int32) + row * block.sums_stride,
                        )
                        with k.when((_sums_of_pairs(word.broadcast(lanes)) > _SAFE_SUM).any()):
                            weights = block.panel.to(int32) + (tap * depth + step) * engine.width
                            k.call(restore_step, word, weights, sums, panels, panel_bytes)


def _define_step(module: Module, name: str, engine: TileEngine) -> str:
    """`(word, weights, sums, panels, panel_bytes)`: correct one row's sums for one step."""
    with module.function(name, [int32, POINTER, POINTER, int64, int64]) as (k, arguments):
        word, weights, sums, panels, panel_bytes = arguments
        whole = word.broadcast(engine.lanes)
        parts = whole & EVEN_BYTES, whole & ~EVEN_BYTES, whole
        with k.loop(panels) as panel:
            for column in range(0, engine.width, engine.lanes):
                right = ((weights + panel * panel_bytes).to(int32) + column).load(engine.lanes)
                even, odd, saturated = (SMALL_BYTES.pairs(part, right) for part in parts)
                place = sums.to(int32) + (panel * engine.width + column)
                # The first sum may wrap, but the difference fits a word.
                place.store(SMALL_BYTES.add_pairs(place.load(engine.lanes), even + odd - saturated))
    return name
