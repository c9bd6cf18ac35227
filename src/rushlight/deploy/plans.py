"""A library as tables, which one small interpreter follows. `runtime/program.h` declares the same rows.

Rows refer to formulas, symbols, buffers and texts by their places in the tables.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from rushlight.core import forks
from rushlight.core.dtypes import Array, DType
from rushlight.kernels.target import Target

NONE = -1


class Formula(NamedTuple):
    kind: Literal["constant", "symbol", "add", "multiply", "floor_divide", "minimum", "maximum"]
    #: Earlier formulas, but `left` is the value of a constant and the number of a symbol.
    left: int
    right: int = 0


class SymbolRow(NamedTuple):
    name: str
    bound: int


class Buffer(NamedTuple):
    kind: Literal["input", "output", "weight", "state", "temporary"]
    bytes: int
    #: Of the input, of the output, or of the block that holds a state or a temporary.
    number: int = NONE
    #: In the weights file, of a weight or of a state's first value.
    offset: int = NONE


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    max_shape: tuple[int, ...]
    #: None for a fixed size.
    axis_names: tuple[str | None, ...]

    @property
    def shape_text(self) -> str:
        sizes = (
            f"{name} <= {most}" if name else str(most) for name, most in zip(self.axis_names, self.max_shape)
        )
        return f"[{', '.join(sizes)}]"


@dataclass(frozen=True)
class Step:
    kind: ClassVar[str]


@dataclass(frozen=True)
class Call(Step):
    kind = "call"
    function: int
    launch_count: int
    block_bytes: int
    scratch_bytes: int
    #: What follows the header of the context.
    symbols: tuple[int, ...]
    buffers: tuple[int, ...]
    #: For each launch, where the messages and places of its checks begin among the texts.
    first_checks: tuple[int, ...]


@dataclass(frozen=True)
class ReadSize(Step):
    kind = "read_size"
    source: int
    symbol: int
    place: int


@dataclass(frozen=True)
class CheckGuard(Step):
    kind = "guard"
    difference: int
    may_be_negative: bool
    may_be_zero: bool
    may_be_positive: bool
    text: int


@dataclass(frozen=True)
class Copy(Step):
    kind = "copy"
    source: int
    destination: int
    bytes: int


@dataclass(frozen=True)
class Stack(Copy):
    """A copy to the row of the innermost loop's step. The destination has `room` rows."""

    kind = "stack"
    room: int
    place: int


@dataclass(frozen=True)
class NonZero(Step):
    kind = "nonzero"
    source: int
    destination: int
    count: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Loop(Step):
    """Its body is the next `length` steps."""

    kind = "loop"
    count: int
    condition: int
    length: int


@dataclass
class Plan:
    name: str
    target: Target
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)
    symbols: list[SymbolRow] = field(default_factory=list)
    #: The inputs come first.
    buffers: list[Buffer] = field(default_factory=list)
    #: The bytes of each block of the arena, the states' first.
    blocks: list[int] = field(default_factory=list)
    #: The guards on the inputs' sizes come first.
    steps: list[Step] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    #: The object code of each function, as the compiler made it.
    objects: list[bytes] = field(default_factory=list)
    #: The slots of the longest context.
    slot_count: int = 0
    #: The buffer that holds the default generator's state.
    generator: int = NONE
    #: By offset in the weights file.
    weights: dict[int, Array] = field(default_factory=dict)
    weights_size: int = 0

    @property
    def function_names(self) -> list[str]:
        return [f"{self.name}_stage{number}" for number in range(len(self.objects))]

    @property
    def assumptions(self) -> list[str]:
        """The guards that a run can fail."""
        return [self.texts[step.text] for step in self.steps if isinstance(step, CheckGuard)]

    @forks.cached_property
    def identity(self) -> bytes:
        """A digest of all but the weights' values. Ask only when the plan is complete."""
        code = [hashlib.sha256(content).digest() for content in self.objects]
        tables = self.inputs, self.outputs, self.formulas, self.symbols, self.buffers, self.steps
        return hashlib.sha256(ascii((self.name, code, tables, self.weights_size)).encode()).digest()
