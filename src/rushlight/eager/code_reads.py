"""What a function's code reads from outside itself, found without running it."""

from __future__ import annotations

import dis
import types
from collections.abc import Iterator
from typing import Any, NamedTuple


class Access(NamedTuple):
    """`.key`, or `[key]` with a constant."""

    key: Any
    is_attribute: bool


class Read(NamedTuple):
    """A variable and what is taken from it in one expression, as in `self.settings["rate"]`."""

    name: str
    is_global: bool
    path: tuple[Access, ...]


def reads_of(code: types.CodeType) -> Iterator[Read]:
    """Those of the functions and comprehensions inside it too."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for place, instruction in enumerate(instructions):
        is_global = instruction.opname == "LOAD_GLOBAL"
        if is_global or instruction.opname == "LOAD_DEREF" or "LOAD_FAST" in instruction.opname:
            # One instruction may load two variables, and the last is then on top of the stack.
            name = instruction.argval[-1] if isinstance(instruction.argval, tuple) else instruction.argval
            yield Read(name, is_global, tuple(_path(instructions, place + 1)))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from reads_of(constant)


def _path(instructions: list[dis.Instruction], place: int) -> Iterator[Access]:
    while place + 1 < len(instructions):
        first, second = instructions[place : place + 2]
        is_subscript = second.opname == "BINARY_SUBSCR" or (second.opname, second.argrepr) == (
            "BINARY_OP",
            "[]",
        )
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield Access(first.argval, is_attribute=True)
            place += 1
        elif first.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and is_subscript:
            yield Access(first.argval, is_attribute=False)
            place += 2
        else:
            return
