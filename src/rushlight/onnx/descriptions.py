"""What a model takes, gives and says about itself. A session from the cache needs no more of it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.core.dtypes import Array, DType

if TYPE_CHECKING:
    from rushlight.tensors.tensor import Tensor

#: A fixed size, the name of one that varies, or None for one that varies and has no name.
Dimension = int | str | None


class Map(NamedTuple):
    """Keys of shape [k] with values of shape [k]; or, with values of shape [n, k], a sequence of n maps."""

    keys: Tensor
    values: Tensor


class Scores(NamedTuple):
    """A `Map` whose keys are known when the model is traced, as ZipMap's are."""

    labels: tuple[str | int, ...]
    #: A tensor, or in a plan the number of an output.
    values: Any


def as_dicts(keys: Array | tuple[str | int, ...], values: Array) -> Any:
    """Return a map as a session gives it: a dict, or for a matrix of values a list of them."""
    names, rows = keys if isinstance(keys, tuple) else keys.tolist(), values.tolist()
    if values.ndim == 1:
        return dict(zip(names, rows))
    return [*map(dict, map(zip, itertools.repeat(names), rows))]


class Labels(NamedTuple):
    """The strings that a program knows only by their numbers."""

    strings: tuple[str, ...] = ()
    #: The program's outputs that hold such numbers.
    outputs: tuple[int, ...] = ()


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
    #: What a sequence or an optional holds, or a map's keys and values.
    parts: tuple[ValueDefinition, ...] = ()

    @property
    def kind(self) -> str:
        """One of "tensor", "seq", "optional", "map" and "undefined"."""
        return self.type.partition("(")[0]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    """What a file says about itself, as `InferenceSession.get_modelmeta` gives it."""

    producer_name: str = ""
    producer_version: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class Interface(NamedTuple):
    required: tuple[ValueDefinition, ...]
    overridable: tuple[ValueDefinition, ...]
    outputs: tuple[ValueDefinition, ...]
    metadata: ModelMetadata
    #: The first state of each random stream that a node with a seed has to itself.
    streams: tuple[Array, ...]
