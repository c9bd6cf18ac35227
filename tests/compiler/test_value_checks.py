"""What eager code refuses for its values, compiled code refuses with the same error."""

import numpy as np
import pytest

import rushlight as rl
import rushlight.nn.functional as F

NAN, INF = float("nan"), float("inf")


def gradient_alone(loss):
    def function(target):
        logits = rl.zeros(len(target), 3).requires_grad_()
        return rl.autograd.grad(loss(logits, target), logits)[0]

    return function


def halves(like):
    return rl.full_like(like, 0.5)


#: The function, a good value, bad values, and the error.
CASES = {
    "multinomial": (lambda x: rl.multinomial(x, 1), 0.5, [NAN, INF, -1], ValueError),
    "multinomial again": (lambda x: rl.multinomial(x, 2, True), 0.5, [NAN, INF, -1], ValueError),
    "bernoulli": (rl.bernoulli, 1.0, [NAN, 1.5, -0.5], ValueError),
    "bernoulli_": (lambda x: rl.empty_like(x).bernoulli_(x), 0.0, [NAN, 1.5], ValueError),
    "normal": (lambda x: rl.normal(halves(x), x), 0.0, [NAN, -1], ValueError),
    "input": (lambda x: F.binary_cross_entropy(x, halves(x)), 1.0, [NAN, 1.5, -0.5], RuntimeError),
    "target": (lambda x: F.binary_cross_entropy(halves(x), x), 1.0, [NAN, 1.5], RuntimeError),
    "quantile": (lambda x: rl.quantile(rl.arange(5.0), x), 0.5, [NAN, 1.1, -0.1], RuntimeError),
    "one_hot": (lambda x: F.one_hot(x, 3)[0], 2, [3, -1], IndexError),
    "nll_loss": (gradient_alone(F.nll_loss), -100, [3, -1], IndexError),
    "cross_entropy": (gradient_alone(F.cross_entropy), 2, [3, -1], IndexError),
}


def ending_in(good, last, length=19):
    return rl.tensor([good] * (length - 1) + [last])


@pytest.fixture(params=["while recording", "in generated code"])
def either_check(request):
    if request.param == "in generated code":
        request.getfixturevalue("no_early_checks")
    return request.param


@pytest.mark.parametrize("is_used", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_both_refuse_alike(name, is_used, either_check):
    operation, good, bad_values, error = CASES[name]

    def function(x):
        result = operation(x)
        return result if is_used else x + 1

    compiled = rl.compile(function, strict=name != "quantile")
    for bad in bad_values:
        compiled(ending_in(good, good))
        with pytest.raises(error) as eager:
            function(ending_in(good, bad))
        with pytest.raises(type(eager.value)) as caught:
            compiled(ending_in(good, bad))
        message = str(caught.value)
        if either_check == "in generated code":
            message = message.splitlines()[0]  # The next says which line of Python it came from.
        assert message == str(eager.value)


def test_a_row_of_zeros_has_nothing_to_draw(either_check):
    with pytest.raises(ValueError, match="one above 0 in each row"):
        rl.compile(lambda x: rl.multinomial(x, 1))(rl.tensor([[1.0, 0.0], [0.0, 0.0]]))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (300, 500)])
def test_any_shape(shape, either_check):
    for function in rl.bernoulli, rl.compile(rl.bernoulli):
        assert function(rl.ones(shape)).all()
        if 0 not in shape:
            with pytest.raises(ValueError, match="between 0 and 1"):
                function(rl.full(shape, 2.0))


def test_a_weight_is_checked_when_it_changes(either_check):
    chances = rl.full((4,), 0.5)
    compiled = rl.compile(lambda x: x * rl.bernoulli(chances))
    compiled(rl.ones(4))
    chances[2] = 7
    with pytest.raises(ValueError, match="between 0 and 1"):
        compiled(rl.ones(4))


def test_a_refused_step_leaves_the_parameters_alone(either_check):
    layer = rl.nn.Linear(4, 3)
    optimiser, before = rl.optim.SGD(layer.parameters(), 0.1), layer.weight.detach().clone()

    @rl.compile
    def step(x, target):
        optimiser.zero_grad()
        F.cross_entropy(layer(x), target).backward()
        optimiser.step()

    with pytest.raises(IndexError, match="index 3 is out of range for an axis of size 3"):
        step(rl.ones(2, 4), rl.tensor([0, 3]))
    assert rl.equal(layer.weight, before)


def test_a_loop_checks_in_each_step_that_it_takes():
    @rl.compile
    def losses(chance, target, count):
        def body(step, chance, total):
            return step + 1, chance * 2, total + F.binary_cross_entropy(chance, target)

        return rl.while_loop(lambda step, *_: step < count, body, (rl.tensor(0), chance, rl.zeros(())))[2]

    chance, one, two = rl.tensor([0.2]), rl.ones(1), rl.full((1,), 2.0)
    assert losses(chance, one, rl.tensor(3)).item() == pytest.approx(-np.log(0.2 * 0.4 * 0.8))
    assert losses(chance, two, rl.tensor(0)).item() == 0
    with pytest.raises(RuntimeError, match="input of binary_cross_entropy"):
        losses(chance, one, rl.tensor(4))
    with pytest.raises(RuntimeError, match="target of binary_cross_entropy"):
        losses(chance, two, rl.tensor(1))
