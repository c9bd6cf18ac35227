"""Lowering attention and its gradient."""

from __future__ import annotations

import itertools
from collections import Counter

from rushlight import primitives
from rushlight.compiler import indexing
from rushlight.compiler.analysis import workspace
from rushlight.compiler.attention import extras_of, shape_of_scores
from rushlight.compiler.fusion import Group
from rushlight.compiler.indexing import unflatten
from rushlight.compiler.term_building import StageFacts, TermBuilder
from rushlight.core import dtypes
from rushlight.core.expressions import Index, Symbol, product
from rushlight.core.graph import Node
from rushlight.kernels.attention.gradient import GradientNest
from rushlight.kernels.attention.heads import Head
from rushlight.kernels.attention.nest import AttentionNest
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
        node, (*batch_shape, query_count, key_count) = self.node, shape_of_scores(self.node)
        queries, keys, values = node.operands[:3]
        sizes = (
            product(batch_shape) // sharing,
            query_count * sharing,
            key_count,
            keys.shape[-1],
            values.shape[-1],
        )
        batch, query, key, feature, channel = map(
            Symbol, ("batch", "query", "key", "feature", "channel"), sizes
        )
        self._batch_at = unflatten(_at(batch) * sharing + _at(query) % sharing, batch_shape)
        #: A query's place in its sequence.
        self.position = _at(query) // sharing
        matrices = (
            self.read(queries, self.position, _at(feature)),
            self.read(keys, _at(key), _at(feature)),
            self.read(values, _at(key), _at(channel)),
        )
        scores = Product(node.dtype, (query.expression, key.expression))
        self.extras = [self.read(extra, self.position, _at(key)) for extra in extras_of(node)]
        result, kind = (
            _term(node.attributes["formula"], [scores, *self.extras], key),
            node.attributes["softmax"],
        )
        softmax = kind and softmax_of(result, key, kind)
        weights = softmax.weights if softmax else result
        self.head = Head(batch, query, key, feature, channel, *matrices, scores, weights, softmax, sharing)

    def read(self, operand: Node, row: Index, column: Index) -> Term:
        position = (*self._batch_at, row, column)
        return self.builder.term(operand, indexing.broadcast_back(position, operand.shape))

    def store(self, row: Symbol, column: Symbol, *position: Index) -> Store:
        """Return the store of an element that the kernel supplies, at this position within one batch."""
        offset = self.builder.offset(self.node, (*self._batch_at, *position))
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
        return Apply(step.dtype, step.primitive.name, tuple(operands), step.is_exact, None)

    return formula.evaluate(inputs, compute)


def _with_shared_keys(group: Group, facts: StageFacts) -> _Lowering:
    """Join as many consecutive heads as have the same keys and values, however the graph repeats those."""
    lowering = _Lowering(group, facts)
    fixed = list(itertools.takewhile(lambda size: isinstance(size, int), reversed(group.anchor.shape[:-2])))
    heads = product(fixed)
    assert isinstance(heads, int)
    for factor in range(2, _MOST_SHARING + 1):
        # A group that divides a larger one shares its keys too, so the prime factors can be tried in turn.
        is_prime = all(factor % smaller for smaller in range(2, factor))
        while is_prime and (sharing := lowering.head.group * factor) <= min(heads, _MOST_SHARING):
            joined = _Lowering(group, facts, sharing) if heads % sharing == 0 else None
            if joined is None or joined.head.query in joined.head.keys.symbols | joined.head.values.symbols:
                break
            lowering = joined
    return lowering


def lower_attention(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    lowering = _with_shared_keys(group, facts)
    head, builder = lowering.head, lowering.builder
    store = lowering.store(head.query, head.channel, lowering.position, _at(head.channel))
    nest = AttentionNest(attention_engine(target, group.anchor.dtype), head, store, len(builder.buffers))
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
