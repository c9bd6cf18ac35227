"""Deciding which nodes of an FX graph run in our programs, and which in PyTorch.

Each node gets a turn. Odd turns are programs and even ones are PyTorch's, and a node takes the first turn of
its kind that its operands allow, which makes the fewest programs. Views and sizes have no turn of their own:
whoever needs one makes it again. So only whole tensors cross, and PyTorch itself makes the results' aliases.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx

from rushlight.pytorch import interpreter
from rushlight.pytorch.compiling import randomness
from rushlight.pytorch.compiling.symbols import can_evaluate, formula_of, is_symbol, may_overflow

aten = torch.ops.aten

_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)
_GREATEST_INTEGER, _GREATEST_LENGTH = (1 << 63) - 1, 1 << 40


def value_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def is_tensor(node: fx.Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def is_write(node: fx.Node) -> bool:
    """Return whether a node is one of the copies to inputs with which AOTAutograd ends a graph."""
    return node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def _is_mutation(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _has_effect(node: fx.Node) -> bool:
    """Return whether a node must run though nothing reads it, and in its order among such nodes."""
    return node.op == "call_function" and (node.is_impure() or randomness.draws(node))


class Placing:
    def __init__(self, graph: fx.Graph) -> None:
        #: For each symbol that the inputs give, the input and the axis, if it is a tensor.
        self.symbols = _given_symbols(graph)
        #: The integers that follow from those symbols, and their formulas.
        self.sizes: dict[fx.Node, Any] = {}
        #: The nodes that are made again wherever they are needed.
        self.portable: set[fx.Node] = set()
        self.turns: dict[fx.Node, int] = {}
        self.refusals: dict[str, None] = {}
        #: The symbols that stand for the values of elements.
        self._items: set[Any] = set()
        self._last_effect = self._latest = self._barrier = 0
        for node in graph.nodes:
            if isinstance(size := value_of(node), torch.SymInt) and self.knows([size]):
                self.sizes[node] = formula_of(size)
        self.nodes = self._live_nodes(graph)
        for node in self.nodes:
            self.turns[node] = self._turn(node)
            self._latest = max(self._latest, self.turns[node])
        # Writes come after every read of what they overwrite.
        writes = [node for node in self.nodes if is_write(node) and self.turns[node] % 2]
        if not any(_is_mutation(node) for node in self.nodes if not is_write(node)):
            self.turns |= dict.fromkeys(writes, self._latest | 1)

    def knows(self, sizes: Any) -> bool:
        return all(can_evaluate(formula_of(size), self.symbols) for size in sizes)

    def blank_operand(self, node: fx.Node) -> int | None:
        """Return the place of an argument for which a new empty tensor will do."""
        if (place := randomness.filled_operand(node)) is None:
            return None
        fake = value_of(node.args[place])
        return place if self.knows([*fake.shape, *fake.stride()]) else None

    def operands(self, node: fx.Node) -> list[fx.Node]:
        if node in self.sizes:
            return []
        if (place := self.blank_operand(node)) is None:
            return node.all_input_nodes
        found: list[fx.Node] = []
        fx.map_arg((node.args[:place], node.args[place + 1 :], node.kwargs), found.append)
        return found

    def _live_nodes(self, graph: fx.Graph) -> list[fx.Node]:
        live: set[fx.Node] = set()
        for node in reversed(graph.nodes):
            if node in live or node.op == "output" or _has_effect(node):
                live.update([node, *self.operands(node)])
        return [node for node in graph.nodes if node in live and node.op != "output"]

    def _turn(self, node: fx.Node) -> int:
        operands = self.operands(node)
        if node in self.sizes or node.op == "get_attr":
            self.portable.add(node)
        if node.op != "call_function" or node in self.sizes:
            return 0
        ready = max([self._barrier, *(self.turns[operand] for operand in operands)])
        if node.target is operator.getitem and operands[0] not in self.portable:
            return self.turns[operands[0]]
        if _is_mutation(node):
            ready = self._latest
        if randomness.draws(node):
            return self._in_pytorch(node, ready)
        refusal = self._refusal(node, ready | 1)
        is_scalar = isinstance(value_of(node), _SCALARS)
        if not refusal and (is_view(node) or (is_scalar and all(map(self._follows_from_sizes, operands)))):
            self.portable.add(node)
            return ready
        if self._may_overflow(node, operands):
            return self._in_pytorch(node, ready)
        # Arithmetic on Python's numbers, and checks of them, are not worth a program or a word.
        makes_no_tensor = is_scalar or (value_of(node) is None and not is_write(node))
        reads_tensor = any(map(is_tensor, operands))
        # But a program takes no float, so it reads one from its tensor itself.
        reads_float = reads_tensor and isinstance(value_of(node), torch.SymFloat) and not refusal
        if makes_no_tensor and not reads_float and (ready % 2 == 0 or (refusal and not reads_tensor)):
            return self._in_pytorch(node, ready)
        if not refusal:
            return ready | 1
        self.refusals[refusal] = None
        return self._in_pytorch(node, ready)

    def _may_overflow(self, node: fx.Node, operands: list[fx.Node]) -> bool:
        """Return whether it is arithmetic on an integer from data, and might leave 64 bits."""
        if not isinstance(value := value_of(node), torch.SymInt) or isinstance(
            formula := formula_of(value), int
        ):
            return False
        if node.target is aten._local_scalar_dense.default:
            self._items.update(formula.free_symbols)
        if any(map(is_tensor, operands)):
            return False
        # No length of a tensor in memory comes near this, but an element or an argument may be anything.
        bounds = {
            x: _GREATEST_INTEGER if self._is_number(x) else _GREATEST_LENGTH for x in formula.free_symbols
        }
        return may_overflow(formula, bounds)

    def _is_number(self, symbol: Any) -> bool:
        return symbol in self._items or (symbol in self.symbols and self.symbols[symbol][1] is None)

    def _follows_from_sizes(self, node: fx.Node) -> bool:
        return node in self.portable and isinstance(value_of(node), _SCALARS)

    def _in_pytorch(self, node: fx.Node, ready: int) -> int:
        turn = ready + ready % 2
        if _has_effect(node):
            turn = self._last_effect = max(turn, self._last_effect)
        if _is_mutation(node) and not is_write(node):
            self._barrier = turn
        return turn

    def _refusal(self, node: fx.Node, turn: int) -> str | None:
        for operand in node.all_input_nodes:
            value = value_of(operand)
            is_foreign = operand not in self.portable and self.turns[operand] != turn
            if is_foreign and not isinstance(value, (torch.Tensor, *_SCALARS)):
                return f"{node.target} takes something that is neither a tensor nor a number"
            if is_foreign and isinstance(value, torch.SymFloat | torch.SymBool | float | bool):
                return f"{node.target} takes a number that is only known as the graph runs"
            if isinstance(value, torch.Tensor) and (value.is_neg() or value.is_conj()):
                return f"{node.target} takes a lazily negated or conjugated tensor"
        if not is_write(node):
            return interpreter.refusal(node)
        # A write needs no more of us than its operands' dtypes and devices.
        probe = fx.Graph().call_function(aten.clone.default)
        for operand in node.all_input_nodes:
            probe.args, probe.meta = (probe.graph.node_copy(operand, lambda _: None),), operand.meta
            if refusal := interpreter.refusal(probe):
                return refusal.replace(str(probe.target), str(node.target))
        return None


def _given_symbols(graph: fx.Graph) -> dict[Any, tuple[fx.Node, int | None]]:
    symbols: dict[Any, tuple[fx.Node, int | None]] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = value_of(node)
        sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for axis, size in sizes:
            if isinstance(size, torch.SymInt) and is_symbol(formula := formula_of(size)):
                symbols.setdefault(formula, (node, axis))
    return symbols
