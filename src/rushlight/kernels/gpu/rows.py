"""The GPU's kernel for reductions over the same axes, with the elementwise work around them.

A team sweeps its row once for each level of reductions that depend on one another. Later sweeps
compute again what they need: the row is in the cache by then, and arithmetic is what a GPU has spare.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext

from rushlight.core.expressions import Index, Symbol, product, symbols_of
from rushlight.kernels.gpu.frame import GridFrame, ThreadEvaluator, lanes_dividing
from rushlight.kernels.gpu.launching import Shape
from rushlight.kernels.gpu.teams import Teams, blocks_of, team_across, team_along
from rushlight.kernels.language import Value
from rushlight.kernels.loops.rows import RowNest, Total
from rushlight.kernels.terms import Reduce, Term, extent_of, walk


class _RowKernel:
    def __init__(self, frame: GridFrame, nest: RowNest) -> None:
        self._frame, self._nest, self._evaluator = frame, nest, ThreadEvaluator(frame)
        self._lanes = lanes_dividing(extent_of(nest.column or nest.reduced[-1]))
        self._extents = [extent_of(variable) for variable in nest.reduced]
        self._width: Index = 1
        if nest.column is None:
            self._extents[-1] = blocks_of(nest.reduced[-1], self._lanes)
        else:
            self._width = blocks_of(nest.column, self._lanes)
        self._steps, items = product(self._extents), extent_of(nest.row) * self._width
        self.shape = Shape(items, team_across(self._steps, items) if nest.column else team_along(self._steps))
        self._teams = Teams(frame, self.shape, interleaved=nest.column is not None)

    def _sweep(self) -> Iterator[Value]:
        """The loop over this member's elements. The body gets the number of its own step."""
        frame, k, nest = self._frame, self._frame.k, self._nest
        step, taken = Symbol("step", self._steps), k.variable(0)
        with (
            k.loop(frame.index(self._steps), start=self._teams.member, step=self._teams.size) as position,
            frame.scope({step: position}),
        ):
            rest: Index = step.expression
            for axis, variable in enumerate(nest.reduced):
                stride = product(self._extents[axis + 1 :])
                index, rest = frame.index(rest // stride), rest % stride
                if nest.column or variable != nest.reduced[-1]:
                    frame.known[variable] = index
            with nullcontext() if nest.column else self._evaluator.spreading(variable, self._lanes, index):
                yield taken.value
            taken.value += 1

    def _reduce(self, reductions: list[Reduce]) -> None:
        k, team = self._frame.k, self.shape.team
        own_steps = self._steps // max(team, 1) if isinstance(team, int) else self._steps
        totals = [Total(k, term, self._lanes, own_steps) for term in reductions]
        self._evaluator.hoist(term.body for term in reductions)
        for step in self._sweep():
            for total in totals:
                total.add(self._evaluator.value(total.term.body), None, step)
        for total in totals:
            self._frame.known[total.term] = total.result(
                fold_lanes=self._nest.column is None, gather=self._teams.combined
            )

    def write(self) -> None:
        frame, nest, teams, evaluator = self._frame, self._nest, self._teams, self._evaluator
        levels: dict[Term, int] = {}
        for term in walk(store.value for store in nest.stores):
            below = max((levels[operand] for operand in term.operands), default=0)
            levels[term] = below + isinstance(term, Reduce)
        each = [store for store in nest.stores if not symbols_of(store.offset).isdisjoint(nest.reduced)]
        frame.known[nest.row], block = teams.place(self._width)
        with evaluator.spreading(nest.column, self._lanes, block) if nest.column else nullcontext():
            for level in range(1, max(levels.values()) + 1):
                self._reduce([term for term in levels if isinstance(term, Reduce) and levels[term] == level])
            with frame.k.when(teams.is_needed):
                if each:
                    evaluator.hoist_stores(each)
                    for _ in self._sweep():
                        evaluator.store(*each)
                with frame.k.when(teams.member.equals(0)):
                    evaluator.store(*(store for store in nest.stores if store not in each))


def write_rows(frame: GridFrame, nest: RowNest) -> Shape:
    kernel = _RowKernel(frame, nest)
    kernel.write()
    return kernel.shape
