"""Running a graph by calling its operators in turn. Under `compile`, this is what gets traced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rushlight.core import dtypes
from rushlight.core.devices import Device
from rushlight.core.errors import DTypeError, ModelError, UnsupportedError
from rushlight.core.sizes import Size
from rushlight.eager import dispatch
from rushlight.eager.tensor import Tensor
from rushlight.onnx import operators  # noqa: F401  (fills the registry)
from rushlight.onnx.definitions import GraphDefinition, ModelDefinition, NodeDefinition
from rushlight.onnx.registry import NEWEST_OPSETS, OPERATORS, Context, Operator, find_operator


@dataclass(slots=True)
class _Step:
    node: NodeDefinition
    operator: Operator
    origin: str
    #: The values that no later step reads.
    last_uses: list[str] = field(default_factory=list)

    def run(self, values: dict[str, Any], device: Device) -> None:
        node, schema = self.node, self.operator.schema
        inputs = [values[name] if name else None for name in node.inputs]
        for position in schema.size_inputs:
            if position < len(inputs) and (tensor := inputs[position]) is not None:
                inputs[position] = _as_sizes(tensor, node.inputs[position])
        context = {"context": Context(device, len(node.outputs))} if schema.takes_context else {}
        results = self.operator.function(*inputs, **node.attributes, **context)
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(node.outputs):
            raise UnsupportedError(
                f"{node.operator} supports {len(results)} output(s), and the node has {len(node.outputs)}"
            )
        values.update(zip(node.outputs, results))

    def __reduce__(self) -> tuple[Any, ...]:
        """An operator's function may have no name to pickle it by, so a copy looks it up again."""
        return _restored_step, (self.node, self.operator.since, self.origin, self.last_uses)


def _restored_step(node: NodeDefinition, opset: int, origin: str, last_uses: list[str]) -> _Step:
    operator = find_operator(node.domain, node.operator, opset)
    if operator is None:
        raise UnsupportedError(f"{node.operator} at opset {opset} is not supported")
    return _Step(node, operator, origin, last_uses)


def _as_sizes(tensor: Tensor, name: str) -> tuple[Size, ...]:
    if not (tensor.dtype.is_integer or tensor.dtype is dtypes.bool):
        raise DTypeError(f'"{name}" must hold integers, got {tensor.dtype.name}')
    return tuple(dispatch.read_sizes(tensor))


class Interpreter:
    """A graph whose nodes are checked and matched with their operators. It holds no weights."""

    def __init__(self, graph: GraphDefinition, model: ModelDefinition) -> None:
        self._outputs = [output.name for output in graph.outputs]
        self._steps = [
            _Step(node, _operator_for(node, model), f'node "{node.name or node.operator}" of {model.name}')
            for node in graph.nodes
        ]
        self._check([*graph.initializers, *(value.name for value in graph.inputs)], model.name)
        last_steps = {name: step for step in self._steps for name in (*step.node.inputs, *step.node.outputs)}
        for name in last_steps.keys() - {"", *self._outputs}:
            last_steps[name].last_uses.append(name)

    def _check(self, given: Iterable[str], model_name: str) -> None:
        known = {"", *given}
        for step in self._steps:
            with dispatch.located(step.origin):
                step.operator.check(step.node)
                for name in step.node.inputs:
                    if name not in known:
                        raise ModelError(f'"{name}" is read, but {self._why_unknown(name)}')
                for name in filter(None, step.node.outputs):
                    if name in known:
                        raise ModelError(f'"{name}" is defined twice')
                    known.add(name)
        for name in self._outputs:
            if not name or name not in known:
                raise ModelError(f'"{name}" is an output of {model_name}, but nothing defines it')

    def _why_unknown(self, name: str) -> str:
        if any(name in step.node.outputs for step in self._steps):
            return "only computed later: the nodes are out of order, or form a cycle"
        return "nothing defines it"

    def statistics(self) -> set[str]:
        """The names of the values that some node reads as a `Statistic`."""
        return {
            name
            for step in self._steps
            for position, name in enumerate(step.node.inputs)
            if position in step.operator.schema.statistic_inputs
        }

    def run(self, values: dict[str, Any], device: Device) -> list[Any]:
        """The outputs, from the inputs and initializers by name. `values` is used up."""
        for step in self._steps:
            with dispatch.located(step.origin):
                step.run(values, device)
            for name in step.last_uses:
                del values[name]
        return [values[name] for name in self._outputs]


def _operator_for(node: NodeDefinition, model: ModelDefinition) -> Operator:
    found = find_operator(node.domain, node.operator, model.opsets.get(node.domain, 0))
    if found is None:
        raise _unsupported_operators(model)
    return found


def check_opsets(model: ModelDefinition) -> None:
    """A newer opset may have changed what any operator means."""
    for domain, version in model.opsets.items():
        if version > NEWEST_OPSETS.get(domain, version):
            raise UnsupportedError(
                f"{model.name} uses opset {version} of {domain or 'ai.onnx'}, "
                f"and the newest that is supported is {NEWEST_OPSETS[domain]}"
            )


def _unsupported_operators(model: ModelDefinition) -> UnsupportedError:
    names = set()
    for node in _all_nodes(model.graph):
        opset = model.opsets.get(node.domain, 0)
        if find_operator(node.domain, node.operator, opset) is None:
            name = f"{node.domain}.{node.operator}" if node.domain else node.operator
            names.add(f"{name} at opset {opset}" if (node.domain, node.operator) in OPERATORS else name)
    return UnsupportedError(f"{model.name} uses operators that are not supported: {', '.join(sorted(names))}")


def _all_nodes(graph: GraphDefinition) -> Iterator[NodeDefinition]:
    for node in graph.nodes:
        yield node
        for attribute in node.attributes.values():
            if isinstance(attribute, GraphDefinition):
                yield from _all_nodes(attribute)
