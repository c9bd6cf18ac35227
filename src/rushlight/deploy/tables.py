"""What a library's host knows of its program. `runtime/program.h` declares the same rows.

The host checks and binds tensors, measures memory, and words the driver's failures. Rows refer to formulas
and symbols by their places in the tables.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rushlight.core import forks
from rushlight.core.dtypes import DType
from rushlight.kernels.target import Target

NONE = -1


class FormulaRow(NamedTuple):
    kind: Literal["constant", "symbol", "add", "multiply", "floor_divide", "minimum", "maximum"]
    #: Earlier formulas, but `left` is the value of a constant and the number of a symbol.
    left: int
    right: int = 0


class SymbolRow(NamedTuple):
    #: A formula over earlier symbols, or NONE if no memory depends on this one.
    bound: int
    #: Where the context holds its value.
    slot: int


class BufferRow(NamedTuple):
    """One buffer of the context. A block, and an output that the driver takes for one, has a capacity."""

    kind: Literal["input", "output", "weight", "state", "block"]
    #: A formula.
    bytes: int
    #: The number of an input or an output, or the offset in the file of a weight or a state's first value.
    place: int = NONE


class Phrase(NamedTuple):
    """A part of a message: a text, and then the value of a slot of the context. The last has no slot."""

    text: str
    slot: int = NONE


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


class OutputLabels(NamedTuple):
    """What an output's columns stand for, or its elements, which are then places in the list."""

    of: Literal["columns", "elements"]
    labels: tuple[str | int, ...]


@dataclass
class LibraryTables:
    name: str
    target: Target
    #: The driver and its kernels, as the compiler made them.
    object_code: bytes
    inputs: list[Port]
    outputs: list[Port]
    formulas: list[FormulaRow]
    #: The first is the number of threads.
    symbols: list[SymbolRow]
    #: In the order of their addresses in the context. Those from `first_block` on have capacities too.
    buffers: list[BufferRow]
    first_block: int
    first_address: int
    first_capacity: int
    slot_count: int
    #: The formula of the bytes that the neediest stage works in.
    stage_bytes: int
    #: The buffer that holds the default generator's state.
    generator: int
    weights_size: int
    #: The message for each of the driver's stops.
    stops: list[tuple[Phrase, ...]]
    #: The message and the place of each check, and for each launch where its own begin.
    checks: list[str]
    first_checks: list[int]
    #: What the build took for granted, and so a run can fail on.
    assumptions: list[str]
    #: By the number of the output.
    labels: dict[int, OutputLabels]

    @forks.cached_property
    def identity(self) -> bytes:
        """Return a digest of all but the weights' values and the messages."""
        code = hashlib.sha256(self.object_code).digest()
        tables = self.inputs, self.outputs, self.formulas, self.symbols, self.buffers
        return hashlib.sha256(ascii((self.name, code, tables, self.weights_size)).encode()).digest()
