"""Operations whose gradient the user writes."""

import gc
import weakref

import pytest

import rushlight as rl
from rushlight.autograd import Function, once_differentiable


def leaf(*values):
    return rl.tensor(values, dtype=rl.float64, requires_grad=True)


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Scale(Function):
    @staticmethod
    def forward(x, weight, factor=2):
        return x * weight * factor, x > 0, x * 0, "text"

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.factor = inputs[2]
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, grad, *unused):
        assert ctx.needs_input_grad == (True, False, False)
        assert unused[1].tolist() == [0]
        return grad * ctx.saved_tensors[1] * ctx.factor, None, None


class Double(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def returning(backward):
    members = {"forward": staticmethod(lambda ctx, x: x), "backward": staticmethod(backward)}
    return type("Custom", (Function,), members).apply


def test_a_saved_output_differentiates_again():
    x = leaf(0)
    (first,) = rl.autograd.grad(Exp.apply(x * 3), x, create_graph=True)
    assert (first.item(), rl.autograd.grad(first, x)[0].item()) == (3, 9)


def test_setup_context_and_several_outputs():
    x = leaf(1)
    y, positive, zero, text = Scale.apply(x, rl.tensor([5.0]))
    assert (y.grad_fn.name(), positive.requires_grad, zero.requires_grad) == ("ScaleBackward", False, False)
    (y + y).backward()
    assert (x.grad.item(), text) == (20, "text")


@pytest.mark.parametrize("wrapper", [lambda function: function, rl.compile])
def test_mark_dirty_through_a_view(wrapper):
    def function(x):
        y = x * 1
        part = y[1:]
        assert Double.apply(part) is part
        return y.detach(), rl.autograd.grad(Exp.apply(y * 0).sum() + y.sum(), x)[0]

    assert [each.tolist() for each in wrapper(function)(leaf(1, 3))] == [[1, 6], [1, 2]]


def test_returning_the_input_leaves_its_history_alone():
    x = leaf(1)
    y = returning(lambda ctx, grad: -grad)(x)
    (y + 3 * x).backward()
    assert x.is_leaf
    assert x.grad.item() == 2


def test_a_gradient_that_backward_keeps_is_copied():
    x, kept = leaf(1), rl.ones(1, dtype=rl.float64)
    for _ in range(2):
        returning(lambda ctx, grad: kept)(x).backward()
    assert (x.grad.item(), kept.item()) == (2, 1)


def test_changed_and_freed_tensors_are_detected():
    y = Exp.apply(leaf(1))
    y.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        Exp.apply(leaf(1)).add_(1).backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [(lambda ctx, grad: (grad, grad), "expected 1, got 2"), (lambda ctx, grad: grad[:1], "invalid gradient")],
)
def test_wrong_gradients_are_refused(backward, message):
    with pytest.raises(RuntimeError, match=message):
        returning(backward)(leaf(1, 2)).sum().backward()


def test_backward_may_differentiate_a_history_that_forward_made():
    class Cube(Function):
        @staticmethod
        def forward(ctx, x):
            with rl.enable_grad():
                inner = x.detach().requires_grad_()
                result = inner**3
            ctx.save_for_backward(inner, result)
            return result.detach()

        @staticmethod
        def backward(ctx, grad):
            inner, result = ctx.saved_tensors
            result.backward(grad)
            return inner.grad

    x = leaf(2)
    Cube.apply(x).backward()
    assert x.grad.item() == 12


def test_once_differentiable():
    x = leaf(3)
    y = returning(once_differentiable(lambda ctx, grad: grad * 2))(x)
    (first,) = rl.autograd.grad(y * y, x, create_graph=True)
    assert first.item() == 12
    with pytest.raises(RuntimeError, match="twice"):
        first.backward()


def test_a_saved_output_makes_no_cycle():
    gc.disable()
    try:
        memory = weakref.ref(Exp.apply(leaf(1))._data)
        assert memory() is None
    finally:
        gc.enable()
