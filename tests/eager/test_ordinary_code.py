"""Lines that scripts written for PyTorch commonly hold. The expected values are PyTorch's."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.jit import generic_programs
from rushlight.nn import functional


def test_device_agnostic_lines():
    assert (rl.cuda.is_available(), rl.cuda.device_count(), rl.backends.mps.is_available()) == (
        False,
        0,
        False,
    )
    state = rl.get_rng_state()
    rl.cuda.manual_seed_all(1)
    assert rl.equal(rl.get_rng_state(), state)
    x = rl.ones(1)
    assert (x.is_cpu, x.is_cuda, x.is_sparse, x.layout) == (True, False, False, rl.strided)


@pytest.mark.parametrize("name", ["zeros", "randn", "tensor", "ones_like"])
def test_factories_take_the_usual_storage_and_no_other(name):
    factory, argument = getattr(rl, name), {"tensor": [1, 2], "ones_like": rl.ones(2)}.get(name, 2)
    assert factory(argument, layout=rl.strided, pin_memory=False).shape == (2,)
    with pytest.raises(RuntimeError, match="pin_memory"):
        factory(argument, pin_memory=True)
    with pytest.raises(TypeError, match="layout"):
        factory(argument, layout="sparse")


def test_module_type_converts_integers_too():
    layer = rl.nn.BatchNorm1d(2).type(rl.DoubleTensor)
    assert {tensor.dtype for tensor in layer.state_dict().values()} == {rl.float64}
    with pytest.raises(RuntimeError, match="require grad"):
        layer.type(rl.int64)


def test_grad_takes_only_inputs():
    x = rl.tensor(3.0, requires_grad=True)
    assert rl.autograd.grad(x * x, x, only_inputs=True)[0].item() == 6
    with pytest.raises(ValueError, match="only_inputs"):
        rl.autograd.grad(x * x, x, only_inputs=False)


def test_a_gradient_penalty_can_view_the_gradient_of_a_convolution():
    x, weight = rl.ones(2, 3, 4, 4, requires_grad=True), rl.ones(5, 3, 2, 2, requires_grad=True)
    (gradient,) = rl.autograd.grad(functional.conv2d(x, weight, stride=2).sum(), x, create_graph=True)
    gradient.view(2, -1).sum().backward()
    assert weight.grad.unique().tolist() == [8]


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize(
    "function", [rl.exp, rl.relu, functional.silu, lambda x: x * rl.arange(8.0).view(8, 1, 1) + 1]
)
def test_elementwise_results_keep_the_layout_at_any_size(function, size):
    x = rl.randn(2, size, size, 8).permute(0, 3, 1, 2)
    result = function(x)
    assert result.stride() == x.stride()
    rl.testing.assert_close(result, function(x.contiguous()))


def test_an_earlier_view_follows_a_base_that_is_transposed_in_place():
    base, weight = rl.tensor([[1.0, 2.0], [3.0, 4.0]]), rl.ones(2, 2, requires_grad=True)
    row = base[0]
    base.t_().mul_(weight)
    row.sum().backward()
    assert weight.grad.tolist() == [[1, 0], [2, 0]]


def test_a_view_that_is_reshaped_in_place_still_writes_its_base():
    base, weight = rl.tensor([[1.0, 2.0], [3.0, 4.0]]), rl.ones(2, 1, requires_grad=True)
    base[1].unsqueeze_(1).mul_(weight)
    base.sum().backward()
    assert weight.grad.tolist() == [[3], [4]]


def test_reshaping_in_place_differentiates():
    x = rl.ones(1, 2, requires_grad=True)
    y = x * 2
    y.squeeze_(0).backward(rl.tensor([1.0, 3.0]))
    assert (y.shape, x.grad.tolist()) == ((2,), [[2, 6]])
    with pytest.raises(RuntimeError, match="leaf"):
        x.squeeze_(0)
    with rl.no_grad():
        assert (x.squeeze_(0).shape, x.is_leaf, x.requires_grad) == ((2,), True, True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, step: functional.pad(x, (0, step)),
        lambda x, step: x.tril(step),
        lambda x, step: functional.interpolate(x, size=(90 + step, 80 + step), mode="bilinear"),
    ],
)
def test_a_setting_that_changes_in_a_loop_compiles_nothing_new(function, monkeypatch):
    x = rl.tensor(np.ones((1, 2, 100, 100), np.float32), requires_grad=True)
    function(x, 2).sum().backward()
    monkeypatch.setattr(generic_programs, "Variant", lambda *_: pytest.fail("it compiled again"))
    function(x, 3).sum().backward()


def test_the_sign_of_a_zero_attribute_survives_the_cache_of_programs():
    x = -rl.ones(200_000)
    assert [np.signbit(rl.nn.functional.leaky_relu(x, slope).numpy()[0]) for slope in (0.0, -0.0)] == [
        True,
        False,
    ]
