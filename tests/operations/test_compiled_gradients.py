"""Every differentiable record's gradient in compiled code.

The eager gradients of these very samples are checked against central differences, so here they serve as
the expected values, at a tolerance far tighter than differences allow.
"""

import functools

import numpy as np
import pytest

import rushlight as rl
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, gradient_samples, leaves
from tests.operations.test_eager_operations import differentiated
from tests.operations.test_operations_on_devices import size_names

RECORDS_IN_A_PROGRAM = 8


@functools.cache
def cases_of(record):
    """Each sample, with its function of the differentiable inputs and their values."""
    found = ((sample, differentiated(sample, sample.run)) for sample in gradient_samples(record))
    return [(sample, *pair) for sample, pair in found if pair]


RECORDS = [record for record in TABLE if record.traces and cases_of(record)]
BATCHES = [
    tuple(RECORDS[start : start + RECORDS_IN_A_PROGRAM])
    for start in range(0, len(RECORDS), RECORDS_IN_A_PROGRAM)
]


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

    def forward(*given):
        remaining = iter(given)
        return leaves([function(*[next(remaining).clone() for _ in arrays]) for _, function, arrays in cases])

    flat, generator = leaves(inputs), np.random.default_rng(0)
    rl.manual_seed(0)
    seeds = [rl.tensor(generator.uniform(0.5, 1.5, tuple(y.shape))) for y in forward(*flat)]

    def both_passes(*given):
        return pull_back(forward(*given[: len(flat)]), given[: len(flat)], given[len(flat) :])

    rl.manual_seed(0)
    if way == "called":
        found = pull_back(rl.compile(forward, names)(*flat), flat, seeds)
    else:
        strict = not any(record.host for record in records)
        found = (rl.compile(both_passes, names, strict=strict) if way == "traced" else both_passes)(
            *flat, *seeds
        )
    remaining = iter(found)
    return {record: [[next(remaining) for _ in case[2]] for case in cases_of(record)] for record in records}


@functools.cache
def shared_program(records, way):
    try:
        return gradients_of(records, way), gradients_of(records, "eager")
    except Exception:
        return None  # Each record is then compiled alone, and the one at fault fails.


def check(record, way):
    (batch,) = (batch for batch in BATCHES if record in batch)
    both = shared_program(batch, way) or (gradients_of([record], way), gradients_of([record], "eager"))
    actual, expected = (iter(found[record]) for found in both)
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
