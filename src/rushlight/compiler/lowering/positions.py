"""Loop variables for a tensor's axes, and where they put each member of a group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from rushlight import primitives
from rushlight.compiler import indexing
from rushlight.compiler.indexing import Position, unflatten, variable
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core import expressions
from rushlight.core.expressions import Index, Symbol, product
from rushlight.core.graph import Node
from rushlight.kernels.loops.elementwise import LoopNest
from rushlight.kernels.loops.rows import RowNest
from rushlight.kernels.terms import Store, walk

_Swept = TypeVar("_Swept", LoopNest, RowNest)


def loops_over(shape: Sequence[Index], runs: dict[str, list[int]]) -> tuple[dict[str, Symbol], Position]:
    """One loop variable for each named run of axes, and the position that they stand for together."""
    variables: dict[str, Symbol] = {}
    position: list[Index] = [0] * len(shape)
    for name, axes in runs.items():
        sizes = [shape[axis] for axis in axes]
        variables[name], flat = variable(name, product(sizes))
        for axis, index in zip(axes, unflatten(flat, sizes)):
            position[axis] = index
    return variables, tuple(position)


def _is_linear(stores: Sequence[Store], symbol: Symbol) -> bool:
    indices = [index for term in walk(store.value for store in stores) for index in term.indices]
    return all(
        expressions.split_linear(index, symbol) for index in (*indices, *(store.offset for store in stores))
    )


def widest(
    axes: list[int], attempt: Callable[[int], tuple[_Swept, Symbol, TermBuilder]]
) -> tuple[_Swept, TermBuilder, int]:
    """Put as many of the innermost axes across the lanes as every access can follow at one stride.

    `attempt(count)` gives the nest with that many, and the variable that stands for them.
    """
    (nest, _, builder), count = attempt(1), 1
    while count < len(axes):
        wider, symbol, wider_builder = attempt(count + 1)
        if not _is_linear(wider.stores, symbol):
            break
        nest, builder, count = wider, wider_builder, count + 1
    return nest, builder, count


def aligned_position(node: Node, facts: StageFacts, position: Position) -> Position:
    """A member's position, given that of the group's own loops."""
    path = facts.fusion.alignments[node].path
    position = indexing.broadcast_back(position, (path[0].operands[0] if path else node).shape)
    for view in path:
        if view.primitive is primitives.permute:
            position = tuple(position[axis] for axis in view.attributes["axes"])
        else:
            position = indexing.reshaped(position, view.operands[0].shape, view.shape)
    return position
