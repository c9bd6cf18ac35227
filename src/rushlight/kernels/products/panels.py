"""How a packed panel is stored, and how its steps become the vectors that the microkernel multiplies.

A panel is a strip of the right matrix, a few vectors wide. One step of it has, for each column, what
one instruction multiplies: one number, or for a `Dot` as many as fill 32 bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rushlight.core import dtypes
from rushlight.core.dtypes import DType
from rushlight.kernels.arithmetic import conversions
from rushlight.kernels.language import Kernel, Pointer, Value
from rushlight.kernels.language.dots import reinterpreted

#: The number of a step, and its vectors in each of the panels, in order.
Steps = Iterator[tuple[Value, list[Value]]]


@dataclass(frozen=True)
class Plain:
    """Steps as they are multiplied."""

    dtype: DType

    def __repr__(self) -> str:
        return self.dtype.name

    def column_bytes(self, steps: Value) -> Value:
        return steps * self.dtype.itemsize

    def steps(self, k: Kernel, panels: Sequence[Pointer], depth: Value, vectors: int, lanes: int) -> Steps:
        with k.loop(depth) as step:
            starts = [panel.to(self.dtype) + step * (vectors * lanes) for panel in panels]
            yield (
                step,
                [(start + vector * lanes).load(lanes) for start in starts for vector in range(vectors)],
            )


@dataclass(frozen=True)
class Halved:
    """Steps at half their width: 16-bit floats for float32, or pairs of bytes for pairs of words."""

    dtype: DType

    def __repr__(self) -> str:
        return f"widened_{self.dtype.name}"

    def column_bytes(self, steps: Value) -> Value:
        return steps * 2

    def steps(self, k: Kernel, panels: Sequence[Pointer], depth: Value, vectors: int, lanes: int) -> Steps:
        for step, halves in Plain(dtypes.uint16).steps(k, panels, depth, vectors, lanes):
            yield step, [self._widened(k, half) for half in halves]

    def _widened(self, k: Kernel, half: Value) -> Value:
        if self.dtype.is_floating_point:
            return conversions.from_memory(k, half, self.dtype)
        return reinterpreted(reinterpreted(half, self.dtype).to(dtypes.int16), dtypes.int32)


@dataclass(frozen=True)
class Blocks:
    """Unsigned codes that stand for the float32 `(code - zero) * scale`.

    Each tap of the product is one block: a step of scales, a step of zero points, and then steps of 32-bit
    words, each of which holds consecutive codes of one column, the first in its lowest bits.
    """

    bits: int
    size: int

    def __repr__(self) -> str:
        return f"{self.bits}_bit_blocks_of_{self.size}"

    @property
    def codes_in_word(self) -> int:
        return 32 // self.bits

    def column_bytes(self, steps: Value) -> Value:
        return steps // self.size * (8 + self.size * self.bits // 8)

    def steps(self, k: Kernel, panels: Sequence[Pointer], depth: Value, vectors: int, lanes: int) -> Steps:
        width = vectors * lanes
        starts = [panel.to(dtypes.float32) + vector * lanes for panel in panels for vector in range(vectors)]
        scales, zeros = ([(start + skip).load(lanes) for start in starts] for skip in (0, width))
        with k.loop(self.size // self.codes_in_word) as number:
            words = [(start.to(dtypes.uint32) + (number + 2) * width).load(lanes) for start in starts]
            for place in range(self.codes_in_word):
                codes = [(word >> place * self.bits) & ((1 << self.bits) - 1) for word in words]
                weights = [
                    (code.to(dtypes.int32).to(dtypes.float32) - zero) * scale
                    for code, scale, zero in zip(codes, scales, zeros)
                ]
                yield number * self.codes_in_word + place, weights


Storage = Plain | Halved | Blocks
