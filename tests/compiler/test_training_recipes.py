"""Ways of training that users write. Each gives the same numbers compiled as eager."""

import copy
import gc
import sys
import tracemalloc
import types

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error:.*keeps being compiled")
RECIPES = []


def recipe(function):
    """A recipe takes `compile`, or a stand-in that does nothing, and yields the values to compare."""
    RECIPES.append(function)
    return function


def network(*middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, 2))


def batches(count, size=5):
    return [rl.randn(size, 3) for _ in range(count)]


def step_of(model, optimizer, **options):
    def step(x):
        optimizer.zero_grad(**options)
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


@recipe
def momentum_and_gradients_kept_as_zeros(compile):
    model = network()
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = compile(step_of(model, optimizer, set_to_none=False))
    for x in batches(12):
        yield step(x), model.state_dict(), [p.grad for p in model.parameters()]


@recipe
def a_setting_that_leaves_zero(compile):
    model = network()
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1)
    step = compile(step_of(model, optimizer))
    for change in ({}, {"weight_decay": 0.5}, {"momentum": 0.9}, {"nesterov": True}, {"maximize": True}):
        optimizer.param_groups[0].update(change)
        for x in batches(2):
            yield step(x), model.state_dict()


@recipe
def accumulation_with_the_update_outside(compile):
    model = network()
    optimizer = rl.optim.Adam(model.parameters(), lr=0.1)
    accumulate = compile(lambda x: model(x).square().mean().backward())
    for _ in range(6):
        for x in batches(3):
            accumulate(x)
            yield [p.grad for p in model.parameters()]
        optimizer.step()
        optimizer.zero_grad()


@recipe
def accumulation_with_the_update_under_a_flag(compile):
    model = network()
    optimizer = rl.optim.Adam(model.parameters(), lr=0.1)

    @compile
    def step(x, is_last):
        model(x).square().mean().backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()

    for number, x in enumerate(batches(18)):
        step(x, number % 3 == 2)
        yield model.state_dict(), [p.grad for p in model.parameters()]


@recipe
def a_compiled_update_after_an_eager_backward_pass(compile):
    model = network()
    optimizer = rl.optim.AdamW(model.parameters(), lr=0.1)
    update = compile(optimizer.step)
    for x in batches(12):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        update()
        yield model.state_dict()


class Lion(rl.optim.Optimizer):
    """With state that is made on first use, and that is either written to or replaced."""

    def __init__(self, params, in_place):
        super().__init__(params, {"lr": 0.01})
        self.in_place = in_place

    @rl.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state["average"] = rl.zeros_like(p)
                if self.in_place:
                    state["average"].lerp_(p.grad, 0.1)
                else:
                    state["average"] = state["average"].lerp(p.grad, 0.1)
                p.add_(state["average"].sign() + state["average"], alpha=-group["lr"])


@recipe
def an_optimiser_of_the_users(compile):
    for in_place in (True, False):
        model = network()
        optimizer = Lion(model.parameters(), in_place)
        step = compile(step_of(model, optimizer))
        for rate in (0.01, 0.1):
            optimizer.param_groups[0]["lr"] = rate
            for x in batches(6):
                yield step(x), model.state_dict(), optimizer.state_dict()["state"]


@recipe
def an_update_by_hand_through_data_and_an_average_of_the_weights(compile):
    model = network()
    average = copy.deepcopy(model)

    @compile
    def step(x):
        model.zero_grad()
        model(x).square().mean().backward()
        for p, mean in zip(model.parameters(), average.parameters()):
            p.data -= 0.1 * p.grad
            mean.data.lerp_(p.data, 0.5)

    predict = compile(average)
    for x in batches(3):
        step(x)
        yield model.state_dict(), predict(x)


@recipe
def tied_weights(compile):
    embedding, head = nn.Embedding(5, 3), nn.Linear(3, 5)
    head.weight = embedding.weight
    model = nn.Sequential(embedding, nn.Tanh(), head)
    step = compile(step_of(model, rl.optim.AdamW(model.parameters(), lr=0.1)))
    for _ in range(3):
        yield step(rl.randint(5, (4,))), model.state_dict()


@recipe
def mixed_dtypes(compile):
    body, head = nn.Linear(3, 4).to(rl.bfloat16), nn.Linear(4, 2).double()
    optimizer = rl.optim.SGD([*body.parameters(), *head.parameters()], lr=0.125)
    step = compile(step_of(lambda x: head(body(x.to(rl.bfloat16)).double()), optimizer))
    for x in batches(2):
        step(x)
        yield [
            (p.dtype is p.grad.dtype, p / 1000, p.grad / 1000) for p in optimizer.param_groups[0]["params"]
        ]


@recipe
def two_models_that_compete(compile):
    maker, judge = nn.Linear(2, 3), network(nn.BatchNorm1d(4, affine=False))
    judge[0].bias.requires_grad_(False)
    makers, judges = (rl.optim.Adam(each.parameters(), lr=0.05) for each in (maker, judge))

    @compile
    def step(real):
        fake = maker(rl.randn(5, 2))
        judges.zero_grad()
        (F.softplus(-judge(real)) + F.softplus(judge(fake.detach()))).mean().backward()
        judges.step()
        makers.zero_grad()
        (loss := F.softplus(-judge(fake)).mean() + fake.square().mean()).backward()
        makers.step()
        return loss

    for x in batches(3):
        yield step(x), maker.state_dict(), judge.state_dict()


@recipe
def hooks_that_come_and_go(compile):
    model = network()
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1)
    step = compile(step_of(model, optimizer))
    (x,) = batches(1)
    yield step(x)
    for register in (
        lambda: model[0].register_forward_hook(lambda module, inputs, output: output * 2),
        lambda: model[0].weight.register_hook(lambda grad: grad * 3),
        lambda: optimizer.register_step_post_hook(lambda *_: model[0].bias.data.mul_(0.5)),
    ):
        handle = register()
        yield step(x), model.state_dict()
        handle.remove()
        yield step(x), model.state_dict()


@recipe
def epochs_with_a_smaller_last_batch_and_evaluation(compile):
    model = network(nn.BatchNorm1d(4), nn.Dropout(0.5))
    step, predict = compile(step_of(model, rl.optim.SGD(model.parameters(), lr=0.1))), compile(model)
    for _ in range(3):
        model.train()
        for x in (*batches(2), *batches(1, size=2)):
            yield step(x)
        model.eval()
        with rl.no_grad():
            yield predict(x), model.state_dict()


@recipe
def a_layer_that_is_thawed_later(compile):
    model = network()
    model[0].requires_grad_(False)
    step = compile(step_of(model, rl.optim.Adam(model.parameters(), lr=0.1)))
    for x in batches(4):
        yield step(x), model.state_dict()
        model.requires_grad_(True)


@recipe
def a_trainer_object(compile):
    class Trainer:
        def __init__(self):
            self.model, self.weight = network(), 1.0
            self.optimizer = rl.optim.SGD(self.model.parameters(), lr=0.1)

        def step(self, x):
            self.optimizer.zero_grad()
            (self.model(x).square().mean() * self.weight).backward()
            self.optimizer.step()

    trainer = Trainer()
    step = compile(trainer.step)
    for x in batches(3):
        step(x)
        yield trainer.model.state_dict()
        trainer.weight *= 2
        trainer.optimizer = rl.optim.SGD(trainer.model.parameters(), lr=0.3)


@recipe
def a_buffer_that_is_replaced_in_forward(compile):
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", rl.zeros(4))

        def forward(self, x):
            self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
            return x - self.mean

    model = network(Centred())
    step = compile(step_of(model, rl.optim.SGD(model.parameters(), lr=0.1)))
    for x in batches(12):
        yield step(x), model.state_dict()


@recipe
def a_counter_in_a_module(compile):
    class WarmUp(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    model = network(WarmUp())
    step = compile(step_of(model, rl.optim.SGD(model.parameters(), lr=0.1)))
    for x in batches(3):
        yield step(x)


@recipe
def settings_in_a_dict_and_a_namespace(compile):
    settings = {"loss": types.SimpleNamespace(weights=[1.0]), "unread": 0}
    weighted = compile(lambda x: x * settings["loss"].weights[0])
    for x in batches(12):
        yield weighted(x)
        settings["unread"] += 1
        settings["loss"].weights[0] = settings["unread"] // 4


@recipe
def a_step_that_switches_to_training_itself(compile):
    model = nn.Dropout(0.5)
    step = compile(lambda x: model.train()(x))
    for x in batches(3):
        model.eval()
        yield step(x), model(x)


@recipe
def a_hidden_state_that_is_carried_and_reset(compile):
    class Carrying(nn.Linear):
        def forward(self, x):
            hidden = super().forward(x if self.hidden is None else x * self.hidden).tanh()
            self.hidden = hidden.detach()
            return hidden

    model = Carrying(3, 3)
    fast = compile(model)
    for _ in range(3):
        model.hidden = None
        for x in batches(4):
            fast(x).sum().backward()
            yield model.hidden, model.weight.grad


@recipe
def buffers_that_swap(compile):
    class Alternating(nn.Module):
        def forward(self, x):
            self.first, self.second = self.second, self.first
            return x * self.first

    model = Alternating()
    model.first, model.second = batches(2)
    fast = compile(model)
    for x in batches(5):
        yield fast(x)


def copies(value):
    tensors = []
    rl.tensors.structures.flatten(value, tensors)
    return [tensor.detach().double().clone() for tensor in tensors]


@pytest.mark.parametrize("recipe", RECIPES)
def test_compiled_as_eager(recipe):
    def values(compile):
        rl.manual_seed(0)
        return [copies(value) for value in recipe(compile)]

    rl.testing.assert_close(values(rl.compile), values(lambda function: function), rtol=1e-3, atol=2e-5)


def test_memory_is_flat_over_a_thousand_steps():
    model = network(nn.BatchNorm1d(4), nn.Dropout(0.1))
    optimizer = rl.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = rl.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    step, x = rl.compile(step_of(model, optimizer)), rl.randn(64, 3)

    def held_after(steps):
        for _ in range(steps):
            step(x.clone())
            scheduler.step()
        gc.collect()
        return sys.getallocatedblocks(), tracemalloc.get_traced_memory()[0]

    held_after(2)
    tracemalloc.start()  # It sees NumPy's arrays, and so the arenas.
    try:
        (blocks, size), (later_blocks, later_size) = held_after(50), held_after(1000)
    finally:
        tracemalloc.stop()
    assert later_blocks - blocks < 200 and later_size - size < 16_000
    assert step.stats.compilations == 1
