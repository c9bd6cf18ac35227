"""What a forward pass saves for the backward pass, and in which layout."""

from __future__ import annotations

import operator
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx
from torch._functorch import config, partitioners
from torch.fx.experimental.symbolic_shapes import statically_known_true

from rushlight.pytorch.compiling import randomness
from rushlight.pytorch.compiling.layouts import Order
from rushlight.pytorch.compiling.placing import is_tensor, value_of

aten = torch.ops.aten

_BATCH_NORM = aten._native_batch_norm_legit_functional.default
_USERS_RESULTS = "rushlight_result_count"


def partition(joint: fx.GraphModule, inputs: Any, **settings: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Split a joint graph so as to save the least memory, computing cheap and fusible work again."""
    # Views cost us nothing. And we share subexpressions ourselves, without merging two draws as it may.
    with config.patch(recompute_views=True, cse=False):
        forward, backward = partitioners.min_cut_rematerialization_partition(joint, inputs, **settings)
    randomness.add_missing_fakes(backward.graph)
    forward.meta[_USERS_RESULTS] = settings["num_fwd_outputs"]
    return forward, backward


_is_decomposing = ContextVar("is_decomposing", default=False)


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *settings: float
) -> Any:
    """Keep the operator for its statistics, and spell out its result, which then need not be saved."""
    if _is_decomposing.get() or not training:
        return NotImplemented
    token = _is_decomposing.set(True)
    try:
        result, centre, scale, *running = _BATCH_NORM(x, weight, bias, mean, variance, training, *settings)
    finally:
        _is_decomposing.reset(token)
    if x.dtype is centre.dtype is torch.float32:
        by_channel = -1, *[1] * (x.ndim - 2)
        spelled = (x - centre.view(by_channel)) * (scale if weight is None else scale * weight).view(
            by_channel
        )
        spelled = spelled if bias is None else spelled + bias.view(by_channel)
        if all(map(statically_known_true, map(operator.eq, spelled.stride(), result.stride()))):
            result = spelled
    return result, centre, scale, *running


# The partitioner would not know that these two are elementwise, and would save whatever they read.
DECOMPOSITIONS = {
    _BATCH_NORM: _batch_norm,
    **torch._decomp.get_decompositions([aten.hardswish_backward, aten.hardtanh_backward]),
}


def saved_orders(forward: fx.GraphModule) -> dict[fx.Node, Order | None]:
    """Return the tensors that are only saved, with channels-last for those around convolutions."""
    images: set[fx.Node] = set()
    for node in forward.graph.nodes:
        sources = [x for x in node.all_input_nodes if x in images]
        if node.target is aten.convolution.default:
            images.update([node, node.all_input_nodes[0]])
        elif any(_keeps_channels(node, source) for source in sources):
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
