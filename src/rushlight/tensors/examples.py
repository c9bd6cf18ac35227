"""The values that a trace's nodes have for the inputs at hand, computed by NumPy as they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rushlight.core import gpu
from rushlight.core.capacity import check_memory
from rushlight.core.expressions import Symbol
from rushlight.core.graph import Node, walk
from rushlight.core.guards import SizeEnvironment
from rushlight.primitives import control
from rushlight.primitives.evaluation import FailedGuardError, run_reference


class Examples:
    def __init__(self) -> None:
        #: An array, or a tuple of them, for each node so far. The trace enters the placeholders'.
        self.values: dict[Node, Any] = {}
        #: The nodes with a loop that did not end, which are not tried again.
        self._endless: set[Node] = set()

    def compute(
        self, root: Node, environment: SizeEnvironment, may_loop: Callable[[], bool], patience: int | None
    ) -> Any:
        """Return the node's value. With `patience`, a conditional loop is given up after so many steps."""
        values, stack = self.values, [root]
        while stack:
            node = stack[-1]
            if missing := [operand for operand in node.operands if operand not in values]:
                stack.extend(missing)
            elif stack.pop() not in values:
                check_memory(environment.hint(node.count) * node.dtype.itemsize, "a tensor")
                if any(x.primitive is control.loop for x in walk([node])) and not may_loop():
                    raise FailedGuardError
                values[node] = self._run(node, environment.hints, patience)
        return _on_host(values[root])

    def _run(self, node: Node, hints: Mapping[Symbol, int], patience: int | None) -> Any:
        if node in self._endless:
            raise control.EndlessLoopError
        if patience is not None and node.regions:
            hints = {**hints, control.PATIENCE: patience}
        arrays = [_on_host(self.values[operand]) for operand in node.operands]
        try:
            return run_reference(node.primitive, arrays, node.attributes, hints, node.origin)
        except control.EndlessLoopError:
            self._endless.add(node)
            raise


def _on_host(value: Any) -> Any:
    return value if isinstance(value, tuple) else gpu.download(value)
