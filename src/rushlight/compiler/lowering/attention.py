"""Lowering attention and its gradient."""

from __future__ import annotations

from collections import Counter

from rushlight import primitives
from rushlight.compiler import indexing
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


def _at(symbol: Symbol) -> Index:
    return 0 if symbol.extent == 1 else symbol.expression


class _Lowering:
    """The loop variables and the terms that both kernels start from."""

    def __init__(self, group: Group, facts: StageFacts) -> None:
        self.node, self.builder = group.anchor, TermBuilder(facts, group)
        node, (*batch_shape, query_count, key_count) = self.node, shape_of_scores(self.node)
        queries, keys, values = node.operands[:3]
        sizes = product(batch_shape), query_count, key_count, keys.shape[-1], values.shape[-1]
        batch, query, key, feature, channel = map(
            Symbol, ("batch", "query", "key", "feature", "channel"), sizes
        )
        self._batch_at = unflatten(_at(batch), batch_shape)
        matrices = (
            self.read(queries, query, feature),
            self.read(keys, key, feature),
            self.read(values, key, channel),
        )
        scores = Product(node.dtype, (query.expression, key.expression))
        self.extras = [self.read(extra, query, key) for extra in extras_of(node)]
        result, kind = (
            _term(node.attributes["formula"], [scores, *self.extras], key),
            node.attributes["softmax"],
        )
        softmax = kind and softmax_of(result, key, kind)
        weights = softmax.weights if softmax else result
        self.head = Head(batch, query, key, feature, channel, *matrices, scores, weights, softmax)

    def read(self, operand: Node, row: Symbol, column: Symbol) -> Term:
        position = (*self._batch_at, _at(row), _at(column))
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


def lower_attention(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    lowering = _Lowering(group, facts)
    head = lowering.head
    store = lowering.store(head.query, head.channel, _at(head.query), _at(head.channel))
    return AttentionNest(attention_engine(target, group.anchor.dtype), head, store), lowering.builder


def lower_attention_gradient(group: Group, facts: StageFacts, target: Target) -> tuple[Nest, TermBuilder]:
    node, lowering = group.anchor, _Lowering(group, facts)
    head = lowering.head
    of_results = lowering.read(node.operands[-1], head.query, head.channel)
    of_logits = Product(node.dtype, (head.key.expression, head.query.expression))
    of_scores = _term(node.attributes["pullback"], [of_logits, head.scores, *lowering.extras], head.key)
    stores = []
    start: Index = 0
    for row, column in (head.query, head.feature), (head.key, head.feature), (head.key, head.channel):
        stores.append(lowering.store(row, column, start + _at(row) * extent_of(column) + _at(column)))
        start += extent_of(row) * extent_of(column)
    engine = attention_engine(target, node.dtype)
    return GradientNest(engine, head, of_results, of_logits, of_scores, *stores), lowering.builder
