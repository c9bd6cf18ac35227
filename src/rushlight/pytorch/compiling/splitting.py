"""Turning an FX graph into Python that calls our programs, and PyTorch for the rest."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx._lazy_graph_module import _LazyGraphModule

from rushlight.core.precision import Precision
from rushlight.pytorch.compiling import reports
from rushlight.pytorch.compiling.layouts import Order, order_of_fake, restrided
from rushlight.pytorch.compiling.pieces import Piece
from rushlight.pytorch.compiling.placing import Placing, base_of, is_tensor, is_view, is_write, value_of
from rushlight.pytorch.compiling.programs import PiecePrograms
from rushlight.pytorch.compiling.symbols import evaluate, formula_of


class Role(NamedTuple):
    """What is special about a graph's inputs and results."""

    #: The inputs that are prepared once, and how exactly they are multiplied by.
    frozen: Collection[fx.Node] = ()
    precision: Precision = "float32"
    #: The results that only our backward pass reads, with an order for those that need not have their fakes'.
    saved: Mapping[fx.Node, Order | None] = {}
    is_backward: bool = False


def compile_module(module: fx.GraphModule, role: Role) -> Callable[..., Any]:
    """Return a function that computes what a functional ATen graph does."""
    return _Splitter(module, role).split()


class _Splitter:
    def __init__(self, module: fx.GraphModule, role: Role) -> None:
        self._module, self._role = module, role
        for node in filter(is_write, module.graph.nodes):
            node.replace_all_uses_with(node.all_input_nodes[0])
        self._placing = placing = Placing(module.graph)
        self._frozen = set(role.frozen) - {
            node.all_input_nodes[0] for node in placing.nodes if is_write(node)
        }
        self._places = {node: place for place, node in enumerate(module.graph.nodes)}
        self._results = module.graph.output_node()
        self._turns: dict[int, list[fx.Node]] = defaultdict(list)
        for node in placing.nodes:
            if node not in placing.portable and node.op != "placeholder":
                self._turns[placing.turns[node]].append(node)
        self._reads = {turn: self._gather(nodes) for turn, nodes in self._turns.items()}
        in_pytorch = {x for turn, (_, reads) in self._reads.items() if turn % 2 == 0 for x in reads}
        self._crossing = {x for _, reads in self._reads.values() for x in reads}
        self._crossing.update(self._gather([self._results])[1])
        fixed = in_pytorch | {base_of(node) for node in self._results.all_input_nodes if is_view(node)}
        self._free = {node: order for node, order in role.saved.items() if order and node not in fixed}

        self._graph = fx.Graph()
        inputs = module.graph.find_nodes(op="placeholder")
        self._copies = {node: self._graph.placeholder(f"input_{n}") for n, node in enumerate(inputs)}
        self._symbols = self._bind_symbols()
        self._restrided: dict[fx.Node, fx.Node] = {}

    def split(self) -> Callable[..., Any]:
        for reason in self._placing.refusals:
            reports.note_fallback(reason)
        for turn, nodes in sorted(self._turns.items()):
            if turn % 2:
                self._call_piece(nodes, *self._reads[turn])
            else:
                for node in nodes:
                    self._copies[node] = self._copy(node)
        self._graph.output(fx.map_arg(self._results.args[0], self._value))
        return fx.GraphModule(self._module, self._graph).forward

    def _gather(self, nodes: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
        """Return the nodes with the portable ones that they need, and all else that those read."""
        own, reads, pending = set(nodes), set[fx.Node](), list(nodes)
        while pending:
            for operand in self._placing.operands(pending.pop()):
                if operand not in own and operand in self._placing.portable:
                    own.add(operand)
                    pending.append(operand)
                elif operand not in own:
                    reads.add(operand)
        return sorted(own, key=self._places.__getitem__), sorted(reads, key=self._places.__getitem__)

    # PyTorch's side

    def _bind_symbols(self) -> Any:
        """Add the node that gives each symbol's value, if there are any."""
        sources = self._placing.symbols
        symbols, axes = list(sources), [axis for _, axis in sources.values()]

        def bind_symbols(*given: Any) -> dict[Any, int]:
            return {
                x: value if axis is None else value.size(axis) for x, value, axis in zip(symbols, given, axes)
            }

        inputs = tuple(self._copies[node] for node, _ in sources.values())
        return self._graph.call_function(bind_symbols, inputs) if sources else {}

    def _size(self, formula: Any) -> Any:
        def size(values: Mapping[Any, int]) -> int:
            return evaluate(formula, values)

        return formula if isinstance(formula, int) else self._graph.call_function(size, (self._symbols,))

    def _sizes(self, sizes: Sequence[Any]) -> list[Any]:
        return [self._size(formula_of(size)) for size in sizes]

    def _value(self, node: fx.Node) -> Any:
        if node not in self._copies:
            sizes = self._placing.sizes
            self._copies[node] = self._size(sizes[node]) if node in sizes else self._copy(node)
        return self._copies[node]

    def _operand(self, node: fx.Node) -> Any:
        """Return a value with the strides that the graph's operators were traced for."""
        may_differ = self._role.is_backward and node.op == "placeholder" and is_tensor(node)
        if not may_differ or value_of(node).ndim < 3 or value_of(node).layout is not torch.strided:
            return self._value(node)
        if node not in self._restrided:
            strides = value_of(node).stride()
            self._restrided[node] = self._value(node)
            if self._placing.knows(strides):
                self._restrided[node] = self._graph.call_function(
                    restrided, (self._value(node), self._sizes(strides))
                )
        return self._restrided[node]

    def _copy(self, node: fx.Node) -> fx.Node:
        arguments: list[Any] = list(node.args)
        if (place := self._placing.blank_operand(node)) is not None:
            fake, arguments[place] = value_of(arguments[place]), None
        arguments, keywords = fx.map_arg((arguments, node.kwargs), self._operand)
        arguments = list(arguments)
        if place is not None:
            layout = self._sizes(fake.shape), self._sizes(fake.stride())
            kind = {"dtype": fake.dtype, "device": fake.device}
            arguments[place] = self._graph.call_function(torch.empty_strided, layout, kind)
        return self._graph.create_node(node.op, node.target, tuple(arguments), keywords)

    # Ours

    def _call_piece(self, nodes: list[fx.Node], with_portable: list[fx.Node], reads: list[fx.Node]) -> None:
        placing = self._placing
        frozen = [node for node in reads if node in self._frozen]
        tensors = [node for node in reads if is_tensor(node) and node not in self._frozen]
        integers = [node for node in reads if not is_tensor(node)]
        sizes = [node for node in with_portable if node in placing.sizes]
        results = [node for node in nodes if node in self._crossing]
        writes = [node.all_input_nodes for node in nodes if is_write(node)]

        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        for node in (*tensors, *frozen, *integers, *sizes):
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta
        for node in with_portable:
            if node not in copies and not is_write(node):
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in (*results, *(write[-1] for write in writes))])
        piece = Piece(
            _LazyGraphModule(self._module, graph),
            inputs=list(map(value_of, (*tensors, *frozen))),
            frozen_count=len(frozen),
            integers=[formula_of(value_of(node)) for node in integers],
            symbols=list(placing.symbols),
            sizes=[placing.sizes[node] for node in sizes],
            results=[value_of(node) if is_tensor(node) else None for node in results],
            orders=[self._order(node) for node in results],
            free={place for place, node in enumerate(results) if node in self._free},
            recycled={
                n for n, node in enumerate(results) if self._role.is_backward or node in self._role.saved
            },
            written=[tensors.index(write[0]) for write in writes],
        )
        arguments = [list(map(self._value, part)) for part in ((*tensors, *frozen), integers)]
        call = self._graph.call_function(
            PiecePrograms(piece, self._role.precision).run, (*arguments, self._symbols)
        )
        for place, node in enumerate(results):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, place))

    def _order(self, node: fx.Node) -> Order:
        return self._free.get(node) or (order_of_fake(value_of(node)) if is_tensor(node) else ())
