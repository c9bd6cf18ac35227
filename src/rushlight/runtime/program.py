"""A finished program, as plain data.

Its tensors live in numbered registers: first the inputs, then the weights, then whatever the
preparation and the stages make.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from rushlight.core import errors
from rushlight.core.dtypes import DType
from rushlight.core.expressions import Index, Symbol
from rushlight.core.guards import Guard
from rushlight.kernels.context import Status
from rushlight.primitives import Primitive
from rushlight.runtime import encoding

TensorLayout = tuple[tuple[Index, ...], DType]


class Work(NamedTuple):
    """What one launch has to do, however well it does it."""

    #: Those of matrix products, and the dtype of what they multiply.
    multiply_adds: Index
    operand_dtype: DType
    #: All other arithmetic. An addition and an exponential count as one each.
    operations: Index
    #: Weights are counted apart: a whole run passes between two reads of one, so they lie further out.
    weight_bytes: Index
    read_bytes: Index
    written_bytes: Index
    #: The places in the user's model that the launch computes, the chief one first.
    origins: tuple[str, ...]


class Check(NamedTuple):
    """One way in which a launch can fail."""

    #: The place in the user's model.
    origin: str | None
    #: For the primitive `check`, its attributes. Indices and divisors have a wording of their own.
    error: str = ""
    message: str = ""

    def failure(self, status: int, value: int, bound: int) -> errors.RushlightError:
        """Make the error that eager code raises, from what the launch reported."""
        error: errors.RushlightError
        if status == Status.INDEX_OUT_OF_RANGE:
            error = errors.index_out_of_range(value, bound)
        elif status == Status.DIVISION_BY_ZERO:
            error = errors.division_by_zero()
        else:
            error = errors.failed_check(self.error, self.message)
        error.locate(self.origin)
        return error


@dataclass(frozen=True)
class NativeCode:
    """One stage's machine code and how to call it. This is what the disk cache holds.

    The context's buffers are the inputs, the prepared weights, the outputs and the arena's blocks,
    in that order. All are dense, in row-major order.
    """

    object_code: bytes
    symbols: tuple[Symbol, ...]
    outputs: tuple[TensorLayout, ...]
    block_bytes: tuple[Index, ...]
    #: For each thread, after the blocks.
    scratch_bytes: Index
    #: For each launch, its checks by their numbers.
    checks: tuple[tuple[Check, ...], ...]
    #: For each launch, a line that says what it does.
    descriptions: tuple[str, ...]
    #: Left as text, since only the profiler reads it.
    encoded_work: bytes
    #: Every symbolic shape inside, with a place that has it. No offset overflows while these are in bounds.
    shapes: tuple[tuple[tuple[Index, ...], str | None], ...] = ()
    #: How many launches come before the first that overwrites an input.
    launches_before_writes: int = 0

    def work(self) -> list[Work]:
        """For each launch."""
        return encoding.loads(self.encoded_work)


@dataclass(frozen=True)
class NativeStage:
    code: NativeCode
    inputs: tuple[int, ...]
    prepared: tuple[int, ...]
    outputs: tuple[int, ...]
    #: Registers that nothing reads after this.
    frees: tuple[int, ...] = ()


@dataclass(frozen=True)
class HostStage:
    """One primitive, run by its NumPy definition."""

    primitive: Primitive
    attributes: dict[str, Any]
    inputs: tuple[int, ...]
    output: int
    origin: str | None
    #: If it binds a symbol: the guards that can be checked from then on.
    guards: tuple[Guard, ...] = ()
    frees: tuple[int, ...] = ()
    #: The size of the result.
    byte_count: Index = 0


@dataclass(frozen=True)
class LoopStage:
    """The primitive `loop`. Its body's inputs begin with the states, and its outputs are what is stacked."""

    body: Program
    count: Index
    state_count: int
    conditional: bool
    stacked: tuple[TensorLayout, ...]
    inputs: tuple[int, ...]
    #: The body's weights.
    prepared: tuple[int, ...]
    output: int
    frees: tuple[int, ...] = ()


Stage = NativeStage | HostStage | LoopStage


@dataclass(frozen=True)
class Program:
    #: Each size is an integer or a lone symbol.
    inputs: tuple[TensorLayout, ...]
    guards: tuple[Guard, ...]
    register_count: int
    #: Work on the weights alone. It runs again whenever they change.
    preparation: tuple[HostStage, ...]
    #: The registers that the stages need from it, with their layouts.
    prepared: dict[int, TensorLayout]
    stages: tuple[Stage, ...]
    outputs: tuple[int, ...]
