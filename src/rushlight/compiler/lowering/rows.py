"""Lowering reductions, with the elementwise work between them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rushlight import primitives
from rushlight.compiler import indexing
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import Position
from rushlight.compiler.lowering.positions import aligned_position, loops_over, widest
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Node
from rushlight.kernels.frame import Nest
from rushlight.kernels.loops.rows import RowNest
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Reduce, Term
from rushlight.primitives import Family


def _supply_reductions(
    builder: TermBuilder, group: Group, over: Sequence[Symbol], position: Position
) -> None:
    def reduce(node: Node) -> Term:
        return Reduce(
            node.dtype, node.primitive.name, frozenset(over), builder.term(node.operands[0], position)
        )

    for member in group.members:
        if member.primitive.family is Family.REDUCTION:
            builder.supplied[member] = functools.partial(reduce, member)


def lower_rows(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    whole = group.anchor.operands[0]
    axes = indexing.significant(facts.layout.orders[whole], whole.shape)
    reduced = [axis for axis in axes if group.anchor.shape[axis] == 1]
    kept = [axis for axis in axes if axis not in reduced]
    is_along = axes[-1] in reduced
    # The taps of a window read the same memory, so their rows come one after another.
    inlined = () if whole in facts.fusion.stored and whole not in group.members else whole.operands
    views = (x for x in inlined if x.primitive is primitives.windows and x.shape == whole.shape)
    window_axes = {axis for x in views for axis in range(x.operands[0].rank, x.rank)}

    def attempt(count: int) -> tuple[RowNest, Symbol, TermBuilder]:
        loops = [[axis] for axis in reduced]
        if is_along:
            loops, runs = [*loops[:-count], reduced[-count:]], {"row": kept}
        else:
            runs = {"row": sorted(kept[:-count], key=window_axes.__contains__), "column": kept[-count:]}
        names = [f"reduced{number}" for number in range(len(loops))]
        variables, position = loops_over(whole.shape, runs | dict(zip(names, loops)))
        over = tuple(variables[name] for name in names)
        builder = TermBuilder(facts, group)
        _supply_reductions(builder, group, over, position)
        stores = tuple(builder.store(node, aligned_position(node, facts, position)) for node in group.outputs)
        column = variables.get("column")
        return RowNest(variables["row"], column, over, stores), column or over[-1], builder

    nest, builder, _ = widest(reduced if is_along else kept, attempt)
    return nest, builder
