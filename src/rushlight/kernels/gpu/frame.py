"""A GPU thread's view of its launch, and its way from terms to code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rushlight.core import expressions
from rushlight.core.dtypes import int64, uint64
from rushlight.core.expressions import Index, Operation, Symbol
from rushlight.kernels.context import Status
from rushlight.kernels.evaluator import Evaluator
from rushlight.kernels.frame import Frame
from rushlight.kernels.gpu.launching import BUFFER_ALIGNMENT, INDIRECT, Argument, Fault, Shape, block_count
from rushlight.kernels.language import Pointer, Value
from rushlight.kernels.language.grid import AlignedPointer, GridKernel, high_product
from rushlight.kernels.terms import Lookup


class GridFrame(Frame):
    """It has no context: everything comes as parameters."""

    k: GridKernel

    def __init__(self, k: GridKernel, symbols: Sequence[Symbol], buffer_count: int) -> None:
        self.k = k
        self._status, self._launch = k.global_memory(k.parameter(), int64), k.parameter()
        self.known = {symbol: k.parameter() for symbol in symbols}
        self._sizes = frozenset(symbols)
        self._parameters = [k.parameter() for _ in range(buffer_count)]
        #: In a bundle: the buffers of the part that is being written, and the blocks of the parts so far.
        self._part: Sequence[Sequence[int]] | None = None
        self.blocks_taken = 0
        self.arguments: dict[Argument, Value] = {}

    @contextmanager
    def part(self, runs: Sequence[Sequence[int]]) -> Iterator[None]:
        """Write one of a bundle's kernels, which runs once over each of these lists of its buffers."""
        self._part = runs
        with self.k.forever(), self.scope():
            yield
            self.k.finish()

    def begin(self, shape: Shape) -> Value:
        """Start a kernel, and give the number of the block. In a bundle, others go on to the next part."""
        block, parameters = self.k.block_number() - self.blocks_taken, self._parameters
        if self._part is not None:
            count = block_count(*(expressions.evaluate(size, {}) for size in shape))
            self.k.leave_if(block >= count * len(self._part))
            self.blocks_taken += count * len(self._part)
            run, block = block // count, block % count
            parameters = [parameters[number] for number in self._part[0]]
            for other, numbers in enumerate(self._part[1:], 1):
                parameters = [
                    self.k.select(run.equals(other), self._parameters[number], parameter)
                    for number, parameter in zip(numbers, parameters)
                ]
        self._buffers = list(map(self._find_buffer, parameters))
        return block

    def _find_buffer(self, parameter: Value) -> Pointer:
        address = self.k.variable(parameter)
        with self.k.when((parameter & INDIRECT).differs(0)):
            address.value = self.k.global_memory(parameter - INDIRECT, int64).load()
        return self.k.global_memory(address.value)

    def argument(self, argument: Argument) -> Value:
        if argument not in self.arguments:
            self.arguments[argument] = self.k.parameter()
        return self.arguments[argument]

    def fail(self, status: Status, check: int, value: Value | int = 0, bound: Value | int = 0) -> None:
        """End the thread. Barriers and shuffles do not wait for one that has ended."""
        with self.k.when((self._status + Fault.LAUNCH).atomic_replace(0, self._launch)):
            self._status[Fault.STATUS] = status
            self._status[Fault.CHECK] = check
            self._status[Fault.VALUE] = value
            self._status[Fault.BOUND] = bound
        self.k.finish()

    def stop_after_failure(self) -> None:
        """End the kernel if an earlier launch has failed. All its threads come to the same answer."""
        failed = self._status[Fault.LAUNCH]
        with self.k.when((failed > 0) & (failed < self._launch)):
            self.k.finish()

    def _operation(self, operation: Operation) -> Value:
        """A GPU has no instruction that divides, so dividing by a size multiplies by its reciprocal."""
        divisor = operation.right
        is_size = not isinstance(divisor, int) and expressions.symbols_of(divisor) <= self._sizes
        if operation.kind != "floor_divide" or not is_size:
            return super()._operation(operation)
        multiplier = self.argument(Argument("reciprocal", divisor))
        shift = self.argument(Argument("bits", divisor)).to(uint64)
        dividend = quotient = self.index(operation.left)
        # For x < 0, floor(x / d) is ~(~x / d).
        sign = 0 if expressions.is_nonnegative(operation.left) else dividend >> 63
        doubled = (dividend ^ sign) << 1
        for lane in range(dividend.lanes):
            quotient = quotient.with_lane(
                lane, (high_product(doubled.lane(lane), multiplier) >> shift).to(int64)
            )
        return quotient ^ sign


class ThreadEvaluator(Evaluator):
    def find(self, lookup: Lookup) -> None:
        """Check a lookup's index and bind its symbol, without reading what lies there."""
        self._bind(lookup)

    def _address(self, base: Pointer, offset: Index) -> tuple[Pointer, Index | None, Value]:
        first, step, offsets = super()._address(base, offset)
        if step == 1:
            start = expressions.substitute(offset, self._spread) - self._lane.expression
            elements = math.gcd(offsets.lanes, *expressions.terms_of(start).values())
            first = AlignedPointer(first, min(elements * base.dtype.itemsize, BUFFER_ALIGNMENT))
        return first, step, offsets


def lanes_dividing(extent: Index) -> int:
    """The most elements that a thread can take along an axis with none left over."""
    return math.gcd(4, *expressions.terms_of(extent).values())
