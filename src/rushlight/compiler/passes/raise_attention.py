"""Raise spelled-out attention to its primitive: a matmul, work along its rows, and a matmul of that."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import can_fail, compared_nodes, dynamic_nodes, exact_nodes, is_native
from rushlight.compiler.attention import fits_kernel
from rushlight.compiler.building import merged_origin, scalar_value
from rushlight.core.expressions import Index
from rushlight.core.graph import Graph, Node
from rushlight.primitives import Family, Primitive
from rushlight.primitives.attending import SoftmaxKind
from rushlight.primitives.formulas import Formula, FormulaStep

_MOST_NODES = 48


@dataclass(frozen=True)
class _Match:
    scores: Node
    #: The scores and the nodes between the two products. Nothing else reads them.
    inside: frozenset[Node]
    mixed: Node


def raise_attention(graph: Graph) -> Graph:
    # Matmuls by weights around a norm have the same structure, but want their weights packed.
    dynamic = dynamic_nodes(graph)
    starts = [x for x in graph.nodes if x.primitive is primitives.matmul and x.operands[1] in dynamic]
    if not starts:
        return graph
    users, outputs, exact = graph.users(), set(graph.outputs), exact_nodes(graph)
    # Inside the primitive, nothing would show that these must be computed with care.
    delicate = (exact | compared_nodes(graph)) & dynamic
    raised: dict[Node, Node] = {}
    for scores in starts:
        match = None if scores in raised else _follow(scores, users, outputs)
        if match and match.mixed not in raised:
            node = _as_primitive(match, exact)
            if fits_kernel(node) and delicate.isdisjoint(map(_under_views, node.operands[3:])):
                raised[match.mixed] = node
    if not raised:
        return graph
    # The new nodes read old ones, so all of them go through the same rewriting.
    rewritten: dict[Node, Node] = {}

    def current(node: Node) -> Node:
        if node not in rewritten and node.operands:
            rewritten[node] = node.with_operands(map(current, node.operands))
        return rewritten.get(node, node)

    def rule(original: Node, node: Node) -> Node:
        rewritten[original] = current(raised[original]) if original in raised else node
        return rewritten[original]

    return graph.rewrite(rule)


def _under_views(node: Node) -> Node:
    return (
        _under_views(node.operands[0]) if node.primitive in (primitives.reshape, primitives.expand) else node
    )


def _follow(scores: Node, users: dict[Node, list[Node]], outputs: set[Node]) -> _Match | None:
    inside, exits, pending = {scores}, set(), [scores]
    while pending:
        node = pending.pop()
        if node in outputs or len(inside) > _MOST_NODES:
            return None
        for user in users[node]:
            if user.primitive is primitives.matmul:
                exits.add(user)
            elif not _keeps_rows(user, node, scores):
                return None
            elif user not in inside:
                inside.add(user)
                pending.append(user)
    if len(exits) != 1 or not any(node.primitive.family is Family.REDUCTION for node in inside):
        return None
    (mixed,) = exits
    weights, values = mixed.operands
    if values in inside or weights.shape != (*mixed.shape[:-1], scores.shape[-1]):
        return None
    if not scores.dtype.is_floating_point or mixed.dtype is not scores.dtype or not is_native(scores):
        return None
    return _Match(scores, frozenset(inside), mixed)


def _keeps_rows(user: Node, node: Node, scores: Node) -> bool:
    """Return whether each row of `user` comes from the same row of `node`, by a step that cannot fail."""
    if can_fail(user) or user.primitive is primitives.copy or not is_native(user):
        return False
    if user.primitive.family is Family.REDUCTION:
        return user.attributes["axes"] == (node.rank - 1,) and node.shape[-1] == scores.shape[-1]
    if user.primitive is primitives.reshape:
        return user.shape[-2:] == node.shape[-2:]
    is_elementwise = user.primitive.family is Family.ELEMENTWISE
    return is_elementwise and user.shape[:-1] == node.shape[:-1] and user.shape[-1] in (1, scores.shape[-1])


def _as_primitive(match: _Match, exact: set[Node]) -> Node:
    scores, (weights, value), batch = match.scores, match.mixed.operands, match.mixed.shape[:-2]
    root, softmax = _find_softmax(weights, match, exact) or (weights, None)

    def in_batch(operand: Node, own: tuple[Index, ...]) -> Node:
        """Return an operand that broadcasts to the leading axes `own`, as one that does to the result's."""
        if own == batch or operand.rank <= 2:
            return operand
        last = operand.shape[-2:]
        return building.reshape(building.expand(operand, (*own, *last)), (*batch, *last))

    def key_of(operand: Node, reader: Node) -> Hashable:
        return _unshaped(operand) if operand in match.inside else (operand, reader.shape[:-2])

    nodes = _steps_under(root, match)
    extras = {
        key_of(x, node): in_batch(x, node.shape[:-2])
        for node in nodes
        for x in node.operands
        if x not in match.inside
    }
    numbers = {key: number for number, key in enumerate([scores, *extras, *nodes])}
    steps = tuple(
        FormulaStep(
            node.primitive, tuple(numbers[key_of(x, node)] for x in node.operands), node.dtype, node in exact
        )
        for node in nodes
    )
    query, turned = (in_batch(x, scores.shape[:-2]) for x in scores.operands)
    key = building.permute(turned, (*range(turned.rank - 2), turned.rank - 1, turned.rank - 2))
    attributes = {"formula": Formula(steps, numbers[_unshaped(root)]), "softmax": softmax}
    parts = [match.mixed, scores, *_steps_under(weights, match)]
    return Node(
        primitives.attention,
        (query, key, value, *extras.values()),
        attributes,
        match.mixed.shape,
        match.mixed.dtype,
        merged_origin(parts),
    )


def _unshaped(node: Node) -> Node:
    """Between the products a reshape changes only the leading axes, which a formula does not see."""
    return _unshaped(node.operands[0]) if node.primitive is primitives.reshape else node


def _steps_under(root: Node, match: _Match) -> list[Node]:
    """Return the nodes that compute `root` from the scores, operands first."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node in match.inside and (node := _unshaped(node)) not in found and node is not match.scores:
            for operand in node.operands:
                visit(operand)
            found[node] = None

    visit(root)
    return list(found)


def _find_softmax(weights: Node, match: _Match, exact: set[Node]) -> tuple[Node, SoftmaxKind] | None:
    """Return the logits and the kind, if the weights are a softmax of an elementwise formula."""

    def operands(node: Node, primitive: Primitive) -> tuple[Node, ...]:
        if node not in match.inside or node.primitive is not primitive or node in exact:
            return ()
        return tuple(_unshaped(x) if x in match.inside else x for x in node.operands)

    def without_floor(node: Node, floor: float) -> Node:
        pair = operands(node, primitives.maximum)
        return pair[0] if pair and scalar_value(pair[1]) == floor else node

    quotient = weights = _unshaped(weights)
    if choice := operands(weights, primitives.where):
        condition, zero, inner = choice
        tests = [operands(test, primitives.equal) for test in operands(condition, primitives.invert)]
        quotient = inner if scalar_value(zero) == 0 and tests == [(inner, inner)] else weights
    parts = operands(quotient, primitives.divide)
    if factors := operands(quotient, primitives.multiply):
        reciprocal = operands(factors[1], primitives.divide)
        parts = (factors[0], reciprocal[1]) if reciprocal and scalar_value(reciprocal[0]) == 1 else ()
    exponent = operands(parts[0], primitives.exp) if parts else ()
    difference = operands(exponent[0], primitives.subtract) if exponent else ()
    if not difference:
        return None
    (logits, shift), (powers, divisor) = difference, parts
    peak, total = without_floor(shift, float(np.finfo(weights.dtype.numpy).min)), without_floor(divisor, 1)
    if (operands(peak, primitives.reduce_max), operands(total, primitives.reduce_sum)) != (
        (logits,),
        (powers,),
    ):
        return None
    if any(node.primitive.family is Family.REDUCTION for node in _steps_under(logits, match)):
        return None
    if shift is peak and divisor is total:
        return logits, "plain" if quotient is weights else "cleared"
    return (logits, "masked") if shift is not peak and divisor is not total and quotient is weights else None
