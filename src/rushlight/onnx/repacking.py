"""Repacking a graph's quantised weights as it loads, so that eager code and all programs share one copy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from rushlight.core.devices import CPU
from rushlight.functions.linear_algebra.blocks import BlockMatrix
from rushlight.onnx.definitions import GraphDefinition, NodeDefinition
from rushlight.onnx.operators.microsoft.experts import stacked_matrices
from rushlight.onnx.operators.microsoft.products import as_block_matrix
from rushlight.tensors import dispatch
from rushlight.tensors.tensor import Tensor, wrap

#: For each of QMoE's layers, the places of its codes, scales and zero points among the inputs.
_EXPERT_LAYERS = {"fc1": (2, 3, 11), "fc2": (5, 6, 12), "fc3": (8, 9, 13)}


def input_at(node: NodeDefinition, place: int) -> str:
    """Return an input's name, which is empty if it is left out."""
    return node.inputs[place] if place < len(node.inputs) else ""


class Repacker:
    """Turns stored codes into `BlockMatrix` values, which the operators take in their place.

    Each initializer is removed from the graph as soon as nothing else reads it, so both forms need not fit.
    """

    def __init__(self, graph: GraphDefinition, model_name: str) -> None:
        """The nodes must have been checked against their operators."""
        self._stored, self._model_name = graph.initializers, model_name
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        self._readers = Counter(name for node in graph.nodes for name in node.reads())
        #: By the name under which the nodes now read them.
        self.matrices: dict[str, BlockMatrix] = {}
        #: What a table must be made of to be each matrix: its codes, scales and zero points, bits and block.
        self._tables: dict[tuple[object, ...], str] = {}

    def repack(self, node: NodeDefinition) -> NodeDefinition:
        """Return the node, reading repacked weights if it is a product that can."""
        with dispatch.located(f'node "{node.name or node.operator}" of {self._model_name}'):
            if node.full_operator == "com.microsoft.MatMulNBits":
                return self._product(node)
            return self._experts(node) if node.full_operator == "com.microsoft.QMoE" else node

    def share(self, node: NodeDefinition) -> NodeDefinition:
        """Return the node, reading a product's matrix if it looks up rows of the same weights."""
        reshape, attributes = self._makers.get(input_at(node, 0)), node.attributes
        if node.full_operator != "com.microsoft.GatherBlockQuantized" or reshape is None:
            return node
        sizes = attributes.get("bits", 4), attributes.get("block_size", 128)
        name = self._tables.get((input_at(reshape, 0), input_at(node, 2), input_at(node, 3), *sizes))
        axes = attributes.get("gather_axis", 0), attributes.get("quantize_axis", 1)
        if name is None or reshape.full_operator != "Reshape" or axes != (0, 1):
            return node
        matrix = self.matrices[name]
        if self._values(input_at(reshape, 1)) != [matrix.rows, matrix.depth * matrix.format.bits / 8]:
            return node
        return replace(node, inputs=(name, node.inputs[1], ""))

    def _values(self, name: str) -> object:
        maker = self._makers.get(name)
        is_constant = maker is not None and maker.full_operator == "Constant"
        array = maker.attributes.get("value") if maker and is_constant else self._stored.get(name)
        return array.tolist() if isinstance(array, np.ndarray) and array.ndim == 1 else None

    def _tensors(self, node: NodeDefinition, places: Iterable[int]) -> list[Tensor | None] | None:
        """Return some inputs, or None unless all that are given are stored."""
        names = [input_at(node, place) for place in places]
        if any(name and name not in self._stored for name in names):
            return None
        return [wrap(self._stored[name], CPU) if name else None for name in names]

    def _reading(self, node: NodeDefinition, places: Sequence[int], matrix: BlockMatrix) -> NodeDefinition:
        """Put the matrix in the first of these places, and nothing in the others."""
        name = f"{node.outputs[0]}/weight{places[0]}"
        while name in self._makers or name in self._stored:
            name += "'"
        self.matrices[name] = matrix
        for old in filter(None, (input_at(node, place) for place in places)):
            self._readers[old] -= 1
            if not self._readers[old]:
                del self._stored[old]
        new = dict.fromkeys(places, "") | {places[0]: name}
        return replace(node, inputs=tuple(new.get(place, old) for place, old in enumerate(node.inputs)))

    def _product(self, node: NodeDefinition) -> NodeDefinition:
        codes, scales, *others = self._tensors(node, range(1, 5)) or (None, None)
        if codes is None or scales is None:
            return node
        if (matrix := as_block_matrix(codes, scales, *others, **node.attributes)) is None:
            return node
        sources = (input_at(node, place) for place in (1, 2, 3))
        key = (*sources, matrix.format.bits, node.attributes["block_size"])
        node = self._reading(node, (1, 2, 3), matrix)
        self._tables[key] = node.inputs[1]
        return node

    def _experts(self, node: NodeDefinition) -> NodeDefinition:
        attributes = node.attributes
        if attributes.get("quant_type", "int") != "int":
            return node
        for layer, places in _EXPERT_LAYERS.items():
            codes, scales, zeros = self._tensors(node, places) or (None, None, None)
            if codes is not None:
                bits = attributes.get(f"{layer}_expert_weight_bits") or attributes.get(
                    "expert_weight_bits", 4
                )
                matrix = stacked_matrices(codes, scales, zeros, bits, attributes.get("block_size", 0))
                node = self._reading(node, places, matrix)
        return node
