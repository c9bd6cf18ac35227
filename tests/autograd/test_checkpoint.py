"""Activation checkpoints give the gradients of plain code, in less memory."""

import tracemalloc

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.utils.checkpoint import checkpoint, checkpoint_sequential


def plain(function, *args, **kwargs):
    return function(*args, **kwargs)


def gradients(wrap, compiled=None):
    rl.manual_seed(0)
    layer, x = nn.Linear(4, 4), rl.randn(3, 4, requires_grad=True)
    outside = x.sin()
    outside.register_hook(lambda grad: grad * 2)

    def block(inputs, *, power):
        hidden = nn.functional.dropout(layer(inputs["x"]) * inputs["x"]).float()
        inner = wrap(lambda y: (y + outside).tanh() * rl.rand(4), hidden)
        return {
            "both": (inner**power, hidden),
            "same": inputs["x"],
            "places": hidden.argmax(),
            "power": power,
        }

    def forward(x):
        with rl.autocast("cpu"):
            result = wrap(block, {"x": x * 2}, power=2)
        return sum(y.sum() for y in (*result["both"], result["same"])) * result["power"]

    def both(x):
        forward(x).backward()

    if compiled == "forward":
        rl.compile(forward)(x).backward()
    else:
        (rl.compile(both) if compiled else both)(x)
    return x.grad, layer.weight.grad, layer.bias.grad, rl.rand(2)


@pytest.mark.parametrize("compiled", [None, "forward", "step"])
def test_gradients_draws_and_dtypes_are_those_of_plain_code(compiled):
    rl.testing.assert_close(gradients(checkpoint, compiled), gradients(plain))


def test_second_derivatives_and_arguments_without_gradients():
    weight = rl.tensor(0.5, requires_grad=True)
    result = checkpoint(lambda x: (x * weight) ** 3, rl.tensor(2.0), use_reentrant=False)
    (slope,) = rl.autograd.grad(result, weight, create_graph=True)
    assert (slope.item(), rl.autograd.grad(slope, weight)[0].item()) == (6.0, 24.0)


def test_a_compiled_function_inside_a_checkpoint():
    x = rl.linspace(0, 1, 5).requires_grad_()
    fast = rl.compile(lambda x: x.sin() * 2)
    for _ in range(3):
        rl.testing.assert_close(rl.autograd.grad(checkpoint(fast, x).sum(), x)[0], x.detach().cos() * 2)


def test_a_second_run_that_differs_is_an_error():
    x, weights, lengths = rl.ones(3, requires_grad=True), [rl.ones(3).requires_grad_() for _ in "ab"], [2, 3]
    with pytest.raises(rl.AutogradError, match="other tensors"):
        checkpoint(lambda x: x * weights.pop(), x).sum().backward()
    with pytest.raises(rl.AutogradError, match="other shapes"):
        checkpoint(lambda x: x[: lengths.pop()] * 2, x).sum().backward()
    with pytest.raises(rl.AutogradError, match="modified by an inplace"):
        checkpoint(lambda x: x.mul_(2).sin(), x * 1).sum().backward()
    with pytest.raises(rl.ArgumentError, match="cannot be cut"):
        checkpoint_sequential([rl.sin], 2, x)


def deep_model():
    rl.manual_seed(0)
    return nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(16, 16), nn.Tanh())))


def test_eager_code_keeps_only_the_arguments():
    model, x = deep_model(), rl.randn(256, 16)

    def kept_bytes(segments):
        tracemalloc.start()
        result = checkpoint_sequential(model, segments, x)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert result.requires_grad
        return size

    kept_bytes(1)
    assert kept_bytes(4) < 0.45 * kept_bytes(1)


def test_a_compiled_step_needs_a_smaller_arena():
    def train(segments):
        model, x = deep_model(), rl.randn(2048, 16)
        optimizer = rl.optim.SGD(model.parameters(), lr=0.1)

        @rl.compile(fullgraph=True)
        def step(x):
            optimizer.zero_grad()
            loss = checkpoint_sequential(model, segments, x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        for _ in range(4):
            loss = step(x)
        with pytest.raises(rl.AutogradError, match="a second time"):
            loss.backward()
        assert "is skipped" in step.explain()
        (bound,) = step._programs.all()
        return sum(bound.executable.program.code.stages[0].part_bytes), list(model.parameters())

    (whole, expected), (smaller, actual) = train(1), train(4)
    rl.testing.assert_close(actual, expected)
    assert smaller < 0.6 * whole


@pytest.mark.parametrize("is_compiled", [False, True])
def test_history_that_the_first_run_leaves_behind(is_compiled):
    def gradient(wrap, x):
        x = x.detach().requires_grad_()
        base, cache = x.sin(), []
        view = base.t()
        base.mul_(2)  # The view's history is made again when it is next used.

        def block(y):
            cache.extend([] if cache else [x.exp()])
            return (y * view * cache[0]).tanh()

        return rl.autograd.grad((wrap(block, x) + cache[0] * view).sum(), x)

    x = rl.randn(3, 3)
    actual = (rl.compile(gradient) if is_compiled else gradient)(checkpoint, x)
    rl.testing.assert_close(actual, gradient(plain, x))
