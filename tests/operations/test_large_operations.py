"""A sample of the records by the path that large tensors take: each step is a size-generic compiled program.

Compiling them all takes minutes: set RUSHLIGHT_TEST_EVERY=1 for that.
"""

import os

import pytest

import rushlight as rl
from rushlight.runtime.executable import Executable
from rushlight.tensors import acceleration
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, first_samples, leaves

SAMPLED = TABLE[:: int(os.environ.get("RUSHLIGHT_TEST_EVERY", "12"))]


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    run = acceleration.run
    monkeypatch.setattr(acceleration, "LARGE", 0)
    monkeypatch.setattr(
        acceleration,
        "run",
        lambda function, tensors, attributes, large=0, *rest: run(function, tensors, attributes, 0, *rest),
    )


def outcome(sample, device):
    """The results, the arguments afterwards, and their gradients."""
    rl.manual_seed(0)
    tensors = sample.tensors(device)
    differentiates = sample.record.differentiable and not sample.mutates
    tracked = [
        tensor.requires_grad_()
        for tensor, spec in zip(tensors, sample.specs)
        if differentiates and spec.differentiable and tensor.dtype.is_floating_point
    ]
    results = leaves(sample.run(tensors))
    for result in results:
        if tracked and isinstance(result, rl.Tensor) and result.requires_grad:
            result.backward(result.detach().cos(), retain_graph=True)
    return [*results, *tensors, *(tensor.grad for tensor in tracked)]


def test_small_tensors_reach_generated_code_here(monkeypatch):
    calls, run = [], Executable.run
    monkeypatch.setattr(Executable, "run", lambda *arguments: calls.append(0) or run(*arguments))
    x = rl.ones(2, 3)
    for operation in rl.exp, rl.sum, lambda x: x @ x.T:
        calls.clear()
        operation(x)
        assert calls


@pytest.mark.parametrize("record", SAMPLED, ids=repr)
def test_values_and_gradients(record):
    check_each(
        lambda sample: sample.assert_same(outcome(sample, "cpu"), outcome(sample, "reference"), slack=4),
        first_samples(record, record.calls),
    )


@pytest.mark.parametrize("record", [record for record in SAMPLED if record.bad_calls], ids=repr)
def test_errors(record):
    for sample in first_samples(record, record.bad_calls):
        with pytest.raises(sample.call.error):
            sample.run(sample.tensors())
