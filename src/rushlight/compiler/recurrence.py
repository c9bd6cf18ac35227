"""The primitive that takes all the steps of a small recurrent layer, and the cells that describe a step."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from rushlight.compiler.analysis import compiled_primitive
from rushlight.kernels.products.engine import TileEngine
from rushlight.primitives import Family
from rushlight.primitives.formulas import FormulaStep


class Source(enum.Enum):
    #: One of the cell's operands, which broadcasts to (steps, rows, columns).
    OPERAND = enum.auto()
    #: The history, as the last step left it and as this one has written it so far.
    PREVIOUS = enum.auto()
    CURRENT = enum.auto()
    #: This step's products, side by side.
    SUMS = enum.auto()


@dataclass(frozen=True)
class Read:
    """Part of a row, from `column` on, or only that element if it `is_broadcast`."""

    source: Source
    column: int
    is_broadcast: bool = False
    operand: int = 0


@dataclass(frozen=True)
class Sweep:
    """Elementwise work on `width` columns, whose results go into the history."""

    width: int
    #: A step's operands are the numbers of earlier values.
    values: tuple[Read | FormulaStep, ...]
    #: Pairs of a column of the history and the number of a value.
    stores: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Multiplication:
    """Part of the history times the operand `panels`, which gives the sums from `first_sum` on."""

    engine: TileEngine
    left: Read
    depth: int
    panels: int
    columns: int
    first_sum: int


@dataclass(frozen=True)
class Cell:
    """One direction of a layer: what stores its first states, and the parts of a step in their order."""

    operand_count: int
    sum_count: int
    starts: tuple[Sweep, ...]
    parts: tuple[Sweep | Multiplication, ...]


#: Takes the operands of each cell in turn, and gives the history: (cells, 1 + steps, rows, columns). Its
#: columns hold the states, and whatever else a step stacks or multiplies. Before the first step, only the
#: states have values.
recurrence = compiled_primitive("recurrence", Family.CONTRACTION, cells=tuple[Cell, ...])
