"""Keep a quantised tensor in memory once, as its codes, in the form that the products after it read.

Quantising is spelled as a rounding, a sum, two bounds and a cast, and each reader shifts or decodes the codes
for itself. Here the first becomes one `encode`, which runs in the kernel before it. Each decoding becomes one
`decode`, which runs in the kernel that reads it. No value changes, but for a last bit where the codes' scale
moves onto the scales of an integer product.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from rushlight import primitives
from rushlight.compiler import building
from rushlight.compiler.analysis import dynamic_nodes, is_view, sole_user
from rushlight.compiler.building import cast, elementwise, scalar, scalar_value
from rushlight.compiler.codes import Quantisation, are_bytes, as_quantisation, decode, encode, known_number
from rushlight.compiler.packed import narrow_convolution, narrow_matmul
from rushlight.core import dtypes
from rushlight.core.dtypes import DType, float32, int32, uint8
from rushlight.core.graph import Graph, Node

_PRODUCTS = (narrow_matmul, narrow_convolution)
_BY_CONSTANTS = (primitives.multiply, primitives.add, primitives.maximum, primitives.minimum)
# A scale between these can be moved with no overflow or underflow.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-60, 2.0**60


@dataclass(frozen=True)
class _Codes:
    """The whole numbers `stored + shift`, where `stored` runs from `least` to `greatest`."""

    stored: Node
    least: int
    greatest: int
    shift: int = 0

    @property
    def ends(self) -> tuple[int, int]:
        return self.least + self.shift, self.greatest + self.shift

    def plus(self, number: int) -> _Codes:
        return replace(self, shift=self.shift + number)

    def through(self, move: Node, *others: Node) -> _Codes:
        """Return the codes after a view, a pad or a maximum."""
        return replace(self, stored=replace(move, operands=(self.stored, *others), dtype=self.stored.dtype))

    def decoded(self, scale: float) -> Node:
        operands = self.stored, scalar(-self.shift, int32), scalar(scale, float32)
        return Node(decode, operands, {}, self.stored.shape, float32)

    def as_dtype(self, dtype: DType) -> Node:
        if dtype is float32:
            return self.decoded(1)
        codes, wrapped = cast(self.stored, dtype), np.array(self.shift).astype(dtype.numpy)
        return elementwise(primitives.add, codes, building.constant(wrapped)) if self.shift else codes


def keep_codes(graph: Graph) -> Graph:
    if not any(map(as_quantisation, graph.nodes)):
        return graph
    return graph.rewrite(_Keeper(graph).rule, keep_origins=True)


def _holds(dtype: DType, least: int, greatest: int) -> bool:
    if not dtype.is_integer or dtype.storage_only:
        return dtype is float32
    lowest, highest = dtypes.extremes(dtype)
    return lowest <= least and greatest <= highest


def _shift_by(node: Node) -> int | None:
    """Return the small whole number that a node adds to its first operand, if that is all that it does."""
    if node.primitive is primitives.cast or (is_view(node) and node.dtype.is_integer):
        return 0
    if node.primitive not in (primitives.add, primitives.subtract) or node.operands[0].shape != node.shape:
        return None
    number = known_number(node.operands[1])
    if number is None or abs(number) > 256 or number % 1:
        return None
    return int(number if node.primitive is primitives.add else -number)


def _forms_wanted(graph: Graph) -> dict[Node, tuple[DType, int]]:
    """Return, for each tensor of codes that a product reads, the dtype that it reads and what it adds."""
    forms: dict[Node, tuple[DType, int]] = {}
    for left in (node.operands[0] for node in graph.nodes if _is_integer_product(node)):
        node, total = left, 0
        while node.primitive is primitives.pad:
            node = node.operands[0]
        while not as_quantisation(node) and (shift := _shift_by(node)) is not None:
            node, total = node.operands[0], total + shift
        forms.setdefault(node, (left.dtype, total))
    return forms


def _is_integer_product(node: Node) -> bool:
    return node.primitive in _PRODUCTS and node.operands[0].dtype.is_integer


def _scale_of(steps: Node) -> float | None:
    """Return the one scale by which `steps` divides its first operand, if that is safe to move."""
    if (
        steps.primitive not in (primitives.divide, primitives.multiply)
        or steps.operands[0].shape != steps.shape
    ):
        return None
    number = scalar_value(steps.operands[1])
    if number is None or not _LEAST_SCALE < number < _GREATEST_SCALE:
        return None
    return number if steps.primitive is primitives.divide else 1 / number


class _Keeper:
    """Its tables are keyed on the original nodes."""

    def __init__(self, graph: Graph) -> None:
        self._dynamic, self._users, self._outputs = dynamic_nodes(graph), graph.users(), set(graph.outputs)
        self._forms = _forms_wanted(graph)
        self._new = {node: node for node in (*graph.inputs, *graph.weights)}
        #: The nodes that hold codes, and those that hold codes times a scale.
        self._codes: dict[Node, _Codes] = {}
        self._scaled: dict[Node, tuple[_Codes, float]] = {}

    def rule(self, original: Node, node: Node) -> Node:
        if original in self._dynamic and (codes := self._as_codes(original)):
            self._codes[original], node = codes, codes.as_dtype(node.dtype)
        elif original in self._dynamic and are_bytes(node):
            self._codes[original] = _Codes(node, *dtypes.extremes(node.dtype))
        elif scaled := self._as_scaled_codes(original):
            self._scaled[original], node = scaled, scaled[0].decoded(scaled[1])
        self._new[original] = node
        return node

    def _as_codes(self, node: Node) -> _Codes | None:
        if quantisation := as_quantisation(node):
            return self._unchanged(quantisation) or self._encoded(quantisation, self._forms.get(node))
        if (shift := _shift_by(node)) is None or node.operands[0] not in self._codes:
            return None
        codes = self._codes[node.operands[0]].plus(shift)
        if not _holds(node.dtype, *codes.ends):
            return None
        return codes.through(node) if is_view(node) else codes

    def _as_scaled_codes(self, node: Node) -> tuple[_Codes, float] | None:
        if node.primitive is not primitives.multiply or node.operands[0].layout != (node.shape, float32):
            return None
        codes, scale = self._codes.get(node.operands[0]), known_number(node.operands[1])
        return None if codes is None or scale is None else (codes, scale)

    def _unchanged(self, quantisation: Quantisation) -> _Codes | None:
        """Return the codes that were decoded, if quantising only gives them back."""
        steps, zero, *ends = quantisation
        scale, number = _scale_of(steps), scalar_value(zero)
        same = None if scale is None or number is None else self._moved(steps.operands[0], scale)
        return same.plus(int(number)) if same and same.plus(int(number)).ends == tuple(ends) else None

    def _moved(self, node: Node, scale: float) -> _Codes | None:
        """Return `node / scale`, if it only moves, or takes the maxima of, codes that have that scale."""
        if node in self._scaled:
            codes, own_scale = self._scaled[node]
            return codes if own_scale == scale else None
        is_pad = node.primitive is primitives.pad and scalar_value(node.operands[1]) in (0, -math.inf)
        is_move = is_pad or is_view(node) or node.primitive is primitives.reduce_max
        if not is_move or (inner := self._moved(node.operands[0], scale)) is None:
            return None
        if not is_pad:
            return inner.through(node)
        fill = np.clip(scalar_value(node.operands[1]) - inner.shift, inner.least, inner.greatest)
        return inner.through(node, scalar(fill, inner.stored.dtype))

    def _encoded(self, quantisation: Quantisation, form: tuple[DType, int] | None) -> _Codes:
        steps, zero, least, greatest = quantisation
        unsigned, number = (uint8, -least), scalar_value(zero)
        if form is None or not _holds(form[0], least + form[1], greatest + form[1]):
            form = unsigned
        # `encode` takes no negative zero point.
        dtype, shift = form if (least if number is None else number) + form[1] >= 0 else unsigned
        if number is None:
            zero = elementwise(primitives.add, cast(self._new[zero.operands[0]], int32), scalar(shift, int32))
        else:
            zero = scalar(number + shift, int32)
        is_movable = _scale_of(steps) is not None
        steps = (is_movable and self._rescaled(steps.operands[0], steps)) or self._new[steps]
        operands = steps, zero, scalar(least + shift, int32), scalar(greatest + shift, int32)
        stored = _Codes(Node(encode, operands, {}, steps.shape, dtype), 0, 0, form[1] - shift).as_dtype(
            form[0]
        )
        return _Codes(stored, least + form[1], greatest + form[1], -form[1])

    def _rescaled(self, node: Node, steps: Node) -> Node | None:
        """Return an integer product's result with its constants scaled as `steps` would scale the whole."""
        if sole_user(node, self._users, self._outputs) is None:
            return None
        if node.primitive in (primitives.reshape, primitives.permute):
            inner = self._rescaled(node.operands[0], steps)
            return inner and node.with_operands([inner])
        if node.primitive not in _BY_CONSTANTS or self._dynamic.issuperset(node.operands):
            return None
        values, constant = sorted(node.operands, key=self._dynamic.__contains__, reverse=True)
        if node.primitive is primitives.multiply:
            inner = self._new[values] if _are_sums(values) else None
        else:
            inner = self._rescaled(values, steps)
        if scalar_value(constant) != 0:
            constant = elementwise(steps.primitive, constant, steps.operands[1])
        return inner and node.with_operands([inner, constant])


def _are_sums(node: Node) -> bool:
    while node.primitive in (primitives.cast, primitives.subtract):
        node = node.operands[0]
    return _is_integer_product(node)
