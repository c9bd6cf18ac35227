"""Writes, between a function and its backward pass, that PyTorch allows."""

import weakref

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import nn

LABELS = rl.tensor([0, 2, 1, 2])


def sample(*shape):
    return rl.tensor(np.random.default_rng(0).uniform(0.1, 0.9, shape), requires_grad=True)


@pytest.mark.parametrize("size", [6, 40])  # The larger runs as compiled programs.
@pytest.mark.parametrize("compiled", [False, True])
def test_a_pools_result_may_be_overwritten(size, compiled):
    found = []
    for inplace in False, True:
        rl.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.ReLU(inplace)).double()
        (rl.compile(model) if compiled and inplace else model)(sample(2, 3, size, size)).sum().backward()
        found.append(model[0].weight.grad)
    rl.testing.assert_close(*found)


FUNCTIONS = {
    "result": [
        lambda x: x**0.5,
        rl.sinc,
        rl.erfinv,
        lambda x: rl.asin(x.bfloat16()),
        lambda x: F.max_pool1d(x, 2),
    ],
    "argument": [
        lambda x: 1 / x,
        F.tanhshrink,
        lambda x: F.cross_entropy(x, LABELS),
        lambda x: F.cross_entropy(x.t(), LABELS[:3]),
        lambda x: F.l1_loss(x, rl.full_like(x, 0.5)),
        lambda x: F.cosine_similarity(x, x.flip(0)),
        lambda x: F.unfold(x[None], 2),
        lambda x: F.pad(x, (-1, 2)),
        lambda x: F.scaled_dot_product_attention(x, x, x),
        lambda x: F.linear(x.view(2, 2, 3).transpose(0, 1), x.clone()),
    ],
}


@pytest.mark.parametrize(
    ("what", "function"), [(key, each) for key, many in FUNCTIONS.items() for each in many]
)
def test_the_gradient_is_that_of_the_old_values(what, function):
    x = sample(4, 3)
    argument = x.clone()
    result = function(argument)
    loss = result.sum()
    for _ in range(2):
        (result if what == "result" else argument[1:]).mul_(-3)
    (expected,) = rl.autograd.grad(function(x).sum(), x)
    rl.testing.assert_close(rl.autograd.grad(loss, x)[0], expected)


def test_a_long_lived_argument_does_not_keep_histories_alive():
    node = weakref.ref(F.cross_entropy(sample(4, 3), LABELS).grad_fn)
    assert node() is None


@pytest.mark.parametrize("form", [lambda function: function, rl.compile])
def test_a_view_without_history_cannot_cut_off_its_base(form):
    def function(x):
        base = x * 1
        with rl.no_grad():
            view = base[:1]
        view.mul_(3)
        return base

    with pytest.raises(rl.AutogradError, match="created in no_grad mode"):
        form(function)(sample(2))
