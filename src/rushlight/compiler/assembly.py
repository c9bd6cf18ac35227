"""Turning a graph, with its regions, into the steps of a program and a graph for each stage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import can_fail, static_nodes
from rushlight.compiler.pass_manager import Pass, PassManager
from rushlight.compiler.passes.extract_weights import extract_weights
from rushlight.compiler.passes.hoist_invariants import hoist_invariants
from rushlight.compiler.stages import StageGraph, split_stages
from rushlight.core.expressions import Index, Symbol, symbols_of
from rushlight.core.graph import TUPLE, Graph, Node, TensorLayout, with_ancestors
from rushlight.core.guards import Guard
from rushlight.primitives import control
from rushlight.primitives.sources import new_placeholder
from rushlight.runtime import steps
from rushlight.runtime.program import HostOperation
from rushlight.runtime.steps import Step

# A larger look-up into weights decodes or selects a matrix, which has to be packed ahead.
_MOST_DEFERRED_ELEMENTS = 1 << 14


@dataclass
class Assembly:
    """A program that has no code yet. Its first registers are its inputs."""

    inputs: tuple[TensorLayout, ...]
    guards: tuple[Guard, ...] = ()
    steps: tuple[Step, ...] = ()
    outputs: tuple[tuple[int, TensorLayout], ...] = ()
    register_count: int = 0
    #: By the number of the stage. Their weights are placeholders, so their code serves any values.
    stages: list[Graph] = field(default_factory=list)
    operations: list[HostOperation] = field(default_factory=list)
    #: The register of each node that depends only on weights, and so is prepared ahead.
    prepared: dict[Node, int] = field(default_factory=dict)
    #: The symbols that the steps bind. The caller gives all others.
    bound: dict[Symbol, None] = field(default_factory=dict)


@dataclass
class _Registers:
    """One graph as it is being assembled."""

    #: The registers of the nodes that have been computed, and those that others are to be computed into.
    registers: dict[Node, int]
    homes: dict[Node, int]
    #: For each tuple, the nodes that pick its results, by position.
    picks: dict[Node, dict[int, Node]]
    #: In a loop's body: its counter, and the registers and symbols that are the same in every step.
    counter: Symbol | None
    invariant: Collection[int]
    steady: Collection[Symbol]


class Assembler:
    def __init__(
        self,
        manager: PassManager,
        passes: Mapping[str, Pass],
        stage_passes: Callable[[bool], Mapping[str, Pass]],
        limits: Mapping[Symbol, Index] | None,
    ) -> None:
        """`passes` are for the graph and each region, and `stage_passes(is_in_loop)` for each stage."""
        self._manager, self._passes, self._stage_passes = manager, passes, stage_passes
        self._limits, self._is_standalone = limits or {}, limits is not None

    def assemble(self, graph: Graph) -> Assembly:
        self._hints = graph.hints
        inputs = tuple(node.attributes.get("declared", node).layout for node in graph.inputs)
        assembly = self._assembly = Assembly(inputs, register_count=len(inputs))
        outputs = [self._new_register() for _ in graph.outputs]
        assembly.outputs = tuple(zip(outputs, (node.layout for node in graph.outputs)))
        assembly.guards, assembly.steps = self._block(graph, range(len(inputs)), outputs)
        if self._is_standalone:
            assembly.steps = (*(steps.Require(guard, None) for guard in assembly.guards), *assembly.steps)
        return assembly

    def _new_register(self) -> int:
        self._assembly.register_count += 1
        return self._assembly.register_count - 1

    def _read(self, known: _Registers, nodes: Iterable[Node]) -> tuple[int, ...]:
        """Return each node's register. A node that no step has computed goes to the preparation."""
        return tuple(known.registers[x] if x in known.registers else self._prepared(x) for x in nodes)

    def _prepared(self, node: Node) -> int:
        if node not in self._assembly.prepared:
            self._assembly.prepared[node] = self._new_register()
        return self._assembly.prepared[node]

    def _home(self, known: _Registers, node: Node) -> int:
        if node not in known.homes:
            known.homes[node] = self._new_register()
        return known.homes[node]

    def _write(self, known: _Registers, node: Node) -> int:
        known.registers[node] = self._home(known, node)
        return known.registers[node]

    def _block(
        self,
        graph: Graph,
        inputs: Iterable[int],
        outputs: Iterable[int],
        counter: Symbol | None = None,
        invariant: Collection[int] = (),
        carried: Collection[Symbol] = (),
    ) -> tuple[tuple[Guard, ...], tuple[Step, ...]]:
        """Return the guards that can be checked at once, and the steps that fill the outputs' registers."""
        graph = self._manager.run(self._passes, graph)
        unknown = {symbol for node in graph.nodes for symbol in node.bound_symbols}
        steady = {s for x in graph.nodes if counter and x.dtype is not TUPLE for s in x.symbols}
        known = _Registers(
            dict(zip(graph.inputs, inputs)),
            dict(zip(graph.outputs, outputs)),
            defaultdict(dict),
            counter,
            invariant,
            steady - unknown - set(carried),
        )
        for node in graph.nodes:
            if node.primitive is control.result:
                known.picks[node.operands[0]][node.attributes["position"]] = node
        # A loop updates its states in place, so the first ones are computed into its results' registers.
        for loop in (node for node in graph.nodes if node.primitive is control.loop):
            for position, pick in known.picks[loop].items():
                if position < loop.attributes["state_count"]:
                    known.homes[loop.operands[position]] = self._home(known, pick)

        waiting = dict.fromkeys(graph.guards)

        def ready_guards() -> tuple[Guard, ...]:
            ready = tuple(guard for guard in waiting if unknown.isdisjoint(symbols_of(guard.difference)))
            for guard in ready:
                del waiting[guard]
            return ready

        first_guards, made = ready_guards(), list[Step]()
        for part in split_stages(graph):
            if isinstance(part, StageGraph):
                made += self._stage(known, part)
                continue
            made += self._operation(known, part)
            if part.bound_symbols:
                unknown.difference_update(part.bound_symbols)
                made += self._bind(part.bound_symbols, part.origin)
                made += (steps.Require(guard, part.origin) for guard in ready_guards())
        return first_guards, tuple(made)

    def _bind(self, symbols: Iterable[Symbol], origin: str | None) -> list[steps.Limit]:
        """Note that the steps bind these symbols, and return the checks of their bounds."""
        self._assembly.bound |= dict.fromkeys(symbols := list(symbols))
        return [steps.Limit(x, self._limits[x], origin) for x in symbols if x in self._limits]

    def _stage(self, known: _Registers, stage: StageGraph) -> list[Step]:
        graph = self._manager.run(self._stage_passes(known.counter is not None), stage.graph)
        graph, sources = self._manager.apply(extract_weights, graph)
        registers = dict(zip(graph.inputs, self._read(known, stage.reads)))
        registers |= zip(graph.weights, map(self._prepared, sources))
        made: list[Step] = []
        if known.counter is not None:
            same = [node for node in graph.inputs if registers[node] in known.invariant]
            if (parts := self._manager.apply(hoist_invariants, graph, same, known.steady)) is not None:
                first, graph = parts
                kept = [self._new_register() for _ in first.outputs]
                registers |= zip(graph.inputs[-len(kept) :], kept)
                made.append(steps.Once(known.counter, self._add_stage(first, registers, kept)))
        return [*made, self._add_stage(graph, registers, [self._write(known, x) for x in stage.writes])]

    def _add_stage(self, graph: Graph, registers: Mapping[Node, int], outputs: Sequence[int]) -> steps.Stage:
        self._assembly.stages.append(graph)
        inputs, weights = (tuple(registers[node] for node in part) for part in (graph.inputs, graph.weights))
        return steps.Stage(len(self._assembly.stages) - 1, inputs, weights, tuple(outputs))

    def _operation(self, known: _Registers, node: Node) -> list[Step]:
        primitive = node.primitive
        if primitive is control.result:
            return []
        if primitive is control.cond:
            return [self._branch(known, node)]
        if primitive is control.loop:
            return self._loop(known, node)
        if primitive is control.untraced:
            return [steps.Untraced(node.attributes["reason"], node.origin)]
        inputs = self._read(known, node.operands)
        if primitive is primitives.read_size:
            return [steps.ReadSize(inputs[0], node.attributes["symbol"], node.origin)]
        picks = known.picks[node] if node.dtype is TUPLE else {} if primitive.has_effect else {0: node}
        outputs = tuple(
            self._write(known, picks[n]) if n in picks else None for n in range(len(node.results))
        )
        layouts = tuple(operand.layout for operand in node.operands)
        operations = self._assembly.operations
        operations.append(HostOperation(primitive, node.attributes, layouts, node.results, node.origin))
        return [steps.HostStep(len(operations) - 1, inputs, outputs)]

    def _opened(
        self,
        known: _Registers,
        region: Graph,
        operands: Sequence[Node],
        outputs: list[Node],
        last: Iterable[Node] = (),
    ) -> tuple[Graph, list[int]]:
        """Return the region as a graph that ends in these nodes, and the registers of its inputs.

        What depends only on weights moves inside, where the passes can see how it is made and pack it.
        """
        pairs = list(zip(region.inputs, operands))
        inputs = {inner: known.registers[outer] for inner, outer in pairs if outer in known.registers}
        fixed = {inner: outer for inner, outer in pairs if inner not in inputs}
        sources = with_ancestors(fixed.values())
        weights = [node for node in sources if node.primitive is primitives.placeholder]
        graph = Graph(list(inputs), weights, [*region.nodes, *last], outputs, region.guards, self._hints)
        graph, held_back = _with_failures_deferred(graph.substitute(fixed))
        return graph, [*inputs.values(), *map(self._prepared, held_back)]

    def _branch(self, known: _Registers, node: Node) -> steps.Branch:
        picks, sides = known.picks[node], []
        homes = [self._home(known, pick) for pick in picks.values()]
        for region in node.regions:
            is_traced = len(region.outputs) == len(node.results)
            outputs = [region.outputs[position] for position in picks if is_traced]
            guards, side = self._block(*self._opened(known, region, node.operands[1:], outputs), homes)
            binds = node.attributes["binds"] if is_traced else ()
            sizes = [(symbol, region.outputs[position].shape[axis]) for symbol, position, axis in binds]
            sides.append((*(steps.Require(x, node.origin) for x in guards), *side, *_set_sizes(sizes)))
        known.registers |= zip(picks.values(), homes)
        return steps.Branch(self._read(known, node.operands[:1])[0], sides[0], sides[1], node.origin)

    def _loop(self, known: _Registers, node: Node) -> list[Step]:
        (body,), attributes, picks = node.regions, node.attributes, known.picks[node]
        count, carries = attributes["state_count"], attributes["carries"]
        states = self._read(known, node.operands[:count])
        growing = {position: self._new_register() for position in dict.fromkeys(x for _, x, _ in carries)}
        stacks = {
            position: steps.Stack(self._new_register(), self._home(known, pick), (pick.shape[1:], pick.dtype))
            for position, pick in picks.items()
            if position >= count
        }
        updates = [
            building.assignment(state, value)
            for position, (state, value) in enumerate(zip(body.inputs, body.outputs[:count]))
            if position not in growing and value is not state
        ]
        outputs = [body.outputs[position] for position in (*growing, *stacks)]
        graph, inputs = self._opened(known, body, node.operands, outputs, updates)
        # Having an extent keeps a counter of our own apart from the graph's symbols.
        counter = attributes["symbol"] or Symbol(f"steps{len(self._assembly.bound)}", extent=1 << 62)
        limits, carried = self._bind([counter], node.origin), [symbol for symbol, _, _ in carries]
        first_limits = self._bind(carried, node.origin)
        homes = [*growing.values(), *(stack.row for stack in stacks.values())]
        guards, inside = self._block(graph, inputs, homes, counter, inputs[count:], carried)

        def sizes_of(tensors: Sequence[Node]) -> list[Step]:
            return _set_sizes([(symbol, tensors[position].shape[axis]) for symbol, position, axis in carries])

        loop = steps.Loop(
            counter,
            attributes["count"],
            states[1] if attributes["conditional"] else None,
            tuple(limits),
            (
                *first_limits,
                *(steps.Require(x, node.origin) for x in guards),
                *inside,
                *sizes_of(body.outputs),
            ),
            tuple(stacks.values()),
            tuple((states[position], following) for position, following in growing.items()),
            node.origin,
        )
        known.registers |= {pick: known.homes[pick] for pick in picks.values()}
        last = {(position, axis): symbol.expression for symbol, position, axis in carries}
        finals = [(symbol, last[position, axis]) for symbol, position, axis in attributes["binds"]]
        return [*sizes_of(node.operands), loop, *_set_sizes(finals)]


def _with_failures_deferred(region: Graph) -> tuple[Graph, list[Node]]:
    """Keep work on weights that can fail out of the preparation, since the region may never be reached.

    The index or divisor of each such node becomes a further input. Return the nodes that those stand for.
    """
    static, inputs = static_nodes(region), dict[Node, Node]()

    def rule(original: Node, node: Node) -> Node:
        if original not in static or not static.issuperset(node.operands):
            return node
        if not can_fail(node) or building.typical(node.count) > _MOST_DEFERRED_ELEMENTS:
            return node
        *others, last = node.operands
        stand_in = inputs.setdefault(last, new_placeholder(last.layout))
        return node.with_operands([*others, stand_in])

    graph = region.rewrite(rule)
    nodes = [node for node in graph.nodes if node.primitive is not primitives.placeholder]
    return replace(graph, inputs=[*graph.inputs, *inputs.values()], nodes=nodes), list(inputs)


def _set_sizes(sizes: Sequence[tuple[Symbol, Index]]) -> list[Step]:
    return [steps.SetSizes(tuple(sizes))] if sizes else []
