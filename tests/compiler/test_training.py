"""A compiled training step, or a compiled model under an eager one, does what eager code does."""

import copy

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn

SMOOTHING = 0.0


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
        )
        self.dropout = nn.Dropout(0.25)
        self.head = nn.Linear(64, 3)
        self.temperature = 1.0

    def forward(self, x):
        return self.head(self.dropout(self.features(x))) / self.temperature


class Run:
    """One model with its optimiser, from fixed seeds. `compiled` says what part goes through the compiler."""

    def __init__(self, compiled):
        rl.manual_seed(0)
        self.model = Network()
        self.optimizer = rl.optim.AdamW(self.model.parameters(), lr=0.01)
        self.data = np.random.default_rng(0)
        self.random_state = rl.get_rng_state()
        forward = rl.compile(self.model, strict=True) if compiled == "model" else self.model

        def step(x, targets):
            self.optimizer.zero_grad()
            loss = nn.functional.cross_entropy(forward(x), targets, label_smoothing=SMOOTHING)
            loss.backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
            self.optimizer.step()
            return loss

        self.step = rl.compile(step, strict=True) if compiled == "step" else step
        self.compiled = self.step if compiled == "step" else forward

    def advance(self, batch=6):
        rl.set_rng_state(self.random_state)
        x, targets = (
            self.data.standard_normal((batch, 2, 4, 4), np.float32),
            self.data.integers(3, size=batch),
        )
        loss = self.step(rl.from_numpy(x), rl.from_numpy(targets))
        self.random_state = rl.get_rng_state()
        return loss


def agree(runs, steps=2, **options):
    for _ in range(steps):
        rl.testing.assert_close(*(run.advance(**options).detach() for run in runs), rtol=1e-4, atol=1e-5)
    rl.testing.assert_close(*(run.model.state_dict() for run in runs), rtol=1e-3, atol=1e-5)
    rl.testing.assert_close(*([p.grad for p in run.model.parameters()] for run in runs), rtol=1e-3, atol=1e-5)


def set_learning_rate(run):
    run.optimizer.param_groups[0]["lr"] = 0.05


def load_other_weights(run):
    run.model.load_state_dict({name: value * 2 for name, value in run.model.state_dict().items()})


def reload_the_optimizer(run):
    run.optimizer.load_state_dict(copy.deepcopy(run.optimizer.state_dict()))


def replace_a_parameter(run):
    run.model.head.bias = nn.Parameter(rl.ones(3))
    run.optimizer.add_param_group({"params": [run.model.head.bias]})


@pytest.mark.parametrize("compiled", ["step", "model"])
@pytest.mark.filterwarnings("ignore:.*keeps being compiled")
def test_what_users_change_between_steps_is_seen(compiled, monkeypatch):
    runs = Run(compiled), Run(None)
    agree(runs)
    compilations = runs[0].compiled.stats.compilations
    assert compilations == (1 if compiled == "step" else 2)
    for change in (set_learning_rate, load_other_weights):
        for run in runs:
            change(run)
        agree(runs)
    assert runs[0].compiled.stats.compilations == compilations
    for change in (
        lambda run: run.model.eval(),
        lambda run: run.model.train(),
        lambda run: setattr(run.model, "temperature", 3.0),
        lambda run: run.model.features[0].weight.requires_grad_(False),
        reload_the_optimizer,
        replace_a_parameter,
        lambda run: monkeypatch.setitem(globals(), "SMOOTHING", 0.2),
    ):
        for run in runs:
            change(run)
        agree(runs)
    agree(runs, batch=3)


def test_a_scheduler_needs_no_new_compilation():
    runs = Run("step"), Run(None)
    schedulers = [rl.optim.lr_scheduler.OneCycleLR(run.optimizer, 0.05, total_steps=8) for run in runs]
    for _ in range(5):
        agree(runs, steps=1)
        for scheduler in schedulers:
            scheduler.step()
    assert runs[0].step.stats.compilations == 1
    assert "The Python is skipped" in runs[0].step.explain()
    loss = runs[0].advance()
    assert loss.numpy() == loss.item()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_resumed_run_matches_an_unbroken_one_bit_for_bit(tmp_path):
    unbroken, resumed = Run("step"), Run("step")
    for _ in range(3):
        unbroken.advance()
    parts = {"model": unbroken.model.state_dict(), "optimizer": unbroken.optimizer.state_dict()}
    rl.save({**parts, "random": unbroken.random_state}, tmp_path / "checkpoint")
    saved = rl.load(tmp_path / "checkpoint")
    resumed.model.load_state_dict(saved["model"])
    resumed.optimizer.load_state_dict(saved["optimizer"])
    resumed.random_state, resumed.data = saved["random"], copy.deepcopy(unbroken.data)
    for _ in range(3):
        assert unbroken.advance().item() == resumed.advance().item()
    rl.testing.assert_close(unbroken.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)


def test_a_compiled_function_is_differentiable_at_every_size():
    weight = rl.tensor([2.0, 3.0], requires_grad=True)
    fast = rl.compile(lambda x, y: ((x * weight).sum(1), x * y, x > 0), [{0: "n"}, {0: "n"}])
    for count in (1, 4):
        x, weight.grad = rl.full((count, 2), 5.0, requires_grad=True), None
        total, square, signs = fast(x, x)
        (total.sum() + square.sum()).backward()
        assert x.grad.tolist() == [[12, 13]] * count and weight.grad.tolist() == [5 * count] * 2
        assert not signs.requires_grad
    assert fast.stats.compilations == 2
    with rl.no_grad():
        assert not fast(x, x)[0].requires_grad


def test_changing_an_input_before_the_backward_pass_is_an_error():
    x, weight = rl.ones(2), rl.ones(2, requires_grad=True)
    loss = rl.compile(lambda x: (x * weight).sum())(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_cond_and_while_loop():
    def halve(x):
        x = rl.cond(x.sum() > 0, lambda x: x, lambda x: -x, [x])
        return rl.while_loop(lambda x, n: x.max() > 1, lambda x, n: (x / 2, n + 1), (x, rl.tensor(0)))

    fast = rl.compile(halve, strict=True)
    for values, expected in [
        ([8.0, 2.0], ([1, 0.25], 3)),
        ([-2.0, 0.0], ([1, 0], 1)),
        ([0.5, 0.0], ([0.5, 0], 0)),
    ]:
        for function in (halve, fast):
            assert tuple(result.tolist() for result in function(rl.tensor(values))) == expected
    assert fast.stats.compilations == 1


def test_a_function_that_keeps_recompiling_says_why():
    count = 0
    fast = rl.compile(lambda x: sum([x] * count, x))
    with pytest.warns(RuntimeWarning, match="count changed from 7 to 8"):
        for count in range(1, 9):
            assert fast(rl.ones(())).item() == count + 1


def test_a_convolution_of_a_constant_by_changing_weights():
    x = rl.ones(1, 2, 4, 2)
    assert rl.compile(lambda w: rl.conv2d(x, w, groups=2))(rl.ones(4, 1, 2, 1)).unique().tolist() == [2]


def test_a_compiled_method_sees_its_own_module():
    class Scale(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        @rl.compile
        def forward(self, x):
            return x * self.factor

    double, triple = Scale(2), Scale(3)
    assert [module(rl.ones(())).item() for module in (double, triple)] == [2, 3]
    double.factor = 5
    assert double(rl.ones(())).item() == 5


def test_a_compiled_child_still_belongs_to_its_parent():
    parent = nn.Module()
    parent.layer = fast = rl.compile(nn.Linear(2, 3))
    assert parent.layer is fast and list(parent.state_dict()) == ["layer.weight", "layer.bias"]
    parent.layer(rl.ones(4, 2)).sum().backward()
    assert [parameter.grad.unique().tolist() for parameter in parent.parameters()] == [[4], [4]]
    parent.layer = nn.ReLU()
    assert isinstance(parent.layer, nn.ReLU) and not parent.state_dict()


def test_an_activation_stores_its_result_and_its_slope():
    weights = [rl.randn(shape, requires_grad=True) for shape in ((24, 40), (40, 24))]

    def gradients(x):
        return rl.autograd.grad((rl.nn.functional.gelu(x @ weights[0]) @ weights[1]).sin().sum(), weights)

    fast, x = rl.compile(gradients), rl.randn(32, 24) / 8
    rl.testing.assert_close(fast(x), gradients(x), rtol=1e-3, atol=1e-3)
    (forward,) = (line for line in fast.explain().splitlines() if "erf" in line)
    assert "exp" in forward
    assert forward.count("float32[32, 40]") == 2


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_weights_gradient_reads_computed_activations_where_they_lie(is_transposed, generated):
    grad, x = rl.randn(300, 20), rl.randn((136, 300) if is_transposed else (300, 136))
    fast = rl.compile(lambda grad, x: grad.T @ (x.T if is_transposed else x).relu())
    expected = grad.numpy().T.astype(np.float64) @ (x.T if is_transposed else x).numpy().clip(0)
    np.testing.assert_allclose(fast(grad, x).numpy(), expected, atol=1e-4)
    assert "UnpackedProductNest" in generated
