"""A compiled function keeps its programs, and no tensor that eager code would have freed."""

import gc
import random
import weakref

import pytest

import rushlight as rl
from rushlight import nn


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_compiled_method_lets_its_instances_go():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(8, 8)

        @rl.compile
        def forward(self, x):
            return self.linear(x)

    weights = []
    for _ in range(4):
        model = Model()
        for _ in range(2):
            model(rl.ones(2, 8))
        assert model.forward.explain().startswith("The Python is skipped")
        weights.append(weakref.ref(model.linear.weight))
    del model
    gc.collect()
    assert [weight() for weight in weights] == [None] * 4


def test_old_gradients_are_freed_at_once(without_collector):
    model = nn.Linear(8, 8)
    optimiser = rl.optim.SGD(model.parameters(), lr=0.1)

    @rl.compile
    def step(x):
        optimiser.zero_grad()
        (model(x).sum() * random.random()).backward()
        optimiser.step()

    gradients = []
    for _ in range(12):
        step(rl.ones(2, 8))
        gradients.append(weakref.ref(model.weight.grad))
        assert sum(gradient() is not None for gradient in gradients) == 1


def test_one_result_does_not_keep_what_another_saved():
    @rl.compile
    def function(large, small):
        return (large * large).sum(), small.exp()

    for _ in range(3):
        large, small = rl.ones(100, requires_grad=True) * 1, rl.ones(3, requires_grad=True)
        loss, side = function(large, small)
        loss.backward()
        memory = weakref.ref(large._data)
        del large, loss
        gc.collect()
        assert memory() is None and side.requires_grad


def test_a_function_with_many_cuts_compiles_each_part_once():
    tensors = [rl.ones(count + 2) for count in range(70)]
    fast = rl.compile(lambda: [(x * x).sum().item() for x in tensors], dynamic=False)
    for _ in range(2):
        assert fast() == list(range(2, 72))
        assert fast.stats.compilations == 70
