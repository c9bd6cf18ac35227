"""Deciding which nodes share a kernel, and so which tensors are stored.

First, going forwards, contractions and reductions gather the elementwise work that follows them.
Then, going backwards, each remaining node is either folded into the index expressions of the kernels
that read it, or stored by a loop kernel of its own.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from rushlight import primitives
from rushlight.compiler.analysis import OWN_KERNELS, is_view
from rushlight.compiler.attention import ATTENTION, extras_of, shape_of_scores
from rushlight.compiler.building import typical
from rushlight.compiler.codes import decode
from rushlight.compiler.gpu.library import library_product
from rushlight.compiler.indexing import memory_behind, reshape_groups
from rushlight.compiler.packed import PRODUCTS, filter_limits, round_blocks
from rushlight.compiler.passes.layout import Layout
from rushlight.compiler.recurrence import recurrence
from rushlight.core.expressions import Index, product
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family

# These keep each kernel, and the recursion that writes it, bounded.
_MOST_MEMBERS = 48
_MOST_OUTPUTS = 8
_MOST_INLINED_DEPTH = 96
_MOST_SITES = 64
# Each reshape that joins axes can double the size of the index expressions under it.
_MOST_INLINED_JOINS = 4

# In simple operations or loads for each element: what may be computed again by each reader, or for
# each element that it is broadcast to, or if storing it would take far more memory than its sources.
_COST_TO_REPEAT = 4
_COST_TO_BROADCAST = 2
_COST_TO_GENERATE = 24
_EXPENSIVE_COST = 8
_EXPENSIVE = frozenset(
    {"look_up", "divide", "quotient", "remainder", "power", "sqrt"}
    | {"exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "atan2"}
)
# Each of these is a group by itself, with no epilogue.
_ALONE = (*OWN_KERNELS, *ATTENTION, round_blocks, filter_limits, recurrence, library_product)


@dataclass(eq=False)
class Group:
    """The nodes of one launch."""

    #: "loop", "rows", "product", or the name of a primitive that has a kernel to itself.
    kind: str
    #: The node that sets the loops: the result, the first reduction, or the contraction.
    anchor: Node
    #: The nodes that are computed nowhere else. Others that it reads and are not stored are inlined.
    members: list[Node]
    #: The members that it stores.
    outputs: list[Node] = field(default_factory=list)
    #: The views of members that the work after them may join through.
    views: list[Node] = field(default_factory=list)
    #: Once anything outside has read it, nothing more joins. That rules out cycles between groups.
    is_open: bool = True


@dataclass(frozen=True)
class Alignment:
    """A node whose elements correspond one to one to those that a group's loops visit."""

    group: Group
    #: The views between the group's own shape and it.
    path: tuple[Node, ...]


@dataclass
class Fusion:
    #: In the order in which they run.
    groups: list[Group]
    stored: set[Node]
    alignments: dict[Node, Alignment]


def fuse(graph: Graph, layout: Layout) -> Fusion:
    positions = {node: number for number, node in enumerate(graph.nodes)}
    gatherer = _Gatherer(graph, layout, positions)
    group_of = gatherer.group_of
    stored = _choose_stored(graph, layout, group_of)
    for node in graph.nodes:
        if node in stored:
            group_of[node].outputs.append(node)
    groups = sorted(set(group_of.values()), key=lambda group: max(map(positions.__getitem__, group.members)))
    return Fusion(groups, stored | {*graph.inputs, *graph.weights}, gatherer.alignments)


class _Gatherer:
    """The forward half."""

    def __init__(self, graph: Graph, layout: Layout, positions: dict[Node, int]) -> None:
        self.layout = layout
        self._nodes, self._positions, self._users = graph.nodes, positions, graph.users()
        self._outputs = set(graph.outputs)
        self.group_of: dict[Node, Group] = {}
        self.alignments: dict[Node, Alignment] = {}
        for node in graph.nodes:
            aligned = [operand for operand in node.operands if operand in self.alignments]
            # A check has a launch of its own, in its place: before whatever overwrites an input.
            joined = self._join(node, aligned) if aligned and not node.primitive.has_effect else None
            for operand in aligned:
                if self.alignments[operand].group is not joined:
                    self.alignments[operand].group.is_open = False
            if joined is None:
                self._start(node)

    def _start(self, node: Node) -> None:
        if node.primitive.family is Family.REDUCTION and (group := self._sibling_group(node)):
            group.members.append(node)
            self.group_of[node], self.alignments[node] = group, Alignment(group, ())
        elif node.primitive in PRODUCTS or node.primitive.family is Family.REDUCTION:
            group = Group("product" if node.primitive in PRODUCTS else "rows", node, [node])
            self.group_of[node], self.alignments[node] = group, Alignment(group, ())
        elif node.primitive is primitives.attention:
            group = Group("attention", node, [node])
            self.group_of[node], self.alignments[node] = group, Alignment(group, ())
        elif node.primitive in _ALONE:
            self.group_of[node] = Group(node.primitive.name, node, [node])

    def _sibling_group(self, node: Node) -> Group | None:
        """The group that the node just before started, if that reduces the same rows."""
        before = self._nodes[self._positions[node] - 1]
        is_twin = before.primitive.family is Family.REDUCTION and (before.operands, before.shape) == (
            node.operands,
            node.shape,
        )
        group = self.group_of.get(before) if is_twin else None
        return group if group and group.is_open and group.members == [before] else None

    def _join(self, node: Node, aligned: list[Node]) -> Group | None:
        """Add the node to the group of one of its `aligned` operands, if one can take it."""
        # The newest operand is the one most likely to be still in the cache.
        for operand in sorted(
            aligned, key=lambda operand: -self._positions[self.alignments[operand].group.anchor]
        ):
            alignment = self.alignments[operand]
            group = alignment.group
            if (
                not group.is_open
                or len(group.members) + len(group.views) >= _MOST_MEMBERS
                or not self._fits(node, operand)
            ):
                continue
            siblings = [self.alignments[other] for other in aligned if self.alignments[other].group is group]
            if any(sibling.path != alignment.path for sibling in siblings):
                continue
            if is_view(node):
                self.alignments[node] = Alignment(group, (*alignment.path, node))
                group.views.append(node)
                return group
            if group.kind == "rows" and not alignment.path:
                for other in aligned:
                    self._merge(group, other, aligned)
            self.alignments[node] = Alignment(group, alignment.path)
            self.group_of[node] = group
            group.members.append(node)
            return group
        return None

    def _fits(self, node: Node, operand: Node) -> bool:
        alignment, family = self.alignments[operand], node.primitive.family
        anchor = alignment.group.anchor
        if alignment.group.kind == "attention":  # It stores one tensor, which it may round.
            is_rounding = node.primitive is primitives.cast and node.dtype.is_floating_point
            moves = node.primitive in (primitives.reshape, primitives.permute)
            is_private = len(self._users[operand]) == 1 and operand not in self._outputs
            return is_private and (is_rounding or (moves and node not in self.layout.scrambled))
        if alignment.group.kind == "product":
            if node.primitive in (primitives.reshape, primitives.permute):
                return node not in self.layout.scrambled
            same_axis = self.layout.innermost(node) == self.layout.innermost(operand)
            fits = family is Family.ELEMENTWISE and node.shape == operand.shape and same_axis
            return fits and not self._only_feeds_sum(node, operand)
        whole = anchor.operands[0].shape
        if node.primitive is primitives.reshape:
            is_reduced = bool(alignment.path) or operand.shape == anchor.shape
            return is_reduced and _squeezed(node) == _squeezed(operand)
        if family is Family.REDUCTION:
            return not alignment.path and operand.shape == whole and node.shape == anchor.shape
        if family is not Family.ELEMENTWISE:
            return False
        if node.shape == whole and not alignment.path:
            return self.layout.innermost(node) == self.layout.innermost(anchor.operands[0])
        return node.shape == operand.shape and self.layout.innermost(node) == self.layout.innermost(operand)

    def _only_feeds_sum(self, node: Node, operand: Node) -> bool:
        """Return whether an epilogue would store a product of elements that a sum could as well work out."""
        users = self._users[node]
        is_summed = len(users) == 1 and users[0].primitive is primitives.reduce_sum
        return is_summed and node.primitive is primitives.multiply and len(set(self._users[operand])) > 1

    def _merge(self, group: Group, operand: Node, operands: list[Node]) -> None:
        """Take over another open group of reductions over the same rows, as in E[x * x] - E[x] * E[x]."""
        other = self.alignments[operand].group
        if other is group or other.kind != "rows" or not other.is_open:
            return
        if any(self.alignments[x].path for x in operands if self.alignments[x].group is other):
            return
        rows, other_rows = ((g.anchor.shape, g.anchor.operands[0].shape) for g in (group, other))
        if rows == other_rows and len(group.members) + len(other.members) < _MOST_MEMBERS:
            for node in (*other.members, *other.views):
                self.alignments[node] = Alignment(group, self.alignments[node].path)
            self.group_of |= dict.fromkeys(other.members, group)
            group.members += other.members
            group.views += other.views


def _squeezed(node: Node) -> list[Index]:
    return [size for size in node.shape if size != 1]


class _Site(NamedTuple):
    """One way in which a kernel reads a node. The node is computed once for each."""

    group: Group
    #: What changed the index on the way.
    route: Hashable
    is_broadcast: bool
    #: Whether attention reads an element for each score, as of dropout's draws. Those are too many to store.
    is_by_score: bool = False


class _Depth(NamedTuple):
    """How far a node lies under the root of a kernel that would inline it."""

    #: Terms within terms, and how many of the nodes on the way are reshapes that join axes.
    levels: int = 0
    joins: int = 0

    @property
    def is_too_deep(self) -> bool:
        return self.levels > _MOST_INLINED_DEPTH or self.joins > _MOST_INLINED_JOINS

    def under(self, node: Node) -> _Depth:
        """The depth of the operands of a node that lies at this one."""
        if node.primitive is primitives.concatenate:  # Its parts are found by a binary search.
            return _Depth(self.levels + 1 + (len(node.operands) - 1).bit_length(), self.joins)
        if node.primitive is not primitives.reshape:
            return _Depth(self.levels + 1, self.joins)
        groups = reshape_groups(node.operands[0].shape, node.shape)
        return _Depth(self.levels + 1, self.joins + any(len(old_axes) > 1 for old_axes, _ in groups))

    def deeper(self, other: _Depth) -> _Depth:
        if other.levels >= self.levels and other.joins >= self.joins:
            return other
        return _Depth(max(self.levels, other.levels), max(self.joins, other.joins))


def _costs(graph: Graph, members: dict[Node, Group]) -> tuple[dict[Node, int], dict[Node, int]]:
    """If nothing more were stored: each node's cost for one element, and the size of its largest source."""
    costs: dict[Node, int] = {}
    sources: dict[Node, int] = {}
    for node in (*graph.inputs, *graph.weights, *graph.nodes):
        if node in members or node.primitive in (primitives.placeholder, primitives.copy):
            costs[node], sources[node] = 1, typical(node.count)
            continue
        is_free = is_view(node) or node.primitive.family is Family.SOURCE
        own = 0 if is_free else _EXPENSIVE_COST if node.primitive.name in _EXPENSIVE else 1
        costs[node] = min(own + sum(map(costs.__getitem__, set(node.operands))), _COST_TO_GENERATE + 1)
        sources[node] = max(map(sources.__getitem__, node.operands), default=0)
    return costs, sources


def _choose_stored(graph: Graph, layout: Layout, group_of: dict[Node, Group]) -> set[Node]:
    """The backward half. It adds the loop kernels to `group_of`."""
    costs, sources = _costs(graph, group_of)
    outputs = set(graph.outputs)
    #: What contractions read from memory.
    demanded: set[Node] = set()
    sites: dict[Node, set[_Site]] = {node: set() for node in costs}
    depths = dict.fromkeys(costs, _Depth())
    stored: set[Node] = set()

    def is_worth_storing(node: Node) -> bool:
        if is_view(node) or node.primitive.family is Family.SOURCE:
            return False
        if node.primitive is primitives.copy or depths[node].is_too_deep or len(sites[node]) > _MOST_SITES:
            return True
        if 8 * max(sources[node], 1) <= typical(node.count) and (
            costs[node] <= _COST_TO_GENERATE or all(site.is_by_score for site in sites[node])
        ):
            return False
        if any(site.is_broadcast for site in sites[node]):
            return costs[node] > _COST_TO_BROADCAST
        return len(sites[node]) > 1 and costs[node] > _COST_TO_REPEAT

    def loop_to_store(node: Node) -> Group:
        """The loop that reads it element for element, if nothing else does; else a new one."""
        if len(sites[node]) == 1 and node not in demanded and not node.attributes.get("stays"):
            (site,) = sites[node]
            group = site.group
            if (
                group.kind == "loop"
                and site.route is None
                and layout.has_order(node, layout.orders[group.anchor])
                and len(group.members) < _MOST_OUTPUTS
                and not depths[node].is_too_deep
            ):
                group.members.append(node)
                return group
        return Group("loop", node, [node])

    for node in reversed(graph.nodes):
        is_needed = node in outputs or node in demanded or node.primitive.has_effect
        if node.primitive is decode and not is_needed:  # Its codes take less memory.
            if node in group_of:
                group_of.pop(node).members.remove(node)
        elif node in group_of:
            if is_needed or any(site.group is not group_of[node] for site in sites[node]):
                stored.add(node)
        elif is_needed or (sites[node] and is_worth_storing(node)):
            stored.add(node)
            group_of[node] = loop_to_store(node)
        if node.primitive in (*PRODUCTS, library_product):
            demanded.update(map(memory_behind, node.operands))
            continue
        if node.primitive is primitives.decision_trees:
            demanded.update(node.operands[1:])
        own = {_Site(group_of[node], None, False)} if node in group_of else sites[node]
        is_root = node in group_of and (group_of[node].kind != "loop" or group_of[node].anchor is node)
        depth = (_Depth() if is_root else depths[node]).under(node)
        for place, operand in enumerate(node.operands):
            if operand.primitive is not primitives.placeholder:
                sites[operand].update([_through(site, node, place) for site in own])
                depths[operand] = depths[operand].deeper(depth)
    return stored


def _through(site: _Site, node: Node, place: int) -> _Site:
    """How a kernel that reads `node` at `site` reads one of its operands."""
    operand, family = node.operands[place], node.primitive.family
    if family is Family.REDUCTION or (family is Family.ELEMENTWISE and operand.shape == node.shape):
        return site
    is_extra = False
    if node.primitive in ATTENTION:
        is_extra = 0 <= place - 3 < len(extras_of(node))
        repeats = is_extra and typical(operand.count) < typical(product(shape_of_scores(node)))
    elif node.primitive is recurrence:
        repeats = False  # What a step would compute again is a copy.
    else:
        # A pad or a join is larger than its operand without repeating any of it.
        may_repeat = node.primitive not in (primitives.pad, primitives.concatenate, primitives.scatter)
        repeats = may_repeat and typical(operand.count) < typical(node.count)
    route = (site.route, operand.shape) if family is Family.ELEMENTWISE else (site.route, node, place)
    return _Site(
        site.group, route, site.is_broadcast or repeats, (is_extra or site.is_by_score) and not repeats
    )
