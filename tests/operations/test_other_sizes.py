"""Every record's graph, traced with symbolic sizes, beside eager code at other sizes.

Unless one of its guards fails, the graph must give what eager code gives, and refuse what that refuses.
"""

import numpy as np
import pytest

import rushlight as rl
from rushlight import primitives
from rushlight.core import expressions
from rushlight.primitives.evaluation import run_reference
from rushlight.tensors.tracing import Trace
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, first_samples

REFUSALS = (RuntimeError, ValueError, IndexError)


class SymbolicGraph:
    """A sample's graph, with a symbol of its own for each axis. A 0 or a 1 is there for what it is."""

    def __init__(self, sample):
        trace = Trace()
        with trace.active():
            inputs = [
                trace.add_input(
                    x, {axis: f"input{n}_{axis}" for axis, size in enumerate(x.shape) if size > 1}
                )
                for n, x in enumerate(sample.tensors())
            ]
            #: Each symbol of an input, with its value in the sample.
            self.sizes = dict(trace.environment.hints)
            self.shapes = [memory.placeholder.shape for memory in trace.inputs]
            self.results = sample.outcome_function()([x.clone() for x in inputs])
            self.graph = trace.finish([x for x in self.results if isinstance(x, rl.Tensor)])
        self.weights, self.environment = [x.numpy() for x in trace.captured], trace.environment

    def other_sizes(self):
        """Return values for the symbols: all that are free doubled, and each of those changed alone."""
        resolved = {symbol: self.environment.resolve(symbol.expression) for symbol in self.sizes}
        free = {symbol: size for symbol, size in self.sizes.items() if resolved[symbol] == symbol.expression}
        changes = [{symbol: 2 * size for symbol, size in free.items()}]
        changes += [{symbol: new} for symbol, size in free.items() for new in (size + 1, 2 * size, 1)]
        found = [
            {symbol: expressions.evaluate(size, free | change) for symbol, size in resolved.items()}
            for change in changes
        ]
        return [sizes for n, sizes in enumerate(found) if sizes not in (self.sizes, *found[:n])]

    def run(self, arrays, sizes):
        """Return the outcome by the primitives' NumPy definitions, or None if a guard fails."""
        graph, bindings = self.graph, dict(sizes)
        values = dict(zip((*graph.inputs, *graph.weights), (*arrays, *self.weights), strict=True))
        if not self._guards_hold(bindings):
            return None
        for node in graph.nodes:
            operands = [values[operand] for operand in node.operands]
            values[node] = run_reference(node.primitive, operands, node.attributes, bindings, node.origin)
            if node.primitive is primitives.read_size:
                bindings[node.attributes["symbol"]] = int(values[node])
                if not self._guards_hold(bindings):
                    return None
        outputs = iter(graph.outputs)
        return [
            values[next(outputs)] if isinstance(x, rl.Tensor) else evaluated(x, bindings)
            for x in self.results
        ]

    def _guards_hold(self, bindings):
        return all(
            guard.holds(bindings)
            for guard in self.graph.guards
            if set(expressions.symbols_of(guard.difference)) <= bindings.keys()
        )


def evaluated(result, bindings):
    return expressions.evaluate(result.expression, bindings) if hasattr(result, "expression") else result


def is_compared(sample, graph, sizes):
    """Check the graph at these sizes. Return whether there were results to compare."""
    shapes = [[expressions.evaluate(size, sizes) for size in shape] for shape in graph.shapes]
    resized = sample.with_arrays(list(map(np.resize, sample.arrays, shapes)))
    try:
        expected = resized.outcome("reference")
    except REFUSALS as refusal:
        try:
            accepted = graph.run(resized.arrays, sizes)
        except REFUSALS:
            return False
        assert accepted is None, f"the graph takes the shapes {shapes}, but eager code says: {refusal}"
        return False
    if (actual := graph.run(resized.arrays, sizes)) is None:
        return False
    try:
        sample.assert_same(actual, expected, values=not sample.record.random)
    except AssertionError as error:
        raise AssertionError(f"at the shapes {shapes}, {error}") from error
    return True


@pytest.mark.parametrize("record", [x for x in TABLE if x.traces and x.symbolic], ids=repr)
def test_other_sizes(record):
    compared = []

    def check(sample):
        graph = SymbolicGraph(sample)
        if graph.sizes:
            compared.extend([False, *(is_compared(sample, graph, sizes) for sizes in graph.other_sizes())])
        else:
            assert is_compared(sample, graph, {})

    check_each(check, first_samples(record, record.calls))
    assert any(compared) or not compared, "no call's graph serves other sizes: add one with a free axis"
