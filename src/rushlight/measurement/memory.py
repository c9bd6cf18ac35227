"""The working memory of compiled code, read from its program."""

from collections.abc import Callable
from typing import NamedTuple

from rushlight.core import expressions
from rushlight.runtime.timeline import recording


class WorkingMemory(NamedTuple):
    """Bytes, apart from inputs, outputs and weights."""

    arena: int
    #: For each thread.
    scratch: int


def working_memory(action: Callable[[], object]) -> WorkingMemory:
    """The most that any stage needs while the action runs."""
    with recording() as timeline:
        action()
    arena = scratch = 0
    for call in timeline.stages:
        bindings = dict(zip(call.code.symbols, call.sizes))
        arena = max(arena, expressions.evaluate(sum(call.code.part_bytes), bindings))
        scratch = max(scratch, expressions.evaluate(call.code.scratch_bytes, bindings))
    return WorkingMemory(arena, scratch)
