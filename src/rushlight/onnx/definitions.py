"""An ONNX model as plain Python values. Only the reader knows the file format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rushlight.core.dtypes import Array
from rushlight.onnx.descriptions import Map as Map  # Pickles of earlier releases name these three here.
from rushlight.onnx.descriptions import ModelMetadata, ValueDefinition


@dataclass(frozen=True, slots=True)
class NodeDefinition:
    name: str
    domain: str
    operator: str
    #: An empty name stands for an optional input or output that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Numbers, text, arrays, graphs, and tuples of them.
    attributes: dict[str, Any]
    #: Tells apart functions of one name.
    overload: str = ""
    #: The version of its domain, if it comes from a function. Otherwise the model's holds.
    opset: int | None = None

    @property
    def full_operator(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    def subgraphs(self) -> dict[str, GraphDefinition]:
        return {name: value for name, value in self.attributes.items() if isinstance(value, GraphDefinition)}

    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from the graphs around them."""
        captured = (name for graph in self.subgraphs().values() for name in graph.captures())
        return [name for name in (*self.inputs, *captured) if name]


@dataclass(frozen=True, slots=True)
class GraphDefinition:
    inputs: tuple[ValueDefinition, ...]
    outputs: tuple[ValueDefinition, ...]
    initializers: dict[str, Array]
    nodes: tuple[NodeDefinition, ...]

    def own_names(self) -> list[str]:
        computed = (name for node in self.nodes for name in node.outputs if name)
        return [*(value.name for value in self.inputs), *self.initializers, *computed]

    def captures(self) -> list[str]:
        """The names that it reads and does not define."""
        own = set(self.own_names())
        read = [*(name for node in self.nodes for name in node.reads()), *(x.name for x in self.outputs)]
        return [name for name in dict.fromkeys(read) if name not in own]

    def graphs(self) -> Iterator[GraphDefinition]:
        """This graph, then the branches and loop bodies inside it."""
        yield self
        for node in self.nodes:
            for graph in node.subgraphs().values():
                yield from graph.graphs()


@dataclass(frozen=True, slots=True)
class AttributeReference:
    """In a function's body, the value of an attribute of the call."""

    name: str


@dataclass(frozen=True, slots=True)
class FunctionDefinition:
    opsets: dict[str, int]
    #: The default of each attribute, or None if it has none.
    attributes: dict[str, Any]
    body: GraphDefinition


@dataclass(frozen=True, slots=True)
class ModelDefinition:
    #: What errors call the model: the name of its file, if it has one.
    name: str
    #: The version of each domain's operators. The default domain is "".
    opsets: dict[str, int]
    graph: GraphDefinition
    #: By domain, name and overload.
    functions: dict[tuple[str, str, str], FunctionDefinition] = field(default_factory=dict)
    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    #: Whether nothing made from it may reach the disk cache, as for a model that was given in memory.
    is_secret: bool = False


def without_trailing_gaps(names: Iterable[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)
