"""Which of a model's layers a product belongs to, and so what precision it is to have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rushlight.compiler.building import typical
from rushlight.core.graph import Node, with_ancestors
from rushlight.core.precision import LayerPrecision, Precision, PrecisionPlan


@dataclass(frozen=True)
class Layers:
    precision: Precision
    #: The model's own names for the graph's weights. Only a plan needs them.
    names: Mapping[Node, str]

    def name_of(self, product: Node) -> str | None:
        """Return the name of the largest weight from which the product's right side is made."""
        sources = [x for x in with_ancestors([product.operands[1]]) if x in self.names and x.rank >= 2]
        return self.names[max(sources, key=lambda x: typical(x.count))] if sources else None

    def precision_of(self, product: Node) -> LayerPrecision:
        """Return what is asked of a product by weights."""
        if not isinstance(self.precision, PrecisionPlan):
            return LayerPrecision(self.precision)
        name, unlisted = self.name_of(product), LayerPrecision("float32")
        return unlisted if name is None else self.precision.layers.get(name, unlisted)
