"""Planning the arena: tensors whose lifetimes do not overlap share a part.

Each part is as large as its largest tenant, whichever that is at the sizes of the call. So one plan
is right for every value of the symbols.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from rushlight.compiler.analysis import workspace
from rushlight.compiler.building import typical
from rushlight.compiler.lowering import Launch
from rushlight.core.allocation import ALIGNMENT
from rushlight.core.expressions import Index, maximum, round_up
from rushlight.core.graph import Node

# A tensor takes no part that is more times its size than this, unless that is small. A bias that lived long
# would keep an activation's part from the next activation.
_MOST_SLACK = 8
_SMALL_PART = 1 << 14


@dataclass(frozen=True)
class ArenaPlan:
    part_of: dict[Node, int]
    part_bytes: tuple[Index, ...]


def plan_arena(
    launches: Sequence[Launch], outside: Collection[Node], homes: Mapping[Node, Node]
) -> ArenaPlan:
    """Give a part to each tensor that is not `outside`. One that is in `homes` uses its home's."""
    last_use = {homes.get(node, node): launch for launch in launches for node in launch.buffers}
    part_of: dict[Node, int] = {}
    tenants: list[dict[Index, None]] = []
    capacities: list[int] = []
    #: In order of capacity, and among equals the one most recently in the cache first.
    free: list[tuple[int, int, int]] = []
    clock = itertools.count(0, -1)
    for launch in launches:
        made = [*launch.group.outputs, *(node for node in launch.buffers if node.primitive is workspace)]
        for node in made:
            if node in outside or node in homes or node in part_of:
                continue
            size = node.count * node.dtype.itemsize
            # The tightest part, or else the one that grows least.
            need = typical(size)
            place = bisect.bisect_left(free, (min(need, free[-1][0]),)) if free else 0
            if free and free[place][0] <= max(_MOST_SLACK * need, _SMALL_PART):
                *_, part = free.pop(place)
            else:
                part = len(tenants)
                tenants.append({})
                capacities.append(0)
            part_of[node] = part
            tenants[part][size] = None
            capacities[part] = max(capacities[part], need)
        for node in dict.fromkeys(homes.get(node, node) for node in launch.buffers):
            if last_use[node] is launch and node in part_of:
                bisect.insort(free, (capacities[part_of[node]], next(clock), part_of[node]))
    return ArenaPlan(part_of, tuple(round_up(largest(list(sizes)), ALIGNMENT) for sizes in tenants))


def largest(sizes: Sequence[Index]) -> Index:
    """Return the greatest. Going by halves keeps sizes that cannot be compared from nesting deep."""
    middle = len(sizes) // 2
    return maximum(largest(sizes[:middle]), largest(sizes[middle:])) if middle else sizes[0]
