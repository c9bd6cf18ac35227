"""Transposing a small matrix through the registers."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.kernels.language import POINTER, Kernel, Pointer, Value


def _transposed(rows: list[Value]) -> list[Value]:
    """Swap the off-diagonal halves of the square, then of each quarter, and so on."""
    lanes = half = len(rows)
    while half := half // 2:
        lower = [lane + lanes - half if lane & half else lane for lane in range(lanes)]
        upper = [lane + lanes if lane & half else lane + half for lane in range(lanes)]
        rows = [
            rows[row - half].shuffle(upper, rows[row])
            if row & half
            else rows[row].shuffle(lower, rows[row + half])
            for row in range(lanes)
        ]
    return rows


def transpose(
    k: Kernel, source: Pointer, destination: Pointer, rows: Value | int, columns: Value | int
) -> None:
    """Transpose a dense matrix whose two sizes are multiples of the target's lanes."""
    dtype, lanes = source.dtype, k.target.lanes(source.dtype)
    name = f"transpose_{dtype.name}"
    if name not in k.module.definitions:
        with k.module.function(name, [POINTER, POINTER, dtypes.int64, dtypes.int64]) as (inner, arguments):
            given, result, height, width = arguments
            with inner.loop(height, step=lanes) as top, inner.loop(width, step=lanes) as left:
                square = [
                    (given.to(dtype) + ((top + row) * width + left)).load(lanes) for row in range(lanes)
                ]
                for row, vector in enumerate(_transposed(square)):
                    (result.to(dtype) + ((left + row) * height + top)).store(vector)
    k.call(name, source, destination, rows, columns)
