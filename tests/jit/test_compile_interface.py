"""What `compile` says of itself, its options, compiled modules, and what files would freeze."""

import collections.abc
import contextlib
import copy
import io
import math
import pickle
import random
import sys
import warnings

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn

X = rl.ones(2, 3)


def python_calls(function, name):
    """How many frames of this name a call of the function makes."""
    seen = []
    sys.setprofile(lambda frame, event, _: seen.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function()
    finally:
        sys.setprofile(None)
    return seen.count(name)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_training_step_is_one_native_call(fullgraph):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Linear(4, 2))
    optimizer = rl.optim.AdamW(model.parameters())
    scheduler = rl.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @rl.compile(fullgraph=fullgraph)
    def step(x):
        model.train()
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    for _ in range(3):
        step(rl.randn(4, 3))
        scheduler.step()
    x = rl.randn(4, 3)
    assert [python_calls(lambda: step(x), name) for name in ("forward", "borrow_arena")] == [0, 1]
    assert step.stats.compilations == 1


def test_the_python_is_skipped_at_new_sizes():
    fast = rl.compile(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), [{0: "batch", 1: "length"}]
    )
    with rl.no_grad():
        fast(rl.ones(2, 3, 8)), fast(rl.ones(3, 4, 8))
        assert python_calls(lambda: fast(rl.ones(4, 9, 8)), "forward") == 0
    assert fast.stats.compilations == 1


def test_ordinary_python_needs_no_more_than_one_run():
    @contextlib.contextmanager
    def block():
        yield 2

    @rl.compile(fullgraph=True)
    def function(x):
        with contextlib.nullcontext(), block() as factor, rl.no_grad():
            return x * factor * isinstance(x.shape, collections.abc.Sequence) * np.pi / math.pi

    assert [function(X)[0, 0].item() for _ in range(2)] == pytest.approx([2, 2])


def draws(x):
    return x * random.random()


def reads(x):
    y = x * 2
    return y * y.sum().item()


COUNTS = []


def counts(x):
    COUNTS.append(1)
    return x + 1


CASES = [
    (draws, r"uses random.random.*\n.*test_compile_interface.py:\d+: return x \* random.random\(\)"),
    (reads, r"reads a tensor's values\n.*test_compile_interface.py:\d+: return y \* y.sum\(\).item\(\)"),
    (counts, r"changes COUNTS\n.*test_compile_interface.py:\d+: COUNTS.append\(1\)"),
]


@pytest.mark.parametrize(("function", "reason"), CASES)
def test_explain_and_fullgraph_name_the_line(function, reason):
    fast = rl.compile(function)
    fast(X)
    with pytest.raises(AssertionError, match=f"The Python runs on each call, because it {reason}"):
        raise AssertionError(fast.explain())
    assert ("The program is cut where" in fast.explain()) == (function is reads)
    with pytest.raises(rl.TracingError, match=f"fullgraph=True.*{reason}"):
        rl.compile(function, fullgraph=True)(X)


def test_a_call_that_fullgraph_refuses_changes_nothing():
    total, seen = rl.zeros(()), []
    with pytest.raises(rl.TracingError):
        rl.compile(lambda: seen.append(total.add_(1)), fullgraph=True)()
    assert (total.item(), seen) == (0, [])


@pytest.mark.parametrize(("dynamic", "compilations"), [(None, 2), (True, 1), (False, 3)])
def test_dynamic(dynamic, compilations):
    fast = rl.compile(lambda x: x.sum(), dynamic=dynamic, mode="max-autotune")
    assert [fast(rl.ones(count)).item() for count in (2, 3, 4, 2)] == [2, 3, 4, 2]
    assert fast.stats.compilations == compilations
    with pytest.raises(ValueError, match="mode must be one of"):
        rl.compile(rl.relu, mode="fastest")


def test_prepare_compiles_and_changes_nothing():
    model = nn.Linear(3, 1)
    optimizer, seen = rl.optim.Adam(model.parameters()), []

    @rl.compile
    def step(x):
        model(x).sum().backward()
        optimizer.step()
        seen.append(1)

    before = copy.deepcopy(model.state_dict())
    step.prepare(X)
    rl.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (step.stats.compilations, model.weight.grad, seen, dict(optimizer.state)) == (1, None, [], {})
    step(X)
    assert (step.stats.compilations, seen) == (1, [1])


def test_another_trace_function_gets_its_place_back():
    def tracer(*_):
        return None

    earlier = sys.gettrace()
    sys.settrace(tracer)
    try:
        for function in (rl.relu, draws):
            rl.compile(function)(X)
            assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)


# Modules


def filled(value):
    layer = nn.Linear(3, 1, bias=False)
    nn.init.constant_(layer.weight, value)
    return layer


def test_attributes_reach_the_original():
    fast = rl.compile(layer := filled(1))
    assert isinstance(fast, nn.Module) and fast(X)[0].item() == 3
    fast.weight = nn.Parameter(rl.full((1, 3), 2.0))
    fast.note = "kept"
    assert (fast(X)[0].item(), layer(X)[0].item(), layer.note) == (6, 6, "kept")
    assert fast.double().eval() is fast and not layer.training
    assert list(fast.state_dict()) == ["weight"] and repr(fast) == repr(layer)
    del fast.note
    assert not hasattr(layer, "note")


def compiled_in_place(layer):
    layer.compile()
    return layer


@pytest.mark.parametrize("compile", [rl.compile, compiled_in_place])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_compiled_and_has_its_own_weights(compile, duplicate):
    fast = compile(filled(1))
    fast(X)
    other = duplicate(fast)
    nn.init.constant_(other.weight, 2)
    assert [module(X)[0].item() for module in (fast, other, other)] == [3, 6, 6]
    assert python_calls(lambda: other(X), "forward") == 0


def test_it_sits_in_any_container():
    model = nn.Sequential(
        rl.compile(filled(1)), nn.ModuleDict({"last": rl.compile(nn.Sequential(nn.ReLU()))})
    )
    assert list(model.state_dict()) == ["0.weight"] and isinstance(model[1]["last"][0], nn.ReLU)
    model.load_state_dict({"0.weight": rl.full((1, 3), 2.0)})
    model.eval()
    model[1]["last"](model[0](X)).sum().backward()
    assert model[0].weight.grad.tolist() == [[2, 2, 2]] and not model[0].training
    outer = rl.compile(lambda x: copied[0](x))
    copied = copy.deepcopy(model)
    for value in (1.0, 2.0):
        copied[0].weight = nn.Parameter(rl.full((1, 3), value))
        assert [outer(X)[0].item() for _ in range(2)] == [3 * value] * 2


@rl.compile
def doubled(x):
    return x * 2


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(doubled)) is doubled and doubled.__name__ == "doubled"


# Files


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.hidden = 0, rl.zeros(3)

    def forward(self, x):
        self.calls += 1
        self.hidden = x.sum(0)
        return x * self.calls


def export(model, folder):
    rl.onnx.export(model, X, io.BytesIO())


def build(model, folder):
    rl.deploy.build(model, folder / "library", X)


@pytest.mark.parametrize("write", [export, build])
def test_a_file_warns_of_or_refuses_what_it_would_freeze(write, tmp_path):
    for function in (draws, lambda x: x * np.random.rand()):
        with pytest.warns(
            UserWarning, match=r"another call might differ.*random.*\n.*test_compile_interface.py"
        ):
            write(function, tmp_path)
    with pytest.raises(rl.TracingError, match=r"rl.cond(.|\n)*test_compile_interface.py:\d+: return y"):
        write(reads, tmp_path)
    model = Counting()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        write(nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)), tmp_path)
        for changing, name in [(model, "calls"), (lambda x: x.add_(1) * 2, "input")]:
            with pytest.raises((UserWarning, rl.UnsupportedError), match=name):
                write(changing, tmp_path)
    assert (model.calls, model.hidden.tolist(), X.sum().item()) == (0, [0, 0, 0], 6)
