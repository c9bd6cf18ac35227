"""Running a random ONNX graph in one session, and on the reference device."""

from unittest import mock

import numpy as np
import onnx
import pytest
from random_graphs import RandomGraph
from random_layers import RandomLayers
from random_subgraphs import RandomSubgraphs

import rushlight as rl
from rushlight.onnx.operators import control_flow

#: An axis is too short for a window, an index or a side of a branch.
REFUSALS = (rl.ShapeError, rl.IndexRangeError)
#: A loop took no step, and its body is invalid at these sizes. ONNX leaves the shapes of its stacks open.
UNSPECIFIED = object()


class _UnspecifiedError(BaseException):
    pass


def graph_for(seed):
    """Return the graph of this seed. Half have subgraphs, and a quarter are layers of real models."""
    if seed % 2:
        return RandomSubgraphs(seed)
    return RandomLayers(seed // 4) if seed % 4 else RandomGraph(seed)


def calls(graph, generator, count):
    """Yield sizes and inputs. With subgraphs, each comes again with every condition reversed."""
    for _ in range(count):
        sizes = {name: int(generator.choice(graph.SIZES)) for name in "mn"}
        arrays = graph.arrays(sizes, generator)
        yield sizes, arrays
        if isinstance(graph, RandomSubgraphs):
            flags = {name: np.asarray(~x) for name, x in arrays.items() if x.dtype == bool and not x.ndim}
            yield sizes, graph.arrays(sizes, generator) | flags


def expected_results(reference, arrays):
    """Return the results of a module on the reference device, None if it refuses, or `UNSPECIFIED`."""
    empty_stacks = control_flow._empty_stacks

    def only_after_a_valid_step(first_step, declared, device):
        try:
            if declared:
                first_step()
        except REFUSALS:
            raise _UnspecifiedError from None
        return empty_stacks(first_step, declared, device)

    try:
        with rl.no_grad(), mock.patch.object(control_flow, "_empty_stacks", only_after_a_valid_step):
            results = reference(**{name: rl.from_numpy(x).to("reference") for name, x in arrays.items()})
    except REFUSALS:
        return None
    except _UnspecifiedError:
        return UNSPECIFIED
    return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]


def assert_same(graph, sizes, results, expected):
    for output, result, wanted in zip(graph.outputs, results, expected, strict=True):
        try:
            assert wanted.dtype == output.dtype
            assert all(size == sizes.get(own, own) for own, size in _known(output, wanted))
            if output.tolerance:
                bound = output.tolerance * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
                np.testing.assert_allclose(result, wanted, 0, bound, strict=True)
            else:
                np.testing.assert_array_equal(result, wanted, strict=True)
        except AssertionError as error:
            error.add_note(f"{output.name} at {sizes} of\n{onnx.printer.to_text(graph.model().graph)}")
            raise


def _known(output, array):
    """Return the sizes that ONNX's inference worked out, each with the array's."""
    pairs = zip(output.shape, array.shape, strict=True)
    return [(own, size) for own, size in pairs if isinstance(own, int) or own in ("m", "n")]


def check_graph(seed, provider="CPUExecutionProvider"):
    graph = graph_for(seed)
    model = graph.model()
    onnx.checker.check_model(model, full_check=True)
    reference = rl.onnx.load(model).to("reference")
    session = rl.onnx.InferenceSession(model, providers=[provider])
    for sizes, arrays in calls(graph, np.random.default_rng(seed), 3 if seed % 2 else 4):
        if (expected := expected_results(reference, arrays)) is None:
            with pytest.raises(REFUSALS):
                session.run(None, arrays)
        elif expected is not UNSPECIFIED:
            assert_same(graph, sizes, session.run(None, arrays), expected)
