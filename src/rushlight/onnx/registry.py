"""The table of ONNX operators. An operator is a typed function, and its signature is its schema.

Inputs are positional, and one that is left out is None. Attributes are keywords, with the names and
defaults of the specification. Annotations say how an argument is passed:

- `Sizes`: a small integer tensor arrives as a tuple of sizes, symbolic where it follows from shapes.
- `Statistic`: a tensor that training does not change by gradients, so a stored one is a buffer.
- `Setting`: a tensor that configures the operator, such as a scale, so a stored one is a constant.
- `Codes`: quantised weights, whose values no trace reads, so a session can free each once it is packed.
- `Subgraph`: an attribute that is a graph arrives as something to call.
- a keyword named `context` receives the node's `Context`.

A sequence is a list, an empty optional is None, and a map is a `Map`. Several outputs are a plain tuple.
"""

from __future__ import annotations

import inspect
import reprlib
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from rushlight.core import forks
from rushlight.core.devices import Device
from rushlight.core.dtypes import Array
from rushlight.core.errors import ModelError, UnsupportedError
from rushlight.core.sizes import Size
from rushlight.functions.randomness.generator import Generator
from rushlight.onnx.definitions import GraphDefinition, NodeDefinition
from rushlight.onnx.descriptions import Map as Map
from rushlight.tensors.tensor import Tensor

Sizes: TypeAlias = Annotated[tuple[Size, ...], "sizes"]
Statistic: TypeAlias = Annotated[Tensor, "statistic"]
Setting: TypeAlias = Annotated[Tensor, "setting"]
Codes: TypeAlias = Annotated[Tensor, "codes"]

#: The last version of each domain whose changes the operators follow.
NEWEST_OPSETS = {
    "": 29,
    "ai.onnx.ml": 5,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
    "com.microsoft": 1,
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Context:
    """What an operator may need to know beyond its inputs and attributes."""

    device: Device
    output_count: int
    #: The node's own stream of random numbers, if it has a `seed`.
    generator: Generator | None = None
    #: The places of the outputs that nothing reads but ConcatFromSequence.
    joined_outputs: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Subgraph:
    """A graph inside a node, with the values of the graphs around it at hand."""

    definition: GraphDefinition
    #: From a value for each of its inputs to its outputs.
    run: Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Schema:
    """What an operator's signature says."""

    required_inputs: int
    named_inputs: int
    #: None if there may be any number.
    most_inputs: int | None
    #: The classes that each input may have. The last entry serves any further inputs.
    input_kinds: tuple[tuple[type, ...], ...]
    size_inputs: tuple[int, ...]
    statistic_inputs: tuple[int, ...]
    setting_inputs: tuple[int, ...]
    code_inputs: tuple[int, ...]
    #: The annotation of each attribute.
    attributes: dict[str, Any]
    required_attributes: frozenset[str]
    takes_context: bool


@dataclass(frozen=True)
class Operator:
    """One meaning of an operator, which holds from the opset `since` until the next is registered."""

    since: int
    function: Callable[..., Any]

    @forks.cached_property
    def schema(self) -> Schema:
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        inputs = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        keywords = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        takes_context = keywords.pop("context", None) is not None

        def annotated(marker: object) -> tuple[int, ...]:
            return tuple(
                position
                for position, each in enumerate(inputs)
                if marker in (each.annotation, *typing.get_args(each.annotation))
            )

        return Schema(
            required_inputs=sum(each.default is each.empty for each in inputs),
            named_inputs=len(inputs),
            most_inputs=None if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(inputs),
            input_kinds=tuple(
                _kinds(each.annotation) for each in parameters if each.kind < each.KEYWORD_ONLY
            ),
            size_inputs=annotated(Sizes),
            statistic_inputs=annotated(Statistic),
            setting_inputs=annotated(Setting),
            code_inputs=annotated(Codes),
            attributes={name: each.annotation for name, each in keywords.items()},
            required_attributes=frozenset(
                name for name, each in keywords.items() if each.default is each.empty
            ),
            takes_context=takes_context,
        )

    def check(self, node: NodeDefinition) -> None:
        """Refuse a node that this operator cannot be called with."""
        schema = self.schema
        if schema.most_inputs is not None and len(node.inputs) > schema.most_inputs:
            raise ModelError(
                f"{node.operator} takes at most {schema.most_inputs} input(s), got {len(node.inputs)}"
            )
        named = zip(node.inputs[: schema.required_inputs], schema.input_kinds)
        required = tuple(name for name, kinds in named if type(None) not in kinds)
        if schema.most_inputs is None and type(None) not in schema.input_kinds[-1]:
            required += node.inputs[schema.named_inputs :]
        if len(node.inputs) < schema.required_inputs or not all(required):
            raise ModelError(f"{node.operator} needs {schema.required_inputs} input(s), got {node.inputs}")
        if unknown := node.attributes.keys() - schema.attributes.keys():
            raise UnsupportedError(
                f"{node.operator} does not take the attribute {', '.join(sorted(unknown))}"
            )
        if missing := schema.required_attributes - node.attributes.keys():
            raise ModelError(f"{node.operator} needs the attribute {', '.join(sorted(missing))}")
        for name, value in node.attributes.items():
            if not _has_type(value, schema.attributes[name]):
                raise ModelError(
                    f"attribute {name} of {node.operator} has the wrong type: {reprlib.repr(value)}"
                )


def _kinds(annotation: Any) -> tuple[type, ...]:
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return tuple(kind for part in typing.get_args(annotation) for kind in _kinds(part))
    if origin is Annotated or annotation is inspect.Parameter.empty:
        return (Tensor,)
    return (object if annotation is Any else origin or annotation,)


def _has_type(value: object, annotation: Any) -> bool:
    if annotation == Array:
        return isinstance(value, np.ndarray)
    if annotation is Subgraph:
        return isinstance(value, GraphDefinition)
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_has_type(value, part) for part in parts)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        one_of_each_class = dict(zip(map(type, value), value)).values()  # A forest's lists have millions.
        return all(_has_type(item, parts[0]) for item in one_of_each_class)
    return isinstance(value, annotation)


#: By domain and name.
OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def operator(name: str, *, since: int, domain: str = "") -> Callable[[_Function], _Function]:
    """Register a function as the meaning of an operator from the opset `since` on."""

    def register(function: _Function) -> _Function:
        OPERATORS[domain, name].append(Operator(since, function))
        return function

    return register


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in OPERATORS.get((domain, name), ()) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)
