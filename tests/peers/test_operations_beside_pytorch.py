"""Every record, through the same public name in PyTorch: dtypes, shapes, values, gradients and errors."""

import numpy as np
import pytest
import torch

import rushlight as rl
from rushlight.core import dtypes
from tests.operations.forms import TABLE, names
from tests.operations.samples import check_each, first_samples, is_floating, leaves, resolve, samples

COMPARED = [record for record in TABLE if not record.differs]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def to_torch(array):
    """By way of the bytes, since PyTorch knows none of NumPy's added dtypes."""
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape).clone()


def from_torch(value):
    if isinstance(value, torch.dtype):
        return getattr(rl, str(value).removeprefix("torch."))
    if not isinstance(value, torch.Tensor):
        return value
    dtype = dtypes.named(str(value.dtype).removeprefix("torch.")).numpy
    flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().reshape(-1))
    return flat.view(torch.uint8).numpy().view(dtype).reshape(value.shape)


def lacks_kernel(error):
    return "not implemented for" in str(error)


def check_values(sample):
    theirs, ours = list(map(to_torch, sample.arrays)), sample.tensors()
    try:
        expected = sample.run(theirs, torch)
    except RuntimeError as error:
        if lacks_kernel(error) and sample.dtype != sample.record.dtypes[0]:
            return  # The NumPy reference alone judges a dtype that PyTorch has no CPU code for.
        raise AssertionError(f"PyTorch refuses it: {error}") from error
    actual = sample.run(ours)
    assert getattr(actual, "_fields", None) == getattr(expected, "__match_args__", None), (
        "the field names differ"
    )
    # Each side may be a rounding away from the exact result.
    sample.assert_same(
        [actual, ours],
        [*map(from_torch, leaves([expected, theirs]))],
        values=not sample.record.random,
        slack=2,
    )


@pytest.mark.parametrize("record", COMPARED, ids=repr)
def test_values(record):
    check_each(check_values, samples(record))


def check_sharing(sample):
    """Whether a result is a view decides what a later write to it does."""
    theirs, ours = list(map(to_torch, sample.arrays)), sample.tensors()
    storages = {tensor.untyped_storage().data_ptr() for tensor in theirs}
    for expected, actual in zip(leaves(sample.run(theirs, torch)), leaves(sample.run(ours))):
        if isinstance(expected, torch.Tensor) and expected.numel():
            shares = any(np.shares_memory(actual.numpy(), tensor.numpy()) for tensor in ours)
            assert shares == (expected.untyped_storage().data_ptr() in storages)


@pytest.mark.parametrize("record", COMPARED, ids=repr)
def test_views_and_copies(record):
    check_each(check_sharing, first_samples(record, record.calls))


def gradients(library, sample, tensors, varied, overwritten=None):
    """`overwritten` is the place, among the arguments and then the results, of one to change first."""
    inputs = [tensors[position].requires_grad_() for position in varied]
    arguments = [tensor.clone() for tensor in tensors]
    outputs = [leaf for leaf in leaves(sample.run(arguments, library)) if isinstance(leaf, library.Tensor)]
    generator = np.random.default_rng(0)
    terms = [
        (output * library.from_numpy(generator.uniform(0.5, 1.5, tuple(output.shape)))).sum()
        for output in outputs
        if output.dtype.is_floating_point
    ]
    total = sum(terms, library.zeros(()))
    if overwritten is not None:
        [*arguments, *outputs][overwritten].detach().zero_()
    found = (
        library.autograd.grad(total, inputs, allow_unused=True)
        if total.requires_grad
        else [None] * len(inputs)
    )
    return [library.zeros_like(tensor) if each is None else each for tensor, each in zip(inputs, found)]


def check_gradients(sample):
    """Exact values count here, unlike in differences: at a tie or a kink PyTorch's choice is the rule."""
    floating = [position for position, array in enumerate(sample.arrays) if is_floating(array)]
    marked = [position for position in floating if sample.specs[position].differentiable]
    exact = [
        position
        for position in floating
        if sample.specs[position].data is not None and position not in marked
    ]
    if exact and all(np.isfinite(sample.arrays[position]).all() for position in floating):
        try:
            expected = gradients(torch, sample, list(map(to_torch, sample.arrays)), marked + exact)
        except RuntimeError:
            expected = None  # Not every argument has a derivative.
        if expected is not None and all(each.isfinite().all() for each in expected):
            marked += exact
    if marked:
        expected = gradients(torch, sample, list(map(to_torch, sample.arrays)), marked)
        actual = gradients(rl, sample, sample.tensors(), marked)
        narrow = any(
            getattr(leaf, "dtype", None) is rl.float32 for leaf in leaves(sample.run(sample.tensors()))
        )
        sample.assert_same(actual, list(map(from_torch, expected)), slack=1e5 if narrow else 10)


def differentiable_dtypes(record):
    return [dtype for dtype in ("float64", "float32") if dtype in record.dtypes][:1]


@pytest.mark.parametrize(
    "record",
    [
        record
        for record in COMPARED
        if record.differentiable and not record.random and differentiable_dtypes(record)
    ],
    ids=repr,
)
def test_gradients(record):
    check_each(check_gradients, samples(record, differentiable_dtypes(record)))


def check_writes_before_backward(sample):
    """Whatever PyTorch lets a program overwrite before the backward pass, so do we."""

    def theirs(varied, place=None):
        return gradients(torch, sample, list(map(to_torch, sample.arrays)), varied, place)

    def ours(varied, place=None):
        rl.manual_seed(0)
        return gradients(rl, sample, sample.tensors(), varied, place)

    marked = [
        n for n, array in enumerate(sample.arrays) if is_floating(array) and sample.specs[n].differentiable
    ]
    for varied in {tuple(marked), *zip(marked)} - {()}:
        for place in range(len(sample.arrays) + 3):
            try:
                torch.manual_seed(0)
                changed = theirs(varied, place)
                torch.manual_seed(0)
                # It misses some writes, as to the operands of `kron`, and is then wrong.
                torch.testing.assert_close(changed, theirs(varied), equal_nan=True)
            except (RuntimeError, IndexError, AssertionError):
                continue
            sample.assert_same(ours(varied, place), ours(varied))


@pytest.mark.parametrize("record", [record for record in COMPARED if record.differentiable], ids=repr)
def test_writes_before_backward(record):
    tried = [dtype for dtype in ("float32", "bfloat16") if dtype in record.dtypes]
    check_each(check_writes_before_backward, samples(record, tried) if tried else [])


def check_error(sample):
    try:
        sample.run(list(map(to_torch, sample.arrays)), torch)
    except sample.call.error:
        return
    raise AssertionError(f"PyTorch raises no {sample.call.error.__name__}")


@pytest.mark.parametrize("record", [record for record in COMPARED if record.bad_calls], ids=repr)
def test_errors(record):
    check_each(check_error, first_samples(record, record.bad_calls))


def test_every_name_is_one_of_pytorch():
    assert [name for record in COMPARED for name in names(record) if resolve(torch, name) is None] == []
