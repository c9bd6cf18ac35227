"""Every record on the reference device, on the CPU and in compiled code, with fixed and symbolic sizes."""

import functools

import numpy as np
import pytest

import rushlight as rl
from rushlight import primitives
from rushlight.core import expressions
from rushlight.eager.tracing import Trace
from rushlight.primitives.evaluation import run_reference
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, first_samples, leaves

# Starting a compilation costs more than a few small kernels do, so records share a program.
RECORDS_IN_A_PROGRAM = 8
TRACED = [record for record in TABLE if record.traces]


def outcome(sample, tensors):
    """The result, and the arguments too if the call may have changed them."""
    with rl.no_grad():
        return leaves(sample.run(tensors)) + (list(tensors) if sample.mutates else [])


def on_device(sample, device):
    rl.manual_seed(0)
    return outcome(sample, sample.tensors(device))


def size_names(tensor, prefix=""):
    """Equal sizes share a symbol, as they do in a model. A 0 or a 1 is there for what it is."""
    return {axis: f"{prefix}size{size}" for axis, size in enumerate(tensor.shape) if size > 1}


@functools.cache
def compiled_samples(record):
    """Generated code has no complex or storage-only dtypes: the host would run such a call's definition."""

    def is_generated(sample):
        tensors = sample.tensors() + on_device(sample, "cpu")
        kinds = [tensor.dtype for tensor in tensors if isinstance(tensor, rl.Tensor)]
        return not any(kind.is_complex or kind.bits < (16 if kind.is_floating_point else 8) for kind in kinds)

    return [sample for sample in first_samples(record, record.calls) if record.host or is_generated(sample)]


def compile_together(records):
    """Each record's outcomes, from one program. Its first call has symbolic sizes."""
    chosen = [sample for record in records for sample in compiled_samples(record)]
    tensors = [sample.tensors() for sample in chosen]
    names = [
        size_names(tensor, f"sample{number}_")
        if sample.record.symbolic and sample.call is sample.record.calls[0]
        else None
        for number, sample in enumerate(chosen)
        for tensor in tensors[number]
    ]

    def program(*given):
        remaining = iter(given)
        return [outcome(sample, [next(remaining) for _ in sample.arrays]) for sample in chosen]

    rl.manual_seed(0)
    compiled = rl.compile(program, dynamic_shapes=names, strict=not any(record.host for record in records))
    results = compiled(*leaves(tensors))
    return {
        record: [result for sample, result in zip(chosen, results) if sample.record is record]
        for record in records
    }


@functools.cache
def shared_program(records):
    try:
        return compile_together(records)
    except Exception:
        return {}  # Each record is then compiled alone, and the one at fault fails.


def compiled_outcomes(record):
    if record.host or record.random:
        return compile_together([record])[record]
    peers = [each for each in TRACED if each.family == record.family and not (each.host or each.random)]
    start = peers.index(record) // RECORDS_IN_A_PROGRAM * RECORDS_IN_A_PROGRAM
    shared = shared_program(tuple(peers[start : start + RECORDS_IN_A_PROGRAM]))
    return (shared or compile_together([record]))[record]


@pytest.mark.parametrize("record", TABLE, ids=repr)
def test_cpu(record):
    check_each(
        lambda sample: sample.assert_same(on_device(sample, "cpu"), on_device(sample, "reference")),
        first_samples(record, record.calls),
    )


@pytest.mark.parametrize("record", TRACED, ids=repr)
def test_compiled(record):
    chosen, actual = compiled_samples(record), iter(compiled_outcomes(record))
    rl.manual_seed(0)
    expected = iter([outcome(sample, sample.tensors("reference")) for sample in chosen])
    check_each(lambda sample: sample.assert_same(next(actual), next(expected)), chosen)


def check_other_sizes(sample):
    """A graph traced at one size is right at another, unless one of its guards says that it is not."""
    larger = sample.with_arrays(
        [
            np.resize(array, [2 * size if size > 1 else size for size in array.shape])
            for array in sample.arrays
        ]
    )
    trace = Trace()
    with trace.active():
        inputs = [trace.add_input(tensor, size_names(tensor)) for tensor in sample.tensors()]
        traced = outcome(sample, [tensor.clone() for tensor in inputs])
        graph = trace.finish([leaf for leaf in traced if isinstance(leaf, rl.Tensor)])
    try:
        expected = [leaf for leaf in on_device(larger, "reference") if isinstance(leaf, rl.Tensor)]
    except (RuntimeError, ValueError, IndexError):
        return  # The call's other arguments fit only the sizes that it was written for.
    values = dict(
        zip((*graph.inputs, *graph.weights), (*larger.arrays, *(w.numpy() for w in trace.captured)))
    )
    bindings = {}
    for node in graph.inputs:
        for declared, size in zip(node.shape, values[node].shape):
            bindings |= dict.fromkeys(expressions.symbols_of(declared), size)
            if expressions.evaluate(declared, bindings) != size:
                return  # The size was fixed, which is a guard too.

    def guards_hold():
        ready = [
            guard
            for guard in graph.guards
            if set(expressions.symbols_of(guard.difference)) <= bindings.keys()
        ]
        return all(guard.holds(bindings) for guard in ready)

    for node in graph.nodes:
        if not guards_hold():
            return
        operands = [values[operand] for operand in node.operands]
        values[node] = run_reference(node.primitive, operands, node.attributes, bindings, node.origin)
        if node.primitive is primitives.read_size:
            bindings[node.attributes["symbol"]] = int(values[node])
    if guards_hold():
        sample.assert_same(
            [values[node] for node in graph.outputs], expected, values=not sample.record.random
        )


@pytest.mark.parametrize("record", [record for record in TRACED if record.symbolic], ids=repr)
def test_other_sizes(record):
    check_each(check_other_sizes, first_samples(record, record.calls))
