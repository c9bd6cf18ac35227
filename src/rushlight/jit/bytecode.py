"""What a function's bytecode tells about it."""

from __future__ import annotations

import dis
import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any


@dataclass
class Names:
    """What one line of code names."""

    #: Attributes, and closure variables after the word "cell".
    attributes: set[str] = field(default_factory=set)
    #: Each with the attributes that are taken from it at once.
    globals: list[tuple[str, list[str]]] = field(default_factory=list)
    #: Each with the dots of a relative import in front.
    imports: list[str] = field(default_factory=list)
    strings: set[str] = field(default_factory=set)
    #: The attributes and the variables that it sets or deletes, and whether it does so to any item.
    stores: set[str] = field(default_factory=set)
    stores_item: bool = False
    #: Whether it uses the class `int` without calling it.
    has_int_as_value: bool = False


@functools.lru_cache(4096)
def names_by_line(code: CodeType) -> dict[int | None, Names]:
    lines: defaultdict[int | None, Names] = defaultdict(Names)
    path: list[str] = []
    level = 0
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        names = lines[instruction.positions and instruction.positions.lineno]
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(name)
        elif operation != "EXTENDED_ARG":
            path = []
        if operation.startswith(("STORE_", "DELETE_")):
            names.stores_item |= operation.endswith("SUBSCR")
            if instruction.opcode in dis.hasname or name in code.co_freevars:
                names.stores.add(name)
        elif operation == "LOAD_GLOBAL" and name == "int":
            names.has_int_as_value |= not (instruction.arg or 0) & 1  # That bit prepares a call.
        if type(name) is int and operation in ("LOAD_CONST", "LOAD_SMALL_INT"):
            level = name  # The last number before an import is its level.
        elif operation == "IMPORT_NAME":
            names.imports.append("." * level + name)
        elif instruction.opcode in dis.hasname and operation.endswith(("GLOBAL", "NAME")):
            names.globals.append((name, path))
        elif instruction.opcode in dis.hasname:
            names.attributes.add(name)
        elif operation.endswith("DEREF"):
            names.attributes.add(f"cell {name}")
        elif operation == "LOAD_BUILD_CLASS":
            names.globals.append(("__build_class__", []))
        elif operation == "MATCH_CLASS" or (type(name) is str and "{" in name and "." in name):
            names.attributes.add("__dict__")  # A pattern, or a template for `format`, names attributes.
        elif type(name) is str and operation == "LOAD_CONST":
            names.strings.add(name)
    return dict(lines)


@functools.lru_cache(1024)
def handled_ranges(code: CodeType) -> list[range]:
    """Return the offsets at which an exception may be caught, and not only be cleaned up after."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    has_bare_except = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)
    if "CHECK_EXC_MATCH" not in names and not has_bare_except and "suppress" not in code.co_names:
        return []
    entries: Any = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [range(entry.start, entry.end) for entry in entries]


@functools.lru_cache(1024)
def has_try_statement(code: CodeType) -> bool:
    pairs = itertools.pairwise(instruction.opname for instruction in dis.get_instructions(code))
    return any(first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START" for first, second in pairs)
