"""Calling `compile(f)` has the effect of calling `f`. The expected values are worked out by hand."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import json
import random
import sys
import threading
import types

import numpy as np
import pytest
import python_programs

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error:.*keeps being compiled")
ONE = rl.ones(())


def leaf(*values):
    return rl.tensor([float(value) for value in values], requires_grad=True)


def is_skipped(fast):
    return fast.explain().startswith("The Python is skipped")


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.sweep) for first in range(10, 120, 10))]
)
def test_random_programs(first):
    counts = sum(map(python_programs.check, range(first, first + 10)), collections.Counter())
    assert counts["ran"] > 0


# Python's state


def test_writes_to_containers():
    @rl.compile
    def add(x, state, seen):
        state["h"] = state["h"] + x
        seen.append(state["h"] * 2)
        return state["h"]

    state, seen = {"h": rl.zeros(())}, []
    assert [add(ONE, state, seen).item() for _ in range(3)] == [1, 2, 3]
    assert [value.item() for value in seen] == [2, 4, 6]


@pytest.mark.parametrize("in_list", [False, True])
def test_a_key_value_cache_grows_with_few_programs(in_list):
    class Cache:
        def __init__(self):
            self.keys, self.layers = rl.zeros(0, 2), [rl.zeros(0, 2)]

        def update(self, new):
            if in_list:
                self.layers[0] = rl.cat([self.layers[0], new])
                return self.layers[0]
            self.keys = rl.cat([self.keys, new])
            return self.keys

    fast, cache = rl.compile(lambda x, cache: cache.update(x).sum()), Cache()
    assert [fast(rl.ones(1, 2), cache).item() for _ in range(20)] == list(range(2, 42, 2))
    assert fast.stats.compilations <= 2
    assert is_skipped(fast) != in_list


def test_a_position_that_python_counts_is_an_input():
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows, self.position = rl.zeros(40, 2), 0

        def forward(self, x):
            self.rows[self.position : self.position + len(x)] = x
            self.position += x.shape[0]
            return self.rows[: self.position].sum() + rl.arange(self.position).sum()

    fast = rl.compile(Cache())
    assert [fast(rl.ones(1, 2)).item() for _ in range(20)] == [2 * n + n * (n - 1) / 2 for n in range(1, 21)]
    assert fast.stats.compilations <= 3


class Settings:
    shared = 1.0

    def __init__(self):
        self.t, self.table, self.array = 1.0, {"t": 1.0}, np.ones(())
        self.x, self.items = rl.ones(()), [types.SimpleNamespace(t=1.0)]

    @property
    def computed(self):
        return self.t

    def __call__(self):
        return self.t


ELSEWHERE = types.ModuleType("elsewhere")
TEMPLATE = "{0.t}"
Task = enum.Enum("Task", {"FIRST": {"t": 1.0}})


def through_a_local(settings):
    inner = settings
    return inner.t


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda s: s.x, lambda s, value: setattr(s, "x", rl.tensor(value))),
        (through_a_local, lambda s, value: setattr(s, "t", value)),
        (lambda s: s.table.get("t"), lambda s, value: s.table.update(t=value)),
        (lambda s: s.computed, lambda s, value: setattr(s, "t", value)),
        (lambda s: s(), lambda s, value: setattr(s, "t", value)),
        (lambda s: s.shared, lambda s, value: setattr(Settings, "shared", value)),
        (lambda s: s.shared, lambda s, value: setattr(s, "shared", value)),
        (lambda s: getattr(s, "".join("t")), lambda s, value: setattr(s, "t", value)),
        (lambda s: float("{0.t}".format(s)), lambda s, value: setattr(s, "t", value)),  # noqa: UP030, UP032
        (lambda s: sum(item.t for item in s.items), lambda s, value: setattr(s.items[0], "t", value)),
        (lambda s: ELSEWHERE.t, lambda s, value: setattr(ELSEWHERE, "t", value)),
        (lambda s: sys.modules[__name__].ELSEWHERE.t, lambda s, value: setattr(ELSEWHERE, "t", value)),
        (lambda s: rl.tensor(s.array), lambda s, value: s.array.fill(value)),
        (lambda s: float(s.array), lambda s, value: s.array.fill(value)),
        (lambda s: Task.FIRST.value["t"], lambda s, value: Task.FIRST.value.update(t=value)),
        (lambda s: s.t, lambda s, value: setattr(s, "__dict__", {"t": value})),
        (
            lambda s: s.shared,
            lambda s, value: setattr(s, "__class__", type("", (Settings,), {"shared": value})),
        ),
        (lambda s: s.x.scale, lambda s, value: setattr(s.x, "scale", value)),
        (lambda s, get=getattr: get(s, "t"), lambda s, value: setattr(s, "t", value)),
        (lambda s: float(TEMPLATE.format(s)), lambda s, value: setattr(s, "t", value)),
    ],
)
def test_state_that_changes_is_seen(read, change):
    settings, fast = Settings(), rl.compile(lambda x, settings: x * read(settings))
    for value in (1.0, 2.0, 3.0, 1.0):
        change(settings, value)
        assert [fast(ONE, settings).item() for _ in range(2)] == [value] * 2
    assert fast.stats.compilations <= 2


def test_python_draws_at_each_call():
    batches = iter([rl.full((), float(n)) for n in range(9)])
    fast = rl.compile(lambda: (ONE * np.random.beta(1, 1), ONE * random.random(), next(batches) + 1))
    np.random.seed(0), random.seed(0)
    results = [[value.item() for value in fast()] for _ in range(9)]
    np.random.seed(0), random.seed(0)
    np.testing.assert_allclose(
        results, [[np.random.beta(1, 1), random.random(), n + 1] for n in range(9)], 1e-6
    )
    assert fast.stats.compilations <= 3


def test_values_can_be_read_printed_and_branched_on(capsys):
    @rl.compile
    def step(x):
        loss = (x * 2).sum()
        print(loss, f"{loss:.1f}", loss.item())
        return x + 1 if loss > 0 else x - 1

    assert [step(rl.tensor([value])).item() for value in (1.0, -1.0, 2.0)] == [2, -2, 3]
    assert capsys.readouterr().out.splitlines() == [
        "tensor(2.) 2.0 2.0",
        "tensor(-2.) -2.0 -2.0",
        "tensor(4.) 4.0 4.0",
    ]


def test_a_rate_set_inside_the_step():
    w = leaf(0)
    optimizer = rl.optim.SGD([w], lr=1.0)

    @rl.compile
    def step(lr):
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()

    for lr in (1.0, 10.0, 1.0):
        step(lr)
    assert (w.item(), step.stats.compilations) == (-12, 1)


def test_a_scheduler_steps_inside():
    w = leaf(0)
    optimizer = rl.optim.SGD([w], lr=8.0)
    scheduler = rl.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @rl.compile
    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()
        scheduler.step()

    for _ in range(4):
        step()
    assert (w.item(), scheduler.get_last_lr(), step.stats.compilations) == (-15, [0.5], 1)


def test_what_came_before_an_error_has_happened():
    total, seen = rl.zeros(()), []

    @rl.compile
    def fail(x):
        total.add_(x)
        seen.append(x * 2)
        raise KeyError("on purpose")

    for _ in range(2):
        with pytest.raises(KeyError, match="on purpose"):
            fail(ONE)
    assert (total.item(), [value.item() for value in seen]) == (2, [2, 2])


def test_a_patched_function_is_seen(monkeypatch):
    fast = rl.compile(nn.Sequential(nn.ReLU(), nn.Flatten(0)))
    x = rl.ones(1)
    assert [fast(x).item() for _ in range(2)] == [1, 1]
    monkeypatch.setattr(F, "relu", lambda x, *_, **__: x * 2)
    monkeypatch.setattr(rl.Tensor, "flatten", lambda x, *_: x * 3, raising=False)
    assert fast(x).item() == fast._original(x).item() != 1


def test_a_function_that_uses_threads_runs_eagerly():
    total, seen = rl.zeros(()), []

    @rl.compile
    def step():
        doubled = total.add_(1) * 2
        thread = threading.Thread(target=lambda: seen.append((total + doubled).item()))
        thread.start()
        thread.join()

    step(), step()
    assert seen == [3, 6] and "runs eagerly, because it uses other threads" in step.explain()


@pytest.mark.parametrize("has_effects", [False, True])
def test_a_bad_label_stops_the_step_where_eager_code_stops(has_effects):
    model, log = nn.Linear(1, 4), []
    optimizer, start = rl.optim.SGD(model.parameters(), lr=1), model.bias.detach().clone()

    @rl.compile
    def step(x, labels):
        optimizer.zero_grad(set_to_none=False)
        model(x).sum().backward()
        optimizer.step()
        loss = F.cross_entropy(model(x), labels)
        if has_effects:
            log.append(loss.detach())

    for label in (9, 0, 1, 1, 9, 2):
        with pytest.raises(IndexError) if label == 9 else contextlib.nullcontext():
            step(rl.ones(1, 1), rl.tensor([label]))
    rl.testing.assert_close(model.bias.detach(), start - 6)
    assert len(log) == 4 * has_effects


def test_a_computed_index_that_is_bad_names_its_line_and_loses_no_weight():
    w, table = leaf(1), rl.ones(2)

    @rl.compile
    def step(x):
        (w * table[(x @ x).long()]).sum().backward()
        w.data = w.data - w.grad

    with pytest.raises(IndexError, match=r"test_same_as_eager.py:\d+: \(w \* table"):
        step(rl.full((1, 1), 3.0))
    assert (w.item(), w.grad) == (1, None)
    step(rl.ones(1, 1))
    assert w.item() == 0


@pytest.mark.parametrize("index", [lambda x: x.long(), lambda x: (x @ x).long()])
def test_an_error_in_a_tensors_values_can_be_caught_inside(index):
    table = rl.ones(2)

    @rl.compile
    def is_valid(x):
        try:
            table[index(x)]
        except IndexError:
            return False
        return True

    assert [is_valid(rl.full((1, 1), value)) for value in (1.0, 1.0, 3.0, 0.0)] == [True, True, False, True]


def test_a_loop_whose_body_has_effects_runs_each_step():
    steps = []

    def body(x):
        steps.append(len(steps))
        return (x / 2,)

    fast = rl.compile(lambda x: rl.while_loop(lambda x: x > 1, body, [x])[0])
    assert [fast(rl.tensor(value)).item() for value in (8.0, 4.0)] == [1, 1]
    assert steps == [0, 1, 2, 3, 4]


# Gradients


def test_the_backward_pass_does_not_run_the_python_again():
    fast = rl.compile(lambda x: x * random.random())
    for _ in range(3):
        (y := fast(x := leaf(1))).backward()
        assert x.grad.item() == y.item()
    fast = rl.compile(nn.Dropout(0.5))
    for _ in range(3):
        y = fast.train()(x := leaf(*[1] * 32))
        fast.eval()
        y.sum().backward()
        assert x.grad.tolist() == y.tolist()


def test_unused_results_and_weights_get_no_gradient():
    w, unused = leaf(1, 2), leaf(3)

    @rl.compile
    def losses(x):
        error = (w - x).pow(2).mean()
        return error + w.sum(), error.sqrt() * unused

    for _ in range(3):
        w.grad = None
        losses(rl.tensor([1.0, 2.0]))[0].backward()
        assert (w.grad.tolist(), unused.grad) == ([1, 1], None)
    assert is_skipped(losses)


def test_a_gradient_goes_on_into_an_arguments_history():
    w, fast = leaf(1), rl.compile(lambda h: (h * 2).sum().backward())
    for calls in (1, 2, 3):
        fast(w * 3)
        assert w.grad.item() == 6 * calls


def test_results_and_attributes_keep_their_history():
    class Model(nn.Module):
        def forward(self, x):
            other.grad = None
            (other * x).sum().backward()
            self.aux = (w * 5).sum()
            return (w * x).sum()

    w, other, fast = leaf(1), leaf(1), rl.compile(Model())
    for _ in range(4):
        w.grad = None
        (fast(rl.tensor([2.0])) + fast.aux).backward()
        assert (w.grad.item(), other.grad.item()) == (7, 2)
    assert is_skipped(fast)


def test_one_result_is_part_of_anothers_history():
    w = leaf(3)
    fast = rl.compile(lambda x: (hidden := x * w, hidden.square().sum()))
    for _ in range(3):
        hidden, loss = fast(ONE)
        hidden.retain_grad()
        (slope,) = rl.autograd.grad(loss, w, create_graph=True)
        assert (slope.item(), rl.autograd.grad(slope, w, retain_graph=True)[0].item()) == (6, 2)
        loss.backward()
        assert hidden.grad.item() == 6


def test_a_forward_pass_saves_what_its_backward_pass_needs():
    fast = rl.compile(nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))))
    for _ in range(3):
        fast(rl.ones(4, 8)).sum().backward()
    forward, backward = fast.explain().split("\n\n")[1:]
    # One product for each weight, and one for each hidden layer's input. Recomputing would add two.
    assert (forward.count("packed_product"), backward.count("packed_product")) == (3, 5)


def test_a_module_in_eval_mode_saves_nothing_until_it_is_differentiated():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).eval()
    fast, x = rl.compile(model), rl.randn(5, 3)
    model(x).square().sum().backward()
    expected = [parameter.grad for parameter in model.parameters()]
    fast(x)
    loss = fast(x).square().sum()
    assert fast.stats.compilations == 1
    bias = model[0].bias.data
    old = bias.clone()
    bias.add_(1)  # No gradient reads it.
    rl.testing.assert_close(list(rl.autograd.grad(loss, list(model.parameters()))), expected)
    bias.copy_(old)
    for _ in range(3):
        model.zero_grad()
        fast(x).square().sum().backward()
        rl.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)


def test_an_input_may_be_overwritten_where_eager_code_allows_it():
    fast = rl.compile(lambda x: (1 / x).sum())
    for _ in range(3):
        x = (w := leaf(2)) * 1
        loss = fast(x)
        x.zero_()
        loss.backward()
        assert w.grad.item() == -0.25


# Sizes


def test_a_size_that_escapes_is_a_plain_int():
    fast = rl.compile(lambda x: (x.sum(), x.shape[0], x.shape))
    for count in (4, 3, 4, 5, 6):
        total, size, shape = fast(rl.ones(count))
        assert (total.item(), size, shape, type(size), type(shape[0])) == (count, count, (count,), int, int)
    assert fast.stats.compilations == 2 and is_skipped(fast)


@pytest.mark.parametrize("is_pure", [True, False])
def test_a_size_is_an_int(is_pure):
    def facts(n):
        return (
            isinstance(n, int),
            n >> 1,
            round(n * 0.8),
            divmod(n, 2),
            f"{n:d}",
            str(n),
            [0] * n,
            n.bit_length(),
        )

    def function(x):
        if not is_pure:
            random.random()
        return x / x.shape[0] ** 0.5, facts(x.shape[0])

    fast = rl.compile(function)
    for count in (4, 3, 5, 9, 3, 16, 25):
        scaled, found = fast(rl.ones(count))
        assert found == facts(count) and scaled[0].item() == pytest.approx(count**-0.5)
    assert fast.stats.compilations <= 3


def test_a_size_has_the_type_int():
    fast = rl.compile(lambda x: x.sum() * (1 if type(x.shape[0]) is int else -1), dynamic=True)
    assert [fast(rl.ones(count)).item() for count in (2, 3, 2)] == [2, 3, 2]
    fast = rl.compile(lambda x: (np.ones(1, "f") / x.shape[0]).dtype)
    assert [fast(rl.ones(count)) for count in (2, 3, 4)] == [np.float32] * 3


def test_a_size_may_go_anywhere_on_a_path_that_is_new():
    class Report:
        seen = 0

    @rl.compile
    def function(x, report):
        if x.shape[0] > 3:
            report.seen += x.shape[0]
            return json.dumps(x.shape)
        return x * 2

    report = Report()
    results = [function(rl.ones(count), report) for count in (2, 3, *range(4, 20))]
    assert results[2:] == [f"[{count}]" for count in range(4, 20)]
    assert (report.seen, type(report.seen)) == (sum(range(4, 20)), int)


# Memory


def test_a_fresh_tensor_is_fresh_at_each_call():
    @rl.compile
    def add(x):
        a = rl.from_numpy(np.zeros(1, "f"))
        a += x
        return a

    assert [add(ONE).item() for _ in range(3)] == [1, 1, 1]


def test_a_hook_keeps_one_usable_tensor_for_each_call():
    model, kept = nn.Sequential(nn.ReLU(), nn.Tanh()), []
    model[0].register_forward_hook(lambda module, args, output: kept.append(output))
    fast = rl.compile(model)
    for value in (1.0, -2.0, 3.0):
        fast(rl.tensor(value))
    assert [(value + 1).item() for value in kept] == [2, 1, 4]


def test_writes_through_views():
    cache = rl.zeros(3, 2)

    @rl.compile
    def write(x, i):
        cache[i].copy_(x)
        y = x * 2
        y.contiguous().view(-1)[::2] = 0
        return y, cache[:, 1]

    for row in (2, 0, 1):
        y, column = write(rl.tensor([1.0, 2.0]), rl.tensor(row))
        column[row] += row
        assert y.tolist() == [0, 4]
    assert cache.tolist() == [[1, 2], [1, 3], [1, 4]]
    assert write.stats.compilations == 1


@pytest.mark.parametrize("lend", ["from_numpy", "numpy", "dlpack", "frombuffer"])
def test_a_write_through_numpy_is_seen(lend):
    array = np.zeros((20, 16), "f")
    if lend == "numpy":
        index = rl.zeros(20, 16)
    elif lend == "frombuffer":
        index = rl.frombuffer(array.data, dtype=rl.float32).view(20, 16)
    else:
        index = rl.from_numpy(array) if lend == "from_numpy" else rl.from_dlpack(array)
    fast = rl.compile(lambda q: q @ index.T)
    for value in (1, 2, 3):
        assert fast(rl.ones(2, 16))[0, 3].item() == 16 * (value - 1)
        (index.numpy() if lend == "numpy" else array)[3] = value


def test_an_array_that_only_a_tensor_holds_is_packed():
    weight = rl.from_numpy(np.ones((64, 64), "f"))
    fast = rl.compile(lambda x: x @ weight)
    fast(rl.ones(8, 64))
    assert "weights: 0.0" not in fast.explain()


def test_two_tensors_over_one_array():
    array = np.zeros(2, "f")
    first, second = rl.from_numpy(array), rl.from_numpy(array)
    fast = rl.compile(lambda: (second * 1, first.add_(1) * 1, second * 1))
    for calls in (1, 2, 3):
        assert [each[0].item() for each in fast()] == [calls - 1, calls, calls]


def test_numpy_and_tensors_take_turns_inside_a_call():
    array = np.zeros(2, "f")
    tensor = rl.from_numpy(array)

    @rl.compile
    def function():
        before = tensor * 1
        array[0] += 1
        tensor.mul_(2)
        return before, float(array[0])

    assert [(before[0].item(), after) for before, after in (function() for _ in range(3))] == [
        (0, 2),
        (2, 6),
        (6, 14),
    ]


# Structures


@dataclasses.dataclass
class Batch:
    x: rl.Tensor
    scale: float = 2.0


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: rl.Tensor


@dataclasses.dataclass
class Output(collections.OrderedDict):
    x: rl.Tensor = None

    def __post_init__(self):
        self["x"] = self.x


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Batch, lambda value: value.x),
        (Frozen, lambda value: value.x),
        (Output, lambda value: value.x / 2 + value["x"] / 2),
        (lambda x: argparse.Namespace(x=x), lambda value: value.x),
        (lambda x: collections.defaultdict(int, x=x), lambda value: value["x"] + value.default_factory()),
        (lambda x: collections.deque([x]), lambda value: value[0]),
        (lambda x: {x}, lambda value: next(iter(value))),
    ],
)
def test_structures_pass_in_and_out(wrap, unwrap):
    fast = rl.compile(lambda value: wrap(unwrap(value) * 2))
    for number in (1.0, 2.0, 3.0):
        result = fast(wrap(rl.tensor(number)))
        assert type(result) is type(wrap(ONE)) and unwrap(result).item() == 2 * number
    assert fast.stats.compilations <= 2


# Numbers


def test_a_float_that_changes_is_an_input():
    model = nn.Linear(64, 64).requires_grad_(False)
    fast, x = rl.compile(lambda x, t: F.dropout(model(x) / t, t / 100).softmax(-1)), rl.randn(4, 64)
    for temperature in np.linspace(0.5, 2, 40).tolist():
        rl.manual_seed(0)
        actual = fast(x, temperature)
        rl.manual_seed(0)
        rl.testing.assert_close(actual, fast.__wrapped__(x, temperature))
    assert fast.stats.compilations == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, value: F.dropout(x, value),
        lambda x, value: F.leaky_relu(x, value),
        lambda x, value: F.cross_entropy(
            x, rl.zeros(len(x), dtype=rl.int64, device=x.device), label_smoothing=value
        ),
    ],
)
def test_a_float_that_changes_is_an_input_in_eager_code_too(function, monkeypatch):
    x = rl.randn(128, 128, requires_grad=True)
    for value in (0.11, 0.23):
        function(x, value).sum().backward()
    monkeypatch.setattr("rushlight.jit.programs.compile_graph", lambda *_, **__: pytest.fail("it compiled"))
    for value in (0.3, 0.37, 0.4):
        results = []
        for tensor in (x, x.detach().to("reference").requires_grad_()):
            rl.manual_seed(0)
            result = function(tensor, value)
            results.append([result.detach().cpu(), rl.autograd.grad(result.sum(), tensor)[0].cpu()])
        rl.testing.assert_close(*results)


def test_the_programs_of_a_function_share_their_packed_weights():
    model = nn.Linear(256, 256).requires_grad_(False)
    fast = rl.compile(lambda x, activation: activation(model(x)))
    for activation in (rl.relu, rl.tanh, rl.sigmoid):
        fast(rl.ones(32, 256), activation)
    prepared = (variant.weights.current() for variant in fast._programs)
    arrays = [array for each in prepared for array in each.arrays if array.size >= 256 * 256]
    assert len(arrays) == 3 and len(set(map(id, arrays))) == 1


# What a replay could overlook


def test_strides_that_a_size_of_one_hides():
    @rl.compile(dynamic=True)
    def function(x):
        y = x.t() * 2
        y.contiguous().view(-1)[0] = 7
        return y[0, 0]

    assert [function(rl.ones(count, 3)).item() for count in (1, 1, 1, 2, 1, 3)] == [7, 7, 7, 2, 7, 2]


def test_a_write_through_a_view_reaches_the_history_of_its_base():
    @rl.compile
    def fill(row, weight):
        row[:2] = weight[:2] * 2

    for _ in range(4):
        weight, table = leaf(1, 1, 1), rl.ones(2, 3, requires_grad=True)
        buffer = table * 1
        fill(buffer[0], weight)
        buffer.sum().backward()
        assert weight.grad.tolist() == [2, 2, 0] and table.grad[0].tolist() == [0, 0, 1]


def test_attributes_whose_names_a_layer_computes():
    cell, settings = nn.RNN(1, 1, nonlinearity="relu", bias=False), nn.ParameterDict({"scale": 1.0})
    nn.init.ones_(cell.weight_ih_l0)
    del cell.weight_hh_l0
    fast = rl.compile(lambda x: cell(x)[1] * settings["scale"])
    for weight, scale in (1, 1), (1, 1), (3, 1), (3, 2):
        if weight != getattr(cell, "weight_hh_l0", None):
            cell.weight_hh_l0 = rl.full((1, 1), float(weight))
        settings["scale"] = float(scale)
        assert fast(rl.ones(2, 1)).item() == (1 + weight) * scale


@pytest.mark.parametrize("is_lent_later", [False, True])
def test_numpy_overwrites_what_an_unexpected_backward_pass_recomputes_from(is_lent_later):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.shift = nn.Parameter(rl.ones(3)), rl.ones(3)

        def forward(self, x):
            return (self.weight * (self.shift + x)).sum()

    model = Shifted().eval()
    array = None if is_lent_later else model.shift.numpy()
    loss = rl.compile(model)(rl.ones(3))
    (model.shift.numpy() if is_lent_later else array)[:] = 100
    loss.backward()
    assert model.weight.grad.tolist() == [2, 2, 2]


def test_what_another_thread_sets_meanwhile_is_no_effect_of_the_call():
    switch, progress = types.SimpleNamespace(is_on=True), types.SimpleNamespace(has_begun=False)

    @rl.compile
    def function(x):
        y = x * (2 if switch.is_on else 3)
        progress.has_begun = True
        while switch.is_on and x.ndim:
            pass
        progress.has_begun = False
        return y

    def turn_off():
        while not progress.has_begun:
            pass
        switch.is_on = False

    thread = threading.Thread(target=turn_off)
    thread.start()
    assert function(rl.ones(1)).item() == 2
    thread.join()
    assert "unless another thread did" in function.explain()


@pytest.mark.parametrize("in_context", [False, True])
def test_cleaning_up_happens_once(in_context):
    log = []

    class Context:
        def __init__(self, x):
            self.x = x

        def __enter__(self):
            pass

        def __exit__(self, *error):
            if self.x.shape[0] > 3:
                log.append(1)

    def body(x):
        return json.dumps(1) if x.shape[0] > 3 else x + 1

    def with_finally(x):
        try:
            return body(x)
        finally:
            if x.shape[0] > 3:
                log.append(1)

    def with_context(x):
        with Context(x):
            return body(x)

    fast = rl.compile(with_context if in_context else with_finally)
    for count in 2, 4:
        fast(rl.ones(count))
    assert log == [1]


@pytest.mark.parametrize(
    "question",
    [
        lambda x: x.retains_grad,
        lambda x: x.grad_fn.name(),
        lambda x: x._base is None,
        lambda x: x.is_contiguous(memory_format=rl.channels_last),
    ],
)
def test_questions_about_an_argument(question):
    def made(batch, channels):
        return rl.ones(batch, channels, 3, 3, requires_grad=True) * 2

    retaining, fast = made(2, 1), rl.compile(question)
    retaining.retain_grad()
    for x in made(2, 1), made(2, 1), made(2, 4).exp(), made(2, 5), made(4, 1)[2:], retaining:
        assert fast(x) == question(x)


def test_the_type_of_a_size_is_compared_later():
    @rl.compile
    def function(x):
        kind = type(x.shape[0])
        return x.sum() * (1 if kind is int else -1)

    assert [function(rl.ones(count)).item() for count in (2, 3, 4, 5)] == [2, 3, 4, 5]
