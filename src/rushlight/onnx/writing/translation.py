"""From a traced graph to ONNX values.

Every node is translated, a composition's parts too. Where one operator does for the whole, no output needs
those parts, and so they are neither written nor, if they could not be, refused.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rushlight import primitives
from rushlight.compiler.decomposition import decomposed
from rushlight.core.graph import Graph, Node
from rushlight.onnx.writing import activations, control_flow, draws, layers, recurrence  # noqa: F401  (rules)
from rushlight.onnx.writing.assumptions import Assumptions
from rushlight.onnx.writing.builder import find_schema
from rushlight.onnx.writing.elementwise import is_negative
from rushlight.onnx.writing.notes import Original, names_in, note, originals_in
from rushlight.onnx.writing.rules import COMPOSITIONS, PRIMITIVES
from rushlight.onnx.writing.shaping import Shaper
from rushlight.onnx.writing.values import Value
from rushlight.primitives import control

#: Operators whose later versions only added attributes and dtypes.
_ONLY_EXTENDED = ("RNN", "GRU", "LSTM")


def translate(build: Shaper, assumptions: Assumptions, graph: Graph, given: Sequence[Value]) -> list[Value]:
    """Return the outputs of a graph or a region from its inputs and weights. They check its guards."""
    translation = _Translation(build, assumptions, graph, given)
    for node in graph.nodes:
        if node.primitive is not note:
            translation[node]
    for node, name in names_in(graph):
        value = translation[node].outermost
        value.name = value.name or name
    build.origin = None
    return assumptions.checked(graph, [translation[node] for node in graph.outputs])


class _Translation:
    def __init__(self, build: Shaper, assumptions: Assumptions, graph: Graph, given: Sequence[Value]) -> None:
        self._build, self._assumptions = build, assumptions
        self._values = dict(zip((*graph.inputs, *graph.weights), given, strict=True))
        self._tuples: dict[Node, list[Value]] = {}
        self._originals = {result: each for each in reversed(originals_in(graph)) for result in each.results}
        self._written_back: dict[Original, list[Value] | None] = {}

    def __getitem__(self, node: Node) -> Value:
        if node not in self._values:
            self._values[node] = self._translate(node)
        return self._values[node]

    def _translate(self, node: Node) -> Value:
        self._build.origin = node.origin
        value = self._from_primitive(node, [self[operand] for operand in node.operands])
        if node in self._originals and (original := self._write_back(node, is_needed=bool(value.refusal))):
            value = original
        assert value.dtype is node.dtype, f"{node} became {value.dtype}"
        value.shape = node.shape
        return value

    def _from_primitive(self, node: Node, operands: list[Value]) -> Value:
        build, primitive, attributes = self._build, node.primitive, node.attributes
        if primitive is primitives.composition:
            return self._composition(node, *operands)
        if primitive.decomposition:
            return self[decomposed(node, keeps_compositions=True)]
        if node.regions:
            region = functools.partial(translate, build, self._assumptions)
            self._tuples[node] = (
                control_flow.loop(build, node, operands, region)
                if primitive is control.loop
                else control_flow.branch(build, node, operands, region, self._assumptions)
            )
            return Value(node.dtype)
        if primitive is control.result and node.operands[0] in self._tuples:
            return self._tuples[node.operands[0]][attributes["position"]]
        if primitive is control.host_call:
            return build.refuse(
                f"{attributes['name']} runs as Python code, which ONNX cannot hold", node.dtype
            )
        if primitive is primitives.less and (bits := _float_read_for_sign(node)) and operands[0].refusal:
            return is_negative(build, self[bits])
        if primitive.name in PRIMITIVES:
            return PRIMITIVES[primitive.name](build, *operands, **attributes)
        inherited = next((operand.refusal for operand in operands if operand.refusal), None)
        return Value(node.dtype, refusal=inherited or f"ONNX has nothing like {primitive.name}")

    def _composition(self, node: Node, parts: Value, *tensors: Value) -> Value:
        attributes, remaining = dict(node.attributes["attributes"]), iter(tensors)
        inputs = [next(remaining) if is_given else None for is_given in attributes.pop("given")]
        rule = COMPOSITIONS.get(node.attributes["name"])
        whole = rule(self._build, *inputs, **attributes) if rule else None
        if whole is None or whole.dtype is not node.dtype:
            return parts
        # A draw's parts are refused too, for reading the generator's state, which tells the user less.
        return parts if whole.refusal and node.attributes["name"] != "draw" else whole

    def _write_back(self, node: Node, *, is_needed: bool) -> Value | None:
        """Return the result of the loaded model's own operator, if that means the same in the new file."""
        original = self._originals[node]
        # Another domain's operator ties the file to some runtimes, so it is the last resort.
        if original.node.domain and not is_needed:
            return None
        if original not in self._written_back:
            self._written_back[original] = self._as_it_was(original)
        results = self._written_back[original]
        return None if results is None else results[original.results.index(node)]

    def _as_it_was(self, original: Original) -> list[Value] | None:
        build, definition = self._build, original.node
        if definition.domain:
            if build.domains.setdefault(definition.domain, original.opset) != original.opset:
                return None
        else:
            then, now = (find_schema(definition.operator, opset) for opset in (original.opset, build.opset))
            if then is None or now is None or now.deprecated:
                return None
            if then.since_version != now.since_version and definition.operator not in _ONLY_EXTENDED:
                return None
        if any(x is not None and x.operands and x not in self._values for x in original.inputs):
            return None
        results = build.results(
            definition.operator,
            [None if x is None else self[x] for x in original.inputs],
            [result.dtype for result in original.results],
            definition.attributes,
            name=definition.name,
            domain=definition.domain,
        )
        if any(value.refusal for value in results):
            return None
        for value, result in zip(results, original.results):
            build.bind_axes(value, result.shape)
        return results


def _float_read_for_sign(comparison: Node) -> Node | None:
    """Return the float whose bits this `less` compares with 0 as a signed integer, if it does that."""
    bits, zero = comparison.operands
    is_zero = zero.primitive is primitives.constant and not zero.shape and zero.attributes["value"] == 0
    if is_zero and bits.primitive is primitives.bitcast and bits.dtype.kind == "signed":
        return bits.operands[0] if bits.operands[0].dtype.is_floating_point else None
    return None
