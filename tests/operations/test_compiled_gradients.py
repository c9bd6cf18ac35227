"""Every differentiable record's gradient in compiled code.

The eager gradients of these very samples are checked against central differences, so here they serve as
the expected values, at a tolerance far tighter than differences allow.
"""

import functools

import numpy as np
import pytest

import rushlight as rl
from tests.operations.batches import assert_one_program, batches, computed, result_in_batch
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, leaves, size_names
from tests.operations.test_eager_operations import differentiable_samples, differentiated


@functools.cache
def cases_of(record):
    """Each sample, with its function of the differentiable inputs and their values."""
    return [(sample, *differentiated(sample, sample.function())) for sample in differentiable_samples(record)]


RECORDS = [record for record in TABLE if record.traces and cases_of(record)]
BATCHES = batches(RECORDS)


def pull_back(outputs, inputs, seeds):
    """Each output is weighted at random, so that an error in any entry of the Jacobian shows."""
    pairs = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if output.requires_grad]
    found = (
        rl.autograd.grad([y for y, _ in pairs], inputs, [s for _, s in pairs], allow_unused=True)
        if pairs
        else []
    )
    found = found or [None] * len(inputs)
    return [rl.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, found)]


def gradients_of(records, way):
    """By record, the gradients of each sample. The first sample of a record has symbolic sizes."""
    cases = [case for record in records for case in cases_of(record)]
    inputs = [[rl.tensor(array, requires_grad=True) for array in arrays] for _, _, arrays in cases]
    names = [
        size_names(x, f"sample{number}_")
        if sample.record.symbolic and sample is cases_of(sample.record)[0][0]
        else None
        for number, (sample, _, _) in enumerate(cases)
        for x in inputs[number]
    ]

    calls = [(function, len(arrays)) for _, function, arrays in cases]

    def forward(*given):
        outputs = []
        for function, count in calls:
            outputs += function(*[x.clone() for x in given[:count]])
            given = given[count:]
        return outputs

    flat, generator = leaves(inputs), np.random.default_rng(0)
    rl.manual_seed(0)
    seeds = [rl.tensor(generator.uniform(0.5, 1.5, tuple(y.shape))) for y in forward(*flat)]

    def both_passes(*given):
        return computed(pull_back(forward(*given[: len(flat)]), given[: len(flat)], given[len(flat) :]))

    rl.manual_seed(0)
    if way == "called":
        compiled = rl.compile(forward, names)
        found = pull_back(compiled(*flat), flat, seeds)
        assert compiled.stats.compilations >= 2, "the backward pass was not compiled"
    elif way == "traced":
        compiled = rl.compile(both_passes, names, strict=not any(record.host for record in records))
        found = compiled(*flat, *seeds)
        assert_one_program(compiled)
    else:
        found = both_passes(*flat, *seeds)
    remaining = iter(found)
    return {record: [[next(remaining) for _ in case[2]] for case in cases_of(record)] for record in records}


def check(record, way):
    (batch,) = (batch for batch in BATCHES if record in batch)
    actual, expected = (iter(result_in_batch(gradients_of, batch, record, each)) for each in (way, "eager"))
    check_each(
        lambda sample: sample.assert_same(next(actual), next(expected)),
        [sample for sample, _, _ in cases_of(record)],
    )


@pytest.mark.parametrize("record", RECORDS, ids=repr)
def test_a_traced_backward_pass(record):
    check(record, "traced")


@pytest.mark.parametrize("record", [record for batch in BATCHES[::6] for record in batch], ids=repr)
def test_a_compiled_function_called_with_gradients_on(record):
    check(record, "called")
