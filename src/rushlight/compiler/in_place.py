"""Reusing memory in place: a program's inputs take their new values, and a scatter its operand's memory.

A scatter is two launches, a copy of its operand and then the updates. Where nothing reads the operand
afterwards the two share their memory, and the copy goes.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.fusion import Group
from rushlight.compiler.gpu.library import library_product
from rushlight.compiler.lowering import Launch
from rushlight.compiler.term_building import StageFacts
from rushlight.compiler.updates import has_indices, is_worth_updating_in_place
from rushlight.core.graph import Graph, Node
from rushlight.kernels.loops.elementwise import LoopNest
from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.terms import Load, walk


def without_assignments(graph: Graph) -> tuple[Graph, list[Node]]:
    """Return the graph with each assigned value as a further output, and the inputs that they go to."""
    assignments = [node for node in graph.nodes if node.primitive is primitives.assign]
    nodes = [node for node in graph.nodes if node.primitive is not primitives.assign]
    outputs = [*graph.outputs, *(node.operands[1] for node in assignments)]
    return Graph(graph.inputs, graph.weights, nodes, outputs), [node.operands[0] for node in assignments]


def write_in_place(
    launches: list[Launch],
    graph: Graph,
    updates: dict[Node, Node],
    facts: StageFacts,
    lower: Callable[[Group], list[Launch]],
    *,
    keeps_clean: bool,
) -> tuple[list[Launch], dict[Node, Node]]:
    """Return the launches, and for each node that has no memory of its own, the node whose memory it uses.

    An input's new value goes there at once if nothing needs the old one afterwards. Otherwise it waits in
    the arena, and is copied at the end. With `keeps_clean`, no check may fail with a partial write half made.
    """
    schedule = _Schedule(_with_scatters_delayed(launches), graph, facts, keeps_clean)
    homes: dict[Node, Node] = {}
    copies: dict[Node, list[Launch]] = {value: [] for value in updates}
    #: The scatters that find their operand's elements in their memory already.
    in_place: list[Node] = []
    for chain in schedule.chains(updates):
        value, destination = chain[-1], updates.get(chain[-1])
        home = value if value in schedule.outputs else chain[0]
        in_place += chain[1:]
        if destination is not None and schedule.can_continue(destination, chain):
            home = destination
            in_place.append(chain[0])
        elif destination is not None and schedule.can_overwrite(destination, chain):
            home = destination
        elif destination is not None:
            home, copy = chain[0], building.copy(value)
            facts.layout.orders[copy] = copy.attributes["order"]
            copies[value] = lower(Group("loop", copy, [copy], [copy]))
            homes[copy] = destination
        homes |= {node: home for node in chain if node is not home}
    dropped = {schedule.touching[node][0] for node in in_place}
    kept = (launch for number, launch in enumerate(schedule.launches) if number not in dropped)
    return list(itertools.chain(kept, *copies.values())), homes


def _touching(launches: Sequence[Launch]) -> dict[Node, list[int]]:
    """Return the numbers of the launches that use each tensor. A scatter's first two are its own."""
    touching: dict[Node, list[int]] = defaultdict(list)
    for number, launch in enumerate(launches):
        for node in launch.buffers:
            touching[node].append(number)
    return touching


def _with_scatters_delayed(launches: list[Launch]) -> list[Launch]:
    """Move each scatter after the last read of its operand, unless its result is needed before that."""
    touching = _touching(launches)
    times: list[tuple[int, ...]] = [(number,) for number in range(len(launches))]
    for node in reversed(dict.fromkeys(x.group.anchor for x in launches if x.group.kind == "scatter")):
        start, update, *readers = touching[node]
        last = max((times[number] for number in touching[node.operands[0]]), default=())
        if times[update] < last and all((*last, update) < times[number] for number in readers):
            times[start], times[update] = (*last, start), (*last, update)
    return [launches[number] for number in sorted(range(len(launches)), key=times.__getitem__)]


class _Schedule:
    """What the order of the launches allows. A chain is a tensor and then the scatters that update it."""

    def __init__(self, launches: list[Launch], graph: Graph, facts: StageFacts, keeps_clean: bool) -> None:
        self.launches, self.touching = launches, _touching(launches)
        self.outputs = set(graph.outputs)
        self._graph, self._facts = graph, facts
        self._failing = [
            number
            for number, launch in enumerate(launches)
            if keeps_clean and not all(node.attributes.get("is_checked") for node in launch.checks)
        ]

    def chains(self, values: Collection[Node]) -> list[list[Node]]:
        """Return the longest chains that can each share one memory. Every scatter and value is in one."""
        chains, seen = [], set[Node]()
        for last in reversed(self._graph.nodes):
            if last in seen or not (last in values or last.primitive is primitives.scatter):
                continue
            chain = [last]
            while self._operand_dies(chain[-1]):
                source = chain[-1].operands[0]
                # cuBLAS is captured with its addresses, so it writes only to the arena.
                is_fixed = source.primitive is library_product and last in self.outputs
                if is_fixed or source.primitive is primitives.placeholder or source in self.outputs:
                    break
                chain.append(source)
            seen.update(chain)
            chains.append(chain[::-1])
        return chains

    def _operand_dies(self, node: Node) -> bool:
        """Return whether the node is a scatter, and the last to need an operand that is laid out as it is."""
        if node.primitive is not primitives.scatter:
            return False
        source, layout = node.operands[0], self._facts.layout
        if source not in self._facts.fusion.stored or not layout.has_order(source, layout.orders[node]):
            return False
        start, update, *_ = self.touching[node]
        last = self.touching[source][-1]
        return last == start or (last == update and _reads_in_step(self.launches[update], node, source))

    def can_continue(self, destination: Node, chain: list[Node]) -> bool:
        """Return whether the chain's scatters can be made straight into the input that it starts from."""
        first = chain[0]
        return (
            self._operand_dies(first)
            and first.operands[0] is destination
            and not self._may_fail(chain, self.touching[first][1])
        )

    def can_overwrite(self, destination: Node, chain: list[Node]) -> bool:
        """Return whether the chain's first tensor can be stored over the whole input."""
        writer, last_reader = self.touching[chain[0]][0], max(self.touching[destination], default=-1)
        if last_reader > writer or (
            last_reader == writer and not _reads_in_step(self.launches[writer], chain[0], destination)
        ):
            return False
        is_partial = chain[-1].primitive is primitives.scatter and (len(chain) > 1 or last_reader == writer)
        return not (is_partial and self._may_fail(chain, writer))

    def _may_fail(self, chain: list[Node], first_write: int) -> bool:
        """Return whether a check could fail with the chain half made, or anywhere after a write by index.

        That is accepted for a large tensor, which would otherwise be copied whole in every call.
        """
        if is_worth_updating_in_place(chain[0]):
            return False
        by_index = any(node.primitive is primitives.scatter and has_indices(node) for node in chain)
        last = len(self.launches) if by_index else self.touching[chain[-1]][1]
        return any(first_write <= number <= last for number in self._failing)


def _reads_in_step(launch: Launch, value: Node, destination: Node) -> bool:
    """Return whether the launch reads each old element only to compute the one that replaces it."""
    nest, old = launch.nest, launch.buffers.index(destination)
    if not isinstance(nest, LoopNest | ProductNest):
        return False
    if isinstance(nest, ProductNest) and old in (nest.left_buffer, nest.right_buffer):
        return False
    (offset,) = (store.offset for store in nest.stores if launch.buffers[store.buffer] is value)
    loads = (term for term in walk(store.value for store in nest.stores) if isinstance(term, Load))
    return all(load.offset == offset for load in loads if load.buffer == old)
