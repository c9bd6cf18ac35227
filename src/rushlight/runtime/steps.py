"""The steps of a program. The compiler writes them out as the driver, so no host interprets them.

Tensors go by the numbers of their registers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from rushlight.core.expressions import Index, Symbol
from rushlight.core.graph import TensorLayout
from rushlight.core.guards import Guard


class Stage(NamedTuple):
    """A run of kernels, whose code is `Code.stages[number]`."""

    number: int
    inputs: tuple[int, ...]
    weights: tuple[int, ...]
    outputs: tuple[int, ...]


class HostStep(NamedTuple):
    """Have Python compute `Program.operations[number]`. An output that nothing reads is None."""

    number: int
    inputs: tuple[int, ...]
    outputs: tuple[int | None, ...]


class ReadSize(NamedTuple):
    """Bind a symbol to an int64 scalar. A negative one fails like a guard."""

    source: int
    symbol: Symbol
    origin: str | None


class SetSizes(NamedTuple):
    """Bind several symbols at once, each from the values that the symbols had before."""

    sizes: tuple[tuple[Symbol, Index], ...]


class Require(NamedTuple):
    """End the run unless the guard holds."""

    guard: Guard
    origin: str | None


class Untraced(NamedTuple):
    """End the run as a failed guard does. It stands for a branch whose tracing met this error."""

    reason: str
    origin: str | None


class Limit(NamedTuple):
    """End the run if a size is past the bound that a library has memory for."""

    symbol: Symbol
    bound: Index
    origin: str | None


class Branch(NamedTuple):
    """Take one side by a bool scalar. Both write the same registers."""

    condition: int
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]
    origin: str | None


class Stack(NamedTuple):
    """A register that each step of a loop writes, and the register whose rows those are."""

    row: int
    whole: int
    row_layout: TensorLayout


class Loop(NamedTuple):
    """Take `length` steps, or with a `condition` only as many as begin with that bool scalar true."""

    #: The number of steps that have begun.
    counter: Symbol
    length: Index
    condition: int | None
    #: These check the counter's bound, before a step is given its rows.
    limits: tuple[Limit, ...]
    body: tuple[Step, ...]
    stacks: tuple[Stack, ...]
    #: Each state that changes its shape, and the register of its next value. They trade memory after a step.
    swaps: tuple[tuple[int, int], ...]
    origin: str | None

    def stacked_shape(self, stack: Stack) -> tuple[Index, ...]:
        """Return the shape that a stack needs room for. With a condition, it grows with each step."""
        return self.length if self.condition is None else self.counter.expression, *stack.row_layout[0]


class Once(NamedTuple):
    """Work that is the same in every step of a loop, and so is done only in the first."""

    counter: Symbol
    stage: Stage


Step: TypeAlias = Stage | HostStep | ReadSize | SetSizes | Require | Untraced | Limit | Branch | Loop | Once


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield each step, and after it those inside it."""
    for step in steps:
        yield step
        match step:
            case Branch():
                yield from walk((*step.then, *step.otherwise))
            case Loop():
                yield from walk((*step.limits, *step.body))
            case Once():
                yield step.stage
