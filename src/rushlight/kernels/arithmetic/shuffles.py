"""Moving elements between registers."""

from __future__ import annotations

from rushlight.kernels.language import Value


def transposed(rows: list[Value]) -> list[Value]:
    """Transpose a square: swap its off-diagonal halves, then of each quarter, and so on."""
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
