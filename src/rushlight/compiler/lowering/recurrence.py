"""Lowering a recurrence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rushlight.compiler import indexing
from rushlight.compiler.analysis import workspace
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import variable
from rushlight.compiler.recurrence import Cell, Multiplication, Read, Source, Sweep
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.dtypes import float32
from rushlight.core.expressions import Index
from rushlight.core.graph import Node
from rushlight.kernels.frame import Nest
from rushlight.kernels.recurrence import CellNest, RecurrenceNest, StepProduct, SweepNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Apply, Load, Store, Term


def lower_recurrence(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    history, builder = group.anchor, TermBuilder(facts, group)
    cells: Sequence[Cell] = history.attributes["cells"]
    count, length, rows, _ = history.shape
    (step, step_at), (row, row_at) = variable("step", length - 1), variable("row", rows)
    # Rows of sums start on cache lines, so that no two threads write to one.
    line = ALIGNMENT // float32.itemsize
    sums = Node(workspace, (), {}, (count, rows, -(-max(x.sum_count for x in cells) // line) * line), float32)
    nests, first = [], 0
    for number, cell in enumerate(cells):
        operands = history.operands[first : (first := first + cell.operand_count)]
        before, during = (_Step(builder, history, sums, operands, number, at, row_at) for at in (-1, step_at))
        parts = (during.sweep(x) if isinstance(x, Sweep) else during.product(x) for x in cell.parts)
        nests.append(CellNest(tuple(map(before.sweep, cell.starts)), tuple(parts)))
    return RecurrenceNest(step, row, tuple(nests)), builder


@dataclass(frozen=True)
class _Step:
    """One row of one cell, in one step."""

    builder: TermBuilder
    history: Node
    sums: Node
    operands: Sequence[Node]
    cell: int
    step: Index
    row: Index

    def _load(self, source: Source, column: Index) -> Load:
        if source is Source.SUMS:
            node, position = self.sums, [self.cell, self.row, column]
        else:
            node, position = (
                self.history,
                [self.cell, self.step + (source is Source.CURRENT), self.row, column],
            )
        return Load(float32, self.builder.buffer(node), indexing.flatten(position, node.shape))

    def _read(self, read: Read, column: Index) -> Term:
        column = read.column + (0 if read.is_broadcast else column)
        if read.source is not Source.OPERAND:
            return self._load(read.source, column)
        operand = self.operands[read.operand]
        return self.builder.term(
            operand, indexing.broadcast_back((self.step, self.row, column), operand.shape)
        )

    def sweep(self, sweep: Sweep) -> SweepNest:
        column, column_at = variable("column", sweep.width)
        terms: list[Term] = []
        for value in sweep.values:
            if isinstance(value, Read):
                terms.append(self._read(value, column_at))
            else:
                arguments = tuple(terms[number] for number in value.operands)
                terms.append(Apply(value.dtype, value.primitive.name, arguments, value.is_exact, None))
        places = [(self._load(Source.CURRENT, first + column_at), number) for first, number in sweep.stores]
        return SweepNest(column, tuple(Store(x.buffer, x.offset, terms[number]) for x, number in places))

    def product(self, product: Multiplication) -> StepProduct:
        left_stride, sums_stride = self.history.shape[-1], self.sums.shape[-1]
        assert isinstance(left_stride, int) and isinstance(sums_stride, int)
        return StepProduct(
            product.engine,
            self._load(product.left.source, product.left.column),
            left_stride,
            product.depth,
            self.builder.buffer(indexing.memory_behind(self.operands[product.panels])),
            product.columns,
            self._load(Source.SUMS, product.first_sum),
            sums_stride,
        )
