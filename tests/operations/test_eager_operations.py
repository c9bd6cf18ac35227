"""Every record, run eagerly: its results, its other forms, its gradients and its errors."""

import functools

import numpy as np
import pytest

import rushlight as rl
from rushlight.testing import assert_gradients
from rushlight.testing.calling import array_of
from tests.operations.forms import TABLE, FormSample, forms
from tests.operations.samples import (
    check_each,
    first_samples,
    gradient_samples,
    is_floating,
    is_in_place,
    leaves,
    samples,
)


def for_records(condition=bool):
    return pytest.mark.parametrize("record", [record for record in TABLE if condition(record)], ids=repr)


def seeded(function, *args):
    rl.manual_seed(0)
    return function(*args)


def like(expected, actual):
    with np.errstate(all="ignore"):
        return np.asarray(expected).astype(actual.dtype)


def check_reference(sample):
    record, tensors = sample.record, sample.tensors()
    result = seeded(sample.run, tensors)
    outputs = [array_of(leaf) for leaf in leaves(result)]
    if is_in_place(record.name) and not record.through:
        assert result is tensors[0], "an in-place operation returns its argument"
    if not sample.mutates:
        for tensor, array in zip(tensors, sample.arrays):
            assert tensor.detach().numpy().tobytes() == array.tobytes(), "an argument was changed"
    # NumPy computes with small integers in float16.
    args, kwargs = sample.numpy_arguments(widen_integers=all(map(is_floating, outputs)))
    if record.holds:
        widened = [output.astype(np.float64) if is_floating(output) else output for output in outputs]
        assert np.all(record.holds(widened[0] if len(widened) == 1 else widened, *args, **kwargs)), outputs
    if record.reference:
        with np.errstate(all="ignore"):
            expected = record.reference(*args, **kwargs)
        expected = leaves(expected)
        assert len(outputs) == len(expected), f"there are {len(outputs)} outputs, expected {len(expected)}"
        sample.assert_same(outputs, list(map(like, expected, outputs)), values=not record.random)


@for_records()
@pytest.mark.filterwarnings("error::RuntimeWarning:rushlight")
def test_reference(record):
    assert record.reference or record.random or record.uninitialised or record.holds, "nothing is checked"
    assert len(first_samples(record, record.calls)) == len(record.calls) > 0, "a call fits none of the dtypes"
    check_each(check_reference, samples(record))


def check_form(case):
    tensors = case.sample.tensors()
    result, expected = seeded(case.form.run, case.sample, tensors), case.result
    if case.form.in_place:
        assert result is tensors[0], "an in-place form returns its argument"
        expected = expected.to(result.dtype)
    case.sample.assert_same(result, expected)


def form_samples(record, chosen):
    results = [(sample, seeded(sample.run, sample.tensors())) for sample in chosen]
    return [FormSample(form, *pair) for form in forms(record) for pair in results if form.takes(*pair)]


@for_records(forms)
def test_forms(record):
    cases = form_samples(record, first_samples(record, record.calls))
    check_each(check_form, cases)
    untested = {form.name for form in forms(record)} - {case.form.name for case in cases}
    assert not untested, f"no call of the record fits {sorted(untested)}"


def check_layout(sample):
    strided = [rl.from_numpy(np.stack([array.T, array.T], -1)[..., 0].T) for array in sample.arrays]
    contiguous = sample.tensors()
    sample.assert_same([seeded(sample.run, strided), strided], [seeded(sample.run, contiguous), contiguous])


@for_records(lambda record: not record.contiguous)
def test_layouts(record):
    check_each(check_layout, first_samples(record, record.calls))


def differentiated(sample, run):
    """`run` as a function of the sample's differentiable tensors alone, and their values."""
    varied = [
        position
        for position, (spec, array) in enumerate(zip(sample.specs, sample.arrays))
        if spec.differentiable and array.dtype == np.float64
    ]

    given = sample.tensors()

    def function(*inputs):
        tensors = [tensor.clone() for tensor in given]
        for position, tensor in zip(varied, inputs):
            tensors[position] = tensor
        # A narrower result is too coarse for differences. PyTorch judges its gradient.
        return [leaf for leaf in leaves(run(tensors)) if getattr(leaf, "dtype", None) is rl.float64]

    inputs = [sample.arrays[position] for position in varied]
    return (function, inputs) if inputs and function(*map(rl.tensor, inputs)) else None


@functools.cache
def differentiable_samples(record):
    return [sample for sample in gradient_samples(record) if differentiated(sample, sample.run)]


def check_gradients(sample, run=None):
    function, inputs = differentiated(sample, run or sample.run)
    rl.manual_seed(0)
    tolerance = sample.record.tolerance
    assert_gradients(function, inputs, rtol=1e-5 * tolerance, atol=1e-6 * tolerance)


@for_records(differentiable_samples)
def test_gradients(record):
    chosen = differentiable_samples(record)
    check_each(check_gradients, chosen)
    first_in_place = {case.form: case for case in form_samples(record, chosen)[::-1] if case.form.in_place}
    check_each(
        lambda case: check_gradients(case.sample, lambda tensors: case.form.run(case.sample, tensors)),
        first_in_place.values(),
    )


def check_second_order(sample):
    function, inputs = differentiated(sample, sample.run)

    def gradients(*tensors):
        # Squared, so that the gradient which flows back depends on the inputs too.
        total = sum((output * output).sum() for output in function(*tensors)) + tensors[0].sum()
        return rl.autograd.grad(total, tensors, create_graph=True, allow_unused=True)

    assert_gradients(gradients, inputs, rtol=1e-4, atol=1e-4)


@for_records(differentiable_samples)
def test_second_order_gradients(record):
    check_each(check_second_order, differentiable_samples(record)[:1])


def check_error(sample):
    try:
        sample.run(sample.tensors())
    except sample.call.error as error:
        assert str(error), "the error has no message"
    else:
        raise AssertionError(f"no {sample.call.error.__name__} was raised")


@for_records(lambda record: record.bad_calls)
def test_errors(record):
    check_each(check_error, first_samples(record, record.bad_calls))
