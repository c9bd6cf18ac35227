"""What a forward pass saves for the backward pass, and in which layout."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._functorch import config, partitioners

from rushlight.pytorch.compiling import randomness
from rushlight.pytorch.compiling.layouts import Order
from rushlight.pytorch.compiling.placing import is_tensor, value_of

aten = torch.ops.aten

_USERS_RESULTS = "rushlight_result_count"


def partition(joint: fx.GraphModule, inputs: Any, **settings: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Split a joint graph so as to save the least memory, computing cheap and fusible work again."""
    # Views cost us nothing. And we share subexpressions ourselves, without merging two draws as it may.
    with config.patch(recompute_views=True, cse=False):
        forward, backward = partitioners.min_cut_rematerialization_partition(joint, inputs, **settings)
    randomness.add_missing_fakes(backward.graph)
    forward.meta[_USERS_RESULTS] = settings["num_fwd_outputs"]
    return forward, backward


def saved_orders(forward: fx.GraphModule) -> dict[fx.Node, Order | None]:
    """Return the tensors that are only saved, with channels-last for those around convolutions."""
    images: set[fx.Node] = set()
    for node in forward.graph.nodes:
        sources = [x for x in node.all_input_nodes if x in images]
        if node.target is aten.convolution.default:
            images.update([node, node.all_input_nodes[0]])
        elif sources and _keeps_channels(node, sources[0]):
            images.add(node)
    results: Any = forward.graph.output_node().args[0]
    count = forward.meta.get(_USERS_RESULTS, len(results))
    saved = filter(is_tensor, set(results[count:]).difference(results[:count]))
    return {
        x: (0, *range(2, value_of(x).ndim), 1) if x in images and value_of(x).ndim > 2 else None
        for x in saved
    }


def _keeps_channels(node: fx.Node, source: fx.Node) -> bool:
    if node.target is aten.permute.default or node.op != "call_function":
        return False
    return not (is_tensor(node) and is_tensor(source)) or value_of(node).ndim == value_of(source).ndim
