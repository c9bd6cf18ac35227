"""Spell out the fused primitives that the back end has no kernel for, or that are quicker in parts."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import primitives
from rushlight.compiler.attention import ATTENTION, formula_operands
from rushlight.compiler.decomposition import decomposed
from rushlight.core.graph import Graph, Node

# Up to this many keys for each feature, attention's weights take no more room than its operands and result.
_FEW_KEYS_PER_FEATURE = 4


def decompose(graph: Graph, has_kernel: Callable[[Node], bool]) -> Graph:
    fused = [node for node in graph.nodes if node.primitive.decomposition]
    chosen = {node for node in fused if not has_kernel(node)}
    chosen.update(_better_stored([node for node in fused if node.primitive in ATTENTION]))
    return graph.rewrite(lambda old, node: decomposed(node) if old in chosen else node) if chosen else graph


def _better_stored(attention: list[Node]) -> list[Node]:
    """Return each short, unmasked attention whose gradient is in the same graph, and that gradient.

    Spelled out, the two share their weights. That saves one product of seven, and no key could be skipped.
    """
    forward = {node.operands[:3]: node for node in attention if node.primitive is primitives.attention}
    pairs: list[Node] = []
    for node in attention:
        if node.primitive is primitives.attention_gradient and node.operands[:3] in forward:
            keys, features = node.operands[1].shape[-2:]
            is_short = (
                isinstance(keys, int)
                and isinstance(features, int)
                and keys <= _FEW_KEYS_PER_FEATURE * features
            )
            if is_short and not any(extra.rank for extra in formula_operands(node)):
                pairs += [forward[node.operands[:3]], node]
    return pairs
