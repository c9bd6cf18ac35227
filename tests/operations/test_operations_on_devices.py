"""Every record on the reference device, on the CPU and in compiled code."""

import functools

import pytest

import rushlight as rl
from tests.operations.batches import assert_one_program, batches, computed, result_in_batch
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, first_samples, leaves, size_names

TRACED = [record for record in TABLE if record.traces]


@functools.cache
def compiled_samples(record):
    """Generated code has no complex or storage-only dtypes: the host would run such a call's definition."""

    def is_generated(sample):
        tensors = sample.tensors() + sample.outcome("cpu")
        kinds = [tensor.dtype for tensor in tensors if isinstance(tensor, rl.Tensor)]
        return not any(kind.is_complex or kind.bits < (16 if kind.is_floating_point else 8) for kind in kinds)

    return [sample for sample in first_samples(record, record.calls) if record.host or is_generated(sample)]


def compile_together(records):
    """Return each record's outcomes, from one program. A record's first call has symbolic sizes."""
    chosen = [sample for record in records for sample in compiled_samples(record)]
    tensors = [sample.tensors() for sample in chosen]
    names = [
        size_names(tensor, f"sample{number}_")
        if sample.record.symbolic and sample.call is sample.record.calls[0]
        else None
        for number, sample in enumerate(chosen)
        for tensor in tensors[number]
    ]
    calls = [(sample.outcome_function(), len(sample.arrays)) for sample in chosen]

    def program(*given):
        outcomes = []
        for outcome, count in calls:
            outcomes.append(computed(outcome(given[:count])))
            given = given[count:]
        return outcomes

    rl.manual_seed(0)
    compiled = rl.compile(program, dynamic_shapes=names, strict=not any(record.host for record in records))
    results = compiled(*leaves(tensors))
    assert_one_program(compiled)
    return {
        record: [result for sample, result in zip(chosen, results, strict=True) if sample.record is record]
        for record in records
    }


def batch_of(record):
    if record.host or record.random:
        return (record,)
    peers = [each for each in TRACED if each.family == record.family and not (each.host or each.random)]
    return next(batch for batch in batches(peers) if record in batch)


@pytest.mark.parametrize("record", TABLE, ids=repr)
def test_cpu(record):
    check_each(
        lambda sample: sample.assert_same(sample.outcome("cpu"), sample.outcome("reference")),
        first_samples(record, record.calls),
    )


@pytest.mark.parametrize("record", TRACED, ids=repr)
def test_compiled(record):
    chosen = compiled_samples(record)
    assert chosen, "no call has dtypes that generated code can take"
    actual = iter(result_in_batch(compile_together, batch_of(record), record))
    rl.manual_seed(0)
    expected = iter([sample.outcome_function()(sample.tensors("reference")) for sample in chosen])
    check_each(lambda sample: sample.assert_same(next(actual), next(expected)), chosen)
