"""From each fused group to the description of its kernel: its loops, and the terms inside them."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering.attention import lower_attention, lower_attention_gradient
from rushlight.compiler.lowering.blocks import lower_rounding
from rushlight.compiler.lowering.elementwise import (
    lower_loop,
    lower_nonzero,
    lower_scan,
    lower_scatter,
    lower_scatter_start,
)
from rushlight.compiler.lowering.products import lower_filter_limits, lower_product
from rushlight.compiler.lowering.recurrence import lower_recurrence
from rushlight.compiler.lowering.rows import lower_rows
from rushlight.compiler.lowering.sorting import lower_sort, lower_suppression
from rushlight.compiler.lowering.trees import lower_trees
from rushlight.compiler.term_building import StageFacts
from rushlight.core.graph import Node
from rushlight.kernels.frame import Nest
from rushlight.kernels.target import Target


@dataclass(frozen=True)
class Launch:
    group: Group
    nest: Nest
    #: The tensors that the kernel's buffer numbers stand for, and the nodes that its checks do.
    buffers: list[Node]
    checks: list[Node]
    computed: list[Node]


def lower(group: Group, facts: StageFacts, target: Target) -> list[Launch]:
    # A scatter is a copy of its first operand, and then the updates.
    lowerings = [lower_scatter_start, lower_scatter] if group.kind == "scatter" else [_LOWERINGS[group.kind]]
    return [
        Launch(group, nest, builder.buffers, builder.checks, list(builder.computed))
        for nest, builder in (lowering(group, facts, target) for lowering in lowerings)
    ]


_LOWERINGS = {
    "loop": lower_loop,
    "rows": lower_rows,
    "product": lower_product,
    "round_blocks": lower_rounding,
    "filter_limits": lower_filter_limits,
    "attention": lower_attention,
    "attention_gradient": lower_attention_gradient,
    "recurrence": lower_recurrence,
    "scan": lower_scan,
    "nonzero": lower_nonzero,
    "argsort": lower_sort,
    "suppress_overlaps": lower_suppression,
    "decision_trees": lower_trees,
}
