"""The kernel that rounds activations to int8, a group at a time.

Each group becomes a record of 32-bit words: its codes as the dot instruction takes them, its step, and its
sum times a factor. That sum is how a weight's zero point or offset enters the product.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass

from rushlight.core.dtypes import float32, int8, int16, int32
from rushlight.core.expressions import Index, Symbol, minimum
from rushlight.kernels.arithmetic.mathematics import ROUNDER_32
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame, tasks_wanted
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.terms import Term, extent_of
from rushlight.primitives.blocks import ACTIVATION_LEVELS, LEAST_STEP

_LEAST_ELEMENTS = 1 << 13
#: The words whose bounded codes are summed in 16 bits.
RUN_WORDS = 8


@dataclass(frozen=True)
class Rounding:
    group: int
    #: Whether codes take 16 bits. Each quad is then two words: its even codes, and its odd ones.
    is_wide: bool
    factor: int
    #: Whether codes are scaled for sums in 16 bits (`rotation.py`). Each run then has a sum of its own.
    is_bounded: bool = False

    @property
    def code_words(self) -> int:
        return self.group // (2 if self.is_wide else 4)

    @property
    def runs(self) -> list[range]:
        """The words of each run of bounded codes."""
        count = self.code_words // RUN_WORDS
        return [range(first, self.code_words, count) for first in range(count)]

    @property
    def record_words(self) -> int:
        return self.code_words + 1 + (len(self.runs) if self.is_bounded else 1)


@dataclass(frozen=True)
class RoundingNest:
    rounding: Rounding
    row: Symbol
    step: Symbol
    element: Term
    records: int

    def _tasks(self) -> Index:
        rows = extent_of(self.row)
        return minimum(rows, tasks_wanted(rows * extent_of(self.step), _LEAST_ELEMENTS))

    def task_count(self, frame: Frame) -> Value:
        return frame.index(self._tasks())

    def _rows(self, frame: Frame, task: Value) -> tuple[Value, Value]:
        return frame.share(frame.index(extent_of(self.row)), task, frame.index(self._tasks()))

    def emit_task(self, frame: Frame, task: Value) -> None:
        evaluator, group, words = Evaluator(frame), self.rounding.group, self.rounding.record_words
        row_words = frame.index(extent_of(self.step) // group * words)
        evaluator.hoist([self.element])
        with frame.loop(self.row, *self._rows(frame, task)) as row:
            evaluator.hoist([self.element])
            records = frame.buffer(self.records, int32) + row * row_words
            for number in evaluator.vector_blocks(self.step, group):
                self._write(evaluator.value(self.element).broadcast(group), records + number * words)

    def _write(self, values: Value, record: Pointer) -> None:
        k, rounding = values.kernel, self.rounding
        # As integers, magnitudes are in order, with NaN last.
        largest = abs(values).bits_as(int32).folded(k.maximum)
        step = k.maximum(LEAST_STEP, largest.bits_as(float32) * (1 / ACTIVATION_LEVELS))
        raised = (values * (1.0 / step) + ROUNDER_32).bits_as(int32)
        codes = (raised << 24) >> 24
        total = codes.folded(operator.add)
        if rounding.is_wide:
            order = [first + place for first in range(0, rounding.group, 4) for place in (0, 2, 1, 3)]
            record.to(int16).store(codes.to(int16).shuffle(order))
        else:
            record.to(int8).store(codes.to(int8))
        step += step * 0.0  # An infinity becomes NaN.
        floats = record.to(float32) + rounding.code_words
        floats[0], floats[1] = step, (total * rounding.factor).to(float32) * step
