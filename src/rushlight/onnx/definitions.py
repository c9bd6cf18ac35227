"""An ONNX model as plain Python values. Only the reader knows the file format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rushlight.core.dtypes import Array, DType

#: A fixed size, the name of one that varies, or None for one that varies and has no name.
Dimension = int | str | None


@dataclass(frozen=True, slots=True)
class ValueDefinition:
    """An input or an output of a graph."""

    name: str
    #: As ONNX spells it: "tensor(float)".
    type: str
    #: None if the file does not say, or if the value is not a tensor of a dtype that we have.
    dtype: DType | None
    #: None if even the rank is open.
    shape: tuple[Dimension, ...] | None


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


@dataclass(frozen=True, slots=True)
class GraphDefinition:
    inputs: tuple[ValueDefinition, ...]
    outputs: tuple[ValueDefinition, ...]
    initializers: dict[str, Array]
    #: Each after the nodes whose outputs it reads.
    nodes: tuple[NodeDefinition, ...]


@dataclass(frozen=True, slots=True)
class ModelDefinition:
    #: What errors call the model: the name of its file, if it has one.
    name: str
    #: The version of each domain's operators. The default domain is "".
    opsets: dict[str, int]
    graph: GraphDefinition
