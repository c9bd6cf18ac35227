"""Making small ONNX models, and tracing them without the compiler."""

from typing import NamedTuple

import numpy as np
import onnx

from rushlight import primitives
from rushlight.core import expressions
from rushlight.primitives.evaluation import run_reference
from rushlight.tensors.tracing import Trace


def parse(text, opset=13, **initializers):
    """A model from ONNX's text form of a graph."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> model {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()
    )
    return model


class Traced(NamedTuple):
    graph: object
    weights: list

    @property
    def guards(self):
        return [str(guard) for guard in self.graph.guards]

    @property
    def stages(self):
        return 1 + sum(node.primitive is primitives.read_size for node in self.graph.nodes)


def trace(module, arrays):
    """The module's graph, with its declared dimensions as symbols."""
    recording = Trace()
    bound = module._bind_inputs(arrays, {})
    with recording.active():
        results = module(*[recording.add_input(x, module._declared_sizes[name]) for name, x in bound.items()])
    graph = recording.finish(results if isinstance(results, tuple) else [results])
    return Traced(graph, [weight.detach().numpy() for weight in recording.captured])


def evaluate(traced, arrays):
    """Run a graph by the primitives' definitions, at these inputs' sizes. Its guards must hold."""
    graph = traced.graph
    values = dict(zip((*graph.inputs, *graph.weights), (*arrays, *traced.weights), strict=True))
    bindings = {
        symbol: size
        for node in graph.inputs
        for declared, size in zip(node.attributes["declared"].shape, values[node].shape)
        for symbol in expressions.symbols_of(declared)
    }
    for node in graph.nodes:
        operands = [values[operand] for operand in node.operands]
        values[node] = run_reference(node.primitive, operands, node.attributes, bindings, node.origin)
        if node.primitive is primitives.read_size:
            bindings[node.attributes["symbol"]] = int(values[node])
    assert all(guard.holds(bindings) for guard in graph.guards), traced.guards
    return [values[node] for node in graph.outputs]
