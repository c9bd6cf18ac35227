"""Run small launches that do not depend on each other as one, each in blocks of its own.

Even in a graph, a launch takes a microsecond or two, and an optimiser makes several for each parameter.
A small launch waits until something needs it, and then goes with all that have waited as long.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering import Launch
from rushlight.core.graph import Node
from rushlight.kernels.frame import Nest
from rushlight.kernels.gpu.writer import Bundle

# A launch over more than this takes long enough by itself.
_MOST_ELEMENTS = 1 << 20
# These bound a kernel's code and its parameters.
_MOST_PARTS = 64
_MOST_BUFFERS = 16


def bundle_small_launches(launches: Sequence[Launch], homes: Mapping[Node, Node]) -> list[Launch]:
    """`homes` has, for each node that is stored in another's memory, that other node."""
    result: list[Launch] = []
    #: The waiting launches, in waves. Each depends only on earlier waves, of which `done` have gone.
    waves: list[list[Launch]] = []
    done = 0
    #: For each piece of memory, how many waves must go before it has been written, and before it is free.
    written: dict[Node, int] = defaultdict(int)
    used: dict[Node, int] = defaultdict(int)
    for launch in launches:
        uses, writes = ([homes.get(x, x) for x in nodes] for nodes in (launch.buffers, launch.group.outputs))
        needed = max([done, *(written[x] for x in uses), *(used[x] for x in writes)])
        if _is_small(launch):
            if needed == len(waves):
                waves.append([])
            waves[needed].append(launch)
            written |= dict.fromkeys(writes, needed + 1)
            used |= {x: max(used[x], needed + 1) for x in uses}
        else:
            result += [*_bundles(waves[done:needed]), launch]
            done = needed
    return [*result, *_bundles(waves[done:])]


def _is_small(launch: Launch) -> bool:
    if launch.group.kind not in ("loop", "rows") or launch.checks or len(launch.buffers) > _MOST_BUFFERS:
        return False
    nodes = [*launch.buffers, *launch.group.anchor.operands]
    return all(isinstance(x.count, int) and 0 < x.count <= _MOST_ELEMENTS for x in nodes)


def _bundles(waves: Sequence[Sequence[Launch]]) -> Iterator[Launch]:
    for wave in waves:
        for start in range(0, len(wave), _MOST_PARTS):
            parts = wave[start : start + _MOST_PARTS]
            yield parts[0] if len(parts) == 1 else _bundle(parts)


def _bundle(parts: Sequence[Launch]) -> Launch:
    buffers = list(dict.fromkeys(node for part in parts for node in part.buffers))
    members = [node for part in parts for node in part.group.members]
    outputs = [node for part in parts for node in part.group.outputs]
    runs: dict[Nest, list[tuple[int, ...]]] = defaultdict(list)
    for part in parts:
        runs[part.nest].append(tuple(map(buffers.index, part.buffers)))
    nest = Bundle(tuple((nest, tuple(numbers)) for nest, numbers in runs.items()))
    computed = [node for part in parts for node in part.computed]
    return Launch(
        Group("loop", parts[0].group.anchor, members, outputs), cast(Nest, nest), buffers, [], computed
    )
