"""The one place where a pass is applied, so that every graph on the way can be dumped and verified."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rushlight.compiler.observation import Dump
from rushlight.core.graph import Graph

Pass = Callable[[Graph], Graph]
_Result = TypeVar("_Result")


class PassManager:
    """Applies the passes of one compilation, to its graph and to the regions and stages cut from that."""

    def __init__(self, traced: Graph) -> None:
        self.dump, self._verifier = Dump(), None
        self.verifies = os.environ.get("RUSHLIGHT_VERIFY") == "1"
        if self.verifies:
            from rushlight.compiler.verifier import Verifier

            self._verifier = Verifier(traced)
        self._inspect("tracing", traced)

    def run(self, passes: Mapping[str, Pass], graph: Graph) -> Graph:
        """Apply these passes in order."""
        for name, step in passes.items():
            graph = self.apply(step, graph, name=name)
        return graph

    def apply(self, step: Callable[..., _Result], graph: Graph, *others: Any, name: str = "") -> _Result:
        """Return `step(graph, *others)`. That is a graph, or a tuple that has graphs among its items."""
        result = step(graph, *others)
        for made in result if isinstance(result, tuple) else [result]:
            if isinstance(made, Graph):
                self._inspect(name or step.__name__, made)
        return result

    def _inspect(self, name: str, graph: Graph) -> None:
        self.dump(f"{name}.txt", graph.__str__)
        if self._verifier is not None:
            self._verifier.verify(graph, after=name)
