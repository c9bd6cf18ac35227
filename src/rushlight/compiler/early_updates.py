"""Updating each parameter during the backward pass, as soon as its gradient can be computed.

A product or a sum that gives a gradient takes the optimiser's update as its epilogue, and so would run after
the whole backward pass. The activations that it reads would then live until the end, and leave the cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

from rushlight import primitives
from rushlight.compiler.analysis import checked_operands
from rushlight.compiler.fusion import Group
from rushlight.compiler.lowering import Launch
from rushlight.core.graph import Node


def with_updates_early(launches: list[Launch], updates: Mapping[Node, Node]) -> list[Launch]:
    """Move such launches up. `updates` has each input's new value, with the input.

    One still follows all that reads the inputs that it overwrites, and all that can fail.
    """
    movable = _movable(launches, updates)
    if not movable:
        return launches
    #: For each tensor, the latest time at which a launch so far has written it, and has used it.
    written: dict[Node, int] = defaultdict(int)
    used: dict[Node, int] = defaultdict(int)
    times, last_check, checked = [], 0, set[Hashable]()
    for number, launch in enumerate(launches):
        time, outputs = number, launch.group.outputs
        if launch.group in movable:
            readers = (used[updates[node]] for node in outputs if node in updates)
            time = max(last_check, *(written[node] for node in launch.buffers), *readers)
        # A backward pass uses the indices that its forward pass has checked.
        if checks := set(map(_what_is_checked, launch.checks)) - checked:
            last_check = max(last_check, time)
            checked |= checks
        written |= dict.fromkeys(outputs, time)
        used |= {node: max(used[node], time) for node in launch.buffers}
        times.append(time)
    return [launches[number] for number in sorted(range(len(launches)), key=times.__getitem__)]


def _what_is_checked(node: Node) -> Hashable:
    if node.primitive not in (primitives.gather, primitives.scatter):
        return node
    return checked_operands(node), node.operands[0].shape[node.attributes["axis"]], node.attributes["wrap"]


def _movable(launches: list[Launch], updates: Mapping[Node, Node]) -> set[Group]:
    """Return the products and sums that update an input, and the scalar work that they wait for."""
    movable: set[Group] = set()
    awaited: set[Node] = set()
    for launch in reversed(launches):
        kind, outputs = launch.group.kind, launch.group.outputs
        is_update = kind in ("product", "rows") and any(node in updates for node in outputs)
        is_setting = kind == "loop" and launch.group.anchor.count == 1 and not awaited.isdisjoint(outputs)
        if is_update or is_setting:
            movable.add(launch.group)
            awaited.update(launch.buffers)
    return movable
