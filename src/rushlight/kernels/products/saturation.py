"""Making x86's saturating product of bytes exact, for weights of any size.

The instruction adds two products in 16 bits. That can saturate only where the two inputs sum to over 256,
which after a ReLU is rare. So the product runs as if it never did, and what was lost is added afterwards.
"""

from __future__ import annotations

from rushlight.core.dtypes import int32, int64
from rushlight.kernels.language import POINTER, Kernel, Module, Value
from rushlight.kernels.language.dots import SMALL_BYTES, SMALL_PAIR
from rushlight.kernels.products.engine import TileEngine
from rushlight.kernels.products.microkernel import PARAMETERS, ProductBlock

#: With inputs that sum to no more than this, two products by any int8 fit a signed word.
_SAFE_SUM = 2**15 // SMALL_PAIR
_EVEN_BYTES, _ONES = 0x00FF00FF, 0x01010101


def restore(k: Kernel, engine: TileEngine, block: ProductBlock, panels: Value, panel_bytes: Value) -> None:
    """Add to the sums what saturation took, once the block has been multiplied by consecutive panels."""
    name = f"restore_{engine.vectors}"
    if name not in k.module.definitions:
        _define_restore(k.module, name, engine)
    k.call(name, *block.arguments(), panels, panel_bytes)


def _may_saturate(steps: Value) -> Value:
    ones = steps.kernel.constant(_ONES, int32, steps.lanes)
    return (SMALL_BYTES.pairs(steps, ones) > _SAFE_SUM).any()


def _define_restore(module: Module, name: str, engine: TileEngine) -> None:
    lanes = engine.lanes
    with module.function(f"{name}_step", [int32, POINTER, POINTER, int64, int64]) as (k, arguments):
        word, weights, sums, panels, panel_bytes = arguments
        whole = word.broadcast(lanes)
        parts = whole & _EVEN_BYTES, whole & ~_EVEN_BYTES, whole
        with k.loop(panels) as panel:
            for column in range(0, engine.width, lanes):
                right = ((weights + panel * panel_bytes).to(int32) + column).load(lanes)
                even, odd, saturated = (SMALL_BYTES.pairs(part, right) for part in parts)
                place = sums.to(int32) + (panel * engine.width + column)
                # The first sum may wrap, but the difference fits a word.
                place.store(SMALL_BYTES.add_pairs(place.load(lanes), even + odd - saturated))

    with module.function(name, [*PARAMETERS, int64, int64]) as (k, arguments):
        block, (panels, panel_bytes) = ProductBlock(*arguments[:-2]), arguments[-2:]
        depth = k.index(block.depth)
        with k.loop(block.taps) as tap, k.loop(block.rows) as row, k.loop(depth, step=lanes) as first:
            steps, stop = block.row_at(engine, tap, row), k.minimum(first + lanes, depth)
            is_suspect = k.variable(depth < lanes)
            with k.when(depth >= lanes):  # The last vector overlaps the one before.
                is_suspect.value = _may_saturate((steps + (stop - lanes)).load(lanes))
            with k.when(is_suspect.value), k.loop(stop, start=first) as step:
                word = steps[step]
                with k.when(_may_saturate(word.broadcast(lanes))):
                    weights = block.panel.to(int32) + (tap * depth + step) * engine.width
                    sums = block.sums.to(int32) + row * block.sums_stride
                    k.call(f"{name}_step", word, weights, sums, panels, panel_bytes)
