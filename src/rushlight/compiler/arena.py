"""Planning the arena: tensors whose lifetimes do not overlap share a block.

A block is as large as its largest tenant, whichever that is at the sizes of the call. So one plan
is right for every value of the symbols.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rushlight.compiler.building import typical
from rushlight.compiler.lowering import Launch
from rushlight.core.expressions import Index, maximum, round_up
from rushlight.core.graph import Node
from rushlight.kernels.context import ALIGNMENT


@dataclass(frozen=True)
class ArenaPlan:
    block_of: dict[Node, int]
    block_bytes: tuple[Index, ...]


def plan_arena(launches: Sequence[Launch], outside: Collection[Node]) -> ArenaPlan:
    last_use = {node: launch for launch in launches for node in launch.buffers}
    block_of: dict[Node, int] = {}
    tenants: list[dict[Index, None]] = []
    capacities: list[int] = []
    free: list[int] = []
    for launch in launches:
        for node in (node for node in launch.group.outputs if node not in outside and node not in block_of):
            size = node.count * node.dtype.itemsize
            if not free:
                free.append(len(tenants))
                tenants.append({})
                capacities.append(0)
            # The block that grows least, then the tightest, then the one most recently in the cache.
            need = typical(size)
            block = min(
                reversed(free), key=lambda block: (max(need - capacities[block], 0), capacities[block])
            )
            free.remove(block)
            block_of[node] = block
            tenants[block][size] = None
            capacities[block] = max(capacities[block], need)
        free += [block_of[node] for node in launch.buffers if last_use[node] is launch and node in block_of]
    return ArenaPlan(
        block_of, tuple(round_up(functools.reduce(maximum, sizes), ALIGNMENT) for sizes in tenants)
    )
