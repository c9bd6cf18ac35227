"""Lowering attention and its gradient."""

from __future__ import annotations

import itertools
from collections import Counter

from rushlight import primitives
from rushlight.compiler import indexing
from rushlight.compiler.analysis import workspace
from rushlight.compiler.attention import extras_of, formula_operands, shape_of_scores
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import Position, unflatten
from rushlight.compiler.lowering.positions import aligned_position
from rushlight.compiler.term_building import StageFacts, TermBuilder, applied
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, product, substitute
from rushlight.core.graph import Node
from rushlight.kernels.attention.gradient import GradientNest
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.nest import AttentionNest, operands_for
from rushlight.kernels.attention.softmax import softmax_of
from rushlight.kernels.frame import Nest
from rushlight.kernels.products.schedule import attention_engine
from rushlight.kernels.target import Target
from rushlight.kernels.terms import Apply, Product, Reduce, Store, Term, extent_of
from rushlight.primitives import Family
from rushlight.primitives.formulas import Formula, FormulaStep

# The most query heads that read their keys together. More would save nothing, and leave fewer tasks.
_MOST_SHARING = 128


def _at(symbol: Symbol) -> Index:
    return 0 if symbol.extent == 1 else symbol.expression


class _Lowering:
    """The loop variables and the terms that both kernels start from."""

    def __init__(self, group: Group, facts: StageFacts, sharing: int = 1) -> None:
        """`sharing` consecutive heads become one, with all their queries."""
        self.node, self.builder = group.anchor, TermBuilder(facts, group)
        node, (*_, query_count, key_count) = self.node, shape_of_scores(self.node)
        queries, keys, values = node.operands[:3]
        sizes = query_count * sharing, key_count, keys.shape[-1], values.shape[-1]
        query, key, feature, channel = map(Symbol, ("query", "key", "feature", "channel"), sizes)
        batch, member, batch_at = _batch_at(node, sharing)
        self.batch_at, first_at = (
            tuple(substitute(index, {member: number}) for index in batch_at)
            for number in (_at(query) % sharing, 0)
        )
        #: A query's place in its sequence.
        self.position = _at(query) // sharing
        matrices = (
            self.read(queries, self.position, _at(feature)),
            self._read_at(keys, (*first_at, _at(key), _at(feature))),
            self._read_at(values, (*first_at, _at(key), _at(channel))),
        )
        scores = Product(node.dtype, (query.expression, key.expression))
        self.extras = [self.read(extra, self.position, _at(key)) for extra in formula_operands(node)]
        result, kind = (
            _term(node.attributes["formula"], [scores, *self.extras], key),
            node.attributes["softmax"],
        )
        softmax = kind and softmax_of(result, key, kind)
        weights = softmax.weights if softmax else result
        kept = None
        if node.attributes.get("has_dropout"):
            kept = self.read(extras_of(node)[-1], self.position, _at(key))
            weights = applied(node.dtype, "multiply", [weights, kept], False, None)
        self.head = Head(
            batch, query, key, feature, channel, *matrices, scores, weights, softmax, sharing, kept
        )

    def read(self, operand: Node, row: Index, column: Index) -> Term:
        return self._read_at(operand, (*self.batch_at, row, column))

    def _read_at(self, operand: Node, position: Position) -> Term:
        return self.builder.term(operand, indexing.broadcast_back(position, operand.shape))

    def store(self, row: Symbol, column: Symbol, *position: Index) -> Store:
        """Return the store of an element that the kernel supplies, at this position within one batch."""
        offset = self.builder.offset(self.node, (*self.batch_at, *position))
        value = Product(self.node.dtype, (row.expression, column.expression))
        return Store(self.builder.buffer(self.node), offset, value)


def _term(formula: Formula, inputs: list[Term], key: Symbol) -> Term:
    reads = Counter(number for step in formula.steps for number in step.operands)
    # A product that something else reads too is rounded for both, so that they agree.
    private = {
        number
        for number, step in enumerate(formula.steps, len(inputs))
        if step.primitive is primitives.multiply and reads[number] == 1
    }

    def compute(step: FormulaStep, operands: list[Term]) -> Term:
        if step.primitive.family is Family.REDUCTION:
            return Reduce(step.dtype, step.primitive.name, frozenset([key]), operands[0])
        if (
            step.primitive is primitives.add
            and step.dtype in (dtypes.float32, dtypes.float64)
            and not step.is_exact
        ):
            for side, number in enumerate(step.operands):
                if number in private:
                    return Apply(
                        step.dtype,
                        "multiply_add",
                        (*operands[side].operands, operands[1 - side]),
                        False,
                        None,
                    )
        return applied(step.dtype, step.primitive.name, operands, step.is_exact, None)

    return formula.evaluate(inputs, compute)


def _batch_at(node: Node, sharing: int) -> tuple[Symbol, Symbol, Position]:
    """Return variables for a group of consecutive heads and for a member of it, and that head's position."""
    shape = shape_of_scores(node)[:-2]
    batch, member = Symbol("batch", product(shape) // sharing), Symbol("member", sharing)
    return batch, member, unflatten(_at(batch) * sharing + _at(member), shape)


def _heads_sharing_keys(group: Group, facts: StageFacts) -> int:
    """Return how many consecutive heads have the same keys and values, however the graph repeats those."""
    node, builder = group.anchor, TermBuilder(facts, group)

    def are_shared(sharing: int) -> bool:
        _, member, batch_at = _batch_at(node, sharing)
        for operand in node.operands[1:3]:
            inner = [_at(Symbol(name, size)) for name, size in zip(("row", "column"), operand.shape[-2:])]
            position = indexing.broadcast_back((*batch_at, *inner), operand.shape)
            if member in builder.term(operand, position).symbols:
                return False
        return True

    heads = product(itertools.takewhile(lambda size: isinstance(size, int), reversed(node.shape[:-2])))
    assert isinstance(heads, int)
    sharing = 1
    # A group that divides a larger one shares its keys too, so the prime factors can be tried in turn.
    for factor in range(2, min(heads, _MOST_SHARING) + 1):
        while (
            heads % (larger := sharing * factor) == 0
            and larger <= _MOST_SHARING
            and all(factor % smaller for smaller in range(2, factor))
            and are_shared(larger)
        ):
            sharing = larger
    return sharing


def lower_attention(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    lowering = _Lowering(group, facts, _heads_sharing_keys(group, facts))
    head, builder = lowering.head, lowering.builder
    node, (output,) = group.anchor, group.outputs
    builder.supplied[node] = lambda: Product(node.dtype, (head.query.expression, head.channel.expression))
    position = (*lowering.batch_at, lowering.position, _at(head.channel))
    store = builder.store(output, aligned_position(output, facts, position))
    operands = operands_for(target, head, may_round=node.attributes.get("may_round", False))
    nest = AttentionNest(attention_engine(target, node.dtype), head, store, len(builder.buffers), operands)
    if nest.workspace_bytes != 0:
        builder.buffer(Node(workspace, (), {}, (nest.workspace_bytes,), dtypes.uint8))
    return nest, builder


def lower_attention_gradient(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, lowering = group.anchor, _Lowering(group, facts)
    head = lowering.head
    of_results = lowering.read(node.operands[-1], _at(head.query), _at(head.channel))
    of_logits = Product(node.dtype, (head.key.expression, head.query.expression))
    of_scores = _term(node.attributes["pullback"], [of_logits, head.scores, *lowering.extras], head.key)
    stores = []
    start: Index = 0
    for row, column in (head.query, head.feature), (head.key, head.feature), (head.key, head.channel):
        stores.append(lowering.store(row, column, start + _at(row) * extent_of(column) + _at(column)))
        start += extent_of(row) * extent_of(column)
    engine = attention_engine(target, node.dtype)
    return GradientNest(engine, head, of_results, of_logits, of_scores, *stores), lowering.builder
