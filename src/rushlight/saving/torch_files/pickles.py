"""Parsing a pickle into nodes that only describe it. Nothing is imported, called or hashed.

Python's own unpickler cannot be made safe by a list of globals alone: a few bytes make it allocate a memo of
gigabytes, or hash a tuple of 2**60 parts.
"""

from __future__ import annotations

import os
import pickletools
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from rushlight.core.errors import CheckpointError
from rushlight.saving.diagnosis import damaged

DEEPEST = 100
#: A byte can make a container, which takes hundreds. A tensor takes about eight containers.
_MOST_CONTAINERS = 1 << 21
_LONGEST_LINE = 1000

_LITERALS = frozenset(
    ["INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE", "UNICODE",
     "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"]
)  # fmt: skip
_EMPTY = {"EMPTY_TUPLE": tuple, "EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_MARKED = {"TUPLE": tuple, "LIST": list, "DICT": dict, "FROZENSET": frozenset}


class Global(NamedTuple):
    """A class, a function or a constant, by its dotted name."""

    name: str


class Persistent(NamedTuple):
    """A reference to something outside the pickle."""

    identity: Any


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A built-in container, or the result of calling `maker` with `arguments`."""

    maker: Any
    arguments: Any = None
    #: What is put into it. A mapping's keys and values alternate.
    items: list[Any] = field(default_factory=list)
    state: Any = None
    #: At least this many containers lie inside one another here.
    height: int = 1


class Pickle:
    """One pickle, read from where the file stands. The file then stands at its end."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, start = file, file.tell()
        self._end = file.seek(0, os.SEEK_END)
        file.seek(start)
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._containers = 0
        #: The globals that it names, in order.
        self.globals: dict[str, None] = {}
        #: The identity of each `Persistent`.
        self.references: list[Node] = []
        #: Whether it has the attributes of a `torch.nn.Module`.
        self.has_module = False
        #: Why it could not be read to its end. The globals up to there are known.
        self.fault: CheckpointError | None = None
        self.root: Any = None
        try:
            for opcode, argument, _ in pickletools.genops(self):  # type: ignore[arg-type]
                self._step(opcode.name, argument)
        except CheckpointError as error:
            self.fault = error
        except (IndexError, KeyError):
            self.fault = damaged("its pickle refers to a value that it has not given")
        except ValueError as error:
            self.fault = damaged(f"its pickle cannot be read ({str(error)[:100]})")
        self.size = file.tell() - start

    def read(self, count: int) -> bytes:
        """Give `pickletools` the next bytes. A file would allocate a large count before it looked."""
        if count > _LONGEST_LINE and count > self._end - self._file.tell():
            raise damaged(f"a value in its pickle claims {count:,} bytes, which is more than is left")
        if len(data := self._file.read(count)) < count:
            raise CheckpointError("the file is truncated, or damaged: its pickle does not end")
        return data

    def readline(self) -> bytes:
        if b"\\" in (line := self._file.readline(_LONGEST_LINE)):
            raise damaged("its pickle has a line with an escape, which torch.save does not write")
        return line

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        if opcode in _LITERALS:
            self.has_module = self.has_module or (type(argument) is str and argument == "_modules")
            stack.append(argument)
        elif opcode in _EMPTY:
            self._push(_EMPTY[opcode], [])
        elif opcode in _MARKED:
            self._push(_MARKED[opcode], self._since_mark())
        else:
            self._operate(opcode, argument, stack)

    def _operate(self, opcode: str, argument: Any, stack: list[Any]) -> None:
        match opcode:
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                place = len(self._memo) if argument is None else argument
                if not 0 <= place <= len(self._memo) + 1:  # Python 2 counts from 1.
                    raise damaged("its pickle numbers its values out of order")
                self._memo[place] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                if len(self._marked) > DEEPEST:
                    raise too_deep()
                self._marked.append(stack)
                self._stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple, self._popped(int(opcode[-1])))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, which PyTorch reads as UTF-8.
                self._step("UNICODE", argument.encode("latin-1").decode())
            case "GLOBAL" | "INST":
                stack.append(self._global(*argument.split(" ", 1)))
                if opcode == "INST":
                    raise damaged("its pickle makes an instance of an old-style class")
            case "STACK_GLOBAL":
                stack.append(self._global(*self._popped(2)))
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._popped(2)
                self._push(maker, [], arguments)
            case "BINPERSID":
                self.references.append(self._node(stack.pop()))
                stack.append(Persistent(self.references[-1]))
            case "APPEND" | "SETITEM":
                self._extend(self._popped(1 if opcode == "APPEND" else 2), opcode)
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self._extend(self._since_mark(), opcode)
            case "BUILD":
                state = stack.pop()
                self._node(stack[-1]).state = state
            case "POP":
                stack.pop() if stack else self._since_mark()
            case "POP_MARK":
                self._since_mark()
            case "STOP":
                if self._marked or len(stack) != 1:
                    raise damaged("its pickle does not end with one value")
                self.root = stack[0]
            case "PROTO" | "FRAME":
                pass
            case _:
                raise damaged(f"its pickle has the instruction {opcode}, which torch.save does not write")

    def _popped(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _push(self, maker: Any, items: list[Any], arguments: Any = None) -> None:
        self._containers += 1
        if self._containers > _MOST_CONTAINERS:
            raise CheckpointError(f"the file holds more than {_MOST_CONTAINERS:,} containers, the limit")
        node = Node(maker, arguments, items)
        self._stack.append(node)
        _raise_height(node, [maker, arguments, *items])

    def _extend(self, items: list[Any], opcode: str) -> None:
        node = self._node(self._stack[-1])
        expected = {"APP": list, "SET": dict, "ADD": set}[opcode[:3]]
        if type(node.maker) is type and node.maker is not expected:
            raise damaged(f"its pickle applies {opcode} to a {node.maker.__name__}")
        node.items += items
        _raise_height(node, items)

    def _node(self, value: Any) -> Node:
        if type(value) is not Node:
            raise damaged("its pickle has a plain value where it needs a container")
        return value

    def _global(self, module: Any, name: Any) -> Global:
        if type(module) is not str or type(name) is not str or len(module) + len(name) > _LONGEST_LINE:
            raise damaged("its pickle has a global that is not a name")
        dotted = f"{'builtins' if module == '__builtin__' else module}.{name}"
        self.globals[dotted] = None
        return Global(dotted)


def _raise_height(node: Node, parts: list[Any]) -> None:
    """Refuse deep nesting early. A list may grow after it is placed, so `values` checks again."""
    node.height = max(node.height, 1 + max([x.height for x in parts if type(x) is Node], default=0))
    if node.height > 4 * DEEPEST:  # A call and its arguments are levels of their own.
        raise too_deep()


def too_deep() -> CheckpointError:
    return CheckpointError(f"the file's values contain themselves, or are nested more than {DEEPEST} deep")
